"""The exact L1 penalty. With each weight above its multiplier, the penalised minimum is the constrained one."""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.nonlinear.qp import matrices
from qdsl.nonlinear.qp.active_set import ActiveSetStep, solve_subproblem
from qdsl.nonlinear.qp.interior_point import solve_interior_point
from qdsl.nonlinear.qp.piecewise import PiecewiseQuadratic
from qdsl.nonlinear.qp.subproblem import Quadratic
from qdsl.nonlinear.terms import compute_violations
from qdsl.nonlinear.trust_region.model import ScaledModel
from qdsl.search.budget import Budget

_MAX_INCREASES, _INCREASE_FACTOR = 8, 10


class L1Penalty:
    def __init__(self, equality: Bools, budget: Budget) -> None:
        self.budget = budget
        self.equality, self.count = equality, len(equality)
        self.weights = np.zeros(self.count)

    def steer_weights(
        self, scaled: ScaledModel, radius: float, box: Floats
    ) -> tuple[PiecewiseQuadratic, ActiveSetStep]:
        """Return the penalised model and its step.

        Weights rise until the step is nearly as feasible as any within `radius` (the steering rule of Byrd, Nocedal and
        Waltz).
        """
        if not self.count:
            return scaled.model, solve_subproblem(scaled.model, radius, box, self.budget)
        if not self.weights.any():
            self.weights = (
                10 * (matrices.norm(scaled.model.quadratic.gradient) or radius) / self._get_row_scales(scaled, radius)
            )
        model = self._apply_weights(scaled.model, self.weights * scaled.row_lengths[: self.count])
        step, target_violation = solve_subproblem(model, radius, box, self.budget), None
        for _ in range(_MAX_INCREASES):
            if self.is_linearly_feasible(model, step):
                break
            target_violation = (
                self._compute_target_violation(model, box) if target_violation is None else target_violation
            )
            if self._compute_violation(model, step.full_step) <= target_violation:
                break
            self.weights = self.weights * _INCREASE_FACTOR
            model = self._apply_weights(scaled.model, self.weights * scaled.row_lengths[: self.count])
            step = solve_subproblem(model, radius, box, self.budget)
        return model, step

    def update_weights(self, scaled: ScaledModel, step: ActiveSetStep, radius: float) -> None:
        """Move the weights towards a few times the multipliers: larger ones shorten steps on curved constraints."""
        if not self.count or not self.is_linearly_feasible(scaled.model, step):
            return
        row_scales, lengths = self._get_row_scales(scaled, radius), scaled.row_lengths[: self.count]
        max_multiplier = float((np.abs(step.multipliers[: self.count]) * row_scales / lengths).max())
        if target := max(3 * max_multiplier, matrices.norm(scaled.model.quadratic.gradient)):
            self.weights = np.maximum(
                target_weights := target / row_scales,
                np.minimum(self.weights / 2, 10 * np.sqrt(self.weights * target_weights)),
            )

    def is_linearly_feasible(self, model: PiecewiseQuadratic, step: ActiveSetStep) -> bool:
        """Return True if `step` satisfies the linearised constraints."""
        return self._compute_violation(model, step.full_step) <= self.count * (
            model.get_tolerance(step.full_step) + 1e-8 * matrices.norm(step.full_step)
        )

    def _get_row_scales(self, scaled: ScaledModel, radius: float) -> Floats:
        """Return each row's gradient norm; if that is negligible beside its value, one that reaches zero within a few
        steps.
        """
        offsets = np.abs(scaled.model.offsets[: self.count])
        return scaled.row_lengths[: self.count] * np.maximum(
            1, 1e-6 * offsets / max(radius, 1e10 * scaled.model.position_noise)
        )

    def _apply_weights(self, model: PiecewiseQuadratic, weights: Floats) -> PiecewiseQuadratic:
        lower_slopes, upper_slopes = model.lower_slopes.copy(), model.upper_slopes.copy()
        lower_slopes[: self.count], upper_slopes[: self.count] = -weights * self.equality, weights
        return replace(model, lower_slopes=lower_slopes, upper_slopes=upper_slopes)

    def _compute_violation(self, model: PiecewiseQuadratic, step: Floats) -> float:
        values = model.rows[: self.count] @ step + model.offsets[: self.count]
        return float(compute_violations(values, self.equality).sum())

    def _compute_target_violation(self, model: PiecewiseQuadratic, box: Floats) -> float:
        """Return the violation that a step within `box` may leave."""
        size = len(box)
        current_violation = self._compute_violation(model, np.zeros(size))
        if current_violation <= self.count * model.position_noise:
            return 1e-8 * box.min()
        upper_slopes = np.where(np.isinf(model.upper_slopes), np.inf, 0.0)
        upper_slopes[: self.count] = model.upper_slopes[: self.count]
        feasibility_model = replace(
            model, quadratic=Quadratic(np.zeros(size), matrices.zeros(size, size)), upper_slopes=upper_slopes
        )
        min_violation = self._compute_violation(model, solve_interior_point(feasibility_model, box, self.budget).step)
        return 1e-8 * box.min() + (
            min_violation + 0.2 * (current_violation - min_violation) if min_violation > 1e-7 * box.min() else 0.0
        )

"""The active set at the minimum of a convex piecewise model, by Mehrotra's interior-point method.

Each row is `r = excess - slack` with both parts positive; its multiplier y lies between 0 and the row's weight. The
method drives `slack * y` and `excess * (weight - y)` to zero together. Its cost is linear in the rows, and degeneracy
does not slow it.
"""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.autodiff import Matrix, rescale_matrix
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.qp import matrices
from qdsl.nonlinear.qp.piecewise import PiecewiseQuadratic
from qdsl.search.budget import Budget

_MAX_ITERATIONS = 60
_FRACTION_TO_BOUNDARY = 0.995


@dataclass(frozen=True, eq=False)
class ActiveSet:
    rows: Ints
    """-1 below the breakpoint, 0 at it, 1 above."""
    bounds: Ints
    """-1 at the lower bound, 0 between the bounds, 1 at the upper bound."""


@dataclass(frozen=True, eq=False)
class ApproximateSolution:
    step: Floats
    active_set: ActiveSet
    multipliers: Floats
    is_on_boundary: bool


def solve_interior_point(model: PiecewiseQuadratic, box: Floats, budget: Budget) -> ApproximateSolution:
    """Minimise `model` over `|w| <= box` to about nine digits, with the Hessian shifted to be positive definite."""
    size, radius = len(box), box.min()
    lower, upper = np.maximum(model.lower, -box), np.minimum(model.upper, box)
    upper = np.maximum(upper, lower + 1e-12 * radius)
    active_set = np.where(model.offsets > 0, 1, -1)
    reachable_rows = np.flatnonzero(
        (np.abs(model.offsets) < abs(model.rows) @ box) & (model.upper_slopes > model.lower_slopes)
    )
    active_set[reachable_rows] = -1
    multipliers = np.where((active_set > 0) & np.isfinite(model.upper_slopes), model.upper_slopes, model.lower_slopes)
    gradient = model.quadratic.gradient + multipliers @ model.rows
    hessian, weights = (
        _convexify(model.quadratic.hessian) * radius,
        (model.upper_slopes - model.lower_slopes)[reachable_rows],
    )
    cost_scale = max(np.abs(gradient).max(), np.abs(matrices.get_entries(hessian)).max(initial=0) * 1e-3)
    cost_scale = cost_scale or weights[np.isfinite(weights)].max(initial=0) or 1.0

    identity = matrices.identity(size)
    rows = matrices.stack_blocks([model.rows[reachable_rows], -identity, identity])
    offsets = np.concatenate([model.offsets[reachable_rows], lower, -upper]) / radius
    weights = np.concatenate([weights / cost_scale, np.full(2 * size, np.inf)])
    step, row_states, duals = _CentralPath(gradient / cost_scale, hessian / cost_scale, rows, offsets, weights).solve(
        budget
    )

    active_set[reachable_rows] = row_states[: len(reachable_rows)]
    multipliers[reachable_rows] += cost_scale * duals[: len(reachable_rows)]
    is_at_lower, is_at_upper = row_states[len(reachable_rows) :].reshape(2, size) == 0
    bounds = np.where(is_at_lower & (model.lower >= -box), -1, np.where(is_at_upper & (model.upper <= box), 1, 0))
    is_on_boundary = bool(((is_at_lower | is_at_upper) & (bounds == 0)).any())
    return ApproximateSolution(
        np.clip(step * radius, model.lower, model.upper), ActiveSet(active_set, bounds), multipliers, is_on_boundary
    )


def _convexify(hessian: Matrix) -> Matrix:
    largest = np.abs(matrices.get_entries(hessian)).max(initial=0)
    if not largest:
        return hessian
    identity = matrices.identity(hessian.shape[0])
    shift = matrices.find_definite_shift(hessian + 1e-12 * largest * identity, 1e-4 * largest)[0]
    return hessian + shift * identity


class _CentralPath:
    """Minimises `g'w + w'Hw / 2 + weights @ max(rows @ w + offsets, 0)`."""

    def __init__(self, gradient: Floats, hessian: Matrix, rows: Matrix, offsets: Floats, weights: Floats) -> None:
        self.gradient, self.hessian, self.rows, self.offsets = gradient, hessian, rows, offsets
        self.is_soft = np.isfinite(weights)
        self.step = np.zeros(len(gradient))
        duals = np.minimum(weights / 2, max(1.0, weights[self.is_soft].max(initial=0)))
        margin = min(1.0, 1e-3 + float(np.abs(offsets[self.is_soft]).mean())) if self.is_soft.any() else 1.0
        margins = np.where(self.is_soft, margin, 1.0)
        # Row 0 holds slack and y. Row 1 holds excess and weight - y, fixed at 0 and 1 where the weight is infinite.
        self.primal = np.array([np.maximum(-offsets, 0) + margins, (np.maximum(offsets, 0) + margins) * self.is_soft])
        self.dual = np.array([duals, np.where(self.is_soft, weights - duals, 1.0)])
        self.pair_count = len(offsets) + self.is_soft.sum()

    def solve(self, budget: Budget) -> tuple[Floats, Ints, Floats]:
        residual_fraction, primal, dual = 1.0, self.primal, self.dual
        for _ in range(_MAX_ITERATIONS):
            check_budget(budget)
            if residual_fraction < 1e-9 and (self.primal * self.dual).sum() < 1e-11:
                break
            previous = self.step, self.primal, self.dual
            length = self._take_step()
            if not length > 1e-8 or not np.isfinite(self.step).all():
                self.step, self.primal, self.dual = previous
                break
            residual_fraction *= 1 - length
            if length > 0.1:
                primal, dual = previous[1:]
        # Tapia's indicator: of each complementary pair, the one that tends to zero shrinks faster, in any units.
        is_vanishing = self.primal * dual <= self.dual * primal
        return self.step, np.where(~is_vanishing[0], -1, np.where(is_vanishing[1], 0, 1)), self.dual[0]

    def _take_step(self) -> float:
        primal, dual, rows = self.primal, self.dual, self.rows
        barrier_weights = 1 / (primal / dual).sum(axis=0)
        system = self.hessian + rows.T @ rescale_matrix(rows, barrier_weights)
        if not np.isfinite(matrices.get_entries(system)).all():
            return 0.0
        solve = matrices.find_definite_shift(system, 1e-15 * system.diagonal().max())[1]
        dual_residual = self.gradient + self.hessian @ self.step + dual[0] @ rows
        primal_residual = rows @ self.step + self.offsets + primal[0] - primal[1]

        def compute_direction(target: Floats) -> tuple[Floats, Floats, Floats, float]:
            complementarity_residual = target / dual - primal
            complementarity_residual[1] *= self.is_soft
            weighted_residual = barrier_weights * (
                primal_residual + complementarity_residual[0] - complementarity_residual[1]
            )
            step = -solve(dual_residual + weighted_residual @ rows)
            multiplier_step = weighted_residual + barrier_weights * (rows @ step)
            dual_step = np.array([multiplier_step, -multiplier_step * self.is_soft])
            primal_step = complementarity_residual - primal * dual_step / dual
            max_decrease = max((-dual_step / dual).max(), (-primal_step / np.maximum(primal, 1e-300)).max())
            return step, primal_step, dual_step, 1 / max(max_decrease / _FRACTION_TO_BOUNDARY, 1.0)

        _, primal_step, dual_step, length = compute_direction(np.zeros(primal.shape))
        gap = (primal * dual).sum()
        affine_gap = ((primal + length * primal_step) * (dual + length * dual_step)).sum()
        target = (affine_gap / gap) ** 3 * gap / self.pair_count - (
            primal_step * dual_step if length > 0.1 else 0 * dual
        )
        step, primal_step, dual_step, length = compute_direction(target)
        self.step = self.step + length * step
        self.primal, self.dual = primal + length * primal_step, dual + length * dual_step
        return length

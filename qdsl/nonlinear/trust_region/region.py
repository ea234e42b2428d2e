"""The trust region around an iterate: its scale, its radius, its treatment of bounds, and its trial step."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.nonlinear.program import Iterate
from qdsl.nonlinear.qp.active_set import ActiveSetStep, solve_subproblem
from qdsl.nonlinear.qp.matrices import norm
from qdsl.nonlinear.trust_region import scaling
from qdsl.nonlinear.trust_region.model import EPSILON, Multipliers, QuadraticModel, ScaledModel
from qdsl.nonlinear.trust_region.penalties import L1Penalty

_FRACTION_TO_BOUNDARY = 0.9  # for a bound that was inactive in the last step, or where the model is undefined
_MAX_TESTED_BOUNDS = 20
_SHRINK_RATIO, _EXPAND_RATIO = 0.25, 0.75
_SCALE_MEMORY = 0.5  # the fraction kept of the previous scale, unless the objective is a sum of squares


@dataclass(frozen=True, eq=False)
class TrialStep:
    scaled: ScaledModel
    step: ActiveSetStep
    move: Floats
    """The full step, unscaled."""
    reduction: float
    """The decrease that the model predicts for it."""

    @property
    def is_on_boundary(self) -> bool:
        return self.step.axes.is_on_boundary

    @property
    def noise(self) -> float:
        return self.scaled.model.quadratic.noise

    def unscale(self, steps: Floats) -> Floats:
        """Return `steps`, a vector or a matrix of columns, in the units of the reals."""
        scale = self.scaled.scale
        return (steps[: len(scale)].T / scale).T


class TrustRegion:
    def __init__(self, local_model: QuadraticModel, radius_fraction: float, is_relative: bool) -> None:
        """With `is_relative`, steps are measured relative to each real, until `set_center` resets the scale."""
        self.is_relative, self.radius, self._relative_scale = is_relative, 0.0, 1.0
        self.nlp, size = local_model.nlp, len(local_model.gradient)
        self.penalties = L1Penalty(self.nlp.equality, self.nlp.budget)
        self.max_magnitudes = np.zeros(size)
        """The maximum absolute value of each real so far."""
        self.may_reach_bound = np.full(size, self.nlp.is_convex)
        self.is_open_bound = np.zeros(size, bool)
        """Whether the model is undefined on a real's bound."""
        self.measured_noise = 0.0
        self._cached_trial: tuple[Floats, Iterate] | None = None
        self._sensitivities = np.zeros(size)
        self.set_center(local_model)
        self.radius = radius_fraction * self.get_natural_radius()

    def set_center(self, local_model: QuadraticModel, resets_scale: bool = False) -> None:
        memory = 0.0 if resets_scale else 1.0 if self.nlp.squares else _SCALE_MEMORY
        self.local_model, self.max_magnitudes = (
            local_model,
            np.maximum(self.max_magnitudes, np.abs(local_model.iterate.x)),
        )
        self._sensitivities = np.maximum(memory * self._sensitivities, scaling.compute_sensitivities(local_model))
        self.scale = scaling.complete_scale(self._sensitivities, local_model)
        if self.nlp.squares:  # a real that has just become active would have almost no scale
            self._sensitivities = self.scale
        if not resets_scale and self.nlp.is_unconstrained_smooth and not self.nlp.squares:
            # Limit the step in a real with almost no curvature, such as the mean of an empty cluster.
            self.scale = np.maximum(
                self.scale, 1e-3 * np.sqrt(local_model.iterate.magnitude) / np.maximum(self.max_magnitudes, 1)
            )
        self.is_relative &= not resets_scale
        if self.is_relative:
            magnitudes = np.maximum(np.abs(local_model.iterate.x), 0.1 * self.max_magnitudes)
            relative_scale = (
                float((scaling.compute_sensitivities(local_model) * magnitudes).max()) or self._relative_scale
            )
            self.scale = np.where(magnitudes > 0, relative_scale / magnitudes, self.scale)
            self.radius, self._relative_scale = self.radius * relative_scale / self._relative_scale, relative_scale

    def get_natural_radius(self) -> float:
        """Return the scaled norm of the reals or, near zero, the length of a step that changes the cost noticeably."""
        iterate = self.local_model.iterate
        significant_length = 0.1 * np.sqrt(iterate.magnitude) or norm(self.local_model.gradient / self.scale) or 1.0
        return max(norm(self.scale * iterate.x), min(significant_length, 1e3 * norm(self.scale)))

    def compute_step(self, radius: float) -> TrialStep:
        x, fraction = (
            self.local_model.iterate.x,
            np.where(self.may_reach_bound & ~self.is_open_bound, 1, _FRACTION_TO_BOUNDARY),
        )
        noise = max(self.local_model.estimate_noise(self.scale), self.measured_noise)
        if self.penalties.count:
            magnitudes = (
                abs(self.local_model.rows[: self.penalties.count]) @ np.abs(x) + self.local_model.iterate.violations
            )
            noise += 4 * EPSILON * float(self.penalties.weights @ magnitudes)
        scaled = self.local_model.build_scaled_model(
            self.scale, fraction * (self.nlp.lower - x), fraction * (self.nlp.upper - x), noise
        )
        model, step = self.penalties.steer_weights(scaled, radius, self._get_box(scaled, radius))
        move = step.full_step[: len(x)] / self.scale
        if not np.isfinite(move * self.scale).all():
            raise FloatingPointError
        return TrialStep(replace(scaled, model=model), step, move, -model.compute_change(step.full_step))

    def get_multipliers(self, trial_step: TrialStep) -> Multipliers:
        """Return the multipliers for the next Hessian.

        That of a violated constraint equals its penalty weight, so it is capped to prevent positive feedback.
        """
        multipliers, count, model = trial_step.step.multipliers.copy(), self.penalties.count, trial_step.scaled.model
        if count and not self.penalties.is_linearly_feasible(model, trial_step.step):
            max_multiplier = 3 * norm(model.quadratic.gradient)
            multipliers[:count] = np.clip(multipliers[:count], -max_multiplier, max_multiplier)
        return self.local_model.unscale_multipliers(trial_step.scaled, multipliers)

    def compute_correction(self, trial_step: TrialStep, attempted_step: Floats, trial: Iterate) -> ActiveSetStep | None:
        """Return the second-order correction of `attempted_step`, from the constraints or residuals at `trial`."""
        model = self.local_model.correct_model(trial_step.scaled, attempted_step, trial)
        if model is None or (model.offsets[np.isinf(model.upper_slopes)] > self.radius).any():
            return None
        step = solve_subproblem(model, self.radius, self._get_box(trial_step.scaled, self.radius), self.nlp.budget)
        return step if norm(step.full_step - attempted_step) <= 0.75 * norm(attempted_step) else None

    def _get_box(self, scaled: ScaledModel, radius: float) -> Floats:
        size = len(self.scale)
        return np.where(np.arange(len(scaled.model.lower)) < size, radius, 4 * np.sqrt(size) * radius)

    def evaluate_step(self, trial_step: TrialStep, step: Floats) -> Iterate:
        """Return the iterate after `step`. Values within rounding error of a bound or of zero are snapped to it."""
        if self._cached_trial is None or self._cached_trial[0] is not step:
            self._cached_trial = step, self._snap_iterate(trial_step, step)
        return self._cached_trial[1]

    def _snap_iterate(self, trial_step: TrialStep, step: Floats) -> Iterate:
        iterate, move = self.local_model.iterate, trial_step.unscale(step)
        x, tolerance = iterate.x + move, 1e-13 * np.abs(move) + 2 * EPSILON * np.abs(iterate.x)
        if not self.nlp.is_unconstrained_smooth or self.nlp.has_decisions:
            x[
                (
                    np.abs(x)
                    <= tolerance + (trial_step.scaled.model.position_noise + 16 * EPSILON * norm(step)) / self.scale
                )
                & (move != 0)
            ] = 0
        for bound in (self.nlp.lower, self.nlp.upper):
            x = np.where((np.abs(x - bound) <= tolerance) & ~self.is_open_bound, bound, x)
        return self.nlp.move_iterate(iterate, x)

    def stops_before_bound(self, trial_step: TrialStep) -> bool:
        """Return True if the fraction-to-boundary rule shortens `trial_step`."""
        is_approaching = (trial_step.step.active_set.bounds[: len(trial_step.move)] != 0) & (trial_step.move != 0)
        return bool((is_approaching & (self.is_open_bound | ~self.may_reach_bound)).any())

    def mark_open_bounds(self, trial: Iterate, is_undefined: Callable[[Iterate], bool]) -> bool:
        """If `trial` is undefined on new bounds, mark them so that later steps stay inside, and return True."""
        iterate, nlp = self.local_model.iterate, self.nlp
        new_active = np.flatnonzero(
            ((trial.x == nlp.lower) | (trial.x == nlp.upper)) & (trial.x != iterate.x) & ~self.is_open_bound
        )
        if not len(new_active) or not is_undefined(trial):
            return False
        if 1 < len(new_active) <= _MAX_TESTED_BOUNDS:
            single_moves = [
                nlp.move_iterate(iterate, np.where(np.arange(len(iterate.x)) == i, trial.x, iterate.x))
                for i in new_active
            ]
            is_cause = np.array([is_undefined(single_move) for single_move in single_moves])
            new_active = new_active[is_cause] if is_cause.any() else new_active
        self.is_open_bound[new_active] = True
        return True

    def is_small(self, move: Floats, tolerance: float) -> bool:
        """Return True if `move` is within the relative `tolerance`.

        For a real near zero, its earlier magnitudes and the rounding error of the others give an absolute tolerance.
        """
        x = self.local_model.iterate.x
        atol = 1e-6 * tolerance * self.max_magnitudes + 4 * EPSILON * norm(self.scale * x) / self.scale
        return bool((np.abs(move) <= tolerance * np.abs(x) + atol).all())

    def update_radius(self, trial_step: TrialStep, length: float, ratio: float) -> None:
        """Set the radius after an accepted step of `length`, from the `ratio` of actual to predicted reduction."""
        is_exact = abs(ratio - 1) < 1e-6
        self.may_reach_bound = (
            (trial_step.step.active_set.bounds[: len(self.scale)] != 0) | is_exact | self.nlp.is_convex
        )
        self.penalties.update_weights(trial_step.scaled, trial_step.step, self.radius)
        if ratio < _SHRINK_RATIO:
            self.radius = min(self.radius, length) / 2
        elif ratio > _EXPAND_RATIO and trial_step.is_on_boundary:
            self.radius *= 30 if is_exact else 4 if abs(ratio - 1) < 0.02 else 2
        elif ratio > _EXPAND_RATIO:
            self.radius = max(self.radius, 2 * length)
        if not trial_step.is_on_boundary and length:  # the active set is resolved relative to the radius
            self.radius = min(self.radius, 100 * max(length, norm(trial_step.step.full_step)))

"""The trust-region iteration: compute a step, let the backend select it from a grid, and apply the ratio test."""

import math
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.limits import Limits
from qdsl.nonlinear.cancellation import IncompleteSearchError, check_budget
from qdsl.nonlinear.context import STOPPED_NOTE, SearchContext, Termination, format_iteration_limit
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.qp import matrices
from qdsl.nonlinear.qp.active_set import ActiveSetStep
from qdsl.nonlinear.qp.matrices import norm
from qdsl.nonlinear.termination import TerminationAnalysis
from qdsl.nonlinear.trust_region import step_grid
from qdsl.nonlinear.trust_region.model import Multipliers, QuadraticModel
from qdsl.nonlinear.trust_region.region import TrialStep, TrustRegion

_MAX_REJECTIONS = 40
_MAX_BACKEND_MISSES = 12
_MAX_RESETS = 8
_MAX_COUPLED_MONOMIALS = 5_000  # the polynomial is dense in the axes, and its expansion cannot be interrupted
_RADIUS_FRACTION = 0.1  # of the natural radius, at the start and after a reset
_MIN_ACCEPTED_RATIO, _MAX_CORRECTED_RATIO, _MIN_EXTRAPOLATED_RATIO = 1e-4, 0.75, 1.15
_EXTRAPOLATION_FACTORS = (2, 4, 8)
_OVERFLOW_NOTE = "the derivatives overflow here, so the objective may be unbounded: try bounds, or another start"
_PERTURBATION_SIZES = np.repeat([1e-6, 1e-3, 0.1], 6)
_UNLIMITED_RADIUS_FACTOR = 1e6  # a radius this many times larger is never active


def build_initial_model(nlp: NonlinearProgram, iterate: Iterate, is_gauss_newton: bool = True) -> QuadraticModel:
    return QuadraticModel(nlp, iterate, Multipliers(np.zeros(len(iterate.rows))), is_gauss_newton)


def find_differentiable_start(
    nlp: NonlinearProgram, iterate: Iterate, rng: np.random.Generator
) -> QuadraticModel | None:
    """Return the model at `iterate` or, if it has no finite derivatives there, at a random point nearby."""
    trial = iterate
    for size in _PERTURBATION_SIZES:
        if np.isfinite(trial.cost) and (local_model := build_initial_model(nlp, trial)).is_defined:
            return local_model
        perturbation = size * np.maximum(np.abs(iterate.x), 1) * rng.normal(size=len(iterate.x))
        trial = nlp.move_iterate(iterate, iterate.x + perturbation)
    return None


class TrustRegionSolver:
    """Without a `context`, every step is the full step and none is recorded, which suffices to score a start."""

    def __init__(
        self,
        local_model: QuadraticModel,
        tolerance: float,
        context: SearchContext | None = None,
        radius_fraction: float = _RADIUS_FRACTION,
        is_relative: bool = False,
    ) -> None:
        self.nlp, self.tolerance, self.context = local_model.nlp, tolerance, context
        self.is_newton = context is not None and context.options.method == "newton"
        local_model = (
            build_initial_model(self.nlp, local_model.iterate, is_gauss_newton=False) if self.is_newton else local_model
        )
        self.region, self.is_relative = TrustRegion(local_model, radius_fraction, is_relative), is_relative
        self.iterate = self.initial = self._best = local_model.iterate
        self.step_count = self._rejection_count = self._backend_miss_count = self._reset_count = 0
        self.is_at_degenerate_point = self._has_computed_step = False
        self._is_scoring, self._is_solved = context is None, False
        """Scoring is finished: the last model proved exact, and the step reached its minimum."""
        self._last_reset_x: Floats | None = None
        self._last_probed = local_model.iterate
        self._subnoise_reduction = np.inf
        """The predicted reduction of the last step, if it was a full step and below the cost's rounding error."""
        self._uses_exact_hessian = self.is_newton
        """Whether a sum of squares is so near its minimum that the exact Hessian is better than Gauss-Newton."""

    @property
    def has_backend_stalled(self) -> bool:
        return self._backend_miss_count >= _MAX_BACKEND_MISSES

    def solve(self, max_steps: int) -> Termination:
        """Iterate for at most `max_steps` steps, and test the final point for local optimality."""
        if self._is_solved:
            self.region.set_center(self._build_model(self.iterate, self.region.local_model.multipliers))
        self._is_scoring = self._is_solved = False
        while True:
            termination = self.run_iterations(max_steps)
            if isinstance(termination, Termination):
                return replace(termination, values=self._best.values) if self.is_newton else termination
            analysis = self._build_analysis(termination)
            better = analysis.find_better_iterate() if self.step_count < max_steps else None
            if self.nlp.budget.is_exhausted():
                return Termination.from_failure(self.iterate.values, (STOPPED_NOTE,))
            if better is None or not self._try_move(better, self.region.local_model.multipliers):
                self.is_at_degenerate_point = analysis.is_degenerate()
                return analysis.classify_termination(self._is_minimum(termination))
            self.region.radius, self._last_reset_x = _RADIUS_FRACTION * self.region.get_natural_radius(), None

    def run_iterations(self, max_steps: int) -> TrialStep | Termination:
        """Return the first negligible trial step, or the termination that precedes it within `max_steps`."""
        try:
            return self._run_loop(max_steps)
        except IncompleteSearchError:
            return Termination.from_failure(self.iterate.values, (STOPPED_NOTE,))

    def _run_loop(self, max_steps: int) -> TrialStep | Termination:
        while True:
            check_budget(self.nlp.budget)
            try:
                trial_step = self._compute_step() if self._has_computed_step else self.compute_first_step()
            except np.linalg.LinAlgError, ArithmeticError:
                return Termination.from_failure(self.iterate.values, (_OVERFLOW_NOTE,))
            if self._is_step_negligible(trial_step):
                if self._reset_region(trial_step):
                    continue
                if self.step_count < max_steps:
                    self._take_final_step(trial_step)
                return trial_step
            if notes := self._find_stop_reasons(trial_step, max_steps):
                return Termination.from_failure(self.iterate.values, notes)
            if not self._try_step(trial_step):
                note = "a Newton step led to where the model is undefined: use the default method, `trust`"
                return Termination.from_failure(self.iterate.values, (note,))
            if self._is_solved:
                return trial_step

    def _find_stop_reasons(self, trial_step: TrialStep, max_steps: int) -> tuple[str, ...]:
        """Return the reasons not to try `trial_step`, if there are any."""
        if self.step_count >= max_steps:
            return (format_iteration_limit(max_steps), *self._build_analysis(trial_step).diagnose_drift())
        if self.context and self.has_backend_stalled:
            failure = (
                f"backend `{self.context.backend.name}` returned no descent step in {_MAX_BACKEND_MISSES} attempts"
            )
            return (f"{failure}: increase `reads` or reduce `noise`",)
        note = (
            self._build_analysis(trial_step).diagnose_divergence(trial_step.move)
            if self._may_diverge(trial_step)
            else None
        )
        return (note,) if note else ()

    def _compute_step(self) -> TrialStep:
        if (
            self.is_newton
            and not (
                trial_step := self.region.compute_step(_UNLIMITED_RADIUS_FACTOR * self.region.radius)
            ).is_on_boundary
        ):
            return trial_step
        return self.region.compute_step(self.region.radius)

    def _build_analysis(self, trial_step: TrialStep) -> TerminationAnalysis:
        return TerminationAnalysis(self.region, trial_step, self.iterate, self.initial)

    def _is_step_negligible(self, trial_step: TrialStep) -> bool:
        tolerance = self.tolerance
        if tolerance > 1e-9 and self.nlp.find_violated(self.iterate).any():
            tolerance = 1e-9
        if trial_step.step.axes.is_nearly_singular and not self.nlp.is_linear and self.context:
            tolerance = min(tolerance, 1e-14)  # a singular Hessian is detectable only at the minimum itself
        is_reduction_small = trial_step.reduction <= trial_step.noise + tolerance * max(
            self.iterate.magnitude, tolerance * self.initial.magnitude
        )
        if (
            self.region.is_small(trial_step.move, tolerance if is_reduction_small else 1e-16)
            or self._rejection_count >= _MAX_REJECTIONS
        ):
            return True
        return not trial_step.reduction > trial_step.noise and (
            trial_step.is_on_boundary or not trial_step.reduction < 0.9 * self._subnoise_reduction
        )

    def _is_minimum(self, trial_step: TrialStep) -> bool:
        """Return True if `trial_step` predicts no reduction, and not merely because the radius has shrunk."""
        if trial_step.is_on_boundary:
            is_radius_large = (
                not self._rejection_count and self.region.radius >= 1e-3 * self.region.get_natural_radius()
            )
            return is_radius_large and trial_step.reduction <= trial_step.noise < np.inf
        return (
            trial_step.reduction
            <= 1e3 * trial_step.noise + self.tolerance * max(self.iterate.magnitude, self.initial.magnitude)
            < np.inf
        )

    def _reset_region(self, trial_step: TrialStep) -> bool:
        """Before terminating, reset the scale, the radius and the Gauss-Newton approximation. Return True if done."""
        region, local_model, nlp = self.region, self.region.local_model, self.nlp
        is_regular = (
            nlp.is_unconstrained_smooth
            and not trial_step.is_on_boundary
            and not trial_step.step.axes.null_directions.size
            and not region.stops_before_bound(trial_step)
        )
        if (is_regular and (nlp.is_linear or not local_model.is_gauss_newton)) or self._reset_count >= _MAX_RESETS:
            return False
        if self._last_reset_x is not None and region.is_small(
            self.iterate.x - self._last_reset_x, max(self.tolerance, 1e-7)
        ):
            return False
        self._last_reset_x, self._reset_count, self._uses_exact_hessian = self.iterate.x, self._reset_count + 1, True
        self._rejection_count, self._subnoise_reduction = 0, np.inf
        if not nlp.is_unconstrained_smooth or local_model.is_gauss_newton:
            local_model = self._build_model(
                self.iterate,
                local_model.unscale_multipliers(trial_step.scaled, trial_step.step.multipliers),
                detects_saddles=True,
            )
        region.set_center(local_model, resets_scale=True)
        region.radius = _RADIUS_FRACTION * region.get_natural_radius()
        region.may_reach_bound[:], region.is_open_bound[:] = True, False
        return True

    def _may_diverge(self, trial_step: TrialStep) -> bool:
        """Return True after a long step with a negligible reduction, or large growth of the reals."""
        if self._rejection_count or self.nlp.is_linear or self.region.is_small(trial_step.move, 1e-3):
            return False
        probed = self._last_probed
        has_grown = (np.abs(self.iterate.x) > 1e4 * np.maximum(np.abs(probed.x), 1)).any()
        if has_grown or self.iterate.magnitude > 1e8 * max(probed.magnitude, 1):
            self._last_probed = self.iterate
            return True
        return trial_step.reduction <= max(
            trial_step.noise, 0 if self.nlp.squares else 1e-10 * (self.initial.cost - self.iterate.cost)
        )

    def compute_first_step(self) -> TrialStep:
        """Return the first trial step: the unconstrained one if the model is accurate over its full length."""
        region, nlp, self._has_computed_step = self.region, self.nlp, True
        if (
            nlp.is_unconstrained_smooth
            and not self.is_newton
            and not (trial_step := region.compute_step(_UNLIMITED_RADIUS_FACTOR * region.radius)).is_on_boundary
        ):
            ratio = (
                1
                if nlp.is_linear
                else self._compute_ratio(
                    region.evaluate_step(trial_step, trial_step.step.full_step), trial_step.reduction, trial_step.noise
                )
            )
            if abs(ratio - 1) < (1e-9 if nlp.squares else 0.5):
                region.radius = max(region.radius, 2 * norm(trial_step.step.full_step))
                return trial_step
        return self._compute_step()

    def _compute_ratio(self, trial: Iterate, reduction: float, noise: float) -> float:
        """Return the actual over the predicted `reduction`; 1 if neither it nor any increase exceeds `noise`."""
        weights = self.region.penalties.weights
        actual = self.iterate.compute_merit(weights) - trial.compute_merit(weights)
        return 1.0 if reduction <= noise and actual >= -noise else actual / max(reduction, noise, 1e-300)

    def _try_step(self, trial_step: TrialStep) -> bool:
        """Accept or reject `trial_step`. Return False if the iteration cannot continue."""
        region, step = self.region, self._sample_step(trial_step, trial_step.step)
        is_full_step = np.array_equal(step, trial_step.step.full_step)
        reduction = trial_step.reduction if is_full_step else -trial_step.scaled.model.compute_change(step)
        if not is_full_step and not reduction > 0.01 * trial_step.reduction:
            self._backend_miss_count += 1
            return True
        trial, multipliers = region.evaluate_step(trial_step, step), region.get_multipliers(trial_step)
        if region.mark_open_bounds(trial, self._is_undefined):
            return True
        if self.is_newton:
            self._subnoise_reduction = reduction if is_full_step and reduction <= trial_step.noise else np.inf
            return self._try_move(trial, multipliers)
        trial, ratio = self._improve_trial(trial_step, step, trial, reduction)
        length = norm(step[: len(trial_step.move)]) or region.radius
        self._uses_exact_hessian = (
            self._uses_exact_hessian or 0 <= self.iterate.cost - trial.cost < 1e-3 * self.iterate.cost
        )
        self._is_solved = (
            self._is_scoring
            and abs(ratio - 1) < 1e-9
            and not trial_step.is_on_boundary
            and not region.stops_before_bound(trial_step)
        )
        if self._is_solved:
            self._accept_iterate(trial)
        elif ratio > _MIN_ACCEPTED_RATIO and self._try_move(trial, multipliers):
            region.update_radius(trial_step, length, ratio)
            self._subnoise_reduction = reduction if is_full_step and reduction <= trial_step.noise else np.inf
        elif not self._detect_noise(trial_step):
            region.radius, self._rejection_count = min(region.radius, length) / 4, self._rejection_count + 1
        return True

    def _is_undefined(self, iterate: Iterate) -> bool:
        """Return True if `iterate` has no value or, like x = 0 in `x * log(x)`, no gradient."""
        if np.isinf(iterate.cost):
            return True
        return self.nlp.has_singularities and not build_initial_model(self.nlp, iterate).is_defined

    def _improve_trial(
        self, trial_step: TrialStep, step: Floats, trial: Iterate, reduction: float
    ) -> tuple[Iterate, float]:
        """Return `trial` or its second-order correction or extrapolation, with the reduction ratio."""
        ratio = self._compute_ratio(trial, reduction, trial_step.noise)
        if reduction <= trial_step.noise or np.isinf(trial.cost):
            return trial, ratio
        if ratio < _MAX_CORRECTED_RATIO and (corrected := self.region.compute_correction(trial_step, step, trial)):
            other = self.region.evaluate_step(trial_step, self._sample_step(trial_step, corrected))
            if (better := self._compute_ratio(other, reduction, trial_step.noise)) > ratio:
                return other, better
        if (
            ratio > _MIN_EXTRAPOLATED_RATIO
            and self.nlp.is_unconstrained_smooth
            and not self.nlp.squares
            and not trial_step.is_on_boundary
        ):
            for factor in _EXTRAPOLATION_FACTORS:  # the gradient decays more slowly than a quadratic's
                x = self.iterate.x + factor * trial_step.unscale(step)
                other = self.nlp.move_iterate(self.iterate, x)
                if (other.x != x).any() or not other.cost < trial.cost - trial_step.noise:
                    break
                trial = other
        return trial, ratio

    def _detect_noise(self, trial_step: TrialStep) -> bool:
        """Measure the rounding error along `trial_step`. Return True if it hides the reduction, as in cancellation."""
        max_noise = 1e-8 * self.iterate.magnitude
        if trial_step.is_on_boundary or self._rejection_count or not trial_step.reduction < max_noise:
            return False
        weights, errors = self.region.penalties.weights, []
        for step in (fraction * trial_step.step.full_step for fraction in (0.001, 0.003, 0.01)):
            change = self.region.evaluate_step(trial_step, step).compute_merit(weights) - self.iterate.compute_merit(
                weights
            )
            errors.append(abs(change - trial_step.scaled.model.compute_change(step)))
        if not max(trial_step.reduction, 2 * trial_step.noise) < 8 * max(errors) < max_noise:
            return False
        self.region.measured_noise = 8 * max(errors)
        return True

    def _sample_step(self, trial_step: TrialStep, step: ActiveSetStep) -> Floats:
        """Return the point of the grid of `step` that the backend selects."""
        if self.context is None:
            return step.full_step
        axes, grid = (
            step.axes,
            self._build_grid(trial_step, step, self.context.options.taylor, self.context.program.limits),
        )
        coefficients = grid.to_coefficients(self.context.sample(grid.build_problem(self.context.program.limits))[0])
        # these axes do not appear in the backend's problem
        coefficients[(axes.linear_coefficients == 0) & (axes.curvatures == 0)] = 1
        return step.full_step if (coefficients == 1).all() else step.origin + axes.columns @ coefficients

    def _build_grid(self, trial_step: TrialStep, step: ActiveSetStep, order: int, limits: Limits) -> step_grid.StepGrid:
        """Omit terms above order 2 once a step from this iterate has failed, or when they are near rounding error.

        They are also omitted if they are all zero, or number more than `_MAX_COUPLED_MONOMIALS`.
        """
        monomial_count = math.comb(step.axes.columns.shape[1] + order, order)
        can_couple = order > 2 and not self.nlp.is_linear and monomial_count <= _MAX_COUPLED_MONOMIALS
        is_significant = (
            trial_step.reduction > 1e6 * trial_step.noise and not self._backend_miss_count + self._rejection_count
        )
        if can_couple and self.nlp.is_unconstrained_smooth and is_significant:
            origin, columns = trial_step.unscale(step.origin), trial_step.unscale(step.axes.columns)
            if coupled_grid := step_grid.build_coupled_grid(
                self.region.local_model, origin, columns, step.axes.is_on_boundary, order, limits
            ):
                return coupled_grid
        return step_grid.build_separable_grid(step.axes, order, has_equal_weights=True)

    def _take_final_step(self, trial_step: TrialStep) -> None:
        """Take the step that is within the tolerance: it doubles the accurate digits, and needs no new derivatives."""
        if (
            trial_step.is_on_boundary
            or not trial_step.move.any()
            or not self.region.is_small(trial_step.move, max(self.tolerance, 1e-9))
        ):
            return
        trial = self.region.evaluate_step(trial_step, self._sample_step(trial_step, trial_step.step))
        if (trial.x != self.iterate.x).any() and self._compute_ratio(trial, 0.0, trial_step.noise) > 0:
            self._accept_iterate(trial)

    def _build_model(self, iterate: Iterate, multipliers: Multipliers, detects_saddles: bool = False) -> QuadraticModel:
        if self._uses_exact_hessian and self.nlp.squares and not self.nlp.is_linear:
            exact_model = QuadraticModel(self.nlp, iterate, multipliers, False)
            if self.is_newton or matrices.has_eigenvalues_above(exact_model.hessian, 1e-9):
                return exact_model
            if detects_saddles and not matrices.has_eigenvalues_above(exact_model.hessian, -1e-7):
                return exact_model
        return QuadraticModel(self.nlp, iterate, multipliers, True)

    def _try_move(self, iterate: Iterate, multipliers: Multipliers) -> bool:
        """Move to `iterate`, unless the model has no value or no gradient there."""
        if np.isinf(iterate.cost) or not (local_model := self._build_model(iterate, multipliers)).is_defined:
            return False
        self.region.set_center(local_model)
        self._accept_iterate(iterate)
        self._rejection_count = self._backend_miss_count = 0
        return True

    def _accept_iterate(self, iterate: Iterate) -> None:
        self.iterate, self.step_count = iterate, self.step_count + 1
        if iterate.compute_merit(self.region.penalties.weights) <= self._best.compute_merit(
            self.region.penalties.weights
        ):
            self._best = iterate
        if self.context:
            self.context.record_iterate(iterate.values, iterate.evaluator)

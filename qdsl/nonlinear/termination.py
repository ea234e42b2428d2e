"""The test of local optimality at the final iterate, and the diagnosis if it fails. It probes the model itself."""

from collections.abc import Iterator
from itertools import chain, product, takewhile

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import to_dense
from qdsl.model.graph import Apply, sort_topologically
from qdsl.nonlinear.context import Termination
from qdsl.nonlinear.program import Iterate
from qdsl.nonlinear.qp.matrices import MAX_DENSE_COLUMNS, norm
from qdsl.nonlinear.trust_region.model import EPSILON
from qdsl.nonlinear.trust_region.region import TrialStep, TrustRegion
from qdsl.statistics.active_constraints import find_nonzero_columns
from qdsl.statistics.domain_boundaries import find_near_margins

_MAX_DIRECTIONS = 12
_SATURATION_THRESHOLDS = {"tanh": 13.0, "sigmoid": 26.0, "erf": 4.8, "exp": 26.0}
"""The magnitude of an argument beyond which the function equals its limit to eleven digits."""


class TerminationAnalysis:
    def __init__(self, region: TrustRegion, trial_step: TrialStep, iterate: Iterate, initial: Iterate) -> None:
        self.region, self.nlp, self.trial_step, self.iterate, self.initial = (
            region,
            region.nlp,
            trial_step,
            iterate,
            initial,
        )
        self.merit = iterate.compute_merit(region.penalties.weights)
        self.is_at_bound = (iterate.x == self.nlp.lower) ^ (iterate.x == self.nlp.upper)
        self.noise = 10 * trial_step.noise + 1e-12 * iterate.magnitude
        null_directions = trial_step.unscale(trial_step.step.axes.null_directions)
        if trial_step.is_on_boundary and trial_step.reduction <= trial_step.noise:
            null_directions = np.column_stack([null_directions, trial_step.move])
        self.null_directions = [
            direction for direction in null_directions.T if norm(direction * region.scale) > 1e-9 * region.radius
        ]

    def find_better_iterate(self) -> Iterate | None:
        """Return a better point that second derivatives miss: past an inflection, a local maximum or a weakly active
        bound.
        """
        directions = self.null_directions[:_MAX_DIRECTIONS]
        if len(self.null_directions) > 1:  # a product of several reals is constant in each one alone
            directions += list(
                np.random.default_rng(0).normal(size=(4, len(self.null_directions))) @ np.array(self.null_directions)
            )
        x, scaled_gradient = self.iterate.x, np.abs(self.region.local_model.gradient) / self.region.scale
        is_weakly_active = self.is_at_bound & (scaled_gradient <= self.trial_step.scaled.model.quadratic.gradient_noise)
        hinges = self.region.local_model.hinges
        if self.trial_step.is_on_boundary or (hinges is not None and (hinges.excess_gradient <= 0).any()):
            is_weakly_active = np.ones(len(x), bool)
        directions += [
            (np.arange(len(x)) == column) * 1.0 for column in np.flatnonzero(is_weakly_active)[:_MAX_DIRECTIONS]
        ]
        probes = (
            self._probe(ray, length)
            for ray in map(self._normalize_direction, directions)
            for length in (0.1, -0.1, 1e-3, -1e-3)
        )
        in_budget = takewhile(
            lambda _: not self.nlp.budget.is_exhausted(), chain(probes, self._generate_curved_probes())
        )
        return next((probe for probe in in_budget if self._compute_increase(probe) < -self.noise), None)

    def _generate_curved_probes(self) -> Iterator[Iterate]:
        """Yield probes along curved descent paths, as at the origin of (y - x^2)(y - 2 x^2): a step, then a Newton
        correction.
        """
        nlp, scale = self.nlp, self.region.scale
        if (
            not self.null_directions
            or not nlp.is_unconstrained_smooth
            or nlp.is_convex
            or nlp.is_fit
            or len(scale) > MAX_DENSE_COLUMNS
        ):
            return
        inverse = np.linalg.pinv(to_dense(self.region.local_model.hessian) / np.outer(scale, scale), 1e-8)
        for ray, length in product(
            map(self._normalize_direction, self.null_directions[:_MAX_DIRECTIONS]), (0.1, -0.1, 0.01, -0.01)
        ):
            probe = self._probe(ray, length)
            gradient = nlp.reals.differentiate_at(probe.values, probe.evaluator).compute_gradient(nlp.terms)
            yield nlp.move_iterate(probe, probe.x - inverse @ (gradient / scale) / scale)

    def is_degenerate(self) -> bool:
        """Return True if constraints may hide a descent direction: the Hessian is singular, or an active multiplier is
        zero.
        """
        count, model, x = len(self.iterate.rows), self.trial_step.scaled.model, self.iterate.x
        multipliers, noise, tolerance = (
            self.trial_step.step.multipliers,
            1e3 * model.quadratic.gradient_noise,
            1e6 * model.position_noise,
        )
        is_degenerate_row = ((np.abs(model.offsets) <= tolerance) & (np.abs(multipliers) <= noise))[
            :count
        ] & ~self.nlp.equality
        bound_multipliers = (model.quadratic.gradient + multipliers @ model.rows)[: len(x)]
        is_weakly_active = self.is_at_bound & (np.abs(bound_multipliers) <= noise)
        return bool(
            count
            and not self.nlp.has_decisions
            and (self.null_directions or is_degenerate_row.any() or is_weakly_active.any())
        )

    def classify_termination(self, is_model_minimum: bool) -> Termination:
        """Certify the iterate or diagnose it. `is_model_minimum` is False if only a small radius ended the loop."""
        nlp, values = self.nlp, self.iterate.values
        if nlp.find_violated(self.iterate).any():
            return Termination.from_failure(
                values, ("no point that satisfies the constraints was found from this start",)
            )
        is_at_open_bound = self.region.is_open_bound & (
            self.trial_step.step.active_set.bounds[: len(self.iterate.x)] != 0
        )
        if nlp.is_likelihood and (self.region.scale * np.abs(self.iterate.x) > 0.003 / EPSILON).any():
            # The data would determine a real beyond float64 precision: the scale parameter is only rounding error.
            is_scale_parameter = self.region.scale * np.abs(self.iterate.x) < 1e-6 / EPSILON
            return Termination.from_failure(
                values, self.diagnose_drift(is_at_open_bound)[:1] or (self._format_exact_fit(is_scale_parameter),)
            )
        is_reduction_small = self.trial_step.reduction <= 1e-9 * max(self.iterate.magnitude, self.initial.magnitude)
        if is_model_minimum and is_reduction_small and is_at_open_bound.any() and not nlp.is_fit:
            note = f"the optimum has {nlp.format_names(is_at_open_bound)} on a bound where the model is undefined"
            return Termination.from_optimum(values, (f"{note}; this is just inside",))
        if not is_model_minimum or is_at_open_bound.any():
            names = nlp.format_names(self._find_involved_reals(self.trial_step.move))
            stall_note = (
                f"no step in {names} improves the objective as its derivatives predict: it may not be smooth here"
            )
            if (is_at_boundary := self._find_boundary_reals()).any():
                stall_note = (
                    f"the steps stalled with {nlp.format_names(is_at_boundary)} at the boundary of the model's domain"
                )
            return Termination.from_failure(values, self.diagnose_drift(is_at_open_bound) or (stall_note,))
        null_directions = self.null_directions
        if nlp.has_decisions:  # a real whose binary switch is 0 does not affect the model
            is_inactive, scale = self.region.local_model.find_inactive_reals(), self.region.scale
            null_directions = [
                ray * ~is_inactive
                for ray in null_directions
                if norm(ray * ~is_inactive * scale) > 1e-6 * norm(ray * scale)
            ]
        return self._classify_singular_point(null_directions) if null_directions else Termination.from_optimum(values)

    def _classify_singular_point(self, null_directions: list[Floats]) -> Termination:
        nlp, values = self.nlp, self.iterate.values
        involved = np.any([self._find_involved_reals(direction) for direction in null_directions], axis=0)
        names = nlp.format_names(involved)
        rays = [self._normalize_direction(direction) for direction in null_directions[:_MAX_DIRECTIONS]]
        is_constant = np.array([[self._is_constant(ray, length) for length in (2, -2)] for ray in rays])
        is_not_unique = is_constant.any() or any(
            self._is_constant(ray, length) for ray in rays for length in (1e-2, -1e-2)
        )
        hinges = self.region.local_model.hinges
        is_between_breakpoints = (
            hinges is not None and (hinges.excess_gradient > 0).all() and not is_constant.any()
        )  # as a median can be
        if not nlp.is_fit and is_not_unique and any(map(self._is_saturated, rays)):
            note = f"the objective is constant in {names} only to rounding error here: try another start, or bounds"
            return Termination.from_failure(values, (note,))
        if not nlp.is_fit or is_between_breakpoints:
            note = f"the optimum is not unique: other values of {names} are equally good"
            return Termination.from_optimum(values, (note,) if is_not_unique else ())
        for ray, directions in zip(rays, is_constant, strict=True):
            if (
                directions.sum() == 1
                and self._probe(ray, 2 if directions[1] else -2).cost > self.iterate.cost + self.noise
            ):
                return Termination.from_failure(values, (self._format_asymptote(ray),))
        if involved.sum() <= len(null_directions):
            note = f"the data do not determine {names}: other values fit as well"
        else:
            note = f"{names} are collinear: the data determine only a combination of them, so drop or fix one"
        if nlp.squares and not nlp.is_linear:
            note += "; or the start is too far from the optimum: try another `start`"
        return Termination.from_failure(values, (note,))

    def _is_saturated(self, ray: Floats) -> bool:
        """Return True if the objective is constant along `ray` because a function such as `tanh` is saturated."""
        lower, higher = sorted((self._probe(ray, length) for length in (1e100, -1e100)), key=self._compute_increase)
        if np.abs(lower.x).max() < 1e50 and abs(self._compute_increase(lower)) <= self.noise < self._compute_increase(
            higher
        ):
            return False  # the minimum value extends to a bound
        probe, saturation_masks = self._probe(ray, 1e-6), []
        for node in sort_topologically(node for node, _ in self.nlp.terms):
            if isinstance(node, Apply) and node.primitive in _SATURATION_THRESHOLDS:
                current, perturbed = (
                    iterate.evaluator.evaluate_node(node.arguments[0]) for iterate in (self.iterate, probe)
                )
                depth = -current if node.primitive == "exp" else np.abs(current)
                saturation_masks.append(
                    np.extract(
                        np.abs(perturbed - current) > 1e-9 * np.abs(current),
                        depth > _SATURATION_THRESHOLDS[node.primitive],
                    )
                )
        return any(mask.size and mask.all() for mask in saturation_masks)

    def diagnose_divergence(self, direction: Floats) -> str | None:
        """Return why there is no finite optimum, if the objective never increases along `direction`."""
        ray = self._normalize_direction(direction)
        limits = np.where(ray > 0, self.nlp.upper, -self.nlp.lower)
        if np.isfinite(limits[ray != 0]).all():
            return None
        previous, weights = self.iterate, self.region.penalties.weights
        for length in 16.0 ** np.arange(20):
            probe = self._probe(ray, length)
            increase = probe.compute_merit(weights) - previous.compute_merit(weights)
            noise = self.noise * previous.magnitude / (self.iterate.magnitude or 1)
            if increase > noise:
                return self._diagnose_pole(ray) or self._format_unbounded(ray) if probe.is_unbounded else None
            previous = probe
            if increase >= -noise and length > 1:
                break
        if self.nlp.find_violated(probe).any():
            return None
        is_steep = increase < min(-noise, 1e-3 * self._compute_increase(probe))
        return self._diagnose_pole(ray) or (self._format_unbounded(ray) if is_steep else self._format_asymptote(ray))

    def _diagnose_pole(self, ray: Floats) -> str | None:
        """Return a note if the objective has decreased greatly, but not along a line: at a pole or along a curve."""
        if self.iterate.cost > -1e6 * max(self.initial.magnitude, 1) or self._probe(ray, 256).cost <= self.iterate.cost:
            return None
        names = self.nlp.format_names(self._find_involved_reals(ray))
        return f"the objective seems unbounded in {names}, at a pole or along a curve: add a bound or a constraint"

    def diagnose_drift(self, is_at_open_bound: Bools | None = None) -> tuple[str, ...]:
        """Return what the path of the iterates suggests, when no ray shows divergence."""
        nlp, x = self.nlp, self.iterate.x
        gaps = np.abs(np.array([nlp.lower, nlp.upper, np.zeros(len(x))]) - x)
        gap = gaps.min(axis=0)
        is_collapsed = (
            (gap < 1e-9 * self.region.max_magnitudes)
            & (gap > 0)
            & (np.abs(self.region.local_model.gradient) * gap > 1e-3)
        )
        if is_at_open_bound is not None and is_at_open_bound.any():
            is_collapsed = is_at_open_bound
        if is_collapsed.any():
            names = nlp.format_names(is_collapsed)
            if nlp.is_likelihood and (np.abs(self.region.local_model.gradient) * gap)[is_collapsed].max() > 1e-3:
                return (self._format_exact_fit(is_collapsed),)
            return (
                f"the objective keeps improving, and may be unbounded, as {names} nears a value where it is undefined",
            )
        has_grown = np.abs(x) > 1e4 * np.maximum(np.abs(self.initial.x), 1)
        return (
            (self._format_unbounded(np.where(has_grown, 1 / self.region.scale, 0), "seems"),) if has_grown.any() else ()
        )

    def _find_boundary_reals(self) -> Bools:
        """Mark the reals in a root's argument, or a distribution's data or parameter, at its domain boundary."""
        margins = find_near_margins((node for node, _ in self.nlp.terms), self.iterate.evaluator)
        point = self.nlp.reals.differentiate_at(self.iterate.values, self.iterate.evaluator)
        return np.any(
            [
                np.zeros(len(self.iterate.x), bool),
                *(find_nonzero_columns(point.compute_jacobian(node)) for node in margins),
            ],
            axis=0,
        )

    def _format_exact_fit(self, is_scale_parameter: Bools) -> str:
        names = self.nlp.format_names(
            next(mask for mask in (self._find_boundary_reals(), is_scale_parameter, ~is_scale_parameter) if mask.any())
        )
        return (
            f"the likelihood is unbounded as {names} nears the boundary of its range: "
            "the sample is constant, the model fits some or all of it exactly, or a density is infinite there"
        )

    def _format_unbounded(self, ray: Floats, verb: str = "is") -> str:
        cause = ", as when the sample is constant" if self.nlp.is_likelihood else ": add a bound or a constraint"
        return f"the objective {verb} unbounded: it keeps improving {self._format_divergence(ray)}{cause}"

    def _format_asymptote(self, ray: Floats) -> str:
        if not self.nlp.is_likelihood:
            return f"there is no finite optimum: the objective nears an asymptote {self._format_divergence(ray)}"
        return (
            f"there is no finite estimate: the likelihood keeps rising {self._format_divergence(ray)}; "
            "the usual cause is "
            "separation (a predictor determines the outcome in all rows, or in some), a constant sample, "
            "or data that a limit of the distribution fits best, as Poisson's is of the negative binomial"
        )

    def _format_divergence(self, ray: Floats) -> str:
        columns = self._find_involved_reals(ray)
        return f"as {self.nlp.format_names(columns)} tend{'s' * (int(columns.sum()) == 1)} to infinity"

    def _find_involved_reals(self, direction: Floats) -> Bools:
        components = np.abs(direction * self.region.scale)
        return components >= 1e-4 * components.max()

    def _normalize_direction(self, direction: Floats) -> Floats:
        """Scale `direction` so that it changes its dominant reals by about their own magnitude."""
        scale, components = self.region.scale, np.abs(direction * self.region.scale)
        direction, is_dominant = (
            np.where(components > 1e-7 * components.max(), direction, 0),
            components >= 0.1 * components.max(),
        )
        magnitudes = np.maximum(
            np.abs(self.iterate.x), np.minimum(1, (np.sqrt(self.iterate.magnitude) or np.inf) / scale)
        )
        return direction * (magnitudes[is_dominant] / np.abs(direction[is_dominant])).max()

    def _probe(self, ray: Floats, length: float) -> Iterate:
        return self.nlp.move_iterate(self.iterate, self.iterate.x + length * ray)

    def _compute_increase(self, probe: Iterate) -> float:
        return probe.compute_merit(self.region.penalties.weights) - self.merit

    def _is_constant(self, ray: Floats, length: float) -> bool:
        probe = self._probe(ray, length)
        return bool((probe.x != self.iterate.x).any()) and self._compute_increase(probe) <= self.noise

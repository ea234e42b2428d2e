"""Whether float64 rounding can change the ground states of a compiled model.

The error of an energy is estimated as machine epsilon times the sum of the absolute values of all terms, before any
of them cancel. It must be small against the objective's resolution and against the margins of the penalty weights.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.bqm.algebra import build_linear
from qdsl.bqm.conditioning import condition_problem
from qdsl.bqm.eliminate_factors import PolynomialProblem, eliminate_factors
from qdsl.bqm.encoded import EncodedBqm, to_bqm
from qdsl.bqm.resolution import EPSILON, Resolution, compute_resolution, concatenate_coefficients
from qdsl.errors import ModelError, Span
from qdsl.problem import ConstraintBlock, Polynomials, Problem

_SIGNIFICAND_BITS = 53
_MARGIN_FACTOR = 8
"""A penalty weight must exceed its bound by this many rounding errors."""


@dataclass(frozen=True, eq=False)
class _PowerSum:
    """`sum(weights * expressions ** power)` over variables with the given `domain_sizes`."""

    expressions: Polynomials
    weights: Floats
    power: int
    domain_sizes: Ints
    source: int
    is_objective: bool = True

    @cached_property
    def magnitudes(self) -> tuple[float, float]:
        """The sum of the absolute values of the expansion's constant terms, and that of its other terms."""
        constant, weights = np.abs(self.expressions.constant), np.abs(self.weights)
        lower, upper = Polynomials(np.zeros(len(constant)), self.expressions.blocks).compute_bounds(self.domain_sizes)
        varying = upper - lower if self.power == 1 else (upper - lower) * (upper - lower + 2 * constant)
        return float(weights @ constant**self.power), float(weights @ varying)

    @property
    def quantum(self) -> float:
        """A power of two that divides every term of the expansion."""
        values = np.append(concatenate_coefficients(self.expressions), self.expressions.constant)
        quantum = _find_binary_quantum(values)
        return _find_binary_quantum(self.weights) * (quantum if self.power == 1 else quantum * quantum)


@dataclass(frozen=True, eq=False)
class Precision:
    """The rounding error of an energy, and the limits that it is held to."""

    summands: Sequence[_PowerSum]
    resolution: Resolution
    spans: Sequence[Span | None]
    weight_margin: float = math.inf
    """The least amount by which a violation raises the energy above the optimum."""
    assembled_magnitude: float = 0.0
    """The sum of the absolute biases of the finished model, which includes the penalties of quadratization."""
    has_offset: bool = True
    """False if the constant is left out of the energy."""

    @property
    def constant_magnitude(self) -> float:
        return sum(summand.magnitudes[0] for summand in self.summands)

    @property
    def _magnitude(self) -> float:
        varying = max(sum(summand.magnitudes[1] for summand in self.summands), self.assembled_magnitude)
        return varying + self.constant_magnitude * self.has_offset

    @cached_property
    def error(self) -> float:
        """The estimated rounding error of an energy; 0 if every product and partial sum is representable."""
        quantum = min((summand.quantum for summand in self.summands), default=math.inf)
        return 0.0 if self._magnitude <= quantum * 2.0**_SIGNIFICAND_BITS else EPSILON * self._magnitude

    @property
    def is_sufficient(self) -> bool:
        return self._is_within(self.resolution.tolerance)

    @property
    def is_exact(self) -> bool:
        return self._is_within(self.resolution.exact_tolerance)

    def _is_within(self, tolerance: float) -> bool:
        limit = min(tolerance, self.weight_margin / _MARGIN_FACTOR)
        return EPSILON * self._magnitude <= limit or self.error <= limit

    def describe_error(self) -> str:
        """Return the note for a model that is not exact."""
        return (
            f"float64 rounding may shift an energy by about {self.error:.2g}, so solutions whose objectives differ by "
            f"less than {2 * self.error:.2g} may be ranked wrongly"
        )

    def require_sufficient(self) -> None:
        """Raise `ModelError` at the statement with the largest terms if rounding can change the ground states."""
        if self.is_sufficient:
            return
        by_source: dict[int, float] = defaultdict(float)
        # Automatic weights grow with the objective, so an objective that fails alone is the cause.
        objective = replace(self, summands=[s for s in self.summands if s.is_objective], assembled_magnitude=0.0)
        objective = replace(objective, weight_margin=math.inf, has_offset=False)
        for summand in self.summands if objective.is_sufficient else objective.summands:
            if summand.source >= 0:
                by_source[summand.source] += summand.magnitudes[1] + summand.magnitudes[0] * self.has_offset
        largest, finest = max(by_source, key=by_source.__getitem__, default=-1), self.resolution.source
        limit, subject = self.weight_margin / _MARGIN_FACTOR, "the constraints tolerate"
        if self.resolution.tolerance <= limit:
            span = self.spans[finest] if finest >= 0 else None
            limit, subject = (
                self.resolution.tolerance,
                f"the objective{f' on line {span.line}' if span else ''} tolerates",
            )
        raise ModelError(
            f"float64 rounding can change the ground states: this statement's terms sum to "
            f"{by_source[largest]:.2g} in absolute value, which gives an energy an error of about {self.error:.2g}, "
            f"and {subject} {limit:.2g}",
            self.spans[largest] if largest >= 0 else None,
            hint="use smaller weights, fewer digits or narrower ranges; `solve` evaluates the model as written; "
            "or accept the error with `allow_inexact=True` (`--allow-inexact`)",
        )


def compile_bqm(problem: Problem) -> tuple[EncodedBqm, Precision, float]:
    """Return the BQM of `problem`, its precision, and the constant that was left out of its energy.

    The problem is centred and scaled only if it needs that and that is sufficient.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        encoded = to_bqm(problem)
        precision = _assess_bqm(encoded, compute_resolution(problem))
        if precision.is_sufficient:
            return encoded, precision, 0.0
        conditioned = condition_problem(problem)
        resolution = compute_resolution(conditioned)
        # The weights' bounds are differences of objective values, so they carry the error of the objective's constant.
        objective = Precision(
            list(_list_objective_summands(eliminate_factors(conditioned).problem)), resolution, problem.sources
        )
        margin = _MARGIN_FACTOR * (resolution.tolerance if resolution.tolerance < math.inf else 1.0)
        margin = max(margin, 2 * _MARGIN_FACTOR * EPSILON * objective.constant_magnitude)
        retried = to_bqm(conditioned, 2.0 ** math.ceil(math.log2(margin)) if margin else 0.0)
        improved, offset = _omit_offset_if_needed(_assess_bqm(retried, resolution), float(retried.bqm.offset))
        if not improved.is_sufficient:
            return encoded, precision, 0.0
        retried.bqm.offset -= offset
        return retried, improved, offset


def assess_objective(rewritten: PolynomialProblem, constant: float) -> tuple[Precision, float]:
    """Return the precision of the expanded objective of `unfolded`, and how much of its `constant` to leave out."""
    with np.errstate(over="ignore", invalid="ignore"):
        summands, problem = list(_list_objective_summands(rewritten.problem)), rewritten.original
        precision = Precision(summands, compute_resolution(problem), problem.sources)
        return _omit_offset_if_needed(precision, constant)


def _omit_offset_if_needed(precision: Precision, offset: float) -> tuple[Precision, float]:
    if not precision.is_sufficient and (centred := replace(precision, has_offset=False)).is_sufficient:
        return centred, float(offset)
    return precision, 0.0


def _assess_bqm(encoded: EncodedBqm, resolution: Resolution) -> Precision:
    formulation = encoded.formulation
    summands = list(_list_objective_summands(formulation.rewritten.problem))
    bit_sizes, margin = np.full(len(formulation.allocator), 2), formulation.weight_margin
    for penalty in formulation.penalties[formulation.soft_penalty_count :]:
        summands.append(_PowerSum(penalty.expressions, penalty.weight, 1, bit_sizes, penalty.source, False))
        if penalty.shape == "square":
            summands[-1] = replace(summands[-1], power=2)
        elif penalty.shape == "triangle":
            halved = replace(summands.pop(), weights=penalty.weight / 2)
            summands += [halved, replace(halved, power=2)]
        if not penalty.automatic and resolution.tolerance == math.inf:
            margin = min(margin, float(penalty.weight.min(where=penalty.weight > 0, initial=math.inf)))
    if len(encoded.product_weights):
        ones = Polynomials(np.ones(len(encoded.product_weights)))
        summands.append(_PowerSum(ones, encoded.product_weights, 1, bit_sizes, -1, False))
    return Precision(summands, resolution, formulation.problem.sources, margin, encoded.bias_magnitude)


def _list_objective_summands(problem: Problem) -> Iterator[_PowerSum]:
    """Yield the costs and soft constraints of `problem`, which has no factors."""
    for cost in problem.costs:
        yield _PowerSum(cost.polynomial, np.ones(1), 1, problem.domain_sizes, cost.source)
    for rows in problem.constraints:
        if not rows.is_hard:
            yield _build_residuals(rows, problem.domain_sizes)


def _build_residuals(rows: ConstraintBlock, domain_sizes: Ints) -> _PowerSum:
    """Return the weighted squares of soft `rows`, with one more variable for the slack of the inequalities."""
    minima, maxima = rows.expressions.compute_bounds(domain_sizes)
    lower, upper = np.clip(minima, rows.lower, rows.upper), np.clip(maxima, rows.lower, rows.upper)
    residuals = rows.expressions.add_constant(-lower)
    if (upper > lower).any():
        slack = build_linear(len(rows), np.arange(len(rows)), np.array(len(domain_sizes)), lower - upper)
        residuals = Polynomials.add([residuals, slack])
    return _PowerSum(residuals, rows.weight, 2, np.append(domain_sizes, 2), rows.source)


def _find_binary_quantum(values: Floats) -> float:
    """Return the largest power of two that divides all `values`."""
    fractions, exponents = np.frexp(values[values != 0])
    significands = np.ldexp(fractions, _SIGNIFICAND_BITS).astype(np.int64)
    return float(np.ldexp(significands & -significands, exponents - _SIGNIFICAND_BITS).min(initial=math.inf))

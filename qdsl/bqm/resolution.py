"""The smallest differences of objective value that a compiled model must preserve."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Floats, sample_values
from qdsl.problem import ConstraintBlock, Factors, Polynomials, Problem

EPSILON = float(np.finfo(float).eps)

_DATA_DENOMINATORS = (1, 100)
"""Integers and amounts with two decimals are discrete data; numbers with more decimals are real-valued data."""
_STEP_DENOMINATORS = (1, 100, 10**4, 10**6)
"""A weight times a squared step has up to six decimals."""
_PROBE_COUNT = 64
_MIN_RELATIVE_RANGE = 1e-13
"""Coefficients that differ by less than this fraction are equal up to rounding."""
_STEP_FRACTION = 1 / 8
"""Errors below half a step preserve the order; the other factor of 4 covers repeated rounding of one coefficient."""
_TYPICAL_FRACTION = 1 / 32
_NEGLIGIBLE_FRACTION = 1e-6
_ZERO_TOLERANCE = 1e-9
"""A coefficient below this, absolutely and relative to the largest, is numerically zero, as `cos(pi / 2)` is."""


@dataclass(frozen=True)
class _BlockResolution:
    step: float
    """Every difference of the block's values is a multiple of this; 0 for real-valued data."""
    sensitivities: Floats
    """For each variable or factor, the scale of the change that one unit of it causes."""
    source: int
    is_squared: bool = False

    @property
    def requires_step(self) -> bool:
        """Whether an error of one step is refused. A square cancels to its step; decimal costs rarely tie."""
        return bool(self.step) and (self.is_squared or self.step.is_integer())

    @property
    def tolerance(self) -> float:
        if self.requires_step:
            return _STEP_FRACTION * self.step
        return max(_STEP_FRACTION * self.step, _TYPICAL_FRACTION * _compute_median(self.sensitivities))


@dataclass(frozen=True)
class Resolution:
    """Limits on the rounding error of an energy. Both are infinite for a constant objective."""

    tolerance: float = math.inf
    """A larger error is refused."""
    exact_tolerance: float = math.inf
    """An error up to this leaves the model exact."""
    source: int = -1
    """The statement with the smallest tolerance."""


def compute_resolution(problem: Problem) -> Resolution:
    """Return the rounding error that the objective of `problem` tolerates."""
    blocks = [_analyze_cost(cost.polynomial, cost.source, len(problem.domain_sizes)) for cost in problem.costs]
    blocks += [
        _analyze_soft_constraints(rows, len(problem.domain_sizes)) for rows in problem.constraints if not rows.is_hard
    ]
    blocks += [_analyze_factors(factors) for factors in problem.factors if not factors.is_hard and len(factors)]
    blocks = [block for block in blocks if len(block.sensitivities)]
    if not blocks:
        return Resolution()
    finest = min(blocks, key=lambda block: block.tolerance)
    required_step = _find_common_step([block.step for block in blocks if block.requires_step])
    tolerance = min(finest.tolerance, _STEP_FRACTION * required_step or math.inf)
    if all(block.step for block in blocks) and (step := _find_common_step([block.step for block in blocks])):
        return Resolution(tolerance, min(tolerance, _STEP_FRACTION * step), finest.source)
    min_sensitivity = min(float(block.sensitivities.min()) for block in blocks)
    return Resolution(tolerance, min(tolerance, _NEGLIGIBLE_FRACTION * min_sensitivity), finest.source)


def concatenate_coefficients(polynomials: Polynomials) -> Floats:
    """Return the coefficients of all non-constant terms of `polynomials`."""
    return np.concatenate([np.zeros(0), *(block.coefficient for block in polynomials.blocks)])


def _analyze_cost(polynomial: Polynomials, source: int, variable_count: int) -> _BlockResolution:
    sensitivities = np.zeros(variable_count)
    for block in polynomial.blocks:
        magnitudes = np.abs(block.coefficient)
        value_range = _compute_range(magnitudes.min(), magnitudes.max())
        np.minimum(magnitudes, value_range, out=magnitudes)
        for column in block.variables.T:
            np.maximum.at(sensitivities, column, magnitudes)
    return _BlockResolution(_find_step(concatenate_coefficients(polynomial)), sensitivities[sensitivities > 0], source)


def _analyze_soft_constraints(rows: ConstraintBlock, variable_count: int) -> _BlockResolution:
    """Analyze the squares before expansion, whose large coefficients hide how small a residual can be."""
    weights, sensitivities = np.abs(rows.weight), np.zeros(variable_count)
    for block in rows.expressions.blocks:
        magnitudes = np.abs(block.coefficient)
        minima, maxima = np.full(len(rows), np.inf), np.zeros(len(rows))
        np.minimum.at(minima, block.row, magnitudes)
        np.maximum.at(maxima, block.row, magnitudes)
        curvatures = weights[block.row] * np.minimum(magnitudes, _compute_range(minima, maxima)[block.row]) ** 2
        for column in block.variables.T:
            sensitivities += np.bincount(column, curvatures, variable_count)
    residuals = np.concatenate([rows.lower - rows.expressions.constant, rows.upper - rows.expressions.constant])
    step = _find_step(np.append(concatenate_coefficients(rows.expressions), residuals[np.isfinite(residuals)]))
    step *= step * _find_weight_step(weights)
    return _BlockResolution(step, sensitivities[sensitivities > 0], rows.source, is_squared=True)


def _analyze_factors(factors: Factors) -> _BlockResolution:
    weights, differences = np.abs(factors.weight), factors.entries - factors.entries.min()
    differences = differences[differences > _MIN_RELATIVE_RANGE * np.abs(factors.entries)]
    typical = _compute_median(differences) if len(differences) else 0.0
    sensitivities = weights * typical
    step = _find_weight_step(weights) * _find_step(factors.entries)
    return _BlockResolution(step, sensitivities[sensitivities > 0], factors.source)


def _compute_median(magnitudes: Floats) -> float:
    """Return the lower median of the positive `magnitudes` that are not numerically zero."""
    significant = magnitudes[magnitudes >= _ZERO_TOLERANCE * min(1.0, magnitudes.max())]
    middle = (len(significant) - 1) // 2
    return float(np.partition(significant, middle)[middle])


def _compute_range(minimum: Array, maximum: Array) -> Array:
    """Return `maximum - minimum`, or infinity where they are equal: nearly equal coefficients cancel to this scale."""
    return np.where(maximum - minimum > _MIN_RELATIVE_RANGE * maximum, maximum - minimum, np.inf)


def _find_common_step(steps: list[float]) -> float:
    return steps[0] if len(set(steps)) == 1 else _find_step(np.array(steps), _STEP_DENOMINATORS)


def _find_weight_step(weights: Floats) -> float:
    return float(weights[0]) if len(weights) and (weights == weights[0]).all() else _find_step(weights)


def _find_step(values: Floats, denominators: tuple[int, ...] = _DATA_DENOMINATORS) -> float:
    """Return the greatest common divisor of `values`, or 0 if no entry of `denominators` makes them integers."""
    probe = sample_values(values, _PROBE_COUNT)
    for denominator in denominators:
        if _are_multiples(probe, denominator) and _are_multiples(values, denominator):
            divisor = math.gcd(*map(int, np.rint(probe * denominator).tolist()))
            if divisor != 1:
                numerators = np.rint(values * denominator)
                remaining = numerators[np.fmod(numerators, float(divisor)) != 0] if divisor else numerators
                divisor = math.gcd(divisor, *map(int, np.unique(remaining).tolist()))
            return divisor / denominator
    return 0.0


def _are_multiples(values: Floats, denominator: int) -> bool:
    if denominator == 1:
        return bool((values == np.rint(values)).all())
    scaled = values * denominator
    return bool((np.abs(scaled - np.rint(scaled)) <= 4 * EPSILON * np.abs(scaled)).all())

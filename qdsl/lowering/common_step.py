"""The common step of some numbers: their greatest common divisor, as 0.05 is for 0.4 and 1.25."""

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.problem import Polynomials, Terms

_MULTIPLE_TOLERANCE = 1e-14
_MAX_DECIMALS = 9
_MAX_DENOMINATOR = 10**5
_MAX_MULTIPLE = 1e11
"""Past this, any float is within rounding error of a multiple."""


def find_common_steps(values: Floats, owner: Ints, count: int) -> Floats:
    """Return the step of each of `count` groups of `values`, or NaN if it has none. An all-zero group gets 1."""
    steps = np.ones(count)
    values, owner = np.abs(values[values != 0]), owner[values != 0]
    steps[owner] = np.nan
    for decimals in range(_MAX_DECIMALS + 1):
        scaled = values * 10**decimals
        is_integer = _is_multiple(scaled) if decimals else (scaled == np.rint(scaled)) & (scaled <= 2**53)
        is_resolved = np.bincount(owner, ~is_integer, count)[owner] == 0
        divisors = np.zeros(count, np.int64)
        np.gcd.at(divisors, owner[is_resolved], np.rint(scaled[is_resolved]).astype(np.int64))
        steps[owner[is_resolved]] = divisors[owner[is_resolved]] / 10**decimals
        values, owner = values[~is_resolved], owner[~is_resolved]
        if not len(values):
            return steps
    steps[owner] = _find_fractional_steps(values, owner, count)[owner]
    return steps


def _is_multiple(ratio: Floats) -> Bools:
    return (np.abs(ratio - np.rint(ratio)) <= _MULTIPLE_TOLERANCE * ratio) & (ratio < _MAX_MULTIPLE)


def _find_fractional_steps(values: Floats, owner: Ints, count: int) -> Floats:
    """Handle thirds, powers of two and the like: divide the smallest value until all others are multiples."""
    steps = np.full(count, np.inf)
    np.minimum.at(steps, owner, values)
    while len(non_multiples := np.flatnonzero(~_is_multiple(values / steps[owner]) & ~np.isnan(steps[owner]))):
        groups, first = np.unique(owner[non_multiples], return_index=True)
        steps[groups] /= _find_denominators(values[non_multiples[first]] / steps[groups])
    return steps


def _find_denominators(ratios: Floats) -> Floats:
    """Return the smallest denominator of each of `ratios`, by continued fractions; NaN if it is too large."""
    denominators = np.full(len(ratios), np.nan)
    previous, current, remainders = np.zeros(len(ratios)), np.ones(len(ratios)), ratios % 1
    while (searching := np.isnan(denominators) & (current <= _MAX_DENOMINATOR) & (remainders > 0)).any():
        is_integer, remainders = np.divmod(1 / np.where(searching, remainders, np.nan), 1)
        previous, current = current, is_integer * current + previous
        denominators = np.where(
            searching & (current <= _MAX_DENOMINATOR) & _is_multiple(ratios * current), current, denominators
        )
    return denominators


def find_expression_steps(expressions: Polynomials, owner: Ints, count: int, extra: Floats | None = None) -> Floats:
    """Return the step of each group's coefficients and of one `extra` number per expression."""
    largest, extra = np.zeros(len(expressions)), np.zeros(len(expressions)) if extra is None else extra
    for block in expressions.blocks if extra.any() else ():
        np.maximum.at(largest, block.row, np.abs(block.coefficient))
    # The residue of 0.1 * 6 - 0.6 is rounding error, and must not affect the step.
    extra = np.where((np.abs(extra) < _MULTIPLE_TOLERANCE * largest) & (extra % 1 != 0), 0, extra)
    values = [block.coefficient for block in expressions.blocks] + [extra]
    owners = [owner[block.row] for block in expressions.blocks] + [owner]
    return find_common_steps(np.concatenate(values), np.concatenate(owners), count)


def divide_by_steps(expressions: Polynomials, steps: Floats, constant: Floats) -> Polynomials:
    """Return `expressions` in integer multiples of `steps`, with a new `constant`; a NaN step changes nothing."""
    blocks = []
    for block in expressions.blocks:
        step = steps[block.row]
        coefficient = np.where(np.isnan(step), block.coefficient, np.rint(block.coefficient / step))
        blocks.append(Terms(block.row, block.variables, coefficient).select(coefficient != 0))
    return Polynomials.from_blocks(constant, blocks)

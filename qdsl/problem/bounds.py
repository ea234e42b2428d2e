"""Interval bounds of polynomials, using the fact that exactly one indicator of a variable is 1."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints, find_unique_rows
from qdsl.problem.polynomials import Polynomials, Terms


def compute_indicator_bounds(expressions: Polynomials, domain_sizes: Ints, parents: Ints) -> tuple[Floats, Floats]:
    """Return lower and upper bounds of each of the merged `expressions`."""
    is_indicator = parents != np.arange(len(parents))
    if not is_indicator.any():
        return expressions.compute_bounds(domain_sizes)
    signed_bounds = np.stack([-expressions.constant, expressions.constant])
    for block in expressions.blocks:
        extreme = block.coefficient * (domain_sizes[block.variables] - 1.0).prod(axis=1)
        signed_extremes = np.stack([-extreme, extreme])
        limits = _bound_exclusive_terms(block, signed_extremes, domain_sizes, parents, len(expressions))
        if block.degree > 1 and (is_indicator[block.variables].sum(axis=1) == 1).all():
            limits = np.minimum(limits, _bound_by_value(block, signed_extremes, parents, len(expressions)))
        signed_bounds += limits
    return 0 - signed_bounds[0], signed_bounds[1]


def _bound_exclusive_terms(
    block: Terms, signed_extremes: Floats, domain_sizes: Ints, parents: Ints, count: int
) -> Floats:
    """Return upper bounds (signs, rows): of terms that differ only in mutually exclusive indicators, one counts."""
    is_indicator = parents != np.arange(len(parents))
    indicator_key, members = 2 * parents + is_indicator, np.where(is_indicator, domain_sizes[parents], np.inf)
    representatives, exclusive_group = find_unique_rows(np.column_stack([block.row, indicator_key[block.variables]]))
    is_exhaustive = np.bincount(exclusive_group) == members[block.variables[representatives]].prod(axis=1)
    return _sum_group_maxima(
        signed_extremes, exclusive_group, np.where(is_exhaustive, -np.inf, 0), block.row[representatives], count
    )


def _bound_by_value(block: Terms, signed_extremes: Floats, parents: Ints, count: int) -> Floats:
    """Do the same for terms with one indicator each, as in `y[c]`: only the terms of one value count."""
    indicator = block.variables[parents[block.variables] != block.variables]
    cases, case = find_unique_rows(np.column_stack([block.row, indicator]))
    representatives, exclusive_group = find_unique_rows(np.column_stack([block.row[cases], parents[indicator[cases]]]))
    sums = np.array([np.bincount(case, signed_extreme.clip(0)) for signed_extreme in signed_extremes], float)
    return _sum_group_maxima(
        sums, exclusive_group, np.zeros(len(representatives)), block.row[cases[representatives]], count
    )


def _sum_group_maxima(signed_extremes: Floats, group: Ints, floor: Floats, row: Ints, count: int) -> Floats:
    """Sum, over each row's groups, the maximum of the group's values and its `floor`."""
    maxima = np.tile(floor, (len(signed_extremes), 1))
    for maximum, signed_extreme in zip(maxima, signed_extremes, strict=True):
        np.maximum.at(maximum, group, signed_extreme)
    return np.stack([np.bincount(row, maximum, count) for maximum in maxima])

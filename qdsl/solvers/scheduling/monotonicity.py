"""Whether a problem is regular: making any time earlier never raises its objective nor violates a constraint."""

import numpy as np

from qdsl._utils.arrays import Bools
from qdsl.problem import Factors, Polynomials, Problem


def is_regular(problem: Problem, is_time: Bools) -> bool:
    """Return True if `problem` is certainly monotone in the decisions that `is_time`."""
    parents = problem.parents
    is_indicator = parents != np.arange(len(parents))
    may_rise, may_fall = is_time.copy(), np.zeros(len(is_time), bool)

    def mark_indicators() -> None:
        may_rise[is_indicator] = may_fall[is_indicator] = (may_rise | may_fall)[parents[is_indicator]]

    mark_indicators()
    for definition in problem.definitions:
        row_rises, row_falls = _find_directions(definition.expressions, may_rise, may_fall)
        may_rise[definition.variables[definition.owner[row_rises]]] = True
        may_fall[definition.variables[definition.owner[row_falls]]] = True
        mark_indicators()
    if _find_directions(problem.sum_costs().merge_terms(problem.domain_sizes <= 2), may_rise, may_fall)[1].any():
        return False
    for block in problem.constraints:
        row_rises, row_falls = _find_directions(block.expressions, may_rise, may_fall)
        minima, maxima = block.expressions.compute_bounds(problem.domain_sizes)
        is_harmed = (row_rises & (minima < block.lower)) | (row_falls & (maxima > block.upper))
        if (is_harmed | ((row_rises | row_falls) & (block.weight < 0))).any():
            return False
    return all(_are_factors_monotone(factors, problem, may_rise, may_fall) for factors in problem.factors)


def _find_directions(expressions: Polynomials, may_rise: Bools, may_fall: Bools) -> tuple[Bools, Bools]:
    """Return which of `expressions` may rise, and which may fall. Value indices are never negative."""
    row_rises, row_falls = np.zeros((2, len(expressions)), bool)
    for block in expressions.blocks:
        rises, falls = may_rise[block.variables].any(axis=1), may_fall[block.variables].any(axis=1)
        row_rises[block.row[np.where(block.coefficient > 0, rises, falls)]] = True
        row_falls[block.row[np.where(block.coefficient > 0, falls, rises)]] = True
    return row_rises, row_falls


def _are_factors_monotone(factors: Factors, problem: Problem, may_rise: Bools, may_fall: Bools) -> bool:
    factors = factors.select((may_rise | may_fall)[factors.scope].any(axis=1))
    if not len(factors):
        return True
    if factors.scope.shape[1] > 1 or may_fall[factors.scope].any() or (factors.strides != 1).any():
        return False
    changes, last = np.diff(factors.entries), factors.offset + problem.domain_sizes[factors.scope[:, 0]] - 1
    for is_wrong, is_affected in ((changes < 0, ~(factors.weight < 0)), (changes > 0, factors.weight < 0)):
        counts = np.append(0, np.cumsum(is_wrong))
        if (is_affected & (counts[last] > counts[factors.offset])).any():
            return False
    return True

"""A priori bounds on the float64 rounding error of a `Problem`'s objective."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.problem.polynomials import Polynomials
from qdsl.problem.problem import Problem

UNIT_ROUNDOFF = 2.0**-53
BASE_OPERATION_COUNT = 256
"""Roundings charged to every bound. They cover the coefficients that lowering drops or snaps at a relative 1e-14."""
MAX_EXACT_MAGNITUDE = 2.0**51
"""Sums of integers below this are exact in any order, with two bits to spare for differences."""


def bound_magnitudes(expressions: Polynomials, domain_sizes: Ints) -> Floats:
    """Return an upper bound on the sum of the absolute values of each expression's terms."""
    lower, upper = expressions.compute_bounds(domain_sizes)
    return upper - lower + np.abs(expressions.constant)


def count_summands(problem: Problem) -> int:
    """Return an upper bound on the length of any chain of additions in the objective of `problem`."""
    soft_blocks = [block for block in problem.constraints if not block.is_hard]
    return (
        sum(cost.polynomial.term_count + 1 for cost in problem.costs)
        + sum(len(block) + int(block.expressions.term_counts.max(initial=0)) for block in soft_blocks)
        + sum(len(factors) for factors in problem.factors if not factors.is_hard)
    )


def bound_negative_terms(problem: Problem) -> float:
    """Return an upper bound on the total magnitude of the objective's negative terms, at any assignment.

    The magnitudes of all terms, which determine the rounding error, sum to the objective plus twice this at most.
    """
    total = 0.0
    for cost in problem.costs:
        constant = float(cost.polynomial.constant[0])
        total += max(-constant, 0) - float(
            cost.polynomial.add_constant(-constant).compute_bounds(problem.domain_sizes)[0][0]
        )
    for block in problem.constraints:
        if not block.is_hard and (block.weight < 0).any():
            magnitudes = bound_magnitudes(block.expressions, problem.domain_sizes) + np.abs(
                np.where(block.weight < 0, block.lower, 0)
            )
            total -= float(magnitudes**2 @ np.minimum(block.weight, 0))
    for factors in problem.factors:
        if not factors.is_hard:
            extremes = np.where(factors.weight < 0, factors.entries.max(), factors.entries.min())
            total -= float(np.minimum(extremes * factors.weight, 0).sum())
    return total


def bound_expansion_error(problem: Problem) -> float:
    """Return an upper bound on the rounding error that expanding the squares of `problem` adds to its objective."""
    magnitude, is_integer = 0.0, True
    for block in problem.constraints:
        if not block.is_hard and (is_square := block.lower == block.upper).any():
            magnitudes = bound_magnitudes(block.expressions, problem.domain_sizes) + np.abs(block.lower)
            magnitude += float(magnitudes[is_square] ** 2 @ np.abs(block.weight[is_square]))
            is_integer &= bool((block.is_integer & (block.weight % 1 == 0))[is_square].all())
    if not magnitude:
        return 0.0
    for cost in problem.costs:
        magnitude += float(bound_magnitudes(cost.polynomial, problem.domain_sizes)[0])
        is_integer &= all((terms.coefficient % 1 == 0).all() for terms in cost.polynomial.blocks)
    if is_integer and magnitude < MAX_EXACT_MAGNITUDE:
        return 0.0
    return (BASE_OPERATION_COUNT + count_summands(problem)) * UNIT_ROUNDOFF * magnitude

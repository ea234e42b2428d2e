"""Detects an objective that counts the values which some variables take. The variables are items, the values bins."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem import Polynomials, Problem

_MIN_BIN_COUNT = 3
"""A variable with two values has no indicators."""
_MAX_ITEM_BIN_PAIRS = 20_000_000


@dataclass(frozen=True, eq=False)
class Candidate:
    """An objective `offset + coefficient * sum(counters)`, where the other decisions are items of one domain size."""

    problem: Problem
    counters: Ints
    coefficient: float
    offset: float
    items: Ints
    bin_count: int
    item_indices: Ints
    """For each variable: the position in `items` of it or of the variable that it indicates, or -1."""
    bin_indices: Ints
    """For each variable: the value that it indicates, if it is an item's indicator, or -1."""
    is_counter: Bools

    @property
    def has_gates(self) -> bool:
        """Whether there is one counter for each bin. Otherwise a single counter bounds the highest used bin."""
        return len(self.counters) > 1


def find_candidate(problem: Problem) -> Candidate | None:
    """Return the counters and items of `problem`, if its objective and its domains have the form of a bin count."""
    blocks = (*problem.constraints, *problem.factors)
    if problem.global_terms or problem.permutations or not all(block.is_hard for block in blocks):  # type: ignore[attr-defined]
        return None
    sizes = problem.domain_sizes
    if sizes.max(initial=0) < _MIN_BIN_COUNT or any(cost.polynomial.degree > 1 for cost in problem.costs):
        return None
    cost: Polynomials = problem.sum_costs().merge_terms(sizes == 2)
    if not cost.blocks:
        return None
    counters, coefficients = cost.blocks[0].variables[:, 0], cost.blocks[0].coefficient
    if not (0 < coefficients[0] < np.inf and (coefficients == coefficients[0]).all()):
        return None
    is_counter, parents = np.isin(np.arange(len(sizes)), counters), problem.parents
    items = np.flatnonzero(~is_counter[: problem.decision_count])
    if len(items) < 2 or (sizes[items] != sizes[items[0]]).any() or (parents[counters] != counters).any():
        return None
    bin_count = int(sizes[items[0]])
    if bin_count < _MIN_BIN_COUNT or bin_count * len(items) > _MAX_ITEM_BIN_PAIRS:
        return None
    if len(counters) > 1 and (len(counters) != bin_count or (sizes[counters] != 2).any()):
        return None
    item_indices, variables = np.full(len(sizes), -1), np.arange(len(sizes))
    item_indices[items] = np.arange(len(items))
    item_indices = item_indices[parents]
    bin_indices = np.where(
        (item_indices >= 0) & (parents != variables), variables - problem.first_indicator[parents], -1
    )
    return Candidate(
        problem,
        counters,
        float(coefficients[0]),
        float(cost.constant[0]),
        items,
        bin_count,
        item_indices,
        bin_indices,
        is_counter,
    )

"""The deletion filter, which shrinks an infeasible set of constraints until each of them is necessary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.conflicts.elements import ConflictMember, ConstraintElements
from qdsl.errors import QdslError
from qdsl.lowering import lower_program
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Program
from qdsl.reductions.components import split_components
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.enumeration.solver import estimate_enumeration_seconds
from qdsl.solvers.enumeration.solver import solve as enumerate_problems

type Oracle = Callable[[Ints], bool | None]
"""Returns whether the given constraints are infeasible together, or None if it cannot tell."""

_QUICK_ENUMERATION_SECONDS, _MAX_ENUMERATION_SECONDS = 0.01, 5.0
_MAX_UNDECIDED_TESTS = 30
_MAX_MEMBERS = 10_000


@dataclass(frozen=True)
class Conflict:
    members: list[ConflictMember]
    is_irreducible: bool


def find_conflict(program: Program, lowered: LoweredModel, uses_highs: bool, budget: Budget) -> Conflict | None:
    """Return constraints of the infeasible `program` that cannot hold together; None if too many remain."""
    elements = ConstraintElements(program, lowered)
    ids, chunk_size = np.arange(len(elements)), len(elements)
    oracle: Oracle = partial(_enumerate_subset, elements, budget)
    is_large = lowered.is_nonlinear or estimate_enumeration_seconds(lowered.problem) > _QUICK_ENUMERATION_SECONDS
    if is_large and lowered.problem.is_infeasible_by_bounds():
        oracle = partial(_test_bounds, elements)
    elif uses_highs and is_large:
        from qdsl.conflicts.linear import LinearOracle

        if linear_oracle := LinearOracle.from_elements(elements, budget):
            oracle = linear_oracle.test_subset
            if (support := linear_oracle.find_dual_support()) is not None and oracle(support):
                ids, chunk_size = support, 1
    return _reduce_conflict(elements, ids, oracle, chunk_size, budget)


def refute_relaxation(program: Program, lowered: LoweredModel, budget: Budget) -> Conflict | None:
    """Return a conflict if the constraints, whatever the objective, have an infeasible linear relaxation."""
    from qdsl.conflicts.linear import LinearOracle

    elements = ConstraintElements(program, lowered)
    if not len(elements) or not (oracle := LinearOracle.from_elements(elements, budget)):
        return None
    if (support := oracle.find_dual_support()) is None or not oracle.test_subset(support):
        return None
    return _reduce_conflict(elements, support, oracle.test_subset, 1, budget)


def _reduce_conflict(
    elements: ConstraintElements, ids: Ints, oracle: Oracle, chunk_size: int, budget: Budget
) -> Conflict | None:
    ids, is_irreducible = shrink_conflict(ids, oracle, chunk_size, budget)
    if len(ids) > _MAX_MEMBERS:
        return None
    return Conflict([elements.describe_element(element_id) for element_id in ids.tolist()], is_irreducible)


def shrink_conflict(ids: Ints, oracle: Oracle, chunk_size: int, budget: Budget) -> tuple[Ints, bool]:
    """Delete chunks of halving size from the infeasible `ids`. Return the rest, and whether it is irreducible."""
    undecided_count = 0
    while True:
        chunk_size, start, is_decided = max((min(chunk_size, len(ids)) + 1) // 2, 1), 0, True
        while start < len(ids):
            if budget.is_exhausted() or undecided_count > _MAX_UNDECIDED_TESTS:
                return ids, False
            remainder = np.delete(ids, slice(start, start + chunk_size))
            if is_infeasible := oracle(remainder):
                ids = remainder
            else:
                start += chunk_size
                is_decided &= is_infeasible is not None
                undecided_count += is_infeasible is None
        if chunk_size == 1:
            return ids, is_decided


def _test_bounds(elements: ConstraintElements, ids: Ints) -> bool | None:
    """Return True if one of `ids` is infeasible by its bounds. The filter then ends at one such constraint."""
    try:
        return lower_program(elements.select_program(ids), keep_structure=True).problem.is_infeasible_by_bounds()
    except QdslError:
        return None


def _enumerate_subset(elements: ConstraintElements, budget: Budget, ids: Ints) -> bool | None:
    try:
        lowered = lower_program(elements.select_program(ids), keep_structure=True)
    except QdslError:
        return None
    if lowered.rounded_statements:
        return None
    problem, is_decided = lowered.problem, not lowered.is_nonlinear
    if problem.is_infeasible_by_bounds():
        return True
    if not (problem.constraints or problem.factors or problem.global_terms):
        return False if is_decided else None
    parts = [part.problem for part in split_components(problem)]
    seconds = list(map(estimate_enumeration_seconds, parts))
    if sum(seconds) > _MAX_ENUMERATION_SECONDS:
        return None
    for part in parts:
        (samples,) = enumerate_problems([part], Settings(budget=budget))
        if part.evaluate(samples.assignments)[1].all():
            return True if samples.certificate else None
    return False if is_decided else None

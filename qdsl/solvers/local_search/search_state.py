"""The state that a kernel shares with its worker: controls, counters and the compiled solution pool."""

from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_bits

type Record = Any
"""One element of a structured array; its fields are attributes inside kernels."""


def make_record_type(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


SEARCH_STATE = make_record_type(
    temperature="f8",
    work_limit="i8",  # a kernel returns when `work` reaches this
    target="f8",  # it also returns at a feasible state with at most this objective
    work="i8",  # counted, not timed: a unit is about a nanosecond
    objective="f8",
    violation_count="i8",
    cutoff="f8",  # a feasible state enters the pool if its objective is below this
    best_objective="f8",  # of all runs so far
    copy_work="i8",  # the work spent copying states to the pool
    move_count="i8",
    uphill_count="i8",  # accepted moves that increased the energy
    soft_delta_sum="f8",  # sums of the absolute accepted deltas, of the objective and of the penalties
    hard_delta_sum="f8",
    is_stale="?",  # values or bounds were set from Python: the kernel must recompute rows and local costs
    has_objective="?",
    update_period="i8",  # the work between two updates of the constraints' weights
    next_update="i8",
    weight_growth="f8",
    weight_decay="f8",
    min_weight="f8",
    max_weight="f8",
)

_TABLE_BITS = 12
_EXPONENTIALS = -np.log((np.arange(2**_TABLE_BITS) + 0.5) / 2**_TABLE_BITS).astype(np.float32)
_MIN_UPHILL_RATIO, _MAX_UPHILL_RATIO = 1e-7, 15.0


class SearchContext(NamedTuple):
    search: Array
    rng: Array
    solutions: Ints  # (top, decisions)
    objectives: Floats  # infinite for an empty slot

    @staticmethod
    def from_size(rng: Array, top: int, variable_count: int) -> SearchContext:
        return SearchContext(
            np.zeros(1, SEARCH_STATE), rng, np.zeros((top, variable_count), np.int64), np.full(top, np.inf)
        )


@helper
def draw_threshold(rng: Array, temperature: float) -> float:
    """Return the largest energy delta that the Metropolis criterion accepts in this trial."""
    return temperature * _EXPONENTIALS[draw_bits(rng) >> np.uint64(64 - _TABLE_BITS)]


@helper
def record_acceptance(search: Record, soft_delta: float, total_delta: float) -> None:
    """Count an accepted move: `soft_delta` is its change in the objective, and `total_delta` includes the penalties."""
    min_delta = _MIN_UPHILL_RATIO * search.temperature
    # Weight updates cause large deltas at any temperature, which must not count as thermal uphill moves.
    search.uphill_count += total_delta > min_delta and (
        min_delta < soft_delta < _MAX_UPHILL_RATIO * search.temperature or not search.has_objective
    )
    search.soft_delta_sum += abs(soft_delta)
    search.hard_delta_sum += abs(total_delta - soft_delta)


@helper
def adapt_weight(weight: float, is_violated: bool, search: Record) -> float:
    """Return a constraint's next `weight`, which grows while it is violated and decays while it is satisfied."""
    return max(
        min(weight * (search.weight_growth if is_violated else search.weight_decay), search.max_weight),
        search.min_weight,
    )


@helper
def record_solution(context: SearchContext, assignment: Ints, is_last: bool) -> bool:
    """Offer `assignment` to the pool, and return True if every solution in the pool now meets the target."""
    search = context.search[0]
    if search.violation_count or search.objective >= search.cutoff:
        return False
    # A long descent on a large problem improves at every move, so the work spent on copying is limited.
    if is_last or search.objective <= search.target or search.copy_work <= search.work // 4 + 100_000:
        search.copy_work += len(assignment) + len(context.objectives)
        search.best_objective = min(search.best_objective, search.objective)
        search.cutoff = _insert_solution(context.solutions, context.objectives, assignment, search.objective)
    return search.cutoff <= search.target


@helper(inline=False)
def _insert_solution(solutions: Ints, objectives: Floats, assignment: Ints, objective: float) -> float:
    """Replace a duplicate of `assignment`, or else the worst solution, and return the new worst objective."""
    worst = 0
    for position in range(len(objectives)):
        match_length = 0
        while (
            objectives[position] < np.inf
            and match_length < len(assignment)
            and solutions[position, match_length] == assignment[match_length]
        ):
            match_length += 1
        if match_length == len(assignment):
            worst = position
            break
        if objectives[position] > objectives[worst]:
            worst = position
    for variable in range(len(assignment)):
        solutions[worst, variable] = assignment[variable]
    objectives[worst] = objective
    for position in range(len(objectives)):
        objective = max(objective, objectives[position])
    return objective

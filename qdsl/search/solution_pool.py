"""The best distinct solutions seen so far."""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints


def find_unique_row_indices(assignments: Array, max_count: int | None = None) -> Ints:
    """Return the index of the first occurrence of each row of `assignments`, ascending, up to `max_count` of them."""
    first_indices: dict[bytes, int] = {}
    for index, row in enumerate(assignments):
        if len(first_indices) == max_count:
            break
        first_indices.setdefault(row.tobytes(), index)
    return np.fromiter(first_indices.values(), np.int64)


def rank_solutions(objectives: Floats, violation_counts: Ints) -> Ints:
    """Return the indices that order solutions by violation count, then by objective. Ties keep their order."""
    return np.lexsort((objectives, violation_counts))


class SolutionPool:
    """Keeps the `capacity` best distinct assignments, in the order of `rank_solutions`; an earlier one wins a tie."""

    def __init__(self, capacity: int, variable_count: int, dtype: np.typing.DTypeLike = np.int64) -> None:
        self.capacity = capacity
        self.assignments: Array = np.zeros((0, variable_count), dtype)
        self.objectives: Floats = np.zeros(0)
        self.violation_counts: Ints = np.zeros(0, np.int64)

    def __len__(self) -> int:
        return len(self.objectives)

    @property
    def best_objective(self) -> float:
        """Infinite until a solution is feasible."""
        return float(self.objectives[0]) if len(self) and not self.violation_counts[0] else math.inf

    @property
    def cutoff(self) -> float:
        """The objective that a feasible solution must be below to enter the pool."""
        return float(self.objectives[-1]) if len(self) == self.capacity and not self.violation_counts[-1] else math.inf

    def add(self, assignments: Array, objectives: Floats, violation_counts: Ints | None = None) -> None:
        """Offer the rows of `assignments`. They are all feasible if `violation_counts` is None."""
        if violation_counts is None:
            violation_counts = np.zeros(len(objectives), np.int64)
        assignments = np.concatenate([self.assignments, assignments.astype(self.assignments.dtype, copy=False)])
        objectives = np.concatenate([self.objectives, objectives])
        violation_counts = np.concatenate([self.violation_counts, violation_counts])
        order = rank_solutions(objectives, violation_counts)
        selected = order[find_unique_row_indices(assignments[order], self.capacity)]
        self.assignments, self.objectives = assignments[selected], objectives[selected]
        self.violation_counts = violation_counts[selected]

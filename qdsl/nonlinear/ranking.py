"""The one order on candidate solutions, for the continuous, grid and mixed-integer searches."""

import math
from typing import NamedTuple

from qdsl.model.solution_evaluation import Evaluation

_VIOLATION_TOLERANCE = 1e-6


class Rank(NamedTuple):
    """Compares lexicographically; lower is better."""

    exact_violation_count: float
    """Violated constraints that rank before `violation`, whatever their amounts. Infinite if undefined."""
    violation: float
    cost: float

    @staticmethod
    def from_evaluation(evaluation: Evaluation) -> Rank:
        if not math.isfinite(evaluation.cost):
            return UNDEFINED_RANK
        return Rank(0, sum(violation.amount for violation in evaluation.violations), evaluation.cost)

    @property
    def is_feasible(self) -> bool:
        return not (self.exact_violation_count or self.violation)

    def is_better(self, other: Rank, tolerance: float) -> bool:
        """Return True if this rank is below `other`. Costs within the relative `tolerance` are equal."""
        if self.exact_violation_count != other.exact_violation_count:
            return self < other
        if abs(self.violation - other.violation) > _VIOLATION_TOLERANCE * min(self.violation, other.violation):
            return self < other
        return self.cost < other.cost - tolerance * abs(self.cost)


UNDEFINED_RANK = Rank(math.inf, math.inf, math.inf)

"""The base of every part of a problem that is kept as a structure instead of as polynomials, rows and tables."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from qdsl._utils.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class GlobalTerm(ABC):
    """An objective term, a constraint or both, over many variables at once, like a global constraint in CP.

    A subclass refers to a variable only by its position in `variables`, so renumbering needs nothing else.
    """

    variables: Ints
    """The ids of the problem variables that it reads. There is at least one."""
    source: int

    @abstractmethod
    def evaluate(self, values: Ints) -> tuple[Floats, Ints]:
        """Return each sample's objective and violation count, for the value indices (samples, len(variables))."""

    def compute_lower_bound(self) -> float:
        """Return a value that its objective is never below at a feasible assignment."""
        return -math.inf

    def count_operations(self) -> float:
        """Estimate the array entries that `evaluate` touches for one sample."""
        return float(len(self.variables))

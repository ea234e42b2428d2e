"""The interface of every rewrite of a `Problem`, after CVXPY's reductions."""

from abc import ABC, abstractmethod
from typing import ClassVar

from qdsl._utils.arrays import Array
from qdsl.problem import Problem


class Reduction[Inverse](ABC):
    """Rewrites a problem, and maps the solutions of the result back. `Inverse` is the data that the mapping needs.

    For each feasible assignment of the reduced problem, `invert` gives a feasible assignment of the original with the
    same objective.
    """

    is_equivalent: ClassVar[bool] = True
    """Whether every feasible assignment of the original is reached, so that a proof about the result holds for it."""

    @abstractmethod
    def accepts(self, problem: Problem) -> bool:
        """Return False if `apply` cannot change `problem`. This is a quick test; True promises no change."""

    @abstractmethod
    def apply(self, problem: Problem) -> tuple[Problem, Inverse]:
        """Return the reduced problem and its inverse data. The former is `problem` itself if nothing was found."""

    @abstractmethod
    def invert(self, assignments: Array, inverse: Inverse) -> Array:
        """Map `assignments` (samples, decisions) of the reduced problem to those of the original."""


class VariablePreservingReduction(Reduction[None]):
    """A reduction whose result has the same decisions, so that assignments need no mapping."""

    @abstractmethod
    def rewrite(self, problem: Problem) -> Problem:
        """Return the reduced problem, which is `problem` itself if nothing was found."""

    def apply(self, problem: Problem) -> tuple[Problem, None]:
        return self.rewrite(problem), None

    def invert(self, assignments: Array, inverse: None) -> Array:
        return assignments

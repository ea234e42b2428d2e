"""The reductions that the built-in solvers apply, in order. To add one, list it in `PRESOLVE`."""

from typing import Any

from qdsl._utils.arrays import Array
from qdsl.problem import Problem
from qdsl.reductions.base import Reduction
from qdsl.reductions.detect_binary_expansion import DetectBinaryExpansion
from qdsl.reductions.detect_choices import DetectChoices
from qdsl.reductions.detect_permutations import DetectPairwisePermutations, DetectPermutations
from qdsl.reductions.fix_variables import FixVariables
from qdsl.reductions.implied_equalities import ImpliedEqualities
from qdsl.reductions.tabulate_costs import TabulateCosts

type ChainInverse = list[tuple[Reduction[Any], Any]]
"""The reductions that changed the problem, each with its inverse data."""


class Chain(Reduction[ChainInverse]):
    """Applies each of its reductions that accepts the problem so far, and inverts them in reverse order."""

    def __init__(self, *reductions: Reduction[Any]) -> None:
        self.reductions = reductions

    def accepts(self, problem: Problem) -> bool:
        return any(reduction.accepts(problem) for reduction in self.reductions)

    def apply(self, problem: Problem) -> tuple[Problem, ChainInverse]:
        applied: ChainInverse = []
        for reduction in self.reductions:
            if reduction.accepts(problem):
                reduced, inverse = reduction.apply(problem)
                if reduced is not problem:
                    applied.append((reduction, inverse))
                problem = reduced
        return problem, applied

    def invert(self, assignments: Array, inverse: ChainInverse) -> Array:
        for reduction, data in reversed(inverse):
            assignments = reduction.invert(assignments, data)
        return assignments


PRESOLVE = Chain(
    ImpliedEqualities(),
    DetectPairwisePermutations(),
    DetectChoices(),
    DetectPermutations(),
    # After the detectors: a fixed bit of a permutation matrix would hide the permutation.
    FixVariables(),
    DetectBinaryExpansion(),
    TabulateCosts(),
)

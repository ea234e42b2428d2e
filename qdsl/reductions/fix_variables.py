"""Variables with a single feasible value are replaced by that value and removed.

A fixed bit is the usual way to break a symmetry, and without its constraint the rest may be an unconstrained QUBO.
"""

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.problem import Problem
from qdsl.reductions.base import Reduction
from qdsl.reductions.editing import mask_unpermuted_decisions
from qdsl.reductions.subdomains import FREE, RestrictValues, Subdomains


class FixVariables(Reduction[Ints]):
    """The inverse data has each decision's value index, or `FREE`."""

    def accepts(self, problem: Problem) -> bool:
        return any(block.is_hard and (block.expressions.term_counts == 1).any() for block in problem.constraints)

    def apply(self, problem: Problem) -> tuple[Problem, Ints]:
        fixed = _find_fixed_bits(problem)
        return (problem if (fixed == FREE).all() else substitute_values(problem, fixed)), fixed

    def invert(self, assignments: Array, inverse: Ints) -> Ints:
        original = np.tile(inverse, (len(assignments), 1))
        original[:, inverse == FREE] = assignments
        return original


def _find_fixed_bits(problem: Problem) -> Ints:
    """Return, for each decision, the one value that the single-variable rows allow it if it is a bit, or `FREE`."""
    is_allowed = np.ones((2, len(problem.domain_sizes)), bool)
    for block in problem.constraints:
        if block.is_hard and block.expressions.blocks and (terms := block.expressions.blocks[0]).degree == 1:
            terms = terms.select(block.expressions.term_counts[terms.row] == 1)
            is_violated = block.compute_violations(np.indices(is_allowed.shape)[0]) > block.compute_tolerances(
                problem.domain_sizes
            )
            for value in (0, 1):
                is_allowed[value, terms.variables[is_violated[value, terms.row], 0]] = False
    is_fixed = (problem.domain_sizes == 2) & mask_unpermuted_decisions(problem) & (is_allowed[0] != is_allowed[1])
    for term in problem.global_terms:
        is_fixed[problem.parents[term.variables]] = False
    return np.where(is_fixed, is_allowed[1], FREE)[: problem.decision_count]


def substitute_values(problem: Problem, fixed: Ints) -> Problem:
    """Remove each decision that `fixed` does not mark `FREE`. None may be in a global term."""
    return RestrictValues(Subdomains.from_fixed(problem, fixed)).apply(problem)[0]

"""Each penalty `w * (sum(bits) - 1)^2` becomes the constraint `sum(bits) == 1`.

Single flips must cross the penalty's energy barrier, whereas moves on choices avoid it. If `w` is low, the optimum may
violate the constraint, so the result is a restriction that only supplies candidates.
"""

from dataclasses import replace

import numpy as np

from qdsl.problem import ConstraintBlock, Problem
from qdsl.reductions.base import VariablePreservingReduction
from qdsl.reductions.editing import split_row_mask
from qdsl.reductions.one_hot import find_one_hot_terms

_MIN_GROUP_SIZE = 3
_MIN_COVERAGE = 0.5
"""The fraction of the decisions that the groups must exceed."""


class EnforceOneHotPenalties(VariablePreservingReduction):
    is_equivalent = False

    def accepts(self, problem: Problem) -> bool:
        return not all(block.is_hard for block in problem.constraints)

    def rewrite(self, problem: Problem) -> Problem:
        is_penalty = np.concatenate(
            [(block.lower == block.upper) & (block.weight > 0) for block in problem.constraints]
        )
        terms = find_one_hot_terms(problem.constraints, [not block.is_hard for block in problem.constraints])
        terms = terms.select_equalities(problem.domain_sizes == 2)
        terms = terms.select_rows((is_penalty & (terms.row_lengths >= _MIN_GROUP_SIZE))[terms.row])
        if np.count_nonzero(np.bincount(terms.variable)) <= _MIN_COVERAGE * problem.decision_count:
            return problem
        blocks: list[ConstraintBlock] = []
        for block, is_one_hot in zip(problem.constraints, split_row_mask(problem, terms.row), strict=True):
            if is_one_hot.any():
                blocks.append(replace(block.select(np.flatnonzero(is_one_hot)), is_hard=True))
            if not is_one_hot.all():
                blocks.append(block.select(np.flatnonzero(~is_one_hot)) if is_one_hot.any() else block)
        return replace(problem, constraints=tuple(blocks))

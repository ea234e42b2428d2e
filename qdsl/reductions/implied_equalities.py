"""Inequalities that a counting argument turns into equalities.

If one block of rows needs a total of at least n over some variables, and another allows at most n, every row of both
is tight. So a matrix of bits with at least one 1 in each row and at most one in each column is a permutation matrix.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.problem import ConstraintBlock, Problem
from qdsl.reductions.base import VariablePreservingReduction

type _SumBound = tuple[bytes, float]
"""A set of variables, and a bound on their sum."""


class ImpliedEqualities(VariablePreservingReduction):
    def accepts(self, problem: Problem) -> bool:
        return any((block.lower != block.upper).any() for block in problem.constraints if block.is_hard)

    def rewrite(self, problem: Problem) -> Problem:
        totals = [_compute_total_bounds(block) for block in problem.constraints]
        tight = {bounds[0] for bounds in totals if bounds} & {bounds[1] for bounds in totals if bounds}
        blocks = []
        for block, bounds in zip(problem.constraints, totals, strict=True):
            if bounds and tight.intersection(bounds):
                sums = _compute_sum_bounds(block)[0 if bounds[0] in tight else 1]
                target = sums * _get_signs(block) + block.expressions.constant
                block = replace(block, lower=target, upper=target)
            blocks.append(block)
        return replace(problem, constraints=tuple(blocks)) if tight else problem


def _compute_total_bounds(block: ConstraintBlock) -> tuple[_SumBound, _SumBound] | None:
    """Return the lower and upper bound on the total of `block`, if its rows are unweighted sums of disjoint sets."""
    if not (
        block.is_hard
        and block.expressions.degree == 1
        and block.is_integer.all()
        and block.expressions.term_counts.all()
    ):
        return None
    terms = block.expressions.blocks[0]
    if (terms.coefficient != _get_signs(block)[terms.row]).any():
        return None
    variables = np.sort(terms.variables[:, 0])
    if (variables[1:] == variables[:-1]).any():
        return None
    lower, upper = _compute_sum_bounds(block).sum(axis=1).tolist()
    return (variables.tobytes(), lower), (variables.tobytes(), upper)


def _get_signs(block: ConstraintBlock) -> Floats:
    signs, terms = np.ones(len(block)), block.expressions.blocks[0]
    signs[terms.row] = np.sign(terms.coefficient)
    return signs


def _compute_sum_bounds(block: ConstraintBlock) -> Floats:
    """Return the lower and upper bounds (2, rows) on each row's unweighted sum."""
    bounds = np.stack([block.lower, block.upper]) - block.expressions.constant
    return np.where(_get_signs(block) > 0, bounds, -bounds[::-1])

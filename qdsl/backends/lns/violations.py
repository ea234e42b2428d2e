"""The hard rows and factors of a problem as one list, and the problem of minimising their weighted violations."""

from dataclasses import replace
from typing import Any

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_offsets
from qdsl.problem import Problem


class HardConstraints:
    """Constraints are numbered through the hard rows, then through the hard factors."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.blocks = [block for block in problem.constraints if block.is_hard]
        self.factors = [factors for factors in problem.factors if factors.is_hard]
        self.starts = compute_offsets(np.array([*map(len, self.blocks), *map(len, self.factors)], np.int64))
        self._tolerances = [block.compute_tolerances(problem.domain_sizes) for block in self.blocks]
        scales = np.ones(self.starts[-1])
        for block, start in zip(self.blocks, self.starts, strict=False):
            largest = np.zeros(len(block))
            for terms in block.expressions.blocks:
                np.maximum.at(largest, terms.row, np.abs(terms.coefficient))
            scales[start : start + len(block)] = np.where(largest > 0, largest, 1)
        self.unit_weights: Floats = 1 / scales**2
        """The weights at which a violation by a row's largest coefficient costs 1."""

    def measure_violations(self, completed: Ints) -> Floats:
        """Return the violation of each constraint by `completed`, which assigns all variables."""
        amounts = [block.compute_violations(completed[None])[0] for block in self.blocks]
        amounts = [amount * (amount > tolerance) for amount, tolerance in zip(amounts, self._tolerances, strict=True)]
        return np.concatenate([[], *amounts, *(each.look_up_entries(completed[None])[0] for each in self.factors)])

    def relax_problem(self, weights: Floats) -> Problem:
        """Return the problem with no hard constraint, whose objective is the sum of `weights * violations^2`."""
        parts = np.split(weights, self.starts[1:-1])
        blocks: list[Any] = [*self.blocks, *self.factors]
        softened = [replace(part, weight=weight, is_hard=False) for part, weight in zip(blocks, parts, strict=True)]
        row_count = len(self.blocks)
        return replace(
            self.problem,
            costs=(),
            constraints=tuple(softened[:row_count]),
            factors=tuple(softened[row_count:]),
        )


def remove_inactive_rows(problem: Problem) -> Problem:
    """Remove the rows that no assignment violates or changes, since each would cost slack bits."""
    blocks = []
    for block in problem.constraints:
        minima, maxima = block.expressions.compute_bounds(problem.domain_sizes)
        is_active: Bools = ((minima < block.lower) | (maxima > block.upper)) & (minima < maxima)
        blocks.append(block.select(np.flatnonzero(is_active)))
    return replace(problem, constraints=tuple(filter(len, blocks)))

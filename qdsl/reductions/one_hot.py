"""The one detector of one-hot groups: rows stating that at most one, or exactly one, of some binary variables is 1."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem import ConstraintBlock


@dataclass(frozen=True, eq=False)
class OneHotTerms:
    """The terms of at-most-one rows, sorted by row and then variable. Rows are numbered through all the blocks."""

    row: Ints
    variable: Ints
    is_equality: Bools
    """For every row of the blocks: whether it is a one-hot row that requires exactly one."""

    def __len__(self) -> int:
        return len(self.row)

    @property
    def row_lengths(self) -> Ints:
        return np.bincount(self.row, minlength=len(self.is_equality))

    def select_rows(self, term_mask: Bools) -> OneHotTerms:
        """Return the rows whose terms are all in `term_mask`."""
        selected = np.bincount(self.row[~term_mask], minlength=len(self.is_equality))[self.row] == 0
        return OneHotTerms(self.row[selected], self.variable[selected], self.is_equality)

    def select_equalities(self, is_candidate: Bools) -> OneHotTerms:
        """Return the exactly-one rows whose variables are all marked in `is_candidate`."""
        return self.select_rows(is_candidate[self.variable] & self.is_equality[self.row])

    def select_disjoint(self, prefer_last: bool) -> OneHotTerms:
        """Return the rows that are the first, or with `prefer_last` the last, row of every one of their variables."""
        priority = -self.row if prefer_last else self.row
        best_priority = np.full(self.variable.max(initial=0) + 1, len(self.is_equality))
        np.minimum.at(best_priority, self.variable, priority)
        return self.select_rows(best_priority[self.variable] == priority)


def find_one_hot_terms(blocks: Sequence[ConstraintBlock], is_searched: Sequence[bool]) -> OneHotTerms:
    """Find the rows equivalent to `sum(variables) <= 1` or `== 1` in the `blocks` that `is_searched` marks."""
    rows, variables, equalities = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0, bool)]
    first_row = 0
    for block, is_block_searched in zip(blocks, is_searched, strict=True):
        is_equality, expressions = np.zeros(len(block), bool), block.expressions
        if is_block_searched and expressions.blocks and expressions.blocks[0].degree == 1:
            terms, scale = expressions.blocks[0], np.ones(len(block))
            scale[terms.row] = terms.coefficient
            lower, upper = np.sort((np.stack([block.lower, block.upper]) - expressions.constant) / scale, axis=0)
            equal_counts = np.bincount(terms.row[terms.coefficient == scale[terms.row]], minlength=len(block))
            is_unit_sum = (equal_counts == expressions.term_counts) & (equal_counts > 1) & block.is_integer
            is_one_hot = is_unit_sum & (lower <= 1) & (upper >= 1) & (upper < 2)
            is_equality = is_one_hot & (lower > 0)
            rows.append(first_row + terms.row[is_one_hot[terms.row]])
            variables.append(terms.variables[is_one_hot[terms.row], 0])
        equalities.append(is_equality)
        first_row += len(block)
    row, variable = np.concatenate(rows), np.concatenate(variables)
    order = np.argsort(row * (variable.max(initial=0) + 1) + variable, kind="stable")
    return OneHotTerms(row[order], variable[order], np.concatenate(equalities))

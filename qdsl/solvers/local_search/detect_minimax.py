"""Detects an objective that is one maximum, such as a makespan, for solving by bound tightening.

`min max(expressions)` becomes a sequence of feasibility problems `expressions <= bound`, with `bound` decreased after
each solution. Almost no move changes the maximum, whereas the violations of those constraints guide the search.
"""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import compute_segment_ids, concatenate_ranges, find_unique_rows
from qdsl.problem import ConstraintBlock, Factors, Polynomials, Problem

_MAX_TABLE_ENTRIES = 2**23


@dataclass(frozen=True, eq=False)
class Minimax:
    """Minimise `constant + scale * max(expressions)` under the constraints of `problem`, which has no objective."""

    problem: Problem
    expressions: Polynomials
    scale: float
    constant: float
    upper_bound: float
    """Of the maximum."""
    source: int

    def compute_objective(self, maximum: float) -> float:
        return self.constant + self.scale * maximum

    def to_feasibility_problem(self) -> Problem:
        """Return `problem` with `expressions <= upper_bound` as its first constraint block."""
        count = len(self.expressions)
        lower, upper, weights = (np.full(count, value) for value in (-np.inf, self.upper_bound, np.nan))
        block = ConstraintBlock(self.expressions, lower, upper, weights, np.ones(count, bool), True, self.source)
        return replace(self.problem, constraints=(block, *self.problem.constraints))


def has_soft_blocks(problem: Problem) -> bool:
    return not (
        all(rows.is_hard for rows in problem.constraints) and all(factors.is_hard for factors in problem.factors)
    )


def detect_minimax(problem: Problem) -> Minimax | None:
    """Return the `Minimax` form of `problem` if its objective is one maximum that no constraint references."""
    if not problem.definitions or has_soft_blocks(problem):
        return None
    cost, definition = problem.sum_costs().merge_terms(problem.domain_sizes <= 2), problem.definitions[-1]
    if cost.degree != 1 or cost.term_count != 1 or definition.kind != "max":
        return None
    maximum, scale = cost.blocks[0].variables[0, 0], float(cost.blocks[0].coefficient[0])
    scopes = [block.variables for rows in problem.constraints for block in rows.expressions.blocks]
    scopes += [factors.scope for factors in problem.factors]
    is_referenced = any((problem.parents[scope] == maximum).any() for scope in scopes)
    if scale < 0 or definition.variables.tolist() != [maximum] or is_referenced:
        return None
    constraints = replace(problem, definitions=problem.definitions[:-1], costs=())
    upper_bound = problem.domain_sizes[maximum] - 1.0
    return Minimax(constraints, definition.expressions, scale, float(cost.constant[0]), upper_bound, definition.source)


def tabulate_expressions(problem: Problem, expressions: Polynomials) -> Factors | None:
    """Return a factor for each of `expressions`, if each has exactly two decisions and all domains have one size."""
    parents, size, count = problem.parents, int(problem.domain_sizes[0]), len(expressions)
    if (problem.domain_sizes[: problem.decision_count] != size).any() or count * size**2 > _MAX_TABLE_ENTRIES:
        return None
    uses = [
        np.column_stack([terms.row, parents[column]]) for terms in expressions.blocks for column in terms.variables.T
    ]
    pairs = np.concatenate([np.zeros((0, 2), np.int64), *uses])
    rows, variables = pairs[find_unique_rows(pairs)[0]].T
    if (np.bincount(rows, minlength=count) != 2).any() or variables.max() >= problem.decision_count:
        return None
    scope, tables = variables.reshape(-1, 2), np.repeat(expressions.constant, size**2)
    for terms in expressions.blocks:
        parent = parents[terms.variables]
        axes = (parent == scope[terms.row, 1:]).astype(np.int64)
        indicated = np.where(parent == terms.variables, -1, terms.variables - problem.first_indicator[parent])
        # An indicator restricts its term to one row or column of the table.
        fixed = np.stack([np.where(axes == axis, indicated, -1).max(axis=1) for axis in (0, 1)])
        extents = np.where(fixed < 0, size, 1)
        cell_counts = extents.prod(axis=0)
        if cell_counts.sum() > _MAX_TABLE_ENTRIES:
            return None
        term = compute_segment_ids(cell_counts)
        cell = np.stack(np.divmod(concatenate_ranges(0, cell_counts), extents[1, term])) + np.maximum(fixed, 0)[:, term]
        value_index = np.take_along_axis(cell.T, axes[term], axis=1)
        values = np.where(indicated[term] < 0, value_index, value_index == indicated[term]).prod(axis=1, dtype=float)
        indices = (terms.row[term] * size + cell[0]) * size + cell[1]
        tables += np.bincount(indices, values * terms.coefficient[term], len(tables))
    distinct, table_index = np.unique(tables.view(f"V{8 * size**2}"), return_inverse=True)
    strides = np.tile([size, 1], (count, 1))
    return Factors(scope, strides, table_index * size**2, np.ones(count), distinct.view(float), False, 0)

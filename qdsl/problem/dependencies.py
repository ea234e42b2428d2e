"""Which variables and expressions of a problem depend on which."""

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem.polynomials import Polynomials, Terms
from qdsl.problem.problem import Problem


def list_variables(expressions: Polynomials) -> Ints:
    """Return the variables of `expressions`, with repeats."""
    return np.concatenate([np.zeros(0, np.int64), *(block.variables.ravel() for block in expressions.blocks)])


def find_dependent_rows(expressions: Polynomials, is_marked: Bools) -> Bools:
    """Return which of `expressions` read a variable that `is_marked`."""
    is_dependent = np.zeros(len(expressions), bool)
    for block in expressions.blocks:
        is_dependent[block.row[is_marked[block.variables].any(axis=1)]] = True
    return is_dependent


def mark_dependents(problem: Problem, is_marked: Bools) -> Bools:
    """Return `is_marked`, extended to the indicators and defined variables that depend on marked ones."""
    parents = problem.parents
    is_marked = is_marked | is_marked[parents]
    for definition in problem.definitions:
        is_dependent = find_dependent_rows(definition.expressions, is_marked)
        is_marked[definition.variables[definition.owner[is_dependent]]] = True
        is_marked |= is_marked[parents]
    return is_marked


def mark_inputs(problem: Problem, is_marked: Bools) -> Bools:
    """Return `is_marked`, extended to the variables that marked ones depend on."""
    parents, is_marked = problem.parents, is_marked.copy()
    is_marked[parents[is_marked]] = True
    for definition in reversed(problem.definitions):
        rows = np.flatnonzero(is_marked[definition.variables[definition.owner]])
        is_marked[parents[list_variables(definition.expressions.take_rows(rows))]] = True
    return is_marked


def split_linear_terms(expressions: Polynomials, is_marked: Bools) -> tuple[Terms, Polynomials]:
    """Return the linear terms of `expressions` in the variables that `is_marked`, and everything else."""
    if not expressions.blocks or expressions.blocks[0].degree > 1:
        return Terms(np.zeros(0, np.int64), np.zeros((0, 1), np.int64), np.zeros(0)), expressions
    linear, *others = expressions.blocks
    is_selected = is_marked[linear.variables[:, 0]]
    return linear.select(is_selected), Polynomials.from_blocks(
        expressions.constant, [linear.select(~is_selected), *others]
    )

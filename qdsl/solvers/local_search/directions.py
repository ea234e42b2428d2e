"""Integer directions that satisfy the equality constraints and have low curvature in the objective.

They are the short vectors of the integer lattice, under a norm that is the curvature plus a large equality penalty.
"""

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets
from qdsl.problem import ConstraintBlock, Encoding, Problem
from qdsl.solvers.integer_qp.lll import reduce_basis
from qdsl.solvers.local_search.factor_graph import merge_costs

_MAX_INTEGERS = 300
_MAX_ENTRIES = 2**22
_RIDGE = 1e-6
_EQUALITY_WEIGHT = 1e3


def find_directions(problem: Problem) -> tuple[Ints, Ints]:
    """Return the offset of each direction in the steps, and the steps: pairs of a variable and its increment."""
    decisions = slice(problem.decision_count)
    integers = np.flatnonzero((problem.encodings[decisions] <= Encoding.UNARY) & (problem.domain_sizes[decisions] > 2))
    basis = np.zeros((0, len(integers)), np.int64)
    if 2 <= len(integers) <= _MAX_INTEGERS:
        basis = _find_short_vectors(problem, integers)
    basis = basis[(np.count_nonzero(basis, axis=1) > 1) & (np.abs(basis) < problem.domain_sizes[integers]).all(axis=1)]
    direction, column_index = np.nonzero(basis)
    return compute_offsets(np.count_nonzero(basis, axis=1)), np.column_stack(
        [integers[column_index], basis[direction, column_index]]
    )


def _find_short_vectors(problem: Problem, integers: Ints) -> Ints:
    column = np.full(len(problem.domain_sizes), -1)
    column[integers] = np.arange(len(integers))
    objective_rows = np.vstack(
        [
            _factor_cost_hessian(problem, column),
            *(_build_equality_matrix(r, column) for r in problem.constraints if not r.is_hard),
        ]
    )
    equality_rows = np.vstack(
        [objective_rows[:0], *(_build_equality_matrix(rows, column) for rows in problem.constraints if rows.is_hard)]
    )
    # The ridge keeps steps small relative to the domains where the objective is flat.
    lengths = np.linalg.norm(objective_rows, axis=0)
    max_length = lengths.max() or 1.0
    ridge = np.where(lengths > 0, lengths * np.maximum(1 / problem.domain_sizes[integers], _RIDGE), max_length)
    return reduce_basis(np.vstack([equality_rows * (_EQUALITY_WEIGHT * max_length), objective_rows, np.diag(ridge)]))


def _factor_cost_hessian(problem: Problem, column: Ints) -> Floats:
    """Return R such that R'R is the quadratic part of the costs, with its eigenvalues made positive."""
    count = column.max() + 1
    half = np.zeros((count, count))
    for terms in merge_costs(problem).blocks:
        if terms.degree == 2:
            integer_terms = terms.select(column[terms.variables].min(axis=1) >= 0)
            half[tuple(column[integer_terms.variables].T)] = integer_terms.coefficient / 2
    eigenvalues, eigenvectors = np.linalg.eigh(half + half.T)
    return np.sqrt(np.abs(eigenvalues))[:, None] * eigenvectors.T * (half + half.T).any(axis=0)


def _build_equality_matrix(rows: ConstraintBlock, column: Ints) -> Floats:
    """Return the equalities' coefficients, times the root of the weight or, if hard, scaled to violations >= 1."""
    count = column.max() + 1
    if not rows.expressions.blocks or rows.expressions.blocks[0].degree > 1 or len(rows) * count > _MAX_ENTRIES:
        return np.zeros((0, count))
    terms = rows.expressions.blocks[0]
    terms = terms.select((column[terms.variables[:, 0]] >= 0) & (rows.lower == rows.upper)[terms.row])
    matrix = np.zeros((len(rows), count))
    matrix[terms.row, column[terms.variables[:, 0]]] = terms.coefficient
    if not rows.is_hard:
        return matrix * np.sqrt(np.abs(rows.weight))[:, None]
    return matrix / np.where(rows.is_integer, 1, np.where(matrix != 0, np.abs(matrix), np.inf).min(axis=1))[:, None]

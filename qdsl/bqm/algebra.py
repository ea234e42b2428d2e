"""Polynomial constructors and size checks that the BQM compiler shares."""

from collections.abc import Iterable

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.errors import Span
from qdsl.problem import Polynomials, Problem, Terms
from qdsl.problem.polynomials import SizeCheck

MAX_DENSE_CELLS_PER_PAIR = 4
"""A dense matrix is faster than a list of pairs while it has fewer than this many cells per pair."""


def make_term_guard(problem: Problem, source: int) -> SizeCheck:
    """Return a function that rejects a term count above the limit of `problem`, at statement `source`."""
    span = problem.sources[source] if source >= 0 else None
    return lambda count: problem.limits.check("terms", count, "as a BQM this takes {} terms", span)


def check_bit_count(problem: Problem, count: float, span: Span | None = None) -> None:
    """Raise `LimitError` at `span` if `count` bits exceed the variable limit of `problem`."""
    problem.limits.check("variables", count, "as a BQM this takes {} bits", span)


def build_linear(count: int, row: Array, variables: Array, coefficient: Array | float = 1.0) -> Polynomials:
    """Return `count` linear expressions with the terms (`row`, `variables`, `coefficient`), broadcast together."""
    row, variables, coefficients = (array.ravel() for array in np.broadcast_arrays(row, variables, coefficient))
    return Polynomials.from_blocks(np.zeros(count), [Terms(row, variables[:, None], coefficients.astype(float))])


def build_row_sums(variable_matrix: Ints, coefficient: Array | float = 1.0) -> Polynomials:
    """Return the sum of each row of `variable_matrix`, weighted by `coefficient`, as linear expressions."""
    return build_linear(len(variable_matrix), np.arange(len(variable_matrix))[:, None], variable_matrix, coefficient)


def sum_polynomials(parts: Iterable[Polynomials]) -> Polynomials:
    """Return the sum of `parts`, each a single polynomial."""
    return Polynomials.add([Polynomials(np.zeros(1)), *parts])


def find_rows_containing(expressions: Polynomials, mask: Bools) -> Bools:
    """Return a mask of the `expressions` that contain a variable selected by `mask`."""
    contains_variable = np.zeros(len(expressions), bool)
    for block in expressions.blocks if mask.any() else ():
        contains_variable[block.row[mask[block.variables].any(axis=1)]] = True
    return contains_variable


def find_nonlinear_rows(expressions: Polynomials) -> Bools:
    """Return a mask of the `expressions` of degree above 1."""
    is_nonlinear = np.zeros(len(expressions), bool)
    for block in expressions.blocks:
        if block.degree > 1:
            is_nonlinear[block.row] = True
    return is_nonlinear

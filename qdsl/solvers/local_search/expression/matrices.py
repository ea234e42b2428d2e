"""Writes the matrix of a `logdet` or `solve` as a sum of outer products, so that a move changes few of them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.model.graph import Apply, Constant, MatMul, Node
from qdsl.problem import Polynomials
from qdsl.solvers.local_search.expression.builder import (
    NODE,
    PRODUCT_TERM,
    GraphBuilder,
    get_linear_terms,
    merge_linear_terms,
)

if TYPE_CHECKING:
    from qdsl.solvers.local_search.expression.flattening import Flattener

_MAX_COEFFICIENT_RANK = 2
_MAX_DENSE_ENTRIES = 2**25
_RANK_TOLERANCE = 1e-14

type _OuterProducts = tuple[Polynomials, Ints, Ints]
"""The weights, and the scalars of the left and of the right vectors, which have one row for each weight."""


def list_matrix_inputs(function: Node) -> list[Node]:
    """Return the nodes whose elements are needed for `function`, a `LogDet` or `Solve`."""
    matrix, *inputs = function.children
    for _, part in _split_sum(matrix, matrix):
        inputs += part.children if _is_matrix_product(part, matrix) else [part]
    return inputs


def add_matrices(matrix: Node, flattener: Flattener) -> tuple[Ints, Ints]:
    """Return the log determinant of each matrix in the stack `matrix`, and the entries of each inverse."""
    builder, results = flattener.builder, []
    for stack_index in np.ndindex(matrix.shape[:-2]):
        parts = [
            (weights.scale_rows(scale), left, right)
            for scale, part in _split_sum(matrix, matrix)
            for weights, left, right in _decompose_summand(part, matrix, stack_index, flattener)
        ]
        weights, left, right = zip(*parts, strict=True)
        scalars = builder.materialize_rows(Polynomials.stack(weights))
        results.append(builder.add_matrix(scalars, np.concatenate(left), np.concatenate(right)))
    logdets, inverses = zip(*results, strict=True)
    return np.array(logdets), np.array(inverses)


def _split_sum(node: Node, matrix: Node, scale: float = 1.0) -> Iterator[tuple[float, Node]]:
    """Generate the summands of `node`, each with its constant factor."""
    match node:
        case Apply(primitive="add" | "negate"):
            for term in node.arguments:
                yield from _split_sum(term, matrix, scale if node.primitive == "add" else -scale)
        case Apply(primitive="multiply", arguments=(Constant(value=factor), term) | (term, Constant(value=factor))) if (
            factor.size == 1
        ):
            yield from _split_sum(term, matrix, scale * factor.item())
        case Apply(primitive="divide", arguments=(term, Constant(value=factor))) if factor.size == 1 and factor != 0:
            yield from _split_sum(term, matrix, scale / factor.item())
        case _:
            yield scale, node


def _is_matrix_product(node: Node, matrix: Node) -> bool:
    is_full = node.shape[-2:] == matrix.shape[-2:]
    return isinstance(node, MatMul) and is_full and min(len(side.shape) for side in node.arguments) >= 2


def _decompose_summand(
    node: Node, matrix: Node, stack_index: tuple[int, ...], flattener: Flattener
) -> list[_OuterProducts]:
    def select_elements(part: Node, shape: tuple[int, ...]) -> Ints:
        return np.broadcast_to(np.arange(part.size).reshape(part.shape), matrix.shape[:-2] + shape)[stack_index]

    builder, size = flattener.builder, matrix.shape[-1]
    if not _is_matrix_product(node, matrix):
        entries = flattener.get_expressions(node).take_rows(select_elements(node, (size, size)).ravel())
        return _decompose_entries(merge_linear_terms(entries), size, builder)
    weights, vectors = None, []
    for side, is_transposed in zip(node.children, (True, False), strict=True):
        index = select_elements(side, side.shape[-2:])
        index = index.T if is_transposed else index
        rows = None if weights or not side.uses else _factor_rows(flattener.get_expressions(side), index)
        if rows:
            weights = rows[0]
        vectors.append(_add_constant_rows(rows[1], builder) if rows else flattener.get_scalars(side)[index])
    return [(weights or Polynomials(np.ones(len(vectors[0]))), vectors[0], vectors[1])]


def _add_constant_rows(values: Floats, builder: GraphBuilder) -> Ints:
    return builder.add_constants(values.ravel()).reshape(values.shape)


def _factor_rows(expressions: Polynomials, index: Ints) -> tuple[Polynomials, Floats] | None:
    """Return a scalar and a constant vector for each row of `expressions[index]`, if the row is their product."""
    entries = expressions.take_rows(index.ravel())
    terms, scalars, vectors = get_linear_terms(entries), np.zeros(len(index), np.int64), np.zeros(index.size)
    row = terms.row // index.shape[1]
    scalars[row], vectors[terms.row] = terms.variables[:, 0], terms.coefficient
    if entries.constant.any() or entries.term_counts.max() > 1 or (scalars[row] != terms.variables[:, 0]).any():
        return None
    return Polynomials.from_variables(scalars), vectors.reshape(index.shape)


def _decompose_entries(entries: Polynomials, size: int, builder: GraphBuilder) -> list[_OuterProducts]:
    """Find the outer products in the merged `entries` of a matrix; at worst, they are its rows."""
    variable_part = Polynomials(np.zeros(len(entries)), entries.blocks)
    parts = _match_linear_sum(variable_part, size, builder) or _match_product_sum(variable_part, size, builder)
    rest = Polynomials(entries.constant) if parts else entries
    if parts and not rest.constant.any():
        return parts
    rows = builder.materialize_rows(rest).reshape(size, size)
    return [*parts, (Polynomials(np.ones(size)), _add_constant_rows(np.eye(size), builder), rows)]


def _match_linear_sum(entries: Polynomials, size: int, builder: GraphBuilder) -> list[_OuterProducts]:
    """Match a sum of nodes times constant matrices of low rank, which cross approximation factorises."""
    terms = get_linear_terms(entries)
    scalars, owner = np.unique(terms.variables[:, 0], return_inverse=True)
    is_dense = 2 * len(scalars) < len(terms) and len(scalars) * size * size <= _MAX_DENSE_ENTRIES
    if not is_dense or (builder.scalars["kind"][scalars] != NODE).any():
        return []
    residuals, stack, parts = np.zeros((len(scalars), size, size)), np.arange(len(scalars)), []
    residuals[owner, *np.divmod(terms.row, size)] = terms.coefficient
    magnitudes = np.abs(residuals)
    for _ in range(_MAX_COEFFICIENT_RANK):
        row, column = np.divmod(np.abs(residuals).reshape(len(stack), -1).argmax(axis=1), size)
        pivots = residuals[stack, row, column]
        left, right = residuals[stack, :, column], residuals[stack, row] / np.where(pivots, pivots, 1)[:, None]
        vectors = (_add_constant_rows(side[pivots != 0], builder) for side in (left, right))
        parts.append((Polynomials.from_variables(scalars[pivots != 0]), next(vectors), next(vectors)))
        residuals -= left[:, :, None] * right[:, None, :]
        residuals[np.abs(residuals) <= _RANK_TOLERANCE * magnitudes] = 0
        if not residuals.any():
            return parts
    return []


def _match_product_sum(entries: Polynomials, size: int, builder: GraphBuilder) -> list[_OuterProducts]:
    """Match entries of the form `sum(c[r] * a[r, i] * b[r, j] for r)`, where a and b are scalars."""
    terms, counts = get_linear_terms(entries), entries.term_counts
    if counts.min() < 2 or counts.min() < counts.max():
        return []
    products = builder.scalars[terms.variables[:, 0]].reshape(size, size, -1)
    weights, first = terms.coefficient.reshape(products.shape), products["first"]
    is_square = (products["kind"] > PRODUCT_TERM) & (products["second"] == builder.zero)
    second = np.where(is_square, first, products["second"])
    is_product = is_square | (products["kind"] == PRODUCT_TERM)
    if not (is_product & (weights == weights[0, 0]) & (first == first[:, :1]) & (second == second[:1])).all():
        return []
    return [(Polynomials(weights[0, 0]), first[:, 0].T.astype(np.int64), second[0].T.astype(np.int64))]

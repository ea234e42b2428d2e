"""Expansion of sums of squares."""

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, group_equal_rows
from qdsl.problem.polynomials import Polynomials, SizeCheck, Terms
from qdsl.problem.terms import CANCELLATION_EPSILON

_MATRIX_ADVANTAGE = 64  # multiply-adds in a matrix product that cost as much as one listed pair
_MAX_ENUMERATED_PAIRS = 1 << 22


def expand_squares(expressions: Polynomials, weights: Floats, is_binary: Bools, check_size: SizeCheck) -> Polynomials:
    """Expand `sum(weights * expressions^2)` for merged `expressions` into one unmerged polynomial."""
    parts = [
        expressions.scale_rows(2 * weights * expressions.constant)
        .sum_rows()
        .add_constant(-(weights * expressions.constant**2).sum())
    ]
    if expressions.degree == 1:
        (block,) = expressions.blocks
        diagonal = np.bincount(block.variables[:, 0], weights[block.row] * block.coefficient**2)
        used = np.flatnonzero(diagonal)
        diagonal_terms = _make_quadratic_terms(used, used, diagonal[used]).normalize_variables(is_binary)
        diagonal_terms[-1] = diagonal_terms[-1].select(diagonal_terms[-1].coefficient != 0)
        parts.append(
            Polynomials.from_blocks(
                np.zeros(1), [*diagonal_terms, *_expand_cross_terms(expressions, 2 * weights, check_size)]
            )
        )
    elif expressions.degree:
        check_size(float(expressions.term_counts @ expressions.term_counts))
        varying = Polynomials(np.zeros(len(expressions)), expressions.blocks)
        parts.append(varying.scale_rows(weights).multiply_rows(varying).sum_rows())
    return Polynomials.add(parts)


def _expand_cross_terms(expressions: Polynomials, weights: Floats, check_size: SizeCheck) -> list[Terms]:
    """Return the strict upper triangle of A'WA, by the product that suits the shape of A."""
    (block,) = expressions.blocks
    pair_count = float(expressions.term_counts @ (expressions.term_counts - 1)) / 2
    used = np.flatnonzero(np.bincount(block.variables[:, 0]))
    width = len(used)
    if width * width <= 4 * pair_count and len(expressions) * width * width <= 2 * _MATRIX_ADVANTAGE * pair_count:
        check_size(width * (width - 1) / 2)
        return [_compute_dense_gram(block, weights, used)]
    if pair_count > _MAX_ENUMERATED_PAIRS and len(block) > 8 * width:
        return [_compute_sparse_gram(block, weights, check_size)]
    check_size(pair_count)
    return _enumerate_pairs(expressions, weights)


def _compute_dense_gram(block: Terms, weights: Floats, used: Ints) -> Terms:
    width = len(used)
    column = np.zeros(used[-1] + 1, np.int64)
    column[used] = np.arange(width)
    indices = block.row * width + column[block.variables[:, 0]]
    matrix = np.bincount(indices, block.coefficient, len(weights) * width).reshape(-1, width)
    gram = (matrix.T * weights) @ matrix
    selected = ~np.tri(width, dtype=bool) & (gram != 0)
    norms = np.sqrt(CANCELLATION_EPSILON * (np.abs(weights) @ matrix**2))
    near_zero = np.flatnonzero(selected & (gram < norms.max() ** 2) & (gram > -(norms.max() ** 2)))
    sums = gram.ravel()[near_zero]
    selected.ravel()[near_zero] = (np.abs(sums) > norms[near_zero // width] * norms[near_zero % width]) | (
        sums == np.rint(sums)
    )
    return Terms.from_matrix(gram, selected, used)


def _compute_sparse_gram(block: Terms, weights: Floats, check_size: SizeCheck) -> Terms:
    """Use a sparse product for many long overlapping rows, whose enumerated pairs would far outnumber the result."""
    from scipy import sparse

    matrix = sparse.csr_array((block.coefficient, (block.row, block.variables[:, 0])))
    weighted = sparse.csr_array(matrix.T * weights[: matrix.shape[0]])
    row_sizes = np.minimum(np.bincount(block.variables[:, 0], np.diff(matrix.indptr)[block.row]), matrix.shape[1])
    boundaries = np.flatnonzero(np.diff(np.cumsum(row_sizes) // _MAX_ENUMERATED_PAIRS)) + 1
    chunks, count = [], 0
    for start, stop in zip([0, *boundaries], [*boundaries, matrix.shape[1]], strict=True):
        chunks.append(sparse.triu(weighted[start:stop] @ matrix, start + 1))
        count += chunks[-1].nnz
        check_size(count)
    gram = sparse.vstack(chunks, format="coo")
    return _make_quadratic_terms(gram.row, gram.col, gram.data)


def _enumerate_pairs(expressions: Polynomials, weights: Floats) -> list[Terms]:
    (block,) = expressions.blocks
    order, starts = np.argsort(block.row, kind="stable"), compute_offsets(expressions.term_counts)
    blocks = []
    for rows in group_equal_rows(expressions.term_counts):
        count = int(expressions.term_counts[rows[0]])
        terms = order[starts[rows, None] + np.arange(count)]
        variables, coefficients = block.variables[terms, 0], block.coefficient[terms]
        left, right = np.triu_indices(count, 1)
        products = (coefficients * weights[rows, None]).take(left, axis=1)
        products *= coefficients.take(right, axis=1)
        blocks.append(_make_quadratic_terms(variables.take(left, axis=1), variables.take(right, axis=1), products))
    return blocks


def _make_quadratic_terms(first: Array, second: Array, coefficient: Array) -> Terms:
    return Terms.from_columns(None, [first, second], coefficient)

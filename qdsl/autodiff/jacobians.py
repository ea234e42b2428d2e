"""Jacobians, stored dense or sparse according to their density. SciPy is imported only for large sparse ones."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, Shape, broadcast_indices, compute_offsets, compute_segment_ids
from qdsl.autodiff.partials import ONE, multiply_factors

type Matrix = Any
"""A NumPy array, or a SciPy `csr_array`."""

_MAX_ALWAYS_DENSE_SIZE = 2**17  # entries
_MIN_DENSE_FRACTION = 0.12
_CACHE_BLOCK_SIZE = 2**16  # entries in a block of rows that fits the CPU cache
_MIN_BLOCK_ROWS = 1024
_DENSITY_SAMPLE_ROWS = 1000


def to_dense(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def rescale_matrix(matrix: Matrix, row_scale: Floats | None = None, column_scale: Floats | None = None) -> Matrix:
    """Return `matrix` with its rows multiplied by `row_scale` and its columns by `column_scale`."""
    if row_scale is not None:
        matrix = matrix * row_scale[:, None]
    if column_scale is not None:
        matrix = matrix * column_scale[None, :]
    return matrix if isinstance(matrix, np.ndarray) else matrix.tocsr()


def compute_row_norms(matrix: Matrix) -> Floats:
    return np.sqrt((matrix * matrix) @ np.ones(matrix.shape[1]))


def to_sparse(*arguments: Any, shape: Shape | None = None) -> Matrix:
    from scipy.sparse import csr_array

    return csr_array(*arguments, shape=shape)


def should_be_dense(shape: Shape, nonzero_count: float) -> bool:
    return math.prod(shape) <= max(_MAX_ALWAYS_DENSE_SIZE, nonzero_count / _MIN_DENSE_FRACTION)


def densify_if_filled(matrix: Matrix) -> Matrix:
    """Convert `matrix` to a dense array if fill-in has made that cheaper."""
    return (
        matrix if isinstance(matrix, np.ndarray) or not should_be_dense(matrix.shape, matrix.nnz) else matrix.toarray()
    )


def build_from_entries(rows: Array, columns: Array, entries: Array, shape: Shape) -> Matrix:
    """Build a matrix of `shape` from coordinates; `entries` with equal `rows` and `columns` are summed."""
    if should_be_dense(shape, len(entries)):
        return (
            np.bincount(rows * shape[1] + columns, entries, math.prod(shape)).astype(float, copy=False).reshape(shape)
        )
    return to_sparse((entries, (rows, columns)), shape=shape)


def find_nonzero_entries(matrix: Matrix) -> tuple[Array, Array, Floats]:
    """Return the rows, columns and values of the nonzero entries of `matrix`."""
    if isinstance(matrix, np.ndarray):
        rows, columns = np.nonzero(matrix)
        return rows, columns, matrix[rows, columns]
    coordinates = matrix.tocoo()
    return coordinates.row.astype(np.int64), coordinates.col.astype(np.int64), coordinates.data


def unbroadcast(values: Array, source_shape: Shape, shape: Shape) -> Floats:
    """Sum `values`, broadcast to `source_shape`, over the axes along which `shape` broadcasts to it."""
    if values.shape != source_shape:
        values = np.broadcast_to(values, source_shape)
    if shape == source_shape:
        return values
    padded = (1,) * (len(source_shape) - len(shape)) + shape
    return np.reshape(values.sum(tuple(axis for axis, length in enumerate(padded) if length == 1)), shape)


@dataclass(frozen=True, eq=False)
class Jacobian:
    """The derivatives of an array of `shape`, one row per element, with respect to the ascending `columns`."""

    shape: Shape
    columns: Ints
    matrix: Matrix
    is_identity: bool = False

    @staticmethod
    def from_variable(shape: Shape, columns: Ints) -> Jacobian:
        return replace(_build_selection(np.arange(len(columns)).reshape(shape), columns), is_identity=True)

    @property
    def size(self) -> int:
        return self.matrix.shape[0]

    @property
    def is_dense(self) -> bool:
        return isinstance(self.matrix, np.ndarray)

    @cached_property
    def nonzeros_per_row(self) -> float:
        """The estimated number of nonzero entries in a row."""
        if not self.is_dense:
            return self.matrix.nnz / max(self.size, 1)
        sample = self.matrix[:: 1 + self.size // _DENSITY_SAMPLE_ROWS]
        return np.count_nonzero(sample) / max(len(sample), 1)

    def reshape(self, shape: Shape) -> Jacobian:
        return self if shape == self.shape else replace(self, shape=shape)

    def take(self, index: Ints) -> Jacobian:
        if self.is_identity:
            is_selected = np.bincount(index.ravel(), minlength=self.size) > 0
            return _build_selection(np.asarray((np.cumsum(is_selected) - 1)[index]), self.columns[is_selected])
        keeps_format = not self.is_dense or should_be_dense(
            (index.size, len(self.columns)), index.size * self.nonzeros_per_row
        )
        matrix = self.matrix if keeps_format else to_sparse(self.matrix)
        return Jacobian(index.shape, self.columns, densify_if_filled(matrix[index.ravel()]))

    def broadcast(self, shape: Shape) -> Jacobian:
        size = math.prod(shape)
        if self.size == size:
            return self.reshape(shape)
        if self.size == 1 and self.is_dense:
            return Jacobian(shape, self.columns, np.broadcast_to(self.matrix, (size, len(self.columns))))
        return self.take(broadcast_indices(self.shape, shape))

    def apply_linear_map(self, linear_map: Matrix, shape: Shape) -> Jacobian:
        """Return the Jacobian of `linear_map @ elements`, as an array of `shape`."""
        return Jacobian(
            shape, self.columns, linear_map if self.is_identity else densify_if_filled(linear_map @ self.matrix)
        )

    def to_full_matrix(self, width: int) -> Matrix:
        """Return the matrix with all `width` columns of the differentiator."""
        return (
            self.matrix
            if len(self.columns) == width
            else _materialize_matrix({self: ONE}, self.shape, np.arange(width))
        )


type Tangent = dict[Jacobian, Array]
"""A Jacobian stored as a sum of row-scaled Jacobians. Each term and scale broadcasts to the node's shape."""


def _build_selection(index: Ints, columns: Ints) -> Jacobian:
    matrix = build_from_entries(np.arange(index.size), index.ravel(), np.ones(index.size), (index.size, len(columns)))
    return Jacobian(index.shape, columns, matrix)


def _merge_columns(terms: Sequence[Jacobian]) -> Ints:
    if len(terms) == 1:
        return terms[0].columns
    return np.unique(np.concatenate([np.zeros(0, np.int64), *(term.columns for term in terms)]))


def _locate_columns(columns: Ints, all_columns: Ints) -> Ints | slice:
    """Return the indices of `columns` in `all_columns`; a slice if they are contiguous, which avoids a copy."""
    indices = np.searchsorted(all_columns, columns)
    return (
        slice(indices[0], indices[-1] + 1) if len(indices) and indices[-1] - indices[0] + 1 == len(indices) else indices
    )


def materialize_tangent(tangent: Tangent, shape: Shape) -> Jacobian:
    """Sum the terms of `tangent` into one Jacobian for an array of `shape`."""
    if len(tangent) == 1:
        [(term, scale)] = tangent.items()
        if scale is ONE:
            return term.broadcast(shape)
    columns = _merge_columns(list(tangent))
    return Jacobian(shape, columns, _materialize_matrix(tangent, shape, columns))


def _materialize_matrix(tangent: Tangent, shape: Shape, columns: Ints) -> Matrix:
    size = (math.prod(shape), len(columns))
    if math.prod(size) <= _MAX_ALWAYS_DENSE_SIZE or should_be_dense(
        size, size[0] * sum(term.nonzeros_per_row for term in tangent)
    ):
        total = np.zeros((*shape, len(columns)))
        for term, scale in tangent.items():
            rows = to_dense(term.matrix).reshape(*term.shape, len(term.columns))
            total[..., _locate_columns(term.columns, columns)] += (
                rows if scale is ONE else multiply_factors(scale[..., None], rows)
            )
        return total.reshape(size)
    triplets = []
    for term, scale in tangent.items():
        row, local_columns, entries = find_nonzero_entries(term.broadcast(shape).matrix)
        entries = multiply_factors(np.broadcast_to(scale, shape).ravel()[row], entries)
        triplets.append((row, np.searchsorted(columns, term.columns)[local_columns], entries))
    return assemble_matrix(triplets, size)


def sum_segments(tangent: Tangent, source_shape: Shape, starts: Ints, shape: Shape) -> Tangent:
    """Return the tangent of the sums over the segments at `starts`. A large `tangent` is never materialized."""
    size = math.prod(shape)
    if should_be_dense((math.prod(source_shape), sum(len(term.columns) for term in tangent)), 0):
        summands = materialize_tangent(tangent, source_shape)
        rows, columns, entries = find_nonzero_entries(summands.matrix)
        sums = build_from_entries(
            compute_segment_ids(np.diff(starts))[rows], columns, entries, (size, len(summands.columns))
        )
        return {Jacobian(shape, summands.columns, sums): ONE}
    results = []
    for term, scale in tangent.items():
        weights, sources = (
            np.broadcast_to(scale, source_shape).flatten(),
            broadcast_indices(term.shape, source_shape).flatten(),
        )
        summation_matrix = to_sparse((weights, sources, starts.copy()), shape=(size, term.size))
        summation_matrix.eliminate_zeros()
        results.append(Jacobian(shape, term.columns, densify_if_filled(summation_matrix @ term.matrix)))
    return dict.fromkeys(results, ONE)


def stack_jacobians(terms: Sequence[Jacobian]) -> Jacobian:
    """Concatenate the rows of `terms`."""
    columns, starts = _merge_columns(terms), compute_offsets(np.array([term.size for term in terms]))
    size = (int(starts[-1]), len(columns))
    if should_be_dense(size, sum(term.size * term.nonzeros_per_row for term in terms)):
        matrix = np.zeros(size)
        for term, start in zip(terms, starts, strict=False):
            matrix[start : start + term.size, _locate_columns(term.columns, columns)] = to_dense(term.matrix)
        return Jacobian(size[:1], columns, matrix)
    triplets = []
    for term, start in zip(terms, starts, strict=False):
        rows, local_columns, entries = find_nonzero_entries(term.matrix)
        triplets.append((rows + start, np.searchsorted(columns, term.columns)[local_columns], entries))
    return Jacobian(size[:1], columns, assemble_matrix(triplets, size))


def assemble_matrix(triplets: Sequence[tuple[Array, Array, Array]], shape: Shape) -> Matrix:
    """Sum the matrices of `shape` that `triplets` give as rows, columns and entries."""
    empty_triplet = (np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))
    rows, columns, entries = (np.concatenate(component) for component in zip(empty_triplet, *triplets, strict=True))
    return build_from_entries(rows, columns, entries, shape)


def compute_weighted_gram(left: Matrix, weights: Floats, right: Matrix) -> Matrix:
    """Compute `left`' diag(`weights`) `right`, where zero times a non-finite value is zero."""
    if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
        product = _compute_dense_gram(left, weights, right)
        if np.isnan(product).any() and not (is_nonzero := weights != 0).all():
            left, weights, right = left[is_nonzero], weights[is_nonzero], right[is_nonzero]
            product = _compute_dense_gram(left, weights, right)
    else:
        product = left.T @ (right * weights[:, None])
    if not np.isnan(product if isinstance(product, np.ndarray) else product.data).any():
        return product
    factors = [to_sparse(left.T), to_sparse((weights, np.diag_indices(len(weights)))), to_sparse(right).copy()]
    for factor in factors:
        factor.eliminate_zeros()
    return factors[0] @ factors[1] @ factors[2]


def _compute_dense_gram(left: Floats, weights: Floats, right: Floats) -> Floats:
    if right.shape[1] > left.shape[1]:
        return _compute_dense_gram(right, weights, left).T
    product = np.zeros((left.shape[1], right.shape[1]))
    block_rows = max(_MIN_BLOCK_ROWS, _CACHE_BLOCK_SIZE // max(right.shape[1], 1))
    is_symmetric = left is right and weights.min(initial=0) >= 0  # a symmetric rank-k update halves the work
    for start in range(0, len(weights), block_rows):
        rows = slice(start, start + block_rows)
        scaled = right[rows] * (np.sqrt(weights[rows]) if is_symmetric else weights[rows])[:, None]
        product += (scaled if is_symmetric else left[rows]).T @ scaled
    return product

"""The objective as matrices. Gradients and deltas are computed from unexpanded squares, to avoid cancellation."""

from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem.quadratic_form import QuadraticForm
from qdsl.solvers.integer_qp.lll import compute_triangular_factor

type Matrix = Any
"""A NumPy array, or on large models a SciPy sparse array."""

_MAX_FACTORED_SIZE = 1000
_MIN_COMPRESSED_ENTRIES = 100_000
_MAX_DOUBLE_COORDINATE = 2**32


class QuadraticObjective:
    """`linear @ x + x @ quadratic @ x / 2 + weights @ (rows @ x + shifts)^2` over `0 <= x <= upper_bounds`."""

    def __init__(self, form: QuadraticForm) -> None:
        self.size, self.upper_bounds, self.linear = form.size, form.domain_sizes - 1, form.linear
        pairs, terms = form.pairs, form.square_terms
        entries = (len(form.squares) + self.size) * self.size
        self.dense = entries <= max(10 * (len(terms) + len(pairs)), 2e7 * (self.size <= _MAX_FACTORED_SIZE))
        self.is_factorable = self.dense and self.size <= _MAX_FACTORED_SIZE
        half = self._build_matrix(pairs.variables[:, 0], pairs.variables[:, 1], pairs.coefficient, self.size)
        self.quadratic = half + half.T
        self.rows = self._build_matrix(terms.row, terms.variables[:, 0], terms.coefficient, len(form.squares))
        self.shifts, self.weights = form.squares.constant, form.weights
        self.is_least_squares = not len(pairs) and bool((self.weights >= 0).all())
        if self.is_factorable and len(self.weights) > 2 * self.size and self.rows.size > _MIN_COMPRESSED_ENTRIES:
            self._compress_rows()

    def _build_matrix(self, row: Ints, column: Ints, values: Floats, count: int) -> Matrix:
        if self.dense:
            return np.bincount(row * self.size + column, values, count * self.size).astype(float).reshape(-1, self.size)
        from scipy import sparse

        return sparse.csr_array((values, (row, column)), shape=(count, self.size))

    def _compress_rows(self) -> None:
        """Replace `rows` by a triangular matrix with the same sum of squares."""
        if (self.weights >= 0).all():
            augmented = np.column_stack([self.rows, self.shifts]) * np.sqrt(self.weights)[:, None]
            triangle = compute_triangular_factor(augmented)
            self.rows, self.shifts, self.weights = triangle[:, :-1], triangle[:, -1], np.ones(len(triangle))

    def compute_gradient(self, points: Array) -> Floats:
        """Return the gradient at `points`: one point, or one in each row."""
        # On a very fine grid the terms cancel to within the rounding of a double.
        points = points.astype(np.longdouble if points.max() > _MAX_DOUBLE_COORDINATE else float)
        residuals = (points @ self.rows.T + self.shifts).astype(float)
        return (self.linear + points @ self.quadratic).astype(float) + (2 * self.weights * residuals) @ self.rows

    def compute_delta(self, gradient: Floats, steps: Array) -> Floats:
        """Return the change in the objective for each of `steps`, from a point with `gradient`."""
        quadratic_part = ((steps @ self.quadratic) * steps).sum(axis=-1) / 2
        return steps @ gradient + quadratic_part + (steps @ self.rows.T) ** 2 @ self.weights

    def compute_hessian(self, directions: Matrix | None = None) -> Matrix:
        """Return the Hessian with respect to the variables, or to the multiples of the rows of `directions`."""
        if directions is None:
            return self.quadratic + (self.rows.T * (2 * self.weights)) @ self.rows
        images = directions @ self.rows.T
        return directions @ self.quadratic @ directions.T + (images * (2 * self.weights)) @ images.T

    def round_to_box(self, point: Floats) -> Ints:
        return np.clip(np.rint(point), 0, self.upper_bounds).astype(np.int64)

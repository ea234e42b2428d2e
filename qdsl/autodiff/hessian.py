"""Accumulation of a Hessian as a sum of products A' diag(w) B of Jacobians."""

import itertools

import numpy as np

from qdsl._utils.arrays import Array, Floats, Shape
from qdsl.autodiff.jacobians import (
    Jacobian,
    Matrix,
    Tangent,
    assemble_matrix,
    compute_weighted_gram,
    find_nonzero_entries,
    should_be_dense,
    to_dense,
    unbroadcast,
)
from qdsl.autodiff.partials import multiply_factors


class HessianAccumulator:
    """Sums the weights of each pair of Jacobians first, so that a design matrix is multiplied out only once."""

    def __init__(self) -> None:
        self.weights: dict[tuple[Jacobian, Jacobian], Floats] = {}

    def add_square(self, tangent: Tangent, weights: Array, shape: Shape) -> None:
        """Add T' diag(`weights`) T, where T is `tangent` broadcast to `shape`."""
        for (a, a_scale), (b, b_scale) in itertools.combinations_with_replacement(tangent.items(), 2):
            self._add_pair(a, b, multiply_factors(multiply_factors(a_scale, b_scale), weights), shape)

    def add_product(self, left: Tangent, right: Tangent, weights: Array, shape: Shape) -> None:
        """Add `left`' diag(`weights`) `right` and its transpose, with all operands broadcast to `shape`."""
        for (a, a_scale), (b, b_scale) in itertools.product(left.items(), right.items()):
            scaled = multiply_factors(multiply_factors(a_scale, b_scale), weights)
            self._add_pair(a, b, scaled + scaled if a is b else scaled, shape)

    def _add_pair(self, a: Jacobian, b: Jacobian, weights: Array, shape: Shape) -> None:
        weights = unbroadcast(weights, shape, a.shape if a.shape == b.shape else np.broadcast_shapes(a.shape, b.shape))
        pair = (b, a) if (b, a) in self.weights else (a, b)
        self.weights[pair] = self.weights[pair] + weights if pair in self.weights else weights

    def to_matrix(self, size: int) -> Matrix:
        """Return the accumulated symmetric matrix, with `size` rows."""
        blocks = []
        for (a, b), weights in self.weights.items():
            block = compute_weighted_gram(
                a.broadcast(weights.shape).matrix, weights.ravel(), b.broadcast(weights.shape).matrix
            )
            blocks.append((a.columns, b.columns, block / 2 if a is b else block))
        if should_be_dense((size, size), sum(block.size for _, _, block in blocks)):
            half = np.zeros((size, size))
            for rows, columns, block in blocks:
                half[rows[:, None], columns] += to_dense(block)
            return half + half.T
        triplets = []
        for rows, columns, block in blocks:
            row, column, entries = find_nonzero_entries(block)
            triplets += [(rows[row], columns[column], entries), (columns[column], rows[row], entries)]
        return assemble_matrix(triplets, (size, size))

"""Differentiation rules for matrix products, linear solves and log determinants.

d(AB) = dA B + A dB; X = solve(A, B) has dX = solve(A, dB - dA X); d logdet(A) = trace(solve(A, dA)).
"""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, Shape, broadcast_indices
from qdsl.autodiff.hessian import HessianAccumulator
from qdsl.autodiff.jacobians import (
    Jacobian,
    Tangent,
    build_from_entries,
    materialize_tangent,
    should_be_dense,
    sum_segments,
    to_sparse,
    unbroadcast,
)
from qdsl.autodiff.partials import ONE
from qdsl.autodiff.rules import Rule, TangentLookup
from qdsl.model import build

_MAX_UNCHECKED_WIDTH = 100  # a narrower data matrix stays dense, without a count of its nonzeros


def compute_product_indices(left: Shape, right: Shape) -> tuple[Ints, Ints]:
    """Return the operand indices of a batched product of shapes `left` and `right`; the last axis is contracted."""
    rows, columns = broadcast_indices(left, left)[..., :, None, :], broadcast_indices(right, right).mT[..., None, :, :]
    rows, columns = np.broadcast_arrays(rows, columns)
    return rows, columns


def _transpose(matrices: Jacobian) -> Jacobian:
    index = broadcast_indices(matrices.shape, matrices.shape).mT
    return matrices.reshape(index.shape) if 1 in index.shape[-2:] else matrices.take(index)


def _multiply_left(factor: Floats, matrices: Jacobian) -> Jacobian:
    """Return the Jacobian of `factor @ matrices`."""
    *batch_shape, inner, column_count = matrices.shape
    shape = (*np.broadcast_shapes(factor.shape[:-2], tuple(batch_shape)), factor.shape[-2], column_count)
    size, width = math.prod(shape), len(matrices.columns)
    if matrices.size == inner:
        linear_map = factor.reshape(size, inner)
        if inner > _MAX_UNCHECKED_WIDTH and not should_be_dense(linear_map.shape, int(np.count_nonzero(linear_map))):
            linear_map = to_sparse(linear_map)
        return matrices.apply_linear_map(linear_map, shape)
    if matrices.is_dense and should_be_dense((size, width), size * inner * matrices.nonzeros_per_row):
        product = factor @ matrices.matrix.reshape(*batch_shape, inner, column_count * width)
        return Jacobian(shape, matrices.columns, product.reshape(size, width))
    factor_indices, operand_indices = compute_product_indices(factor.shape, matrices.shape)
    entries = factor.ravel()[factor_indices].ravel()
    nonzero_indices = np.flatnonzero(entries)
    return matrices.apply_linear_map(
        build_from_entries(
            nonzero_indices // inner,
            operand_indices.ravel()[nonzero_indices],
            entries[nonzero_indices],
            (size, matrices.size),
        ),
        shape,
    )


def _multiply_right(matrices: Jacobian, factor: Floats) -> Jacobian:
    """Return the Jacobian of `matrices @ factor`."""
    if matrices.is_dense and factor.shape[-1] == 1:
        rows = matrices.matrix.reshape(*matrices.shape, len(matrices.columns))
        product = factor.mT[..., None, :, :] @ rows
        shape = product.shape[:-1]
        return Jacobian(shape, matrices.columns, product.reshape(math.prod(shape), len(matrices.columns)))
    return _transpose(_multiply_left(factor.mT, _transpose(matrices)))


def _accumulate_product_hessian(
    adjoint: Floats, left: Jacobian, right: Jacobian, accumulator: HessianAccumulator
) -> None:
    """Add the dA dB term of the Hessian of `sum(adjoint * (A @ B))`, via the smaller of `left` and `right`."""
    if not adjoint.all():
        left, right = (
            replace(side, matrix=_zero_nonfinite(side.matrix)) if side.is_dense else side for side in (left, right)
        )
    if right.size <= left.size:
        smaller, contracted = right, _transpose(_multiply_left(adjoint.mT, left))
    else:
        smaller, contracted = left, _transpose(_multiply_right(right, adjoint.mT))
    accumulator.add_product({smaller: ONE}, {contracted: ONE}, ONE, contracted.shape)


def _zero_nonfinite(values: Array) -> Floats:
    """Replace non-finite `values` by zero; they can only affect elements that are unused."""
    return np.where(np.isfinite(values), values, 0.0)


class MatMulRule(Rule):
    @cached_property
    def shapes(self) -> tuple[Shape, Shape, Shape]:
        """The shapes of the two operands and the result, with vectors promoted to matrices."""
        left, right = (argument.shape for argument in self.node.arguments)
        left, right = (left if len(left) > 1 else (1, *left)), (right if len(right) > 1 else (*right, 1))
        return left, right, (*np.broadcast_shapes(left[:-2], right[:-2]), left[-2], right[-1])

    def _get_operand(self, slot: int) -> Floats:
        return np.asarray(self.evaluator.evaluate_node(self.node.arguments[slot]), float).reshape(self.shapes[slot])

    def _compute_operand_jacobian(self, slot: int, get_tangent: TangentLookup) -> Jacobian:
        return self.compute_input_jacobian(slot, get_tangent).reshape(self.shapes[slot])

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        parts = (
            [_multiply_right(self._compute_operand_jacobian(0, get_tangent), self._get_operand(1))]
            if 0 in self.slots
            else []
        )
        parts += (
            [_multiply_left(self._get_operand(0), self._compute_operand_jacobian(1, get_tangent))]
            if 1 in self.slots
            else []
        )
        return {part.reshape(self.node.shape): ONE for part in parts}

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        def contract(other: Floats) -> Floats:
            return other.mT @ matrices if slot else matrices @ other.mT

        matrices = np.ascontiguousarray(adjoint).reshape(self.shapes[2])
        if np.isnan(input_adjoint := contract(self._get_operand(1 - slot))).any():
            input_adjoint = contract(_zero_nonfinite(self._get_operand(1 - slot)))
        return unbroadcast(input_adjoint, input_adjoint.shape, self.shapes[slot]).reshape(
            self.node.arguments[slot].shape
        )

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:
        if len(self.slots) == 2:
            left, right = self._compute_operand_jacobian(0, get_tangent), self._compute_operand_jacobian(1, get_tangent)
            _accumulate_product_hessian(adjoint.reshape(self.shapes[2]), left, right, accumulator)


class _MatrixInverseRule(Rule):
    @cached_property
    def inverse(self) -> Floats:
        matrix = self.node.arguments[0]
        return _zero_nonfinite(
            self.evaluator.evaluate_node(build.solve(matrix, build.make_constant(np.eye(matrix.shape[-1]))))
        )


class SolveRule(_MatrixInverseRule):
    @cached_property
    def _solution(self) -> Floats:
        return _zero_nonfinite(self.evaluator.evaluate_node(self.node))

    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        right_hand_side = {self.compute_input_jacobian(1, get_tangent): ONE} if 1 in self.slots else {}
        if 0 in self.slots:
            right_hand_side[_multiply_right(self.compute_input_jacobian(0, get_tangent), -self._solution)] = ONE
        return {_multiply_left(self.inverse, materialize_tangent(right_hand_side, self.node.shape)): ONE}

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        input_adjoint = self.inverse.mT @ adjoint
        if slot == 0:
            input_adjoint = -input_adjoint @ self._solution.mT
        return unbroadcast(input_adjoint, input_adjoint.shape, self.node.arguments[slot].shape)

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:
        if 0 in self.slots:
            solutions = materialize_tangent(self.jvp(get_tangent), self.node.shape)
            _accumulate_product_hessian(
                -self.inverse.mT @ adjoint, self.compute_input_jacobian(0, get_tangent), solutions, accumulator
            )


class LogDetRule(_MatrixInverseRule):
    def jvp(self, get_tangent: TangentLookup) -> Tangent:
        matrices = self.compute_input_jacobian(0, get_tangent)
        starts = np.arange(self.node.size + 1) * matrices.shape[-1] ** 2
        return sum_segments({matrices: self.inverse.mT}, matrices.shape, starts, self.node.shape)

    def vjp(self, slot: int, adjoint: Floats) -> Floats:
        return adjoint[..., None, None] * self.inverse.mT

    def accumulate_hessian(self, adjoint: Floats, get_tangent: TangentLookup, accumulator: HessianAccumulator) -> None:
        relative = _multiply_left(self.inverse, self.compute_input_jacobian(0, get_tangent))
        weights = -adjoint[..., None, None] / 2
        accumulator.add_product({relative: ONE}, {_transpose(relative): ONE}, weights, relative.shape)

"""SIMD intrinsics on vectors of 64 numbers, which LLVM maps to the processor's vector registers.

Explicit vectors make the speed independent of the loop vectoriser, and compile faster than loops. A *mask* is a uint64
with one bit for each lane. No operation checks bounds.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from qdsl._utils.arrays import Array

WIDTH = 64
intrinsic: Callable[[Any], Any] = extending.intrinsic  # its own hints keep the first argument, which callers leave out
_FLAGS = ir.VectorType(ir.IntType(1), WIDTH)


def allocate_aligned(count: int, dtype: Any) -> Array:
    """Return `count` zeros of `dtype`, aligned to a cache line so that no vector load is split across two."""
    size = count * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 64, np.uint8)
    padding = -buffer.ctypes.data % 64
    return buffer[padding : padding + size].view(dtype)


class _Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.is_float = isinstance(dtype, types.Float)
        super().__init__(f"Vector({dtype})")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), WIDTH))


def _convert_to_vector(context: Any, builder: Any, value: Any, source_type: Any, target_type: _Vector) -> Any:
    """Convert a vector `value` elementwise, or broadcast a scalar one."""
    target = context.get_value_type(target_type)
    if not isinstance(source_type, _Vector):
        number = context.cast(builder, value, source_type, target_type.dtype)
        first = builder.insert_element(target(ir.Undefined), number, cgutils.int32_t(0))
        return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, WIDTH)(None))
    if source_type == target_type:
        return value
    if source_type.is_float != target_type.is_float:
        return (builder.fptosi if source_type.is_float else builder.sitofp)(value, target)
    widen, narrow = (builder.fpext, builder.fptrunc) if source_type.is_float else (builder.sext, builder.trunc)
    return (widen if target_type.dtype.bitwidth > source_type.dtype.bitwidth else narrow)(value, target)


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array, index = signature.args[:2]
    data = context.make_array(array)(context, builder, arguments[0]).data
    pointer = builder.gep(data, [context.cast(builder, arguments[1], index, types.intp)])
    return builder.bitcast(pointer, context.get_value_type(_Vector(array.dtype)).as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """Return `array.flat[index : index + 64]` of a contiguous `array`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=1)

    return _Vector(array.dtype)(array, index), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array.flat[index : index + 64]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        value = _convert_to_vector(context, builder, arguments[2], vector, _Vector(array.dtype))
        builder.store(value, _emit_address(context, builder, signature, arguments), align=1)

    return types.void(array, index, vector), emit


@intrinsic
def cast_like(typing: Any, array: Any, value: Any) -> Any:
    """Convert the scalar or vector `value` to a vector of the dtype of `array`, truncating fractions."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _convert_to_vector(context, builder, arguments[1], value, signature.return_type)

    return _Vector(array.dtype)(array, value), emit


@intrinsic
def where(typing: Any, mask: Any, selected: Any, other: Any) -> Any:
    """Return `selected` in the lanes where `mask` is set, and the vector `other` elsewhere."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = _convert_to_vector(context, builder, arguments[1], selected, other)
        return builder.select(builder.bitcast(arguments[0], _FLAGS), value, arguments[2])

    return other(types.uint64, selected, other), emit


def _make_elementwise(operation: Callable[[Any, bool, Any, Any], Any], result: Any = None) -> Any:
    """Return an intrinsic for `operation` on a vector and a second operand, which is cast to the vector's type."""

    @intrinsic
    def apply(typing: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return operation(
                builder, left.is_float, arguments[0], _convert_to_vector(context, builder, arguments[1], right, left)
            )

        return (result or left)(left, right), emit

    return apply


def _emit_compare(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
    return (builder.fcmp_ordered if is_float else builder.icmp_signed)("<=", left, right)


def _emit_compare_mask(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
    return builder.bitcast(_emit_compare(builder, is_float, left, right), ir.IntType(WIDTH))


def _emit_minimum(builder: Any, is_float: bool, left: Any, right: Any) -> Any:
    return builder.select(_emit_compare(builder, is_float, right, left), right, left)


less_equal = _make_elementwise(_emit_compare_mask, types.uint64)
minimum = _make_elementwise(_emit_minimum)


def _make_arithmetic(instruction: str) -> Any:
    return _make_elementwise(
        lambda builder, is_float, left, right: getattr(builder, "f" * is_float + instruction)(left, right)
    )


add, subtract, multiply = map(_make_arithmetic, ("add", "sub", "mul"))


@intrinsic
def negate_masked(typing: Any, mask: Any, vector: Any) -> Any:
    """Negate the lanes of `vector` where `mask` is set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        flags, value = builder.bitcast(arguments[0], _FLAGS), arguments[1]
        return builder.select(
            flags, builder.fneg(value) if vector.is_float else builder.sub(value.type(None), value), value
        )

    return vector(types.uint64, vector), emit


@intrinsic
def reduce_min(typing: Any, vector: Any) -> Any:
    """Return the minimum over the lanes of `vector`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, half = arguments[0], WIDTH // 2
        while half:
            indices_type = ir.VectorType(cgutils.int32_t, half)
            low, high = (
                builder.shuffle_vector(value, value, indices_type(list(range(k, k + half)))) for k in (0, half)
            )
            value, half = _emit_minimum(builder, vector.is_float, low, high), half // 2
        return builder.extract_element(value, cgutils.int32_t(0))

    return vector.dtype(vector), emit


@intrinsic
def find_first_set(typing: Any, mask: Any) -> Any:
    """Return the index of the lowest set bit of a nonzero `mask`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.uint64), emit

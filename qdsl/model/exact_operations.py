"""The graph's rational operations on object arrays of Python integers and fractions.

Every array has one more axis than its node, the last, which runs over a batch of points or has length 1.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import pairwise

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.model.graph import (
    Apply,
    Cumulative,
    Join,
    Lookup,
    MatMul,
    Node,
    Recurrence,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import COMPARISONS
from qdsl.model.scan.exact import scan_exactly
from qdsl.problem.resources import find_peak_loads

type Rational = int | Fraction

MAX_BITS = 1 << 14
"""The longest result that is computed exactly. A longer one overflows as a float does."""


def _count_bits(value: Rational) -> int:
    return max(abs(value.numerator), value.denominator).bit_length() - 1


def _check_bits(bit_count: int) -> None:
    if bit_count > MAX_BITS:
        raise OverflowError(f"an exact result would have {bit_count} bits, more than MAX_BITS ({MAX_BITS})")


def _divide(numerator: Rational, denominator: Rational) -> Rational:
    quotient = Fraction(numerator, denominator)
    return quotient.numerator if quotient.is_integer() else quotient


def _raise_to_power(base: Rational, exponent: Rational) -> Rational:
    if not exponent.is_integer():
        raise ArithmeticError(f"exponent {exponent} is not an integer")
    _check_bits(_count_bits(base) * abs(int(exponent)))
    power: Rational = base ** abs(int(exponent))
    return power if exponent >= 0 else _divide(1, power)


def _multiply_all(factors: Array) -> Rational:
    _check_bits(sum(map(_count_bits, factors)))
    return math.prod(factors)


def _to_indicators(truth_values: Array) -> Array:
    return np.asarray(truth_values).astype(np.int64).astype(object)


def _make_predicate(compare: Callable[..., Array]) -> Callable[..., Array]:
    return lambda left, right: _to_indicators(compare(left, right))


_PRIMITIVES: dict[str, Callable[..., Array]] = {
    "add": lambda *terms: reduce(np.add, terms),
    "negate": np.negative,
    "multiply": np.multiply,
    "divide": np.frompyfunc(_divide, 2, 1),
    "power": np.frompyfunc(_raise_to_power, 2, 1),
    "abs": np.abs,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.frompyfunc(math.floor, 1, 1),
    "ceil": np.frompyfunc(math.ceil, 1, 1),
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "not": lambda operand: _to_indicators(operand == 0),
    "and": lambda *operands: _to_indicators(reduce(np.logical_and, (operand != 0 for operand in operands))),
    "or": lambda *operands: _to_indicators(reduce(np.logical_or, (operand != 0 for operand in operands))),
    "where": lambda condition, then, otherwise: np.where(condition != 0, then, otherwise),
    **{symbol: _make_predicate(compare) for symbol, compare in COMPARISONS.items()},
}
_UFUNC_REDUCTIONS: dict[str, np.ufunc] = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_SEGMENT_REDUCTIONS: dict[str, Callable[[Array], Rational]] = {
    "prod": _multiply_all,
    "any": lambda items: int(any(items)),
    "all": lambda items: int(all(items)),
    "alldiff": lambda items: int(len(set(items)) == len(items)),
    "argmin": lambda items: int(np.argmin(items)),
    "argmax": lambda items: int(np.argmax(items)),
}


def is_rational_operation(node: Node) -> bool:
    """Return True if `compute_exactly` supports the operation of `node`."""
    match node:
        case Apply():
            return node.primitive in _PRIMITIVES
        case Reduce():
            return node.reduction in _UFUNC_REDUCTIONS or node.reduction in _SEGMENT_REDUCTIONS
        case Recurrence():
            return all(is_rational_operation(part) for part in sort_topologically([node.body.root]) if part.children)
    return isinstance(node, Take | Reshape | Join | MatMul | Lookup | Cumulative)


def compute_exactly(node: Node, arguments: list[Array]) -> Array:
    """Apply the operation of `node` to `arguments`. Raise `ArithmeticError` if the result is not rational."""
    if isinstance(node, Apply):
        return _PRIMITIVES[node.primitive](*arguments)
    if isinstance(node, Recurrence):
        return scan_exactly(node, arguments, _compute_step)
    if isinstance(node, MatMul):
        return _multiply_matrices(*arguments).reshape(*node.shape, -1)
    if isinstance(node, Cumulative):
        begin, duration, demand = np.broadcast_arrays(*(argument.swapaxes(-1, -2) for argument in arguments[:3]))
        return _to_indicators(find_peak_loads(begin, begin + duration, demand)[0] <= arguments[3])
    batch_size = max(argument.shape[-1] for argument in arguments)
    if isinstance(node, Lookup):
        return _look_up(arguments[0], arguments[1:], batch_size)
    flattened = [argument.reshape(math.prod(argument.shape[:-1]), argument.shape[-1]) for argument in arguments]
    match node:
        case Take():
            return flattened[0][node.index]
        case Reduce():
            return _reduce_segments(node.reduction, flattened[0], node.starts).reshape(*node.shape, batch_size)
    rows = np.concatenate([np.broadcast_to(argument, (len(argument), batch_size)) for argument in flattened])
    return rows.reshape(*node.shape, batch_size)


def _compute_step(name: str, source: Node, operands: Array) -> Array:
    """Apply one instruction of a recurrence, which came from the node `source`, to the rows of `operands`."""
    if isinstance(source, Reduce):
        result = _reduce_segments(source.reduction, operands, np.array([0, len(operands)]))[0]
    else:
        result = _PRIMITIVES[name](*operands)
    _check_bits(max(map(_count_bits, result)))
    return result


def _multiply_matrices(left: Array, right: Array) -> Array:
    left, right = left[None] if left.ndim == 2 else left, right[:, None] if right.ndim == 2 else right
    return np.moveaxis(np.moveaxis(left, -1, -3) @ np.moveaxis(right, -1, -3), -3, -1)


def _reduce_segments(reduction: str, items: Array, starts: Ints) -> Array:
    result = np.zeros((len(starts) - 1, items.shape[1]), object)
    if reduction in _UFUNC_REDUCTIONS:
        if (is_filled := np.diff(starts) > 0).any():
            result[is_filled] = _UFUNC_REDUCTIONS[reduction].reduceat(items, starts[:-1][is_filled], axis=0)
        return result
    is_filled_product = reduction == "prod" and items.size and np.diff(starts).all()
    if is_filled_product and max(map(_count_bits, set(items.flat))) * np.diff(starts).max() <= MAX_BITS:
        return np.multiply.reduceat(items, starts[:-1], axis=0)
    for row, (start, stop) in zip(result, pairwise(starts), strict=True):
        row[:] = [_SEGMENT_REDUCTIONS[reduction](column) for column in items[start:stop].T]
    return result


def _look_up(source: Array, indices: list[Array], batch_size: int) -> Array:
    for index, length in zip(indices, source.shape, strict=False):
        if not ((index >= 0) & (index < length) & (index % 1 == 0)).all():
            raise ArithmeticError(f"an index is not an integer in range({length})")
    source = np.broadcast_to(source, (*source.shape[:-1], batch_size))
    return source[*(index.astype(np.int64) for index in indices), np.arange(batch_size)]

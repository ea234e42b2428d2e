"""The scalar functions of the expression graph, with the semantics of `qdsl.model.evaluator`."""

import math

import numpy as np

from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.expression import records

_SNAP_TOLERANCE = 1e-13
"""Wider than the evaluator's, since running sums also drift."""
_MIN_VIOLATION = 1e-100


@helper
def snap_to_integer(value: float) -> float:
    nearest = np.rint(value)
    return nearest if abs(value - nearest) <= _SNAP_TOLERANCE * max(abs(value), 1.0) else value


@helper(inline=False)
def apply_function(function: int, x: float, parameter: float) -> float:
    """Return `function` of `x`, for the functions that `propagation` does not apply inline."""
    if function == records.CHECK_INDEX:
        return x if 0 <= x < parameter and x == np.floor(x) else np.nan
    if function == records.IS_NONZERO:
        return 1.0 if abs(x) > 0 else 0.0
    if function == records.IS_POSITIVE:
        return 1.0 if x > 0 else 0.0
    if function == records.IS_NONNEGATIVE:
        return 1.0 if x >= 0 else 0.0
    if function == records.ABS:
        return abs(x)
    if function == records.SQRT:
        return np.sqrt(x)
    if function == records.INTEGER_POWER:
        return _raise_to_integer(x + 0.0, int(parameter))
    if function == records.REAL_POWER:
        return (x + 0.0) ** parameter
    if function == records.EXP:
        return math.exp(x)
    if function == records.LOG:
        return np.log(x)
    if function == records.LOG1P:
        return np.log1p(x)
    if function == records.EXPM1:
        return math.expm1(x)
    if function == records.SIN:
        return math.sin(x)
    if function == records.COS:
        return math.cos(x)
    if function == records.TAN:
        return math.tan(x)
    if function == records.TANH:
        return math.tanh(x)
    if function == records.ATAN:
        return math.atan(x)
    if function == records.SIGMOID:
        return 1 / (1 + math.exp(-x))
    if function == records.LOG_SIGMOID:
        return min(x, 0.0) - np.log1p(math.exp(-abs(x)))
    if function == records.LGAMMA:
        return math.lgamma(x)
    if function == records.ERF:
        return math.erf(x)
    if function == records.FLOOR:
        return np.floor(snap_to_integer(x))
    if function == records.CEIL:
        return np.ceil(snap_to_integer(x))
    if function == records.SIGN:
        return np.sign(x)
    if function == records.FINITE_OR_ZERO:
        return x if math.isfinite(x) else 0.0
    excess = abs(x) if function == records.EQUALITY_VIOLATION else x
    if excess < 0 or (excess == 0 and function != records.STRICT_VIOLATION):
        return 0.0
    return excess + _MIN_VIOLATION if math.isfinite(excess) else 1.0


@helper
def _raise_to_integer(base: float, exponent: int) -> float:
    power, remaining = 1.0, abs(exponent)
    while remaining:
        power *= base if remaining & 1 else 1.0
        base, remaining = base * base, remaining >> 1
    return power if exponent >= 0 else 1 / power


@helper(inline=False)
def apply_binary_operation(operation: int, left: float, right: float, tolerance: float, offset: float) -> float:
    """Return `operation` of `left` and `right`.

    `COMPARE` gives their difference, or 0 where that is within `tolerance` times their magnitudes plus `offset`.
    """
    if operation == records.COMPARE:
        is_close = abs(left - right) <= tolerance * (abs(left) + abs(right) + offset) < np.inf
        has_fraction = left != np.rint(left) or right != np.rint(right)
        return 0.0 if left == right or (is_close and has_fraction) else left - right
    if operation == records.WEIGHTED:
        is_dropped = (left == 0 and math.isinf(right)) or (right == 0 and math.isinf(left))
        return 0.0 if is_dropped else left * right
    if operation == records.POWER:
        return (left + 0.0) ** right
    left = snap_to_integer(left)
    return np.floor_divide(left, right) if operation == records.FLOOR_DIVIDE else np.remainder(left, right)

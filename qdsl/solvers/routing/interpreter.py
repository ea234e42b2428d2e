"""The interpreter of a `RouteProgram`."""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.problem.route_program import ROUTE_ADDRESS, Opcode
from qdsl.solvers.jit.compile import helper

_ROUNDING_TOLERANCE, _FEASIBILITY_TOLERANCE = 2e-13, 1e-9
"""Relative tolerances for fractional operands, as in the model's evaluator."""


class Routes(NamedTuple):
    """The routes of one thread, with the values that were last computed for them."""

    nodes: Array  # (routes, n + 2): the depot, the items, and the depot again
    lengths: Array  # (routes,): the number of items
    route_of: Array  # (n,): -1 for a removed item
    position_of: Array  # (n,): the index in `nodes`
    values: Floats  # (routes + 1, columns): the last row is for the terms that read several routes
    code: Array
    memory: Floats


@helper(inline=False)
def run_program(routes: Routes, entry: int, route: int) -> int:
    """Run the code from `entry`, which writes to `routes.values[route]`. Return the number of instructions run."""
    code, memory = routes.code, routes.memory
    memory[ROUTE_ADDRESS] = route
    counter, step_count = np.uint32(entry), 0
    while True:
        opcode, target, b, c = code[counter, 0], code[counter, 1], code[counter, 3], code[counter, 4]
        x = memory[code[counter, 2]]
        counter, step_count = np.uint32(counter + 1), step_count + 1
        if opcode == Opcode.RETURN.value:
            return step_count
        if opcode == Opcode.COPY.value:
            memory[target] = x
        elif opcode == Opcode.LOOP.value:
            memory[target] = 0.0
            counter = counter if x > 0 else b
        elif opcode == Opcode.NEXT.value:
            memory[target] += 1.0
            counter = b if memory[target] < x else counter
        elif opcode == Opcode.INDEX.value:
            memory[target] = x * c + memory[b] if _is_index(memory[b], c) and x == np.floor(x) else np.nan
        elif opcode == Opcode.LOAD.value:
            memory[target] = memory[b + np.uint32(x)] if _is_index(x, c) else np.nan
        elif opcode == Opcode.STORE.value:
            memory[target + np.uint32(memory[b])] = x
        elif opcode == Opcode.OUTPUT.value:
            routes.values[route, b] = x
        elif opcode == Opcode.CACHED.value:
            memory[target] = routes.values[np.uint32(x), b] if _is_index(x, len(routes.lengths)) else np.nan
        elif opcode == Opcode.ITEM.value:
            is_valid = _is_index(x, len(routes.lengths)) and _is_index(memory[b], routes.lengths[np.uint32(x)])
            memory[target] = routes.nodes[np.uint32(x), np.uint32(memory[b] + 1)] if is_valid else np.nan
        elif opcode == Opcode.LENGTH.value:
            memory[target] = routes.lengths[np.uint32(x)] if _is_index(x, len(routes.lengths)) else np.nan
        elif opcode == Opcode.CONTAINS.value:
            is_valid = _is_index(memory[b], len(routes.route_of))
            memory[target] = 1.0 if is_valid and routes.route_of[np.uint32(memory[b])] == x else 0.0
        elif opcode == Opcode.ROUTE_OF.value:
            memory[target] = routes.route_of[np.uint32(x)] if _is_index(x, len(routes.route_of)) else -1
        elif opcode == Opcode.POSITION_OF.value:
            memory[target] = routes.position_of[np.uint32(x)] - 1.0 if _is_index(x, len(routes.route_of)) else np.nan
        elif opcode == Opcode.WHERE.value:
            memory[target] = memory[b] if abs(x) > 0 else memory[c]
        else:
            memory[target] = _apply_arithmetic(opcode, x, memory[b])


@helper
def _is_index(value: float, size: int) -> bool:
    return (value >= 0) & (value < size) & (value == np.floor(value))


@helper
def _snap_operand(x: float, y: float, tolerance: float) -> float:
    """Return `y` if `x` equals it up to the relative `tolerance`, and otherwise `x`. Integers are exact."""
    is_close = abs(x - y) <= tolerance * min(abs(x), abs(y))
    return y if is_close & ((x != np.floor(x)) | (y != np.floor(y))) else x


@helper
def _apply_arithmetic(opcode: int, x: float, y: float) -> float:
    if opcode == Opcode.ADD.value:
        return x + y
    if opcode == Opcode.SUBTRACT.value:
        return x - y
    if opcode == Opcode.MULTIPLY.value:
        return x * y
    if opcode == Opcode.SCALE.value:
        return x * y if x != 0 else 0.0
    if opcode == Opcode.DIVIDE.value:
        return x / (y + 0.0)
    if opcode == Opcode.MIN.value:
        return x if (x < y) | math.isnan(x) else y
    if opcode == Opcode.MAX.value:
        return x if (x > y) | math.isnan(x) else y
    if opcode == Opcode.EQUAL.value:
        return 1.0 if _snap_operand(x, y, _ROUNDING_TOLERANCE) == y else 0.0
    if opcode == Opcode.UNEQUAL.value:
        return 1.0 if abs(_snap_operand(x, y, _ROUNDING_TOLERANCE) - y) > 0 else 0.0
    if opcode == Opcode.LESS.value:
        return 1.0 if _snap_operand(x, y, _ROUNDING_TOLERANCE) < y else 0.0
    if opcode == Opcode.LESS_EQUAL.value:
        return 1.0 if _snap_operand(x, y, _ROUNDING_TOLERANCE) <= y else 0.0
    if opcode == Opcode.EXCESS.value:
        return 0.0 if _snap_operand(x, y, _FEASIBILITY_TOLERANCE) <= y else x - y if x - y < np.inf else 1.0
    if opcode == Opcode.AND.value:
        return 1.0 if (abs(x) > 0) & (abs(y) > 0) else 0.0
    if opcode == Opcode.OR.value:
        return 1.0 if (abs(x) > 0) | (abs(y) > 0) else 0.0
    if opcode == Opcode.NOT.value:
        return 1.0 if not abs(x) > 0 else 0.0
    if opcode == Opcode.IS_FINITE.value:
        return 1.0 if abs(x) < np.inf else 0.0
    if opcode == Opcode.ABS.value:
        return abs(x)
    return _apply_function(opcode, x, y)


@helper(inline=False)
def _apply_function(opcode: int, x: float, y: float) -> float:
    if opcode == Opcode.FLOOR.value:
        return np.floor(_snap_operand(x, np.rint(x), 4e-16))
    if opcode == Opcode.CEIL.value:
        return np.ceil(_snap_operand(x, np.rint(x), 4e-16))
    if opcode == Opcode.FLOOR_DIVIDE.value:
        return np.floor_divide(x, y)
    if opcode == Opcode.REMAINDER.value:
        return np.remainder(x, y)
    if opcode == Opcode.POWER.value:
        return x**y
    if opcode == Opcode.SQRT.value:
        return math.sqrt(x)
    if opcode == Opcode.EXP.value:
        return math.exp(x)
    if opcode == Opcode.LOG.value:
        return math.log(x)
    if opcode == Opcode.LOG1P.value:
        return math.log1p(x)
    if opcode == Opcode.SIN.value:
        return math.sin(x)
    if opcode == Opcode.COS.value:
        return math.cos(x)
    if opcode == Opcode.TAN.value:
        return math.tan(x)
    if opcode == Opcode.TANH.value:
        return math.tanh(x)
    if opcode == Opcode.ATAN.value:
        return math.atan(x)
    if opcode == Opcode.SIGMOID.value:
        return 1 / (1 + math.exp(-x))
    if opcode == Opcode.LGAMMA.value:
        return math.lgamma(x)
    return math.erf(x)

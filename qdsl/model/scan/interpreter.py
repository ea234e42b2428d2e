"""The float64 interpreter of tapes. Short tapes run as Python, which spares loading Numba."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.model.graph import Apply, Constant, Node, Recurrence, Reduce
from qdsl.model.scan.tape import build_partial_tape, get_tape

_MAX_INTERPRETED_INSTRUCTIONS = 1000
_MAX_INTERPRETED_PARTIAL_INSTRUCTIONS = 20_000

_OPERATIONS = (
    *("copy", "add", "multiply", "min", "max", "and", "or", "logsumexp", "where", "lookup"),
    *("==", "!=", "<", "<=", ">", ">=", "divide", "power", "floor_divide", "remainder", "floor", "ceil"),
    *("negate", "abs", "not", "exp", "log", "log1p", "sqrt", "tanh", "sigmoid", "sin", "cos"),
)
COPY, ADD, MULTIPLY, MIN, MAX, AND, OR, LOGSUMEXP, WHERE, LOOKUP = range(10)
EQUAL, UNEQUAL, LESS, AT_MOST, GREATER, AT_LEAST, DIVIDE, POWER, FLOOR_DIVIDE, REMAINDER, FLOOR, CEIL = range(10, 22)
NEGATE, ABS, NOT, EXP, LOG, LOG1P, SQRT, TANH, SIGMOID, SIN, COS, OTHER = range(22, 34)


def run_tape(
    opcodes: Ints,
    step_indices: Ints,
    targets: Ints,
    starts: Ints,
    operands: Ints,
    cells: Floats,
    magnitudes: Floats,
    tolerance: float,
    snap_tolerance: float,
    first_instruction: int,
) -> int:
    """Run from `first_instruction`, and return the index of the next instruction with the opcode OTHER, or the end.

    `magnitudes` holds the total magnitude of the terms of each cell, which scales the two tolerances.
    """
    for instruction in range(first_instruction, len(targets)):
        opcode, start, stop = opcodes[step_indices[instruction]], starts[instruction], starts[instruction + 1]
        magnitude = 0.0
        if opcode == ADD:
            value = 0.0
            for k in range(start, stop):
                value += cells[operands[k]]
                magnitude += magnitudes[operands[k]]
        elif opcode == MULTIPLY:
            value = 1.0
            for k in range(start, stop):
                value *= cells[operands[k]]
        elif opcode in (AND, OR):
            count = 0
            for k in range(start, stop):
                count += abs(cells[operands[k]]) > 0
            value = 1.0 if (count == stop - start if opcode == AND else count > 0) else 0.0
        elif opcode in (MIN, MAX, LOGSUMEXP):
            value = cells[operands[start]]
            for k in range(start + 1, stop):
                y = cells[operands[k]]
                if opcode == LOGSUMEXP:
                    value = np.logaddexp(value, y)
                elif np.isnan(y) or (y < value if opcode == MIN else y > value):
                    value = y
        elif opcode == LOOKUP:
            index = 0
            for k in range(start + 1, stop, 2):
                y = cells[operands[k + 1]]
                is_valid = index >= 0 and 0 <= y < operands[k] and y == np.floor(y)
                index = index * operands[k] + int(y) if is_valid else -1
            value = cells[operands[start] + index] if index >= 0 else np.nan
        elif opcode == OTHER:
            return instruction
        else:
            x, y = cells[operands[start]], cells[operands[stop - 1]]
            if FLOOR_DIVIDE <= opcode <= CEIL and abs(x - np.rint(x)) <= snap_tolerance * magnitudes[operands[start]]:
                x = np.rint(x)
            if opcode == COPY:
                value = x
            elif opcode == WHERE:
                value = cells[operands[start + 1]] if abs(x) > 0 else y
            elif opcode <= AT_LEAST:
                error = tolerance * (magnitudes[operands[start]] + magnitudes[operands[stop - 1]])
                is_equal = x == y or (abs(x - y) <= error < np.inf and (x != np.rint(x) or y != np.rint(y)))
                if is_equal:
                    value = 1.0 if opcode in (EQUAL, AT_MOST, AT_LEAST) else 0.0
                elif x < y:
                    value = 1.0 if opcode in (UNEQUAL, LESS, AT_MOST) else 0.0
                else:
                    value = 1.0 if x > y and opcode in (UNEQUAL, GREATER, AT_LEAST) else 0.0
            elif opcode == DIVIDE:
                value = x / (y + 0.0)
            elif opcode == POWER:
                value = x * x if y == 2 else (x + 0.0) ** y
            elif opcode == FLOOR_DIVIDE:
                value = np.floor_divide(x, y)
            elif opcode == REMAINDER:
                value = np.remainder(x, y)
            elif opcode == FLOOR:
                value = np.floor(x)
            elif opcode == CEIL:
                value = np.ceil(x)
            elif opcode in (NEGATE, ABS):
                value, magnitude = -x if opcode == NEGATE else abs(x), magnitudes[operands[start]]
            elif opcode == NOT:
                value = 0.0 if abs(x) > 0 else 1.0
            elif opcode == EXP:
                value = np.exp(x)
            elif opcode == LOG:
                value = np.log(x)
            elif opcode == LOG1P:
                value = np.log1p(x)
            elif opcode == SQRT:
                value = np.sqrt(x)
            elif opcode == TANH:
                value = np.tanh(x)
            elif opcode == SIGMOID:
                value = np.exp(min(x, 0.0)) / (1 + np.exp(-abs(x)))
            else:
                value = np.sin(x) if opcode == SIN else np.cos(x)
        cells[targets[instruction]] = value
        magnitudes[targets[instruction]] = max(magnitude, abs(value))
    return len(targets)


@cache
def _compile_interpreter() -> Any:
    from qdsl.solvers.jit.compile import kernel

    return kernel(run_tape)


def scan_floats(
    node: Recurrence, arguments: list[Array], evaluate: Callable[[Node], Array], tolerances: tuple[float, float]
) -> tuple[Floats, Floats, Floats]:
    """Return the elements of `node`, the scale of their rounding errors, and all intermediate values.

    `evaluate` computes the operations that have no opcode.
    """
    body, max_interpreted = node.body, _MAX_INTERPRETED_INSTRUCTIONS
    if (masked := body.masking_node) and node.size > _MAX_INTERPRETED_INSTRUCTIONS:
        # Most elements of a partition's lists are padding, so a tape for this point alone is much shorter.
        mask = next(value for leaf, value in zip(body.inputs, arguments, strict=True) if leaf is masked.arguments[0])
        tape = build_partial_tape(body, np.broadcast_to(mask != 0, masked.shape).ravel())
        max_interpreted = _MAX_INTERPRETED_PARTIAL_INSTRUCTIONS
    else:
        tape = get_tape(body)
    leaves = [*arguments, *(leaf.value for leaf in tape.leaves if isinstance(leaf, Constant))]
    cells = np.concatenate([*map(np.ravel, leaves), np.zeros(tape.cell_count - tape.state_start)], dtype=float)
    magnitudes = np.abs(cells)
    opcodes = np.array([_OPERATIONS.index(name) if name in _OPERATIONS else OTHER for name, _ in tape.steps])
    run = run_tape if len(tape.targets) <= max_interpreted else _compile_interpreter()
    arrays = (opcodes, tape.step_indices, tape.targets, tape.starts, tape.operands, cells, magnitudes)
    instruction = -1
    while (instruction := run(*arrays, *tolerances, instruction + 1)) < len(tape.targets):
        name, source = tape.steps[tape.step_indices[instruction]]
        values = cells[tape.operands[tape.starts[instruction] : tape.starts[instruction + 1]]]
        if isinstance(source, Reduce):
            scalar: Node = Reduce((), None, (Constant(values.shape, None, values),), name, np.array([0, len(values)]))
        else:
            scalar = Apply((), None, tuple(Constant((), None, np.array(value)) for value in values), name)
        cells[tape.targets[instruction]] = evaluate(scalar)
        magnitudes[tape.targets[instruction]] = abs(cells[tape.targets[instruction]])
    elements = cells[tape.state_start : tape.state_start + node.size].copy()
    return elements, np.fmax.accumulate(magnitudes[tape.root_cells]), cells

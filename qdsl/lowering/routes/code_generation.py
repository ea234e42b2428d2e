"""Translation of expressions to a `RouteProgram`. Each is computed once, outside any loop where it is invariant."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.lowering.routes.expressions import COMBINERS, IDENTITIES, ONE, VARIABLES, ZERO, Expression, make_constant
from qdsl.problem.route_program import ROUTE_ADDRESS, VARIABLE_ADDRESS, Opcode, RouteProgram

_OPCODES = {opcode.name.lower(): opcode for opcode in Opcode}
_OPCODES |= {"==": Opcode.EQUAL, "!=": Opcode.UNEQUAL, "<": Opcode.LESS, "<=": Opcode.LESS_EQUAL}

type _Instruction = tuple[int, int, int, int, int]


def has_instruction(primitive: str) -> bool:
    return primitive in _OPCODES or primitive in ("negate", ">", ">=")


@dataclass
class _Block:
    """The body of the loop over `index`. Jump targets in `code` are relative to the jump."""

    index: Expression
    addresses: dict[Expression, int]
    code: list[_Instruction] = field(default_factory=list)


def generate_program(
    route: Expression,
    variable_count: int,
    route_outputs: Mapping[int, Expression],
    shared_outputs: Mapping[int, Expression],
) -> RouteProgram:
    """Return a program that writes each output to the column that is its key. `route` is the current route's symbol."""
    generator = _Generator(variable_count)
    route_code, shared_code = (generator.generate_entry(route, each) for each in (route_outputs, shared_outputs))
    code = np.array(route_code + shared_code, np.int64)
    jumps = np.flatnonzero(np.isin(code[:, 0], (Opcode.LOOP, Opcode.NEXT)))
    code[jumps, 3] += jumps
    return RouteProgram(code.astype(np.uint32), np.concatenate(generator.memory), len(route_code))


class _Generator:
    def __init__(self, variable_count: int) -> None:
        self.memory: list[Floats] = [np.zeros(VARIABLE_ADDRESS + variable_count)]
        self._memory_size, self._variable_count = len(self.memory[0]), variable_count
        self._data_addresses: dict[object, int] = {}
        self._scan_addresses: dict[object, int] = {}
        self._blocks: list[_Block] = []

    def generate_entry(self, route: Expression, outputs: Mapping[int, Expression]) -> list[_Instruction]:
        root = _Block(route, {route: ROUTE_ADDRESS, VARIABLES: ROUTE_ADDRESS})
        self._blocks = [root]
        for column, expression in outputs.items():
            address = self._generate(expression)
            root.code.append((Opcode.OUTPUT, 0, address, column, 0))
        return [*root.code, (Opcode.RETURN, 0, 0, 0, 0)]

    def _allocate(self, values: Floats) -> int:
        self.memory.append(values.ravel())
        self._memory_size += values.size
        return self._memory_size - values.size

    def _allocate_data(self, key: object, values: Floats) -> int:
        if key not in self._data_addresses:
            self._data_addresses[key] = self._allocate(values)
        return self._data_addresses[key]

    def _emit(self, block: _Block, opcode: Opcode, a: int, b: int = 0, c: int = 0) -> int:
        target = self._allocate(np.zeros(1))
        block.code.append((opcode, target, a, b, c))
        return target

    def _generate(self, expression: Expression) -> int:
        """Return the address of the value of `expression`, emitting its code unless it has been."""
        if expression.is_constant:
            return self._allocate_data(expression, np.array([expression.data]))
        depth = max((k for k, block in enumerate(self._blocks) if block.index in expression.symbols), default=0)
        block = self._blocks[depth]
        if expression not in block.addresses:
            inner_blocks = self._blocks[depth + 1 :]
            del self._blocks[depth + 1 :]
            block.addresses[expression] = self._generate_operation(block, expression)
            self._blocks += inner_blocks
        return block.addresses[expression]

    def _generate_operation(self, block: _Block, expression: Expression) -> int:
        operation = expression.operation
        if operation == "linear":
            return self._generate_sum(block, expression)
        if operation in ("reduce", "scan"):
            return self._generate_loop(block, expression)
        a, *others = map(self._generate, expression.arguments)
        match operation:
            case "lookup":
                values = expression.data.values
                for index, extent in zip(others, values.shape[1:], strict=True):
                    a = self._emit(block, Opcode.INDEX, a, index, extent)
                return self._emit(
                    block, Opcode.LOAD, a, self._allocate_data(repr(expression.data), values), values.size
                )
            case "variable":
                return self._emit(block, Opcode.LOAD, a, VARIABLE_ADDRESS, self._variable_count)
            case "element":
                return self._emit(block, Opcode.LOAD, others[0], a, _get_extent(expression.arguments[0].arguments[0]))
            case "previous":
                extent = _get_extent(expression.arguments[0])
                return self._emit(block, Opcode.LOAD, others[0], self._scan_addresses[expression.data], extent)
            case "cached":
                return self._emit(block, Opcode.CACHED, a, expression.data)
            case "contains":
                return self._emit(block, Opcode.CONTAINS, a, others[0])
            case "position":
                return self._emit(block, Opcode.POSITION_OF, others[0])
            case "multiply":
                for coefficient, pair in zip(expression.arguments, ((a, others[0]), (others[0], a)), strict=True):
                    if coefficient.operation == "lookup" and not coefficient.routes:
                        return self._emit(block, Opcode.SCALE, *pair)
            case "and" | "or":
                for other in others:
                    a = self._emit(block, _OPCODES[operation], a, other)
                return a
        return self._emit(block, _OPCODES[operation], a, *others)

    def _generate_sum(self, block: _Block, expression: Expression) -> int:
        total = None
        for term, scale in sorted(expression.list_summands(), key=lambda summand: summand[1] == -1):
            address = self._generate(make_constant(scale) if term == ONE else term)
            if term != ONE and abs(scale) != 1:
                address = self._emit(block, Opcode.MULTIPLY, address, self._generate(make_constant(scale)))
            if term != ONE and scale == -1:
                total = self._emit(block, Opcode.SUBTRACT, self._generate(ZERO) if total is None else total, address)
            else:
                total = address if total is None else self._emit(block, Opcode.ADD, total, address)
        assert total is not None
        return total

    def _generate_loop(self, block: _Block, loop: Expression) -> int:
        """Return the address of a reduction's result, or of a scan's array."""
        index, count, body = loop.arguments
        count_address, counter = self._generate(count), self._allocate(np.zeros(1))
        if loop.operation == "scan":
            result = self._scan_addresses[loop.data] = self._allocate(np.zeros(_get_extent(index)))
        else:
            result = self._emit(block, Opcode.COPY, self._generate(make_constant(IDENTITIES[loop.data])))
        inner = _Block(index, {index: counter})
        self._blocks.append(inner)
        value = self._generate(body)
        self._blocks.pop()
        if loop.operation == "scan":
            inner.code.append((Opcode.STORE, result, value, counter, 0))
        else:
            inner.code.append((_OPCODES[COMBINERS[loop.data]], result, result, value, 0))
        block.code += [
            (Opcode.LOOP, counter, count_address, len(inner.code) + 2, 0),
            *inner.code,
            (Opcode.NEXT, counter, count_address, -len(inner.code), 0),
        ]
        return result


def _get_extent(index: Expression) -> int:
    return int(index.bounds.upper) + 1

"""The constraints of a program one by one, numbered consecutively over its statements, blocks and elements."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model import build
from qdsl.model.fixing import FixingStatement
from qdsl.model.program import ExpressionBlock, Program
from qdsl.model.scope import format_index


@dataclass(frozen=True)
class ConflictMember:
    label: str | None
    index: tuple[object, ...]
    """The values of the statement's loop names, then the element's index in an array."""
    line: int
    location: str
    """The same as `index`, with the loop names."""
    data: tuple[str, ...]
    """The data values and table rows that the constraint reads."""


class ConstraintElements:
    def __init__(self, program: Program, lowered: LoweredModel) -> None:
        self.program = program
        fixings = [each for each in program.statements if isinstance(each, FixingStatement)]
        constraints = (each for each in program.statements if not each.sign and not isinstance(each, FixingStatement))
        self._blocks = [(each, block) for each in constraints for block in each.blocks]
        self._starts = compute_offsets(np.array([block.node.size for _, block in self._blocks], np.int64))
        # An infinite cost forbids an entry, so such an objective is a part of every subset, like the domains.
        sources = {factors.source for factors in lowered.problem.factors if factors.is_hard}
        self._background = (
            *(each for k, each in enumerate(program.statements) if each.sign and k in sources),
            *fixings,
        )

    def __len__(self) -> int:
        return int(self._starts[-1])

    def select_program(self, ids: Ints) -> Program:
        """Return the feasibility problem of the constraints `ids`, which are sorted."""

        def select_elements(block: ExpressionBlock, start: int) -> ExpressionBlock:
            indices = ids[slice(*np.searchsorted(ids, [start, start + block.node.size]))] - start
            return ExpressionBlock(build.take(block.node, indices), None, None)

        return self._map_blocks(select_elements)

    def weigh_program(self, weights: Floats) -> Program:
        """Return the feasibility problem of all constraints, with a penalty weight for each."""
        return self._map_blocks(
            lambda block, start: replace(block, weight=weights[start:][: block.node.size].reshape(block.node.shape))
        )

    def describe_element(self, element_id: int) -> ConflictMember:
        position = int(np.searchsorted(self._starts, element_id, "right")) - 1
        (statement, block), flat_index = self._blocks[position], element_id - int(self._starts[position])
        label, span = statement.get_origin(flat_index)
        loops, index = block.locate_element(flat_index)
        parts = [f"{name} = {value}" for name, value in loops.items()] + [format_index(index)] * bool(index)
        data = block.describe_data(block.node.shape, flat_index) if block.describe_data and not statement.batch else []
        return ConflictMember(label, (*loops.values(), *index), span.line, ", ".join(parts), tuple(data))

    def _map_blocks(self, function: Callable[[ExpressionBlock, int], ExpressionBlock]) -> Program:
        blocks = (function(block, int(start)) for (_, block), start in zip(self._blocks, self._starts, strict=False))
        statements = (
            replace(statement, blocks=(block,), batch=())
            for (statement, _), block in zip(self._blocks, blocks, strict=True)
            if block.node.size
        )
        return replace(self.program, statements=(*self._background, *statements))

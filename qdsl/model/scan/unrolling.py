"""A recurrence as a graph of ordinary nodes, with one group of nodes for each set of independent elements."""

import itertools
from weakref import WeakKeyDictionary

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, concatenate_ranges, group_equal_rows
from qdsl.model import build
from qdsl.model.graph import Apply, Constant, Lookup, Node, Recurrence, RecurrenceBody, Reduce
from qdsl.model.scan.tape import Tape, get_tape

_UNROLLED: WeakKeyDictionary[RecurrenceBody, tuple[tuple[Node, ...], Node]] = WeakKeyDictionary()
"""The last result for each body, with its arguments."""


def unroll_recurrence(node: Recurrence) -> Node:
    """Return a graph without `node` that has its value. Its depth grows with the length of the recurrence."""
    if node.body not in _UNROLLED or _UNROLLED[node.body][0] != node.arguments:
        _UNROLLED[node.body] = node.arguments, _Unroller(node).build_graph()
    return _UNROLLED[node.body][1]


def _compute_depths(tape: Tape) -> Ints:
    """Return the number of elements on the longest chain that ends at each instruction."""
    depths, operands = [0] * tape.cell_count, tape.operands.tolist()
    ranges = itertools.pairwise(tape.starts.tolist())
    for step_index, target, (start, stop) in zip(
        tape.step_indices.tolist(), tape.targets.tolist(), ranges, strict=True
    ):
        name = tape.steps[step_index][0]
        cells = operands[start + 2 : stop : 2] if name == "lookup" else operands[start:stop]
        depths[target] = max([depths[cell] for cell in cells], default=0) + (name == "copy")
    return np.array(depths)[tape.targets]


class _Unroller:
    def __init__(self, node: Recurrence) -> None:
        self.node, self.tape = node, get_tape(node.body)
        self.pieces = [*node.arguments, *(leaf for leaf in self.tape.leaves if isinstance(leaf, Constant))]
        sizes = np.array([piece.size for piece in self.pieces], np.int64)
        self.piece_indices, self.offsets = np.zeros((2, self.tape.cell_count), np.int64)
        """Each cell is the element `offsets[cell]` of `pieces[piece_indices[cell]]`."""
        self.piece_indices[: sizes.sum()] = np.repeat(np.arange(len(sizes)), sizes)
        self.offsets[: sizes.sum()] = concatenate_ranges(0, sizes)

    def build_graph(self) -> Node:
        tape = self.tape
        for group in group_equal_rows(_compute_depths(tape) * len(tape.steps) + tape.step_indices):
            (name, source), targets = tape.steps[tape.step_indices[group[0]]], tape.targets[group]
            counts = tape.starts[group + 1] - tape.starts[group]
            operands = tape.operands[concatenate_ranges(tape.starts[group], counts)]
            if name == "copy":
                self.piece_indices[targets], self.offsets[targets] = (
                    self.piece_indices[operands],
                    self.offsets[operands],
                )
            else:
                piece = self._build_step(name, source, operands, counts)
                self.piece_indices[targets], self.offsets[targets] = len(self.pieces), np.arange(len(group))
                self.pieces.append(piece)
        return self._gather_cells(tape.state_start + np.arange(self.node.size))

    def _build_step(self, name: str, source: Node, operands: Ints, counts: Ints) -> Node:
        if isinstance(source, Reduce) or (name == "add" and not isinstance(source, Apply)):
            reduction = source.reduction if isinstance(source, Reduce) else "sum"
            items = self._gather_cells(operands)
            return build.reduce(reduction, items, compute_offsets(counts), counts.shape, source.span)
        columns = operands.reshape(len(counts), -1).T
        if isinstance(source, Lookup):
            array = self.pieces[self.piece_indices[columns[0, 0]]]
            return build.lookup(array, [self._gather_cells(column) for column in columns[2::2]], source.span)
        return build.apply(name, *map(self._gather_cells, columns), span=source.span)

    def _gather_cells(self, cells: Ints) -> Node:
        if not len(groups := group_equal_rows(self.piece_indices[cells])):
            return build.make_constant(np.zeros(0, np.int64))
        parts = [build.take(self.pieces[self.piece_indices[cells[g[0]]]], self.offsets[cells[g]]) for g in groups]
        return parts[0] if len(parts) == 1 else build.take(build.join(parts), np.argsort(np.concatenate(groups)))

"""The body of a recurrence as scalar operations in dependency order. It is built with array operations only."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints, compute_offsets, concatenate_ranges
from qdsl.model.graph import (
    Apply,
    Constant,
    Join,
    Lookup,
    MatMul,
    Node,
    RecurrenceBody,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)

_REDUCTION_OPERATIONS = {"sum": "add", "prod": "multiply", "any": "or", "all": "and"}


@dataclass(frozen=True, eq=False)
class Tape:
    """Instruction k applies `steps[step_indices[k]]` to the cells `operands[starts[k] : starts[k + 1]]`.

    The cells begin with the elements of `leaves`, then those of the recurrence.
    """

    leaves: tuple[Node, ...]
    """The constants and inputs of the body."""
    state_start: int
    cell_count: int
    root_cells: Ints
    steps: tuple[tuple[str, Node], ...]
    """The name of each operation and the node that it came from. The first is "copy", which stores an element."""
    step_indices: Ints
    targets: Ints
    starts: Ints
    operands: Ints
    """For "lookup": the cell of the array's first element, then each axis's length and the cell of its index."""


_TAPES: WeakKeyDictionary[RecurrenceBody, Tape] = WeakKeyDictionary()


def get_tape(body: RecurrenceBody) -> Tape:
    if body not in _TAPES:
        _TAPES[body] = _TapeBuilder(body).build_tape()
    return _TAPES[body]


def build_partial_tape(body: RecurrenceBody, is_active: Bools) -> Tape:
    """Return a tape that computes only the elements in `is_active`; the others keep the value 0."""
    return _TapeBuilder(body, is_active).build_tape()


def _find_needed_elements(nodes: list[Node], is_active: Bools) -> dict[Node, Bools]:
    """Return a superset of the flat elements of each of the sorted `nodes` that the last one's active elements read."""
    needed = {node: np.zeros(node.size, bool) for node in nodes} | {nodes[-1]: is_active}
    for node in reversed(nodes):
        start, is_needed = 0, needed[node]
        for child in node.children:
            if isinstance(node, Take):
                needed[child][node.index.ravel()[is_needed]] = True
            elif isinstance(node, Join | Reshape):
                needed[child] |= is_needed[start : start + child.size]
                start += child.size
            elif isinstance(node, Apply | Lookup) and child.shape == node.shape:
                needed[child] |= is_needed
            else:
                needed[child][:] = True
    return needed


class _TapeBuilder:
    def __init__(self, body: RecurrenceBody, is_active: Bools | None = None) -> None:
        self.body, self.nodes = body, sort_topologically([body.root])
        self.needed = {} if is_active is None else _find_needed_elements(self.nodes, is_active)
        self.leaves = (*body.inputs, *(node for node in self.nodes if isinstance(node, Constant)))
        self.cells: dict[Node, Ints] = {}
        self.cell_count = 0
        for leaf in (*self.leaves, body.state):
            self.cells[leaf] = self.cell_count + np.arange(leaf.size).reshape(leaf.shape)
            self.cell_count += leaf.size
        self.state_start = self.cell_count - body.state.size
        self.levels = np.concatenate([np.full(self.state_start, -1), np.arange(body.state.size)])
        """The last element of the recurrence that each cell depends on."""
        self.steps: list[tuple[str, Node]] = []
        self.operands: list[Ints] = []
        self.counts: list[Ints] = []

    def build_tape(self) -> Tape:
        for node in self.nodes:
            if node not in self.cells:
                self.cells[node] = self._add_node(node).reshape(node.shape)
        size = self.body.state.size
        counts = np.concatenate([np.ones(size, np.int64), *self.counts])
        operands = np.concatenate([self.cells[self.body.root], *self.operands])
        step_indices = np.repeat(np.arange(len(self.steps) + 1), [size, *map(len, self.counts)])
        order = np.argsort(self.levels[self.state_start :], kind="stable")
        if self.needed:
            order = order[np.append(self.needed[self.body.root], np.ones(len(order) - size, bool))[order]]
        return Tape(
            self.leaves,
            self.state_start,
            self.cell_count,
            self.cells[self.body.root],
            (("copy", self.body.root), *self.steps),
            step_indices[order],
            self.state_start + order,
            compute_offsets(counts[order]),
            operands[concatenate_ranges(compute_offsets(counts)[order], counts[order])],
        )

    def _add_node(self, node: Node) -> Ints:
        """Return the cells of the elements of `node`."""
        arguments = [self.cells[child] for child in node.children]
        match node:
            case Take():
                return arguments[0].ravel()[node.index]
            case Reshape():
                return arguments[0]
            case Join():
                return np.concatenate([argument.ravel() for argument in arguments])
            case Apply():
                return self._add_elementwise(node.primitive, node, arguments)
            case Reduce():
                name = _REDUCTION_OPERATIONS.get(node.reduction, node.reduction)
                return self._add_step(name, node, arguments[0].ravel(), np.diff(node.starts))
            case MatMul():
                left, right = np.atleast_2d(arguments[0]), arguments[1]
                right = right[:, None] if right.ndim == 1 else right
                products = self._add_elementwise("multiply", node, [left[..., None, :], right.mT[..., None, :, :]])
                return self._add_step("add", node, products, np.full(node.size, left.shape[-1]))
        assert isinstance(node, Lookup)
        columns: list[Array] = [arguments[0].ravel()[0]]
        for length, index in zip(arguments[0].shape, arguments[1:], strict=True):
            columns += [np.array(length), index]
        levels = np.max(np.broadcast_arrays(*(self.levels[index] for index in arguments[1:])), axis=0)
        return self._add_elementwise("lookup", node, columns, levels.ravel())

    def _add_elementwise(self, name: str, node: Node, columns: list[Ints], levels: Ints | None = None) -> Ints:
        columns = list(np.broadcast_arrays(*columns))
        cells = np.zeros(columns[0].size, np.int64)
        selected = self.needed[node] if self.needed and not isinstance(node, MatMul) else slice(None)
        operands = np.stack([column.ravel()[selected] for column in columns], axis=-1)
        counts, levels = np.full(len(operands), len(columns)), None if levels is None else levels[selected]
        cells[selected] = self._add_step(name, node, operands.ravel(), counts, levels)
        return cells

    def _add_step(self, name: str, node: Node, operands: Ints, counts: Ints, levels: Ints | None = None) -> Ints:
        if levels is None:
            levels = np.full(len(counts), -1)
            if len(operands):
                levels[counts > 0] = np.maximum.reduceat(
                    self.levels[operands], compute_offsets(counts)[:-1][counts > 0]
                )
        self.levels = np.concatenate([self.levels, levels])
        self.steps.append((name, node))
        self.operands.append(operands)
        self.counts.append(counts)
        self.cell_count += len(counts)
        return np.arange(self.cell_count - len(counts), self.cell_count)

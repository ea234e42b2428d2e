"""Arrays whose elements each depend on one slot of a partition, or on one slot for each length of one list."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints, Shape
from qdsl.errors import Span
from qdsl.model import build
from qdsl.model.graph import Apply, Constant, Join, ListLengths, Lookup, Node, Read, Reshape, Take


@dataclass(frozen=True)
class SlotFunction:
    """In case c, an element is `table[element][c][read.flat[slots[element][c]]]`; the slot of a constant is -1.

    There is either one case, or one for each length of the list `lists[element]`, which is -1 if the cases are equal.
    """

    read: Read
    lists: Ints
    slots: Ints
    table: Array

    @staticmethod
    def from_slots(read: Read, slots: Ints, table: Array) -> SlotFunction:
        return SlotFunction(read, np.full(slots.shape, -1), slots[..., None], table[..., None, :])

    @staticmethod
    def from_constant(read: Read, node: Constant) -> SlotFunction:
        table = np.broadcast_to(node.value[..., None], (*node.shape, read.shape[1] + 1))
        return SlotFunction.from_slots(read, np.full(node.shape, -1), table)

    @staticmethod
    def from_lengths(node: ListLengths) -> SlotFunction:
        shape = (node.size, *[node.read.shape[1] + 1] * 2)
        table = np.broadcast_to(np.arange(shape[1])[:, None], shape)
        return SlotFunction(node.read, np.arange(node.size), np.full(shape[:2], -1), table)

    @property
    def case_count(self) -> int:
        return self.slots.shape[-1]

    def broadcast(self, shape: Shape, case_count: int) -> SlotFunction:
        slots = np.broadcast_to(self.slots, (*shape, case_count))
        table = np.broadcast_to(self.table, (*slots.shape, self.table.shape[-1]))
        return SlotFunction(self.read, np.broadcast_to(self.lists, shape), slots, table)

    def apply_lengths(self, lists: Ints) -> SlotFunction:
        """Use that in the case of each length of `lists`, that list's slots are known to be filled or empty."""
        item_count = self.read.shape[1]
        list_index, position = np.divmod(self.slots, item_count)
        is_known = (list_index == lists[..., None]) & (self.slots >= 0)
        is_empty = is_known & (position >= np.arange(self.case_count))
        table = np.where(is_empty[..., None], self.table[..., -1:], self.table)
        table[..., -1] = np.where(is_known & ~is_empty, table[..., 0], table[..., -1])
        return SlotFunction(self.read, lists, _drop_constant_slots(self.slots, table), table)

    def build_node(self, span: Span | None) -> Node:
        read, item_count = self.read, self.read.shape[1]
        slots, table = (self.slots, self.table) if self.case_count > 1 else (self.slots[..., 0], self.table[..., 0, :])
        # The constant after the last slot keeps a constant element out of every scope.
        values = build.take(build.join([read, build.make_constant(0)]), slots % (read.size + 1))
        rows = build.make_constant(np.arange(slots.size).reshape(slots.shape))
        node = build.lookup(build.make_constant(table.reshape(slots.size, item_count + 1)), [rows, values], span)
        if self.case_count > 1:
            is_filled = build.apply("<", read, item_count)
            index = np.maximum(self.lists, 0)[..., None] * item_count + np.arange(item_count)
            ends = np.full((*self.lists.shape, 1), read.size)
            padded = build.join([is_filled, build.make_constant(np.array([1, 0]))])
            reaches, exceeds = (
                build.take(padded, np.concatenate(pair, -1)) for pair in ((ends, index), (index, ends + 1))
            )
            node = build.reduce_axis("sum", build.apply("multiply", build.subtract(reaches, exceeds), node), -1, span)
        return build.apply("!=", node, 0) if table.dtype == bool else node


def _drop_constant_slots(slots: Ints, table: Array) -> Ints:
    return np.where(((table == table[..., :1]) | np.isnan(table * 1.0).all(-1, keepdims=True)).all(axis=-1), -1, slots)


def _merge_indices(indices: list[Ints]) -> Ints | None:
    """Return the one non-negative entry of `indices` at each element, or -1; None if two differ."""
    stack = np.array(indices)
    merged = stack.max(axis=0)
    return None if ((stack >= 0) & (stack != merged)).any() else merged


def apply_operation(node: Node, parts: list[SlotFunction]) -> SlotFunction | None:
    """Return `node` as a slot function, if it is one. `parts` are its arguments, without a constant lookup's array."""
    case_count = max(part.case_count for part in parts)
    if isinstance(node, Take | Reshape | Join):
        index = node.index if isinstance(node, Take) else np.arange(node.size).reshape(node.shape)
        return _gather_elements(parts, index, case_count)
    assert isinstance(node, Apply | Lookup)
    source, parts = (parts[0], parts[1:]) if isinstance(node, Lookup) and node.arguments[0].uses else (None, parts)
    parts = [part.broadcast(node.shape, case_count) for part in parts]
    if (lists := _merge_indices([part.lists for part in parts])) is None:
        return None
    parts = [part.apply_lengths(lists) for part in parts] if case_count > 1 else parts
    if (slots := _merge_indices([part.slots for part in parts])) is None:
        return None
    tables = [build.make_constant(part.table) for part in parts]
    if source:
        return _look_up_slots(source, lists, parts) if (slots < 0).all() and source.case_count == 1 else None
    result = (
        build.apply(node.primitive, *tables) if isinstance(node, Apply) else build.lookup(node.arguments[0], tables)
    )
    table = build.get_constant_value(result)
    return SlotFunction(parts[0].read, lists, _drop_constant_slots(slots, table), table)


def _gather_elements(parts: list[SlotFunction], index: Ints, case_count: int) -> SlotFunction:
    parts = [part.broadcast(part.lists.shape, case_count) for part in parts]
    lists = np.concatenate([part.lists.ravel() for part in parts])
    slots = np.concatenate([part.slots.reshape(-1, case_count) for part in parts])
    table = np.concatenate([part.table.reshape(-1, *part.table.shape[-2:]) for part in parts])
    return SlotFunction(parts[0].read, np.asarray(lists[index]), slots[index], table[index])


def _look_up_slots(source: SlotFunction, lists: Ints, indices: list[SlotFunction]) -> SlotFunction:
    """Return the elements of `source` at `indices`, which are constant in each case; NaN out of range."""
    element_ids = build.make_constant(np.arange(source.lists.size).reshape(source.lists.shape))
    lookup = build.lookup(element_ids, [build.make_constant(index.table[..., 0]) for index in indices])
    is_undefined = np.isnan(elements := build.get_constant_value(lookup) * 1.0)
    rows = np.where(is_undefined, 0, elements).astype(np.int64)
    table = source.table.reshape(source.lists.size, -1)[rows]
    table = np.where(is_undefined[..., None], np.nan, table) if is_undefined.any() else table
    selected = SlotFunction(source.read, lists, np.where(is_undefined, -1, source.slots.ravel()[rows]), table)
    return selected.apply_lengths(lists) if selected.case_count > 1 else selected

"""Static analysis of the lengths of variable-length arrays, which are functions of the `ListLengths` nodes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.model.graph import Apply, Constant, ListLengths, Node, Reshape, Take, sort_topologically


@dataclass(frozen=True)
class ClippedLength:
    """Each element is `clip(lengths[list_index] + offset, floor, cap)`; `floor` and `cap` are attained."""

    lengths: ListLengths
    list_index: Ints
    offset: Array
    floor: Array
    cap: Array

    def __iter__(self) -> Iterator[Array]:
        return iter((self.list_index, self.offset, self.floor, self.cap))

    def map_arrays(self, function: Callable[[Array], Array]) -> ClippedLength:
        return ClippedLength(self.lengths, *map(function, self))

    def find_min_list_length(self, threshold: Array) -> Floats:
        """Return the least list length at which each element is at least `threshold`; infinite if there is none."""
        return np.where(threshold <= self.floor, 0, np.where(threshold > self.cap, np.inf, threshold - self.offset))


def match_length(node: Node) -> ClippedLength | None:
    """Return `node` as a clipped length of one list per element, or None if it has another form."""
    match node:
        case ListLengths():
            zeros = np.zeros(node.shape, np.int64)
            return ClippedLength(node, np.arange(node.size), zeros, zeros, zeros + node.variable.shape[1])
        case Take() if inner := match_length(node.arguments[0]):
            return inner.map_arrays(lambda array: array.ravel()[node.index])
        case Reshape() if inner := match_length(node.arguments[0]):
            return inner.map_arrays(lambda array: array.reshape(node.shape))
        case Apply(primitive="add" | "min" | "max") if sum(bool(side.uses) for side in node.arguments) == 1:
            constants = [side.value for side in node.arguments if isinstance(side, Constant)]
            inner = match_length(next(side for side in node.arguments if side.uses))
            if inner is None or any(constant.dtype.kind != "i" for constant in constants):
                return None
            operation = {"add": np.add, "min": np.minimum, "max": np.maximum}[node.primitive]
            offset = sum(constants, inner.offset) if node.primitive == "add" else inner.offset
            floor, cap = (reduce(operation, constants, bound) for bound in (inner.floor, inner.cap))
            length = ClippedLength(inner.lengths, inner.list_index, offset, floor, cap)
            return length.map_arrays(lambda array: np.broadcast_to(array, node.shape))
    return None


def depends_on_lengths(node: Node) -> bool:
    return bool(node.uses) and any(isinstance(part, ListLengths) for part in sort_topologically([node]))


def compute_length_bounds(node: Node) -> tuple[Array, Array]:
    """Return lower and upper bounds on the elements of `node`; they are infinite for an unsupported operation."""
    lower: Array = np.full(node.shape, -np.inf)
    upper: Array = -lower
    if length := match_length(node):
        return length.floor, length.cap
    match node:
        case Constant():
            lower = upper = node.value * 1
        case Take():
            lower, upper = (bound.ravel()[node.index] for bound in compute_length_bounds(node.arguments[0]))
        case Reshape():
            lower, upper = (bound.reshape(node.shape) for bound in compute_length_bounds(node.arguments[0]))
        case Apply(primitive="negate"):
            upper, lower = (-bound for bound in compute_length_bounds(node.arguments[0]))
        case Apply(primitive="add" | "min" | "max"):
            operation = {"add": np.add, "min": np.minimum, "max": np.maximum}[node.primitive]
            sides = zip(*map(compute_length_bounds, node.arguments), strict=True)
            lower, upper = (reduce(operation, side) for side in sides)
        case Apply(primitive="floor_divide", arguments=(dividend, Constant(value=divisor))) if (divisor > 0).all():
            lower, upper = (np.floor(bound / divisor) for bound in compute_length_bounds(dividend))
    return np.broadcast_to(lower, node.shape), np.broadcast_to(upper, node.shape)


def are_equal_lengths(first: Node, second: Node) -> bool:
    """Return True if `first` and `second`, which broadcast together, are provably equal at every solution."""
    if first is second:
        return True
    if (left := match_length(first)) and (right := match_length(second)):
        return left.lengths is right.lengths and all((a == b).all() for a, b in zip(left, right, strict=True))
    match first, second:
        case Constant(), Constant():
            return bool((first.value == second.value).all())
        case Apply(), Apply() if first.primitive == second.primitive:
            pass
        case Take(), Take() if np.array_equal(first.index, second.index):
            pass
        case Reshape(), Reshape() if first.shape == second.shape:
            pass
        case _:
            return False
    return len(first.children) == len(second.children) and all(
        a.shape == b.shape and are_equal_lengths(a, b) for a, b in zip(first.children, second.children, strict=True)
    )


def is_index_in_range(index: Ints, length: Node, premises: list[tuple[Ints, Node]]) -> bool:
    """Return True if `index < length` wherever `position < bound` holds for each pair in `premises`.

    The arrays of `premises` are vectors along the first axis of `index` and `length`.
    """
    if (clipped := match_length(length)) is None:
        return False
    required = clipped.find_min_list_length(index + 1)
    is_implied: Bools = required <= 0
    for positions, bound in premises:
        if (premise := match_length(bound)) and premise.lengths is clipped.lengths:
            shape = (-1, *[1] * (required.ndim - 1))
            known = premise.find_min_list_length(positions + 1).reshape(shape)
            is_implied = is_implied | ((premise.list_index.reshape(shape) == clipped.list_index) & (known >= required))
    return bool(is_implied.all())

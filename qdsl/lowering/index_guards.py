"""Guarded indices: `x[k + 1] if k < 3 else 0` becomes `x[k + 1 if k < 3 else 0] if k < 3 else 0`.

A lookup in an array of variables is expanded separately, so it must be defined even where its value is unused. A lookup
in constant data needs no rewrite, since one table covers both it and its guard.
"""

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, concatenate_ranges
from qdsl.lowering.analysis import map_to_child_indices
from qdsl.lowering.polynomial import Expander
from qdsl.model import build
from qdsl.model.graph import DISCRETE, Apply, Join, Lookup, Node, Read, Reduce, Reshape, Take, sort_topologically

_MAX_VISITED_NODES = 500

type _Guard = tuple[Node, Ints, bool]
"""A condition, its element index for each guarded element, and its truth value wherever that element is used."""


def find_out_of_range_axes(node: Lookup, expander: Expander) -> list[int]:
    """Return the axes of `node` whose index is certainly out of range at some value of its variable."""
    axes = []
    for axis, (index, length) in enumerate(zip(node.arguments[1:], node.arguments[0].shape, strict=True)):
        if index.uses == DISCRETE and expander.analysis.is_affine(index):
            expressions = expander.builder.merge_terms(expander(index))
            lower, upper = expander.builder.compute_bounds(expressions)
            # With one variable, both bounds are attained.
            axes += [axis] * bool(((expressions.term_counts == 1) & ((lower < -0.5) | (upper > length - 0.5))).any())
    return axes


def guard_indices(root: Node, expander: Expander) -> Node:
    """Return `root` with each guarded, possibly out-of-range index replaced by 0 where its guard fails."""
    if not expander.variable_lookups:
        return root
    unsafe_axes: dict[Node, list[int]] = {}
    for node in sort_topologically([root]):
        axes = (
            find_out_of_range_axes(node, expander)
            if isinstance(node, Lookup) and node in expander.variable_lookups
            else []
        )
        if axes or any(child in unsafe_axes for child in node.children):
            unsafe_axes[node] = axes
    return (
        build.reshape(_GuardRewriter(unsafe_axes).rewrite_elements(root, np.arange(root.size), []), root.shape)
        if unsafe_axes
        else root
    )


class _GuardRewriter:
    def __init__(self, unsafe_axes: dict[Node, list[int]]) -> None:
        self.unsafe_axes, self.visit_count = unsafe_axes, 0

    def rewrite_elements(self, node: Node, index: Ints, guards: list[_Guard]) -> Node:
        """Return the elements `index` of `node` as a vector, rewritten under `guards`."""
        self.visit_count += node in self.unsafe_axes
        if node not in self.unsafe_axes or self.visit_count > _MAX_VISITED_NODES:
            return build.take(node, index)
        match node:
            case Take() | Reshape():
                return self.rewrite_elements(
                    node.arguments[0], node.index.ravel()[index] if isinstance(node, Take) else index, guards
                )
            case Join():
                starts = compute_offsets(np.array([part.size for part in node.arguments]))
                owner = np.searchsorted(starts, index, "right") - 1
                parts = [
                    self.rewrite_elements(
                        part, index[owner == k] - starts[k], _take_guards(guards, np.flatnonzero(owner == k))
                    )
                    for k, part in enumerate(node.arguments)
                ]
                return build.take(build.join(parts), np.argsort(np.argsort(owner, kind="stable")))
            case Reduce():
                counts = np.diff(node.starts)[index]
                inner = _take_guards(guards, np.repeat(np.arange(len(index)), counts))
                items = self.rewrite_elements(node.arguments[0], concatenate_ranges(node.starts[index], counts), inner)
                return build.reduce(node.reduction, items, compute_offsets(counts), index.shape, node.span)
            case Apply():
                parts = []
                for position, side in enumerate(node.arguments):
                    own_items = [
                        g
                        for condition, truth_value in list_conditions(node, position)
                        for g in _split_condition(node, condition, index, truth_value)
                    ]
                    parts.append(
                        self.rewrite_elements(side, map_to_child_indices(node, side, index), guards + own_items)
                    )
                return build.apply(node.primitive, *parts, span=node.span)
            case Lookup(arguments=(source, *indices)):
                parts = [
                    self.rewrite_elements(own_items, map_to_child_indices(node, own_items, index), guards)
                    for own_items in indices
                ]
                for axis in self.unsafe_axes[node]:
                    parts[axis] = _apply_guards(parts[axis], guards)
                return build.lookup(source, parts, node.span)
        return build.take(node, index)


def list_conditions(node: Apply, position: int) -> list[tuple[Node, bool]]:
    """Return the conditions under which the argument of `node` at `position` is used."""
    if node.primitive == "where":
        return [(node.arguments[0], position == 1)] * (position > 0)
    return [(side, node.primitive == "and") for side in node.arguments[:position] if node.primitive in ("and", "or")]


def _split_condition(parent: Node, condition: Node, index: Ints, truth_value: bool) -> list[_Guard]:
    index = map_to_child_indices(parent, condition, index)
    if isinstance(condition, Apply) and condition.primitive == ("and" if truth_value else "or"):
        return [(side, map_to_child_indices(condition, side, index), truth_value) for side in condition.arguments]
    return [(condition, index, truth_value)]


def _take_guards(guards: list[_Guard], indices: Ints) -> list[_Guard]:
    return [(condition, index[indices], truth_value) for condition, index, truth_value in guards]


def _apply_guards(index: Node, guards: list[_Guard]) -> Node:
    """Apply the `guards` that read the variables of `index`; the others would only enlarge its table."""
    reads = {node for node in sort_topologically([index]) if isinstance(node, Read)}
    for condition, elements, truth_value in guards:
        if not reads.isdisjoint(sort_topologically([condition])):
            index = build.apply("where", build.take(condition, elements), *((index, 0) if truth_value else (0, index)))
    return index

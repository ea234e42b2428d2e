"""The expansion of a partition to one choice for each slot of each list, whose last value means "empty".

Empty slots come last, so `t < len(route[k])` is a function of one slot. Every subexpression whose elements each read
one slot becomes a table, so that a load is linear and an arc's cost quadratic in the one-hot bits.
"""

from collections.abc import Container, Iterator
from dataclasses import replace

import numpy as np

from qdsl.limits import Limits
from qdsl.lowering.index_guards import list_conditions
from qdsl.lowering.slot_functions import SlotFunction, apply_operation
from qdsl.model import build
from qdsl.model.graph import (
    Apply,
    Constant,
    Join,
    ListLengths,
    Lookup,
    Node,
    Operation,
    Read,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.list_lengths import match_length

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}
_SIZE_MESSAGE = "expanding this partition would take {} table entries"


def build_partition_conditions(read: Read, limits: Limits) -> list[Node]:
    """Return the conditions that each item is in one slot, and that a slot is filled only if the previous one is."""
    item_count = read.shape[1]
    limits.check("terms", read.size * item_count, _SIZE_MESSAGE, read.span)
    holds_item = build.apply("==", build.reshape(read, (1, read.size)), np.arange(item_count)[:, None])
    is_empty = build.apply("==", read, item_count)
    earlier, later = (build.rearrange(lambda array, part=part: array[:, part], is_empty) for part in np.s_[:-1, 1:])
    has_gap = build.apply("multiply", earlier, build.subtract(1, later))
    return [
        build.apply("==", build.reduce_axis("sum", holds_item), 1),
        *([build.apply("==", has_gap, 0)] if item_count > 1 else []),
    ]


class SlotTabulator:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._functions: dict[Node, SlotFunction] = {}
        self._length_nodes: set[Node] = set()
        """The nodes that depend on nothing but lengths."""
        self._length_functions: dict[Node, SlotFunction | None] = {}
        self._rewritten: dict[Node, Node] = {}
        self._partial_nodes: set[Node] = set()
        """The nodes that read an element which may be past the end of its list."""

    def rewrite_graph(self, roots: list[Node], comparisons: Container[Node]) -> list[Node]:
        """Return `roots` with their slot functions tabulated, which changes no value at a valid partition.

        The roots in `comparisons` keep their two sides.
        """
        rewritten, get_rewritten = self._rewritten, self._get_rewritten
        for node in sort_topologically(roots):
            operands = [child for child in node.children if child.uses]
            if isinstance(node, ListLengths) or (operands and self._length_nodes.issuperset(operands)):
                self._length_nodes.add(node)
            if function := self._match_function(node):
                self._functions[node] = function
            if np.isnan(function.table).any() if function else not self._partial_nodes.isdisjoint(operands):
                self._partial_nodes.add(node)
            if not isinstance(node, Operation):
                rewritten[node] = node
            elif not function:
                arguments = tuple(self._rewrite_argument(node, position) for position in range(len(node.arguments)))
                rewritten[node] = node if arguments == node.arguments else replace(node, arguments=arguments)
        return [
            replace(root, arguments=tuple(map(get_rewritten, root.arguments)))
            if isinstance(root, Apply) and root in comparisons
            else get_rewritten(root)
            for root in roots
        ]

    def _get_rewritten(self, node: Node) -> Node:
        if node not in self._rewritten:
            self._rewritten[node] = self._functions[node].build_node(node.span)
        return self._rewritten[node]

    def _rewrite_argument(self, node: Operation, position: int) -> Node:
        """Rewrite an argument of `node`. Under a guard it must be finite even where it is unused, to be expanded."""
        argument = node.arguments[position]
        guards = list_conditions(node, position) if isinstance(node, Apply) and isinstance(argument, Apply) else []
        return self._apply_guards(argument, guards) if guards else self._get_rewritten(argument)

    def _apply_guards(self, node: Node, guards: list[tuple[Node, bool]]) -> Node:
        """Rewrite `node` with a finite value for each element past the end of a list that one of `guards` excludes."""
        if node not in self._partial_nodes:
            return self._get_rewritten(node)
        if function := self._functions.get(node):
            filler = build.make_constant(next(iter(function.table[np.isfinite(function.table)]), 0))
            for condition, truth_value in guards:
                branches, order = (
                    [function, SlotFunction.from_constant(function.read, filler)],
                    1 if truth_value else -1,
                )
                guarded = build.apply("where", condition, *(node, filler)[::order])
                for test in self._generate_functions(condition):
                    result = test.read is function.read and apply_operation(guarded, [test, *branches[::order]])
                    if result and not np.isnan(result.table).any():
                        return result.build_node(node.span)
        elif isinstance(node, Apply):
            return build.apply(
                node.primitive, *(self._apply_guards(each, guards) for each in node.arguments), span=node.span
            )
        elif isinstance(node, Lookup):
            source, *indices = node.arguments
            return build.lookup(
                self._get_rewritten(source), [self._apply_guards(each, guards) for each in indices], node.span
            )
        return self._get_rewritten(node)

    def _generate_functions(self, node: Node) -> Iterator[SlotFunction]:
        """Yield `node` as a function of one slot, then as a function of one length, as far as it is either."""
        if node in self._functions:
            yield self._functions[node]
        if node in self._length_nodes and (function := self._match_length_function(node)):
            yield function

    def _match_function(self, node: Node) -> SlotFunction | None:
        if isinstance(node, Read) and node.variable.kind == "partition":
            value_count = node.shape[1] + 1
            self._limits.check("terms", node.size * value_count, _SIZE_MESSAGE, node.span)
            table = np.broadcast_to(np.arange(value_count), (*node.shape, value_count))
            return SlotFunction.from_slots(node, np.arange(node.size).reshape(node.shape), table)
        if isinstance(node, Apply) and node.primitive in _MIRRORED and (threshold := self._match_threshold(node)):
            return threshold
        # Cases multiply the tables' size, so they are made only for an index that depends on a length.
        has_cases = any(self._functions[child].case_count > 1 for child in node.children if child in self._functions)
        return self._combine_operands(node, has_cases or isinstance(node, Lookup))

    def _match_length_function(self, node: Node) -> SlotFunction | None:
        if node not in self._length_functions:
            self._length_functions[node] = (
                SlotFunction.from_lengths(node) if isinstance(node, ListLengths) else self._combine_operands(node, True)
            )
        return self._length_functions[node]

    def _combine_operands(self, node: Node, allows_cases: bool) -> SlotFunction | None:
        if not isinstance(node, Take | Reshape | Join | Apply | Lookup) or not node.size:
            return None
        operands = node.arguments[isinstance(node, Lookup) and not node.arguments[0].uses :]
        known: dict[Node, SlotFunction] = {}
        for operand in (operand for operand in operands if operand.uses):
            function = self._functions.get(operand)
            if not function and allows_cases and operand in self._length_nodes:
                function = self._match_length_function(operand)
            if not function:
                return None
            known[operand] = function
        if len(reads := {function.read for function in known.values()}) != 1:
            return None
        read, case_count = reads.pop(), max(function.case_count for function in known.values())
        self._limits.check("terms", node.size * case_count * (read.shape[1] + 1), _SIZE_MESSAGE, node.span)
        parts = [SlotFunction.from_constant(read, o) if isinstance(o, Constant) else known[o] for o in operands]
        return apply_operation(node, parts)

    def _match_threshold(self, node: Apply) -> SlotFunction | None:
        """Match an inequality between a list's length and constants: it tests whether one slot is filled."""
        operator, (side, bound) = node.primitive, node.arguments
        if bound.uses:
            operator, side, bound = _MIRRORED[operator], bound, side
        if not isinstance(bound, Constant) or (length := match_length(side)) is None:
            return None
        if operator in ("==", "!="):
            if not (bound.value == length.floor).all():
                return None
            operator = "<=" if operator == "==" else ">"
        threshold = np.floor(bound.value * 1.0) + 1 if operator in (">", "<=") else np.ceil(bound.value * 1.0)
        required = np.broadcast_to(length.find_min_list_length(threshold), node.shape)
        read = length.lengths.read
        item_count, is_constant = read.shape[1], (required <= 0) | ~np.isfinite(required)
        self._limits.check("terms", node.size * (item_count + 1), _SIZE_MESSAGE, node.span)
        slots = np.where(is_constant, -1, length.list_index * item_count + required - 1).astype(np.int64)
        table = np.where(is_constant[..., None], required[..., None] <= 0, np.arange(item_count + 1) < item_count)
        return SlotFunction.from_slots(read, slots, table if operator in (">", ">=") else ~table)

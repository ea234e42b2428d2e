"""Translation of the model's graph of padded arrays to scalar expressions with loops.

The element that a loop body needs is tracked as a constant array of flat indices, with an axis for each enclosing loop.
So slices, transposes and concatenations vanish, and each leaf turns its index array into an expression.
"""

import functools
import hashlib
import itertools
import math

import numpy as np

from qdsl._utils.arrays import Ints, broadcast_indices, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.lowering.routes.code_generation import has_instruction
from qdsl.lowering.routes.expressions import (
    COMBINERS,
    IDENTITIES,
    ONE,
    UNDEFINED,
    VARIABLES,
    ZERO,
    Bounds,
    Expression,
    Table,
    apply,
    make_constant,
    make_lookup,
    make_symbol,
    substitute,
)
from qdsl.lowering.routes.loops import PartitionReads, find_trip_count
from qdsl.lowering.routes.ownership import Ownership
from qdsl.lowering.routes.static_arrays import Axes, collapse_axes, map_indices, to_expression
from qdsl.model import build
from qdsl.model.graph import (
    Apply,
    Constant,
    Join,
    ListLengths,
    Lookup,
    MatMul,
    Node,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Take,
)
from qdsl.model.recurrences import open_body
from qdsl.model.variables import Variable


class UnsupportedNodeError(Exception):
    """The graph has an operation that a route program cannot compute."""


class Scalarizer:
    def __init__(self, reads: PartitionReads, variable_ids: dict[str, Ints]) -> None:
        """`variable_ids` numbers the digits of the variables beside the partition from 0."""
        self._reads, self._variable_ids, self._ownership = reads, variable_ids, Ownership()
        self._names = itertools.count()
        self._elements: dict[tuple[object, ...], Expression] = {}
        self._tables: dict[Node, Table] = {}
        self._scans: dict[Node, tuple[Expression, Expression]] = {}
        self._open_scans: dict[Node, tuple[Expression, int]] = {}

    def reduce_node(self, reduction: str, node: Node) -> Expression:
        """Return the `reduction` of all elements of `node`."""
        return self._reduce_elements(reduction, node, np.arange(node.size), ())

    def _make_index(self, extent: int) -> Expression:
        return make_symbol(next(self._names), extent - 1)

    def _get_element(self, node: Node, indices: Ints, axes: Axes) -> Expression:
        """Return the element of `node` at the flat `indices`, as an expression in `axes`."""
        if not (indices >= 0).any():
            return ZERO
        indices = collapse_axes(indices, indices >= 0)[0]
        varying = tuple((symbol, length) for symbol, length in zip(axes, indices.shape, strict=True) if length > 1)
        key = node, varying, hashlib.sha256(indices.tobytes()).digest()
        if key not in self._elements:
            self._elements[key] = self._build_element(node, indices.squeeze(), tuple(symbol for symbol, _ in varying))
        return self._elements[key]

    def _get_broadcast_element(self, child: Node, parent: Node, indices: Ints, axes: Axes) -> Expression:
        if child.size != parent.size:
            indices = map_indices(broadcast_indices(child.shape, parent.shape), indices)
        return self._get_element(child, indices, axes)

    def _build_element(self, node: Node, indices: Ints, axes: Axes) -> Expression:
        is_used = indices >= 0
        match node:
            case Constant(exact=None):
                return to_expression(node.value.ravel()[indices], is_used, axes)
            case ListLengths():
                return self._reads.make_length(to_expression(indices, is_used, axes))
            case Read() if node in self._open_scans:
                index, name = self._open_scans[node]
                step = to_expression(indices % (index.bounds.upper + 1), is_used, axes)
                return Expression("previous", (index, step), name, Bounds())
            case Read() if node.variable.kind == "partition":
                route, position = (to_expression(each, is_used, axes) for each in np.divmod(indices, node.shape[1]))
                is_item = apply("<", position, self._reads.make_length(route))
                return apply("where", is_item, self._reads.make_item(route, position), node.shape[1])
            case Read():
                return self._read_variable(node.variable, indices, axes)
            case Reshape():
                return self._get_element(node.arguments[0], indices, axes)
            case Take():
                return self._get_element(node.arguments[0], map_indices(node.index, indices), axes)
            case Join():
                return self._select_part(node, indices, axes)
            case Apply() if has_instruction(node.primitive):
                arguments = [self._get_broadcast_element(child, node, indices, axes) for child in node.arguments]
                if node.primitive == "where" and arguments[0].is_boolean and not arguments[0].is_constant:
                    for branch, value in ((1, ONE), (2, ZERO)):
                        arguments[branch] = substitute(arguments[branch], {arguments[0]: value}, enters_scans=False)
                return apply(node.primitive, *arguments)
            case Lookup():
                return self._look_up(node, indices, axes)
            case Reduce() if node.reduction in (*IDENTITIES, "alldiff"):
                counts = map_indices(np.diff(node.starts), indices)[..., None]
                offsets = np.arange(counts.max())
                elements = np.where(offsets < counts, node.starts[indices][..., None] + offsets, -1)
                if node.reduction == "alldiff":
                    return self._compare_pairs(node.arguments[0], elements, axes)
                return self._reduce_elements(node.reduction, node.arguments[0], elements, axes)
            case Reduce() if node.reduction in ("argmin", "argmax", "logsumexp"):
                return self._get_element(_expand_reduction(node), indices, axes)
            case MatMul(arguments=(left, right)) if max(len(left.shape), len(right.shape)) <= 2:
                columns = build.rearrange(np.transpose, right)
                rows = build.reshape(left, (*left.shape[:-1], *[1] * (len(right.shape) - 1), left.shape[-1]))
                return self._get_element(
                    build.reduce_axis("sum", build.apply("multiply", rows, columns)), indices, axes
                )
            case Recurrence():
                row, scan = self._scans.get(node) or self._build_scan(node)
                row_length = int(scan.arguments[0].bounds.upper) + 1
                row_index, step = (to_expression(each, is_used, axes) for each in np.divmod(indices, row_length))
                scan = substitute(scan, {row: row_index})
                element = Expression("element", (scan, step), None, Bounds())
                return apply("where", apply("<", step, scan.arguments[1]), element, ZERO)
        raise UnsupportedNodeError

    def _read_variable(self, variable: Variable, indices: Ints, axes: Axes) -> Expression:
        def get_data(array: Ints) -> Expression:
            return to_expression(np.broadcast_to(array, variable.shape).ravel()[indices], indices >= 0, axes)

        value = get_data(variable.lower)
        for digit, ids in zip(variable.digits, self._variable_ids[variable.name], strict=True):
            bounds = Bounds(0, float(digit.size.max() - 1), True, True)
            value_index = Expression("variable", (get_data(ids), VARIABLES), None, bounds)
            if variable.options is not None:
                return make_lookup(Table(variable.options), [value_index])
            value += get_data(digit.step) * value_index
        return value

    def _select_part(self, node: Join, indices: Ints, axes: Axes) -> Expression:
        starts = compute_offsets(np.array([part.size for part in node.arguments]))
        part_indices, result = np.searchsorted(starts, indices, "right") - 1, None
        for index in np.unique(part_indices[indices >= 0]):
            is_part = part_indices == index
            value = self._get_element(node.arguments[index], np.where(is_part, indices - starts[index], -1), axes)
            is_open = (indices >= 0) & (part_indices <= index)
            result = value if result is None else apply("where", to_expression(is_part, is_open, axes), value, result)
        assert result is not None
        return result

    def _look_up(self, node: Lookup, indices: Ints, axes: Axes) -> Expression:
        source, *index_nodes = node.arguments
        subscripts = [self._get_broadcast_element(child, node, indices, axes) for child in index_nodes]
        if isinstance(source, Constant):
            table = self._tables.setdefault(source, Table(source.value))
            if isinstance(index_nodes[0], Read) and len(subscripts) == 1 and subscripts[0].operation == "where":
                condition, *branches = subscripts[0].arguments
                return apply("where", condition, *(make_lookup(table, [branch]) for branch in branches))
            return make_lookup(table, subscripts)
        # Each variable subscript becomes a new axis, for whose symbol it is then substituted.
        flat, is_valid, replacements = np.zeros(indices.shape, np.int64), ONE, {}
        strides = [math.prod(source.shape[axis + 1 :]) for axis in range(len(source.shape))]
        for child, stride in zip(index_nodes, strides, strict=True):
            if isinstance(child, Constant):
                flat = flat + stride * np.broadcast_to(child.value, node.shape).ravel()[indices].astype(np.int64)
        flat = collapse_axes(np.where(indices >= 0, flat, -1), indices >= 0)[0]
        for child, subscript, stride, extent in zip(index_nodes, subscripts, strides, source.shape, strict=True):
            if not isinstance(child, Constant):
                flat = np.where(flat[..., None] >= 0, flat[..., None] + stride * np.arange(extent), -1)
                replacements[self._make_index(extent)] = subscript
                is_valid = apply("and", is_valid, apply("<=", 0, subscript), apply("<", subscript, extent))
                if not subscript.bounds.is_integer:
                    is_valid = apply("and", is_valid, apply("==", subscript, apply("floor", subscript)))
        element = self._get_element(source, flat, (*axes, *replacements))
        return apply("where", is_valid, substitute(element, replacements), UNDEFINED)

    def _reduce_elements(self, reduction: str, node: Node, elements: Ints, axes: Axes) -> Expression:
        """Reduce the `elements` of `node` along their last axis; route by route, if they belong to several."""
        if not elements.size:
            return make_constant(IDENTITIES[reduction])
        owners, is_used = collapse_axes(self._ownership.find_owners(node)[elements], elements >= 0)
        owners = np.where(is_used, owners, -1).ravel()
        if owners.size != elements.shape[-1] or len(np.unique(owners[owners >= 0])) < 2:
            return self._build_loops(reduction, node, elements, axes, len(axes))
        counts = np.bincount(owners[owners >= 0], minlength=self._reads.route_count)
        order, columns = np.argsort(owners, kind="stable"), np.full((len(counts), counts.max()), -1)
        columns[np.sort(owners[owners >= 0]), concatenate_ranges(0, counts)] = order[len(order) - counts.sum() :]
        route = self._make_index(len(counts))
        grouped = np.where(columns >= 0, elements[..., columns], -1)
        by_route = self._build_loops(reduction, node, grouped, (*axes, route), len(axes))
        others = self._reduce_elements(reduction, node, elements[..., owners < 0], axes)
        return apply(COMBINERS[reduction], by_route, others)

    def _build_loops(self, reduction: str, node: Node, elements: Ints, axes: Axes, depth: int) -> Expression:
        """Reduce the `elements` of `node` along their last axis, and along those of `axes` from `depth` on."""
        count, n = elements.shape[-1], self._reads.item_count
        # Nested `for` clauses arrive as one axis. An inner loop over a route is restored, so that it can end early.
        width = next((width for width in (n, n + 1, n + 2, n - 1) if width > 1 and not count % width), count)
        extents = [extent for extent in (count // width, width) if extent > 1]
        axes = (*axes, *map(self._make_index, extents))
        elements = elements.reshape((*elements.shape[:-1], *extents))
        is_present = to_expression(elements >= 0, np.ones((), bool), axes)
        result = apply("where", is_present, self._get_element(node, elements, axes), IDENTITIES[reduction])
        for index in reversed(axes[depth:]):
            result = self._reads.make_reduction(reduction, index, result)
        return apply("and", result) if reduction in ("any", "all") else result

    def _compare_pairs(self, node: Node, elements: Ints, axes: Axes) -> Expression:
        """Return the condition that the `elements` of `node` along their last axis are all different."""
        first, second = self._make_index(elements.shape[-1]), self._make_index(elements.shape[-1])
        value = self._get_element(node, elements, (*axes, second))
        is_present = to_expression(elements >= 0, np.ones((), bool), (*axes, second))
        is_different = apply("!=", value, substitute(value, {second: first}))
        result = apply("where", apply("and", is_present, apply("<", first, second)), is_different, ONE)
        return functools.reduce(
            lambda body, index: self._reads.make_reduction("all", index, body), (first, second), result
        )

    def _build_scan(self, node: Recurrence) -> tuple[Expression, Expression]:
        """Return a row's symbol and its scan. There is a row for each route if the routes do not interact, else one."""
        owners, route_count = self._ownership.find_owners(node), self._reads.route_count
        has_rows = np.array_equal(owners, np.repeat(np.arange(route_count), node.size // route_count))
        elements = np.arange(node.size).reshape(route_count if has_rows else 1, -1)
        row, step = map(self._make_index, elements.shape)
        self._open_scans[node.body.state] = step, (name := next(self._names))
        count, body = find_trip_count(step, self._get_element(open_body(node), elements, (row, step)), ZERO)
        self._scans[node] = row, Expression("scan", (step, count, body), name, Bounds())
        return self._scans[node]


def _expand_reduction(node: Reduce) -> Node:
    """Return an `argmin`, `argmax` or `logsumexp` in terms of the extreme of each segment."""
    values, counts = build.reshape(node.arguments[0], (node.arguments[0].size,)), np.diff(node.starts)
    extremes = build.reduce("min" if node.reduction == "argmin" else "max", values, node.starts, node.shape)
    repeated = build.take(extremes, compute_segment_ids(counts))
    if node.reduction == "logsumexp":
        totals = build.reduce("sum", build.apply("exp", build.subtract(values, repeated)), node.starts, node.shape)
        return build.apply("add", extremes, build.apply("log", totals))
    ranks = build.apply("where", build.apply("==", values, repeated), concatenate_ranges(0, counts), counts.max())
    return build.reduce("min", ranks, node.starts, node.shape)

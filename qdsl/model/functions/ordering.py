"""`cumsum`, `sort` and `argsort`, as circuits of elementwise nodes that every later stage already handles."""

from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.data import Axes
from qdsl.errors import Span
from qdsl.model import build
from qdsl.model.functions.aggregates import bind_axis
from qdsl.model.functions.call_context import CallContext
from qdsl.model.graph import Constant, Node
from qdsl.model.values import Value, relabel_value


def bind_cumsum(context: CallContext) -> Value:
    (value,) = context.bind_numeric_arguments()
    value, axis = bind_axis(context, value, default=None)
    sums = _build_prefix_sums(_move_axis(value.node, axis, -1), context.span)
    return value.with_node(_move_axis(sums, -1, axis)).as_date(False).with_axes(value.axes)


def bind_sort(context: CallContext) -> Value:
    value, axis = _bind_sort_keys(context)
    node = value.node
    if isinstance(node, Constant):
        order = _argsort_constant(node, axis)
        node = build.rearrange(lambda array: np.take_along_axis(array, order, axis), node)
    else:
        node = _move_axis(_build_sorted(_move_axis(node, axis, -1), context.span), -1, axis)
    return value.with_node(node).with_axes(_get_other_axes(value, axis))


def _get_other_axes(value: Value, axis: int) -> Axes:
    return tuple(None if k == axis else labels for k, labels in enumerate(value.axes, value.is_batched))


def bind_argsort(context: CallContext) -> Value:
    value, axis = _bind_sort_keys(context)
    node = value.node
    if isinstance(node, Constant):
        node = build.make_constant(_argsort_constant(node, axis), context.span)
    else:
        node = _move_axis(_build_sort_order(_move_axis(node, axis, -1), context.span), -1, axis)
    return Value(node, value.is_batched).with_axes(_get_other_axes(value, axis))


def _bind_sort_keys(context: CallContext) -> tuple[Value, int]:
    """Bind the argument and its axis. Strings get codes in alphabetical order."""
    value = context.scope.bind_array(context.call.arguments[0])
    if value.labels is not None:
        value = relabel_value(value, *np.unique(value.labels, return_inverse=True))
    value, axis = bind_axis(context, value, default=-1)
    if value.source.uses:
        stage_count = (depth := max(value.node.shape[axis] - 1, 0).bit_length()) * (depth + 1) // 2
        context.scope.check_array_size((stage_count, *value.shape), context.span, value.is_batched)
    return value, axis


def _argsort_constant(node: Constant, axis: int) -> Ints:
    return np.argsort(node.value if node.exact is None else node.exact, axis, kind="stable")


def _move_axis(node: Node, source: int, destination: int) -> Node:
    if source % len(node.shape) == destination % len(node.shape):
        return node
    return build.rearrange(lambda array: np.moveaxis(array, source, destination), node)


def _take_columns(node: Node, columns: Ints | slice) -> Node:
    return build.rearrange(lambda array: array[..., columns], node)


def _assemble_columns(parts: list[Node], columns: list[Ints]) -> Node:
    """Return the array whose `columns[k]`, along the last axis, are `parts[k]`."""
    order = np.argsort(np.concatenate(columns))
    nonempty = [part for part in parts if part.shape[-1]]
    return build.rearrange(lambda *arrays: np.concatenate(arrays, -1)[..., order], *nonempty)


def _build_prefix_sums(node: Node, span: Span) -> Node:
    """Sum along the last axis by the Brent-Kung circuit: fewer than 2n additions, in 2 log n stages."""
    length = node.shape[-1]
    if length < 2:
        return build.apply("add", node, 0, span=span)
    odd, even = np.arange(1, length, 2), np.arange(2, length, 2)
    pair_sums = build.apply("add", _take_columns(node, odd - 1), _take_columns(node, odd), span=span)
    odd_sums = _build_prefix_sums(pair_sums, span)
    even_sums = build.apply("add", _take_columns(odd_sums, slice(len(even))), _take_columns(node, even), span=span)
    return _assemble_columns([_take_columns(node, slice(1)), odd_sums, even_sums], [np.zeros(1, np.int64), odd, even])


def _generate_comparators(length: int) -> Iterator[list[Ints]]:
    """Yield the lower, upper and untouched columns of each stage of Batcher's odd-even merge sort."""
    columns = np.arange(length)
    for level in range(max(length - 1, 0).bit_length()):
        run_length = 1 << level
        for distance in (run_length >> shift for shift in range(level + 1)):
            is_lower = (columns // distance % 2 == (distance < run_length)) & (columns + distance < length)
            lower = columns[is_lower & (columns // (2 * run_length) == (columns + distance) // (2 * run_length))]
            if len(lower):
                yield [lower, lower + distance, np.setdiff1d(columns, [lower, lower + distance])]


def _build_sorted(node: Node, span: Span) -> Node:
    for columns in _generate_comparators(node.shape[-1]):
        lower, upper, untouched = (_take_columns(node, part) for part in columns)
        extremes = [build.apply(name, lower, upper, span=span) for name in ("min", "max")]
        node = _assemble_columns([*extremes, untouched], columns)
    return node


def _build_sort_order(keys: Node, span: Span) -> Node:
    """Carry each key's index through the sorting network. Of two equal keys the lower index comes first."""
    indices: Node = build.make_constant(np.broadcast_to(np.arange(keys.shape[-1]), keys.shape).copy(), span)
    for columns in _generate_comparators(keys.shape[-1]):
        key_parts, index_parts = ([_take_columns(node, part) for part in columns] for node in (keys, indices))
        is_tie_ordered = build.apply("and", build.apply("<=", *key_parts[:2]), build.apply("<", *index_parts[:2]))
        is_ordered = build.apply("or", build.apply("<", *key_parts[:2]), is_tie_ordered, span=span)
        extremes = [build.apply(name, *key_parts[:2], span=span) for name in ("min", "max")]
        selected = [build.apply("where", is_ordered, *index_parts[:2][::sign], span=span) for sign in (1, -1)]
        keys = _assemble_columns([*extremes, key_parts[2]], columns)
        indices = _assemble_columns([*selected, index_parts[2]], columns)
    return indices

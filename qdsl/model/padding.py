"""Masks of variable-length arrays and of loops over them."""

import itertools
from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.data import format_dates
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.evaluator import to_numbers
from qdsl.model.graph import Node
from qdsl.model.list_lengths import are_equal_lengths, compute_length_bounds
from qdsl.model.operators import align_values, apply_elementwise, select_elementwise
from qdsl.model.scope import NonConstantError, Scope, require_integer, require_scalar, require_uniform
from qdsl.model.values import PaddedValue, Value, unify_labels


def append_axes(value: Value, count: int) -> Value:
    return value.with_node(build.reshape(value.node, (*value.node.shape, *[1] * count))) if count else value


def build_mask(padded: PaddedValue, scope: Scope, span: Span) -> Value:
    """Return the condition, which broadcasts to `padded.items`, that an element is not padding."""
    positions = Value.from_array(
        np.arange(padded.width).reshape(1, -1) if padded.length.shape else np.arange(padded.width)
    )
    mask = apply_elementwise("<", [positions, padded.length.with_axis()], scope, span)
    return append_axes(mask, -1 - padded.axis)


def fill_padding(padded: PaddedValue, fill_value: float, scope: Scope, span: Span) -> Value:
    return select_elementwise(build_mask(padded, scope, span), padded.items, Value.from_array(fill_value), scope, span)


def truncate_axis(items: Value, axis: int, width: int) -> Value:
    if items.shape[axis] == width:
        return items
    return items.with_node(build.rearrange(lambda array: array.take(np.arange(width), axis), items.node))


def simplify_padded(padded: PaddedValue, span: Span) -> Value | PaddedValue:
    """Return `padded` as an ordinary array if it is a single list of constant length."""
    if padded.length.source.uses or padded.length.shape:
        return padded
    width = require_uniform(build.get_constant_value(padded.length.node), padded.length.is_batched, span)
    return truncate_axis(padded.items, padded.axis, int(width))


def unify_padding(values: Sequence[Value | PaddedValue], scope: Scope, span: Span) -> tuple[list[Value], PaddedValue]:
    """Return the items of `values`, ready for broadcasting, and one padded value with their common length and axis."""
    padded = [value for value in values if isinstance(value, PaddedValue)]
    first, width = padded[0], min(value.width for value in padded)
    for value in values:
        if isinstance(value, Value):
            if len(value.shape) >= -first.axis and value.shape[first.axis] != 1:
                hint = "select from it with the list, as in `cost[route[k]]`, or slice it: `cost[:len(route[k])]`"
                raise NonConstantError("a list of variable length meets an array of fixed length here", span, hint)
        elif value.axis != first.axis or not are_equal_lengths(
            *align_values([first.length, value.length], scope, span)[0]
        ):
            hint = "slice them to one length, as in `p[:-1]` and `p[1:]`, or loop over their elements"
            raise NonConstantError("the lengths of these lists may differ", span, hint)
    items = [v if isinstance(v, Value) else truncate_axis(v.items, v.axis, width) for v in values]
    return items, min(padded, key=lambda value: value.width)


def collect_loop_bounds(inner: Scope, outer: Scope | None = None) -> list[tuple[Ints, Node]]:
    """Return `(position, length)` at each iteration of `inner`, for each variable-length loop inside `outer`."""
    bounds = []
    for scope in itertools.takewhile(
        lambda scope: scope is not outer and scope.iteration_count is not None and not scope.hides_loop_bounds,
        inner.iterate_scopes(),
    ):
        if scope.loop_bound:
            iterations, (positions, length) = inner.map_iterations_to(scope), scope.loop_bound
            bounds.append((positions[iterations], build.take(length, iterations)))
    return bounds


def build_loop_mask(inner: Scope, outer: Scope | None = None) -> Value | None:
    """Return the condition that an iteration of `inner` is not padding, or None if all its loops have fixed lengths."""
    conditions = [build.apply("<", positions, length) for positions, length in collect_loop_bounds(inner, outer)]
    if not conditions:
        return None
    return Value(conditions[0] if len(conditions) == 1 else build.apply("and", *conditions), True)


def count_steps(start: Value, stop: Value, step: int, scope: Scope, span: Span) -> Value:
    """Return `len(range(start, stop, step))` for scalars that may have variables."""
    lower, upper = (start, stop) if step > 0 else (stop, start)
    terms = [upper, apply_elementwise("negate", [lower], scope, span), Value.from_array(abs(step) - 1)]
    count = apply_elementwise("add", terms, scope, span)
    if abs(step) > 1:
        count = apply_elementwise("floor_divide", [count, Value.from_array(abs(step))], scope, span)
    return apply_elementwise("max", [count, Value.from_array(0)], scope, span)


def bind_variable_range(
    bounds: Sequence[tuple[Value, Span]], inclusive: bool, scope: Scope, span: Span
) -> tuple[Value, Value, int, Ints]:
    """Return the first item, count, step and maximum count of a range whose `bounds` depend on list lengths."""
    role = "a bound of a range"
    for value, bound_span in bounds:
        if not require_scalar(value, bound_span, role).source.uses:
            require_integer(value, scope, bound_span, role)
    first, stop = (Value.from_array(0), bounds[0][0]) if len(bounds) == 1 else (bounds[0][0], bounds[1][0])
    step = 1
    if len(bounds) == 3:
        steps = require_integer(bounds[2][0], scope, bounds[2][1], "the step of `range`")
        scope.check_elements(steps != 0, bounds[2][0], "the step of `range` cannot be {}", bounds[2][1])
        step = int(require_uniform(steps, bounds[2][0].is_batched, bounds[2][1]))
    if inclusive:
        stop = apply_elementwise("add", [stop, Value.from_array(1)], scope, span)
    count = count_steps(first, stop, step, scope, span)
    max_counts = compute_length_bounds(count.node)[1]
    if not np.isfinite(max_counts).all():
        hint = "a range may depend on the lengths of lists through `+`, `-`, `//`, `min` and `max`"
        raise NonConstantError("the length of this range depends on a variable", span, hint)
    if (max_counts != np.floor(max_counts)).any():
        raise ModelError(f"{role} must be an integer", span)
    return first, count, step, max_counts.astype(np.int64)


def make_positions(first: Value, step: int, width: int, scope: Scope, span: Span) -> Value:
    """Return the vector `first + step * range(width)`."""
    scope.check_array_size((width,), span, first.is_batched)
    return apply_elementwise("add", [first, Value.from_array(step * np.arange(width))], scope, span)


def make_padded_range(bounds: Sequence[tuple[Value, Span]], inclusive: bool, scope: Scope, span: Span) -> PaddedValue:
    first, count, step, max_counts = bind_variable_range(bounds, inclusive, scope, span)
    return PaddedValue(make_positions(first, step, int(max_counts.max(initial=0)), scope, span), count)


def merge_lists(groups: Sequence[tuple[Scope, Value]], scope: Scope, span: Span) -> PaddedValue:
    """Return one list for each iteration of `scope`, from the constant vectors of its disjoint `groups`."""
    values = unify_labels([value for _, value in groups], span)
    arrays = [
        build.get_constant_value(p.broadcast_over_iterations(v)) for (p, _), v in zip(groups, values, strict=True)
    ]
    lengths = np.zeros(scope.iteration_count or 0, np.int64)
    items = np.zeros((len(lengths), max(array.shape[1] for array in arrays)), np.result_type(*arrays))
    for (part, _), array in zip(groups, arrays, strict=True):
        rows = part.map_iterations_to(scope)
        items[rows, : array.shape[1]], lengths[rows] = array, array.shape[1]
    return PaddedValue(values[0].with_node(build.make_constant(items), False), Value.from_array(lengths))


def to_nested_lists(padded: PaddedValue) -> list[object]:
    """Return the constant `padded` as nested lists without padding."""
    items = padded.items.decode_labels(to_numbers(build.get_constant_value(padded.items.node)))
    items = format_dates(items) if padded.items.is_date else items
    lengths = np.broadcast_to(build.get_constant_value(padded.length.node), items.shape[: padded.axis])

    def convert(rows: Array, row_lengths: Array) -> list[object]:
        return (
            list(map(convert, rows, row_lengths, strict=True))
            if row_lengths.ndim
            else rows[: int(row_lengths)].tolist()
        )

    return convert(items, lengths)

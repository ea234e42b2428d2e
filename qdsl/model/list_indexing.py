"""Subscripts and concatenation of variable-length arrays."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.functions.call_context import CallContext
from qdsl.model.indexing import bind_subscript, is_literal
from qdsl.model.list_lengths import compute_length_bounds, is_index_in_range
from qdsl.model.operators import align_values, apply_elementwise, select_elementwise
from qdsl.model.padding import (
    append_axes,
    build_mask,
    collect_loop_bounds,
    count_steps,
    make_positions,
    simplify_padded,
    unify_padding,
)
from qdsl.model.scope import Scope, require_array, require_integer, require_scalar, require_uniform
from qdsl.model.values import BoundValue, PaddedValue, Value, format_shape, unify_labels
from qdsl.syntax import ast

_NEGATIVE_HINT = "only a negative literal counts from the end"


def subscript_value(
    target: BoundValue, indices: Sequence[ast.Expression | Value], tree: ast.Index, scope: Scope
) -> Value:
    """Apply the ordinary subscript with `indices` to `target`. `tree` gives the source positions."""
    scope = scope.make_child()
    trees = tuple(scope.name_value(index, tree.span) if isinstance(index, Value) else index for index in indices)
    subscript = ast.Index(tree.span, scope.name_value(target, tree.target.span), trees)
    return require_array(bind_subscript(subscript, scope), tree.span)


def bind_padded_indices(target: BoundValue, tree: ast.Index, scope: Scope) -> Value | PaddedValue:
    """Bind a subscript in which some index is a variable-length array, as in `cost[route[k]]`."""
    array_positions = [k for k, index in enumerate(tree.indices) if not isinstance(index, ast.Slice)]
    values = [scope.bind_sequence(tree.indices[k]) for k in array_positions]
    items, template = unify_padding(values, scope, tree.span)
    indices, inner = list(tree.indices), scope.make_child()
    for k, value, item in zip(array_positions, values, items, strict=True):
        if isinstance(value, PaddedValue):
            indices[k] = inner.name_value(item, indices[k].span)
    if isinstance(target, PaddedValue):
        selection = bind_padded_target(target, replace(tree, indices=tuple(indices)), inner)
    else:
        selection = subscript_value(target, indices, tree, inner)
    is_adjacent = array_positions[-1] - array_positions[0] < len(array_positions)
    result = require_array(selection, tree.span)
    axis = array_positions[0] * is_adjacent + max(len(item.shape) for item in items) + template.axis
    return PaddedValue(result, template.length, axis - len(result.shape))


def bind_padded_target(target: PaddedValue, tree: ast.Index, scope: Scope) -> Value | PaddedValue:
    """Bind a subscript of the variable-length array `target`."""
    axis = len(target.items.shape) + target.axis
    leading, remaining = tree.indices[:axis], tree.indices[axis:]
    length = target.length
    if leading:
        shape = (*length.node.shape[: length.is_batched], *target.items.shape[:axis])
        length = (
            length
            if length.shape == shape[length.is_batched :]
            else length.with_node(
                build.broadcast(
                    align_values([length, Value.from_array(np.zeros(shape[length.is_batched :]))], scope, tree.span)[0][
                        0
                    ],
                    shape,
                )
            )
        )
        length = subscript_value(length.with_axes(target.items.axes[:axis]), leading, tree, scope)
    if not remaining:
        items = subscript_value(target.items, leading, tree, scope)
        return simplify_padded(PaddedValue(items, length, target.axis), tree.span)
    if not isinstance(remaining[0], ast.Slice):
        return _select_elements(target, length, axis, tree, scope)
    if length.shape:
        raise ModelError("slice one list at a time", tree.span, "select the list first, as in `route[k][1:]`")
    items = subscript_value(target.items, leading, tree, scope) if leading else target.items
    positions, count = _bind_slice(remaining[0], length, target.width, scope)
    items = subscript_value(items, [positions], tree, scope)
    if remaining[1:]:
        items = subscript_value(items, [ast.Slice(tree.span, None, None, None), *remaining[1:]], tree, scope)
    return simplify_padded(PaddedValue(items, count, -len(items.shape)), tree.span)


def _select_elements(target: PaddedValue, length: Value, axis: int, tree: ast.Index, scope: Scope) -> Value:
    """Return the elements at the index for `axis`. They are NaN where it is past the end of the list."""
    index_tree = tree.indices[axis]
    span, index = index_tree.span, scope.bind_numeric(index_tree)
    others = tree.indices[:axis], tree.indices[axis + 1 :]
    if index.shape and any(isinstance(other, ast.Slice) for other in others[0]):
        raise ModelError("index one list at a time", tree.span, "select the list first, as in `route[k][[0, 1]]`")
    is_safe = False
    if not index.source.uses:
        positions = require_integer(index, scope, span, "an index")
        if not is_literal(index_tree):
            scope.check_elements(positions >= 0, index, "index {} is negative", span, _NEGATIVE_HINT)
        elif (positions < 0).any():
            is_safe = bool((positions < 0).all())  # the lookup is NaN before the start
            shifted = apply_elementwise("add", [length, index], scope, span)
            index = select_elementwise(Value.from_array(positions < 0), shifted, index, scope, span)
    (index_node, length_node), is_batched, _ = align_values([index, length], scope, span)
    is_valid = Value(build.apply("<", index_node, length_node, span=span), is_batched)
    if not index.source.uses:
        positions = build.get_constant_value(index_node)
        if not length.source.uses:
            is_in_range = build.get_constant_value(is_valid.node) & (positions >= 0)
            index_value = Value.from_array(np.broadcast_to(positions, is_in_range.shape), is_batched=is_batched)
            scope.check_elements(is_in_range, index_value, "index {} is past the end of this list", span)
        premises = collect_loop_bounds(scope) if is_batched else []
        is_safe = not length.source.uses or is_index_in_range(positions, length_node, premises)
        index = apply_elementwise("min", [index, Value.from_array(target.width - 1)], scope, span)
    items = subscript_value(target.items, [*others[0], index, *others[1]], tree, scope)
    if is_safe:
        return items
    is_valid = append_axes(is_valid, len(items.shape) - len(is_valid.shape))
    (condition, node), is_batched, axes = align_values([is_valid, items], scope, span)
    return items.with_node(build.apply("where", condition, node, np.nan, span=tree.span), is_batched).with_axes(axes)


def _bind_slice(tree: ast.Slice, length: Value, width: int, scope: Scope) -> tuple[Value, Value]:
    """Return the padded positions that `tree` selects from a list of `length`, and their count."""
    role, step = "a slice's bound or step", 1
    if tree.step:
        value = require_scalar(scope.bind_array(tree.step), tree.step.span, role)
        steps = require_integer(value, scope, tree.step.span, role)
        scope.check_elements(steps != 0, value, "a slice's step cannot be {}", tree.step.span)
        step = int(require_uniform(steps, value.is_batched, tree.step.span)) or 1

    def combine(primitive: str, *values: Value) -> Value:
        return apply_elementwise(primitive, values, scope, tree.span)

    lower = Value.from_array(0 if step > 0 else -1)
    upper = length if step > 0 else combine("add", length, lower)

    def bind_bound(part: ast.Expression | None, is_upper: bool) -> Value:
        if part is None:
            return upper if is_upper else lower
        bound = require_scalar(scope.bind_numeric(part), part.span, role)
        if bound.source.uses:
            bound = combine("max", bound, lower)
        elif ((positions := require_integer(bound, scope, part.span, role)) < 0).any():
            if not is_literal(part):
                scope.check_elements(positions >= 0, bound, "slice bound {} is negative", part.span, _NEGATIVE_HINT)
            return combine("max", combine("add", length, bound), lower)
        return combine("min", bound, upper) if is_upper else bound

    start, stop = bind_bound(tree.start, step < 0), bind_bound(tree.stop, step > 0)
    count = count_steps(start, stop, step, scope, tree.span)
    max_count = int(min(compute_length_bounds(count.node)[1].max(initial=0), width))
    return _clip_positions(make_positions(start, step, max(max_count, 1), scope, tree.span), width), count


def _clip_positions(positions: Value, width: int) -> Value:
    return positions.with_node(build.apply("min", build.apply("max", positions.node, 0), width - 1))


def bind_concat(context: CallContext) -> Value | PaddedValue:
    """Concatenate scalars and vectors of fixed or variable length."""
    scope, span = context.scope, context.span
    parts = [scope.bind_sequence(argument) for argument in context.call.arguments]
    values = unify_labels([part if isinstance(part, Value) else part.items for part in parts], span)
    if matrix := next((value for value in values if len(value.shape) > 1), None):
        hint = "select one row, or flatten it with `reshape(x, -1)`"
        raise ModelError(f"`concat` needs scalars and lists, not {format_shape(matrix.shape)}", span, hint)
    vectors = [value if value.shape else value.with_axis() for value in values]
    fixed_count = next((k + 1 for k, part in enumerate(parts) if isinstance(part, PaddedValue)), len(parts))
    items, last = _join_vectors(vectors[:fixed_count], scope, span), parts[fixed_count - 1]
    if isinstance(last, Value):
        return items
    length = apply_elementwise("add", [last.length, Value.from_array(items.shape[0] - last.width)], scope, span)
    for part, vector in zip(parts[fixed_count:], vectors[fixed_count:], strict=True):
        if not (width := vector.shape[0]):
            continue
        head = PaddedValue(_join_vectors([items, vector], scope, span), length)
        if width > 1:
            start = apply_elementwise("negate", [length], scope, span)
            positions = _clip_positions(make_positions(start, 1, head.width, scope, span), width)
            vector = subscript_value(vector, [positions], ast.Index(span, ast.Expression(span), ()), scope)
        items = select_elementwise(build_mask(head, scope, span), head.items, vector, scope, span)
        increment = part.length if isinstance(part, PaddedValue) else Value.from_array(width)
        length = apply_elementwise("add", [length, increment], scope, span)
    return PaddedValue(items, length)


def _join_vectors(vectors: Sequence[Value], scope: Scope, span: Span) -> Value:
    is_batched = any(vector.is_batched for vector in vectors)
    scope.check_array_size((sum(vector.shape[0] for vector in vectors),), span, is_batched)
    nodes = [scope.broadcast_over_iterations(vector) if is_batched else vector.node for vector in vectors]
    return vectors[0].with_node(build.rearrange(lambda *arrays: np.concatenate(arrays, -1), *nodes), is_batched)

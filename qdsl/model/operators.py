"""Operations that combine values: elementwise operators, matrix products, stacking and merging."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from qdsl._utils.arrays import Shape
from qdsl._utils.text import find_closest_match
from qdsl.data import Axes
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import LabelMismatchError, align_broadcast_axes, align_slots, align_trailing_axes
from qdsl.model.graph import Constant, Node
from qdsl.model.primitives import to_truth_values
from qdsl.model.scope import RaggedShapeError, Scope, pad_rank
from qdsl.model.values import Value, format_shape, unify_labels

_DATE_PRESERVING_PRIMITIVES = ("min", "max", "floor", "ceil")


def broadcast_shapes(shapes: Sequence[Shape], span: Span) -> Shape:
    """Return NumPy's broadcast of `shapes`, but reject an (n, 1) column combined with an (n,) vector."""
    distinct = list(dict.fromkeys(shapes))
    if len(distinct) == 1:
        return distinct[0]
    for shape in distinct:
        if len(shape) == 1 and shape[0] > 1 and (shape[0], 1) in distinct:
            raise ModelError(
                f"a column of {format_shape((shape[0], 1))} is broadcast against a vector of {format_shape(shape)}, "
                f"which would pair every element with every other",
                span,
                "take the column with `[:, 0]`; if all pairs are meant, write `outer(a, b)` or a loop",
            )
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        formatted_shapes = " and ".join(format_shape(shape) for shape in distinct if shape)
        raise ModelError(f"these arrays cannot be broadcast together: {formatted_shapes}", span) from None


def align_values(values: Sequence[Value], scope: Scope, span: Span) -> tuple[list[Node], bool, Axes]:
    """Return the nodes of `values`, aligned by label and padded for NumPy broadcasting.

    Also return whether the result has an iteration axis, and its labels.
    """
    values, axes = align_trailing_axes(values, scope, span)
    shape = broadcast_shapes([value.shape for value in values], span)
    is_batched = any(value.is_batched for value in values)
    if shape:
        scope.check_array_size(shape, span, is_batched)
    return [pad_rank(value, len(shape)) for value in values], is_batched, axes


def share_type(values: Sequence[Value], node: Node, is_batched: bool) -> Value:
    """Return a value for `node`, whose elements come from `values`. They must have one list of strings, if any."""
    return values[0].with_node(node, is_batched).as_date(all(value.is_date for value in values))


def apply_elementwise(primitive: str, values: Sequence[Value], scope: Scope, span: Span) -> Value:
    nodes, is_batched, axes = align_values(values, scope, span)
    is_date = primitive in _DATE_PRESERVING_PRIMITIVES and all(value.is_date for value in values)
    return Value(build.apply(primitive, *nodes, span=span), is_batched, is_date=is_date).with_axes(axes)


def compare_values(operator: str, left: Value, right: Value, scope: Scope, span: Span) -> Value:
    if operator in ("in", "not in"):
        return _test_membership(operator, left, right, scope, span)
    _check_choice_labels(left, right, scope, span)
    _check_choice_labels(right, left, scope, span)
    return apply_elementwise(operator, unify_labels([left, right], span), scope, span)


def _check_choice_labels(choice: Value, strings: Value, scope: Scope, span: Span) -> None:
    if choice.source.uses and choice.labels is not None and strings.labels is not None and not strings.source.uses:
        codes = build.get_constant_value(strings.node)
        is_valid = np.isin(strings.labels, choice.labels)[codes]
        if not is_valid.all():
            closest = find_closest_match(str(strings.labels[codes.flat[np.argmin(is_valid)]]), choice.labels.tolist())
            options = ", ".join(f'"{label}"' for label in choice.labels[:12]) + ", ..." * (len(choice.labels) > 12)
            hint = (f'did you mean "{closest}"? ' if closest else "") + f"the choices are {options}"
            scope.check_elements(is_valid, strings, "{} is not one of this choice's values", span, hint)


def _test_membership(operator: str, item: Value, options: Value, scope: Scope, span: Span) -> Value:
    if len(options.shape) != 1:
        raise ModelError(f"`{operator}` needs a list on its right, not {format_shape(options.shape)}", span)
    equal = compare_values("==", item.with_axis().with_axis(), options.with_axis(-2), scope, span)
    is_member = build.reshape(build.reduce_axis("any", equal.node, -1, span), equal.node.shape[:-2])
    return Value(is_member if operator == "in" else build.apply("not", is_member), equal.is_batched).with_axes(
        item.axes
    )


def select_elementwise(condition: Value, then: Value, otherwise: Value, scope: Scope, span: Span) -> Value:
    """Return `then if condition else otherwise`, elementwise."""
    branches = unify_labels([then, otherwise], span)
    (condition_node, *nodes), is_batched, axes = align_values([condition, *branches], scope, span)
    if isinstance(condition_node, Constant):
        mask = to_truth_values(condition_node.value)
        node = build.rearrange(lambda a, b: np.asarray(np.where(mask, a, b)), *nodes)
    else:
        node = build.apply("where", condition_node, *nodes, span=span)
    return share_type(branches, node, is_batched).with_axes(axes)


def multiply_matrices(left: Value, right: Value, scope: Scope, span: Span) -> Value:
    """Return `left @ right`."""
    if not left.shape or not right.shape:
        raise ModelError("`@` needs an array on each side", span, "`*` multiplies by a scalar")
    if not (left.axes or right.axes):
        return _multiply_aligned(left, right, scope, span)
    operands, left_rank, right_rank = [left, right], len(left.shape), len(right.shape)
    align_slots(operands, [(0, left_rank - 1), (1, max(right_rank - 2, 0))], scope, span)
    axes = list(align_broadcast_axes(operands, [max(left_rank - 2, 0), max(right_rank - 2, 0)], scope, span))
    axes += [*left.padded_axes[-2:-1], *(right.padded_axes[-1:] if right_rank > 1 else ())]
    return _multiply_aligned(operands[0], operands[1], scope, span).with_axes(axes)


def _multiply_aligned(left: Value, right: Value, scope: Scope, span: Span) -> Value:
    if left.shape[-1] != right.shape[-min(2, len(right.shape))]:
        raise ModelError(
            f"`@` cannot multiply {format_shape(left.shape)} by {format_shape(right.shape)}",
            span,
            "the last dimension on the left must equal the first on the right; `.T` transposes",
        )
    stack_shape = broadcast_shapes([left.shape[:-2], right.shape[:-2]], span)
    shape = stack_shape + left.shape[-2:-1] + (right.shape[-1:] if len(right.shape) > 1 else ())
    scope.check_array_size(shape, span, left.is_batched or right.is_batched)
    if not (left.is_batched or right.is_batched):
        return Value(build.matmul(left.node, right.node, span))
    if not right.is_batched and len(right.shape) <= 2:
        return Value(build.matmul(left.node, right.node, span), True)
    if not left.is_batched and len(left.shape) <= 2 and len(right.shape) == 1:
        return Value(build.matmul(right.node, build.rearrange(np.transpose, left.node), span), True)
    right = right.with_axis() if len(right.shape) == 1 else right
    left = left.with_axis(-2) if len(left.shape) == 1 else left
    node = build.matmul(pad_rank(left, len(stack_shape) + 2), pad_rank(right, len(stack_shape) + 2), span)
    return Value(build.reshape(node, (node.shape[0], *shape)), True)


def stack_values(items: Sequence[Value], scope: Scope, span: Span) -> Value:
    """Stack `items`, whose shapes must be equal, along a new first axis."""
    if not items:
        return Value.from_array(np.zeros(0, np.int64), span)
    items = unify_labels(items, span)
    shape = items[0].shape
    if mismatch := next((item for item in items if item.shape != shape), None):
        raise ModelError(
            f"the items of a list must have equal shapes, "
            f"but these are {format_shape(shape)} and {format_shape(mismatch.shape)}",
            span,
            "for lists of different lengths, use a list of pairs or a 0/1 matrix",
        )
    items, axes = align_trailing_axes(items, scope, span)
    is_batched = any(item.is_batched for item in items)
    scope.check_array_size((len(items), *shape), span, is_batched)
    if not is_batched:
        node = build.reshape(build.join([item.node for item in items], span), (len(items), *shape))
    else:
        node = build.rearrange(lambda *parts: np.stack(parts, 1), *map(scope.broadcast_over_iterations, items))
    return share_type(items, node, is_batched).with_axes((None, *axes))


def merge_iteration_groups(parts: Sequence[tuple[Scope, Value]], scope: Scope, span: Span) -> Value:
    """Merge `parts`, the values for disjoint groups of iterations, into one value for all iterations of `scope`."""
    values = unify_labels([value for _, value in parts], span)
    iterations = [part.map_iterations_to(scope) for part, _ in parts]
    shapes = list(dict.fromkeys(value.shape for value in values))
    if len(shapes) > 1:
        keys = np.empty(scope.iteration_count or 0, np.int64)
        for members, value in zip(iterations, values, strict=True):
            keys[members] = shapes.index(value.shape)
        raise RaggedShapeError(span, keys)
    scope.check_array_size(shapes[0], span, True)
    axes: Axes = ()
    with suppress(LabelMismatchError):  # the groups are alternatives, so their labels need not agree
        values, axes = align_trailing_axes([value.with_axes(value.invariant_axes) for value in values], scope, span)
    permutation = np.empty(scope.iteration_count or 0, np.int64)
    permutation[np.concatenate(iterations)] = np.arange(len(permutation))
    nodes = [part.broadcast_over_iterations(value) for (part, _), value in zip(parts, values, strict=True)]
    node = build.rearrange(lambda *arrays: np.concatenate(arrays)[permutation], *nodes)
    return share_type(values, node, True).with_axes(axes)

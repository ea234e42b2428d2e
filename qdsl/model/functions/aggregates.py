"""Reductions such as `sum` and `min`: over an array, along an axis, or across the items of a generator."""

import math

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, compute_segment_ids
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.functions.call_context import CallContext
from qdsl.model.graph import Node
from qdsl.model.loops import bind_comprehension_items, hoist_scope
from qdsl.model.operators import align_values, apply_elementwise, stack_values
from qdsl.model.padding import build_loop_mask, build_mask
from qdsl.model.scope import (
    Scope,
    TypeCheckError,
    VariableLengthError,
    require_integer,
    require_numeric,
    require_scalar,
    require_uniform,
)
from qdsl.model.values import PaddedValue, Value, format_shape, unify_labels
from qdsl.syntax import ast

_REDUCTIONS_WITH_IDENTITY = ("sum", "prod", "any", "all", "alldiff")
_DATE_REDUCTIONS = ("min", "max", "mean")
_VARIADIC_REDUCTIONS = ("min", "max", "logsumexp", "alldiff")
_IDENTITIES: dict[str, float] = {"sum": 0, "prod": 1, "any": False, "all": True, "logsumexp": -math.inf}
_IDENTITIES |= {"min": math.inf, "argmin": math.inf, "max": -math.inf, "argmax": -math.inf}
_FIRST_DISTINCT_FILLER = -(2**45)
"""For `alldiff`, padding becomes consecutive integers from this one."""


def bind_reduction(context: CallContext) -> Value | PaddedValue:
    name, call, scope = context.name, context.call, context.scope
    _check_keywords(context)
    first = call.arguments[0]
    generator = isinstance(first, ast.Comprehension) and first.generator
    if call.keywords and (generator or len(call.arguments) > 1):
        raise ModelError("`axis` requires a single array argument", call.keywords[0][0].span)
    if len(call.arguments) > 1:
        return _reduce_arguments(name, call, scope)
    if isinstance(first, ast.Comprehension) and generator:
        return _reduce_generator(name, first, hoist_scope(first, scope), call.span)
    operand = scope.bind_sequence(first)
    if isinstance(operand, PaddedValue):
        list_axis = bind_axis(context, operand.items, None)[1] - operand.items.is_batched if call.keywords else None
        return reduce_padded(name, operand, list_axis, scope, call.span)
    value, axis = bind_axis(context, _check_operand(name, operand, first.span), default=None)
    return _reduce_axis(name, value, axis - value.is_batched, call.span)


def bind_softmax(context: CallContext) -> Value:
    (original,) = context.bind_numeric_arguments()
    value, axis = bind_axis(context, original, default=None)
    node = value.node
    if not node.size:
        return original
    normalizer = build.reduce_axis("logsumexp", node, axis, context.span)
    normalizer = build.reshape(normalizer, (*node.shape[:axis], 1, *node.shape[axis + 1 :]))
    probabilities = build.apply("exp", build.subtract(node, normalizer, context.span), span=context.span)
    return original.with_node(build.reshape(probabilities, original.node.shape)).with_axes(original.axes)


def bind_axis(context: CallContext, value: Value, default: int | None) -> tuple[Value, int]:
    """Return `value` and the axis of its node that `axis=` names, or else `default`. None flattens `value`."""
    _check_keywords(context)
    axis, span, scope = default, context.span, context.scope
    if context.call.keywords:
        tree = context.call.keywords[0][1]
        span, axis_value = tree.span, require_scalar(scope.bind_array(tree), tree.span, "`axis`")
        axis = int(require_uniform(require_integer(axis_value, scope, span, "`axis`"), axis_value.is_batched, span))
    if axis is None and len(value.shape) == 1:
        return value, int(value.is_batched)
    if axis is None:
        node = value.node
        shape = (*node.shape[: value.is_batched], math.prod(value.shape))
        return value.with_node(build.reshape(node, shape)), len(shape) - 1
    if not -len(value.shape) <= axis < len(value.shape):
        raise TypeCheckError(f"there is no axis {axis} in {format_shape(value.shape)}", span, "axes count from 0")
    return value, axis % len(value.shape) + value.is_batched


def _check_keywords(context: CallContext) -> None:
    if unknown := next((key for key, _ in context.call.keywords if key.name != "axis"), None):
        raise TypeCheckError(
            f"`{context.name}` has no argument `{unknown.name}`", unknown.span, "its only keyword is `axis`"
        )


def _check_operand(name: str, value: Value, span: Span) -> Value:
    return value if name == "alldiff" else require_numeric(value, span)


def _reduce_arguments(name: str, call: ast.Call, scope: Scope) -> Value:
    if name not in _VARIADIC_REDUCTIONS:
        hint = f"give an axis by keyword, as in `{name}(x, axis=0)`, or list the items: `{name}([a, b])`"
        raise ModelError(f"`{name}` takes one array or generator", call.arguments[1].span, hint)
    values = unify_labels(
        [_check_operand(name, scope.bind_array(tree), tree.span) for tree in call.arguments], call.span
    )
    if name in ("min", "max") and len(values) == 2:
        return apply_elementwise(name, values, scope, call.span)
    nodes, is_batched, axes = align_values(values, scope, call.span)
    shape = np.broadcast_shapes(*(node.shape for node in nodes))
    items = [
        Value(build.broadcast(node, shape), is_batched, is_date=value.is_date)
        for node, value in zip(nodes, values, strict=True)
    ]
    return _reduce_axis(name, stack_values(items, scope, call.span), 0, call.span).with_axes(axes)


def _reduce_axis(name: str, value: Value, axis: int, span: Span) -> Value:
    axes, is_date = value.axes[:axis] + value.axes[axis + 1 :], value.is_date and name in _DATE_REDUCTIONS
    node, axis = value.node, axis + value.is_batched
    shape = node.shape[:axis] + node.shape[axis + 1 :]
    if not node.shape[axis] and 0 not in shape and name not in _REDUCTIONS_WITH_IDENTITY:
        raise ModelError(f"`{name}` of an empty array is undefined", span)
    if axis < len(shape):
        node = build.rearrange(lambda array: np.moveaxis(array, axis, -1), node)
    counts = np.full(math.prod(shape), node.shape[-1])
    return Value(
        build.reshape(_reduce_segments(name, node, counts, span), shape), value.is_batched, is_date=is_date
    ).with_axes(axes)


def _reduce_generator(name: str, generator: ast.Comprehension, scope: Scope, span: Span) -> Value:
    items, counts, inner = bind_comprehension_items(generator, scope, skips_false=name in ("sum", "any"))
    mask = condition.node if (condition := build_loop_mask(inner, scope)) else None
    node, shape = _check_operand(name, items, generator.body.span).node, items.shape
    if not counts.all() and name not in _REDUCTIONS_WITH_IDENTITY:
        iteration = None if scope.iteration_count is None else int(np.argmin(counts))
        raise scope.make_error(f"`{name}` of an empty generator is undefined", span, iteration=iteration)
    is_date = items.is_date and name in _DATE_REDUCTIONS
    if not shape:
        return scope.wrap_iterations(_reduce_masked(name, node, mask, counts, span)).as_date(is_date)
    scope.check_array_size(shape, span, True)
    node = build.rearrange(lambda array: np.moveaxis(array, 0, -1), node)
    node = _reduce_masked(name, node, mask, np.tile(counts, math.prod(shape)), span)
    node = build.reshape(node, (*shape, len(counts)))
    node = build.rearrange(lambda array: np.moveaxis(array, -1, 0), node)
    return scope.wrap_iterations(node).as_date(is_date).with_axes(items.axes)


def reduce_padded(name: str, padded: PaddedValue, axis: int | None, scope: Scope, span: Span) -> Value | PaddedValue:
    """Reduce `padded` along the non-negative `axis`, or entirely."""
    items, list_axis = _check_operand(name, padded.items, span), len(padded.items.shape) + padded.axis
    if axis is not None and axis > list_axis:
        return PaddedValue(_reduce_axis(name, items, axis, span), padded.length, padded.axis + 1)
    if axis is not None and axis < list_axis:
        raise VariableLengthError(f"the lists along axis {axis} differ in length", span, f"write `axis={list_axis}`")
    (node, mask), is_batched, axes = align_values([items, build_mask(padded, scope, span)], scope, span)
    shape = np.broadcast_shapes(node.shape, mask.shape)
    node, result_shape = build.broadcast(node, shape), shape[:is_batched]
    if axis is not None:
        position = axis + is_batched
        node, mask = (
            build.rearrange(lambda array: np.moveaxis(np.broadcast_to(array, shape), position, -1), part)
            for part in (node, mask)
        )
        result_shape = node.shape[:-1]
    counts = np.full(math.prod(result_shape), node.size // max(math.prod(result_shape), 1))
    result = Value(build.reshape(_reduce_masked(name, node, mask, counts, span), result_shape), is_batched)
    return result if axis is None else result.with_axes(axes[:axis] + axes[axis + 1 :])


def _reduce_masked(name: str, node: Node, mask: Node | None, counts: Ints, span: Span) -> Node:
    """Like `_reduce_segments`, but only over the elements at which `mask`, which broadcasts to `node`, is true."""
    if mask is None:
        return _reduce_segments(name, node, counts, span)
    if name == "mean":
        sizes = _reduce_segments("sum", build.broadcast(mask, node.shape), counts, span)
        return build.apply("divide", _reduce_masked("sum", node, mask, counts, span), sizes, span=span)
    if name == "std":
        means = _reduce_masked("mean", node, mask, counts, span)
        means = build.take(means, compute_segment_ids(counts).reshape(node.shape))
        squares = build.apply("power", build.subtract(node, means, span), 2, span=span)
        return build.apply("sqrt", _reduce_masked("mean", squares, mask, counts, span), span=span)
    if name == "alldiff":
        filler = _FIRST_DISTINCT_FILLER + np.arange(node.size).reshape(node.shape)
        return _reduce_segments(name, build.apply("where", mask, node, filler, span=span), counts, span)
    return _reduce_segments(name, build.apply("where", mask, node, _IDENTITIES[name], span=span), counts, span)


def _reduce_segments(name: str, node: Node, counts: Ints, span: Span) -> Node:
    """Apply the reduction `name` to consecutive segments of the flattened `node`, whose lengths are `counts`."""
    if name == "mean":
        return build.apply("divide", _reduce_segments("sum", node, counts, span), counts, span=span)
    if name == "std":
        means = build.take(
            _reduce_segments("mean", node, counts, span), compute_segment_ids(counts).reshape(node.shape)
        )
        squares = build.apply("power", build.subtract(node, means, span), 2, span=span)
        return build.apply("sqrt", _reduce_segments("mean", squares, counts, span), span=span)
    return build.reduce(name, node, compute_offsets(counts), (len(counts),), span)

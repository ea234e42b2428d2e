"""The built-in functions for array construction, reshaping and linear algebra."""

import math

import numpy as np

from qdsl.data import Table
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import align_slots, align_square_matrix
from qdsl.model.free_names import find_free_names
from qdsl.model.functions.call_context import CallContext
from qdsl.model.linear_algebra import is_singular
from qdsl.model.loops import bind_range_parameters, make_range_array
from qdsl.model.operators import apply_elementwise
from qdsl.model.scope import Scope, require_array
from qdsl.model.values import Value, format_shape, relabel_value
from qdsl.syntax import ast


def bind_len(context: CallContext) -> Value:
    tree = context.call.arguments[0]
    bound_value = context.scope.bind_expression(tree)
    shape = (len(bound_value),) if isinstance(bound_value, Table) else require_array(bound_value, tree.span).shape
    if not shape:
        raise ModelError("`len` needs an array or a table, but this is a scalar", tree.span)
    return Value.from_array(shape[0], context.span)


def bind_range(context: CallContext) -> Value:
    bounds = [(context.scope.bind_array(tree), tree.span) for tree in context.call.arguments]
    items = make_range_array(*bind_range_parameters(bounds, False, context.scope), context.scope, context.span)
    return items.as_date(bounds[0][0].is_date)


def bind_eye(context: CallContext) -> Value:
    shape = context.bind_shape()
    if len(shape) != 1:
        raise ModelError("`eye` takes one size", context.span)
    context.scope.check_array_size(shape * 2, context.span)
    return Value.from_array(np.eye(shape[0], dtype=np.int64), context.span)


def bind_full(fill_value: int, context: CallContext) -> Value:
    return Value.from_array(np.full(context.bind_shape(), fill_value), context.span)


def _make_misplaced_random_error(span: Span) -> ModelError:
    hint = "draw all the numbers first, as in `let r = random(n)`, and use `r[i]` here"
    return ModelError("`random` cannot be used inside a function or a loop", span, hint)


def check_no_random(function: ast.Let, scope: Scope) -> None:
    for name in find_free_names(function):
        if name.name == "random" and scope.resolve_name("random") is None:
            raise _make_misplaced_random_error(name.span)


def bind_random(context: CallContext) -> Value:
    if context.scope.parent:
        raise _make_misplaced_random_error(context.span)
    # Seeding by call index, not by character offset, keeps the values when the file is reformatted.
    statement_index, statement = context.scope.env.statement
    call_index = sum(
        name.name == "random" and name.span.start < context.span.start for name in find_free_names(statement)
    )
    return Value.from_array(
        np.random.default_rng([context.scope.env.seed, statement_index, call_index]).random(context.bind_shape()),
        context.span,
    )


def bind_reshape(context: CallContext) -> Value:
    value, shape = context.scope.bind_array(context.call.arguments[0]), context.bind_lengths(1)
    size, known_size = math.prod(value.shape), math.prod(length for length in shape if length != -1)
    if shape.count(-1) == 1 and known_size > 0 and size % known_size == 0:
        shape[shape.index(-1)] = size // known_size
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise ModelError(
            f"{format_shape(value.shape)} cannot be reshaped to {format_shape(tuple(shape))}", context.span
        )
    context.scope.check_array_size(shape, context.span)
    node = value.node
    return value.with_node(build.reshape(node, (*node.shape[: value.is_batched], *shape)))


def bind_outer(context: CallContext) -> Value:
    left, right = context.bind_array_argument(0, 1), context.bind_array_argument(1, 1)
    return apply_elementwise("multiply", [left.with_axis(), right.with_axis(-2)], context.scope, context.span)


def bind_diag(context: CallContext) -> Value:
    (value,) = context.bind_numeric_arguments()
    if len(value.shape) == 2:
        value = align_square_matrix(value, context.scope, context.span)
        diagonal = value.with_node(build.rearrange(lambda array: np.diagonal(array, 0, -2, -1), value.node))
        return diagonal.with_axes(value.axes[:1] if value.shape[0] == value.shape[1] else ())
    if len(value.shape) != 1:
        raise ModelError(f"`diag` needs a list or a matrix, not {format_shape(value.shape)}", context.span)
    context.scope.check_array_size(value.shape * 2, context.span, value.is_batched)
    is_diagonal = np.eye(value.shape[0], dtype=bool)
    node = build.rearrange(
        lambda array, zero: np.where(is_diagonal, array[..., None], zero), value.node, build.make_constant(0)
    )
    return value.with_node(node).with_axes(value.axes * 2)


def bind_solve(context: CallContext) -> Value:
    matrix, right_hand_side = context.bind_array_argument(0, 2), context.scope.bind_numeric(context.call.arguments[1])
    if len(right_hand_side.shape) not in (1, 2) or right_hand_side.shape[0] != matrix.shape[0]:
        raise ModelError(
            f"`solve` cannot combine {format_shape(matrix.shape)} and {format_shape(right_hand_side.shape)}",
            context.span,
        )
    operands = [matrix, right_hand_side]
    align_slots(operands, [(0, 0), (1, 0)], context.scope, context.span)
    matrix, right_hand_side = operands
    columns = right_hand_side if len(right_hand_side.shape) == 2 else right_hand_side.with_axis()
    node = build.solve(matrix.node, columns.node, context.span)
    _check_nonsingular(matrix, "`solve` has no unique solution", context)
    return Value(
        build.reshape(node, node.shape[:-2] + right_hand_side.shape), matrix.is_batched or right_hand_side.is_batched
    ).with_axes((matrix.get_axis(1), *right_hand_side.padded_axes[1:]))


def bind_inv(context: CallContext) -> Value:
    matrix = context.bind_array_argument(0, 2)
    _check_nonsingular(matrix, "it has no inverse", context)
    identity = build.make_constant(np.eye(matrix.shape[0]))
    return Value(build.solve(matrix.node, identity, context.span), matrix.is_batched).with_axes(matrix.axes[::-1])


def _check_nonsingular(matrix: Value, consequence: str, context: CallContext) -> None:
    if not matrix.source.uses and is_singular(build.get_constant_value(matrix.node)).any():
        raise ModelError(f"this matrix is singular, so {consequence}", context.call.arguments[0].span)


def bind_trace(context: CallContext) -> Value:
    (value,) = context.bind_numeric_arguments()
    if len(value.shape) != 2:
        raise ModelError(f"`trace` needs a matrix, not {format_shape(value.shape)}", context.span)
    value = align_square_matrix(value, context.scope, context.span)
    diagonal = build.rearrange(lambda array: np.diagonal(array, 0, -2, -1), value.node)
    return Value(build.reduce_axis("sum", diagonal, span=context.span), value.is_batched)


def bind_logdet(context: CallContext) -> Value:
    matrix = align_square_matrix(context.bind_array_argument(0, 2), context.scope, context.span)
    return Value(build.logdet(matrix.node, span=context.span), matrix.is_batched)


def bind_unique(context: CallContext) -> Value:
    value = context.scope.bind_array(context.call.arguments[0])
    return Value.from_array(context.factorize(value)[0], context.span).as_date(value.is_date)


def bind_codes(context: CallContext) -> Value:
    value = context.scope.bind_array(context.call.arguments[0])
    return Value.from_array(context.factorize(value)[1], context.span).with_axes(value.invariant_axes)


def bind_index(context: CallContext) -> Value:
    names, tree = context.get_constant(context.bind_array_argument(0, 1, numeric=False)), context.call.arguments[1]
    query = context.scope.bind_array(tree)
    if (names.dtype.kind == "U") != (query.labels is not None):
        raise ModelError("`index` cannot look for a number among strings, or a string among numbers", context.span)
    if query.labels is None and query.source.uses:
        context.scope.check_array_size((*query.shape, len(names)), context.span, query.is_batched)
        matches = build.apply("==", query.with_axis().node, names, span=context.span)
        first_match = build.apply(
            "where", build.reduce_axis("any", matches), build.reduce_axis("argmax", matches), np.nan
        )
        return Value(first_match, query.is_batched).with_axes(query.axes)
    keys = build.get_constant_value(query.node) if query.labels is None else query.labels
    sorted_names, first_indices, counts = np.unique(names, return_index=True, return_counts=True)
    sorted_indices = np.searchsorted(sorted_names, keys)
    occurrence_counts = np.where(np.isin(keys, sorted_names), np.append(counts, 0)[sorted_indices], 0)
    for is_valid, problem in ((occurrence_counts > 0, "is not in"), (occurrence_counts < 2, "is more than once in")):
        message = f"{{}} {problem} `{context.call.arguments[0].span.text}`"
        if query.source.uses:
            context.scope.check_elements(is_valid, Value.from_array(keys), message, tree.span)
        else:
            context.scope.check_elements(
                is_valid if query.labels is None else is_valid[build.get_constant_value(query.node)],
                query,
                message,
                tree.span,
            )
    indices = np.append(first_indices, 0)[sorted_indices]
    return (
        Value.from_array(indices, context.span, query.is_batched).with_axes(query.axes)
        if query.labels is None
        else relabel_value(query, None, indices)
    )

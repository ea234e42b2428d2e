"""The built-in functions that create, read and remove axis labels."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np

from qdsl import data
from qdsl._utils.arrays import Ints
from qdsl.data import Axis, format_labels
from qdsl.errors import ModelError
from qdsl.model import build
from qdsl.model.alignment import align_slots
from qdsl.model.evaluator import to_numbers
from qdsl.model.functions.aggregates import bind_axis
from qdsl.model.functions.call_context import CallContext
from qdsl.model.label_indexing import find_label_positions
from qdsl.model.operators import share_type
from qdsl.model.scope import (
    NonConstantError,
    TypeCheckError,
    pad_rank,
    require_array,
    require_scalar,
    require_uniform,
)
from qdsl.model.values import Value, format_shape, unify_labels
from qdsl.syntax import ast


def bind_labels(context: CallContext) -> Value:
    tree = context.call.arguments[0]
    bound_value = context.scope.bind_expression(tree)
    if isinstance(bound_value, data.Table):
        row_count, names = len(bound_value), Axis.from_texts(list(bound_value.names))
        placeholder = Value.from_array(np.broadcast_to(False, (row_count, len(names))))
        bound_value = placeholder.with_axes((bound_value.row_axis, names))
    value, node_axis = bind_axis(context, require_array(bound_value, tree.span), default=0)
    dimension = node_axis - value.is_batched
    if (axis := value.get_axis(dimension)) is None:
        hint = 'labels come from a declaration such as `binary x[names]`, a `matrix`, or a table with `key="name"`'
        raise TypeCheckError(f"axis {dimension} of `{tree.span.text}` has no labels", tree.span, hint)
    if axis.is_batched:
        labels = Value.from_array(Axis(axis.source).to_array()[axis.indices], context.span, True)
    else:
        labels = Value.from_array(axis.to_array(), context.span)
    return labels.with_axes((axis,))


def bind_drop_labels(context: CallContext) -> Value:
    return replace(context.scope.bind_array(context.call.arguments[0]), axes=(), table=None)


def bind_columns(context: CallContext) -> Value:
    keywords, trees = zip(*_list_arguments(context), strict=True)
    values = unify_labels([context.scope.bind_array(tree) for tree in trees], context.span)
    slots = [(k, 0) for k, value in enumerate(values) if value.shape]
    row_axis = align_slots(values, slots, context.scope, context.span)
    lengths = {value.shape[0] for value in values if value.shape}
    if len(lengths) != 1 or any(len(value.shape) > 2 for value in values):
        shapes = ", ".join(dict.fromkeys(format_shape(value.shape) for value in values))
        raise ModelError(f"`columns` needs lists or matrices of equal length, but got {shapes}", context.span)
    row_count, is_batched = lengths.pop(), any(value.is_batched for value in values)
    context.scope.check_array_size(
        (row_count, sum(math.prod(value.shape[1:]) for value in values)), context.span, is_batched
    )
    iteration_shape, blocks = (context.scope.iteration_count or 0,) * is_batched, []
    for value in values:
        block = pad_rank(value if len(value.shape) == 2 else value.with_axis(), 2)
        blocks.append(build.broadcast(block, (*iteration_shape, row_count, block.shape[-1])))
    node = build.rearrange(lambda *arrays: np.concatenate(arrays, -1), *blocks)
    return share_type(values, node, is_batched).with_axes((row_axis, _name_columns(keywords, trees, values)))


def _list_arguments(context: CallContext) -> list[tuple[str | None, ast.Expression]]:
    """Return the keyword, if any, and the tree of each argument, in source order."""
    call = context.call
    arguments = [*((None, tree) for tree in call.arguments), *((key.name, tree) for key, tree in call.keywords)]
    if not arguments:
        raise ModelError(f"`{context.name}` takes at least 1 argument, not 0", context.span)
    return sorted(arguments, key=lambda argument: argument[1].span.start)


def _get_column_name(tree: ast.Expression) -> str:
    match tree:
        case ast.Attribute(name=ast.Name(name=name)) if name != "T":
            return name
        case ast.Index(indices=(ast.String(value=name),)):
            return name
        case ast.Call(function=ast.Name(name="dummies"), arguments=(argument,)):
            return _get_column_name(argument)
    return " ".join(tree.span.text.split())


def _name_columns(
    keywords: tuple[str | None, ...], trees: tuple[ast.Expression, ...], values: list[Value]
) -> Axis | None:
    """Return the column labels of `columns`, or None if no argument has a name. Equal labels get a prefix."""
    column_axes = [value.get_axis(1) if len(value.shape) == 2 else None for value in values]
    is_named = any(keywords) or any(value.table is not None for value in values)
    if not (is_named or any(axis is not None for axis in column_axes)):
        return None
    entries: list[tuple[str, str]] = []  # a label, and its form with a prefix
    for keyword, tree, value, axis in zip(keywords, trees, values, column_axes, strict=True):
        name = keyword or _get_column_name(tree)
        if len(value.shape) < 2:
            entries.append((name, " ".join(tree.span.text.split()) if keyword is None else name))
        elif axis is None or axis.is_batched:
            entries += [(f"{name}[{k}]",) * 2 for k in range(value.shape[1])]
        else:
            entries += [(f"{name}={text}" if keyword else text, f"{name}={text}") for text in axis.texts]
    counts = Counter(label for label, _ in entries)
    texts = [label if counts[label] == 1 else prefixed for label, prefixed in entries]
    return Axis.from_texts(texts, "whole" if any(keywords) else "labels")


def bind_dummies(context: CallContext) -> Value:
    value = context.bind_array_argument(0, 1, numeric=False)
    levels, codes = context.factorize(value)
    for key, tree in context.call.keywords:
        if key.name != "like":
            raise TypeCheckError(f"`dummies` has no argument `{key.name}`", key.span, "its keyword is `like`")
        own_levels, levels = levels, context.factorize(context.scope.bind_array(tree))[0]
        index_by_level = {level: index for index, level in enumerate(levels.tolist())}
        if unknown := [level for level in own_levels.tolist() if level not in index_by_level]:
            raise TypeCheckError(f"the level `{unknown[0]}` does not occur in `{tree.span.text}`", context.span)
        codes = np.array([index_by_level[level] for level in own_levels.tolist()], np.int64)[codes]
    context.scope.check_array_size((len(codes), len(levels)), context.span)
    indicators = Value.from_array((codes[:, None] == np.arange(1, len(levels))).astype(np.int64), context.span)
    row_axis = None if value.is_batched else value.get_axis(0)
    return indicators.with_axes((row_axis, Axis.from_values(levels[1:], value.is_date, "labels")))


def bind_pivot(context: CallContext) -> Value:
    scope, span = context.scope, context.span
    if unknown := next((key for key, _ in context.call.keywords if key.name not in ("default", "like")), None):
        hint = "its keywords are `default` and `like`"
        raise TypeCheckError(f"`pivot` has no argument `{unknown.name}`", unknown.span, hint)
    keywords = {key.name: tree for key, tree in context.call.keywords}
    arguments = [context.bind_array_argument(position, 1, numeric=False) for position in (0, 1)]
    arguments.append(scope.bind_array(context.call.arguments[2]))
    default = Value.from_array(0 if arguments[2].labels is None else "")
    if tree := keywords.get("default"):
        default = require_scalar(scope.bind_array(tree), tree.span, "`default`")
    align_slots(arguments, [(k, 0) for k, value in enumerate(arguments) if value.shape], scope, span)
    if len({value.shape for value in arguments} - {()}) > 1:
        shapes = ", ".join(format_shape(value.shape) for value in arguments)
        raise ModelError(f"`pivot` needs lists of equal length, but got {shapes}", span)
    if any(value.is_batched for value in (*arguments, default)):
        raise ModelError("`pivot` cannot depend on a loop variable", span, "pivot once with `let`, and index that")
    axes, codes = zip(*(_encode_pivot_key(arguments[k], k, keywords.get("like"), context) for k in (0, 1)), strict=True)
    shape = (len(axes[0]), len(axes[1]))
    scope.check_array_size(shape, span)
    cells, values = codes[0] * shape[1] + codes[1], arguments[2]
    counts = np.bincount(cells, minlength=math.prod(shape))
    values, default = unify_labels([values, default], span)
    node = build.take(build.broadcast(values.node, cells.shape), np.argsort(cells, kind="stable"))
    if counts.max(initial=0) > 1:
        if values.labels is not None or values.is_date:
            row, column = divmod(int(counts.argmax()), shape[1])
            pair = ", ".join(axis.format_label(axis.texts[k]) for axis, k in zip(axes, (row, column), strict=True))
            raise ModelError(f"the pair {pair} is repeated, and `pivot` can add only numbers", span)
        sizes = counts[counts > 0]
        node = build.reduce("sum", node, np.append(0, np.cumsum(sizes)), sizes.shape, span)
    indices = np.where(counts > 0, np.cumsum(counts > 0) - 1, node.size).reshape(shape)
    parts = [values] if counts.all() else [values, default]
    source = node if counts.all() else build.join([node, default.node], span)
    return share_type(parts, build.take(source, indices, span), False).with_axes(axes)


def _encode_pivot_key(
    key: Value, dimension: int, like: ast.Expression | None, context: CallContext
) -> tuple[Axis, Ints]:
    """Return the labels of axis `dimension` of a pivot, and the position on it of each element of `key`."""
    levels, codes = context.factorize(key)
    if like is None:
        return Axis.from_values(levels, key.is_date), codes
    template = context.scope.bind_array(like)
    if len(template.shape) != 2 or (axis := template.invariant_axes[dimension]) is None:
        raise TypeCheckError("`like` needs a matrix with labels on both axes", like.span)
    if key.labels is None and not key.is_date:
        key = Value.from_array(np.array(format_labels(levels), str)[codes])
    positions = find_label_positions(key, axis, like.span, context.scope, context.call.arguments[dimension].span)
    return replace(axis, selection="whole", parent=None, is_declared=False), build.get_constant_value(positions.node)


def bind_computed_table(context: CallContext) -> data.Table:
    """Bind `table(name=values, ...)`. A column that depends on variables defers it until there is a solution."""
    scope, span = context.scope, context.span
    names, trees, values = [], [], []
    for keyword, tree in _list_arguments(context):
        names.append(keyword or _get_column_name(tree))
        if names[-1] in names[:-1]:
            raise TypeCheckError(f"two columns are named `{names[-1]}`", tree.span, "rename one, as in `other=...`")
        trees.append(tree)
        values.append(scope.bind_array(tree))
        if len(values[-1].shape) > 1:
            hint = "reduce or select one axis; a matrix is shown as a table if it is an output of its own"
            message = f"the column `{names[-1]}` must be a list or a scalar, not {format_shape(values[-1].shape)}"
            raise TypeCheckError(message, tree.span, hint)
    vectors = [(k, 0) for k, value in enumerate(values) if value.shape]
    axis = align_slots(values, vectors, scope, span)
    for k, _ in vectors:
        first = vectors[0][0]
        if values[k].shape != values[first].shape:
            lengths = f"{values[k].shape[0]:,} rows, but `{names[first]}` has {values[first].shape[0]:,}"
            raise ModelError(f"the column `{names[k]}` has {lengths}", trees[k].span)
    if any(value.source.uses for value in values):
        hint = "declare it with `output`, or name each column with its own `let`"
        raise NonConstantError("a table can hold variables only in an output", span, hint)
    shape, columns = values[vectors[0][0]].shape if vectors else (1,), {}
    for name, value in zip(names, values, strict=True):
        numbers = require_uniform(build.get_constant_value(value.node), value.is_batched, span)
        numbers = np.broadcast_to(to_numbers(numbers) if value.labels is None else numbers.astype(np.int64), shape)
        categories = None if value.labels is None else value.labels.tolist()
        columns[name] = data.ParsedColumn(numbers, np.zeros(shape, bool), (), categories, value.is_date)
    return data.build_computed_table(columns, None if axis is None or axis.is_batched else axis, scope.env.limits)

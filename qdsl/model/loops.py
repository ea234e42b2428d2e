"""Vectorization of `for` and `if` clauses as index arrays: a loop body is bound once for all iterations."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.data import Axis, Table
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.free_names import find_free_names
from qdsl.model.joins import JoinKey, evaluate_key, find_join_keys, match_keys
from qdsl.model.list_lengths import depends_on_lengths
from qdsl.model.operators import merge_iteration_groups
from qdsl.model.padding import bind_variable_range, collect_loop_bounds, make_padded_range
from qdsl.model.primitives import to_truth_values
from qdsl.model.scope import (
    Scope,
    ShapeMismatchError,
    VariableLengthError,
    require_array,
    require_constant,
    require_integer,
    require_scalar,
    require_uniform,
)
from qdsl.model.values import BoundValue, PaddedValue, TableRow, Value, format_shape, is_zero_one, unify_labels
from qdsl.syntax import ast

_FILTER_CHUNK_SIZE = 2**18
"""The number of iterations that are filtered at a time."""
_FILTER_WORK_FACTOR = 20
"""A loop with a filter may test this multiple of `Limits.terms`, since it retains no more than that limit."""


@dataclass(frozen=True)
class _IterationRanges:
    """For each outer iteration, `counts` indices from `first`. An index is a row of `source`, or the item itself."""

    first: Ints
    counts: Ints
    step: Ints | None = None
    source: Value | PaddedValue | Table | None = None
    order: Ints | None = None  # for a join: the indices, sorted by key
    axis: Axis | None = None  # the label of each row of `source`
    is_date: bool = False  # whether the items of a range are dates
    length: Value | None = None  # for a loop of variable length: how many of the `counts` indices are not padding

    def expand_indices(self, outer: slice, skipped: Array | int, counts: Ints) -> Ints:
        if self.step is None:
            indices = concatenate_ranges(self.first[outer] + skipped, counts)
        else:
            indices = np.repeat(self.first[outer], counts) + concatenate_ranges(skipped, counts) * np.repeat(
                self.step[outer], counts
            )
        return indices if self.order is None else self.order[indices]


def vectorize_clauses(clauses: Sequence[ast.Clause], scope: Scope, optional: Sequence[ast.If] = ()) -> Scope:
    """Return the scope of a loop body under `clauses`, nested in `scope`. Only joins apply the `optional` filters."""
    outer = scope
    if isinstance(clauses[0], ast.If) and scope.iteration_count is None:
        scope = Scope(scope.env, 1, {}, scope, np.zeros(1, np.int64))
    for index, clause in enumerate(clauses):
        filters = list(itertools.takewhile(lambda next_clause: isinstance(next_clause, ast.If), clauses[index + 1 :]))
        conditions = [next_clause.condition for next_clause in filters if isinstance(next_clause, ast.If)]
        with scope.propagate_ragged_errors(outer):
            if isinstance(clause, ast.For):
                scope = _expand_loop(clause, conditions, (*clauses[index + 1 :], *optional), scope)
            elif index == 0:
                scope = scope.select_iterations(_filter_iterations([clause.condition, *conditions], scope))
    return scope


def hoist_scope(tree: object, scope: Scope) -> Scope:
    """Return a scope outside all loops if `tree` is loop-invariant, and otherwise `scope`."""
    if scope.iteration_count is None:
        return scope
    used = (scope.find_local(name.name) for name in find_free_names(tree))
    varies = any(getattr(bound_value, "is_batched", False) for bound_value in used)
    return scope if varies else Scope(scope.env, None, {}, scope)


def bind_range_parameters(
    bounds: Sequence[tuple[Value, Span]], inclusive: bool, scope: Scope
) -> tuple[Array, Array, Array]:
    """Return the first item, count and step of `a..b` (if `inclusive`) or of `range(...)` with `bounds`."""
    role = "a bound of `..`" if inclusive else "an argument of `range`"
    integers = [require_integer(require_scalar(value, span, role), scope, span, role) for value, span in bounds]
    first, stop, step = (np.array(0), integers[0], np.array(1)) if len(bounds) == 1 else (*integers, np.array(1))[:3]
    if len(bounds) == 3:
        scope.check_elements(step != 0, bounds[2][0], "the step of `range` cannot be {}", bounds[2][1])
    return first, np.asarray(np.maximum(-((first - stop - inclusive) // step), 0)), step


def make_range_array(first: Array, counts: Array, step: Array, scope: Scope, span: Span) -> Value:
    is_batched = counts.ndim > 0
    count = int(require_uniform(counts, is_batched, span))
    scope.check_array_size((count,), span, is_batched)
    return Value.from_array(
        np.broadcast_to(first, counts.shape)[..., None] + step[..., None] * np.arange(count), span, is_batched
    )


def _expand_loop(
    loop: ast.For, conditions: list[ast.Expression], later_clauses: Sequence[ast.Clause], scope: Scope
) -> Scope:
    items = _bind_iterable(loop.items, scope)
    if items.length or collect_loop_bounds(scope):
        return _filter_padded_loop(conditions, _expand_items(loop, [], items, scope))
    if items.counts.sum(dtype=float) > _FILTER_CHUNK_SIZE:
        items = _apply_join(loop, list(find_join_keys(loop, later_clauses)), items, scope)
    return _expand_items(loop, conditions, items, scope)


def _filter_padded_loop(conditions: list[ast.Expression], scope: Scope) -> Scope:
    """Apply `conditions` within a loop of variable length. One that has variables makes iterations padding."""
    for condition in conditions:
        if not scope.iteration_count:
            break
        value = require_scalar(scope.bind_numeric(condition), condition.span, "the condition of an `if` clause")
        node = scope.broadcast_over_iterations(value)
        if node.uses:
            scope = scope.make_child()
            scope.loop_bound = np.zeros(node.size, np.int64), node if is_zero_one(node) else build.apply("!=", node, 0)
        else:
            scope = scope.select_iterations(np.flatnonzero(to_truth_values(build.get_constant_value(node))))
    return scope


def _expand_items(loop: ast.For, conditions: list[ast.Expression], items: _IterationRanges, scope: Scope) -> Scope:
    total, limits = items.counts.sum(dtype=float), scope.env.limits
    if not conditions:
        limits.check("terms", total, "this loop would have {} iterations", loop.span)
        return _make_loop_scope(
            loop, items, compute_segment_ids(items.counts), items.expand_indices(slice(None), 0, items.counts), scope
        )
    message = f"this loop would filter {total:.3g} iterations, as much work as {{}} terms"
    limits.check("terms", total / _FILTER_WORK_FACTOR, message, loop.span)
    starts, retained, count = compute_offsets(items.counts), [], 0
    for chunk_start in range(0, int(total) or 1, _FILTER_CHUNK_SIZE):
        outer = slice(
            int(np.searchsorted(starts[1:], chunk_start, "right")),
            int(np.searchsorted(starts[:-1], chunk_start + _FILTER_CHUNK_SIZE)),
        )
        bounds = np.clip(starts[outer.start : outer.stop + 1], chunk_start, chunk_start + _FILTER_CHUNK_SIZE)
        counts = np.diff(bounds)
        parent_indices = compute_segment_ids(counts) + outer.start
        indices = items.expand_indices(outer, bounds[:-1] - starts[outer], counts)
        selected = _filter_iterations(conditions, _make_loop_scope(loop, items, parent_indices, indices, scope))
        retained.append((parent_indices[selected], indices[selected]))
        count += len(selected)
        limits.check("terms", count, "this loop would have at least {} iterations", loop.span)
    parent_indices, indices = (np.concatenate(column) for column in zip(*retained, strict=True))
    return _make_loop_scope(loop, items, parent_indices, indices, scope)


def _filter_iterations(conditions: list[ast.Expression], scope: Scope) -> Ints:
    """Return the iterations in which all `conditions` hold. Each is evaluated only where the previous ones hold."""
    selected = np.arange(scope.iteration_count or 0)
    for index, condition in enumerate(conditions):
        if not len(selected):
            break
        part = scope.select_iterations(selected) if index else scope
        role = "the condition of an `if` clause"
        mask = np.zeros(len(selected), bool)
        for group, value in part.bind_by_shape(partial(Scope.bind_numeric, expression=condition)):
            mask[group.map_iterations_to(part)] = to_truth_values(
                require_constant(require_scalar(value, condition.span, role), condition.span, role)
            )
        selected = selected[mask]
    return selected


def _bind_iterable(tree: ast.Expression, scope: Scope) -> _IterationRanges:
    iteration_count = 1 if scope.iteration_count is None else scope.iteration_count
    if bounds := [(scope.bind_array(bound), bound.span) for bound in _get_range_arguments(tree, scope)]:
        if any(depends_on_lengths(value.source) for value, _ in bounds):
            return _bind_variable_range(bounds, tree, scope)
        columns = bind_range_parameters(bounds, isinstance(tree, ast.Range), scope)
        first, counts, step = (np.broadcast_to(column, iteration_count) for column in columns)
        return _IterationRanges(first, counts, step if len(bounds) == 3 else None, is_date=bounds[0][0].is_date)
    groups = list(scope.bind_by_shape(lambda part: part.bind_expression(tree)))
    if len(groups) == 1 and isinstance(padded := groups[0][1], PaddedValue):
        return _bind_padded_items(padded, scope)
    if tables := [(part, bound_value) for part, bound_value in groups if isinstance(bound_value, Table)]:
        return _bind_table_rows(tables, scope, tree.span)
    values = unify_labels([require_array(bound_value, tree.span) for _, bound_value in groups], tree.span)
    if not all(value.shape for value in values):
        hint = f"to count from 0, write `range({tree.span.text})`" if values[0].labels is None else None
        raise ModelError("a loop needs a list, range or table, but this is a scalar", tree.span, hint)
    if len({value.shape[1:] for value in values}) > 1:
        merge_iteration_groups(
            [(part, value) for (part, _), value in zip(groups, values, strict=True)], scope, tree.span
        )
    first, counts, nodes, start = np.zeros(iteration_count, np.int64), np.zeros(iteration_count, np.int64), [], 0
    for (part, _), value in zip(groups, values, strict=True):
        members = part.map_iterations_to(scope) if scope.iteration_count is not None else np.zeros(1, np.int64)
        rows = np.arange(len(members)) if value.rows is None else value.rows
        first[members], counts[members] = start + value.is_batched * rows * value.shape[0], value.shape[0]
        nodes.append(value.source)
        start += value.shape[0] * (value.source.shape[0] if value.is_batched else 1)
    source = values[0].with_node(build.reshape(build.join(nodes), (start, *values[0].shape[1:])), True)
    if len(values) > 1:
        return _IterationRanges(first, counts, source=source)
    source = source.with_axes(values[0].invariant_axes[1:])
    return _IterationRanges(first, counts, source=source, axis=_get_item_labels(values[0]))


def _get_item_labels(iterable: Value) -> Axis | None:
    """Return the labels of the first axis of `iterable`, or else its items if they are constant strings or dates."""
    if iterable.is_batched or iterable.get_axis(0) is not None:
        return None if iterable.is_batched else iterable.get_axis(0)
    if iterable.source.uses or len(iterable.shape) > 1 or not (iterable.is_date or iterable.labels is not None):
        return None
    items = build.get_constant_value(iterable.node)
    if iterable.labels is None:
        return Axis.from_values(items, True, "labels")
    return Axis.from_values(iterable.labels).select(items.astype(np.int64), "labels")


def _bind_variable_range(bounds: list[tuple[Value, Span]], tree: ast.Expression, scope: Scope) -> _IterationRanges:
    iteration_count, inclusive = (
        1 if scope.iteration_count is None else scope.iteration_count,
        isinstance(tree, ast.Range),
    )
    first, length, step, counts = bind_variable_range(bounds, inclusive, scope, tree.span)
    if first.source.uses:
        return _bind_padded_items(make_padded_range(bounds, inclusive, scope, tree.span), scope)
    columns = (build.get_constant_value(first.node).astype(np.int64), counts, np.array(step))
    firsts, counts, steps = (np.broadcast_to(column, iteration_count) for column in columns)
    return _IterationRanges(firsts, counts, steps, length=length)


def _bind_padded_items(padded: PaddedValue, scope: Scope) -> _IterationRanges:
    """Return the ranges of a loop over the first axis of `padded`: over one list's items, or over several lists."""
    items, shape = padded.items, padded.items.shape
    iteration_count = 1 if scope.iteration_count is None else scope.iteration_count
    counts = np.full(iteration_count, shape[0])

    def merge_axes(value: Value, value_shape: tuple[int, ...]) -> Value:
        node = scope.broadcast_over_iterations(value, value_shape)
        return value.with_node(build.reshape(node, (iteration_count * shape[0], *value_shape[1:])), True)

    first = np.arange(iteration_count) * shape[0]
    if len(shape) == -padded.axis:
        return _IterationRanges(first, counts, source=merge_axes(items, shape), length=padded.length)
    lists = PaddedValue(merge_axes(items, shape), merge_axes(padded.length, shape[: padded.axis]), padded.axis)
    return _IterationRanges(
        first, counts, source=lists, axis=None if items.is_batched or iteration_count > 1 else items.get_axis(0)
    )


def _bind_table_rows(tables: list[tuple[Scope, Table]], scope: Scope, span: Span) -> _IterationRanges:
    """Return the rows of `tables`, one per group of iterations, as one selection from their common source table."""
    iteration_count, source = 1 if scope.iteration_count is None else scope.iteration_count, tables[0][1]
    first, counts, start = np.zeros(iteration_count, np.int64), np.zeros(iteration_count, np.int64), 0
    if len(tables) == 1:
        return _IterationRanges(first, counts + len(source), source=source, axis=source.row_axis)
    if any(table.columns is not source.columns for _, table in tables):
        raise ModelError("this must be the same table in every iteration of the outer loop", span)
    for part, table in tables:
        members = part.map_iterations_to(scope)
        first[members], counts[members] = start, len(table)
        start += len(table)
    row_indices = [np.arange(len(table)) if table.selection is None else table.selection for _, table in tables]
    return _IterationRanges(first, counts, source=replace(source, selection=np.concatenate(row_indices)))


def _get_range_arguments(tree: ast.Expression, scope: Scope) -> tuple[ast.Expression, ...]:
    """Return the arguments of `tree` if it is a range. It is not materialized, since its length may vary."""
    match tree:
        case ast.Range():
            return tree.first, tree.last
        case ast.Call(function=ast.Name(name="range"), keywords=()) if scope.resolve_name("range") is None:
            return tree.arguments if len(tree.arguments) <= 3 else ()
    return ()


def _make_loop_scope(
    loop: ast.For, items: _IterationRanges, parent_indices: Ints, indices: Ints, scope: Scope
) -> Scope:
    item: Value | PaddedValue | TableRow
    if isinstance(items.source, Table):
        item = TableRow(items.source, indices)
    else:
        item = (
            items.source.select_iterations(indices)
            if items.source
            else Value.from_array(indices, loop.items.span, is_batched=True).as_date(items.is_date)
        )
    names = tuple(target.name for target in loop.targets)
    parts = [item] if len(names) == 1 else _unpack_item(item, loop)
    inner = Scope(scope.env, len(parent_indices), dict(zip(names, parts, strict=True)), scope, parent_indices, names)
    inner.loop_axis = None if items.axis is None else items.axis.select(indices, "mask")
    if items.length:
        positions = (indices - items.first[parent_indices]) // (1 if items.step is None else items.step[parent_indices])
        inner.loop_bound = positions, build.take(scope.broadcast_over_iterations(items.length), parent_indices)
    return inner


def _unpack_item(item: Value | PaddedValue | TableRow, loop: ast.For) -> Sequence[BoundValue]:
    count = len(loop.targets)
    if isinstance(item, TableRow):
        columns = item.table.names
        if len(columns) != count:
            hint = f"name them all, or loop over rows: `for row in {loop.items.span.text}`, then `row.{columns[0]}`"
            message = f"{count} names cannot unpack this table, whose columns are {', '.join(columns)}"
            raise ModelError(message, loop.span, hint)
        return [replace(item, column=name) for name in columns]
    item = require_array(item, loop.items.span)
    node = item.node
    if not item.shape and not node.size:
        return [item] * count
    if item.shape[:1] != (count,):
        raise ModelError(f"{count} names cannot unpack items that are each {format_shape(item.shape)}", loop.span)
    return [
        item.with_node(build.rearrange(lambda rows, k=k: rows[:, k], node)).with_axes(item.axes[1:])
        for k in range(count)
    ]


def _apply_join(loop: ast.For, keys: list[JoinKey], items: _IterationRanges, scope: Scope) -> _IterationRanges:
    """Restrict `items` to those that match in all the `keys` whose inner side is the same in every outer iteration."""
    if not keys or items.step is not None or (scope.iteration_count or 1) == 1:
        return items
    ends, is_nonempty = items.first + items.counts, items.counts > 0
    start, end = int(items.first[is_nonempty].min()), int(ends[is_nonempty].max())
    if end - start > min(scope.env.limits.terms, items.counts.sum(dtype=float) / 2):
        return items
    targets, columns = {target.name for target in loop.targets}, []
    for key in keys:
        hoisted = hoist_scope(tuple(name for name in find_free_names(key.inner) if name.name not in targets), scope)
        if hoisted is not scope:
            inner = _make_loop_scope(loop, items, np.zeros(end - start, np.int64), np.arange(start, end), hoisted)
            if column := evaluate_key(key, inner, scope):
                columns.append(column)
    if not columns:
        return items
    order, first, counts = match_keys(columns, items.first - start, items.counts)
    return replace(items, first=first, counts=counts, order=order + start)


def bind_comprehension_items(
    tree: ast.Comprehension, scope: Scope, skips_false: bool = False
) -> tuple[Value, Ints, Scope]:
    """Return all items of `tree` as one batched value, their count for each iteration of `scope`, and their scope.

    With `skips_false`, items that are false may be left out.
    """
    inner = vectorize_clauses(tree.clauses, scope, [ast.If(tree.span, tree.body)] if skips_false else [])
    try:
        with inner.propagate_ragged_errors(scope):
            body = inner.bind_array(tree.body)
    except ShapeMismatchError:
        if (broadcast_body := _bind_broadcast_body(tree.body, inner)) is None:
            raise
        body = broadcast_body
    except ModelError:
        if inner.iteration_count:
            raise
        body = Value.from_array(0)  # the body of an empty loop is unused, and may index out of range
    inner.check_array_size(body.shape, tree.span, True)
    counts = np.bincount(
        inner.map_iterations_to(scope), minlength=1 if scope.iteration_count is None else scope.iteration_count
    )
    return body.with_node(inner.broadcast_over_iterations(body), True).with_axes(body.invariant_axes), counts, inner


def _bind_broadcast_body(body: ast.Expression, scope: Scope) -> Value | None:
    """Bind `body`, broadcasting its scalar iterations to the others' shape, as in `x[k + 1, :] if k < n - 1 else 0`."""
    parts = list(scope.bind_by_shape(partial(Scope.bind_array, expression=body)))
    if len(shapes := {value.shape for _, value in parts} - {()}) != 1:
        return None
    shape = shapes.pop()
    scope.check_array_size(shape, body.span, True)
    return merge_iteration_groups(
        [(part, value.with_node(part.broadcast_over_iterations(value, shape), True)) for part, value in parts],
        scope,
        body.span,
    )


def bind_comprehension(tree: ast.Comprehension, scope: Scope) -> Value | PaddedValue:
    scope = hoist_scope(tree, scope)
    items, counts, inner = bind_comprehension_items(tree, scope)
    count = int(require_uniform(counts, True, tree.span))
    result = scope.wrap_iterations(build.reshape(items.node, (len(counts), count, *items.shape)), items)
    if not count or not (bounds := collect_loop_bounds(inner, scope)):
        axis = inner.loop_axis if sum(isinstance(clause, ast.For) for clause in tree.clauses) == 1 else None
        if axis is not None and scope.iteration_count is not None:
            positions = axis.indices.reshape(len(counts), count)
            is_invariant = len(counts) and (positions == positions[0]).all()
            axis = replace(axis, positions=positions[0] if is_invariant else positions)
        return result.with_axes((axis, *items.padded_axes))
    if len(tree.clauses) > 1:
        hint = "reduce its items instead, as in `sum(... for ...)`"
        raise VariableLengthError("a list of variable length can have only one `for`, and no `if`", tree.span, hint)
    length = build.take(bounds[0][1], np.arange(len(counts)) * count)
    return PaddedValue(result, scope.wrap_iterations(length), -len(result.shape))

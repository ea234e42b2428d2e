"""Subscripts with NumPy semantics, except that only a negative literal counts from the end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.data import Axes, Axis, Table
from qdsl.data.axis import Selection
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import align_trailing_axes, conform_to_axes
from qdsl.model.label_indexing import check_numeric_keys, find_label_positions, is_label_index
from qdsl.model.operators import broadcast_shapes, stack_values
from qdsl.model.scope import (
    NonConstantError,
    Scope,
    TypeCheckError,
    require_array,
    require_constant,
    require_integer,
    require_scalar,
    require_uniform,
)
from qdsl.model.values import BoundValue, TableRow, Value, format_shape, is_boolean, read_column
from qdsl.syntax import ast


@dataclass(frozen=True)
class _AxisSelection:
    """The positions selected along one axis."""

    positions: Value
    is_slice: bool
    selection: Selection = "positions"

    def select_labels(self, axis: Axis | None) -> Axis | None:
        """Return the labels of `axis` at the selected positions, if those are a constant vector."""
        if axis is None or len(self.positions.shape) != 1 or self.positions.source.uses:
            return None
        indices = build.get_constant_value(self.positions.node)
        is_complete = self.is_slice and indices.shape == (len(axis),) and (indices == np.arange(len(axis))).all()
        return axis if is_complete else axis.select(indices, self.selection)


@dataclass(frozen=True)
class _RemainingAxes:
    """The lengths and labels of the axes that earlier indices have not consumed, and the indexed expression."""

    lengths: tuple[int, ...]
    labels: Axes
    target: Span


def bind_subscript(tree: ast.Index, scope: Scope) -> BoundValue:
    target = scope.bind_expression(tree.target)
    is_matrix = isinstance(target, Table) and target.key_axis is not None and len(tree.indices) == 2
    if isinstance(target, Table | TableRow) and not is_matrix:
        return _bind_table_subscript(target, tree, scope)
    value = require_array(target, tree.target.span)
    if (flat_index := _get_literal_flat_index(tree.indices, value)) is not None:
        return value.with_node(build.take(value.source, np.array(flat_index), tree.span))
    axes: list[_AxisSelection] = []
    for index in tree.indices:
        if len(axes) >= len(value.shape):
            count = len(value.shape)
            has = f"has {count} {'axis' if count == 1 else 'axes'}" if count else "is a scalar"
            raise TypeCheckError(f"too many indices: `{tree.target.span.text}` {has}", index.span)
        remaining = _RemainingAxes(value.shape[len(axes) :], value.padded_axes[len(axes) :], tree.target.span)
        axes += _bind_index(index, remaining, scope)
    axes += [_AxisSelection(Value.from_array(np.arange(length)), True) for length in value.shape[len(axes) :]]
    return _gather_elements(value, axes, tree, scope)


def _get_literal_flat_index(indices: Sequence[ast.Expression], value: Value) -> int | None:
    """Return the flat index of `x[3, 7]` in `value`, or None. This fast path serves large generated models."""
    if value.is_batched or len(indices) != len(value.shape):
        return None
    flat_index = 0
    for index, length in zip(indices, value.shape, strict=True):
        if not (isinstance(index, ast.Number) and isinstance(index.value, int) and index.value < length):
            return None
        flat_index = flat_index * length + index.value
    return flat_index


def _gather_elements(value: Value, axes: list[_AxisSelection], tree: ast.Index, scope: Scope) -> Value:
    # As in NumPy, the index arrays' broadcast shape replaces them if they are adjacent, and otherwise comes first.
    array_axes = [axis_index for axis_index, axis in enumerate(axes) if not axis.is_slice]
    index_labels: Axes = ()
    if any(axis.positions.axes for axis in axes):
        aligned, index_labels = align_trailing_axes([axes[k].positions for k in array_axes], scope, tree.span)
        for axis_index, positions in zip(array_axes, aligned, strict=True):
            axes[axis_index] = replace(axes[axis_index], positions=positions)
    index_shape = broadcast_shapes([axes[axis_index].positions.shape for axis_index in array_axes] or [()], tree.span)
    leading_count = array_axes[0] if array_axes and array_axes[-1] - array_axes[0] < len(array_axes) else 0
    lengths = [axis.positions.shape[0] for axis in axes if axis.is_slice]
    shape = (*lengths[:leading_count], *index_shape, *lengths[leading_count:])
    is_batched = value.is_batched or any(axis.positions.is_batched for axis in axes)
    scope.check_array_size(shape, tree.span, is_batched)
    labels: Axes = ()
    if value.axes or index_labels:
        pairs = list(zip(axes, value.padded_axes, strict=True))
        vectors = [(axis, source) for axis, source in pairs if not axis.is_slice and axis.positions.shape]
        if len(vectors) == 1 and len(index_shape) == 1 and not index_labels:
            index_labels = (vectors[0][0].select_labels(vectors[0][1]),)
        sliced = [axis.select_labels(source) for axis, source in pairs if axis.is_slice]
        labels = (*sliced[:leading_count], *(index_labels or [None] * len(index_shape)), *sliced[leading_count:])

    indices, slice_count = [], 0
    if value.is_batched:
        rows = np.arange(value.source.shape[0]) if value.rows is None else value.rows
        indices.append(build.reshape(build.make_constant(rows), (len(rows), *[1] * len(shape))))
    for axis in axes:
        node, axis_shape = axis.positions.node, axis.positions.shape
        end = (
            slice_count + 1 + len(index_shape) * (slice_count >= leading_count)
            if axis.is_slice
            else leading_count + len(index_shape)
        )
        slice_count += axis.is_slice
        padded_shape = (*[1] * (end - len(axis_shape)), *axis_shape, *[1] * (len(shape) - end))
        indices.append(build.reshape(node, node.shape[: axis.positions.is_batched] + padded_shape))
    if any(index.uses for index in indices):
        return value.with_node(build.lookup(value.source, indices, tree.span), is_batched).with_axes(labels)
    flat = build.get_constant_value(indices[0])
    for index, length in zip(indices[1:], value.source.shape[1:], strict=True):
        flat = flat * length + build.get_constant_value(index)
    return value.with_node(build.take(value.source, flat, tree.span), is_batched).with_axes(labels)


def _bind_index(index: ast.Expression, remaining: _RemainingAxes, scope: Scope) -> list[_AxisSelection]:
    if isinstance(index, ast.Slice):
        return [_AxisSelection(_bind_slice(index, remaining, scope), True, "slice")]
    return _bind_array_index(scope.bind_array(index), index, remaining, scope)


def _bind_array_index(
    value: Value, index: ast.Expression, remaining: _RemainingAxes, scope: Scope
) -> list[_AxisSelection]:
    span, length, axis = index.span, remaining.lengths[0], remaining.labels[0]
    if is_label_index(value, axis):
        selection: Selection = "positions" if _is_solved_choice(value, scope) else "labels"
        return [_AxisSelection(find_label_positions(value, axis, remaining.target, scope, span), False, selection)]
    if value.shape and is_boolean(value.source):
        mask = conform_to_axes(value, remaining.labels[: len(value.shape)], scope, span)
        return _bind_mask(mask, index, remaining.lengths)
    if value.source.uses:
        return [_AxisSelection(value, False)]
    positions = require_integer(value, scope, span, "an index")
    check_numeric_keys(value, axis, scope, span)
    if is_literal(index):
        positions = np.where((positions < 0) & (positions >= -length), positions + length, positions)
    if positions.min(initial=0) < 0 or positions.max(initial=-1) >= length:
        if not is_literal(index):
            wrapped = f"({span.text}) % {length}"
            wrap_hint = f"only a negative literal counts from the end; to wrap around, write `{wrapped}`"
            scope.check_elements(positions >= 0, value, "index {} is negative", span, wrap_hint)
        hint = f"indices run from 0 to {length - 1}" if length else None
        if axis is not None and length:
            hint = f'{hint}; only a string or a date selects by label, and `text="..."` reads IDs as strings'
        is_in_range = (positions >= 0) & (positions < length)
        scope.check_elements(is_in_range, value, f"index {{}} is out of range for a length of {length}", span, hint)
    return [_AxisSelection(Value.from_array(positions, span, value.is_batched).with_axes(value.axes), False)]


def _is_solved_choice(value: Value, scope: Scope) -> bool:
    """Return True if `value` holds the solution of a choice. It pairs by position, as the variable did in the model."""
    if scope.env.substitute_solution is None or value.labels is None:
        return False
    declared = (item for _, item in scope.env.declared.values() if isinstance(item, Value) and item.source.uses)
    return any(item.labels is value.labels for item in declared)


def is_literal(tree: ast.Expression) -> bool:
    if isinstance(tree, ast.List):
        return all(map(is_literal, tree.items))
    return isinstance(tree.operand if isinstance(tree, ast.Unary) else tree, ast.Number)


def _bind_mask(mask: Value, index: ast.Expression, lengths: tuple[int, ...]) -> list[_AxisSelection]:
    if mask.shape != lengths[: len(mask.shape)]:
        raise ModelError(
            f"a condition of {format_shape(mask.shape)} cannot select from {format_shape(lengths)}", index.span
        )
    if mask.source.uses:
        hint = "multiply by the condition instead, as in `sum(cost * (x == 1))`"
        raise NonConstantError("a condition with variables can select elements only in an output", index.span, hint)
    mask_values = build.get_constant_value(mask.node)
    if not mask.is_batched:
        return [_AxisSelection(Value.from_array(positions), False, "mask") for positions in np.nonzero(mask_values)]
    count = int(require_uniform(mask_values.sum(axis=tuple(range(1, mask_values.ndim))), True, index.span))
    return [
        _AxisSelection(
            Value.from_array(nonzero_indices.reshape(len(mask_values), count), is_batched=True), False, "mask"
        )
        for nonzero_indices in np.nonzero(mask_values)[1:]
    ]


def _bind_slice(tree: ast.Slice, remaining: _RemainingAxes, scope: Scope) -> Value:
    length = remaining.lengths[0]

    def bind_integer(part: ast.Expression) -> tuple[Value, Ints]:
        value = require_scalar(scope.bind_array(part), part.span, "a slice's bound or step")
        if remaining.labels[0] is not None and is_label_index(value, remaining.labels[0]):
            hint = "select by a list of labels, a range `first..last` of dates, or a condition on `labels(x)`"
            raise TypeCheckError("a slice's bounds are positions, not labels", part.span, hint)
        return value, require_integer(value, scope, part.span, "a slice's bound or step")

    step = 1
    if tree.step:
        value, steps = bind_integer(tree.step)
        scope.check_elements(steps != 0, value, "a slice's step cannot be {}", tree.step.span)
        step = int(require_uniform(steps, value.is_batched, tree.step.span)) or 1
    lower, upper = (0, length) if step > 0 else (-1, length - 1)

    def bind_bound(part: ast.Expression | None, default: int) -> Array:
        if part is None:
            return np.array(default)
        value, positions = bind_integer(part)
        if not is_literal(part):
            hint = f"only a negative literal counts from the end; to stop at 0, write `max({part.span.text}, 0)`"
            scope.check_elements(positions >= 0, value, "slice bound {} is negative", part.span, hint)
        return np.clip(np.where(positions < 0, positions + length, positions), lower, upper)

    start, stop = (
        bind_bound(tree.start, lower if step > 0 else upper),
        bind_bound(tree.stop, upper if step > 0 else lower),
    )
    counts = np.maximum(-((start - stop) // step), 0)
    count = int(require_uniform(counts, counts.ndim > 0, tree.span))
    scope.check_array_size((count,), tree.span, start.ndim > 0)
    return Value.from_array(np.asarray(start)[..., None] + step * np.arange(count), tree.span, start.ndim > 0)


def _bind_table_subscript(target: Table | TableRow, tree: ast.Index, scope: Scope) -> BoundValue:
    index = tree.indices[0]
    if len(tree.indices) > 1:
        raise ModelError("a table takes one index", tree.span, "name the column first, as in `t.age[3]`")
    value = None if isinstance(index, ast.Slice) else scope.bind_array(index)
    if value and value.labels is not None and len(value.shape) < 2 and not _names_rows(value, target):
        names = value.decode_labels(
            require_uniform(require_constant(value, index.span, "a column's name"), value.is_batched, index.span)
        )
        columns = [bind_column(target, name, tree) for name in names.ravel().tolist()]
        if not value.shape:
            return columns[0]
        matrix = stack_values(columns, scope, tree.span)
        column_axis = Axis.from_values(names, selection="labels")
        if isinstance(target, TableRow):
            return matrix.with_axes((column_axis,))
        return matrix.with_node(build.rearrange(np.transpose, matrix.node)).with_axes((target.row_axis, column_axis))
    if isinstance(target, TableRow):
        raise ModelError(
            "a row of a table is indexed by a column's name", index.span, 'write `row.age` or `row["age"]`'
        )
    remaining = _RemainingAxes((len(target),), (target.row_axis,), tree.target.span)
    selected, *_ = _bind_array_index(value, index, remaining, scope) if value else _bind_index(index, remaining, scope)
    rows = selected.positions
    if rows.source.uses:
        raise NonConstantError(
            "a variable cannot select a row of a table", index.span, "name the column first: `t.cost[k]`"
        )
    if not rows.shape:
        return TableRow(target, build.get_constant_value(rows.node))
    indices = require_uniform(build.get_constant_value(rows.node), rows.is_batched, index.span)
    return target.select_rows(indices.ravel(), selected.selection)


def _names_rows(strings: Value, target: Table | TableRow) -> bool:
    """Return True if `strings` are row labels of `target`. The exact name of a column takes precedence."""
    if not isinstance(target, Table) or target.row_axis is None or strings.labels is None:
        return False
    texts = strings.labels.tolist()
    return not set(texts) <= set(target.names) and bool(target.row_axis.find_labels(texts)[1].any())


def bind_column(target: Table | TableRow, name: str, tree: ast.Expression) -> Value:
    return read_column(target, name, tree.span) if isinstance(target, Table) else target.read_cell(name, tree.span)

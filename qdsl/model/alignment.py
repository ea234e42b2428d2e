"""Alignment of values whose labelled axes are combined."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl._utils.text import format_count
from qdsl.data import Axes, Axis
from qdsl.errors import Diagnostic, ModelError, Span
from qdsl.model import build
from qdsl.model.graph import Read
from qdsl.model.scope import Scope
from qdsl.model.values import Value

type Slot = tuple[int, int]
"""The index of a value in a list, and the index of one of its axes."""

_POSITION_HINT = "select the same labels on both sides, as in `a[labels(b)]`, or pair by position with `drop_labels(a)`"


class LabelMismatchError(ModelError):
    """Two axes that are combined have different labels."""


def align_trailing_axes(values: Sequence[Value], scope: Scope, span: Span) -> tuple[list[Value], Axes]:
    """Align the axes of `values` that broadcasting combines. Return the reordered values and the result's labels."""
    aligned = list(values)
    if not any(value.axes for value in values):
        return aligned, ()
    return aligned, align_broadcast_axes(aligned, [len(value.shape) for value in values], scope, span)


def align_broadcast_axes(values: list[Value], ranks: Sequence[int], scope: Scope, span: Span) -> Axes:
    """Align in place the first `ranks[k]` axes of each `values[k]`, which broadcast together. Return their labels."""
    axes = []
    for offset in range(-max(ranks), 0):
        slots = [(k, rank + offset) for k, rank in enumerate(ranks) if rank >= -offset]
        nonunit_slots = [(k, dimension) for k, dimension in slots if values[k].shape[dimension] != 1]
        axes.append(align_slots(values, nonunit_slots or slots, scope, span))
    return tuple(axes)


def align_slots(values: list[Value], slots: Sequence[Slot], scope: Scope, span: Span) -> Axis | None:
    """Reorder `values` in place so that the axes `slots` agree, and return their labels.

    The order is that of the first variable's axis, or else of the first labelled one.
    """
    labelled = [(k, dimension, axis) for k, dimension in slots if (axis := values[k].get_axis(dimension)) is not None]
    if not labelled:
        return None
    labelled.sort(key=lambda entry: not entry[2].is_declared)
    reference, is_consistent = labelled[0][2], True
    for k, dimension, axis in labelled[1:]:
        if (order := _find_pairing(reference, axis, scope, span)) is not None:
            values[k] = _reorder_axis(values[k], dimension, order, scope)
            axis = replace(axis.select(order, "whole"), parent=None, is_declared=reference.is_declared)
        if reference.is_lookup and not axis.is_lookup:
            reference, is_consistent = axis, True
        elif reference.is_lookup:
            is_consistent = is_consistent and reference.has_same_order(axis)
    for k, dimension in slots:
        if values[k].get_axis(dimension) is None:
            _check_row_order(values[k], reference, scope, span)
            _check_variable_order(values[k], dimension, reference, scope, span)
    return reference if is_consistent else None


def conform_to_axes(value: Value, axes: Axes, scope: Scope, span: Span) -> Value:
    """Return `value` reordered to the trailing `axes`, whose order is fixed."""
    for dimension, reference in zip(reversed(range(len(value.shape))), reversed(axes), strict=False):
        if reference is None or (value.shape[dimension] == 1 and len(reference) != 1):
            continue
        if (axis := value.get_axis(dimension)) is None:
            _check_row_order(value, reference, scope, span)
        elif (order := _find_pairing(reference, axis, scope, span)) is not None:
            value = _reorder_axis(value, dimension, order, scope)
    return value


def align_square_matrix(matrix: Value, scope: Scope, span: Span) -> Value:
    """Order the columns of `matrix` like its rows if both have the same labels, so that the diagonal pairs them."""
    rows, columns = matrix.get_axis(-2), matrix.get_axis(-1)
    if rows is None or columns is None or rows.is_lookup or columns.is_lookup or rows.find_order(columns) is None:
        return matrix
    return conform_to_axes(matrix, (rows,), scope, span)


def _find_pairing(reference: Axis, other: Axis, scope: Scope, span: Span) -> Ints | None:
    """Return the index in `other` for each element of `reference`, or None if they pair by position."""
    selections, has_same_origin = {reference.selection, other.selection}, reference.origin is other.origin
    # Numeric indices, two lists of labels, and two parts of one axis all state which elements are paired.
    if "positions" in selections or selections == {"labels"} or (has_same_origin and "labels" not in selections):
        return None
    if reference.has_same_order(other):
        return None
    if (order := reference.find_order(other)) is not None:
        if has_same_origin and reference.is_declared:
            message = "this is aligned by label, which undoes the reordering of one operand by its index"
            hint = "to pair the elements in the order of the index, wrap that operand in `drop_labels(...)`"
            scope.env.warnings.append(Diagnostic(message, span, hint, "warning"))
        return order
    if has_same_origin or ("slice" in selections and reference.origin.has_same_order(other.origin)):
        return None
    if "labels" in selections and _is_lookup_of_other_keys(reference, other):
        return None
    if any(not axis.is_declared and axis.origin.is_numbering() for axis in (reference, other)):
        return None
    if len(reference) == len(other) == 1 and not (reference.is_declared and other.selection == "whole"):
        return None
    raise _make_mismatch_error(reference, other, span)


def _is_lookup_of_other_keys(first: Axis, second: Axis) -> bool:
    """Detect `price[orders.item] * x`, where the looked-up labels repeat or are unrelated to the other axis."""
    lookup, other = (first, second) if first.is_lookup else (second, first)
    return lookup.find_duplicate() is not None or set(lookup.texts).isdisjoint(other.texts)


def _make_mismatch_error(reference: Axis, other: Axis, span: Span) -> LabelMismatchError:
    sizes = f"{format_count(len(reference), 'label')} and {format_count(len(other), 'label')}"
    message = "these axes have different labels" + (f" ({sizes})" if len(reference) != len(other) else "")
    for first, second in ((other, reference), (reference, other)):
        known = set(second.texts)
        if (text := next((text for text in first.texts if text not in known), None)) is not None:
            suggestion = second.suggest_label(text).rpartition("the labels are")[0]
            detail = f"{first.format_label(text)} is not among {second.format_summary() or 'no labels'}"
            return LabelMismatchError(f"{message}: {detail}", span, suggestion + _POSITION_HINT)
    for axis in (reference, other):
        if (index := axis.find_duplicate()) is not None:
            message = f"these axes cannot be aligned: {axis.format_label(axis.texts[index])} labels several elements"
    return LabelMismatchError(message, span, _POSITION_HINT)


def _reorder_axis(value: Value, dimension: int, order: Ints, scope: Scope) -> Value:
    if order.ndim == 1:
        node = build.rearrange(lambda array: array.take(order, dimension + value.is_batched), value.node)
    else:
        indices = np.expand_dims(order, tuple(k + 1 for k in range(len(value.shape)) if k != dimension))
        node = build.rearrange(
            lambda array: np.take_along_axis(array, indices, dimension + 1), scope.broadcast_over_iterations(value)
        )
    axes = list(value.axes)
    if (axis := axes[dimension]) is not None:
        axes[dimension] = replace(axis.select(order, "whole"), parent=None)
    return value.with_node(node, value.is_batched or order.ndim > 1).with_axes(axes)


def _check_row_order(value: Value, axis: Axis, scope: Scope, span: Span) -> None:
    """Warn if `value` is a column of a table without a key, whose rows list the labels of `axis` in another order."""
    if value.table is None or axis.is_lookup or axis.is_batched or len(value.table) != len(axis):
        return
    if name := value.table.find_reordered_key(axis):
        message = (
            f"the rows of {value.table.source} are paired by position with labels that its column `{name}` "
            f"lists in another order"
        )
        hint = f'to pair them by label, read the table with `key="{name}"`; in pandas, use `set_index("{name}")`'
        scope.env.warnings.append(Diagnostic(message, span, hint, "warning"))


def _check_variable_order(value: Value, dimension: int, axis: Axis, scope: Scope, span: Span) -> None:
    """Warn if `value` is a variable without labels that has been paired with the labels of `axis` in another order."""
    if not isinstance(read := value.source, Read) or value.is_batched or axis.selection != "whole" or axis.is_batched:
        return
    earlier = scope.env.paired_labels.setdefault((read, dimension), axis)
    if not earlier.has_same_order(axis) and earlier.find_order(axis) is not None:
        name = read.variable.name
        message = f"`{name}` has no labels, and is paired by position with the same labels in two different orders"
        hint = f"declare its axis by labels, as in `{name}[labels(cost)]`"
        scope.env.warnings.append(Diagnostic(message, span, hint, "warning"))

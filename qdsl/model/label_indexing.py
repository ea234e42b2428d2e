"""Conversion of strings and dates in a subscript to positions."""

import numpy as np

from qdsl.data import Axis, format_labels
from qdsl.errors import Diagnostic, ModelError, Span
from qdsl.model import build
from qdsl.model.scope import Scope, TypeCheckError, require_uniform
from qdsl.model.values import Value, relabel_value


def is_label_index(index: Value, axis: Axis | None) -> bool:
    """Return True if `index` selects by label. On an axis without labels, a date is its day count."""
    return index.labels is not None or (index.is_date and axis is not None)


def find_label_positions(index: Value, axis: Axis | None, target: Span, scope: Scope, span: Span) -> Value:
    """Return the position in `axis` of each label in `index`. `target` is the indexed expression."""
    if axis is None:
        hint = (
            'declare the axis by its labels, as in `binary x[names]`, read the table with `key="name"`, '
            "or find the positions with `index(names, x)`"
        )
        raise TypeCheckError(f"this index is a string, but that axis of `{target.text}` has no labels", span, hint)
    if axis.is_batched:
        axis = Axis(axis.source, require_uniform(axis.indices, True, target))
    if index.labels is None and index.source.uses:
        return _match_variable_dates(index, axis, scope, span)
    if index.labels is None:
        days, codes = np.unique(build.get_constant_value(index.node), return_inverse=True)
        texts, codes = format_labels(days, is_date=True), codes.reshape(index.node.shape)
    else:
        texts = index.labels.tolist()
        codes = np.arange(len(texts)) if index.source.uses else build.get_constant_value(index.node).astype(np.int64)
    positions, counts = axis.find_labels(texts)
    if not (is_valid := counts[codes] == 1).all():
        element = np.unravel_index(np.argmin(is_valid), is_valid.shape)
        text, count = texts[codes[element]], counts[codes[element]]
        problem = "labels several elements" if count else "is not a label"
        message = f"{text if index.is_date else f'"{text}"'} {problem} of `{target.text}`"
        if index.table is not None and len(element) == 1 and not index.is_batched:
            message += f" ({index.table.source}, row {index.table.get_row_number(int(element[0]))})"
        iteration = int(element[0]) if index.is_batched and not index.source.uses else None
        raise scope.make_error(message, span, None if count else axis.suggest_label(text), iteration)
    if index.source.uses:
        return relabel_value(index, None, positions)
    return Value.from_array(positions[codes], span, index.is_batched).with_axes(index.axes)


def _match_variable_dates(index: Value, axis: Axis, scope: Scope, span: Span) -> Value:
    if not axis.is_date:
        raise ModelError("this index is a date, but the labels of its axis are strings", span)
    scope.check_array_size((*index.shape, len(axis)), span, index.is_batched)
    matches = build.apply("==", index.with_axis().node, Value.from_array(axis.to_array()).node, span=span)
    node = build.apply("where", build.reduce_axis("any", matches), build.reduce_axis("argmax", matches), np.nan)
    return Value(node, index.is_batched).with_axes(index.axes)


def check_numeric_keys(index: Value, axis: Axis | None, scope: Scope, span: Span) -> None:
    """Warn if a numeric table column `index` holds labels of `axis`, such as IDs, but selects other elements."""
    if index.table is None or axis is None or axis.is_batched or not len(axis) or not axis.get_label(0).isdigit():
        return
    numbers = np.unique(build.get_constant_value(index.node))
    positions, counts = axis.find_labels(format_labels(numbers))
    if counts.all() and (positions != numbers).any():
        message = "these numbers index by position, although they are also labels of the axis"
        hint = f'to index by label, read the column of {index.table.source} as text, with `text="..."`'
        scope.env.warnings.append(Diagnostic(message, span, hint, "warning"))

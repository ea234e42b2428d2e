"""The axes of a declaration: sizes, or lists of labels."""

from collections.abc import Sequence
from dataclasses import replace

from qdsl._utils.arrays import Shape
from qdsl.data import Axes, Axis, Table
from qdsl.errors import ModelError
from qdsl.model.scope import Scope, require_constant, require_size
from qdsl.syntax import ast

_MAX_DESCRIBED_LABELS = 4


def bind_declared_axes(trees: Sequence[ast.Expression], scope: Scope) -> tuple[Shape, Axes]:
    """Return the shape and the labels that the entries `trees` of `x[...]` declare."""
    entries = [_bind_axis(tree, scope) for tree in trees]
    axes = tuple(entry if isinstance(entry, Axis) else None for entry in entries)
    shape = tuple(len(entry) if isinstance(entry, Axis) else entry for entry in entries)
    return shape, axes if any(axis is not None for axis in axes) else ()


def _bind_axis(tree: ast.Expression, scope: Scope) -> Axis | int:
    if (axis := _get_distinct_column(tree, scope)) is not None:
        return replace(axis, selection="whole", parent=None, is_declared=True)
    value = scope.bind_array(tree)
    if len(value.shape) != 1 and value.labels is None and not value.is_date:
        return require_size(value, scope, tree.span)
    if len(value.shape) != 1 or not (value.is_date or value.labels is not None or value.shape == (0,)):
        hint = f"for an axis without labels, write `len({tree.span.text})`"
        hint += '; to use numeric IDs as labels, read their column with `text="..."`' * (value.table is not None)
        problem = {0: "a single label", 1: "a list of numbers"}.get(len(value.shape), "a matrix")
        hint = hint if value.shape else f"put it in a list: `[{tree.span.text}]`"
        raise ModelError(f"an axis needs a size, or a list of strings or dates, not {problem}", tree.span, hint)
    axis = Axis.from_values(value.decode_labels(require_constant(value, tree.span, "a label")), value.is_date)
    if (index := axis.find_duplicate()) is not None:
        message = f"the label {axis.format_label(axis.texts[index])} is listed twice"
        raise ModelError(message, tree.span, "`unique(...)` removes duplicates")
    return replace(axis, is_declared=True)


def _get_distinct_column(tree: ast.Expression, scope: Scope) -> Axis | None:
    """Return the labels of `t.name` if it is a text column without duplicates. This avoids sorting a large one."""
    match tree:
        case ast.Attribute(target=ast.Name(name=name), name=ast.Name(name=column)):
            table = scope.resolve_name(name)
            if isinstance(table, Table) and column in table.names and table.has_distinct_texts(column):
                return table.build_axis(column)
    return None


def describe_axes(axes: Axes) -> str:
    """Return a summary of the labels in `axes`, to append to a description for editors."""
    return "".join(
        f"; axis {dimension}: {axis.format_summary(_MAX_DESCRIBED_LABELS)}"
        for dimension, axis in enumerate(axes)
        if axis is not None
    )

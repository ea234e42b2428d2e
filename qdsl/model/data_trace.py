"""The data behind one element of a constraint, as text for the report of a conflict."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Shape
from qdsl._utils.text import truncate_text
from qdsl.data import Axes, Table, label_index
from qdsl.errors import QdslError
from qdsl.model import build
from qdsl.model.alignment import conform_to_axes
from qdsl.model.scope import Scope, format_index
from qdsl.model.values import TableRow, Value, format_scalar
from qdsl.syntax import ast

_MAX_ROW_WIDTH = 80


def describe_data(body: ast.Expression, scope: Scope, axes: Axes, shape: Shape, flat_index: int) -> list[str]:
    """Return the table rows and the named constants that element `flat_index` of a block of `shape` reads."""
    index = tuple(map(int, np.unravel_index(flat_index, shape)))
    loop_names = [name for outer in scope.iterate_scopes() for name in reversed(outer.loop_names)][::-1]
    if scope.iteration_count is not None:
        axes = tuple(None if axis is None else axis.select_iterations(np.array(index[:1])) for axis in axes)
        scope, index, shape = scope.select_iterations(np.array(index[:1])), index[1:], shape[1:]
    rows = [item for item in map(scope.find_local, loop_names) if isinstance(item, TableRow)]
    lines = [_format_row(row.table, int(row.rows.flat[0])) for row in rows]
    for tree in _iterate_operands(body):
        with suppress(QdslError):  # an operand that a condition guards may be undefined in this iteration
            if not (isinstance(tree, ast.Name) and tree.name in loop_names):
                lines += _describe_operand(tree, scope, axes, shape, index)
    return list(dict.fromkeys(lines))


def _iterate_operands(tree: ast.Expression) -> Iterator[ast.Expression]:
    """Yield the names, subscripts and columns that `tree` combines elementwise."""
    match tree:
        case ast.Name() | ast.Index() | ast.Attribute():
            yield tree
        case ast.Unary():
            yield from _iterate_operands(tree.operand)
        case ast.Comparison() | ast.Logic() | ast.Arithmetic() if "@" not in getattr(tree, "operators", ()):
            for operand in tree.operands:
                yield from _iterate_operands(operand)


def _describe_operand(
    tree: ast.Expression, scope: Scope, axes: Axes, shape: Shape, index: tuple[int, ...]
) -> list[str]:
    value = scope.bind_expression(tree)
    if not isinstance(value, Value) or value.source.uses or len(value.shape) > len(shape):
        return []
    # Alignment may have reordered the operand, so align its positions in the same way.
    positions = Value.from_array(np.arange(math.prod(value.shape)).reshape(value.shape)).with_axes(value.axes)
    positions = conform_to_axes(positions, axes, scope, tree.span)
    flat_index = np.broadcast_to(build.get_constant_value(positions.node).reshape(value.shape), shape)[index]
    own_index = list(map(int, np.unravel_index(flat_index, value.shape)))
    item = value.decode_scalar(np.ravel(build.get_constant_value(value.node))[flat_index])
    name = " ".join(tree.span.text.split()) + (format_index(label_index(value.axes, own_index)) if own_index else "")
    lines = [f"{name} = {item if isinstance(item, str) else format_scalar(item)}"]
    column = tree.target if isinstance(tree, ast.Index) else tree
    if isinstance(column, ast.Attribute) and isinstance(table := scope.bind_expression(column.target), Table):
        if isinstance(tree, ast.Attribute):
            lines += [_format_row(table, own_index[0])] if len(own_index) == 1 else []
        elif isinstance(tree, ast.Index) and not value.shape:
            row = scope.bind_expression(replace(tree, target=column.target))
            lines += [_format_row(table, int(row.rows.flat[0]))] if isinstance(row, TableRow) else []
    return lines


def _format_row(table: Table, position: int) -> str:
    row = int(table.row_indices[position])
    cells = ", ".join(column.get_text(row) for column in table.columns)
    return f"{table.source}, row {table.row_numbers[row]}: {truncate_text(cells, _MAX_ROW_WIDTH)}"

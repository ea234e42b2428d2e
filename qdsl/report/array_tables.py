"""Layout of named arrays: small ones inline, the others as tables or binary grids, truncated to fit."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.text import ELLIPSIS, format_count, truncate_text
from qdsl.data import Axes, label_index
from qdsl.report.labeled_tables import (
    build_matrix_panels,
    build_table_panels,
    build_vector_table,
    holds_labels,
    list_table_columns,
)
from qdsl.report.nested_lists import iterate_rows
from qdsl.report.tables import (
    FULL_OUTPUT_HINT,
    BinaryGrid,
    Block,
    TextTable,
    format_cell,
    format_element_name,
    format_value,
    is_binary_matrix,
    iterate_indices,
    select_display_indices,
)

_MAX_ROWS = 30
_TRUNCATED_ROWS = 9
"""The number of rows displayed for an array that exceeds `_MAX_ROWS`."""
_MAX_GRID_ROWS = 50
_MAX_SLICES = 4
_MAX_INLINE_ELEMENTS = 40
_WRAP_COLUMN_COUNTS = (20, 10, 5, 2)
_MARGIN = 10
"""Characters reserved for the indent and the row indices."""
TRUNCATION_NOTE = f"truncated; {FULL_OUTPUT_HINT}"


def build_array_blocks(
    title: str, arrays: Mapping[str, Any], width: int, axes_by_name: Mapping[str, Axes]
) -> Iterator[Block]:
    """Yield the blocks that display `arrays`, with their labels, under `title`, for lines of `width` characters."""
    axes = {name: _get_displayed_axes(value, axes_by_name.get(name, ())) for name, value in arrays.items()}
    lines = {
        name: None if axes[name] else _format_inline(value, width - len(name) - _MARGIN)
        for name, value in arrays.items()
    }
    if rows := [(name, line) for name, line in lines.items() if line is not None]:
        yield TextTable(title, (), rows, text_columns=(0, 1))
    for name, value in arrays.items():
        if isinstance(value, dict):
            yield from build_table_panels(name, list_table_columns(value, (*axes[name], None)[0]), width)
        elif isinstance(value, list):
            yield _build_lists_block(name, value, axes[name], width - _MARGIN)
        elif lines[name] is None:
            yield from _build_blocks(name, np.asarray(value), axes[name], width)


def _get_displayed_axes(value: Any, axes: Axes) -> Axes:
    """Return `axes`, or no labels if `value` is an empty array or a vector of its own labels."""
    if not axes or isinstance(value, dict | list):
        return axes
    return () if not value.size or (value.ndim == 1 and axes[0] and holds_labels(value, axes[0])) else axes


def _format_inline(value: Any, width: int) -> str | None:
    if isinstance(value, dict | list):
        return None
    array = np.asarray(value)
    if array.ndim == 0:
        return format_value(array.item())
    if array.size == 0:
        return "[]"
    if array.ndim > 1 or array.size > _MAX_INLINE_ELEMENTS:
        return None
    line = f"[{', '.join(map(format_value, array.tolist()))}]"
    return line if len(line) <= width else None


def _build_lists_block(name: str, lists: list[Any], axes: Axes, width: int) -> TextTable:
    rows, body = list(iterate_rows(lists)), []
    for row in (row_indices := _select_rows(len(rows))):
        index, items = ((ELLIPSIS,), None) if row is None else (label_index(axes[:-1], rows[row][0]), rows[row][1])
        body.append([", ".join(map(str, index)), "" if items is None else f"[{', '.join(map(format_value, items))}]"])
    is_truncated = None in row_indices or any(len(line) > width for _, line in body)
    return TextTable(
        f"{name} ({format_count(len(rows), 'list')})",
        (),
        [[index, truncate_text(line, width)] for index, line in body],
        (1,),
        TRUNCATION_NOTE if is_truncated else "",
        has_index_column=True,
    )


def _build_blocks(name: str, array: Array, axes: Axes, width: int) -> Iterator[Block]:
    if array.ndim == 1:
        if axes and axes[0]:
            yield build_vector_table(name, array, axes[0])
        else:
            yield _build_wrapped_vector(f"{name} ({len(array):,})", array, width - _MARGIN)
    elif array.ndim == 2:
        yield from _build_matrix_blocks(f"{name} ({array.shape[0]:,} x {array.shape[1]:,})", array, axes, width)
    else:
        for index in islice(iterate_indices(array.shape[:-2]), _MAX_SLICES):
            yield from _build_matrix_blocks(
                format_element_name(name, index, axes, 2), array[index], axes[-2:], width, may_wrap=False
            )
        if (omitted_count := math.prod(array.shape[:-2]) - _MAX_SLICES) > 0:
            yield TextTable(f"{name}: {format_count(omitted_count, 'more slice')}", (), (), footnote=TRUNCATION_NOTE)


def _build_matrix_blocks(title: str, matrix: Array, axes: Axes, width: int, may_wrap: bool = True) -> list[Block]:
    """Return `matrix` in panels if it has labels, or if `may_wrap` and that shows it whole. Otherwise abbreviate it."""
    if any(axes):
        return list(build_matrix_panels(title, matrix, axes, width))
    if may_wrap and len(matrix) <= _MAX_ROWS and not is_binary_matrix(matrix):
        panels = list(build_matrix_panels(title, matrix, (None, None), width))
        if not panels[-1].footnote:
            return [panel._replace(has_index_column=True) for panel in panels]
    return [_build_matrix_block(title, matrix, width - _MARGIN)]


def _build_matrix_block(title: str, matrix: Array, width: int) -> Block:
    rows, columns = matrix.shape
    if is_binary_matrix(matrix):
        if rows <= _MAX_GRID_ROWS and 2 * columns <= width:
            return BinaryGrid(title, (matrix == 1).tolist())
        if (matrix.sum(axis=1) == 1).all():
            return _build_wrapped_vector(f"{title}: the column of each row's single 1", matrix.argmax(axis=1), width)
        corner = matrix[:_TRUNCATED_ROWS, : width // 2]
        footnote = f"only the top left {corner.shape[0]} x {corner.shape[1]}, with {matrix.sum():,} ones in all"
        footnote += f"; {FULL_OUTPUT_HINT}"
        return BinaryGrid(title, (corner == 1).tolist(), footnote)
    row_indices = _select_rows(rows)
    sample = matrix[
        np.ix_(
            *(
                [column for column in axis_indices if column is not None]
                for axis_indices in (row_indices, select_display_indices(columns, width))
            )
        )
    ]
    column_indices = select_display_indices(columns, max(3, width // _measure_column_width(sample, columns)))
    body = [
        [
            _format_index(row),
            *(
                ELLIPSIS if row is None or column is None else format_cell(matrix[row, column])
                for column in column_indices
            ),
        ]
        for row in row_indices
    ]
    return _build_indexed_table(
        title, matrix, list(map(_format_index, column_indices)), body, None in row_indices + column_indices
    )


def _build_wrapped_vector(title: str, vector: Array, width: int) -> TextTable:
    """Wrap `vector` into rows, each labelled with the index of its first element."""
    max_columns = width // _measure_column_width(
        np.concatenate([vector[: 20 * _MAX_ROWS], vector[-20 * _TRUNCATED_ROWS :]]), 1000
    )
    column_count = next((count for count in _WRAP_COLUMN_COUNTS if count <= max_columns), 1)
    row_indices = _select_rows(math.ceil(len(vector) / column_count))
    body = [
        [ELLIPSIS]
        if row is None
        else [str(row * column_count), *map(format_cell, vector[row * column_count : (row + 1) * column_count])]
        for row in row_indices
    ]
    header = [f"+{offset}" for offset in range(min(column_count, len(vector)))]
    return _build_indexed_table(title, vector, header, body, None in row_indices)


def _select_rows(count: int) -> list[int | None]:
    return select_display_indices(count, _MAX_ROWS if count <= _MAX_ROWS else _TRUNCATED_ROWS)


def _build_indexed_table(
    title: str, array: Array, header: list[str], body: list[list[str]], is_truncated: bool
) -> TextTable:
    text_columns = range(1, len(header) + 1) if array.dtype.kind in "UOM" else ()
    return TextTable(
        title, ["", *header], body, text_columns, TRUNCATION_NOTE if is_truncated else "", has_index_column=True
    )


def _measure_column_width(sample: Array, columns: int) -> int:
    """Return the width in characters, with padding, of a column for the values in `sample`."""
    return max(len(str(columns - 1)), *(len(format_cell(value)) for value in sample.flat)) + 2


def _format_index(index: int | None) -> str:
    return ELLIPSIS if index is None else str(index)

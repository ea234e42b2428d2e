"""Layout of labelled arrays and output tables. Columns that exceed the width continue in further panels."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from functools import partial

from qdsl._utils.arrays import Array
from qdsl._utils.text import ELLIPSIS, format_count
from qdsl.data import Axis, format_labels
from qdsl.report.tables import FULL_OUTPUT_HINT, TextTable, format_cell, is_binary_matrix, select_display_indices

MAX_PANELS = 6
_MAX_ARRAY_ROWS, _MAX_TABLE_ROWS = 100, 500
_TRUNCATED_ROWS = 21
"""The number of rows displayed, with the ellipsis, if there are more than the maximum."""
_COLUMN_PADDING = 2
_SHORT_DATE_SLICES = (slice(5, None), slice(8, None))
"""The month and day, and the day alone, of an ISO date."""

type _Column = list[str]
"""A header cell, followed by one cell for each displayed row."""


def build_vector_table(name: str, vector: Array, axis: Axis) -> TextTable:
    rows = _select_rows(len(vector), _MAX_ARRAY_ROWS)
    body = list(zip(_format_labels(axis, rows), _format_cells(vector, rows), strict=True))
    footnote = _describe_truncation(rows, len(vector), 1, 1)
    return TextTable(f"{name} ({len(vector):,})", (), body, (0, 1) if _is_text(vector) else (0,), footnote)


def build_matrix_panels(title: str, matrix: Array, axes: Sequence[Axis | None], width: int) -> Iterator[TextTable]:
    (row_axis, column_axis), (row_count, column_count) = axes, matrix.shape
    rows, is_binary = _select_rows(row_count, _MAX_ARRAY_ROWS), is_binary_matrix(matrix)
    index_column = ["", *_format_labels(row_axis, rows)]

    def format_column(index: int, part: slice = slice(None)) -> _Column:
        cells = _format_cells(matrix[:, index], rows)
        header = _format_labels(column_axis, [index])[0][part]
        return [header, *("." if is_binary and cell == "0" else cell for cell in cells)]

    text_columns = range(column_count) if _is_text(matrix) else ()
    panels = _split_panels(index_column, format_column, column_count, width)
    if len(panels) > 1 and column_axis is not None and _has_only_days(column_axis):
        for part in _SHORT_DATE_SLICES:
            if len({text[part] for text in column_axis.texts}) == column_count and _is_ascending(column_axis):
                short = _split_panels(index_column, partial(format_column, part=part), column_count, width)
                if len(short) == 1:
                    title, panels = f"{title}, {column_axis.texts[0]} to {column_axis.texts[-1]}", short
                    break
    footnote = _describe_truncation(rows, row_count, sum(map(len, panels)), column_count)
    return _assemble_panels(title, index_column, row_axis is not None, panels, text_columns, footnote)


def build_table_panels(name: str, columns: Sequence[tuple[str, Array]], width: int) -> Iterator[TextTable]:
    """Yield the panels of an output table. Each repeats the first of `columns`."""
    (first_name, first), *others = columns
    rows = _select_rows(len(first), _MAX_TABLE_ROWS)
    index_column = [format_cell(first_name), *_format_cells(first, rows)]

    def format_column(index: int) -> _Column:
        return [format_cell(others[index][0]), *_format_cells(others[index][1], rows)]

    panels = _split_panels(index_column, format_column, len(others), width)
    text_columns = {index for index, (_, values) in enumerate(others) if _is_text(values)}
    footnote = _describe_truncation(rows, len(first), 1 + sum(map(len, panels)), len(columns))
    title = f"{name} ({format_count(len(first), 'row')})"
    return _assemble_panels(title, index_column, _is_text(first), panels, text_columns, footnote)


def list_table_columns(table: Mapping[str, Array], axis: Axis | None) -> list[tuple[str, Array]]:
    """Return the columns of `table`, after its row labels `axis` under an empty name unless a column holds them."""
    if axis is None or any(holds_labels(column, axis) for column in table.values()):
        return list(table.items())
    return [("", axis.to_array()), *table.items()]


def holds_labels(vector: Array, axis: Axis) -> bool:
    """Return True if the elements of `vector` are the labels of `axis`."""
    return format_labels(vector, vector.dtype.kind == "M") == axis.texts


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "UOM"


def _has_only_days(axis: Axis) -> bool:
    return axis.is_date and not any("T" in text for text in axis.texts)


def _is_ascending(axis: Axis) -> bool:
    return axis.texts == sorted(axis.texts)


def _select_rows(count: int, max_count: int) -> list[int | None]:
    return select_display_indices(count, max_count if count <= max_count else _TRUNCATED_ROWS)


def _format_labels(axis: Axis | None, indices: Sequence[int | None]) -> list[str]:
    return [ELLIPSIS if k is None else str(k) if axis is None else format_cell(axis.get_label(k)) for k in indices]


def _format_cells(vector: Array, rows: Sequence[int | None]) -> list[str]:
    return [ELLIPSIS if row is None else format_cell(vector[row]) for row in rows]


def _measure_column(column: _Column) -> int:
    return max(map(len, column)) + _COLUMN_PADDING


def _split_panels(
    index_column: _Column, format_column: Callable[[int], _Column], count: int, width: int
) -> list[list[_Column]]:
    """Distribute the leading of `count` columns over at most `MAX_PANELS` panels of `width` characters."""
    panels: list[list[_Column]] = [[]]
    available = remaining = width - _measure_column(index_column)
    for column in map(format_column, range(count)):
        if panels[-1] and _measure_column(column) > remaining:
            if len(panels) == MAX_PANELS:
                return panels[:1]
            panels.append([])
            remaining = available
        panels[-1].append(column)
        remaining -= _measure_column(column)
    return panels


def _assemble_panels(
    title: str,
    index_column: _Column,
    has_text_index: bool,
    panels: list[list[_Column]],
    text_columns: Container[int],
    footnote: str,
) -> Iterator[TextTable]:
    start = 0
    for number, panel in enumerate(panels, 1):
        header, *body = zip(index_column, *panel, strict=True)
        aligned_left = [0] * has_text_index + [k + 1 for k in range(len(panel)) if start + k in text_columns]
        suffix = f", part {number} of {len(panels)}" * (len(panels) > 1)
        yield TextTable(title + suffix, header, body, aligned_left, footnote * (number == len(panels)))
        start += len(panel)


def _describe_truncation(rows: Sequence[int | None], row_count: int, displayed_columns: int, column_count: int) -> str:
    parts = [f"{len(rows) - 1} of {row_count:,} rows"] * (None in rows)
    parts += [f"the first {displayed_columns} of {column_count:,} columns"] * (displayed_columns < column_count)
    return f"truncated to {' and '.join(parts)}; {FULL_OUTPUT_HINT}" if parts else ""

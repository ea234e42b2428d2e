"""Tables whose columns a model computes, and the conversion of any table to an output."""

from collections.abc import Mapping

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.axis import Axis
from qdsl.data.inference.dates import to_datetimes
from qdsl.data.inference.types import CellFormat, ParsedColumn, RawColumn
from qdsl.data.raw_table import ColumnChunk
from qdsl.data.table import Table
from qdsl.limits import Limits


def build_computed_table(columns: Mapping[str, ParsedColumn], axis: Axis | None, limits: Limits) -> Table:
    """Return a table of `columns`, whose types are known, with the row labels `axis`."""
    raw_columns = []
    for parsed in columns.values():
        chunk = ColumnChunk.from_numbers(parsed.values, parsed.is_date)
        if parsed.categories is not None:
            chunk = chunk._replace(is_text=~chunk.is_text, codes=parsed.values, texts=parsed.categories)
        raw_columns.append(column := RawColumn([chunk], CellFormat(), parsed.is_text))
        column.parsed = parsed
    row_numbers = np.arange(len(raw_columns[0].numbers))
    return Table("this table", tuple(columns), raw_columns, row_numbers, limits, key_axis=axis)


def export_columns(table: Table) -> dict[str, Array]:
    """Return the columns of `table` as numbers, strings or `datetime64`. A repeated name gets its column's number."""
    columns = {}
    for index, name in enumerate(table.names):
        unique_name = f"{name} ({index + 1})" if name in table.names[:index] else name
        columns[unique_name] = _export_column(table.select_columns([index]))
    return columns


def _export_column(table: Table) -> Array:
    """Return the only column of `table`, as text if a cell is invalid. A missing cell is NaN, NaT or empty."""
    parsed, rows = table.columns[0].parsed, table.row_indices
    if any(mask[rows].any() for mask, _, _ in parsed.errors):
        text = table.columns[0].parse_as_text()
        return np.array(text.categories, str)[text.values[rows]]
    is_present = ~parsed.missing[rows]
    values = table.select_rows(np.flatnonzero(is_present)).get_column(table.names[0])
    if not is_present.all():
        filled = np.full(len(table), "", values.dtype) if parsed.is_text else np.full(len(table), np.nan)
        filled[is_present], values = values, filled
    return to_datetimes(values) if parsed.is_date else values

"""Writing of .xlsx workbooks in which a string is never a formula, a link or a number."""

import datetime
import io
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from qdsl._utils.optional_imports import import_optional
from qdsl.errors import UsageError

_MAX_NAME_LENGTH = 31
_MAX_COLUMN_WIDTH = 50
_MAX_EXACT_INTEGER = 10**15
"""A spreadsheet keeps 15 digits, so a larger integer is written as text."""
_MIN_YEAR = 1901
"""Spreadsheets have no dates before 1900, and miscount the days of that year."""
_LIMITS = "1,048,576 rows, 16,384 columns and 32,767 characters in a cell"


def format_workbook(sheets: Iterable[tuple[str, Iterable[Iterable[Any]]]]) -> bytes:
    """Return a workbook of `sheets`, each a name and its rows. The first row is the header."""
    buffer, used_names = io.BytesIO(), {"history"}  # Excel reserves that name
    with import_optional("xlsxwriter", "excel").Workbook(buffer, {"in_memory": True}) as workbook:
        formats: dict[tuple[type, bool], Any] = {
            (cell_type, is_header): workbook.add_format({"bold": is_header, "num_format": number_format})
            for cell_type, number_format in (
                (object, "General"),
                (datetime.date, "yyyy-mm-dd"),
                (datetime.datetime, "yyyy-mm-dd hh:mm:ss"),
            )
            for is_header in (False, True)
        }
        for name, rows in sheets:
            sheet_name = next(text for text in _generate_sheet_names(name) if text.lower() not in used_names)
            used_names.add(sheet_name.lower())
            _write_rows(workbook.add_worksheet(sheet_name), rows, formats)
    return buffer.getvalue()


def _generate_sheet_names(name: str) -> Iterator[str]:
    yield name[:_MAX_NAME_LENGTH]
    for suffix in (f" ({number})" for number in itertools.count(2)):
        yield name[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def _write_rows(sheet: Any, rows: Iterable[Iterable[Any]], formats: dict[tuple[type, bool], Any]) -> None:
    widths: dict[int, int] = {}
    for row_index, row in enumerate(rows):
        for column_index, cell in enumerate(row):
            if cell is None or cell == "" or (isinstance(cell, float) and math.isnan(cell)):
                continue
            cell_type: type = object
            item: object = str(cell)
            write = sheet.write_string
            if isinstance(cell, datetime.date) and cell.year >= _MIN_YEAR:
                write, item, cell_type = sheet.write_datetime, cell, type(cell)
            elif isinstance(cell, float | int) and abs(cell) < (_MAX_EXACT_INTEGER if type(cell) is int else math.inf):
                write, item = sheet.write_number, cell
            if write(row_index, column_index, item, formats[cell_type, row_index == 0]):
                raise UsageError(f"`{sheet.name}` exceeds a sheet's {_LIMITS}", hint="save it as .csv")
            widths[column_index] = max(widths.get(column_index, 0), len(str(cell)))
    for column_index, width in widths.items():
        sheet.set_column(column_index, column_index, min(width, _MAX_COLUMN_WIDTH) + 2)
    sheet.freeze_panes(1, 1)

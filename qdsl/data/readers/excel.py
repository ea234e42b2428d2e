"""Excel workbooks."""

import posixpath
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from qdsl._utils.optional_imports import import_optional
from qdsl.data.inference.types import MISSING_MARKERS, is_value
from qdsl.data.raw_table import RawTable, ReadContext, Row
from qdsl.data.readers.python_values import format_cell
from qdsl.errors import DataError
from qdsl.limits import Limits

_WORKBOOK_PART, _RELATIONSHIPS_PART = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
# A cell of type `str` with an empty value holds a formula whose saved result is the empty string.
_UNSAVED_FORMULA = re.compile(
    rb"""<c (?![^<>]*\bt=["']str)[^<>]*?\br=["'][A-Z]+(\d+)["'][^<>]*>\s*"""
    rb"(?:<f\b[^<>]*/>|<f\b[^<>]*>[^<]*</f>)\s*(?:<v\s*/>|<v></v>)?\s*</c>"
)


def read_workbook(path: Path, context: ReadContext) -> RawTable:
    """Read the sheet that the options name, or else the first visible sheet that has more than one row of values."""
    calamine, sheet = import_optional("python_calamine", "excel"), context.options.sheet
    _check_size(path, context.limits)
    with path.open("rb") as stream:
        workbook = calamine.CalamineWorkbook.from_filelike(stream)

    def format_workbook_cell(cell: Any) -> str:
        if isinstance(cell, calamine.CellError):
            return cell.value if cell.value in MISSING_MARKERS else "#ERROR!"
        return format_cell(cell)

    names = [entry.name for entry in workbook.sheets_metadata if entry.visible == calamine.SheetVisibleEnum.Visible]
    tables = []
    for name in names if sheet is None else [_find_sheet(path, workbook.sheet_names, sheet)]:
        worksheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
        records = enumerate(worksheet.to_python(preserve_errors=True), worksheet.start[0] + 1 if worksheet.start else 1)
        rows = [Row(number, list(map(format_workbook_cell, cells))) for number, cells in records]
        source = f"{path.name} (sheet {name!r})" if len(workbook.sheet_names) > 1 else path.name
        tables.append(RawTable(context._replace(source=source), [row for row in rows if any(row.cells)]))
        accounted_rows = {*(row.number for row in rows if any(row.cells)), *context.options.skip}
        has_data = sum(any(map(is_value, row.cells)) for row in tables[-1].head) > 1
        formula_rows = sorted(_find_unsaved_formula_rows(path, name) - accounted_rows)
        # One such row on a sheet without data is a title; more may be the data.
        if formula_rows and (has_data or len(formula_rows) > 1 or len(names) == 1 or sheet is not None):
            hint = f"open and save the workbook in a spreadsheet program, or set `skip={formula_rows[0]}`"
            raise tables[-1].context.build_error(
                formula_rows[0], "the row has only formulas with no saved values", hint
            )
        if has_data:
            return tables[-1]
    return max(tables, key=lambda table: sum(len(row.nonempty_cells) for row in table.head))


def _find_unsaved_formula_rows(path: Path, sheet_name: str) -> set[int]:
    """Return the numbers of the rows with a formula that was never calculated, which is read as an empty cell."""
    with zipfile.ZipFile(path) as archive:
        if not {_WORKBOOK_PART, _RELATIONSHIPS_PART} <= set(archive.namelist()):
            return set()
        sheets = ElementTree.fromstring(archive.read(_WORKBOOK_PART)).iterfind(".//{*}sheet")
        attributes = next(sheet.attrib for sheet in sheets if sheet.get("name") == sheet_name)
        relationship_id = next(value for key, value in attributes.items() if key.endswith("}id"))
        relationships = ElementTree.fromstring(archive.read(_RELATIONSHIPS_PART))
        target = next(item.attrib["Target"] for item in relationships if item.get("Id") == relationship_id)
        content = archive.read(posixpath.normpath(posixpath.join("/xl", target)).lstrip("/"))
    return set(map(int, _UNSAVED_FORMULA.findall(content))) if b"<f" in content else set()


def _check_size(path: Path, limits: Limits) -> None:
    """Check the bounding rectangle of each sheet against `limits`, since a sheet is loaded as a dense array."""
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        limits.check("file_size", size, f"{path.name} unpacks to {{}} bytes")
        for name in archive.namelist():
            if name.endswith(".xml"):
                # A cell that has only formatting is a self-closing tag, and is not loaded.
                addresses = re.findall(rb"""\br=["']([A-Z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""", archive.read(name))
                letters = max({column for column, _ in addresses}, key=lambda text: (len(text), text), default=b"")
                width = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))
                height = max(map(int, {row for _, row in addresses}), default=0)
                limits.check("terms", width * height, f"a sheet of {path.name} spans {{}} cells")


def _find_sheet(path: Path, names: list[str], sheet: str | int) -> str:
    for index, name in enumerate(names):
        if sheet == index or (isinstance(sheet, str) and name.strip().casefold() == sheet.strip().casefold()):
            return name
    raise DataError(f"{path.name} has no sheet {sheet!r}; its sheets are {', '.join(map(repr, names))}")

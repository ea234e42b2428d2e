"""The entry points for reading a file, which select a reader by the file's first bytes."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from qdsl._utils.arrays import Array
from qdsl.data.assembly import assemble_table
from qdsl.data.inference.header import infer_layout
from qdsl.data.inference.totals import drop_totals
from qdsl.data.matrix import assemble_matrix, split_labels
from qdsl.data.options import parse_options
from qdsl.data.raw_table import RawTable, ReadContext, WarningHandler
from qdsl.data.readers.csv import CsvTable
from qdsl.data.readers.excel import read_workbook
from qdsl.data.readers.numpy import read_npy
from qdsl.data.readers.python_values import build_typed_table, validate_array
from qdsl.data.table import LabeledMatrix, Table
from qdsl.errors import DataError, QdslError
from qdsl.limits import Limits

_XLSX_MAGIC, _PARQUET_MAGIC, _NPY_MAGIC = b"PK\x03\x04", b"PAR1\x15", b"\x93NUM"
_UNSUPPORTED_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    b"\xd0\xcf\x11\xe0": "an old .xls workbook, or one with a password",
    b"\x1f\x8b": "compressed",
    (b"%pdf", b"{\\rtf"): "a PDF or rich text document",
    b"%%matrixmarket": "a Matrix Market file",
    (b"<?xml", b"<!doctype", b"<html"): "XML or HTML",
    (b"[{", b'{"'): "JSON",
}


def read_table(path: Path, limits: Limits, warn: WarningHandler | None = None, /, **keywords: object) -> Table:
    """Read the columns of `path`, named by its header. `keywords` are the fields of `ReadOptions`."""
    context = ReadContext(path.name, limits, warn, parse_options(keywords))
    table = _read_columns(path, context)
    return table if context.options.key is None else table.with_key(context.options.key)


def _read_columns(path: Path, context: ReadContext) -> Table:
    limits = context.limits
    if isinstance(content := _read_file(path, context), RawTable):
        source, layout = content.context.source, infer_layout(content)
        if layout.header is None and not context.options.names:
            number, cells = layout.rows[0].number, ", ".join(layout.rows[0].nonempty_cells[:4])
            hint = f'set `names=["x", "y"]` or use `matrix`; if that row is the header, set `header={number}`'
            raise DataError(f"{source} has no header: row {number} ({cells}) looks like data", hint=hint)
        limits.check("file_size", 8 * content.row_count * layout.width, f"{source} unpacks to {{}} bytes")
        return assemble_table(content, layout)
    if isinstance(content, tuple):
        return drop_totals(content[0], context)
    if not content.dtype.names:
        raise DataError(f"{path.name} has no column names", hint="read it with `matrix`")
    return drop_totals(build_typed_table([(name, content[name]) for name in content.dtype.names], context, 1), context)


def read_matrix(path: Path, limits: Limits, warn: WarningHandler | None = None, /, **keywords: object) -> Array:
    """Read the numbers of `path` without their labels. `keywords` are the fields of `ReadOptions`."""
    return read_labeled_matrix(path, limits, warn, keywords).values


def read_labeled_matrix(path: Path, limits: Limits, warn: WarningHandler | None, keywords: Mapping) -> LabeledMatrix:
    """Read the numbers of `path` and their labels. The result has two axes, except that a .npy file keeps its rank."""
    context = ReadContext(path.name, limits, warn, parse_options(keywords), is_matrix=True)
    if context.options.key is not None:
        raise DataError("`key` applies only to `table`", hint="`matrix` takes its row labels from the first column")
    if isinstance(content := _read_file(path, context), RawTable):
        return assemble_matrix(content)
    if not isinstance(content, tuple):
        return LabeledMatrix(validate_array(content, path.name))
    table, label_count = content
    limits.check("terms", len(table) * len(table.names), f"{path.name} has {{}} cells")
    if len(table.names) > label_count + 1:
        first, second = (column.parsed for column in table.columns[label_count : label_count + 2])
        if first.is_text or (first.is_date and not second.is_date):
            table, label_count = table.select_columns(range(label_count, len(table.names))), 1
    return split_labels(drop_totals(table, context), label_count, True, context)


def _read_file(path: Path, context: ReadContext) -> RawTable | tuple[Table, int] | Array:
    limits, options = context.limits, context.options
    try:
        limits.check("file_size", path.stat().st_size, f"{path.name} has {{}} bytes")
        with path.open("rb") as stream:
            magic = stream.read(16)
        if magic.startswith(_XLSX_MAGIC):
            with _translate_errors(path, "a workbook"):
                return read_workbook(path, context)
        if options.sheet is not None:
            raise DataError(f"{path.name} is not a workbook, so it has no sheets")
        if magic.startswith((_PARQUET_MAGIC, _NPY_MAGIC)) and (options.skip or options.names or options.header):
            raise DataError(f"{path.name} is not text or a workbook, so it takes no `header`, `names` or `skip`")
        if magic.startswith(_NPY_MAGIC):
            with _translate_errors(path, "a .npy file of numbers or text"):
                return read_npy(path, limits)
        if magic.startswith(_PARQUET_MAGIC):
            from qdsl.data.readers.parquet import read_parquet

            with _translate_errors(path, "Parquet"):
                return read_parquet(path, context)
        for prefix, description in _UNSUPPORTED_FORMATS.items():
            if magic.lower().startswith(prefix):
                raise DataError(f"{path.name} is {description}", hint="save it as plain .csv, .xlsx, Parquet or .npy")
        return CsvTable(path, context)
    except OSError as error:
        raise DataError(f"cannot read {path.name}: {error.strerror}") from error


@contextlib.contextmanager
def _translate_errors(path: Path, format_name: str) -> Iterator[None]:
    """Convert a library's exceptions for a corrupt file, which have no common base class, to `DataError`."""
    try:
        yield
    except QdslError:
        raise
    except Exception as error:
        raise DataError(f"{path.name} cannot be read as {format_name}: {error}", hint="save it again") from error

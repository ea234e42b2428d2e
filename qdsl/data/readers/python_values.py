"""Params passed from Python, and the typed columns of data frames and Parquet files."""

import datetime
import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.inference import number_parsing as parsing
from qdsl.data.inference.dates import SECONDS_PER_DAY, parse_iso_date, to_day_counts, try_parse_iso_date
from qdsl.data.inference.header import starts_with_subheader
from qdsl.data.inference.totals import drop_totals
from qdsl.data.inference.types import NESTED_CELL, CellFormat, RawColumn
from qdsl.data.raw_table import SAMPLE_ROW_COUNT, ColumnChunk, ReadContext, Row, WarningHandler
from qdsl.data.table import Table, find_column
from qdsl.errors import DataError
from qdsl.limits import Limits

_TYPE_HINT = "pass a number, a string, a list, an array, a dict of columns or a data frame"
_MAX_DIMENSIONS = 32


def from_python(value: Any, name: str, limits: Limits, warn: WarningHandler | None = None) -> Array | Table:
    """Convert `value`, the param `name`, to a table or an array of int64, float64 or str. float64 is not copied."""
    source = f"param `{name}`"
    if isinstance(value, Table):
        return value
    if get_library(value) == "polars" and hasattr(value, "collect"):
        raise DataError(f"{source} is a lazy frame", hint="call `.collect()` on it first")
    columns, levels = _extract_columns(value, source), []
    if get_library(value) == "pandas" and hasattr(value, "index"):
        # Text levels of the index that do not become columns may still label a totals row.
        index = map(value.index.get_level_values, range(value.index.nlevels))
        levels = [("index", level) for level in index if level.dtype.kind == "O" and not (columns and level.name)]
    if columns or levels:
        context = ReadContext(source, limits, warn)
        table = build_typed_table(levels + (columns or [(name, value)]), context, first_row=0)
        sample = range(min(len(table), SAMPLE_ROW_COUNT) * any(column.texts for column in table.columns))
        if len(sample) > 1 and starts_with_subheader([Row(i, [c.get_text(i) for c in table.columns]) for i in sample]):
            hint = "skip it when reading, as with `read_csv(..., skiprows=[1])`"
            raise context.build_error(0, "the row looks like units or a second header, not data", hint)
        drop_totals(table, context, is_frame=True)
        if columns:
            return table.select_columns(range(len(levels), len(table.names)))
    return validate_array(_to_array(value, source, limits), source)


def get_library(value: object) -> str:
    """Return the data frame library that defines a class of `value`, without importing any."""
    packages = {cls.__module__.partition(".")[0] for cls in type(value).__mro__}
    return next(iter(packages & {"pandas", "polars", "pyarrow"}), "")


def _extract_columns(value: Any, source: str) -> list[tuple[str, Any]] | None:
    library = get_library(value) if hasattr(value, "columns") else ""
    if library == "pandas":
        levels = [level for level in value.index.names if level is not None and level not in value.columns]
        pairs = [*((level, value.index.get_level_values(level)) for level in levels), *value.items()]
    elif library:
        pairs = [(c.name, c) for c in value] if library == "polars" else [*zip(value.column_names, value, strict=True)]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    elif isinstance(value, np.ndarray) and value.dtype.names:
        pairs = [(field, value[field]) for field in value.dtype.names]
    elif isinstance(value, list | tuple) and value and all(isinstance(record, Mapping) for record in value):
        keys = dict.fromkeys(key for record in value for key in record)
        pairs = [(key, [record.get(key) for record in value]) for key in keys]
    else:
        return None
    if not pairs:
        raise DataError(f"{source} has no columns")
    return [(str(key).strip(), column) for key, column in pairs]


def _to_array(original: Any, source: str, limits: Limits) -> Array:
    """Convert `original` to an array in which a missing element is None, NaN or NaT."""
    limits.check("terms", _estimate_size(original, source), f"{source} has {{}} elements")
    library, value = get_library(original), original
    if isinstance(value, range):
        value = np.arange(value.start, value.stop, value.step)
    elif library == "pandas" and hasattr(value, "to_numpy") and hasattr(value, "dtype"):
        is_native = isinstance(value.dtype, np.dtype) and value.dtype.kind != "O"
        value = value.to_numpy() if is_native else np.where(value.isna(), None, value.to_numpy(object))
    elif library == "pyarrow" and hasattr(value, "null_count"):
        is_native = str(value.type).startswith(("int", "uint", "float", "double", "timestamp", "date", "duration"))
        value = value.to_numpy(zero_copy_only=False) if is_native else np.fromiter(value.to_pylist(), object)
    elif library == "polars" and hasattr(value, "to_numpy"):
        value = value.to_list() if str(getattr(value, "dtype", "")).endswith("Int128") else value.to_numpy()
    elif hasattr(value, "toarray"):
        value = value.toarray()
    if type(value).__name__ in ("MaskedArray", "MaskedConstant"):
        fill_value: Any = np.nan if value.dtype.kind == "f" else None
        value = np.where(value.mask, fill_value, value.data) if value.mask.any() else value.data
    try:
        array = np.asarray(value)
        # NumPy would convert the numbers of a mixed list to strings.
        array = np.asarray(value, object) if array.dtype.kind == "U" and isinstance(value, list | tuple) else array
        # Integers beside a missing value or a fraction have been converted to floats, which may have rounded them.
        if (isinstance(original, list | tuple) or library in ("polars", "pyarrow")) and parsing.has_large_floats(array):
            array = np.asarray(original.to_pylist() if library == "pyarrow" else list(original), object)
    except (ValueError, TypeError) as error:
        raise DataError(f"{source} is ragged: its rows differ in length", hint="give all rows one length") from error
    return array


def _estimate_size(value: Any, source: str) -> int:
    """Estimate the element count of `value` from its first items, without materializing it."""
    size = 1
    for _ in range(_MAX_DIMENSIONS):
        if isinstance(value, range):
            return size * max(0, -((value.start - value.stop) // value.step))
        if not isinstance(value, list | tuple) or not value:
            return size * math.prod(getattr(value, "shape", ()))
        size, value = size * len(value), value[0]
    raise DataError(f"{source} has more than {_MAX_DIMENSIONS} levels of nesting")


def _normalize_dtype(array: Array, source: str) -> Array:
    """Convert `array` to int64, float64, str or object; dates and durations become days."""
    kind = array.dtype.kind
    if kind == "M":
        return to_day_counts(array)
    if kind == "m":
        if np.datetime_data(array.dtype)[0] in ("Y", "M", "generic"):
            raise DataError(f"{source} has durations in months or years", hint="convert them to days")
        return np.asarray(array / np.timedelta64(1, "D"))
    if kind in "biu" and (kind != "u" or array.max(initial=0) < 2**63):
        return array.astype(np.int64, copy=False)
    if kind == "f":
        with np.errstate(over="ignore"):
            return array.astype(np.float64, copy=False)
    if kind not in "SuTUO":
        raise DataError(f"{source} holds {array.dtype} values, not real numbers or text", hint=_TYPE_HINT)
    array = np.strings.decode(array, "utf-8", "replace") if kind == "S" else array
    return array.astype(object) if kind in "uT" else array


def _to_number(item: Any) -> int | float | None:
    """Return `item` as a number, NaN if it is missing, or None if it has another type."""
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return math.nan
    if isinstance(item, datetime.date):
        return parse_iso_date(item.isoformat())
    if isinstance(item, datetime.timedelta):
        return item.total_seconds() / SECONDS_PER_DAY
    if isinstance(item, np.datetime64 | np.timedelta64):
        return float(_normalize_dtype(np.asarray(item), "a date"))
    if not isinstance(item, numbers.Number | np.bool_):
        return None
    number: Any = item
    try:
        rounded = float(number)
        # Database drivers return long integers as decimals.
        is_integer_decimal = isinstance(item, Decimal) and math.isfinite(rounded) and item == int(item)
        return int(number) if is_integer_decimal or isinstance(item, numbers.Integral | np.bool_) else rounded
    except TypeError, ValueError, OverflowError:
        return None


def validate_array(array: Array, source: str) -> Array:
    """Return `array` as all numbers or all strings; raise if an element is missing or has another type."""
    array = _normalize_dtype(array, source)
    if array.dtype.kind == "O":
        items = array.ravel().tolist()
        if items and all(isinstance(item, str) for item in items):
            return array.astype(str)
        values = list(map(_to_number, items))
        if all(value is None or math.isnan(value) for value in values):
            values = [0 if isinstance(item, str) else value for item, value in zip(items, values, strict=True)]
        if None in values:
            item = items[index := values.index(None)]
            reason = "text among numbers" if isinstance(item, str) else "not a number or text"
            raise _build_element_error(source, array, index, f"{reprlib.repr(item)}, which is {reason}", _TYPE_HINT)
        exact_values = np.array(values, object)
        array = parsing.to_native_dtype(exact_values).reshape(array.shape)
        if array.dtype.kind == "f" and (mask := parsing.find_precision_loss(exact_values)).any():
            message = f"{values[mask.argmax()]}, which {parsing.PRECISION_ERROR[0]}"
            raise _build_element_error(source, array, mask.argmax(), message, "pass IDs as strings, amounts as floats")
    # The minimum is NaN if any element is, and needs no temporary array.
    if array.dtype.kind == "f" and np.isnan(array.min(initial=0)):
        raise _build_element_error(source, array, np.isnan(array).argmax(), "missing (NaN, None or masked)", None)
    return array


def _build_element_error(source: str, array: Array, index: Any, message: str, hint: str | None) -> DataError:
    position = f" at [{', '.join(map(str, np.unravel_index(index, array.shape)))}]" if array.ndim else ""
    return DataError(f"{source}{position} is {message}", hint=hint)


def build_typed_table(columns: Sequence[tuple[str, Any]], context: ReadContext, first_row: int) -> Table:
    """Build a table from `columns` that have their own types. Messages number the rows from `first_row`."""
    (source, limits, _, options, _), names = context, tuple(name for name, _ in columns)
    text_columns = {find_column(source, names, name) for name in options.text}
    arrays = [_to_array(column, f"column `{name}` of {source}", limits) for name, column in columns]
    cell_format = CellFormat(options._replace(missing=options.missing or ()), decimal=".")
    raw_columns = []
    for index, (name, array) in enumerate(zip(names, arrays, strict=True)):
        if not array.ndim:
            raise DataError(f"column `{name}` of {source} is a single value", hint="pass a list with one item per row")
        if len(array) != len(arrays[0]):
            raise DataError(f"in {source}, column `{names[0]}` has {len(arrays[0])} rows but `{name}` has {len(array)}")
        raw_columns.append(_build_column(array, f"column `{name}` of {source}", cell_format, index in text_columns))
    return Table(source, names, raw_columns, np.arange(first_row, first_row + len(arrays[0])), limits)


def _build_column(array: Array, source: str, cell_format: CellFormat, as_text: bool) -> RawColumn:
    has_dates, array = array.dtype.kind == "M", _normalize_dtype(array, source)
    if array.dtype.kind in "if" and array.ndim == 1:
        return RawColumn([ColumnChunk.from_numbers(array, has_dates)], cell_format, as_text)
    items = array.tolist()
    item_types = set(map(type, items))
    if any(issubclass(cls, list | tuple | dict | set | np.ndarray) for cls in item_types):
        return RawColumn([ColumnChunk.from_texts([NESTED_CELL] * len(items))], cell_format)
    values = [None if isinstance(item, str) else _to_number(item) for item in items]
    if None not in values and not any(isinstance(v, int) and abs(v) > parsing.MAX_EXACT_INTEGER for v in values):
        has_dates = any(issubclass(cls, datetime.date) for cls in item_types)
        return RawColumn([ColumnChunk.from_numbers(np.array(values), has_dates)], cell_format, as_text)
    chunk = ColumnChunk.from_texts(format_cell(i if v is None else v) for i, v in zip(items, values, strict=True))
    # Strings stay strings, unless they are ISO dates or are mixed with numbers.
    has_only_strings = all(value is None or math.isnan(value) for value in values)
    has_dates = all(not math.isnan(try_parse_iso_date(text)) for text in chunk.texts if text)
    return RawColumn([chunk], cell_format, as_text or (has_only_strings and not has_dates))


def format_cell(item: object) -> str:
    """Format the typed cell `item` as text that parses to the same value under any file conventions."""
    if isinstance(item, str):
        return item.replace("\0", "").strip().encode(errors="replace").decode()
    item = _to_number(item) if isinstance(item, datetime.timedelta) else item
    if not isinstance(item, float) or math.isnan(item):
        return "" if isinstance(item, float) else str(item)
    text = str(int(item)) if item.is_integer() and abs(item) <= parsing.MAX_EXACT_INTEGER else repr(float(item))
    # Exactly three decimals would be ambiguous with a thousands group.
    return text + "0" if text[-4:-3] == "." and text[-3:].isdigit() else text

"""Parsing of regular CSV chunks. Arrays are exchanged as buffers, because pyarrow's conversions import pandas."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qdsl._utils.arrays import Array, Bools
from qdsl.data.inference.dates import EPOCH, SECONDS_PER_DAY, is_date
from qdsl.data.inference.number_parsing import has_large_floats
from qdsl.data.inference.separator import NO_SEPARATOR
from qdsl.data.raw_table import ColumnChunk, Layout, RowBlock

_UNIX_EPOCH_MICROSECONDS = int((np.datetime64(0, "us") - EPOCH).astype(np.int64))
_CARDINALITY_SAMPLE_SIZE = 4096  # Dictionary encoding is skipped if this many leading cells are distinct.


class BulkParser:
    def __init__(self, separator: str, layout: Layout, decimal: str | None, skip: tuple[int, ...]) -> None:
        self.separator, self.layout, self.skip = separator.replace(NO_SEPARATOR, "\x1f"), layout, skip
        # Fractions stay text unless the file's decimal mark is known.
        self.decimal = None if decimal == separator else decimal
        sample = {index: layout.rows[-1].get_cell(index) for index in layout.value_columns}
        self.date_columns = {index for index, cell in sample.items() if is_date(cell)}
        # Direct conversion is faster than a cast, but would lose the leading zeros of an integer column.
        self.float_columns = {i for i in set(sample) - self.date_columns if (self.decimal or "\0") in sample[i]}

    def parse_chunks(self, text: str, spans: list[tuple[slice, range]]) -> Iterator[RowBlock | None]:
        """Parse the `spans` of `text` in threads, since pyarrow releases the GIL."""
        with ThreadPoolExecutor(pa.cpu_count()) as executor:
            yield from executor.map(lambda span: self.parse_chunk(text[span[0]], span[1]), spans)

    def parse_chunk(self, chunk: str, line_numbers: range) -> RowBlock | None:
        """Parse `chunk`, which spans `line_numbers`, or return None if it needs row-by-row parsing."""
        if any(number in line_numbers for number in self.skip) or not self._is_regular(chunk):
            return None
        if self.separator == " ":
            chunk = chunk.replace("\t", " ")
            while "  " in chunk:
                chunk = chunk.replace("  ", " ")
            chunk = chunk.replace("\n ", "\n").replace(" \n", "\n").removeprefix(" ")
        content = chunk.encode()
        typed_columns = self._read_columns(content, self.float_columns) if self.float_columns else None
        columns = typed_columns or self._read_columns(content, set())
        if not columns or len(columns[0]) != len(line_numbers):
            return None
        is_nonblank = np.full(len(line_numbers), bool(typed_columns))
        for column in () if typed_columns else columns:
            is_nonblank |= np.diff(_to_numpy(column, np.int32)) > 0
        chunks = [self._convert_column(_filter_rows(column, is_nonblank), i) for i, column in enumerate(columns)]
        return RowBlock(line_numbers.start + np.flatnonzero(is_nonblank), chunks)

    def _read_columns(self, content: bytes, float_columns: set[int]) -> list[pa.Array] | None:
        types = {str(i): pa.float64() if i in float_columns else pa.string() for i in range(self.layout.width)}
        with contextlib.suppress(ValueError):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(content),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=list(types)),
                pyarrow.csv.ParseOptions(delimiter=self.separator, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(column_types=types, null_values=[], decimal_point=self.decimal or "."),
            )
            columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table]
            if not any(has_large_floats(_to_numpy(columns[index], np.float64)) for index in float_columns):
                return [column if column.type == pa.float64() else _strip_cells(column) for column in columns]
        return None

    def _is_regular(self, chunk: str) -> bool:
        """Return False if `chunk` may have a comment, a repeated header, or quotes that `csv` reads differently."""
        prefixes = [prefix for prefix in ("# ", "##", "#" + self.separator, "```") if prefix[0] in chunk]
        prefixes += [self.separator.join(self.layout.header) + "\n"] if self.layout.header else []
        if any(chunk.startswith(prefix) or f"\n{prefix}" in chunk for prefix in prefixes):
            return False
        if '"' not in chunk:
            return True
        is_unbalanced = chunk.count('"', chunk.rfind("\n", 0, -1) + 1) % 2
        is_indented = chunk.startswith(" ") or f'{self.separator} "' in chunk or '\n "' in chunk
        return not (is_unbalanced or is_indented or self.separator == " " or (self.layout.width == 1 and '""' in chunk))

    def _convert_column(self, cells: pa.Array, index: int) -> ColumnChunk:
        if cells.type == pa.float64():
            return ColumnChunk.from_numbers(_to_numpy(cells, np.float64))
        is_text, numbers = np.ones(len(cells), bool), np.zeros(len(cells), np.int64)
        has_dates = index in self.date_columns
        if index in self.layout.value_columns and (is_plain := _find_plain_cells(cells, has_dates)).any():
            with contextlib.suppress(pa.ArrowInvalid):
                values = (_cast_dates if has_dates else self._cast_numbers)(_filter_rows(cells, is_plain))
                if not has_large_floats(values):
                    is_text, numbers = ~is_plain, numbers.view(values.dtype)
                    numbers[is_plain] = values
        strings, has_dates = _filter_rows(cells, is_text), has_dates and not is_text.all()
        if len(strings[:_CARDINALITY_SAMPLE_SIZE].unique()) == _CARDINALITY_SAMPLE_SIZE:
            return ColumnChunk(is_text, numbers, np.arange(len(strings)), strings.to_pylist(), has_dates)
        encoded = strings.dictionary_encode()
        codes, texts = _to_numpy(encoded.indices, np.int32), encoded.dictionary.to_pylist()
        return ColumnChunk(is_text, numbers, codes, texts, has_dates)

    def _cast_numbers(self, strings: pa.Array) -> Array:
        content = strings.buffers()[2].to_pybytes()
        has_fractions = self.decimal is not None and self.decimal.encode() in content
        if not has_fractions or (self.decimal == "," and b"." in content):
            return _to_numpy(strings.cast(pa.int64()), np.int64)
        strings = pc.replace_substring(strings, ",", ".") if self.decimal == "," else strings
        return _to_numpy(strings.cast(pa.float64()), np.float64)


def _cast_dates(strings: pa.Array) -> Array:
    has_offset = strings[0].as_py()[-1] == "Z" or not {"+", "-"}.isdisjoint(strings[0].as_py()[10:])
    timestamps = strings.cast(pa.timestamp("us", "UTC" if has_offset else None))
    return (_to_numpy(timestamps, np.int64) + _UNIX_EPOCH_MICROSECONDS) / 1e6 / SECONDS_PER_DAY


def _find_plain_cells(strings: pa.Array, has_dates: bool) -> Bools:
    """Mark the `strings` that end in a digit, except integers with a leading zero and hexadecimal ones."""
    offsets = _to_numpy(strings, np.int32)
    lengths, last = np.diff(offsets), _take_bytes(strings, offsets[1:] - 1)
    is_padded = (_take_bytes(strings, offsets[:-1]) == ord("0")) & (_take_bytes(strings, offsets[:-1] + 1) >= ord("0"))
    return (lengths > 0) & ((last - ord("0") < 10) | (has_dates & (last == ord("Z")))) & ~(is_padded & (lengths > 1))


def _strip_cells(strings: pa.Array) -> pa.Array:
    offsets = _to_numpy(strings, np.int32)
    # As signed bytes, those of non-ASCII whitespace are below the space too.
    has_padding = any((_take_bytes(strings, ends).view(np.int8) <= 32).any() for ends in (offsets, offsets - 1))
    return pc.utf8_trim_whitespace(strings) if has_padding else strings


def _take_bytes(strings: pa.Array, indices: Array) -> Array:
    return np.frombuffer(strings.buffers()[2] or b"0", np.uint8).take(indices, mode="clip")


def _to_numpy(array: pa.Array, dtype: type) -> Array:
    """Return the values of `array`, or its offsets if it holds strings."""
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) + (array.type == pa.string()))


def _filter_rows(array: pa.Array, mask: Bools) -> pa.Array:
    bitmap = pa.py_buffer(np.packbits(mask, bitorder="little"))
    return array if mask.all() else array.filter(pa.Array.from_buffers(pa.bool_(), len(mask), [None, bitmap]))

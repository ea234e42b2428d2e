"""Delimited text. `csv` parses small files, both ends of a large one and irregular chunks; pyarrow parses the rest."""

import csv
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.inference.number_parsing import has_large_floats
from qdsl.data.inference.separator import COMMENT_LINE, NO_SEPARATOR, infer_separator, split_lines
from qdsl.data.inference.types import is_value
from qdsl.data.options import ReadOptions
from qdsl.data.raw_table import HEAD_ROW_COUNT, Layout, RawTable, ReadContext, Row, RowBlock
from qdsl.errors import DataError

_ENCODING_HINT = 'save it as "CSV UTF-8", or name its encoding, as in `encoding="cp1251"`'
# Lengths are in characters. Below the first, `csv` is done before pyarrow would be imported.
_MIN_BULK_LENGTH = 1 << 18
_CHUNK_LENGTH, _CHUNK_LENGTH_PER_COLUMN = 1 << 22, 1 << 14
_TAIL_LENGTH = 1 << 11
# `numpy.loadtxt` is faster on a numeric matrix that is shorter or wider than these.
_MIN_BULK_MATRIX_LENGTH, _MAX_BULK_MATRIX_WIDTH = 1 << 22, 100


def _decode_file(path: Path, context: ReadContext) -> str:
    """Return the text of `path` with Unix line ends."""
    from charset_normalizer import from_bytes

    # The library's scores are tuned for prose, so they are disabled: Windows-1252 ranks after the Unicode encodings.
    encoding = context.options.encoding
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32", "cp1252"]
    matches = from_bytes(path.read_bytes(), 1, 64, math.inf, cp_isolation=encodings, preemptive_behaviour=False)
    if not matches:
        raise DataError(f"{path.name} is not text in {encoding or 'UTF-8, UTF-16 or cp1252'}", hint=_ENCODING_HINT)
    match = min(matches, key=lambda match: match.encoding == "cp1252")
    text = str(match)
    text = text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
    text = (text.replace("\0", "") if "\0" in text else text).removeprefix("\ufeff").removesuffix("\x1a")
    if match.encoding == "cp1252" and not encoding and (word := re.search(r"[^\0-\x7f\xa0€£°][^\0-@]{0,20}", text)):
        prefix = re.split("[\0-@]", text[max(0, word.start() - 20) : word.start()])[-1]
        message = f"the file is not UTF-8, and as Windows-1252 it reads {prefix + word[0]!r}"
        context.emit_warning(text.count("\n", 0, word.start()) + 1, message, f"if that is wrong, {_ENCODING_HINT}")
    return text


class CsvTable(RawTable):
    separator: str

    def __init__(self, path: Path, context: ReadContext) -> None:
        super().__init__(context, [])
        self._text = text = _decode_file(path, context)
        self.row_count = text.count("\n") + 1
        directive = re.match(r'"?sep=(.)"?[,;\t]*\n', text)
        start, line_count = directive.end() if directive else 0, HEAD_ROW_COUNT + (context.options.header or 0)
        match = re.compile(rf"(?:{COMMENT_LINE}\n|[,; \t]*\n)*+(?:.*\n){{0,{line_count}}}").match(text, start)
        head_end = self._find_row_boundary(start, match.end() - 1 if match else start)
        self._head_end = len(text) if len(text) - head_end < _TAIL_LENGTH else head_end
        head = text[start : self._head_end]
        self.separator = context.options.separator or (directive[1] if directive else infer_separator(head, context))
        self.head = self._parse_rows(head, 2 if directive else 1)
        if self._has_r_row_names(head):
            self.head[0].cells.insert(0, "")

    def iterate_body(self, layout: Layout, decimal: str | None) -> Iterator[list[Row] | RowBlock]:
        text, start = self._text, self._head_end
        line_number = text.count("\n", 0, start) + 1
        if len(text) - start >= _MIN_BULK_LENGTH:
            from qdsl.data.readers.csv_bulk import BulkParser

            parser = BulkParser(self.separator, layout, decimal, self.context.options.skip)
            length, spans = max(_CHUNK_LENGTH, _CHUNK_LENGTH_PER_COLUMN * layout.width), []
            while len(text) - start >= 2 * _TAIL_LENGTH:
                stop = self._find_row_boundary(start, min(start + length, len(text) - _TAIL_LENGTH))
                if stop == len(text):
                    break
                spans.append((slice(start, stop), range(line_number, line_number + text.count("\n", start, stop))))
                start, line_number = stop, spans[-1][1].stop
            for (span, line_numbers), block in zip(spans, parser.parse_chunks(text, spans), strict=True):
                yield block or self._parse_rows(text[span], line_numbers.start)
        yield self._parse_rows(text[start:], line_number)

    def parse_numeric_matrix(self) -> Array | None:
        """Return the whole file if it holds only rows of unambiguous numbers and needs no options, else None."""
        text, options = self._text, self.context.options
        if not self.head or options._replace(separator=None, encoding=None, decimal=None) != ReadOptions():
            return None
        is_large = len(text) >= _MIN_BULK_MATRIX_LENGTH and len(self.head[0].cells) <= _MAX_BULK_MATRIX_WIDTH
        has_decimal_point = options.decimal == "." or (not options.decimal and self.separator in ", ")
        if is_large or self.separator == NO_SEPARATOR or (not has_decimal_point and "." in text):
            return None
        try:
            values = np.loadtxt(text.split("\n"), float, None, self.separator.strip(" ") or None, ndmin=2)
        except ValueError:
            return None
        may_be_rounded = has_large_floats(values) and re.search(r"(?<![\d.])\d{16}", text)
        return None if may_be_rounded or np.isnan(values).any() or re.search(r"\n *0\d", "\n" + text) else values

    def _has_r_row_names(self, head: str) -> bool:
        """Detect R's `write.table`, which quotes column and row names and has no header cell above the latter."""
        header, *rows = self.head or [Row(0, [])]
        if not rows or any(len(row.cells) != len(header.cells) + 1 for row in rows):
            return False
        header_line, *lines = head.splitlines()
        is_quoted = header_line == self.separator.join(f'"{name}"' for name in header.cells)
        return is_quoted and all(line.startswith('"') for line in lines) and any(map(is_value, rows[0].cells))

    def _find_row_boundary(self, start: int, offset: int) -> int:
        """Return the first line start after `offset` that is outside quotes, counted from `start`."""
        text = self._text
        stop = text.find("\n", max(offset, start)) + 1 or len(text)
        quote_count = text.count('"', start, stop) if text.find('"', start, stop) >= 0 else 0
        while quote_count % 2 and (closing := text.find('"', stop)) >= 0:
            next_stop = text.find("\n", closing) + 1 or len(text)
            quote_count, stop = quote_count + text.count('"', stop, next_stop), next_stop
        return stop

    def _parse_rows(self, chunk: str, first_line: int) -> list[Row]:
        lines = split_lines(chunk, self.separator)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        rows, line_index = [], 0
        try:
            for cells in reader:
                if reader.line_num > line_index + 1 or (cells and cells[-1].endswith("\n")):
                    # Strict parsing distinguishes a multi-line cell from an unbalanced quote that consumes later rows.
                    next(csv.reader(lines[line_index : reader.line_num], reader.dialect, strict=True))
                cells = list(map(str.strip, cells))
                if any(cells) or lines[line_index] == '""\n':
                    rows.append(Row(first_line + line_index, cells))
                line_index = reader.line_num
        except csv.Error as error:
            message = f"a quote is never closed, or a cell is too long ({error})"
            hint = 'close the quote; inside a quoted cell, write " twice'
            raise self.context.build_error(first_line + line_index, message, hint) from error
        return rows

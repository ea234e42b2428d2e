"""Column type inference: numbers, dates or text. An invalid cell is recorded here and raised only when it is used."""

import datetime
import itertools
import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, compute_offsets, group_equal_rows
from qdsl.data.inference import number_parsing as parsing
from qdsl.data.inference.dates import (
    DEFAULT_FIRST_YEAR,
    format_dates,
    infer_date_orders,
    is_date,
    parse_iso_date,
    try_parse_date,
)
from qdsl.data.options import ReadOptions
from qdsl.data.raw_table import ColumnChunk

_MISSING_TEXT = {"", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N"}
_MISSING_TEXT |= {"#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!"}
_MISSING_TEXT |= {"#NV", "#WERT!", "#BEZUG!", "#ZAHL!", "#VALEUR!", "#N/D", "#¡VALOR!", "#¡DIV/0!"}
MISSING_MARKERS = _MISSING_TEXT | {"na", "NAN", "n.a.", "None", "none", "-", "--", "\u2013", "\u2014", ".", "..", "?"}
NESTED_CELL = "<list or struct>"
_TYPE_SAMPLE_SIZE = 200
_HASH_BUCKET_COUNT = 2**12
_INVALID_HINT = 'correct the cell; `missing="..."` marks it as missing, and `text="name"` reads the column as text'
_PERCENT_HINT = '`percent="fraction"` reads 12% as 0.12, and `percent="points"` as 12'
_YEAR_HINT = "set `first_year=1930` to read two-digit years as 1930 to 2029, or `first_year=2000` for 2000 to 2099"

type CellError = tuple[Bools, str, str]  # A mask of invalid cells, a message and a hint.


class CellFormat(NamedTuple):
    """The caller's options, and the file's conventions for a column whose own cells are ambiguous."""

    options: ReadOptions = ReadOptions()
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None


class ParsedColumn(NamedTuple):
    values: Array
    """Numbers, or indices into `categories`. The value of a missing or invalid cell is undefined."""
    missing: Bools
    errors: Sequence[CellError] = ()
    categories: list[str] | None = None
    is_date: bool = False
    hashes: Array | None = None
    """The hash of each of `categories`."""

    @property
    def is_text(self) -> bool:
        return self.categories is not None

    @property
    def valid_mask(self) -> Bools:
        return ~np.logical_or.reduce([self.missing, *(mask for mask, _, _ in self.errors)])


@lru_cache(maxsize=4096)
def is_value(cell: str) -> bool:
    """Return True if `cell` is a number, a date or a boolean."""
    is_literal = parsing.match_literal(cell.replace("\u00a0", " ")) is not None
    return is_literal or bool(parsing.get_decimal_marks(cell)) or is_date(cell)


def infer_cell_format(options: ReadOptions, separator: str | None, cells: Sequence[str]) -> CellFormat:
    """Return the conventions on which `cells`, a sample of the file's numbers and dates, agree."""
    marks = list(set(map(parsing.get_decimal_marks, set(cells))) & {".", ","}) or ["."] * (separator == ",")
    orders = infer_date_orders([cell for cell in cells if "/" in cell or "-" in cell[1:]])
    decimal = options.decimal or (marks[0] if len(marks) == 1 else None)
    return CellFormat(options, separator, decimal, options.dates or (orders[0] if len(orders) == 1 else None))


class RawColumn:
    """The concatenated `chunks` of a column, parsed on first use."""

    def __init__(self, chunks: list[ColumnChunk], cell_format: CellFormat, as_text: bool = False) -> None:
        self.cell_format, self.as_text, self.has_dates = cell_format, as_text, any(chunk.has_dates for chunk in chunks)
        self.is_text = np.concatenate([chunk.is_text for chunk in chunks])
        self.texts = list(itertools.chain.from_iterable(chunk.texts for chunk in chunks))
        starts = compute_offsets(np.array([len(chunk.texts) for chunk in chunks]))
        self.codes = np.concatenate([chunk.codes + start for chunk, start in zip(chunks, starts, strict=False)])
        parts = [chunk.numbers for chunk in chunks]
        self.numbers = np.concatenate(parts, dtype=_find_exact_dtype(parts)) if len(parts) > 1 else parts[0]

    def get_text(self, row: int) -> str:
        if self.is_text[row]:
            return self.texts[self.codes[np.count_nonzero(self.is_text[:row])]]
        has_date = self.has_dates and not np.isnan(self.numbers[row])
        return str(format_dates(np.asarray(self.numbers[row])) if has_date else self.numbers[row])

    def expand_mask(self, text_mask: Sequence[bool] | Bools) -> Bools:
        """Convert `text_mask`, which has an element for each of `texts`, to a mask of rows."""
        mask = np.zeros(len(self.is_text), bool)
        mask[self.is_text] = np.asarray(text_mask, bool)[self.codes]
        return mask

    @cached_property
    def has_padded_codes(self) -> bool:
        """Whether the cells are codes such as 007. 01 to 09 are numbers, as in months, unless 1 to 9 occur too."""
        choice, joined = self.cell_format.options.leading_zeros, "\0".join(["", *self.texts, ""])
        if choice == "drop" or not re.search(r"\x000\d+\0", joined) or re.search(r"\d[.,]\d|\d-\d\d-", joined):
            return False
        is_distinct = bool(re.search(r"\x00(0\d\d+|[1-9])\0", joined) or np.isin(self.numbers, range(1, 10)).any())
        return self.numbers.dtype.kind != "f" and (choice == "keep" or is_distinct)

    @cached_property
    def has_distinct_texts(self) -> bool:
        """Whether the column is text in which no two cells have equal hashes. False does not imply a duplicate."""
        if self.parsed.hashes is None or len(self.parsed.hashes) != len(self.is_text):
            return False
        hashes = np.sort(self.parsed.hashes)
        return bool((hashes[1:] != hashes[:-1]).all())

    @cached_property
    def parsed(self) -> ParsedColumn:
        if self.texts == [NESTED_CELL]:
            return ParsedColumn(self.numbers, ~self.is_text, [(self.is_text, "is a nested value", "flatten it")])
        user_markers = self.cell_format.options.missing or ()
        markers = MISSING_MARKERS | set(user_markers)
        sample = self._sample_texts(markers) if len(self.numbers) <= 2 * len(self.codes) else []
        if self.as_text or 2 * sum(map(is_value, sample)) < len(sample) or self.has_padded_codes:
            return self.parse_as_text()
        is_missing = np.fromiter(map(markers.__contains__, self.texts), bool, len(self.texts))
        has_dates = self.has_dates or 2 * sum(map(is_date, sample)) > len(sample)
        text_values, errors = _parse_dates(self.texts, self.cell_format) if has_dates else self._parse_numbers()
        errors = [(self.expand_mask(mask & ~is_missing), message, hint) for mask, message, hint in errors]
        exact_values = self.numbers
        if len(self.codes):
            exact_values = exact_values.astype(_find_exact_dtype([exact_values, text_values]), copy=False)
            exact_values[self.is_text] = text_values[self.codes]
        values = parsing.to_native_dtype(exact_values)
        missing = self.expand_mask(is_missing) | np.isnan(values)
        for marker, pattern in zip(user_markers, parsing.compute_digit_patterns(user_markers), strict=True):
            if number_format := parsing.match_number_format(pattern):
                missing |= values == parsing.convert_numbers([marker], number_format, ".")[0]
        if values.dtype.kind == "f":
            errors.append((parsing.find_precision_loss(exact_values) & ~missing, *parsing.PRECISION_ERROR))
        return ParsedColumn(values, missing, [error for error in errors if error[0].any()], is_date=has_dates)

    def _sample_texts(self, markers: set[str]) -> list[str]:
        """Return evenly spaced text cells that are not in `markers`."""
        for step in (len(self.codes) // _TYPE_SAMPLE_SIZE + 1, 1):
            if sample := [text for code in self.codes[::step].tolist() if (text := self.texts[code]) not in markers]:
                break
        return sample[:_TYPE_SAMPLE_SIZE]

    def parse_as_text(self) -> ParsedColumn:
        categories, codes = self.texts, self.codes
        if len(codes) < len(self.is_text):
            numbers, number_codes = np.unique(self.numbers[~self.is_text], return_inverse=True)
            categories, codes = self.texts + list(map(str, numbers.tolist())), np.empty(len(self.is_text), np.int64)
            codes[self.is_text], codes[~self.is_text] = self.codes, number_codes + len(self.texts)
        if not all(map(str.isascii, categories)):
            categories = [unicodedata.normalize("NFC", text.replace("\u00a0", " ")) for text in categories]
        user_markers = self.cell_format.options.missing
        markers = _MISSING_TEXT if user_markers is None else {"", *user_markers}
        # One pass of hashing serves both to find the markers and to check a key for duplicates.
        hashes = np.fromiter(map(hash, categories), np.int64, len(categories))
        is_marker_bucket = np.zeros(_HASH_BUCKET_COUNT, bool)
        is_marker_bucket[[hash(marker) % _HASH_BUCKET_COUNT for marker in markers]] = True
        is_missing = is_marker_bucket[hashes & (_HASH_BUCKET_COUNT - 1)]
        is_missing[is_missing] = [categories[index] in markers for index in np.flatnonzero(is_missing).tolist()]
        # Among codes such as EU and SA, NA is another code.
        others = set(categories) - markers if user_markers is None and is_missing.any() else set()
        if all(text.isupper() and 2 <= len(text) <= 5 for text in others) and set(map(len, others)) - {3}:
            is_missing &= [text != "NA" for text in categories]
        return ParsedColumn(codes, is_missing[codes], categories=categories, hashes=hashes)

    def _parse_numbers(self) -> tuple[Array, list[CellError]]:
        """Return the value of each of `texts`, and the errors among them."""
        percent = self.cell_format.options.percent
        patterns = ColumnChunk.from_texts(parsing.compute_digit_patterns(self.texts))
        formats = list(map(parsing.match_number_format, patterns.texts))
        symbol = next((entry.symbol for entry in formats if entry and entry.symbol), "")
        marks = np.array([entry.marks if entry else "" for entry in formats], str)[patterns.codes]
        mark = self._infer_decimal_mark(marks, has_currency=symbol not in ("", "%"))
        is_invalid, is_ambiguous, is_percentage = np.zeros((3, len(self.texts)), bool)
        values: Array = np.zeros(len(self.texts), np.int64)
        for indices in group_equal_rows(patterns.codes):
            code = patterns.codes[indices[0]]
            entry, literal = formats[code], parsing.match_literal(patterns.texts[code])
            if not entry or (mark or ".") not in entry.marks or entry.symbol not in ("", symbol):
                values[indices], is_invalid[indices] = literal or 0, literal is None
                continue
            part = parsing.convert_numbers([self.texts[index] for index in indices.tolist()], entry, mark or ".")
            part = part / 100 if entry.symbol == "%" and percent == "fraction" else part
            values = values.astype(np.result_type(values, part), copy=False)
            values[indices], is_ambiguous[indices] = part, entry.is_ambiguous and not mark
            is_percentage[indices] = entry.symbol == "%" and not percent
        return values, [
            (is_invalid, "is not a number like the rest of its column", _INVALID_HINT),
            (is_ambiguous, "may have a decimal mark or a thousands separator", 'set `decimal="."` or `decimal=","`'),
            (is_percentage, "is a percentage", _PERCENT_HINT),
        ]

    def _infer_decimal_mark(self, valid_marks: Array, has_currency: bool) -> str | None:
        """Return the decimal mark from the options, the column or the file, or None if 1.234 stays ambiguous."""
        options, separator, file_mark, _ = self.cell_format
        votes = {mark: np.count_nonzero((valid_marks == mark)[self.codes]) for mark in ".,"}
        votes[file_mark or "."] += (len(self.numbers) - len(self.codes)) * (self.numbers.dtype.kind == "f")
        if options.decimal or any(votes.values()):
            return options.decimal or max(votes, key=votes.__getitem__)
        numbers = [text.rstrip("% ") for text in itertools.compress(self.texts, valid_marks)]
        marks = {mark for mark in ".," if any(mark in text for text in numbers)}
        if has_currency or file_mark:
            # Money rarely has three decimals. In a comma-separated file, "1,2" in another column may be a list.
            is_ambiguous = (has_currency and file_mark in marks) or (file_mark == separator and "." in marks)
            return None if is_ambiguous else file_mark
        if separator == ";":
            # Spreadsheets use semicolons where the decimal mark is a comma, but never pad 1,200 and not 950.
            is_padded = any("," in text and text.endswith("0") for text in numbers)
            return "," if marks == {","} and (not is_padded or all("," in text for text in numbers)) else None
        # Round values, or small values without a point, indicate thousands separators.
        may_be_grouped = not all("." in text for text in numbers) or all(text.endswith("0") for text in numbers)
        return "." if marks == {"."} and (separator == " " or not may_be_grouped) else None


def _find_exact_dtype(parts: list[Array]) -> np.dtype:
    """Return the common dtype of `parts`, or `object` if that would round an integer."""
    dtype = np.result_type(*parts)
    is_lossy = dtype.kind == "f" and any(parsing.find_precision_loss(part).any() for part in parts)
    return np.dtype(object) if is_lossy else dtype


def _parse_dates(texts: list[str], cell_format: CellFormat) -> tuple[Array, list[CellError]]:
    """Return the day count of each of `texts`, and the errors among them."""
    options, chunk = cell_format.options, ColumnChunk.from_texts(texts)
    orders = [options.dates] if options.dates else infer_date_orders([text for text in chunk.texts if text[4:5] != "-"])
    orders = [cell_format.date_order] if len(orders) > 1 and cell_format.date_order else orders

    def parse_all(order: str, first_year: int = options.first_year or DEFAULT_FIRST_YEAR) -> Array:
        return np.array([try_parse_date(text, order, first_year) for text in chunk.texts])[chunk.codes]

    days, errors = parse_all(orders[0]), []
    if len(orders) > 1:
        mask = np.abs(np.nan_to_num(days) - parse_all(orders[1])) > 0
        errors.append((mask, "may have its day or its month first", 'set `dates="dmy"` or `dates="mdy"`'))
    is_future = days >= parse_iso_date(f"{datetime.date.today().year + 1}-01-01")
    if not options.first_year and is_future.any():
        mask = is_future & (days != parse_all(orders[0], 1900))
        errors.append((mask, "has a two-digit year that may be in the past or the future", _YEAR_HINT))
    errors.append((np.isnan(days), "is not a date like the rest of its column", "write it as 2024-01-31"))
    return np.nan_to_num(days), errors

"""The results of reading data: a table of named columns, or a matrix with labels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl._utils.text import suggest_name, truncate_text
from qdsl.data.axis import Axes, Axis, LabelList, Selection
from qdsl.data.inference.dates import try_parse_iso_date
from qdsl.data.inference.number_parsing import PRECISION_ERROR, downcast_to_integer, find_precision_loss
from qdsl.data.inference.types import RawColumn, is_value
from qdsl.errors import DataError
from qdsl.limits import Limits

_MAX_LISTED_NAMES, _MAX_CELL_WIDTH = 40, 60
_MAX_SCANNED_ROWS = 10_000


class ColumnError(DataError):
    """A column that does not exist, or that holds text where numbers are needed."""


class LabeledMatrix(NamedTuple):
    """Numbers with the labels of each axis: strings, `datetime64` dates, or None if the file has none."""

    values: Array
    row_labels: Array | None = None
    column_labels: Array | None = None

    @property
    def axes(self) -> Axes:
        return tuple(None if labels is None else Axis.from_values(labels) for labels in self[1:])


def normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_column(source: str, names: Sequence[str], name: str) -> int:
    """Return the index of `name` in `names`, by the strictest comparison that finds a match."""
    for key in (str, normalize_name, lambda text: re.sub(r"[\s_.()\[\]-]+", "", normalize_name(text))):
        matches = [index for index, other in enumerate(names) if key(other) == key(name)]
        if len(matches) == 1:
            return matches[0]
        if matches:
            listing = " and ".join(f"{index + 1} (`{names[index]}`)" for index in matches[:_MAX_LISTED_NAMES])
            raise DataError(f"in {source}, `{name}` could be column {listing}", hint="give each column a unique name")
    listing = ", ".join(f"`{other}`" for other in names[:_MAX_LISTED_NAMES])
    listing += f" and {len(names) - _MAX_LISTED_NAMES:,} more" if len(names) > _MAX_LISTED_NAMES else ""
    raise ColumnError(f"{source} has no column `{name}`; its columns are {listing}", hint=suggest_name(name, names))


def _take_texts(texts: list[str], codes: Ints) -> list[str]:
    if len(codes) == len(texts) and (codes == np.arange(len(codes))).all():
        return texts
    return list(map(texts.__getitem__, codes.tolist()))


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns. Messages use `source` and `row_numbers`; `selection` indexes the selected rows, or is None."""

    source: str
    names: tuple[str, ...]
    columns: Sequence[RawColumn] = field(repr=False)
    row_numbers: Ints = field(repr=False)
    limits: Limits = field(repr=False)
    selection: Ints | None = field(default=None, repr=False)
    key_axis: Axis | None = field(default=None, repr=False)
    """The label of each row, selected or not."""
    key: str | None = None
    """The column that holds `key_axis`, if one does."""
    selection_type: Selection = "mask"

    def __len__(self) -> int:
        return len(self.row_numbers if self.selection is None else self.selection)

    @property
    def row_indices(self) -> Ints:
        return np.arange(len(self)) if self.selection is None else self.selection

    @cached_property
    def row_axis(self) -> Axis | None:
        """The labels of the selected rows."""
        if self.key_axis is None or self.selection is None:
            return self.key_axis
        return self.key_axis.select(self.selection, self.selection_type)

    def get_row_number(self, row: int) -> int:
        return int(self.row_numbers[row if self.selection is None else self.selection[row]])

    def with_key(self, name: str) -> Table:
        """Return the table with its rows labelled by the column `name`, whose cells must be present and distinct."""
        index = find_column(self.source, self.names, name)
        if (is_missing := self._apply_selection(self.columns[index].parsed.missing)).any():
            row_index = int(self.row_indices[is_missing.argmax()])
            hint = f"every row needs a key: provide one, or set `skip={self.row_numbers[row_index]}`"
            raise self._build_cell_error(index, row_index, "marks a missing value", hint)
        axis = self.build_axis(name)
        if not self.has_distinct_texts(name) and (row := axis.find_duplicate()) is not None:
            first_row = self.row_numbers[axis.texts.index(axis.texts[row])]
            hint = "a key names each row once; `pivot` turns a long table into a matrix"
            raise self._build_cell_error(index, row, f"is also the key of row {first_row}", hint)
        return replace(self, key_axis=axis, key=self.names[index])

    def has_distinct_texts(self, name: str) -> bool:
        """Return True if the column `name` is known to hold text without duplicates."""
        return self._get_raw_column(name).has_distinct_texts and self.selection is None

    def build_axis(self, name: str) -> Axis:
        """Return the selected cells of the column `name` as labels."""
        index = find_column(self.source, self.names, name)
        if self.row_axis is not None and self.names[index] == self.key:
            return self.row_axis
        if (parsed := self.columns[index].parsed).categories is None:
            return Axis.from_values(self._get_values(index), parsed.is_date)
        self._check_cells(index)
        codes = self._apply_selection(parsed.values)
        return Axis(LabelList(len(codes), partial(_take_texts, parsed.categories, codes)))

    def find_reordered_key(self, axis: Axis) -> str | None:
        """Return a column with the labels of `axis` in another order, unless one has them in the same order."""
        reordered_name = None
        for name, column in zip(self.names, self.columns, strict=True):
            if self.names.count(name) > 1 or not (column.has_dates or column.is_text.all()):
                continue
            parsed = column.parsed
            if (parsed.is_text or parsed.is_date) and self._apply_selection(parsed.valid_mask).all():
                if axis.has_same_order(cells := self.build_axis(name)):
                    return None
                reordered_name = reordered_name or (name if axis.find_order(cells) is not None else None)
        return reordered_name

    def holds_dates(self, name: str) -> bool:
        return self._get_raw_column(name).parsed.is_date

    def holds_text(self, name: str) -> bool:
        return self._get_raw_column(name).parsed.is_text

    def _get_raw_column(self, name: str) -> RawColumn:
        return self.columns[find_column(self.source, self.names, name)]

    def to_labeled_matrix(self) -> tuple[Array, Axes] | None:
        """Return the columns other than the key with their labels, or None unless all of them are numeric."""
        body = self.select_columns([index for index, name in enumerate(self.names) if name != self.key])
        if not body.names or any(column.parsed.is_text for column in body.columns):
            return None
        return body.to_matrix(), (self.row_axis, self.build_column_axis(body.names))

    @staticmethod
    def build_column_axis(names: Sequence[str]) -> Axis:
        """Return the column `names` as labels, which are dates if all are in ISO format."""
        days = np.array(list(map(try_parse_iso_date, names)))
        return Axis.from_texts(list(names)) if np.isnan(days).any() else Axis.from_values(days, is_date=True)

    def get_column(self, name: str) -> Array:
        """Return the selected rows of column `name` as int64, float64 or str; raise on a missing or invalid cell."""
        return self._get_values(find_column(self.source, self.names, name))

    def factorize_column(self, name: str) -> tuple[Array, Ints]:
        """Return the sorted distinct strings in the text column `name`, and each selected row's index among them."""
        index = find_column(self.source, self.names, name)
        self._check_cells(index)
        column = self.columns[index].parsed
        codes = self._apply_selection(column.values)
        used_codes, inverse = np.unique(codes, return_inverse=True)
        texts = _take_texts(column.categories or [], used_codes)
        distinct, ranks = np.unique(self._to_string_array(index, texts, len(texts)), return_inverse=True)
        return distinct, ranks[inverse]

    def to_matrix(self) -> Array:
        """Stack all columns, which must be numeric."""
        for index, column in enumerate(self.columns):
            if column.parsed.is_text:
                raise self._build_text_error(index)
        columns = [self._get_values(index) for index in range(len(self.columns))]
        matrix = np.stack(columns, axis=1)
        for index, values in enumerate(columns):
            if values.dtype != matrix.dtype and (mask := find_precision_loss(values)).any():
                raise self._build_cell_error(index, self.row_indices[mask.argmax()], *PRECISION_ERROR)
        return matrix

    def build_text_error(self, name: str) -> DataError:
        """Build the error for using the text column `name` as numbers."""
        (diagnostic,) = self._build_text_error(find_column(self.source, self.names, name)).diagnostics
        return ColumnError(diagnostic.message, hint=diagnostic.hint)

    def select_rows(self, rows: Array, selection_type: Selection = "mask") -> Table:
        """Select `rows`, which index the current selection."""
        if self.selection_type in ("labels", "positions") and selection_type in ("mask", "slice"):
            selection_type = self.selection_type
        return replace(self, selection=self.row_indices[rows], selection_type=selection_type)

    def select_columns(self, indices: Sequence[int]) -> Table:
        return replace(self, names=tuple(self.names[i] for i in indices), columns=[self.columns[i] for i in indices])

    def drop_missing(self, names: Sequence[str] | None = None) -> Table:
        """Drop the rows with a missing value in one of the columns `names`, or in any column."""
        is_dropped = np.zeros(len(self), bool)
        indices = [find_column(self.source, self.names, name) for name in names or ()]
        for index in range(len(self.names)) if names is None else indices:
            is_dropped |= self._apply_selection(self.columns[index].parsed.missing)
            if names is None and len(self) and is_dropped.all():
                message = f"no row of {self.source} remains once those with no `{self.names[index]}` are dropped"
                raise DataError(message, hint='name the columns that are used, as in `drop_missing(t, "x", "y")`')
        return self.select_rows(np.flatnonzero(~is_dropped)) if is_dropped.any() else self

    def _check_cells(self, index: int) -> None:
        column = self.columns[index].parsed
        missing_hint = "provide a value, or drop such rows of a table with `drop_missing(t)`"
        for mask, message, hint in (*column.errors, (column.missing, "marks a missing value", missing_hint)):
            if (selected := self._apply_selection(mask)).any():
                raise self._build_cell_error(index, int(self.row_indices[selected.argmax()]), message, hint)

    def _get_values(self, index: int) -> Array:
        self._check_cells(index)
        column = self.columns[index].parsed
        values = self._apply_selection(column.values)
        if column.categories is None:
            return downcast_to_integer(values)
        has_repeats = 2 * len(column.categories) < len(values)
        texts = column.categories if has_repeats else _take_texts(column.categories, values)
        strings = self._to_string_array(index, texts, len(values))
        return strings.take(values) if has_repeats else strings

    def _to_string_array(self, index: int, texts: list[str], row_count: int) -> Array:
        width = max(map(len, texts), default=1)
        template = f"column `{self.names[index]}` of {self.source} unpacks to {{}} bytes"
        self.limits.check("file_size", 4 * width * row_count, template)
        return np.array(texts, f"U{width}")

    def _apply_selection(self, values: Array) -> Array:
        return values if self.selection is None else values[self.selection]

    def _build_text_error(self, index: int) -> DataError:
        column, rows = self.columns[index], self.row_indices[:_MAX_SCANNED_ROWS].tolist() or [0]
        if not len(self.row_numbers):
            return DataError(f"column `{self.names[index]}` of {self.source} holds text, not numbers")
        if column.has_padded_codes and not column.as_text:
            row = next((row for row in rows if re.match(r"0\d", column.get_text(row))), rows[0])
            hint = 'set `leading_zeros="drop"` to read it as numbers'
            return self._build_cell_error(index, row, "is in a column of codes with leading zeros, read as text", hint)
        row = next((row for row in rows if not is_value(column.get_text(row))), rows[0])
        hint = "numeric cells cannot contain words or units; `codes` and `dummies` convert categories to numbers"
        return self._build_cell_error(index, row, "is text, not a number", hint)

    def _build_cell_error(self, index: int, row: int, message: str, hint: str) -> DataError:
        cell = self.columns[index].get_text(row)
        detail = f"{truncate_text(cell, _MAX_CELL_WIDTH)!r} {message}" if cell else "the cell is empty"
        location = f"{self.source}, row {self.row_numbers[row]}, column `{self.names[index]}`"
        return DataError(f"{location}: {'the value is missing' if cell == 'nan' else detail}", hint=hint)

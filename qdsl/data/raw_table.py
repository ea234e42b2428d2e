"""The cells of a text file or worksheet, before header and type inference."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.data.options import ReadOptions
from qdsl.errors import DataError, Diagnostic
from qdsl.limits import Limits

HEAD_ROW_COUNT = 100
SAMPLE_ROW_COUNT = 15

type WarningHandler = Callable[[Diagnostic], None]


class Row(NamedTuple):
    number: int  # The one-based line at which the row starts.
    cells: list[str]

    @property
    def nonempty_cells(self) -> list[str]:
        return [cell for cell in self.cells if cell]

    def get_cell(self, index: int) -> str:
        return self.cells[index] if index < len(self.cells) else ""


class Layout(NamedTuple):
    header: list[str] | None
    rows: list[Row]  # The leading data rows.
    width: int
    value_columns: list[int]  # The indices of the columns that hold numbers or dates.


class ColumnChunk(NamedTuple):
    """Consecutive cells of a column. Those where `is_text` are `texts[codes]`, and their `numbers` are unused."""

    is_text: Bools
    numbers: Array
    codes: Ints
    texts: list[str]
    has_dates: bool = False  # Whether `numbers` are dates, in days.

    @classmethod
    def from_texts(cls, cells: Iterable[str]) -> ColumnChunk:
        indices: dict[str, int] = {}
        codes = np.array([indices.setdefault(cell, len(indices)) for cell in cells], np.int64)
        return cls(np.ones(len(codes), bool), np.zeros(len(codes), np.int64), codes, list(indices))

    @classmethod
    def from_numbers(cls, numbers: Array, has_dates: bool = False) -> ColumnChunk:
        return cls(np.zeros(len(numbers), bool), numbers, np.empty(0, np.int64), [], has_dates)


class RowBlock(NamedTuple):
    row_numbers: Ints
    columns: list[ColumnChunk]


class ReadContext(NamedTuple):
    """The arguments of one read. `source` is the name of the file or param in messages."""

    source: str
    limits: Limits
    handler: WarningHandler | None = None
    options: ReadOptions = ReadOptions()
    is_matrix: bool = False

    def emit_warning(self, row_number: int, message: str, hint: str) -> None:
        if self.handler:
            self.handler(Diagnostic(f"{self.source}, row {row_number}: {message}", None, hint, "warning"))

    def build_error(self, row_number: int, message: str, hint: str) -> DataError:
        return DataError(f"{self.source}, row {row_number}: {message}", hint=hint)


class RawTable:
    """Rows of stripped cells, excluding blank rows. Layout inference sees only `head`."""

    separator: str | None = None

    def __init__(self, context: ReadContext, rows: list[Row]) -> None:
        self.context, self.row_count = context, len(rows)
        self.head, self._body = rows[:HEAD_ROW_COUNT], rows[HEAD_ROW_COUNT:]

    def iterate_body(self, layout: Layout, decimal: str | None) -> Iterator[list[Row] | RowBlock]:
        """Yield the rows after `head`. Any chunk but the last may be a block that is already parsed."""
        yield self._body

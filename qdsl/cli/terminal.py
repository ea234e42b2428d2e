"""Tables and 0/1 grids on standard output. All text reaches Rich as `Text`, so none is parsed as markup."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterable
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from qdsl.cli import streams
from qdsl.report.escaping import escape_controls
from qdsl.report.tables import BinaryGrid, Block, TextTable

_PIPE_WIDTH = 110
_MIN_WIDTH = 40
_INDENT = "  "


class TerminalBuffer:
    """Buffers styled lines until `flush`."""

    def __init__(self) -> None:
        has_width = sys.stdout.isatty() or os.environ.get("COLUMNS", "").isdigit()
        self.width = max(_MIN_WIDTH, shutil.get_terminal_size().columns) if has_width else _PIPE_WIDTH
        self._console = Console(highlight=False)
        self._lines: list[Text] = []

    def add_line(self, *segments: tuple[str, str]) -> None:
        """Append one line of `segments`, each a text and its style."""
        self._lines.append(Text.assemble(*((_escape_to_one_line(text), style) for text, style in segments)))

    def add_blocks(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            self.add_line()
            self.add_line((block.title, "bold"))
            if isinstance(block, BinaryGrid):
                self._add_grid(block)
            else:
                self._add_table(block)
            if block.footnote:
                self.add_line((f"{_INDENT}({block.footnote})", "dim"))

    def add_notes(self, notes: list[str]) -> None:
        if notes:
            self.add_line()
        for note in notes:
            first, *rest = textwrap.wrap(note, self.width - 6, break_on_hyphens=False, break_long_words=False) or [""]
            self.add_line(("note: ", "yellow"), (first, ""))
            for line in rest:
                self.add_line((" " * 6 + line, ""))

    def flush(self) -> None:
        with self._console.capture() as capture:
            # Soft wrapping leaves long lines to the terminal: a number is never cropped or split by a line end.
            self._console.print(Text("\n").join(self._lines), soft_wrap=True)
        streams.write_stream(sys.stdout, capture.get())

    def _add_grid(self, board: BinaryGrid) -> None:
        marks = "·●" if self._console.encoding.startswith("utf") else ".1"
        for row in board.cells:
            self.add_line((_INDENT + " ".join(marks[mark] for mark in row), ""))

    def _add_table(self, sheet: TextTable) -> None:
        rows = [[self._escape_cell(cell) for cell in row] for row in (sheet.header, *sheet.rows)]
        widths = [max(map(cell_len, column)) for column in zip_longest(*rows, fillvalue="")]
        for row_index, row in enumerate(rows):
            cells = []
            for column, cell in enumerate(row):
                padding = " " * (widths[column] - cell_len(cell))
                cells.append(_INDENT + (cell + padding if column in sheet.text_columns else padding + cell))
            if cells:
                first_style = "dim" if row_index == 0 or sheet.has_index_column else ""
                self.add_line((cells[0], first_style), ("".join(cells[1:]).rstrip(), "" if row_index else "dim"))

    def _escape_cell(self, cell: str) -> str:
        """Return `cell` as it will be printed: column widths must be measured after escaping."""
        encoding = self._console.encoding
        return _escape_to_one_line(cell).encode(encoding, "backslashreplace").decode(encoding)


def _escape_to_one_line(text: str) -> str:
    return escape_controls(text).replace("\n", "\\n").replace("\t", "\\t")

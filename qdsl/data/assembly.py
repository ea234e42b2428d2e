"""Assembly of a table from raw rows and their inferred layout."""

import re

import numpy as np

from qdsl._utils.text import format_count
from qdsl.data.inference.header import is_comment, strip_footnotes
from qdsl.data.inference.number_parsing import CURRENCY
from qdsl.data.inference.totals import drop_totals
from qdsl.data.inference.types import RawColumn, infer_cell_format, is_value
from qdsl.data.raw_table import HEAD_ROW_COUNT, ColumnChunk, Layout, RawTable, Row, RowBlock
from qdsl.data.table import Table, find_column
from qdsl.errors import DataError


def assemble_table(raw: RawTable, layout: Layout) -> Table:
    """Read the data rows of `raw` into a table, without totals rows and unnamed empty columns."""
    source, limits, _, options, is_matrix = raw.context
    if not layout.rows:
        raise DataError(f"{source} has a header but no rows of data")
    header = layout.header or [""] * layout.width
    if options.names:
        if not len(layout.rows[0].nonempty_cells) <= len(options.names) <= layout.width:
            raise DataError(f"{source} has {layout.width} columns, but `names` lists {len(options.names)}")
        header = [*options.names, *[""] * (layout.width - len(options.names))]
    names = [" ".join(name.split()) or f"{'column ' * any(header)}{index + 1}" for index, name in enumerate(header)]
    text_columns = {find_column(source, names, name) for name in options.text}
    sample = [row.get_cell(index) for row in layout.rows for index in layout.value_columns]
    cell_format = infer_cell_format(options, raw.separator, sample)
    if raw.separator == "," and not options.separator:
        _check_split_amounts(raw, layout)

    blocks, pending, has_text_keys = [], list(layout.rows), 0 not in layout.value_columns
    numeric_columns = sorted(set(layout.value_columns) - text_columns)
    for part in raw.iterate_body(layout._replace(value_columns=numeric_columns), cell_format.decimal):
        if isinstance(part, RowBlock):
            blocks += [_build_block(raw, pending, layout), part]
            pending = []
        else:
            rows = (row for row in part if row.number not in options.skip)
            pending += (row for row in rows if not is_comment(row, layout.width, raw.separator, has_text_keys))
            # The last rows stay pending, since they may be footnotes.
            blocks.append(_build_block(raw, pending[:-HEAD_ROW_COUNT], layout))
            pending = pending[-HEAD_ROW_COUNT:]
    blocks.append(_build_block(raw, strip_footnotes(raw.context, pending, layout), layout))
    if not (blocks := [block for block in blocks if len(block.row_numbers)]):
        raise DataError(f"{source} has no rows of data")

    # Only the first column of a matrix can hold codes.
    numeric_format = cell_format._replace(options=options._replace(leading_zeros="drop"))
    columns = []
    for index in range(layout.width):
        column_format = numeric_format if is_matrix and (index or layout.width == 1) else cell_format
        columns.append(RawColumn([block.columns.pop(0) for block in blocks], column_format, index in text_columns))
    table = Table(source, tuple(names), columns, np.concatenate([block.row_numbers for block in blocks]), limits)
    # In a single column, a blank row and an empty cell are indistinguishable.
    if layout.width == 1 and not options.skip and (is_gap := np.diff(table.row_numbers) > 1).any() and not is_gap.all():
        message = "the row holds no value, and is skipped like any other blank row"
        raw.context.emit_warning(table.row_numbers[is_gap.argmax()] + 1, message, "if a value is missing, write NA")
    used = [i for i, column in enumerate(columns) if header[i] or any(column.texts) or not column.is_text.all()]
    if layout.header is None and used:
        # Without names, an empty column inside the data may be missing data.
        used = list(range(used[0], used[-1] + 1))
    return drop_totals(table.select_columns(used), raw.context)


def _check_split_amounts(raw: RawTable, layout: Layout) -> None:
    """Reject an unquoted amount such as $1,200, unless a header and every row agree on the column count."""
    if layout.header and all(len(row.cells) == layout.width for row in layout.rows):
        return
    for row in layout.rows:
        line = "\0".join(row.cells)
        if match := re.search(rf"{CURRENCY} ?\d{{1,3}}\0\d{{3}}\b|(?<![^\0])\d{{1,3}}\0\d{{3}} ?{CURRENCY}", line):
            message = f"{match[0].replace('\0', ',')!r} may be one amount or two cells"
            raise raw.context.build_error(row.number, message, 'quote it, or set `separator=","` for two cells')


def _build_block(raw: RawTable, rows: list[Row], layout: Layout) -> RowBlock:
    rows = rows if layout.width == 1 else [row for row in rows if any(row.cells)]
    has_text_header = layout.width > 1 and not all(map(is_value, layout.header or ()))
    for row in rows:
        if has_text_header and row.cells == layout.header:
            raise raw.context.build_error(row.number, "the row repeats the header", f"set `skip={row.number}`")
    records = [row.cells if len(row.cells) == layout.width else _pad_row(raw, row, layout) for row in rows]
    columns = list(map(ColumnChunk.from_texts, zip(*records, strict=True)))
    return RowBlock(np.array([row.number for row in rows], np.int64), columns)


def _pad_row(raw: RawTable, row: Row, layout: Layout) -> list[str]:
    """Pad a `row` that omits trailing text. If it omits a number, the absent cell cannot be identified."""
    cells, width = row.cells, layout.width
    if any(cells[width:]) or len(cells) <= max(layout.value_columns, default=-1):
        hint = "quote a cell that contains the separator" if len(cells) > width else "provide every cell"
        message = f"{raw.context.source}, row {row.number} has {format_count(len(cells), 'cell')}"
        expected = f"{'the header has' if layout.header else 'other rows have'} {width}"
        raise DataError(f"{message}, but {expected}", hint=f"{hint}, or skip the row with `skip={row.number}`")
    return cells[:width] + [""] * (width - len(cells))

"""Separation of a matrix's numbers from its row and column labels."""

import re

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.assembly import assemble_table
from qdsl.data.inference import labels
from qdsl.data.inference.dates import EPOCH, SECONDS_PER_DAY
from qdsl.data.inference.header import infer_layout
from qdsl.data.inference.number_parsing import downcast_to_integer
from qdsl.data.inference.totals import MIN_WARNING_ODDS, TOTAL_LABEL, compute_sum_odds
from qdsl.data.inference.types import CellFormat, RawColumn, is_value
from qdsl.data.raw_table import HEAD_ROW_COUNT, ColumnChunk, Layout, RawTable, ReadContext
from qdsl.data.readers.csv import CsvTable
from qdsl.data.table import LabeledMatrix, Table, normalize_name
from qdsl.errors import DataError


def assemble_matrix(raw: RawTable) -> LabeledMatrix:
    context, width = raw.context, max((len(row.cells) for row in raw.head), default=0)
    context.limits.check("terms", (raw.row_count - 1) * width, f"{context.source} has {{}} cells")
    values = raw.parse_numeric_matrix() if isinstance(raw, CsvTable) else None
    if values is not None and compute_sum_odds((column[:-1], column[-1]) for column in values.T) < MIN_WARNING_ODDS:
        labels.check_numeric_labels(context, raw.head[0], values)
        return LabeledMatrix(downcast_to_integer(values))
    layout = infer_layout(raw)
    table = assemble_table(raw, layout)
    top, is_inferred = layout.rows[0], not layout.header and context.options.header is None
    is_numeric_row = len(top.cells) > 1 and all(map(is_value, top.cells[1:]))
    if is_inferred and is_numeric_row and not is_value(top.cells[0]) and 0 in layout.value_columns:
        detail = f"{top.cells[0]!r} is not a number" if top.cells[0] else "the cell is empty"
        hint = f"provide a value; if that row and the first column are labels, set `header={top.number}`"
        raise DataError(f"{context.source}, row {top.number}, column `1`: {detail}", hint=hint)
    label_count = int(len(table.names) > 1 and _has_row_labels(table, layout, context))
    matrix = split_labels(table, label_count, bool(layout.header or context.options.names), context)
    row_count, column_count = matrix.values.shape
    if is_inferred and layout.width == column_count:
        labels.check_numeric_labels(context, top, matrix.values)
    if not layout.header and layout.width > column_count and not any(row.cells[-1] for row in layout.rows):
        message = f"the last column is empty and is excluded, so the matrix is {row_count} by {column_count}"
        context.emit_warning(top.number, message, "provide its values, or delete the separator that ends each row")
    return matrix


def split_labels(table: Table, label_count: int, has_header: bool, context: ReadContext) -> LabeledMatrix:
    """Convert `table`, whose first `label_count` columns are labels. Columns labeled like the rows take their order."""
    # pandas gives these names to an index that it has read back as a column.
    indices = range(label_count, len(table.names))
    named = [index for index in indices if not re.fullmatch(r"Unnamed: 0(\.\d+)*", table.names[index])]
    body = table.select_columns(named or indices)
    values, names = body.to_matrix(), list(body.names)
    if context.options.totals != "keep" and len(names) > 1 and re.fullmatch(f"{TOTAL_LABEL}|sum|all", names[-1]):
        holds_sums = np.allclose(values[:, :-1].sum(axis=1), values[:, -1])
        if context.options.totals is None:
            message = "holds the sums of the rows, and is excluded" if holds_sums else "is read as data"
            hint = 'set `totals="drop"` or `totals="keep"`'
            context.emit_warning(table.row_numbers[0], f"column `{names[-1]}` {message}", hint)
        if context.options.totals or holds_sums:
            values, names = values[:, :-1], names[:-1]
    order = _match_labels(table, names) if label_count == 1 and has_header else None
    if order and order != sorted(order):
        values, names = values[:, order], [names[index] for index in order]
        message = "the columns have the labels of the rows in another order, and are reordered to match the rows"
        context.emit_warning(table.row_numbers[0], message, 'to choose the order, write `table(...)[["a", "b"]]`')
    row_labels = _get_labels(table.columns[0])[table.row_indices] if label_count == 1 else None
    if order:  # the columns may differ from the rows in case and spacing
        return LabeledMatrix(values, row_labels, row_labels)
    header = RawColumn([ColumnChunk.from_texts(names)], CellFormat(context.options))
    return LabeledMatrix(values, row_labels, _get_labels(header) if has_header else None)


def _get_labels(column: RawColumn) -> Array:
    """Return the cells of `column` as `datetime64` if they are unambiguous dates, and otherwise as strings."""
    if (parsed := column.parsed).is_date and parsed.valid_mask.all():
        return EPOCH + np.rint(parsed.values * SECONDS_PER_DAY).astype("m8[s]")
    parsed = parsed if parsed.is_text else column.parse_as_text()
    return np.array(parsed.categories, np.dtypes.StringDType())[parsed.values]


def _match_labels(table: Table, names: list[str]) -> list[int] | None:
    """Return the index in `names` of each cell in the first column of `table`, if that is a permutation."""
    for key in (str, normalize_name) if len(table) == len(names) else ():
        indices = {key(name): index for index, name in enumerate(names)}
        order = [indices.get(key(table.columns[0].get_text(row)), -1) for row in table.row_indices.tolist()]
        if sorted(order) == list(range(len(names))):
            return order
    return None


def _has_row_labels(table: Table, layout: Layout, context: ReadContext) -> bool:
    column, corner, row_number = table.columns[0], table.names[0], layout.rows[0].number
    if layout.header and (corner.startswith("column ") or _match_labels(table, list(table.names[1:]))):
        return True
    cells = [column.get_text(row) for row in range(min(len(table), HEAD_ROW_COUNT))]
    if column.has_padded_codes and all(map(is_value, cells)) and not (column.as_text or context.options.leading_zeros):
        hint = 'set `leading_zeros="keep"` if it holds labels, or `leading_zeros="drop"` if it holds data'
        raise context.build_error(row_number, "the first column has leading zeros, so it may be labels or data", hint)
    # Dates beside numbers label the rows. Beside other dates, as in start and end, they are data.
    if column.parsed.is_date and not table.columns[1].parsed.is_date:
        message = "the dates in the first column are read as labels, and are excluded"
        context.emit_warning(row_number, message, "to use them as days, read the file with `table`")
        return True
    if column.parsed.is_text or not layout.header:
        return column.parsed.is_text
    # A named numeric column is labels if it increases under a numeric header, or numbers a distance matrix.
    body, is_range = table.select_columns(range(1, len(table.names))), len(cells) > 1 and labels.is_range(cells)
    has_corner = not is_value(corner) or (is_range and (corner, body.names[0]) == ("0", cells[0]))
    is_crosstab = has_corner and len(body.names) > 1 and all(map(is_value, body.names))
    is_increasing = bool((np.diff(column.parsed.values[: len(cells)]) > 0).all())
    is_labels = (is_crosstab and is_increasing) or (is_range and labels.has_zero_diagonal(body.to_matrix()))
    if is_labels or is_crosstab or (is_range and re.fullmatch(labels.KEY_COLUMN_NAME, corner)):
        verb = "numbers" if is_range or is_labels else "may label"
        message = f"column `{corner}` {verb} the rows, and is {'excluded' if is_labels else 'read as data'}"
        context.emit_warning(row_number, message, 'to select the columns, write `table(...)[["a", "b"]]`')
    return is_labels

"""Labels that are numbers or dates, such as years or hours, which only their context distinguishes from data."""

import re
from itertools import pairwise

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.inference.dates import is_date
from qdsl.data.inference.types import MISSING_MARKERS, is_value
from qdsl.data.raw_table import SAMPLE_ROW_COUNT, ReadContext, Row

KEY_COLUMN_NAME = r"(?i)id|#|no\.?|nr\.?|index|row|label|name|node|city|country|item|from|to|\w+ ?[/\\] ?\w+"
_MIN_YEAR, _MAX_YEAR = 1800, 2100
_HOURS_PER_DAY = 24
_MAX_EDGE_LIST_WIDTH, _SMALL_NODE_COUNT = 3, 10


def is_range(cells: list[str]) -> bool:
    """Return True if `cells` are 0, 1, 2, ... or 1, 2, 3, ..."""
    return any(cells == [str(start + step) for step in range(len(cells))] for start in (0, 1))


def is_numeric_header(context: ReadContext, rows: list[Row], value_columns: list[int], expects_header: bool) -> bool:
    """Return True if the first of `rows` is a header although it has values; raise if it may be a header or data."""
    top, *body = rows[: SAMPLE_ROW_COUNT + 1]
    if not body:
        return False
    corner, labels, row_labels = top.cells[0], top.cells[1:], [row.cells[0] for row in body]
    has_text_labels = all(row_labels) and 0 not in value_columns
    if any(is_date(top.get_cell(index)) for index in value_columns):
        # Dates above columns that have no dates are labels.
        return not any(is_date(row.get_cell(i)) for row in body for i in value_columns if is_date(top.get_cell(i)))
    if all(len(row.nonempty_cells) == len(top.cells) + 1 for row in body):
        # A printed matrix has no corner cell.
        return len(labels) > 0 and is_range(top.cells) and (has_text_labels or row_labels == top.cells[: len(body)])
    numbers = _parse_labels([cell for cell in top.cells if is_value(cell)])
    are_years, is_increasing = _are_years(numbers), len(numbers) > 1 and bool((np.diff(numbers) > 0).all())
    # A symmetric matrix repeats its first row in its first column, so only consecutive numbers indicate labels.
    is_numbered = len(labels) > 1 and is_range(labels) and is_range(row_labels)
    if not corner:
        is_repeated = len(labels) > 2 and is_increasing and row_labels == labels[:SAMPLE_ROW_COUNT]
        # pandas numbers the columns from 0, whatever the row labels are.
        is_pandas = labels[:1] == ["0"] and is_range(labels) and (len(labels) > 1 or row_labels[0] == "0")
        if not all(labels) or is_numbered or has_text_labels or (are_years and expects_header):
            return all(labels)
        return (is_repeated or is_pandas) and _accept_header(context, top, False)
    words = [cell for cell in map(top.get_cell, value_columns) if cell not in MISSING_MARKERS and not is_value(cell)]
    if words:
        is_named = expects_header and any(word[0].isalpha() and not re.search(r" \d", word) for word in words)
        return is_named or (words[0] == corner and (is_numbered or (are_years and len(numbers) > 1)))
    if has_text_labels and not is_value(corner) and corner not in MISSING_MARKERS:
        if re.fullmatch(KEY_COLUMN_NAME, corner) and not any(re.fullmatch(KEY_COLUMN_NAME, x) for x in row_labels):
            return _accept_header(context, top, expects_header)
        if _is_one_series([corner, *row_labels]) or not (are_years or is_increasing or _is_progression(numbers)):
            return False
        styles = [(label[0].isupper(), len(label) == 1, label[-1].isdigit()) for label in (corner, *row_labels)]
        if len(set(styles[1:])) == 1 and styles[0] != styles[1] and (expects_header or is_range(labels)):
            return _accept_header(context, top, expects_header)
    elif not (are_years and expects_header):
        return False
    # A table must have a header, so years are one unless the numbers below them have a similar magnitude.
    sample = _parse_labels([cell for row in body for cell in map(row.get_cell, value_columns) if cell.isdecimal()])
    is_similar = (sample > _MIN_YEAR / 2) & (sample < 2 * _MAX_YEAR)
    if expects_header and are_years and 2 * is_similar.sum() < max(1, len(sample)):
        return True
    raise context.build_error(*_describe_row(top))


def check_numeric_labels(context: ReadContext, top: Row, values: Array) -> None:
    """Reject an all-numeric matrix `values` whose first row `top` or first column may be labels."""
    height, width = values.shape
    if height < 2 or width < 2 or any(map(is_date, top.cells)):
        return
    first, body = values[0].astype(float), values[1 : SAMPLE_ROW_COUNT + 1].astype(float)
    # Edge lists and the smallest matrices often start with consecutive integers by chance.
    nodes = values[: SAMPLE_ROW_COUNT + 1, :2]
    is_edge_list = width <= _MAX_EDGE_LIST_WIDTH and np.isin(nodes, np.arange(max(_SMALL_NODE_COUNT, 2 * height))).all()
    if _has_numbered_border(values):
        detail = "and the first column may be labels around a corner of 0"
        if not _is_structured(values):
            if not is_edge_list:
                raise context.build_error(*_describe_row(top, detail))
            context.emit_warning(*_describe_row(top, f"{detail}, but are read as data"))
    elif _are_years(first):
        if not ((body >= _MIN_YEAR) & (body <= _MAX_YEAR)).all():
            raise context.build_error(*_describe_row(top))
    elif (
        _is_progression(first)
        or _has_hour_header(values[: SAMPLE_ROW_COUNT + 1])
        or (top.cells == ["0", "1"] and height > 2)
    ):
        is_permuted = (np.sort(body[0]) == np.sort(first)).all()
        # pandas numbers columns from 0, so such a row is an edge only if the node numbers are dense.
        is_dense = first[0] <= body.max() and (first[0] > 0 or nodes.max() <= height)
        is_small = is_edge_list and is_dense and not (width > 2 and has_zero_diagonal(values[1:]))
        if not (is_permuted or is_small or _is_structured(values) or np.array_equal(values, values.T)):
            raise context.build_error(*_describe_row(top))
    elif height > 2 and width == height + 1 and is_range([f"{label:g}" for label in values[:, 0]]):
        # pandas writes its index even when it writes no header.
        hint = "set `header=0` to read it as data; `matrix(..., header=0)[:, 1:]` then excludes it"
        raise context.build_error(top.number, "the first column may be data or number the rows", hint)


def has_zero_diagonal(values: Array) -> bool:
    return values.shape[0] == values.shape[1] and not values.diagonal().any()


def _parse_labels(cells: list[str]) -> Array:
    """Return `cells` as floats, with NaN for any that is not a plain decimal."""
    return np.array([x.replace(",", ".") if re.fullmatch(r"-?[0-9]+([.,][0-9]+)?", x) else "nan" for x in cells], float)


def _are_years(numbers: Array) -> bool:
    is_year = (numbers >= _MIN_YEAR) & (numbers <= _MAX_YEAR) & (numbers == np.floor(numbers))
    return bool(len(numbers) and is_year.all() and len(np.unique(numbers)) == len(numbers))


def _are_hours(numbers: Array) -> Array:
    return np.isin(numbers, np.arange(_HOURS_PER_DAY + 1))


def _has_hour_header(values: Array) -> bool:
    """Return True if `values` has three or more increasing hours above cells that are mostly not hours."""
    first = values[0]
    is_increasing = len(first) > 2 and _are_hours(first).all() and (np.diff(first) > 0).all()
    return bool(is_increasing and _are_hours(values[1:]).mean() < 0.5 and not has_zero_diagonal(values))


@np.errstate(invalid="ignore")
def _is_progression(numbers: Array) -> bool:
    """Return True if `numbers` increase by a constant step: at least three hours of the day, or any four numbers."""
    steps = np.diff(numbers)
    are_hours = _are_hours(numbers).all()
    if are_hours and (steps < 0).sum() == 1 and len(numbers) > 3:
        steps %= _HOURS_PER_DAY
    return bool(len(numbers) >= (3 if are_hours else 4) and steps[0] > 0 and np.allclose(steps, steps[0], atol=0))


def _has_numbered_border(values: Array) -> bool:
    """Return True if the first row and column of `values` are the same consecutive integers after a corner of 0."""
    row, column = values[0, 1:], values[1:, 0]
    if values[0, 0] or min(len(row), len(column)) < 2 or (row[0] not in (0, 1) and len(row) != len(column)):
        return False
    return all(np.array_equal(edge, np.floor(row[0]) + np.arange(len(edge))) for edge in (row, column))


@np.errstate(invalid="ignore")
def _is_structured(values: Array) -> bool:
    """Return True if one formula gives every row: Toeplitz, Hankel, linear, rank one, or numbered pairs."""
    is_toeplitz = any(np.array_equal(view[1:, 1:], view[:-1, :-1]) for view in (values, values[::-1]))
    steps = np.diff(values, axis=0)
    is_rank_one = values[0, 0] != 0 and np.allclose(values, np.outer(values[:, 0], values[0] / values[0, 0]))
    if is_toeplitz or (steps[0, 0] > 0 and (is_rank_one or (steps == steps[0, 0]).all())):
        return True
    pairs = values[np.triu_indices(len(values), 1)] if has_zero_diagonal(values) else np.zeros(1)
    return np.array_equal(pairs, 1 + np.arange(len(pairs)))


def _is_one_series(labels: list[str]) -> bool:
    """Return True if `labels` are consecutive letters, or differ only in a number, as r1, r2 and r3 do."""
    are_letters = all(len(a) == len(b) == 1 and ord(b) == ord(a) + 1 for a, b in pairwise(labels))
    return are_letters or len({re.sub(r"\d+|(?<=[ _])[A-Za-z]$", "0", label) for label in labels}) == 1


def _describe_row(top: Row, detail: str = "may be data or column labels") -> tuple[int, str, str]:
    """Return the row number, message and hint of a diagnostic about the first row `top`."""
    cells = ", ".join(top.nonempty_cells[:4]) + ", ..." * (len(top.nonempty_cells) > 4)
    return top.number, f"{cells} {detail}", f"set `header={top.number}` if it is a header, or `header=0` if it is data"


def _accept_header(context: ReadContext, top: Row, expects_header: bool) -> bool:
    if not expects_header:
        context.emit_warning(*_describe_row(top, "is read as the labels of the columns"))
    return True

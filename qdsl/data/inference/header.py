"""Layout inference: the header, and the titles, comments, units and footnotes around the data."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import filterfalse, pairwise, starmap

from qdsl.data.inference.labels import is_numeric_header, is_range
from qdsl.data.inference.types import MISSING_MARKERS, is_value
from qdsl.data.raw_table import SAMPLE_ROW_COUNT, Layout, RawTable, ReadContext, Row
from qdsl.errors import DataError

_UNIT = (
    r"(?:[kmcdnµμuMG]?(?:[gmslLVAWJN]|Hz|Pa|Wh|B|mol|bar|eV|cal)|°[CF]?|[KCFdth%$€£¥]|℃|deg ?[CF]?|rad|min|hrs?|sec"
    r"|(?:year|yr|month|week|day|hour|minute|second|unit|gram|met(?:er|re)|lb|count|point|dollar|euro)s?|pcs|percent"
    r"|ft|in|mi|oz|mph|rpm|ppm|psi|mmHg|USD|EUR|GBP|JPY|CHF|CNY)(?:\^?-?[23²³])?"
)
_UNITS = rf"[(\[]\D.*[)\]]|(?:1/)?{_UNIT}(?:[/·* ]{_UNIT})*"
_FOOTNOTE = r"(?i)(sources?|notes?|footnotes?|quelle) ?\d*:|(exported|generated) (on|by|at|from) |copyright |[*†‡©]"


def is_comment(row: Row, width: int, separator: str | None, may_be_identifier: bool) -> bool:
    """Return True if `row` starts with # and cannot be data. `may_be_identifier` means its column is text."""
    first = row.cells[0]
    if not first.startswith(("#", "```")) or first in MISSING_MARKERS:
        return False
    if not re.match(r"#([\s#]|$)|```", first) or (may_be_identifier and re.fullmatch(r"# ?\d+", first)):
        return len(row.cells) != width and not may_be_identifier
    return len(row.cells) != width or len(row.nonempty_cells) == 1 or separator == " "


def infer_layout(raw: RawTable) -> Layout:
    """Locate the header and the data in the head of `raw`."""
    context, options, separator = raw.context, raw.context.options, raw.separator
    head = [row for row in raw.head if row.number not in options.skip and row.number >= (options.header or 0)]
    uncommented = [row for row in head if not is_comment(row, 0, separator, len(row.cells) > 1)]
    width = _compute_mode(len(row.cells) for row in uncommented)
    value_columns = _find_value_columns(uncommented, width)
    # Above the first line without #, a line that starts with # is a row only if it has every column.
    start = next((row.number for row in head if not row.cells[0].startswith("#")), 0)
    rows = [row for row in head if not is_comment(row, width, separator, row.number > start and 0 not in value_columns)]
    first_value = next((index for index, row in enumerate(rows) if any(map(is_value, row.cells))), 0)
    last_title = max((row.number for row in rows[:first_value] if row.nonempty_cells), default=0)
    # A single empty cell is a missing value only below the header.
    rows = [row for row in rows if row.nonempty_cells or (width == 1 and row.number > last_title)]
    if not any(row.nonempty_cells for row in rows):
        raise DataError(f"{context.source} is empty" + (f" from row {options.header}" if options.header else ""))
    index, has_header = _find_header(context, rows, value_columns) if options.header is None else (0, options.header)
    data = rows[index + bool(has_header) :]
    if not has_header:
        # `numpy.savetxt` writes its header as a comment, verbatim whatever the separator is.
        line_above = "".join(" ".join(row.cells) for row in head if row.number == data[0].number - 1)
        prefix, *names = re.split(r"[\s,;]+", line_above)
        is_header = prefix == "#" and len(names) == width and not context.is_matrix
        return Layout(names if is_header else None, data, width, value_columns)
    if data and _is_units_row(data[0], value_columns):
        units, *data = data
        message = f"the row looks like units ({', '.join(units.nonempty_cells[:4])}), and is skipped"
        context.emit_warning(units.number, message, f"`skip={units.number}` skips it without this warning")
    if len(data) > 1 and (words := _find_subheader_cells(data[0], value_columns)):
        message = f"{words[0]!r} and {words[1]!r} look like units or a second header, not data"
        hint = f"skip the row with `skip={data[0].number}`, or make it the header with `header={data[0].number}`"
        raise context.build_error(data[0].number, message, hint)
    top, header = rows[index], _align_header(rows[index].cells, data, width, separator)
    if context.is_matrix and not options.header and len(top.cells) != width:
        # A title with one word fewer than the columns resembles a header above numbered rows.
        may_be_title = not any(map(is_value, top.cells)) and 0 in value_columns
        if len(header) != width or (may_be_title and (len(data) == width or _has_gap(top, data[0]))):
            return Layout(None, data, width, value_columns)
        if may_be_title:
            hint = f"if row {top.number} is a title, set `skip={top.number}`"
            context.emit_warning(data[0].number, "the first column numbers the rows, and is excluded", hint)
    max_width = max(len(row.cells) for row in data or [top])
    if separator == " " and not (context.is_matrix or options.names) and len(header) > max_width:
        hint = 'quote a name that contains a space, or name the columns with `names=["x", "y"]`'
        raise context.build_error(top.number, f"the header has {len(header)} words, for {width} columns", hint)
    return Layout(header, data, len(header), [index for index in value_columns if index < len(header)])


def _compute_mode(counts: Iterable[int]) -> int:
    return max(Counter(counts).items(), key=lambda pair: pair[::-1], default=(1, 0))[0]


def _get_present_cells(row: Row, indices: Iterable[int]) -> list[str]:
    return [cell for index in indices if (cell := row.get_cell(index)) not in MISSING_MARKERS]


def _find_value_columns(rows: list[Row], width: int) -> list[int]:
    sample = [row for row in rows if len(row.cells) >= width and set(row.cells) - MISSING_MARKERS][-SAMPLE_ROW_COUNT:]
    # In a short file, titles and the header could outnumber the data.
    while len(sample) > 1 and not any(map(is_value, sample[0].cells)):
        del sample[0]
    columns = ([cell for row in sample if (cell := row.cells[index]) not in MISSING_MARKERS] for index in range(width))
    return [index for index, cells in enumerate(columns) if cells and 2 * sum(map(is_value, cells)) >= len(cells)]


def _find_header(context: ReadContext, rows: list[Row], value_columns: list[int]) -> tuple[int, bool]:
    """Return the index in `rows` of the header and True, or that of the first data row and False."""
    expects_header = not (context.is_matrix or context.options.names)
    cell_count = _compute_mode(len(row.nonempty_cells) for row in rows if set(row.cells) - MISSING_MARKERS)

    def count_names(row: Row) -> int:
        return min(cell_count, len(row.nonempty_cells) + (not row.cells[0]))  # The corner may be empty.

    if not value_columns:
        has_title = len(rows) > 2 and cell_count == 1 and " " in rows[0].cells[0] and _has_gap(rows[0], rows[1])
        return next((i for i, row in enumerate(rows) if count_names(row) == cell_count), 0) + has_title, expects_header
    title_count = _count_titles(rows, value_columns, cell_count)
    first = next((i for i in range(title_count, len(rows)) if _is_data_row(rows[i], value_columns, cell_count)), 0)

    def rank_candidate(index: int) -> tuple[int, bool, int, bool, int]:
        row = rows[index]
        # Blank lines usually separate titles and comments from the header below them.
        gap_count = sum(starmap(_has_gap, pairwise(rows[: index + 1])))
        is_single_name = expects_header and cell_count == 1 and " " not in row.nonempty_cells[0]
        return count_names(row), not row.cells[0].startswith("#"), gap_count, is_single_name, -index

    def is_units(index: int) -> bool:
        # Names such as t and m are units only directly below a row of as many names.
        upper, row, lower = rows[index - 1], rows[index], rows[index + 1]
        is_adjacent = index > 0 and row.number - upper.number <= lower.number - row.number
        is_below_names = is_adjacent and len(upper.nonempty_cells) >= len(row.nonempty_cells)
        return is_below_names and _is_units_row(row, value_columns)

    best = max(filterfalse(is_units, range(first)), key=rank_candidate, default=None)
    if best is not None and count_names(rows[best]) == cell_count:
        return best, True
    if is_numeric_header(context, rows[first:], value_columns, expects_header):
        return first, True
    if best is not None and len(rows[best].nonempty_cells) > 1 and len(rows[best].cells) >= cell_count - 1:
        return best, True
    above = rows[first - 1]
    if first and 0 not in value_columns and len(above.cells) >= cell_count and not _has_gap(above, rows[first]):
        message = f"{above.cells[0]!r} may be a title, or the label of a row of missing values"
        raise context.build_error(above.number, message, f"if it is a title, set `skip={above.number}`")
    return first, False


def _has_gap(upper: Row, lower: Row) -> bool:
    return lower.number > upper.number + 1


def _count_titles(rows: list[Row], value_columns: list[int], cell_count: int) -> int:
    """Count the leading `rows` that are titles, although they may contain numbers, as "Survey, 2024" does."""
    for index, row in enumerate(rows):
        cells = row.nonempty_cells
        if len(cells) >= cell_count and not any(map(is_value, cells)) and set(cells) - MISSING_MARKERS:
            return index
        # Text in a numeric column is a title, unless the row has every column and is adjacent to the next.
        is_adjacent = index + 1 < len(rows) and not _has_gap(row, rows[index + 1])
        is_complete = len(cells) == cell_count and (is_adjacent or 0 not in value_columns)
        if not cells or is_value(cells[0]) or cells[0] in MISSING_MARKERS or is_complete:
            break
    return index * (0 in value_columns and all(row.cells[0] and len(row.cells) != cell_count for row in rows[:index]))


def _is_data_row(row: Row, value_columns: list[int], cell_count: int) -> bool:
    cells, nonempty = [row.get_cell(index) for index in value_columns], row.nonempty_cells
    if any(map(is_value, cells)):
        is_short = 2 * len(row.cells if row.cells[0] and 0 not in value_columns else nonempty) <= cell_count
        return not row.cells[0].endswith(":") and not (is_short and not is_value(nonempty[0]))
    # A row of missing values is data too, and so is a truncated row of numbers.
    is_missing = all(cell in MISSING_MARKERS for cell in cells) and any(cells)
    return is_missing or all(cell in MISSING_MARKERS or is_value(cell) for cell in nonempty)


def _is_units_row(row: Row, value_columns: list[int]) -> bool:
    cells = _get_present_cells(row, value_columns)
    if not cells or any(map(is_value, cells)) or not all(re.fullmatch(_UNITS, cell) for cell in cells):
        return False
    # Beside a row label, a single "(unknown)" or "m" is an invalid cell in a data row.
    labels = _get_present_cells(row, set(range(len(row.cells))) - set(value_columns))
    return len(set(cells)) > 1 or all(re.fullmatch(r"(?i)[(\[].*|units?:?|text|string", cell) for cell in labels)


def _find_subheader_cells(row: Row, value_columns: list[int]) -> list[str]:
    cells = _get_present_cells(row, value_columns)
    return cells if len(set(cells)) > 1 and not any(map(is_value, cells)) else []


def starts_with_subheader(rows: list[Row]) -> bool:
    """Return True if the first of `rows` holds units or a second header above numeric columns."""
    value_columns = _find_value_columns(rows, len(rows[0].cells))
    return _is_units_row(rows[0], value_columns) or bool(_find_subheader_cells(rows[0], value_columns))


def _align_header(header: list[str], rows: list[Row], width: int, separator: str | None) -> list[str]:
    """Insert an empty corner into `header` if it has no cell above the row labels, as in R's output."""
    header = [header[0].removeprefix("# "), *header[1:]]
    sample = [row for row in rows if len(row.cells) == width]
    if len(header) == width - 1 and sample and all(row.cells[-1] for row in sample):
        labels = [row.cells[0] for row in sample]
        # In a comma-separated file, the extra cell may come from a number that was split at its own comma.
        if (is_range(labels) and separator != ",") or (len(set(labels)) == len(labels) and set(labels) <= set(header)):
            return ["", *header]
    return header


def strip_footnotes(context: ReadContext, rows: list[Row], layout: Layout) -> list[Row]:
    """Return `rows`, the last rows of a file, without the notes below the data."""
    end = len(rows)
    while end > 1 and not any(is_value(rows[end - 1].get_cell(index)) for index in layout.value_columns):
        end -= 1
    for index in range(end, len(rows)):
        steps = [lower.number - upper.number for upper, lower in pairwise(rows[max(0, index - 2) : index + 1])]
        # A blank line is not significant in a file that has one after every row.
        is_separated = steps[-1] > (steps[0] if len(steps) > 1 else 1)
        if all(_is_footnote(row, layout, is_separated or row is not rows[index]) for row in rows[index:]):
            if cells := rows[index].nonempty_cells:
                message = f"{cells[0][:40]!r} looks like a note under the data, and is skipped"
                context.emit_warning(rows[index].number, message, "if the row is data, provide its other cells")
            return rows[:index]
    return rows


def _is_footnote(row: Row, layout: Layout, is_separated: bool) -> bool:
    if not (cells := row.nonempty_cells):
        return is_separated
    if re.match(_FOOTNOTE, cells[0]):
        return bool(layout.value_columns) or (len(cells) == 1 and layout.width > 1)
    if len(cells) > 1 or is_value(cells[0]) or cells[0] in MISSING_MARKERS:
        return False
    is_prose = cells[0].count(" ") >= 2
    if layout.width == 1 or not layout.value_columns:
        return is_separated and is_prose and (bool(layout.value_columns) or len(row.cells) < layout.width)
    # A label followed by empty cells is a row of missing values.
    return is_separated or (is_prose and (0 in layout.value_columns or len(row.cells) == 1))

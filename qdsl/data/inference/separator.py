"""Inference of the character that separates the cells of a text file."""

import csv
import re
from collections import Counter

from qdsl.data.inference.number_parsing import get_decimal_marks
from qdsl.data.inference.types import MISSING_MARKERS, is_value
from qdsl.data.raw_table import ReadContext

NO_SEPARATOR = "\0"  # For a single-column file. Decoded text never contains it.
COMMENT_LINE = r"(?:#[ #].*|#(?!\d)[^\n,;\t|]*|```.*)"
_SAMPLE_LENGTH = 1 << 15
# Prose contains spaces too, so they separate only if this fraction of the cells are values.
_MIN_VALUE_FRACTION_REGULAR, _MIN_VALUE_FRACTION_IRREGULAR = 0.25, 0.6


def split_lines(text: str, separator: str) -> list[str]:
    """Split `text` into lines for `csv.reader`. A space as `separator` means any run of spaces and tabs."""
    return [(line.replace("\t", " ").strip(" ") if separator == " " else line) + "\n" for line in text.split("\n")]


def infer_separator(head: str, context: ReadContext) -> str:
    """Return the separator that gives the most lines of `head` one width. Commas lose ties, as numbers contain them."""
    # Prose above a blank line is a title, unless it is the header of a column of values.
    title = re.match(r"\s*[^\W\d][^\n,;|\t]*\n\s*\n(?=(.+))", head)
    text = head[title.end() :] if title and not is_value(title[1].strip()) else head
    lines = [line for line in text.split("\n") if line.strip() and not re.fullmatch(COMMENT_LINE, line)]
    lines = lines[: max(3, _SAMPLE_LENGTH * len(lines) // (len(head) + 1))]
    if lines and re.fullmatch(r'"[^"]*"(?: "[^"]*")+', lines[0]):
        return " "
    if _is_single_column(lines, context):
        return NO_SEPARATOR
    sample = "\n".join(line[:_SAMPLE_LENGTH] for line in lines)
    scores = {candidate: _count_consistent_rows(sample, candidate) for candidate in "\t;| ," if candidate in sample}
    best = max(scores, key=scores.__getitem__, default=",")
    if best == "," and scores.get(",", 0) < len(lines):
        # A decimal comma in every row also splits evenly, but leaves the true separator between digits.
        for candidate in "\t;| ":
            if 2 * scores.get(candidate, 0) > len(lines) and re.search(rf"\d,\d+[{candidate}]", sample):
                return candidate
    return best if scores.get(best) else ","


def _is_single_column(lines: list[str], context: ReadContext) -> bool:
    """Return True if the options or the header show that the commas or spaces of `lines` are inside numbers."""
    cells = [cell for line in lines if (cell := line.strip()) not in MISSING_MARKERS]
    names = [cell for cell in cells[:3] if not get_decimal_marks(cell)]
    numbers = cells[len(names) :]
    if not all(map(get_decimal_marks, numbers)) or not any("," in cell or " " in cell for cell in numbers):
        return False
    inner = "," if any("," in line for line in numbers) else " "
    return context.options.decimal == inner or (not context.is_matrix and bool(names) and inner not in names[-1])


def _count_consistent_rows(sample: str, separator: str) -> int:
    try:
        rows = list(csv.reader(split_lines(sample, separator), delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return 0
    rows = [row for row in rows if separator == "," or not any(cell.endswith(",") for cell in row)]
    width, count = max(Counter(map(len, rows)).items(), key=lambda pair: pair[::-1], default=(0, 0))
    if separator == " ":
        cells = [cell for row in rows if len(row) == width for cell in row[:20]]
        has_title = count == len(rows) - 1 and len(rows[0]) != width and not any(map(is_value, rows[1]))
        is_regular = (count == len(rows) or has_title) and "," not in sample
        min_fraction = _MIN_VALUE_FRACTION_REGULAR if is_regular else _MIN_VALUE_FRACTION_IRREGULAR
        if sum(map(is_value, cells)) <= min_fraction * len(cells):
            return 0
    return count if width > 1 else 0

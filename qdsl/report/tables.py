"""Tables of formatted text, which the terminal, the notebook and the report each render."""

import datetime
import itertools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.text import quote_label, truncate_text
from qdsl.data import Axes, label_index
from qdsl.report.nested_lists import iterate_items

MISSING = "-"
FULL_OUTPUT_HINT = "JSON and CSV output are complete"
_MAX_CELL_WIDTH = 40


class TextTable(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: Container[int] = ()
    """The left-aligned text columns. The others hold numbers and are right-aligned."""
    footnote: str = ""
    has_index_column: bool = False
    """Whether the first column holds row indices."""


class BinaryGrid(NamedTuple):
    title: str
    cells: Sequence[Sequence[bool]]
    footnote: str = ""


Block = TextTable | BinaryGrid


def format_value(value: Any, digits: int = 10) -> str:
    """Format the scalar `value` to `digits` significant digits. An integer keeps all its digits."""
    if isinstance(value, str):
        return value
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, datetime.date | np.datetime64):
        return "undefined" if np.isnat(date := np.datetime64(value)) else str(np.datetime_as_string(date, "auto"))
    if value is None or math.isnan(value):
        return "undefined"
    return str(int(value)) if abs(value) < 1e15 and value == int(value) else f"{value:.{digits}g}"


def format_cell(value: Any) -> str:
    return truncate_text(format_value(value), _MAX_CELL_WIDTH)


def is_binary_matrix(array: Array) -> bool:
    """Return True if `array` is a nonempty integer matrix of zeros and ones."""
    return array.ndim == 2 and array.dtype.kind in "biu" and array.size > 0 and array.min() >= 0 and array.max() <= 1


def select_display_indices(count: int, max_count: int) -> list[int | None]:
    """Return all `count` indices or, above `max_count`, the leading and trailing ones separated by None."""
    if count <= max_count:
        return list(range(count))
    tail_count = max(1, max_count // 4)
    return [*range(max(1, max_count - tail_count - 1)), None, *range(count - tail_count, count)]


def format_element_name(name: str, index: Sequence[int], axes: Axes = (), slice_count: int = 0) -> str:
    """Format `name[index]` with the labels in `axes`, and a `:` for each of `slice_count` further axes."""
    items = label_index(axes[: len(index)], index)
    subscript = ",".join([*(quote_label(str(item)) for item in items), *":" * slice_count])
    return f"{name}[{subscript}]" if subscript else name


def iterate_indices(shape: Sequence[int]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*map(range, shape))


def iterate_elements(arrays: Mapping[str, Any]) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Yield the name and index of each element of `arrays`, in order. Lists of variable length are skipped."""
    shapes = {name: np.shape(array) for name, array in arrays.items() if not isinstance(array, list)}
    return ((name, index) for name, shape in shapes.items() for index in iterate_indices(shape))


def count_elements(arrays: Mapping[str, Any]) -> int:
    return sum(
        len(list(iterate_items(array))) if isinstance(array, list) else np.size(array) for array in arrays.values()
    )

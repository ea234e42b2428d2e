"""Values that are lists of different lengths, such as a partition's, and so are not arrays."""

from collections.abc import Iterator
from typing import Any

type Index = tuple[int, ...]


def iterate_items(value: Any, index: Index = ()) -> Iterator[tuple[Index, Any]]:
    """Yield each number or string of the nested lists `value` with its index."""
    if not isinstance(value, list):
        yield index, value
        return
    for position, item in enumerate(value):
        yield from iterate_items(item, (*index, position))


def iterate_rows(value: list[Any], index: Index = ()) -> Iterator[tuple[Index, list[Any]]]:
    """Yield each innermost list of `value`, empty ones included, with its index."""
    if not value or not isinstance(value[0], list):
        yield index, value
        return
    for position, item in enumerate(value):
        yield from iterate_rows(item, (*index, position))


def count_axes(value: list[Any]) -> int:
    return 1 + max(len(index) for index, _ in iterate_rows(value))

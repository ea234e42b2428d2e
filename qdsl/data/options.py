"""The keyword arguments of `table` and `matrix`, which resolve ambiguous files."""

import codecs
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from qdsl.errors import DataError

_MAX_INDEX = 10**9


class ReadOptions(NamedTuple):
    sheet: str | int | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    dates: str | None = None
    first_year: int | None = None
    percent: str | None = None
    leading_zeros: str | None = None
    totals: str | None = None
    header: int | None = None
    skip: tuple[int, ...] = ()
    names: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None
    key: str | None = None


def _is_index(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < _MAX_INDEX and value % 1 == 0


def _is_encoding(value: Any) -> bool:
    try:
        return codecs.lookup(value).name not in ("punycode", "idna") and bool("a".encode(value))
    except LookupError, TypeError, ValueError:
        return False


_CHOICES: dict[str, tuple[str, ...]] = {"decimal": (".", ","), "dates": ("dmy", "mdy", "ymd")}
_CHOICES |= {"percent": ("fraction", "points")} | dict.fromkeys(("leading_zeros", "totals"), ("drop", "keep"))
_VALIDATORS: dict[str, tuple[Callable[[Any], bool], str]] = {
    **{name: (items.__contains__, " or ".join(f'"{item}"' for item in items)) for name, items in _CHOICES.items()},
    "sheet": (lambda value: isinstance(value, str) or _is_index(value), "a sheet name or a zero-based index"),
    "separator": (lambda value: isinstance(value, str) and len(value) == 1 and value not in '"\r\n\0', "one character"),
    "encoding": (_is_encoding, 'the name of an encoding, such as "cp1251"'),
    "first_year": (lambda value: _is_index(value) and 1000 <= value <= 9900, "a four-digit year"),
    "header": (_is_index, "a one-based row number, or 0 for no header"),
    "skip": (_is_index, "a row number or a list of them"),
    **dict.fromkeys(("names", "text"), (lambda value: isinstance(value, str), "a column name or a list of them")),
    "key": (lambda value: isinstance(value, str), "a column name"),
    "missing": (lambda value: isinstance(value, str | int | float), "a string or number, or a list of them"),
}
_LIST_OPTIONS = ("skip", "names", "text", "missing")


def parse_options(keywords: Mapping[str, object]) -> ReadOptions:
    """Validate `keywords`, whose values may be Python or NumPy objects."""
    options: dict[str, Any] = {}
    for name, value in keywords.items():
        if name not in _VALIDATORS:
            hint = f"the options are {', '.join(_VALIDATORS)}"
            raise DataError(f"there is no option `{name}` for reading a file", hint=hint)
        if value is None:
            continue
        items = np.asarray(value, object).ravel().tolist()
        items = ["\t" if item in ("tab", "\\t") and name == "separator" else item for item in items]
        is_valid, expected = _VALIDATORS[name]
        if not all(map(is_valid, items)) or (name not in _LIST_OPTIONS and len(items) != 1):
            raise DataError(f"`{name}` must be {expected}, not {', '.join(map(repr, items[:5])) or 'an empty list'}")
        items = [str(item) if name == "missing" or isinstance(item, str) else int(item) for item in items]
        options[name] = tuple(items) if name in _LIST_OPTIONS else items[0]
    return ReadOptions(**options)

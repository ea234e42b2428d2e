"""SHA-256 digests of inputs. They depend only on content, so they are stable across processes."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from qdsl.data import convert_index
from qdsl.model.formula import Formula


def compute_file_digest(path: str) -> str:
    """Return the digest of the file at `path`, as `sha256sum` does, or the reason why it cannot be read."""
    try:
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return f"unknown: {error.strerror}"


def compute_value_digest(value: Any) -> str:
    """Return the digest of `value`, which may be any param or setting."""
    return hashlib.sha256(b"".join(_serialize(value))).hexdigest()


def _serialize(value: Any) -> Iterator[bytes]:
    if isinstance(value, Formula):
        yield value.text.encode(errors="replace")
    elif isinstance(value, Mapping) or hasattr(value, "columns"):
        # Arrow's `columns` are not names, and a named pandas index is a column.
        for name in getattr(value, "column_names", getattr(value, "columns", value)):
            yield from _serialize((name, value[name]))
        yield from _serialize_index(value)
    elif isinstance(value, np.generic):
        yield from _serialize(value.item())
    elif hasattr(value, "__array__"):
        array = np.asarray(value)
        yield f"{array.dtype}{array.shape}".encode()
        yield repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        if hasattr(value, "iloc"):
            yield from _serialize_index(value)
    elif isinstance(value, list | tuple):
        yield f"[{len(value)}]".encode()
        for item in value:
            yield from _serialize(item)
    else:
        yield f"{int(value) if isinstance(value, float) and value.is_integer() else value!r},".encode()


def _serialize_index(value: Any) -> Iterator[bytes]:
    """Serialize the pandas index of `value` if it is a column or holds labels."""
    names = getattr(index := getattr(value, "index", None), "names", ())
    if any(names) or (names and convert_index(index) is not None):
        yield from _serialize(index)

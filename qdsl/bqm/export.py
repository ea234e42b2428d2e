"""Export of a BQM to standard file formats, with full precision, the offset and the labels."""

import json
from collections.abc import Callable, Iterator

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.bqm.encoded import EncodedBqm
from qdsl.errors import UsageError

_CHUNK_LINE_COUNT = 1 << 18


def _serialize_dimod(encoded: EncodedBqm) -> bytes:
    with encoded.bqm.to_file() as file:
        return bytes(file.read())


def _serialize_json(encoded: EncodedBqm) -> bytes:
    return json.dumps(encoded.bqm.to_serializable()).encode()


def _serialize_coo(encoded: EncodedBqm) -> bytes:
    """Serialize `encoded` as COO. Labels and offset go in comments; no exponents, which the reader skips."""
    linear_biases, (first, second, biases), offset = encoded.bqm.to_numpy_vectors(encoded.labels)[:3]
    # The reader searches every comment for `vartype`, so that substring is escaped in labels.
    labels = json.dumps(encoded.labels).replace("vartype", "\\u0076artype")
    indices = np.arange(len(linear_biases))
    rows, columns = np.append(indices, np.minimum(first, second)), np.append(indices, np.maximum(first, second))
    prefixes = _format_tokens(indices, "{} ".format)
    body = _join_lines(
        len(rows),
        (prefixes, rows),
        (prefixes, columns),
        _format_distinct(np.append(linear_biases, biases), _format_positional),
    )
    return b"".join([f"# vartype=BINARY\n# offset={float(offset)!r}\n# labels={labels}\n".encode(), *body])


def _serialize_lp(encoded: EncodedBqm) -> bytes:
    """Serialize `encoded` as LP. Bit k is `xk`, as LP forbids brackets and many names; comments give labels."""
    linear_biases, (first, second, biases), offset = encoded.bqm.to_numpy_vectors(encoded.labels)[:3]
    indices = np.arange(len(linear_biases))
    line_ends, prefixes = _format_tokens(indices, "x{}\n".format), _format_tokens(indices, "x{} * ".format)
    legend = "".join(f"\\ x{number} is {json.dumps(label)}\n" for number, label in enumerate(encoded.labels))
    parts = [
        f"{legend}Minimize\n obj:\n".encode(),
        *_join_lines(len(linear_biases), _format_distinct(linear_biases, _format_signed), (line_ends, indices)),
    ]
    if len(biases):
        pairs = _join_lines(
            len(biases), _format_distinct(2 * biases, _format_signed), (prefixes, first), (line_ends, second)
        )
        parts += [b" + [\n", *pairs, b" ] / 2\n"]
    return b"".join(
        [*parts, f"{_format_signed(float(offset))}\nSubject To\nBinary\n".encode(), *line_ends.tolist(), b"End\n"]
    )


def _format_positional(value: float) -> str:
    text = repr(value)
    return (np.format_float_positional(value, trim="0") if "e" in text else text) + "\n"


def _format_signed(value: float) -> str:
    return f" {'-' if value < 0 else '+'} {abs(value)!r} "


def _format_tokens(values: Array, format_value: Callable[[float], str]) -> Array:
    return np.array(list(map(format_value, values.tolist())), "S")


def _format_distinct(values: Array, format_value: Callable[[float], str]) -> tuple[Array, Array]:
    distinct, token_indices = np.unique(values, return_inverse=True)
    return _format_tokens(distinct, format_value), token_indices


def _join_lines(count: int, *columns: tuple[Array, Array]) -> Iterator[bytes]:
    """Yield `count` lines in chunks. Each of `columns` is an array of tokens and each line's index into it."""
    for start in range(0, count, _CHUNK_LINE_COUNT):
        fields = [
            tokens[token_indices[start : start + _CHUNK_LINE_COUNT], None].view(np.uint8)
            for tokens, token_indices in columns
        ]
        characters = np.hstack(fields)
        yield characters[characters > 0].tobytes()


_SERIALIZERS = {".bqm": _serialize_dimod, ".json": _serialize_json, ".coo": _serialize_coo, ".lp": _serialize_lp}
SUFFIXES = tuple(_SERIALIZERS)


def serialize_bqm(encoded: EncodedBqm, suffix: str) -> bytes:
    """Return the file content of `encoded` in the format that `suffix` names."""
    if suffix.lower() not in _SERIALIZERS:
        raise UsageError(f"{suffix!r} is not a BQM format", hint=f"use one of the suffixes {', '.join(SUFFIXES)}")
    return _SERIALIZERS[suffix.lower()](encoded)

"""Parsing of formatted numbers. Cells with one digit pattern are matched once and converted in bulk."""

import re
from collections.abc import Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools

MAX_EXACT_INTEGER = 2**53  # float64 represents every integer up to this magnitude.
_PRECISION_HINT = 'read IDs as text, with `text="name"` or as strings in a frame; write an amount as in 1.25e20'
PRECISION_ERROR = "has more digits than float64 can represent", _PRECISION_HINT
CURRENCY = r"(?:[$€£¥₹₩₽]|R\$|CHF|EUR|USD|GBP|kr\.?|Zł|Kč)"  # In a digit pattern, the letter z is Z.
_MAX_DIGITS = 300

_TO_ASCII = str.maketrans("\u2212\u2013\u2010\u2011\u00a0\u202f\u2009\u2019", "----   '")
_TO_ASCII |= {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_BOOLEANS = dict.fromkeys(("true", "wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar"), 1)
_BOOLEANS |= dict.fromkeys(("false", "falsch", "faux", "falso", "onwaar"), 0)
_MASK_DIGITS = str.maketrans("012345678", "9" * 9)
_FORMATTED_NUMBER = re.compile(
    rf"(?P<open>\(?)(?P<sign>[+-]?)(?P<prefix>{CURRENCY}?) *(?P<inner>[(-]?)"
    r"(?P<body>[z9.,](?:[9.,' ]*9)?\.?(?:[eE][+-]?[z9]+)?|(?i:inf|infinity))"
    rf" *(?P<suffix>{CURRENCY}|%|)(?P<close>[)-]?)"
)
# Digit groups of three, or of two in Indian notation. A grouped number never has a leading zero.
_INTEGER_PART = r"(?:[z9]9*|9{1,3}(?P<group>[GROUP' ])999(?:(?P=group)999)*|99?(?:,99)+,999(?!,))"
_BODY = rf"(?:{_INTEGER_PART}(?:[MARK]9*)?|[MARK]9+)(?:[eE][+-]?[z9]+)?|(?i:inf|infinity)"
_BODY_BY_MARK = {mark: _BODY.replace("MARK", mark).replace("GROUP", group) for mark, group in (".,", ",.")}


class NumberFormat(NamedTuple):
    marks: str  # The decimal marks under which the pattern is a number.
    is_ambiguous: bool  # Whether the two marks give different values, as for 1,234.
    digits: slice
    is_negative: bool
    symbol: str


def compute_digit_patterns(cells: Sequence[str]) -> list[str]:
    """Return `cells` with z for a leading zero and 9 for every other digit."""
    joined = ("\0" + "\0".join(cells)).translate(_TO_ASCII)
    joined = joined.replace("z", "Z").replace("\x000", "\0z").replace("-0", "-z")
    return joined.translate(_MASK_DIGITS).split("\0")[1 : len(cells) + 1]


@lru_cache(maxsize=4096)
def match_number_format(pattern: str) -> NumberFormat | None:
    """Return the format of the digit pattern `pattern`, or None if it is not a number."""
    match = _FORMATTED_NUMBER.fullmatch(pattern) if len(pattern) < 2 * _MAX_DIGITS else None
    if not match:
        return None
    signs = "".join(match.group("open", "sign", "inner", "close"))
    marks = "".join(mark for mark, regex in _BODY_BY_MARK.items() if re.fullmatch(regex, match["body"]))
    if not marks or signs not in ("", "+", "-", "()"):
        return None
    is_ambiguous = len(marks) == 2 and any(mark in match["body"] for mark in marks)
    symbol = match["prefix"] + match["suffix"]
    return NumberFormat(marks, is_ambiguous, slice(*match.span("body")), signs in ("-", "()"), symbol)


def match_literal(pattern: str) -> int | None:
    """Return the value of a `pattern` without digits: a boolean, or `$ -`, the accounting format's zero."""
    return 0 if re.fullmatch(rf"{CURRENCY} *-|- *{CURRENCY}", pattern) else _BOOLEANS.get(pattern.lower())


def get_decimal_marks(cell: str) -> str:
    """Return the decimal marks under which `cell` is a number."""
    return number_format.marks if (number_format := match_number_format(compute_digit_patterns([cell])[0])) else ""


def convert_numbers(cells: list[str], number_format: NumberFormat, mark: str) -> Array:
    """Convert `cells`, which share `number_format`, to float64, int64 or Python integers, with decimal mark `mark`."""
    normalization = {ord(group): None for group in ".,' "} | {ord(mark): "."}
    joined = "\0".join([cell[number_format.digits] for cell in cells]).translate(_TO_ASCII).translate(normalization)
    digits = joined.split("\0")
    if not digits[0].isdigit() or len(digits[0]) > _MAX_DIGITS:
        values = np.array(digits, np.float64)
    else:
        values = np.array(digits, np.int64) if len(digits[0]) < 16 else np.array(list(map(int, digits)), object)
    return -values if number_format.is_negative else values


def to_native_dtype(numbers: Array) -> Array:
    """Convert an object array of `numbers` to int64 if all are integers in range, and otherwise to float64."""
    if numbers.dtype != object:
        return numbers
    is_int64 = all(isinstance(number, int) and abs(number) < 2**63 for number in numbers.flat)
    return numbers.astype(np.int64 if is_int64 else np.float64)


def find_precision_loss(numbers: Array) -> Bools:
    """Mark the integers in `numbers` that do not round-trip through float64. 2^70 and 10^30 do."""
    if numbers.dtype.kind == "f":
        return np.zeros(len(numbers), bool)
    mask = np.abs(numbers.astype(np.float64)) >= MAX_EXACT_INTEGER
    mask[mask] = [isinstance(n, int) and n not in (float(n), Decimal(repr(float(n)))) for n in numbers[mask].tolist()]
    return mask


def has_large_floats(values: Array) -> bool:
    """Return True if `values` has a finite float that may be a rounded integer."""
    return values.dtype.kind == "f" and bool(np.isfinite(values[np.abs(values) >= MAX_EXACT_INTEGER]).any())


def downcast_to_integer(values: Array) -> Array:
    """Return `values` as int64 if all are exactly represented integers, and otherwise unchanged."""
    if values.dtype.kind != "f":
        return values
    # Most float arrays have a fraction among their first elements, which saves a full pass.
    for part in (values.flat[:64], values):
        if not (np.abs(part) <= MAX_EXACT_INTEGER).all() or (part != np.rint(part)).any():
            return values
    return values.astype(np.int64)

"""The rational number that a float stands for: 0.1 is 1/10, and 1e23 is 10^23."""

import math
from fractions import Fraction

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, sample_values

MAX_EXACT_INTEGER = 2.0**53
"""Every integer of at most this magnitude is a float64."""

_MAX_DIGITS = 12
_MAX_SHORT_DIGITS, _MAX_SHORT_DECIMALS = 8, 6
"""A decimal that exceeds both, such as 0.3333333333, is read as an approximation."""
_DECIMAL_TOLERANCE = 1e-15  # relative; a few roundings, as in the folded constant 0.1 * 3
_DYADIC_SCALE, _MAX_DYADIC_NUMERATOR = 2**30, 2.0**44
_PROBE_COUNT = 64


def is_integer_valued(values: Array) -> bool:
    """Return True if every element of `values` is a finite integer."""
    return values.dtype.kind != "f" or bool(((values == np.rint(values)) & np.isfinite(values)).all())


def to_integers(values: Array) -> Array:
    """Convert integer-valued `values` to an object array of Python integers."""
    if values.dtype.kind == "f" and np.abs(values).max(initial=0) > MAX_EXACT_INTEGER:
        return np.array([_to_integer(value) for value in values.ravel().tolist()], object).reshape(values.shape)
    return values.astype(np.int64).astype(object)


def _to_integer(value: float) -> int:
    literal = f"{value:.15g}"
    return int(Fraction(literal)) if float(literal) == value else int(value)


def to_rationals(values: Array) -> tuple[Array, bool]:
    """Return `values` as an object array of integers and fractions, and whether none of them is an approximation.

    NaN and infinite elements stay floats.
    """
    if is_integer_valued(values):
        return to_integers(values), True
    distinct, inverse = np.unique(values, return_inverse=True)
    is_fraction = np.isfinite(distinct) & (distinct != np.rint(distinct))
    is_integer = np.isfinite(distinct) & ~is_fraction
    rationals, fractions = distinct.astype(object), distinct[is_fraction]
    rationals[is_integer] = to_integers(distinct[is_integer])
    is_dyadic, is_decimal = _is_dyadic(fractions), _split_decimals(np.abs(fractions))[2]
    rationals[is_fraction] = [
        Fraction(value if dyadic else f"{value:.{_MAX_DIGITS}g}" if decimal else repr(value))
        for value, dyadic, decimal in zip(fractions.tolist(), is_dyadic, is_decimal, strict=True)
    ]
    return rationals[inverse.ravel()].reshape(values.shape), bool((is_dyadic | is_decimal).all())


def to_floats(rationals: Array) -> Floats:
    """Round the object array `rationals` to float64; an element that overflows becomes infinite."""
    try:
        return rationals.astype(float)
    except OverflowError:
        limit = int(np.finfo(float).max)
        is_above, is_below = rationals > limit, rationals < -limit
        return np.where(is_above, np.inf, np.where(is_below, -np.inf, rationals)).astype(float)


def compute_gcd(first: Fraction, second: Fraction) -> Fraction:
    """Return the largest rational of which `first` and `second` are both integer multiples."""
    return Fraction(math.gcd(first.numerator, second.numerator), math.lcm(first.denominator, second.denominator))


def find_rational_step(values: Array) -> tuple[Fraction | None, bool]:
    """Return the greatest common divisor of the finite `values`, and whether float64 represents them all exactly.

    The divisor is None if some value is an approximation, such as a measurement with 17 digits.
    """
    if values.size > _PROBE_COUNT:
        probe_step, is_representable = find_rational_step(sample_values(values, _PROBE_COUNT))
        if probe_step is None:
            return None, False
        if probe_step == 1 and is_integer_valued(values):
            return probe_step, bool(max(float(values.max()), -float(values.min())) <= MAX_EXACT_INTEGER)
        if probe_step and not is_representable and _are_short_multiples(values, probe_step):
            return probe_step, False
    if values.dtype.kind != "f" or (values.size == 1 and _is_small_integer(values.item())):
        return Fraction(abs(int(np.gcd.reduce(values.astype(np.int64, copy=False), axis=None)))), True
    values = np.abs(values[np.isfinite(values)])
    is_integer = values == np.rint(values)
    is_large = values > MAX_EXACT_INTEGER
    small_gcd = int(np.gcd.reduce(values[is_integer & ~is_large].astype(np.int64)))
    step, fractions = Fraction(math.gcd(small_gcd, *to_integers(values[is_large]))), values[~is_integer]
    if _is_dyadic(fractions).all():
        numerator = int(np.gcd.reduce((fractions * _DYADIC_SCALE).astype(np.int64)))
        return compute_gcd(step, Fraction(numerator, _DYADIC_SCALE)), not is_large.any()
    mantissas, exponents, is_decimal = _split_decimals(fractions)
    if not is_decimal.all():
        return None, False
    for exponent in np.unique(exponents).tolist():
        step = compute_gcd(step, int(np.gcd.reduce(mantissas[exponents == exponent])) * Fraction(10) ** exponent)
    return step, False


def _are_short_multiples(values: Array, step: Fraction) -> bool:
    multiples = np.abs(values / float(step))
    errors = np.abs(multiples - np.rint(multiples))
    return bool(multiples.max() < 10**_MAX_SHORT_DIGITS and (errors <= _DECIMAL_TOLERANCE * multiples).all())


def _is_small_integer(value: float) -> bool:
    return value.is_integer() and abs(value) <= MAX_EXACT_INTEGER


def _is_dyadic(fractions: Floats) -> Bools:
    numerators = np.abs(fractions) * _DYADIC_SCALE
    return np.asarray((numerators == np.rint(numerators)) & (numerators < _MAX_DYADIC_NUMERATOR))


def _split_decimals(fractions: Floats) -> tuple[Ints, Ints, Bools]:
    """Write the positive `fractions` as `mantissa * 10^exponent`, and flag those that are exact decimals."""
    exponents = np.maximum(np.floor(np.log10(fractions)) - (_MAX_DIGITS - 1), -300).astype(np.int64)
    scaled = fractions * 10.0**-exponents
    mantissas = np.rint(scaled).astype(np.int64)
    trailing_zeros = np.clip(-_MAX_SHORT_DECIMALS - exponents, 0, _MAX_DIGITS - _MAX_SHORT_DIGITS)
    is_decimal = (np.abs(scaled - mantissas) <= _DECIMAL_TOLERANCE * scaled) & (mantissas % 10**trailing_zeros == 0)
    return mantissas, exponents, is_decimal & (exponents < 0)

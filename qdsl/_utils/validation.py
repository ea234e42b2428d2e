"""Validation of the caller's settings, and the default thread count."""

import math
import os
from collections.abc import Mapping
from numbers import Real
from typing import Any

from qdsl.errors import UsageError


def drop_none_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` without the entries that are None, which request the default."""
    return {name: value for name, value in settings.items() if value is not None}


def to_float_or_nan(value: object) -> float:
    """Return `value` as a float if it is a finite real number, and otherwise NaN, which fails every range check."""
    try:
        return float(value) if isinstance(value, Real) and math.isfinite(value) else math.nan
    except OverflowError:
        return math.nan


def validate_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    """Return `value` as an int, or raise `UsageError` about `name` unless it is an integer in `minimum`..`maximum`."""
    if not (minimum <= to_float_or_nan(value) <= maximum and to_float_or_nan(value).is_integer()):
        bounds = f"from {minimum} to {maximum:,}" if maximum < math.inf else f"of {minimum} or more"
        raise UsageError(f"`{name}` must be an integer {bounds}, not {value!r}")
    return int(value)


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    return os.process_cpu_count() or 1

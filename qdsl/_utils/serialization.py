"""Conversion of results to the types that strict JSON allows."""

import datetime
import math
from typing import Any

import numpy as np


def to_json_value(value: Any) -> Any:
    """Return `value` with arrays and tuples as lists, dates as ISO strings, and None for each non-finite number."""
    if isinstance(value, dict):
        return {key: to_json_value(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "M":
            return np.where(np.isnat(value), np.array(None), np.datetime_as_string(np.asarray(value), "auto")).tolist()
        return value.tolist() if value.dtype.kind != "f" or np.isfinite(value).all() else to_json_value(value.tolist())
    if isinstance(value, datetime.date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [to_json_value(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value

"""The labels and date types of params passed from Python."""

import datetime
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.data.axis import Axes, Axis
from qdsl.data.readers.python_values import from_python, get_library
from qdsl.data.table import Table
from qdsl.limits import Limits


class LabeledArray(NamedTuple):
    values: Array
    axes: Axes = ()
    is_date: bool = False


def read_param(value: Any, name: str, limits: Limits) -> LabeledArray | Table:
    """Convert the param `value` as `from_python` does. A pandas index, or the keys of a dict of scalars, label it."""
    axis = None
    if is_labeled_dict(value):
        axis, value = convert_index(list(value)), list(value.values())
    elif get_library(value) == "pandas" and hasattr(value, "index"):
        axis = convert_index(value.index)
    contents = from_python(value, name, limits)
    if isinstance(contents, Table):
        key = str(value.index.name).strip() if axis is not None and value.index.name is not None else None
        return contents if axis is None else replace(contents, key_axis=axis, key=key)
    return LabeledArray(contents, () if axis is None else (axis,), _holds_dates(value))


def is_labeled_dict(value: object) -> bool:
    """Return True if `value` maps labels to scalars, as opposed to names to columns."""
    return (
        isinstance(value, Mapping)
        and bool(value)
        and all(isinstance(key, str | datetime.date) for key in value)
        and all(np.isscalar(item) or isinstance(item, datetime.date) for item in value.values())
    )


def convert_index(index: Any) -> Axis | None:
    """Return the labels of a pandas `index` or a list of keys. Unnamed numbers and multi-level indices have none."""
    if getattr(index, "nlevels", 1) > 1:
        return None
    if getattr(index, "tz", None) is not None:
        index = index.tz_convert(None)
    labels = np.asarray(index, object if isinstance(index, list) else None)
    if labels.dtype.kind != "O":
        return Axis.from_values(labels) if labels.dtype.kind == "M" or index.name is not None else None
    items = labels.tolist()
    if items and all(isinstance(item, datetime.date) for item in items):
        return Axis.from_values(np.array(items, "M8[ms]"))
    return Axis.from_texts(list(map(str.strip, map(str, items))))


def _holds_dates(value: Any) -> bool:
    type_name = str(getattr(value, "dtype", getattr(value, "type", ""))).lower()
    if isinstance(value, list | tuple):
        return bool(value) and _holds_dates(value[0])
    if type_name == "object":
        return any(isinstance(item, datetime.date) for item in np.asarray(value).flat[:1])
    return isinstance(value, datetime.date) or type_name.startswith(("date", "timestamp"))

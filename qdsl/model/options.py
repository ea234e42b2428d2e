"""Validation of `option` statements, and of the caller's settings of the same names."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from qdsl._utils.text import suggest_name
from qdsl._utils.validation import to_float_or_nan
from qdsl.data import Axis
from qdsl.errors import ModelError, Span, UsageError
from qdsl.model.program import Clusters, Options

_NAMES = [option.name for option in fields(Options)]
_MAX_VALUES = {"taylor": 8, "iterations": 10**9, "reads": 10**8, "sweeps": 10**12, "resamples": 10**6}
_MIN_VALUES = {"resamples": 40}  # one for each tail of a 95% interval
_CHOICES = {
    "method": ("trust", "newton"),
    "errors": ("model", "sandwich", "clustered"),
    "intervals": ("wald", "profile", "bootstrap"),
}


def with_option(
    options: Options,
    name: str,
    value: Any,
    span: Span | None = None,
    value_span: Span | None = None,
    axis: Axis | None = None,
) -> Options:
    """Return `options` with `name` set to `value`. Without a `span`, an invalid value is a `UsageError`.

    `axis` has the labels of a list of clusters.
    """
    error_type = ModelError if span else UsageError
    if name not in _NAMES:
        hint = "a file cannot select the backend: use `--backend`" if name == "backend" else None
        raise error_type(
            f"there is no option `{name}`",
            span,
            hint or suggest_name(name, _NAMES, f"the options are {', '.join(_NAMES)}"),
        )
    if name == "clusters":
        groups = np.asarray(value)
        groups = (
            groups.astype(str) if groups.dtype.kind == "O" and all(isinstance(g, str) for g in groups.flat) else groups
        )
        if groups.ndim != 1 or groups.dtype.kind == "O" or (groups != groups).any():
            raise error_type("`clusters` must be a list with a number, text or date for every row", value_span)
        return replace(options, clusters=Clusters(np.unique(groups, return_inverse=True)[1], axis))
    number = to_float_or_nan(value)
    if name in _CHOICES:
        *others, last = (f'"{choice}"' for choice in _CHOICES[name])
        is_valid, expected = isinstance(value, str) and value in _CHOICES[name], f"{', '.join(others)} or {last}"
    elif name == "tolerance":
        is_valid, expected = 0 < number < 1, "a number between 0 and 1"
    else:
        is_valid, expected = (
            _MIN_VALUES.get(name, 1) <= number <= _MAX_VALUES[name] and number.is_integer(),
            f"an integer from {_MIN_VALUES.get(name, 1)} to {_MAX_VALUES[name]:,}",
        )
        value = int(number) if is_valid else value
    if not is_valid:
        formatted = f'"{value}"' if isinstance(value, str) else value
        raise error_type(f"`{name}` must be {expected}, not {formatted}", value_span)
    return replace(options, **{name: value})

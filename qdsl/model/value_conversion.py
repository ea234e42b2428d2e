"""Conversion and validation of variable values between the caller's form and the internal one."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl._utils.text import suggest_name
from qdsl.data import (
    Axis,
    convert_index,
    format_dates,
    is_labeled_dict,
    label_index,
    parse_iso_date,
    to_datetimes,
    to_day_counts,
)
from qdsl.errors import DataError, UsageError
from qdsl.model.partitions import decode_partition, encode_partition, is_partition_valid
from qdsl.model.program import Program
from qdsl.model.scope import format_index
from qdsl.model.solution_evaluation import Violation, find_permutation_violations
from qdsl.model.values import format_scalar, format_shape
from qdsl.model.variables import Values, Variable

_GRID_TOLERANCE = 1e-9
"""The distance from a grid point that counts as zero, relative to the variable's range."""


def convert_user_values(program: Program, user_values: Mapping[str, object], partial: bool = False) -> Values:
    """Return `user_values` as arrays, validated for name, shape and type. With `partial`, variables may be omitted."""
    variables = {variable.name: variable for variable in program.variables}
    if not isinstance(user_values, Mapping):
        raise UsageError(f"values must be a dictionary keyed by variable name, not {type(user_values).__name__}")
    for name in user_values.keys() - variables.keys():
        fallback_hint = f"its variables are {', '.join(variables)}"
        raise UsageError(f"the model has no variable `{name}`", hint=suggest_name(str(name), variables, fallback_hint))
    if not partial and (missing := [name for name in variables if name not in user_values]):
        raise UsageError(f"no value is given for {', '.join(f'`{name}`' for name in missing)}")
    return {name: _convert_value(variables[name], value) for name, value in user_values.items()}


def align_user_value(variable: Variable, user_value: Any) -> Any:
    """Return a pandas object or a dict keyed by label as an array in the order of the labels of `variable`."""
    if not variable.axes:
        return user_value
    if is_labeled_dict(user_value):
        indices, array = [list(user_value)], np.array(list(user_value.values()), object)
    elif hasattr(user_value, "axes") and hasattr(user_value, "to_numpy"):
        indices, array = user_value.axes, user_value.to_numpy()
    else:
        return user_value
    for dimension, (axis, labels) in enumerate(zip(variable.axes, map(convert_index, indices), strict=False)):
        if axis is not None and labels is not None:
            if (order := axis.find_order(labels)) is None:
                raise _make_label_error(variable, axis, labels)
            array = array.take(order, dimension)
    return array


def _make_label_error(variable: Variable, axis: Axis, labels: Axis) -> UsageError:
    prefix = f"the value for `{variable.name}`"
    if not (counts := axis.find_labels(labels.texts)[1]).all():
        text = labels.texts[np.argmin(counts)]
        return UsageError(f"{prefix} has the unknown label {labels.format_label(text)}", hint=axis.suggest_label(text))
    counts = labels.find_labels(axis.texts)[1]
    index = int(np.argmax(counts != 1))
    return UsageError(
        f"{prefix} {'repeats' if counts[index] else 'lacks'} the label {axis.format_label(axis.texts[index])}"
    )


def convert_dates(user_value: object) -> Array:
    """Return dates, ISO strings or day counts as day counts. None becomes NaN."""
    if (array := np.asarray(user_value)).dtype.kind in "iufM":
        return to_day_counts(array) if array.dtype.kind == "M" else array
    days = [item if item is None or isinstance(item, int | float) else parse_iso_date(str(item)) for item in array.flat]
    return np.array(days, float).reshape(array.shape)


def _convert_value(variable: Variable, user_value: object) -> Array:
    if variable.kind == "partition":
        return encode_partition(variable, user_value)
    user_value = align_user_value(variable, user_value)
    try:
        user_value = convert_dates(user_value) if variable.is_date else user_value
        array = np.asarray(user_value, float if variable.labels is None else str)
    except TypeError, ValueError, OverflowError, DataError:
        expected = "dates" if variable.is_date else "numbers"
        raise UsageError(f"the value for `{variable.name}` is not an array of {expected}") from None
    if array.shape != variable.shape:
        raise UsageError(
            f"`{variable.name}` is {format_shape(variable.shape)}, but its value is {format_shape(array.shape)}"
        )
    if variable.labels is not None:
        matches = array[..., None] == variable.labels
        if not (is_valid := matches.any(axis=-1)).all():
            raise UsageError(f'"{array.flat[np.argmin(is_valid)]}" is not one of the values of `{variable.name}`')
        return np.asarray(matches.argmax(axis=-1))
    if not np.isfinite(array).all():
        raise UsageError(f"the value for `{variable.name}` is not finite")
    return array


def compute_domain_distances(variable: Variable, values: Array) -> Floats:
    """Return the distance from each of `values` to the domain of `variable`."""
    if variable.is_free:
        return np.abs(values - np.clip(values, variable.lower, variable.upper))
    distance = np.abs(values - variable.decode_indices(variable.encode_values(values)))
    return np.where(
        distance <= _GRID_TOLERANCE * (variable.upper - variable.lower) * (variable.lower.dtype.kind == "f"),
        0,
        distance,
    )


def find_domain_violations(program: Program, values: Values) -> list[Violation]:
    violations = []
    for variable in program.variables:
        distances = compute_domain_distances(variable, values[variable.name])
        for index in map(tuple, np.argwhere(distances).tolist()):
            violations.append(
                Violation(variable.name, label_index(variable.axes, index), float(distances[index]), variable.span.line)
            )
    return violations


def check_domains(program: Program, values: Values) -> None:
    for variable in program.variables:
        array = np.asarray(values[variable.name])
        for index in map(tuple, np.argwhere(compute_domain_distances(variable, array))[:1]):
            element = variable.name + (format_index(label_index(variable.axes, index)) if index else "")
            value = format_dates(array[index]) if variable.is_date else format_scalar(array[index])
            raise UsageError(f"`{element}` cannot be {value}: the value is outside its domain")
    for variable in program.variables:
        if find_permutation_violations(variable, values[variable.name]):
            raise UsageError(f"`{variable.name}` is a permutation, but its value has a duplicate entry")
        if variable.kind == "partition" and not is_partition_valid(values[variable.name]):
            raise UsageError(f"`{variable.name}` is a partition, so its lists must hold each value exactly once")


def to_user_values(program: Program, values: Values) -> dict[str, Any]:
    """Return `values` by variable name: string choices as strings, dates as `datetime64`, partitions as lists."""
    return {variable.name: _to_user_value(variable, values[variable.name]) for variable in program.variables}


def _to_user_value(variable: Variable, value: Array) -> Any:
    if variable.kind == "partition":
        return decode_partition(variable, value)
    if variable.is_date:
        return to_datetimes(np.asarray(value))[()]
    return np.array(value if variable.labels is None else variable.labels[value])[()]

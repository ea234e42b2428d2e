"""The caller's values for some elements of some variables, matched by label, as arrays with NaN for the others."""

import datetime
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl._utils.text import format_count, suggest_name
from qdsl.data import Axes, Axis, convert_index, label_index
from qdsl.data.saved_solution import ElementRows, LabeledValue
from qdsl.errors import DataError, UsageError
from qdsl.model.partitions import get_user_items
from qdsl.model.program import Program
from qdsl.model.scope import format_index
from qdsl.model.value_conversion import compute_domain_distances, convert_dates
from qdsl.model.values import format_shape
from qdsl.model.variables import Values, Variable

_MISSING = -1
_MAX_LISTED_MISMATCHES = 3


@dataclass
class PartialConverter:
    """Converts the argument `setting`. What does not fit the model is an error if `is_strict`, and is else dropped."""

    setting: str
    is_strict: bool
    mismatches: list[str] = field(default_factory=list)

    def convert_values(self, program: Program, user_values: Mapping[str, object], is_saved: bool) -> Values:
        """Return the arrays of the variables that have any value. `is_saved` values may be of another model."""
        variables, values = {variable.name: variable for variable in program.variables}, {}
        for name, user_value in user_values.items():
            if name not in variables:
                hint = suggest_name(str(name), variables, f"its variables are {', '.join(list(variables)[:20])}")
                self._report_mismatch(f"the model has no variable `{name}`", hint, is_error=not is_saved)
            elif (
                user_value is not None and not np.isnan(array := self.convert_value(variables[name], user_value)).all()
            ):
                values[name] = array
        if not values and (self.mismatches or (is_saved and not user_values)):
            raise UsageError(f"`{self.setting}` has no value for this model", hint=next(iter(self.mismatches), None))
        return values

    def convert_value(self, variable: Variable, user_value: object) -> Floats:
        return (self._convert_partition if variable.kind == "partition" else self._convert_array)(variable, user_value)

    def list_notes(self) -> list[str]:
        reasons = self.mismatches[:_MAX_LISTED_MISMATCHES]
        if len(self.mismatches) > len(reasons):
            reasons.append(f"and {len(self.mismatches) - len(reasons):,} more")
        return [f"a part of `{self.setting}` was not used: {'; '.join(reasons)}"] if reasons else []

    def _report_mismatch(self, message: str, hint: str | None = None, is_error: bool = False) -> None:
        if self.is_strict or is_error:
            raise self._make_error(message, hint)
        if message not in self.mismatches:
            self.mismatches.append(message)

    def _make_error(self, message: str, hint: str | None = None) -> UsageError:
        return UsageError(f"in `{self.setting}`, {message}", hint=hint)

    def _convert_array(self, variable: Variable, user_value: object) -> Floats:
        if isinstance(user_value, np.ndarray) and user_value.shape == variable.shape:
            cells = user_value
        else:
            cells = np.full(variable.shape, None, object)
            self._assign_cells(variable, cells, variable.axes or (None,) * cells.ndim, user_value)
        values = self._parse_cells(variable, cells)
        is_finite = np.isfinite(values)
        finite = np.where(is_finite, values, np.clip(0, variable.lower, variable.upper))
        is_outside = np.isinf(values) | (is_finite & (compute_domain_distances(variable, finite) > 0))
        if is_outside.any():
            index = np.unravel_index(is_outside.argmax(), variable.shape)
            element = variable.name + (format_index(label_index(variable.axes, index)) if index else "")
            others = format_count(int(is_outside.sum()) - 1, "other element")
            self._report_mismatch(
                f"`{element}` cannot be {cells[index]}" + f" (nor can {others})" * (int(is_outside.sum()) > 1)
            )
        snapped = finite if variable.is_free else variable.decode_indices(variable.encode_values(finite))
        values = np.where(is_finite & ~is_outside, snapped, np.nan)
        if variable.kind == "permutation" and (np.diff(np.sort(values), axis=-1) == 0).any():
            raise self._make_error(f"`{variable.name}` is a permutation, but its value has a duplicate entry")
        return values

    def _parse_cells(self, variable: Variable, cells: Array) -> Floats:
        """Return `cells` as numbers: NaN if empty, and infinite for a string that a choice does not list."""
        if variable.labels is not None:
            labels = list(enumerate(variable.labels.tolist()))  # a CSV cell loses its outer spaces
            index_by_label = {label.strip(): index for index, label in labels} | {
                label: index for index, label in labels
            }
            codes = [math.nan if _is_empty(cell) else index_by_label.get(str(cell), math.inf) for cell in cells.flat]
            return np.array(codes, float).reshape(cells.shape)
        try:
            if variable.is_date:
                return np.asarray(convert_dates(cells), float)
            if cells.dtype.kind not in "cmM":
                return cells.astype(float)
        except TypeError, ValueError, OverflowError, DataError:
            pass
        raise self._make_error(f"`{variable.name}` needs {'dates' if variable.is_date else 'numbers'}, or None")

    def _assign_cells(self, variable: Variable, cells: Array, axes: Axes, value: Any) -> None:
        """Write `value` into `cells`, which is a view of the trailing `axes` of `variable`."""
        if isinstance(value, ElementRows):
            return self._assign_rows(variable, cells, axes, value)
        if isinstance(value, Mapping):
            for key, item in value.items():
                keys = key if isinstance(key, tuple) else (key,)
                if len(keys) > cells.ndim:
                    raise self._make_error(f"the key {key!r} has more indices than `{variable.name}` has axes")
                index = [self._find_key(variable, *each) for each in zip(keys, axes, cells.shape, strict=False)]
                if _MISSING not in index:
                    self._assign_cells(variable, cells[(*index, ...)], axes[len(keys) :], item)  # type: ignore[arg-type]
            return None
        labels: Sequence[list[str] | None] = []
        if isinstance(value, LabeledValue):
            value, labels = value.value, value.labels
        elif hasattr(value, "axes") and hasattr(value, "to_numpy"):
            labels = [None if axis is None else axis.texts for axis in map(convert_index, value.axes)]
            value = value.astype(object).where(value.notna(), None).to_numpy()
        try:
            is_dates = getattr(value, "dtype", np.dtype(object)).kind == "M"
            array = np.array(value, "M8[ms]").astype(object) if is_dates else np.array(value, object)
        except ValueError, TypeError, AttributeError:
            raise self._make_error(f"the value for `{variable.name}` is not an array") from None
        if not array.ndim:
            cells[...] = array
            return None
        targets = []
        for dimension, (axis, length, source_length) in enumerate(zip(axes, cells.shape, array.shape, strict=False)):
            texts = labels[dimension] if dimension < len(labels) else None
            if axis is not None and texts is not None and len(texts) == source_length:
                targets.append(self._find_labels(variable, axis, texts))
                if len(set(texts)) < len(texts):
                    raise self._make_error(f"the value for `{variable.name}` repeats a label")
            elif length == source_length and (axis is None or texts is None):
                targets.append(np.arange(length))
        if not len(targets) == cells.ndim == array.ndim:
            shapes = f"{format_shape(cells.shape)}, but its value is {format_shape(array.shape)}"
            raise self._make_error(f"`{variable.name}` needs {shapes}")
        sources = [np.flatnonzero(target != _MISSING) for target in targets]
        cells[np.ix_(*(target[target != _MISSING] for target in targets))] = array[np.ix_(*sources)]
        return None

    def _assign_rows(self, variable: Variable, cells: Array, axes: Axes, rows: ElementRows) -> None:
        columns = list(zip(*rows.indices, strict=True))
        if len(columns) < cells.ndim or any(map(any, columns[cells.ndim :])):
            raise self._make_error(f"each row of `{variable.name}` needs {cells.ndim} of the index columns")
        indices = [self._find_column(variable, *each) for each in zip(columns, axes, cells.shape, strict=False)]
        index_array = np.array(indices, np.int64).reshape(cells.ndim, len(rows.cells))
        is_found = (index_array != _MISSING).all(axis=0)
        flat_indices = np.arange(cells.size).reshape(cells.shape)[(*index_array[:, is_found], ...)].ravel()
        if len(np.unique(flat_indices)) < is_found.sum():
            raise self._make_error(f"an element of `{variable.name}` has several rows")
        cells.flat[flat_indices] = np.array(rows.cells, object)[is_found]

    def _find_column(self, variable: Variable, texts: Sequence[str], axis: Axis | None, length: int) -> Ints:
        """Return the indices for a column of a CSV file, which holds labels or else positions."""
        distinct, inverse = np.unique(np.array(texts, object), return_inverse=True)
        are_positions = all(text.isdecimal() and len(text) < 19 for text in distinct)
        if axis is not None and (not are_positions or any(map(str.isdecimal, axis.texts))):
            return self._find_labels(variable, axis, distinct.tolist())[inverse]
        keys = [int(text) if are_positions else text for text in distinct]
        return np.array([self._find_key(variable, key, axis, length) for key in keys])[inverse]

    def _find_labels(self, variable: Variable, axis: Axis, texts: Sequence[str]) -> Ints:
        indices, counts = axis.find_labels(texts)
        if len(unknown := np.flatnonzero(counts == 0)):
            text, more = texts[unknown[0]], f" or {len(unknown) - 1:,} others" * (len(unknown) > 1)
            self._report_mismatch(
                f"`{variable.name}` has no label {axis.format_label(text)}{more}", axis.suggest_label(text)
            )
        return np.where(counts > 0, indices, _MISSING)

    def _find_key(self, variable: Variable, key: object, axis: Axis | None, length: int) -> int:
        """Return the index for `key`: a position if it is an integer, and otherwise a label."""
        if axis is not None and not isinstance(key, int | np.integer):
            return int(self._find_labels(variable, axis, [_format_key(key)])[0])
        position = int(key) if isinstance(key, str) and key.isdecimal() and len(key) < 19 else key
        if not isinstance(position, int | np.integer):
            raise self._make_error(f"{key!r} is not a position, and that axis of `{variable.name}` has no labels")
        if not -length <= position < length:
            self._report_mismatch(f"`{variable.name}` has no position {position} on an axis of length {length}")
            return _MISSING
        return int(position) % length

    def _convert_partition(self, variable: Variable, user_value: Any) -> Floats:
        """Return the padded item indices. A list that ends with None may continue, so its padding is NaN."""
        item_count, values = variable.shape[1], np.full(variable.shape, np.nan)
        index_by_text = {_format_key(item): index for index, item in enumerate(get_user_items(variable).tolist())}
        for row, items in self._list_partition_rows(variable, user_value):
            if row == _MISSING or items is None:
                continue
            if not _is_sequence(items):
                raise self._make_error(f"`{variable.name}` is a partition, so each of its lists must be a list or None")
            codes = []
            for item in items:
                if _is_empty(item) or _format_key(item) in index_by_text:
                    codes.append(index_by_text.get(_format_key(item), math.nan))
                else:
                    self._report_mismatch(f"{item} is not one of the values of `{variable.name}`")
            padding = math.nan if codes and math.isnan(codes[-1]) else item_count
            if not np.isnan(codes[item_count:]).all():
                raise self._make_error(f"a list of `{variable.name}` is longer than its {item_count} values")
            values[row] = (codes + [padding] * item_count)[:item_count]
        if len(np.unique(values[values < item_count])) < (values < item_count).sum():
            raise self._make_error(f"`{variable.name}` is a partition, but a value is listed twice")
        return values

    def _list_partition_rows(self, variable: Variable, value: Any) -> list[tuple[int, Any]]:
        axis, list_count = (variable.axes or (None,))[0], variable.shape[0]
        if isinstance(value, ElementRows):
            cells = np.full(variable.shape, "", object)
            self._assign_rows(variable, cells, (axis, None), value)
            return [
                (index, [cell or None for cell in row[: np.flatnonzero(row != "")[-1] + 1]])
                for index, row in enumerate(cells)
                if (row != "").any()
            ]
        if isinstance(value, Mapping):
            return [(self._find_key(variable, key, axis, list_count), items) for key, items in value.items()]
        texts = None
        if isinstance(value, LabeledValue):
            value, texts = value.value, next(iter(value.labels), None) if axis is not None else None
        if not _is_sequence(value) or len(value) != (list_count if texts is None else len(texts)):
            raise self._make_error(
                f"`{variable.name}` is a partition, so its value must be a list of {list_count} lists"
            )
        rows = range(list_count) if axis is None or texts is None else self._find_labels(variable, axis, texts).tolist()
        return list(zip(rows, value, strict=True))


def _is_sequence(value: object) -> bool:
    return isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_empty(cell: object) -> bool:
    return cell is None or (isinstance(cell, float | np.floating) and math.isnan(cell))


def _format_key(key: object) -> str:
    """Return the text of a label or a partition's item, which is equal for 2, 2.0 and "2.0" but not for "02"."""
    if isinstance(key, datetime.date | np.datetime64):
        return Axis.from_values(np.array([key], "M8[ms]")).texts[0]
    return str(key).removesuffix(".0")


def complete_values(variable: Variable, values: Floats) -> Array:
    """Return `values` of the discrete `variable`, with each NaN replaced so that the whole is valid."""
    is_unknown = np.isnan(values)
    if variable.kind == "partition":
        item_count = variable.shape[1]
        lists = [row[row < item_count].astype(np.int64).tolist() for row in values]
        open_lists = [items for items, row in zip(lists, is_unknown, strict=True) if row.any()] or lists
        for item in np.setdiff1d(np.arange(item_count), values).tolist():
            min(open_lists, key=len).append(item)
        return np.array([items + [item_count] * (item_count - len(items)) for items in lists])
    values = np.where(is_unknown, variable.lower, values)
    if variable.kind == "permutation" and is_unknown.any():
        length = variable.shape[-1]
        is_unused = np.ones((*variable.shape[:-1], length + 1), bool)
        np.put_along_axis(is_unused, np.where(is_unknown, length, values).astype(np.int64), False, axis=-1)
        values[is_unknown] = np.nonzero(is_unused[..., :length])[-1]
    return variable.decode_indices(variable.encode_values(values))

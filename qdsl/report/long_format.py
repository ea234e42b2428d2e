"""A solution as a long-format table, with one row for each element of each variable and output."""

from collections.abc import Iterator, Sequence
from itertools import chain, product, repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.optional_imports import import_optional
from qdsl.data import Axes
from qdsl.report.nested_lists import count_axes, iterate_items

if TYPE_CHECKING:
    from qdsl import Result

_UNCERTAINTY_COLUMNS = ("std_error", "low", "high", "z", "p_value")


def build_tidy_frame(result: Result) -> Any:
    header, *rows = generate_tidy_rows(result)
    table = import_optional("pandas", "notebook").DataFrame(rows, columns=header, dtype=object)
    for name in header:
        is_position = name.startswith("index_") and all(isinstance(cell, int | None) for cell in table[name])
        if is_position or name in _UNCERTAINTY_COLUMNS:
            table[name] = table[name].astype("Int64" if is_position else "float64")
        elif not name.startswith("index_"):
            table[name] = table[name].tolist()  # infers the type
    table.attrs.update(status=result.status, objective=result.objective)
    return table


def generate_tidy_rows(result: Result) -> Iterator[tuple[Any, ...]]:
    """Yield the header, then each element's row. An index is a label if its axis has any."""
    rank, fit = max(map(_count_indices, (*result.values.values(), *result.outputs.values())), default=0), result.fit
    yield ("name", "role", *(f"index_{k}" for k in range(rank)), "value", *(_UNCERTAINTY_COLUMNS if fit else ()))
    errors = fit.std_errors | fit.output_std_errors if fit else {}
    intervals = fit.intervals | fit.output_intervals if fit else {}
    for role, arrays, axes in (
        ("variable", result.values, result.value_axes),
        ("output", result.outputs, result.output_axes),
    ):
        for name, value in arrays.items():
            columns: list[Any] = [repeat(None)] * len(_UNCERTAINTY_COLUMNS) * bool(fit)
            if name in errors:
                columns[:3] = map(to_cells, (errors[name], intervals[name][..., 0], intervals[name][..., 1]))
            if fit and role == "variable" and name in fit.z_values:
                columns[3:] = map(to_cells, (fit.z_values[name], fit.p_values[name]))
            for (index, cell), *cells in zip(iterate_element_rows(value, axes.get(name, ())), *columns, strict=False):
                yield (name, role, *index, *(None,) * (rank - len(index)), cell, *cells)


def _count_indices(value: Any) -> int:
    return 2 if isinstance(value, dict) else count_axes(value) if isinstance(value, list) else np.ndim(value)


def iterate_element_rows(value: Any, axes: Axes) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Yield the index and the cell of each element. A table's index is its row, then its column's name."""
    if isinstance(value, list):
        row_labels = to_cells(axes[0].to_array()) if axes and axes[0] else range(len(value))
        return (((row_labels[index[0]], *index[1:]), item) for index, item in iterate_items(value))
    if isinstance(value, dict):
        columns = list(map(to_cells, value.values()))
        indices = product(*list_index_cells((len(columns[0]),), axes), value)
        return zip(indices, chain.from_iterable(zip(*columns, strict=True)), strict=True)
    return zip(product(*list_index_cells(np.shape(value), axes)), to_cells(value), strict=True)


def list_index_cells(shape: Sequence[int], axes: Axes) -> list[Sequence[Any]]:
    """Return the labels of each axis as strings or dates, or else its positions."""
    pairs = zip(shape, axes or [None] * len(shape), strict=True)
    return [range(length) if axis is None else to_cells(axis.to_array()) for length, axis in pairs]


def to_cells(values: Any) -> list[Any]:
    """Flatten `values` to Python numbers, strings and dates, with None for NaN."""
    array = np.ravel(values)
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.array(None), array)
    return (array.astype(int) if array.dtype.kind == "b" else array).tolist()

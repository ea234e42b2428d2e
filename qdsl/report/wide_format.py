"""One variable or output as a table of its own shape: for a CSV file, a sheet of a workbook, or a frame."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.optional_imports import import_optional
from qdsl._utils.text import suggest_name
from qdsl.data import Axes, Axis
from qdsl.errors import UsageError
from qdsl.report.labeled_tables import holds_labels, list_table_columns
from qdsl.report.long_format import iterate_element_rows, list_index_cells, to_cells
from qdsl.report.nested_lists import count_axes

if TYPE_CHECKING:
    from qdsl import Result


def check_name(name: str, names: list[str]) -> None:
    """Raise unless `name` is among `names`, those of a model's outputs and variables."""
    if name not in names:
        hint = suggest_name(str(name), names, f"its outputs and variables are {', '.join(names)}")
        raise UsageError(f"the model has no output or variable `{name}`", hint=hint)


def _get_item(result: Result, name: str) -> tuple[Any, Axes]:
    check_name(name, [*result.outputs, *result.values])
    if name not in result.outputs:
        return result.values[name], result.value_axes.get(name, ())
    if result.outputs[name] is None:
        raise UsageError(
            f"the output `{name}` has no value at this solution", hint="the result's notes give the reason"
        )
    return result.outputs[name], result.output_axes.get(name, ())


def generate_wide_rows(result: Result, name: str) -> Iterator[list[Any]]:
    """Yield the header and the rows of `name`. Lists, and arrays of more than two axes, have a row for each element."""
    value, axes = _get_item(result, name)
    if isinstance(value, dict):
        names, columns = zip(*list_table_columns(value, axes[0] if axes else None), strict=True)
        yield list(names)
        yield from map(list, zip(*map(to_cells, columns), strict=True))
    elif not isinstance(value, list) and value.ndim == 2:
        row_labels, column_labels = list_index_cells(value.shape, axes)
        yield ["", *column_labels]
        yield from ([label, *to_cells(row)] for label, row in zip(row_labels, value, strict=True))
    elif not isinstance(value, list) and value.ndim == 1 and (not axes or (axes[0] and holds_labels(value, axes[0]))):
        yield [name]
        yield from ([cell] for cell in to_cells(value))
    else:
        rank = count_axes(value) if isinstance(value, list) else value.ndim
        yield [*([""] if rank == 1 else (f"index_{axis}" for axis in range(rank))), name]
        yield from ([*index, cell] for index, cell in iterate_element_rows(value, axes))


def build_wide_frame(result: Result, name: str) -> Any:
    """Return `name` as a pandas frame, whose index and columns are its labels."""
    pandas, (value, axes) = import_optional("pandas", "notebook"), _get_item(result, name)

    def build_index(axis: Axis | None) -> Any:
        return None if axis is None else pandas.Index(axis.to_array())

    if isinstance(value, dict):
        has_label_column = len(list_table_columns(value, axes[0] if axes else None)) == len(value)
        frame = pandas.DataFrame(value, index=None if has_label_column else build_index(axes[0]))
    elif isinstance(value, list) or value.ndim > 2:
        header, *rows = generate_wide_rows(result, name)
        frame = pandas.DataFrame(rows, columns=header)
    elif value.ndim == 2:
        frame = pandas.DataFrame(value, *map(build_index, axes), copy=True)
    else:
        frame = pandas.DataFrame({name: np.atleast_1d(value)}, index=build_index(axes[0] if axes else None))
    frame.attrs.update(status=result.status, objective=result.objective)
    return frame

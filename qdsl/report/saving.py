"""Saving a result as JSON, CSV or a workbook."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl.data import format_csv, write_atomically
from qdsl.data.workbook_writer import format_workbook
from qdsl.errors import UsageError
from qdsl.report.long_format import generate_tidy_rows, to_cells
from qdsl.report.wide_format import generate_wide_rows

if TYPE_CHECKING:
    from qdsl import Result

RESULT_SUFFIXES, TABLE_SUFFIXES = (".json", ".csv", ".xlsx"), (".csv", ".xlsx")

type _Sheet = tuple[str, Iterable[Iterable[Any]]]


def save_result(result: Result, path: Path, name: str | None) -> None:
    """Write `result`, or only its output or variable `name`, in the format that the suffix of `path` names."""
    suffix, suffixes = path.suffix.lower(), RESULT_SUFFIXES if name is None else TABLE_SUFFIXES
    if suffix not in suffixes:
        raise UsageError(f"cannot infer a format from the name {path}", hint=f"end it with {' or '.join(suffixes)}")
    content: str | bytes
    if suffix == ".json":
        content = json.dumps(result.to_dict(), allow_nan=False) + "\n"
    elif suffix == ".xlsx":
        content = format_workbook(_list_sheets(result) if name is None else [(name, generate_wide_rows(result, name))])
    else:
        content = format_spreadsheet_csv(_add_status(result) if name is None else generate_wide_rows(result, name))
    write_atomically(path, content)


def format_spreadsheet_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = format_csv(rows, labels=True)
    # Without a byte-order mark, Excel reads UTF-8 as a Windows code page.
    return text if text.isascii() else "\ufeff" + text


def _add_status(result: Result) -> Iterator[tuple[Any, ...]]:
    """Yield the tidy rows with the status in each, since the file may be read without the run's output."""
    rows = generate_tidy_rows(result)
    yield (*next(rows), "status")
    yield from ((*row, result.status) for row in rows)


def _list_sheets(result: Result) -> list[_Sheet]:
    """Return a sheet for each array and table, outputs first, and a summary that holds the scalars."""
    summary: list[tuple[Any, ...]] = [("name", "value"), ("status", result.status), ("objective", result.objective)]
    sheets: list[_Sheet] = []
    variables = {name: value for name, value in result.values.items() if name not in result.outputs}
    for name, value in (result.outputs | variables).items():
        if isinstance(value, dict | list) or (value is not None and np.ndim(value)):
            sheets.append((name, generate_wide_rows(result, name)))
        else:
            summary.append((name, *to_cells(value)))
    summary += [*result.terms.items(), *(("note", note) for note in result.notes)]
    if fit := result.fit:
        summary += [*fit.measures.items(), ("errors", fit.errors), ("intervals", fit.interval_method)]
        summary += [("note", note) for note in fit.notes if note not in result.notes]
        header, *rows = generate_tidy_rows(result)
        sheets.append(
            ("estimates", [header, *(row for row in rows if row[0] in fit.std_errors | fit.output_std_errors)])
        )
    if not result.violations and result.answered:
        return [*sheets, ("summary", summary)]
    # The sheets that open first must say that these values are not a solution.
    violations = [(item.label, ", ".join(map(str, item.index)), item.amount, item.line) for item in result.violations]
    return [("summary", summary), ("violations", [("constraint", "at", "violation", "line"), *violations]), *sheets]

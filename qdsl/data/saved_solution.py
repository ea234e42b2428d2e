"""Reading the variables' values from a solution that was saved as JSON or as tidy CSV."""

import csv
import io
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qdsl.data.writers import unescape_cell
from qdsl.errors import UsageError
from qdsl.limits import Limits

_DELIMITERS = ",;\t"

type Labels = list[list[str] | None]


@dataclass(frozen=True)
class LabeledValue:
    """An array or nested lists, with the labels of each axis that has any."""

    value: Any
    labels: Labels


@dataclass(frozen=True)
class ElementRows:
    """Some elements of one variable. An index is a label or a position; an empty cell is None."""

    indices: list[list[str]] = field(default_factory=list)
    cells: list[str | None] = field(default_factory=list)


def read_saved_solution(path: str | os.PathLike[str], limits: Limits) -> dict[str, Any]:
    """Return each variable's value in the file at `path`, as a `LabeledValue`, `ElementRows` or plain JSON."""
    name, suffix = os.fspath(path), Path(path).suffix.lower()
    if suffix not in (".json", ".csv"):
        raise UsageError(f"cannot read a solution from {name}", hint="save it with `-o` as .json or .csv")
    try:
        with open(path, "rb") as file:
            limits.check("file_size", os.fstat(file.fileno()).st_size, "this solution file has {} bytes")
            text = file.read(limits.file_size).decode("utf-8-sig")
        return _parse_json(text) if suffix == ".json" else _parse_csv(text)
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"cannot read {name}: it is not UTF-8 text") from None
    except (ValueError, csv.Error, RecursionError) as error:
        raise UsageError(f"cannot read a solution from {name}: {error}") from None


def attach_labels(values: dict[str, Any], labels: dict[str, Labels]) -> dict[str, Any]:
    return {name: LabeledValue(value, labels[name]) if name in labels else value for name, value in values.items()}


def _parse_json(text: str) -> dict[str, Any]:
    """Accept a saved result, or an object keyed by variable name."""
    document = json.loads(text)
    if not isinstance(document, dict):
        raise ValueError("expected a JSON object")
    if not ("status" in document and isinstance(document.get("values"), dict)):
        return document
    labels = document.get("labels", {})
    if not (isinstance(labels, dict) and all(map(_is_labels, labels.values()))):
        raise ValueError("`labels` must have a list of strings, or null, for each axis")
    return attach_labels(document["values"], labels)


def _is_labels(axes: object) -> bool:
    return isinstance(axes, list) and all(
        axis is None or (isinstance(axis, list) and all(isinstance(label, str) for label in axis)) for axis in axes
    )


def _parse_csv(text: str) -> dict[str, Any]:
    delimiter = max(_DELIMITERS, key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    records = filter(any, ([cell.strip() for cell in row] for row in reader))
    header = [name.lower() for name in next(records, [])]
    if not {"name", "value"} <= set(header) or len(set(header)) < len(header):
        raise ValueError("its first line must have the columns name, index_0, index_1, ..., value, each once")
    index_names = sorted((name for name in header if re.fullmatch(r"index_\d+", name)), key=lambda name: int(name[6:]))
    variables: dict[str, ElementRows] = {}
    for row in records:
        if len(row) != len(header):
            raise ValueError(f"line {reader.line_num} has {len(row)} cells, and the header has {len(header)}")
        cells = {name: unescape_cell(cell) for name, cell in zip(header, row, strict=True)}
        if cells.get("role") != "output":
            rows = variables.setdefault(cells["name"], ElementRows())
            rows.indices.append([cells[name] for name in index_names])
            rows.cells.append(cells["value"] or None)
    return variables

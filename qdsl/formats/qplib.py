"""The QPLIB format (Furini and others, 2019): a fixed sequence of sections, some omitted by the problem type."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.errors import DataError, Source, Span
from qdsl.formats.quadratic_program import QuadraticProgram, read_text_source
from qdsl.limits import Limits
from qdsl.problem import Polynomials, Terms

_KINDS = np.array(["real", "integer", "binary"])
_UNIFORM_KINDS = {"C": 0, "I": 1, "B": 2}


class _LineReader:
    """Reads the leading fields of each line that is not blank or a comment. The rest of a line is a comment too."""

    def __init__(self, source: Source) -> None:
        self.source, self._lines = source, re.finditer(r"(?m)^[ \t]*([^\s#!%].*)", source.text)

    def read_line[Value](self, description: str, convert: Callable[[list[str]], Value]) -> Value:
        if not (line := next(self._lines, None)):
            raise DataError(f"{self.source.name} ends where {description} is expected")
        try:
            return convert(line[1].split())
        except ValueError, IndexError:
            raise DataError(f"expected {description}", Span(self.source, *line.span(1))) from None

    def read_word(self, description: str, pattern: str) -> str:
        return self.read_line(description, lambda fields: re.findall(f"(?i)^(?:{pattern})$", fields[0])[0].upper())

    def read_number(self, description: str) -> float:
        return self.read_line(description, lambda fields: _parse_number(fields[0]))

    def read_count(self, description: str) -> int:
        return int(self.read_word(f"the number of {description}", r"[0-9]{1,18}"))

    def read_entries[Value](
        self, description: str, sizes: tuple[int, ...], convert: Callable[[str], Value]
    ) -> tuple[Ints, list[Value]]:
        """Read a count, then that many lines of one-based indices up to `sizes` and a value."""

        def convert_entry(fields: list[str]) -> tuple[list[int], Value]:
            indices = [range(1, size + 1).index(int(field)) for size, field in zip(sizes, fields, strict=False)]
            return indices, convert(fields[len(sizes)])

        expected = f"an entry of the {description}: indices up to {' and '.join(map(str, sizes))}, and a value"
        entries = [self.read_line(expected, convert_entry) for _ in range(self.read_count(description))]
        indices = np.array([indices for indices, _ in entries], np.int64).reshape(len(entries), len(sizes))
        return indices, [value for _, value in entries]

    def read_vector(self, description: str, size: int) -> Floats:
        vector = np.full(size, self.read_number(f"the default of the {description}"))
        indices, values = self.read_entries(description, (size,), _parse_number)
        vector[indices[:, 0]] = values
        return vector

    def read_terms(self, description: str, row_count: int | None, size: int, degree: int) -> Terms:
        """Read terms of the objective or, with a `row_count`, of the constraints. A quadratic term counts half."""
        sizes = (*([] if row_count is None else [row_count]), *[size] * degree)
        indices, values = self.read_entries(description, sizes, _parse_number)
        rows = None if row_count is None else indices[:, 0]
        return Terms.from_columns(rows, list(indices.T[-degree:]), np.array(values, float) / degree)

    def read_names(self, description: str, prefix: str, size: int) -> list[str]:
        indices, names = self.read_entries(description, (size,), str)
        specified = dict(zip(indices[:, 0].tolist(), names, strict=True))
        return [specified.get(index, f"{prefix}{index + 1}") for index in range(size)]


def _parse_number(text: str) -> float:
    return float(text.upper().replace("D", "E"))


def read_program(path: Path, limits: Limits) -> QuadraticProgram:
    reader = _LineReader(read_text_source(path))
    reader.read_line("the problem's name", str)
    objective_type, variable_type, row_type = list(reader.read_word("a type such as QBL", "[LDCQ][CBMIG][NBLDCQ]"))
    is_maximization = reader.read_word("`minimize` or `maximize`", "minimi[sz]e|maximi[sz]e").startswith("MAX")
    size, has_rows = reader.read_count("variables"), row_type not in "NB"
    row_count = reader.read_count("constraints") if has_rows else 0
    limits.check("variables", max(size, row_count), f"{path} has {{}} variables or constraints")

    objective = [reader.read_terms("quadratic objective terms", None, size, 2)] if objective_type != "L" else []
    cost = reader.read_vector("linear objective coefficients", size)
    objective.append(Terms.from_columns(None, [np.flatnonzero(cost)], cost[cost != 0]))
    constant = reader.read_number("the objective's constant")
    entries = [reader.read_terms("quadratic constraint terms", row_count, size, 2)] if row_type in "DCQ" else []
    entries += [reader.read_terms("linear constraint terms", row_count, size, 1)] if has_rows else []
    infinity = reader.read_number("the value for infinity")

    def read_bounds(description: str, count: int) -> list[Floats]:
        sides = [reader.read_vector(f"{side} bounds of the {description}", count) for side in ("lower", "upper")]
        return [np.where(np.abs(side) >= infinity, np.copysign(np.inf, side), side) for side in sides]

    row_lower, row_upper = read_bounds("constraints", row_count) if has_rows else np.zeros((2, 0))
    lower, upper = read_bounds("variables", size) if variable_type != "B" else (np.zeros(size), np.ones(size))
    if variable_type in _UNIFORM_KINDS:
        codes = np.full(size, _UNIFORM_KINDS[variable_type])
    elif not np.isin(codes := reader.read_vector("variable types", size), range(len(_KINDS))).all():
        raise DataError(f"{path} has a variable type other than 0, 1 and 2")
    kinds = _KINDS[codes.astype(np.int64)]
    reader.read_vector("starting values", size)
    if has_rows:
        reader.read_vector("starting duals of the constraints", row_count)
    reader.read_vector("starting duals of the bounds", size)
    names = reader.read_names("variable names", "x", size)
    return QuadraticProgram(
        reader.source,
        names,
        kinds,
        np.where(kinds == "binary", np.maximum(lower, 0), lower),
        np.where(kinds == "binary", np.minimum(upper, 1), upper),
        Polynomials.from_blocks(np.array([constant]), objective),
        is_maximization,
        Polynomials.from_blocks(np.zeros(row_count), entries),
        row_lower,
        row_upper,
        reader.read_names("constraint names", "c", row_count) if has_rows else [],
        [0] * row_count,
    )

"""What every reader returns: named scalar variables, a quadratic objective and quadratic rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qdsl._utils.arrays import Array, Floats
from qdsl.errors import Source
from qdsl.problem import Polynomials

MPS_KEYWORD_PATTERN = "NAME|OBJSENSE|QSECTION|QCMATRIX|CSECTION"
"""HiGHS starts a section at a line that begins with one of these, in any case, even if it is a column's name."""


@dataclass(frozen=True)
class SoftRow:
    """A row that may be violated, at `weight` times its violation or the square of it."""

    row: int
    weight: float
    is_squared: bool


@dataclass(frozen=True, eq=False)
class QuadraticProgram:
    source: Source
    names: Sequence[str]
    kinds: Array
    """For each variable: "binary", "spin", "integer" or "real"."""
    lower: Floats
    upper: Floats
    objective: Polynomials
    is_maximization: bool
    rows: Polynomials
    row_lower: Floats
    row_upper: Floats
    row_names: Sequence[str]
    row_offsets: Sequence[int]
    """Where each row is declared in the text of `source`."""
    soft_rows: Sequence[SoftRow] = ()


def read_text_source(path: Path) -> Source:
    return Source(str(path), path.read_text("utf-8-sig", errors="replace"))

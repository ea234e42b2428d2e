"""Models in other tools' formats: MPS, LP, QPLIB and dimod's."""

import importlib
from pathlib import Path
from typing import TYPE_CHECKING

from qdsl.errors import UsageError
from qdsl.limits import Limits

if TYPE_CHECKING:
    from qdsl.formats.quadratic_program import QuadraticProgram

_READER_MODULES = {".mps": "highs_files", ".lp": "highs_files", ".qplib": "qplib", ".bqm": "dimod_models"}
"""Each has `read_program(path, limits)`."""


def is_foreign_file(path: Path | str) -> bool:
    return Path(path).suffix.lower() in _READER_MODULES


def read_foreign_file(path: Path, limits: Limits) -> QuadraticProgram:
    """Read `path` in the format that its suffix names."""
    try:
        limits.check("file_size", path.stat().st_size, f"{path} has {{}} bytes")
        return importlib.import_module(f"{__name__}.{_READER_MODULES[path.suffix.lower()]}").read_program(path, limits)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None

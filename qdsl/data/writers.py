"""Atomic file output, and CSV that is safe to open in a spreadsheet."""

import contextlib
import csv
import io
import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path

from qdsl.errors import UsageError

_FORMULA_PREFIXES = ("=", "+", "-", "@")
_NUMBER_OR_DATE = r"(?i) *(?:[$(.]?\d[\d.,:/ -]*(?:e[+-]?\d+|[%)])?|true|false)"


def write_atomically(path: Path | str, data: bytes | str) -> None:
    """Replace the file at `path` with `data`, or leave it unchanged on failure. Text is written as UTF-8."""
    try:
        content = data.encode() if isinstance(data, str) else data
        target = Path(path)
        if target.exists() and not target.is_file():
            # A pipe or a device such as /dev/stdout must be written to, never replaced.
            target.write_bytes(content)
        else:
            _replace_file(target.resolve(), content)
    except (OSError, ValueError, RuntimeError) as error:
        hint = "create its directory first" if isinstance(error, FileNotFoundError) else None
        raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', None) or error}", hint=hint) from error


def _replace_file(target: Path, content: bytes) -> None:
    temporary = target.with_name(f".{os.urandom(8).hex()}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                # Renaming would bypass a read-only mode, so check that the file can be opened for writing.
                target.open("ab").close()
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def format_csv(rows: Iterable[Iterable[object]], labels: bool = False) -> str:
    """Format `rows` as CSV. A string that a spreadsheet would evaluate as a formula gets a leading apostrophe.

    With `labels`, so does a string that it would convert to a number or a date, such as 007 or 1-2.
    """
    text = io.StringIO()
    csv.writer(text).writerows((_escape_cell(cell, labels) for cell in row) for row in rows)
    return text.getvalue()


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `format_csv` puts before some labels."""
    return cell[1:] if cell.startswith("'") and _escape_cell(cell[1:], labels=True) == cell else cell


def _escape_cell(cell: object, labels: bool) -> object:
    if not isinstance(cell, str):
        return cell
    is_formula = cell.lstrip().startswith(_FORMULA_PREFIXES) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if is_formula or (labels and re.fullmatch(_NUMBER_OR_DATE, cell)) else cell

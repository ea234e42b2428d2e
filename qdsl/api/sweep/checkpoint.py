"""A sweep's checkpoint: a CSV file whose rows are synced as their runs end. A truncated last row is discarded."""

import codecs
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import filelock

from qdsl.data import format_csv
from qdsl.errors import UsageError

_KEY_PATTERN = re.compile(rb',"?([0-9a-f]{12}(?:-[0-9a-f]{12}){3})"?')
_HEADER_ONLY_PATTERN = re.compile(rb"[^\n]*seed,status,objective,[^\n]*,key\r\n")
_LOCKED_FILES: weakref.WeakSet[BinaryIO] = weakref.WeakSet()


def _close_locked_files() -> None:
    """Close the checkpoints in a forked worker, which would otherwise keep their locks if the sweep were killed."""
    for file in _LOCKED_FILES:
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_locked_files)


@dataclass(frozen=True)
class Checkpoint:
    file: BinaryIO
    columns: Sequence[str]
    keys: list[list[str]]
    """The digests in the `key` column of each existing row."""

    def append_row(self, cells: Sequence[object], key: Sequence[str]) -> None:
        with _translate_write_errors(self.file.name):
            self.file.write(format_csv([[*cells, "-".join(key)]]).encode(errors="replace"))
            self.file.flush()
            os.fsync(self.file.fileno())


@contextmanager
def open_checkpoint(path: Path, headers: Sequence[Sequence[str]]) -> Iterator[Checkpoint]:
    """Open and lock `path`: a new file, which gets the first of `headers`, or an earlier sweep's with any of them.

    Other files are not modified.
    """
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file, which a sweep must be able to reread")
    with ExitStack() as stack:
        with _translate_write_errors(path):
            file = stack.enter_context(path.open("a+b"))
            _LOCKED_FILES.add(file)
            if not filelock.lock_descriptor(file.fileno(), blocking=False):
                raise UsageError(f"another sweep is writing {path}", hint="wait for it, or name another file")
            checkpoint = _recover_checkpoint(file, headers)
        if not file.seek(0, os.SEEK_END):
            checkpoint.append_row(checkpoint.columns, ["key"])
        yield checkpoint


@contextmanager
def _translate_write_errors(path: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error


def _recover_checkpoint(file: BinaryIO, headers: Sequence[Sequence[str]]) -> Checkpoint:
    """Read the keys of the complete rows of `file`, and leave it ready to append to, or empty if it has no rows."""
    file.seek(0)
    content = file.read()
    is_partial_header = any(format_csv([[*header, "key"]]).encode().startswith(content) for header in headers)
    if is_partial_header or _HEADER_ONLY_PATTERN.fullmatch(content):
        file.truncate(0)
        return Checkpoint(file, headers[0], [])
    first_line, *rows = content.removeprefix(codecs.BOM_UTF8).splitlines() or [b""]
    first_line = first_line.replace(b'"', b"")  # a spreadsheet may have saved it with quotes
    columns = next((header for header in headers if first_line == ",".join([*header, "key"]).encode()), None)
    if columns is None:
        raise UsageError(
            f"{file.name} has different columns from this sweep", hint="name a new file, or remove that one"
        )
    keys = [_KEY_PATTERN.fullmatch(row, max(0, row.rfind(b","))) for row in rows]
    if content.endswith(b"\r"):
        file.write(b"\n")
    elif not content.endswith(b"\n"):
        if keys and not keys[-1]:
            file.truncate(len(content) - len(rows[-1]))
        else:
            file.write(b"\r\n")
    return Checkpoint(file, columns, [key[1].decode().split("-") for key in keys if key])

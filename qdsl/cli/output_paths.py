"""Validation of a command's output paths, before any work is done."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from qdsl.errors import UsageError

if TYPE_CHECKING:
    from qdsl import Model


def check_output_path(path: str, model: Model, suffixes: Collection[str]) -> None:
    """Reject a `path` that is not writable, that `model` reads, or that has none of the `suffixes`."""
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise UsageError(f"cannot write {path}: it is a directory")
    if Path(path).suffix.lower() not in suffixes:
        raise UsageError(f"cannot infer a format from the name {path}", hint=f"end it with {' or '.join(suffixes)}")
    if target.exists():
        for input_path in (model.program.source.name, *model.program.files.values()):
            if os.path.exists(input_path) and target.samefile(input_path):
                raise UsageError(f"will not write {path}: it is one of this model's inputs", hint="choose another name")
    elif not target.parent.is_dir():
        raise UsageError(
            f"cannot write {path}: there is no directory {Path(path).parent}", hint="create the directory first"
        )
    # A file is replaced by renaming, which needs a writable directory; a pipe or a device is written in place.
    required_paths = [target, target.parent] if target.is_file() else [target if target.exists() else target.parent]
    if not all(os.access(required_path, os.W_OK) for required_path in required_paths):
        raise UsageError(f"cannot write {path}: permission denied")

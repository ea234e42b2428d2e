"""Resolution of the data paths in a model."""

import os
import re
from pathlib import Path

from qdsl.errors import DataError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def resolve_data_path(name: str, base: Path | None, confined: bool) -> Path:
    """Resolve `name` against `base` to a regular file. If `confined`, it must be under `base`."""
    if _URL.match(name):
        raise DataError(f"{name} is a URL, and a model reads only local files", hint="download it and pass its path")
    # Windows treats a path with two leading slashes as a share on another machine.
    normalized = name.replace("\\", "/")
    if normalized.startswith("//") and os.name == "nt" and confined:
        raise _build_confinement_error(name)
    if confined and base is None:
        hint = "pass `base_dir` to `parse`, or pass the data through `params`"
        raise DataError(f"cannot read {name}: this model has no directory to read from", hint=hint)
    try:
        directory = (base or Path()).resolve()
        path = (directory / (normalized if confined else os.path.expanduser(normalized))).resolve()
        # Check this first, so that no message reveals what exists outside the directory.
        if confined and not path.is_relative_to(directory):
            raise _build_confinement_error(name)
        if not path.exists():
            raise DataError(f"there is no file {name}", hint=_suggest_file_names(path, directory))
        if not path.is_file():
            raise DataError(f"{name or '.'} is {'a directory' if path.is_dir() else 'a pipe or a device'}, not a file")
    except (OSError, ValueError, RuntimeError) as error:
        raise DataError(f"cannot read {name!r}: {getattr(error, 'strerror', None) or error}") from error
    return path


def _build_confinement_error(name: str) -> DataError:
    return DataError(f"{name} is outside the directory that this model may read", hint="move the file under `base_dir`")


def _suggest_file_names(path: Path, directory: Path) -> str:
    import difflib

    names = {name.casefold(): name for name in os.listdir(path.parent)} if path.parent.is_dir() else {}
    if matches := difflib.get_close_matches(path.name.casefold(), names, n=3, cutoff=0.75):
        return f"did you mean {' or '.join(names[name] for name in matches)}?"
    return f"relative paths start at {directory}"

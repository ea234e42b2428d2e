"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from qdsl.errors import UsageError


def import_optional(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise `UsageError` with the command that installs qdsl's `extra`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"this needs `{module.partition('.')[0]}`, which comes with qdsl's `{extra}` extra",
            hint=f'in qdsl\'s source directory, run: pip install ".[{extra}]"',
        ) from error

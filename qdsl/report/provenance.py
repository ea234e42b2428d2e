"""The provenance of a run, for reproducing it: settings, versions, and a digest of each input."""

import hashlib
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

import qdsl
from qdsl._utils.text import truncate_text
from qdsl.report.digests import compute_file_digest, compute_value_digest
from qdsl.report.tables import TextTable
from qdsl.syntax import read_source

if TYPE_CHECKING:
    from qdsl import Model, Result

_LIBRARIES = ("qdsl", "numpy", "scipy", "numba", "sympy", "dimod", "dwave-samplers", "dwave-system", "minorminer")
_MAX_TEXT_WIDTH = 80


def build_provenance_tables(result: Result) -> Iterator[TextTable]:
    settings = {"backend": result.backend, "seed": result.seed} | result.settings
    if result.model.seed != result.seed:
        settings["seed of random()"] = result.model.seed
    default_limits = vars(qdsl.Limits())
    settings |= {
        f"limit on {name}": limit for name, limit in vars(result.model.limits).items() if limit != default_limits[name]
    }
    settings |= {f"seconds, {stage}": f"{seconds:.3f}" for stage, seconds in result.seconds.items()}
    yield TextTable(
        "Settings", (), [(name, str(value)) for name, value in settings.items() if value is not None], (0, 1)
    )
    yield TextTable("Versions", (), [("Python", platform.python_version()), *_list_versions()], (0, 1))
    yield TextTable("Inputs", ("input", "", "SHA-256"), list(_list_inputs(result.model)), (0, 1, 2))


def describe_param(param: Any) -> str:
    """Summarise the value `param` in a short string."""
    if isinstance(param, qdsl.Formula):
        return truncate_text(param.text, _MAX_TEXT_WIDTH)
    if isinstance(param, str):
        return f'"{truncate_text(param, _MAX_TEXT_WIDTH)}"'
    if isinstance(param, int | float | np.number):
        return str(param)
    size = " x ".join(f"{length:,}" for length in param.shape) if hasattr(param, "shape") else None
    size = size or (f"{len(param):,}" if hasattr(param, "__len__") else None)
    return type(param).__name__ + (f" of {size}" if size else "")


def _list_versions() -> Iterator[tuple[str, str]]:
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            yield library, metadata.version(library)


def _list_inputs(model: Model) -> Iterator[tuple[str, str, str]]:
    yield "model", model.source.name, _compute_model_digest(model)
    for name, path in model.program.files.items():
        yield "data", name, compute_file_digest(path)
    for name, value in model.params.items():
        yield "param", f"{name} = {describe_param(value)}", compute_value_digest(value)


def _compute_model_digest(model: Model) -> str:
    """Return the digest of the file of `model` if that file is unchanged, and otherwise that of its source text."""
    with suppress(qdsl.QdslError):
        name = model.source.name
        if not model.confined and os.path.isfile(name) and read_source(name, model.limits) == model.source:
            return compute_file_digest(name)
    return hashlib.sha256(model.source.text.encode(errors="replace")).hexdigest()

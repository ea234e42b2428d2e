"""Loading a model from a command's arguments."""

import os
from pathlib import Path

import qdsl
from qdsl.cli import streams
from qdsl.cli.progress import ProgressLine
from qdsl.errors import Source
from qdsl.limits import Limits


def resolve_model_path(file: str) -> str:
    """Return `file`, or an example's path if `file` is that example's name and no such file exists."""
    if os.path.isfile(file) or not file.isidentifier():
        return file
    from qdsl.cli.examples import list_example_paths

    return str(list_example_paths().get(file, file))


def build_formulas(params: dict[str, str]) -> dict[str, qdsl.Formula]:
    """Return each expression of `params` as a `Formula` that resolves paths from the working directory."""
    return {name: qdsl.Formula(text, Path()) for name, text in params.items()}


def list_declared_params(source: Source, limits: Limits) -> list[str]:
    """Return the param names of `source` without binding it, so that none needs a value."""
    from qdsl.syntax import ast, parse_program

    return [statement.name.name for statement in parse_program(source, limits) if isinstance(statement, ast.Param)]


def load_model(file: str, params: dict[str, str], seed: int | None, limits: Limits, /, **values: object) -> qdsl.Model:
    """Load `file` with `params` and print its warnings. `values` are further params, already evaluated."""
    with ProgressLine("reading the model"):
        model = qdsl.load(resolve_model_path(file), params=build_formulas(params) | values, seed=seed, limits=limits)
    for warning in model.warnings:
        streams.print_error(str(warning))
    return model

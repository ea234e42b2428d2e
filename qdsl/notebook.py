"""`%load_ext qdsl`, and the `%%qst` cell magic."""

import shlex
import signal
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click

import qdsl
from qdsl._utils.validation import drop_none_values
from qdsl.cli import options, streams
from qdsl.cli.loading import build_formulas, list_declared_params
from qdsl.cli.progress import catch_interrupt
from qdsl.errors import QdslError, Source, UsageError
from qdsl.limits import Limits
from qdsl.report.escaping import escape_controls

_CELL_SOURCE_NAME = "<cell>"


def load_ipython_extension(ipython: Any) -> None:
    from IPython.core.magic import needs_local_scope, no_var_expand

    @no_var_expand  # or `{x}` and `$x` in a param's text would run as Python
    @needs_local_scope
    def qst(line: str, cell: str, local_ns: dict[str, Any]) -> object:
        try:
            return _run_cell(line, cell, local_ns)
        except QdslError as error:
            lines = escape_controls(str(error)).splitlines()
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]  # IPython shows these instead
            raise

    qst.__doc__ = _magic.get_help(click.Context(_magic, info_name="%%qst"))
    ipython.register_magic_function(qst, "cell")


def _run_cell(line: str, cell: str, namespace: dict[str, Any]) -> object:
    try:
        context = _magic.make_context("%%qst", shlex.split(line))
    except click.exceptions.Exit:  # `--help` was passed, and the help has been printed
        return None
    except (click.ClickException, ValueError) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        raise UsageError(message, hint="`%%qst?` lists the options") from None
    return _evaluate_cell(cell, namespace, **context.params)


@click.argument("name", required=False)
@click.option("--no-solve", is_flag=True, help="Return the model instead of its result.")
@options.binding_options
@options.solve_options
def _evaluate_cell(
    cell: str,
    namespace: dict[str, Any],
    name: str | None,
    no_solve: bool,
    params: dict[str, str],
    seed: int | None,
    limits: Limits,
    **settings: Any,
) -> object:
    """Solve the model in this cell, show the result, and store it in the variable NAME.

    A param takes the value of the notebook's variable with its name, if there is one and -p does not set it.
    """
    if name is not None and not name.isidentifier():
        raise UsageError(f"NAME must be a Python identifier, not {name!r}")
    declared = list_declared_params(Source(_CELL_SOURCE_NAME, cell), limits)
    notebook_params = {param: namespace[param] for param in declared if param in namespace and param not in params}
    if notebook_params:  # reported, since a stale variable would otherwise override a default silently
        streams.print_output(f"params from the notebook: {', '.join(notebook_params)}")
    model = qdsl.parse(
        cell,
        notebook_params | build_formulas(params),
        base_dir=Path(),
        seed=seed,
        limits=limits,
        name=_CELL_SOURCE_NAME,
    )
    model_or_result = model if no_solve else _solve_model(model, drop_none_values(settings))
    if name is not None:
        namespace[name] = model_or_result
    return model_or_result


_magic = click.command()(_evaluate_cell)


def _solve_model(model: qdsl.Model, settings: dict[str, Any]) -> qdsl.Result:
    for warning in model.warnings:
        streams.print_error(str(warning))
    # Only the main thread may handle signals. A second interrupt stops the cell, and must leave the kernel alive.
    is_main_thread = threading.current_thread() is threading.main_thread()
    with (
        catch_interrupt(streams.print_error, signal.default_int_handler)
        if is_main_thread
        else nullcontext() as interrupted
    ):
        return model.solve(seed=model.seed, interrupted=interrupted, announce=streams.print_error, **settings)

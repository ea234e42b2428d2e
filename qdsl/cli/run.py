"""`qdsl run`."""

import operator
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from qdsl._utils.optional_imports import import_optional
from qdsl._utils.validation import drop_none_values
from qdsl.cli import streams
from qdsl.cli.app import report_error
from qdsl.cli.cluster import cluster_option, open_executor
from qdsl.cli.loading import load_model
from qdsl.cli.options import json_option, model_options, solve_options
from qdsl.cli.output_paths import check_output_path
from qdsl.cli.progress import ProgressLine, catch_interrupt
from qdsl.errors import BackendError, QdslError, UsageError
from qdsl.limits import Limits

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from qdsl import Model, Result

_MIN_TIME_LIMIT_SECONDS = 0.001
_EXIT_RESERVE_SECONDS = 0.04
"""Reserved from a time limit for printing and for Python's exit."""


@click.command("run")
@model_options
@json_option
@click.option(
    "-o", "--output", metavar="OUT", help="Save the solution as .json, tidy .csv, or .xlsx with a sheet each."
)
@click.option(
    "--table", "tables", metavar="NAME=OUT", multiple=True, help="Save one output or variable as a .csv or .xlsx table."
)
@click.option("--report", metavar="OUT.html", help="Save a self-contained page about the run.")
@cluster_option
@solve_options
@click.pass_obj
def command(
    started: float,
    file: str,
    params: dict[str, str],
    seed: int | None,
    limits: Limits,
    as_json: bool,
    output: str | None,
    tables: tuple[str, ...],
    report: str | None,
    cluster: str | None,
    **settings: Any,
) -> int:
    """Solve a model and print the solution. FILE may also be the name of an example."""
    model = load_model(file, params, seed, limits)
    targets = [*([] if output is None else [(None, output)]), *map(_split_table_option, tables)]
    _check_output_paths(model, targets, report)
    for _, path in targets if settings["fixed"] and Path(settings["fixed"]).exists() else ():
        if Path(path).exists() and Path(path).samefile(settings["fixed"]):
            raise UsageError(f"will not write {path}: it is the file of `--fix`", hint="choose another name")
    writers: list[Callable[[Result], None]] = [_print_json if as_json else _print_result]
    writers += [operator.methodcaller("save", path, name) for name, path in targets]
    if report is not None:
        writers.append(lambda result: result.report(report))
    try:
        with open_executor(cluster) as executor:
            result = _solve_model(model, drop_none_values(settings), started, executor)
    except BackendError as error:
        if error.partial is not None:
            _write_outputs(cast("Result", error.partial), writers)
        raise
    return _write_outputs(result, writers) or int(not result.answered)


def _split_table_option(text: str) -> tuple[str | None, str]:
    name, separator, path = text.partition("=")
    if not (name and separator and path):
        raise UsageError(f"`--table` needs NAME=OUT, not {text!r}", hint="for example `--table plan=plan.csv`")
    return name, path


def _check_output_paths(model: Model, targets: list[tuple[str | None, str]], report: str | None) -> None:
    """Check each of `targets`, the name of a table or None for the whole result with its path, and `report`."""
    for index, (name, path) in enumerate(targets):
        from qdsl.report.saving import RESULT_SUFFIXES, TABLE_SUFFIXES
        from qdsl.report.wide_format import check_name

        check_output_path(path, model, RESULT_SUFFIXES if name is None else TABLE_SUFFIXES)
        if name is not None:
            check_name(
                name, [item.name for item in model.program.outputs] + [item.name for item in model.program.variables]
            )
        if Path(path).resolve() in (Path(other).resolve() for _, other in targets[:index]):
            raise UsageError(f"{path} would be written twice", hint="`-o OUT.xlsx` saves every table in one workbook")
        if Path(path).suffix.lower() == ".xlsx":
            import_optional("xlsxwriter", "excel")
    if report is not None:
        check_output_path(report, model, (".html", ".htm"))
        import_optional("matplotlib", "report")


def _solve_model(model: Model, settings: dict[str, Any], started: float, executor: Executor | None) -> Result:
    remaining = {}
    if "time_limit" in settings:
        deadline = started + settings["time_limit"] - _EXIT_RESERVE_SECONDS
        remaining["time_limit"] = max(deadline - time.monotonic(), _MIN_TIME_LIMIT_SECONDS)
    with ProgressLine("solving") as progress, catch_interrupt(progress.announce) as interrupted:
        callbacks = {"interrupted": interrupted, "progress": progress.update, "announce": progress.announce}
        result = model.solve(seed=model.seed, executor=executor, **callbacks, **(settings | remaining))
    if interrupted():
        result.notes.append("interrupted: this is the best solution so far, and the seed alone will not reproduce it")
    result.settings |= settings  # restores the time limit that the user specified
    return result


def _write_outputs(result: Result, writers: list[Callable[[Result], None]]) -> int:
    """Call all `writers` with `result`, even after one fails, and return the exit status of any failure."""
    status = 0
    for write_result in writers:
        try:
            write_result(result)
        except (QdslError, OSError, MemoryError) as error:
            status = report_error(error)
    return status


def _print_json(result: Result) -> None:
    streams.print_json(result.to_dict())


def _print_result(result: Result) -> None:
    from qdsl.cli.terminal import TerminalBuffer
    from qdsl.report import result_tables

    terminal = TerminalBuffer()
    terminal.add_line(
        (result.status, "bold green" if result.answered else "bold red"),
        (f": {result_tables.format_headline(result)}", ""),
    )
    terminal.add_blocks(result_tables.build_iteration_tables(result, terminal.width))
    terminal.add_blocks(result_tables.build_solution_blocks(result, terminal.width))
    terminal.add_blocks(result_tables.build_violation_tables(result))
    terminal.add_blocks(result_tables.build_device_tables(result))
    terminal.add_notes(result.notes)
    terminal.add_line()
    terminal.add_line((result_tables.format_run_summary(result), "dim"))
    terminal.flush()

"""`qdsl sweep`."""

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import click

from qdsl._utils.validation import drop_none_values, get_core_count
from qdsl.cli import streams
from qdsl.cli.app import report_error
from qdsl.cli.cluster import cluster_option, open_executor
from qdsl.cli.loading import list_declared_params, load_model, resolve_model_path
from qdsl.cli.options import model_options, parse_assignments, solve_options
from qdsl.cli.output_paths import check_output_path
from qdsl.cli.progress import ProgressLine, catch_interrupt
from qdsl.errors import UsageError
from qdsl.limits import Limits

if TYPE_CHECKING:
    from qdsl.api.sweep.runner import SweepSummary


@click.command("sweep")
@model_options
@click.option(
    "--over",
    metavar="NAME=VALUES",
    multiple=True,
    callback=parse_assignments,
    help="A param or a setting and its values: n=4..12, noise=0,0.01 or backend=neal,tabu.",
)
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Runs of each, from --seed (or 1) up.")
@click.option("-o", "--output", metavar="OUT.csv", required=True, help="One row per run; an existing file is resumed.")
@click.option("--jobs", type=click.IntRange(1, 1024), default=1, metavar="N", help="Processes on this machine.")
@cluster_option
@solve_options
def command(
    file: str,
    params: dict[str, str],
    seed: int | None,
    limits: Limits,
    over: dict[str, str],
    seeds: int,
    output: str,
    jobs: int,
    cluster: str | None,
    **settings: Any,
) -> int:
    """Solve a model over params, settings and seeds."""
    from qdsl.cli.axes import parse_axis
    from qdsl.formats import is_foreign_file
    from qdsl.syntax import read_source

    path = resolve_model_path(file)
    declared = [] if is_foreign_file(path) else list_declared_params(read_source(path, limits), limits)
    axes = {name.replace("-", "_"): parse_axis(name, text, limits) for name, text in over.items()}
    settings, first_seed = drop_none_values(settings), 1 if seed is None else seed
    for name in axes:
        if name in (params if name in declared else settings):
            raise UsageError(f"`{name}` is both fixed and swept")
    # A swept param may have no default, so the model is loaded at its first value.
    values = {name: axis[0] for name, axis in axes.items() if name in declared and axis}
    model = load_model(file, params, first_seed, limits, **values)
    check_output_path(output, model, (".csv",))
    if jobs > 1:  # the processes share the threads of one run
        settings.setdefault("threads", max(1, get_core_count() // jobs))
    interrupt_message = f"stopping: {output} has the completed runs, and the same command resumes the sweep"
    with (
        open_executor(cluster, jobs) as executor,
        ProgressLine("sweeping") as progress,
        catch_interrupt(lambda _: progress.announce(interrupt_message)) as interrupted,
    ):
        settings |= {"announce": streams.print_error if executor else progress.announce, "interrupted": interrupted}
        summary = model.sweep(
            axes, range(first_seed, first_seed + seeds), output, executor=executor, progress=progress.update, **settings
        )
        if interrupted():  # raised only here, since elsewhere it could corrupt an executor's locks
            raise KeyboardInterrupt
    status = _report_failures(summary)
    resumed_suffix = f", {summary.resumed:,} of them resumed" * bool(summary.resumed)
    streams.print_output(
        f"{output} has {summary.runs - len(summary.failures):,} of {summary.runs:,} runs{resumed_suffix}"
    )
    return status


def _report_failures(summary: SweepSummary) -> int:
    """Print each distinct error of `summary` with the first run that raised it, and return the exit status."""
    from qdsl.api.sweep.runner import format_cell

    failures_by_message = defaultdict(list)
    for point, error in summary.failures:
        failures_by_message[str(error)].append((point, error))
    status = 0
    for (point, error), *others in failures_by_message.values():
        count_suffix = f", and {len(others):,} more" * bool(others)
        streams.print_error(
            f"at {', '.join(f'{name} = {format_cell(value)}' for name, value in point.items())}{count_suffix}:"
        )
        status = max(status, report_error(error))
    return status

"""`Model.sweep`: a run for each combination of params, settings and seeds, and a row of a CSV file for each run."""

import itertools
import json
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qdsl._utils.serialization import to_json_value
from qdsl.api.success import has_independent_reads
from qdsl.api.sweep.checkpoint import open_checkpoint
from qdsl.api.sweep.plan import Run, RunKey, SweepPlan
from qdsl.errors import BackendError, QdslError
from qdsl.report.provenance import describe_param

if TYPE_CHECKING:
    from qdsl.api.model import Model

_MAX_PENDING_RUNS = 64
"""The number of runs submitted to an executor at a time; each contains its own bound model."""
_POLL_SECONDS = 0.2
_RESULT_COLUMNS = ("seed", "status", "objective", "violations", "ran_on", "seconds")
_READ_COLUMNS = ("chain_break_fraction", "repaired_reads", "success_rate")

type _Cells = dict[str, object]
type _CompletedRuns = Iterator[tuple[Run, _Cells | QdslError]]


@dataclass
class SweepSummary:
    runs: int
    resumed: int = 0
    """The number of runs that the checkpoint already had."""
    failures: list[tuple[dict[str, object], QdslError]] = field(default_factory=list)
    """Runs that raised an error. They have no row, so the next sweep retries them."""


def run_sweep(
    model: Model,
    over: Mapping[str, Iterable[object]],
    seeds: Iterable[int],
    path: str | os.PathLike[str],
    executor: Executor | None,
    progress: Callable[[str], None] | None,
    settings: dict[str, Any],
) -> SweepSummary:
    """Solve `model` at each point of `over` with each of `seeds`, skipping the runs that `path` already has."""
    interrupted = settings.pop("interrupted", None) or (lambda: False)
    plan = SweepPlan(model, over, seeds, settings)
    # A file that was begun without the read columns is continued without them.
    headers = [_build_header(model, over, each) for each in (_RESULT_COLUMNS + _READ_COLUMNS, _RESULT_COLUMNS)]
    with open_checkpoint(Path(path), headers) as checkpoint:
        columns = checkpoint.columns[len(over) :]
        pending_runs = plan.find_pending_runs([RunKey(*key) for key in checkpoint.keys], path)
        summary = SweepSummary(len(plan.runs), len(plan.runs) - len(pending_runs))
        completed = (
            _run_serially(pending_runs, plan, interrupted)
            if executor is None
            else _run_on_executor(pending_runs, plan, interrupted, executor)
        )
        for count, (run, cells) in enumerate(completed, summary.resumed + 1):
            if isinstance(cells, QdslError):
                summary.failures.append((run.point | {"seed": run.seed}, cells))
            else:
                checkpoint.append_row([*map(format_cell, run.point.values()), *map(cells.get, columns)], run.key)
            if progress:
                progress(f"{count:,} of {summary.runs:,} runs")
    return summary


def _run_serially(runs: list[Run], plan: SweepPlan, interrupted: Callable[[], bool]) -> _CompletedRuns:
    for run in runs:
        model, settings = plan.build_task(run)
        cells = _solve_run(model, settings | {"interrupted": interrupted})
        if interrupted():  # an interrupted run must not be recorded as complete
            return
        yield run, cells


def _run_on_executor(
    runs: list[Run], plan: SweepPlan, interrupted: Callable[[], bool], executor: Executor
) -> _CompletedRuns:
    unsubmitted = iter(runs)
    futures: dict[Future[Any], Run] = {}
    try:
        while not interrupted():
            for run in itertools.islice(unsubmitted, _MAX_PENDING_RUNS - len(futures)):
                futures[executor.submit(_solve_run, *plan.build_task(run))] = run
            if not futures:
                return
            done = wait(futures, _POLL_SECONDS, FIRST_COMPLETED).done
            # Successful runs come first, so that another run's exception does not lose them.
            for future in sorted(
                done, key=lambda candidate: candidate.cancelled() or candidate.exception() is not None
            ):
                yield futures.pop(future), future.result()
    except BrokenExecutor as error:
        futures.clear()  # the executor is setting an exception on each, which fails on a cancelled future
        hint = "the finished runs are saved; rerun the sweep to resume"
        raise BackendError(f"the workers stopped: {error}", hint=hint) from error
    finally:
        for future in futures:
            future.cancel()


def _build_header(model: Model, over: Iterable[str], result_columns: tuple[str, ...]) -> list[str]:
    program = model.program
    return [
        *(f"param.{name}" if name in (*result_columns, "key") else name for name in over),
        *result_columns,
        *dict.fromkeys(
            f"term.{statement.label}" for statement in program.statements if statement.label and statement.sign
        ),
        *(f"output.{output.name}" for output in program.outputs),
        *(f"value.{variable.name}" for variable in program.variables),
    ]


def _solve_run(model: Model, settings: dict[str, Any]) -> _Cells | QdslError:
    try:
        result = model.solve(seed=model.seed, **settings)
    except QdslError as error:
        error.__dict__.pop("partial", None)  # it references the backend, which may not be picklable
        return error
    seconds = round(result.seconds["total"], 4)
    result_cells = [result.seed, result.status, result.objective, len(result.violations), result.backend, seconds]
    cells: _Cells = dict(zip(_RESULT_COLUMNS, result_cells, strict=True))
    cells |= {name: result.embedding[name] for name in _READ_COLUMNS[:2]} if result.embedding else {}
    if has_independent_reads(result):
        cells["success_rate"] = result.estimate_success(result.settings.get("success_target", "best")).probability
    for kind, values in (("term", result.terms), ("output", result.outputs), ("value", result.values)):
        cells |= {f"{kind}.{name}": value for name, value in values.items()}
    return {column: format_cell(value) for column, value in cells.items()}


def format_cell(value: object) -> object:
    """Return `value` as a one-line CSV cell: a number or string unchanged, an array as JSON, else a description."""
    if isinstance(value, float) and math.isinf(value):
        return float(value)
    item = to_json_value(value)
    if isinstance(item, list | dict) or (isinstance(item, str) and ("\n" in item or "\r" in item)):
        return json.dumps(item, default=str, ensure_ascii=False)
    return item if isinstance(item, str | int | float | None) else describe_param(item)

"""`Model.solve`: validates the caller's settings, runs the pipeline and builds the `Result`."""

import os
import time
from collections.abc import Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from qdsl._utils.text import suggest_name
from qdsl._utils.validation import drop_none_values, get_core_count, to_float_or_nan, validate_integer
from qdsl.api.history import HistoryRecorder
from qdsl.api.result import Result
from qdsl.api.solution import SUCCESS_STATUSES, build_solution_fields
from qdsl.api.solve_run import SolveRun
from qdsl.api.success import add_success_summary, validate_target
from qdsl.api.validation import resolve_seed
from qdsl.api.warm_start import read_partial_values
from qdsl.backends import make_backend
from qdsl.backends.hardware_settings import HARDWARE_SETTING_NAMES, HardwareSettings
from qdsl.errors import BackendError, UsageError
from qdsl.model.fixing import fix_variables
from qdsl.model.options import with_option
from qdsl.model.program import Options
from qdsl.search.budget import Budget
from qdsl.search.clock import SearchClock
from qdsl.search.settings import Settings
from qdsl.search.solver_result import SolverResult

if TYPE_CHECKING:
    from qdsl.api.model import Model

_OPTIONS = [option.name for option in fields(Options)]
_SETTINGS = [
    setting.name for setting in fields(Settings) if setting.name not in ("budget", "initial_values", "tracker")
]
SETTING_NAMES = [*_OPTIONS, *_SETTINGS, *HARDWARE_SETTING_NAMES, "interrupted", "time_limit", "starts", "executor"]
SOLUTION_NAMES = ("initial", "fixed")
SETTING_NAMES += [*SOLUTION_NAMES, "callback", "success_target"]
_SEARCH_FRACTION, _EVALUATION_PER_COMPILE_TIME = 0.99, 0.3
CALLBACK_NAMES = ("interrupted", "progress", "announce", "callback")


def solve_model(
    model: Model,
    choice: object,
    time_limit: float | None = None,
    starts: int | None = None,
    executor: Executor | None = None,
    **arguments: Any,
) -> Result:
    start_time = time.monotonic()
    arguments = drop_none_values(arguments)
    options, settings = resolve_settings(model, arguments)
    starts = 1 if starts is None else validate_integer("starts", starts, 1, 10**6)
    if time_limit is not None and not to_float_or_nan(time_limit) > 0:
        raise UsageError(f"`time_limit` must be a positive number of seconds, not {time_limit!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise UsageError(f"`executor` must be a `concurrent.futures` executor, not {executor!r}")
    hardware = HardwareSettings.from_keywords(arguments)
    fixed, _ = read_partial_values(model.program, "fixed", arguments.get("fixed"), is_strict=True)
    initial, initial_notes = read_partial_values(model.program, "initial", arguments.get("initial"), is_strict=False)
    program = fix_variables(model.program, fixed) if fixed else model.program
    recorder = HistoryRecorder(program, start_time, arguments.get("callback"))
    settings = replace(settings, initial_values=initial)
    if "callback" in arguments:
        settings = replace(settings, budget=settings.budget.add_interrupt(lambda: recorder.is_stopped))
    with closing(make_backend(choice, hardware)) as backend:
        run = SolveRun(model, program, fixed, backend, options, starts, executor, recorder)
        run.compile_program()
        search_start = time.monotonic()
        if time_limit is not None:
            # Combining and evaluating the solution takes time in proportion to what compiling took.
            deadline = (
                start_time + _SEARCH_FRACTION * time_limit - _EVALUATION_PER_COMPILE_TIME * (search_start - start_time)
            )
            budget = replace(settings.budget, deadline=deadline, clock=SearchClock(deadline - search_start))
            settings = replace(settings, budget=budget)
        backend.solve_settings = settings

        def build_result(result: SolverResult) -> Result:
            search_end = time.monotonic()
            result.notes += initial_notes + backend.notes
            for name in backend.list_unused_settings(hardware):
                result.notes.append(f"`{name}` is for the QPU backends, and `{backend.name}` did not use it")
            result.summary = backend.get_summary() | result.summary
            solution_fields = build_solution_fields(
                replace(run.program, options=options), result, backend.name, settings.seed, settings, executor
            )
            seconds = {"compile": model.seconds + search_start - start_time, "sample": search_end - search_start}
            seconds["total"] = model.seconds + time.monotonic() - start_time
            recorded = {name: value for name, value in arguments.items() if not callable(value)}
            recorded |= {name: _describe_source(arguments[name]) for name in SOLUTION_NAMES if name in arguments}
            recorded |= {"time_limit": time_limit} if time_limit else {}
            recorded |= {"starts": starts} if starts > 1 else {}
            return Result(
                **solution_fields,
                seconds=seconds,
                model=model,
                settings=recorded,
                reads=result.samples,
                history_entries=recorder.entries,
                drawing=backend.get_drawing,
            )

        try:
            result = run.run_search(settings)
            if result.status in SUCCESS_STATUSES:
                recorder.add_entry(result.values.copy)
            if recorder.error:
                raise recorder.error
        except BaseException as error:
            backend.annotate_error(error)
            if isinstance(error, BackendError):
                partial_result = error.partial
                error.partial = (
                    build_result(run.complete_result(partial_result))
                    if isinstance(partial_result, SolverResult)
                    and (partial_result.iterations or partial_result.samples)
                    else None
                )
            raise
        return add_success_summary(build_result(result), arguments.get("success_target"))


def _describe_source(source: object) -> str:
    """Describe `initial` or `fixed` without keeping a reference to an earlier result."""
    if isinstance(source, Mapping):
        return f"values of {', '.join(map(str, source))}"
    return os.fspath(source) if isinstance(source, str | os.PathLike) else repr(source)


def resolve_settings(model: Model, arguments: dict[str, Any]) -> tuple[Options, Settings]:
    """Return the model's options overridden by `arguments`, and the settings for a backend."""
    options = model.program.options
    for name, value in arguments.items():
        if name not in SETTING_NAMES:
            raise UsageError(
                f"there is no setting `{name}`", hint=suggest_name(name.removeprefix("num_"), SETTING_NAMES)
            )
        if name in _OPTIONS:
            options = with_option(options, name, value)
        if name == "success_target":
            validate_target(value)
        if name == "tune_weights" and value not in (True, False):
            raise UsageError(f"`tune_weights` must be True or False, not {value!r}")
        if name in CALLBACK_NAMES and not callable(value):
            raise UsageError(f"`{name}` must be a function, not {value!r}")
    values = {name: value for name, value in arguments.items() if name in _SETTINGS}
    values |= {"reads": options.reads, "sweeps": options.sweeps, "seed": resolve_seed(arguments.get("seed"))}
    values["threads"] = validate_integer("threads", arguments.get("threads", get_core_count()), 1, 1024)
    values["top"] = validate_integer("top", arguments.get("top", 1), 1, 10_000)
    if "subproblem_size" in arguments:
        values["subproblem_size"] = validate_integer("subproblem_size", arguments["subproblem_size"], 0, 10**6)
    if "interrupted" in arguments:
        values["budget"] = Budget(is_interrupted=arguments["interrupted"])
    return options, Settings(**values)

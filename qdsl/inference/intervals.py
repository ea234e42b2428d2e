"""Replaces a fit's Wald intervals by profile-likelihood or bootstrap ones."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.inference.bootstrap import Bootstrap
from qdsl.inference.profile import Profile
from qdsl.inference.refit import Refitter
from qdsl.model.program import Program
from qdsl.model.variables import Values
from qdsl.search.executor import run_on_executor
from qdsl.search.settings import Settings
from qdsl.statistics import Fit
from qdsl.statistics.column_names import format_column_names
from qdsl.statistics.criterion import detect_criterion
from qdsl.statistics.fit_statistics import compute_quantile
from qdsl.statistics.pseudo_inverse import CovarianceError
from qdsl.statistics.rows import find_rows

_RESAMPLES_PER_TASK = 25
_MAX_FAILED_FRACTION = 0.025
"""More failed resamples than one tail of the interval holds could move its limit anywhere."""
_MAX_BOOTSTRAP_OUTPUT_SIZE = 10_000
_STOPPED = "the time limit or an interrupt came first"


def replace_intervals(fit: Fit, program: Program, values: Values, settings: Settings, executor: Executor | None) -> Fit:
    """Return `fit` with intervals by `program.options.intervals`. Those that cannot be computed are withheld."""
    method, reals = program.options.intervals, [variable for variable in program.variables if variable.kind == "real"]
    errors = np.concatenate([np.zeros(0), *(fit.std_errors[variable.name].ravel() for variable in reals)])
    if not np.isfinite(errors).any():
        return fit
    refitter = Refitter(program, values, np.where(errors > 0, errors, np.inf))
    limits, notes, output_intervals = np.full((len(errors), 2), np.nan), [], fit.output_intervals
    try:
        if not all(variable.is_free for variable in program.variables):
            raise CovarianceError("they need all the variables to be free reals")
        if method == "profile":
            limits = _compute_profile_limits(fit, refitter, errors, settings, executor)
            if (is_failed := np.isnan(limits).any(axis=1) & np.isfinite(errors)).any():
                cause = _STOPPED if settings.budget.is_exhausted() else "a refit did not converge"
                notes.append(f"no profile limit for {format_column_names(refitter.differentiator, is_failed)}: {cause}")
        else:
            limits, output_intervals, notes = _compute_bootstrap_limits(fit, refitter, settings, executor)
    except CovarianceError as error:
        notes, output_intervals = [f"no {method} intervals: {error}"], _withhold_intervals(fit.output_intervals)
    limits[np.isnan(errors)] = np.nan
    lower, upper = (refitter.differentiator.unflatten(side, {}) for side in limits.T)
    intervals = {name: np.stack([lower[name], upper[name]], axis=-1) for name in lower}
    return replace(fit, intervals=fit.intervals | intervals, output_intervals=output_intervals, notes=fit.notes + notes)


def _withhold_intervals(intervals: dict[str, Floats]) -> dict[str, Floats]:
    return {name: np.full_like(limits, np.nan) for name, limits in intervals.items()}


def _compute_profile_limits(
    fit: Fit, refitter: Refitter, errors: Floats, settings: Settings, executor: Executor | None
) -> Floats:
    if fit.errors != "model":
        raise CovarianceError(f"they assume the model, unlike {fit.errors} errors; use bootstrap or Wald intervals")
    criterion = detect_criterion(refitter.program, refitter.differentiator.differentiate_at(refitter.values))
    assert criterion is not None
    terms = [(node, np.broadcast_to(weights, node.shape)) for node, weights in criterion.seeds]
    deviance_scale = 2.0 if criterion.squares is None else fit.measures["residual_sd"] ** -2
    quantile = compute_quantile(fit.measures.get("degrees_of_freedom"))
    profile = Profile(refitter, terms, deviance_scale, quantile, fit.covariance)
    # An element that constraints fix has an error of 0, and its estimate for both limits.
    limits = np.repeat(refitter.differentiator.flatten(refitter.values)[:, None], 2, axis=1)
    columns = np.flatnonzero(errors > 0)
    intervals = _run_tasks(profile.compute_interval, columns.tolist(), "profile", settings, executor)
    limits[columns] = np.reshape(intervals, (-1, 2))
    return limits


def _compute_bootstrap_limits(
    fit: Fit, refitter: Refitter, settings: Settings, executor: Executor | None
) -> tuple[Floats, dict[str, Floats], list[str]]:
    """Return the percentile limits of the reals and of the outputs, and notes."""
    program, point = refitter.program, refitter.differentiator.differentiate_at(refitter.values)
    criterion = detect_criterion(program, point)
    assert criterion is not None
    outputs = {
        output.name: output.node
        for output in program.outputs
        if output.node and output.name in fit.output_intervals and output.node.size <= _MAX_BOOTSTRAP_OUTPUT_SIZE
    }
    bootstrap = Bootstrap(refitter, find_rows(program, criterion, point), list(outputs.values()), settings.seed)
    count = program.options.resamples
    batches = [range(start, min(start + _RESAMPLES_PER_TASK, count)) for start in range(0, count, _RESAMPLES_PER_TASK)]
    results = [
        x for batch in _run_tasks(bootstrap.fit_resamples, batches, "bootstrap", settings, executor) for x in batch
    ]
    if len(results) < count:
        raise CovarianceError(f"{_STOPPED}, after {len(results):,} of {count:,} resamples")
    converged = [x for x in results if x is not None]
    failures = f"{count - len(converged):,} of {count:,} resamples did not converge"
    if len(converged) < (1 - _MAX_FAILED_FRACTION) * count:
        raise CovarianceError(failures)
    sizes = [refitter.differentiator.size, *(node.size for node in outputs.values())]
    limits, *output_limits = np.split(np.quantile(converged, [0.025, 0.975], axis=0).T, np.cumsum(sizes)[:-1])
    output_intervals = _withhold_intervals(fit.output_intervals)
    for name, part in zip(outputs, output_limits, strict=True):
        wald = fit.output_intervals[name]
        output_intervals[name] = np.where(np.isnan(wald), np.nan, part.reshape(wald.shape))
    return limits, output_intervals, [f"{failures}, and are left out of the intervals"] * (len(converged) < count)


def _run_tasks[Result](
    function: Callable[..., Result], items: Sequence[Any], label: str, settings: Settings, executor: Executor | None
) -> list[Result]:
    """Return `function(item, budget)` for each of `items`, with progress."""

    def report_progress(done_count: int) -> None:
        settings.progress(f"{label} intervals: {done_count / len(items):.0%}")

    if executor is not None:
        return run_on_executor(executor, function, [(item,) for item in items], settings.budget, report_progress)
    results = []
    for item in items:
        results.append(function(item, settings.budget))
        report_progress(len(results))
    return results

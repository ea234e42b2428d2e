"""The summary tables of a fit."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qdsl.data import Axes
from qdsl.report.array_tables import TRUNCATION_NOTE
from qdsl.report.tables import MISSING, TextTable, count_elements, format_element_name, format_value, iterate_elements

if TYPE_CHECKING:
    from qdsl import Result
    from qdsl.statistics import Fit

_MAX_ROWS = 60
_MAX_OUTPUT_SIZE = 12
"""A larger output, such as the fitted values, is displayed as an array instead."""
_MEASURE_LABELS = {
    "loglik": "log-likelihood",
    "aic": "AIC",
    "bic": "BIC",
    "rss": "residual sum of squares",
    "residual_sd": "residual standard deviation",
}


class FitTables(NamedTuple):
    tables: list[TextTable]
    names: set[str]
    """The variables and outputs that the tables display."""


def build_fit_tables(result: Result) -> FitTables:
    if not (fit := result.fit):
        return FitTables([], set())
    derived = {
        name: errors
        for name, errors in fit.output_std_errors.items()
        if np.size(errors) <= _MAX_OUTPUT_SIZE and np.isfinite(errors).any()
    }
    reals = {variable.name for variable in result.model.program.variables if variable.kind == "real"}
    estimated = {name: errors for name, errors in fit.std_errors.items() if name in reals}
    measures = [
        (_MEASURE_LABELS.get(name, name.replace("_", " ")), _format_statistic(x, 10))
        for name, x in fit.measures.items()
    ]
    tests = {"t" if fit.has_t_tests else "z": fit.z_values, "p": fit.p_values}
    tables = [
        _build_estimate_table(_format_title(fit), result.values, estimated, fit.intervals, result.value_axes, tests),
        _build_estimate_table(
            "Derived outputs (parameter uncertainty only)",
            result.outputs,
            derived,
            fit.output_intervals,
            result.output_axes,
            {},
        ),
        TextTable("Fit", (), measures, text_columns=(0,)),
    ]
    return FitTables([table for table in tables if table.rows], {*estimated, *derived})


def _format_title(fit: Fit) -> str:
    methods = [f"{fit.errors} errors"] * (fit.errors != "model")
    methods += [f"{fit.interval_method} intervals"] * (fit.interval_method != "wald")
    return f"Estimates ({', '.join(methods)})" if methods else "Estimates"


def _build_estimate_table(
    title: str,
    values: Mapping[str, Any],
    errors: Mapping[str, Any],
    intervals: Mapping[str, Any],
    axes: Mapping[str, Axes],
    tests: Mapping[str, Mapping[str, Any]],
) -> TextTable:
    rows = [
        (
            format_element_name(name, index, axes.get(name, ())),
            format_value(np.asarray(values[name])[index]),
            _format_statistic(np.asarray(errors[name])[index], 5),
            *(_format_statistic(limit, 6) for limit in intervals[name][index]),
            *(_format_statistic(np.asarray(column[name])[index], 3) for column in tests.values()),
        )
        for name, index in islice(iterate_elements(errors), _MAX_ROWS)
    ]
    footnote = TRUNCATION_NOTE if count_elements(errors) > _MAX_ROWS else ""
    return TextTable(title, ("", "estimate", "std. error", "95% from", "to", *tests), rows, (0,), footnote)


def _format_statistic(value: float | None, digits: int) -> str:
    """Format `value` to `digits`, or as `MISSING` if it is withheld; the result's notes give the reason."""
    return format_value(value, digits) if value is not None and math.isfinite(value) else MISSING

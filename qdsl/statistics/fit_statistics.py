"""Assembly of a fit's statistics, withholding those that are not valid."""

import math
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.autodiff import Derivatives, Differentiator
from qdsl.model.graph import DISCRETE, REAL
from qdsl.model.program import Program
from qdsl.model.variables import Values
from qdsl.statistics.active_constraints import find_nonsmooth_margins, get_column_bounds
from qdsl.statistics.column_names import format_column_names, get_column_names
from qdsl.statistics.covariance import CovarianceEstimator
from qdsl.statistics.criterion import Criterion, detect_criterion
from qdsl.statistics.grid_diagnostics import describe_grid_limits
from qdsl.statistics.pseudo_inverse import MAX_DENSE_SIZE, CovarianceError
from qdsl.statistics.rows import compute_score_covariance, count_clusters, find_rows
from qdsl.statistics.summary import Fit

_NORMAL_QUANTILE = 1.959963984540054  # of 97.5%
_MAX_COVARIANCE_SIZE = 1000  # rows of a covariance matrix that is reported
_MAX_ERROR_RATIO = 1.5
"""A larger ratio of sandwich to model errors, either way, gets a note."""
_MIN_COMPARED_ROWS, _MIN_COMPARED_ROWS_PER_PARAMETER, _MAX_COMPARED_PARAMETERS = 100, 20, 100
"""With fewer rows the sandwich errors are too noisy to compare, and with more parameters too slow."""
_MIN_RELIABLE_CLUSTERS = 30
_NONSMOOTH_REASON = "the objective is nonsmooth near the estimates, so its Hessian does not describe their uncertainty"


@np.errstate(all="ignore")
def compute_fit_statistics(program: Program, values: Values, has_converged: bool) -> Fit | None:
    """Compute the statistics at `values` if `program` has `loglik` or more squares than reals; else return None."""
    differentiator = Differentiator([variable for variable in program.variables if variable.kind == "real"])
    point = differentiator.differentiate_at(values)
    criterion = detect_criterion(program, point)
    if criterion is None:
        return None
    if criterion.squares is not None and (criterion.observation_count or 0) <= differentiator.size:
        return None
    reason = _find_withholding_reason(program, criterion, has_converged)
    estimator = CovarianceEstimator(program, criterion, point, needs_errors=not reason)
    fit = _build_empty_fit(
        program, criterion.kind, criterion.compute_measures(point.evaluator, estimator.parameter_count), point
    )
    errors = np.full(differentiator.size, np.nan)
    if differentiator.size and not reason:
        try:
            fit, errors = _add_standard_errors(fit, program, estimator)
        except CovarianceError as error:
            is_nonsmooth = any(find_nonsmooth_margins([node]) for node, _ in criterion.seeds)
            reason = _NONSMOOTH_REASON if is_nonsmooth else str(error)
    notes = [f"no standard errors: {reason}"] if reason and differentiator.size else []
    notes += fit.notes + describe_grid_limits(program, criterion, point, errors)
    return replace(fit, notes=notes + _describe_withheld_measures(criterion, estimator.parameter_count))


def _describe_withheld_measures(criterion: Criterion, parameter_count: int | None) -> list[str]:
    notes = []
    if parameter_count is None:
        measures = "AIC or BIC" if criterion.squares is None else "degrees of freedom or residual standard deviation"
        cause = "under a penalty" if criterion.is_penalised else "with fitted discrete variables"
        notes.append(f"no {measures}: the effective number of parameters is unknown {cause}")
    if criterion.observation_count is None:
        notes.append("no observation count or BIC: the terms of `loglik` do not determine the number of observations")
    return notes


def _find_withholding_reason(program: Program, criterion: Criterion, has_converged: bool) -> str | None:
    if not has_converged:
        return "the fit did not converge"
    if criterion.is_penalised:
        return "a penalty biases the estimates, and the information matrix does not account for it"
    dependencies = (
        block.node.uses for statement in program.statements for block in statement.blocks if block.node.uses & REAL
    )
    if any(uses & DISCRETE for uses in dependencies) or any(node.uses & DISCRETE for node, _ in criterion.seeds):
        return "discrete variables were selected on the same data, and errors that ignore the selection are too small"
    return None


def _build_empty_fit(program: Program, kind: str, measures: dict[str, float], point: Derivatives) -> Fit:
    errors = {variable.name: np.full(variable.shape, np.nan) for variable in program.variables}
    intervals = {variable.name: np.full((*variable.shape, 2), np.nan) for variable in program.variables}
    names = get_column_names(point.differentiator, np.arange(point.differentiator.size))
    method = "clustered" if program.options.clusters else program.options.errors
    return Fit(
        kind,
        measures,
        errors,
        intervals,
        names,
        None,
        z_values=errors,
        p_values=errors,
        errors=method,
        interval_method=program.options.intervals,
    )


def _add_standard_errors(fit: Fit, program: Program, estimator: CovarianceEstimator) -> tuple[Fit, Floats]:
    """Return `fit` with its errors, intervals and covariance, and the error vector; or raise `CovarianceError`."""
    point, differentiator = estimator.point, estimator.point.differentiator
    if estimator.parameter_count and estimator.nullity:  # a redundant parameter costs no degree of freedom
        rank = estimator.parameter_count - estimator.nullity
        fit = replace(fit, measures=estimator.criterion.compute_measures(point.evaluator, rank))
    residual_sd = fit.measures.get("residual_sd", 1.0)
    estimator, residual_sd, robust_notes = _select_estimator(fit, program, estimator, residual_sd)
    degrees_of_freedom = fit.measures["degrees_of_freedom"] if fit.has_t_tests else None
    quantile = compute_quantile(degrees_of_freedom)
    if any(estimator.is_near_nonsmooth_point(node, quantile * residual_sd) for node, _ in estimator.criterion.seeds):
        raise CovarianceError(_NONSMOOTH_REASON)
    errors = residual_sd * estimator.errors
    errors_by_name, values = differentiator.unflatten(errors, {}), point.evaluator.values
    intervals = {name: _compute_interval(values[name], quantile * errors_by_name[name]) for name in errors_by_name}
    wald_intervals = _compute_interval(estimator.x, quantile * errors * (fit.interval_method == "wald"))
    notes = robust_notes + _describe_withheld_errors(estimator, wald_intervals)
    z_values = estimator.x / np.where(errors > 0, errors, np.nan)
    output_errors, output_intervals = {}, {}
    for output in program.outputs:
        if output.node is None or differentiator.plan.get_step(output.node) is None:
            continue
        if estimator.is_near_nonsmooth_point(output.node, quantile * residual_sd):
            notes.append(f"no standard error for `{output.name}`: it is nonsmooth near the estimates")
        else:
            output_errors[output.name] = std_error = residual_sd * estimator.compute_delta_errors(output.node)
            output_intervals[output.name] = _compute_interval(point.value(output.node), quantile * std_error)
    has_covariance = differentiator.size <= _MAX_COVARIANCE_SIZE
    return replace(
        fit,
        std_errors=fit.std_errors | errors_by_name,
        intervals=fit.intervals | intervals,
        z_values=fit.z_values | differentiator.unflatten(z_values, {}),
        p_values=fit.p_values | differentiator.unflatten(_compute_p_values(z_values, degrees_of_freedom), {}),
        covariance=residual_sd**2 * estimator.compute_covariance() if has_covariance else None,
        output_std_errors=output_errors,
        output_intervals=output_intervals,
        notes=notes,
    ), errors


def _select_estimator(
    fit: Fit, program: Program, estimator: CovarianceEstimator, residual_sd: float
) -> tuple[CovarianceEstimator, float, list[str]]:
    """Return the estimator for `fit.errors`, the factor on its errors, and notes on how it compares with the other."""
    point, size, row_count = estimator.point, estimator.point.differentiator.size, fit.measures["observations"]
    is_compared = size <= _MAX_COMPARED_PARAMETERS and row_count >= max(
        _MIN_COMPARED_ROWS, _MIN_COMPARED_ROWS_PER_PARAMETER * size
    )
    if fit.errors == "model" and not is_compared:
        return estimator, residual_sd, []
    try:
        if fit.errors == "clustered" and not program.options.clusters:
            raise CovarianceError("clustered errors need each row's cluster, as in `option clusters = data.firm`")
        if size > MAX_DENSE_SIZE:
            raise CovarianceError(f"{fit.errors} errors take at most {MAX_DENSE_SIZE:,} parameters, not {size:,}")
        rows = find_rows(program, estimator.criterion, point)
        parameter_count = (estimator.parameter_count or size) - estimator.nullity
        robust = estimator.with_sandwich(compute_score_covariance(rows, point, parameter_count))
    except CovarianceError:
        if fit.errors == "model":
            return estimator, residual_sd, []
        raise
    notes, ratios = [], robust.errors / (residual_sd * estimator.errors)
    if is_compared and (is_different := np.abs(np.log(ratios)) > math.log(_MAX_ERROR_RATIO)).any():
        ratio = ratios[is_different][np.abs(np.log(ratios[is_different])).argmax()]
        advice = '; use `option errors = "sandwich"`' if fit.errors == "model" else ""
        notes.append(
            f"the {'sandwich' if fit.errors == 'model' else fit.errors} error of "
            f"{format_column_names(point.differentiator, is_different)} is up to "
            f"{max(ratio, 1 / ratio):.2g} times {'larger' if ratio > 1 else 'smaller'} than the model's, so the "
            f"model's variance or independence does not fit the data{advice}"
        )
    if fit.errors == "clustered" and (cluster_count := count_clusters(rows)) < _MIN_RELIABLE_CLUSTERS:
        notes.append(f"clustered errors tend to be too small with only {cluster_count} clusters")
    return (estimator, residual_sd, notes) if fit.errors == "model" else (robust, 1.0, notes)


def _compute_p_values(z_values: Floats, degrees_of_freedom: float | None) -> Floats:
    if degrees_of_freedom is None:
        return np.fromiter(map(math.erfc, np.abs(z_values) / math.sqrt(2)), float)
    from scipy.special import stdtr

    return 2 * stdtr(degrees_of_freedom, -np.abs(z_values))


def _compute_interval(estimates: Array, half_widths: Array) -> Floats:
    return np.stack([estimates - half_widths, estimates + half_widths], axis=-1)


def compute_quantile(degrees_of_freedom: float | None) -> float:
    if degrees_of_freedom is None:
        return _NORMAL_QUANTILE
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))


def _describe_withheld_errors(estimator: CovarianceEstimator, intervals: Floats) -> list[str]:
    differentiator = estimator.point.differentiator
    lower, upper, spacing = get_column_bounds(differentiator)
    is_withheld, is_restricted = np.isnan(estimator.errors), estimator.is_on_bound | estimator.is_constrained
    suffix = "" if is_withheld.all() else "; the other errors are conditional on that"
    reasons = [
        (estimator.is_on_bound & (spacing == 0), f"on a bound{suffix}"),
        (estimator.is_on_bound & (spacing > 0), f"on a grid bound{suffix}"),
        (estimator.is_constrained & ~estimator.is_on_domain_boundary, f"in an active inequality constraint{suffix}"),
        (estimator.is_on_domain_boundary, f"on a domain boundary of the model{suffix}"),
        (is_withheld & ~is_restricted, "not determined by the data (the information matrix is singular)"),
    ]
    notes = [
        f"no standard error for {format_column_names(differentiator, mask)}: {reason}"
        for mask, reason in reasons
        if mask.any()
    ]
    if (crosses_bound := (spacing == 0) & ((intervals[:, 0] < lower) | (intervals[:, 1] > upper))).any():
        notes.append(
            f"the 95% interval of {format_column_names(differentiator, crosses_bound)} crosses a bound, "
            "so it is approximate"
        )
    return notes

"""Diagnostics for a declared grid that is too narrow or too coarse for the estimates."""

import math

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Derivatives, Differentiator
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values, Variable
from qdsl.statistics.active_constraints import get_column_bounds
from qdsl.statistics.column_names import format_column_names
from qdsl.statistics.criterion import Criterion, detect_criterion

_STEPS_PER_STD_ERROR = 8  # rounding then adds under a thousandth to the variance
_MAX_DOUBLINGS = 60
_MAX_NOTES = 12


def describe_grid_bounds(program: Program, values: Values) -> list[str]:
    """Describe the grid bounds that limit `values`, for a sum of squares that is not a fit, such as a linear system."""
    differentiator = Differentiator([v for v in program.variables if v.kind == "real" and not v.is_free])
    point = differentiator.differentiate_at(values)
    criterion = detect_criterion(program, point)
    if criterion is None:
        return []
    return describe_grid_limits(program, criterion, point, np.full(differentiator.size, np.nan))


def describe_grid_limits(program: Program, criterion: Criterion, point: Derivatives, errors: Floats) -> list[str]:
    """Return a note for each variable whose grid excludes the optimum or has a step larger than `errors`."""
    differentiator, values = point.differentiator, dict(point.evaluator.values)
    x, (lower, upper, spacing) = differentiator.flatten(values), get_column_bounds(differentiator)
    is_at_lower, is_at_upper = (spacing > 0) & (x <= lower), (spacing > 0) & (x >= upper)
    gradient = point.compute_gradient(criterion.seeds) if (is_at_lower | is_at_upper).any() else np.zeros(len(x))
    improves_below, improves_above = is_at_lower & (gradient > 0), is_at_upper & (gradient < 0)
    is_too_coarse = (spacing > errors) & (errors > 0)
    is_affected, notes = improves_below | improves_above | is_too_coarse, []
    affected = [v for v in differentiator.variables if is_affected[differentiator.columns[v.name]].any()]
    for variable in affected[:_MAX_NOTES]:
        variable_mask = np.zeros(len(x), bool)
        variable_mask[differentiator.columns[variable.name]] = True
        target, is_clipped = x.copy(), np.zeros(len(x), bool)
        for mask, sign in ((variable_mask & improves_below, -1), (variable_mask & improves_above, 1)):
            if mask.any() and (
                step_count := _find_improving_step_count(program, differentiator, values, sign * spacing * mask)
            ):
                target, is_clipped = target + sign * step_count * spacing * mask, is_clipped | mask
        is_coarse = variable_mask & is_too_coarse
        description = _describe_defects(differentiator, is_clipped, is_coarse, spacing, errors)
        if description:
            min_step = min(
                spacing[variable_mask & (spacing > 0)].min(),
                errors[is_coarse].min(initial=np.inf) / _STEPS_PER_STD_ERROR,
            )
            declaration = _suggest_declaration(variable, x[variable_mask], target[variable_mask], min_step)
            notes.append(f"{description}; declare `{declaration}`")
    return notes


def _describe_defects(
    differentiator: Differentiator, is_clipped: Bools, is_coarse: Bools, spacing: Floats, errors: Floats
) -> str:
    defects = []
    if is_clipped.any():
        defects.append(f"the fit improves beyond the grid bound of {format_column_names(differentiator, is_clipped)}")
    if is_coarse.any():
        comparison = f"{spacing[is_coarse].max():.3g} against {errors[is_coarse].min():.3g}"
        defects.append(
            f"the grid of {format_column_names(differentiator, is_coarse)} "
            f"is coarser than the standard error ({comparison})"
        )
    return ", and ".join(defects)


def _find_improving_step_count(program: Program, differentiator: Differentiator, values: Values, step: Floats) -> int:
    """Return the power of two that is the best multiple of `step` from `values`; 0 if one step does not improve."""
    best_cost, step_count, x = evaluate_solution(program, values).cost, 0, differentiator.flatten(values)
    for doubling in range(_MAX_DOUBLINGS):
        trial = evaluate_solution(program, differentiator.unflatten(x + 2.0**doubling * step, values))
        if not (trial.feasible and trial.cost < best_cost):
            break
        best_cost, step_count = trial.cost, 2**doubling
    return step_count


def _suggest_declaration(variable: Variable, estimates: Floats, target: Floats, min_step: float) -> str:
    """Format a declaration of `variable` whose grid has at most `min_step` and covers `target`.

    The optimum lies within twice the last improving distance, and other estimates may move with it.
    """
    max_magnitude = np.abs(estimates + 2 * (target - estimates)).max()
    min_power = math.floor(math.log2(min_step))
    max_power = max(min_power, math.floor(math.log2(max(max_magnitude, min_step))) + 1, *(variable.powers or ()))
    signed = "signed " if variable.lower.min() < 0 or target.min() < 0 else ""
    shape = f"[{', '.join(map(str, variable.shape))}]" if variable.shape else ""
    return f"real {variable.name}{shape} {signed}powers {min_power}..{max_power}"

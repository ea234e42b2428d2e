"""Solving a model with several priorities: level by level, or as one objective with exact weights."""

import math
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

import numpy as np

from qdsl.errors import ModelError
from qdsl.lowering import lower_program
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.priorities import build_level_bound, list_level_statements, select_level, weigh_levels
from qdsl.model.program import ModelStatement, Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.proofs.error_analysis import ErrorAnalysis
from qdsl.search.settings import Settings
from qdsl.search.solver_result import Point, SolverResult

type Solve = Callable[[Program, Settings], SolverResult]

_RELATIVE_TOLERANCE = 1e-9
"""How much a later level may worsen an earlier one whose values have no common step."""
_LINEAR_TOLERANCE = 1e-14
"""The same for a proved optimum over free reals, since a later level uses up all of the tolerance."""
_MAX_WEIGHTED_RANGE = 2**52
_STATUSES_BY_STRENGTH = ("infeasible", "unsolved", "not_converged", "feasible", "converged", "optimal")


def solve_levels(program: Program, settings: Settings, solve: Solve) -> SolverResult:
    """Optimise each priority from the previous one's solution, with the earlier ones held at their values."""
    priorities, bounds, results = program.priorities, list[ModelStatement](), list[SolverResult]()
    for index, priority in enumerate(priorities):
        level, remaining_count = select_level(program, priority, bounds), len(priorities) - index
        level_settings = settings.derive_seed(index).share_budget(1 / remaining_count)
        results.append(result := solve(level, replace(level_settings, top=settings.top if remaining_count == 1 else 1)))
        if result.status in ("infeasible", "unsolved") or remaining_count == 1:
            break
        if settings.budget.is_exhausted():
            result.notes.append(f"the search stopped before the priorities below {priority} were optimised")
            break
        cost, step = evaluate_solution(level, result.values).cost, _find_step(program, priority)
        has_reals = any(variable.is_free for variable in program.variables)
        if has_reals and result.status == "optimal":
            tolerance = _LINEAR_TOLERANCE * abs(cost)
        else:  # without slack, the bound on a sum of squares at 0 has no gradient at any feasible point
            tolerance = _RELATIVE_TOLERANCE * max(abs(cost), has_reals)
        if step and step > tolerance:
            tolerance = 0 if step.is_integer() and cost.is_integer() else float(step) / 2
        bounds.append(build_level_bound(program, priority, cost + tolerance))
        settings = replace(
            settings, initial_values={name: np.asarray(value, float) for name, value in result.values.items()}
        )
    statuses = [each.status for each in results]
    if len(results) > 1 and result.status == "infeasible":  # only this level is, with the bounds of the earlier ones
        statuses[-1], result.conflict = "unsolved", None
    if statuses[0] not in ("infeasible", "unsolved"):
        statuses += ["feasible"] * (len(priorities) - len(results))
    final = results[-1]
    final.status, final.cost_bound = min(statuses, key=_STATUSES_BY_STRENGTH.index), results[0].cost_bound
    if results[0].status == "optimal":
        final.cost_bound = evaluate_solution(program, final.values).cost
    final.notes = [
        f"priority {priority}: {note}"
        for priority, each in zip(priorities, results, strict=False)
        for note in each.notes
    ]
    final.iterations = [point for each in results for point in each.iterations]
    final.level_statuses = statuses
    return _restate_points(program, final)


def restate_result(program: Program, result: SolverResult) -> SolverResult:
    """Convert `result`, which is of `combine_levels(program)`."""
    result.cost_bound, result.level_statuses = -math.inf, [result.status] * len(program.priorities)
    return _restate_points(program, result)


def _restate_points(program: Program, result: SolverResult) -> SolverResult:
    """Give the points of `result`, which is of a derived program, their objectives in `program`."""
    result.iterations, result.alternatives = (
        [Point(point.values, evaluate_solution(program, point.values).objective) for point in points]
        for points in (result.iterations, result.alternatives)
    )
    return result


def combine_levels(program: Program) -> Program:
    """Return a program with one objective that orders solutions as the priorities do, or raise `ModelError`.

    One step of each level is weighted to exceed the whole range of the levels below it.
    """
    weights, lower_range = {}, Fraction(0)
    for priority in reversed(program.priorities):
        statements = list_level_statements(program, priority)
        step = _find_step(program, priority) if lower_range else Fraction(1)
        if step is None:
            raise _make_weight_error(statements[0], f"the values of priority {priority} have no common step")
        weights[priority] = math.floor(lower_range / step) + 1 if step else 1
        if priority != program.priorities[0]:
            lowered = lower_program(replace(program, statements=tuple(statements)))
            lower, upper = lowered.problem.bound_objective(is_tight=True)
            if lowered.is_nonlinear or not math.isfinite(upper - lower):
                raise _make_weight_error(statements[0], f"the range of priority {priority} is not known")
            lower_range += weights[priority] * Fraction(upper - lower) * (1 + Fraction(1, _MAX_WEIGHTED_RANGE))
        if weights[priority] > _MAX_WEIGHTED_RANGE:
            raise _make_weight_error(statements[0], f"priority {priority} needs a weight above 2^52")
    return weigh_levels(program, weights)


def _make_weight_error(statement: ModelStatement, reason: str) -> ModelError:
    return ModelError(
        f"no weights turn these priorities into one exact objective: {reason}",
        statement.span,
        "`solve` optimises them one at a time; to compile, replace `priority` by weights of your own",
    )


def _find_step(program: Program, priority: int) -> Fraction | None:
    """Return a number that every value of the level `priority` is a multiple of, if one is known."""
    statements = list_level_statements(program, priority)
    if not any(statement.blocks for statement in statements):
        return Fraction(0)
    if any(variable.is_free for variable in program.variables):
        return None
    corner = {v.name: v.decode_indices(v.encode_values(v.lower)) for v in program.variables}
    with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
        return ErrorAnalysis(corner, rounds_integers=False).analyze_objective(statements)[0].step

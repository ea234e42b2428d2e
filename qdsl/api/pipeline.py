"""The pipeline from a lowered model to a `SolverResult`: search, evaluate, verify the certificate, issue the status."""

import math
from concurrent.futures import Executor

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.api.warm_start import search_from_start
from qdsl.backends.base import Backend
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Options, Program
from qdsl.model.solution_evaluation import Evaluation, evaluate_solution
from qdsl.model.variables import Values
from qdsl.proofs.bounds import verify_bound
from qdsl.proofs.verification import verify_certificate
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import find_unique_row_indices
from qdsl.search.solver_result import Point, SolverResult
from qdsl.search.status import Certificate, Proof, issue_status

_SPARE_CANDIDATES = 20
"""Evaluated besides the `top`, when the problem only approximates the model."""
_MAX_ENUMERATED_DECISIONS = 20
"""A larger problem that its bounds prove infeasible is not searched, since its conflict explains it."""


def is_nonlinear(program: Program, lowered: LoweredModel) -> bool:
    return lowered.is_nonlinear or any(variable.is_free for variable in program.variables)


def solve_program(
    program: Program,
    lowered: LoweredModel,
    backend: Backend,
    settings: Settings,
    options: Options,
    starts: int,
    executor: Executor | None,
) -> SolverResult:
    if backend.capabilities.samples_programs:
        return select_best_candidates(program, backend.sample_program(program, settings), settings.top)[0]
    if is_nonlinear(program, lowered) and backend.capabilities.uses_highs:
        from qdsl.api.mixed_linear import solve_mixed_linear

        if (starts == 1 or backend.capabilities.requires_linear_form) and (
            result := solve_mixed_linear(program, lowered, backend, settings)
        ):
            return result
    if is_nonlinear(program, lowered) or backend.capabilities.window_bits:
        from qdsl.nonlinear import needs_windows, solve_nonlinear

        if is_nonlinear(program, lowered) or needs_windows(lowered, backend, options):
            return solve_nonlinear(program, lowered, backend, settings, options, starts, executor)
    problem = lowered.problem
    is_infeasible = problem.is_infeasible_by_bounds()
    if is_infeasible and problem.decision_count > _MAX_ENUMERATED_DECISIONS:
        samples = Samples(make_corner_assignments(problem), problem=problem)
    else:
        search_settings = settings.share_budget(0.1) if is_infeasible else settings
        samples = search_from_start(program, lowered, backend, search_settings, executor)
    certificate = Certificate(Proof.INFEASIBLE_BOUNDS) if is_infeasible else samples.certificate
    return _conclude_search(program, lowered, samples, certificate, settings)


def _conclude_search(
    program: Program, lowered: LoweredModel, samples: Samples, certificate: Certificate | None, settings: Settings
) -> SolverResult:
    """Evaluate the best `samples` in the model, verify `certificate` in exact arithmetic, and issue the status."""
    top, decode = settings.top, lowered.variable_map.decode_assignment
    candidates = select_distinct(samples.assignments, top + _SPARE_CANDIDATES * bool(lowered.rounded_statements))
    result, evaluation = select_best_candidates(program, list(map(decode, candidates)), top)
    is_feasible = not _get_sort_key(evaluation)[0]
    if certificate:
        verification = verify_certificate(
            program, lowered, certificate, candidates[0], evaluation, top, settings.budget
        )
        certificate = verification.certificate
        if verification.ranking:
            ranked = np.vstack([verification.ranking, candidates])
            result, is_feasible = _collect_ranked(program, list(map(decode, select_distinct(ranked, top))), top), True
    result.samples, result.status = samples, issue_status(is_feasible, certificate)
    result.summary |= {"backend": samples.method} if samples.method else {}
    if samples.bound > -math.inf and not lowered.rounded_statements:
        objective, violation_count = lowered.problem.evaluate(candidates[:1])
        result.cost_bound = verify_bound(samples.bound, math.inf if violation_count[0] else objective[0], evaluation)
    if not certificate:
        result.notes += [format_rounding_note(program, source) for source in lowered.rounded_statements]
    return result


def _collect_ranked(program: Program, ranked: list[Values], top: int) -> SolverResult:
    """Return the result for candidates that are `ranked` exactly, an order that float64 may not reproduce."""
    evaluations = [(values, evaluate_solution(program, values)) for values in ranked if top > 1]
    points = [
        Point(values, evaluation.objective) for values, evaluation in evaluations if not _get_sort_key(evaluation)[0]
    ]
    return SolverResult(ranked[0], issue_status(True, None), alternatives=points)


def select_distinct(assignments: Array, count: int) -> Array:
    """Return the first `count` distinct rows of `assignments`."""
    return assignments[:1] if count == 1 else assignments[find_unique_row_indices(assignments, count)]


def select_best_candidates(program: Program, candidates: list[Values], top: int) -> tuple[SolverResult, Evaluation]:
    """Return the `top` best `candidates` by the model's own evaluation, feasible ones first, and the evaluation of the
    best.
    """
    evaluated = sorted(
        ((evaluate_solution(program, values), values) for values in candidates), key=lambda pair: _get_sort_key(pair[0])
    )
    feasible_points = [
        Point(values, evaluation.objective) for evaluation, values in evaluated if not _get_sort_key(evaluation)[0]
    ]
    result = SolverResult(
        evaluated[0][1],
        issue_status(bool(feasible_points), None),
        alternatives=feasible_points[:top] if top > 1 else [],
    )
    return result, evaluated[0][0]


def _get_sort_key(evaluation: Evaluation) -> tuple[int, tuple[float, ...]]:
    is_finite = all(map(math.isfinite, evaluation.costs))
    return evaluation.violation_count + (not is_finite), evaluation.costs if is_finite else (math.inf,)


def format_rounding_note(program: Program, source: int) -> str:
    return (
        f"line {program.statements[source].span.line}: the numbers in `abs`, `min`, `max` or a comparison have no "
        "common step, so the search saw them rounded to 9 digits; the solution is evaluated on the numbers as written"
    )

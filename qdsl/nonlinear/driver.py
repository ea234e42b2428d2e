"""The entry point of the nonlinear solver: from each start, run the search that suits the model's variables."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np

from qdsl.backends import make_backend
from qdsl.backends.base import Backend
from qdsl.errors import BackendError
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Options, Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values
from qdsl.nonlinear import terms
from qdsl.nonlinear.context import SearchContext, Termination
from qdsl.nonlinear.grid.search import GridSearch
from qdsl.nonlinear.mixed_integer.driver import solve_exact_part, solve_mixed_integer
from qdsl.nonlinear.program import NonlinearProgram
from qdsl.nonlinear.ranking import Rank
from qdsl.nonlinear.recovery import solve_continuous
from qdsl.nonlinear.starts import draw_random_start, find_start, get_declared_starts, rescale_start
from qdsl.reductions.restrict_domain import find_ordered_decisions
from qdsl.search.budget import Budget
from qdsl.search.executor import run_on_executor
from qdsl.search.settings import Settings
from qdsl.search.solver_result import Point, SolverResult

_SOLVED_STATUSES = ("converged", "feasible")
_START_LOG_STDS = (2.0, 0.3, 1.0, 0.15, 0.5)
"""For successive starts, the standard deviation of the logarithm of their ratio to the first."""


def needs_windows(lowered: LoweredModel, backend: Backend, options: Options) -> bool:
    """Return True if a number has more bits than `backend` resolves, so that even a polynomial is solved in steps."""
    window_bits, problem = backend.capabilities.window_bits, lowered.problem
    if window_bits is None or options.method != "trust":
        return False
    return bool(
        (problem.domain_sizes[: problem.decision_count][find_ordered_decisions(problem)] > 2**window_bits).any()
    )


def solve_nonlinear(
    program: Program,
    lowered: LoweredModel,
    backend: Backend,
    settings: Settings,
    options: Options,
    start_count: int = 1,
    executor: Executor | None = None,
) -> SolverResult:
    """Solve from `start_count` starts, on `executor` if `backend` is local, and return the best result."""
    if start_count <= 1:
        return _solve_from_start(program, lowered, backend, settings, options, 0)
    if executor is not None and backend.capabilities.is_local:
        tasks = [(program, lowered, backend.name, settings, options, index) for index in range(start_count)]
        completed = run_on_executor(executor, _solve_on_worker, tasks, settings.budget)
        for _, worker_backend in completed:
            backend.merge_worker_state(worker_backend)
        return _merge_results(program, options, [result for result, _ in completed])
    results: list[SolverResult] = []
    for start_index in range(start_count):
        try:
            results.append(_solve_from_start(program, lowered, backend, settings, options, start_index))
        except BackendError as error:
            assert isinstance(error.partial, SolverResult)
            error.partial = _merge_results(program, options, [*results, error.partial])
            raise
        if settings.budget.is_exhausted():
            break
    return _merge_results(program, options, results)


def _solve_on_worker(
    program: Program,
    lowered: LoweredModel,
    backend_name: str,
    settings: Settings,
    options: Options,
    start_index: int,
    budget: Budget,
) -> tuple[SolverResult, Backend]:
    backend, settings = make_backend(backend_name), replace(settings, budget=budget)
    return _solve_from_start(program, lowered, backend, settings, options, start_index), backend


def _solve_from_start(
    program: Program, lowered: LoweredModel, backend: Backend, settings: Settings, options: Options, start_index: int
) -> SolverResult:
    context = SearchContext(program, lowered, backend, settings.derive_seed(0, start_index), options)
    with np.errstate(all="ignore"):
        declared = get_declared_starts(program, settings.initial_values)
        start = find_start(program, lowered, declared, np.random.default_rng(0))
        try:
            return context.build_result(_run_search(context, start, declared, start_index), start)
        except BackendError as error:
            values = context.iterations[-1].values if context.iterations else start
            note = f"backend `{backend.name}` failed before the search converged"
            error.partial = context.build_result(Termination.from_failure(values, (note,)), start)
            raise


def _run_search(context: SearchContext, start: Values, declared: Values, start_index: int) -> Termination:
    program, lowered = context.program, context.lowered
    if not any(variable.is_free for variable in terms.find_variables(terms.get_smooth_nodes(lowered))):
        if not lowered.is_nonlinear and not needs_windows(lowered, context.backend, context.options):
            return Termination(solve_exact_part(context, start))
        search = GridSearch(
            context, draw_random_start(program, lowered, start, context.rng, 1.0) if start_index else start
        )
        return search.run_newton() if context.options.method == "newton" else search.run_trust_region()
    nlp = NonlinearProgram(program, lowered, context.budget)
    iterate = rescale_start(nlp, nlp.create_iterate(start), declared)
    if start_index:
        log_std = _START_LOG_STDS[start_index % len(_START_LOG_STDS)]
        iterate = nlp.create_iterate(draw_random_start(program, lowered, iterate.values, context.rng, log_std))
    solve = solve_mixed_integer if lowered.problem.decision_count else solve_continuous
    return solve(context, nlp, iterate, allows_restarts=not start_index)


def _merge_results(program: Program, options: Options, results: list[SolverResult]) -> SolverResult:
    """Return the best of `results`, with the distinct solutions of all of them as its alternatives."""
    evaluated = [(result, evaluate_solution(program, result.values)) for result in results]
    evaluated.sort(key=lambda pair: (pair[0].status not in _SOLVED_STATUSES, Rank.from_evaluation(pair[1])))
    (best, best_evaluation), tolerance = evaluated[0], max(1e-6, 100 * options.tolerance)
    for result, evaluation in evaluated:
        is_new = not any(_are_close(program, result.values, other.values, tolerance) for other in best.alternatives)
        if result.status in _SOLVED_STATUSES and is_new:
            best.alternatives.append(Point(result.values, evaluation.objective))
    optima = [result.values for result, _ in evaluated if result.status == "converged"]
    distinct_count = sum(
        any(_are_close(program, values, point.values, tolerance) for values in optima) for point in best.alternatives
    )
    noun = "optimum" if distinct_count == 1 else "optima"
    best.notes.append(f"{len(optima)} of {len(results)} starts converged, to {distinct_count} distinct {noun}")
    cutoff = best_evaluation.cost - tolerance * abs(best_evaluation.cost)
    for result, evaluation in evaluated:
        if result.status == "not_converged" and evaluation.cost < cutoff:
            best.notes.append(f"one that did not converge reached {evaluation.objective:.6g}: {result.notes[0]}")
            break
    return best


def _are_close(program: Program, first: Values, second: Values, tolerance: float) -> bool:
    """Compare free reals to the relative `tolerance` (those near zero, to the largest value) and the rest exactly."""
    atol = 1e-12 + 1e-3 * tolerance * max(float(np.abs(values).max(initial=0)) for values in first.values())
    return all(
        np.allclose(first[v.name], second[v.name], tolerance * v.is_free, atol * v.is_free) for v in program.variables
    )

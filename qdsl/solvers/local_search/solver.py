"""The local search solver: selects a kernel for each problem, and runs independent workers on it in parallel."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Certificate, Proof
from qdsl.search.tasks import run_tasks
from qdsl.solvers.batch import make_progress_reporter, solve_in_turn
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.local_search.factor_graph import build_template
from qdsl.solvers.local_search.kernels.base import KernelFactory
from qdsl.solvers.local_search.kernels.evaluation import EvaluationKernel
from qdsl.solvers.local_search.kernels.expression import match_expression
from qdsl.solvers.local_search.kernels.general import GeneralKernel, prepare_general_kernel
from qdsl.solvers.local_search.kernels.knapsack import match_knapsack
from qdsl.solvers.local_search.kernels.minimax import match_minimax
from qdsl.solvers.local_search.kernels.pairwise import match_pairwise
from qdsl.solvers.local_search.kernels.qap import match_qap
from qdsl.solvers.local_search.kernels.tsp import match_tsp
from qdsl.solvers.local_search.tour_moves import find_tour
from qdsl.solvers.local_search.worker import AnnealingWorker

_DEFAULT_WORKER_COUNT = 2
"""Without a deadline the count is fixed, so that the result does not depend on the number of threads."""
_MAX_RECORDS = 10_000_000
"""Each worker has its own copy of the variable and row records."""
_MIN_THREADED_SECONDS = 0.02
"""A shorter search is mostly Python code, which threads would only serialise."""
_FIRST_WORKER_WORK = 2_000_000
"""If the first worker meets the bound within this work its result is used, so the others need not be set up."""


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Return samples for each of the independent `problems`. Small ones run first, and pass on their unused time."""
    report_progress = make_progress_reporter(settings)

    def report_objective(best: float) -> None:
        report_progress(lambda: f"best energy {best:.10g}" if best < math.inf else "no feasible solution yet")

    with announce_compilation(settings.announce):
        return solve_in_turn(partial(_solve_problem, report_objective=report_objective), problems, settings)


def select_kernel(problem: Problem, setup_seconds: float = math.inf) -> KernelFactory:
    """Return a factory for the fastest kernel that accepts `problem` and can be built in `setup_seconds`."""
    if problem.global_terms:
        return match_expression(problem, setup_seconds) or partial(EvaluationKernel, problem)
    if factory := match_tsp(problem):
        return factory
    # The other kernels have no tour moves.
    template = None if find_tour(problem) else build_template(problem)
    if template and (factory := match_qap(template) or match_pairwise(template) or match_knapsack(template)):
        return factory
    template, operator_set, screens = prepare_general_kernel(problem, template=template)
    return partial(GeneralKernel, template, operator_set, screens=screens)


def _solve_problem(problem: Problem, settings: Settings, report_objective: Callable[[float], None]) -> Samples:
    if not (problem.domain_sizes[: problem.decision_count] > 1).any():
        return Samples(np.zeros((1, problem.decision_count), np.int64), Certificate(Proof.ENUMERATION))
    # Bound tightening finds the optimum much sooner, but no alternatives: for those it gets every other worker.
    minimax = None if problem.global_terms else match_minimax(problem)
    factories = [] if minimax and settings.top == 1 else [select_kernel(problem, settings.budget.remaining_seconds)]
    workers = _run_workers(problem, [*factories, minimax] if minimax else factories, settings, report_objective)
    pool = workers[0].pool
    for worker in workers[1:]:
        pool.add(worker.pool.assignments, worker.pool.objectives, worker.pool.violation_counts)
    if pool.best_objective == math.inf:
        trivial = make_corner_assignments(problem)
        pool.add(trivial, *problem.evaluate(trivial))
    assignments = _append_run_results(pool, workers, settings.reads) if settings.reads else pool.assignments
    return Samples(assignments, Certificate(Proof.BOUND_MET) if workers[0].is_at_bound else None)


def _append_run_results(pool: SolutionPool, workers: list[AnnealingWorker], read_count: int) -> Ints:
    """Return the assignments of `pool`, then the best other run results of `workers`, up to `read_count` rows."""
    unmatched, rows = {assignment.tobytes() for assignment in pool.assignments}, list(pool.assignments)
    for *_, assignment in sorted((run for worker in workers for run in worker.run_results), key=lambda run: run[:2]):
        if assignment.tobytes() in unmatched:
            unmatched.remove(assignment.tobytes())
        elif len(rows) < read_count:
            rows.append(assignment)
    return np.array(rows)


def _run_workers(
    problem: Problem, factories: list[KernelFactory], settings: Settings, report_objective: Callable[[float], None]
) -> list[AnnealingWorker]:
    """Run the workers to completion. Return the first to reach the lower bound or, if none does, all of them."""
    count, lower_bound = _count_workers(problem, settings), problem.compute_lower_bound()
    finish_work = [math.inf] * count

    def run_worker(index: int, budget: Budget) -> AnnealingWorker | None:
        if index and (finish_work[0] < 0 or budget.is_exhausted()):
            return None
        kernel = factories[index % len(factories)](make_rng(settings.seed, index), settings.top)

        def is_preempted() -> bool:
            if index == 0:
                report_objective(float(kernel.search["best_objective"]))
                if kernel.search["work"] <= _FIRST_WORKER_WORK:
                    return False
            # Comparing work instead of time makes the same worker win on any number of threads.
            return min(finish_work) < (math.inf if budget.has_deadline else kernel.search["work"])

        reads = None if settings.reads is None else len(range(index, settings.reads, count))
        worker_settings = replace(settings, reads=reads, budget=budget.add_interrupt(is_preempted))
        worker = AnnealingWorker(kernel, problem, lower_bound, worker_settings)
        worker.run_search()
        if worker.is_at_bound:
            finish_work[index] = -1 if index == 0 and worker.work <= _FIRST_WORKER_WORK else worker.work
        return worker

    workers = run_tasks(run_worker, count, settings.threads, settings.budget)
    if min(finish_work) < math.inf:
        workers = [workers[int(np.argmin(finish_work))]]
    return [worker for worker in workers if worker is not None]


def _count_workers(problem: Problem, settings: Settings) -> int:
    count = _DEFAULT_WORKER_COUNT
    if settings.budget.has_deadline:
        record_count = len(problem.domain_sizes) + sum(map(len, problem.constraints)) + sum(map(len, problem.factors))
        threads = settings.threads if settings.budget.remaining_seconds >= _MIN_THREADED_SECONDS else 1
        count = min(threads, max(count, _MAX_RECORDS // record_count))
    return min(count, settings.reads or count)

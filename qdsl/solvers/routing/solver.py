"""The routing solver: independent workers on separate threads, whose solutions are merged."""

import math
from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.problem import Problem
from qdsl.problem.routing_term import RoutingTerm
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Certificate, Proof
from qdsl.search.tasks import run_tasks
from qdsl.solvers.batch import make_progress_reporter
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.routing.neighbourhood import build_neighbourhood
from qdsl.solvers.routing.worker import RoutingWorker

_DEFAULT_WORKER_COUNT = 2
"""Without a deadline the count is fixed, so that the result does not depend on the number of threads."""


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    with announce_compilation(settings.announce):
        return [
            _solve_problem(problem, settings.derive_seed(index).share_budget(1 / (len(problems) - index)))
            for index, problem in enumerate(problems)
        ]


def _solve_problem(problem: Problem, settings: Settings) -> Samples:
    [term] = problem.global_terms
    assert isinstance(term, RoutingTerm)
    other_ids = term.variables[term.partition_size :]
    neighbourhood = build_neighbourhood(
        term.data, term.program, problem.domain_sizes[other_ids], _list_groups(problem, other_ids)
    )
    count = settings.threads if settings.budget.has_deadline else _DEFAULT_WORKER_COUNT
    count, report_progress = min(count, settings.reads or count), make_progress_reporter(settings)
    workers = [
        RoutingWorker(
            term.data, term.program, neighbourhood, make_rng(settings.seed, index), settings.top, term.lower_bound
        )
        for index in range(count)
    ]
    order = np.argsort(term.variables)
    if problem.initial is not None:
        for index, worker in enumerate(workers):
            worker.set_start(problem.initial[term.variables], keeps_structure=index % 2 == 0)

    def format_progress() -> str:
        best = min(worker.best_objective for worker in workers)
        return f"best energy {best:.10g}" if best < math.inf else "no feasible solution yet"

    def run_worker(index: int, budget: Budget) -> None:
        def is_preempted() -> bool:
            if settings.tracker.is_improvement(problem, objective := workers[index].best_objective):
                settings.tracker.offer(problem, workers[index].get_best_assignment()[order], objective)
            if index == 0:
                report_progress(format_progress)
            # Without a deadline only an earlier worker preempts, so that the same one wins on any number of threads.
            return any(worker.has_reached_target for worker in workers[: count if budget.has_deadline else index])

        run_count = None if settings.reads is None else len(range(index, settings.reads, count))
        workers[index].run_search(budget.add_interrupt(is_preempted), run_count, settings.sweeps)

    run_tasks(run_worker, count, settings.threads, settings.budget)
    selected_workers = [worker for worker in workers if worker.has_reached_target][:1] or workers
    assignments = np.vstack([worker.list_assignments() for worker in selected_workers])[:, order]
    pool = SolutionPool(max(settings.top, settings.reads or 1), problem.decision_count)
    pool.add(assignments, *problem.evaluate(assignments))
    is_at_bound = pool.best_objective <= problem.compute_lower_bound() and pool.best_objective < math.inf
    return Samples(
        pool.assignments, Certificate(Proof.BOUND_MET) if is_at_bound and selected_workers is not workers else None
    )


def _list_groups(problem: Problem, variable_ids: Ints) -> Ints:
    """Return the start, within `variable_ids`, and the size of each variable's permutation; zeros if it has none."""
    groups = np.zeros((len(variable_ids), 2), np.int64)
    for permutation in problem.permutations:
        members = np.flatnonzero(np.isin(variable_ids, permutation))
        groups[members] = members[:1].sum(), len(members)
    return groups

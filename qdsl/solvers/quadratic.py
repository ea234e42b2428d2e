"""Solves a batch of independent, unconstrained quadratic problems, with one `Portfolio` for each."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.problem import Problem
from qdsl.problem.quadratic_form import QuadraticForm
from qdsl.problem.rounding import bound_expansion_error
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.status import Certificate, Proof
from qdsl.search.tasks import run_tasks
from qdsl.solvers.batch import add_grace_period, make_progress_reporter
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.portfolio import Portfolio, Solver

_DEFAULT_READS, _DEFAULT_SWEEPS = 64, 1000
_MAX_FULL_WORK_PROBLEMS = 4
"""A larger batch shares the default work of this many problems."""
_SCREENED_TERM_COUNT = 64
_BOUND_TOLERANCE = 1e-15

type SolverFactory = Callable[[QuadraticForm, np.random.Generator, Budget], Solver]


def solve_quadratic(problems: Sequence[Problem], settings: Settings, make_solver: SolverFactory) -> list[Samples]:
    """Return samples for each of `problems`, searched with the methods of the solver that `make_solver` builds."""
    budget, setup_budget = settings.budget, add_grace_period(settings.budget)
    seeds = np.random.default_rng(settings.seed).integers(2**62, size=len(problems)).tolist()
    has_fixed_work = settings.reads is not None or settings.sweeps is not None
    read_count, sweeps = (
        settings.reads or _DEFAULT_READS,
        _DEFAULT_SWEEPS if settings.sweeps is None else settings.sweeps,
    )
    portfolios, reads = [], []
    with announce_compilation(settings.announce):
        for problem, seed in zip(problems, seeds, strict=True):
            if setup_budget.is_exhausted():
                break
            solver = make_solver(QuadraticForm.from_problem(problem), np.random.default_rng(seed), budget)
            portfolio = Portfolio(solver, seed, settings.top, _make_bound_test(problem), problem.initial)
            portfolios.append(portfolio)
            reads.append(
                portfolio.sample_reads(read_count, sweeps, settings.threads, budget) if has_fixed_work else None
            )
        if not has_fixed_work or budget.has_deadline:
            _run_rounds(problems, portfolios, settings)
        results = [
            Samples(
                _merge_reads(portfolio.collect_solutions(budget), states), _make_certificate(problem, portfolio.proof)
            )
            for problem, portfolio, states in zip(problems, portfolios, reads, strict=False)
        ]
    return results + [Samples(make_corner_assignments(problem)) for problem in problems[len(results) :]]


def _make_certificate(problem: Problem, proof: Proof | None) -> Certificate | None:
    if proof is None:
        return None
    return Certificate(proof, bound_expansion_error(problem) if proof is Proof.SEPARABLE else 0.0)


def _merge_reads(solutions: Array, reads: Array | None) -> Array:
    """Return the `solutions` that are not among `reads`, followed by `reads`."""
    if reads is None:
        return solutions.astype(np.int64)
    keys = {read.tobytes() for read in reads}
    return np.concatenate(
        [solutions[[solution.tobytes() not in keys for solution in solutions]], reads], dtype=np.int64
    )


def _run_rounds(problems: Sequence[Problem], portfolios: list[Portfolio], settings: Settings) -> None:
    """Run rounds until all `portfolios` converge. Any remaining time goes to those not proved optimal."""
    budget, report_progress = settings.budget, make_progress_reporter(settings)
    fraction = min(1.0, _MAX_FULL_WORK_PROBLEMS / max(len(portfolios), 1))
    while not budget.is_exhausted():
        unfinished = [portfolio for portfolio in portfolios if not portfolio.is_finished]
        active = [portfolio for portfolio in unfinished if not portfolio.has_converged]
        active = active or unfinished if budget.has_deadline else [p for p in active if p.can_run_round(fraction)]
        if not active:
            return
        _run_round(active, settings.threads, budget)
        for problem, portfolio in zip(problems, portfolios, strict=False):
            if portfolio.take_improvement():
                settings.tracker.offer_unevaluated(problem, portfolio.best.states[0].astype(np.int64))
        report_progress(lambda: _format_progress(problems, portfolios))


def _run_round(portfolios: list[Portfolio], threads: int, budget: Budget) -> None:
    """Run one round of each of `portfolios`: small problems on one thread each, then large ones on all `threads`."""
    portfolios = sorted(portfolios, key=lambda portfolio: portfolio.solver.size)
    sizes = np.array([portfolio.solver.size for portfolio in portfolios])
    fractions = sizes / sizes[::-1].cumsum()[::-1]  # of the time that remains when each one starts
    small_count = int(np.count_nonzero(2 * threads * sizes < sizes.sum()))

    def run_portfolio(index: int, task_budget: Budget) -> None:
        if not task_budget.is_exhausted():
            thread_count = 1 if index < small_count else threads
            round_budget = task_budget.share(min(1.0, fractions[index] * threads / thread_count))
            portfolios[index].run_round(thread_count, replace(round_budget, is_interrupted=task_budget.is_exhausted))

    run_tasks(run_portfolio, small_count, threads, budget)
    for index in range(small_count, len(portfolios)):
        run_portfolio(index, budget)


def _make_bound_test(problem: Problem) -> Callable[[Array], bool]:
    """Return a predicate for whether an assignment attains `problem.lower_bound()`.

    The bound has every term at its minimum, so testing a few terms first nearly always avoids computing it.
    """
    get_bound = functools.cache(problem.compute_lower_bound)
    blocks = [block for cost in problem.costs for block in cost.polynomial.blocks]

    def reaches_bound(state: Array) -> bool:
        for block in blocks:
            variables, coefficients = block.variables[:_SCREENED_TERM_COUNT], block.coefficient[:_SCREENED_TERM_COUNT]
            is_maximal = (state[variables] == problem.domain_sizes[variables] - 1).all(axis=1)
            if not np.where(coefficients > 0, (state[variables] == 0).any(axis=1), is_maximal).all():
                return False
        objective = problem.evaluate(state[None].astype(np.int64))[0][0]
        return bool(objective <= get_bound() + _BOUND_TOLERANCE * abs(get_bound()))

    return reaches_bound


def _format_progress(problems: Sequence[Problem], portfolios: list[Portfolio]) -> str:
    if len(problems) > 1:
        return f"{sum(p.is_finished or p.has_converged for p in portfolios)} of {len(problems)} components converged"
    return f"best energy {problems[0].evaluate(portfolios[0].best.states[:1].astype(np.int64))[0][0]:.10g}"

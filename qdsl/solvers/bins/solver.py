"""The solver for objectives that count bins. Side constraints that its kernels lack go to the general local search."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem import Factors, Problem
from qdsl.reductions.fix_variables import FREE, FixVariables, substitute_values
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.batch import make_progress_reporter, run_racing_workers, solve_in_turn
from qdsl.solvers.bins.bounds import bound_bin_count
from qdsl.solvers.bins.descent import BinDescent, close_bin
from qdsl.solvers.bins.state import build_instance
from qdsl.solvers.bins.structure import BinProblem, detect_bins
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.jit.rng import make_rng

_BOUND_FRACTION, _RELAXED_FRACTION, _GENERAL_FRACTION, _ATTEMPT_FRACTION = 0.1, 0.1, 0.25, 0.5
"""Of the remaining budget. The last three are for a problem with side constraints."""
_MAX_UNTIMED_FAILURES = 2


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    with announce_compilation(settings.announce):
        return solve_in_turn(_solve_problem, problems, settings)


def _search_generally(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    from qdsl.solvers.local_search import solver

    return solver.solve(problems, settings)


def _solve_problem(problem: Problem, settings: Settings) -> Samples:
    structure = detect_bins(problem)
    assert structure is not None
    min_count = bound_bin_count(structure, settings.budget.share(_BOUND_FRACTION))
    bound, pool = structure.compute_objective(min_count), SolutionPool(1, problem.decision_count)
    descent_settings = settings.share_budget(_RELAXED_FRACTION) if structure.has_side_constraints else settings
    assignments = np.array(
        [structure.make_assignment(bins) for bins in _run_descents(structure, min_count, descent_settings)]
    )
    pool.add(assignments, *problem.evaluate(assignments))
    if problem.initial is not None:
        pool.add(problem.initial[None], *problem.evaluate(problem.initial[None]))
    if structure.has_side_constraints:
        _descend_with_side_constraints(structure, min_count, pool, settings)
    is_at_bound = pool.best_objective < bound + structure.candidate.coefficient / 2
    return Samples(pool.assignments, Certificate(Proof.BOUND_MET) if is_at_bound else None, bound=bound)


def _run_descents(structure: BinProblem, min_count: int, settings: Settings) -> list[Ints]:
    problem, instance = structure.candidate.problem, build_instance(structure)
    report_progress = make_progress_reporter(settings)

    def run_descent(index: int, budget: Budget) -> tuple[Ints, bool]:
        descent = BinDescent(structure, instance, min_count, make_rng(settings.seed, index))

        def report_count() -> bool:
            if descent.used_count < math.inf:
                objective = structure.compute_objective(int(descent.used_count))
                if settings.tracker.is_improvement(problem, objective):
                    settings.tracker.offer_unevaluated(problem, structure.make_assignment(descent.bins))
                if index == 0:
                    report_progress(lambda: f"best energy {objective:.10g}")
            return False

        descent.run_search(budget.add_interrupt(report_count))
        report_count()
        return descent.bins, descent.is_at_bound

    return run_racing_workers(run_descent, settings)


def _descend_with_side_constraints(
    structure: BinProblem, min_count: int, pool: SolutionPool, settings: Settings
) -> None:
    """Add the general search's solutions to `pool`: first with the objective, then with one bin less at a time."""
    problem, budget, failure_count, attempt = structure.candidate.problem, settings.budget, 0, 0
    target = structure.compute_objective(min_count) + structure.candidate.coefficient / 2
    while pool.best_objective > target and not budget.is_exhausted():
        best_objective, attempt_settings = pool.best_objective, settings.derive_seed(attempt)
        bins = pool.assignments[0, structure.candidate.items]
        is_open = close_bin(structure, bins, failure_count) if attempt and best_objective < math.inf else None
        if is_open is None:
            fraction = 1.0 if attempt else _GENERAL_FRACTION
            assignments = _search_generally([problem], attempt_settings.share_budget(fraction))[0].assignments
        else:
            assignments = _search_open_bins(structure, bins, is_open, attempt_settings.share_budget(_ATTEMPT_FRACTION))
        pool.add(assignments, *problem.evaluate(assignments))
        settings.tracker.offer(problem, pool.assignments[0], pool.best_objective)
        failure_count = 0 if pool.best_objective < best_objective or not attempt else failure_count + 1
        attempt += 1
        if not budget.has_deadline and (failure_count >= _MAX_UNTIMED_FAILURES or pool.best_objective == math.inf):
            return


def _search_open_bins(structure: BinProblem, bins: Ints, is_open: Bools, settings: Settings) -> Ints:
    """Return assignments from a search for feasibility from `bins`, in which the items take only those in `is_open`."""
    problem, items = structure.candidate.problem, structure.candidate.items
    ones = np.ones(len(items), np.int64)
    closure = Factors(
        items[:, None], ones[:, None], 0 * ones, np.full(len(ones), np.nan), (~is_open).astype(float), True, 0
    )
    fixed, is_decision = np.full(problem.decision_count, FREE), structure.gates < problem.decision_count
    fixed[structure.gates[is_decision]] = is_open[is_decision]
    initial = structure.make_assignment(np.where(is_open[bins], bins, is_open.argmax()))
    restricted = substitute_values(
        replace(problem, costs=(), factors=(*problem.factors, closure), initial=initial), fixed
    )
    return FixVariables().invert(_search_generally([restricted], settings)[0].assignments, fixed)

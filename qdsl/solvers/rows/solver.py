"""The solver for linear rows: one Lagrangian relaxation, and then an independent search on each thread."""

import math
from collections.abc import Sequence

import numpy as np

from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.batch import make_progress_reporter, run_racing_workers, solve_in_turn
from qdsl.solvers.jit.compile import announce_compilation
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.rows.assignment import AssignmentSearch
from qdsl.solvers.rows.covering import CoveringSearch
from qdsl.solvers.rows.knapsack import KnapsackSearch
from qdsl.solvers.rows.prices import compute_prices
from qdsl.solvers.rows.program import Form, detect_form
from qdsl.solvers.rows.search import CoreSearch

_SEARCHES = {Form.COVERING: CoveringSearch, Form.KNAPSACK: KnapsackSearch, Form.ASSIGNMENT: AssignmentSearch}
_PRICING_FRACTION = 0.4


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    with announce_compilation(settings.announce):
        return solve_in_turn(_solve_problem, problems, settings)


def _solve_problem(problem: Problem, settings: Settings) -> Samples:
    detected = detect_form(problem)
    assert detected is not None
    form, program = detected
    prices, report_progress = (
        compute_prices(program, settings.budget.share(_PRICING_FRACTION)),
        make_progress_reporter(settings),
    )

    def run_worker(index: int, budget: Budget) -> tuple[CoreSearch, bool]:
        search = _SEARCHES[form](prices, make_rng(settings.seed, index))  # type: ignore[abstract]
        if problem.initial is not None:
            initial = np.flatnonzero(program.labels == problem.initial[program.groups])
            if len(initial) == problem.decision_count:
                search.offer_choice(initial)

        def report_objective() -> bool:
            if settings.tracker.is_improvement(problem, search.objective):
                settings.tracker.offer_unevaluated(problem, program.labels[search.chosen])
            if index == 0 and search.objective < math.inf:
                report_progress(lambda: f"best energy {search.objective:.10g}")
            return False

        search.run_search(budget.add_interrupt(report_objective))
        if search.objective == math.inf:
            search.complete_choice()
        report_objective()
        return search, search.is_at_bound

    best = min(run_racing_workers(run_worker, settings), key=lambda search: search.objective)
    certificate = Certificate(Proof.BOUND_MET) if best.is_at_bound else None
    return Samples(program.labels[best.chosen][None], certificate, bound=prices.safe_bound)

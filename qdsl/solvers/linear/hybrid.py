"""Annealing, branch and cut, and exact subproblems on one linear form, with the cores going to what improves it."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.search.budget import Budget
from qdsl.search.cores import CoreScheduler
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.tasks import run_tasks
from qdsl.solvers.batch import make_progress_reporter
from qdsl.solvers.linear.gated_rows import find_gated_rows
from qdsl.solvers.linear.incumbent import ANNEAL, HIGHS, Incumbent, Report
from qdsl.solvers.linear.linear_form import AUXILIARY, LinearForm
from qdsl.solvers.linear.milp import Relaxation
from qdsl.solvers.linear.relaxation import solve_relaxation
from qdsl.solvers.linear.subproblems import SubproblemSearch
from qdsl.solvers.linear.tree import search_tree

if TYPE_CHECKING:
    from qdsl.solvers.linear.core_annealing import CoreAnnealer

type Anneal = Callable[[Settings], Samples]

_WAIT_SECONDS = 0.002
_HIGHS_ONLY_SECONDS, _HIGHS_ONLY_FRACTION = 0.15, 0.1
"""HiGHS runs alone at first, since it solves an easy program before the annealer has loaded."""
_STAGE_FRACTIONS = (0.06, 0.15, 0.3, 1.0)
"""Of the time that remains when each stage begins."""
_MIN_STAGE_SECONDS = 0.1
_MIN_GAP_REDUCTION = 0.1
"""The fraction of the gap that the bound must close in a stage for HiGHS to keep its cores."""
_MAX_CORE_GAP = 0.1
_MAX_TIGHT_GAP = 0.03
"""HiGHS also keeps its cores if the relaxation is this tight."""
_MAX_WORSE_ANNEALS = 2
"""After this many runs that end behind the incumbent, the annealer gives up its cores."""
_TREE_WEIGHT = 0.6
_MAX_SUBPROBLEM_SEARCHES = 8
_RELAXATION_WORK, _TREE_WORK, _SUBPROBLEM_WORK = 3e7, 3e6, 4e6
"""Without a deadline: polls of HiGHS times the size of the program."""
_CORE_RUN_COUNT = 4
_BASE_SIZE = 2000
_REAL_WORK_FACTOR = 10
"""A program with reals has no annealer to fall back on."""
_SHORT_TREE_OPTIONS = {"mip_heuristic_run_rins": False, "mip_heuristic_run_rens": False, "mip_allow_restart": False}


class HybridSearch:
    """The search of `form`. Without a deadline its parts run in sequence for fixed work, so that a seed repeats."""

    def __init__(
        self,
        form: LinearForm,
        settings: Settings,
        anneal: Anneal | None = None,
        report: Report | None = None,
        anneals_core: bool = True,
    ) -> None:
        """Without `anneals_core`, `anneal` takes the place of the annealer of the reduced-cost core."""

        def offer_to_tracker(solution: Array, objective: float) -> None:
            settings.tracker.offer(form.problem, form.decode_solution(solution), objective)

        self.incumbent = incumbent = Incumbent(form, settings.budget, report or offer_to_tracker)
        if form.problem.initial is not None and not form.has_reals:
            incumbent.offer_assignment(form.problem.initial, ANNEAL if anneal else HIGHS)
        self._form, self._settings, self._anneal, self._anneals_core = form, settings, anneal, anneals_core
        self._budget = settings.budget.add_interrupt(incumbent.finished.is_set)
        self._report_progress = make_progress_reporter(settings, "HiGHS")
        self._gated = find_gated_rows(form.milp)
        self._relaxation: Relaxation | None = None
        self._core: CoreAnnealer | None = None
        self._annealed: list[Samples] = []
        self._has_core_run, self._worse_anneal_count = False, 0

    def run_search(self, is_tree_only: bool = False) -> None:
        """Search until the gap closes or the budget ends. With `is_tree_only`, that is plain branch and cut."""
        scheduler = CoreScheduler(self._settings.threads, self._budget)
        try:
            if is_tree_only or not (self._form.owners != AUXILIARY).any():
                self._run_alone(scheduler, lambda budget: search_tree(self.incumbent, self._settings.seed, budget))
            elif self._budget.has_deadline:
                self._run_concurrently(scheduler)
            else:
                self._run_sequentially(scheduler)
        finally:
            scheduler.close()

    def collect_samples(self) -> Samples:
        """Return the incumbent and the annealer's samples, for a form without reals."""
        incumbent, solution = self.incumbent, self.incumbent.solution
        batches: list[Array] = [] if solution is None else [self._form.decode_solution(solution)[None]]
        batches += [samples.assignments for samples in self._annealed]
        certificate = next((samples.certificate for samples in self._annealed if samples.certificate), None)
        return Samples(
            np.concatenate(batches or [make_corner_assignments(self._form.problem)]),
            certificate or (incumbent.certificate if solution is incumbent.solution else None),
            bound=incumbent.safe_bound,
            method=incumbent.method,
        )

    def _run_alone(self, scheduler: CoreScheduler, search: Callable[[Budget], object]) -> None:
        scheduler.start_search(search)
        self._wait_until(scheduler, self._settings.budget)

    def _run_sequentially(self, scheduler: CoreScheduler) -> None:
        incumbent, seed = self.incumbent, self._settings.seed
        polls_per_work = (1 if self._anneal else _REAL_WORK_FACTOR) / (len(self._form.milp.values) + _BASE_SIZE)

        def search_root(budget: Budget) -> None:
            self._relaxation = solve_relaxation(incumbent, self._gated, budget, _RELAXATION_WORK * polls_per_work)
            if not budget.is_exhausted() and (self._relaxation or not self._anneal):
                search_tree(incumbent, seed, budget, _TREE_WORK * polls_per_work, _SHORT_TREE_OPTIONS)

        def search_subproblems(budget: Budget) -> None:
            if self._relaxation:
                search = SubproblemSearch(incumbent, self._relaxation, self._gated, seed)
                search.run_search(budget, _SUBPROBLEM_WORK * polls_per_work)
            if incumbent.solution is None and not self._anneal and not budget.is_exhausted():
                search_tree(incumbent, seed, budget, options={"mip_max_improving_sols": 1})

        self._run_alone(scheduler, search_root)
        if self._anneal and not incumbent.finished.is_set():
            self._run_annealing(self._settings)
            if not self._budget.is_exhausted() and (core := self._get_core_annealer()):
                core.run_search(seed, self._budget, _CORE_RUN_COUNT)
        if not self._budget.is_exhausted():
            self._run_alone(scheduler, search_subproblems)

    def _run_concurrently(self, scheduler: CoreScheduler) -> None:
        incumbent, settings, budget = self.incumbent, self._settings, self._budget

        def search_subproblems(task_budget: Budget) -> None:
            if relaxation := solve_relaxation(incumbent, self._gated, task_budget, math.inf):
                self._relaxation = relaxation
                for index in range(min(settings.threads, _MAX_SUBPROBLEM_SEARCHES)):
                    search = SubproblemSearch(incumbent, relaxation, self._gated, settings.derive_seed(index).seed)
                    scheduler.start_search(search.run_search)

        scheduler.start_search(search_subproblems)
        scheduler.start_search(lambda task_budget: search_tree(incumbent, settings.seed, task_budget), _TREE_WEIGHT)
        if not self._anneal:
            return self._wait_until(scheduler, budget)
        self._wait_until(scheduler, budget.share(_HIGHS_ONLY_FRACTION).cap_seconds(_HIGHS_ONLY_SECONDS))
        highs_share = 0.5
        for stage, fraction in enumerate(_STAGE_FRACTIONS):
            if budget.is_exhausted():
                return
            fraction = min(max(fraction, _MIN_STAGE_SECONDS / max(budget.remaining_seconds, _MIN_STAGE_SECONDS)), 1.0)
            bound = incumbent.bound
            self._run_stage(scheduler, stage, budget.share(1.0 if highs_share == 0 else fraction), highs_share)
            if stage:
                highs_share = self._choose_highs_share(bound)

    def _run_stage(self, scheduler: CoreScheduler, stage: int, budget: Budget, highs_share: float) -> None:
        """Give HiGHS `highs_share` of the cores or, with one core, of the time."""
        threads = self._settings.threads
        highs_count = 0 if scheduler.is_idle else int(highs_share * threads + 0.25)
        if threads == 1:
            scheduler.set_core_count(1)
            self._wait_until(scheduler, budget.share(highs_share))
            highs_count = int(highs_share == 1 and not scheduler.is_idle)
        scheduler.set_core_count(highs_count)
        if highs_count < threads and not budget.is_exhausted():
            settings = replace(self._settings.derive_seed(stage), budget=budget, threads=threads - highs_count)
            # The general annealer runs once in any case, and keeps running while it holds the incumbent.
            needs_general_run = stage and (
                not self._annealed or (self.incumbent.method == ANNEAL and self._has_core_run)
            )
            if not needs_general_run and (core := self._get_core_annealer()):
                self._has_core_run = True
                run_tasks(
                    lambda index, task_budget: core.run_search(settings.derive_seed(index).seed, task_budget),
                    settings.threads,
                    settings.threads,
                    budget,
                )
            if not budget.is_exhausted():
                self._run_annealing(settings)
        self._wait_until(scheduler, budget)

    def _get_core_annealer(self) -> CoreAnnealer | None:
        """Return the annealer of the core, if the program has only 0-1 decisions and a tight relaxation."""
        form, relaxation, objective = self._form, self._relaxation, self.incumbent.objective
        if self._core or not self._anneals_core or relaxation is None or objective == math.inf:
            return self._core
        is_binary = (form.owners != AUXILIARY) & (form.milp.upper <= 1)
        if is_binary[form.milp.is_used].all() and objective - relaxation.bound <= _MAX_CORE_GAP * abs(objective):
            from qdsl.solvers.linear.core_annealing import CoreAnnealer

            self._core = CoreAnnealer(self.incumbent, relaxation)
        return self._core

    def _choose_highs_share(self, previous_bound: float) -> float:
        incumbent, gap = self.incumbent, self.incumbent.objective - self.incumbent.bound
        if incumbent.solution is None:
            return 0.5
        if incumbent.method != ANNEAL:
            is_annealer_worse = self._worse_anneal_count >= _MAX_WORSE_ANNEALS
            return 1.0 if is_annealer_worse and incumbent.method == HIGHS and not self._core else 0.5
        is_closing = math.isfinite(gap) and incumbent.bound - previous_bound >= _MIN_GAP_REDUCTION * gap
        return 0.5 if is_closing or gap <= _MAX_TIGHT_GAP * abs(incumbent.objective) else 0.0

    def _run_annealing(self, settings: Settings) -> None:
        assert self._anneal
        samples = self._anneal(settings)
        objectives, violation_counts = self._form.problem.evaluate(samples.assignments)
        objectives[violation_counts > 0] = math.inf
        self._annealed.append(samples)
        self._worse_anneal_count += bool(objectives.min() > self.incumbent.objective)
        self.incumbent.offer_assignment(samples.assignments[objectives.argmin()], ANNEAL)
        if samples.certificate:
            self.incumbent.finished.set()

    def _wait_until(self, scheduler: CoreScheduler, budget: Budget) -> None:
        """Wait until `budget` is exhausted or no background search is left."""
        incumbent = self.incumbent
        while not (budget.is_exhausted() or scheduler.is_idle):
            time.sleep(_WAIT_SECONDS)
            self._report_progress(lambda: f"best energy {incumbent.objective:.10g}, bound {incumbent.safe_bound:.10g}")

"""One thread's restart loop: a pilot run that calibrates the schedule, then annealing runs of increasing length."""

import math
import time

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.problem import Problem
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool, rank_solutions
from qdsl.search.stopping import StoppingRule
from qdsl.solvers.local_search.kernels.base import SearchKernel
from qdsl.solvers.local_search.schedule import PRESETS, AdaptiveSchedule

_MAX_STAGE_WORK = 10_000_000
"""The maximum work between two polls of the budget."""
_STAGE_COUNT = 24
_MIN_PILOT_STAGE_WORK = 30_000
_PILOT_FROZEN_STAGES, _FROZEN_UPHILL_RATE, _HOT_UPHILL_RATE = 3, 1e-4, 0.1
_QUENCH_FRACTION = 0.03
"""The fraction of a run at temperature zero."""
_SHORT_RUN_SWEEPS, _SHORT_RUN_QUENCH_FRACTION = 1_000, 0.09
"""A short run leaves more violations to repair."""
_FIRST_RUN_SWEEPS, _MAX_READ_SWEEPS, _MAX_RUN_SWEEPS = 40, 2_000, 30_000
_MIN_RUN_WORK, _FIRST_RUN_WORK = 1_000, 200_000
_MAX_RUNS = 64
_WARM_FRACTIONS = (1.0, 0.7, 0.4, 0.85, 0.55)
"""The part of the cooling schedule that successive runs from the initial solution skip."""
_MIN_HIT_COUNT = 5
_MIN_STALL_SWEEPS, _STALL_FACTOR = 10_000, 8
"""A stall is a period in which no run finds a feasible solution, after one has."""
_INFEASIBLE_WORK_FACTOR = 4
"""Multiplies the default work while no solution is feasible."""
_RECOMPUTE_TEMPERATURE_RATIO = 1e-6
_TARGET_TOLERANCE, _HIT_TOLERANCE = 1e-9, 1e-13


class AnnealingWorker:
    """Searches `problem` with `kernel` until `lower_bound` is met or the work in `settings` is done.

    Without `settings.reads` or a deadline, a `StoppingRule` and the size of the problem limit the work.
    """

    def __init__(self, kernel: SearchKernel, problem: Problem, lower_bound: float, settings: Settings) -> None:
        self._kernel, self._problem, self._lower_bound, self._settings = kernel, problem, lower_bound, settings
        self._search, self._costs, self._budget = kernel.search, kernel.cost_model, settings.budget
        self.pool = SolutionPool(settings.top, problem.decision_count)
        self.run_results: list[tuple[int, float, Ints]] = []
        """If `settings.reads` is given, each run's best violation count, objective and assignment."""
        self.is_at_bound = False
        """Whether `settings.top` solutions attain the lower bound."""
        self._schedule = AdaptiveSchedule(self._costs)
        self._stopping = StoppingRule(_MIN_HIT_COUNT, _MIN_STALL_SWEEPS * self._costs.sweep_work, _STALL_FACTOR)
        self._search["best_objective"] = math.inf
        self._run_count = 0
        self._warm_pool = SolutionPool(1, problem.decision_count)
        """The best of `problem.initial` and the runs that descend from it."""
        self._recompute_temperature = self._kernel_seconds = 0.0

    @property
    def work(self) -> int:
        return int(self._search["work"])

    def run_search(self) -> None:
        if (initial := self._problem.initial) is not None:
            for pool in (self.pool, self._warm_pool):
                pool.add(initial[None], *self._problem.evaluate(initial[None]))
        self._run_pilot()
        reads = self._settings.reads
        while self._run_count != reads and not self._should_stop():
            available = self._estimate_available_work()
            if available < self._costs.sweep_work / 2:
                return
            run_work = self._choose_run_work(available)
            is_last = run_work == available
            self._schedule.preset = PRESETS[0 if is_last else self._run_count % len(PRESETS)]
            is_timed = is_last and reads is None and self._budget.has_deadline
            is_leading = self._warm_pool.best_objective <= self.pool.best_objective < math.inf
            if len(self._warm_pool) and (not self._run_count or (is_leading if is_last else self._run_count % 2 == 0)):
                self._run_warm(run_work, is_timed)
            else:
                self._run_annealing(run_work, is_timed)
            self._run_count += 1

    def _run_warm(self, run_work: float, is_timed: bool) -> None:
        """Anneal the best descendant of the initial solution from a low temperature, then restore the state."""
        kernel, skipped_fraction = self._kernel, _WARM_FRACTIONS[self._run_count // 2 % len(_WARM_FRACTIONS)]
        previous = kernel.decode_state(kernel.state)
        kernel.set_assignment(self._warm_pool.assignments[0])
        self._run_annealing(run_work, is_timed, skipped_fraction)
        self._warm_pool.add(*self._collect_solutions())
        kernel.set_assignment(previous)

    def _should_stop(self) -> bool:
        return self.is_at_bound or self._budget.is_exhausted()

    def _estimate_available_work(self) -> float:
        """Return the work for all remaining runs, or for the next run if `settings.reads` is given."""
        reads, sweep_work, stopping = self._settings.reads, self._costs.sweep_work, self._stopping
        if self._budget.has_deadline:
            speed = self.work / self._kernel_seconds if self._kernel_seconds else 1e9 / self._costs.slowdown
            return self._budget.remaining_seconds * speed / (reads - self._run_count if reads else 1)
        work_limit = self._costs.default_work
        if reads is not None:
            return min(max(work_limit / reads, _FIRST_RUN_SWEEPS * sweep_work), _MAX_READ_SWEEPS * sweep_work)
        is_feasible = stopping.best_objective < math.inf
        if stopping.is_confirmed or self._run_count >= _MAX_RUNS or (is_feasible and stopping.is_stalled):
            return 0.0
        if not is_feasible and self.work > 0.9 * work_limit:
            work_limit *= _INFEASIBLE_WORK_FACTOR
        work_limit = min(work_limit, self._budget.work_limit)
        return work_limit - self.work if self.work < 0.9 * work_limit else 0.0

    def _choose_run_work(self, available: float) -> float:
        sweeps, sweep_work = self._settings.sweeps, self._costs.sweep_work
        if sweeps is not None:
            return min(max(sweeps * sweep_work, _MIN_RUN_WORK), available if self._budget.has_deadline else math.inf)
        first_work = _FIRST_RUN_SWEEPS * sweep_work + _FIRST_RUN_WORK
        work = min(first_work << min(self._run_count, 30), _MAX_RUN_SWEEPS * sweep_work)
        return available if self._settings.reads is not None or available < 4 * work else work

    def _run_pilot(self) -> None:
        """Measure the energy scales on a random walk, then cool quickly until no uphill move is accepted."""
        search, sweep_work = self._search, self._costs.sweep_work
        self._begin_run()
        search["weight_growth"] = search["weight_decay"] = search["min_weight"] = search["max_weight"] = 1.0
        search["temperature"] = math.inf
        self._run_kernel(0)  # loads the compiled code, which must not count towards the kernel's speed
        self._kernel_seconds = 0.0
        requested_work = (self._settings.sweeps or math.inf) * sweep_work
        work = min(3.0 * sweep_work, self._estimate_available_work() / 200, requested_work / 50, _MAX_STAGE_WORK)
        work = max(work, _MIN_PILOT_STAGE_WORK)
        self._run_kernel(work)
        self._schedule.calibrate_scales(search)
        temperature = self._recompute_temperature = 2 * self._schedule.typical_delta
        min_temperature, frozen_stages = 1e-40 * self._schedule.typical_delta, 0
        while frozen_stages < _PILOT_FROZEN_STAGES and temperature > min_temperature and not self._should_stop():
            self._run_stage(temperature, work, 0.5, 20 * work)
            uphill_count, move_count = int(search["uphill_count"]), int(search["move_count"])
            frozen_stages = 0 if uphill_count > _FROZEN_UPHILL_RATE * move_count else frozen_stages + 1
            temperature *= 0.5 if uphill_count > _HOT_UPHILL_RATE * move_count else 0.7
        self._run_quench(work)
        self._end_run()

    def _run_annealing(self, run_work: float, is_timed: bool, skipped_fraction: float = 0.0) -> None:
        """Cool geometrically over `run_work` or, if `is_timed`, over the time until the deadline."""
        initial, final = self._schedule.estimate_temperature_range()
        initial *= (final / initial) ** skipped_fraction
        self._begin_run()
        self._kernel.recompute_sums()
        self._recompute_temperature = initial
        is_short = self._costs.constraint_count and run_work < _SHORT_RUN_SWEEPS * self._costs.sweep_work
        cooling_fraction = 1 - (_SHORT_RUN_QUENCH_FRACTION if is_short else _QUENCH_FRACTION)
        start_work, seconds, progress = self.work, self._budget.remaining_seconds, 0.0
        stage_work = min(run_work / _STAGE_COUNT + 1, _MAX_STAGE_WORK)
        while progress < 1 and not self._should_stop():
            self._run_stage(
                initial * (final / initial) ** progress, stage_work, max(progress, skipped_fraction), run_work
            )
            self._report_incumbent()
            if is_timed:
                progress = (seconds - self._budget.remaining_seconds) / max(cooling_fraction * seconds, 1e-9)
            else:
                progress = (self.work - start_work) / (cooling_fraction * run_work)
        self._run_quench(_QUENCH_FRACTION * run_work)
        self._end_run()
        self._kernel.adapt_operators()

    def _report_incumbent(self) -> None:
        tracker, context = self._settings.tracker, self._kernel.context
        if tracker.is_improvement(self._problem, objective := float(context.objectives.min())):
            state = context.solutions[context.objectives.argmin()]
            tracker.offer(self._problem, self._kernel.decode_state(state), objective)

    def _run_stage(self, temperature: float, work: float, progress: float, run_work: float) -> None:
        if temperature < _RECOMPUTE_TEMPERATURE_RATIO * self._recompute_temperature:
            self._kernel.recompute_sums()
            self._recompute_temperature = temperature
        self._search["temperature"] = temperature
        if self._costs.constraint_count:
            self._schedule.configure_weights(self._search, progress, run_work)
        self._run_kernel(work)
        self._schedule.record_acceptance(self._search)

    def _run_quench(self, work: float) -> None:
        """Descend for `work` with increasing penalty weights, and continue while the violation count decreases."""
        search, costs, end = self._search, self._costs, self.work + work
        search["temperature"] = 0.0
        stall_limit = max(costs.sweep_work, costs.update_period) if costs.constraint_count else 0
        min_violation_count, repair_end = math.inf, end
        while self.work < (repair_end if search["violation_count"] else end) and not self._should_stop():
            if costs.constraint_count:
                self._schedule.increase_weights(search)
            self._run_kernel(min(max(work + 1, stall_limit / 4), _MAX_STAGE_WORK))
            if search["violation_count"] < 0.9 * min_violation_count:
                min_violation_count, repair_end = search["violation_count"], max(end, self.work + stall_limit)

    def _run_kernel(self, work: float) -> None:
        search, start_time = self._search, time.monotonic()
        search["work_limit"], search["move_count"], search["uphill_count"] = self.work + int(work), 0, 0
        self._kernel.run_moves()
        self._kernel_seconds += time.monotonic() - start_time
        if max(self._kernel.context.objectives.tolist()) <= search["target"]:
            # Running sums are approximate: if the recomputed objective misses the bound, continue without a target.
            self._collect_solutions()
            search["target"] = -math.inf

    def _begin_run(self) -> None:
        self._kernel.context.objectives[:] = self._search["cutoff"] = math.inf
        self._search["target"] = self._lower_bound + _TARGET_TOLERANCE * (1 + abs(self._lower_bound))

    def _end_run(self) -> None:
        if self.is_at_bound and not self._settings.reads:
            return
        assignments, objectives, violation_counts = self._collect_solutions()
        best = rank_solutions(objectives, violation_counts)[0]
        if self._settings.reads:
            self.run_results.append((int(violation_counts[best]), float(objectives[best]), assignments[best]))
        objective = math.inf if violation_counts[best] else float(objectives[best])
        tolerance = _HIT_TOLERANCE * abs(objective) if math.isfinite(objective) else 0.0
        self._stopping.record_runs([objective], self.work - self._stopping.work, tolerance)
        if objective < math.inf:
            self._stopping.reset_stall()

    def _collect_solutions(self) -> tuple[Ints, Floats, Ints]:
        """Add this run's feasible states, or else the current state, to the pool. Return them with their evaluation."""
        kernel, context = self._kernel, self._kernel.context
        states = list(context.solutions[context.objectives < math.inf]) or [kernel.state]
        assignments = np.array([kernel.decode_state(state) for state in states])
        objectives, violation_counts = self._problem.evaluate(assignments)
        self.pool.add(assignments, objectives, violation_counts)
        self._settings.tracker.offer(self._problem, self.pool.assignments[0], self.pool.best_objective)
        cutoff = self.pool.cutoff
        self.is_at_bound = cutoff < math.inf and cutoff <= self._lower_bound + 2 * math.ulp(self._lower_bound)
        return assignments, objectives, violation_counts

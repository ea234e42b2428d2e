"""The restart loop of the quadratic solvers: two methods compete in rounds of geometrically increasing length."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.search.budget import Budget
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Proof
from qdsl.search.stopping import StoppingRule
from qdsl.search.tasks import run_tasks
from qdsl.solvers.pacing import remove_deadline

_TASKS_PER_ROUND = 4
_ROUND_GROWTH = 3
_MIN_HIT_COUNT, _MAX_HIT_COUNT = 5, 20
_EXTRA_HITS_TIMES_VARIABLES = 600
"""A small problem needs more hits, since its runs are cheap."""
_STALL_FACTOR = 2
_MIN_WORK_PER_PAIR = 100.0
_DECISIVE_LEAD = 2
_MIN_THREADED_WORK = 1e6
_WORK_PER_VARIABLE = 1e7
_MIN_WORK_LIMIT, _MAX_WORK_LIMIT = 1e7, 4e9
_MIN_TASK_COUNT = 20
_EXPANSIONS_PER_SOLUTION = 4


@dataclass(frozen=True, eq=False)
class Candidates:
    """The rows of `states`, with their `energies`."""

    states: Array
    energies: Floats

    @staticmethod
    def concatenate(batches: Sequence[Candidates]) -> Candidates:
        states, energies = [batch.states for batch in batches], [batch.energies for batch in batches]
        return Candidates(np.concatenate(states), np.concatenate(energies))

    def select_best(self, count: int) -> Candidates:
        """Return the `count` distinct states of lowest energy, ascending."""
        pool = SolutionPool(count, self.states.shape[1], self.states.dtype)
        pool.add(self.states, self.energies)
        return Candidates(pool.assignments, pool.objectives)


type Method = Callable[[Budget, np.random.Generator], Candidates]
"""Spends a budget, as `qdsl.solvers.pacing` describes, and returns one state for each of its independent runs."""


class Solver(Protocol):
    """The search methods for one unconstrained quadratic problem."""

    size: int
    initial: Candidates
    proof: Proof | None
    """How the best state in `initial` was proved optimal, if it was."""
    min_work: float
    """The work of the shortest useful run."""

    @property
    def methods(self) -> Sequence[Method]:
        """Two methods that compete, or only one."""

    def descend_from(self, assignment: Array) -> Candidates:
        """Return a local minimum that is no worse than `assignment`."""

    def search_near(self, state: Array, budget: Budget, random: np.random.Generator) -> Candidates:
        """A `Method` that starts at `state`, and is not hot enough to forget it."""

    def get_tolerance(self, energy: float) -> float:
        """Return the largest difference from `energy` that is rounding error."""

    def recombine_states(self, candidates: Candidates, budget: Budget) -> Candidates:
        """Return `candidates`, plus any crossover of them."""

    def find_neighbours(self, state: Array, count: int) -> Candidates:
        """Return low-energy neighbours of `state`, from which to select `count`."""

    def sample_reads(self, count: int, sweeps: int, seed: int, threads: int, budget: Budget) -> Candidates:
        """Return the final states of `count` independent annealing runs of `sweeps` sweeps."""


class Portfolio:
    """The search of one problem. Without a deadline, `seed` alone determines its result."""

    def __init__(
        self, solver: Solver, seed: int, top: int, reaches_bound: Callable[[Array], bool], initial: Array | None = None
    ) -> None:
        self.solver, self.top = solver, top
        self._seed, self._reaches_bound = seed, reaches_bound
        self._is_warm, self._reported_energy = initial is not None, math.inf
        starts = [] if initial is None else [solver.descend_from(initial)]
        self.best = Candidates.concatenate([*starts, solver.initial]).select_best(top)
        self.proof = Proof.BOUND_MET if reaches_bound(self.best.states[0]) else solver.proof
        hit_count = min(_MIN_HIT_COUNT + _EXTRA_HITS_TIMES_VARIABLES // solver.size, _MAX_HIT_COUNT)
        self._stopping = StoppingRule(hit_count, stall_factor=_STALL_FACTOR, best_objective=self.best.energies[0])
        self._task_work, self._task_count = solver.min_work, 0
        self._lead = 0  # consecutive rounds won by the first method; negative for the second
        self._seconds_per_work = 1e-9

    @property
    def is_finished(self) -> bool:
        return self.proof is not None and self.top == 1

    @property
    def has_converged(self) -> bool:
        stopping, min_work = self._stopping, min(_MIN_WORK_PER_PAIR * self.solver.size**2, _MAX_WORK_LIMIT / 16)
        return stopping.is_confirmed and stopping.is_stalled and stopping.work >= min_work

    def take_improvement(self) -> bool:
        """Return True if the best energy has fallen since the last call."""
        previous, self._reported_energy = self._reported_energy, self.best.energies[0]
        return bool(self._reported_energy < previous)

    def can_run_round(self, fraction: float) -> bool:
        """Return True if another round is within `fraction` of the default work limit for a problem of this size."""
        work_limit = fraction * min(_WORK_PER_VARIABLE * self.solver.size, _MAX_WORK_LIMIT)
        work_limit = max(work_limit, _MIN_WORK_LIMIT, _MIN_TASK_COUNT * self.solver.min_work)
        return self._stopping.work + _TASKS_PER_ROUND * self._task_work <= work_limit

    def run_round(self, threads: int, budget: Budget) -> None:
        """Run one round. If two more would not fit before the deadline of `budget`, it uses all the remaining time."""
        start_time, seconds, rate = time.monotonic(), budget.remaining_seconds, self._seconds_per_work
        method_count = len(self.solver.methods)
        count, work = max(threads, method_count) if budget.has_deadline else _TASKS_PER_ROUND, self._task_work
        is_last = work * rate * math.ceil(count / threads) * (1 + 2 * _ROUND_GROWTH) > seconds
        if is_last and abs(self._lead) >= _DECISIVE_LEAD:
            count = threads
        if not is_last and work < _MIN_THREADED_WORK:
            threads = 1
        batch_count, methods = math.ceil(count / threads), self._assign_methods(count, is_last)
        deadlines = [budget.share((k + 1) / batch_count).deadline if is_last else None for k in range(batch_count)]
        work_limit = max(seconds, 0) / batch_count / rate if is_last else work

        def run_method(index: int, task_budget: Budget) -> Candidates:
            task_budget = replace(task_budget, deadline=deadlines[index // threads], work_limit=work_limit)
            random = np.random.default_rng([self._seed, self._task_count + index + 1])
            if self._is_warm and index == 0:
                return self.solver.search_near(self.best.states[0], task_budget, random)
            return self.solver.methods[methods[index]](task_budget, random)

        budget = remove_deadline(budget)
        results = run_tasks(run_method, count, threads, budget)
        if not is_last:
            # The cap discounts a round that had to compile a kernel.
            self._seconds_per_work = min((time.monotonic() - start_time) / batch_count / work, _ROUND_GROWTH * rate)
            self._task_work *= _ROUND_GROWTH
        self._task_count += count
        self._update_lead(methods[self._is_warm :], results[self._is_warm :])
        self._record_runs(Candidates.concatenate(results), count * work, budget)

    def sample_reads(self, count: int, sweeps: int, threads: int, budget: Budget) -> Array:
        """Return the final states of `count` independent runs of `sweeps` sweeps, and record them."""
        reads = self.solver.sample_reads(count, sweeps, self._seed, threads, budget)
        self._record_runs(reads, 0, budget)
        return reads.states

    def collect_solutions(self, budget: Budget) -> Array:
        """Return the `top` best distinct states. Alternatives are seldom local minima, so search the neighbours."""
        best, expanded = self.best, set[bytes]()
        while self.top > 1 and len(expanded) < _EXPANSIONS_PER_SOLUTION * self.top:
            state = next((state for state in best.states if state.tobytes() not in expanded), None)
            if state is None or (budget.is_exhausted() and len(best.states) == self.top):
                break
            expanded.add(state.tobytes())
            best = Candidates.concatenate([best, self.solver.find_neighbours(state, self.top)]).select_best(self.top)
        return best.states

    def _assign_methods(self, count: int, is_last: bool) -> list[int]:
        """Return the method of each task. The worse one keeps a task until the last round: long runs may favour it."""
        if len(self.solver.methods) == 1:
            return [0] * count
        better = int(self._lead < 0)
        worse_count = count // 2 if abs(self._lead) < _DECISIVE_LEAD else 0 if is_last else 1
        return [better] * (count - worse_count) + [1 - better] * worse_count

    def _update_lead(self, methods: list[int], results: list[Candidates]) -> None:
        if len(set(methods)) == 2:
            first, second = (results[methods.index(method)].energies.min() for method in (0, 1))
            if abs(first - second) > self.solver.get_tolerance(first):
                self._lead = max(self._lead, 0) + 1 if first < second else min(self._lead, 0) - 1

    def _record_runs(self, runs: Candidates, work: float, budget: Budget) -> None:
        previous, stopping = self.best.energies, self._stopping
        self.best = self.solver.recombine_states(Candidates.concatenate([runs, self.best]), budget).select_best(
            self.top
        )
        energies = self.best.energies
        tolerance = self.solver.get_tolerance(energies[0])
        stopping.record_runs(runs.energies, work, tolerance)
        if energies[0] < stopping.best_objective - tolerance:
            stopping.record_runs(energies[:1], 0, tolerance)  # a crossover improved on every run
        if energies[0] < previous[0] - tolerance:
            if self._reaches_bound(self.best.states[0]):
                self.proof = Proof.BOUND_MET
        elif len(previous) < len(energies) or energies[-1] < previous[-1] - tolerance:
            stopping.reset_stall()

"""One thread's sequence of runs, each on a core: the options whose reduced costs are small beside the gap."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.search.budget import Budget
from qdsl.search.stopping import StoppingRule
from qdsl.solvers.rows.prices import Prices, find_temperature
from qdsl.solvers.rows.program import OptionProgram

_MAX_SLICE_WORK = 3e6
_MIN_SLICE_COUNT = 16
_FIRST_RUN_WORK_PER_GROUP, _MAX_RUN_WORK_PER_GROUP, _RUN_GROWTH = 3e3, 2e6, 1.6
_STALL_WORK_PER_ENTRY, _MIN_STALL_WORK, _MAX_STALL_WORK = 1e5, 2e7, 3e8
"""Without a deadline, the search ends after this much work without an improvement."""
_MAX_UNTIMED_WORK = 4e9
_INITIAL_EXCESSES, _FINAL_EXCESS_RATIO = (0.9, 1.4, 0.7), 0.5
"""The expected distance from the bound at the start of successive annealing runs, as a multiple of the gap."""
_TARGET_TOLERANCE = 1e-13


class CoreSearch(ABC):
    def __init__(self, prices: Prices, rng: Array) -> None:
        self.prices, self.program, self.rng, self.generator = prices, prices.program, rng, np.random.default_rng(rng[1])
        self.objective, self.run_count = math.inf, 0
        self.chosen: Ints = np.lexsort((prices.reduced_costs, self.program.groups))[self.program.group_starts[:-1]]
        """The option of each group: the best feasible choice or, while `objective` is infinite, the latest."""
        self.offer_choice(self.chosen)

    @property
    def is_at_bound(self) -> bool:
        return self.objective <= self.prices.safe_bound + _TARGET_TOLERANCE * abs(self.prices.safe_bound)

    @abstractmethod
    def search_core(self, slices: Iterator[tuple[float, int]]) -> None:
        """Do one run. `slices` yields its progress from 0 to 1, and the work to do before the next poll."""

    def complete_choice(self) -> None:  # noqa: B027
        """Make an infeasible `chosen` feasible without a search, if the form allows that."""

    def run_search(self, budget: Budget) -> None:
        group_count, stall_work = len(self.chosen), _STALL_WORK_PER_ENTRY * len(self.program.entry_rows)
        stopping = StoppingRule(0, min(max(stall_work, _MIN_STALL_WORK), _MAX_STALL_WORK), 0.5)
        work = _FIRST_RUN_WORK_PER_GROUP * group_count
        while not (self.is_at_bound or budget.is_exhausted()):
            remaining = min(budget.work_limit, _MAX_UNTIMED_WORK) - stopping.work
            if not budget.has_deadline and (remaining <= 0 or stopping.is_stalled):
                return
            self.search_core(self._iterate_slices(work if budget.has_deadline else min(work, remaining), budget))
            stopping.record_runs([self.objective], work)
            self.run_count, work = self.run_count + 1, min(_RUN_GROWTH * work, _MAX_RUN_WORK_PER_GROUP * group_count)

    def _iterate_slices(self, work: float, budget: Budget) -> Iterator[tuple[float, int]]:
        count, seconds = max(math.ceil(work / _MAX_SLICE_WORK), _MIN_SLICE_COUNT), budget.remaining_seconds
        for index in range(count):
            if self.is_at_bound or budget.is_exhausted():
                return
            elapsed = 1 - budget.remaining_seconds / seconds if budget.has_deadline else 0.0
            yield min(max(index / (count - 1), elapsed), 1.0), math.ceil(work / count)

    def offer_choice(self, chosen: Ints) -> None:
        """Keep `chosen` if it is feasible and no worse than the best, or if nothing has been feasible."""
        objective = self.program.offset + float(self.program.costs[chosen].sum())
        if (self.program.compute_excesses(chosen) > 0).any():
            objective = math.inf
        if objective <= self.objective:
            self.chosen, self.objective = chosen, objective

    def offer_core_choice(self, core: OptionProgram, core_chosen: Ints) -> None:
        chosen, options = self.chosen.copy(), core.labels[core_chosen]
        chosen[self.program.groups[options]] = options
        self.offer_choice(chosen)

    def choose_temperatures(self, gap: float) -> tuple[float, float]:
        """Return the initial and the final temperature of the next annealing run."""
        tight_count = max(int(np.count_nonzero(self.prices.duals)), 1)
        excess = gap * _INITIAL_EXCESSES[self.run_count % len(_INITIAL_EXCESSES)]
        find = partial(find_temperature, self.program.groups, self.prices.reduced_costs, tight_count)
        return find(excess), find(_FINAL_EXCESS_RATIO * excess)

"""One thread's search: repair the assignment, close one of its bins, and repeat."""

import math
from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints
from qdsl.search.budget import Budget
from qdsl.solvers.bins.colouring import search_colouring
from qdsl.solvers.bins.packing import search_packing
from qdsl.solvers.bins.state import UNASSIGNED, Instance, State, make_state
from qdsl.solvers.bins.structure import BinProblem

_STALL_WORK_PER_PAIR, _MIN_STALL_WORK, _MAX_STALL_WORK = 300_000, 2e7, 8e8
"""Without a deadline, the search ends after this much work on one bin count. A pair is an item and a bin."""
_ATTEMPT_WORK_PER_PAIR, _ATTEMPT_GROWTH = 2000, 1.15
"""Where bins differ, another one is closed after an attempt fails."""
_SHUFFLE_PERIOD = 4
"""One attempt in this many opens a random choice among the bins of equal capacity."""
_MAX_SKIPPED_ATTEMPTS = 200
_ORDER_NOISE = 0.3


def close_bin(structure: BinProblem, bins: Ints, attempt: int) -> Bools | None:
    """Return which bins stay open if `bins` loses one, or None if none can be closed. Attempts differ in the choice."""
    is_open = structure.mask_counted_bins(bins)
    candidates = np.flatnonzero(is_open)
    if structure.is_ordered:
        candidates = candidates[-1:]
    else:
        # The smallest bin is closed first. Every other attempt starts from the largest bins instead of the used ones.
        volumes = np.minimum(structure.capacities / structure.sizes.sum(axis=0), 1).sum(axis=1)
        keys = (-np.arange(len(is_open)), np.bincount(bins, minlength=len(is_open)), structure.is_allowed.sum(axis=0))
        order = np.lexsort((*keys, volumes))
        if attempt % _SHUFFLE_PERIOD == _SHUFFLE_PERIOD - 1:
            order = np.lexsort((np.random.default_rng(attempt).random(len(order)), volumes))
        if attempt % 2:
            is_open = np.isin(np.arange(len(is_open)), order[-len(candidates) :])
        candidates = np.roll(order[is_open[order]], -(attempt // 2))
    is_allowed = structure.is_allowed & is_open
    is_required = is_allowed[is_allowed.sum(axis=1) == 1].any(axis=0)
    if not len(candidates := candidates[~is_required[candidates]]):
        return None
    is_open[candidates[0]] = False
    return is_open if (is_allowed & is_open).any(axis=1).all() else None


class BinDescent:
    def __init__(self, structure: BinProblem, instance: Instance, min_count: int, rng: Array) -> None:
        self._structure, self._instance, self._min_count, self._rng = structure, instance, min_count, rng
        self._is_symmetric, self._generator = structure.is_symmetric, np.random.default_rng(rng[1])
        degrees = np.diff(instance.arc_starts)
        self._difficulties = instance.sizes @ instance.scales + degrees / max(degrees.mean(), 1)
        self._order = np.lexsort((-self._difficulties, structure.is_allowed.sum(axis=1)))
        self.bins = make_state(instance, structure.is_allowed, np.full(len(degrees), UNASSIGNED), self._order).bins
        """The best feasible bins or, until there are any, the initial ones."""
        if (initial := structure.candidate.problem.initial) is not None:
            starts = (initial[structure.candidate.items], self.bins)
            self.bins = min(starts, key=lambda bins: structure.mask_counted_bins(bins).sum())
        self.used_count, self.work = math.inf, 0

    @property
    def is_at_bound(self) -> bool:
        return self.used_count <= self._min_count

    def run_search(self, budget: Budget) -> None:
        structure = self._structure
        stall_work = min(max(_STALL_WORK_PER_PAIR * structure.is_allowed.size, _MIN_STALL_WORK), _MAX_STALL_WORK)
        has_choice = not (self._is_symmetric or structure.is_ordered)
        is_open: Bools | None = np.ones(structure.candidate.bin_count, bool)
        start, attempt, skipped_count, stall_start = self.bins, 0, 0, 0
        while True:
            stall_end = math.inf if budget.has_deadline else min(stall_start + stall_work, budget.work_limit)
            attempt_work = _ATTEMPT_WORK_PER_PAIR * structure.is_allowed.size * _ATTEMPT_GROWTH ** min(attempt, 100)
            end = min(stall_end, self.work + attempt_work if has_choice and self.used_count < math.inf else math.inf)
            if is_open is not None and (bins := self._repair_bins(start, is_open, end, budget)) is not None:
                self.bins = _sort_bins(bins) if self._is_symmetric else bins
                self.used_count, attempt, stall_start = int(structure.mask_counted_bins(self.bins).sum()), 0, self.work
            else:
                attempt += 1
                skipped_count = skipped_count + 1 if is_open is None else 0
                if self.work >= stall_end or skipped_count > _MAX_SKIPPED_ATTEMPTS or not has_choice:
                    return
            if self.is_at_bound or budget.is_exhausted():
                return
            start, is_open = self.bins, close_bin(structure, self.bins, attempt)

    def _repair_bins(self, start: Ints, is_open: Bools, work_limit: float, budget: Budget) -> Ints | None:
        """Return feasible bins among `is_open`, or None once the total work reaches `work_limit`."""
        instance = self._instance
        is_allowed = np.ascontiguousarray((self._structure.is_allowed & is_open)[:, : np.flatnonzero(is_open)[-1] + 1])

        def make_open_state(bins: Ints) -> State:
            noise = 1 + _ORDER_NOISE * self._generator.random(len(bins))
            return make_state(instance, is_allowed, bins, np.argsort(-self._difficulties * noise))

        slices: Iterator[tuple[int, Ints | None]] = (
            search_packing(instance, make_open_state, start, self._rng)
            if len(instance.scales)
            else search_colouring(instance, make_open_state, start, self._is_symmetric, self._rng)
        )
        for work, bins in slices:
            self.work += work
            if bins is not None or self.work >= work_limit or budget.is_exhausted():
                break
        return bins


def _sort_bins(bins: Ints) -> Ints:
    """Renumber the bins by descending item count, so that the used ones come first and the last has the fewest."""
    return np.argsort(np.argsort(-np.bincount(bins), kind="stable"))[bins]

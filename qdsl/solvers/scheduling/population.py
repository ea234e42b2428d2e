"""A memetic algorithm around a local search for the makespan.

Children lie between two parents' orders. Survivors must be a minimum distance apart, which shrinks to zero as the
budget is spent, so that the population converges at the end of the run and no sooner.
"""

import math
from collections.abc import Callable
from typing import Protocol

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.search.budget import Budget
from qdsl.search.tasks import run_tasks
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.scheduling.makespan import MakespanInstance, compute_deliveries, propagate_times

_MIN_SIZE, _MAX_SIZE = 2, 32
_GENERATIONS_PER_MEMBER = 2
_INITIAL_DISTANCE_FRACTION = 0.5
"""Of the mean distance in the first generation."""
_BLEND_RANGE = 0.3, 0.7
_BLEND_PROBABILITY = 0.5
_NOISE_PER_DURATION = 2
_MAX_STEP_COUNT = 10_000_000


class LocalSearch(Protocol):
    instance: MakespanInstance
    step_work: float
    steps_per_run: int

    def improve_order(self, order: Ints, target: int, step_count: int, rng: Array, budget: Budget) -> Ints: ...


class Population:
    """One run that spends `budget.work_limit` or, if there is a deadline, takes that as an estimate."""

    def __init__(
        self, search: LocalSearch, seed: int, threads: int, budget: Budget, initial_starts: Ints | None = None
    ) -> None:
        """The first generation includes the order of `initial_starts`."""
        self._initial_starts = initial_starts
        self._search, self._instance, self._seed = search, search.instance, seed
        self._threads, self._budget, self._random = threads, budget, np.random.default_rng(seed)
        run_count = budget.work_limit / (search.step_work * search.steps_per_run)
        multiple = min(threads, _MAX_SIZE) if budget.has_deadline else _MIN_SIZE
        size = min(math.sqrt(run_count / _GENERATIONS_PER_MEMBER), _MAX_SIZE)
        self._size = max(multiple * round(size / multiple), multiple, _MIN_SIZE)
        self._generation_count = _GENERATIONS_PER_MEMBER * self._size
        step_count = budget.work_limit / search.step_work / (self._size * self._generation_count)
        self._step_count = math.ceil(min(step_count, _MAX_STEP_COUNT))
        self._target = int((self._instance.latest + self._instance.delivery).max())
        self._members = np.zeros((0, len(self._instance.release)), np.int64)
        self._is_at_bound = False

    def evolve(self, record_schedules: Callable[[Ints], None]) -> None:
        """Run until the budget is spent or the lower bound is met. Each generation goes to `record_schedules`."""
        budget, generation, initial_distance, progress = self._budget, 0, 0.0, 0.0
        seconds = budget.remaining_seconds
        while not generation or (progress < 1 and not self._is_at_bound and not budget.is_exhausted()):
            children = self._create_children(generation)
            record_schedules(children)
            makespans = self._compute_feasible_makespans(children)
            self._target = min([self._target, *(makespans - 1).tolist()])
            if not generation:
                initial_distance = _INITIAL_DISTANCE_FRACTION * np.abs(children - children[::-1]).sum(axis=1).mean()
            generation += 1
            if budget.has_deadline:
                progress = 1 - budget.remaining_seconds / seconds if seconds > 0 else 1
            else:
                progress = generation / self._generation_count
            self._select_survivors(np.concatenate([children, self._members]), initial_distance * (1 - progress))

    def _compute_feasible_makespans(self, schedules: Ints) -> Ints:
        return (schedules[(schedules <= self._instance.latest).all(axis=1)] + self._instance.delivery).max(axis=1)

    def _create_children(self, generation: int) -> Ints:
        orders = [self._recombine_members() if generation else self._draw_order() for _ in range(self._size)]
        if not generation and self._initial_starts is not None:
            orders[0] = self._sort_topologically(self._initial_starts)

        def improve_child(index: int, budget: Budget) -> Ints | None:
            if budget.has_deadline:  # otherwise a thread that finishes first would decide the result
                budget = budget.add_interrupt(lambda: self._is_at_bound)
            if index and budget.is_exhausted():
                return None
            rng = make_rng(self._seed, generation, index)
            starts = self._search.improve_order(orders[index], self._target, self._step_count, rng, budget)
            if (self._compute_feasible_makespans(starts[None]) <= self._instance.lower_bound).any():
                self._is_at_bound = True
            return starts

        children = run_tasks(improve_child, self._size, self._threads, self._budget)
        return np.array([child for child in children if child is not None])

    def _draw_order(self) -> Ints:
        """Return a random topological order that favours tasks with a long delivery time."""
        deliveries = compute_deliveries(self._instance, self._target)
        noise_range = _NOISE_PER_DURATION * int(self._instance.duration.max()) + 1
        return self._sort_topologically(self._random.integers(noise_range, size=len(deliveries)) - deliveries)

    def _sort_topologically(self, keys: Ints) -> Ints:
        arcs, keys = self._instance.predecessors, keys.copy()
        propagate_times(arcs._replace(lags=np.zeros_like(arcs.lags)), keys, np.arange(len(keys)))
        return np.argsort(keys, kind="stable")

    def _recombine_members(self) -> Ints:
        """Return an order that keeps every precedence on which two random members agree."""
        first, second = self._members[self._random.permutation(len(self._members))[[0, -1]]]
        if self._random.random() < _BLEND_PROBABILITY:
            weight = self._random.uniform(*_BLEND_RANGE)
            return self._sort_topologically(np.argsort(np.argsort(weight * first + (1 - weight) * second)))
        outer, inner = self._sort_topologically(first), self._sort_topologically(second)
        start, end = np.sort(self._random.integers(len(outer) + 1, size=2))
        prefix = np.concatenate([outer[:start], inner[~np.isin(inner, outer[:start])]])[:end]
        return np.concatenate([prefix, outer[~np.isin(outer, prefix)]])

    def _select_survivors(self, candidates: Ints, min_distance: float) -> None:
        """Repeatedly take the best candidate that is far enough from those taken, or else the furthest."""
        values = (candidates + compute_deliveries(self._instance, self._target)).max(axis=1)
        distances, selected = np.full(len(candidates), np.inf), []
        for _ in range(min(self._size, len(candidates))):
            eligible = np.flatnonzero(distances > max(min_distance, 0))
            selected.append(eligible[values[eligible].argmin()] if len(eligible) else distances.argmax())
            distances = np.minimum(distances, np.abs(candidates - candidates[selected[-1]]).sum(axis=1))
        self._members = candidates[selected]

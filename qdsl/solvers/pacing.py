"""Fits an annealing run to its budget.

A run without a deadline does exactly `work_limit`, so its seed fixes its result. A run with one stretches its schedule
to end at the deadline, and `work_limit` is only an estimate. An interrupt ends either early.
"""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices

_FIRST_SLICE_WORK = 3e6
_MIN_TIMED_SLICES = 16
"""Short slices let the schedule follow the cost of a step, which decreases with the temperature."""
_MIN_SECONDS = 1e-6


@dataclass(frozen=True)
class StepRange:
    """Steps `start` up to `end` of a run that began at step `origin` and has `total` steps."""

    start: int
    end: int
    origin: float
    total: float

    @property
    def progress(self) -> Floats:
        """The position of each step in the run, from 0 to 1."""
        return (np.arange(self.start, self.end) + (0.5 - self.origin)) / self.total


def remove_deadline(budget: Budget) -> Budget:
    """Return `budget` with only its interrupt, for work that follows a schedule, such as the final descent."""
    return Budget(clock=budget.clock, is_interrupted=budget.is_interrupted)


def split_budget(budget: Budget, count: int) -> Iterator[Budget]:
    """Yield `count` equal parts of `budget` for consecutive runs, or fewer after an interrupt, but at least one."""
    for remaining_count in range(count, 0, -1):
        yield replace(budget.share(1 / remaining_count), work_limit=budget.work_limit / count)
        if budget.is_interrupted():
            return


def iterate_steps(budget: Budget, step_cost: float) -> Iterator[StepRange]:
    """Yield the steps that fit in `budget`, one slice at a time. Each step takes `step_cost` units of work."""
    total, first_size = max(1, round(budget.work_limit / step_cost)), int(_FIRST_SLICE_WORK / step_cost)
    if not budget.has_deadline:
        yield from (StepRange(start, end, 0, total) for start, end in iterate_slices(total, budget, first_size))
        return
    remaining = budget.remaining_seconds
    duration = max(remaining, _MIN_SECONDS)
    step_seconds, step = duration / total, 0
    for start, end in iterate_slices(sys.maxsize, remove_deadline(budget), first_size):
        count = max(1, min(end - start, int(min(remaining, duration / _MIN_TIMED_SLICES) / step_seconds)))
        yield StepRange(step, step + count, step - (duration - remaining) / step_seconds, duration / step_seconds)
        previous, remaining = remaining, budget.remaining_seconds
        step_seconds, step = max(previous - remaining, _MIN_SECONDS) / count, step + count
        if remaining <= 0:
            return

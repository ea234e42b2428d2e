"""Runs kernels on threads, in slices that are short enough to poll the budget in time."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from qdsl.search.budget import Budget

_SLICE_SECONDS = 0.02
_MAX_SLICE_GROWTH = 8


def run_tasks[Result](task: Callable[[int, Budget], Result], count: int, threads: int, budget: Budget) -> list[Result]:
    """Return `task(index, task_budget)` for each index below `count`, in order, using up to `threads` threads.

    Every task runs. `task_budget` is `budget`, also interrupted when another task raises an exception.
    A task that derives its seed from its index gives the same result on any number of threads.
    """
    if min(threads, count) <= 1:
        return [task(index, budget) for index in range(count)]
    cancelled = threading.Event()
    task_budget = budget.add_interrupt(cancelled.is_set)

    def run_task(index: int) -> Result:
        try:
            return task(index, task_budget)
        except BaseException:
            cancelled.set()
            raise

    with ThreadPoolExecutor(min(threads, count)) as executor:
        try:
            return list(executor.map(run_task, range(count)))
        finally:
            cancelled.set()


def iterate_slices(total: int, budget: Budget, first_size: int = 1) -> Iterator[tuple[int, int]]:
    """Yield (start, end) pairs that cover `range(total)`, each of about `_SLICE_SECONDS`, until `budget` is exhausted.

    The slice boundaries depend on timing, so a kernel's result must not depend on them.
    """
    start, size = 0, max(1, first_size)
    while start < total and not budget.is_exhausted():
        start_time, end = time.monotonic(), min(total, start + size)
        yield start, end
        growth = _SLICE_SECONDS / max(time.monotonic() - start_time, _SLICE_SECONDS / _MAX_SLICE_GROWTH)
        start, size = end, max(1, int(size * growth))

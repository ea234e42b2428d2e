"""Background searches that share a changing number of cores."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from qdsl.search.budget import Budget

_QUANTUM_SECONDS = 0.03
_JOIN_SECONDS = 0.05
"""How long `close` waits. A search that cannot poll in that time ends later, on its daemon thread."""


@dataclass(eq=False)
class _Task:
    weight: float
    virtual_seconds: float
    """Its running time over its weight. The waiting task with the least gets the next free core."""
    start_time: float = 0.0


class CoreScheduler:
    """Runs each search on a thread, and suspends it when it polls its budget while others have a better claim."""

    def __init__(self, core_count: int, budget: Budget) -> None:
        self._core_count, self._budget = core_count, budget
        self._condition, self._is_closed = threading.Condition(), False
        self._running: list[_Task] = []
        self._waiting: list[_Task] = []
        self._threads: list[threading.Thread] = []
        self._errors: list[BaseException] = []

    @property
    def is_idle(self) -> bool:
        return bool(self._errors) or not any(thread.is_alive() for thread in self._threads)

    def set_core_count(self, core_count: int) -> None:
        with self._condition:
            self._core_count = core_count
            self._condition.notify_all()

    def start_search(self, search: Callable[[Budget], object], weight: float = 1.0) -> None:
        """Run `search`, with a share of the cores' time in proportion to `weight`."""
        with self._condition:
            task = _Task(weight, min((other.virtual_seconds for other in self._running + self._waiting), default=0.0))

        def poll_scheduler() -> bool:
            if time.monotonic() >= task.start_time + _QUANTUM_SECONDS:
                self._acquire_core(task)
            return self._is_closed

        def run_search() -> None:
            try:
                if not poll_scheduler():
                    search(self._budget.add_interrupt(poll_scheduler))
            except BaseException as error:
                self._errors.append(error)
            finally:
                with self._condition:
                    self._release_core(task)

        thread = threading.Thread(target=run_search, daemon=True)
        thread.start()
        self._threads.append(thread)

    def close(self) -> None:
        """Interrupt every search, and raise the first exception that any of them raised."""
        with self._condition:
            self._is_closed = True
            self._condition.notify_all()
        end_time = time.monotonic() + _JOIN_SECONDS
        for thread in self._threads:
            thread.join(max(end_time - time.monotonic(), 0))
        if self._errors:
            raise self._errors[0]

    def _release_core(self, task: _Task) -> None:
        if task in self._running:
            self._running.remove(task)
            task.virtual_seconds += (time.monotonic() - task.start_time) / task.weight
            self._condition.notify_all()

    def _acquire_core(self, task: _Task) -> None:
        def is_next() -> bool:
            has_core = len(self._running) < self._core_count
            return has_core and task is min(self._waiting, key=lambda other: other.virtual_seconds)

        with self._condition:
            self._release_core(task)
            self._waiting.append(task)
            self._condition.wait_for(lambda: self._is_closed or is_next())
            self._waiting.remove(task)
            self._running.append(task)
            task.start_time = time.monotonic()
            self._condition.notify_all()

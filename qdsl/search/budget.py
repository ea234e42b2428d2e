"""The one object that limits a search. Every loop of every stage polls `Budget.is_exhausted`."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from qdsl.search.clock import Clock


def _return_false() -> bool:
    return False


class SharedInterrupt(ABC):
    """An interrupt flag that still works after it is pickled for another process."""

    @abstractmethod
    def __call__(self) -> bool:
        """Return whether the flag is set."""

    @abstractmethod
    def set(self) -> None: ...


@dataclass(frozen=True)
class Budget:
    """A deadline, a work limit and an interrupt. The default has none of them."""

    deadline: float | None = None
    """A reading of `clock` to work until, unless optimality is proved first. Without one, the seed fixes the result."""
    clock: Clock = time.monotonic
    work_limit: float = math.inf
    """Nanoseconds as the kernels' cost models count them, so that a run repeats exactly on any machine."""
    is_interrupted: Callable[[], bool] = _return_false
    """Polled several times a second; once it is true, each stage returns the best solution that it has."""

    @staticmethod
    def from_seconds(seconds: float) -> Budget:
        return Budget(time.monotonic() + seconds)

    @property
    def has_deadline(self) -> bool:
        return self.deadline is not None

    @property
    def remaining_seconds(self) -> float:
        """Infinite without a deadline, and negative after it."""
        return math.inf if self.deadline is None else self.deadline - self.clock()

    def is_exhausted(self) -> bool:
        """Return True after an interrupt or the deadline. Kernels count their own work against `work_limit`."""
        return self.is_interrupted() or (self.deadline is not None and self.clock() >= self.deadline)

    def share(self, fraction: float) -> Budget:
        """Return a budget with `fraction` of the remaining time and of the work limit."""
        deadline = self.deadline
        if deadline is not None and (now := self.clock()) < deadline:
            deadline = now + fraction * (deadline - now)
        work_limit = fraction * self.work_limit if math.isfinite(self.work_limit) else math.inf
        return Budget(deadline, self.clock, work_limit, self.is_interrupted)

    def cap_seconds(self, seconds: float) -> Budget:
        """Return a budget that ends within `seconds`. One without a deadline is unchanged, so that its seed repeats."""
        return self if self.deadline is None else replace(self, deadline=min(self.deadline, self.clock() + seconds))

    def to_interrupt(self) -> Budget:
        """Return a budget whose solver picks its own amount of work, and is interrupted when this one is exhausted."""
        return Budget(is_interrupted=self.is_exhausted)

    def add_interrupt(self, condition: Callable[[], bool]) -> Budget:
        """Return a budget that is also interrupted once `condition()` is true."""
        return replace(self, is_interrupted=lambda: condition() or self.is_interrupted())

    def __getstate__(self) -> dict[str, Any]:
        """Convert the deadline to wall time, since another process has a different monotonic clock."""
        deadline = None if self.deadline is None else self.remaining_seconds + time.time()
        interrupt = self.is_interrupted if isinstance(self.is_interrupted, SharedInterrupt) else _return_false
        return vars(self) | {"deadline": deadline, "is_interrupted": interrupt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        deadline = None if state["deadline"] is None else state["deadline"] - time.time() + time.monotonic()
        vars(self).update(state, deadline=deadline)

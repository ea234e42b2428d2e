"""Stopping work that cannot poll a budget itself: blocking calls, and loops with no partial result."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace

from qdsl.errors import BackendError
from qdsl.search.budget import Budget

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.1


class SamplingStopped(BackendError):
    """The deadline or an interrupt ended a sampling call that had no read yet."""

    def __init__(self) -> None:
        super().__init__("sampling was stopped by the time limit or an interrupt")


def raise_if_exhausted(budget: Budget) -> None:
    if budget.is_exhausted():
        raise SamplingStopped


def add_grace_period(budget: Budget) -> Budget:
    """Return `budget` with a slightly later deadline, so that short work begun near or after it can finish."""
    if budget.deadline is None:
        return budget
    return replace(budget, deadline=max(budget.deadline, budget.clock()) + _GRACE_SECONDS)


def start_daemon[Value](function: Callable[[], Value]) -> Future[Value]:
    """Run `function` on a daemon thread, which the caller may abandon without delaying the interpreter's exit."""
    future: Future[Value] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def wait_for[Value](future: Future[Value], should_stop: Callable[[], bool]) -> Value:
    """Return the result of `future`. Raise `SamplingStopped` if `should_stop()` is true before it is done."""
    while not wait([future], _POLL_SECONDS).done:
        if should_stop():
            raise SamplingStopped
    return future.result()

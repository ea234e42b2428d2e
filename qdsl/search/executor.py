"""Independent tasks on any `concurrent.futures` executor, under a budget whose interrupt reaches the workers."""

import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from qdsl.search.budget import Budget, SharedInterrupt

_POLL_SECONDS = 0.05
_INTERRUPT_TIMEOUT_SECONDS = 0.4
"""How long workers have to return after an interrupt."""


def run_on_executor[Result](
    executor: Executor,
    function: Callable[..., Result],
    tasks: Sequence[tuple[Any, ...]],
    budget: Budget,
    report_progress: Callable[[int], None] | None = None,
) -> list[Result]:
    """Return `function(*arguments, budget)` for the `arguments` in each of `tasks`, in order.

    After an interrupt, a task that no worker has finished runs in this process, where it returns at once.
    `report_progress` receives the number of finished tasks.
    """
    with _open_interrupt(executor) as interrupt:
        shared_budget = replace(budget, is_interrupted=interrupt)
        futures = [executor.submit(function, *arguments, shared_budget) for arguments in tasks]
        try:
            while (pending := wait(futures, _POLL_SECONDS).not_done) and not budget.is_interrupted():
                for future in futures:
                    if future not in pending:
                        future.result()
                if report_progress:
                    report_progress(len(futures) - len(pending))
            if pending:
                interrupt.set()
                wait(futures, _INTERRUPT_TIMEOUT_SECONDS)
            return [
                future.result() if future.done() else function(*arguments, budget)
                for future, arguments in zip(futures, tasks, strict=True)
            ]
        finally:
            for future in futures:
                future.cancel()


@contextmanager
def _open_interrupt(executor: Executor) -> Iterator[SharedInterrupt]:
    """Yield a flag that the workers of `executor` can read. It is set on exit, which ends any abandoned task."""
    distributed = sys.modules.get("distributed")
    if distributed and isinstance(executor, distributed.cfexecutor.ClientExecutor):
        interrupt: SharedInterrupt = _DaskInterrupt(distributed.Event(client=executor._client))
    else:
        interrupt = _FileInterrupt()
    try:
        yield interrupt
    finally:
        with suppress(OSError, RuntimeError):  # the scheduler may be gone
            interrupt.set()


class _FileInterrupt(SharedInterrupt):
    """For processes on this machine: set once a temporary file is gone. A worker on another host never sees it set."""

    def __init__(self) -> None:
        self._path = Path(tempfile.gettempdir(), f"qdsl-{secrets.token_hex(16)}")
        self._path.touch(0o600, exist_ok=False)
        self._machine = _identify_temporary_directory(self._path.parent)

    def __call__(self) -> bool:
        return not self._path.exists() and _identify_temporary_directory(self._path.parent) == self._machine

    def set(self) -> None:
        self._path.unlink(missing_ok=True)


def _identify_temporary_directory(directory: Path) -> tuple[str, int, int] | None:
    import socket

    with suppress(OSError):
        status = directory.stat()
        return socket.gethostname(), status.st_dev, status.st_ino
    return None


class _DaskInterrupt(SharedInterrupt):
    """A Dask event, which costs a round trip to the scheduler and so is read at most once a poll interval."""

    def __init__(self, event: Any) -> None:
        self._event, self._is_set, self._next_poll = event, False, 0.0

    def __call__(self) -> bool:
        if not self._is_set and time.monotonic() >= self._next_poll:
            self._is_set, self._next_poll = self._event.is_set(), time.monotonic() + 4 * _POLL_SECONDS
        return self._is_set

    def set(self) -> None:
        self._event.set()

"""A clock that keeps the one-off compilation of kernels from using all of a time limit."""

import time
from collections.abc import Callable

type Clock = Callable[[], float]


class Stopwatch:
    """Accumulates timed intervals, which may nest. One thread at a time starts and stops it; any may read it."""

    def __init__(self) -> None:
        self._state = 0.0, 0.0, 0  # elapsed seconds, the time of that reading, nesting depth

    def get_seconds(self) -> float:
        seconds, timestamp, depth = self._state
        return seconds + (time.monotonic() - timestamp if depth else 0.0)

    def start(self) -> None:
        self._state = self.get_seconds(), time.monotonic(), self._state[2] + 1

    def stop(self) -> None:
        self._state = self.get_seconds(), time.monotonic(), self._state[2] - 1


COMPILING = Stopwatch()


class SearchClock:
    """`time.monotonic()`, paused during compilation once that has used half of `time_limit` seconds."""

    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._pause_threshold = COMPILING.get_seconds() + max(time_limit, 0) / 2

    def __call__(self) -> float:
        return time.monotonic() - max(COMPILING.get_seconds() - self._pause_threshold, 0)

    def __reduce__(self) -> tuple[type[SearchClock], tuple[float]]:
        """Restart in another process, which compiles its own kernels."""
        return SearchClock, (self._time_limit,)

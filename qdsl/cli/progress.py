"""The progress line and the Ctrl-C handler of a running command."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from qdsl.cli import streams
from qdsl.report.escaping import escape_controls

_INITIAL_DELAY_SECONDS = 0.8
_REDRAW_SECONDS = 0.2


class ProgressLine:
    """One line on a terminal's standard error, drawn after `_INITIAL_DELAY_SECONDS` and erased on exit."""

    def __init__(self, message: str) -> None:
        self._message = message
        self._drawn_width = 0
        self._lock = threading.Lock()
        self._done = threading.Event()

    def __enter__(self) -> ProgressLine:
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            threading.Thread(target=self._redraw_until_done, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._done.set()
            self._erase_line()

    def update(self, message: str) -> None:
        self._message = message

    def announce(self, message: str) -> None:
        """Print `message` as a permanent line, also when standard error is no terminal."""
        with self._lock:
            self._erase_line()
            streams.print_error(message)

    def _redraw_until_done(self) -> None:
        start = time.monotonic()
        self._done.wait(_INITIAL_DELAY_SECONDS)
        while not self._done.wait(_REDRAW_SECONDS):
            width = (os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1
            line = f"[{time.monotonic() - start:.0f} s] {escape_controls(' '.join(self._message.split()))}"[:width]
            with self._lock:
                if not self._done.is_set():
                    streams.write_stream(sys.stderr, "\r" + line.ljust(self._drawn_width))
                    self._drawn_width = len(line)

    def _erase_line(self) -> None:
        if self._drawn_width:
            streams.write_stream(sys.stderr, "\r" + " " * self._drawn_width + "\r")
            self._drawn_width = 0


@contextmanager
def catch_interrupt(
    announce: Callable[[str], None], next_handler: Any = signal.SIG_DFL
) -> Iterator[Callable[[], bool]]:
    """Catch the first Ctrl-C, report it through `announce`, and yield a function that returns whether it occurred.

    `next_handler` handles the second. By default that terminates the process, even inside compiled code.
    """
    interrupted = threading.Event()

    def handle_interrupt(signal_number: int, frame: object) -> None:
        signal.signal(signal.SIGINT, next_handler)
        interrupted.set()
        # The signal may have interrupted a write to standard error, so another thread must print.
        threading.Thread(
            target=announce, args=("stopping at the best solution so far; interrupt again to quit",)
        ).start()

    previous = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted.is_set
    finally:
        signal.signal(signal.SIGINT, previous)

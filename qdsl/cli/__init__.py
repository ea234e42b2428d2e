"""The `qdsl` command."""

import gc
import sys
import time

_EXIT_INTERRUPTED = 130
_GC_THRESHOLDS = (200_000, 20, 100)


def main() -> None:
    # This thread has only started Python so far, so its CPU time approximates the age of the process.
    started = time.monotonic() - time.thread_time()
    # Imports allocate many objects and little garbage: the default thresholds would slow every start.
    gc.set_threshold(*_GC_THRESHOLDS)
    try:
        from qdsl.cli.app import execute_command

        status = execute_command(sys.argv[1:], started)
    except KeyboardInterrupt:  # before there is a solution to print
        status = _EXIT_INTERRUPTED
    gc.freeze()  # skips the collections at exit, which are slow once Numba or SciPy is loaded
    sys.exit(status)

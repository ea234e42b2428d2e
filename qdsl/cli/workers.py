"""The worker processes of `--jobs`, which exit when the parent process does, even if it is killed."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection


@contextmanager
def open_worker_pool(count: int) -> Iterator[Executor]:
    context = multiprocessing.get_context("spawn")
    reader, writer = context.Pipe(duplex=False)
    with reader, writer, ProcessPoolExecutor(count, context, _exit_on_pipe_close, (reader,)) as pool:
        try:
            yield pool
        except BaseException:
            writer.close()  # otherwise shutdown would wait for runs whose results are discarded
            raise


def _exit_on_pipe_close(reader: Connection) -> None:
    """Make this worker exit when the other end of `reader` closes, which also happens when the parent is killed."""

    def wait_for_close() -> None:
        with suppress(OSError):
            reader.poll(None)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_close, daemon=True).start()

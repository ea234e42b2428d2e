import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from qdsl.search.budget import Budget
from qdsl.search.executor import run_on_executor

# The source is evaluated by the worker, which cannot import this module.
WAIT_FOR_INTERRUPT = """
import os, time
open(directory + "/started", "w").close()
deadline = time.monotonic() + 60
while not budget.is_exhausted() and time.monotonic() < deadline:
    time.sleep(0.01)
if budget.is_exhausted() and os.getpid() != parent:
    open(directory + "/interrupted", "w").close()
"""


class RemoteFunction:
    def __reduce__(self):
        return eval, (f"lambda directory, parent, budget: exec({WAIT_FOR_INTERRUPT!r}, locals())",)

    def __call__(self, directory, parent, budget):
        """Runs in this process only if the worker is slow to return."""


@contextmanager
def open_dask_executor():
    from distributed import Client

    with Client(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client.get_executor(pure=False)


def open_process_pool():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


@pytest.mark.parametrize("open_executor", [open_process_pool, open_dask_executor])
def test_an_interrupt_reaches_a_worker_process(open_executor, tmp_path):
    budget = Budget(is_interrupted=Path(tmp_path, "started").exists)
    with open_executor() as executor:
        run_on_executor(executor, RemoteFunction(), [(str(tmp_path), multiprocessing.current_process().pid)], budget)
        deadline = time.monotonic() + 30
        while not (tmp_path / "interrupted").exists() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert (tmp_path / "interrupted").exists()


def test_results_are_in_task_order_and_errors_propagate():
    with ThreadPoolExecutor(2) as executor:
        assert run_on_executor(executor, lambda x, budget: 6 // x, [(1,), (2,), (3,)], Budget()) == [6, 3, 2]
        with pytest.raises(ZeroDivisionError):
            run_on_executor(executor, lambda x, budget: 6 // x, [(1,), (0,)], Budget())

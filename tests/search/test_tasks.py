import time

import pytest

from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices, run_tasks


def test_slices_cover_the_range_until_the_budget_is_exhausted():
    assert [step for start, end in iterate_slices(1000, Budget()) for step in range(start, end)] == list(range(1000))
    assert not list(iterate_slices(1000, Budget(is_interrupted=lambda: True)))


def test_exception_in_one_task_interrupts_the_others():
    def run_task(index, budget):
        if index:
            raise ZeroDivisionError
        while not budget.is_exhausted():
            time.sleep(0.001)

    with pytest.raises(ZeroDivisionError):
        run_tasks(run_task, 2, 2, Budget())

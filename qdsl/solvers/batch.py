"""What the solvers share when they process a batch of independent problems."""

import math
import time
from collections.abc import Callable, Sequence

from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.tasks import run_tasks

_REPORT_SECONDS = 0.2
_GRACE_SECONDS = 0.1
_DEFAULT_WORKER_COUNT = 2
"""Without a deadline the count is fixed, so that the result does not depend on the number of threads."""


def add_grace_period(budget: Budget) -> Budget:
    """Return a budget that is exhausted `_GRACE_SECONDS` after `budget` is first seen to be.

    Problems are set up within it: a few still get a local minimum after the deadline, and thousands cannot delay it.
    """
    deadline = math.inf

    def has_expired() -> bool:
        nonlocal deadline
        if deadline == math.inf and budget.is_exhausted():
            deadline = budget.clock() + _GRACE_SECONDS
        return budget.clock() >= deadline

    return Budget(is_interrupted=has_expired)


def solve_in_turn(
    solve_problem: Callable[[Problem, Settings], Samples], problems: Sequence[Problem], settings: Settings
) -> list[Samples]:
    """Solve `problems` one by one, each with a share of the budget by its size. Small ones pass on unused time."""
    sizes, results = [problem.decision_count + 1 for problem in problems], {}
    remaining_size, setup_budget = sum(sizes), add_grace_period(settings.budget)
    for index in sorted(range(len(sizes)), key=sizes.__getitem__):
        if setup_budget.is_exhausted():
            results[index] = Samples(make_corner_assignments(problems[index]))
            continue
        problem_settings = settings.derive_seed(index).share_budget(sizes[index] / remaining_size)
        results[index] = solve_problem(problems[index], problem_settings)
        remaining_size -= sizes[index]
    return [results[index] for index in range(len(problems))]


def run_racing_workers[Result](
    run_worker: Callable[[int, Budget], tuple[Result, bool]], settings: Settings
) -> list[Result]:
    """Return the result of the first worker that also returns True, which stops the others, or else all results."""
    count = settings.threads if settings.budget.has_deadline else _DEFAULT_WORKER_COUNT
    has_won = [False] * count

    def run_task(index: int, budget: Budget) -> Result | None:
        # Without a deadline only an earlier worker preempts, so that the same one wins on any number of threads.
        budget = budget.add_interrupt(lambda: any(has_won[: count if budget.has_deadline else index]))
        if index and budget.is_exhausted():
            return None
        result, has_won[index] = run_worker(index, budget)
        return result

    results = run_tasks(run_task, count, settings.threads, settings.budget)
    return [result for result in ([results[has_won.index(True)]] if any(has_won) else results) if result is not None]


def make_progress_reporter(settings: Settings, activity: str = "annealing") -> Callable[[Callable[[], str]], None]:
    """Return a function that takes a message formatter, and calls it at most once every `_REPORT_SECONDS`."""
    next_report = time.monotonic() + _REPORT_SECONDS

    def report_progress(format_message: Callable[[], str]) -> None:
        nonlocal next_report
        if time.monotonic() >= next_report and not settings.budget.is_exhausted():
            next_report = time.monotonic() + _REPORT_SECONDS
            settings.progress(f"{activity}: {format_message()}")

    return report_progress

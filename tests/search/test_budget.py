import pickle
from types import SimpleNamespace

import numba
import pytest

from qdsl.search import clock
from qdsl.search.budget import Budget
from qdsl.search.clock import SearchClock, Stopwatch
from qdsl.solvers.jit import compile as kernel


@pytest.fixture
def fake_time(monkeypatch):
    """A time that the test sets, and nothing compiled yet."""
    fake_time = SimpleNamespace(now=100.0, monotonic=lambda: fake_time.now)
    monkeypatch.setattr(clock, "time", fake_time)
    monkeypatch.setattr(clock, "COMPILING", Stopwatch())
    return fake_time


def compile_for(fake_time, seconds):
    clock.COMPILING.start()
    fake_time.now += seconds
    clock.COMPILING.stop()


@pytest.mark.parametrize(("intervals", "remaining"), [([], 10), ([3], 7), ([5], 5), ([60], 5), ([4, 4, 4], 5)])
def test_compiling_takes_at_most_half_of_the_time(fake_time, intervals, remaining):
    compile_for(fake_time, 30)  # for an earlier solve
    deadline = Budget(fake_time.now + 10, SearchClock(10))
    for seconds in intervals:
        compile_for(fake_time, seconds)
    assert deadline.remaining_seconds == remaining
    fake_time.now += 2
    assert (deadline.remaining_seconds, deadline.share(0.5).remaining_seconds) == (remaining - 2, (remaining - 2) / 2)


def test_the_clock_waits_during_nested_compiling_and_starts_afresh_in_a_copy(fake_time):
    reading = SearchClock(10)
    clock.COMPILING.start()
    compile_for(fake_time, 8)
    fake_time.now += 8
    assert (reading(), pickle.loads(pickle.dumps(reading))()) == (105, 116)


def test_the_compiler_starts_and_stops_the_stopwatch_even_when_it_fails(monkeypatch):
    monkeypatch.setattr(kernel, "COMPILING", Stopwatch())
    with pytest.raises(numba.TypingError):
        kernel.helper(lambda: object()).compile(())
    assert 0 < kernel.COMPILING.get_seconds() == kernel.COMPILING.get_seconds()

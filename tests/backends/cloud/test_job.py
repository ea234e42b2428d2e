"""Queued, throttled and cancelled problems."""

import itertools
import traceback

import pytest
from dwave.system import DWaveSampler

import qdsl
from qdsl.backends.cloud import job
from qdsl.errors import BackendError

MODEL = "binary x[3]\nenergy ([1, 2, 4] @ x - 5)^2"
BACKENDS = ["qpu", "hybrid"]


@pytest.fixture(autouse=True)
def wait_for_cancellations(monkeypatch):
    """Keep the results independent of the machine's load."""
    monkeypatch.setattr(job, "_CANCEL_WAIT_SECONDS", 60)


def solve(backend, **settings):
    return qdsl.parse(MODEL).solve(backend, seed=1, spin_reversals=0, **settings).to_dict()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_interrupt_cancels_a_queued_problem(service, backend):
    service.statuses, service.faults = itertools.repeat("PENDING"), [("DELETE", 429)]
    result = solve(backend, interrupted=lambda: bool(service.problems))
    assert service.get_statuses() == ["CANCELLED"]
    expected = {"id": "problem-0", "status": "CANCELLED", "seconds": 0, "estimated": False, "timing": {}}
    assert result["cloud"]["problems"] == [expected | {"label": service.problems["problem-0"]["label"]}]
    assert "an interrupt ended the wait for problem problem-0 (CANCELLED, 0 s)" in result["notes"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_time_limit_cancels_a_queued_problem(service, monkeypatch, backend):
    service.statuses = itertools.repeat("PENDING")
    monkeypatch.setattr("qdsl.search.clock.SearchClock.__call__", lambda _: 1e12 if service.problems else 0)
    result = solve(backend, time_limit=1000)
    assert service.get_statuses() == ["CANCELLED"] and result["cloud"]["seconds"] == 0
    assert any(note.startswith("the time limit ended the wait") for note in result["notes"])


def test_a_keyboard_interrupt_cancels_and_names_the_problem(service):
    def raise_once_queued():
        if service.get_statuses() == ["PENDING"]:
            raise KeyboardInterrupt

    service.statuses = itertools.repeat("PENDING")
    with pytest.raises(KeyboardInterrupt) as caught:
        solve("qpu", interrupted=raise_once_queued)
    assert "problem-0 (CANCELLED" in "".join(traceback.format_exception(caught.value))


def test_a_running_problem_that_may_still_complete_is_reported_as_charged(service):
    service.statuses = itertools.repeat("IN_PROGRESS")
    (problem,) = solve("hybrid", interrupted=lambda: bool(service.problems))["cloud"]["problems"]
    assert problem["status"] == "IN_PROGRESS" and problem["estimated"] and problem["seconds"] >= 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_transient_failures_are_retried_and_charged_once(service, backend):
    service.statuses = ["PENDING", "PENDING", "IN_PROGRESS"]
    service.faults = [("POST", 429), ("GET", 429), ("GET", 503), ("GET", "drop"), ("GET", 500)]
    result = solve(backend)
    assert not service.faults and service.get_statuses() == ["COMPLETED"]
    assert (result["objective"], result["cloud"]["seconds"]) == (0, pytest.approx(service.charged[0]["seconds"]))


def test_a_poll_that_times_out_is_retried(service):
    service.statuses, service.faults = ["PENDING"], [("GET", "stall")]
    with service.create_sampler(DWaveSampler, request_timeout=1, http_retry_total=0) as qpu:
        assert solve(qpu)["objective"] == 0
    assert not service.faults and len(service.problems) == 1


def test_a_submission_whose_reply_is_lost_is_found_and_not_resent(service):
    service.faults = [("POST", "drop")]
    result = solve("qpu")
    assert (result["objective"], result["cloud"]["submissions"], len(service.problems)) == (0, 1, 1)


def test_a_submission_of_unknown_outcome_is_not_resent(service):
    service.faults = [("POST", 504)]
    with pytest.raises(BackendError, match=r"labelled 'qdsl \w+' \(UNKNOWN, an estimated"):
        solve("qpu")
    assert service.requests.count(("POST", "/problems/")) == 1


def test_a_long_outage_cancels_and_names_the_problem(service, monkeypatch):
    monkeypatch.setattr(job, "_MAX_OUTAGE_SECONDS", 0)
    service.statuses, service.faults = itertools.repeat("PENDING"), [("GET", 429)]
    with pytest.raises(BackendError, match=r"(?s)throttling.*problem-0 \(CANCELLED"):
        solve("qpu")

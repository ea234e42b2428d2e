"""The `qpu` and `hybrid` backends, with D-Wave's real samplers against the loopback server."""

import logging
import traceback
from contextlib import closing

import numpy as np
import pytest
from dwave.cloud.testing import mocks
from dwave.system import DWaveSampler
from support.bqm_generators import compute_ground_energy, make_random_bqm
from support.bqm_sampling import sample_bqms
from support.fake_sapi_server import TOKEN, make_minimal_solver

import qdsl
from qdsl.backends import make_backend
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.qpu.fit import measure_fit
from qdsl.errors import BackendError, UsageError
from qdsl.search.settings import Settings

CLOUD = ["qpu", "hybrid"]


def sample_cloud(choice, bqms=None, **settings):
    return sample_bqms(choice, bqms or [make_random_bqm(3)], **settings)


def format_failure(choice, **settings):
    """Return everything that a caller could print of the error."""
    with pytest.raises(BackendError) as caught:
        sample_cloud(choice, **settings)
    assert caught.value.__context__ is None
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(("name", "solver"), [("qpu", None), ("qpu", "small_zephyr"), ("hybrid", None)])
def test_parts_are_solved_together_at_the_announced_cost(service, name, solver):
    bqms, announced = [make_random_bqm(size, seed) for seed, size in enumerate([10, 10, 4, 1])], []

    def announce(line):
        announced.append((line, len(service.charged)))

    samplesets, backend = sample_cloud(name, bqms, solver=solver, announce=announce)
    assert [each.first.energy for each in samplesets] == pytest.approx([compute_ground_energy(bqm) for bqm in bqms])
    seconds, count = sum(each["seconds"] for each in service.charged), 4 if name == "qpu" else 1
    solver = solver or ("small_pegasus" if name == "qpu" else "hybrid_bqm_solver")
    cloud = backend.get_summary()["cloud"]
    assert [problem["id"] for problem in cloud.pop("problems")] == list(service.problems)
    assert ("graph_id" in cloud) == (name == "qpu")
    cloud.pop("graph_id", None)
    assert cloud == {"solver": solver, "submissions": count, "seconds": pytest.approx(seconds)}
    ((line, submitted_before),) = announced
    assert line.startswith(f"{count} submission") and f"about {seconds:.3g} s" in line and not submitted_before


@pytest.mark.parametrize("solver", ["small_pegasus", "small_zephyr"])
def test_the_summed_couplings_stay_in_range(service, solver):
    bqm = make_random_bqm(20, vartype="SPIN")
    for pair in bqm.quadratic:
        bqm.quadratic[pair] = -1
    (reads,), _ = sample_cloud("qpu", [bqm], solver=solver, chain_strength=1, spin_reversals=0, reads=10)
    assert len(reads) == 10


def test_large_parts_are_packed_round_missing_qubits(service):
    sample_cloud("qpu", [make_random_bqm(20, seed) for seed in range(3)], reads=1, chain_strength=1)
    assert len(service.charged) == 1


def test_reads_are_split_to_fit_the_run_time_limit(service):
    (reads,), _ = sample_cloud("qpu", reads=1000, annealing_time=2000, spin_reversals=0)
    assert len(reads) == 1000
    assert [each["annealing_time"] for each in service.charged] == [2000] * 3


def test_a_solver_that_publishes_little_is_still_used_within_its_limits(service):
    service.solvers = {"bare": make_minimal_solver()}
    (reads,), _ = sample_cloud("qpu", reads=20_000, spin_reversals=0)
    assert len(reads) == 20_000
    with pytest.raises(UsageError, match="does not take an annealing time"):
        sample_cloud("qpu", annealing_time=20)


def test_charges_above_the_estimate_stop_at_the_budget(service):
    slow = {**mocks.qpu_problem_timing_data("advantage"), "typical_programming_time": 400_000}
    with service.create_sampler(DWaveSampler) as sampler:
        service.solvers["small_pegasus"]["properties"]["problem_timing_data"] = slow
        _, backend = sample_cloud(sampler, spin_reversals=8, budget=0.8)
    assert len(service.charged) == 2 and "stopped before" in str(backend.failure)


@pytest.mark.parametrize("name", CLOUD)
def test_with_no_listener_the_cost_is_printed(service, capsys, name):
    sample_cloud(name)
    printed = capsys.readouterr()
    assert "1 submission to" in printed.err and not printed.out


@pytest.mark.parametrize("kind", [tuple, np.array])
def test_a_schedule_is_passed_on(service, kind):
    sample_cloud("qpu", schedule=kind([(0, 0), (10, 0.5), (30, 0.5), (40, 1)]))
    assert service.charged[0]["anneal_schedule"] == [[0, 0], [10, 0.5], [30, 0.5], [40, 1]]


@pytest.mark.parametrize("timing", [{"annealing_time": 5000}, {"schedule": [(0, 0), (10, 0.5)]}])
def test_timing_outside_the_solvers_range_is_refused_before_submitting(service, timing):
    with pytest.raises(UsageError, match="small_pegasus"):
        sample_cloud("qpu", **timing)
    assert ("POST", "/problems/") not in service.requests


@pytest.mark.parametrize(("name", "budget"), [("qpu", 0.05), ("hybrid", 2.5)])
def test_the_budget_covers_the_whole_solve(service, name, budget):
    with closing(make_backend(name, HardwareSettings(budget=budget))) as backend:
        for _ in range(2):
            backend.sample_bqms([make_random_bqm(3)], Settings())
        with pytest.raises(BackendError, match=r"(?s)stopped before 1 submission.*--budget"):
            backend.sample_bqms([make_random_bqm(3)], Settings())
    assert len(service.charged) == 2


def test_a_large_request_stops_at_the_default_budget(service):
    assert "budget of 10 s" in format_failure("qpu", reads=1_000_000)
    assert not service.charged


def test_the_callers_own_sampler_keeps_the_budget_and_stays_open(service):
    with service.create_sampler(DWaveSampler) as sampler:
        assert "budget of 0 s" in format_failure(sampler, budget=0)
        assert sample_cloud(sampler)[1].get_summary()["cloud"]["submissions"] == 1


def test_hybrid_is_given_the_time_limit_as_far_as_the_budget_goes(service):
    qdsl.parse("binary x[3]\nenergy (sum(x) - 2)^2").solve("hybrid", time_limit=1000, budget=20)
    assert service.charged[0]["time_limit"] == 20


def test_a_model_too_large_for_the_solver_is_never_sent(service):
    assert "501 variables" in format_failure("hybrid", bqms=[make_random_bqm(1)] * 501)
    with pytest.raises(BackendError, match="does not fit small_pegasus"):
        sample_cloud("qpu", [make_random_bqm(90)])
    assert {method for method, _ in service.requests} == {"GET"}


def test_only_naming_the_cloud_contacts_it(service):
    sample_cloud("pegasus", solver="small_pegasus")
    measure_fit([make_random_bqm(3)], "pegasus", Settings(), HardwareSettings())
    assert not service.requests
    assert measure_fit([make_random_bqm(3)], "qpu", Settings(), HardwareSettings()).chip == "small_pegasus"
    assert {method for method, _ in service.requests} == {"GET"}


@pytest.mark.parametrize("name", CLOUD)
def test_with_no_token_nothing_is_contacted(service, monkeypatch, name):
    monkeypatch.delenv("DWAVE_API_TOKEN")
    assert "no D-Wave API token" in format_failure(name)
    assert not service.requests


@pytest.mark.parametrize("name", CLOUD)
@pytest.mark.parametrize("token", ["WRONG-secret", "WRONG-secret\n", " WRONG-secret", "\u201cWRONG-secret\u201d"])
def test_a_bad_token_is_named_and_never_shown(service, monkeypatch, caplog, name, token):
    monkeypatch.setenv("DWAVE_API_TOKEN", token)
    with caplog.at_level(1):
        text = format_failure(name)
    assert "did not accept the API token" in text
    assert "secret" not in text + caplog.text


def test_a_broken_configuration_file_is_not_quoted(service, tmp_path):
    (tmp_path / "dwave.conf").write_text(f"token = {TOKEN}\n")
    text = format_failure("qpu")
    assert "configuration file" in text and TOKEN not in text


@pytest.mark.parametrize("name", CLOUD)
def test_a_good_run_logs_no_token(service, caplog, name):
    with caplog.at_level(logging.DEBUG):
        sample_cloud(name)
    assert caplog.text and TOKEN not in caplog.text


@pytest.mark.parametrize("name", CLOUD)
def test_an_offline_or_unknown_solver_is_named(service, name):
    assert "no such D-Wave solver is online" in format_failure(name, solver="elsewhere")
    for solver in service.solvers.values():
        solver["status"] = "OFFLINE"
    assert "no such D-Wave solver is online" in format_failure(name)


@pytest.mark.parametrize("name", CLOUD)
@pytest.mark.parametrize(
    ("reply", "message"),
    [("Solver is offline", "has gone offline"), (f"no time left for {TOKEN}", "rejected the problem: no time left")],
)
def test_a_failed_problem_is_one_clear_message(service, name, reply, message):
    service.fail_after, service.failure_message = 0, reply
    text = format_failure(name)
    assert message in text and TOKEN not in text


def test_subproblems_end_within_the_budget(service):
    model = qdsl.parse("spin s[60]  minimize s @ (random(60, 60) - 0.5) @ s", seed=1)
    result = model.solve("qpu", seed=1, subproblem_size=5, budget=0.2)
    assert any("does not cover another subproblem" in note for note in result.notes)
    assert result.summary["cloud"]["submissions"] > 1
    assert result.summary["cloud"]["seconds"] <= 0.2

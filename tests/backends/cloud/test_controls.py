"""The controls of a QPU, with D-Wave's real client against the loopback server."""

import json
from datetime import datetime

import numpy as np
import pytest
from dwave.system import DWaveSampler, EmbeddingComposite
from support.fake_sapi_server import make_minimal_solver

import qdsl
from qdsl.cli.app import execute_command
from qdsl.errors import BackendError, UsageError

CLIQUE = "spin s[7]\nenergy -sum(s[i] * s[j] for i in 0..6 for j in 0..i - 1)"
SELECTION = "binary x[6]\nminimize (sum(x) - 2)^2 + [1, 2, 3, 4, 5, 6] @ x / 8"
SELECTION_OPTIMUM = 3 / 8


def solve(text, backend="qpu", **settings):
    return qdsl.parse(text).solve(backend, **{"seed": 1, "reads": 64, "announce": lambda line: None, **settings})


def test_a_fast_anneal_sends_no_fields_and_keeps_the_optimum(service):
    result = solve(SELECTION, fast_anneal=True, annealing_time=0.007, spin_reversals=4)
    assert result.objective == SELECTION_OPTIMUM and result.drawing()
    assert {(each["fast_anneal"], each["annealing_time"]) for each in service.charged} == {(True, 0.007)}
    assert result.estimate_success().probability > 0.1


@pytest.mark.parametrize("sign", [1, -1])
def test_a_flux_bias_on_a_bit_follows_its_spin_reversals(service, sign):
    result = solve(CLIQUE, flux_biases={"s": sign * 1e-3}, spin_reversals=4)
    assert len(service.charged) == 4 and (result.sampleset.record.sample == (sign > 0)).all()
    assert all(min(each["flux_biases"]) < 0 < max(each["flux_biases"]) for each in service.charged[:2])


def test_offsets_reach_the_chain_of_a_bit_and_a_named_qubit(service):
    qubit = service.solvers["small_pegasus"]["properties"]["qubits"][-1]
    result = solve(CLIQUE, anneal_offsets={"s": 0.1, "s[2]": -0.2}, flux_biases={qubit: 1e-6}, spin_reversals=3)
    expected = np.zeros(len(service.charged[0]["anneal_offsets"]))
    for label, chain in result.sampleset.info["embedding_context"]["embedding"].items():
        expected[chain] = -0.2 if label == "s[2]" else 0.1
    assert np.flatnonzero(expected).tolist() == sorted(service.models[0].variables)
    for parameters in service.charged:
        assert parameters["anneal_offsets"] == expected.tolist()
        assert {index: bias for index, bias in enumerate(parameters["flux_biases"]) if bias} == {qubit: 1e-6}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"anneal_offsets": {"s": 0.45}}, "from -0.5 to 0.4, not 0.45"),
        ({"anneal_offsets": {"s[7]": 0.1}}, "not among the bits"),
        ({"flux_biases": [0, 0]}, "has 2 values"),
        ({"flux_biases": {10**6: 1}}, "names qubit 1000000"),
        ({"flux_biases": {"s": np.nan}}, "finite numbers"),
        ({"fast_anneal": True, "annealing_time": 0.001}, "0.005 to 2000"),
        ({"fast_anneal": True, "schedule": [(0, 0), (1, 0.5), (2, 1)]}, "two points"),
        ({"solver_parameters": {"answer_mod": "raw"}}, "(?s)no parameter `answer_mod`.*answer_mode"),
        ({"solver_parameters": {"num_reads": 5}}, "use the setting `reads`"),
        ({"solver_parameters": {"readout_thermalization": "long"}}, "0 to 10000"),
        ({"solver_parameters": {"answer_mode": object()}}, "JSON values"),
        ({"schedule": [(0, 1), (5, 0.5), (10, 1)]}, "needs an initial state"),
        ({"label": ""}, "`label` must be"),
    ],
)
def test_invalid_controls_are_refused_before_submitting(service, settings, message):
    with pytest.raises(UsageError, match=message):
        solve(CLIQUE, **settings)
    assert not service.problems


@pytest.mark.parametrize("settings", [{"fast_anneal": True}, {"flux_biases": {"s": 1e-6}}])
def test_a_control_that_the_solver_lacks_is_refused(service, settings):
    service.solvers = {"bare": make_minimal_solver()}
    with pytest.raises(UsageError, match="bare has no parameter"):
        solve(CLIQUE, **settings)


def test_passed_parameters_count_towards_the_budget(service):
    solve(CLIQUE, budget=0.2)
    with pytest.raises(BackendError, match="stopped before"):
        solve(CLIQUE, budget=0.2, solver_parameters={"readout_thermalization": 10_000})


@pytest.mark.parametrize("text", [SELECTION, SELECTION + "\n" + CLIQUE.replace("energy", "minimize")])
def test_the_sampleset_identifies_its_problem(service, text):
    result = solve(text, label="trial 7", spin_reversals=0)
    info, cloud, problem = result.sampleset.info, result.summary["cloud"], service.problems["problem-0"]
    assert (info["problem_id"], info["problem_label"]) == ("problem-0", problem["label"])
    assert problem["label"].startswith("trial 7 ") and cloud["problems"][0]["label"] == problem["label"]
    assert info["timing"] == cloud["problems"][0]["timing"] == problem["answer"]["timing"]
    assert info["graph_id"] == cloud["graph_id"] == problem["solver"]["version"]["graph_id"]
    assert set(info["embedding_context"]["embedding"]) == set(result.sampleset.variables)
    assert result.estimate_success().seconds_per_read == pytest.approx(service.charged[0]["seconds"] / 64)


def test_the_clients_future_has_the_times_that_the_inspector_shows(service, monkeypatch):
    computations = []
    with service.create_sampler(DWaveSampler) as sampler:
        sample_bqm = sampler.solver.sample_bqm

        def record_computation(*arguments, **keywords):
            computations.append(sample_bqm(*arguments, **keywords))
            return computations[-1]

        monkeypatch.setattr(sampler.solver, "sample_bqm", record_computation)
        solve(CLIQUE, sampler)
    problem = service.problems["problem-0"]
    assert computations[0].time_received == datetime.fromisoformat(problem["submitted_on"])
    assert computations[0].time_solved == datetime.fromisoformat(problem["solved_on"])


def test_a_composite_gets_the_label_and_the_parameters(service):
    with service.create_sampler(DWaveSampler) as sampler:
        result = solve(CLIQUE, EmbeddingComposite(sampler), label="own", solver_parameters={"answer_mode": "raw"})
    assert service.charged[0]["answer_mode"] == "raw" and service.problems["problem-0"]["label"].startswith("own ")
    assert result.sampleset.info.keys() >= {"problem_id", "graph_id", "embedding_context"}


def test_the_command_line_sets_each_control(service, tmp_path, capsys):
    (path := tmp_path / "clique.qst").write_text(CLIQUE)
    flags = (
        "--backend qpu --reads 10 --fast-anneal --annealing-time 0.01 --flux-bias s=1e-3 --anneal-offset s[0]=0.1 "
        "--label trial --solver-parameter answer_mode=raw --solver-parameter readout_thermalization=10 "
        "--no-tune-weights --success-target -21"
    )
    assert execute_command(["run", str(path), "--json", *flags.split()]) == 0
    printed, (parameters,) = json.loads(capsys.readouterr().out), service.charged
    assert printed["values"]["s"] == [1] * 7 and printed["success"]["successes"] == 10
    assert (parameters["answer_mode"], parameters["readout_thermalization"]) == ("raw", 10)
    assert parameters["fast_anneal"] and max(parameters["anneal_offsets"]) == 0.1
    assert execute_command(["run", str(path), *flags.split()]) == 0
    assert "time to solution" in capsys.readouterr().out

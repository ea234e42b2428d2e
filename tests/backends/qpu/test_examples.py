"""Whole solves of the examples, on emulated chips and through the real cloud samplers."""

import subprocess
import sys
from importlib.resources import files

import dimod
import numpy as np
import pytest
from support.fake_sapi_server import TOKEN

import qdsl
from qdsl.backends.penalty_tuning import PenaltyTuner
from qdsl.bqm import tuning
from qdsl.errors import BackendError

# Each found by enumerating its grid, or for queens by the count of 2 a queen.
OPTIMA = [
    ("mle_normal", {}, -15.080082383433393),
    ("matrix_inverse", {}, 0.0036311328125),
    ("queens", {"n": 6}, -12),
]
FLOWERS = [[5.1, 3.5, 1.4, 0.2], [4.9, 3.0, 1.4, 0.2], [5.7, 2.8, 4.1, 1.3], [7.7, 3.8, 6.7, 2.2]]


def load_example(name, **params):
    return qdsl.load(files("qdsl.examples") / f"{name}.qst", params=params, seed=0)


@pytest.mark.parametrize(("backend", "noise"), [("chimera", 0), ("pegasus", 0.02), ("zephyr", 0)])
@pytest.mark.parametrize(("name", "params", "optimum"), OPTIMA)
def test_an_emulated_chip_reaches_the_optimum(name, params, optimum, backend, noise):
    result = load_example(name, **params).solve(backend, seed=1, noise=noise, reads=320).to_dict()
    assert result["objective"] == pytest.approx(optimum)
    assert result["embedding"]["qubits"] <= {"mle_normal": 80, "matrix_inverse": 108, "queens": 360}[name]
    assert not any("missed" in note for note in result["notes"])


@pytest.mark.parametrize("backend", ["qpu", "hybrid"])
@pytest.mark.parametrize(("name", "params", "optimum"), OPTIMA)
def test_the_cloud_samplers_reach_the_optimum(service, name, params, optimum, backend):
    result = load_example(name, **params).solve(backend, seed=1, spin_reversals=1).to_dict()
    assert result["objective"] == pytest.approx(optimum)
    assert result["cloud"]["submissions"] == len(service.charged)
    assert TOKEN not in str(result)


@pytest.mark.parametrize("backend", ["pegasus", "qpu", "hybrid"])
def test_clustering_agrees_with_enumeration(service, backend):
    model = load_example("qaca", X=FLOWERS, vertices=1)
    result, exact = model.solve(backend, seed=1), model.solve("exact")
    assert result.objective == pytest.approx(exact.objective)
    assert np.array_equal(result.outputs["cluster"], exact.outputs["cluster"])


def test_a_constrained_model_is_solved_on_a_chip():
    model = qdsl.parse("binary x[5]\nmaximize [6, 5, 4, 3, 1] @ x\nconstraint [5, 3, 3, 2, 1] @ x <= 8")
    assert model.solve("pegasus", seed=1).objective == 12


def test_steps_already_paid_for_are_reported(service):
    service.fail_after, service.failure_message = 2, "Solver is offline"
    with pytest.raises(BackendError, match="offline") as caught:
        load_example("mle_normal").solve("qpu", seed=1, spin_reversals=0)
    partial = caught.value.partial.to_dict()
    assert partial["iterations"] and partial["cloud"]["submissions"] == 2


@pytest.mark.parametrize("charged_count", [1, 4])
def test_reads_already_paid_for_are_reported(service, charged_count):
    service.fail_after, service.failure_message = charged_count, "Solver is offline"
    with pytest.raises(BackendError, match="offline") as caught:
        load_example("knapsack").solve("qpu", seed=1)
    partial = caught.value.partial.to_dict()
    assert partial["embedding"]["reads"] == sum(each["num_reads"] for each in service.charged)
    assert partial["cloud"]["submissions"] == charged_count and partial["values"]


def test_nothing_is_reported_when_nothing_was_read(service):
    with pytest.raises(BackendError, match="budget") as caught:
        load_example("mle_normal").solve("qpu", seed=1, budget=0)
    assert caught.value.partial is None


def test_tuning_the_weights_stays_within_ten_thousand_reads():
    result = load_example("knapsack").solve("pegasus", seed=1).to_dict()
    assert result["objective"] == load_example("knapsack").solve("exact").objective
    assert result["embedding"]["reads"] <= 10_000 and result["embedding"]["tuning_reads"]


def test_constraints_off_the_objective_get_no_larger_weight_than_the_others():
    model = qdsl.parse(
        "binary x[20]\nbinary y[2]\nminimize sum(x)\nconstraint x[0] + y[0] == 1\nconstraint y[0] + y[1] == 1"
    )
    assert np.ptp(tuning.initialize_weights(model.compile().encoded).weights) == 0


def test_explain_says_that_a_model_fits_if_and_only_if_it_runs_whole():
    model = qdsl.parse("real x[10] in [0, 1] bits 8\nenergy (sum(x) - 3)^2")  # 80 bits in a clique, or 30 a window
    explanation = model.explain("chimera")
    assert explanation.chip.fits and "windows" in explanation.notes[-1]
    assert model.solve("chimera", seed=1, reads=64, iterations=1).answered
    assert not model.explain("chimera", method="newton").chip.fits
    with pytest.raises(BackendError, match="does not fit"):
        model.solve("chimera", method="newton", subproblem_size=0)


def test_weights_are_not_reduced_while_feasible_reads_are_rare():
    tuner = PenaltyTuner(
        qdsl.parse("binary x[12]\nminimize sum(x)\nconstraint sum(x) == 1").compile().problem, 1, np.inf
    )
    for feasible, is_reduced in [(1, False), (50, True)]:
        bits = np.zeros((100, 12), np.int8)
        bits[:feasible, 0] = 1
        tuner.add_reads(dimod.SampleSet.from_samples_bqm((bits, tuner.proved.labels), tuner.proved.bqm), "chip", True)
        tuner.perturb_weights()
        assert (tuner.current is not tuner.tuned) == is_reduced


def test_an_emulation_loads_no_cloud_client():
    script = """if True:
        import sys, qdsl
        qdsl.parse("binary x[3]\\nenergy (sum(x) - 2)^2").solve("chimera")
        print(sorted({"dwave.system", "dwave.cloud"} & set(sys.modules)))
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"

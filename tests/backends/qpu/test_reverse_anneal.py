"""Reverse annealing from `initial`, on the emulator and through D-Wave's client on the loopback server."""

import json

import numpy as np
import pytest
from dwave.system import DWaveSampler, EmbeddingComposite

import qdsl
from qdsl.cli.app import execute_command

# Two ferromagnetic cliques with a weak field, so that the initial state is a local minimum but not the optimum.
MODEL = """
spin s[2, 6]
energy sum(s[0]) / 50 - sum(s[1]) / 50 - sum(s[k, i] * s[k, j] for k in 0..1 for i in 0..5 for j in 0..i - 1)
"""
INITIAL = {"s": [[1] * 6, [-1] * 6]}
INITIAL_ENERGY, OPTIMUM = -30 + 12 / 50, -30 - 12 / 50
SHALLOW_SCHEDULE = [(0, 1), (5, 0.95), (10, 1)]


def solve(backend, **settings):
    return qdsl.parse(MODEL).solve(backend, seed=1, reads=64, initial=INITIAL, announce=lambda line: None, **settings)


@pytest.mark.parametrize("backend", ["pegasus", "qpu"])
def test_a_shallow_reversal_keeps_the_initial_state_under_spin_reversals(service, backend):
    result = solve(backend, schedule=SHALLOW_SCHEDULE, spin_reversals=4, chain_strength=6)
    assert result.reads.read_costs == pytest.approx(np.full(64, INITIAL_ENERGY))


def test_a_deep_reversal_on_the_emulator_leaves_the_local_minimum():
    assert solve("pegasus", schedule=[(0, 1), (5, 0), (10, 1)]).objective == pytest.approx(OPTIMUM)


def test_the_default_schedule_fills_the_annealing_time(service):
    result = solve("qpu", annealing_time=100, solver_parameters={"reinitialize_state": False})
    (parameters,) = service.charged
    assert parameters["anneal_schedule"] == [[0, 1], [25, 0.45], [75, 0.45], [100, 1]]
    assert parameters["reinitialize_state"] is False and any("reverse anneals" in note for note in result.notes)


def test_a_forward_schedule_stays_forward(service):
    solve("qpu", schedule=[(0, 0), (20, 1)])
    assert "initial_state" not in service.charged[0]


def test_a_composite_embeds_the_initial_state(service):
    with service.create_sampler(DWaveSampler) as sampler:
        result = solve(EmbeddingComposite(sampler), schedule=SHALLOW_SCHEDULE)
    assert result.reads.read_costs == pytest.approx(np.full(64, INITIAL_ENERGY))
    assert service.charged[0]["reinitialize_state"]


def test_encoded_variables_start_at_their_values_from_the_command_line(tmp_path, capsys):
    (model := tmp_path / "model.qst").write_text("permutation p[3]\nminimize [1, 2, 3] @ p")
    (start := tmp_path / "start.json").write_text(json.dumps({"p": [1, 2, 0]}))
    flags = ["--backend", "pegasus", "--initial", str(start), "--schedule", "0,1 5,0.95 10,1", "--success-target", "5"]
    assert execute_command(["run", str(model), "--json", "--no-tune-weights", "--seed", "1", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert (printed["objective"], printed["success"]["probability"]) == (5, 1)

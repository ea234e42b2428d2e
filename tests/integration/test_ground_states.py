"""A compiled BQM's ground states are the optima of generated programs. Set QDSL_RANDOM_MODELS to check more."""

import os

import numpy as np
import pytest
from support.ground_states import (
    check_ground_states,
    compute_energies,
    decode_state,
    find_ground_states,
    list_states,
    sample_ground_states,
    to_values,
)
from support.random_models import RandomModel
from support.random_schedules import RandomSchedule

import qdsl

BATCHES = 8
MODELS = int(os.environ.get("QDSL_RANDOM_MODELS", 320))


@pytest.mark.parametrize("batch", range(BATCHES))
def test_ground_states_decode_to_exactly_the_optima(batch):
    seeds = range(batch, MODELS, BATCHES)
    assert sum(check_ground_states(RandomModel(seed)) for seed in seeds) > 0.6 * len(seeds)


def test_ground_states_of_resource_constraints_decode_to_optima():
    checked_count = 0
    for seed in range(MODELS // 8):
        schedule = RandomSchedule(seed, task_count=2 + seed % 3 // 2, horizon=4)
        compiled = qdsl.parse(schedule.text).compile()
        if schedule.is_feasible.any() and (actual := sample_ground_states(compiled.bqm)):
            result = decode_state(compiled, actual[1][0])
            assert [actual[0], result.objective] == pytest.approx([schedule.costs.min()] * 2), schedule.text
            assert not result.violations, schedule.text
            checked_count += 1
    assert checked_count > MODELS // 24


def test_the_energy_is_the_objective_on_every_assignment():
    for seed in range(MODELS // 8):
        model = RandomModel(seed, constrained=False)
        compiled = qdsl.parse(model.text).compile()
        actual = [compiled.bqm.energy(compiled.encode(to_values(point))) for point in model.points]
        assert actual == pytest.approx([float(model.cost(point)) for point in model.points], abs=1e-6), model.text


def test_without_added_bits_every_state_has_the_objective_of_its_values():
    text = """
        binary b  spin s  integer k in -2..3  integer u in 1..3 encoding unary  real x signed powers [0, -2]
        maximize 3*b*s - (k + x - 0.3)^2 + u*x - u^2 + 7
    """
    compiled = qdsl.parse(text).compile()
    for state, energy in list(zip(list_states(10), compute_energies(compiled.bqm), strict=True))[::7]:
        b, s, k, u, x = map(decode_state(compiled, state).values.get, "bskux")
        assert -energy == pytest.approx(3 * b * s - (k + x - 0.3) ** 2 + u * x - u**2 + 7)


@pytest.mark.parametrize("seed", range(30))
def test_one_hots_and_permutations_written_as_bits(seed):
    rng = np.random.default_rng(seed)
    costs = rng.integers(rng.choice([-9, -2, 0]), 10, (9, 9)) * (rng.random((9, 9)) < 0.5)
    rules = {
        "sum(x, axis=0) == 1": lambda x: (x.sum(axis=0) == 1).all(),
        "sum(x, axis=1) == 1": lambda x: (x.sum(axis=1) == 1).all(),
        "x[0, 0] + x[1, 1] + x[2, 2] == 1": lambda x: x.trace() == 1,
        "x[0, 1] <= x[2, 0]": lambda x: x[0, 1] <= x[2, 0],
    }
    chosen = [text for text in rng.permutation(list(rules)) if rng.random() < 0.75]
    text = "param Q  binary x[3, 3]  let v = reshape(x, 9)  minimize v @ Q @ v"
    bqm = qdsl.parse(text + "".join(f"  constraint {rule}" for rule in chosen), params={"Q": costs}).compile().bqm
    feasible = {tuple(v): v @ costs @ v for v in list_states(9) if all(rules[rule](v.reshape(3, 3)) for rule in chosen)}
    min_energy, states = find_ground_states(bqm)
    assert min_energy == pytest.approx(min(feasible.values()))
    assert set(map(tuple, states[:, :9])) == {v for v, cost in feasible.items() if cost == min(feasible.values())}

import itertools

import numpy as np
import pytest

from qdsl.search.budget import Budget
from qdsl.solvers.cuda.bifurcation import Bifurcation, IsingModel
from qdsl.solvers.cuda.colouring import ColouredQubo
from qdsl.solvers.cuda.dense import DenseModel
from qdsl.solvers.cuda.solver import CudaSolver
from qdsl.solvers.cuda.sparse import SparseModel
from qdsl.solvers.qubo.matrix import Qubo

FORMS = ["shared", "global", "dense"]
MAGNITUDES = {8: 9, 16: 2000, 32: 10**7}
"""The largest coefficient that gives each lane width."""


class Instance:
    """A QUBO as an upper triangular matrix, evaluated without the code under test."""

    def __init__(self, matrix):
        self.matrix, self.size = np.array(matrix, float), len(matrix)
        pairs = np.argwhere(self.matrix)
        self.qubo = Qubo(np.zeros(self.size), pairs, self.matrix[tuple(pairs.T)], is_wide=True)

    def evaluate(self, states):
        return np.einsum("ri,ij,rj->r", states, self.matrix, states)

    def enumerate_states(self):
        return np.array(list(itertools.product((0, 1), repeat=self.size)), np.uint8)


def draw_instance(size, magnitude, density=0.5):
    random = np.random.default_rng(size)
    mask = (random.random((size, size)) < density) | np.eye(size, dtype=bool)
    return Instance(np.triu(random.integers(-magnitude, magnitude + 1, (size, size)) * mask))


@pytest.fixture
def upload(device, monkeypatch):
    def upload_instance(instance, form):
        if form == "dense":
            return DenseModel(device, instance.qubo)
        monkeypatch.setattr("qdsl.solvers.cuda.sparse._MAX_SHARED_MEMORY_ENTRIES", 10**6 * (form == "shared"))
        model = SparseModel(device, instance.qubo, 0.0)
        assert model.uses_shared_memory == (form == "shared")
        return model

    return upload_instance


def assert_sweep_is_greedy(instance, model, states):
    """Check one sweep at zero temperature, and the energies after it, against a sequential sweep."""
    annealer, expected = model.create_annealer(np.random.default_rng(0), states), states.copy()
    annealer.run_sweeps(np.zeros(1))
    for variable in getattr(model, "order", range(instance.size)):
        flipped = expected ^ (np.arange(instance.size) == variable)
        expected = np.where((instance.evaluate(flipped) <= instance.evaluate(expected))[:, None], flipped, expected)
    np.testing.assert_array_equal(annealer.get_states(np.arange(len(states))), expected)
    energies = annealer.compute_energies()[: len(states)] * instance.qubo.unit
    np.testing.assert_array_equal(energies, instance.evaluate(expected))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lane_bits", MAGNITUDES)
def test_zero_temperature_sweep_matches_sequential_sweep(upload, form, lane_bits):
    instance = draw_instance(37 if lane_bits == 8 else 9, MAGNITUDES[lane_bits], density=0.3)
    assert ColouredQubo.from_qubo(instance.qubo, 0.0).lane_bits == lane_bits
    states = instance.qubo.draw_states(3 if form == "dense" else 19, np.random.default_rng(1))
    assert_sweep_is_greedy(instance, upload(instance, form), states)


@pytest.mark.parametrize("limit", [126, 127, 32766, 32767])
def test_fields_at_lane_limit_do_not_carry(upload, limit):
    instance = Instance([[-limit, 2 * limit, 0], [0, -limit, 0], [0, 0, 1]])
    assert_sweep_is_greedy(instance, upload(instance, "shared"), np.tile(instance.enumerate_states(), (2, 1)))


@pytest.mark.parametrize("form", FORMS)
def test_sweeps_sample_boltzmann_distribution(upload, form):
    instance, temperature = Instance([[1, -3, 2], [0, 2, -1], [0, 0, -1]]), 1.5
    states, counts = instance.enumerate_states(), np.zeros(8)
    replica_count, sweep_count = (1, 400) if form == "dense" else (32, 40)
    annealer = upload(instance, form).create_annealer(np.random.default_rng(2), np.zeros((replica_count, 3), np.uint8))
    for _ in range(sweep_count):
        annealer.run_sweeps(np.array([temperature]))
        counts += np.bincount(annealer.get_states(np.arange(replica_count)) @ [4, 2, 1], minlength=8)
    weights = np.exp(-instance.evaluate(states) / temperature)
    np.testing.assert_allclose(counts / counts.sum(), weights / weights.sum(), atol=0.05)


@pytest.mark.parametrize("form", FORMS)
def test_result_does_not_depend_on_launch_boundaries(upload, form):
    instance, results = draw_instance(6, 5), []
    model, states = upload(instance, form), instance.enumerate_states()[:3]
    for launch_count in (1, 3):
        annealer = model.create_annealer(np.random.default_rng(3), states)
        for temperatures in np.split(np.full(3, 8.0), launch_count):
            annealer.run_sweeps(temperatures)
        results.append(annealer.get_states(np.arange(3)))
    np.testing.assert_array_equal(*results)
    assert (results[0] != states).any()


@pytest.mark.parametrize("lane_bits", MAGNITUDES)
def test_resampling_copies_low_energy_replicas(upload, lane_bits):
    instance, random = draw_instance(5, MAGNITUDES[lane_bits]), np.random.default_rng(4)
    states, parents = instance.enumerate_states(), random.permutation(32)
    annealer = upload(instance, "shared").create_annealer(random, states)
    annealer.copy_replicas(parents)
    np.testing.assert_array_equal(annealer.get_states(np.arange(32)), states[parents])
    annealer.resample_replicas(1e4, random)
    assert (instance.evaluate(annealer.get_states(np.arange(32))) == instance.evaluate(states).min()).all()


@pytest.mark.parametrize(("resolution", "lane_bits"), [(1e-2, 16), (1e-6, 32)])
def test_real_coefficients_are_rounded_within_resolution(device, resolution, lane_bits):
    instance = Instance(np.triu(np.random.default_rng(5).normal(size=(4, 4))))
    states, unit = instance.enumerate_states(), instance.qubo.unit
    assert ColouredQubo.from_qubo(instance.qubo, resolution / unit).lane_bits == lane_bits
    annealer = SparseModel(device, instance.qubo, resolution / unit).create_annealer(np.random.default_rng(0), states)
    np.testing.assert_allclose(annealer.compute_energies()[:16] * unit, instance.evaluate(states), atol=resolution)


def test_coupled_variables_have_different_colours():
    instance = draw_instance(200, 3, density=0.05)
    layout = ColouredQubo.from_qubo(instance.qubo, 0.0)
    assert sorted(layout.order) == list(range(200))
    for variables in np.split(layout.order, layout.colour_starts[1:-1]):
        block = instance.matrix[np.ix_(variables, variables)]
        np.testing.assert_array_equal(block, np.diag(np.diag(block)))


def test_bifurcation_alone_reaches_ground_state(device):
    instance = draw_instance(10, 50, density=1)
    particles = Bifurcation(IsingModel(DenseModel(device, instance.qubo)), np.random.default_rng(6))
    particles.run_steps(np.linspace(0, 1, 60))
    states = device.download(particles.get_states()).astype(np.uint8)
    assert instance.evaluate(states).min() == instance.evaluate(instance.enumerate_states()).min()


@pytest.mark.parametrize(("size", "density", "method_count"), [(12, 0.15, 1), (8, 1, 2)])
def test_each_method_returns_ground_state_with_exact_energy(device, size, density, method_count):
    instance = Instance(draw_instance(size, 9, density).matrix * np.random.default_rng(7).uniform(1, 2, (size, size)))
    solver = CudaSolver(device, instance.qubo, np.random.default_rng(8), Budget())
    assert len(solver.methods) == method_count
    for method in solver.methods:
        cost = solver.min_work if method == solver._run_device_bifurcation else 20 * solver.model.sweep_cost
        result = method(Budget(work_limit=cost), np.random.default_rng(9))
        np.testing.assert_allclose(result.energies, instance.evaluate(result.states), rtol=1e-13)
        assert result.energies.min() == pytest.approx(instance.evaluate(instance.enumerate_states()).min())

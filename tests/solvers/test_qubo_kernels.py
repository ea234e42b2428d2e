"""Each kernel's running fields and energies, against direct evaluation."""

import numpy as np
import pytest

from qdsl.search.budget import Budget
from qdsl.solvers.integer_qp.lll import reduce_basis
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.qubo.multi_replica import MultiReplicaAnnealer
from qdsl.solvers.qubo.partition_crossover import apply_crossover
from qdsl.solvers.qubo.single_replica import SingleReplicaAnnealer
from qdsl.solvers.qubo.tabu import TabuSearch

COEFFICIENT_GENERATORS = {
    "int8": lambda random, count: random.integers(-1, 2, count) / 2,
    "int16": lambda random, count: random.integers(-100, 100, count) / 10,
    "int32": lambda random, count: random.integers(-(10**6), 10**6, count) * 1.0,
    "float64": lambda random, count: random.normal(size=count),
}


def make_qubo(dtype, size, terms):
    """Return a random QUBO with duplicate and diagonal pairs, its energy function, and the generator."""
    random = np.random.default_rng(size)
    linear, pairs, values = (
        COEFFICIENT_GENERATORS[dtype](random, size),
        random.integers(size, size=(terms, 2)),
        COEFFICIENT_GENERATORS[dtype](random, terms),
    )
    return Qubo(linear, pairs, values), lambda x: x @ linear + x[:, pairs].prod(axis=2) @ values, random


@pytest.mark.parametrize("dtype", COEFFICIENT_GENERATORS)
@pytest.mark.parametrize(("size", "terms"), [(70, 900), (3000, 5000)], ids=["dense", "sparse"])
def test_single_replica_and_tabu_energies_match_evaluation(dtype, size, terms):
    qubo, compute_energy, random = make_qubo(dtype, size, terms)
    assert qubo.linear.dtype == dtype
    assert (qubo.fastest_couplings is qubo.sparse) == (size == 3000)
    annealer = SingleReplicaAnnealer(qubo, qubo.draw_states(3, random), random)
    first = compute_energy(annealer.get_states())
    for move in (
        lambda: annealer.run_sweeps(np.linspace(qubo.max_field / qubo.unit, 0, 20)),
        lambda: TabuSearch(annealer).run_steps(0, 1500),
    ):
        move()
        assert annealer.replicas.energy * qubo.unit == pytest.approx(compute_energy(annealer.get_states()))
        assert annealer.replicas.best_energy * qubo.unit == pytest.approx(compute_energy(annealer.get_best_states()))
    assert (compute_energy(annealer.get_best_states()) < first).all()


@pytest.mark.parametrize("dtype", COEFFICIENT_GENERATORS)
def test_multi_replica_energies_match_after_resampling(dtype):
    qubo, compute_energy, random = make_qubo(dtype, 70, 300)
    population = MultiReplicaAnnealer(qubo, qubo.draw_states(64, random), random)
    for temperature in (1e30, qubo.max_field / qubo.unit / 10):
        population.run_sweeps(np.full(3, temperature))
        before = compute_energy(population.get_states())
        population.resample_replicas(1.0, random)
        after = compute_energy(population.get_states())
        assert population.compute_energies() * qubo.unit == pytest.approx(after)
        assert after.min() == pytest.approx(before.min())
        assert after.mean() < before.mean()


@pytest.mark.parametrize("field", [126, 127, 32766, 32767, 2**30, 2**30 + 1])
def test_maximum_field_neither_overflows_nor_flips_padding(field):
    qubo = Qubo(np.array([-field, 1.0]), np.array([[0, 1]]), np.array([field - 1.0]))
    annealer = SingleReplicaAnnealer(qubo, np.array([[0, 1]], np.uint8), np.random.default_rng(0))
    annealer.run_sweeps(np.full(51, 1e30))
    assert annealer.replicas.state.max() < 4
    annealer.run_descent(Budget())
    assert annealer.replicas.energy * qubo.unit == [-field]


def test_small_difference_between_large_coefficients_is_exact():
    qubo = Qubo(np.array([-1e12, -1e12 - 1e-3]), np.array([[0, 1]]), np.array([3e12]))
    first, second = SingleReplicaAnnealer(qubo, np.eye(2, dtype=np.uint8)).replicas.energy * qubo.unit
    assert (first, second) == (-1e12, -1e12 - 1e-3)


def test_crossover_takes_each_component_from_the_better_state():
    # Two ferromagnetic cycles: the optimum of the first is all ones, and of the second all zeros.
    ring = np.column_stack([np.arange(5), (np.arange(5) + 1) % 5])
    qubo = Qubo(np.repeat([1.9, 2.1], 5), np.vstack([ring, ring + 5]), np.full(10, -2.0))
    offspring = SingleReplicaAnnealer(qubo, np.zeros((1, 10), np.uint8))
    apply_crossover(offspring, np.ones(10, np.uint8))
    assert offspring.get_states().tolist() == [[1] * 5 + [0] * 5]
    assert offspring.replicas.energy * qubo.unit == pytest.approx([-0.5])


def test_reduction_undoes_a_shear():
    shear = np.triu(np.random.default_rng(0).integers(-9, 10, (6, 6)), 1) + np.eye(6)
    images = reduce_basis(shear) @ shear.T
    assert np.array_equal(images @ images.T, np.eye(6))

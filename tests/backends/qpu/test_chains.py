import itertools

import numpy as np
import pytest
from dwave.embedding import majority_vote
from support.bqm_generators import make_random_bqm

from qdsl.backends.ising import Ising
from qdsl.backends.qpu.chains import EmbeddedIsing, unembed_spins
from qdsl.backends.qpu.embedding import Embedder
from qdsl.backends.qpu.emulator import emulate_anneal
from qdsl.backends.qpu.ranges import Ranges
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings


def make_embedded_ising(bqm, family="chimera"):
    problem = Ising.from_bqm(bqm)
    return EmbeddedIsing.from_embedding(
        problem, Embedder().embed(problem, QpuTopology.from_family(family), Settings(), Budget())
    )


def compute_energies(problem, spins):
    return problem.to_bqm().energies((spins, range(len(problem))))


@pytest.mark.parametrize("family", ["chimera", "pegasus", "zephyr"])
@pytest.mark.parametrize("vartype", ["BINARY", "SPIN"])
@pytest.mark.parametrize(("size", "density"), [(9, 1), (9, 0.95), (12, 0.2), (5, 0)])
def test_unbroken_chains_have_the_models_energy_plus_a_constant(family, vartype, size, density):
    bqm = make_random_bqm(size, density=density, vartype=vartype)
    embedded = make_embedded_ising(bqm, family)
    physical = embedded.add_chains(embedded.compute_strengths(0.7, QpuTopology.from_family(family).ranges, 0.02))
    spins = np.array(list(itertools.product([-1, 1], repeat=size)), np.int8)
    expected = bqm.change_vartype("SPIN", inplace=False).energies((spins, bqm.variables))
    assert np.ptp(compute_energies(physical, spins[:, embedded.embedding.variables]) - expected) < 1e-10


def test_torque_is_twice_the_standard_deviation_of_the_separating_field():
    embedded = make_embedded_ising(make_random_bqm(9))
    embedding, unchained = embedded.embedding, embedded.unchained
    couplings = np.zeros((len(unchained), len(unchained)))
    couplings[tuple(unchained.pairs.T)] = unchained.couplings
    couplings += couplings.T
    for (_, child), torque in zip(embedding.chain_edges, embedded.torques, strict=True):
        chain = embedding.variables == embedding.variables[child]
        subtree = np.arange(len(unchained)) == child
        for _ in range(embedding.max_chain_length):
            subtree |= subtree[embedding.parents]
        fraction = unchained.fields[subtree].sum() / unchained.fields[chain].sum()
        separating_fields = (subtree - fraction * chain)[:, None] * couplings
        assert torque == pytest.approx(2 * np.linalg.norm(separating_fields))


def test_no_chain_edge_is_weak_enough_for_noise_to_cancel():
    bqm = make_random_bqm(9)
    for label in bqm.adj["x[0]"]:
        bqm.set_quadratic("x[0]", label, 1e-6)
    embedded, ranges = make_embedded_ising(bqm), QpuTopology.from_family("chimera").ranges
    strengths = embedded.compute_strengths(1, ranges, 0.02)
    assert strengths.min() * ranges.compute_scale(embedded.add_chains(strengths)) > 0.05


def test_majority_vote_matches_ocean_except_for_ties():
    embedding = make_embedded_ising(make_random_bqm(9)).embedding
    spins = np.random.default_rng(0).choice(np.int8([-1, 1]), (50, len(embedding.qubits)))
    chains = [np.flatnonzero(embedding.variables == k) for k in range(9)]
    majority, broken = unembed_spins(embedding, spins)
    decided = np.column_stack([spins[:, chain].sum(axis=1) != 0 for chain in chains])
    assert np.array_equal(majority[decided], majority_vote(spins, chains)[0][decided])
    assert broken.sum() == sum(len(set(read[chain])) > 1 for read in spins for chain in chains)
    assert np.array_equal(unembed_spins(embedding, -spins)[0], -majority)


@pytest.mark.parametrize(
    ("fields", "couplings", "ranges", "scale"),
    [
        ([8, 0, 0], [1, 1], Ranges((-4, 4)), 0.5),
        ([0, 0, 0], [-8, 1], Ranges((-4, 4)), 0.25),
        ([0, 0, 0], [-0.1, 0.1], Ranges((-4, 4)), 10),
        ([0, 0, 0], [-2, -2], Ranges((-4, 4), per_qubit=(-3, 3)), 0.75),
        ([0, 0, 0], [-2, 1], Ranges((-4, 4), per_qubit=(-1, 1)), 0.5),
        ([0, 0, 0], [1, 1], Ranges((-4, 4), per_group=(-3, 1)), 0.5),
        ([0, 0, 0], [0, 0], Ranges((-4, 4)), 1),
    ],
)
def test_scaling_meets_the_tightest_range(fields, couplings, ranges, scale):
    problem = Ising(np.array(fields, float), np.array([[0, 1], [1, 2]]), np.array(couplings, float))
    assert ranges.compute_scale(problem) == pytest.approx(scale)


def test_noise_has_the_stated_size_and_is_drawn_once_a_programming():
    """A field one standard deviation from zero changes sign in 15.9% of draws."""
    uncoupled = Ising(np.full(4000, 0.1), np.zeros((0, 2), int), np.zeros(0))
    spins = emulate_anneal(uncoupled, 2, 0.1, Settings(sweeps=50))
    assert (spins > 0).mean() == pytest.approx(0.159, abs=0.02)
    assert (spins[0] == spins[1]).mean() > 0.98
    assert (emulate_anneal(uncoupled, 2, 0, Settings(sweeps=50)) == -1).all()

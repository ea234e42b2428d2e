import unittest

import dimod
import numpy as np
import pytest

from qdsl.backends.annealing_sampler import AnnealingSampler
from qdsl.errors import UsageError


@dimod.testing.load_sampler_bqm_tests(AnnealingSampler)
class TestDimodModels(unittest.TestCase):
    def test_interface(self):
        dimod.testing.assert_sampler_api(AnnealingSampler())


def make_spin_glass(size, vartype="SPIN"):
    random = np.random.default_rng(size)
    return dimod.BQM(random.normal(size=size), np.triu(random.normal(size=(size, size)), 1), 0.5, vartype)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
@pytest.mark.parametrize("reads", [20, 200])
def test_reads_reach_the_ground_state(vartype, reads):
    bqm = make_spin_glass(12, vartype)
    sampleset = AnnealingSampler().sample(bqm, num_reads=reads, seed=1)
    dimod.testing.assert_sampleset_energies(sampleset, bqm)
    assert len(sampleset) == reads
    assert sampleset.first.energy == pytest.approx(dimod.ExactSolver().sample(bqm).first.energy)


@pytest.mark.parametrize("scale", [1, 0.37])
def test_a_fixed_temperature_gives_the_boltzmann_distribution(scale):
    bqm = dimod.BQM({"a": 1, "b": -2, "c": 0}, {"ab": 2, "bc": -1, "ac": 3}, 0, "SPIN")
    bqm.scale(scale)
    exact = dimod.ExactSolver().sample(bqm).record.energy
    weights = np.exp(-0.4 * exact) / np.exp(-0.4 * exact).sum()
    energies = (
        AnnealingSampler().sample(bqm, num_reads=20_000, num_sweeps=30, beta_range=(0.4, 0.4), seed=2).record.energy
    )
    for energy in np.unique(exact):
        assert np.isclose(energies, energy).mean() == pytest.approx(weights[np.isclose(exact, energy)].sum(), abs=0.015)


def test_a_seed_fixes_the_reads_on_any_number_of_threads():
    def sample_reads(seed, threads):
        return (
            AnnealingSampler()
            .sample(make_spin_glass(40), num_reads=300, num_sweeps=9, seed=seed, threads=threads)
            .record.sample
        )

    assert np.array_equal(sample_reads(5, 1), sample_reads(5, 3))
    assert not np.array_equal(sample_reads(5, 1), sample_reads(6, 1))


def test_initial_states_are_matched_by_label_and_converted():
    bqm = dimod.BQM({"b": 1, "a": 1, "c": 1}, {}, 0, "SPIN")
    states = ([[1, 0, 0], [0, 1, 1]], ["a", "c", "b"])
    sampleset = AnnealingSampler().sample(bqm, initial_states=states, num_sweeps=0)
    assert list(sampleset.samples(sorted_by=None)) == [{"a": 1, "b": -1, "c": -1}, {"a": -1, "b": 1, "c": 1}]
    assert len(AnnealingSampler().sample(bqm, initial_states=states, num_reads=5)) == 5


def test_an_interrupt_returns_the_reads_so_far():
    sampleset = AnnealingSampler().sample(
        make_spin_glass(30), num_reads=5000, num_sweeps=10**6, interrupt_function=lambda: True
    )
    assert 1 <= len(sampleset) < 5000


def test_misspelled_keyword_is_rejected():
    with pytest.raises(UsageError, match="num_read"):
        AnnealingSampler().sample(make_spin_glass(3), num_read=10)


def test_a_keyword_for_another_sampler_gives_dimods_warning():
    with pytest.warns(dimod.exceptions.SamplerUnknownArgWarning, match="chain_strength"):
        AnnealingSampler().sample(make_spin_glass(3), chain_strength=10)


@pytest.mark.parametrize(
    "arguments",
    [
        {"num_reads": 0},
        {"num_reads": 2.5},
        {"num_sweeps": -1},
        {"seed": -1},
        {"threads": 0},
        {"beta_range": (0, 1)},
        {"beta_range": (1, np.nan)},
        {"beta_range": 3},
        {"initial_states": {"unknown": 1}},
        {"initial_states": {0: 1, 1: 2, 2: 1}},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(UsageError, match=next(iter(arguments))):
        AnnealingSampler().sample(make_spin_glass(3), **arguments)


@pytest.mark.parametrize("bias", [np.nan, np.inf, 1e308])
def test_non_finite_or_overflowing_bias_is_rejected(bias):
    with pytest.raises(UsageError, match="NaN or infinite"):
        AnnealingSampler().sample_ising({"a": 1}, {"ab": bias})

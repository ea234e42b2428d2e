import json
import math

import dimod
import dwave.embedding
import dwave.graphs
import networkx as nx
import numpy as np
import pytest
from dwave.samplers import SimulatedAnnealingSampler
from dwave.system import LazyFixedEmbeddingComposite
from dwave.system.testing import MockDWaveSampler
from support.bqm_generators import compute_ground_energy, make_queens_bqm, make_random_bqm
from support.bqm_sampling import sample_bqms

import qdsl
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.qpu.fit import measure_fit
from qdsl.errors import BackendError, UsageError
from qdsl.search.settings import Settings


def assert_optimal(samplesets, bqms):
    for sampleset, bqm in zip(samplesets, bqms, strict=True):
        assert bqm.energies(sampleset).min() == pytest.approx(compute_ground_energy(bqm), rel=1e-9, abs=0)


def make_structured_sampler(graph, child=None):
    return dimod.StructureComposite(child or SimulatedAnnealingSampler(), list(graph), list(graph.edges))


@pytest.mark.parametrize("family", ["chimera", "pegasus", "zephyr"])
def test_parts_of_any_scale_are_solved_together(family):
    bqms = [make_random_bqm(size, seed) for seed, size in enumerate([9, 1, 6, 9, 3])] + [
        make_random_bqm(4, vartype="SPIN")
    ]
    for bqm, factor in zip(bqms, [1e-200, 1e-9, 1, 1e200, 1e9, 1], strict=True):
        bqm.scale(factor)
    samplesets, backend = sample_bqms(family, bqms, spin_reversals=1)
    assert_optimal(samplesets, bqms)
    embedding = json.loads(json.dumps(backend.get_summary(), allow_nan=False))["embedding"]
    assert embedding["emulated"] and embedding["submissions"] == 1 and embedding["qubits"] > 32
    assert "emulation" in backend.notes[0]


def test_isolated_variables_and_cancelled_couplings_are_handled():
    cancelled = dimod.BQM({"a": 1, "b": -1, "c": 0.5}, {"ab": 0.1 + 0.2 - 0.3, "bc": 0}, 1, "BINARY")
    bqms = [cancelled, dimod.BQM({"a": 0, "b": 0}, {"ab": 0}, 3, "BINARY"), make_random_bqm(12, density=0.2)]
    assert_optimal(sample_bqms("chimera", bqms)[0], bqms)


def test_six_queens_are_solved_from_raw_reads_on_chimera():
    (reads,), backend = sample_bqms("chimera", [make_queens_bqm(6)], reads=1024)
    assert reads.first.energy == -12
    assert backend.get_summary()["embedding"]["qubits"] <= 360


def test_one_seed_gives_one_result_on_any_number_of_threads():
    one, same, other = (
        sample_bqms("pegasus", [make_random_bqm(9)], seed=seed, threads=threads, noise=0.2)[0][0].record.sample
        for seed, threads in [(1, 1), (1, 3), (2, 1)]
    )
    assert np.array_equal(one, same)
    assert not np.array_equal(one, other)


@pytest.mark.parametrize(("reads", "reversals", "submissions"), [(100, 0, 1), (100, 7, 7), (3, 7, 3), (10_001, 0, 2)])
def test_reads_are_shared_among_spin_reversals(reads, reversals, submissions):
    bqm = dimod.BQM({"a": 1, "b": -1, "c": 1}, {"ab": -0.5, "bc": -0.5, "ac": 0.5}, 0, "SPIN")
    (sampleset,), backend = sample_bqms("chimera", [bqm], reads=reads, spin_reversals=reversals, sweeps=100)
    assert (len(sampleset), backend.get_summary()["embedding"]["submissions"]) == (reads, submissions)
    assert np.median(sampleset.record.energy) == compute_ground_energy(bqm)


def test_spin_reversals_change_what_the_chip_is_sent_and_keep_its_chains():
    tracker = dimod.TrackingComposite(SimulatedAnnealingSampler())
    topology = make_structured_sampler(dwave.graphs.chimera_graph(1), tracker)
    sample_bqms(topology, [make_random_bqm(4)], reads=8, spin_reversals=4, chain_strength=100)
    sent = [np.array([*each["bqm"].quadratic.values()]) for each in tracker.inputs]
    assert len({couplings.tobytes() for couplings in sent}) > 1
    assert all(np.sort(couplings)[:2] == pytest.approx(-1) for couplings in sent)


def test_a_given_chain_strength_is_used_as_it_is():
    bqm = make_random_bqm(9, vartype="SPIN")
    weak, strong = (
        sample_bqms("chimera", [bqm], chain_strength=value)[1].get_summary()["embedding"] for value in (0.01, 50)
    )
    assert (weak["chain_strength"], strong["chain_strength"]) == (0.01, 50)
    assert weak["chain_break_fraction"] > 0.3 and strong["chain_break_fraction"] == 0
    assert strong["scale_factor"] == pytest.approx(2 / 50)


def test_tuned_chains_beat_the_usual_uniform_ones():
    bqm = make_queens_bqm(6)
    usual = dwave.embedding.chain_strength.uniform_torque_compensation(bqm.spin)
    tuned, uniform = (sample_bqms("pegasus", [bqm], reads=512, chain_strength=value)[0][0] for value in (None, usual))
    assert (tuned.record.energy == -12).sum() > 2 * (uniform.record.energy == -12).sum()


def test_polishing_is_reported_and_leaves_the_reads_raw():
    bqm = make_random_bqm(9)
    settings = {"noise": 1, "reads": 64, "seed": 3}
    (raw,), _ = sample_bqms("pegasus", [bqm], **settings)
    (reads,), backend = sample_bqms("pegasus", [bqm], polish=True, **settings)
    polish = backend.get_summary()["polish"]
    assert reads == raw
    assert polish["raw"]["energy"] == raw.first.energy > polish["polished"]["energy"]
    assert polish["random_polished"]["energy"] == pytest.approx(compute_ground_energy(bqm))
    assert polish["raw"]["share"] == 0 < polish["random_polished"]["share"] < 1


def test_an_interrupt_before_the_first_read_is_reported():
    model = qdsl.parse("binary x[3]\nenergy (sum(x) - 2)^2")
    result = model.solve(make_structured_sampler(nx.complete_graph(3)), interrupted=lambda: True)
    assert result.values["x"].tolist() == [0, 0, 0] and result.embedding is None
    assert any("before a part of the model was read" in note for note in result.notes)


def test_repaired_reads_are_counted():
    model = qdsl.parse("permutation p[4]\nminimize sum(i * p[i] for i in range(4))")
    result = model.solve("chimera", seed=1, reads=64, chain_strength=1e-3)
    count = result.embedding["reads"]
    assert result.embedding["repaired_reads"] == count
    assert f"{count} of {count} reads had a broken chain, and were repaired before decoding" in result.notes
    assert any(f"of {count} reads violated" in note for note in result.notes)


@pytest.mark.parametrize(
    "sampler",
    [
        make_structured_sampler(nx.relabel_nodes(dwave.graphs.chimera_graph(3), "q{}".format)),
        make_structured_sampler(nx.complete_graph(6), dimod.ExactSolver()),
        MockDWaveSampler(
            topology_type="zephyr",
            broken_nodes=range(0, 160, 17),
            substitute_sampler=SimulatedAnnealingSampler(),
            substitute_kwargs={"seed": 0},
        ),
    ],
)
def test_a_structured_sampler_is_embedded_for(sampler):
    bqms = [make_random_bqm(6, seed) for seed in range(3)]
    samplesets, backend = sample_bqms(sampler, bqms)
    assert_optimal(samplesets, bqms)
    assert not backend.get_summary()["embedding"]["emulated"]
    assert len(backend.get_drawing()["positions"]) == len(sampler.nodelist)


def test_a_composite_has_the_limits_of_the_sampler_inside_it():
    tracker = dimod.TrackingComposite(SimulatedAnnealingSampler())
    tracker.child.properties = {"num_reads_range": [1, 10], "h_range": [-0.5, 0.5]}
    sample_bqms(make_structured_sampler(nx.path_graph(2), tracker), [dimod.BQM({"a": 3}, {}, 0, "SPIN")], reads=30)
    assert [each["num_reads"] for each in tracker.inputs] == [10] * 3
    assert list(tracker.input["bqm"].linear.values()) == pytest.approx([0.5])


def test_an_empty_sample_set_is_a_backend_error():
    with pytest.raises(BackendError, match="returned no read"):
        sample_bqms(make_structured_sampler(nx.complete_graph(3), dimod.NullSampler()), [make_random_bqm(3)])


@pytest.mark.parametrize("family", ["chimera", "pegasus", "zephyr"])
def test_each_drawn_chain_is_connected(family):
    bqms = [make_random_bqm(9), make_random_bqm(3)]
    drawing = json.loads(json.dumps(sample_bqms(family, bqms, reads=1, chain_strength=1)[1].get_drawing()))
    links = nx.empty_graph(qubit for chain in drawing["chains"] for qubit in chain)
    links.add_edges_from(drawing["links"])
    assert sorted(map(sorted, nx.connected_components(links))) == sorted(map(sorted, drawing["chains"]))
    assert drawing["labels"] == [*bqms[0].variables, *bqms[1].variables]
    ends = np.array(drawing["positions"])[np.array(drawing["links"] + drawing["couplers"])]
    assert np.abs(ends[:, 0] - ends[:, 1]).max() < 0.1


@pytest.mark.parametrize(
    "settings",
    [
        *({"chain_strength": value} for value in (0, -5, math.nan, math.inf, "3")),
        *({"noise": value} for value in (-0.1, math.inf, math.nan)),
        *({"schedule": value} for value in ([], [(0, 0)], "fast", [(0, 0), (1,)], [(0, 1), (5, 0.5), (10, 0.9)])),
        {"spin_reversals": -1},
        {"budget": math.nan},
        {"annealing_time": 20, "schedule": [(0, 0), (20, 1)]},
    ],
)
def test_a_bad_setting_is_a_usage_error(settings):
    with pytest.raises(UsageError):
        sample_bqms("pegasus", [make_random_bqm(2)], **settings)


def test_the_fit_counts_coefficients_below_the_precision():
    bqm = dimod.BQM({"a": 0, "b": 2, "c": 0.5}, {"ab": 100, "bc": 3, "ac": 0.1}, 0, "SPIN")
    fit = measure_fit([bqm, bqm, dimod.BQM("SPIN")], "pegasus", Settings(), HardwareSettings())
    assert (fit.fits, fit.qubits, fit.longest_chain, fit.coefficients) == (True, 6, 1, 10)
    assert fit.below_precision == 4
    assert "8 of 10 coefficients" in str(measure_fit([bqm, bqm], "pegasus", Settings(), HardwareSettings(noise=0.05)))


def test_a_failed_fit_has_a_reason():
    fit = measure_fit([make_random_bqm(3), make_random_bqm(80)], "chimera", Settings(), HardwareSettings())
    assert not fit.fits
    assert "80 bits and 3,160 couplings does not fit chimera" in str(fit)


def test_the_lazy_composite_does_its_own_embedding():
    lazy = LazyFixedEmbeddingComposite(make_structured_sampler(dwave.graphs.chimera_graph(1)))
    samplesets, backend = sample_bqms(lazy, bqms := [make_random_bqm(3)])
    assert_optimal(samplesets, bqms)
    assert not backend.get_summary()

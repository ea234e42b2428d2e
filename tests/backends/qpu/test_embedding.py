import itertools
import subprocess
import sys

import dimod
import networkx as nx
import numpy as np
import pytest
from dwave.embedding import verify_embedding
from support.bqm_generators import make_queens_bqm, make_random_bqm

from qdsl.backends.ising import Ising
from qdsl.backends.qpu import embedding_search
from qdsl.backends.qpu.embedding import Embedder, EmbeddingNotFoundError
from qdsl.backends.qpu.embedding_bounds import find_obstruction
from qdsl.backends.qpu.packing import Packer
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings

FAMILIES = ["chimera", "pegasus", "zephyr"]


def embed_bqm(bqm, family="pegasus", **settings):
    return Embedder().embed(Ising.from_bqm(bqm), QpuTopology.from_family(family), Settings(**settings), Budget())


def assert_valid_embedding(bqm, embedding, qubits, topology):
    labels = np.array(topology.labels)[qubits]
    chains = {label: labels[embedding.variables == k].tolist() for k, label in enumerate(bqm.variables)}
    assert verify_embedding(chains, dimod.to_networkx_graph(bqm), topology.lattice.graph.subgraph(labels.tolist()))


@pytest.fixture
def cache_directory(monkeypatch, tmp_path):
    monkeypatch.setenv("QDSL_CACHE_DIR", str(tmp_path))
    return tmp_path / "embeddings"


@pytest.fixture
def searches(monkeypatch):
    calls, find = [], embedding_search.find_chains
    monkeypatch.setattr(embedding_search, "find_chains", lambda *args: calls.append(args) or find(*args))
    return calls


@pytest.mark.parametrize(("family", "qubits"), list(zip(FAMILIES, [2048, 5640, 4800], strict=True)))
def test_the_emulated_chips_are_full_size(family, qubits):
    assert QpuTopology.from_family(family).qubit_count == qubits


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("size", "density"), [(1, 1), (3, 1), (4, 1), (6, 1), (9, 1), (12, 0.2), (5, 0)])
def test_chains_are_an_embedding(family, size, density):
    bqm = make_random_bqm(size, density=density)
    embedding = embed_bqm(bqm, family)
    assert_valid_embedding(bqm, embedding, embedding.qubits, QpuTopology.from_family(family))


@pytest.mark.parametrize(
    ("bqm", "max_qubits"),
    [(make_random_bqm(16), 80), (make_random_bqm(18), 108), (make_queens_bqm(6), 360), (make_queens_bqm(8), 1088)],
)
def test_the_published_problems_take_no_more_of_chimera_than_a_clique(bqm, max_qubits):
    assert len(embed_bqm(bqm, "chimera").qubits) <= max_qubits


def test_a_large_sparse_graph_is_not_given_a_clique():
    bqm = dimod.generators.ran_r(1, nx.random_regular_graph(6, 100, seed=0), seed=0)
    embedding = embed_bqm(bqm)
    assert_valid_embedding(bqm, embedding, embedding.qubits, QpuTopology.from_family("pegasus"))
    assert len(embedding.qubits) < 600  # the clique has 982


def test_a_second_run_skips_the_search_whatever_its_seed_and_coefficients(cache_directory, searches):
    first, second = embed_bqm(make_random_bqm(6, seed=1), seed=1), embed_bqm(make_random_bqm(6, seed=2), seed=2)
    assert len(searches) == 1
    assert np.array_equal(first.qubits, second.qubits)


def test_a_vanished_coupling_needs_no_new_search(cache_directory, searches):
    bqm = make_random_bqm(6, vartype="SPIN")
    complete = embed_bqm(bqm)
    bqm.set_quadratic("x[0]", "x[1]", 1e-17)
    assert np.array_equal(embed_bqm(bqm).qubits, complete.qubits)
    assert len(searches) == 1


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: old[:40], lambda old: old.replace(b", ", b",1")])
def test_a_damaged_entry_is_found_again_the_same(cache_directory, searches, damage):
    before = embed_bqm(make_random_bqm(6))
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert np.array_equal(embed_bqm(make_random_bqm(6)).qubits, before.qubits)
    embed_bqm(make_random_bqm(6))
    assert len(searches) == 2


def test_an_unwritable_cache_is_ignored(cache_directory):
    cache_directory.write_text("a file with the directory's name")
    assert len(embed_bqm(make_random_bqm(3)).qubits) == 3


def test_a_truncated_search_returns_an_embedding_that_is_not_cached(cache_directory):
    bqm = make_random_bqm(6)
    embedding = embed_bqm(bqm, "chimera", budget=Budget.from_seconds(0))
    assert_valid_embedding(bqm, embedding, embedding.qubits, QpuTopology.from_family("chimera"))
    assert not list(cache_directory.iterdir())


def test_two_processes_share_the_cache(cache_directory, searches):
    script = """if True:
        import dimod
        from qdsl.search.settings import Settings
        from qdsl.backends.hardware_settings import HardwareSettings
        from qdsl.backends.qpu.fit import measure_fit
        bqms = [dimod.generators.ran_r(1, size, seed=0) for size in range(2, 5)]
        print(measure_fit(bqms, "chimera", Settings(), HardwareSettings(chain_strength=1)).qubits)
    """
    both = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [process.communicate()[0] for process in both] == ["12\n"] * 2  # 2, 4 and 6 qubits in a bipartite cell
    embed_bqm(make_random_bqm(4), "chimera")
    assert not searches


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (nx.complete_graph(120), "6,016 couplers"),
        (nx.empty_graph(2049), "at least 2,049 qubits"),
        (nx.complete_graph(80), "too densely"),
        (nx.complete_multipartite_graph(74, 74), "needs at least|too densely"),
    ],
)
def test_what_cannot_fit_is_refused_without_a_search(searches, graph, reason):
    with pytest.raises(EmbeddingNotFoundError, match=f"does not fit chimera.*({reason})"):
        embed_bqm(dimod.generators.ran_r(1, graph, seed=0), "chimera")
    assert not searches


def test_no_obstruction_is_claimed_for_a_true_minor():
    """Deleting and contracting edges of a host gives its minors."""
    random = np.random.default_rng(0)
    for host in (nx.grid_2d_graph(5, 5), nx.complete_graph(9), nx.random_regular_graph(5, 30, seed=0)):
        topology = QpuTopology.from_sampler(
            dimod.StructureComposite(dimod.NullSampler(), list(host), list(host.edges)), "host"
        )
        minor = host
        while minor.number_of_edges():
            pairs = np.array(nx.convert_node_labels_to_integers(minor).edges)
            assert find_obstruction(len(minor), pairs, topology) is None
            edge = list(minor.edges)[random.integers(minor.number_of_edges())]
            minor = nx.contracted_edge(minor, edge, self_loops=False)


def test_a_clique_just_too_large_is_refused_without_a_long_search_and_remembered(
    cache_directory, searches, monkeypatch
):
    monkeypatch.delattr(embedding_search, "_search_incrementally")
    for _ in range(2):
        with pytest.raises(EmbeddingNotFoundError, match="no embedding was found"):
            embed_bqm(make_random_bqm(66), "chimera")
    assert len(searches) == 1


def test_a_failed_search_is_a_clear_refusal():
    grid = nx.grid_2d_graph(6, 6)  # planar, so it holds no K5
    topology = QpuTopology.from_sampler(
        dimod.StructureComposite(dimod.NullSampler(), list(grid), list(grid.edges)), "grid"
    )
    with pytest.raises(
        EmbeddingNotFoundError, match="5 bits and 10 couplings does not fit grid: no embedding was found"
    ):
        Embedder().embed(Ising.from_bqm(make_random_bqm(5)), topology, Settings(), Budget())


@pytest.mark.parametrize("family", FAMILIES)
def test_packed_parts_are_embeddings_that_share_no_qubit(family):
    topology, embedder = QpuTopology.from_family(family), Embedder()
    bqms = [make_random_bqm(size) for size in itertools.islice(itertools.cycle([9, 1, 3, 6]), 60)]
    (batch,) = Packer(topology).pack(
        [embedder.embed(Ising.from_bqm(bqm), topology, Settings(), Budget()) for bqm in bqms], Budget()
    )
    assert sorted(placement.component_index for placement in batch.placements) == list(range(60))
    assert len(set(batch.qubits)) == len(batch.qubits)
    for placement in batch.placements:
        assert_valid_embedding(bqms[placement.component_index], placement.embedding, placement.qubits, topology)


def test_components_beyond_one_qpu_go_in_further_batches():
    batches = Packer(QpuTopology.from_family("chimera")).pack(
        [embed_bqm(make_random_bqm(1), "chimera")] * 2050, Budget()
    )
    assert [len(batch.placements) for batch in batches] == [2048, 2]

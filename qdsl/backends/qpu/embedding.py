"""Minor embeddings of a graph in a QPU, cached in memory and on disk."""

import functools
import json
from dataclasses import dataclass
from pathlib import Path

import minorminer
import networkx as nx
import numpy as np

from qdsl._utils import cache
from qdsl._utils.arrays import Ints, compute_offsets, compute_segment_ids
from qdsl.backends.interruption import raise_if_exhausted
from qdsl.backends.ising import Ising
from qdsl.backends.qpu import embedding_search
from qdsl.backends.qpu.embedding_bounds import find_obstruction
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.errors import ProblemSizeError
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings


@dataclass(frozen=True, eq=False)
class Embedding:
    """Concatenated chains, each a spanning tree in depth-first order. Pairs and parents are indices into `qubits`."""

    qubits: Ints
    chain_lengths: Ints
    parents: Ints
    """Each qubit's parent in its tree; a root is its own parent."""
    subtree_sizes: Ints
    """A qubit's subtree is this many consecutive entries, starting at the qubit."""
    interchain_couplers: Ints
    """The couplers between chains whose variables may be coupled."""

    @staticmethod
    def from_chains(chains: embedding_search.Chains, pairs: Ints, topology: QpuTopology) -> Embedding:
        chain_lengths = np.array([len(chain) for chain in chains])
        variable_by_qubit = np.full(len(topology.labels), -1)
        variable_by_qubit[np.concatenate(chains)] = compute_segment_ids(chain_lengths)
        couplers = topology.couplers[(variable_by_qubit[topology.couplers] >= 0).all(axis=1)]
        variable_pairs = np.sort(variable_by_qubit[couplers], axis=1)
        chain_graph = nx.empty_graph(np.concatenate(chains).tolist())
        chain_graph.add_edges_from(couplers[variable_pairs[:, 0] == variable_pairs[:, 1]].tolist())
        roots = [min(chain) for chain in chains]
        tree_edges = np.array([edge for root in roots for edge in [(root, root), *nx.dfs_edges(chain_graph, root)]])
        index_by_qubit = np.zeros(len(topology.labels), np.int64)
        index_by_qubit[tree_edges[:, 1]] = np.arange(len(tree_edges))
        parents, subtree_sizes = index_by_qubit[tree_edges[:, 0]], np.ones(len(tree_edges), np.int64)
        for child in np.flatnonzero(tree_edges[:, 0] != tree_edges[:, 1])[::-1]:
            subtree_sizes[parents[child]] += subtree_sizes[child]
        is_needed = np.isin(variable_pairs @ [len(chains), 1], pairs @ [len(chains), 1])
        interchain_couplers = np.sort(index_by_qubit[couplers[is_needed]], axis=1)
        return Embedding(tree_edges[:, 1], chain_lengths, parents, subtree_sizes, interchain_couplers)

    @functools.cached_property
    def variables(self) -> Ints:
        """The variable of each qubit."""
        return compute_segment_ids(self.chain_lengths)

    @functools.cached_property
    def roots(self) -> Ints:
        return compute_offsets(self.chain_lengths)[:-1]

    @functools.cached_property
    def chain_edges(self) -> Ints:
        """The couplers within the chains, as (parent, child)."""
        children = np.flatnonzero(self.parents != np.arange(len(self.parents)))
        return np.column_stack([self.parents[children], children])

    @property
    def variable_count(self) -> int:
        return len(self.chain_lengths)

    @property
    def max_chain_length(self) -> int:
        return int(self.chain_lengths.max())


class EmbeddingNotFoundError(ProblemSizeError):
    def __init__(self, problem: Ising, topology: QpuTopology, reason: str) -> None:
        component = f"a part with {len(problem):,} bits and {len(problem.pairs):,} couplings"
        super().__init__(
            f"{component} does not fit {topology.name}: {reason}",
            hint="make the model smaller or sparser, or use `--backend anneal` or `--backend hybrid`",
        )


class Embedder:
    """Problems with the same graph get the same `Embedding` object."""

    def __init__(self) -> None:
        self._cache: dict[bytes, Embedding | None] = {}

    def embed(self, problem: Ising, topology: QpuTopology, settings: Settings, required_budget: Budget) -> Embedding:
        """Embed `problem`. Raise `SamplingStopped` if `required_budget` is exhausted before any embedding is found."""
        size = len(problem)
        graphs, complete_count = [problem.pairs], size * (size - 1) / 2
        # A coupling may vanish at one Taylor step and not at the next: a clique embedding serves them all.
        if embedding_search.NEARLY_COMPLETE_DENSITY * complete_count <= len(problem.pairs) < complete_count:
            graphs.insert(0, np.column_stack(np.triu_indices(size, 1)))
        for pairs in graphs:
            key = topology.digest + size.to_bytes(8) + pairs.tobytes()
            if key not in self._cache:
                self._cache[key] = _load_or_search(key, size, pairs, topology, settings, required_budget)
            if embedding := self._cache[key]:
                return embedding
        reason = find_obstruction(size, problem.pairs, topology) or "no embedding was found"
        raise EmbeddingNotFoundError(problem, topology, reason)


def _load_or_search(
    key: bytes, size: int, pairs: Ints, topology: QpuTopology, settings: Settings, required_budget: Budget
) -> Embedding | None:
    key = _get_search_version() + key
    if stored := cache.load_entry("embeddings", key):
        chains = json.loads(stored)
    elif find_obstruction(size, pairs, topology):
        return None
    else:
        settings.progress(f"embedding {size:,} bits in {topology.name}")
        chains = embedding_search.find_chains(size, pairs, topology, settings.budget, required_budget)
        if chains is None:
            raise_if_exhausted(required_budget)
        if not settings.budget.is_exhausted():  # a truncated search must not determine what later runs get
            cache.save_entry("embeddings", key, json.dumps(chains).encode())
    return None if chains is None else Embedding.from_chains(chains, pairs, topology)


@functools.cache
def _get_search_version() -> bytes:
    return minorminer.__version__.encode() + Path(embedding_search.__file__).read_bytes()

"""Quick proofs that a graph is not a minor of a QPU's graph, which avoid a long search."""

import networkx as nx
import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.backends.qpu.topology import QpuTopology

_MAX_SPECTRUM_SIZE = 1500


def find_obstruction(variable_count: int, pairs: Ints, topology: QpuTopology) -> str | None:
    """Return why `variable_count` variables coupled in `pairs` cannot be embedded, if a bound shows it."""
    if len(pairs) > len(topology.couplers):
        return f"the QPU has {len(topology.couplers):,} couplers"
    # A chain of n qubits of degree d has at most n (d - 2) + 2 couplers to other chains.
    free_degree = max(1, int(np.bincount(topology.couplers.ravel()).max(initial=0)) - 2)
    degrees = np.bincount(pairs.ravel(), minlength=variable_count)
    min_qubits = int(np.maximum(1, np.ceil((degrees - 2) / free_degree)).sum())
    if min_qubits > topology.qubit_count:
        return f"it needs at least {min_qubits:,} qubits, and the QPU has {topology.qubit_count:,}"
    # No minor has a greater pathwidth than its host.
    max_pathwidth = _compute_pathwidth_upper_bound(topology)
    if variable_count > max_pathwidth + 1 and len(pairs) and _compute_pathwidth_lower_bound(pairs) > max_pathwidth:
        return "it is coupled too densely for the QPU's graph"
    return None


def _compute_pathwidth_upper_bound(topology: QpuTopology) -> int:
    """Return the vertex separation of the qubits in row-major order."""
    ranks = np.argsort(np.lexsort(topology.coordinates.T[::-1]))
    endpoints = ranks[topology.couplers]
    last_neighbors = np.arange(len(ranks))
    np.maximum.at(last_neighbors, endpoints.min(axis=1), endpoints.max(axis=1))
    return int(np.cumsum(1 - np.bincount(last_neighbors, minlength=len(ranks))).max(initial=0))


def _compute_pathwidth_lower_bound(pairs: Ints) -> int:
    """Return the larger of two bounds on the densest core: its minimum degree, and Haemers' spectral bound."""
    core = nx.k_core(nx.Graph(pairs.tolist()))
    bound = min(degree for _, degree in core.degree)
    if len(core) <= _MAX_SPECTRUM_SIZE:
        adjacency = nx.to_numpy_array(core)
        spectrum = np.linalg.eigvalsh(np.diag(adjacency.sum(axis=1)) - adjacency)
        bound = max(bound, int(len(core) * spectrum[1] / spectrum[-1]) - 2)
    return bound

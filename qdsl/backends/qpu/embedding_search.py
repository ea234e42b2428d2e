"""The search for a minor embedding: the better of a clique embedding and minorminer's.

Its seeds are fixed and its work is counted in passes, so without a deadline the chains depend on the two graphs alone.
"""

import functools
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import minorminer
import networkx as nx
import numpy as np
from minorminer import busclique

from qdsl._utils.arrays import Ints
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.budget import Budget

type Chains = list[list[int]]

NEARLY_COMPLETE_DENSITY = 0.9
_SPARSE_DENSITY = 0.25
# A pass of minorminer routes each coupling over all couplers. Work is their product: 1e8 takes a second or two.
_IMPROVEMENT_WORK = 6e7
_FEASIBILITY_WORK = 6e8
_PASSES_PER_RESTART, _RESTART_STALL_LIMIT, _MAX_RESTARTS = 20, 5, 8
_PASSES_PER_STEP, _STEPS_PER_RESTART, _MAX_STEPS = 2, 15, 30
_PASSES_PER_STALL, _MAX_SHORTENING_STALL_LIMIT = 5, 10
# A clique's chains are straight and evenly loaded, and anneal better than slightly shorter ones.
_MAX_COST_RATIO_TO_CLIQUE = 0.7
_REGION_COUPLERS_PER_TERM = 14  # for each variable and each coupling
_MAX_REGION_RATIO_TO_CLIQUE = 3
_REGION_MARGIN_QUBITS = 50
_LARGE_CLIQUE_SIZE = 40
_MAX_BUSCLIQUE_TILE = 8
_MAX_OVERFILL = 1.2  # overlapping chains with this many times the QPU's qubits will not become disjoint
_MIN_TIMEOUT_SECONDS, _MAX_TIMEOUT_SECONDS = 1e-3, 1e6


def find_chains(
    variable_count: int, pairs: Ints, topology: QpuTopology, budget: Budget, required_budget: Budget
) -> Chains | None:
    """Return a connected set of qubits for each variable, with a coupler for each of `pairs`, or None.

    `budget` limits the search for shorter chains, and `required_budget` the search for a first embedding.
    """
    source = nx.empty_graph(variable_count)
    source.add_edges_from(pairs.tolist())
    clique, density = _find_clique(variable_count, topology), nx.density(source)
    candidates = [clique]
    qubit_count = (
        _REGION_COUPLERS_PER_TERM * (variable_count + len(pairs)) * topology.qubit_count // (len(topology.couplers) + 1)
    )
    if clique:
        qubit_count = min(qubit_count, _MAX_REGION_RATIO_TO_CLIQUE * sum(map(len, clique)))
        region = _select_region(topology, qubit_count, clique)
        candidates.append(_shorten_chains(source, region, clique, _IMPROVEMENT_WORK, budget))
    region = _select_region(topology, qubit_count)
    searched = _search_with_restarts(source, region, budget)
    is_large_clique = variable_count > _LARGE_CLIQUE_SIZE and density >= NEARLY_COMPLETE_DENSITY
    if not (searched or clique) and topology.lattice and is_large_clique:
        return None  # on a lattice, minorminer finds no larger clique than busclique does
    # Where restarts cost too much, a clique embedding suits a dense graph, but not a sparse one.
    if not searched and (not clique or density < _SPARSE_DENSITY):
        searched = _search_incrementally(source, region, budget, budget if clique else required_budget)
    if not (searched or clique) and region.qubit_count < topology.qubit_count:
        searched = _search_incrementally(source, topology, budget, required_budget)
    best = min(filter(None, candidates + searched), key=_compute_cost, default=None)
    return (
        clique if clique and best and _compute_cost(best) > _MAX_COST_RATIO_TO_CLIQUE * _compute_cost(clique) else best
    )


def _compute_cost(chains: Chains) -> int:
    """Sum the squared lengths, since long chains break and freeze early."""
    return sum(len(chain) ** 2 for chain in chains)


@functools.lru_cache(64)
def _find_clique(size: int, topology: QpuTopology) -> Chains | None:
    if topology.lattice is None or len(topology.couplers) < size**2:  # busclique aborts on an almost empty graph
        return None
    lattice_graph, labels = topology.lattice.graph, topology.labels
    # busclique allocates without bound when asked for a clique that fits one cell of Chimera or Zephyr.
    tile = lattice_graph.graph["tile"]
    if topology.lattice.family != "pegasus" and (size <= 2 * tile or tile > _MAX_BUSCLIQUE_TILE):
        return None
    graph = nx.relabel_nodes(topology.to_graph(), labels.__getitem__)
    graph.graph.update(lattice_graph.graph)
    index_by_label = {label: index for index, label in enumerate(labels)}
    chains = busclique.find_clique_embedding(size, graph, seed=0, use_cache=False)
    return [[index_by_label[label] for label in chains[variable]] for variable in range(size)] if chains else None


def _select_region(topology: QpuTopology, qubit_count: int, chains: Chains | None = None) -> QpuTopology:
    """Return a square of slightly more than `qubit_count` qubits, centred on `chains` or on the QPU.

    Searching a region is faster, and gives compact embeddings that pack well.
    """
    if qubit_count + _REGION_MARGIN_QUBITS > topology.qubit_count / 2:
        return topology
    cells = topology.coordinates[:, :2]
    center_qubits = np.concatenate(chains) if chains else np.flatnonzero(topology.is_working)
    distances = np.abs(cells - np.round(cells[center_qubits].mean(axis=0)) - 0.25).max(axis=1)
    mask = distances <= np.sort(distances[topology.is_working])[qubit_count + _REGION_MARGIN_QUBITS]
    mask[center_qubits] |= bool(chains)
    return topology.restrict(mask)


def _count_passes(work: float, source: nx.Graph, topology: QpuTopology) -> int:
    return int(work / ((source.number_of_edges() + len(source)) * (len(topology.couplers) + 1)))


def _search_with_restarts(source: nx.Graph, topology: QpuTopology, budget: Budget) -> list[Chains]:
    """Return the valid results of as many independent searches as are cheap."""
    restart_count = min(_MAX_RESTARTS, _count_passes(_IMPROVEMENT_WORK, source, topology) // _PASSES_PER_RESTART)
    options = {"inner_rounds": _PASSES_PER_RESTART, "chainlength_patience": _RESTART_STALL_LIMIT}
    embeddings = []
    for seed in range(restart_count):
        chains, is_valid = _run_minorminer(source, topology, [], budget, random_seed=seed, **options)
        if is_valid:
            embeddings.append(chains)
        if budget.is_exhausted() or (is_valid and _compute_cost(chains) == len(source)):
            break
    return embeddings


def _search_incrementally(
    source: nx.Graph, topology: QpuTopology, shortening_budget: Budget, budget: Budget
) -> list[Chains]:
    """Run one long search in steps, so that it ends early if the chains overlap too much."""
    chains: Chains = []
    for seed in range(min(_count_passes(_FEASIBILITY_WORK, source, topology) // _PASSES_PER_STEP, _MAX_STEPS)):
        if budget.is_exhausted():
            break
        if seed % _STEPS_PER_RESTART == 0:
            chains = []
        options = {"random_seed": seed, "inner_rounds": _PASSES_PER_STEP, "chainlength_patience": 0}
        chains, is_valid = _run_minorminer(source, topology, chains, budget, **options)
        if is_valid:
            return [_shorten_chains(source, topology, chains, _FEASIBILITY_WORK / 2, shortening_budget)]
        if sum(map(len, chains)) > _MAX_OVERFILL * topology.qubit_count + _REGION_MARGIN_QUBITS:
            break
    return []


def _shorten_chains(source: nx.Graph, topology: QpuTopology, chains: Chains, work: float, budget: Budget) -> Chains:
    stall_limit = min(_MAX_SHORTENING_STALL_LIMIT, _count_passes(work, source, topology) // _PASSES_PER_STALL)
    if not stall_limit or budget.is_exhausted():
        return chains
    shorter, is_valid = _run_minorminer(
        source, topology, chains, budget, random_seed=0, chainlength_patience=stall_limit
    )
    return shorter if is_valid else chains


def _run_minorminer(
    source: nx.Graph, topology: QpuTopology, initial_chains: Chains, budget: Budget, **options: Any
) -> tuple[Chains, bool]:
    """Run one try, from `initial_chains` if there are any. Return its last chains and whether they are disjoint."""
    if initial_chains:
        options.update(initial_chains=dict(enumerate(initial_chains)), skip_initialization=True)
    timeout = min(max(budget.remaining_seconds, _MIN_TIMEOUT_SECONDS), _MAX_TIMEOUT_SECONDS)
    chains: dict[int, list[int]] = {}
    is_valid = False
    with _abort_on_sigint():
        chains, is_valid = minorminer.find_embedding(
            source, topology.to_graph(), tries=1, timeout=timeout, return_overlap=True, interactive=True, **options
        )
    return [chains[variable] for variable in source] if len(chains) == len(source) else [], bool(is_valid)


@contextmanager
def _abort_on_sigint() -> Iterator[None]:
    """End minorminer at Ctrl-C, then deliver the signal to its usual handler.

    minorminer holds the GIL and stops only if a signal handler raises, and then it discards the exception.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous_handler):
        yield
        return
    was_signalled = False

    def handle_signal(*_: object) -> None:
        nonlocal was_signalled
        was_signalled = True
        raise KeyboardInterrupt

    try:
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGINT, handle_signal)
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if was_signalled:
        signal.raise_signal(signal.SIGINT)

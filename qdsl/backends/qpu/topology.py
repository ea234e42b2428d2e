"""A QPU's qubits and couplers. Qubits are indexed from 0 here; `labels` has the names that its sampler uses."""

import functools
import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dimod
import networkx as nx
import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.backends.qpu.lattice import Lattice
from qdsl.backends.qpu.ranges import Ranges

EMULATED_QPUS = {
    "chimera": ("C16", Lattice("chimera", (16, 16, 4)), Ranges((-2, 2), per_qubit=(-9, 6))),
    "pegasus": ("P16", Lattice("pegasus", (16,)), Ranges((-4, 4), per_qubit=(-18, 15))),
    "zephyr": ("Z12", Lattice("zephyr", (12, 4)), Ranges((-6, 6), per_group=(-13, 10))),
}


def collect_properties(sampler: Any) -> dict[str, Any]:
    """Return the properties of `sampler`. A composite inherits those of its child that it does not state itself."""
    inherited = collect_properties(sampler.child) if isinstance(sampler, dimod.Composite) else {}
    return {**inherited, **sampler.properties}


@dataclass(frozen=True, eq=False)
class QpuTopology:
    name: str
    labels: Sequence[Hashable]
    couplers: Ints
    is_working: Bools
    ranges: Ranges
    lattice: Lattice | None

    @staticmethod
    @functools.cache
    def from_family(family: str) -> QpuTopology:
        """Return the defect-free QPU of `family`, a key of `EMULATED_QPUS`."""
        size, lattice, ranges = EMULATED_QPUS[family]
        graph = lattice.graph
        return QpuTopology._from_edges(f"{family} ({size})", sorted(graph), list(graph.edges), ranges, lattice)

    @staticmethod
    def from_sampler(sampler: Any, name: str) -> QpuTopology:
        properties = collect_properties(sampler)
        labels, edges = list(sampler.nodelist), sampler.edgelist
        lattice = Lattice.from_property(properties.get("topology", {}), labels, edges)
        return QpuTopology._from_edges(name, labels, edges, Ranges.from_properties(properties), lattice)

    @staticmethod
    def _from_edges(
        name: str, labels: list, edges: Sequence[tuple], ranges: Ranges, lattice: Lattice | None
    ) -> QpuTopology:
        index_by_label = {label: index for index, label in enumerate(labels)}
        endpoints = np.array([(index_by_label[u], index_by_label[v]) for u, v in edges], np.int64).reshape(-1, 2)
        keys = np.unique(endpoints.min(axis=1) * len(labels) + endpoints.max(axis=1))
        couplers = np.column_stack(np.divmod(keys, len(labels)))
        return QpuTopology(name, labels, couplers, np.ones(len(labels), bool), ranges, lattice)

    def restrict(self, mask: Bools) -> QpuTopology:
        """Return a copy in which only the qubits in `mask` work."""
        is_working = self.is_working & mask
        return replace(self, is_working=is_working, couplers=self.couplers[is_working[self.couplers].all(axis=1)])

    @property
    def qubit_count(self) -> int:
        return int(self.is_working.sum())

    @functools.cached_property
    def coordinates(self) -> Ints:
        """Each qubit's cell row, cell column and index in the cell. A QPU with no known lattice is one cell."""
        if self.lattice:
            return self.lattice.compute_coordinates(self.labels)
        return np.outer(np.arange(len(self.labels)), [0, 0, 1])

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of everything that an embedding search depends on."""
        arrays = (self.couplers, self.is_working, self.coordinates)
        return hashlib.sha256(repr(self.lattice).encode() + b"".join(array.tobytes() for array in arrays)).digest()

    @functools.cached_property
    def _coupler_keys(self) -> Ints:
        return np.append(self.couplers @ [len(self.labels), 1], len(self.labels) ** 2)

    def has_couplers(self, first: Ints, second: Ints) -> Bools:
        keys = np.minimum(first, second) * len(self.labels) + np.maximum(first, second)
        return self._coupler_keys[np.searchsorted(self._coupler_keys, keys)] == keys

    def to_graph(self) -> nx.Graph:
        """Return the graph of the working qubits, by index."""
        graph = nx.empty_graph(np.flatnonzero(self.is_working).tolist())
        graph.add_edges_from(self.couplers.tolist())
        return graph

"""The geometry of D-Wave's three lattices."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dwave.graphs
import networkx as nx
import numpy as np

from qdsl._utils.arrays import Floats, Ints

_GRAPHS = {
    "chimera": dwave.graphs.chimera_graph,
    "pegasus": dwave.graphs.pegasus_graph,
    "zephyr": dwave.graphs.zephyr_graph,
}
_LAYOUTS = {
    "chimera": dwave.graphs.chimera_layout,
    "pegasus": dwave.graphs.pegasus_layout,
    "zephyr": dwave.graphs.zephyr_layout,
}


@dataclass(frozen=True)
class Lattice:
    family: str
    shape: tuple[int, ...]

    @staticmethod
    def from_property(
        topology: Mapping[str, Any], labels: Sequence[Hashable], edges: Sequence[tuple]
    ) -> Lattice | None:
        """Return the lattice that a solver's `topology` property names, if it contains `labels` and `edges`."""
        if topology.get("type") not in _GRAPHS or not topology.get("shape"):
            return None
        lattice = Lattice(topology["type"], tuple(topology["shape"]))
        graph = lattice.graph
        is_subgraph = all(label in graph for label in labels) and all(graph.has_edge(*edge) for edge in edges)
        return lattice if is_subgraph else None

    @property
    def graph(self) -> nx.Graph:
        """Every qubit and coupler, under D-Wave's labels."""
        return _build_graph(self)

    def compute_coordinates(self, labels: Sequence[Hashable]) -> Ints:
        """Return each qubit's unit cell (row, column) and its index in that cell. All cells have the same couplers."""
        nodes = self.graph.nodes
        indices = np.array([nodes[label][f"{self.family}_index"] for label in labels]).T
        tile = self.graph.graph["tile"]
        if self.family == "chimera":
            row, column, is_horizontal, track = indices
            return np.column_stack([row, column, is_horizontal * tile + track])
        is_horizontal, perpendicular, track, parallel = indices[0], indices[1], indices[2], indices[-1]
        if self.family == "zephyr":  # a cell spans two lines of qubits, each with two staggered sets
            perpendicular, track = perpendicular // 2, ((perpendicular % 2) * 2 + indices[3]) * tile + track
        row, column = np.where(is_horizontal, perpendicular, parallel), np.where(is_horizontal, parallel, perpendicular)
        return np.column_stack([row, column, 2 * track + is_horizontal])

    def compute_positions(self, labels: Sequence[Hashable]) -> Floats:
        """Return the (x, y) of each of `labels` in D-Wave's drawings."""
        layout = _LAYOUTS[self.family](self.graph)
        return np.array([layout[label] for label in labels])


@functools.cache
def _build_graph(lattice: Lattice) -> nx.Graph:
    return nx.freeze(_GRAPHS[lattice.family](*lattice.shape))

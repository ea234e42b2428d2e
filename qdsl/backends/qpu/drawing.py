"""An embedding as points and line segments, for a plot."""

from collections.abc import Sequence
from typing import Any

import dimod
import networkx as nx
import numpy as np

from qdsl._utils.arrays import compute_offsets
from qdsl.backends.qpu.packing import PackedBatch
from qdsl.backends.qpu.topology import QpuTopology


def draw_batch(topology: QpuTopology, batch: PackedBatch, bqms: Sequence[dimod.BinaryQuadraticModel]) -> dict[str, Any]:
    """Return JSON lists that describe `batch`. A qubit is an index into `positions`, points in the unit square.

    `chains[k]` has the qubits of the bit `labels[k]`. `links` are the couplers within chains, and `couplers` those
    between two chains.
    """
    if topology.lattice:
        positions = topology.lattice.compute_positions(topology.labels)
    else:
        positions = np.array(list(nx.circular_layout(range(len(topology.labels))).values()))
    positions = (positions - positions.min(axis=0)) / (np.ptp(positions, axis=0).max() or 1)
    placements = batch.placements
    boundaries = compute_offsets(np.concatenate([each.embedding.chain_lengths for each in placements]))
    return {
        "chip": topology.name,
        "positions": positions.round(5).tolist(),
        "labels": [str(label) for each in placements for label in bqms[each.component_index].variables],
        "chains": [chain.tolist() for chain in np.split(batch.qubits, boundaries[1:-1])],
        "links": np.concatenate([each.qubits[each.embedding.chain_edges] for each in placements]).tolist(),
        "couplers": np.concatenate([each.qubits[each.embedding.interchain_couplers] for each in placements]).tolist(),
    }

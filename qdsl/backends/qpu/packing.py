"""Packing the embeddings of independent components onto one QPU, in as many batches as they need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.backends.interruption import raise_if_exhausted
from qdsl.backends.qpu.embedding import Embedding
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.budget import Budget

type Reembed = Callable[[int, QpuTopology], Embedding | None]

_PREFILTER_STRIDE = 32  # testing one coupler in this many rules out most translations cheaply


@dataclass(frozen=True, eq=False)
class Placement:
    """A component's embedding, translated onto `qubits`."""

    component_index: int
    embedding: Embedding
    qubits: Ints


@dataclass(eq=False)
class PackedBatch:
    """The components that are on the QPU at one time."""

    is_free: Bools
    placements: list[Placement] = field(default_factory=list)

    @property
    def qubits(self) -> Ints:
        return np.concatenate([placement.qubits for placement in self.placements])

    def add(self, placement: Placement) -> None:
        self.placements.append(placement)
        self.is_free[placement.qubits] = False


class Packer:
    """Translates an embedding by whole cells, or within its cell, to wherever the QPU has the same couplers."""

    def __init__(self, topology: QpuTopology) -> None:
        self._topology = topology
        self._translations: dict[Embedding, Ints] = {}

    def pack(
        self, embeddings: Sequence[Embedding], budget: Budget, reembed: Reembed | None = None
    ) -> list[PackedBatch]:
        """Place `embeddings`, largest first. Raise `SamplingStopped` if `budget` is exhausted.

        Missing qubits leave a large embedding few translations, so `reembed` may find another among the free qubits.
        """
        topology = self._topology
        batches = [PackedBatch(topology.is_working.copy())]
        if len(embeddings) == 1:
            batches[0].add(Placement(0, embeddings[0], embeddings[0].qubits))
            return batches
        for index in sorted(range(len(embeddings)), key=lambda index: -len(embeddings[index].qubits)):
            raise_if_exhausted(budget)
            embedding, is_free = embeddings[index], batches[-1].is_free
            translations = self._get_translations(embedding)
            free_indices = np.flatnonzero(is_free[translations].all(axis=1))
            placement = Placement(index, embedding, translations[free_indices[0]]) if len(free_indices) else None
            if not placement and reembed and is_free.sum() > topology.qubit_count / 2:
                alternative = reembed(index, topology.restrict(is_free))
                if alternative and alternative.max_chain_length <= embedding.max_chain_length + 1:
                    placement = Placement(index, alternative, alternative.qubits)
            if not placement:
                batches.append(PackedBatch(topology.is_working.copy()))
                placement = Placement(index, embedding, translations[0])
            batches[-1].add(placement)
        return batches

    def _get_translations(self, embedding: Embedding) -> Ints:
        if embedding not in self._translations:
            self._translations[embedding] = _find_translations(embedding, self._topology)
        return self._translations[embedding]


def _find_translations(embedding: Embedding, topology: QpuTopology) -> Ints:
    """Return the qubits of each valid translation of `embedding`, the identity included, in row-major order."""
    # With padding as wide as the QPU on both sides of each axis, a translation is one addition.
    extent = topology.coordinates.max(axis=0) + 1
    addresses = np.ravel_multi_index((topology.coordinates + extent).T, 3 * extent)
    qubit_by_address = np.full(np.prod(3 * extent), -1)
    qubit_by_address[addresses[topology.is_working]] = np.flatnonzero(topology.is_working)
    shifts = np.sort(addresses[topology.is_working]) - addresses[embedding.qubits[0]]
    translations = qubit_by_address[shifts[:, None] + addresses[embedding.qubits]]
    translations = translations[(translations >= 0).all(axis=1)]
    couplers = np.concatenate([embedding.chain_edges, embedding.interchain_couplers])
    for tested in (couplers[::_PREFILTER_STRIDE], couplers):
        is_valid = topology.has_couplers(translations[:, tested[:, 0]], translations[:, tested[:, 1]]).all(axis=1)
        translations = translations[is_valid]
    return translations

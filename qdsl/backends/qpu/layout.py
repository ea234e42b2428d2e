"""Preparing a round's components for a device: embedding, packing, and setting the chain strengths."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from qdsl.backends.interruption import raise_if_exhausted
from qdsl.backends.ising import Ising
from qdsl.backends.qpu.chain_tuning import ChainStrengthTuner
from qdsl.backends.qpu.chains import EmbeddedIsing
from qdsl.backends.qpu.devices import Device
from qdsl.backends.qpu.embedding import Embedder, Embedding, EmbeddingNotFoundError
from qdsl.backends.qpu.packing import PackedBatch, Packer
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings


@dataclass(frozen=True, eq=False)
class PhysicalComponent:
    """One component on its qubits, chains included, in the model's units."""

    embedding: Embedding
    ising: Ising
    max_chain_strength: float


class Layout:
    """Keeps embeddings and chain ratios between rounds. Each method raises `SamplingStopped` at `required_budget`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._embedder = Embedder()
        self._packer = Packer(device.topology)
        self.chain_tuner = ChainStrengthTuner(device.topology.ranges, device.noise)

    def pack(self, problems: Sequence[Ising], settings: Settings, required_budget: Budget) -> list[PackedBatch]:
        def reembed(index: int, free_topology: QpuTopology) -> Embedding | None:
            with suppress(EmbeddingNotFoundError):
                return self._embedder.embed(problems[index], free_topology, settings, required_budget)
            return None

        embeddings = []
        for problem in problems:
            raise_if_exhausted(required_budget)
            embeddings.append(self._embedder.embed(problem, self.device.topology, settings, required_budget))
        # An emulated QPU has every qubit, and costs the same however many batches there are.
        return self._packer.pack(embeddings, required_budget, None if self.device.is_emulated else reembed)

    def add_chains(
        self, problems: Sequence[Ising], batches: Sequence[PackedBatch], settings: Settings, required_budget: Budget
    ) -> list[PhysicalComponent]:
        embeddings = {each.component_index: each.embedding for batch in batches for each in batch.placements}
        chain_strength, components = self.device.hardware.chain_strength, []
        self.chain_tuner.start_round()
        for index, problem in enumerate(problems):
            if index:
                raise_if_exhausted(required_budget)
            embedded = EmbeddedIsing.from_embedding(problem, embeddings[index])
            if chain_strength is None:
                strengths = self.chain_tuner.choose_strengths(embedded, settings, index)
            else:
                strengths = np.full(len(embedded.torques), float(chain_strength))
            max_strength = float(strengths.max(initial=0))
            components.append(PhysicalComponent(embedded.embedding, embedded.add_chains(strengths), max_strength))
        return components

"""A solve's use of the QPU, over all its components and steps."""

import math
from dataclasses import dataclass

from qdsl._utils.arrays import Bools
from qdsl.backends.qpu.layout import PhysicalComponent


@dataclass
class QpuStatistics:
    max_qubits: int = 0
    max_component_qubits: int = 0
    max_chain_length: int = 0
    max_chain_strength: float = 0.0
    min_scale: float = math.inf
    read_count: int = 0
    repaired_read_count: int = 0
    submission_count: int = 0
    chain_count: int = 0
    broken_chain_count: int = 0

    def add_submission(self, qubit_count: int, has_broken_chain: Bools) -> None:
        """Record a submission, with an entry of `has_broken_chain` for each of its reads."""
        self.max_qubits = max(self.max_qubits, qubit_count)
        self.read_count += len(has_broken_chain)
        self.repaired_read_count += int(has_broken_chain.sum())
        self.submission_count += 1

    def add_component(self, component: PhysicalComponent, scale: float, is_broken: Bools) -> None:
        """Record one component of a submission, where `is_broken` is (reads, chains)."""
        self.max_component_qubits = max(self.max_component_qubits, len(component.ising))
        self.max_chain_length = max(self.max_chain_length, component.embedding.max_chain_length)
        self.max_chain_strength = max(self.max_chain_strength, component.max_chain_strength)
        self.min_scale = min(self.min_scale, scale)
        self.chain_count += is_broken.size
        self.broken_chain_count += int(is_broken.sum())

    def to_dict(self) -> dict[str, float]:
        """Return the statistics under the keys of a result's `embedding`."""
        return {
            "qubits": self.max_qubits,
            "part_qubits": self.max_component_qubits,
            "longest_chain": self.max_chain_length,
            "chain_break_fraction": self.broken_chain_count / self.chain_count,
            "chain_strength": self.max_chain_strength,
            "scale_factor": self.min_scale,
            "reads": self.read_count,
            "repaired_reads": self.repaired_read_count,
            "submissions": self.submission_count,
        }

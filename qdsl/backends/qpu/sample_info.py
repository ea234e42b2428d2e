"""The `info` of unembedded reads, with the keys that D-Wave's problem inspector looks up."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import dimod
import numpy as np

from qdsl._utils.arrays import Array
from qdsl.backends.qpu.devices import Submission
from qdsl.backends.qpu.layout import PhysicalComponent
from qdsl.backends.qpu.topology import QpuTopology


class ComponentReads(NamedTuple):
    """One component's unembedded spins (reads, variables) from one submission, and the sampler's `info`."""

    spins: Array
    submission: Submission
    info: dict[str, Any]


def add_submission_info(
    samplesets: Mapping[int, dimod.SampleSet],
    groups: Sequence[Sequence[ComponentReads]],
    components: Sequence[PhysicalComponent],
    bqms: Sequence[dimod.BinaryQuadraticModel],
    topology: QpuTopology,
) -> None:
    """Give each of `samplesets` the id, timing and embedding of the submission that had its lowest energy."""

    @functools.cache
    def build_context(submission: Submission) -> dict[str, Any]:
        chains: dict[Hashable, list[Hashable]] = {}
        qubits = iter(submission.qubits.tolist())
        for index in submission.component_indices:
            labels = list(bqms[index].variables)
            for variable in components[index].embedding.variables.tolist():
                chains.setdefault(labels[variable], []).append(topology.labels[next(qubits)])
        strength = max(components[index].max_chain_strength for index in submission.component_indices)
        return {"embedding": chains, "chain_strength": strength, "chain_break_method": "majority_vote"}

    for index, sampleset in samplesets.items():
        ends = np.cumsum([len(each.spins) for each in groups[index]])
        best = groups[index][np.searchsorted(ends, sampleset.record.energy.argmin(), side="right")]
        sampleset.info.update(best.info, embedding_context=build_context(best.submission))

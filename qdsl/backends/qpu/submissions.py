"""The number of reads of each packed batch, and their division into submissions."""

import math
from collections.abc import Sequence

import numpy as np

from qdsl.backends.qpu.devices import Device, Submission
from qdsl.backends.qpu.emulator import REPLICA_COUNT
from qdsl.backends.qpu.packing import PackedBatch
from qdsl.search.settings import Settings

_MAX_DEFAULT_QUBIT_READS = 10_000_000
_READS_PER_SQRT_STATE = 16
_MAX_COUNTED_BITS = 64


def plan_submissions(
    batches: Sequence[PackedBatch], device: Device, settings: Settings, max_default_reads: int
) -> list[Submission]:
    """Return the submissions in round-robin order over `batches`, so that each has reads if the time runs out."""
    total_qubit_count = sum(len(batch.qubits) for batch in batches)
    submissions = []
    for batch_index, batch in enumerate(batches):
        qubits, component_indices = batch.qubits, [placement.component_index for placement in batch.placements]
        read_count = settings.reads or _choose_read_count(batch, total_qubit_count, max_default_reads)
        reversal_count = device.hardware.spin_reversals
        if reversal_count is None:
            reversal_count = min(device.max_default_reversals, read_count // REPLICA_COUNT)
        min_count = math.ceil(read_count / device.get_max_reads(len(qubits), settings))
        count = min(read_count, max(reversal_count, min_count))
        for index in range(count):
            reversal_index = index % reversal_count if reversal_count else None
            reads = (read_count + index) // count
            submissions.append(Submission(qubits, reads, component_indices, batch_index, index, reversal_index))
    return sorted(submissions, key=lambda submission: submission.index_in_batch)


def _choose_read_count(batch: PackedBatch, total_qubit_count: int, max_reads: int) -> int:
    """Return more reads for a component with more states, and fewer when there are many qubits to anneal."""
    bit_count = min(max(placement.embedding.variable_count for placement in batch.placements), _MAX_COUNTED_BITS)
    read_count = min(_READS_PER_SQRT_STATE * 2 ** (bit_count / 2), _MAX_DEFAULT_QUBIT_READS / total_qubit_count)
    return int(np.clip(read_count, REPLICA_COUNT, max_reads)) // REPLICA_COUNT * REPLICA_COUNT

"""Counting the reads that violate a decision's encoding, which decoding replaces by a nearby valid state."""

import dimod
import numpy as np

from qdsl._utils.text import format_count
from qdsl.bqm.encoded import EncodedBqm


def count_repaired_reads(encoded: EncodedBqm, sampleset: dimod.SampleSet) -> int:
    """Return how many reads of `sampleset` need a repair when `encoded` decodes them."""
    encoding_map = encoded.formulation.encoding_map
    bit_count = encoding_map.decision_bit_count
    constraints = [constraint for constraint in encoding_map.constraints if constraint.bits.max(initial=0) < bit_count]
    if not constraints:
        return 0
    bits = encoded.extract_bits(sampleset, bit_count)
    violations = np.hstack([constraint.penalty.evaluate(bits) > 0.5 for constraint in constraints])
    return int(sampleset.record.num_occurrences[violations.any(axis=1)].sum())


def format_repair_note(repaired_count: int, read_count: int) -> str:
    return (
        f"{repaired_count:,} of {format_count(read_count, 'read')} violated a one-hot, domain-wall or permutation "
        "encoding, and were repaired before decoding"
    )

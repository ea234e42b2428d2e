"""Allocation of a BQM's bits, each with its label and the function that computes its value."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges

type Role = Literal["decision", "slack", "auxiliary"]
type BitEncoder = Callable[[Ints, Array], Array]


@dataclass(frozen=True, eq=False)
class BitBlock:
    """Consecutive bits that were allocated together."""

    bits: slice
    role: Role
    sources: Ints
    """For each bit, the statement that requires it; -1 for a variable's own encoding."""
    make_labels: Callable[[], list[str]]
    encoder: BitEncoder
    """Computes the energy-minimising bit values from the assignments (samples, variables) and the earlier bits."""


@dataclass
class BitAllocator:
    blocks: list[BitBlock] = field(default_factory=list)

    def __len__(self) -> int:
        return self.blocks[-1].bits.stop if self.blocks else 0

    def allocate(self, role: Role, sources: Ints, labels: Callable[[], list[str]], encoder: BitEncoder) -> Ints:
        """Allocate one bit per entry of `sources` and return their indices. `labels` is called on demand."""
        bits = slice(len(self), len(self) + len(sources))
        if len(sources):
            self.blocks.append(BitBlock(bits, role, sources, labels, encoder))
        return np.arange(bits.start, bits.stop)

    def build_labels(self) -> list[str]:
        """Return every bit's label, with a suffix `~N` on duplicates."""
        labels = [label for block in self.blocks for label in block.make_labels()]
        if len(set(labels)) < len(labels):
            seen: Counter[str] = Counter()
            for index, label in enumerate(labels):
                while seen[labels[index]]:
                    seen[label] += 1
                    labels[index] = f"{label}~{seen[label]}"
                seen[labels[index]] += 1
        return labels

    def encode(self, assignments: Ints) -> Array:
        """Return the bits (samples, bits) for `assignments` (samples, variables)."""
        bits = np.zeros((len(assignments), len(self)), np.int8)
        for block in self.blocks:
            bits[:, block.bits] = block.encoder(assignments, bits)
        return bits


@dataclass(frozen=True, eq=False)
class BinaryExpansion:
    """Bounded-coefficient encoding of integers in `0..max_value`: 1, 2, 4, ... and then the remainder."""

    max_value: Ints
    owner: Ints
    """For each bit, the index of its integer."""
    position: Ints

    @staticmethod
    def from_max_values(max_index: Ints, first_position: int = 0) -> BinaryExpansion:
        """Return the expansions of `0..max_index`, without the bits below `first_position`."""
        counts = np.maximum(compute_bit_lengths(max_index) - first_position, 0)
        return BinaryExpansion(max_index, compute_segment_ids(counts), concatenate_ranges(first_position, counts))

    @property
    def coefficients(self) -> Floats:
        power = 1 << self.position
        return np.minimum(power, self.max_value[self.owner] - (power - 1)).astype(float)

    def encode(self, values: Ints) -> Array:
        """Return the bits (samples, bits) of `values` (samples, integers)."""
        last_position = np.maximum(compute_bit_lengths(self.max_value) - 1, 0)
        has_last_bit = values >= 1 << last_position
        # Counting down from `max_value` sets the last bit without using its coefficient.
        padded = np.where(
            has_last_bit, (1 << last_position) + ((1 << last_position) - 1 - (self.max_value - values)), values
        )
        return (padded[:, self.owner] >> self.position) & 1


def compute_bit_lengths(values: Ints) -> Ints:
    return np.searchsorted(1 << np.arange(63), values, side="right")


def sum_segments(values: Array, counts: Ints) -> Ints:
    """Return the sums of consecutive column segments of `values` with lengths `counts`, which may be 0."""
    totals = np.zeros((len(values), values.shape[1] + 1), np.int64)
    np.cumsum(values, axis=1, out=totals[:, 1:])
    return np.diff(totals[:, compute_offsets(counts)], axis=1)

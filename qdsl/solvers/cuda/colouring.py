"""A sparse QUBO in the layout of the colour-parallel kernels.

Variables of one colour share no coupling, so they can be updated at once. They are renumbered by colour and then by
decreasing degree, and their rows are stored in sliced ELLPACK format: the k-th entries of `SLICE_HEIGHT` consecutive
rows are adjacent, so that a warp reads them in one transaction.
"""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets
from qdsl.errors import BackendError
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.qubo.matrix import Couplings, Qubo

SLICE_HEIGHT = 32
CHUNK_SIZE = 4
"""Rows are padded with zero weights to a multiple of this length, so that the loads of a chunk overlap."""
_MAX_ENTRY_COUNT = 2**31 - 1


def get_index_bits(lane_bits: int) -> int:
    """Return how many low bits of an entry hold the neighbour's index. The remaining bits hold the weight."""
    return 22 if lane_bits == 8 else 32


@dataclass(frozen=True, eq=False)
class ColouredQubo:
    order: Ints
    """The original index of each variable."""
    colour_starts: Array
    rows: Array
    """For each variable: the position of its first entry, the end of its entries, and its linear coefficient."""
    entries: Array
    lane_bits: int
    """The width that holds every local field."""
    scale: float
    """The integer coefficients are the `Qubo`'s times this, rounded."""

    @staticmethod
    def from_qubo(qubo: Qubo, resolution: float) -> ColouredQubo:
        """Lay out `qubo`. Its fields may be rounded to 16 bits if their typical error is below `resolution`."""
        couplings = qubo.sparse
        degrees, colours = np.diff(couplings.starts), np.full(qubo.size, -1, np.int32)
        max_degree = int(degrees.max())
        by_degree = _sort_stably(max_degree - degrees)
        _colour_greedily(couplings, by_degree, colours, np.full(max_degree + 2, -1))
        order = by_degree[_sort_stably(colours[by_degree])]
        lengths = -(-degrees[order] // CHUNK_SIZE) * CHUNK_SIZE * SLICE_HEIGHT
        slice_starts = compute_offsets(np.maximum.reduceat(lengths, np.arange(0, qubo.size, SLICE_HEIGHT)))
        if slice_starts[-1] > _MAX_ENTRY_COUNT:
            raise BackendError(f"backend `cuda` holds {_MAX_ENTRY_COUNT:,} couplings, not {slice_starts[-1]:,}")
        starts = (slice_starts[:-1, None] + np.arange(SLICE_HEIGHT)).ravel()[: qubo.size]
        lane_bits, scale = _choose_precision(qubo, max_degree, resolution)
        rows = np.empty((qubo.size, 3), np.int32)
        rows[:, 0], rows[:, 1], rows[:, 2] = starts, starts + lengths, np.rint(qubo.linear[order] * scale)
        entries = np.zeros(max(slice_starts[-1], 1), np.int32 if lane_bits == 8 else np.int64)
        new_indices = np.empty(qubo.size, np.int32)
        new_indices[order] = np.arange(qubo.size)
        _fill_entries(couplings, new_indices, starts, scale, get_index_bits(lane_bits), entries)
        return ColouredQubo(
            order, compute_offsets(np.bincount(colours)).astype(np.int32), rows, entries, lane_bits, scale
        )


def _sort_stably(keys: Array) -> Ints:
    """Return the indices that sort the non-negative `keys`. NumPy uses radix sort on 16 bits or fewer."""
    return np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")


def _choose_precision(qubo: Qubo, max_degree: int, resolution: float) -> tuple[int, float]:
    """Return the narrowest lane that suits `qubo`, and the scale at which no field overflows it."""
    max_field = qubo.max_field / qubo.unit
    for lane_bits in (8, 16):
        if qubo.is_integer and max_field < 2 ** (lane_bits - 1) - 1 and qubo.size <= 2 ** get_index_bits(lane_bits):
            return lane_bits, 1.0
    scale = qubo.get_integer_scale(2**15 - 2, max_degree)
    if scale * resolution > np.sqrt(qubo.degree + 1):
        return 16, scale
    return 32, qubo.get_integer_scale(2**30 - 1, max_degree)


@kernel
def _colour_greedily(couplings: Couplings, order: Ints, colours: Array, last_conflicts: Ints) -> None:
    """Give each variable in `order` the lowest colour that none of its neighbours has. `colours` starts at -1."""
    for variable in order:
        for index in range(couplings.starts[variable], couplings.starts[variable + 1]):
            last_conflicts[colours[couplings.neighbours[index]] + 1] = variable
        colour = 0
        while last_conflicts[colour + 1] == variable:
            colour += 1
        colours[variable] = colour


@kernel
def _fill_entries(
    couplings: Couplings, new_indices: Array, starts: Ints, scale: float, index_bits: int, entries: Array
) -> None:
    for variable in range(len(new_indices)):
        position = starts[new_indices[variable]]
        for index in range(couplings.starts[variable], couplings.starts[variable + 1]):
            weight = np.int64(np.rint(couplings.weights[index] * scale))
            entries[position] = weight << index_bits | new_indices[couplings.neighbours[index]]
            position += SLICE_HEIGHT

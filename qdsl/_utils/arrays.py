"""Array type aliases, and vectorized index arithmetic on segments and rows."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]
type Bools = NDArray[np.bool_]
type Shape = tuple[int, ...]

_SAMPLE_STRIDE = 2_654_435_761
"""A prime, so that a sample does not follow the axes of an array."""


def compute_offsets(counts: Array) -> Ints:
    """Return the start offset of each consecutive segment with lengths `counts`, followed by the total length."""
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=starts[1:])
    return starts


def compute_segment_ids(counts: Array) -> Ints:
    """Return the segment index of each element of consecutive segments with lengths `counts`."""
    return np.repeat(np.arange(len(counts)), counts)


def concatenate_ranges(starts: Array | int, counts: Array) -> Ints:
    """Return the concatenation of `range(start, start + count)` for each pair of `starts` and `counts`."""
    segment_offsets = compute_offsets(counts)
    indices = np.repeat(starts - segment_offsets[:-1], counts)
    indices += np.arange(segment_offsets[-1])
    return indices


def find_unique_rows(matrix: Array) -> tuple[Ints, Ints]:
    """Return one index per unique row of `matrix`, in sorted order, and the inverse mapping as in `np.unique`."""
    key = np.zeros(len(matrix), np.int64)
    if not len(matrix):
        return key, key
    # Packing the columns into one integer is many times faster than np.unique(axis=0).
    key_range = 1
    for column in matrix.T:
        minimum, maximum = column.min(), column.max()
        if minimum == maximum:
            continue
        if column.dtype.kind == "i" and int(maximum) - int(minimum) < 2**31:
            codes, count = column - minimum, int(maximum - minimum) + 1
        else:
            values, codes = np.unique(column, return_inverse=True)
            count = len(values)
        if key_range * count >= 2**62:
            values, key = np.unique(key, return_inverse=True)
            key_range = len(values)
        key, key_range = key * count + codes, key_range * count
    values, inverse = np.unique(key, return_inverse=True)
    representatives = np.empty(len(values), np.int64)
    representatives[inverse] = np.arange(len(key))
    return representatives, inverse


def group_equal_rows(keys: Array) -> list[Ints]:
    """Return, for each unique row of `keys`, the indices of the rows that equal it."""
    if not len(keys):
        return []
    if (keys == keys[0]).all():
        return [np.arange(len(keys))]
    _, group_indices = find_unique_rows(keys.reshape(len(keys), -1))
    return np.split(np.argsort(group_indices, kind="stable"), np.cumsum(np.bincount(group_indices))[:-1])


def broadcast_indices(shape: Shape, target_shape: Shape) -> Ints:
    """Return, for each element of `target_shape`, the flat index of the element of `shape` that broadcasts to it."""
    return np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), target_shape)


def pair_adjacent_indices(counts: Ints) -> tuple[Ints, Ints, Ints]:
    """Pair adjacent elements within consecutive segments of lengths `counts`, for one round of a tree reduction.

    Return the left indices, the right indices and each segment's number of pairs, which is at least 1. A missing
    element has index `counts.sum()`, where the caller appends the identity.
    """
    starts, pair_counts = compute_offsets(counts), np.maximum((counts + 1) // 2, 1)
    first_indices = np.repeat(starts[:-1], pair_counts) + 2 * concatenate_ranges(0, pair_counts)
    ends = np.repeat(starts[1:], pair_counts)
    left, right = (np.where(indices < ends, indices, starts[-1]) for indices in (first_indices, first_indices + 1))
    return left, right, pair_counts


def sample_values(values: Array, count: int) -> Array:
    """Return up to `count` elements from all over `values`, whose first ones are often zero or share a factor."""
    if values.size <= count:
        return values.ravel()
    return values.flat[np.arange(count) * _SAMPLE_STRIDE % values.size]

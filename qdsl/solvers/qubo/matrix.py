"""A QUBO in the kernels' format, in the narrowest dtype that represents every sum exactly.

The local *field* of a bit is its linear coefficient plus its couplings to the bits that are set. Flipping the bit
changes the energy by the field if it is clear, and by minus the field if it is set.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.jit.simd import WIDTH, allocate_aligned

# The maximum field of each dtype. Each is exact as a float32, and leaves a larger value for padding.
_FIELD_LIMITS = ((np.int8, 126.0), (np.int16, 32766.0), (np.int32, 2.0**30))
_FLOAT_FIELD_LIMIT = 2.0**100
_SCALES = ((1.0, 0.0), (2.0**30, 0.0), (1e6, 1e-15))
"""Factors that may make the coefficients integers, each with its relative tolerance, which only decimals need."""

type _NumberFormat = tuple[Any, float, float]
"""A dtype, its field limit, and the energy of one unit."""


class Couplings(NamedTuple):
    """Bit i is coupled to `neighbours[starts[i]:starts[i + 1]]`. If `neighbours` is empty, the rows are dense.

    `linear` is padded to a multiple of the vector width with bits whose field exceeds `field_limit`, so they never
    flip. An integer weight may wrap around in its dtype, since the fields that it is added to never do.
    """

    linear: Array
    starts: Ints
    neighbours: Array
    weights: Array
    field_limit: float


class Qubo:
    """`linear @ x + values @ x[pairs].prod(axis=1)`, as `unit` times the energy of its `Couplings`. Pairs may repeat.

    The couplings are exact, unless the caller allows an error of `resolution` in each field. With `is_wide`
    their dtype has at least 32 bits, so that no weight wraps around.
    """

    def __init__(
        self, linear: Floats, pairs: Ints, values: Floats, resolution: float = 0.0, is_wide: bool = False
    ) -> None:
        self.size, self.padded_size = len(linear), -(-len(linear) // WIDTH) * WIDTH
        self._pairs, self._values = np.require(pairs, np.int64, ["C", "W"]), np.require(values, float, ["C", "W"])
        linear, field_ranges, self._counts = (
            np.array(linear, float),
            np.zeros((self.size, 2)),
            np.zeros(self.size, np.int64),
        )
        _accumulate_terms(self._pairs, self._values, linear, field_ranges, self._counts)
        self.degree = min(int(self._counts.sum()) / self.size, self.size - 1)
        self.max_field = float(np.abs(linear[:, None] + field_ranges).max())
        """An upper bound on the magnitude of every field."""
        steps = [_find_common_divisor(linear, self._values, self.max_field)]
        if self.max_field / 2**29 * (self._counts.max() + 1) < resolution:
            steps.append(self.max_field / 2**29)
        integer_formats: list[_NumberFormat] = [
            (dtype, limit, step)
            for step in steps
            for dtype, limit in (_FIELD_LIMITS[-1:] if is_wide else _FIELD_LIMITS)
            if step and self.max_field / step < limit + 0.5
        ]
        self.is_integer = bool(integer_formats)
        # Scaling by a power of two is exact, and brings the temperatures within the range of a float32.
        float_format: _NumberFormat = (
            np.float64,
            _FLOAT_FIELD_LIMIT,
            math.ldexp(1.0, max(math.frexp(self.max_field)[1] - 40, -1000)),
        )
        dtype, self._field_limit, self.unit = integer_formats[0] if integer_formats else float_format
        self.linear: Array = np.full(self.padded_size, np.iinfo(dtype).max if integer_formats else np.inf, dtype)
        self.linear[: self.size] = np.rint(linear / self.unit) if integer_formats else linear / self.unit

    @property
    def flip_cost(self) -> float:
        """The estimated nanoseconds of one flip with `fastest_couplings`."""
        return 15 + min(self._dense_cost, self._sparse_cost)

    @property
    def _dense_cost(self) -> float:
        row = self.linear.nbytes
        return row / (100 if row * self.size < 2**20 else 50 if row * self.size < 2**24 else 15)

    @property
    def _sparse_cost(self) -> float:
        return (6 + 0.5 * self.degree) * (1 if self.linear.nbytes < 2**19 else 8)

    @property
    def fastest_couplings(self) -> Couplings:
        """The format, dense or sparse, in which one replica flips a bit faster."""
        return self.sparse if self._sparse_cost < self._dense_cost else self.dense

    @cached_property
    def dense(self) -> Couplings:
        weights = allocate_aligned(self.size * self.padded_size, self.linear.dtype)
        couplings = Couplings(
            self.linear, np.arange(self.size + 1) * self.padded_size, np.zeros(0, np.uint32), weights, self._field_limit
        )
        _scatter_terms(self._pairs, self._values, self.unit, self.is_integer, couplings, np.zeros(0, np.int64))
        return couplings

    @cached_property
    def sparse(self) -> Couplings:
        starts = compute_offsets(self._counts)
        neighbours, weights = np.empty(starts[-1], np.uint32), np.zeros(starts[-1], self.linear.dtype)
        couplings = Couplings(self.linear, starts, neighbours, weights, self._field_limit)
        _scatter_terms(self._pairs, self._values, self.unit, self.is_integer, couplings, starts[:-1].copy())
        _merge_duplicates(couplings, np.full(self.size, -1))
        return couplings._replace(neighbours=neighbours[: starts[-1]], weights=weights[: starts[-1]])

    def get_integer_scale(self, limit: int, max_degree: int) -> float:
        """Return a factor that keeps every field within `limit` once the couplings are rounded to integers."""
        max_field = self.max_field / self.unit
        if self.is_integer and max_field <= limit:
            return 1.0
        return max(limit - max_degree - 1, 0) / (max_field or 1.0)

    def draw_states(self, count: int, random: np.random.Generator) -> Array:
        return unpack_bits(random.bit_generator.random_raw((count, self.padded_size // WIDTH)), self.size)


def pack_bits(bits: Array) -> Array:
    """Pack each row of `bits` into 64-bit words."""
    words = np.zeros((len(bits), -(-bits.shape[1] // WIDTH) * 8), np.uint8)
    words[:, : -(-bits.shape[1] // 8)] = np.packbits(bits, axis=1, bitorder="little")
    return words.view(np.uint64)


def unpack_bits(words: Array, count: int) -> Array:
    return np.unpackbits(words.view(np.uint8), axis=1, count=count, bitorder="little")


@kernel
def _accumulate_terms(pairs: Ints, values: Floats, linear: Floats, field_ranges: Floats, counts: Ints) -> None:
    """Add the x^2 terms to `linear`, and accumulate each bit's term count and negative and positive coupling sums."""
    for term in range(len(values)):
        first, second, value = np.uint64(pairs[term, 0]), np.uint64(pairs[term, 1]), values[term]
        if first == second:
            linear[first] += value
        elif value:
            side = np.uint64(value > 0)
            field_ranges[first, side] += value
            field_ranges[second, side] += value
            counts[first] += 1
            counts[second] += 1


@kernel
def _scatter_terms(
    pairs: Ints, values: Floats, unit: float, is_integer: bool, couplings: Couplings, cursors: Ints
) -> None:
    """Write each term into both of its rows: dense rows if `cursors` is empty, else sparse rows at `cursors`."""
    for term in range(len(values)):
        first, second, value = pairs[term, 0], pairs[term, 1], values[term] / unit
        if first == second or not values[term]:
            continue
        for _ in range(2):
            index = cursors[first] if len(cursors) else couplings.starts[first] + second
            if is_integer:
                couplings.weights[index] += np.int64(np.rint(value))
            else:
                couplings.weights[index] += value
            if len(cursors):
                couplings.neighbours[index], cursors[first] = second, index + 1
            first, second = second, first


@kernel
def _merge_duplicates(couplings: Couplings, last_indices: Ints) -> None:
    """Sum the duplicate entries of each sparse row, and compact the arrays."""
    _, starts, neighbours, weights, _ = couplings
    length = start = 0
    for bit in range(len(last_indices)):
        for index in range(start, starts[bit + 1]):
            second = neighbours[index]
            if last_indices[second] >= starts[bit]:
                weights[last_indices[second]] += weights[index]
            else:
                last_indices[second], neighbours[length], weights[length] = length, second, weights[index]
                length += 1
        start, starts[bit + 1] = starts[bit + 1], length


def _find_common_divisor(linear: Floats, weights: Floats, max_field: float) -> float:
    """Return the greatest common divisor of the coefficients if they are short decimals or binary fractions, else 0."""
    for scale, rounding in _SCALES:
        if 1 <= max_field * scale < 2**47:
            divisor = _compute_gcd(weights, scale, rounding, _compute_gcd(linear, scale, rounding, 0))
            if divisor > 0:
                return divisor / scale
    return 0.0


@kernel
def _compute_gcd(values: Floats, scale: float, rounding: float, divisor: int) -> int:
    """Return the greatest common divisor of `divisor` and `values * scale`, or -1 if one is not an integer."""
    for index in range(len(values)):
        scaled = abs(values[index]) * scale
        rounded = int(scaled + 0.5)
        if divisor < 0 or scaled > 2.0**53 or abs(scaled - rounded) > rounding * scaled:
            return -1
        while divisor != 1 and rounded:
            divisor, rounded = rounded, divisor % rounded
    return divisor

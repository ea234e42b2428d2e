"""Metropolis sweeps of 64 replicas at once, one in each SIMD lane.

One pass over the neighbours of a bit updates every replica that flips it, so this suits sparse problems.
"""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.jit.simd import (
    WIDTH,
    add,
    allocate_aligned,
    cast_like,
    less_equal,
    load,
    multiply,
    negate_masked,
    reduce_min,
    store,
    where,
)
from qdsl.solvers.qubo.matrix import Couplings, Qubo, pack_bits, unpack_bits
from qdsl.solvers.qubo.thresholds import draw_thresholds, get_exponential_table

_WINDOW_SIZE = 2048
"""The number of thresholds drawn for one sweep. Each bit reads 64 of them at a random offset."""


def estimate_sweep_cost(qubo: Qubo) -> float:
    """Return the estimated nanoseconds of one sweep of all 64 replicas."""
    width = qubo.linear.itemsize
    cache_penalty = 1 if qubo.size * WIDTH * width < 2**23 else 4
    return 100 + qubo.size * (3 + width + 0.4 * width * qubo.degree) * cache_penalty


class MultiReplicaAnnealer:
    """`state[i]` has bit i of every replica, and `field[i]` its fields."""

    def __init__(self, qubo: Qubo, starts: Array, random: np.random.Generator) -> None:
        self.qubo, dtype = qubo, qubo.linear.dtype
        self.state = pack_bits(np.ascontiguousarray(starts.T)).ravel()
        self.field = allocate_aligned(qubo.size * WIDTH, dtype).reshape(-1, WIDTH)
        self.field[:] = qubo.linear[: qubo.size, None]
        self._window = allocate_aligned(min(_WINDOW_SIZE, 8 * qubo.padded_size) + WIDTH, dtype)
        self._rng = random.bit_generator.random_raw(16)
        _initialize_replicas(qubo.sparse, self.state, self.field)

    def run_sweeps(self, temperatures: Floats) -> int:
        """Sweep once at each of `temperatures`, and return how often a bit flipped in any lane."""
        return _run_sweeps(
            self.qubo.sparse, self.state, self.field, temperatures, get_exponential_table(), self._window, self._rng
        )

    def get_states(self) -> Array:
        return unpack_bits(self.state[:, None], WIDTH).T

    def compute_energies(self) -> Floats:
        energies = np.empty(WIDTH)
        _compute_energies(self.qubo.linear, self.state, self.field, energies)
        return energies

    def resample_replicas(self, pressure: float, random: np.random.Generator) -> None:
        """Resample by energy. One standard deviation lower gives `exp(pressure)` times as many copies."""
        _copy_replicas(
            self.state, self.field, self.compute_energies(), pressure, random.random(), np.empty((2, WIDTH), np.uint64)
        )


@helper
def _update_fields(couplings: Couplings, field: Array, bit: int, flipped: np.uint64, previous: np.uint64) -> None:
    change = negate_masked(previous, where(flipped, 1, cast_like(field, 0)))
    for index in range(np.uint64(couplings.starts[bit]), np.uint64(couplings.starts[bit + 1])):
        offset = np.int64(couplings.neighbours[index]) * WIDTH
        store(field, offset, add(load(field, offset), multiply(change, couplings.weights[index])))


@kernel
def _initialize_replicas(couplings: Couplings, state: Array, field: Array) -> None:
    for bit in range(len(state)):
        _update_fields(couplings, field, bit, state[bit], np.uint64(0))


@kernel
def _run_sweeps(
    couplings: Couplings, state: Array, field: Array, temperatures: Floats, table: Array, window: Array, rng: Array
) -> int:
    flips = 0
    for sweep in range(len(temperatures)):
        for block in range(0, len(window), WIDTH):
            store(window, block, draw_thresholds(table, rng, temperatures[sweep], couplings.field_limit))
        for bit in range(len(state)):
            previous = state[bit]
            thresholds = load(window, draw_integer(rng, len(window) - WIDTH))
            flipped = less_equal(negate_masked(previous, load(field, bit * WIDTH)), thresholds)
            if flipped:
                state[bit] = previous ^ flipped
                _update_fields(couplings, field, bit, flipped, previous)
                flips += 1
    return flips


@kernel
def _compute_energies(linear: Array, state: Array, field: Array, energies: Floats) -> None:
    doubled = cast_like(energies, 0)
    for bit in range(len(state)):
        doubled = where(state[bit], add(add(doubled, load(field, bit * WIDTH)), linear[bit]), doubled)
    store(energies, 0, multiply(doubled, 0.5))


@helper
def _select_copies(energies: Floats, pressure: float, offset: float, sources: Array, targets: Array) -> int:
    """Write the copies of systematic resampling to `sources` and `targets`, and return their number."""
    minimum, mean, variance, total = reduce_min(load(energies, 0)), 0.0, 0.0, 0.0
    for lane in range(WIDTH):
        mean += (energies[lane] - minimum) / WIDTH
    for lane in range(WIDTH):
        variance += (energies[lane] - minimum - mean) ** 2 / WIDTH
    if variance == 0:
        return 0
    for lane in range(WIDTH):
        energies[lane] = math.exp((minimum - energies[lane]) * pressure / math.sqrt(variance))
        total += energies[lane]
    source_count = target_count = 0
    for lane in range(WIDTH):
        offset += energies[lane] * WIDTH / total
        if offset < 1:
            targets[target_count] = lane
            target_count += 1
        while offset >= 2:
            sources[source_count] = lane
            source_count, offset = source_count + 1, offset - 1
        offset -= offset >= 1
    return source_count if source_count < target_count else target_count


@kernel
def _copy_replicas(state: Array, field: Array, energies: Floats, pressure: float, offset: float, pairs: Array) -> None:
    sources, targets = pairs[0], pairs[1]
    count = _select_copies(energies, pressure, offset, sources, targets)
    for bit in range(len(state)):
        word = previous = state[bit]
        for pair in range(count):
            word ^= ((previous >> sources[pair] ^ previous >> targets[pair]) & np.uint64(1)) << targets[pair]
            field[bit, targets[pair]] = field[bit, sources[pair]]
        state[bit] = word

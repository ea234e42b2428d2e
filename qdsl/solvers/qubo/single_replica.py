"""Metropolis sweeps of one replica at a time, testing 64 of its bits in each vector operation.

A rejected flip is almost free, so this suits dense problems, low temperatures, and problems too large for 64 replicas.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.search.budget import Budget
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.simd import (
    WIDTH,
    add,
    allocate_aligned,
    cast_like,
    find_first_set,
    less_equal,
    load,
    negate_masked,
    store,
    subtract,
)
from qdsl.solvers.qubo.matrix import Couplings, Qubo, pack_bits, unpack_bits
from qdsl.solvers.qubo.thresholds import draw_thresholds, get_exponential_table

ONE = np.uint64(1)
_MAX_DESCENT_ITERATIONS = 50
_MAX_UNINTERRUPTED_BITS = 10_000
"""A descent of at most this many bits finishes even if the budget is exhausted."""


class Replicas(NamedTuple):
    """One row for each replica. States are packed into 64-bit words."""

    state: Array
    field: Array
    energy: Floats
    best_state: Array
    best_energy: Floats
    rng: Array


def estimate_sweep_cost(qubo: Qubo) -> float:
    """Return the estimated nanoseconds of one sweep of one replica."""
    return 10 + qubo.size * (0.1 + 0.07 * qubo.flip_cost)


class SingleReplicaAnnealer:
    def __init__(self, qubo: Qubo, starts: Array, random: np.random.Generator | None = None) -> None:
        self.qubo, count, state = qubo, len(starts), pack_bits(starts)
        field = allocate_aligned(count * qubo.padded_size, qubo.linear.dtype).reshape(count, -1)
        field[:] = qubo.linear
        seeds = random.bit_generator.random_raw((count, 16)) if random else np.zeros((count, 16), np.uint64)
        self.replicas = Replicas(np.zeros_like(state), field, np.zeros(count), state, np.zeros(count), seeds)
        _initialize_replicas(qubo.fastest_couplings, self.replicas)

    def run_sweeps(self, temperatures: Floats) -> int:
        """Sweep each replica once at each of `temperatures`, and return the number of flips."""
        return _run_sweeps(self.qubo.fastest_couplings, self.replicas, temperatures, get_exponential_table())

    def run_descent(self, budget: Budget) -> None:
        """Apply flips with non-positive delta until the energy stops decreasing."""
        for _ in range(_MAX_DESCENT_ITERATIONS):
            previous = self.replicas.energy.copy()
            self.run_sweeps(np.zeros(2))
            if (self.replicas.energy >= previous).all() or (
                self.qubo.size > _MAX_UNINTERRUPTED_BITS and budget.is_exhausted()
            ):
                return

    def get_states(self) -> Array:
        return unpack_bits(self.replicas.state, self.qubo.size)

    def get_best_states(self) -> Array:
        return unpack_bits(self.replicas.best_state, self.qubo.size)

    def compute_flip_deltas(self) -> Floats:
        return self.replicas.field[:, : self.qubo.size] * (1.0 - 2.0 * self.get_states())


@helper
def flip_bit(couplings: Couplings, state: Array, field: Array, bit: int) -> float:
    """Flip `bit`, update `field`, and return the energy delta."""
    word, mask = bit >> 6, ONE << np.uint64(bit & 63)
    state[word] ^= mask
    is_set = state[word] & mask != 0
    start, weights = couplings.starts[bit], couplings.weights
    sign = 1 if is_set else -1
    if len(couplings.neighbours):
        for index in range(np.uint64(start), np.uint64(couplings.starts[bit + 1])):
            field[couplings.neighbours[index]] += sign * weights[index]
    elif len(weights):
        for block in range(0, len(field), WIDTH):
            old, row = load(field, block), load(weights, start + block)
            store(field, block, add(old, row) if is_set else subtract(old, row))
    return float(sign * field[bit])


@helper
def update_best(replicas: Replicas, replica: int, energy: float) -> None:
    if energy < replicas.best_energy[replica]:
        replicas.best_energy[replica] = energy
        for word in range(replicas.state.shape[1]):
            replicas.best_state[replica, word] = replicas.state[replica, word]


@helper
def restore_best(couplings: Couplings, replicas: Replicas, replica: int) -> float:
    """Move `replica` to its best state, and return the energy delta."""
    state, field, delta = replicas.state[replica], replicas.field[replica], 0.0
    for word in range(len(state)):
        target = replicas.best_state[replica, word]
        while state[word] != target:
            delta += flip_bit(couplings, state, field, word * WIDTH + find_first_set(state[word] ^ target))
    return delta


@kernel
def _initialize_replicas(couplings: Couplings, replicas: Replicas) -> None:
    """Move each replica from all zeros to its initial state, which is in `best_state`."""
    for replica in range(len(replicas.energy)):
        replicas.energy[replica] = replicas.best_energy[replica] = restore_best(couplings, replicas, replica)


@kernel
def _run_sweeps(couplings: Couplings, replicas: Replicas, temperatures: Floats, table: Array) -> int:
    flips = 0
    for replica in range(len(replicas.energy)):
        state, field, rng = replicas.state[replica], replicas.field[replica], replicas.rng[replica]
        energy = replicas.energy[replica]
        for sweep in range(len(temperatures)):
            for word in range(len(state)):
                thresholds = cast_like(field, draw_thresholds(table, rng, temperatures[sweep], couplings.field_limit))
                remaining = ~np.uint64(0)
                while True:
                    accepted = less_equal(negate_masked(state[word], load(field, word * WIDTH)), thresholds) & remaining
                    if not accepted:
                        break
                    energy += flip_bit(couplings, state, field, word * WIDTH + find_first_set(accepted))
                    remaining = ~(accepted ^ (accepted - ONE))
                    flips += 1
            update_best(replicas, replica, energy)
        replicas.energy[replica] = energy
    return flips

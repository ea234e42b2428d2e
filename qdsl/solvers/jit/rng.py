"""The SplitMix64 generator, for kernels. Its state is a small array, which each draw advances."""

import math

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.solvers.jit.compile import helper

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


def make_rng(seed: int, *path: int) -> Array:
    """Return the generator state for `seed` and the task identified by `path`."""
    # Only the first word is used: the rest is padding against false sharing between threads.
    return np.random.SeedSequence(seed, spawn_key=path).generate_state(16, np.uint64)


@helper
def draw_bits(rng: Array) -> np.uint64:
    rng[0] += _INCREMENT
    mixed = rng[0]
    mixed = (mixed ^ (mixed >> np.uint64(30))) * _FIRST_MULTIPLIER
    mixed = (mixed ^ (mixed >> np.uint64(27))) * _SECOND_MULTIPLIER
    return mixed ^ (mixed >> np.uint64(31))


@helper
def draw_integer(rng: Array, count: int) -> np.int64:
    """Return a uniform integer in `range(count)`, for `count` up to 2^32."""
    return np.int64(((draw_bits(rng) >> np.uint64(32)) * np.uint64(count)) >> np.uint64(32))


@helper
def draw_uniform(rng: Array) -> float:
    """Return a uniform float in [0, 1)."""
    return float(np.int64(draw_bits(rng) >> np.uint64(11))) * 2.0**-53


@helper
def draw_exponential(rng: Array) -> float:
    """Return a standard exponential variate. Times the temperature, it is a Metropolis acceptance threshold."""
    return -math.log(1.0 - draw_uniform(rng))

"""The Metropolis criterion without a logarithm: accept a flip if its delta is at most a threshold from a table."""

import functools
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.jit.simd import WIDTH, load, minimum, multiply

_TABLE_SIZE = 2**15


@functools.cache
def get_exponential_table() -> Array:
    """Return evenly spaced quantiles of the exponential distribution, in a fixed random order."""
    quantiles = -np.log((np.arange(_TABLE_SIZE) + 0.5) / _TABLE_SIZE).astype(np.float32)
    return np.resize(np.random.default_rng(0).permutation(quantiles), _TABLE_SIZE + WIDTH)


@helper
def draw_thresholds(table: Array, rng: Array, temperature: float, field_limit: float) -> Any:
    return minimum(multiply(load(table, draw_integer(rng, _TABLE_SIZE)), temperature), field_limit)

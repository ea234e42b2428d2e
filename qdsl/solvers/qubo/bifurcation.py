"""Discrete simulated bifurcation (Goto et al., 2021) of a dense QUBO, one replica at a time.

Each spin is a particle at position x in [-1, 1], with momentum y. As `progress` goes from 0 to 1, a step is

    y += dt * (-(1 - progress) * x - c * (J @ sign(x) + h));  x += dt * y

and a particle that leaves the interval stops at its end. For a QUBO with couplings W, J = W and h = 2 * linear + W @ 1.
The product is kept in 16 bits and updated incrementally, so a step reads only the rows of the spins that changed sign.
"""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.jit.simd import WIDTH, add, allocate_aligned, load, store, subtract
from qdsl.solvers.qubo.matrix import Qubo

COUPLING_STRENGTH = 0.5
"""c, times the root mean square of the local fields at a random state."""
INITIAL_AMPLITUDE = 0.1
TIME_STEP = 1.0
_POWER_ITERATIONS = 6
_MAX_GLASS_RADIUS, _MAX_GLASS_BIAS = 2.2, 1.5
"""In units of the root mean square row norm of J. Independent random couplings have a spectral radius of 2."""
_FIELD_RANGE = 12
"""The multiple of that norm which 16 bits hold. A larger field wraps around, which can only spoil that run."""


class IsingModel:
    """J and h, scaled and rounded to 16 bits."""

    def __init__(self, qubo: Qubo) -> None:
        self.size, weights = qubo.size, qubo.dense.weights.reshape(qubo.size, -1)
        biases = 2.0 * qubo.linear[: qubo.size]
        row_norm = math.sqrt(_accumulate_rows(weights, biases) / qubo.size) or 1.0
        bias_norm = float(np.sqrt(np.mean(biases**2)))
        scale = np.iinfo(np.int16).max / (np.abs(biases).max() + _FIELD_RANGE * row_norm)
        self.increments = allocate_aligned(weights.size, np.int16).reshape(weights.shape)
        """2 * J: the change of the fields when a spin goes from -1 to 1."""
        self.initial_fields = np.zeros(qubo.padded_size, np.int16)
        """The fields when every spin is -1."""
        _round_rows(weights, biases, scale, self.increments, self.initial_fields)
        radius = self._estimate_spectral_radius()
        self.strength = COUPLING_STRENGTH / math.hypot(row_norm, bias_norm) / scale
        self.is_glass = radius <= _MAX_GLASS_RADIUS * row_norm * scale and bias_norm <= _MAX_GLASS_BIAS * row_norm
        """Whether J resembles a random matrix, and h does not dominate it. Then bifurcation beats annealing."""
        self.step_cost = self.size * (1.5 + self.size / 600)
        """The estimated nanoseconds of one step."""

    def _estimate_spectral_radius(self) -> float:
        """Return a lower estimate for J, by power iteration."""
        product = np.random.default_rng(0).standard_normal(self.size, np.float32)
        for _ in range(_POWER_ITERATIONS):
            _multiply_rows(self.increments, product / (np.linalg.norm(product) or 1), product)
        return float(np.linalg.norm(product)) / 2


class Bifurcation:
    def __init__(self, model: IsingModel, random: np.random.Generator) -> None:
        self._model, self._bits = model, np.zeros(model.size, np.uint8)
        self._fields = allocate_aligned(len(model.initial_fields), np.int16)
        self._fields[:] = model.initial_fields
        self._particles = random.uniform(-INITIAL_AMPLITUDE, INITIAL_AMPLITUDE, (2, model.size)).astype(np.float32)

    def run_steps(self, progress: Floats) -> None:
        """Run one step at each `progress`."""
        model, (positions, momenta) = self._model, self._particles
        detunings = np.maximum(1 - progress, 0).astype(np.float32)
        constants = np.float32(model.strength), np.float32(TIME_STEP)
        _run_steps(model.increments.ravel(), self._fields, self._bits, positions, momenta, detunings, *constants)

    def get_state(self) -> Array:
        return (self._particles[0] > 0).view(np.uint8)


@kernel(fastmath=True)
def _accumulate_rows(weights: Array, sums: Floats) -> float:
    """Add each row's sum to `sums`, and return the sum of squares of `weights`."""
    squares = 0.0
    for row in range(len(sums)):
        total = 0.0
        for column in range(len(sums)):
            weight = np.float64(weights[row, column])
            total, squares = total + weight, squares + weight * weight
        sums[row] += total
    return squares


@kernel(fastmath=True)
def _round_rows(weights: Array, biases: Floats, scale: float, increments: Array, fields: Array) -> None:
    for row in range(len(biases)):
        total = np.int64(0)
        for column in range(len(biases)):
            weight = np.int32(np.rint(weights[row, column] * scale))
            increments[row, column] = 2 * weight
            total += weight
        fields[row] = np.int64(np.rint(biases[row] * scale)) - total


@kernel(fastmath=True)
def _multiply_rows(matrix: Array, vector: Array, product: Array) -> None:
    for row in range(len(vector)):
        total = np.float32(0)
        for column in range(len(vector)):
            total += np.float32(matrix[row, column]) * vector[column]
        product[row] = total


@kernel
def _run_steps(
    increments: Array,
    fields: Array,
    bits: Array,
    positions: Array,
    momenta: Array,
    detunings: Array,
    strength: np.float32,
    time_step: np.float32,
) -> None:
    for detuning in detunings:
        for spin in range(len(bits)):
            is_set = positions[spin] > 0
            if is_set != bits[spin]:
                bits[spin] = is_set
                for block in range(0, len(fields), WIDTH):
                    old, row = load(fields, block), load(increments, spin * len(fields) + block)
                    store(fields, block, add(old, row) if is_set else subtract(old, row))
        for spin in range(len(bits)):
            momentum = momenta[spin] - time_step * (detuning * positions[spin] + strength * np.float32(fields[spin]))
            position = positions[spin] + time_step * momentum
            momenta[spin] = momentum if abs(position) <= np.float32(1) else np.float32(0)
            positions[spin] = min(max(position, np.float32(-1)), np.float32(1))

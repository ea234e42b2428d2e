"""`qdsl.solvers.qubo.bifurcation` for many replicas, with one half-precision matrix product for each step."""

import math

import numpy as np
from numpy import float32, uint16, uint32

from qdsl._utils.arrays import Floats
from qdsl.solvers.cuda.compile import Kernel, Pointer, cuda
from qdsl.solvers.cuda.dense import DenseModel
from qdsl.solvers.cuda.device import DeviceArray
from qdsl.solvers.cuda.rng import derive_key
from qdsl.solvers.qubo.bifurcation import COUPLING_STRENGTH, INITIAL_AMPLITUDE, TIME_STEP

_REPLICA_COUNT = 512
_LAUNCH_COST, _PRODUCT_COST = 20_000, 4e-6  # estimated nanoseconds: of a step's launches, and of one multiply-add
_HALF_ONE, _HALF_MINUS_ONE = uint16(0x3C00), uint16(0xBC00)


class IsingModel:
    """`c * J` and `c * h` on the device."""

    def __init__(self, model: DenseModel) -> None:
        weights, self.device, self.size = model.float_weights, model.device, model.size
        biases = 2 * model.linear + weights.sum(axis=1)
        mean_square = float((weights * weights).sum() + (biases * biases).sum()) / model.size
        strength = COUPLING_STRENGTH / math.sqrt(mean_square or 1.0)
        self.couplings, self.biases = (strength * weights).astype(np.float16), (strength * biases).astype(float32)
        self.replica_count = _REPLICA_COUNT
        self.step_cost = max(_LAUNCH_COST, _PRODUCT_COST * weights.size * self.replica_count)
        """The estimated nanoseconds of one step."""


class Bifurcation:
    def __init__(self, model: IsingModel, random: np.random.Generator) -> None:
        self._model, xp, shape = model, model.device.xp, (model.replica_count, len(model.biases))
        self._positions, self._momenta = xp.zeros(shape, float32), xp.empty(shape, float32)
        self._signs, self._products = xp.zeros(shape, np.float16), xp.empty(shape, np.float16)
        seed = random.integers(2**32, dtype=uint32)
        model.device.launch_elementwise(_DRAW_MOMENTA, self._momenta.size, self._momenta, seed)

    def run_steps(self, progress: Floats) -> None:
        """Run one step at each `progress`, and wait for the device."""
        model, device = self._model, self._model.device
        count, length, time_step = self._signs.size, np.uint32(len(model.biases)), float32(TIME_STEP)
        arrays = self._positions, self._momenta, self._signs.view(uint16), self._products.view(uint16), model.biases
        for detuning in np.maximum(1 - progress, 0).astype(float32):
            device.xp.dot(self._signs, model.couplings, out=self._products)
            device.launch_elementwise(_ADVANCE, count, *arrays, length, detuning, time_step)
        device.synchronize()

    def get_states(self) -> DeviceArray:
        return self._positions[:, : self._model.size] > 0


def _draw_momenta(count: int, momenta: Pointer, seed: uint32) -> None:
    for index in range(cuda.grid(1), count, cuda.gridsize(1)):
        momenta[index] = float32(INITIAL_AMPLITUDE) * (float32(derive_key(seed, index)) * float32(2**-31) - float32(1))


def _advance_particles(
    count: int,
    positions: Pointer,
    momenta: Pointer,
    signs: Pointer,
    products: Pointer,
    biases: Pointer,
    row_length: uint32,
    detuning: float32,
    time_step: float32,
) -> None:
    """Apply one symplectic Euler step. `signs` and `products` hold the bit patterns of half-precision numbers."""
    index = uint32(cuda.grid(1))
    while index < count:
        half = uint32(products[index])
        # Move the sign, exponent and fraction to their single-precision positions, then correct the exponent's bias.
        product = uint32((half & 0x8000) << 16 | (half & 0x7FFF) << 13).view(float32) * float32(2.0**112)
        position = positions[index]
        momentum = momenta[index] - time_step * (detuning * position + product + biases[index % row_length])
        position += time_step * momentum
        if abs(position) > float32(1):
            position, momentum = float32(1) if position > 0 else float32(-1), float32(0)
        positions[index], momenta[index] = position, momentum
        signs[index] = _HALF_ONE if position > 0 else _HALF_MINUS_ONE
        index = uint32(index + cuda.gridsize(1))


_DRAW_MOMENTA, _ADVANCE = Kernel(_draw_momenta), Kernel(_advance_particles)

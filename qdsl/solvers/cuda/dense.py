"""Simulated annealing of a dense QUBO: each block holds one replica's local fields, and tests all its flips at once."""

import numba
import numpy as np
from numpy import float32, int32, uint32

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.cuda.compile import Kernel, Pointer, cuda
from qdsl.solvers.cuda.device import Device, DeviceArray
from qdsl.solvers.cuda.rng import derive_key, draw_threshold
from qdsl.solvers.qubo.matrix import Qubo

_FIELD_LIMIT = 2**29 - 1
_MAX_TEMPERATURE = 1e30
_VARIABLES_PER_THREAD = 4
_REPLICAS_PER_MULTIPROCESSOR = 4
_FLIP_COST, _FLIP_COST_PER_VARIABLE = 400, 0.4  # estimated nanoseconds
_ACCEPTANCE_RATE = 0.1
_SELECTION_COUNT = 3
"""The selected flip rotates through three words, so that one barrier for each flip separates writes from reads."""


class DenseModel:
    """A QUBO on the device, as a symmetric matrix of integers that is padded with zeros to `qubo.padded_size`."""

    def __init__(self, device: Device, qubo: Qubo) -> None:
        xp, self.device, self.size = device.xp, device, qubo.size
        self.scale = qubo.get_integer_scale(_FIELD_LIMIT, qubo.size)
        self.linear, self.float_weights = xp.zeros(qubo.padded_size), xp.zeros((qubo.padded_size, qubo.padded_size))
        self.linear[: qubo.size] = device.upload(np.rint(qubo.linear[: qubo.size] * self.scale))
        self.float_weights[: qubo.size] = xp.rint(device.upload(qubo.dense.weights.reshape(qubo.size, -1)) * self.scale)
        self.weights = self.float_weights.astype(int32)
        self.replica_count = _REPLICAS_PER_MULTIPROCESSOR * device.multiprocessor_count
        """How many replicas fill the device."""
        self.sweep_cost = (1 + _ACCEPTANCE_RATE * qubo.size) * (_FLIP_COST + _FLIP_COST_PER_VARIABLE * qubo.size)
        """The estimated nanoseconds of one sweep of that many."""

    @staticmethod
    def count_shared_bytes(size: int) -> int:
        """Return the shared memory that one replica of `size` variables needs."""
        return 4 * (2 * size + _SELECTION_COUNT)

    def create_annealer(self, random: np.random.Generator, states: Array | None = None) -> DenseAnnealer:
        """Start from the rows of `states`, or from `replica_count` random states."""
        if states is None:
            states = random.integers(2, size=(self.replica_count, self.size), dtype=bool)
        return DenseAnnealer(self, self.device.upload(states), random)


class DenseAnnealer:
    def __init__(self, model: DenseModel, states: DeviceArray, random: np.random.Generator) -> None:
        self._model, self._seed, self._sweep_count = model, random.integers(2**32, dtype=uint32), 0
        bits, size = states.astype(float), model.size
        fields = (bits @ model.float_weights[:size] + model.linear)[:, :size]  # exact: the sums are below 2^53
        self._cells = (2 * fields + bits).astype(int32, order="C")
        """For each replica and variable, twice the local field plus the bit."""

    def run_sweeps(self, temperatures: Floats) -> None:
        """Sweep each replica once at each of `temperatures`, and wait for the device."""
        model, device = self._model, self._model.device
        scaled = device.upload(np.minimum(temperatures * model.scale, _MAX_TEMPERATURE).astype(float32))
        block_size = min(32 * -(-model.size // (32 * _VARIABLES_PER_THREAD)), device.max_block_size)
        matrix, counter = (model.size, model.weights, len(model.weights)), (self._seed, self._sweep_count)
        arguments = self._cells, *matrix, scaled, *counter, len(temperatures)
        shared_bytes = model.count_shared_bytes(model.size)
        device.launch(_SWEEP, len(self._cells), block_size, *arguments, shared_bytes=shared_bytes)
        self._sweep_count += len(temperatures)
        device.synchronize()

    def compute_energies(self) -> Floats:
        """Return the energy of each replica under the rounded coefficients."""
        model, cells = self._model, self._cells
        doubled = ((cells & 1) * ((cells >> 1) + model.linear[: model.size])).sum(axis=1)
        return model.device.download(doubled) / (2 * model.scale)

    def get_states(self, replicas: Ints) -> Array:
        device = self._model.device
        return device.download(self._cells[device.upload(replicas)]).astype(np.uint8) & 1


def _sweep_replicas(
    cells: Pointer,
    size: int,
    weights: Pointer,
    row_length: int,
    temperatures: Pointer,
    seed: uint32,
    first_sweep: int,
    sweep_count: int,
) -> None:
    """Run sequential Metropolis sweeps: repeatedly apply the first accepted flip after the previous one."""
    shared = cuda.shared.array(0, numba.int32)  # the cells, the thresholds, then the selections
    thread, stride, replica = cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x
    no_flip, selections, phase = 2 * size, 2 * size, 0
    for variable in range(thread, size, stride):
        shared[variable] = cells[replica * size + variable]
    shared[selections] = no_flip
    cuda.syncthreads()
    for sweep in range(sweep_count):
        key = derive_key(derive_key(seed, first_sweep + sweep), replica)
        for variable in range(thread, size, stride):
            shared[size + variable] = draw_threshold(derive_key(key, variable), temperatures[sweep], float32(2**30))
        flipped, factor = -1, 0
        while True:
            candidate, row, index = no_flip, max(flipped, 0) * row_length, uint32(thread)
            while index < size:
                cell = int32(shared[index] + factor * weights[row + index]) ^ int32(index == flipped)
                shared[index] = cell
                delta = -(cell >> 1) if cell & 1 else cell >> 1
                if (index > flipped) & (delta <= shared[uint32(size + index)]):
                    candidate = min(candidate, 2 * int(index) + int(cell & 1))
                index = uint32(index + stride)
            if candidate < no_flip:
                cuda.atomic.min(shared, selections + phase, int32(candidate))
            next_phase = phase + 1 if phase + 1 < _SELECTION_COUNT else 0
            if thread == 0:
                shared[selections + next_phase] = no_flip
            cuda.syncthreads()
            selection, phase = shared[selections + phase], next_phase
            if selection == no_flip:
                break
            flipped, factor = selection >> 1, 2 - 4 * (selection & 1)
    for variable in range(thread, size, stride):
        cells[replica * size + variable] = shared[variable]


_SWEEP = Kernel(_sweep_replicas)

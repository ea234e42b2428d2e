"""Colour-parallel simulated annealing of many replicas of a sparse QUBO."""

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.cuda.colouring import SLICE_HEIGHT, ColouredQubo
from qdsl.solvers.cuda.device import Device
from qdsl.solvers.cuda.sparse_kernels import TABLE_SIZE, WORD_BITS, build_kernels
from qdsl.solvers.qubo.matrix import Qubo

_SLOT_COUNT = 4
"""More slots raise the updates per second, and fewer shorten a sweep."""
_GROUPS_PER_MULTIPROCESSOR = 1
_MAX_SHARED_MEMORY_ENTRIES = 400_000
"""Above this, one multiprocessor takes longer over a sweep than all of them do with a grid-wide barrier."""
_MAX_LAUNCH_SWEEPS = 1024
_ENERGY_THREADS_PER_MULTIPROCESSOR = 2048
_MAX_TEMPERATURE = 1e30
# Estimated nanoseconds: of one colour's barrier, and of one entry of one group.
_SHARED_MEMORY_COSTS, _GLOBAL_MEMORY_COSTS = (400, 0.1), (3000, 0.005)


class SparseModel:
    """A coloured QUBO on the device."""

    def __init__(self, device: Device, qubo: Qubo, resolution: float) -> None:
        layout = ColouredQubo.from_qubo(qubo, resolution)
        self.device, self.size, self.order, self.scale = device, qubo.size, layout.order, layout.scale
        self.colour_starts, self.rows, self.entries = map(
            device.upload, (layout.colour_starts, layout.rows, layout.entries)
        )
        self.kernels = build_kernels(layout.lane_bits, _SLOT_COUNT, TABLE_SIZE)
        self.shifts = np.add.outer(range(0, WORD_BITS, layout.lane_bits), range(_SLOT_COUNT)).ravel().astype(np.uint32)
        """The bit position of each replica of a group."""
        class_sizes, entry_count = np.diff(layout.colour_starts), len(layout.entries) + 4 * self.size
        self.colour_count = len(class_sizes)
        self.uses_shared_memory = 4 * self.size <= device.max_shared_bytes and entry_count <= _MAX_SHARED_MEMORY_ENTRIES
        if self.uses_shared_memory:
            self.block_size = min(-(-int(class_sizes.max()) // SLICE_HEIGHT) * SLICE_HEIGHT, device.max_block_size)
            group_count = _GROUPS_PER_MULTIPROCESSOR * device.multiprocessor_count
            colour_cost, entry_cost = _SHARED_MEMORY_COSTS
        else:
            self.block_size = device.max_block_size
            group_count = max(1, self.block_size * device.multiprocessor_count // int(class_sizes.max()))
            colour_cost, entry_cost = _GLOBAL_MEMORY_COSTS
            entry_cost *= group_count
        self.replica_count = group_count * len(self.shifts)
        """How many replicas fill the device."""
        self.sweep_cost = colour_cost * self.colour_count + entry_cost * entry_count
        """The estimated nanoseconds of one sweep of that many."""

    def create_annealer(self, random: np.random.Generator, states: Array | None = None) -> SparseAnnealer:
        """Start from the rows of `states`, or from `replica_count` random states."""
        width = len(self.shifts)
        if states is None:
            words = random.integers(2**WORD_BITS, size=(self.replica_count // width, self.size), dtype=np.uint32)
        else:
            words = np.zeros((-(-len(states) // width), self.size), np.uint32)
            for replica, shift in enumerate(self.shifts):
                bits = states[replica::width, self.order]
                words[: len(bits)] |= bits.astype(np.uint32) << shift
        return SparseAnnealer(self, words, random.integers(2**32, dtype=np.uint32))


class SparseAnnealer:
    def __init__(self, model: SparseModel, words: Array, seed: np.uint32) -> None:
        self._model, self._words, self._seed, self._sweep_count = model, model.device.upload(words), seed, 0

    def run_sweeps(self, temperatures: Floats) -> None:
        """Sweep each replica once at each of `temperatures`, and wait for the device."""
        scaled = np.minimum(temperatures * self._model.scale, _MAX_TEMPERATURE).astype(np.float32)
        for start in range(0, len(scaled), _MAX_LAUNCH_SWEEPS):
            self._launch_sweeps(scaled[start : start + _MAX_LAUNCH_SWEEPS])
        self._model.device.synchronize()

    def compute_energies(self) -> Floats:
        """Return the energy of each replica under the rounded coefficients."""
        model, device, group_count = self._model, self._model.device, len(self._words)
        thread_count = _ENERGY_THREADS_PER_MULTIPROCESSOR * device.multiprocessor_count
        part_count = min(max(thread_count // (group_count * len(model.shifts)), 1), model.size)
        sums = device.xp.empty((group_count, part_count, len(model.shifts)), np.int64)
        arguments = sums, self._words, model.size, part_count, model.rows, model.entries
        device.launch_elementwise(model.kernels.sum_energies, sums.size, *arguments)
        return device.download(sums.sum(axis=1)).ravel() / (2 * model.scale)

    def resample_replicas(self, pressure: float, random: np.random.Generator) -> None:
        """Resample systematically. One standard deviation lower gives `exp(pressure)` times as many copies."""
        energies = self.compute_energies()
        if deviation := energies.std():
            cumulative = np.exp((energies.min() - energies) * (pressure / deviation)).cumsum()
            points = (np.arange(len(energies)) + random.random()) * (cumulative[-1] / len(energies))
            self.copy_replicas(np.searchsorted(cumulative[:-1], points))

    def copy_replicas(self, parents: Ints) -> None:
        """Replace each replica r by replica `parents[r]`."""
        model, device, source = self._model, self._model.device, self._words
        self._words = device.xp.empty_like(source)
        arguments = self._words, source, model.size, device.upload(parents)
        device.launch_elementwise(model.kernels.copy_replicas, source.size, *arguments)

    def get_states(self, replicas: Ints) -> Array:
        model, device = self._model, self._model.device
        groups, group_indices = np.unique(replicas // len(model.shifts), return_inverse=True)
        words = np.empty((len(groups), model.size), np.uint32)
        words[:, model.order] = device.download(self._words[device.upload(groups)])
        return (words[group_indices] >> model.shifts[replicas % len(model.shifts), None]).astype(np.uint8) & 1

    def _launch_sweeps(self, temperatures: Array) -> None:
        model, device, kernels = self._model, self._model.device, self._model.kernels
        table, counter = device.xp.empty((len(temperatures), TABLE_SIZE), np.uint32), (self._seed, self._sweep_count)
        device.launch_elementwise(kernels.draw_thresholds, table.size, table, device.upload(temperatures), *counter)
        graph = model.size, model.colour_starts, model.colour_count, model.rows, model.entries
        arguments, group_count = (self._words, *graph, table, *counter, len(temperatures)), len(self._words)
        if model.uses_shared_memory:
            kernel, shared_bytes = kernels.sweep_in_shared_memory, 4 * model.size
            device.launch(kernel, group_count, model.block_size, *arguments, shared_bytes=shared_bytes)
        else:
            kernel, arrival_count = kernels.sweep_in_global_memory, device.xp.zeros(1, np.int64)
            device.launch(kernel, device.multiprocessor_count, model.block_size, *arguments, group_count, arrival_count)
        self._sweep_count += len(temperatures)

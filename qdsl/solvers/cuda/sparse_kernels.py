"""Kernels that update all the variables of one colour at once, in several replicas for each 32-bit word.

A *group* of replicas has one word for each variable. A word is divided into lanes of `lane_bits` bits, and bit k of
each lane belongs to *slot* k. Masking one slot leaves 0 or 1 in every lane, so one multiply-add accumulates a coupling
into the local fields of all that slot's replicas. A field is biased by half of its lane's range and never leaves that
range, so the carries between lanes cancel.
"""

import functools
from typing import NamedTuple

import numba
from numpy import float32, int32, int64, uint32

from qdsl.solvers.cuda.colouring import CHUNK_SIZE, SLICE_HEIGHT, get_index_bits
from qdsl.solvers.cuda.compile import Kernel, Pointer, cuda, device_function, view_array
from qdsl.solvers.cuda.rng import derive_key, draw_threshold

TABLE_SIZE = 1024
"""The words of random thresholds that are drawn for each sweep. Every variable reads them at a random offset."""
WORD_BITS = 32


class SparseKernels(NamedTuple):
    draw_thresholds: Kernel
    sweep_in_shared_memory: Kernel
    sweep_in_global_memory: Kernel
    sum_energies: Kernel
    copy_replicas: Kernel


@device_function
def _synchronize_grid(arrivals: Pointer, expected_count: int) -> None:
    """Wait until `arrivals[0]`, to which each block adds 1, reaches `expected_count`."""
    cuda.syncthreads()
    if cuda.threadIdx.x == 0:
        cuda.threadfence()
        cuda.atomic.add(arrivals, 0, 1)
        while cuda.atomic.add(arrivals, 0, 0) < expected_count:
            pass
        cuda.threadfence()
    cuda.syncthreads()


@functools.cache
def build_kernels(lane_bits: int, slot_count: int, table_size: int = TABLE_SIZE) -> SparseKernels:
    """Return the kernels for words that hold `slot_count` replicas in each lane of `lane_bits` bits."""
    lane_count, index_bits = WORD_BITS // lane_bits, get_index_bits(lane_bits)
    replica_count, index_mask, lane_mask = lane_count * slot_count, 2**index_bits - 1, uint32(2**lane_bits - 1)
    low_bits = uint32(sum(1 << lane * lane_bits for lane in range(lane_count)))
    bias = uint32(2 ** (lane_bits - 1))
    high_bits, max_threshold = low_bits * bias, float32(min(int(bias) - 1, 2**30))

    def draw_thresholds(count: int, table: Pointer, temperatures: Pointer, seed: uint32, first_sweep: int) -> None:
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            sweep, word = index // table_size, uint32(0)
            key = derive_key(derive_key(seed, first_sweep + sweep), index % table_size)
            for lane in range(lane_count):
                threshold = uint32(draw_threshold(derive_key(key, lane), temperatures[sweep], max_threshold))
                word = uint32(word | uint32(threshold + bias) << uint32(lane * lane_bits))
            table[index] = word

    @device_function
    def update_variable(
        words: Pointer,
        base: int,
        variable: int,
        rows: Pointer,
        entries: Pointer,
        table: Pointer,
        sweep: int,
        key: uint32,
    ) -> None:
        """Apply one Metropolis test to `words[base + variable]` in each of its replicas."""
        fields, thresholds = cuda.local.array(slot_count, uint32), cuda.local.array(slot_count, uint32)
        position, end, linear = rows[3 * variable], rows[3 * variable + 1], uint32(rows[3 * variable + 2])
        offset = uint32(derive_key(key, variable >> 5) + uint32(variable))
        for slot in range(slot_count):
            fields[slot] = uint32(uint32(linear + bias) * low_bits)
            thresholds[slot] = table[sweep * table_size + (uint32(offset + uint32(37 * slot)) & (table_size - 1))]
        while position < end:
            for step in range(CHUNK_SIZE):
                entry = entries[position + step * SLICE_HEIGHT]
                neighbour, weight = words[uint32(base + (entry & index_mask))], uint32(entry >> index_bits)
                for slot in range(slot_count):
                    fields[slot] = uint32(fields[slot] + weight * uint32((neighbour >> uint32(slot)) & low_bits))
            position = int32(position + CHUNK_SIZE * SLICE_HEIGHT)
        old, new = words[uint32(base + variable)], uint32(0)
        for slot in range(slot_count):
            # A clear bit is set if field <= threshold. A set bit stays set if field <= -threshold - 1, its complement.
            limit = uint32(thresholds[slot] ^ uint32((old >> uint32(slot)) & low_bits) * lane_mask)
            field = fields[slot]
            difference = uint32((limit | high_bits) - (field & ~high_bits))
            is_set = uint32(((limit & ~field) | (~(limit ^ field) & difference)) & high_bits)
            new = uint32(new | is_set >> uint32(lane_bits - 1 - slot))
        words[uint32(base + variable)] = new

    def sweep_in_shared_memory(
        words: Pointer,
        size: int,
        colour_starts: Pointer,
        colour_count: int,
        rows: Pointer,
        entries: Pointer,
        table: Pointer,
        seed: uint32,
        first_sweep: int,
        sweep_count: int,
    ) -> None:
        """Sweep one group in each block."""
        shared = cuda.shared.array(0, numba.uint32)
        thread, stride, group = cuda.threadIdx.x, cuda.blockDim.x, cuda.blockIdx.x
        for index in range(thread, size, stride):
            shared[index] = words[group * size + index]
        cuda.syncthreads()
        for sweep in range(sweep_count):
            key = derive_key(derive_key(seed, first_sweep + sweep), table_size + group)
            for colour in range(colour_count):
                variable, end = int32(colour_starts[colour] + thread), colour_starts[colour + 1]
                while variable < end:
                    update_variable(shared, 0, variable, rows, entries, table, sweep, key)
                    variable = int32(variable + stride)
                cuda.syncthreads()
        for index in range(thread, size, stride):
            words[group * size + index] = shared[index]

    def sweep_in_global_memory(
        words: Pointer,
        size: int,
        colour_starts: Pointer,
        colour_count: int,
        rows: Pointer,
        entries: Pointer,
        table: Pointer,
        seed: uint32,
        first_sweep: int,
        sweep_count: int,
        group_count: int,
        arrival_count: Pointer,
    ) -> None:
        """Sweep all the groups with all the blocks. `arrival_count[0]` must be 0."""
        arrivals, expected_count = view_array(arrival_count, 1), 0
        # Consecutive warps go to different blocks, so that a small colour class still uses every multiprocessor.
        warp_size = min(cuda.blockDim.x, 32)
        warp = cuda.threadIdx.x // warp_size * cuda.gridDim.x + cuda.blockIdx.x
        thread = warp * warp_size + cuda.threadIdx.x % warp_size
        for sweep in range(sweep_count):
            sweep_key = derive_key(seed, first_sweep + sweep)
            for colour in range(colour_count):
                start = colour_starts[colour]
                count, index = uint32(colour_starts[colour + 1] - start), uint32(thread)
                while index < count * group_count:
                    group = uint32(index // count)
                    variable, key = int32(start + index - group * count), derive_key(sweep_key, table_size + group)
                    update_variable(words, int64(group) * size, variable, rows, entries, table, sweep, key)
                    index = uint32(index + cuda.gridsize(1))
                expected_count += cuda.gridDim.x
                _synchronize_grid(arrivals, expected_count)

    def sum_energies(
        count: int, sums: Pointer, words: Pointer, size: int, part_count: int, rows: Pointer, entries: Pointer
    ) -> None:
        """Write twice the energy of every `part_count`-th variable to `sums[group, part, replica]`."""
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            replica, part = index % replica_count, index // replica_count % part_count
            base = index // replica_count // part_count * size
            shift, total = uint32(replica // slot_count * lane_bits + replica % slot_count), int64(0)
            for variable in range(part, size, part_count):
                field = int64(rows[3 * variable + 2]) * 2
                for position in range(rows[3 * variable], rows[3 * variable + 1], SLICE_HEIGHT):
                    entry = entries[position]
                    field += int64(entry >> index_bits) * int64(words[base + (entry & index_mask)] >> shift & 1)
                total += field * int64(words[base + variable] >> shift & 1)
            sums[index] = total

    def copy_replicas(count: int, target: Pointer, source: Pointer, size: int, parents: Pointer) -> None:
        """Set replica r of `target` to replica `parents[r]` of `source`."""
        for index in range(cuda.grid(1), count, cuda.gridsize(1)):
            group, variable, word = index // size, index % size, uint32(0)
            for replica in range(replica_count):
                parent = uint32(parents[group * replica_count + replica])
                shift = uint32(parent % replica_count // slot_count * lane_bits + parent % slot_count)
                bit = uint32(source[parent // replica_count * size + variable] >> shift & 1)
                word = uint32(word | bit << uint32(replica // slot_count * lane_bits + replica % slot_count))
            target[index] = word

    constants = lane_bits, slot_count, table_size
    return SparseKernels(
        Kernel(draw_thresholds, constants),
        Kernel(sweep_in_shared_memory, constants),
        Kernel(sweep_in_global_memory, constants, is_cooperative=True),
        Kernel(sum_energies, constants),
        Kernel(copy_replicas, constants),
    )

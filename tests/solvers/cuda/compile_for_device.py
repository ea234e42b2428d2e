"""Compiles every kernel for each compute capability on the command line, and prints one line for each cubin.

It is a script because Numba's simulator, which the other tests enable, replaces the compiler for a whole process.
"""

import sys

import numpy as np

from qdsl.solvers.cuda.bifurcation import Bifurcation, IsingModel
from qdsl.solvers.cuda.compile import compile_kernel, get_signature
from qdsl.solvers.cuda.dense import DenseModel
from qdsl.solvers.cuda.device import Device
from qdsl.solvers.cuda.sparse import SparseModel
from qdsl.solvers.qubo.matrix import Qubo


class RecordingDevice(Device):
    """Records the signature of each launch, and runs nothing."""

    def __init__(self):
        self.xp, self.multiprocessor_count, self.max_block_size, self.max_shared_bytes = np, 1, 32, 1024
        self.launches = {}

    def download(self, array):
        return array

    def synchronize(self):
        pass

    def launch(self, kernel, block_count, block_size, *arguments, shared_bytes=0):
        self.launches[kernel] = get_signature(arguments)


def record_launches():
    device, random = RecordingDevice(), np.random.default_rng(0)
    for weight, device.max_shared_bytes in ((1, 1024), (1000, 0), (10**6, 1024)):
        qubo = Qubo(np.ones(2), np.array([[0, 1]]), np.array([weight]), is_wide=True)
        annealer = SparseModel(device, qubo, 0.0).create_annealer(random)
        annealer.run_sweeps(np.ones(1))
    annealer.compute_energies()
    annealer.copy_replicas(np.arange(1))
    dense = DenseModel(device, qubo)
    dense.create_annealer(random).run_sweeps(np.ones(1))
    Bifurcation(IsingModel(dense), random).run_steps(np.ones(1))
    return device.launches


if __name__ == "__main__":
    for kernel, signature in record_launches().items():
        for capability in sys.argv[1:]:
            _, cubin = compile_kernel(kernel, signature, divmod(int(capability), 10))
            print(kernel.function.__name__, capability, cubin[:4].hex())

"""The tests run in Numba's CUDA simulator, or on a real GPU if `NUMBA_ENABLE_CUDASIM` is 0."""

import os
import sys
import warnings

import numpy as np
import pytest

from qdsl.solvers.cuda.device import Device, open_device

IS_SIMULATED = os.environ.get("NUMBA_ENABLE_CUDASIM") == "1"


class SimulatedDevice(Device):
    """Holds NumPy arrays, and runs each CUDA thread as a Python thread. Blocks run one after another."""

    def __init__(self):
        self.xp, self.name, self.error_types = np, "simulator", ()
        self.multiprocessor_count, self.max_block_size, self.max_shared_bytes = 1, 2, 1024

    def upload(self, array):
        return np.array(array, order="C")

    def download(self, array):
        return array.copy()

    def synchronize(self):
        pass

    def launch(self, kernel, block_count, block_size, *arguments, shared_bytes=0):
        from numba import cuda

        assert shared_bytes <= self.max_shared_bytes
        assert all(argument.flags.c_contiguous for argument in arguments if np.ndim(argument))
        pointers = [argument.reshape(-1) if np.ndim(argument) else argument for argument in arguments]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "overflow encountered in scalar")  # the kernels rely on wrapping
            cuda.jit(kernel.function)[block_count, block_size, 0, shared_bytes](*pointers)

    def launch_elementwise(self, kernel, count, *arguments):
        self.launch(kernel, 2, 1, count, *arguments)


@pytest.fixture
def device(monkeypatch):
    if not IS_SIMULATED:
        yield open_device()
        return
    simulated = SimulatedDevice()
    monkeypatch.setattr("qdsl.backends.cuda.open_device", lambda: simulated)
    monkeypatch.setattr("qdsl.solvers.cuda.sparse.TABLE_SIZE", 16)
    monkeypatch.setattr("qdsl.solvers.cuda.bifurcation._REPLICA_COUNT", 2)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # the simulator busy-waits at each barrier
    yield simulated
    sys.setswitchinterval(interval)

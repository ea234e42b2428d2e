"""The GPU: its memory, its kernel launches and its errors."""

import functools
import importlib
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qdsl._utils.arrays import Array
from qdsl.errors import BackendError
from qdsl.search.clock import COMPILING

if TYPE_CHECKING:
    from qdsl.solvers.cuda.compile import Kernel, Signature

type DeviceArray = Any

_MIN_CAPABILITY = (7, 5)
_CPU_HINT = "`--backend anneal` runs on the CPU"
_STATIC_SHARED_BYTES = 64
_ELEMENTWISE_BLOCK_SIZE = 256


class Device:
    """The current CUDA device. `xp` is the array library whose arrays it holds."""

    def __init__(self, cupy: Any) -> None:
        from qdsl.solvers.cuda.compile import MAX_BLOCK_SIZE, get_signature

        properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
        self.xp, self.name = cupy, properties["name"].decode()
        self.capability = properties["major"], properties["minor"]
        self.multiprocessor_count: int = properties["multiProcessorCount"]
        self.max_shared_bytes: int = properties["sharedMemPerBlockOptin"] - _STATIC_SHARED_BYTES
        self.max_block_size = MAX_BLOCK_SIZE
        cuda = cupy.cuda
        self.error_types = cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cuda.cublas.CUBLASError
        self._get_signature = get_signature
        self._functions: dict[tuple[Kernel, Signature], Any] = {}

    def upload(self, array: Array) -> DeviceArray:
        return self.xp.asarray(array, order="C")

    def download(self, array: DeviceArray) -> Array:
        return array.get()

    def synchronize(self) -> None:
        self.xp.cuda.get_current_stream().synchronize()

    def launch(self, kernel: Kernel, block_count: int, block_size: int, *arguments: Any, shared_bytes: int = 0) -> None:
        """Enqueue `kernel`, compiling it on first use. Arrays among `arguments` must be contiguous."""
        key = kernel, self._get_signature(arguments)
        if key not in self._functions:
            self._functions[key] = self._load_function(*key)
        self._functions[key]((block_count,), (block_size,), arguments, shared_mem=shared_bytes)

    def launch_elementwise(self, kernel: Kernel, count: int, *arguments: Any) -> None:
        """Enqueue `kernel(count, *arguments)`, which loops over `range(cuda.grid(1), count, cuda.gridsize(1))`."""
        self.launch(kernel, -(-count // _ELEMENTWISE_BLOCK_SIZE), _ELEMENTWISE_BLOCK_SIZE, count, *arguments)

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise `BackendError` in place of CUDA's errors."""
        try:
            yield
        except MemoryError as error:
            raise BackendError(f"too little free memory to run on {self.name}: {error}", hint=_CPU_HINT) from None
        except self.error_types as error:
            raise BackendError(f"the GPU ({self.name}) failed: {error}", hint=_CPU_HINT) from error

    def _load_function(self, kernel: Kernel, signature: Signature) -> Any:
        from qdsl.solvers.cuda.compile import compile_kernel

        COMPILING.start()
        try:
            name, cubin = compile_kernel(kernel, signature, self.capability)
        finally:
            COMPILING.stop()
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "kernel.cubin")
            path.write_bytes(cubin)
            module = self.xp.RawModule(path=str(path), enable_cooperative_groups=kernel.is_cooperative)
            function = module.get_function(name)
            function.max_dynamic_shared_size_bytes = self.max_shared_bytes
        return function


@functools.cache
def open_device() -> Device:
    """Return the GPU, or raise `BackendError` with the reason that there is none."""
    try:
        cupy = importlib.import_module("cupy")
        importlib.import_module("numba_cuda")
    except ImportError as error:
        raise BackendError(
            f"backend `cuda` needs an NVIDIA GPU and qdsl's `cuda` extra, but `{error.name}` cannot be imported",
            hint=f'in qdsl\'s source directory, run: pip install ".[cuda]"; {_CPU_HINT}',
        ) from error
    try:
        cupy.cuda.runtime.free(0)  # creates the context
    except RuntimeError as error:
        raise BackendError(
            f"backend `cuda` found no usable NVIDIA GPU with a driver for CUDA 13 ({error})", hint=_CPU_HINT
        ) from None
    device = Device(cupy)
    if device.capability < _MIN_CAPABILITY:
        required, actual = ("{}.{}".format(*capability) for capability in (_MIN_CAPABILITY, device.capability))
        raise BackendError(
            f"backend `cuda` needs compute capability {required}, but {device.name} has {actual}", hint=_CPU_HINT
        )
    return device

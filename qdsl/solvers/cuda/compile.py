"""Compiles a Python function to a CUDA binary, which needs no device, and stores it in the user's cache directory.

A kernel receives each array as a bare pointer to its first element, so it has no shapes and no negative indices.
"""

import functools
import importlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numba
import numpy as np

from qdsl._utils import cache

# numba-cuda 0.30 registers `np.row_stack`, which NumPy 2.5 removed.
with patch.object(np, "row_stack", np.vstack, create=True):
    cuda: Any = importlib.import_module("numba.cuda")
    if not cuda.config.ENABLE_CUDASIM:
        importlib.import_module("numba.cuda.np.arrayobj")

MAX_BLOCK_SIZE = 1024
_MAX_REGISTERS = 2**16 // MAX_BLOCK_SIZE

type Pointer = Any
type Signature = Sequence[tuple[np.dtype, bool]]
"""The dtype of each argument, and whether it is an array."""

device_function = cuda.jit(device=True, fastmath=True)
# Atomic operations need an array. The simulator is passed arrays, not pointers.
view_array = (
    (lambda array, length: array)
    if cuda.config.ENABLE_CUDASIM
    else importlib.import_module("numba.cuda.np.numpy_support").carray
)


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Callable[..., None]
    constants: tuple[int, ...] = ()
    """The values in the closure of `function`, which distinguish it in the cache."""
    is_cooperative: bool = False
    """Whether its blocks wait for each other, and so must all be resident at once."""


def get_signature(arguments: Sequence[Any]) -> Signature:
    """Return the signature for `arguments`, which are arrays, NumPy scalars or Python integers."""
    return tuple((np.dtype(int), False) if type(a) is int else (a.dtype, a.ndim > 0) for a in arguments)


def compile_kernel(kernel: Kernel, signature: Signature, capability: tuple[int, int]) -> tuple[str, bytes]:
    """Return the entry point and the cubin of `kernel`, for devices of compute capability `capability`."""
    key = repr((kernel.function.__qualname__, kernel.constants, signature, capability)).encode() + _read_sources()
    payload = cache.load_entry("kernels", key)
    if payload is None:
        from cuda.core import Program, ProgramOptions

        types: list[Any] = [numba.from_dtype(dtype) for dtype, _ in signature]
        types = [numba.types.CPointer(t) if is_array else t for t, (_, is_array) in zip(types, signature, strict=True)]
        # Numba compiles a device function for the current GPU, whatever `cc` is.
        with patch("numba.cuda.dispatcher.get_current_device", lambda: SimpleNamespace(compute_capability=capability)):
            ptx, _ = cuda.compile_ptx(kernel.function, tuple(types), fastmath=True, cc=capability)
        # A driver rejects PTX that is newer than itself, but loads any cubin of its major version.
        options = ProgramOptions(arch="sm_{}{}".format(*capability), max_register_count=_MAX_REGISTERS)
        cubin = Program(ptx, "ptx", options).compile("cubin").code
        payload = re.findall(r"\.entry (\w+)", ptx)[0].encode() + b"\n" + bytes(cubin)
        cache.save_entry("kernels", key, payload)
    name, _, cubin = payload.partition(b"\n")
    return name.decode(), cubin


@functools.cache
def _read_sources() -> bytes:
    """Return the compiler's version and this package's source, on which every binary depends."""
    paths = sorted(Path(__file__).parent.glob("*.py"))
    return b"".join([importlib.import_module("numba_cuda").__version__.encode(), *map(Path.read_bytes, paths)])

"""Decorators for Numba code, which is compiled on its first call and stored in the user's cache directory."""

import functools
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, compiler, event, serialize
from numba.core.runtime import rtsys

from qdsl._utils import cache
from qdsl.search.clock import COMPILING
from qdsl.solvers.jit.fingerprint import compute_fingerprint
from qdsl.solvers.jit.helper_pipeline import HelperCompiler

_jit: Any = functools.partial(numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True)

_listeners: list[Callable[[str], None]] = []


def kernel(function: Callable[..., Any] | None = None, *, allocates: bool = False, fastmath: bool = False) -> Any:
    """Compile a module-level `function` that Python calls. It releases the GIL.

    Unless `allocates` is true, it may use only the arrays that it is passed, and does no reference counting.
    """
    if function is None:
        return functools.partial(kernel, allocates=allocates, fastmath=fastmath)
    dispatcher = _jit(_nrt=allocates, fastmath=fastmath)(function)
    dispatcher._cache = _DiskCache(dispatcher, allocates)
    return dispatcher


def helper(function: Callable[..., Any] | None = None, *, inline: bool = True, fastmath: bool = False) -> Any:
    """Compile a `function` that only kernels call. It allocates nothing, and is cached as part of each caller."""
    if function is None:
        return functools.partial(helper, inline=inline, fastmath=fastmath)
    options = {"no_cpython_wrapper": True, "pipeline_class": HelperCompiler}
    return _jit(_nrt=False, forceinline=inline, fastmath=fastmath, **options)(function)


@contextmanager
def announce_compilation(listener: Callable[[str], None]) -> Iterator[None]:
    """Call `listener` once if a kernel is compiled within the block."""
    _listeners.append(listener)
    try:
        yield
    finally:
        with suppress(ValueError):
            _listeners.remove(listener)


class _CompileTimer(event.Listener):
    def on_start(self, event: Any) -> None:
        COMPILING.start()

    def on_end(self, event: Any) -> None:
        COMPILING.stop()


event.register("numba:compile", _CompileTimer())


class _DiskCache(caching.NullCache):
    """One entry for each function and signature, keyed by the fingerprint of the function.

    Numba's own cache watches only the function's file, so it goes stale when a helper elsewhere changes.
    """

    def __init__(self, dispatcher: Any, allocates: bool) -> None:
        self._dispatcher = dispatcher
        self._allocates = allocates

    @functools.cached_property
    def _fingerprint(self) -> bytes:
        return compute_fingerprint(self._dispatcher)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        payload = cache.load_entry("kernels", self._build_key(sig, target_context))
        if payload is None:
            with suppress(IndexError):
                _listeners.pop()("compiling kernels...")
            return None
        # Compiled code needs only the runtime. Numba would also initialise its compiler, which is much slower.
        if self._allocates:
            rtsys.initialize(target_context)
        return compiler.CompileResult._rebuild(target_context, *pickle.loads(payload))

    def save_overload(self, sig: Any, cres: Any) -> None:
        if not cres.library.has_dynamic_globals:  # those are addresses, valid only in this process
            cache.save_entry("kernels", self._build_key(sig, cres.target_context), serialize.dumps(cres._reduce()))

    def _build_key(self, sig: Any, target_context: Any) -> bytes:
        platform = (
            target_context.codegen().magic_tuple(),
            sys.version,
            numba.__version__,
            llvmlite.__version__,
            np.__version__,
            os.environ.get("NUMBA_BOUNDSCHECK"),
        )
        return repr((self._fingerprint, [_describe_type(argument) for argument in sig], platform)).encode()


def _describe_type(numba_type: Any) -> Any:
    """Return a full description of `numba_type`: the name of a named tuple type omits its field names and order."""
    if hasattr(numba_type, "instance_class") and hasattr(numba_type, "fields"):
        return str(numba_type), [
            (field, _describe_type(member)) for field, member in zip(numba_type.fields, numba_type.types, strict=True)
        ]
    return str(numba_type)

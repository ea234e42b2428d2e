"""The cache key of a kernel: a digest of the code and the constants that it references, directly or indirectly.

Docstring text, comments, line numbers and the names of local variables do not contribute.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba.core import datamodel, dispatcher, extending
from numba.core.typing.templates import builtin_registry

# Code in these packages is identified by name, since the cache key contains their versions.
_VERSIONED_PACKAGES = sys.stdlib_module_names | {"numpy", "numba", "llvmlite"}


def compute_fingerprint(root: object) -> bytes:
    """Return a digest of `root` and of every object that it references."""
    tokens: list[object] = []
    visited: dict[int, tuple[int, object]] = {}  # holds each object, so that its id is not reused

    def visit(value: Any) -> None:
        if value is None or isinstance(value, int | float | str | bytes | np.generic):
            tokens.append(value)
        elif isinstance(value, tuple | list):
            tokens.append(len(value))
            for item in (type(value), *value):
                visit(item)
        elif id(value) in visited:
            tokens.append((visited[id(value)][0],))
        else:
            visited[id(value)] = len(visited), value
            visit(_list_components(value))

    visit(root)
    return hashlib.sha256(repr(tokens).encode()).digest()


def _list_components(value: Any) -> list[Any]:
    """Return the objects that determine the machine code generated for `value`."""
    match value:
        case dispatcher.Dispatcher():
            return [value.py_func, value.targetoptions, value.locals]
        case extending._Intrinsic():
            return [value._defn]
        case FunctionType() | type() if _is_versioned(value.__module__):
            return [value.__module__, value.__qualname__]
        case FunctionType():
            return _list_function_components(value)
        case type():
            methods = [member for member in vars(value).values() if _is_method(member)]
            fields = getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
            data_model = datamodel.default_manager._handlers.get(value)
            return [value.__module__, value.__qualname__, value.__bases__, fields, methods, data_model]
        case CodeType():
            constants = value.co_consts[1:] if value.co_flags & inspect.CO_HAS_DOCSTRING else value.co_consts
            parameters = value.co_varnames[: value.co_argcount + value.co_kwonlyargcount]
            return [value.co_code, value.co_exceptiontable, value.co_flags, value.co_names, parameters, constants]
        case CellType():
            return [value.cell_contents]
        case ModuleType():
            return [value.__name__]
        case dict():
            return sorted(value.items(), key=lambda item: repr(item[0]))
        case set() | frozenset():
            return sorted(map(repr, value))
        case np.ndarray():
            return [str(value.dtype), value.shape, value.tobytes()]
    # A representation that contains an address causes a cache miss, never a stale hit.
    return [repr(value)]


def _list_function_components(function: FunctionType) -> list[Any]:
    names = list(dict.fromkeys(_iterate_names(function.__code__)))
    overloads = [
        getattr(template, "_overload_func", None)
        for template in builtin_registry.functions
        if getattr(template, "key", None) is function
    ]
    return [
        function.__module__,
        function.__qualname__,
        function.__code__,
        function.__defaults__,
        function.__kwdefaults__,
        function.__closure__,
        overloads,
        list(_resolve_names(names, function.__globals__, set())),
    ]


def _iterate_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names in `code` and its nested functions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)


def _resolve_names(names: list[str], namespace: dict[str, Any], modules: set[ModuleType]) -> Iterator[tuple[str, Any]]:
    """Yield each of `names` that `namespace` defines, with its value, and recurse into modules not yet in `modules`."""
    for name in filter(namespace.__contains__, names):
        value = namespace[name]
        yield name, value
        if isinstance(value, ModuleType) and not _is_versioned(value.__name__) and value not in modules:
            modules.add(value)
            yield from _resolve_names(names, vars(value), modules)


def _is_method(member: object) -> bool:
    return isinstance(member, FunctionType) and not member.__name__.startswith("__annotate")


def _is_versioned(module_name: str | None) -> bool:
    return (module_name or "").partition(".")[0] in _VERSIONED_PACKAGES

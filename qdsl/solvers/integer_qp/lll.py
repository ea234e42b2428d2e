"""Lenstra-Lenstra-Lovász (LLL) basis reduction: short integer vectors under a quadratic form."""

import math

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.jit.compile import helper, kernel

_LOVASZ = 0.99
_MAX_WORK = 1e9
_MAX_STEP = 2.0**52
_UNLIMITED = Budget()


def compute_triangular_factor(matrix: Floats) -> Floats:
    """Return an upper triangular R with `|R @ x| == |matrix @ x|` for every x."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def reduce_basis(root: Floats, mixed_count: int | None = None, budget: Budget = _UNLIMITED) -> Ints:
    """Return a basis of the integer lattice, one vector in each row, that is short and nearly orthogonal under `root`.

    `root` must have full column rank. If `mixed_count` is given, only that many leading variables are combined. Each
    later variable keeps its own basis vector, with coefficient 1, which is size-reduced against the leading ones.
    """
    size = root.shape[1]
    columns, basis, position = np.ascontiguousarray(compute_triangular_factor(root).T), np.eye(size), 1
    for start, end in iterate_slices(int(_MAX_WORK / size), budget, first_size=1000):
        position = _run_lll(columns, basis, size if mixed_count is None else mixed_count, position, end - start)
        if position >= size:
            break
    return (basis if np.abs(basis).max() < _MAX_STEP else np.eye(size)).astype(np.int64)


@helper
def _size_reduce(columns: Floats, basis: Floats, target: int, pivot: int) -> None:
    multiple = np.rint(columns[target, pivot] / columns[pivot, pivot])
    if multiple:
        for index in range(pivot + 1):
            columns[target, index] -= multiple * columns[pivot, index]
        for index in range(len(basis)):
            basis[target, index] -= multiple * basis[pivot, index]


@kernel
def _run_lll(columns: Floats, basis: Floats, mixed_count: int, position: int, steps: int) -> int:
    """Run `steps` iterations from vector `position`, and return the next. `columns` is the transposed triangular
    factor.
    """
    for _ in range(steps):
        if position >= len(basis):
            break
        previous = position - 1
        for pivot in range(previous if position < mixed_count else mixed_count - 1, -1, -1):
            _size_reduce(columns, basis, position, pivot)
        parallel, orthogonal = columns[position, previous], columns[position, position]
        if (
            position >= mixed_count
            or parallel * parallel + orthogonal * orthogonal
            >= _LOVASZ * columns[previous, previous] * columns[previous, previous]
        ):
            position += 1
            continue
        for index in range(len(basis)):
            columns[position, index], columns[previous, index] = columns[previous, index], columns[position, index]
            basis[position, index], basis[previous, index] = basis[previous, index], basis[position, index]
        length = math.sqrt(parallel * parallel + orthogonal * orthogonal)
        for later in range(previous, len(basis)):
            upper, lower = columns[later, previous], columns[later, position]
            columns[later, previous] = (parallel * upper + orthogonal * lower) / length
            columns[later, position] = (parallel * lower - orthogonal * upper) / length
        position = previous if previous else 1
    return position

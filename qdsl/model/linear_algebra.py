"""Linear systems and determinants of stacks of matrices, which may be singular."""

import contextlib

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.model.primitives import compute_max_magnitude

_MAX_CONDITION = 1e14
_MAX_UNCHECKED_GROWTH = 1e10
"""Of |A| |X| / |B|, a lower bound on the condition number that costs no factorisation."""


def is_singular(matrices: Array) -> Bools:
    """Return whether each of `matrices` is singular, or invertible only through rounding error."""
    if not matrices.size:
        return np.zeros(matrices.shape[:-2], bool)
    scaled = matrices * 1.0
    for axis in (-1, -2):
        norms = np.abs(scaled).sum(axis=axis, keepdims=True)
        scaled /= np.where(norms > 0, norms, 1)
    return np.asarray(np.linalg.cond(scaled, 1) > _MAX_CONDITION)


def clear_singular_matrices(matrices: Array) -> Array:
    return np.where(is_singular(matrices)[..., None, None], 0, matrices)


def compute_definite_logdet(matrices: Array) -> Array:
    with contextlib.suppress(np.linalg.LinAlgError):
        return 2 * np.log(np.linalg.diagonal(np.linalg.cholesky(matrices))).sum(axis=-1)
    eigenvalues = np.linalg.eigvalsh(np.where(np.isfinite(matrices).all(axis=(-2, -1), keepdims=True), matrices, 0))
    return np.log(np.where(eigenvalues > 0, eigenvalues, np.nan)).sum(axis=-1)


def solve_linear_systems(matrices: Array, right_sides: Array) -> Array:
    """Return `numpy.linalg.solve(matrices, right_sides)`, with NaN for each singular matrix."""
    with contextlib.suppress(np.linalg.LinAlgError):
        solutions = np.linalg.solve(matrices, right_sides)
        magnitude = compute_max_magnitude(matrices) * compute_max_magnitude(solutions)
        if magnitude <= _MAX_UNCHECKED_GROWTH * compute_max_magnitude(right_sides):
            return solutions
    is_undefined = (is_singular(matrices) | (np.linalg.slogdet(matrices)[0] == 0))[..., None, None]
    invertible = np.where(is_undefined, np.eye(right_sides.shape[-2]), matrices)
    return np.where(is_undefined, np.nan, np.linalg.solve(invertible, right_sides))

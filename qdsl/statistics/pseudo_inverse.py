"""The pseudo-inverse of an information matrix, as a factor F of the covariance F F', and its null space."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Matrix, compute_row_norms, rescale_matrix, to_dense

MAX_DENSE_SIZE = 4000
"""The maximum number of rows in a dense decomposition."""

_MIN_ELIMINATION_SIZE = 300  # parameters; a smaller matrix is faster to decompose densely
_MAX_SPARSE_ENTRIES = 5_000_000
_MIN_PIVOT = 1e-3
_NULL_SPACE_TOLERANCE = 1e-5  # a smaller component of a null vector is rounding error
_MIN_ELIMINATED_FRACTION = 0.01
_CONSTRAINT_RANK_TOLERANCE = 1e-10
_JACOBIAN_RANK_TOLERANCE = 1e-12
_ROUNDING_TOLERANCE = 1e-13
_INDEFINITE_TOLERANCE = 1e-7
_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949
_CHUNK_ENTRIES = 2**22


class CovarianceError(Exception):
    """Standard errors cannot be computed; the message gives the reason."""


@dataclass(frozen=True, eq=False)
class CovarianceFactor:
    """`factor` and `null_space` are in units of `scale`, in which the information matrix has a unit diagonal."""

    scale: Floats
    factor: Matrix
    null_space: Matrix

    def compute_parameter_errors(self) -> Floats:
        """Return the standard errors, with NaN for a parameter that is not identified."""
        return np.where(
            compute_row_norms(self.null_space) > _NULL_SPACE_TOLERANCE,
            np.nan,
            self.scale * compute_row_norms(self.factor),
        )

    def propagate_errors(self, jacobian: Matrix) -> Floats:
        """Apply the delta method to the functions whose gradients are the rows of `jacobian`."""
        chunks, chunk_rows = [np.zeros(0)], max(1, _CHUNK_ENTRIES // max(len(self.scale), 1))
        for start in range(0, jacobian.shape[0], chunk_rows):
            rows = rescale_matrix(jacobian[start : start + chunk_rows], None, self.scale)
            is_unidentified = compute_row_norms(rows @ self.null_space) > _NULL_SPACE_TOLERANCE * compute_row_norms(
                rows
            )
            chunks.append(np.where(is_unidentified, np.nan, compute_row_norms(rows @ self.factor)))
        return np.concatenate(chunks)

    def to_matrix(self) -> Floats:
        return to_dense(self.factor @ self.factor.T) * np.outer(self.scale, self.scale)


def compute_natural_scale(diagonal: Floats) -> Floats:
    """Return each parameter's conditional standard error from the information's `diagonal`, or 1 where it has none."""
    return 1 / np.sqrt(np.where(np.isfinite(diagonal) & (diagonal != 0), np.abs(diagonal), 1))


def compute_null_space(normals: Floats) -> Floats:
    """Return an orthonormal basis, as columns, of the null space of `normals`."""
    norms = compute_row_norms(normals)
    normals = normals[norms > 0] / norms[norms > 0, None]
    _, singular_values, directions = np.linalg.svd(normals, full_matrices=len(normals) < normals.shape[1])
    return directions[np.count_nonzero(singular_values > _CONSTRAINT_RANK_TOLERANCE) :].T


def invert_information(information: Matrix, normals: Matrix, noise_floor: float) -> CovarianceFactor:
    """Invert `information` on the null space of `normals`. A scaled eigenvalue below `noise_floor` counts as zero."""
    if not np.isfinite(information.sum()):
        raise CovarianceError("the objective has no finite second derivatives at the solution")
    scale = compute_natural_scale(information.diagonal())
    scaled = rescale_matrix(information, scale, scale)
    if not normals.shape[0]:
        return CovarianceFactor(scale, *_factorize_sparse(scaled, noise_floor))
    _check_size(len(scale))
    basis = compute_null_space(to_dense(normals) * scale)
    factor, null_space = _factorize_dense(basis.T @ (scaled @ basis), noise_floor)
    return CovarianceFactor(scale, _zero_fixed_rows(basis) @ factor, basis @ null_space)


def invert_gram_matrix(jacobian: Floats, normals: Matrix) -> CovarianceFactor:
    """Invert J'J on the null space of `normals`, by QR of `jacobian`, which avoids squaring its condition number."""
    if not np.isfinite(jacobian.sum()):
        raise CovarianceError("the residuals have no finite derivatives at the solution")
    scale = compute_natural_scale((jacobian**2).sum(axis=0))
    basis = compute_null_space(to_dense(normals) * scale)
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(jacobian * scale, mode="r") @ basis)
    rank = np.count_nonzero(singular_values > _JACOBIAN_RANK_TOLERANCE * max(1, singular_values.max(initial=0)))
    return CovarianceFactor(
        scale, _zero_fixed_rows(basis) @ (directions[:rank].T / singular_values[:rank]), basis @ directions[rank:].T
    )


def _zero_fixed_rows(basis: Floats) -> Floats:
    """Zero the negligible rows of `basis`, so that a parameter fixed by constraints has an error of exactly zero."""
    return np.where(compute_row_norms(basis)[:, None] < _ROUNDING_TOLERANCE, 0, basis)


def _check_size(size: int) -> None:
    if size > MAX_DENSE_SIZE:
        raise CovarianceError(
            f"the information matrix is dense with {size:,} rows, and the limit is {MAX_DENSE_SIZE:,}"
        )


def _factorize_dense(information: Floats, noise_floor: float) -> tuple[Floats, Floats]:
    """Return the covariance factor and the null space of `information`, by eigendecomposition."""
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    threshold = max(noise_floor, _ROUNDING_TOLERANCE * eigenvalues.max(initial=1))
    if eigenvalues.min(initial=0) < -max(threshold, _INDEFINITE_TOLERANCE):
        raise CovarianceError("the information matrix has a negative eigenvalue at the solution")
    is_positive = eigenvalues > threshold
    return eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive]), eigenvectors[:, ~is_positive]


def _factorize_sparse(information: Matrix, noise_floor: float) -> tuple[Matrix, Matrix]:
    """Factorize `information` by eliminating uncoupled parameters, such as group effects, with the Schur complement."""
    size = information.shape[0]
    if (
        size > _MIN_ELIMINATION_SIZE
        and not isinstance(information, np.ndarray)
        and information.nnz <= _MAX_SPARSE_ENTRIES
    ):
        from scipy import sparse

        if (is_pivot := _find_independent_set(information)).sum() >= size * _MIN_ELIMINATED_FRACTION:
            pivots, coupling = information.diagonal()[is_pivot], information[is_pivot][:, ~is_pivot]
            multipliers = sparse.diags_array(1 / pivots) @ coupling
            schur_factors = _factorize_sparse(
                (information[~is_pivot][:, ~is_pivot] - coupling.T @ multipliers).tocsr(), noise_floor
            )
            order = np.argsort(np.argsort(~is_pivot, kind="stable"))
            factor, null_space = (
                sparse.vstack([-multipliers @ block, block], "csr")[order]
                for block in map(sparse.csr_array, schur_factors)
            )
            pivot_factor = sparse.diags_array(pivots**-0.5, shape=(size, len(pivots)), format="csr")[order]
            return sparse.hstack([pivot_factor, factor], "csr"), null_space
    _check_size(size)
    return _factorize_dense(to_dense(information), noise_floor)


def _find_independent_set(information: Matrix) -> Matrix:
    """Return a mask of mutually uncoupled parameters: those with a lower degree in `information` than any neighbour."""
    size, entries = information.shape[0], information.tocoo()
    is_usable = information.diagonal() > _MIN_PIVOT
    tie_breaker = np.arange(size) * _GOLDEN_RATIO_CONJUGATE % 1  # not monotone along a path graph
    priority = np.where(is_usable, np.bincount(entries.row, minlength=size) + tie_breaker, np.inf)
    return is_usable & (np.bincount(entries.row[priority[entries.col] < priority[entries.row]], minlength=size) == 0)

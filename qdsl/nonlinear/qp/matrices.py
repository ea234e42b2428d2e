"""Linear algebra over matrices that may be dense or sparse. SciPy is loaded only for large ones."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, group_equal_rows
from qdsl.autodiff import Matrix, compute_row_norms, rescale_matrix, to_dense

MAX_DENSE_COLUMNS = 120
"""Up to this many columns, dense routines are the faster."""

type Solver = Callable[[Floats], Floats]


def norm(vector: Floats) -> float:
    return float(np.sqrt(vector @ vector))


def get_entries(matrix: Matrix) -> Floats:
    return matrix if isinstance(matrix, np.ndarray) else matrix.data


def from_entries(values: Array, rows: Ints, columns: Ints, shape: tuple[int, int]) -> Matrix:
    """Return a matrix with `values` at the distinct positions `rows`, `columns`, and zeros elsewhere."""
    if shape[1] > MAX_DENSE_COLUMNS:
        import scipy.sparse

        return scipy.sparse.csr_array((values, (rows, columns)), shape=shape, dtype=float)
    matrix = np.zeros(shape)
    matrix[rows, columns] = values
    return matrix


def identity(size: int) -> Matrix:
    return from_entries(np.ones(size), np.arange(size), np.arange(size), (size, size))


def stack_blocks(blocks: Sequence[Matrix], axis: int = 0) -> Matrix:
    """Concatenate `blocks` along `axis`. The result is sparse if most of their entries are not stored."""
    if len(blocks) == 1:
        return blocks[0]
    if 4 * sum(get_entries(block).size for block in blocks) >= sum(block.shape[0] * block.shape[1] for block in blocks):
        return np.concatenate([to_dense(block) for block in blocks], axis)
    import scipy.sparse

    return (scipy.sparse.hstack if axis else scipy.sparse.vstack)(list(map(scipy.sparse.csr_array, blocks)), "csr")


def zeros(rows: int, columns: int) -> Matrix:
    no_indices = np.zeros(0, np.int64)
    return from_entries(no_indices, no_indices, no_indices, (rows, columns))


def pad_square(square: Matrix, padding: int) -> Matrix:
    """Append `padding` rows and columns of zeros to `square`."""
    if not padding:
        return square
    size = square.shape[0]
    return stack_blocks([stack_blocks([square, zeros(size, padding)], 1), zeros(padding, size + padding)])


def factorize_definite(matrix: Matrix, min_pivot: float = 0.0) -> Solver | None:
    """Return a linear solver for the symmetric `matrix` if all its pivots exceed `min_pivot`, else None."""
    try:
        pivots, solve = _factorize(matrix)
    except np.linalg.LinAlgError, RuntimeError:  # SuperLU raises the latter on a singular matrix
        return None
    return solve if (pivots > min_pivot).all() else None


def _factorize(matrix: Matrix) -> tuple[Floats, Solver]:
    size = matrix.shape[0]
    if size <= MAX_DENSE_COLUMNS:
        root = np.linalg.cholesky(to_dense(matrix))
        inverse = np.linalg.inv(root)
        return root.diagonal() ** 2, lambda operand: inverse.T @ (inverse @ operand)
    if get_entries(matrix).size > size * size / 10:
        import scipy.linalg

        factor = scipy.linalg.cho_factor(to_dense(matrix), check_finite=False)
        return factor[0].diagonal() ** 2, partial(scipy.linalg.cho_solve, factor, check_finite=False)
    import scipy.sparse.linalg

    # Without row pivoting this is LDL', whose pivots have the signs of the eigenvalues.
    factors = scipy.sparse.linalg.splu(matrix.tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
    return np.where(factors.perm_r == factors.perm_c, factors.U.diagonal(), 0.0), factors.solve


def find_definite_shift(matrix: Matrix, initial_shift: float) -> tuple[float, Solver]:
    """Return the first of 0, `initial_shift`, 4 times that, ... that makes `matrix` definite, and a solver for it."""
    shift, solve = 0.0, factorize_definite(matrix)
    while solve is None:
        shift = 4 * shift or initial_shift
        if not 0 < shift < np.inf:
            raise np.linalg.LinAlgError("the matrix is not finite")
        solve = factorize_definite(matrix + shift * identity(matrix.shape[0]))
    return shift, solve


def has_eigenvalues_above(hessian: Matrix, threshold: float) -> bool:
    """Return True if all eigenvalues of `hessian`, scaled to a unit diagonal, exceed `threshold`. Zero rows are
    ignored.
    """
    diagonal = np.abs(hessian.diagonal())
    inverse_scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    shifts = rescale_matrix(identity(len(inverse_scale)), (compute_row_norms(hessian) == 0) - threshold)
    return factorize_definite(rescale_matrix(hessian, inverse_scale, inverse_scale) + shifts) is not None


def compute_inverse_and_kernel(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """Return the pseudo-inverse of `matrix` and an orthonormal basis of its kernel, block by block if it is sparse."""
    height, width = matrix.shape
    if isinstance(matrix, np.ndarray) or width <= MAX_DENSE_COLUMNS:
        left, singular, right = np.linalg.svd(to_dense(matrix), full_matrices=height < width)
        rank = np.count_nonzero(singular > 1e-12 * singular.max(initial=0))
        return (right[:rank].T / singular[:rank]) @ left[:, :rank].T, right[rank:].T
    import scipy.sparse
    from scipy.sparse.csgraph import connected_components

    adjacency = scipy.sparse.block_array([[None, matrix != 0], [(matrix != 0).T, None]])
    blocks = group_equal_rows(connected_components(adjacency, directed=False)[1])
    rows, columns = [block[block < height] for block in blocks], [block[block >= height] - height for block in blocks]
    parts = [
        compute_inverse_and_kernel(to_dense(matrix[r][:, c]) if len(r) else np.zeros((0, 1)))
        for r, c in zip(rows, columns, strict=True)
    ]
    inverse, kernel = (
        scipy.sparse.block_diag(list(map(scipy.sparse.coo_array, operand)), "csr")
        for operand in zip(*parts, strict=True)
    )
    inverse_order = np.argsort(np.concatenate(columns))
    return inverse[inverse_order][:, np.argsort(np.concatenate(rows))], kernel[inverse_order]

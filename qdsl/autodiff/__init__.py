"""Automatic differentiation of the expression graph: symbolic scalar derivatives, and the chain rule on arrays."""

from qdsl.autodiff.derivatives import Derivatives, Differentiator
from qdsl.autodiff.jacobians import Matrix, compute_row_norms, rescale_matrix, to_dense
from qdsl.autodiff.taylor_series import compute_taylor_polynomials
from qdsl.autodiff.terms import Seeds, Terms, expand_additive_terms, split_squares

__all__ = [
    "Derivatives",
    "Differentiator",
    "Matrix",
    "Seeds",
    "Terms",
    "compute_row_norms",
    "compute_taylor_polynomials",
    "expand_additive_terms",
    "rescale_matrix",
    "split_squares",
    "to_dense",
]

"""Interval arithmetic on polynomials whose variables may be negative or unbounded."""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.problem.polynomials import Polynomials, Terms


def compute_term_bounds(terms: Terms, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Return the minimum and maximum of each of `terms` for `lower <= x <= upper`."""
    minima = maxima = terms.coefficient
    for variables in terms.variables.T:
        with np.errstate(invalid="ignore"):
            corners = np.array([minima, maxima])[:, None] * np.array([lower[variables], upper[variables]])
        corners[np.isnan(corners)] = 0  # zero times an infinite bound
        minima, maxima = corners.min(axis=(0, 1)), corners.max(axis=(0, 1))
    return minima, maxima


def compute_interval_bounds(expressions: Polynomials, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """Return termwise lower and upper bounds of `expressions` for `lower <= x <= upper`."""
    minima, maxima = expressions.constant.copy(), expressions.constant.copy()
    for terms in expressions.blocks:
        for total, extremes in zip((minima, maxima), compute_term_bounds(terms, lower, upper), strict=True):
            total += np.bincount(terms.row, extremes, len(expressions))
    return minima, maxima

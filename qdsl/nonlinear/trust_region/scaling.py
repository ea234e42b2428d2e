"""Diagonal scaling: a unit step in any scaled real should change the model by a similar amount."""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.nonlinear.trust_region.model import QuadraticModel


def compute_sensitivities(local_model: QuadraticModel) -> Floats:
    """Return the square root of each real's curvature, or an estimate where the objective is linear; else zero."""
    squared = np.abs(local_model.hessian.diagonal())
    if local_model.is_gauss_newton:
        return np.sqrt(squared)
    hinges = local_model.hinges
    if hinges is not None and len(hinges.offsets):
        is_soft = np.isfinite(hinges.weights)
        weights = np.where(is_soft, hinges.weights, 0.0)
        if not is_soft.all():
            weights[~is_soft] = (hinges.excess_gradient[hinges.excesses] / np.bincount(hinges.owner))[hinges.owner]
        # Many breakpoints together have about the curvature of a parabola through them.
        if mean_offset := np.abs(hinges.offsets).mean():
            squared = np.where(squared > 0, squared, weights @ (hinges.rows * hinges.rows) / mean_offset)
    relative_gradient = np.abs(local_model.gradient) / np.maximum(np.abs(local_model.iterate.x), 1)
    return np.sqrt(np.where(squared > 0, np.maximum(squared, 1e-3 * relative_gradient), relative_gradient))


def complete_scale(scale: Floats, local_model: QuadraticModel) -> Floats:
    """Fill the zeros of `scale` from the magnitudes of the reals. With constraints, every real needs a scale."""
    is_known, magnitudes = scale > 0, np.maximum(np.abs(local_model.iterate.x), 1)
    if is_known.all() and not len(local_model.iterate.rows):
        return scale
    default_scale = (np.median((scale * magnitudes)[is_known]) if is_known.any() else 1.0) / magnitudes
    return np.where(
        is_known, np.maximum(scale, 1e-2 * default_scale * bool(len(local_model.iterate.rows))), default_scale
    )

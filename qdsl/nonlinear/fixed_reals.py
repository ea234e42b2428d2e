"""Presolve for reals that linear constraints force to one value, such as a mole fraction of an absent element.

Under `log` or `sqrt` the derivatives at that value are infinite, so steps approach it without reaching it.
"""

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.autodiff import Matrix
from qdsl.nonlinear.program import Iterate, NonlinearProgram

_MAX_PROPAGATION_ROUNDS = 20
_MAX_SIGN_TESTS = 200
_TOLERANCE = 1e-13


def fix_forced_reals(nlp: NonlinearProgram, iterate: Iterate) -> tuple[NonlinearProgram, Iterate]:
    """Return `nlp` with equal bounds on each forced real, and `iterate` moved into them.

    Both are unchanged if the model has no singularity, no real is forced, or the model is undefined at those values.
    """
    if not nlp.is_linear_row.any() or not nlp.has_singularities or np.isinf(iterate.cost):
        return nlp, iterate
    origin = nlp.reals.differentiate_at(nlp.reals.unflatten(np.zeros(len(iterate.x)), iterate.values))
    linear = np.flatnonzero(nlp.is_linear_row)
    jacobian, constants = origin.compute_jacobian(nlp.constraints)[linear], origin.value(nlp.constraints)[linear]
    lower = np.where(_find_positive_reals(nlp, iterate, jacobian[np.flatnonzero(constants == 0)]), 0.0, nlp.lower)
    lower, upper = _propagate_bounds(jacobian, constants, nlp.equality[linear], lower, nlp.upper.copy())
    is_fixed = lower == upper
    if (is_fixed == nlp.is_fixed).all():
        return nlp, iterate
    presolved = nlp.with_bounds(np.where(is_fixed, lower, nlp.lower), np.where(is_fixed, upper, nlp.upper))
    moved = presolved.move_iterate(iterate, iterate.x)
    return (presolved, moved) if np.isfinite(moved.cost) else (nlp, iterate)


def _find_positive_reals(nlp: NonlinearProgram, iterate: Iterate, homogeneous_rows: Matrix) -> Bools:
    """Mark the reals in `homogeneous_rows` that have no lower bound of 0, but are undefined when negative."""
    is_candidate = (np.ones(homogeneous_rows.shape[0]) @ abs(homogeneous_rows) > 0) & (nlp.lower < 0) & (iterate.x > 0)
    is_positive = np.zeros(len(iterate.x), bool)
    for column in np.flatnonzero(is_candidate)[:_MAX_SIGN_TESTS]:
        if nlp.budget.is_exhausted():
            break
        x = iterate.x.copy()
        x[column] *= -_TOLERANCE
        is_positive[column] = np.isinf(nlp.move_iterate(iterate, x).cost)
    return is_positive


def _propagate_bounds(
    jacobian: Matrix, constants: Floats, is_equality: Bools, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Fix the reals of forcing rows and of singleton equalities, for rows `jacobian @ x + constants <= 0` or `== 0`."""
    row, column = jacobian.nonzero()
    if not len(row):
        return lower, upper
    coefficients, row_count = jacobian[row, column], len(constants)
    for _ in range(_MAX_PROPAGATION_ROUNDS):
        is_free = lower[column] < upper[column]
        fixed_part = constants + np.bincount(row, np.where(is_free, 0, coefficients * lower[column]), row_count)
        is_forced = is_free & (is_equality & (np.bincount(row, is_free, row_count) == 1))[row]
        values = np.clip(-fixed_part[row] / coefficients + 0.0, lower[column], upper[column])
        for sign, applies in ((1, np.ones(row_count, bool)), (-1, is_equality)):
            extremes = np.where(sign * coefficients > 0, lower[column], upper[column])
            activity = constants + np.bincount(row, coefficients * extremes, row_count)
            magnitude = np.abs(constants) + np.bincount(row, np.abs(coefficients * extremes), row_count)
            is_forcing = (applies & np.isfinite(activity) & (np.abs(activity) <= _TOLERANCE * magnitude))[row] & is_free
            values, is_forced = np.where(is_forcing, extremes, values), is_forced | is_forcing
        if not is_forced.any():
            break
        lower[column[is_forced]] = upper[column[is_forced]] = values[is_forced]
    return lower, upper

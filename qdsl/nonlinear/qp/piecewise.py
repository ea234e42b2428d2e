"""A quadratic with breakpoints and bounds: the local model of abs, min, max and constraints."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Matrix
from qdsl.nonlinear.qp.subproblem import Quadratic


@dataclass(frozen=True, eq=False)
class PiecewiseQuadratic:
    """The quadratic plus `max(lower_slopes * r, upper_slopes * r)` for `r = rows @ w + offsets`, `lower <= w <= upper`.

    Rows have norm 1 or 0. Where `upper_slopes` is infinite, r must not be positive. The bounds admit w = 0.
    """

    quadratic: Quadratic
    rows: Matrix
    offsets: Floats
    lower_slopes: Floats
    upper_slopes: Floats
    lower: Floats
    upper: Floats
    position_noise: float
    """The rounding error of a position, and so of a row."""

    def get_tolerance(self, step: Floats) -> float:
        """Return the largest row value after `step` that still counts as active."""
        return self.position_noise + 1e-11 * float(np.abs(step).max(initial=0))

    def compute_change(self, step: Floats) -> float:
        """Return the value after `step` minus the value at zero."""
        change = self.quadratic.evaluate(step)
        if not len(self.offsets):
            return change
        row_values, is_hard = self.rows @ step + self.offsets, np.isinf(self.upper_slopes)
        if (row_values[is_hard] > 1e3 * self.get_tolerance(step)).any():
            return np.inf
        upper_slopes = np.where(is_hard, 0, self.upper_slopes)
        initial_costs = np.maximum(self.lower_slopes * self.offsets, upper_slopes * self.offsets)
        return change + float(
            (np.maximum(self.lower_slopes * row_values, upper_slopes * row_values) - initial_costs).sum()
        )

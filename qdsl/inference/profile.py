"""Profile-likelihood limits: where the signed root of the deviance, minimised over the others, reaches a quantile."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.autodiff import Terms
from qdsl.inference.refit import Refitter
from qdsl.search.budget import Budget
from qdsl.statistics.active_constraints import get_column_bounds

_MAX_REFITS = 40
_ROOT_TOLERANCE = 1e-6
_MAX_GROWTH = 4.0
"""Of the distance from the estimate, until the limit is bracketed."""
_MAX_DISTANCE = 1e4
"""In Wald half-widths. A profile that is still below the quantile there is taken to be flat."""


@dataclass(frozen=True, eq=False)
class Profile:
    refitter: Refitter
    terms: Terms
    deviance_scale: float
    """Converts an increase of the sum of `terms` to a deviance."""
    quantile: float
    covariance: Floats | None

    def compute_interval(self, column: int, budget: Budget) -> list[float]:
        """Return the two limits for real element `column`; NaN if a refit fails or `budget` is exhausted."""
        return [self._find_limit(column, sign, budget) for sign in (-1, 1)]

    def _find_limit(self, column: int, sign: int, budget: Budget) -> float:
        refitter = self.refitter
        estimates = refitter.differentiator.flatten(refitter.values)
        lower, upper, _ = get_column_bounds(refitter.differentiator)
        minimum, is_fixed = refitter.evaluate_terms(self.terms, estimates), np.arange(len(estimates)) == column
        bound = (upper if sign > 0 else lower)[column]
        max_distance, half_width = abs(bound - estimates[column]), self.quantile * refitter.std_errors[column]
        # The other parameters follow this one along the regression line of the covariance, then along the profile.
        direction = is_fixed * 1.0
        if self.covariance is not None:
            direction = np.nan_to_num(self.covariance[column] / self.covariance[column, column])
        inside, outside, previous, distance = 0.0, math.inf, (0.0, 0.0), half_width
        for _ in range(_MAX_REFITS):
            if budget.is_exhausted():
                break
            distance = min(distance, max_distance)
            start = np.clip(estimates + sign * distance * direction, lower, upper)
            x = refitter.minimize_terms(self.terms, start, is_fixed, budget)
            increase = math.inf if x is None else refitter.evaluate_terms(self.terms, x) - minimum
            root = math.sqrt(max(self.deviance_scale * increase, 0))
            if abs(root - self.quantile) <= _ROOT_TOLERANCE:
                return float(start[column])
            if x is not None:
                direction = (x - estimates) / (sign * distance)
            if root > self.quantile:
                outside = distance
            elif distance == max_distance or distance > _MAX_DISTANCE * half_width:
                return float(bound)
            else:
                inside = distance
            slope = (root - previous[1]) / (distance - previous[0])
            secant = distance + (self.quantile - root) / slope if 0 < slope < math.inf else math.inf
            previous = (distance, root) if x is not None else previous
            if math.isinf(outside):
                distance = min(secant, _MAX_GROWTH * distance)
            else:
                distance = secant if inside < secant < outside else (inside + outside) / 2
            if distance == previous[0]:
                break
        return math.nan

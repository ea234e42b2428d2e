"""The threshold of a comparison, in multiples of the common step of its terms."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, ROUNDING_TOLERANCE, STRICT_COMPARISONS, Evaluator
from qdsl.model.graph import Apply, Read, sort_topologically

MAX_COMPARISON_ERROR = 1e-3
"""The largest tolerance that lowering gives a comparison, however large its terms are."""
_CANCELLATION_TOLERANCE = 1e-15


def compute_thresholds(
    comparison: Apply, index: Ints, constant: Floats, steps: Floats, is_constraint: bool
) -> tuple[Floats, Floats]:
    """Return the smallest integers k with left >= right and left > right, where left - right = `steps` * k +
    `constant`.
    """
    threshold = -constant / steps
    nearest = np.rint(threshold)
    difference = np.abs(threshold - nearest)
    is_exact = (constant == np.rint(constant)) & (steps == np.rint(steps))
    if (is_near_integer := (difference > 0) & (difference < MAX_COMPARISON_ERROR) & ~is_exact).any():
        tolerance = (
            FEASIBILITY_TOLERANCE
            if is_constraint and comparison.primitive not in STRICT_COMPARISONS
            else ROUNDING_TOLERANCE
        )
        max_errors = (
            tolerance * compute_term_magnitudes(comparison, False)
            + _CANCELLATION_TOLERANCE * compute_term_magnitudes(comparison, True)
        )[index]
        threshold = np.where(
            is_near_integer & (difference <= max_errors / steps + _CANCELLATION_TOLERANCE * np.abs(threshold)),
            nearest,
            threshold,
        )
    return np.ceil(threshold), np.floor(threshold) + 1


def compute_term_magnitudes(comparison: Apply, at_lower_bounds: bool) -> Floats:
    """Return the magnitude of the terms of `comparison` with every variable at 0, or `at_lower_bounds`."""
    variables = [node.variable for node in sort_topologically([comparison]) if isinstance(node, Read)]
    evaluator = Evaluator({variable.name: variable.lower * at_lower_bounds for variable in variables})
    magnitudes = sum(map(evaluator.get_magnitude, comparison.arguments), np.zeros(comparison.shape))
    return np.where(np.isfinite(magnitudes), magnitudes, 0).ravel()

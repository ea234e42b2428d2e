"""A restricted problem agrees with the original on every assignment of its window."""

from itertools import product

import numpy as np
import pytest

import qdsl
from qdsl.reductions.restrict_domain import RestrictDomain, Window


@pytest.mark.parametrize("center", [(0, 0), (17, 30), (40, 3)])
def test_restriction_preserves_objectives_and_violations(center):
    model = qdsl.parse("integer x in 0..40 integer y in 0..30 minimize (x - 9)^2 - x * y constraint x + 2 * y <= 50")
    problem = model.lowered.problem
    reduction = RestrictDomain(Window.from_center(problem, np.array(center), np.array([20, 9]), 4))
    restricted, inverse = reduction.apply(problem)
    assignments = np.array(list(product(range(4), repeat=2)))
    x, y = reduction.invert(assignments, inverse).T
    objectives, violation_counts = restricted.evaluate(assignments)
    assert center in zip(x, y, strict=True)
    np.testing.assert_array_equal(objectives, (x - 9) ** 2 - x * y)
    np.testing.assert_array_equal(violation_counts, x + 2 * y > 50)

"""Large symmetric tours whose optimum has a closed form."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import qdsl

CYCLE = "minimize d[p[t], p[(t + 1) % n]] for t in range(n)"
PATH = "minimize d[p[t], p[t + 1]] for t in range(n - 1)"


def solve_tour(points, statements):
    points = np.random.default_rng(0).permutation(points)
    model = qdsl.parse(f"param d\nlet n = len(d)\npermutation p[n]\n{statements}", {"d": cdist(points, points)})
    return model.solve("anneal", seed=1, reads=2, sweeps=100)


@pytest.mark.parametrize(
    ("statements", "expected"), [(CYCLE, 120), (PATH, 119), (CYCLE + "\nconstraint p[0] == 7", 120)]
)
def test_grid_is_toured_by_unit_edges(statements, expected):
    result = solve_tour(np.indices((10, 12)).reshape(2, -1).T, statements)
    assert result.answered
    assert result.objective == pytest.approx(expected)


def test_repeated_points_on_a_circle_are_toured_in_order():
    angles = np.repeat(2 * np.pi * np.arange(9) / 9, 10)
    result = solve_tour(np.column_stack([np.cos(angles), np.sin(angles)]), CYCLE)
    assert result.objective == pytest.approx(18 * np.sin(np.pi / 9))

"""The map of a partition's routes."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

import qdsl

POINTS = np.array([[0, 0], [10, 1], [12, 5], [9, 7], [-8, 2], [-9, -6], [-4, -9.0]])
PROGRAM = """
param points
param d
partition r[3] of 1..6
minimize sum(d[concat(0, r[k]), concat(r[k], 0)]) for k in range(3)
constraint len(r[k]) <= 3 for k in range(3)
"""


def draw_routes(text):
    result = qdsl.parse(text, {"points": POINTS, "d": cdist(POINTS, POINTS)}).solve("exact")
    lines = [line.get_xydata() for line in result.plot().axes[0].lines if line.get_linestyle() == "-"]
    return [[0, *route, 0] for route in result.values["r"] if route], lines


def test_routes_pass_through_the_coordinates_of_an_output():
    paths, lines = draw_routes(PROGRAM + "output map = points")
    assert [line.tolist() for line in lines] == [POINTS[path].tolist() for path in paths]


def test_points_without_coordinates_reproduce_the_distances():
    paths, lines = draw_routes(PROGRAM)
    drawn, expected = np.vstack(lines), POINTS[np.concatenate(paths)]
    assert cdist(drawn, drawn) == pytest.approx(cdist(expected, expected), abs=1e-6)


def test_lists_without_distances_are_drawn_as_lengths():
    result = qdsl.parse('partition r[2] of ["a", "b", "c"]\nconstraint len(r[0]) == 2').solve()
    assert [bar.get_height() for bar in result.plot().axes[0].patches] == [2, 1]

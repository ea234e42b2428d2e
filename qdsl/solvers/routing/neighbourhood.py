"""The read-only data that guides the moves: neighbour lists and insertion orders."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem.route_data import RouteData
from qdsl.problem.route_program import RouteProgram
from qdsl.solvers.routing.partners import find_partners

_MAX_NEIGHBOURS = 100


class Neighbourhood(NamedTuple):
    neighbours: Array  # (n, count): each item itself, then the others by increasing distance
    has_distances: bool  # if False, the order of `neighbours` means nothing
    is_symmetric: Array  # (matrices,): on the items
    priorities: Floats  # (orders, n): items are reinserted by increasing priority
    partners: Ints  # from `find_partners`
    variable_sizes: Ints  # the domain sizes of the other variables
    variable_groups: Ints  # (other variables, 2): the start and size of each one's permutation; size 0 if it has none


def build_neighbourhood(
    data: RouteData, program: RouteProgram, variable_sizes: Ints, variable_groups: Ints
) -> Neighbourhood:
    n = data.matrices.shape[1] - 1
    matrix = data.matrices[(data.guide_matrix if len(data.guide_matrix) else data.cost_matrix)[0]]
    distances = np.minimum(matrix[:n, :n], matrix[:n, :n].T)
    has_distances = bool(np.ptp(distances) > 0)
    np.fill_diagonal(distances, -np.inf)
    count = min(n, _MAX_NEIGHBOURS)
    nearest = np.argpartition(distances, count - 1, axis=1)[:, :count]
    order = np.argsort(np.take_along_axis(distances, nearest, 1), 1, kind="stable")
    depot_distances = matrix[n, :n] + matrix[:n, n]
    priorities = [-depot_distances, -depot_distances, depot_distances]
    for demand in data.demand[0, :, :n]:
        priorities += [-np.abs(demand)] * 3
    for ready, due in data.windows[0, :, :n].transpose(0, 2, 1):
        priorities += [due - ready, ready, -due]
    return Neighbourhood(
        np.ascontiguousarray(np.take_along_axis(nearest, order, 1), np.uint32),
        has_distances,
        np.array([(matrix[:n, :n] == matrix[:n, :n].T).all() for matrix in data.matrices]),
        np.array(priorities),
        find_partners(data, program),
        variable_sizes,
        variable_groups,
    )

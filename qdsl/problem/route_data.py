"""A vehicle routing problem on plain arrays. The n items are nodes 0 to n - 1, and node n is each route's depot."""

from typing import NamedTuple

from qdsl._utils.arrays import Floats, Ints

ARC_COST, GUIDE_COST, PROGRAM_COST, FIRST_VIOLATION = range(4)
"""The columns of a route's values. Violations follow: of the loads, of the time windows and of the program."""


class RouteData(NamedTuple):
    """In each matrix, row n is for the first arc of a route, column n for the last, and entry (n, n) for an empty
    route. So depots and the fixed cost of a used route need no data of their own.
    """

    matrices: Floats  # (matrices, n + 1, n + 1)
    cost_matrix: Ints  # (routes,): the index in `matrices` of each route's arc costs
    guide_matrix: Ints  # (routes,): distances that direct the search if the arc costs do not; otherwise empty
    demand: Floats  # (routes, loads, n + 1)
    capacity: Floats  # (routes, loads)
    travel_matrix: Ints  # (routes, clocks): a clock starts at 0, and becomes max(clock + travel, ready) at each node
    windows: Floats  # (routes, clocks, n + 1, 2): the ready time and the due time
    route_class: Ints  # (routes,): routes of one class are interchangeable
    score_count: int  # the number of cost and violation columns
    column_count: int  # with the program's cached values

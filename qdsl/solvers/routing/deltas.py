"""Constant-time changes in the weighted cost and violations of a route, from its summaries."""

from qdsl.problem.route_data import FIRST_VIOLATION, GUIDE_COST, RouteData
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.routing.interpreter import Routes
from qdsl.solvers.routing.summaries import EARLIEST, LATEST, PREFIX_WARP, SUFFIX_WARP, Summaries
from qdsl.solvers.routing.transaction import Workspace


@helper
def get_arc_weight(data: RouteData, workspace: Workspace, route: int, source: int, target: int) -> float:
    weight = data.matrices[data.cost_matrix[route], source, target]
    if len(data.guide_matrix):
        weight += workspace.weights[GUIDE_COST] * data.matrices[data.guide_matrix[route], source, target]
    return weight


@helper
def compute_warp_delta(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int, position: int, item: int
) -> float:
    """Return the change in weighted time warp if `item` is inserted after `position`."""
    delta = 0.0
    for clock in range(data.travel_matrix.shape[1]):
        travel, times = data.matrices[data.travel_matrix[route, clock]], summaries.times[route, clock]
        ready, due = data.windows[route, clock, item, 0], data.windows[route, clock, item, 1]
        time = max(times[position, EARLIEST] + travel[routes.nodes[route, position], item], ready)
        arrival = min(time, due) + travel[item, routes.nodes[route, position + 1]]
        warp = max(time - due, 0.0) + max(arrival - times[position + 1, LATEST], 0.0)
        warp += times[position, PREFIX_WARP] + times[position + 1, SUFFIX_WARP]
        column = FIRST_VIOLATION + data.capacity.shape[1] + clock
        delta += workspace.weights[column] * (warp - routes.values[route, column])
    return delta


@helper
def compute_load_delta(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int, item: int, partner: int
) -> float:
    """Return the change in weighted excess load if `route` takes `item` and `partner`. The depot has no demand."""
    delta = 0.0
    for load in range(data.capacity.shape[1]):
        demand = data.demand[route, load, item] + data.demand[route, load, partner]
        excess, column = summaries.loads[route, load] + demand - data.capacity[route, load], FIRST_VIOLATION + load
        delta += workspace.weights[column] * (max(excess, 0.0) - routes.values[route, column])
    return delta


@helper
def compute_insertion_delta(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int, position: int, item: int
) -> float:
    """Return the change in weighted cost and time warp if `item` is inserted after `position`."""
    previous, following = routes.nodes[route, position], routes.nodes[route, position + 1]
    delta = get_arc_weight(data, workspace, route, previous, item) + get_arc_weight(
        data, workspace, route, item, following
    )
    delta -= get_arc_weight(data, workspace, route, previous, following)
    return delta + compute_warp_delta(data, routes, summaries, workspace, route, position, item)

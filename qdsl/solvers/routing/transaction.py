"""The changes of one iteration: a route is saved before its first edit, so that a rejected iteration can be undone."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem.route_data import FIRST_VIOLATION, PROGRAM_COST, RouteData
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.search_state import make_record_type
from qdsl.solvers.routing.interpreter import Routes, run_program
from qdsl.solvers.routing.summaries import Summaries, summarize_route

CONTROLS = make_record_type(
    work="i8",  # counted, not timed: a unit is about a nanosecond
    shared_entry="i8",
    has_program="?",
    saved_count="i8",
    removed_count="i8",
    stamp="i8",  # incremented for each insertion
    run_objective="f8",  # the best feasible one of the current run
    log_delta_sum="f8",  # over the iterations that raised the cost
    delta_count="i8",
)

_INSTRUCTION_WORK, _NODE_WORK, _ROUTE_WORK = 3, 7, 50


class Workspace(NamedTuple):
    controls: Array
    weights: Floats  # (score columns,)
    saved_routes: Ints
    saved_lengths: Ints  # (routes,): -1 unless the route is saved
    saved_nodes: Array
    saved_values: Floats
    removed: Ints
    sort_keys: Floats
    route_stamps: Ints  # the insertion in which each route, and then each class of empty routes, was last scanned
    scanned_routes: Ints
    route_offsets: Floats
    candidates: Ints  # (n + routes, 2): a route and a position
    candidate_deltas: Floats
    trial_values: Floats  # (2, columns)
    assignment: Ints

    @staticmethod
    def from_routes(routes: Routes, score_count: int, variable_count: int) -> Workspace:
        n, route_count = len(routes.route_of), len(routes.lengths)
        return Workspace(
            np.zeros(1, CONTROLS),
            np.ones(score_count),
            np.zeros(route_count, np.int64),
            np.full(route_count, -1),
            np.zeros(routes.nodes.shape, routes.nodes.dtype),
            np.zeros(routes.values.shape),
            np.zeros(n, np.int64),
            np.zeros(n),
            np.zeros(2 * route_count, np.int64),
            np.zeros(route_count, np.int64),
            np.zeros(route_count),
            np.zeros((n + route_count, 2), np.int64),
            np.zeros(n + route_count),
            np.zeros((2, routes.values.shape[1])),
            np.zeros(variable_count, np.int64),
        )


@helper
def copy_prefix(source: Array, target: Array, count: int) -> None:
    for index in range(count):
        target[index] = source[index]


@helper(inline=False)
def save_route(routes: Routes, workspace: Workspace, route: int) -> None:
    if workspace.saved_lengths[route] < 0:
        controls = workspace.controls[0]
        workspace.saved_routes[controls.saved_count] = route
        controls.saved_count += 1
        workspace.saved_lengths[route] = routes.lengths[route]
        copy_prefix(routes.nodes[route], workspace.saved_nodes[route], routes.lengths[route] + 2)
        copy_prefix(routes.values[route], workspace.saved_values[route], routes.values.shape[1])


@helper
def update_summaries(data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int) -> None:
    summarize_route(data, routes, summaries, route)
    pass_count = 1 + 2 * data.travel_matrix.shape[1]
    workspace.controls[0].work += _ROUTE_WORK + _NODE_WORK * pass_count * routes.lengths[route]


@helper(inline=False)
def evaluate_route(routes: Routes, workspace: Workspace, route: int) -> None:
    """Run the program on `route`, or on the shared terms if `route` is the number of routes."""
    controls = workspace.controls[0]
    if controls.has_program:
        entry = controls.shared_entry if route == len(routes.lengths) else 0
        controls.work += _INSTRUCTION_WORK * run_program(routes, entry, route)


@helper
def get_program_penalty(data: RouteData, routes: Routes, workspace: Workspace, route: int) -> float:
    """Return the weighted violation of the program's constraints on `route`."""
    penalty = 0.0
    for column in range(FIRST_VIOLATION + data.capacity.shape[1] + data.travel_matrix.shape[1], data.score_count):
        penalty += workspace.weights[column] * routes.values[route, column]
    return penalty


@helper
def get_program_energy(data: RouteData, routes: Routes, workspace: Workspace, route: int) -> float:
    """Return the program's cost and penalty on `route` and on the shared terms."""
    shared = len(routes.lengths)
    cost = routes.values[route, PROGRAM_COST] + routes.values[shared, PROGRAM_COST]
    penalty = get_program_penalty(data, routes, workspace, route)
    return cost + penalty + get_program_penalty(data, routes, workspace, shared)


@helper
def insert_node(routes: Routes, route: int, position: int, item: int) -> None:
    nodes = routes.nodes[route]
    for index in range(routes.lengths[route] + 1, position - 1, -1):
        nodes[index + 1] = nodes[index]
    nodes[position] = item
    routes.route_of[item] = route
    routes.lengths[route] += 1


@helper
def remove_node(routes: Routes, route: int, position: int) -> None:
    nodes = routes.nodes[route]
    routes.route_of[nodes[position]] = -1
    for index in range(position, routes.lengths[route] + 1):
        nodes[index] = nodes[index + 1]
    routes.lengths[route] -= 1


@helper
def update_positions(routes: Routes, route: int, first_position: int) -> None:
    for position in range(first_position, routes.lengths[route] + 1):
        routes.position_of[routes.nodes[route, position]] = position


@helper
def compute_column_delta(routes: Routes, workspace: Workspace, column: int) -> float:
    """Return the change of `column`, summed over the routes, since the start of the iteration."""
    shared = len(routes.lengths)
    delta = routes.values[shared, column] - workspace.saved_values[shared, column]
    for index in range(workspace.controls[0].saved_count):
        route = workspace.saved_routes[index]
        delta += routes.values[route, column] - workspace.saved_values[route, column]
    return delta


@helper(inline=False)
def end_transaction(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, is_accepted: bool
) -> None:
    """Keep the changes if `is_accepted`, and otherwise restore the saved routes."""
    controls, shared, column_count = workspace.controls[0], len(routes.lengths), routes.values.shape[1]
    for index in range(controls.saved_count):
        route = workspace.saved_routes[index]
        if not is_accepted:
            routes.lengths[route] = workspace.saved_lengths[route]
            copy_prefix(workspace.saved_nodes[route], routes.nodes[route], routes.lengths[route] + 2)
            copy_prefix(workspace.saved_values[route], routes.values[route], column_count)
            update_summaries(data, routes, summaries, workspace, route)
        workspace.saved_lengths[route] = -1
    controls.saved_count = 0
    if is_accepted:
        copy_prefix(routes.values[shared], workspace.saved_values[shared], column_count)
    else:
        copy_prefix(workspace.saved_values[shared], routes.values[shared], column_count)

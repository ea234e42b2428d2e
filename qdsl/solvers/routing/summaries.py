"""The summaries of a route, from which the cost of an insertion follows in constant time.

A late arrival is penalised as time warp: the clock is set back to the due time, so one delay counts once. A prefix is
then summarised by its earliest finish and its warp, and a suffix by its latest start and its warp.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.problem.route_data import ARC_COST, FIRST_VIOLATION, GUIDE_COST, PROGRAM_COST, RouteData
from qdsl.problem.route_program import VARIABLE_ADDRESS, RouteProgram
from qdsl.problem.routing_term import RoutingTerm
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.routing.interpreter import Routes, run_program

EARLIEST, PREFIX_WARP, LATEST, SUFFIX_WARP = range(4)


class Summaries(NamedTuple):
    arc_costs: Floats  # (routes, n + 2): of the arc that leaves each position
    loads: Floats  # (routes, loads)
    times: Floats  # (routes, clocks, n + 2, 4)


def allocate_state(data: RouteData, program: RouteProgram) -> tuple[Routes, Summaries]:
    """Return empty routes, with every item removed, and storage for their summaries."""
    (route_count, clock_count), n = data.travel_matrix.shape, data.matrices.shape[1] - 1
    nodes = np.zeros((route_count, n + 2), np.uint32)
    nodes[:, :2] = n
    routes = Routes(
        nodes,
        np.zeros(route_count, np.int64),
        np.full(n, -1),
        np.zeros(n, np.int64),
        np.zeros((route_count + 1, data.column_count)),
        program.code,
        program.memory.copy(),
    )
    times = np.zeros((route_count, clock_count, n + 2, 4))
    return routes, Summaries(np.zeros(nodes.shape), np.zeros(data.capacity.shape), times)


@helper(inline=False)
def summarize_route(data: RouteData, routes: Routes, summaries: Summaries, route: int) -> None:
    """Recompute the summaries of `route`, its items' positions, and the values that do not come from the program."""
    nodes, length, values = routes.nodes[route], routes.lengths[route], routes.values[route]
    costs, arc_costs, total = data.matrices[data.cost_matrix[route]], summaries.arc_costs[route], 0.0
    for position in range(length + 1):
        arc_costs[position] = costs[nodes[position], nodes[position + 1]]
        total += arc_costs[position]
    values[ARC_COST] = total
    for position in range(1, length + 1):
        routes.route_of[nodes[position]], routes.position_of[nodes[position]] = route, position
    if len(data.guide_matrix):
        distances, total = data.matrices[data.guide_matrix[route]], 0.0
        for position in range(length + 1):
            total += distances[nodes[position], nodes[position + 1]]
        values[GUIDE_COST] = total
    load_count = data.capacity.shape[1]
    for load in range(load_count):
        demand, total = data.demand[route, load], 0.0
        for position in range(length + 1):
            total += demand[nodes[position]]
        summaries.loads[route, load] = total
        values[FIRST_VIOLATION + load] = max(total - data.capacity[route, load], 0.0)
    for clock in range(data.travel_matrix.shape[1]):
        travel, windows = data.matrices[data.travel_matrix[route, clock]], data.windows[route, clock]
        times, time, warp = summaries.times[route, clock], 0.0, 0.0
        for position in range(1, length + 2):
            node = nodes[position]
            time = max(time + travel[nodes[position - 1], node], windows[node, 0])
            warp += max(time - windows[node, 1], 0.0)
            time = min(time, windows[node, 1])
            times[position, EARLIEST], times[position, PREFIX_WARP] = time, warp
        values[FIRST_VIOLATION + load_count + clock] = warp
        time, warp = np.inf, 0.0
        for position in range(length + 1, 0, -1):
            node = nodes[position]
            time = min(time, windows[node, 1])
            warp += max(windows[node, 0] - time, 0.0)
            time = max(time, windows[node, 0])
            times[position, LATEST], times[position, SUFFIX_WARP] = time, warp
            time -= travel[nodes[position - 1], node]


@helper
def encode_assignment(routes: Routes, assignment: Ints) -> None:
    """Write the items in route order, the end of each route but the last, and the other variables to `assignment`."""
    n, route_count, end = len(routes.route_of), len(routes.lengths), 0
    for route in range(route_count):
        for position in range(routes.lengths[route]):
            assignment[end + position] = routes.nodes[route, position + 1]
        end += routes.lengths[route]
        if route < route_count - 1:
            assignment[n + route] = end
    for index in range(len(assignment) - (n + route_count - 1)):
        assignment[n + route_count - 1 + index] = int(routes.memory[VARIABLE_ADDRESS + index])


@kernel
def evaluate_assignments(
    route_data: RouteData,
    route_arrays: Routes,
    summary_arrays: Summaries,
    shared_entry: int,
    assignments: Ints,
    objectives: Floats,
    violation_counts: Ints,
) -> None:
    """Fill `objectives` and `violation_counts`. The routes and summaries are overwritten."""
    data, routes, summaries = make_reference(route_data), make_reference(route_arrays), make_reference(summary_arrays)
    n, route_count = len(routes.route_of), len(routes.lengths)
    for sample in range(len(assignments)):
        assignment, start, objective, violation_count = assignments[sample], 0, 0.0, 0
        for index in range(len(assignment) - (n + route_count - 1)):
            routes.memory[VARIABLE_ADDRESS + index] = assignment[n + route_count - 1 + index]
        for route in range(route_count):
            end = assignment[n + route] if route < route_count - 1 else n
            violation_count += end < start
            length = routes.lengths[route] = max(end - start, 0)
            for position in range(length):
                routes.nodes[route, position + 1] = assignment[start + position]
            routes.nodes[route, length + 1] = n
            start += length
            summarize_route(data, routes, summaries, route)
        for route in range(route_count + 1):
            run_program(routes, shared_entry if route == route_count else 0, route)
            objective += routes.values[route, ARC_COST] + routes.values[route, PROGRAM_COST]
            for column in range(FIRST_VIOLATION, data.score_count):
                violation_count += routes.values[route, column] > 0
        objectives[sample], violation_counts[sample] = objective, violation_count


def evaluate_term(term: RoutingTerm, assignments: Ints) -> tuple[Floats, Ints]:
    objectives, violation_counts = np.empty(len(assignments)), np.empty(len(assignments), np.int64)
    state, assignments = allocate_state(term.data, term.program), np.array(assignments, np.int64, order="C")
    evaluate_assignments(term.data, *state, term.program.shared_entry, assignments, objectives, violation_counts)
    return objectives, violation_counts

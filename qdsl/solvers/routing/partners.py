"""Detection of items that must share a route, such as a pickup and its delivery, by running the program on them.

The moves remove and insert such a pair together. It only directs the search: the program still evaluates every route.
"""

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.problem.route_data import FIRST_VIOLATION, RouteData
from qdsl.problem.route_program import RouteProgram
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.routing.interpreter import Routes, run_program
from qdsl.solvers.routing.summaries import allocate_state

PARTNER, CAN_LEAD = range(2)
_MAX_INSTRUCTIONS = 60_000_000


def find_partners(data: RouteData, program: RouteProgram) -> Ints:
    """Return for each item its partner or -1, and whether it can precede that partner.

    Two items are partners if a route with either alone violates a constraint, and only the other one repairs it.
    """
    routes, _ = allocate_state(data, program)
    partners = np.full((len(routes.route_of), 2), -1)
    first_column = FIRST_VIOLATION + data.capacity.shape[1] + data.travel_matrix.shape[1]
    if first_column < data.score_count:
        _match_items(routes, program.shared_entry, first_column, data.score_count, partners)
    return partners


@kernel
def _match_items(route_arrays: Routes, shared_entry: int, first_column: int, end_column: int, partners: Ints) -> None:
    routes, n, none = make_reference(route_arrays), len(partners), np.int64(-1)
    columns = first_column, end_column
    baseline, instruction_count = _measure_route(routes, shared_entry, columns, none, none)
    for item in range(n):
        if partners[item, PARTNER] >= 0 or _measure_route(routes, shared_entry, columns, item, none)[0] <= baseline:
            continue
        match_count, partner, can_lead, can_follow = 0, 0, False, False
        for other in range(item + 1, n):
            if partners[other, PARTNER] < 0 and match_count < 2 and instruction_count < _MAX_INSTRUCTIONS:
                leading, step_count = _measure_route(routes, shared_entry, columns, item, other)
                following, _ = _measure_route(routes, shared_entry, columns, other, item)
                instruction_count += 2 * step_count
                if min(leading, following) <= baseline:
                    match_count, partner = match_count + 1, other
                    can_lead, can_follow = leading <= baseline, following <= baseline
        if match_count == 1 and _measure_route(routes, shared_entry, columns, partner, none)[0] > baseline:
            partners[item, PARTNER], partners[item, CAN_LEAD] = partner, can_lead
            partners[partner, PARTNER], partners[partner, CAN_LEAD] = item, can_follow


@helper(inline=False)
def _measure_route(
    routes: Routes, shared_entry: int, columns: tuple[int, int], first: int, second: int
) -> tuple[float, int]:
    """Return the violation if the last route holds `first` and `second` (-1 for none), and the instructions run."""
    route, shared = len(routes.lengths) - 1, len(routes.lengths)
    routes.lengths[route] = 0
    for item in (first, second):
        if item >= 0:
            routes.lengths[route] += 1
            routes.nodes[route, routes.lengths[route]] = item
            routes.route_of[item], routes.position_of[item] = route, routes.lengths[route]
    step_count = run_program(routes, np.int64(0), route) + run_program(routes, shared_entry, shared)
    violation = 0.0
    for column in range(columns[0], columns[1]):
        violation += routes.values[route, column] + routes.values[shared, column]
    for item in (first, second):
        if item >= 0:
            routes.route_of[item] = -1
    return violation, step_count

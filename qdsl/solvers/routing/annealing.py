"""The routing kernel: an iteration makes one move, reinserts what it removed, and applies the Metropolis criterion."""

import math

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.problem.route_data import ARC_COST, FIRST_VIOLATION, GUIDE_COST, PROGRAM_COST, RouteData
from qdsl.problem.route_program import VARIABLE_ADDRESS
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.jit.rng import draw_exponential, draw_integer, draw_uniform
from qdsl.solvers.local_search.search_state import SearchContext, adapt_weight, record_solution
from qdsl.solvers.routing.interpreter import Routes
from qdsl.solvers.routing.moves import (
    change_variable,
    cross_arcs,
    exchange_tails,
    relocate_randomly,
    remove_dependent_items,
    remove_partners,
    remove_strings,
)
from qdsl.solvers.routing.neighbourhood import Neighbourhood
from qdsl.solvers.routing.recreate import recreate_routes
from qdsl.solvers.routing.summaries import Summaries, encode_assignment
from qdsl.solvers.routing.transaction import (
    Workspace,
    compute_column_delta,
    end_transaction,
    evaluate_route,
    get_program_penalty,
    save_route,
    update_summaries,
)

_CROSSING_PROBABILITY, _VEHICLE_PROBABILITY, _RELOCATION_PROBABILITY = 0.15, 0.04, 0.02
_VARIABLE_PROBABILITY = 0.3
_RUIN_PROBABILITY = 0.4
"""Of following another move by string removal, which repairs the violations that it caused."""
_ITERATION_WORK = 600
_MIN_RELATIVE_DELTA = 1e-9


@kernel
def run_iterations(
    route_data: RouteData,
    neighbourhood_data: Neighbourhood,
    route_arrays: Routes,
    summary_arrays: Summaries,
    workspace_arrays: Workspace,
    context: SearchContext,
    totals: Floats,
) -> None:
    """Iterate until `work_limit` or the target in `context`. `totals` holds the column sums of the current routes.

    If `workspace.removed` is not empty, the first iteration inserts its items and is always accepted.
    """
    data, neighbourhood = make_reference(route_data), make_reference(neighbourhood_data)
    routes, summaries = make_reference(route_arrays), make_reference(summary_arrays)
    workspace = make_reference(workspace_arrays)
    search, controls, rng, weights = context.search[0], workspace.controls[0], context.rng, workspace.weights
    variable_values, variable_count = routes.memory[VARIABLE_ADDRESS:], len(neighbourhood.variable_sizes)
    while controls.work < search.work_limit and search.cutoff > search.target:
        is_construction = controls.removed_count > 0
        variable, other_variable, old_value = -1, -1, 0.0
        if variable_count and not is_construction and draw_uniform(rng) < _VARIABLE_PROBABILITY:
            variable = draw_integer(rng, variable_count)
            old_value = variable_values[variable]
            other_variable = change_variable(neighbourhood, routes, rng, variable)
        if is_construction or variable >= 0:
            for route in range(len(routes.lengths)):
                save_route(routes, workspace, route)
        if not is_construction:
            _apply_move(data, neighbourhood, routes, workspace, rng, variable >= 0)
        _evaluate_saved_routes(data, routes, summaries, workspace, not is_construction and variable < 0)
        recreate_routes(data, neighbourhood, routes, summaries, workspace, rng)

        objective, objective_delta, cost_delta, delta = totals[ARC_COST] + totals[PROGRAM_COST], 0.0, 0.0, 0.0
        for column in range(data.score_count):
            column_delta = weights[column] * compute_column_delta(routes, workspace, column)
            delta += column_delta
            cost_delta += column_delta if column < FIRST_VIOLATION else 0.0
            objective_delta += column_delta if column < FIRST_VIOLATION and column != GUIDE_COST else 0.0
        if cost_delta > _MIN_RELATIVE_DELTA * abs(objective) and not is_construction:
            controls.log_delta_sum += math.log(cost_delta)
            controls.delta_count += 1
        is_accepted = is_construction or delta <= search.temperature * draw_exponential(rng)
        if is_accepted or objective + objective_delta < search.cutoff:
            _record_routes(data, routes, workspace, context, totals, is_accepted)
        if variable >= 0 and not is_accepted:
            variable_values[other_variable] = variable_values[variable]
            variable_values[variable] = old_value
        end_transaction(data, routes, summaries, workspace, is_accepted)
        for column in range(FIRST_VIOLATION, data.score_count):
            weights[column] = adapt_weight(weights[column], totals[column] > 0, search)
        search.move_count += 1
        controls.work += _ITERATION_WORK


@helper(inline=False)
def _apply_move(
    data: RouteData, neighbourhood: Neighbourhood, routes: Routes, workspace: Workspace, rng: Array, has_moved: bool
) -> None:
    """Apply a random move. If `has_moved`, a variable has been changed, and only string removal may follow."""
    n, route_count, choice = len(routes.route_of), len(routes.lengths), draw_uniform(rng)
    item = draw_integer(rng, n)
    if has_moved:
        pass
    elif choice < _CROSSING_PROBABILITY and n > 1:
        item, has_moved = cross_arcs(data, neighbourhood, routes, workspace, rng), True
    elif choice < _CROSSING_PROBABILITY + _RELOCATION_PROBABILITY:
        relocate_randomly(routes, workspace, rng, item)
        has_moved = True
    elif choice < _CROSSING_PROBABILITY + _RELOCATION_PROBABILITY + _VEHICLE_PROBABILITY:
        # Give a route to a vehicle of another class, or its tail to an empty route.
        route, other = routes.route_of[item], draw_integer(rng, route_count)
        is_split = routes.lengths[other] == 0 and draw_integer(rng, 2) == 0
        if is_split or data.route_class[route] != data.route_class[other]:
            exchange_tails(routes, workspace, route, routes.position_of[item] if is_split else 1, other, np.int64(1))
            has_moved = True
    if not has_moved or draw_uniform(rng) < _RUIN_PROBABILITY:
        remove_strings(neighbourhood, routes, workspace, rng, item)
        remove_partners(neighbourhood, routes, workspace)


@helper(inline=False)
def _evaluate_saved_routes(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, removes_dependents: bool
) -> None:
    controls, shared = workspace.controls[0], len(routes.lengths)
    shared_penalty = get_program_penalty(data, routes, workspace, shared)
    for index in range(controls.saved_count):
        route = workspace.saved_routes[index]
        workspace.route_offsets[route] = get_program_penalty(data, routes, workspace, route)
        update_summaries(data, routes, summaries, workspace, route)
        evaluate_route(routes, workspace, route)
    evaluate_route(routes, workspace, shared)
    if controls.has_program and controls.removed_count and removes_dependents:
        for index in range(controls.saved_count):
            route = workspace.saved_routes[index]
            remove_dependent_items(data, routes, workspace, route, workspace.route_offsets[route] + shared_penalty)
            update_summaries(data, routes, summaries, workspace, route)


@helper(inline=False)
def _record_routes(
    data: RouteData, routes: Routes, workspace: Workspace, context: SearchContext, totals: Floats, is_accepted: bool
) -> None:
    """Offer the routes to the pool. Sums are recomputed, so that no rounding error accumulates in them."""
    search = context.search[0]
    search.objective, search.violation_count = 0.0, 0
    for column in range(data.score_count):
        total = 0.0
        for route in range(len(routes.values)):
            total += routes.values[route, column]
        if is_accepted:
            totals[column] = total
        search.objective += total if column < FIRST_VIOLATION and column != GUIDE_COST else 0.0
        search.violation_count += column >= FIRST_VIOLATION and total > 0
    workspace.controls[0].work += data.score_count * len(routes.values)
    if not search.violation_count:
        workspace.controls[0].run_objective = min(workspace.controls[0].run_objective, search.objective)
    if not search.violation_count and search.objective < search.cutoff:
        encode_assignment(routes, workspace.assignment)
        record_solution(context, workspace.assignment, np.bool_(True))

"""The moves that start an iteration. Each edits routes within the transaction, and may leave items removed.

String removal follows Christiaens and Vanden Berghe, "Slack induction by string removals for vehicle routing
problems" (2020). With reinsertion it covers relocation, swaps and Or-opt.
"""

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.problem.route_data import RouteData
from qdsl.problem.route_program import VARIABLE_ADDRESS
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer, draw_uniform
from qdsl.solvers.routing.deltas import get_arc_weight
from qdsl.solvers.routing.interpreter import Routes
from qdsl.solvers.routing.neighbourhood import Neighbourhood
from qdsl.solvers.routing.partners import PARTNER
from qdsl.solvers.routing.transaction import (
    Workspace,
    evaluate_route,
    get_program_penalty,
    insert_node,
    remove_node,
    save_route,
    update_positions,
)

_MEAN_REMOVED_COUNT, _MAX_STRING_LENGTH = 10, 10
_SPLIT_PROBABILITY, _SPLIT_END_PROBABILITY = 0.5, 0.1
"""A split string keeps a substring in the route, whose length is geometrically distributed."""
_WHOLE_ROUTE_PROBABILITY, _MAX_WHOLE_ROUTE_LENGTH = 0.01, 30
_NEAR_COUNT = 10
_CROSSING_ATTEMPT_COUNT = 8
_MAX_DEPENDENT_COUNT = 10


@helper
def _remove_item(routes: Routes, workspace: Workspace, route: int, position: int) -> None:
    controls = workspace.controls[0]
    workspace.removed[controls.removed_count] = routes.nodes[route, position]
    controls.removed_count += 1
    remove_node(routes, route, position)


@helper(inline=False)
def remove_strings(
    neighbourhood: Neighbourhood, routes: Routes, workspace: Workspace, rng: Array, seed_item: int
) -> None:
    """Remove one string of consecutive items from each of a few routes near `seed_item`."""
    controls, n, used_count = workspace.controls[0], len(routes.route_of), 0
    for length in routes.lengths:
        used_count += length > 0
    max_length = min(_MAX_STRING_LENGTH, n / used_count)
    mean_count = _MEAN_REMOVED_COUNT * (draw_uniform(rng) if controls.has_program else 1.0)
    string_count = int(draw_uniform(rng) * max(4 * mean_count / (1 + max_length) - 1, 1.5)) + 1
    controls.stamp += 1
    for rank in range(neighbourhood.neighbours.shape[1]):
        item = np.int64(neighbourhood.neighbours[seed_item, rank])
        item = item if neighbourhood.has_distances else draw_integer(rng, n)
        route = routes.route_of[item]
        if route < 0 or workspace.route_stamps[route] == controls.stamp:
            continue
        workspace.route_stamps[route] = controls.stamp
        save_route(routes, workspace, route)
        length, position = routes.lengths[route], routes.position_of[item]
        removed_count, kept_count = int(draw_uniform(rng) * min(length, max_length)) + 1, 0
        if length <= _MAX_WHOLE_ROUTE_LENGTH and draw_uniform(rng) < _WHOLE_ROUTE_PROBABILITY:
            removed_count = length
        if 1 < removed_count < length and draw_uniform(rng) < _SPLIT_PROBABILITY:
            kept_count = 1
            while removed_count + kept_count < length and draw_uniform(rng) > _SPLIT_END_PROBABILITY:
                kept_count += 1
        span = removed_count + kept_count
        first = max(1, position - span + 1)
        first += draw_integer(rng, min(position, length - span + 1) - first + 1)
        split = 1 + draw_integer(rng, max(removed_count - 1, 1))
        for index in range(removed_count):
            _remove_item(routes, workspace, route, first + (kept_count if index >= split else 0))
        string_count -= 1
        if not string_count:
            return


@helper
def remove_partners(neighbourhood: Neighbourhood, routes: Routes, workspace: Workspace) -> None:
    """Remove the partner of each removed item."""
    for index in range(workspace.controls[0].removed_count):
        partner = neighbourhood.partners[workspace.removed[index], PARTNER]
        if partner >= 0 and routes.route_of[partner] >= 0:
            route, position = routes.route_of[partner], 1
            while routes.nodes[route, position] != partner:
                position += 1
            save_route(routes, workspace, route)
            _remove_item(routes, workspace, route, position)


@helper(inline=False)
def remove_dependent_items(data: RouteData, routes: Routes, workspace: Workspace, route: int, penalty: float) -> None:
    """Remove the items of `route` whose removal lowers the program's penalty, until that is at most `penalty`.

    So the items that the model ties to a removed one follow it out of the route, however many they are.
    """
    shared, removed_count = len(routes.lengths), 0
    current = get_program_penalty(data, routes, workspace, route) + get_program_penalty(data, routes, workspace, shared)
    for position in range(routes.lengths[route], 0, -1):
        if current <= penalty or removed_count == _MAX_DEPENDENT_COUNT:
            break
        item = np.int64(routes.nodes[route, position])
        _remove_item(routes, workspace, route, position)
        update_positions(routes, route, position)
        evaluate_route(routes, workspace, route)
        evaluate_route(routes, workspace, shared)
        trial = get_program_penalty(data, routes, workspace, route)
        trial += get_program_penalty(data, routes, workspace, shared)
        if trial < current:
            current, removed_count = trial, removed_count + 1
        else:
            workspace.controls[0].removed_count -= 1
            insert_node(routes, route, position, item)
            update_positions(routes, route, position)
    evaluate_route(routes, workspace, route)
    evaluate_route(routes, workspace, shared)


@helper(inline=False)
def cross_arcs(data: RouteData, neighbourhood: Neighbourhood, routes: Routes, workspace: Workspace, rng: Array) -> int:
    """Join an item to a neighbour by 2-opt within a route or 2-opt* between two, and return the item.

    Of a few random pairs, the one whose two new arcs cost least is used.
    """
    n, best_delta, item, successor = len(routes.route_of), np.inf, 0, 0
    for _ in range(_CROSSING_ATTEMPT_COUNT):
        a = draw_integer(rng, n)
        b = np.int64(neighbourhood.neighbours[a, 1 + draw_integer(rng, min(_NEAR_COUNT, n - 1))])
        route, other = routes.route_of[a], routes.route_of[b]
        after_a = routes.nodes[route, routes.position_of[a] + 1]
        beside_b = routes.nodes[other, routes.position_of[b] + (1 if route == other else -1)]
        delta = get_arc_weight(data, workspace, route, a, b) - get_arc_weight(data, workspace, route, a, after_a)
        delta += get_arc_weight(data, workspace, other, beside_b, after_a)
        delta -= get_arc_weight(data, workspace, other, beside_b, b)
        if delta < best_delta and after_a != b:
            best_delta, item, successor = delta, a, int(b)
    route, other = routes.route_of[item], routes.route_of[successor]
    first, second = routes.position_of[item], routes.position_of[successor]
    if route != other:
        exchange_tails(routes, workspace, route, first + 1, other, second)
    else:
        save_route(routes, workspace, route)
        nodes, left, right = routes.nodes[route], min(first, second) + 1, max(first, second)
        for offset in range((right - left + 1) // 2):
            nodes[left + offset], nodes[right - offset] = nodes[right - offset], nodes[left + offset]
        update_positions(routes, route, left)
    return item


@helper(inline=False)
def exchange_tails(routes: Routes, workspace: Workspace, route: int, start: int, other: int, other_start: int) -> None:
    """Exchange the nodes of `route` from position `start` with those of `other` from `other_start`.

    Neither route may have been edited in this iteration, since the tails are read from the saved copies.
    """
    save_route(routes, workspace, route)
    save_route(routes, workspace, other)
    for _ in range(2):
        tail_length = workspace.saved_lengths[other] + 1 - other_start
        for offset in range(tail_length + 1):
            routes.nodes[route, start + offset] = workspace.saved_nodes[other, other_start + offset]
        routes.lengths[route] = start - 1 + tail_length
        for position in range(start, start + tail_length):
            routes.route_of[routes.nodes[route, position]] = route
        update_positions(routes, route, start)
        route, start, other, other_start = other, other_start, route, start


@helper(inline=False)
def relocate_randomly(routes: Routes, workspace: Workspace, rng: Array, item: int) -> None:
    """Move `item` to a uniformly random route and position, which greedy insertion might never choose."""
    route, other = routes.route_of[item], draw_integer(rng, len(routes.lengths))
    save_route(routes, workspace, route)
    save_route(routes, workspace, other)
    remove_node(routes, route, routes.position_of[item])
    insert_node(routes, other, 1 + draw_integer(rng, routes.lengths[other] + 1), item)
    update_positions(routes, route, 1)
    update_positions(routes, other, 1)


@helper
def change_variable(neighbourhood: Neighbourhood, routes: Routes, rng: Array, variable: int) -> int:
    """Give `variable` a new value, and return the variable that it exchanged values with, or else `variable`."""
    values, sizes = routes.memory[VARIABLE_ADDRESS:], neighbourhood.variable_sizes
    start, group_size = neighbourhood.variable_groups[variable, 0], neighbourhood.variable_groups[variable, 1]
    other = start + draw_integer(rng, group_size) if group_size else draw_integer(rng, len(sizes))
    is_exchangeable = sizes[other] == sizes[variable] and neighbourhood.variable_groups[other, 1] == 0
    if group_size or (is_exchangeable and values[other] != values[variable] and draw_integer(rng, 3) == 0):
        values[variable], values[other] = values[other], values[variable]
        return other
    step = np.floor(sizes[variable] ** draw_uniform(rng)) * (2 * draw_integer(rng, 2) - 1)
    values[variable] = (values[variable] + step) % sizes[variable]
    return variable

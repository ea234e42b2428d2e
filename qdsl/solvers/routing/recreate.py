"""Greedy reinsertion of the removed items, in which each position is skipped with a small probability.

The summaries give the delta of every position in constant time. If there is a program, the positions with the best
deltas are then evaluated by it, each on its own route only.
"""

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.problem.route_data import GUIDE_COST, RouteData
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer, draw_uniform
from qdsl.solvers.routing.deltas import compute_insertion_delta, compute_load_delta, compute_warp_delta, get_arc_weight
from qdsl.solvers.routing.interpreter import Routes
from qdsl.solvers.routing.neighbourhood import Neighbourhood
from qdsl.solvers.routing.partners import CAN_LEAD, PARTNER
from qdsl.solvers.routing.summaries import Summaries
from qdsl.solvers.routing.transaction import (
    Workspace,
    copy_prefix,
    evaluate_route,
    get_program_energy,
    get_program_penalty,
    insert_node,
    remove_node,
    save_route,
    update_positions,
    update_summaries,
)

_SKIP_PROBABILITY = 0.01
_RANDOM_ORDER_PROBABILITY = 0.35
_MAX_SORTED_COUNT = 2_000
_NEAR_COUNT = 16
"""The routes of this many neighbours are scanned first. Other used routes are scanned only to avoid a violation."""
_TRIAL_COUNT, _THOROUGH_TRIAL_COUNT, _THOROUGH_PROBABILITY = 6, 30, 0.04
"""The number of positions that the program evaluates for one item."""
_ROUTE_OFFSET_FRACTION = 0.5
"""Of the program's delta at one position, the fraction that is expected at the other positions of that route."""
_POSITION_WORK, _PAIR_WORK, _ROUTE_WORK = 6, 40, 12


@helper(inline=False)
def recreate_routes(
    data: RouteData,
    neighbourhood: Neighbourhood,
    routes: Routes,
    summaries: Summaries,
    workspace: Workspace,
    rng: Array,
) -> None:
    """Insert every item of `workspace.removed`."""
    controls = workspace.controls[0]
    _order_removed_items(neighbourhood, workspace, rng)
    is_thorough = draw_uniform(rng) < _THOROUGH_PROBABILITY
    for index in range(controls.removed_count):
        item, partner = workspace.removed[index], neighbourhood.partners[workspace.removed[index], PARTNER]
        if routes.route_of[item] >= 0:
            continue
        if partner >= 0 and routes.route_of[partner] < 0:
            if not neighbourhood.partners[item, CAN_LEAD]:
                item, partner = partner, item
            route, position = _locate_pair(data, routes, summaries, workspace, rng, item, partner)
            _insert_item(data, routes, summaries, workspace, route, position, item)
            item, count = partner, _list_positions(data, routes, summaries, workspace, route, position, partner)
            best = 0
        else:
            count, best = _scan_routes(data, neighbourhood, routes, summaries, workspace, rng, item)
        if controls.has_program and count > 1:
            best = _select_by_program(data, routes, workspace, item, count, is_thorough)
        _insert_item(
            data, routes, summaries, workspace, workspace.candidates[best, 0], workspace.candidates[best, 1], item
        )
    controls.removed_count = 0


@helper(inline=False)
def _insert_item(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int, position: int, item: int
) -> None:
    save_route(routes, workspace, route)
    insert_node(routes, route, position, item)
    update_summaries(data, routes, summaries, workspace, route)
    evaluate_route(routes, workspace, route)
    evaluate_route(routes, workspace, len(routes.lengths))


@helper(inline=False)
def _locate_pair(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, rng: Array, item: int, partner: int
) -> tuple[int, int]:
    """Return the route and position for `item` that cost least together with a later position for `partner`."""
    route_count, best_route, best_position, best_delta = len(routes.lengths), 0, 1, np.inf
    first_route = draw_integer(rng, route_count)
    for step in range(route_count):
        route = (first_route + step) % route_count
        load_delta = compute_load_delta(data, routes, summaries, workspace, route, item, partner)
        if load_delta > 0 and load_delta >= best_delta:
            continue
        later_delta = np.inf  # the least for `partner` after the current position
        workspace.controls[0].work += _ROUTE_WORK + _PAIR_WORK * routes.lengths[route]
        for position in range(routes.lengths[route], -1, -1):
            previous, following = routes.nodes[route, position], routes.nodes[route, position + 1]
            item_delta = compute_insertion_delta(data, routes, summaries, workspace, route, position, item)
            partner_delta = compute_insertion_delta(data, routes, summaries, workspace, route, position, partner)
            # Side by side, the two share one arc instead of each having an arc to the other's neighbour.
            adjacent_delta = partner_delta + get_arc_weight(data, workspace, route, item, partner)
            adjacent_delta += get_arc_weight(data, workspace, route, previous, following)
            adjacent_delta -= get_arc_weight(data, workspace, route, item, following)
            adjacent_delta -= get_arc_weight(data, workspace, route, previous, partner)
            delta, later_delta = (
                load_delta + item_delta + min(later_delta, adjacent_delta),
                min(later_delta, partner_delta),
            )
            if delta < best_delta and (best_delta == np.inf or draw_uniform(rng) >= _SKIP_PROBABILITY):
                best_route, best_position, best_delta = route, position + 1, delta
    return best_route, best_position


@helper
def _list_positions(
    data: RouteData, routes: Routes, summaries: Summaries, workspace: Workspace, route: int, first: int, item: int
) -> int:
    """Fill `workspace.candidates` with the positions of `route` after `first`, and return their number."""
    count = routes.lengths[route] + 1 - first
    for index in range(count):
        workspace.candidates[index, 0], workspace.candidates[index, 1] = route, first + index + 1
        workspace.candidate_deltas[index] = compute_insertion_delta(
            data, routes, summaries, workspace, route, first + index, item
        )
    return count


@helper
def _order_removed_items(neighbourhood: Neighbourhood, workspace: Workspace, rng: Array) -> None:
    removed, keys, count = workspace.removed, workspace.sort_keys, workspace.controls[0].removed_count
    for index in range(1, count):
        other = draw_integer(rng, index + 1)
        removed[index], removed[other] = removed[other], removed[index]
    if count > _MAX_SORTED_COUNT or draw_uniform(rng) < _RANDOM_ORDER_PROBABILITY:
        return
    priorities = neighbourhood.priorities[draw_integer(rng, len(neighbourhood.priorities))]
    for index in range(count):
        item, slot = removed[index], index
        while slot and keys[slot - 1] > priorities[item]:
            removed[slot], keys[slot] = removed[slot - 1], keys[slot - 1]
            slot -= 1
        removed[slot], keys[slot] = item, priorities[item]


@helper(inline=False)
def _scan_routes(
    data: RouteData,
    neighbourhood: Neighbourhood,
    routes: Routes,
    summaries: Summaries,
    workspace: Workspace,
    rng: Array,
    item: int,
) -> tuple[int, int]:
    """Fill `workspace.candidates` with positions for `item`. Return their number and the index of the best.

    Without a program, only a position that improves on all earlier ones becomes a candidate.
    """
    controls, stamps, weights = workspace.controls[0], workspace.route_stamps, workspace.weights
    route_count, depot = len(routes.lengths), len(routes.route_of)
    near_count = min(_NEAR_COUNT, neighbourhood.neighbours.shape[1]) if neighbourhood.has_distances else 0
    controls.stamp += 1
    stamp, has_program, has_guide = controls.stamp, controls.has_program, len(data.guide_matrix) > 0
    count, best, best_delta, is_penalised, work = 0, 0, np.inf, True, 0
    first_route, node = draw_integer(rng, route_count), np.uint32(item)
    for step in range(near_count + route_count):
        if step < near_count:
            route = routes.route_of[neighbourhood.neighbours[node, step]]
            if route < 0 or stamps[route] == stamp:
                continue
        else:
            route = first_route + step - near_count
            route -= route_count if route >= route_count else 0
            if routes.lengths[route] == 0:
                if stamps[route_count + data.route_class[route]] == stamp:
                    continue
                stamps[route_count + data.route_class[route]] = stamp
            elif stamps[route] == stamp or not (
                is_penalised or has_program or near_count == 0 or workspace.saved_lengths[route] >= 0
            ):
                continue
        stamps[route] = stamp
        work += _ROUTE_WORK
        load_delta = compute_load_delta(data, routes, summaries, workspace, route, node, depot)
        if load_delta > 0 and load_delta >= best_delta and not has_program:
            continue
        nodes, arc_costs, length = routes.nodes[route], summaries.arc_costs[route], routes.lengths[route]
        costs, is_symmetric = (
            data.matrices[data.cost_matrix[route]],
            neighbourhood.is_symmetric[data.cost_matrix[route]],
        )
        # A row is contiguous, so a symmetric matrix is read by rows only.
        entering = costs[depot, node]
        work += _POSITION_WORK * length
        for position in range(length + 1):
            following = nodes[position + 1]
            leaving = costs[node, following]
            delta = entering + leaving - arc_costs[position] + load_delta
            entering = leaving if is_symmetric else costs[following, node]
            if has_guide:
                guide, previous = data.matrices[data.guide_matrix[route]], nodes[position]
                detour = guide[previous, node] + guide[node, following] - guide[previous, following]
                delta += weights[GUIDE_COST] * detour
            if delta >= best_delta and count and not has_program:
                continue
            warp_delta = compute_warp_delta(data, routes, summaries, workspace, route, position, node)
            delta += warp_delta
            work += 2 * _POSITION_WORK
            if count and ((delta >= best_delta and not has_program) or draw_uniform(rng) < _SKIP_PROBABILITY):
                continue
            workspace.candidates[count, 0], workspace.candidates[count, 1] = route, position + 1
            workspace.candidate_deltas[count] = delta
            if delta < best_delta:
                best, best_delta, is_penalised = count, delta, load_delta > 0 or warp_delta > 0 or length == 0
            count += 1
    controls.work += work + 2 * (near_count + route_count)
    return count, best


@helper(inline=False)
def _select_by_program(
    data: RouteData, routes: Routes, workspace: Workspace, item: int, count: int, is_thorough: bool
) -> int:
    """Return the index of the best of `count` candidates, which are evaluated in the order of their estimates.

    The estimate assumes that an insertion removes the violations of its route and changes nothing else in the program.
    Evaluation ends when no estimate is below the best delta, unless the program has contradicted that assumption.
    """
    offsets, deltas, shared = workspace.route_offsets, workspace.candidate_deltas, len(routes.lengths)
    for route in range(shared):
        offsets[route] = -get_program_penalty(data, routes, workspace, route)
    can_prune = not is_thorough and get_program_penalty(data, routes, workspace, shared) == 0
    trial_count = _THOROUGH_TRIAL_COUNT if is_thorough else _TRIAL_COUNT if can_prune else 2 * _TRIAL_COUNT
    best, best_delta, column_count = 0, np.inf, routes.values.shape[1]
    copy_prefix(routes.values[shared], workspace.trial_values[1], column_count)
    for _ in range(min(trial_count, count)):
        candidate, estimate = 0, np.inf
        for index in range(count):
            if deltas[index] + offsets[workspace.candidates[index, 0]] < estimate:
                candidate, estimate = index, deltas[index] + offsets[workspace.candidates[index, 0]]
        workspace.controls[0].work += 2 * count
        if can_prune and estimate >= best_delta:
            break
        route, position = workspace.candidates[candidate, 0], workspace.candidates[candidate, 1]
        energy = get_program_energy(data, routes, workspace, route)
        penalty = get_program_penalty(data, routes, workspace, route)
        copy_prefix(routes.values[route], workspace.trial_values[0], column_count)
        insert_node(routes, route, position, item)
        update_positions(routes, route, position)
        evaluate_route(routes, workspace, route)
        evaluate_route(routes, workspace, shared)
        program_delta = get_program_energy(data, routes, workspace, route) - energy
        remove_node(routes, route, position)
        update_positions(routes, route, position)
        copy_prefix(workspace.trial_values[0], routes.values[route], column_count)
        copy_prefix(workspace.trial_values[1], routes.values[shared], column_count)
        if deltas[candidate] + program_delta < best_delta:
            best, best_delta = candidate, deltas[candidate] + program_delta
        can_prune &= program_delta + penalty >= -1e-9 * abs(energy)
        offsets[route] = _ROUTE_OFFSET_FRACTION * (program_delta + penalty) - penalty
        deltas[candidate] = np.inf
    return best

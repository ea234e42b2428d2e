"""The kernel for large symmetric tours: a move is a double-bridge kick, then Lin-Kernighan descent around it.

The descent's step is a sequential 3-opt move, which includes 2-opt and Or-opt. Only the nodes in a queue, whose edges
have changed, start a search. Every change is a logged reversal, so that a failed chain or a rejected kick is undone.
"""

from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.kernels.tsp_moves import reverse_path, wrap_position
from qdsl.solvers.local_search.search_state import (
    SearchContext,
    draw_threshold,
    make_record_type,
    record_acceptance,
    record_solution,
)

_MAX_CHAIN_STEPS = 6
_MAX_WALK_STEPS = 30
"""The edges of a kick are this many random steps apart at most, along candidate edges."""
_LOG_CAPACITY = 4096
_CHAIN_RESERVE = 3 * _MAX_CHAIN_STEPS + 4
_CANDIDATE_WORK = 9
_GAIN_TOLERANCE = 1e-11

_COUNTERS = make_record_type(
    queue_start="i8",
    queue_size="i8",
    log_size="i8",
    can_undo="?",  # the log has every reversal since the kick
    previous_objective="f8",
    next_node="i8",  # set by a step that did not improve the tour: the chain's new free end, or -1
    open_gain="f8",  # the chain's gain before it closes the tour
)


class TourState(NamedTuple):
    distance: Floats
    candidates: Array
    penalties: Floats
    order: Ints
    positions: Ints
    search: Array
    counters: Array
    queue: Ints  # circular
    is_queued: Array
    log: Ints  # (reversals, 3): the node before the segment, and its ends
    added_neighbours: Ints  # the other end of the edge that a chain last added at each node

    @staticmethod
    def from_tour(instance: tuple[Floats, Array, Floats], order: Ints, search: Array) -> TourState:
        """Return a state in which every node of the tour `order` is queued."""
        n, counters = len(order), np.zeros(1, _COUNTERS)
        counters["queue_size"] = n
        log = np.zeros((_LOG_CAPACITY, 3), np.int64)
        return TourState(
            *instance, order, np.argsort(order), search, counters, order.copy(), np.ones(n, bool), log, np.full(n, -1)
        )


@kernel
def run_kicks(state: TourState, context: SearchContext) -> None:
    """Kick and descend until the work limit, which may interrupt a descent; the next call continues it."""
    tour = make_reference(state)
    search, counters, n = context.search[0], tour.counters[0], len(tour.order)
    while search.work < search.work_limit:
        if not counters.queue_size:
            counters.log_size, counters.can_undo, counters.previous_objective = 0, True, search.objective
            _apply_kick(tour, context.rng)
        while counters.queue_size and search.work < search.work_limit:
            node = tour.queue[counters.queue_start]
            counters.queue_start, counters.queue_size = (counters.queue_start + 1) % n, counters.queue_size - 1
            tour.is_queued[node] = False
            if counters.log_size > _LOG_CAPACITY - _CHAIN_RESERVE:
                counters.log_size, counters.can_undo = 0, False
            _improve_node(tour, node)
        if not counters.queue_size:
            search.move_count += 1
            delta = search.objective - counters.previous_objective
            if counters.can_undo and delta > draw_threshold(context.rng, search.temperature):
                _undo_reversals(tour, np.int64(0), counters.previous_objective)
            elif counters.can_undo:
                record_acceptance(search, delta, delta)
        if record_solution(context, tour.order, search.work >= search.work_limit):
            return


@helper
def _get_adjacent(tour: TourState, node: int, orientation: int) -> int:
    return tour.order[wrap_position(tour.positions[np.uint64(node)] + orientation, len(tour.order))]


@helper
def _get_cost(tour: TourState, a: int, b: int) -> float:
    return tour.distance[np.uint64(a), np.uint64(b)] + tour.penalties[np.uint64(a)] + tour.penalties[np.uint64(b)]


@helper
def _count_steps(tour: TourState, start: int, end: int, orientation: int) -> np.uint64:
    offset = tour.positions[np.uint64(end)] - tour.positions[np.uint64(start)]
    return wrap_position(orientation * offset, len(tour.order))


@helper
def _enqueue_node(tour: TourState, node: int) -> None:
    if not tour.is_queued[node]:
        counters = tour.counters[0]
        tour.queue[wrap_position(counters.queue_start + counters.queue_size, len(tour.order))] = node
        tour.is_queued[node] = True
        counters.queue_size += 1


@helper(inline=False)
def _reverse_logged(tour: TourState, before: int, first: int, last: int) -> None:
    counters, search, distance = tour.counters[0], tour.search[0], tour.distance
    after = _get_adjacent(tour, last, 1 if _get_adjacent(tour, before, np.int64(1)) == first else -1)
    search.objective += (
        distance[before, last] + distance[first, after] - distance[before, first] - distance[last, after]
    )
    entry = tour.log[counters.log_size]
    entry[0], entry[1], entry[2] = before, first, last
    counters.log_size += 1
    reverse_path(tour.order, tour.positions, search, before, first, last)


@helper(inline=False)
def _undo_reversals(tour: TourState, log_size: int, objective: float) -> None:
    counters, search = tour.counters[0], tour.search[0]
    for index in range(counters.log_size - 1, log_size - 1, -1):
        reverse_path(tour.order, tour.positions, search, tour.log[index, 0], tour.log[index, 2], tour.log[index, 1])
    counters.log_size, search.objective = log_size, objective


@helper
def _apply_kick(tour: TourState, rng: Array) -> None:
    """Cut the tour after four nearby nodes, and turn its segments A B C D into A D C B."""
    n, step_count = len(tour.order), 1 + draw_integer(rng, _MAX_WALK_STEPS)
    origin = draw_integer(rng, n)
    low = middle = high = np.int64(0)  # the offsets of the other three cuts from `origin`
    for _ in range(3):
        node = origin
        for _ in range(step_count):
            node = np.int64(tour.candidates[node, draw_integer(rng, tour.candidates.shape[1])])
        offset = np.int64(_count_steps(tour, origin, node, np.int64(1)))
        while (offset == 0) | (offset == middle) | (offset == high):
            offset = draw_integer(rng, n)
        low, middle, high = min(offset, middle), max(min(offset, high), middle), max(offset, high)
    start, order = tour.positions[origin], tour.order
    b_first, b_last = order[(start + 1) % n], order[(start + low) % n]
    c_first, c_last = order[(start + low + 1) % n], order[(start + middle) % n]
    d_first, d_last = order[(start + middle + 1) % n], order[(start + high) % n]
    for node in (origin, b_first, b_last, c_first, c_last, d_first, d_last, order[(start + high + 1) % n]):
        _enqueue_node(tour, node)
    _reverse_logged(tour, origin, b_first, d_last)
    _reverse_logged(tour, origin, d_last, d_first)
    _reverse_logged(tour, d_last, c_last, c_first)
    _reverse_logged(tour, c_last, b_last, b_first)


@helper
def _improve_node(tour: TourState, t1: int) -> None:
    """Apply an improving chain of steps that starts by removing an edge of `t1`, if there is one."""
    counters, objective = tour.counters[0], tour.search[0].objective
    log_size = counters.log_size
    for t2 in (_get_adjacent(tour, t1, np.int64(1)), _get_adjacent(tour, t1, np.int64(-1))):
        counters.next_node, counters.open_gain = t2, _get_cost(tour, t1, t2)
        for step in range(_MAX_CHAIN_STEPS):
            if _apply_best_step(tour, t1, counters.next_node, counters.open_gain, step, step < _MAX_CHAIN_STEPS - 1):
                for index in range(log_size, counters.log_size):
                    for node in tour.log[index]:
                        _enqueue_node(tour, node)
                        _enqueue_node(tour, tour.added_neighbours[node] if tour.added_neighbours[node] >= 0 else node)
                return
            if counters.next_node < 0:
                break
        _undo_reversals(tour, log_size, objective)


@helper(inline=False)
def _apply_best_step(tour: TourState, t1: int, t2: int, gain: float, step: int, can_continue: bool) -> bool:
    """Replace edge (t1, t2), and (t3, t4) and (t5, t6), by (t2, t3), (t4, t5) and (t6, t1). Return True on a gain.

    If no move has one and the chain `can_continue`, apply the move with the most gain before it closes the tour.
    """
    counters, added = tour.counters[0], tour.added_neighbours
    forward = 1 if _get_adjacent(tour, t1, np.int64(1)) == t2 else -1
    tolerance, work = _GAIN_TOLERANCE * (abs(gain) + abs(tour.search[0].objective) / len(added)), 0
    best_gain, is_improved = -np.inf, False
    best: tuple[Any, ...] = t1, t1, t1, t1
    for candidate in tour.candidates[t2]:
        t3 = np.int64(candidate)
        first_gain = gain - _get_cost(tour, t2, t3)
        work += 1
        if first_gain <= 0 or t3 == t1 or t3 == _get_adjacent(tour, t2, forward) or is_improved:
            continue
        to_t3 = _count_steps(tour, t2, t3, forward)
        for side in range(2):
            # On side 0 the tour can close after t4. On side 1 there is a subtour from t2 to t3, which t5 must break.
            t4 = _get_adjacent(tour, t3, forward if side else -forward)
            if is_improved or (step and added[t3] == t4):
                continue
            second_gain = first_gain + _get_cost(tour, t3, t4)
            if not side and second_gain - _get_cost(tour, t4, t1) > tolerance:
                added[t2], added[t3] = t3, t2
                _reverse_logged(tour, t1, t2, t4)
                tour.search[0].work += _CANDIDATE_WORK * work
                return True
            for other in tour.candidates[t4]:
                t5 = np.int64(other)
                third_gain = second_gain - _get_cost(tour, t4, t5)
                work += 1
                if third_gain <= 0 or is_improved or t5 == t3:
                    continue
                is_inside = _count_steps(tour, t2, t5, forward) < to_t3
                for variant in range(1 + side if is_inside else 1 - side):
                    t6 = _get_adjacent(tour, t5, forward if is_inside and not variant else -forward)
                    if (t6 == t1) | (t6 == t4) | is_improved:
                        continue
                    open_gain = third_gain + _get_cost(tour, t5, t6)
                    is_improved = open_gain - _get_cost(tour, t6, t1) > tolerance
                    work += 2
                    if is_improved or (open_gain > best_gain and not (step and added[t5] == t6)):
                        best_gain, best = open_gain, (t3, t4, t5, t6)
    tour.search[0].work += _CANDIDATE_WORK * work
    t3, t4, t5, t6 = best
    counters.next_node, counters.open_gain = -1, best_gain
    if t3 == t1 or not (is_improved or can_continue):
        return False
    if t4 == _get_adjacent(tour, t3, -forward):
        _reverse_logged(tour, t1, t2, t4)
        _reverse_logged(tour, t1, t4, t6)
    elif t6 == _get_adjacent(tour, t5, forward):
        _reverse_logged(tour, t1, t2, t3)
        _reverse_logged(tour, t1, t3, t6)
        _reverse_logged(tour, t3, t5, t2)
    else:
        _reverse_logged(tour, t1, t2, t6)
        _reverse_logged(tour, t2, t5, t3)
    added[t2], added[t3], added[t4], added[t5] = t3, t2, t5, t4
    counters.next_node = t6
    return is_improved

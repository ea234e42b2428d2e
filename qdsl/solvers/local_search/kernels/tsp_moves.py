"""The TSP kernel: 2-opt and 3-opt moves from neighbour lists, whose deltas depend only on their endpoints."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_bits
from qdsl.solvers.local_search.search_state import (
    Record,
    SearchContext,
    draw_threshold,
    record_acceptance,
    record_solution,
)

MOVE_WORK = 14
NEIGHBOUR_SLOTS = 64
_BATCH_SIZE = 256


class DistanceData(NamedTuple):
    distance: Floats  # (nodes, nodes)
    neighbours: Array  # (nodes, NEIGHBOUR_SLOTS): candidate successors, with the nearest repeated
    is_symmetric: bool


@kernel
def run_tsp_moves(distances: DistanceData, order: Ints, positions: Ints, context: SearchContext) -> None:
    """Run moves on the tour `order`, whose inverse permutation is `positions`."""
    search, n = context.search[0], len(order)
    while not record_solution(context, order, search.work >= search.work_limit) and search.work < search.work_limit:
        trial_count, is_accepted = 0, False
        while trial_count < _BATCH_SIZE and not is_accepted:
            bits = draw_bits(context.rng)
            start = np.int64(((bits >> np.uint64(32)) * np.uint64(n)) >> np.uint64(32))
            threshold = draw_threshold(context.rng, search.temperature)
            is_accepted = _try_move(
                distances, order, positions, search, start, np.int64(bits & np.uint64(0xFFFF)), threshold
            )
            trial_count += 1
        search.move_count += trial_count
        search.work += MOVE_WORK * trial_count


@helper
def wrap_position(position: int, n: int) -> np.uint64:
    """Return `position % n`, for `position` in `-n..2n`."""
    return np.uint64(position + (n if position < 0 else 0) - (n if position >= n else 0))


@helper
def _try_move(
    distances: DistanceData, order: Ints, positions: Ints, search: Record, start: int, bits: int, threshold: float
) -> bool:
    """Replace edge (a, b) by an edge to a neighbour c of a, and close the tour in one of three ways."""
    distance, n = distances.distance, len(order)
    orientation = -1 if distances.is_symmetric and bits & 1 else 1
    a, b = np.uint64(order[start]), np.uint64(order[wrap_position(start + orientation, n)])
    c = np.uint64(distances.neighbours[a, (bits >> 4) % NEIGHBOUR_SLOTS])
    gain = distance[a, b] - distance[a, c]
    # The gain criterion: every improving move has a starting edge with positive partial gain.
    if c == b or gain + threshold < 0:
        return False
    search.work += MOVE_WORK
    # The tour reads a [b .. p] [c .. f] e, and c is `to_c` steps after a.
    to_c = np.int64(wrap_position(orientation * (positions[c] - start), n))
    kind = (bits >> 1) & 3 if distances.is_symmetric else 0
    end = order[wrap_position(positions[c] + (orientation if kind & 2 else -orientation), n)]
    p = np.uint64(end)
    gain += distance[p, c]
    if kind == 2:
        # Reverse [b .. c]; here p is the node after c.
        delta = distance[p, b] - gain
        to_e = to_c
    else:
        e = np.uint64(distances.neighbours[p, (bits >> 10) % NEIGHBOUR_SLOTS])
        to_e = np.int64(wrap_position(orientation * (positions[e] - start) - 1, n)) + 1
        # Add edge (p, e); then f, adjacent to e, is joined to b.
        is_inside = to_e < to_c
        if e == c or (kind < 2 and is_inside) or (kind == 3 and to_e <= to_c + 2 and not is_inside):
            return False
        f = np.uint64(order[wrap_position(positions[e] + (orientation if is_inside else -orientation), n)])
        delta = distance[p, e] + distance[f, b] - distance[f, e] - gain
    if delta > threshold:
        return False
    if kind < 2:
        _swap_segments(order, positions, search, start, orientation, to_c - 1, to_e - to_c)
    else:
        # One reversal makes a [c .. b] p; a second one, if any, reverses the segment between b and e.
        reverse_path(order, positions, search, a, np.uint64(b), c)
        if kind == 3:
            reverse_path(order, positions, search, b, p, f)
    search.objective += delta
    record_acceptance(search, delta, delta)
    return True


@helper
def reverse_path(order: Ints, positions: Ints, search: Record, before: int, first: int, last: int) -> None:
    """Reverse the segment from `first`, which is adjacent to `before`, to `last`; or its complement, if shorter."""
    n = len(order)
    if order[wrap_position(positions[before] + 1, n)] != np.int64(first):
        first, last = last, first
    start, length = positions[first], np.int64(wrap_position(positions[last] - positions[first], n)) + 1
    if 2 * length > n:
        start, length = start + length, n - length
    _reverse_segment(order, positions, search, start, length)


@helper
def _swap_segments(
    order: Ints, positions: Ints, search: Record, start: int, orientation: int, first_length: int, second_length: int
) -> None:
    """Swap the two segments that follow `start`. Swapping any two of the three gives the same tour."""
    third_length = len(order) - first_length - second_length
    first = start + 1
    if orientation < 0:
        first, first_length, second_length = start - first_length - second_length, second_length, first_length
    if first_length > max(second_length, third_length):
        first, first_length, second_length = first + first_length, second_length, third_length
    elif second_length > third_length:
        first, first_length, second_length = first - third_length, third_length, first_length
    _reverse_segment(order, positions, search, first, first_length)
    _reverse_segment(order, positions, search, first + first_length, second_length)
    _reverse_segment(order, positions, search, first, first_length + second_length)


@helper(inline=False)
def _reverse_segment(order: Ints, positions: Ints, search: Record, start: int, length: int) -> None:
    n = len(order)
    left, right = start % n, (start + length - 1) % n
    for _ in range(length // 2):
        order[left], order[right] = order[right], order[left]
        positions[order[left]], positions[order[right]] = left, right
        left, right = left + 1 if left + 1 < n else 0, right - 1 if right else n - 1
    search.work += 15 + length

"""Candidate edges for a symmetric tour, by alpha-nearness (Helsgaun, 2000).

Node penalties from the Held-Karp relaxation make a minimum spanning tree resemble a tour. An edge's alpha is how much
longer that tree becomes if it must contain the edge. A node also gets its nearest neighbour in each direction,
since in a tight cluster the best edges by any one ranking all stay inside it.
"""

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper, kernel

_CANDIDATE_COUNT, _MIN_ALPHA_COUNT = 7, 4
_MAX_DIRECTIONS = 6
_MAX_ASCENT_STEPS, _MAX_ASCENT_ENTRIES = 100, 6e7
_INITIAL_STEP, _FINAL_STEP = 0.1, 0.003
"""Of a penalty, for each unit of excess degree, relative to the median tree edge."""
_MOMENTUM = 0.3


def select_candidates(distance: Floats) -> tuple[Array, Floats]:
    """Return each node's candidate neighbours (nodes, count), best first, and the nodes' penalties."""
    n = len(distance)
    penalties, best_penalties, direction, best_bound = np.zeros(n), np.zeros(n), np.zeros(n), -np.inf
    order, parents, costs = np.empty(n, np.int64), np.empty(n, np.int64), np.empty(n)
    step_count, scale = min(_MAX_ASCENT_STEPS, int(_MAX_ASCENT_ENTRIES / n**2)), 0.0
    for step in np.geomspace(_INITIAL_STEP, _FINAL_STEP, step_count):
        _build_spanning_tree(distance, penalties, order, parents, costs)
        # A 1-tree is the spanning tree with one more edge, here from its last leaf.
        leaf = order[-1]
        closing_costs = distance[leaf] + penalties + penalties[leaf]
        closing_costs[[leaf, parents[leaf]]] = np.inf
        excess_degrees = (
            np.bincount([*parents[1:], leaf, closing_costs.argmin()], minlength=n) - 1 - (np.arange(n) == 0)
        )
        if (bound := costs.sum() + closing_costs.min() - 2 * penalties.sum()) > best_bound:
            best_bound, best_penalties = bound, penalties
        scale = scale or float(np.median(costs - costs[1:].min()) + abs(costs[1:].min()))
        direction = (1 - _MOMENTUM) * excess_degrees + _MOMENTUM * direction
        penalties = penalties + step * scale * direction
    _build_spanning_tree(distance, best_penalties, order, parents, costs)
    candidates = np.zeros((n, _CANDIDATE_COUNT), np.uint32)
    _rank_by_alpha(distance, best_penalties, order, parents, costs, candidates, np.empty((2, n)))
    _add_directions(distance, candidates, np.empty(n, bool))
    return candidates, best_penalties


@kernel
def _build_spanning_tree(distance: Floats, penalties: Floats, order: Ints, parents: Ints, costs: Floats) -> None:
    """Prim's algorithm from node 0. Fill the `order` of insertion, and each node's parent and the cost of that edge."""
    n = len(order)
    for node in range(n):
        order[node], parents[node], costs[node] = node, 0, np.inf
    costs[0] = 0.0
    for size in range(1, n):
        newest, nearest, min_cost = np.uint64(order[size - 1]), size, np.inf
        for index in range(size, n):
            other = np.uint64(order[np.uint64(index)])
            cost = distance[newest, other] + penalties[newest] + penalties[other]
            if cost < costs[other]:
                costs[other], parents[other] = cost, newest
            if costs[other] < min_cost:
                nearest, min_cost = index, costs[other]
        order[size], order[nearest] = order[nearest], order[size]


@kernel
def _rank_by_alpha(
    distance: Floats, penalties: Floats, order: Ints, parents: Ints, costs: Floats, candidates: Array, scratch: Floats
) -> None:
    longest, alphas = scratch[0], scratch[1]  # `longest[j]` is the longest edge on the tree's path from a node to j
    for source in range(len(order)):
        for node in range(len(order)):
            longest[node] = np.nan
        for slot in range(candidates.shape[1]):
            alphas[slot] = np.inf
        node, longest[source] = source, -np.inf
        while node:
            longest[parents[node]] = max(longest[node], costs[node])
            node = parents[node]
        for node in order:
            if np.isnan(longest[node]):
                longest[node] = max(longest[parents[node]], costs[node])
            cost = distance[source, node] + penalties[source] + penalties[node]
            if node != source:
                _insert_sorted(alphas, candidates[source], cost - longest[node] + 1e-6 * cost, node)


@kernel
def _add_directions(distance: Floats, candidates: Array, is_covered: Array) -> None:
    """Replace the last candidates by the nearest nodes that are nearer the source than any earlier one."""
    n = len(distance)
    for source in range(n):
        for node in range(n):
            is_covered[node] = node == source
        slot = candidates.shape[1] - 1
        for _ in range(_MAX_DIRECTIONS):
            nearest = -1
            for offset in range(n):  # starting from `source` gives coincident nodes different candidates
                node = source + offset - (n if source + offset >= n else 0)
                if not is_covered[node] and (nearest < 0 or distance[source, node] < distance[source, nearest]):
                    nearest = node
            if nearest < 0 or slot < _MIN_ALPHA_COUNT:
                break
            for node in range(n):
                is_covered[node] |= (distance[nearest, node] < distance[source, node]) | (distance[nearest, node] == 0)
            is_new = True
            for candidate in candidates[source]:
                is_new &= candidate != nearest
            if is_new:
                candidates[source, slot] = nearest
                slot -= 1


@helper
def _insert_sorted(keys: Floats, nodes: Array, key: float, node: int) -> None:
    slot = len(nodes) - 1
    if key < keys[slot]:
        while slot and keys[slot - 1] > key:
            keys[slot], nodes[slot] = keys[slot - 1], nodes[slot - 1]
            slot -= 1
        keys[slot], nodes[slot] = key, node

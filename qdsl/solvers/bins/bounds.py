"""Lower bounds on the number of used bins."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.search.budget import Budget
from qdsl.solvers.bins.structure import CONFLICT_TABLE, BinProblem

_MAX_CLIQUE_STARTS, _MAX_CLIQUE_WORK = 200, 3_000_000
_CLIQUE_STEP_WORK = 1000
_MAX_NEIGHBOUR_COUNT = 1000
_RELATIVE_MARGIN = 1e-11
"""Covers the rounding of sums of sizes."""


def bound_bin_count(structure: BinProblem, budget: Budget) -> int:
    """Return a number of bins that every feasible assignment uses at least."""
    conflicts = structure.edges[structure.edges[:, 2] == CONFLICT_TABLE, :2]
    bounds = map(_bound_by_resource, structure.sizes.T, structure.capacities.T * (1 + _RELATIVE_MARGIN), strict=True)
    return max(1, _find_clique_size(conflicts, len(structure.sizes), budget), *bounds)


def _bound_by_resource(sizes: Floats, capacities: Floats) -> int:
    """Return the better of the bound by total size and the bound L2 of Martello and Toth (1990)."""
    by_total = int(np.searchsorted(np.cumsum(np.sort(capacities)[::-1]), sizes.sum())) + 1
    capacity, ordered = capacities.max(), np.sort(sizes)
    if not 0 < capacity < np.inf:
        return by_total
    # For each threshold, an item that leaves less than it counts as a full bin, and an item below it as nothing.
    thresholds, sums = ordered[2 * ordered <= capacity], np.append(0, np.cumsum(ordered))
    first, last = np.searchsorted(ordered, thresholds), np.searchsorted(ordered, capacity - thresholds, "right")
    counts = len(ordered) - last + np.ceil((sums[last] - sums[first]) / capacity)
    return max(by_total, int(counts.max(initial=0)), len(ordered) - len(thresholds))


def _find_clique_size(edges: Ints, item_count: int, budget: Budget) -> int:
    """Return the size of the largest clique that greedy extension finds from the items of highest degree."""
    sources, targets = np.concatenate([edges, edges[:, ::-1]]).T
    degrees, neighbours = np.bincount(sources, minlength=item_count), targets[np.argsort(sources, kind="stable")]
    starts, positions, best_size, work = compute_offsets(degrees), np.full(item_count, -1), 0, 0
    for item in np.argsort(-degrees, kind="stable")[:_MAX_CLIQUE_STARTS].tolist():
        if degrees[item] < best_size or work > _MAX_CLIQUE_WORK or budget.is_exhausted():
            break
        members = neighbours[starts[item] : starts[item + 1]][:_MAX_NEIGHBOUR_COUNT]
        positions[members] = np.arange(len(members))
        rows = compute_segment_ids(degrees[members])
        columns = positions[neighbours[concatenate_ranges(starts[members], degrees[members])]]
        positions[members], size = -1, 1
        is_adjacent = np.zeros((len(members), len(members)), bool)
        is_adjacent[rows[columns >= 0], columns[columns >= 0]] = True
        work += len(rows)
        while len(is_adjacent) and size + len(is_adjacent) > best_size:
            is_kept = is_adjacent[is_adjacent.sum(axis=1).argmax()]
            is_adjacent, size = is_adjacent[is_kept][:, is_kept], size + 1
            work += _CLIQUE_STEP_WORK + len(is_kept) ** 2 // 8
        best_size = max(best_size, size)
    return best_size

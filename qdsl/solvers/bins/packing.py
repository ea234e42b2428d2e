"""Searches for an assignment within the capacities, by exchanging up to two items for up to two between bins.

A violated bin makes its best exchange. If none lowers the weighted violation, the weights of its violations grow.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.solvers.bins.colouring import StateFactory
from qdsl.solvers.bins.state import FORBIDDEN, Instance, State, add_item, compute_overload, raise_edge_weights
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer, draw_uniform

_NO_ITEM = -1
_MAX_SUBSETS, _MAX_SINGLE_SUBSETS = 40, 24
"""A bin with more subsets offers a sample of them."""
_MIN_SCANNED_BINS, _MAX_SCANNED_BINS = 16, 256
_WEIGHT_GROWTH, _WEIGHT_DECAY, _MAX_WEIGHT = 1.0, 0.5, 1e12
"""The decay is divided among the bins."""
_MIN_IMPROVEMENT = 1e-10
_NEUTRAL_PROBABILITY = 0.5
"""That a step starts from any bin and accepts an unchanged violation, which regroups the items of full bins."""
_SLICE_WORK, _SLICES_PER_RESET = 3_000_000, 300


class Subsets(NamedTuple):
    """For each bin, the sets of up to two items that it offers. The first is empty."""

    counts: Ints
    items: Ints  # (bins, subsets, 2)
    sizes: Floats  # (bins, resources, subsets)
    is_violated: Bools
    weights: Floats
    members: Ints
    """A buffer for the items of one bin."""
    deltas: Floats
    """A buffer for one row of exchanges."""


def search_packing(
    instance: Instance, make_state: StateFactory, start: Ints, rng: Array
) -> Iterator[tuple[int, Ints | None]]:
    """Search from the bins `start` without end. Yield the work of each slice, with the bins if they are feasible."""
    bins = start
    while True:
        state = make_state(bins)
        bins, (bin_count, resource_count) = state.bins, state.loads.shape
        subsets = Subsets(
            np.zeros(bin_count, np.int64),
            np.zeros((bin_count, _MAX_SUBSETS, 2), np.int64),
            np.zeros((bin_count, resource_count, _MAX_SUBSETS)),
            np.zeros(bin_count, bool),
            np.ones(bin_count),
            np.zeros(len(bins), np.int64),
            np.zeros(_MAX_SUBSETS),
        )
        for _ in range(_SLICES_PER_RESET):
            work = run_exchanges(instance, state, subsets, _SLICE_WORK, rng)
            yield work, None if subsets.is_violated.any() else bins


@kernel
def run_exchanges(instance: Instance, state: State, subsets: Subsets, work_limit: int, rng: Array) -> int:
    """Make exchanges until no bin is violated or `work_limit` is reached, and return the work."""
    bin_count, work = len(subsets.counts), 0
    for bin_index in range(bin_count):
        if not subsets.counts[bin_index]:
            _list_subsets(instance, state, subsets, bin_index, rng)
    while work < work_limit:
        source, violated_count = -1, 0
        for bin_index in range(bin_count):
            if subsets.is_violated[bin_index]:
                violated_count += 1
                source = source if draw_integer(rng, violated_count) else bin_index
        if source < 0:
            break
        is_neutral = draw_uniform(rng) < _NEUTRAL_PROBABILITY
        if is_neutral:
            source = draw_integer(rng, bin_count)
        max_delta = _MIN_IMPROVEMENT * (1.0 if is_neutral else -subsets.weights[source])
        target, given, taken, scan_work = _find_exchange(instance, state, subsets, source, max_delta, rng)
        work += scan_work + 2 * (bin_count + len(state.bins))
        if target < 0 and is_neutral:
            continue
        if target < 0:
            _update_weights(instance, state, subsets, source, rng)
            if subsets.counts[source] == _MAX_SUBSETS:
                _list_subsets(instance, state, subsets, source, rng)
            continue
        for slot in range(4):
            item, new = _get_moved_item(subsets, source, given, target, taken, slot)
            if item != _NO_ITEM:
                add_item(instance, state, item, state.bins[item], -1)
                add_item(instance, state, item, new, 1)
                state.bins[item] = new
        _list_subsets(instance, state, subsets, source, rng)
        _list_subsets(instance, state, subsets, target, rng)
        if len(state.edge_weights):
            # A table can relate items in different bins.
            for bin_index in range(bin_count):
                subsets.is_violated[bin_index] = compute_overload(instance, state, bin_index, -1) > 0
            for item in range(len(state.bins)):
                subsets.is_violated[state.bins[item]] |= state.penalties[item, state.bins[item]] > 0
    return work


@helper(inline=False)
def _list_subsets(instance: Instance, state: State, subsets: Subsets, bin_index: int, rng: Array) -> None:
    members, items, member_count, count, has_violated_edge = subsets.members, subsets.items, 0, 1, False
    for item in range(len(state.bins)):
        if state.bins[item] == bin_index:
            position = draw_integer(rng, member_count + 1)
            members[member_count] = members[position]
            members[position] = item
            member_count += 1
            has_violated_edge |= state.penalties[item, bin_index] > 0
    items[bin_index, 0, 0] = items[bin_index, 0, 1] = _NO_ITEM
    for distance in range(member_count):
        for position in range(min(member_count - distance, _MAX_SINGLE_SUBSETS, _MAX_SUBSETS - count)):
            items[bin_index, count, 0] = members[position]
            items[bin_index, count, 1] = members[position + distance] if distance else _NO_ITEM
            count += 1
    subsets.counts[bin_index] = count
    for resource in range(len(instance.scales)):
        # Summing again keeps the rounding errors of real sizes from accumulating.
        state.loads[bin_index, resource] = 0.0
        for position in range(member_count):
            state.loads[bin_index, resource] += instance.sizes[members[position], resource]
        for index in range(count):
            first, second = items[bin_index, index, 0], items[bin_index, index, 1]
            subsets.sizes[bin_index, resource, index] = (
                instance.sizes[first, resource] if first != _NO_ITEM else 0.0
            ) + (instance.sizes[second, resource] if second != _NO_ITEM else 0.0)
    subsets.is_violated[bin_index] = has_violated_edge or compute_overload(instance, state, bin_index, -1) > 0


@helper(inline=False)
def _update_weights(instance: Instance, state: State, subsets: Subsets, source: int, rng: Array) -> None:
    weights = subsets.weights
    for bin_index in range(len(weights)):
        weights[bin_index] = max(weights[bin_index] * (1 - _WEIGHT_DECAY / len(weights)), 1.0)
    if compute_overload(instance, state, source, -1) > 0:
        weights[source] = min(weights[source] * (1 + 2 * _WEIGHT_GROWTH * draw_uniform(rng)), _MAX_WEIGHT)
    if len(state.edge_weights):
        for item in range(len(state.bins)):
            if state.bins[item] == source and state.penalties[item, source]:
                raise_edge_weights(instance, state, item)


@helper(inline=False)
def _find_exchange(
    instance: Instance, state: State, subsets: Subsets, source: int, max_delta: float, rng: Array
) -> tuple[int, int, int, int]:
    """Return the other bin of the best exchange below `max_delta` or -1, both subsets, and the work."""
    bin_count, deltas, weights, sizes = len(subsets.counts), subsets.deltas, subsets.weights, subsets.sizes
    source_cost = weights[source] * compute_overload(instance, state, source, -1)
    best_delta, best_target, best_given, best_taken, work = max_delta, -1, 0, 0, 0
    first_bin = draw_integer(rng, bin_count)
    for offset in range(min(bin_count, _MAX_SCANNED_BINS)):
        target = (first_bin + offset) % bin_count
        if best_target >= 0 and offset >= _MIN_SCANNED_BINS:
            break
        if target == source:
            continue
        cost, count = (
            source_cost + weights[target] * compute_overload(instance, state, target, -1),
            np.uint64(subsets.counts[target]),
        )
        work += 20 + subsets.counts[source] * (8 + subsets.counts[target] * (2 + len(instance.scales)))
        for given in range(1, subsets.counts[source]):
            given_penalty = _sum_penalties(state, subsets, source, given, source)
            if _sum_penalties(state, subsets, source, given, target) >= FORBIDDEN:
                continue
            for taken in range(count):
                deltas[taken] = -cost
            for resource in range(len(instance.scales)):
                size, scale = sizes[source, resource, given], instance.scales[resource]
                source_excess = state.loads[source, resource] - instance.capacities[source, resource] - size
                target_excess = state.loads[target, resource] - instance.capacities[target, resource] + size
                source_weight, target_weight = weights[source] * scale, weights[target] * scale
                for taken in range(count):
                    size = sizes[target, resource, taken]
                    deltas[taken] += source_weight * max(source_excess + size, 0.0) + target_weight * max(
                        target_excess - size, 0.0
                    )
            for taken in range(count):
                if deltas[taken] - given_penalty < best_delta:
                    delta = deltas[taken] + _compute_edge_delta(
                        instance, state, subsets, source, given, target, np.int64(taken)
                    )
                    work += 50
                    if delta < best_delta:
                        best_delta, best_target, best_given, best_taken = delta, target, given, np.int64(taken)  # type: ignore[assignment]
    return best_target, best_given, best_taken, work


@helper
def _sum_penalties(state: State, subsets: Subsets, owner: int, subset: int, bin_index: int) -> int:
    first, second = subsets.items[owner, subset, 0], subsets.items[owner, subset, 1]
    return np.int64(state.penalties[first, bin_index]) + (  # type: ignore[return-value]
        state.penalties[second, bin_index] if second != _NO_ITEM else 0
    )


@helper
def _get_moved_item(subsets: Subsets, source: int, given: int, target: int, taken: int, slot: int) -> tuple[int, int]:
    """Return the item in one of an exchange's four slots, and its new bin."""
    if slot < 2:
        return subsets.items[source, given, slot], target
    return subsets.items[target, taken, slot - 2], source


@helper(inline=False)
def _compute_edge_delta(
    instance: Instance, state: State, subsets: Subsets, source: int, given: int, target: int, taken: int
) -> float:
    """Return an exchange's change of the weight of violated edges; infinite if it uses a forbidden bin."""
    delta, tables = 0.0, instance.tables
    for slot in range(4):
        item, new = _get_moved_item(subsets, source, given, target, taken, slot)
        if item == _NO_ITEM:
            continue
        if state.penalties[item, new] >= FORBIDDEN:
            return np.inf
        old, end = state.bins[item], instance.arc_starts[item + 1]
        delta += state.penalties[item, new] - state.penalties[item, old]
        for other_slot in range(slot):
            other, other_new = _get_moved_item(subsets, source, given, target, taken, other_slot)
            arc, high = instance.arc_starts[item], end
            while other != _NO_ITEM and arc < high:
                middle = (arc + high) // 2
                arc, high = (middle + 1, high) if instance.arc_targets[middle] < other else (arc, middle)
            # The penalties assume that the other end of each edge stays where it is.
            while arc < end and instance.arc_targets[arc] == other:
                table, other_old = instance.arc_tables[arc], state.bins[other]
                change = np.int64(tables[table, new, other_new]) + np.int64(tables[table, old, other_old])
                change -= np.int64(tables[table, new, other_old]) + np.int64(tables[table, old, other_new])
                delta += change * state.edge_weights[instance.arc_edges[arc]]
                arc += 1
    return delta

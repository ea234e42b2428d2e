"""Maintains the local costs as values and weights change."""

import numpy as np

from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.records import HARD, PRODUCT, PairwiseModel
from qdsl.solvers.local_search.search_state import Record, adapt_weight


@helper
def get_entry(pairs: PairwiseModel, link: Record, own_index: int, other: int) -> float:
    return pairs.entries[np.uint64(link.offset + link.stride * own_index + other)]


@helper
def compute_table_interaction(
    pairs: PairwiseModel, link: Record, old: int, new: int, other_old: int, other_new: int
) -> float:
    """Return the part of the delta of `link` that the local costs omit when both of its variables change."""
    after = get_entry(pairs, link, new, other_new) - get_entry(pairs, link, old, other_new)
    before = get_entry(pairs, link, new, other_old) - get_entry(pairs, link, old, other_old)
    return link.weight * (after - before)


@helper
def _add_table_row(pairs: PairwiseModel, link: Record, own_index: int, weight: float) -> int:
    """Add `weight` times row `own` of the table to the other variable's local costs, and return the work."""
    other = pairs.variables[link.other]
    start = link.offset + link.stride * own_index
    if link.is_sparse:
        first, last = pairs.ranks[np.uint64(start)], pairs.ranks[np.uint64(start + other.size)]
        for rank in range(first, last):
            nonzero = pairs.nonzeros[rank]
            pairs.local_costs[np.uint64(other.slot + nonzero.index - start)] += weight * nonzero.value
        return 4 + last - first
    destination, source = np.uint64(other.slot), np.uint64(start)
    for value_index in range(np.uint64(other.size)):
        pairs.local_costs[destination + value_index] += weight * pairs.entries[source + value_index]
    return 5 + other.size // 4


@helper
def commit_value(pairs: PairwiseModel, search: Record, variable: Record, new: int) -> None:
    """Set `variable` to `new`, and update the local costs, the objective and the violation count."""
    old = variable.value_index
    linear = variable.linear + variable.square * (new + old)
    delta, violation_delta, work = 0.0, 0.0, 5
    if variable.slot >= 0:
        delta = pairs.biases[variable.slot + new] - pairs.biases[variable.slot + old]
    for position in range(variable.link_start, variable.link_stop):
        link = pairs.links[position]
        other = pairs.variables[link.other]
        if link.kind == PRODUCT:
            other.gradient += link.weight * (new - old)
            linear += link.weight * other.value_index
            work += 2
            continue
        step = get_entry(pairs, link, new, other.value_index) - get_entry(pairs, link, old, other.value_index)
        if link.kind == HARD:
            violation_delta += step
        else:
            delta += link.weight * step
        work += _add_table_row(pairs, link, old, -link.weight) + _add_table_row(pairs, link, new, link.weight)
    variable.value_index = new
    search.objective += delta + linear * (new - old)
    search.violation_count += int(violation_delta)
    search.work += work


@helper
def rebuild_local_costs(pairs: PairwiseModel, search: Record) -> None:
    """Adapt the weights of the hard links, and recompute the local costs if they are stale."""
    if search.is_stale or pairs.has_hard_links:
        for slot in range(len(pairs.local_costs)):
            pairs.local_costs[slot] = pairs.biases[slot]
        work = len(pairs.local_costs) // 4
        for variable in pairs.variables:
            for position in range(variable.link_start, variable.link_stop):
                link = pairs.links[position]
                if link.kind == HARD:
                    is_violated = (
                        get_entry(pairs, link, variable.value_index, pairs.variables[link.other].value_index) != 0
                    )
                    link.weight = adapt_weight(link.weight, is_violated, search)
                if link.kind != PRODUCT:
                    work += 3 + _add_table_row(pairs, link, variable.value_index, link.weight)
        search.work += work
    search.next_update, search.is_stale = search.work + search.update_period, False

"""Swaps within a permutation, evaluated from the local costs alone."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.local_costs import compute_table_interaction
from qdsl.solvers.local_search.records import PairwiseModel
from qdsl.solvers.local_search.search_state import Record, draw_threshold

_SWAP_WORK = 10


class SwapIndex(NamedTuple):
    members: Ints
    links: Array
    """At a variable's slot plus k: its first link to member k of its permutation, or the end of its links."""
    cursor: Ints


def build_swap_index(template: FactorGraphTemplate) -> SwapIndex:
    variables, links, members = template.graph.pairs.variables, template.graph.pairs.links, template.graph.members
    position = np.zeros(len(variables), np.int64)
    position[members] = np.arange(len(members)) - variables["group"][members]
    own_index, other, group = template.link_owners, links["other"], variables["group"]
    is_first = np.diff(own_index * len(variables) + other, prepend=-1) != 0
    within = np.flatnonzero(
        is_first & (variables["slot"][own_index] >= 0) & (group[own_index] >= 0) & (group[own_index] == group[other])
    )
    first_links = np.repeat(variables["link_stop"], variables["size"] * (variables["slot"] >= 0))
    first_links[variables["slot"][own_index[within]] + position[other[within]]] = within
    return SwapIndex(members, first_links, np.zeros(1, np.int64))


@helper
def find_accepted_swap(
    pairs: PairwiseModel, swap_index: SwapIndex, index: int, search: Record, rng: Array
) -> tuple[int, float]:
    """Return the first accepted swap partner, scanning from a random one, and its delta; else `index`."""
    variable, local_costs = pairs.variables[index], pairs.local_costs
    own_index, slot, size = variable.value_index, variable.slot, variable.size
    current_cost, position, trial_count = local_costs[slot + own_index], draw_integer(rng, size), 0
    accepted, accepted_delta = index, 0.0
    while trial_count < size and accepted == index:
        position, trial_count = position + 1 if position + 1 < size else 0, trial_count + 1
        partner = swap_index.members[np.uint64(variable.group + position)]
        value_index, other_slot = (
            pairs.variables[np.uint64(partner)].value_index,
            pairs.variables[np.uint64(partner)].slot,
        )
        delta = local_costs[np.uint64(slot + value_index)] - current_cost
        delta += local_costs[np.uint64(other_slot + own_index)] - local_costs[np.uint64(other_slot + value_index)]
        for link_index in range(swap_index.links[np.uint64(slot + position)], variable.link_stop):
            if pairs.links[link_index].other != partner:
                break
            delta += compute_table_interaction(
                pairs, pairs.links[link_index], own_index, value_index, value_index, own_index
            )
        if delta <= draw_threshold(rng, search.temperature):
            accepted, accepted_delta = partner, delta
    search.move_count += trial_count
    search.work += _SWAP_WORK * trial_count
    return accepted, accepted_delta

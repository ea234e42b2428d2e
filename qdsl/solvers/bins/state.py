"""The arrays that the colouring and packing kernels share, and the placement of items in bins."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from qdsl.solvers.bins.structure import CONFLICT_TABLE, BinProblem
from qdsl.solvers.jit.compile import helper, kernel

UNASSIGNED = -1
FORBIDDEN = 1 << 29
"""Added to the penalty of a bin that is closed, or that the item may not take."""


class Instance(NamedTuple):
    """Each edge is stored as two arcs. Those from an item are consecutive, and sorted by target."""

    arc_starts: Ints
    arc_targets: Array
    arc_edges: Array
    arc_tables: Array
    tables: Bools
    sizes: Floats
    capacities: Floats
    scales: Floats
    """For each resource, the reciprocal of a typical size."""


class State(NamedTuple):
    bins: Ints
    penalties: Array
    """(items, bins): the weight of the edges that would be violated with the item in the bin."""
    edge_weights: Array
    loads: Floats  # (bins, resources)


def build_instance(structure: BinProblem) -> Instance:
    (first, second, tables), sizes = structure.edges.T, structure.sizes
    sources, targets = np.append(first, second), np.append(second, first)
    order = np.argsort(sources * len(sizes) + targets)
    transposed = np.where(tables == CONFLICT_TABLE, CONFLICT_TABLE, tables + len(structure.tables))
    return Instance(
        compute_offsets(np.bincount(sources, minlength=len(sizes))),
        targets[order].astype(np.uint32),
        np.tile(np.arange(len(first), dtype=np.uint32), 2)[order],
        np.append(tables, transposed)[order].astype(np.uint32),
        np.concatenate([structure.tables, structure.tables.transpose(0, 2, 1)]),
        sizes,
        structure.capacities,
        np.count_nonzero(sizes, axis=0) / sizes.sum(axis=0),
    )


def make_state(instance: Instance, is_allowed: Bools, bins: Ints, order: Ints) -> State:
    """Return a state with unit weights. Items whose `bins` are not allowed are inserted greedily, in `order`."""
    is_kept = (bins < is_allowed.shape[1]) & is_allowed[np.arange(len(bins)), bins % is_allowed.shape[1]]
    state = State(
        np.where(is_kept, bins, UNASSIGNED),
        np.where(is_allowed, np.int32(0), np.int32(FORBIDDEN)),
        np.ones(len(instance.arc_edges) // 2, np.int32),
        np.zeros((is_allowed.shape[1], instance.sizes.shape[1])),
    )
    insert_items(instance, state, order[np.argsort(state.bins[order] == UNASSIGNED, kind="stable")])
    return state


@helper
def compute_overload(instance: Instance, state: State, bin_index: int, added_item: int) -> float:
    """Return the scaled excess of a bin's loads over its capacities, with `added_item` unless that is negative."""
    overload = 0.0
    for resource in range(len(instance.scales)):
        load = state.loads[bin_index, resource] + (instance.sizes[added_item, resource] if added_item >= 0 else 0.0)
        overload += max(load - instance.capacities[bin_index, resource], 0.0) * instance.scales[resource]
    return overload


@helper
def add_arc_penalty(instance: Instance, state: State, arc: int, bin_index: int, amount: int) -> None:
    """Add `amount` to the penalty of each bin in which the arc's target violates it, with its source in `bin_index`."""
    target, table = instance.arc_targets[arc], instance.arc_tables[arc]
    if table == CONFLICT_TABLE:
        state.penalties[target, np.uint64(bin_index)] += amount
    else:
        for other in range(state.penalties.shape[1]):
            state.penalties[target, other] += amount * instance.tables[table, bin_index, other]


@helper(inline=False)
def add_item(instance: Instance, state: State, item: int, bin_index: int, sign: int) -> None:
    """Add the item's effects in `bin_index` to the loads and penalties, or remove them if `sign` is -1."""
    for resource in range(len(instance.scales)):
        state.loads[bin_index, resource] += sign * instance.sizes[item, resource]
    for arc in range(np.uint64(instance.arc_starts[item]), np.uint64(instance.arc_starts[item + 1])):
        add_arc_penalty(instance, state, arc, bin_index, sign * state.edge_weights[instance.arc_edges[arc]])


@helper(inline=False)
def raise_edge_weights(instance: Instance, state: State, item: int) -> None:
    """Add one to the weight of each violated edge of `item`."""
    bin_index = state.bins[item]
    for arc in range(instance.arc_starts[item], instance.arc_starts[item + 1]):
        target, table = instance.arc_targets[arc], instance.arc_tables[arc]
        if instance.tables[table, bin_index, state.bins[target]]:
            state.edge_weights[instance.arc_edges[arc]] += 1
            add_arc_penalty(instance, state, arc, bin_index, 1)
            for other in range(state.penalties.shape[1]):
                state.penalties[item, other] += instance.tables[table, other, state.bins[target]]


@kernel
def insert_items(instance: Instance, state: State, order: Ints) -> None:
    """Add each item in `order` to its bin or, if it has none, to the first bin that adds the least violation."""
    for item in order:
        if state.bins[item] == UNASSIGNED:
            best_cost = np.inf
            for bin_index in range(state.penalties.shape[1]):
                cost = state.penalties[item, bin_index] + (
                    compute_overload(instance, state, bin_index, item)
                    - compute_overload(instance, state, bin_index, -1)
                )
                if cost < best_cost:
                    best_cost, state.bins[item] = cost, bin_index
                    if cost <= 0:
                        break
        add_item(instance, state, item, state.bins[item], 1)

"""The makespan problem that the two specialised kernels solve: minimise `max(start + delivery)`.

A deadline is a delivery time that depends on a target: a schedule meets `target` and all deadlines exactly when
`max(start + max(delivery, target - latest)) <= target`. The kernels lower the target after each feasible schedule.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets
from qdsl.solvers.jit.compile import helper, kernel

NEVER = -(2**60)
"""Minus infinity, as a time."""


class Arcs(NamedTuple):
    """The arcs of task t lead to `tasks[offsets[t] : offsets[t + 1]]`."""

    offsets: Array
    tasks: Array
    lags: Ints


def build_arcs(owners: Ints, tasks: Ints, lags: Ints, task_count: int) -> Arcs:
    """Group the arcs from `owners` to `tasks` by owner."""
    order = np.argsort(owners, kind="stable")
    offsets = compute_offsets(np.bincount(owners, minlength=task_count))
    return Arcs(offsets.astype(np.uint32), tasks[order].astype(np.uint32), lags[order])


class MakespanInstance(NamedTuple):
    """Tasks are numbered in topological order. `release` and `delivery` are closed under the arcs."""

    release: Ints
    delivery: Ints
    latest: Ints
    duration: Ints
    predecessors: Arcs
    successors: Arcs
    lower_bound: int


@kernel
def propagate_times(arcs: Arcs, times: Ints, order: Ints) -> None:
    """Raise `times` to the longest path along `arcs`, visiting the tasks in `order`."""
    for task in order:
        for arc in range(arcs.offsets[task], arcs.offsets[task + 1]):
            times[task] = max(times[task], times[arcs.tasks[arc]] + arcs.lags[arc])


def compute_deliveries(instance: MakespanInstance, target: int) -> Ints:
    return np.maximum(instance.delivery, target - instance.latest)


@helper(inline=False)
def lower_target(instance: MakespanInstance, starts: Ints, deliveries: Ints) -> int:
    """Return one less than the makespan of the feasible `starts`, and set `deliveries` for that target."""
    target = NEVER
    for task in range(len(deliveries)):
        target = max(target, starts[task] + instance.delivery[task] - 1)
    for task in range(len(deliveries)):
        deliveries[task] = max(instance.delivery[task], target - instance.latest[task])
    return target


def bound_by_load(release: Ints, delivery: Ints, duration: Ints, demand: Ints, capacity: int) -> int:
    """Return a lower bound of the makespan from the tasks of one resource.

    Any subset of them needs its earliest release, then its work divided by `capacity`, then its shortest remaining
    delivery. The subsets tried are those with the latest releases, and those with the longest deliveries.
    """
    bound, remaining = NEVER, delivery - duration
    for before, after in ((release, remaining), (remaining, release)):
        order = np.argsort(-before)
        work = np.cumsum(duration[order].astype(object) * demand[order])
        bound = max([bound, *(before[order] - work // -capacity + np.minimum.accumulate(after[order]))])
    return int(bound)

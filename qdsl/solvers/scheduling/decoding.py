"""Serial decoding of a task list under any resource term, for given modes and delays.

Each task in turn starts as early as its predecessors, its delay and the resources allow. A delay is a time before which
a task may not start: with delays every feasible schedule has an encoding, and without them every active one.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets
from qdsl.problem import Polynomials
from qdsl.problem.resources import LOAD_TOLERANCE, MAX_LOAD_TOLERANCE, STEP_TOLERANCE
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.scheduling.evaluation import (
    Expressions,
    Stage,
    build_stages,
    evaluate_expression,
    evaluate_stage,
    flatten_expressions,
    set_value,
)
from qdsl.solvers.scheduling.makespan import NEVER, Arcs, build_arcs
from qdsl.solvers.scheduling.structure import SchedulingProblem

_MAX_REPAIR_PASSES = 4
"""The number of times that a list is decoded again, with the tasks delayed that broke a maximum time lag."""


class Decoder(NamedTuple):
    """The `lags` of its arcs are indices of `parameters`. Task n stands for time 0, and owns the fixed intervals."""

    mode_stage: Stage
    time_stage: Stage
    first_indicator: Ints
    parameters: Expressions
    """Three for each interval (offset, duration, demand), then the capacities, the lags and the disjunctions'."""
    varying_parameters: Ints
    earliest: Ints
    latest: Ints
    predecessors: Arcs
    back_arcs: Ints
    """The tail, head and parameter of each."""
    interval_offsets: Ints
    """Of each task's intervals."""
    interval_resource: Ints
    profile_offsets: Ints
    neighbours: Arcs
    """In a disjunction. The parameters are the neighbour's gap, the task's own gap and the exemption."""
    time_variables: Ints
    """The id, task, origin and highest value index of each."""
    is_sortable: bool
    has_windows: bool


class Workspace(NamedTuple):
    values: Ints
    numbers: Floats
    steps: Ints
    """The parameters, as they are and rounded up."""
    active_offsets: Ints
    active_intervals: Ints
    profile_ends: Ints
    profile_time: Ints
    profile_load: Floats
    profile_owner: Ints
    """A task that finishes at the breakpoint, or -1."""
    releases: Ints
    times: Ints
    causes: Ints
    """For each task, the task that determined its time, or -1."""
    is_blocked: Array
    """Whether that was through a resource."""


def build_decoder(scheduling: SchedulingProblem) -> Decoder:
    graph, intervals, pairs = scheduling.graph, scheduling.intervals, scheduling.disjunctions
    count, problem = scheduling.task_count, scheduling.problem
    owner = np.where(intervals.start < 0, count, intervals.start)
    order, pair_count = np.argsort(owner, kind="stable"), len(pairs.first)
    gaps = Polynomials.stack([pairs.first_gap, pairs.second_gap, pairs.exemption])
    triples = np.arange(pair_count)[:, None] + pair_count * np.arange(3)
    parts = [
        Polynomials.stack([intervals.offset, intervals.duration, intervals.demand]).take_rows(
            (order[:, None] + len(order) * np.arange(3)).ravel()
        ),
        intervals.capacity,
        graph.arcs.lag,
        graph.back_arcs.lag,
        gaps.take_rows(np.concatenate([triples, triples[:, [1, 0, 2]]]).ravel()),
    ]
    parameters, starts = Polynomials.stack(parts), compute_offsets(np.array(list(map(len, parts))))
    tails = np.where(graph.arcs.tail < 0, count, graph.arcs.tail)
    second = np.where(pairs.second < 0, count, pairs.second)
    pair_tasks = np.append(second, pairs.first), np.append(pairs.first, second)
    return Decoder(
        *build_stages(graph.remainder, scheduling.is_time),
        np.ascontiguousarray(problem.first_indicator, np.int64),
        flatten_expressions(parameters),
        np.flatnonzero(parameters.term_counts),
        graph.earliest,
        graph.latest,
        build_arcs(graph.arcs.head, tails, np.arange(starts[2], starts[3]), count),
        np.column_stack([graph.back_arcs.tail, graph.back_arcs.head, np.arange(starts[3], starts[4])]),
        compute_offsets(np.bincount(owner, minlength=count + 1)),
        intervals.resource[order],
        compute_offsets(2 * np.bincount(intervals.resource, minlength=len(intervals.capacity)) + 2),
        build_arcs(*pair_tasks, np.arange(starts[4], starts[5], 3), count + 1),
        np.column_stack([graph.variables, graph.task, graph.origin, problem.domain_sizes[graph.variables] - 1]),
        scheduling.is_sortable,
        bool((pairs.second < 0).any()),
    )


def create_workspace(decoder: Decoder, values: Ints) -> Workspace:
    """Return a workspace that starts from the complete assignment `values`."""
    count, numbers, node_count = len(decoder.earliest), decoder.parameters.constant, decoder.profile_offsets[-1]
    return Workspace(
        values.copy(),
        numbers.copy(),
        np.ceil(numbers - STEP_TOLERANCE).astype(np.int64),
        np.zeros(count + 2, np.int64),
        np.zeros(len(decoder.interval_resource), np.int64),
        np.zeros(len(decoder.profile_offsets) - 1, np.int64),
        np.zeros(node_count, np.int64),
        np.zeros(node_count),
        np.zeros(node_count, np.int64),
        np.zeros(count, np.int64),
        np.zeros(count + 1, np.int64),
        np.zeros(count, np.int64),
        np.zeros(count, np.bool_),
    )


@helper
def update_parameters(decoder: Decoder, space: Workspace) -> None:
    """Evaluate the parameters, after the mode stage, and list each task's intervals that are not empty."""
    for index in decoder.varying_parameters:
        space.numbers[index] = evaluate_expression(decoder.parameters, space.values, index)
        space.steps[index] = np.int64(np.ceil(space.numbers[index] - STEP_TOLERANCE))
    count = 0
    for task in range(len(decoder.interval_offsets) - 1):
        for interval in range(decoder.interval_offsets[task], decoder.interval_offsets[task + 1]):
            if space.steps[3 * interval + 1] > 0 and space.numbers[3 * interval + 2] != 0:
                space.active_intervals[count], count = interval, count + 1
        space.active_offsets[task + 1] = count


@helper
def _get_capacity(decoder: Decoder, space: Workspace, resource: int) -> float:
    capacity = space.numbers[3 * len(decoder.interval_resource) + resource]
    return capacity + min(LOAD_TOLERANCE * abs(capacity), MAX_LOAD_TOLERANCE)


@helper
def _find_node(space: Workspace, resource: int, time: int) -> int:
    """Return the last breakpoint of `resource` at or before `time`, which is usually near the end."""
    node = space.profile_ends[resource] - 2
    while space.profile_time[np.uint64(node)] > time:
        node -= 1
    return node


@helper
def _insert_node(space: Workspace, resource: int, time: int) -> int:
    """Return the breakpoint of `resource` at `time`, which is created if needed."""
    node = _find_node(space, resource, time)
    if space.profile_time[node] == time:
        return node
    index = np.uint64(space.profile_ends[resource])
    while index > node:
        previous = index - np.uint64(1)
        space.profile_time[index], space.profile_load[index] = (
            space.profile_time[previous],
            space.profile_load[previous],
        )
        space.profile_owner[index], index = space.profile_owner[previous], previous
    space.profile_ends[resource] += 1
    space.profile_time[node + 1], space.profile_owner[node + 1] = time, -1
    return node + 1


@helper
def _reserve_intervals(decoder: Decoder, space: Workspace, task: int) -> float:
    """Add the intervals of `task` to the profiles, and return by how much they exceed capacities."""
    violation = 0.0
    for index in range(space.active_offsets[task], space.active_offsets[task + 1]):
        interval = space.active_intervals[index]
        resource, begin = decoder.interval_resource[interval], space.times[task] + space.steps[3 * interval]
        node = _insert_node(space, resource, begin)
        last = _insert_node(space, resource, begin + space.steps[3 * interval + 1])
        space.profile_owner[last], peak = task if task < len(space.causes) else -1, -np.inf
        while node < last:
            space.profile_load[node] += space.numbers[3 * interval + 2]
            peak, node = max(peak, space.profile_load[node]), node + 1
        if peak > _get_capacity(decoder, space, resource):
            violation += max(peak - _get_capacity(decoder, space, resource), 1.0)
    return violation


@helper
def _find_ready_time(decoder: Decoder, space: Workspace, task: int) -> int:
    """Return the first time that the release and the predecessors of `task` allow."""
    arcs, time, cause = decoder.predecessors, space.releases[task], -1
    arc = arcs.offsets[task]
    while arc < arcs.offsets[task + 1]:
        ready = space.times[arcs.tasks[arc]] + space.steps[arcs.lags[arc]]
        cause = int(np.int64(arcs.tasks[arc])) if ready >= time else cause
        time, arc = max(time, ready), np.uint32(arc + 1)
    space.causes[task], space.is_blocked[task] = cause if cause < len(space.causes) else -1, False
    return time


@helper
def _find_free_time(decoder: Decoder, space: Workspace, task: int, time: int) -> int:
    """Return the first time from `time` on at which `task` fits its resources and disjunctions."""
    first, last, neighbours = space.active_offsets[task], space.active_offsets[task + 1], decoder.neighbours
    has_neighbours, count = neighbours.offsets[task + 1] > neighbours.offsets[task], len(space.causes)
    is_simple = not has_neighbours or (decoder.is_sortable and not decoder.has_windows)
    is_simple &= last - first + has_neighbours <= 1
    while True:
        previous = time
        for index in range(first, last):
            interval = space.active_intervals[index]
            resource, offset = decoder.interval_resource[interval], space.steps[3 * interval]
            max_load = _get_capacity(decoder, space, resource) - space.numbers[3 * interval + 2]
            node = _find_node(space, resource, time + offset)
            while max_load >= 0 and space.profile_time[node] < time + offset + space.steps[3 * interval + 1]:
                node += 1
                if space.profile_load[node - 1] > max_load:
                    time = space.profile_time[node] - offset
                    space.causes[task], space.is_blocked[task] = space.profile_owner[node], True
        for arc in range(neighbours.offsets[task], neighbours.offsets[task + 1]):
            other, gap = neighbours.tasks[arc], neighbours.lags[arc]
            # Where every schedule can be listed by time, a task need not be tried before an earlier one of the list.
            is_before = (other == count or not decoder.is_sortable) and time + space.steps[gap + 1] <= space.times[
                other
            ]
            if time < space.times[other] + space.steps[gap] and not is_before and space.steps[gap + 2] <= 0:
                time = space.times[other] + space.steps[gap]
                space.causes[task], space.is_blocked[task] = np.int64(other) if other < count else -1, True
        if is_simple or time == previous:
            return time


@helper
def _place_tasks(decoder: Decoder, space: Workspace, order: Ints) -> float:
    count, violation = len(order), 0.0
    for resource in range(len(space.profile_ends)):
        node = decoder.profile_offsets[resource]
        space.profile_time[node], space.profile_time[node + 1], space.profile_load[node] = NEVER, -NEVER, 0.0
        space.profile_ends[resource] = node + 2
        violation += _get_capacity(decoder, space, resource) < 0
    for task in range(count):
        space.times[task] = NEVER
    for index in range(-1, count):
        task = count if index < 0 else order[index]
        if index >= 0:
            space.times[task] = _find_free_time(decoder, space, task, _find_ready_time(decoder, space, task))
            violation += max(space.times[task] - decoder.latest[task], 0)
        violation += _reserve_intervals(decoder, space, task)
    return violation


@helper
def decode_list(decoder: Decoder, space: Workspace, order: Ints, delays: Ints) -> tuple[float, float]:
    """Set the time variables from the topological `order`, and return the time stage's objective and violation."""
    for task in range(len(order)):
        space.releases[task] = max(decoder.earliest[task], delays[task])
    violation, neighbours = 0.0, decoder.neighbours
    for _ in range(1 + _MAX_REPAIR_PASSES):
        violation, is_finished = _place_tasks(decoder, space, order), True
        for arc in range(len(decoder.back_arcs)):
            head = decoder.back_arcs[arc, 1]
            ready = space.times[decoder.back_arcs[arc, 0]] + space.steps[decoder.back_arcs[arc, 2]]
            if ready > space.times[head]:
                space.releases[head], is_finished = max(space.releases[head], ready), False
        if is_finished:
            break
    for task in range(0 if decoder.is_sortable else len(order)):  # a disjunction between variables of one task
        for arc in range(neighbours.offsets[task], neighbours.offsets[task + 1]):
            gap = neighbours.lags[arc]
            if neighbours.tasks[arc] == task and space.steps[gap + 2] <= 0:
                violation += min(space.steps[gap], space.steps[gap + 1]) > 0
    columns = decoder.time_variables
    for index in range(len(columns)):
        value = min(max(space.times[columns[index, 1]] - columns[index, 2], 0), columns[index, 3])
        set_value(space.values, decoder.first_indicator, columns[index, 0], value)
    objective, stage_violation = evaluate_stage(decoder.time_stage, space.values, decoder.first_indicator)
    return objective, violation + stage_violation


@helper
def sort_tasks(decoder: Decoder, order: Ints, keys: Ints) -> None:
    """Sort the topological `order` by `keys`, which are first raised so that it stays topological."""
    arcs = decoder.predecessors
    for index in range(len(order)):
        task, slot = order[index], index
        for arc in range(arcs.offsets[task], arcs.offsets[task + 1]):
            if arcs.tasks[arc] < len(order):
                keys[task] = max(keys[task], keys[arcs.tasks[arc]])
        while slot > 0 and keys[order[slot - 1]] > keys[task]:
            order[slot], slot = order[slot - 1], slot - 1
        order[slot] = task

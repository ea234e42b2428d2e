"""Tabu search on the disjunctive graph, for tasks that each need at most one machine.

A move takes a task of a critical block to the block's front or back, or the block's first or last task into it (the N7
neighbourhood). It is estimated from heads (earliest starts) and tails (longest paths from a start to the end). A
topological order is maintained, so that a move updates only the heads after it and the tails before it.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.scheduling.makespan import NEVER, Arcs, MakespanInstance, compute_deliveries, lower_target

_MIN_TENURE, _TENURE_RANGE = 3, 6
_MAX_MOVE_LENGTH = 64
_STEP_WORK, _STEP_WORK_PER_TASK = 600.0, 7.0
_STEPS_PER_TASK = 40
_FIRST_SLICE_WORK = 2e6

# The entries of `_State.counters`.
_TARGET, _BEST_VALUE, _IS_FINISHED = range(3)
# The entries of `_State.move`.
_ESTIMATE, _SOURCE, _DESTINATION, _TIE_COUNT, _TABU_COUNT = range(5)


class Machines(NamedTuple):
    """A pair of tasks (a, b) of one machine has the index `pair_offset[a] + column[b]`."""

    machine: Ints
    """-1 for a task that needs none."""
    pair_offset: Ints
    column: Ints
    setups: Ints
    """The idle time that each pair needs, which obeys the triangle inequality; empty if none does."""


def index_pairs(machine: Ints) -> tuple[Machines, int]:
    """Return machines without set-up times for the assignment `machine`, and their number of pairs."""
    sizes = np.bincount(machine + 1)
    column = np.empty(len(machine), np.int64)
    column[np.argsort(machine, kind="stable")] = np.arange(len(machine))
    column -= compute_offsets(sizes)[machine + 1]
    offsets = compute_offsets(np.where(machine < 0, 0, sizes[machine + 1]))
    return Machines(machine, offsets[:-1], column, np.zeros(0, np.int64)), int(offsets[-1])


class _Side(NamedTuple):
    """The graph in one direction: heads and predecessors, or tails and successors. Index n is a sentinel."""

    times: Ints
    bounds: Ints
    neighbour: Array
    """On the task's machine."""
    machine_lag: Ints
    first_task: Array
    """The first of `arcs`, which is the only one in a job shop."""
    first_lag: Ints
    has_more_arcs: bool
    arcs: Arcs


class _State(NamedTuple):
    heads: _Side
    tails: _Side
    order: Array
    position: Array
    expiry: Array
    """For each pair (a, b), the step until which a may not be moved back before b."""
    path: Array
    buffer: Array
    buffer_heads: Ints
    is_marked: Array
    move: Ints
    best_starts: Ints
    counters: Ints


class TabuSearch:
    def __init__(self, instance: MakespanInstance, machines: Machines, pair_count: int) -> None:
        self.instance, self._machines, self._pair_count = instance, machines, pair_count
        task_count = len(instance.release)
        self.step_work = _STEP_WORK + _STEP_WORK_PER_TASK * task_count
        self.steps_per_run = _STEPS_PER_TASK * task_count

    def improve_order(self, order: Ints, target: int, step_count: int, rng: Array, budget: Budget) -> Ints:
        """Return the best start times within `step_count` moves of the topological `order`."""
        instance, count = self.instance, len(order)
        state = _State(
            _make_side(instance.predecessors, instance.release),
            _make_side(instance.successors, compute_deliveries(instance, target)),
            order.astype(np.uint32),
            np.argsort(order).astype(np.uint32),
            np.zeros(self._pair_count, np.int32),
            np.zeros(count, np.uint32),
            np.zeros(count, np.uint32),
            np.zeros(count, np.int64),
            np.zeros(count + 1, np.bool_),
            np.zeros(5, np.int64),
            np.zeros(count, np.int64),
            np.array([target, -NEVER, 0]),
        )
        by_machine = order[np.argsort(self._machines.machine[order], kind="stable")]
        machine = self._machines.machine[by_machine]
        links = np.flatnonzero((machine[1:] == machine[:-1]) & (machine[1:] >= 0))
        state.tails.neighbour[by_machine[links]] = by_machine[links + 1]
        _run_steps(instance, self._machines, state, rng, 0, 1)
        for start, end in iterate_slices(step_count, budget, int(_FIRST_SLICE_WORK / self.step_work)):
            _run_steps(instance, self._machines, state, rng, start + 1, end + 1)
            if state.counters[_IS_FINISHED]:
                break
        return state.best_starts


def _make_side(arcs: Arcs, bounds: Ints) -> _Side:
    count, degrees = len(bounds), np.diff(arcs.offsets)
    first_arcs = np.where(degrees > 0, arcs.offsets[:-1], len(arcs.tasks))
    return _Side(
        np.full(count + 1, NEVER),
        bounds,
        np.full(count + 1, count, np.uint32),
        np.zeros(count + 1, np.int64),
        np.append(arcs.tasks, count)[first_arcs].astype(np.uint32),
        np.append(arcs.lags, 0)[first_arcs],
        bool((degrees > 1).any()),
        arcs,
    )


@helper
def _compute_arc_time(side: _Side, task: int) -> int:
    """Return the head or tail that `task` has without its machine."""
    time = max(side.bounds[task], side.times[side.first_task[task]] + side.first_lag[task])
    if side.has_more_arcs:
        arc = side.arcs.offsets[task] + 1
        while arc < side.arcs.offsets[task + 1]:
            time = max(time, side.times[side.arcs.tasks[arc]] + side.arcs.lags[arc])
            arc += 1
    return time


@helper
def _get_machine_lag(instance: MakespanInstance, machines: Machines, first: int, second: int) -> int:
    count = len(instance.duration)
    if first == count or second == count:
        return 0
    setup = machines.setups[machines.pair_offset[first] + machines.column[second]] if len(machines.setups) else 0
    return instance.duration[first] + setup


@helper
def _link_tasks(instance: MakespanInstance, machines: Machines, state: _State, first: int, second: int) -> None:
    state.tails.neighbour[first], state.heads.neighbour[second] = second, first
    lag = _get_machine_lag(instance, machines, first, second)
    state.tails.machine_lag[first] = state.heads.machine_lag[second] = lag


@helper
def _update_times(side: _Side, order: Array, start: int, stop: int, direction: int) -> None:
    for index in range(start, stop, direction):
        task = order[np.uint64(index)]
        side.times[task] = max(_compute_arc_time(side, task), side.times[side.neighbour[task]] + side.machine_lag[task])


@helper
def _find_critical_path(state: _State, rng: Array) -> tuple[int, int]:
    """Write a random critical path to `state.path`. Return its number of tasks and its length."""
    heads, tails, count = state.heads, state.tails, len(state.order)
    value = NEVER
    for index in range(count):
        value = max(value, heads.bounds[index] + tails.times[index])
    task, tie_count, size = 0, 0, 0
    for index in range(count):
        if heads.bounds[index] + tails.times[index] == value:
            tie_count += 1
            task = index if draw_integer(rng, tie_count) == 0 else task
    while task < count:
        state.path[size], size = task, size + 1
        following, tie_count = count, 0
        if tails.times[tails.neighbour[task]] + tails.machine_lag[task] == tails.times[task]:
            following, tie_count = tails.neighbour[task], 1
        for arc in range(tails.arcs.offsets[task], tails.arcs.offsets[task + 1]):
            if tails.times[tails.arcs.tasks[arc]] + tails.arcs.lags[arc] == tails.times[task]:
                tie_count += 1
                following = tails.arcs.tasks[arc] if draw_integer(rng, tie_count) == 0 else following
        task = following
    return size, value


@helper
def _may_close_cycle(state: _State, ahead: _Side, behind: _Side, task: int, anchor: int, direction: int) -> bool:
    """Return True unless it is certain that no arc of `task` on the side `ahead` has a path to `anchor`."""
    for arc in range(ahead.arcs.offsets[task], ahead.arcs.offsets[task + 1]):
        other = ahead.arcs.tasks[arc]
        if other == anchor:
            return True
        if (np.int64(state.position[anchor]) - np.int64(state.position[other])) * direction > 0:
            # A path leaves `other` by its machine or by an arc, and times are monotone along it.
            following = ahead.neighbour[other]
            if ahead.times[following] >= ahead.times[anchor] and behind.times[following] <= behind.times[anchor]:
                return True
            for next_arc in range(ahead.arcs.offsets[other], ahead.arcs.offsets[other + 1]):
                following = ahead.arcs.tasks[next_arc]
                if ahead.times[following] >= ahead.times[anchor] and behind.times[following] <= behind.times[anchor]:
                    return True
    return False


@helper
def _consider_move(
    instance: MakespanInstance, machines: Machines, state: _State, source: int, destination: int, step: int, rng: Array
) -> None:
    """Estimate moving `path[source]` to `destination`, and keep it in `state.move` if it is the best so far."""
    heads, tails, path, move = state.heads, state.tails, state.path, state.move
    task, anchor, is_forward = path[source], path[destination], source < destination
    first, last = min(source, destination), max(source, destination)
    if is_forward:
        if _may_close_cycle(state, tails, heads, task, anchor, 1):
            return
    elif _may_close_cycle(state, heads, tails, task, anchor, -1):
        return
    previous, is_tabu = heads.neighbour[path[first]], False
    time = heads.times[previous]
    for index in range(first, last + 1):
        current = task if index == destination else path[index + 1] if is_forward else path[index - 1]
        time = max(_compute_arc_time(heads, current), time + _get_machine_lag(instance, machines, previous, current))
        state.buffer[index], state.buffer_heads[index], previous = current, time, current
        if index != destination:
            before, after = (current, task) if is_forward else (task, current)
            is_tabu |= state.expiry[machines.pair_offset[before] + machines.column[after]] > step
    following, estimate = tails.neighbour[path[last]], NEVER
    time = tails.times[following]
    for index in range(last, first - 1, -1):
        current = state.buffer[index]
        time = max(_compute_arc_time(tails, current), time + _get_machine_lag(instance, machines, current, following))
        estimate, following = max(estimate, state.buffer_heads[index] + time), current
    if is_tabu and estimate >= state.counters[_BEST_VALUE]:
        move[_TABU_COUNT] += 1
        if not move[_TIE_COUNT] and draw_integer(rng, move[_TABU_COUNT]) == 0:
            move[_SOURCE], move[_DESTINATION] = source, destination
    elif estimate <= move[_ESTIMATE]:
        move[_TIE_COUNT] = move[_TIE_COUNT] + 1 if estimate == move[_ESTIMATE] else 1
        if draw_integer(rng, move[_TIE_COUNT]) == 0:
            move[_ESTIMATE], move[_SOURCE], move[_DESTINATION] = estimate, source, destination


@helper
def _scan_block(
    instance: MakespanInstance, machines: Machines, state: _State, first: int, last: int, step: int, rng: Array
) -> None:
    """Consider the moves of the critical block `path[first : last + 1]`."""
    path, duration, has_setups = state.path, instance.duration, len(machines.setups) > 0
    # Another task at an end can only help if its own bound is below that end's time.
    changes_front = changes_back = has_setups
    for index in range(first, last + 1):
        task = path[index]
        changes_front |= state.heads.bounds[task] < state.heads.times[path[first]]
        changes_back |= state.tails.bounds[task] - duration[task] < state.tails.times[path[last]] - duration[path[last]]
    size = last - first
    for distance in range(1, size + 1):
        if distance > _MAX_MOVE_LENGTH and draw_integer(rng, distance) >= _MAX_MOVE_LENGTH // 4:
            continue
        for kind in range(6 if has_setups else 4):
            if kind < 2:
                left, is_useful = first, changes_front or (changes_back and distance == size)
            elif kind < 4:
                left, is_useful = last - distance, changes_back and distance < size
            else:  # with set-up times, the order within a block matters too
                left, is_useful = first + draw_integer(rng, size - distance + 1), True
            if is_useful and (distance > 1 or kind % 2):
                source, destination = (left, left + distance) if kind % 2 else (left + distance, left)
                _consider_move(instance, machines, state, source, destination, step, rng)


@helper
def _repair_order(state: _State, behind: _Side, start: int, end: int, direction: int) -> None:
    """Move `order[start]`, and all that depends on it through `behind`, past `order[end]`."""
    order, is_marked, marked_count, free_index = state.order, state.is_marked, 0, start
    for index in range(start, end + direction, direction):
        task = order[index]
        is_dependent = index == start or is_marked[behind.neighbour[task]]
        for arc in range(behind.arcs.offsets[task], behind.arcs.offsets[task + 1]):
            is_dependent |= is_marked[behind.arcs.tasks[arc]]
        if is_dependent:
            is_marked[task], state.buffer[marked_count], marked_count = True, task, marked_count + 1
        else:
            order[free_index], state.position[task], free_index = task, free_index, free_index + direction
    for index in range(marked_count):
        task = state.buffer[index]
        order[free_index], state.position[task], free_index = task, free_index, free_index + direction
        is_marked[task] = False


@helper
def _apply_move(instance: MakespanInstance, machines: Machines, state: _State, expiry: int) -> tuple[int, int]:
    """Apply `state.move`, and return the first and last positions of the order that it changed."""
    heads, tails, source, destination = state.heads, state.tails, state.move[_SOURCE], state.move[_DESTINATION]
    task, anchor, is_forward = state.path[source], state.path[destination], source < destination
    for index in range(min(source, destination), max(source, destination) + 1):
        before, after = (task, state.path[index]) if is_forward else (state.path[index], task)
        state.expiry[machines.pair_offset[before] + machines.column[after]] = expiry
    _link_tasks(instance, machines, state, heads.neighbour[task], tails.neighbour[task])
    before, after = (anchor, tails.neighbour[anchor]) if is_forward else (heads.neighbour[anchor], anchor)
    _link_tasks(instance, machines, state, before, task)
    _link_tasks(instance, machines, state, task, after)
    start, end = np.int64(state.position[task]), np.int64(state.position[anchor])
    _repair_order(state, heads if is_forward else tails, start, end, 1 if is_forward else -1)
    return int(min(start, end)), int(max(start, end))


@kernel
def _run_steps(instance: MakespanInstance, machines: Machines, state: _State, rng: Array, start: int, end: int) -> None:
    """Run the steps from `start` up to `end`. Each evaluates the previous step's move, and applies another."""
    instance, machines, state = make_reference(instance), make_reference(machines), make_reference(state)
    count, counters, move = len(state.order), state.counters, state.move
    if start == 0:
        for task in range(count):
            _link_tasks(instance, machines, state, task, state.tails.neighbour[task])
    first, last = 0, count - 1
    for step in range(start, end):
        if counters[_IS_FINISHED]:
            return
        _update_times(state.heads, state.order, first, count, 1)
        _update_times(state.tails, state.order, last, -1, -1)
        size, value = _find_critical_path(state, rng)
        if value < counters[_BEST_VALUE]:
            counters[_BEST_VALUE] = value
            for task in range(count):
                state.best_starts[task] = state.heads.times[task]
            if value <= counters[_TARGET]:
                counters[_TARGET] = lower_target(instance, state.best_starts, state.tails.bounds)
                counters[_BEST_VALUE] = counters[_TARGET] + 1
                counters[_IS_FINISHED] = counters[_TARGET] < instance.lower_bound
                first, last = count, count - 1
                continue
        move[_ESTIMATE], move[_TIE_COUNT], move[_TABU_COUNT], block_start = -NEVER, 0, 0, 0
        for index in range(size):
            if index == size - 1 or state.tails.neighbour[state.path[index]] != state.path[index + 1]:
                if index > block_start:
                    _scan_block(instance, machines, state, block_start, index, step, rng)
                block_start = index + 1
        if move[_TIE_COUNT] or move[_TABU_COUNT]:
            first, last = _apply_move(instance, machines, state, step + _MIN_TENURE + draw_integer(rng, _TENURE_RANGE))
        else:
            counters[_IS_FINISHED] = True

"""Annealing of an activity list for the makespan under cumulative resources.

A step shifts a few tasks in the list, decodes it serially, and justifies the schedule in the opposite direction of
time. The resource profile is a linked list of breakpoints, so its cost does not depend on the unit of time. The free
capacities are bit fields of 64-bit words, each with a guard bit that a subtraction clears if the demand does not fit.
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.jit.rng import draw_exponential, draw_integer
from qdsl.solvers.scheduling.makespan import NEVER, Arcs, MakespanInstance, compute_deliveries, lower_target

_WORD_BITS = 63
_MAX_SHIFT_COUNT = 3
_TEMPERATURE_PER_DURATION = 0.05
_REVERSAL_ODDS = 4
"""One accepted step in this many reverses the direction in which the list is changed."""
_STEP_WORK_PER_TASK = 110.0
_STEPS_PER_TASK = 8
_FIRST_SLICE_WORK = 2e6

# The entries of `_State.counters`.
_TARGET, _BEST_VALUE, _VALUE, _IS_BACKWARD = range(4)


class _Resources(NamedTuple):
    demands: Ints  # (tasks, words)
    capacities: Ints
    guards: Ints


class _Direction(NamedTuple):
    """The instance in forward or mirrored time."""

    release: Ints
    delivery: Ints
    predecessors: Arcs


class _State(NamedTuple):
    forward: _Direction
    backward: _Direction
    order: Array
    trial: Array
    position: Ints
    starts: Ints
    keys: Ints
    """The finish times, raised so that they do not decrease along an arc."""
    end_node: Array
    node_time: Ints
    next_node: Array
    free: Ints  # (nodes, words)
    best_starts: Ints
    counters: Ints


def _pack_resources(demands: Ints, capacities: Ints) -> _Resources:
    """Pack `demands` (resources, tasks), none of which exceeds its capacity, into words."""
    words, used_bits = [np.zeros(demands.shape[1] + 2, np.int64)], 0
    for row, capacity in zip(demands, capacities.tolist(), strict=True):
        guard = 1 << capacity.bit_length()
        if used_bits + guard.bit_length() > _WORD_BITS:
            words, used_bits = [*words, np.zeros_like(words[0])], 0
        words[-1] |= np.append(row, [capacity | guard, guard]) << used_bits
        used_bits += guard.bit_length()
    packed = np.column_stack(words)
    return _Resources(packed[:-2], packed[-2], packed[-1])


class ListSearch:
    def __init__(self, instance: MakespanInstance, demands: Ints, capacities: Ints) -> None:
        self.instance, self._resources = instance, _pack_resources(demands, capacities)
        duration, arcs = instance.duration, instance.successors
        owners = np.repeat(np.arange(len(duration)), np.diff(arcs.offsets))
        self._mirrored_arcs = arcs._replace(lags=arcs.lags + duration[arcs.tasks] - duration[owners])
        self._temperature = _TEMPERATURE_PER_DURATION * float(duration.mean())
        self.step_work = _STEP_WORK_PER_TASK * len(duration) * len(self._resources.guards)
        self.steps_per_run = _STEPS_PER_TASK * len(duration)

    def improve_order(self, order: Ints, target: int, step_count: int, rng: Array, budget: Budget) -> Ints:
        """Return the best start times within `step_count` steps of the topological `order`."""
        instance, count = self.instance, len(order)
        deliveries, node_count = compute_deliveries(instance, target), 2 * count + 2
        state = _State(
            _Direction(instance.release, deliveries, instance.predecessors),
            _Direction(deliveries - instance.duration, instance.release + instance.duration, self._mirrored_arcs),
            order.astype(np.uint32),
            np.zeros(count, np.uint32),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, np.uint32),
            np.zeros(node_count, np.int64),
            np.zeros(node_count, np.uint32),
            np.zeros((node_count, len(self._resources.guards)), np.int64),
            np.zeros(count, np.int64),
            np.array([target, -NEVER, -NEVER, 0]),
        )
        _run_steps(instance, self._resources, state, rng, self._temperature, 1)
        for start, end in iterate_slices(step_count, budget, int(_FIRST_SLICE_WORK / self.step_work)):
            _run_steps(instance, self._resources, state, rng, self._temperature, end - start)
            if state.counters[_TARGET] < instance.lower_bound:
                break
        return state.best_starts


@helper
def _split_node(state: _State, node: int, new_node: int, time: int) -> None:
    state.node_time[new_node], state.next_node[new_node], state.next_node[node] = time, state.next_node[node], new_node
    state.free[new_node, 0] = state.free[node, 0]
    word = 1
    while word < state.free.shape[1]:
        state.free[new_node, word], word = state.free[node, word], word + 1


@helper
def _has_capacity(resources: _Resources, state: _State, node: int, task: int) -> bool:
    missing, word = ~(state.free[node, 0] - resources.demands[task, 0]) & resources.guards[0], 1
    while word < len(resources.guards) and not missing:
        missing, word = ~(state.free[node, word] - resources.demands[task, word]) & resources.guards[word], word + 1
    return missing == 0


@helper
def _decode_list(durations: Ints, resources: _Resources, side: _Direction, state: _State) -> int:
    """Start each task of `state.trial` as early as possible, in order, and return the makespan."""
    node_time, next_node, arcs = state.node_time, state.next_node, side.predecessors
    node_time[0], node_time[1], next_node[0], node_count, value = NEVER, -NEVER, 1, 2, NEVER
    for word in range(len(resources.guards)):
        state.free[0, word] = resources.capacities[word]
    for task in state.trial:
        start, key, node, duration = side.release[task], NEVER, np.uint32(0), durations[task]
        arc = arcs.offsets[task]
        while arc < arcs.offsets[task + 1]:
            other = arcs.tasks[arc]
            start, key = max(start, state.starts[other] + arcs.lags[arc]), max(key, state.keys[other])
            end_node, arc = state.end_node[other], np.uint32(arc + 1)
            node = end_node if (node_time[node] < node_time[end_node]) & (node_time[end_node] <= start) else node
        while node_time[next_node[node]] <= start:
            node = next_node[node]
        if duration:
            cursor = node
            while node_time[cursor] < start + duration:
                if not _has_capacity(resources, state, cursor, task):
                    node = next_node[cursor]
                    start = node_time[node]
                cursor = next_node[cursor]
            if node_time[node] < start:
                _split_node(state, node, node_count, start)
                node, node_count = np.uint32(node_count), node_count + 1
            while node_time[node] < start + duration:
                if node_time[next_node[node]] > start + duration:
                    _split_node(state, node, node_count, start + duration)
                    node_count += 1
                state.free[node, 0] -= resources.demands[task, 0]
                word = 1
                while word < len(resources.guards):
                    state.free[node, word], word = state.free[node, word] - resources.demands[task, word], word + 1
                node = next_node[node]
        state.starts[task], state.keys[task], state.end_node[task] = start, max(key, start + duration), node
        value = max(value, start + side.delivery[task])
    return value


@helper
def _reverse_list(state: _State) -> None:
    """Sort `state.trial` by descending finish time, which is a topological order in the opposite direction."""
    trial, count = state.trial, len(state.trial)
    for index in range(count // 2):
        trial[index], trial[count - 1 - index] = trial[count - 1 - index], trial[index]
    for index in range(1, count):
        task, slot = trial[index], index
        while slot > 0 and state.keys[trial[np.uint64(slot - 1)]] < state.keys[task]:
            trial[np.uint64(slot)], slot = trial[np.uint64(slot - 1)], slot - 1
        trial[slot] = task


@helper
def _shift_task(state: _State, predecessors: Arcs, successors: Arcs, rng: Array) -> None:
    """Move a random task of `state.trial` to a random position between its predecessors and its successors."""
    trial, position = state.trial, state.position
    task, first, last = draw_integer(rng, len(trial)), 0, len(trial) - 1
    for arc in range(predecessors.offsets[task], predecessors.offsets[task + 1]):
        first = max(first, position[predecessors.tasks[arc]] + 1)
    for arc in range(successors.offsets[task], successors.offsets[task + 1]):
        last = min(last, position[successors.tasks[arc]] - 1)
    destination = first + draw_integer(rng, last - first + 1)
    direction = 1 if destination > position[task] else -1
    for index in range(position[task], destination, direction):
        trial[index] = trial[index + direction]
        position[trial[index]] = index
    trial[destination], position[task] = task, destination


@kernel
def _run_steps(
    instance: MakespanInstance, resources: _Resources, state: _State, rng: Array, temperature: float, step_count: int
) -> None:
    instance, resources, state = make_reference(instance), make_reference(resources), make_reference(state)
    counters, count = state.counters, len(state.order)
    for _ in range(step_count):
        if counters[_TARGET] < instance.lower_bound and counters[_BEST_VALUE] < -NEVER:
            return
        is_backward = counters[_IS_BACKWARD] != 0
        for index in range(count):
            state.trial[index], state.position[state.order[index]] = state.order[index], index
        arcs = (instance.predecessors, instance.successors)
        for _ in range(1 + draw_integer(rng, _MAX_SHIFT_COUNT)):
            _shift_task(state, arcs[int(is_backward)], arcs[1 - int(is_backward)], rng)
        threshold = counters[_VALUE] + temperature * draw_exponential(rng)
        pass_count, is_accepted, value = 2, False, 0
        while pass_count:
            value = _decode_list(instance.duration, resources, state.backward if is_backward else state.forward, state)
            _reverse_list(state)
            pass_count, is_backward = pass_count - 1, not is_backward
            if value < counters[_BEST_VALUE] and is_backward:
                counters[_BEST_VALUE] = value
                for task in range(count):
                    state.best_starts[task] = state.starts[task]
                if value <= counters[_TARGET]:
                    counters[_TARGET] = lower_target(instance, state.starts, state.forward.delivery)
                    counters[_BEST_VALUE] = value = counters[_TARGET] + 1
                    for task in range(count):
                        state.backward.release[task] = state.forward.delivery[task] - instance.duration[task]
            elif value < counters[_BEST_VALUE]:  # only forward passes are recorded
                pass_count = 1
            if not pass_count and not is_accepted and value <= threshold:
                is_accepted, pass_count = True, int(draw_integer(rng, _REVERSAL_ODDS) == 0)
        if is_accepted:
            counters[_VALUE], counters[_IS_BACKWARD] = value, is_backward
            for index in range(count):
                state.order[index] = state.trial[index]

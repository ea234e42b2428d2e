"""The optimum of a small regular problem, by decoding every task list under every assignment of the modes.

Listing an optimal schedule by time and decoding that list delays no task, so one of the lists decodes to an optimum.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.enumeration.states import count_states, generate_states
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.scheduling.decoding import (
    Decoder,
    Workspace,
    build_decoder,
    create_workspace,
    decode_list,
    sort_tasks,
    update_parameters,
)
from qdsl.solvers.scheduling.evaluation import evaluate_stage, set_value
from qdsl.solvers.scheduling.makespan import NEVER
from qdsl.solvers.scheduling.structure import SchedulingProblem

_MAX_LISTED_TASKS = 62
_FIRST_SLICE_SIZE = 1000


def enumerate_schedules(scheduling: SchedulingProblem, max_count: float, budget: Budget) -> Ints | None:
    """Return an optimal assignment or, if none is feasible, any.

    Return None if the argument does not apply, if it needs more than `max_count` decodings, or if `budget` ends first.
    """
    problem, modes = scheduling.problem, scheduling.modes
    permutations = tuple(np.searchsorted(modes, group) for group in problem.permutations if len(group) > 1)
    mode_problem = replace(Problem.from_domain_sizes(problem.domain_sizes[modes]), permutations=permutations)
    max_list_count = max_count / count_states(mode_problem)
    if max_list_count < 1 or (lists := _list_orders(scheduling, max_list_count)) is None:
        return None
    if not (scheduling.is_sortable and scheduling.is_regular):
        return None
    decoder, count = build_decoder(scheduling), scheduling.task_count
    best = problem.complete_assignments(scheduling.encode_times(scheduling.graph.earliest[None]))[0]
    space, scores = create_workspace(decoder, best), np.full(2, np.inf)
    buffers, tasks = np.full((3, count), NEVER), np.flatnonzero(scheduling.uses_resource)
    for chunk in generate_states(mode_problem):
        assignments, end = np.ascontiguousarray(chunk, np.int64), 0
        for start, end in iterate_slices(len(chunk) * len(lists), budget, _FIRST_SLICE_SIZE):
            _decode_lists(decoder, space, modes, assignments, tasks, lists, buffers, best, scores, start, end)
        if end < len(chunk) * len(lists):
            return None
    return best[: problem.decision_count]


def _list_orders(scheduling: SchedulingProblem, max_count: float) -> Array | None:
    """Return the topological orders of the tasks that use resources, or None if there are more than `max_count`."""
    tasks, arcs = np.flatnonzero(scheduling.uses_resource), scheduling.graph.arcs
    if len(tasks) > _MAX_LISTED_TASKS:
        return None
    bits, ancestors = np.zeros((2, scheduling.task_count + 1), np.int64)
    bits[tasks] = 1 << np.arange(len(tasks))
    for arc in np.argsort(arcs.head):
        ancestors[arcs.head[arc]] |= ancestors[arcs.tail[arc]] | bits[arcs.tail[arc]]
    bits, ancestors = bits[tasks], ancestors[tasks]
    lists, listed = np.zeros((1, 0), np.int8), np.zeros(1, np.int64)
    for _ in tasks:
        rows = [np.flatnonzero(listed & (bit | mask) == mask) for bit, mask in zip(bits, ancestors, strict=True)]
        if sum(map(len, rows)) > max_count:
            return None
        prefixes, following = (
            np.concatenate(rows),
            np.repeat(np.arange(len(tasks), dtype=np.int8), list(map(len, rows))),
        )
        lists, listed = np.column_stack([lists[prefixes], following]), listed[prefixes] | bits[following]
    return np.ascontiguousarray(lists)


@kernel
def _decode_lists(
    decoder: Decoder,
    space: Workspace,
    modes: Ints,
    assignments: Ints,
    tasks: Ints,
    lists: Array,
    buffers: Ints,
    best: Ints,
    scores: Floats,
    start: int,
    end: int,
) -> None:
    """Decode the pairs of `assignments` and `lists` numbered `start` up to `end`, and keep the `best`."""
    decoder, space = make_reference(decoder), make_reference(space)
    order, keys, delays, mode_objective, mode_violation = buffers[0], buffers[1], buffers[2], 0.0, 0.0
    for number in range(start, end):
        row, list_index = divmod(number, len(lists))
        if number == start or not list_index:
            for index in range(len(modes)):
                set_value(space.values, decoder.first_indicator, modes[index], assignments[row, index])
            mode_objective, mode_violation = evaluate_stage(decoder.mode_stage, space.values, decoder.first_indicator)
            update_parameters(decoder, space)
        if mode_violation > scores[0]:
            continue
        for task in range(len(order)):
            order[task], keys[task] = task, -1
        for index in range(len(tasks)):
            keys[tasks[lists[list_index, index]]] = index
        sort_tasks(decoder, order, keys)
        objective, violation = decode_list(decoder, space, order, delays)
        if (violation + mode_violation, objective + mode_objective) < (scores[0], scores[1]):
            scores[0], scores[1] = violation + mode_violation, objective + mode_objective
            for variable in range(len(best)):
                best[variable] = space.values[variable]

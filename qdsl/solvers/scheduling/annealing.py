"""Simulated annealing over task lists, modes and delays, for any objective and any side constraints.

Moves are drawn mostly from the chain of tasks that delays a task in the objective or a violated constraint. The
temperature follows a falling target for the acceptance rate of uphill moves, and the weight of the violations follows
how often the search is infeasible, so neither needs the scale of the objective.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, find_unique_rows
from qdsl.problem import Encoding
from qdsl.problem.dependencies import list_variables, mark_inputs
from qdsl.search.budget import Budget
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.jit.rng import draw_exponential, draw_integer, draw_uniform
from qdsl.solvers.pacing import iterate_steps
from qdsl.solvers.scheduling.decoding import (
    Decoder,
    Workspace,
    create_workspace,
    decode_list,
    sort_tasks,
    update_parameters,
)
from qdsl.solvers.scheduling.evaluation import concatenate_arrays, evaluate_stage, set_value
from qdsl.solvers.scheduling.makespan import NEVER, Arcs, build_arcs
from qdsl.solvers.scheduling.structure import SchedulingProblem

_FIRST_ACCEPTANCE_RATE, _LAST_ACCEPTANCE_RATE = 0.2, 0.005
_TEMPERATURE_GAIN = 0.02
_WEIGHT_GROWTH, _WEIGHT_DECAY = 1.002, 0.999
_MIN_WEIGHT_PER_TEMPERATURE, _MAX_SCALE = 0.05, 1e100
_CHAIN_PROBABILITY, _BLOCKER_PROBABILITY, _SWAP_PROBABILITY = 0.8, 0.6, 0.4
_MODE_PROBABILITY, _DELAY_PROBABILITY = 0.4, 0.4
_MODE_VIOLATION_PROBABILITY = 0.1
"""Of decoding modes that violate their own constraints more than the current ones do."""
_STEP_WORK, _WORK_PER_TASK, _WORK_PER_INTERVAL, _WORK_PER_ENTRY = 300.0, 45.0, 10.0, 2.0

# The entries of `_State.scalars`.
_OBJECTIVE, _VIOLATION, _MODE_OBJECTIVE, _MODE_VIOLATION, _BEST_OBJECTIVE, _BEST_VIOLATION = range(6)
_TEMPERATURE, _WEIGHT = 6, 7
# The rows of `_State.order`, `delays` and `values`.
_TRIAL, _CURRENT, _BEST = range(3)


@dataclass(frozen=True, eq=False)
class Encoded:
    """A solution as the search represents it. `values` is a complete assignment."""

    order: Ints
    delays: Ints
    values: Ints
    violation: float = np.inf
    objective: float = np.inf


class _Moves(NamedTuple):
    successors: Arcs
    movable: Ints
    """The tasks that use a resource or can be delayed."""
    is_maximum: Bools
    costly: Ints
    """The tasks that the objective or a side constraint reads."""
    modes: Ints
    task_modes: Arcs
    domain_sizes: Ints
    is_category: Bools
    group: Ints
    """For each variable, its permutation or its group of binaries of which at most one is set; otherwise -1."""
    group_members: Arcs
    """A lag of 1 marks a permutation."""


class _State(NamedTuple):
    order: Ints
    delays: Ints
    values: Ints
    position: Ints
    times: Ints
    causes: Ints
    is_blocked: Bools
    buffer: Ints
    is_marked: Bools
    scalars: Floats


class ListAnnealer:
    def __init__(self, scheduling: SchedulingProblem, decoder: Decoder, lower_bound: float) -> None:
        self._decoder, self._moves, self._lower_bound = decoder, _build_moves(scheduling, decoder), lower_bound
        stages = (decoder.mode_stage, decoder.time_stage)
        entry_count = sum(len(stage.expressions.variables) + len(stage.factor_terms) for stage in stages)
        entry_count += len(decoder.parameters.variables) + len(decoder.neighbours.tasks) + len(scheduling.is_time)
        self.step_work = _STEP_WORK + _WORK_PER_TASK * scheduling.task_count + _WORK_PER_ENTRY * entry_count
        self.step_work += _WORK_PER_INTERVAL * len(decoder.interval_resource)

    def anneal(self, initial: Encoded, allows_delays: bool, rng: Array, budget: Budget) -> Encoded:
        """Return the best solution of one run from `initial` that spends `budget`."""
        count, space = len(initial.order), create_workspace(self._decoder, initial.values)
        state = _State(
            np.tile(initial.order, (3, 1)),
            np.tile(initial.delays if allows_delays else np.full(count, NEVER), (3, 1)),
            np.tile(initial.values, (3, 1)),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, np.int64),
            np.zeros(count, np.bool_),
            np.zeros(count, np.int64),
            np.zeros(count + 1, np.bool_),
            np.array([np.inf] * 6 + [0.0, 1.0]),
        )
        arguments = self._decoder, self._moves, space, state, rng, allows_delays, self._lower_bound
        _run_steps(*arguments, np.ones(1))
        for steps in iterate_steps(budget, self.step_work):
            decay = (_LAST_ACCEPTANCE_RATE / _FIRST_ACCEPTANCE_RATE) ** np.clip(steps.progress, 0, 1)
            if _run_steps(*arguments, _FIRST_ACCEPTANCE_RATE * decay):
                break
        best = state.order[_BEST], state.delays[_BEST], state.values[_BEST]
        return Encoded(*best, float(state.scalars[_BEST_VIOLATION]), float(state.scalars[_BEST_OBJECTIVE]))


def _build_moves(scheduling: SchedulingProblem, decoder: Decoder) -> _Moves:
    problem, graph, count = scheduling.problem, scheduling.graph, scheduling.task_count
    remainder, arcs = graph.remainder, graph.arcs.select(graph.arcs.tail >= 0)
    ids, stage = np.arange(len(problem.domain_sizes)), decoder.time_stage
    read = [list_variables(remainder.sum_costs()), stage.factor_terms[:, 0]]
    read += [list_variables(block.expressions) for block in remainder.constraints]
    is_read = np.isin(ids, np.concatenate(read))
    is_read |= mark_inputs(problem, is_read & ~scheduling.is_time)
    # A task's modes are those that its intervals and incoming lags read.
    links, parents = [np.zeros((0, 2), np.int64)], problem.parents
    intervals, pairs = scheduling.intervals, scheduling.disjunctions
    readers = [(intervals.start, each) for each in (intervals.offset, intervals.duration, intervals.demand)]
    for tasks, expressions in [*readers, (graph.arcs.tail, graph.arcs.lag), (pairs.first, pairs.first_gap)]:
        for block in expressions.blocks:
            links.append(np.column_stack([np.repeat(tasks[block.row], block.degree), parents[block.variables.ravel()]]))
    pairs_read = np.concatenate(links)
    pairs_read = pairs_read[(pairs_read[:, 0] >= 0) & np.isin(pairs_read[:, 1], scheduling.modes)]
    pairs_read = pairs_read[find_unique_rows(pairs_read)[0]]
    group, is_permutation = _find_groups(scheduling)
    members = np.flatnonzero(group >= 0)
    movable = np.flatnonzero(scheduling.uses_resource | (~graph.is_maximum & (not scheduling.is_regular)))
    return _Moves(
        build_arcs(arcs.tail, arcs.head, arcs.head, count),
        movable if len(movable) else np.arange(count),
        graph.is_maximum,
        np.unique(graph.task[is_read[graph.variables]]),
        scheduling.modes,
        build_arcs(pairs_read[:, 0], pairs_read[:, 1], pairs_read[:, 1], count),
        np.ascontiguousarray(problem.domain_sizes, np.int64),
        np.asarray(problem.encodings > Encoding.UNARY),
        group,
        build_arcs(group[members], members, is_permutation[members], int(group.max()) + 1),
    )


def _find_groups(scheduling: SchedulingProblem) -> tuple[Ints, Ints]:
    """Return each variable's group, and 1 where that is a permutation."""
    problem, rows = scheduling.problem, scheduling.graph.remainder.constraints[0]
    group, is_permutation = np.full(len(problem.domain_sizes), -1), np.zeros(len(problem.domain_sizes), np.int64)
    if rows.expressions.degree:
        terms = rows.expressions.blocks[0]
        variables = terms.variables[:, 0]
        is_bit = np.isin(variables, scheduling.modes) & (problem.domain_sizes[variables] == 2)
        is_bit &= (terms.coefficient == 1) & (terms.degree == 1)
        is_group = np.bincount(terms.row[is_bit], minlength=len(rows)) == rows.expressions.term_counts
        is_group &= rows.upper - rows.expressions.constant == 1
        group[variables[is_group[terms.row]]] = terms.row[is_group[terms.row]]
    members = concatenate_arrays(problem.permutations)
    sizes = [len(permutation) for permutation in problem.permutations]
    group[members], is_permutation[members] = len(rows) + np.repeat(np.arange(len(sizes)), sizes), 1
    return group, is_permutation


@helper
def _copy_array(source: Array, destination: Array) -> None:
    for index in range(len(destination)):
        destination[index] = source[index]


@helper
def _draw_step(rng: Array, limit: int) -> int:
    """Return a signed distance of at most `limit`, log-uniformly."""
    return int((limit + 1.0) ** draw_uniform(rng)) * (1 - 2 * draw_integer(rng, 2))


@helper
def _draw_task(moves: _Moves, state: _State, latest: Ints, rng: Array, needs_blocker: bool) -> int:
    """Return a task of the chain that delays a late or costly task, or now and then any task."""
    task = moves.movable[draw_integer(rng, len(moves.movable))]
    link = moves.costly[draw_integer(rng, len(moves.costly))] if len(moves.costly) else -1
    if state.scalars[_VIOLATION] > 0 and (link < 0 or draw_integer(rng, 2)):
        late_count = 0
        for other in range(len(latest)):
            if state.times[other] > latest[other]:
                late_count += 1
                link = other if draw_integer(rng, late_count) == 0 else link
    candidate_count = 0
    if draw_uniform(rng) < _CHAIN_PROBABILITY:
        for _ in range(len(latest)):
            if link < 0:
                break
            if state.is_blocked[link] if needs_blocker else not moves.is_maximum[link]:
                candidate_count += 1
                task = link if draw_integer(rng, candidate_count) == 0 else task
            link = state.causes[link]
    return task


@helper
def _move_task(decoder: Decoder, moves: _Moves, state: _State, task: int, destination: int) -> None:
    """Move `task` to the position `destination`, with the tasks in between that must stay on that side of it."""
    order, start = state.order[_TRIAL], state.position[task]
    direction, marked_count, free_index = 1 if destination > start else -1, 0, start
    arcs = moves.successors if direction > 0 else decoder.predecessors
    state.is_marked[task] = True
    for index in range(start, destination + direction, direction):
        other = order[index]
        if state.is_marked[other]:
            state.buffer[marked_count], marked_count = other, marked_count + 1
            for arc in range(arcs.offsets[other], arcs.offsets[other + 1]):
                state.is_marked[arcs.tasks[arc]] = True
        else:
            order[free_index], state.position[other], free_index = other, free_index, free_index + direction
    for index in range(marked_count):
        other = state.buffer[index]
        order[free_index], state.position[other], free_index = other, free_index, free_index + direction
    for index in range(len(state.is_marked)):
        state.is_marked[index] = False


@helper
def _change_order(decoder: Decoder, moves: _Moves, state: _State, task: int, allows_delays: bool, rng: Array) -> None:
    count, start, other = len(state.position), state.position[task], state.causes[task]
    if state.is_blocked[task] and other >= 0 and draw_uniform(rng) < _BLOCKER_PROBABILITY:
        while state.is_blocked[other] and state.causes[other] >= 0 and draw_integer(rng, 2):
            other = state.causes[other]
        if draw_integer(rng, 2):
            task, other = other, task
    else:
        destination = start + _draw_step(rng, count - 1)
        other = state.order[_TRIAL, destination if 0 <= destination < count else draw_integer(rng, count)]
    start, is_swap = state.position[task], draw_uniform(rng) < _SWAP_PROBABILITY
    _move_task(decoder, moves, state, task, state.position[other])
    if is_swap:
        _move_task(decoder, moves, state, other, start)
    if allows_delays and not moves.is_maximum[task] and not moves.is_maximum[other] and draw_integer(rng, 4):
        delays = state.delays[_TRIAL]
        # The task that now comes first takes the other's time, and pushes it.
        early, late = (task, other) if state.times[task] > state.times[other] else (other, task)
        delays[early] = min(delays[early], state.times[late])
        if draw_integer(rng, 2):
            delays[early] = state.delays[_CURRENT, late]
            delays[late] = state.delays[_CURRENT, early] if is_swap else delays[late]


@helper
def _change_delay(decoder: Decoder, moves: _Moves, state: _State, task: int, rng: Array) -> None:
    delays, step = state.delays[_TRIAL], _draw_step(rng, max(decoder.latest[task] - decoder.earliest[task], 1))
    kind = draw_integer(rng, 8)
    if kind == 0:
        delays[task] = NEVER
    elif kind == 1:  # shift everything before or after it, which keeps the distances within that part
        side = draw_integer(rng, 3) - 1
        for other in range(len(delays)):
            if (state.times[other] - state.times[task]) * side >= 0 and not moves.is_maximum[other]:
                delays[other] = state.times[other] + step
    else:
        shifts_chain = step < 0 or kind < 4
        for _ in range(len(delays) if shifts_chain else 1):
            if task >= 0:
                if not moves.is_maximum[task]:
                    time = min(state.times[task] + step, decoder.latest[task])
                    delays[task] = time if step > 0 else min(delays[task], time)
                task = state.causes[task]


@helper
def _change_mode(decoder: Decoder, moves: _Moves, values: Ints, variable: int, rng: Array) -> None:
    size, group, members = moves.domain_sizes[variable], moves.group[variable], moves.group_members
    value = (values[variable] + 1 + draw_integer(rng, min(size - 1, 2**32))) % size
    if group >= 0:
        first, last = np.int64(members.offsets[group]), np.int64(members.offsets[group + 1])
        other = members.tasks[first + draw_integer(rng, last - first)]
        if members.lags[first]:
            value = values[other]
            set_value(values, decoder.first_indicator, other, values[variable])
        else:
            for index in range(first, last):
                set_value(values, decoder.first_indicator, members.tasks[index], 0)
            if not value and other != variable:
                set_value(values, decoder.first_indicator, other, 1)
    elif size > 2 and not moves.is_category[variable]:
        value = min(max(values[variable] + _draw_step(rng, size - 1), 0), size - 1)
    set_value(values, decoder.first_indicator, variable, value)


@helper
def _propose_move(
    decoder: Decoder, moves: _Moves, space: Workspace, state: _State, allows_delays: bool, rng: Array
) -> bool:
    """Change the trial solution, and return True if a mode has changed."""
    is_mode_move = len(moves.modes) > 0 and draw_uniform(rng) < _MODE_PROBABILITY
    is_delay_move = allows_delays and draw_uniform(rng) < _DELAY_PROBABILITY
    task = _draw_task(moves, state, decoder.latest, rng, not is_mode_move and not is_delay_move)
    subject = task
    while is_mode_move:
        first, last = np.int64(moves.task_modes.offsets[subject]), np.int64(moves.task_modes.offsets[subject + 1])
        variable = moves.modes[draw_integer(rng, len(moves.modes))]
        if first < last and draw_integer(rng, 4):
            variable = np.int64(moves.task_modes.tasks[first + draw_integer(rng, last - first)])
        _change_mode(decoder, moves, space.values, variable, rng)
        if draw_integer(rng, 4):
            break
        count = len(state.position)
        subject = state.order[_TRIAL, (state.position[task] + _draw_step(rng, count)) % count]
    if not is_mode_move or not draw_integer(rng, 3):
        if is_delay_move:
            _change_delay(decoder, moves, state, task, rng)
        else:
            _change_order(decoder, moves, state, task, allows_delays, rng)
    return is_mode_move


@helper
def _is_accepted(scalars: Floats, objective: float, violation: float, acceptance_rate: float, rng: Array) -> bool:
    """Apply the Metropolis test, and adapt the temperature and the weight of violations."""
    delta = objective - scalars[_OBJECTIVE] + scalars[_WEIGHT] * (violation - scalars[_VIOLATION])
    is_accepted = delta <= 0
    if not is_accepted:
        if scalars[_TEMPERATURE] == 0:
            scalars[_TEMPERATURE] = delta * acceptance_rate
        is_accepted = delta < scalars[_TEMPERATURE] * draw_exponential(rng)
        scalars[_TEMPERATURE] *= 1 + _TEMPERATURE_GAIN * (acceptance_rate - is_accepted)
    weight = scalars[_WEIGHT] * (_WEIGHT_GROWTH if scalars[_VIOLATION] > 0 else _WEIGHT_DECAY)
    scalars[_WEIGHT] = min(max(weight, _MIN_WEIGHT_PER_TEMPERATURE * scalars[_TEMPERATURE], 1 / _MAX_SCALE), _MAX_SCALE)
    return is_accepted


@kernel
def _run_steps(
    decoder: Decoder,
    moves: _Moves,
    space: Workspace,
    state: _State,
    rng: Array,
    allows_delays: bool,
    lower_bound: float,
    acceptance_rates: Floats,
) -> bool:
    """Make one move for each of `acceptance_rates`. Return True once `lower_bound` is met."""
    decoder, moves = make_reference(decoder), make_reference(moves)
    space, state = make_reference(space), make_reference(state)
    scalars, order, delays, is_stale = state.scalars, state.order[_TRIAL], state.delays[_TRIAL], True
    for acceptance_rate in acceptance_rates:
        if scalars[_BEST_VIOLATION] == 0 and scalars[_BEST_OBJECTIVE] <= lower_bound:
            return True
        for index in range(len(order)):
            order[index], delays[index] = state.order[_CURRENT, index], state.delays[_CURRENT, index]
            state.position[order[index]] = index
        if is_stale:
            _copy_array(state.values[_CURRENT], space.values)
        is_first = scalars[_VIOLATION] == np.inf
        has_new_modes = is_first or _propose_move(decoder, moves, space, state, allows_delays, rng)
        mode_objective, mode_violation = scalars[_MODE_OBJECTIVE], scalars[_MODE_VIOLATION]
        if has_new_modes:
            mode_objective, mode_violation = evaluate_stage(decoder.mode_stage, space.values, decoder.first_indicator)
            if mode_violation > scalars[_MODE_VIOLATION] and draw_uniform(rng) > _MODE_VIOLATION_PROBABILITY:
                is_stale = True
                continue
        if has_new_modes or is_stale:
            update_parameters(decoder, space)
        objective, violation = decode_list(decoder, space, order, delays)
        objective, violation = objective + mode_objective, violation + mode_violation
        if (violation, objective) < (scalars[_BEST_VIOLATION], scalars[_BEST_OBJECTIVE]):
            scalars[_BEST_VIOLATION], scalars[_BEST_OBJECTIVE] = violation, objective
            _copy_array(order, state.order[_BEST])
            _copy_array(delays, state.delays[_BEST])
            _copy_array(space.values, state.values[_BEST])
        is_stale = has_new_modes
        if is_first or _is_accepted(scalars, objective, violation, acceptance_rate, rng):
            scalars[_OBJECTIVE], scalars[_VIOLATION], is_stale = objective, violation, False
            scalars[_MODE_OBJECTIVE], scalars[_MODE_VIOLATION] = mode_objective, mode_violation
            if has_new_modes:
                _copy_array(space.values, state.values[_CURRENT])
            for task in range(len(order)):
                state.times[task] = state.buffer[task] = space.times[task]
                state.causes[task], state.is_blocked[task] = space.causes[task], space.is_blocked[task]
            if decoder.is_sortable:
                sort_tasks(decoder, order, state.buffer)
            _copy_array(order, state.order[_CURRENT])
            _copy_array(delays, state.delays[_CURRENT])
    return False

"""Annealing with ejection chains on a 0-1 program in which each group takes exactly one of its options."""

from typing import NamedTuple

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_exponential, draw_integer

MAX_CHAIN_LENGTH = 3
_MAX_EJECTION_ATTEMPTS = 12
_UPDATE_PERIOD = 256
_MAX_PENALTY_RATIO = 1e4


class CoreProgram(NamedTuple):
    """The matrix is stored both by option and by row."""

    group_starts: Ints
    option_groups: Ints
    option_costs: Floats
    option_starts: Ints
    option_rows: Ints
    option_values: Floats
    row_starts: Ints
    row_options: Ints
    row_values: Floats
    row_lower: Floats
    row_upper: Floats
    prices: Floats
    """The magnitude of each row's dual. A violation costs this plus the row's penalty."""
    min_penalties: Floats
    penalty_growth: float
    penalty_decay: float


class CoreState(NamedTuple):
    options: Ints
    activities: Floats
    penalties: Floats
    best_options: Ints
    costs: Floats
    """The current cost, and the lowest cost of a feasible state."""
    chain: Ints
    """The options that the current chain has replaced."""


@helper
def _compute_violation(program: CoreProgram, row: int, activity: float) -> float:
    return max(activity - program.row_upper[row], program.row_lower[row] - activity, 0.0)


@helper
def _add_option(program: CoreProgram, state: CoreState, option: int, sign: float) -> tuple[float, int]:
    """Add `sign` times `option` to the rows. Return the changes of the penalty and of the violation count."""
    delta, count = 0.0, 0
    for entry in range(program.option_starts[option], program.option_starts[option + 1]):
        row = program.option_rows[entry]
        before = _compute_violation(program, row, state.activities[row])
        state.activities[row] += sign * program.option_values[entry]
        after = _compute_violation(program, row, state.activities[row])
        delta += (program.prices[row] + state.penalties[row]) * (after - before)
        count += (after > 0) - (before > 0)
    return delta, count


@helper
def _restore_option(program: CoreProgram, state: CoreState, option: int) -> None:
    group = program.option_groups[option]
    current, state.options[group] = state.options[group], option
    for entry in range(program.option_starts[current], program.option_starts[current + 1]):
        state.activities[program.option_rows[entry]] -= program.option_values[entry]
    for entry in range(program.option_starts[option], program.option_starts[option + 1]):
        state.activities[program.option_rows[entry]] += program.option_values[entry]


@helper
def _draw_other_option(program: CoreProgram, state: CoreState, group: int, rng: Array) -> int:
    start = program.group_starts[group]
    option = start + draw_integer(rng, program.group_starts[group + 1] - start - 1)
    return option + (option >= state.options[group])


@helper
def _draw_ejection(program: CoreProgram, state: CoreState, old: int, new: int, rng: Array) -> int:
    """Return an option that offsets the change from `old` to `new` in one of its rows, or -1."""
    is_added = program.option_starts[new + 1] > program.option_starts[new]
    source = new if is_added else old
    count = program.option_starts[source + 1] - program.option_starts[source]
    if not count:
        return -1
    entry = program.option_starts[source] + draw_integer(rng, count)
    row, has_risen = program.option_rows[entry], (program.option_values[entry] > 0) == is_added
    for _ in range(_MAX_EJECTION_ATTEMPTS):
        entry = program.row_starts[row] + draw_integer(rng, program.row_starts[row + 1] - program.row_starts[row])
        option = program.row_options[entry]
        group = program.option_groups[option]
        is_active = state.options[group] == option
        if group != program.option_groups[new] and is_active == (has_risen == (program.row_values[entry] > 0)):
            return _draw_other_option(program, state, group, rng) if is_active else option
    return -1


@helper
def _update_penalties(program: CoreProgram, state: CoreState, is_feasible: bool) -> None:
    for row in range(len(state.penalties)):
        minimum = program.min_penalties[row]
        if is_feasible:
            state.penalties[row] = max(state.penalties[row] * program.penalty_decay, minimum)
        elif _compute_violation(program, row, state.activities[row]) > 0:
            state.penalties[row] = min(state.penalties[row] * program.penalty_growth, _MAX_PENALTY_RATIO * minimum)


@kernel
def run_chains(program: CoreProgram, state: CoreState, temperature: float, chain_count: int, rng: Array) -> None:
    """Propose `chain_count` chains, each accepted at the first length at which the Metropolis test passes."""
    violation_count, period = 0, max(_UPDATE_PERIOD, len(state.options))
    for row in range(len(state.activities)):
        violation_count += _compute_violation(program, row, state.activities[row]) > 0
    for index in range(chain_count):
        if index % period == 0:
            _update_penalties(program, state, violation_count == 0)
        new = _draw_other_option(program, state, draw_integer(rng, len(state.options)), rng)
        allowed, cost, count, length = temperature * draw_exponential(rng), state.costs[0], violation_count, 0
        while new >= 0:
            old, state.options[program.option_groups[new]] = state.options[program.option_groups[new]], new
            state.chain[length] = old
            length += 1
            removal_delta, removal_count = _add_option(program, state, old, -1.0)
            addition_delta, addition_count = _add_option(program, state, new, 1.0)
            cost_delta = program.option_costs[new] - program.option_costs[old]
            cost, count = cost + cost_delta, count + removal_count + addition_count
            allowed -= cost_delta + removal_delta + addition_delta
            if count == 0 and cost < state.costs[1]:
                state.costs[1] = cost
                for group in range(len(state.options)):
                    state.best_options[group] = state.options[group]
            if allowed > 0:
                state.costs[0], violation_count, length = cost, count, 0
                break
            new = _draw_ejection(program, state, old, new, rng) if length < MAX_CHAIN_LENGTH else -1
        for position in range(length - 1, -1, -1):
            _restore_option(program, state, state.chain[position])

"""The move operators of the general kernel. Each only proposes values, within their domains and permutations.

To add an operator: give it a kind below, write a `@helper` that calls `propose_value`, dispatch to it in
`propose_move`, and list it with its candidate variables in `operator_selection.select_operators`.
"""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer, draw_uniform
from qdsl.solvers.local_search.delta import compute_penalty, compute_residual, propose_value
from qdsl.solvers.local_search.records import BOUNDS, FORM, LOOKUP, SQUARE, FactorGraph
from qdsl.solvers.local_search.search_state import Record, make_record_type
from qdsl.solvers.local_search.transfers import propose_transfer

(
    CHANGE,
    STEP,
    EXCHANGE,
    INSERT,
    REVERSE,
    DIRECTION,
    COMPOUND,
    TRANSFER,
    REPAIR,
    SCREENED_SWAP,
    TOUR,
    SCREENED_EXCHANGE,
) = range(12)
"""The kernel itself proposes the last four."""

OPERATOR = make_record_type(
    kind="i8",
    max_repairs="i8",  # how many more variables may change, each to repair a row that the move has worsened
    start="i8",  # its first variable cycles through `candidates[start:stop]`
    stop="i8",
    cursor="i8",
    time_slice="i8",  # the work that it gets before the next operator runs
    credit="i8",  # what is left of that; an expensive move leaves a debt
    work="i8",
    accepted_count="i8",
    donor="i8",  # for a `TRANSFER`, the term that last gave units
    reuse_count="i8",
)

_MAX_ATTEMPTS = 16
_MAX_STEP = 4


class OperatorSet(NamedTuple):
    operators: Array
    candidates: Ints
    direction_starts: Ints
    direction_steps: Ints  # (steps, 2): a variable and its increment or, in a compound move, its value index
    has_definitions: bool


@helper
def select_candidate(operator_set: OperatorSet, operator: Record) -> int:
    operator.cursor = operator.cursor + 1 if operator.cursor + 1 < operator.stop else operator.start
    return operator_set.candidates[operator.cursor]


@helper
def propose_move(graph: FactorGraph, operator_set: OperatorSet, operator: Record, rng: Array) -> None:
    """Propose the initial changes of `operator`, of any kind before `REPAIR`."""
    index = select_candidate(operator_set, operator)
    if operator.kind == TRANSFER:
        propose_transfer(graph, operator, index, rng)
        return
    if operator.kind == COMPOUND:
        for position in range(operator_set.direction_starts[index], operator_set.direction_starts[index + 1]):
            try_assign(graph, operator_set.direction_steps[position, 0], operator_set.direction_steps[position, 1])
        return
    if operator.kind == DIRECTION:
        _propose_direction_step(graph, operator_set, index, rng)
        return
    variable = graph.pairs.variables[index]
    if operator.kind <= STEP:
        try_assign(
            graph, index, draw_other_value(variable, rng) if operator.kind == CHANGE else _draw_step(variable, rng)
        )
    elif operator.kind == EXCHANGE:
        partner = operator_set.candidates[operator.start + draw_integer(rng, operator.stop - operator.start)]
        value_index = graph.pairs.variables[partner].value_index
        if graph.pairs.variables[partner].size == variable.size:
            propose_value(graph, partner, variable.value_index)
            propose_value(graph, index, value_index)
    else:
        _propose_segment_move(graph, variable, operator.kind == REVERSE, rng)


@helper
def _draw_log_uniform(rng: Array, maximum: int) -> int:
    """Return a log-uniform integer in 1..`maximum`."""
    return min(int(math.exp(draw_uniform(rng) * math.log(maximum + 1.0))), maximum)


@helper
def draw_other_value(variable: Record, rng: Array) -> int:
    if variable.size == 2:
        return 1 - variable.value_index
    if variable.is_number:
        step = _draw_log_uniform(rng, variable.size - 1)
        is_up = variable.value_index == 0 or (variable.value_index < variable.size - 1 and draw_integer(rng, 2) == 0)
        return min(variable.value_index + step, variable.size - 1) if is_up else max(variable.value_index - step, 0)
    value_index = draw_integer(rng, variable.size - 1)
    return value_index + (value_index >= variable.value_index)


@helper
def _draw_step(variable: Record, rng: Array) -> int:
    """Return a value close to that of `variable`, or its own value if the step leaves the domain."""
    value_index = variable.value_index + (1 + draw_integer(rng, 1 + draw_integer(rng, _MAX_STEP))) * (
        2 * draw_integer(rng, 2) - 1
    )
    return value_index if 0 <= value_index < variable.size else variable.value_index


@helper
def try_assign(graph: FactorGraph, index: int, value_index: int) -> bool:
    """Propose `value_index`, by a swap if in a permutation. Return False if a variable would change twice, or none
    would.
    """
    variable = graph.pairs.variables[index]
    if variable.proposed_index != variable.value_index or value_index == variable.value_index or variable.size == 1:
        return False
    if variable.group >= 0:
        occupant = graph.inverse[variable.group + value_index]
        if graph.pairs.variables[occupant].proposed_index != value_index:
            return False
        propose_value(graph, occupant, variable.value_index)
    propose_value(graph, index, value_index)
    return True


@helper
def _propose_segment_move(graph: FactorGraph, variable: Record, is_reversal: bool, rng: Array) -> None:
    """Reverse or rotate a segment of a permutation or of its inverse: the objective may depend on either."""
    length = 1 + _draw_log_uniform(rng, variable.size - 1)
    first = draw_integer(rng, variable.size - length + 1)
    shift = 1 + draw_integer(rng, min(3, length - 1))
    if draw_integer(rng, 2):
        shift = length - shift
    in_inverse, start = draw_integer(rng, 2) == 0, variable.group + first
    for position in range(length):
        source = length - 1 - position if is_reversal else (position + shift) % length
        if in_inverse:
            propose_value(graph, graph.inverse[start + position], first + source)
        else:
            value_index = graph.pairs.variables[graph.members[start + source]].value_index
            propose_value(graph, graph.members[start + position], value_index)


@helper
def _propose_direction_step(graph: FactorGraph, operator_set: OperatorSet, direction: int, rng: Array) -> None:
    start, stop = operator_set.direction_starts[direction], operator_set.direction_starts[direction + 1]
    sign, maximum = 2 * draw_integer(rng, 2) - 1, 2**62
    for position in range(start, stop):
        variable = graph.pairs.variables[operator_set.direction_steps[position, 0]]
        step = sign * operator_set.direction_steps[position, 1]
        maximum = min(
            maximum, (variable.size - 1 - variable.value_index if step > 0 else variable.value_index) // abs(step)
        )
    if maximum:
        multiple = sign * _draw_log_uniform(rng, maximum)
        for position in range(start, stop):
            index = operator_set.direction_steps[position, 0]
            propose_value(
                graph,
                index,
                graph.pairs.variables[index].value_index + multiple * operator_set.direction_steps[position, 1],
            )


@helper
def select_violated_row(graph: FactorGraph, rng: Array) -> tuple[int, float]:
    """Return a random violated row and its residual, or -1 if there is none."""
    counts = graph.counts[0]
    while counts.violated_rows:
        position = draw_integer(rng, counts.violated_rows)
        index = graph.violated_rows[position]
        row = graph.rows[index]
        if row.penalty > 0:
            return index, compute_residual(row, row.value)
        counts.violated_rows -= 1
        graph.violated_rows[position], row.is_listed = graph.violated_rows[counts.violated_rows], False
    return -1, 0.0


@helper
def select_worsened_row(graph: FactorGraph, rng: Array, accept_any: bool) -> tuple[int, float]:
    """Return a row that the move has worsened and its residual; else, if `accept_any`, any changed row; else -1."""
    counts = graph.counts[0]
    fallback, residual = -1, 0.0
    position = draw_integer(rng, counts.touched)
    for _ in range(min(counts.touched, _MAX_ATTEMPTS)):
        position = position + 1 if position + 1 < counts.touched else 0
        index = graph.touched[position]
        row = graph.rows[index]
        counts.work += 5
        if row.kind in (BOUNDS, SQUARE) and compute_penalty(row, row.trial_value, graph.lookups) > row.penalty:
            return index, compute_residual(row, row.trial_value)
        if accept_any and row.kind in (BOUNDS, SQUARE, FORM) and row.trial_value != row.value:
            fallback, residual = index, row.value - row.trial_value
    return fallback, residual


@helper
def propose_repair(graph: FactorGraph, index: int, residual: float, rng: Array) -> None:
    """Propose one change that adds about `residual` to row `index`; try at most `_MAX_ATTEMPTS` terms."""
    variables, counts = graph.pairs.variables, graph.counts[0]
    row = graph.rows[index]
    for _ in range(_MAX_ATTEMPTS if row.term_stop > row.term_start else 0):
        counts.work += 12
        term = graph.terms[row.term_start + draw_integer(rng, row.term_stop - row.term_start)]
        selected = np.int64(term.variable)
        if term.stop > term.start:
            selected = np.int64(graph.factors[term.start + draw_integer(rng, term.stop - term.start)])
        parent = np.int64(variables[selected].parent)
        variable, step = variables[parent], residual / term.coefficient
        if variable.form_stop > variable.form_start:
            form = graph.rows[variable.form_start + draw_integer(rng, variable.form_stop - variable.form_start)]
            if form.term_stop > form.term_start:
                row, residual = form, step
            continue
        if selected != parent:
            if (step > 0) == (variables[selected].value_index == 1):
                continue
            value_index = selected - variable.indicator if step > 0 else _draw_replacement_value(graph, variable, rng)
        elif variable.size > 2 and (row.kind == LOOKUP or term.stop > term.start):
            value_index = draw_other_value(variable, rng)
        elif row.kind == LOOKUP:
            value_index = 1 - variable.value_index
        else:
            integer_step = math.copysign(max(1.0, np.floor(abs(step) + draw_uniform(rng))), step)
            value_index = int(min(max(variable.value_index + integer_step, 0.0), variable.size - 1.0))
        if try_assign(graph, parent, value_index):
            return


@helper
def _draw_replacement_value(graph: FactorGraph, variable: Record, rng: Array) -> int:
    """Return, usually, the old value of the move's first variable, which completes an exchange; else a random one."""
    if graph.counts[0].changed and draw_integer(rng, 4):
        first = graph.pairs.variables[graph.changed[0]]
        if first.size == variable.size and first.value_index != variable.value_index:
            return first.value_index
    return draw_other_value(variable, rng)

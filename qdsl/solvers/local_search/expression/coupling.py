"""Connects the expression graph to the factor graph, whose last rows hold its violations.

The first of those rows is violated while the objective is undefined, by the number of undefined nodes.
"""

import math

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.propagation import commit_nodes, propagate_levels, set_input
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.records import FactorGraph
from qdsl.solvers.local_search.search_state import Record

_MAX_WALK_STEPS = 200


@helper
def evaluate_expression_delta(graph: FactorGraph, expression: ExpressionGraph, search: Record) -> float:
    """Propagate the proposed move, set the trial values of the violation rows, and return the energy's delta.

    The delta is negative infinity where the objective becomes defined, and infinity where it becomes undefined,
    unless the search is infeasible and may have to cross such states.
    """
    counts, counters = graph.counts[0], expression.counters[0]
    for position in range(counts.changed):
        variable = graph.changed[position]
        set_input(expression, variable, graph.pairs.variables[variable].proposed_index)
    propagate_levels(expression, 0, counters.trial_level_count)
    counts.work, counters.work = counts.work + 40 + counters.work, 0
    first_row = len(graph.rows) - len(expression.violations)
    for position in range(counters.changed_violation_count):
        index = expression.changed_violations[position]
        _set_trial_value(graph, first_row + index, expression.values[expression.violations[index]])
    old, new = expression.committed_values[counters.energy], expression.values[counters.energy]
    if math.isfinite(old) and math.isfinite(new):
        # A function of a singular matrix can be defined, but flat: `exp(logdet(M))` is 0.
        is_flat = new == old and len(expression.blocks) > 0
        return np.inf if is_flat and counters.undefined_count > counters.committed_undefined_count else new - old
    _set_trial_value(graph, first_row - 1, 0 if math.isfinite(new) else counters.undefined_count)
    return -np.inf if math.isfinite(new) else 0.0 if search.violation_count else np.inf


@helper
def _set_trial_value(graph: FactorGraph, index: int, value: float) -> None:
    row, counts = graph.rows[index], graph.counts[0]
    row.trial_value, row.is_touched, graph.touched[counts.touched] = value, True, index
    counts.touched += 1


@helper
def commit_expression(expression: ExpressionGraph, search: Record) -> None:
    """Commit the propagated move, and replace the graph's part of the objective by its new true value."""
    counters = expression.counters[0]
    if counters.trial_level_count < len(expression.levels):
        propagate_levels(expression, counters.trial_level_count, len(expression.levels))
    old, new = expression.committed_values[counters.objective], expression.values[counters.objective]
    search.objective -= old if math.isfinite(old) else 0.0
    search.objective += new if math.isfinite(new) else 0.0
    commit_nodes(expression)


@helper
def draw_violating_variable(expression: ExpressionGraph, violation: int, rng: Array) -> int:
    """Return a variable that constraint `violation` depends on, by a random walk down the graph, or -1."""
    index = expression.violations[violation]
    for _ in range(_MAX_WALK_STEPS if index < len(expression.nodes) else 0):
        if expression.nodes[index].operation == records.INPUT:
            return int(expression.nodes[index].parameter)
        start = np.int64(expression.argument_starts[index])
        count = np.int64(expression.argument_starts[index + 1]) - start
        if count == 0:
            break
        argument = np.int64(expression.arguments[start + draw_integer(rng, count)].node)
        index = argument if argument < len(expression.nodes) else index
    return -1

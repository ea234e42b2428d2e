"""Moves that transfer units between the variables of a linear constraint, such as `sum(x) == k`, and so keep it."""

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.delta import propose_value
from qdsl.solvers.local_search.records import BOUNDS, FactorGraph
from qdsl.solvers.local_search.search_state import Record

_TRIALS_PER_REUSE = 4


def find_sum_rows(graph: FactorGraph, decision_count: int) -> tuple[Bools, Bools]:
    """Flag the hard rows that add free decisions with coefficients of one sign, and those with equal coefficients."""
    rows, terms = graph.rows, graph.terms
    is_sum = (rows["kind"] == BOUNDS) & (rows["term_stop"] > rows["term_start"] + 1)
    first = terms["coefficient"][rows["term_start"][terms["row"]]]
    is_free = (terms["variable"] < decision_count) & (graph.pairs.variables["group"][terms["variable"]] < 0)
    is_sum[terms["row"][~is_free | (terms["stop"] > terms["start"]) | (terms["coefficient"] * first < 0)]] = False
    is_count = is_sum.copy()
    is_count[terms["row"][terms["coefficient"] != first]] = False
    return is_sum, is_count


@helper
def propose_transfer(graph: FactorGraph, operator: Record, row_index: int, rng: Array) -> None:
    """Move some units from a non-zero variable of a row to another. One that was costly to find is used again."""
    variables, counts = graph.pairs.variables, graph.counts[0]
    if operator.reuse_count > 0 and variables[graph.terms[operator.donor].variable].value_index:
        operator.reuse_count -= 1
    else:
        row = graph.rows[row_index]
        length, trial_count = np.int64(row.term_stop) - np.int64(row.term_start), 0
        while trial_count < 4 * length:
            operator.donor, trial_count = row.term_start + draw_integer(rng, length), trial_count + 1
            if variables[graph.terms[operator.donor].variable].value_index:
                break
        operator.reuse_count = trial_count // _TRIALS_PER_REUSE
        counts.work += 5 * trial_count
    term = graph.terms[operator.donor]
    row = graph.rows[term.row]
    other = graph.terms[row.term_start + draw_integer(rng, np.int64(row.term_stop) - np.int64(row.term_start))].variable
    donor, recipient = variables[term.variable], variables[other]
    amount = min(donor.value_index, recipient.size - 1 - recipient.value_index)
    if amount and other != term.variable:
        while amount > 1 and draw_integer(rng, 8):
            amount = 1 + draw_integer(rng, amount)
        propose_value(graph, term.variable, donor.value_index - amount)
        propose_value(graph, other, recipient.value_index + amount)

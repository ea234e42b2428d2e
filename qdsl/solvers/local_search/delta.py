"""Delta evaluation on the factor graph: propose values, propagate them to the rows, then commit or revert."""

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.local_costs import commit_value, compute_table_interaction, rebuild_local_costs
from qdsl.solvers.local_search.records import BOUNDS, FORM, LOOKUP, PRODUCT, SQUARE, FactorGraph, PairwiseModel
from qdsl.solvers.local_search.search_state import Record, adapt_weight

_MIN_VIOLATION = 0.1
"""Added to every violation, so that the search does not stall just outside the feasible region."""


@helper
def propose_value(graph: FactorGraph, index: int, value_index: int) -> None:
    """Add `value_index` for variable `index` to the proposed move. A move may change each variable only once."""
    variable, counts = graph.pairs.variables[np.uint64(index)], graph.counts[0]
    if value_index != variable.value_index:
        variable.proposed_index = value_index
        graph.changed[np.uint64(counts.changed)] = index
        counts.changed += 1


@helper
def compute_residual(row: Record, value: float) -> float:
    """Return what must be added to `value` to bring it within the bounds of `row`."""
    return max(row.lower - value, 0.0) + min(row.upper - value, 0.0)


@helper
def compute_penalty(row: Record, value: float, lookups: Floats) -> float:
    if row.kind == BOUNDS:
        violation = abs(compute_residual(row, value))
        return violation * row.unit + _MIN_VIOLATION if violation > row.tolerance else 0.0
    if row.kind == SQUARE:
        return compute_residual(row, value) ** 2
    if row.kind == LOOKUP:
        return lookups[np.uint64(value)] * row.unit
    return 0.0 if row.kind == FORM else value


@helper
def propagate_changes(graph: FactorGraph) -> None:
    """Propagate the values proposed so far to their indicators and to the rows' trial values."""
    variables, counts = graph.pairs.variables, graph.counts[0]
    while counts.applied < counts.changed:
        index = graph.changed[np.uint64(counts.applied)]
        counts.applied += 1
        variable = variables[index]
        if variable.indicator >= 0:
            propose_value(graph, variable.indicator + variable.value_index, 0)
            propose_value(graph, variable.indicator + variable.proposed_index, 1)
        counts.work += 12 + 7 * (variable.use_stop - variable.use_start)
        step, touched = float(variable.proposed_index - variable.value_index), counts.touched
        for position in range(variable.use_start, variable.use_stop):
            term = graph.uses[position]
            row = graph.rows[term.row]
            delta = step if term.start == term.stop else _compute_monomial_delta(graph, term, variable)
            row.trial_value += term.coefficient * delta
            if not row.is_touched:
                row.is_touched = True
                graph.touched[np.uint64(touched)] = term.row
                touched += 1
        variable.applied_index, counts.touched = variable.proposed_index, touched


@helper
def _compute_monomial_delta(graph: FactorGraph, term: Record, variable: Record) -> float:
    before, after = 1.0, 1.0
    for position in range(term.start, term.stop):
        index = graph.factors[position]
        value_index = graph.pairs.variables[index].applied_index
        before *= value_index
        after *= variable.proposed_index if index == term.variable else value_index
    return after - before


@helper
def propagate_definitions(graph: FactorGraph, previous_depth: int) -> int:
    """Propose the values of the first affected definition after `previous_depth`. Return its depth, or 0 if none."""
    counts, depth = graph.counts[0], 0
    for position in range(counts.touched):
        row = graph.rows[graph.touched[position]]
        if row.depth > previous_depth and (depth == 0 or row.depth < depth):
            depth = row.depth
    for position in range(counts.touched if depth else 0):
        row = graph.rows[graph.touched[position]]
        owner = graph.pairs.variables[row.owner]
        if row.depth != depth or owner.proposed_index != owner.value_index:
            continue
        if owner.is_threshold:
            propose_value(graph, row.owner, 1 if row.trial_value >= 0 else 0)
        elif row.trial_value > owner.value_index or row.trial_value < row.value == owner.value_index:
            maximum = 0.0
            for form in range(owner.form_start, owner.form_stop):
                maximum = max(maximum, graph.rows[form].trial_value)
            counts.work += owner.form_stop - owner.form_start
            propose_value(graph, row.owner, min(int(maximum), owner.size - 1))
    counts.work += 3 * counts.touched
    return depth


@helper
def evaluate_delta(graph: FactorGraph) -> tuple[float, float, int]:
    """Return the proposed move's deltas of the links and soft rows, of the hard rows, and of the violated row count."""
    pairs, counts = graph.pairs, graph.counts[0]
    soft_delta, hard_delta, violation_delta = 0.0, 0.0, 0
    for position in range(counts.changed):
        index = graph.changed[position]
        variable = pairs.variables[index]
        old, new = variable.value_index, variable.proposed_index
        soft_delta += (new - old) * (variable.gradient + variable.square * (new + old))
        if variable.slot >= 0:
            soft_delta += pairs.local_costs[variable.slot + new] - pairs.local_costs[variable.slot + old]
        if counts.changed > 1 and variable.link_stop > variable.link_start:
            soft_delta += _sum_interactions(pairs, index, graph.changed, counts)
    for position in range(counts.touched):
        row = graph.rows[graph.touched[position]]
        after = compute_penalty(row, row.trial_value, graph.lookups)
        if row.is_hard:
            hard_delta += row.weight * (after - row.penalty)
            violation_delta += int(after > 0) - int(row.penalty > 0)
        else:
            soft_delta += row.weight * (after - row.penalty)
    return soft_delta, hard_delta, violation_delta


@helper
def _sum_interactions(pairs: PairwiseModel, index: int, changed: Array, counts: Record) -> float:
    """Return the delta that local costs omit because variable `index` changes with others of higher index."""
    variable = pairs.variables[np.uint64(index)]
    start, stop = np.int64(variable.link_start), np.int64(variable.link_stop)
    if stop - start <= 6 * counts.changed:
        counts.work += 2 * (stop - start)
        return _sum_link_interactions(pairs, variable, start, index + 1, len(pairs.variables))
    total = 0.0
    for position in range(counts.changed):
        other = np.int64(changed[position])
        if other > index:
            low, span = start, stop - start
            while span > 1:
                half = span // 2
                low += half if pairs.links[np.uint64(low + half - 1)].other < other else 0
                span -= half
            total += _sum_link_interactions(pairs, variable, low, other, other)
            counts.work += 30
    return total


@helper
def _sum_link_interactions(pairs: PairwiseModel, variable: Record, start: int, first: int, last: int) -> float:
    """Return the interactions over the links of `variable`, from `start` on, to the variables `first..last`."""
    total = 0.0
    for position in range(start, variable.link_stop):
        link = pairs.links[np.uint64(position)]
        if link.other > last:
            break
        other = pairs.variables[link.other]
        if link.other >= first and other.proposed_index != other.value_index:
            if link.kind == PRODUCT:
                total += (
                    link.weight
                    * (variable.proposed_index - variable.value_index)
                    * (other.proposed_index - other.value_index)
                )
            else:
                total += compute_table_interaction(
                    pairs, link, variable.value_index, variable.proposed_index, other.value_index, other.proposed_index
                )
    return total


@helper
def commit_move(graph: FactorGraph, search: Record) -> None:
    counts = graph.counts[0]
    for position in range(counts.changed):
        variable = graph.pairs.variables[graph.changed[position]]
        commit_value(graph.pairs, search, variable, variable.proposed_index)
        if variable.group >= 0:
            graph.inverse[variable.group + variable.value_index] = graph.changed[position]
    for position in range(counts.touched):
        commit_row(graph, search, graph.touched[position])
    search.work += 5 * counts.touched


@helper
def commit_row(graph: FactorGraph, search: Record, index: int) -> None:
    """Commit the trial value of row `index`."""
    row, counts = graph.rows[index], graph.counts[0]
    before = row.penalty
    row.value, row.penalty = row.trial_value, compute_penalty(row, row.trial_value, graph.lookups)
    if not row.is_hard:
        search.objective += row.weight * (row.penalty - before)
        return
    search.violation_count += int(row.penalty > 0) - int(before > 0)
    if row.penalty > 0 and not row.is_listed:
        row.is_listed = True
        graph.violated_rows[counts.violated_rows] = index
        counts.violated_rows += 1


@helper
def update_weights(graph: FactorGraph, search: Record) -> None:
    """Adapt the weight of every constraint, at the end of an update period."""
    for index in range(len(graph.rows)):
        if search.is_stale:
            commit_row(graph, search, index)
        row = graph.rows[index]
        if row.is_hard:
            row.weight = adapt_weight(row.weight, row.penalty > 0, search)
    search.work += 3 * len(graph.rows)
    rebuild_local_costs(graph.pairs, search)


@helper
def reset_proposal(graph: FactorGraph, search: Record) -> None:
    """Clear the proposed move, which reverts it unless it was committed."""
    counts = graph.counts[0]
    for position in range(counts.changed):
        variable = graph.pairs.variables[graph.changed[position]]
        variable.proposed_index = variable.applied_index = variable.value_index
    for position in range(counts.touched):
        row = graph.rows[graph.touched[position]]
        row.trial_value, row.is_touched = row.value, False
    search.work += 20 + counts.work
    counts.changed = counts.applied = counts.touched = counts.work = 0
    counts.screened_delta = 0.0

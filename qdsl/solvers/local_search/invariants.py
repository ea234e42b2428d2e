"""Constraints that hold from the start and that no move may violate, which saves evaluating an expression graph.

They are the equalities on a count, and the constraints that fix one variable.
"""

import numpy as np

from qdsl._utils.arrays import Array, Bools, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.local_search.delta import compute_penalty
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.records import BOUNDS, LOOKUP, FactorGraph
from qdsl.solvers.local_search.transfers import find_sum_rows

_MAX_DRAWN_UNITS = 10_000_000


def find_invariant_rows(template: FactorGraphTemplate) -> Bools:
    """Flag the rows that fix a variable, and the counts that share no variable with another such equality."""
    rows, terms = template.graph.rows, template.graph.terms
    is_equality = (rows["kind"] == BOUNDS) & (rows["lower"] == rows["upper"]) & (template.forms.term_counts > 1)
    is_invariant = find_sum_rows(template.graph, template.problem.decision_count)[1] & is_equality
    equality_counts = np.bincount(terms["variable"], is_equality[terms["row"]], len(template.graph.pairs.variables))
    is_invariant[terms["row"][equality_counts[terms["variable"]] > 1]] = False
    is_invariant[_find_fixed_values(template)[0]] = True
    return is_invariant


def _find_fixed_values(template: FactorGraphTemplate) -> tuple[Ints, Ints, Ints]:
    """Return the hard rows that allow one decision only one value, with those decisions and values."""
    graph, constants = template.graph, template.forms.constant
    indices = np.flatnonzero(graph.rows["is_hard"] & (template.forms.term_counts == 1))
    terms = graph.terms[graph.rows["term_start"][indices]]
    is_unary = (terms["variable"] < template.problem.decision_count) & (terms["stop"] == terms["start"])
    indices, terms = indices[is_unary], terms[is_unary]
    rows, sizes = graph.rows[indices], graph.pairs.variables["size"][terms["variable"]]
    values = (rows["upper"] - constants[indices]) / terms["coefficient"]
    is_fixed = (rows["kind"] == BOUNDS) & (rows["lower"] == rows["upper"]) & (values % 1 == 0)
    lookup_sizes = sizes * (rows["kind"] == LOOKUP)
    owner, candidates = compute_segment_ids(lookup_sizes), concatenate_ranges(0, lookup_sizes)
    is_allowed = graph.lookups[(constants[indices][owner] + terms["coefficient"][owner] * candidates).astype(int)] == 0
    values[owner[is_allowed]] = candidates[is_allowed]
    is_fixed = (
        (is_fixed | (np.bincount(owner[is_allowed], minlength=len(rows)) == 1)) & (values >= 0) & (values < sizes)
    )
    return indices[is_fixed], terms["variable"][is_fixed].astype(np.int64), values[is_fixed].astype(np.int64)


def repair_initial_state(template: FactorGraphTemplate, assignment: Ints, random: np.random.Generator) -> None:
    """Change `assignment` to satisfy the invariants, and to be near the bounds of the other sums that it violates."""
    graph, problem = template.graph, template.problem
    row_values = template.forms.evaluate(problem.complete_assignments(assignment[None]))[0]
    targets = np.clip(row_values, graph.rows["lower"], graph.rows["upper"])
    is_sum, is_invariant = find_sum_rows(graph, problem.decision_count)[0], graph.rows["is_invariant"]
    for is_selected in (is_sum & (targets != row_values) & ~is_invariant, is_sum & is_invariant):
        _distribute_units(graph, is_selected, (targets - template.forms.constant)[is_selected], assignment, random)
    _, variables, values = _find_fixed_values(template)
    fixed = np.full(len(assignment), -1)
    fixed[variables] = values
    for group in (group for group in problem.permutations if (fixed[group] >= 0).any()):
        is_fixed = fixed[group] >= 0
        remaining = np.setdiff1d(np.arange(len(group)), fixed[group])
        if len(remaining) == np.count_nonzero(~is_fixed):
            assignment[group[~is_fixed]] = random.permutation(remaining)
        else:  # two entries are fixed at one value
            fixed[group] = -1
    assignment[fixed >= 0] = fixed[fixed >= 0]


def _distribute_units(
    graph: FactorGraph, is_selected: Bools, totals: Array, assignment: Ints, random: np.random.Generator
) -> None:
    """Draw the variables of the rows `is_selected`, so that with equal coefficients their terms sum to `totals`."""
    rows, terms = graph.rows[is_selected], graph.terms[is_selected[graph.terms["row"]]]
    lengths = rows["term_stop"].astype(np.int64) - rows["term_start"]
    owner = compute_segment_ids(lengths)
    counts = np.rint(totals * lengths / np.bincount(owner, terms["coefficient"], len(rows)))
    counts = counts.clip(0, _MAX_DRAWN_UNITS).astype(np.int64)
    capacities = np.minimum(graph.pairs.variables["size"][terms["variable"]] - 1, counts[owner])
    if capacities.sum() <= _MAX_DRAWN_UNITS:
        units = compute_segment_ids(capacities)
        unit_counts = np.bincount(owner[units], minlength=len(rows))
        units = units[np.argsort(owner[units] + random.random(len(units)) / 2)]
        drawn = units[concatenate_ranges(compute_offsets(unit_counts)[:-1], np.minimum(counts, unit_counts))]
        assignment[terms["variable"]] = np.bincount(drawn, minlength=len(terms))


@helper
def breaks_invariant(graph: FactorGraph) -> bool:
    """Return True if the proposed move violates an invariant row that holds."""
    for position in range(graph.counts[0].touched):
        row = graph.rows[graph.touched[position]]
        if row.is_invariant and row.penalty == 0 and compute_penalty(row, row.trial_value, graph.lookups) > 0:
            return True
    return False

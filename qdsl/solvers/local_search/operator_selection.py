"""Selects the general kernel's move operators from the structure of a problem, and adapts their time slices."""

from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets
from qdsl.solvers.local_search import operators, records
from qdsl.solvers.local_search.compound_moves import find_compound_moves
from qdsl.solvers.local_search.directions import find_directions
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.operators import OperatorSet
from qdsl.solvers.local_search.transfers import find_sum_rows

_TIME_SLICE = 3_000
"""The work in one time slice of the most successful operator."""
_MIN_TRACKED_SHARE, _RETAINED_STATISTICS = 0.02, 0.8
_MIN_TRANSFER_TERMS = 32
"""In a shorter row, a change and its repair find a transfer as quickly."""

type _Selection = tuple[int, int, Ints]
"""An operator's kind, its maximum number of repairs, and its candidates."""


def select_operators(template: FactorGraphTemplate, screened: Sequence[_Selection] = ()) -> OperatorSet:
    """Return the operators for `template`, after the `screened` ones."""
    problem, graph = template.problem, template.graph
    variables, rows = graph.pairs.variables[: problem.decision_count], graph.rows
    movable = np.flatnonzero(variables["size"] > 1)
    unbound = np.setdiff1d(movable, graph.terms["variable"][rows["is_invariant"][graph.terms["row"]]])
    is_permuted = variables["group"][unbound] >= 0
    permuted, free = unbound[is_permuted], unbound[~is_permuted]
    sizes = variables["size"][free]
    same_size = free[(np.unique_counts(sizes).counts > 1)[np.unique_inverse(sizes).inverse_indices]]
    direction_starts, direction_steps = find_directions(problem)
    direction_count, compound_moves = len(direction_starts) - 1, find_compound_moves(problem)
    lengths = np.array([len(move) for move in compound_moves], np.int64)
    direction_starts = np.append(direction_starts[:-1], direction_starts[-1] + compute_offsets(lengths))
    direction_steps = np.ascontiguousarray(np.concatenate([direction_steps, *compound_moves]))

    selected: list[_Selection] = [*screened, (operators.CHANGE, 0, unbound)]
    selected += [(operators.INSERT, 0, permuted), (operators.REVERSE, 0, permuted)]
    if problem.global_terms:  # there, the entries of a permutation are often coordinates
        selected.append((operators.STEP, 0, permuted))
    selected.append((operators.DIRECTION, 0, np.arange(direction_count)))
    selected.append((operators.COMPOUND, 0, direction_count + np.arange(len(compound_moves))))
    selected.append((operators.TRANSFER, 0, _select_transfer_rows(template)))
    if len(rows):
        selected.append((operators.EXCHANGE, 0, same_size))
    is_repairable = np.isin(rows["kind"], (records.BOUNDS, records.SQUARE, records.FORM)) & ~rows["is_invariant"]
    if (is_repairable & (rows["term_stop"] > rows["term_start"])).any():
        selected += [(operators.CHANGE, 1, movable), (operators.CHANGE, 4, movable)]
    if not any(len(candidates) for *_, candidates in selected):  # a repair alone does no work in a feasible state
        selected.append((operators.CHANGE, 0, movable))
    if rows["is_hard"].any():
        selected += [(operators.REPAIR, 0, movable[:1]), (operators.REPAIR, 2, movable[:1])]
    kinds, repairs, candidates = zip(*(operator for operator in selected if len(operator[2])), strict=True)

    table = np.zeros(len(kinds), operators.OPERATOR)
    bounds = compute_offsets(np.array([len(indices) for indices in candidates]))
    table["kind"], table["max_repairs"], table["time_slice"] = kinds, repairs, _TIME_SLICE
    table["start"], table["cursor"], table["stop"] = bounds[:-1], bounds[:-1], bounds[1:]
    return OperatorSet(table, np.concatenate(candidates), direction_starts, direction_steps, bool(problem.definitions))


def _select_transfer_rows(template: FactorGraphTemplate) -> Ints:
    """Return the rows to transfer units in. Beside an expression graph, any evaluation that is saved pays for them."""
    rows, (is_sum, is_count) = template.graph.rows, find_sum_rows(template.graph, template.problem.decision_count)
    is_long = rows["term_stop"] - rows["term_start"] >= _MIN_TRANSFER_TERMS
    return np.flatnonzero(
        is_sum if template.problem.global_terms else is_count & is_long & (rows["lower"] == rows["upper"])
    )


def adapt_time_slices(table: Array) -> None:
    """Give longer slices to the operators in `table` with more accepted moves per unit of work, keeping a minimum."""
    table["time_slice"] = _TIME_SLICE * np.maximum(np.sqrt(_compare_acceptance_rates(table)), 0.1)
    table["accepted_count"] = table["work"] = 0


def track_time_slices(table: Array) -> None:
    """Do the same after each stage and more sharply, where the operators' costs differ by orders of magnitude."""
    table["time_slice"] = _TIME_SLICE * np.maximum(_compare_acceptance_rates(table), _MIN_TRACKED_SHARE)
    for name in ("accepted_count", "work"):
        table[name] = _RETAINED_STATISTICS * table[name]


def _compare_acceptance_rates(table: Array) -> Array:
    """Return each operator's accepted moves per unit of work, relative to the best. An idle one has the mean rate."""
    prior_work = table["work"].sum() / (table["accepted_count"].sum() + 1) + 1
    rates = (table["accepted_count"] + 1) / (table["work"] + prior_work)
    return np.asarray(rates / rates.max())

"""The kernel for selecting a subset under a few dense linear rows: knapsack and cardinality constraints.

The items are ordered with the selected ones first, so that a random move directly adds an item, drops one, or does
both.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search import records
from qdsl.solvers.local_search.delta import commit_row, compute_penalty, update_weights
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.kernels.base import FactorGraphKernel, KernelFactory
from qdsl.solvers.local_search.local_costs import commit_value
from qdsl.solvers.local_search.records import FactorGraph
from qdsl.solvers.local_search.search_state import (
    Record,
    SearchContext,
    draw_threshold,
    record_acceptance,
    record_solution,
)

_MAX_ROWS = 64
_MAX_QUADRATIC_BITS = 3_000
_MIN_DENSITY = 0.4
_MOVE_WORK = 22
_BATCH_SIZE = 64


class Items(NamedTuple):
    """Index n is a dummy item with zero coefficients."""

    coefficients: Floats  # (n + 1, rows)
    products: Floats  # (n + 1, n + 1), or empty if the objective is linear


def match_knapsack(template: FactorGraphTemplate) -> KernelFactory | None:
    graph, n = template.graph, template.problem.decision_count
    rows, terms, links = graph.rows, graph.terms, graph.pairs.links
    if (
        (template.problem.domain_sizes != 2).any()
        or len(template.problem.domain_sizes) > n
        or template.problem.permutations
    ):
        return None
    if not 0 < len(rows) <= _MAX_ROWS or len(terms) < _MIN_DENSITY * n * len(rows) or template.forms.degree != 1:
        return None
    if not np.isin(rows["kind"], (records.BOUNDS, records.SQUARE)).all() or (rows["weight"] < 0).any():
        return None
    if len(graph.pairs.local_costs) or (len(links) and n > _MAX_QUADRATIC_BITS):
        return None
    coefficients, products = np.zeros((n + 1, len(rows))), np.zeros((n + 1, n + 1) if len(links) else (0, 0))
    coefficients[terms["variable"], terms["row"]] = terms["coefficient"]
    products[template.link_owners, links["other"]] = links["weight"]
    return partial(KnapsackKernel, template, Items(coefficients, products))


class KnapsackKernel(FactorGraphKernel):
    def __init__(self, template: FactorGraphTemplate, items: Items, rng: Array, top: int) -> None:
        super().__init__(template, 2 * _MOVE_WORK, rng, top)
        self._items, self._order = items, np.argsort(-self.state, kind="stable")
        self._selected_count = self.state.sum(keepdims=True)

    def set_assignment(self, assignment: Ints) -> None:
        super().set_assignment(assignment)
        self._order[:], self._selected_count[0] = np.argsort(-self.state, kind="stable"), self.state.sum()

    def run_moves(self) -> None:
        run_knapsack_moves(self.graph, self._items, self._order, self._selected_count, self.context, self.state)


@kernel
def run_knapsack_moves(
    graph: FactorGraph, items: Items, order: Ints, selected_count: Ints, context: SearchContext, assignment: Ints
) -> None:
    """Run add, drop and swap moves. The first `selected_count[0]` items of `order` are selected."""
    search, n = context.search[0], len(assignment)
    while True:
        if search.is_stale or search.work >= search.next_update:
            update_weights(graph, search)
        is_last = search.work >= search.work_limit
        if record_solution(context, assignment, is_last) or is_last:
            return
        drop_position, add_position, delta = _find_accepted_move(
            graph, items, order, selected_count[0], search, context.rng
        )
        before = search.objective
        for position in (drop_position, add_position):
            if position < n:
                _flip_item(graph, items, search, order[position])
        if drop_position < n or add_position < n:
            record_acceptance(search, search.objective - before, delta)
            selected_count[0] += int(add_position < n) - int(drop_position < n)
            first, second = (
                (selected_count[0] - 1 if drop_position == n else drop_position),
                (selected_count[0] if add_position == n else add_position),
            )
            order[first], order[second] = order[second], order[first]


@helper
def _find_accepted_move(
    graph: FactorGraph, items: Items, order: Ints, selected_count: int, search: Record, rng: Array
) -> tuple[int, int, float]:
    """Return the positions in `order` of the items to drop and to add (n for none), and the move's delta."""
    variables, n, current_penalty = graph.pairs.variables, len(order), 0.0
    for row in graph.rows:
        current_penalty += row.weight * row.penalty
    work, accepted, trial_count = 10 + len(graph.rows), (n, n, 0.0), 0
    while trial_count < _BATCH_SIZE:
        trial_count += 1
        # One draw in five on either side is out of range, and selects the dummy item.
        drop_position, add_position = (
            draw_integer(rng, selected_count + selected_count // 4 + 1),
            selected_count + draw_integer(rng, n - selected_count + (n - selected_count) // 4 + 1),
        )
        drop_position, add_position = (drop_position if drop_position < selected_count else n), min(add_position, n)
        dropped, added, delta = np.uint64(n), np.uint64(n), -current_penalty
        if drop_position < n:
            dropped = np.uint64(order[np.uint64(drop_position)])
            delta -= variables[dropped].gradient
        if add_position < n:
            added = np.uint64(order[np.uint64(add_position)])
            delta += variables[added].gradient
        if len(items.products):
            delta -= items.products[dropped, added]
        threshold = draw_threshold(rng, search.temperature)
        for index in range(len(graph.rows)):
            if delta > threshold:
                break
            row, work = graph.rows[index], work + 3
            value = row.value + items.coefficients[added, index] - items.coefficients[dropped, index]
            delta += row.weight * compute_penalty(row, value, graph.lookups)
        if delta <= threshold and drop_position != add_position:
            accepted = (drop_position, add_position, delta)
            break
    search.move_count += trial_count
    search.work += work + _MOVE_WORK * trial_count
    return accepted


@helper
def _flip_item(graph: FactorGraph, items: Items, search: Record, index: int) -> None:
    variable = graph.pairs.variables[index]
    for row in range(len(graph.rows)):
        graph.rows[row].trial_value += (1 - 2 * variable.value_index) * items.coefficients[index, row]
        commit_row(graph, search, row)
    commit_value(graph.pairs, search, variable, 1 - variable.value_index)
    search.work += 10 + 5 * len(graph.rows)

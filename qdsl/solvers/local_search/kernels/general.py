"""The kernel that accepts any problem."""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.problem import Problem
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.local_search import records
from qdsl.solvers.local_search.delta import (
    commit_move,
    evaluate_delta,
    propagate_changes,
    propagate_definitions,
    reset_proposal,
    update_weights,
)
from qdsl.solvers.local_search.expression.coupling import (
    commit_expression,
    draw_violating_variable,
    evaluate_expression_delta,
)
from qdsl.solvers.local_search.expression.exchanges import (
    ExchangeScreen,
    build_exchange_screen,
    fit_slope,
    propose_exchange,
    update_variances,
)
from qdsl.solvers.local_search.expression.propagation import revert_nodes
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate, build_template
from qdsl.solvers.local_search.invariants import breaks_invariant, find_invariant_rows
from qdsl.solvers.local_search.kernels.base import FactorGraphKernel
from qdsl.solvers.local_search.operator_selection import adapt_time_slices, select_operators, track_time_slices
from qdsl.solvers.local_search.operators import (
    REPAIR,
    SCREENED_EXCHANGE,
    SCREENED_SWAP,
    TOUR,
    OperatorSet,
    draw_other_value,
    propose_move,
    propose_repair,
    select_candidate,
    select_violated_row,
    select_worsened_row,
    try_assign,
)
from qdsl.solvers.local_search.records import FactorGraph
from qdsl.solvers.local_search.search_state import (
    Record,
    SearchContext,
    draw_threshold,
    record_acceptance,
    record_solution,
)
from qdsl.solvers.local_search.swaps import SwapIndex, build_swap_index, find_accepted_swap
from qdsl.solvers.local_search.tour_moves import Tour, find_tour, propose_tour_move

_MOVE_WORK = 60


class Screens(NamedTuple):
    """The terms that reject most moves in constant time, before the other terms are evaluated."""

    tour: Tour | None = None
    swap_index: SwapIndex | None = None
    exchanges: ExchangeScreen | None = None  # given whenever there is an expression graph


def prepare_general_kernel(
    problem: Problem, expression: ExpressionGraph | None = None, template: FactorGraphTemplate | None = None
) -> tuple[FactorGraphTemplate, OperatorSet, Screens]:
    """Return what the kernels of `problem` share. `template` is reused, if it is given and there is no tour."""
    tour_factors, tour = find_tour(problem) or (None, None)
    if template is None or tour is not None:
        template = build_template(problem, tour_factors, 0 if expression is None else 1 + len(expression.violations))
    graph, pairs = template.graph, template.graph.pairs
    screened, exchanges = [] if tour is None else [(TOUR, 0, tour.sequence)], None
    if expression is not None:
        graph.rows["is_invariant"] = find_invariant_rows(template)
        exchanges = build_exchange_screen(expression, graph)
        screened.append((SCREENED_EXCHANGE, 0, exchanges.variables))
    linked = [group for group in problem.permutations if (pairs.variables["slot"][group] >= 0).all()]
    has_swaps = bool(linked) and tour is None and len(pairs.links) and (pairs.links["kind"] != records.PRODUCT).all()
    if has_swaps:
        screened.append((SCREENED_SWAP, 0, np.concatenate(linked)))
    screens = Screens(tour, build_swap_index(template) if has_swaps else None, exchanges)
    return template, select_operators(template, screened), screens


class GeneralKernel(FactorGraphKernel):
    expression: ExpressionGraph | None = None

    def __init__(
        self,
        template: FactorGraphTemplate,
        operator_set: OperatorSet,
        rng: Array,
        top: int,
        screens: Screens = Screens(),  # noqa: B008
        expression_work: int = 0,
    ) -> None:
        super().__init__(template, _MOVE_WORK + expression_work, rng, top)
        self._operator_set, self._screens = operator_set._replace(operators=operator_set.operators.copy()), screens
        self._is_screened = any(screen is not None for screen in screens)

    def run_moves(self) -> None:
        run_general_moves(self.graph, self._operator_set, self.context, self.state, self.expression, *self._screens)
        if self._is_screened:
            track_time_slices(self._operator_set.operators)

    def adapt_operators(self) -> None:
        if not self._is_screened:
            adapt_time_slices(self._operator_set.operators)


@kernel
def run_general_moves(
    graph: FactorGraph,
    operator_set: OperatorSet,
    context: SearchContext,
    assignment: Ints,
    expression: ExpressionGraph | None,
    tour: Tour | None,
    swap_index: SwapIndex | None,
    exchanges: ExchangeScreen | None,
) -> None:
    """Run the operators round-robin at one temperature, until the work limit or the target is reached.

    The code for an argument that is None is not compiled.
    """
    search, counts, rng = context.search[0], graph.counts[0], context.rng
    if expression is not None:
        reference, screen = make_reference(expression), make_reference(exchanges)
    while True:
        if search.is_stale or search.work >= search.next_update:
            update_weights(graph, search)
        is_last = search.work >= search.work_limit
        if record_solution(context, assignment, is_last) or is_last:
            return
        operator, start_work = operator_set.operators[counts.operator_index], search.work
        if operator.credit <= 0 or (operator.kind == REPAIR and not counts.violated_rows):
            operator.credit = min(operator.credit, 0) + operator.time_slice
            counts.operator_index = (counts.operator_index + 1) % len(operator_set.operators)
            continue
        row, residual = -1, 0.0
        if operator.kind < REPAIR:
            propose_move(graph, operator_set, operator, rng)
        elif operator.kind == REPAIR:
            row, residual = select_violated_row(graph, rng)
            if expression is not None:
                _repair_expression(graph, reference, row, rng)
        elif operator.kind == SCREENED_EXCHANGE:
            if expression is not None:
                propose_exchange(graph, screen, reference, search, rng)
        elif tour is not None:
            propose_tour_move(graph, tour, search, rng)
        elif swap_index is not None:
            index = select_candidate(operator_set, operator)
            partner, counts.screened_delta = find_accepted_swap(graph.pairs, swap_index, index, search, rng)
            try_assign(graph, index, graph.pairs.variables[partner].value_index)
        _complete_move(graph, operator_set, operator, row, residual, rng)
        if counts.changed:
            if expression is None:
                _apply_metropolis(graph, None, None, search, operator, rng)
            else:
                _apply_metropolis(graph, reference, screen, search, operator, rng)
        reset_proposal(graph, search)
        operator.work += search.work - start_work
        operator.credit -= search.work - start_work


@helper
def _repair_expression(graph: FactorGraph, expression: ExpressionGraph, row: int, rng: Array) -> None:
    """Propose a random change of one variable of the violated `row`, if that is a constraint of `expression`."""
    violation = row - (len(graph.rows) - len(expression.violations))
    index = draw_violating_variable(expression, violation, rng) if violation >= 0 else -1
    if index >= 0 and graph.pairs.variables[index].size > 1:
        try_assign(graph, index, draw_other_value(graph.pairs.variables[index], rng))


@helper
def _complete_move(
    graph: FactorGraph, operator_set: OperatorSet, operator: Record, row: int, residual: float, rng: Array
) -> None:
    """Propose the repairs of `operator`, first of `row` unless that is -1, then the values of defined variables."""
    counts, repair_count, depth = graph.counts[0], 0, 0
    while True:
        if row >= 0:
            propose_repair(graph, row, residual, rng)
        propagate_changes(graph)
        row = -1
        if repair_count < operator.max_repairs and counts.touched:
            row, residual = select_worsened_row(graph, rng, repair_count == 0 and operator.kind != REPAIR)
            repair_count = repair_count + 1 if row >= 0 else operator.max_repairs
        if row < 0:
            depth = propagate_definitions(graph, depth) if operator_set.has_definitions else 0
            if depth == 0:
                return
            repair_count = operator.max_repairs


@helper
def _apply_metropolis(
    graph: FactorGraph,
    expression: ExpressionGraph | None,
    screen: ExchangeScreen | None,
    search: Record,
    operator: Record,
    rng: Array,
) -> None:
    expression_delta = 0.0
    if expression is not None:
        if breaks_invariant(graph):
            return
        expression_delta = evaluate_expression_delta(graph, expression, search)
        if operator.kind == SCREENED_EXCHANGE:
            fit_slope(screen, expression_delta)
    soft_delta, hard_delta, violation_delta = evaluate_delta(graph)
    soft_delta += expression_delta
    search.move_count += 1
    # Aspiration: the move from an infeasible state to a new best solution is often uphill.
    is_new_best = (
        violation_delta < 0
        and search.violation_count + violation_delta == 0
        and search.objective + soft_delta < search.best_objective
    )
    delta = soft_delta + hard_delta
    is_accepted = delta - graph.counts[0].screened_delta <= draw_threshold(rng, search.temperature)
    if is_new_best or (is_accepted and delta < np.inf):
        before = search.objective
        commit_move(graph, search)
        if math.isfinite(delta):
            record_acceptance(search, search.objective - before + expression_delta, delta)
        operator.accepted_count += delta != 0
        if expression is not None:
            commit_expression(expression, search)
            if len(screen.variables):  # type: ignore[union-attr]  # set whenever `expression` is
                search.work += update_variances(screen, expression, True)
    elif expression is not None:
        revert_nodes(expression)

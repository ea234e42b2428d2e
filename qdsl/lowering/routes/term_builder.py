"""Assigns each part of a statement to its cheapest form: a table, the route program or the shared program."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.lowering.routes.code_generation import generate_program
from qdsl.lowering.routes.expressions import (
    BOOLEAN,
    LOOPS,
    ONE,
    ZERO,
    Bounds,
    Expression,
    apply,
    iterate_subexpressions,
    make_constant,
    make_loop,
    make_symbol,
    rewrite,
    substitute,
)
from qdsl.lowering.routes.loops import PartitionReads
from qdsl.lowering.routes.recognition import Arcs, Recognizer, find_residual
from qdsl.lowering.routes.tables import RouteTables
from qdsl.lowering.routes.violations import count_violations, measure_violation, split_conjunction
from qdsl.problem.route_data import FIRST_VIOLATION, PROGRAM_COST, RouteData
from qdsl.problem.route_program import RouteProgram

_MIN_RECOGNISED_ITEMS = 2


class TermBuilder:
    def __init__(self, reads: PartitionReads, items: Array) -> None:
        """`items` are the values that the partition lists."""
        self._items = items
        self._reads, self._recognizer = reads, Recognizer(reads)
        self._route, self._tables = self._recognizer.route, RouteTables(self._recognizer)
        self._can_recognise = reads.item_count >= _MIN_RECOGNISED_ITEMS
        self._route_cost = self._shared_cost = ZERO
        self._route_conditions: dict[Expression, int] = {}
        self._shared_conditions: dict[Expression, int] = {}
        self._recognised_loops: list[Expression] = []
        self.strategies: dict[int, list[str]] = defaultdict(list)
        """The forms that each statement took."""

    def _record_strategy(self, source: int, strategy: str) -> None:
        if strategy not in self.strategies[source]:
            self.strategies[source].append(strategy)

    def add_objective(self, objective: Expression, source: int) -> None:
        for term, scale in objective.list_summands():
            if term.operation == "divide" and term.arguments[1].is_constant and term.arguments[1].data:
                self.add_objective(term.arguments[0] * (scale / term.arguments[1].data), source)
                continue
            if (local := self._localize(term, "sum", ZERO)) is None:
                self._shared_cost += term * scale
                self._record_strategy(source, "shared program")
                continue
            pending = [local * scale]
            while pending:
                part = pending.pop()
                if (arcs := self._match_arcs(part)) and self._tables.add_cost(arcs):
                    self._record_strategy(source, "arc costs")
                elif len(parts := _split_sum(part)) > 1:
                    pending += parts
                else:
                    self._route_cost += part
                    self._record_strategy(source, "route program")

    def add_constraint(self, constraint: Expression, source: int) -> None:
        for condition in split_conjunction(constraint):
            if (local := self._localize(condition, "all", ONE)) is None:
                self._shared_conditions.setdefault(condition, source)
                continue
            # A condition on each stop or arc is a limit of 0 on the number of its violations.
            excesses = (find_residual(local), count_violations(local))
            if any((arcs := self._match_arcs(each)) and self._tables.add_limit(arcs) for each in excesses if each):
                self._record_strategy(source, "load")
                self._recognised_loops.append(local)
            else:
                self._route_conditions.setdefault(local, source)

    def _match_arcs(self, expression: Expression) -> Arcs | None:
        """Return the arcs that sum to `expression`, in which a sum over all items may select those of the route."""
        if not self._can_recognise:
            return None
        return self._recognizer.match_arcs(
            rewrite(expression, lambda each: self._reads.sparsify_sum(each, self._route))
        )

    def _localize(self, expression: Expression, reduction: str, identity: Expression) -> Expression | None:
        """Return an expression in one route whose `reduction` over all routes is `expression`, or None."""
        if (expression.operation, expression.data) == ("reduce", reduction):
            index, count, body = expression.arguments
            if body.routes == {index} and count == make_constant(self._reads.route_count):
                return substitute(body, {index: self._route})
        if len(expression.routes) == 1 and (route := next(iter(expression.routes))) and route.is_constant:
            return apply(
                "where", apply("==", self._route, route), self._recognizer.retarget_reads(expression), identity
            )
        return None

    def _extract_clocks(self) -> None:
        conditions = self._route_conditions
        for scan in [each for each in iterate_subexpressions(*conditions) if each.operation == "scan"]:
            match = self._can_recognise and self._recognizer.match_clock(scan, list(conditions))
            if match and self._tables.add_clock(match[0]):
                self._recognised_loops.append(scan)
                for condition in match[1]:
                    self._record_strategy(conditions.pop(condition), "time windows")

    def _select_guide(self) -> None:
        """Guide the search by some distance that the model uses, unless the arc costs are one."""
        recognizer = self._recognizer
        if self._can_recognise and not {recognizer.previous, recognizer.current} <= self._tables.costs.middle.symbols:
            terms = [self._route_cost, self._shared_cost, *self._recognised_loops]
            terms += [*self._route_conditions, *self._shared_conditions]
            for arcs in itertools.chain(recognizer.find_distances(terms), recognizer.find_matrices(terms, self._items)):
                if self._tables.set_guide(arcs):
                    return

    def build_term(self, variable_count: int) -> tuple[RouteData, RouteProgram]:
        """Return the tables and the program. `variable_count` is the number of variables beside the partition."""
        self._extract_clocks()
        self._select_guide()
        columns = itertools.count(FIRST_VIOLATION + self._tables.violation_count)
        route_outputs = self._list_outputs(self._route_cost, self._route_conditions, columns, "route program")
        shared_outputs = self._list_outputs(self._shared_cost, self._shared_conditions, columns, "shared program")
        score_count, cached = next(columns), dict[Expression, int]()
        shared_outputs = {key: self._cache_routes(each, cached, score_count) for key, each in shared_outputs.items()}
        route_outputs |= {column: expression for expression, column in cached.items()}
        classes = self._classify_routes(list(route_outputs.values()), list(shared_outputs.values()))
        route_outputs = {column: self._optimise(expression) for column, expression in route_outputs.items()}
        program = generate_program(self._route, variable_count, route_outputs, shared_outputs)
        return self._tables.build_data(classes, score_count, score_count + len(cached)), program

    def _list_outputs(
        self, cost: Expression, conditions: dict[Expression, int], columns: Iterator[int], strategy: str
    ) -> dict[int, Expression]:
        """Return the expression of each column. Each statement has one, and so a penalty weight of its own."""
        violations: dict[int, Expression] = defaultdict(lambda: ZERO)
        for condition, source in conditions.items():
            violations[source] += measure_violation(condition)
            self._record_strategy(source, strategy)
        outputs = {next(columns): violation for violation in violations.values()}
        if not (cost.bounds.is_defined and np.isfinite(cost.bounds.upper - cost.bounds.lower)):
            is_finite = Expression("is_finite", (cost,), None, BOOLEAN)
            outputs[next(columns)], cost = apply("not", is_finite), apply("where", is_finite, cost, ZERO)
        return outputs if cost == ZERO else outputs | {PROGRAM_COST: cost}

    def _cache_routes(self, root: Expression, cached: dict[Expression, int], first_column: int) -> Expression:
        """Replace each loop in `root` that reads one route by a column, recomputed only if that route changes."""

        def replace(expression: Expression) -> Expression | None:
            route = next(iter(expression.routes)) if len(expression.routes) == 1 else None
            if (
                route is None
                or not (route.is_constant or route.operation == "symbol")
                or expression.operation == "scan"
            ):
                return None
            local = self._recognizer.retarget_reads(
                expression if route.is_constant else substitute(expression, {route: self._route})
            )
            has_loop = any(each.operation in LOOPS for each in iterate_subexpressions(local))
            if not has_loop or any(symbol.bounds.upper < np.inf for symbol in local.symbols - {self._route}):
                return None
            if route.is_constant:
                local = apply("where", apply("==", self._route, route), local, ZERO)
            return Expression(
                "cached", (route,), cached.setdefault(local, first_column + len(cached)), expression.bounds
            )

        return rewrite(root, replace)

    def _classify_routes(self, route_outputs: list[Expression], shared_outputs: list[Expression]) -> Ints:
        """Return a number for each route, which is equal only for routes that the program treats identically."""
        route_count = self._reads.route_count
        if any(each.routes or each.operation == "cached" for each in iterate_subexpressions(*shared_outputs)):
            return np.arange(route_count)
        outputs = [
            self._recognizer.retarget_reads(each, make_symbol("any route", route_count)) for each in route_outputs
        ]
        classes: dict[tuple[Expression, ...], int] = {}
        keys = (
            tuple(substitute(each, {self._route: make_constant(k)}) for each in outputs) for k in range(route_count)
        )
        return np.array([classes.setdefault(key, len(classes)) for key in keys])

    def _optimise(self, root: Expression) -> Expression:
        """Skip the loops of a term for one route on all others, and the iterations about items in other routes."""

        def replace(expression: Expression) -> Expression | None:
            if expression.operation == "where" and expression.arguments[2] == ZERO:
                condition, term, _ = expression.arguments
                if condition.symbols == {self._route} and not condition.routes and condition.is_boolean and term.routes:
                    # A loop of zero iterations or one; its index keeps the term from being moved out of it.
                    index = make_symbol("guard", 1)
                    body = substitute(self._optimise(term), {self._route: self._route + index})
                    return Expression("reduce", (index, condition, body), "sum", Bounds())
            return self._reads.sparsify_sum(expression, self._route)

        return rewrite(root, replace)


def _split_sum(expression: Expression) -> list[Expression]:
    """Return the summands of `expression`, also from within a loop."""
    summands = expression.list_summands()
    if len(summands) != 1 or (summands[0][0].operation, summands[0][0].data) != ("reduce", "sum"):
        return [term * scale for term, scale in summands]
    [(loop, scale)] = summands
    index, count, body = loop.arguments
    return [make_loop("sum", index, count, part) * scale for part in _split_sum(body)]

"""Recognition of sums over arcs and of clocks in the expressions of one route.

Position p of a route has the arc from item p - 1 to item p, so p runs from 0 to the length. A loop is specialised to
four cases: the only arc of an empty route, the first arc, a middle arc and the last. It is recognised if each case
then depends only on the two ends of its arc, however the model spelled it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.lowering.routes.expressions import (
    LOOPS,
    ONE,
    ROUTE_READS,
    ZERO,
    Bounds,
    Expression,
    Table,
    apply,
    iterate_subexpressions,
    make_constant,
    make_lookup,
    make_symbol,
    rewrite,
    substitute,
)
from qdsl.lowering.routes.loops import PartitionReads
from qdsl.lowering.routes.tabulation import can_tabulate

_POSITION_OFFSETS = (0, -1, 1, -2)
"""The differences between a position and a loop index that are tried."""
_COEFFICIENT_INDICES: dict[str, list[int | None]] = {"linear": [None], "multiply": [0, 1], "divide": [1], "where": [0]}
"""The operations that are linear in their other arguments if the argument at one of these indices is data."""
NEGATIVE_INFINITY = make_constant(-np.inf)
_CLOCK, _PREVIOUS_CLOCK = (Expression("symbol", (), name, Bounds()) for name in ("clock", "previous clock"))


class Arcs(NamedTuple):
    """An expression for each case, in the symbols `route`, `previous` and `current` of `Recognizer`."""

    empty: Expression
    first: Expression
    middle: Expression
    last: Expression

    def combine(self, function: Callable[..., Expression], *others: Arcs) -> Arcs:
        return Arcs(*map(function, self, *others, strict=True))


NO_ARCS = Arcs(ZERO, ZERO, ZERO, ZERO)


@dataclass(frozen=True)
class Clock:
    """A clock that becomes `max(clock + travel, ready)` at each item, where it may not exceed `due`.

    The last and the empty case of `travel` give a time that may not exceed 0. All `assumptions` must be at most 0.
    """

    travel: Arcs
    ready: Expression
    due: Expression
    assumptions: tuple[Expression, ...] = ()


class Recognizer:
    def __init__(self, reads: PartitionReads) -> None:
        self.reads, n = reads, reads.item_count
        self.route = make_symbol("route", reads.route_count - 1)
        self.previous, self.current = make_symbol("previous", n - 1), make_symbol("current", n - 1)
        self._length = reads.make_length(self.route)
        self._symbols = {self.route, self.previous, self.current}
        self._extra_length = make_symbol("extra length", n - 1)
        position, used_length = make_symbol("extra position", n - 2) + 1, self._extra_length + 1
        self._cases = ((ZERO, ZERO), (ZERO, used_length), (position, position + used_length), (used_length,) * 2)
        """The position and the length in each case of `Arcs`."""

    def retarget_reads(self, expression: Expression, route: Expression | None = None) -> Expression:
        """Return `expression`, which reads one route, with those reads made of `route` (by default `self.route`)."""

        def replace(each: Expression) -> Expression | None:
            if each.operation not in ROUTE_READS:
                return None
            others = (self.retarget_reads(argument, route) for argument in each.arguments[1:])
            return Expression(each.operation, (route or self.route, *others), each.data, each.bounds)

        return rewrite(expression, replace)

    def _specialise(self, expression: Expression, position: Expression, length: Expression) -> Expression:
        """Return `expression` for a route of `length`, with the items and clocks at `position` named by symbols."""
        names = {}
        for offset, item, clock in ((0, self.current, _CLOCK), (1, self.previous, _PREVIOUS_CLOCK)):
            names[self.reads.make_item(self.route, position - offset)] = item
            names[_make_clock_read(position - offset)] = clock
        return substitute(substitute(expression, {self._length: length}), names)

    def _split_cases(self, loop: Expression, offset: int, filler: Expression) -> tuple[list[Expression], Arcs] | None:
        """Return the iterations of `loop` before position 0, and its cases, if position = index + `offset`.

        A position that has no iteration is `filler`. Return None if iterations go on after the last position.
        """
        index, count, body = loop.arguments
        if apply("<=", count, apply("max", self._length + (1 - offset), ZERO)) != ONE:
            return None

        def get_iteration(value: Expression) -> Expression:
            is_reached = apply("and", apply("<=", ZERO, value), apply("<", value, count))
            return apply("where", is_reached, substitute(body, {index: value}), filler)

        cases = (
            self._specialise(get_iteration(position - offset), position, length) for position, length in self._cases
        )
        return [get_iteration(make_constant(value)) for value in range(-offset)], Arcs(*cases)

    def _is_data(self, *expressions: Expression) -> bool:
        return all(can_tabulate(expression, self._symbols) for expression in expressions)

    def match_arcs(self, expression: Expression) -> Arcs | None:
        """Return the arcs whose sum over the route is `expression`, or None."""
        empty = substitute(expression, {self._length: ZERO})
        used = substitute(expression, {self._length: self._extra_length + 1})
        arcs = self._match_used_arcs(substitute(used, {self._extra_length: self._length - 1}))
        return arcs._replace(empty=empty) if arcs and can_tabulate(empty, {self.route}) else None

    def _match_used_arcs(self, expression: Expression) -> Arcs | None:
        operation, arguments = expression.operation, expression.arguments
        if self._is_data(first := self._specialise(expression, *self._cases[1])):
            return NO_ARCS._replace(first=first)
        if self._is_data(last := self._specialise(expression, *self._cases[3])):
            return NO_ARCS._replace(last=last)
        if expression == self._length:
            return NO_ARCS._replace(first=ONE, middle=ONE)
        if operation == "reduce" and expression.data == "sum":
            splits = (self._split_cases(expression, offset, ZERO) for offset in _POSITION_OFFSETS)
            matches = [(head, arcs) for head, arcs in filter(None, splits) if self._is_data(*head, *arcs)]
            if not matches:
                return None
            head, arcs = min(matches, key=lambda match: self.previous in match[1].middle.symbols)
            return arcs._replace(first=apply("add", arcs.first, *head))
        for index in _COEFFICIENT_INDICES.get(operation, ()):
            if index is None or can_tabulate(arguments[index], {self.route}):
                parts = [
                    Arcs(*[argument] * 4) if rank == index else self._match_used_arcs(argument)
                    for rank, argument in enumerate(arguments)
                ]
                if all(parts):
                    return Arcs(*(_rebuild_linear(expression, list(case)) for case in zip(*parts, strict=True)))
        return None

    def find_distances(self, expressions: list[Expression]) -> Iterator[Arcs]:
        """Yield the parts of the loops in `expressions` that are functions of both ends of an arc, outermost first."""
        for loop in iterate_subexpressions(*expressions):
            if loop.operation not in LOOPS or len(loop.routes) != 1 or None in loop.routes:
                continue
            [route] = loop.routes
            loop = self.retarget_reads(substitute(loop, {route: self.route}) if route and route.symbols else loop)
            if loop.operation not in LOOPS:
                continue
            for part in iterate_subexpressions(loop.arguments[2]):
                item_count = sum(each.operation == "item" for each in iterate_subexpressions(part))
                for offset in _POSITION_OFFSETS if item_count >= 2 else ():
                    split = self._split_cases(
                        Expression("scan", (*loop.arguments[:2], part), None, Bounds()), offset, ZERO
                    )
                    if (
                        split
                        and self._is_data(split[1].middle)
                        and {self.previous, self.current} <= split[1].middle.symbols
                    ):
                        # Without the conditions around it, `part` may read an item before the first or after the last.
                        first, last = (
                            case if can_tabulate(case, {self.route, item}) else ZERO
                            for case, item in ((split[1].first, self.current), (split[1].last, self.previous))
                        )
                        yield Arcs(ZERO, first, split[1].middle, last)

    def find_matrices(self, expressions: list[Expression], items: Array) -> Iterator[Arcs]:
        """Yield the arcs of each square table that `expressions` index twice by routes, which list the values `items`.

        A row that no item indexes is taken as the depot.
        """
        for lookup in iterate_subexpressions(*expressions) if items.dtype.kind == "i" and items.min() >= 0 else ():
            if lookup.operation != "lookup" or not all(index.routes for index in lookup.arguments):
                continue
            size = len(lookup.data.values)
            if lookup.data.values.shape == (size, size) and items.max() < size:
                previous, current = (make_lookup(Table(items), [each]) for each in (self.previous, self.current))
                arcs = NO_ARCS._replace(middle=make_lookup(lookup.data, [previous, current]))
                for depot in map(make_constant, np.setdiff1d(np.arange(size), items)[:1]):
                    first, last = (make_lookup(lookup.data, pair) for pair in ((depot, current), (previous, depot)))
                    arcs = arcs._replace(first=first, last=last)
                yield arcs

    def match_clock(self, scan: Expression, conditions: list[Expression]) -> tuple[Clock, list[Expression]] | None:
        """Return the clock that the recurrence `scan` is, if any, with those of `conditions` that are its deadlines."""
        index, count, body = scan.arguments
        for offset in _POSITION_OFFSETS[:2]:

            def name_clock(each: Expression, offset: int = offset) -> Expression | None:
                is_own = (each.operation, each.data) == ("previous", scan.data)
                if is_own or (each.operation == "element" and each.arguments[0] == scan):
                    return _make_clock_read(each.arguments[1] + offset)
                return None

            loop = Expression("scan", (index, count, rewrite(body, name_clock)), None, Bounds())
            if not (split := self._split_cases(loop, offset, _PREVIOUS_CLOCK)):
                continue
            head, steps = split
            start = head[0] if head else ZERO
            first, empty = (substitute(step, {_PREVIOUS_CLOCK: start}) for step in (steps.first, steps.empty))
            step = _split_max_plus(steps.middle, _PREVIOUS_CLOCK)
            if not step or not self._is_data(start, first, empty, *step) or step[0] == NEGATIVE_INFINITY:
                continue
            steps = Arcs(empty, first, steps.middle, steps.last)
            deadlines = {
                condition: deadline
                for condition in conditions
                if (deadline := self._match_deadline(rewrite(condition, name_clock), start, steps))
            }
            if deadlines and (clock := self._build_clock(steps, step, list(deadlines.values()))):
                return clock, list(deadlines)
        return None

    def _match_deadline(self, condition: Expression, start: Expression, steps: Arcs) -> Clock | None:
        """Return the due time and the final travel time that `condition` states for the clock with these `steps`."""
        if not any(each.operation == "clock" for each in iterate_subexpressions(condition)):
            return None
        if condition.operation == "reduce" and condition.data == "all":
            splits = list(filter(None, (self._split_cases(condition, offset, ONE) for offset in _POSITION_OFFSETS)))
        else:
            empty, last = (self._specialise(condition, *self._cases[case]) for case in (0, 3))
            splits = [([], Arcs(empty, ONE, ONE, last))]
        for head, cases in splits:
            head = [substitute(each, {_make_clock_read(make_constant(-1)): start}) for each in head]
            residuals = [find_residual(each) for each in (*cases, *head)]
            if not all(residuals):
                continue
            empty, first, middle, last, *assumptions = filter(None, residuals)
            empty = substitute(empty, {_CLOCK: steps.empty, _PREVIOUS_CLOCK: start})
            due = _split_max_plus(middle, _CLOCK)
            final = _split_max_plus(substitute(last, {_CLOCK: steps.last}), _PREVIOUS_CLOCK)
            if first != middle or not due or not final or not self._is_data(empty, *due, *final, *assumptions):
                continue
            if self.previous not in due[0].symbols:
                travel = Arcs(empty, ZERO, ZERO, final[0])
                return Clock(travel, NEGATIVE_INFINITY, due[0] * -1, (*assumptions, due[1], final[1]))
        return None

    def _build_clock(self, steps: Arcs, step: tuple[Expression, Expression], deadlines: list[Clock]) -> Clock | None:
        (travel, ready), due = step, NEGATIVE_INFINITY * -1
        empty = last = NEGATIVE_INFINITY
        assumptions = [assumption for deadline in deadlines for assumption in deadline.assumptions]
        for deadline in deadlines:
            due = apply("min", due, deadline.due)
            empty, last = apply("max", empty, deadline.travel.empty), apply("max", last, deadline.travel.last)
        if self.previous not in ready.symbols:
            assumptions.append(ready - steps.first)
        elif self.current not in (ready - travel).symbols:
            # The recurrence is of arrival times: it waits for `ready` at the start of the next step instead.
            assumptions.append(ready - travel + last)
            ready = substitute(ready - travel, {self.previous: self.current})
            assumptions.append(ready - due)
        else:
            return None
        return Clock(Arcs(empty, steps.first, travel, last), ready, due, tuple(assumptions))


def find_residual(condition: Expression) -> Expression | None:
    """Return an expression that is at most 0 exactly where `condition` holds, or None."""
    if condition.is_constant:
        return NEGATIVE_INFINITY if abs(condition.data) > 0 else ONE
    if condition.operation == "where" and condition.arguments[2] == ONE and not condition.arguments[0].routes:
        residual = find_residual(condition.arguments[1])
        return residual and apply("where", condition.arguments[0], residual, ZERO)
    if condition.operation not in ("<=", "<"):
        return None
    difference = condition.arguments[0] - condition.arguments[1]
    if condition.operation == "<=":
        return difference
    return difference + 1 if difference.bounds.is_integer else None


def _make_clock_read(position: Expression) -> Expression:
    return Expression("clock", (position, _CLOCK), None, Bounds())


def _rebuild_linear(expression: Expression, arguments: list[Expression]) -> Expression:
    if expression.operation == "linear":
        return apply("add", *(each * scale for each, scale in zip(arguments, expression.data, strict=True)))
    return apply(expression.operation, *arguments)


def _split_max_plus(expression: Expression, clock: Expression) -> tuple[Expression, Expression] | None:
    """Return (a, b), both free of `clock`, such that `expression` is `max(clock + a, b)`; or None."""
    varying = [(term, scale) for term, scale in expression.list_summands() if clock in term.symbols]
    if not varying:
        return NEGATIVE_INFINITY, expression
    if varying == [(clock, 1)]:
        return expression - clock, NEGATIVE_INFINITY
    for term, scale in varying:
        if term.operation == ("max" if scale > 0 else "min"):
            remainder = expression - term * scale
            first, second = (_split_max_plus(remainder + each * scale, clock) for each in term.arguments)
            return first and second and (apply("max", first[0], second[0]), apply("max", first[1], second[1]))
    return None

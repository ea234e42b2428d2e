"""Simplification of loops over padded routes, so that their cost follows a route's length and not its capacity."""

import numpy as np

from qdsl._utils.arrays import compute_offsets
from qdsl.lowering.routes.expressions import (
    BOOLEAN,
    IDENTITIES,
    ONE,
    ZERO,
    Bounds,
    Expression,
    Table,
    apply,
    iterate_subexpressions,
    make_constant,
    make_lookup,
    make_loop,
    make_symbol,
    substitute,
)
from qdsl.lowering.routes.tabulation import tabulate_expression

_LENGTH_OFFSETS = range(-2, 6)
"""A loop is shortened if it is idle from a route's length plus one of these."""
_MAX_INVERSE_SIZE = 1_000_000
_MIN_SPARSE_COUNT = 12


class PartitionReads:
    """Constructs the reads of a partition of `item_count` items into `route_count` routes."""

    def __init__(self, route_count: int, item_count: int) -> None:
        self.route_count, self.item_count = route_count, item_count
        self._item_bounds = Bounds(0, item_count - 1, True, True)

    def make_length(self, route: Expression) -> Expression:
        return Expression("length", (route,), None, Bounds(0, self.item_count, True, True))

    def make_item(self, route: Expression, position: Expression) -> Expression:
        """Its bounds hold only where `position` is below the length, so it must be guarded by that condition."""
        return Expression("item", (route, position), None, self._item_bounds)

    def make_reduction(self, reduction: str, index: Expression, body: Expression) -> Expression:
        """Return the `reduction` of `body` over all values of the symbol `index`."""
        identity = make_constant(IDENTITIES[reduction])
        count, body = find_trip_count(index, body, identity)
        for test, route, item, offset in self._find_membership_tests(index, body):
            if substitute(body, {test: ZERO}) == identity:
                is_contained = Expression("contains", (route, item), None, BOOLEAN)
                position = Expression("position", (route, item), None, self._item_bounds) - offset
                return _pivot_loop(reduction, index, count, substitute(body, {test: ONE}), is_contained, position)
        for test in iterate_subexpressions(body):
            is_test = test.operation == "contains" and test.arguments[0] == index
            if is_test and index not in test.arguments[1].symbols and substitute(body, {test: ZERO}) == identity:
                route = Expression("route_of", test.arguments[1:], None, Bounds(-1, self.route_count - 1, True, True))
                return _pivot_loop(reduction, index, count, substitute(body, {test: ONE}), ONE, route)
        return make_loop(reduction, index, count, body)

    def _find_membership_tests(
        self, index: Expression, body: Expression
    ) -> list[tuple[Expression, Expression, Expression, Expression]]:
        """Return (test, route, item, offset) for each test in `body` that `route` has `item` at `index + offset`."""
        tests = []
        for test in (each for each in iterate_subexpressions(body) if each.operation == "=="):
            difference = test.arguments[0] - test.arguments[1]
            varying = [(term, scale) for term, scale in difference.list_summands() if index in term.symbols]
            if len(varying) != 1 or abs(varying[0][1]) != 1 or not difference.bounds.is_integer:
                continue
            term, scale = varying[0]
            value = term - difference * scale
            if term.operation == "lookup" and len(term.arguments) == 1 and (inverse := _invert_table(term.data)):
                term, value = term.arguments[0], make_lookup(inverse, [value])
            if term.operation == "item":
                route, offset = term.arguments[0], term.arguments[1] - index
                if index not in route.symbols | offset.symbols:
                    tests.append((test, route, value, offset))
        return tests

    def sparsify_sum(self, loop: Expression, route: Expression) -> Expression | None:
        """Rewrite a sum that is zero unless `route` contains an item of the iteration as loops over the route's items.

        So a constraint on each pickup and its delivery costs time for the pairs in the route only.
        """
        if loop.operation != "reduce" or loop.data != "sum":
            return None
        index, count, body = loop.arguments
        if not count.is_constant or count.data < _MIN_SPARSE_COUNT:
            return None
        tests = [
            test
            for test in iterate_subexpressions(body)
            if test.operation == "contains" and test.arguments[0] == route and test.arguments[1].symbols == {index}
        ]
        if not tests or any(test.arguments[1].routes for test in tests):
            return None
        if substitute(body, dict.fromkeys(tests, ZERO)) != ZERO:
            return None
        position = make_symbol(("position", index.data), self.item_count - 1)
        item, total = self.make_item(route, position), ZERO
        for rank, test in enumerate(tests):
            items = tabulate_expression(test.arguments[1], {index: np.arange(count.data)})
            iterations = np.flatnonzero(np.isin(items, np.arange(self.item_count)))
            degrees = np.bincount(items[iterations].astype(int), minlength=self.item_count)
            slot = make_symbol(("slot", index.data), int(degrees.max()))
            iteration = make_lookup(
                Table(np.append(iterations[np.argsort(items[iterations], kind="stable")], [0] * (degrees.max() + 1))),
                [make_lookup(Table(compute_offsets(degrees)[:-1]), [item]) + slot],
            )
            # An iteration is counted under the first of its tests that holds.
            term = apply("where", apply("or", ZERO, *tests[:rank]), ZERO, substitute(body, {test: ONE}))
            total += make_loop("sum", slot, make_lookup(Table(degrees), [item]), substitute(term, {index: iteration}))
        return make_loop("sum", position, self.make_length(route), total)


def find_trip_count(index: Expression, body: Expression, filler: Expression) -> tuple[Expression, Expression]:
    """Return a count from which `body` is always `filler`, and `body` simplified for the iterations before it."""
    extent = make_constant(index.bounds.upper + 1)
    slack = make_symbol("slack", np.inf)
    for length in iterate_subexpressions(body):
        if length.operation != "length" or index in length.symbols:
            continue
        for offset in _LENGTH_OFFSETS:
            if substitute(body, {index: length + offset + slack}, enters_scans=False) == filler:
                assumed = substitute(body, {length: index + slack + (1 - offset)}, enters_scans=False)
                body = substitute(assumed, {slack: length - index - (1 - offset)}, enters_scans=False)
                return apply("min", length + offset, extent), body
    return extent, body


def _pivot_loop(
    reduction: str, index: Expression, count: Expression, body: Expression, condition: Expression, value: Expression
) -> Expression:
    """Return a loop's result, given that only the iteration `index = value` counts, and only under `condition`."""
    is_reached = apply("and", condition, apply("<=", ZERO, value))
    if not (value.operation == "position" and count.operation == "length" and count.arguments[0] == value.arguments[0]):
        is_reached = apply("and", is_reached, apply("<", value, count))
    body = substitute(body, {index: value})
    if reduction in ("any", "all"):
        body = apply("and", body)
    return apply("where", is_reached, body, IDENTITIES[reduction])


def _invert_table(table: Table) -> Table | None:
    """Return the index of each value of `table`, or -1, if its values are distinct small non-negative integers."""
    values, bounds = table.values, table.bounds
    is_small = bounds.is_integer and bounds.lower >= 0 and bounds.upper < _MAX_INVERSE_SIZE
    if not is_small or len(np.unique(values)) < len(values):
        return None
    inverse = np.full(int(bounds.upper) + 1, -1)
    inverse[values.astype(int)] = np.arange(len(values))
    return Table(inverse)

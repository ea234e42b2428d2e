"""The arrays of `RouteData`, from recognised arcs and clocks. Routes with equal data share their matrices."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.lowering.routes.expressions import ZERO, Expression, apply, make_constant, substitute
from qdsl.lowering.routes.recognition import NEGATIVE_INFINITY, NO_ARCS, Arcs, Clock, Recognizer
from qdsl.lowering.routes.tabulation import tabulate_expression
from qdsl.problem.route_data import RouteData

_MAX_MATRIX_ENTRIES = 2**24
"""For all routes of one cost or clock together. A term that needs more is left to the program."""
_TOLERANCE = 1e-13
"""Of a capacity or a due time, relative to the numbers that are summed."""


class RouteTables:
    """Each `add` method returns False, and changes nothing, if the data do not have the form that the solver needs."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer
        self._route_count, self._item_count = recognizer.reads.route_count, recognizer.reads.item_count
        self._matrices: dict[Arcs, Floats] = {}
        self.costs, self.guide = NO_ARCS, NO_ARCS
        self._loads: list[tuple[Floats, Floats]] = []
        self._clocks: list[tuple[list[Arcs], Floats]] = []

    @property
    def violation_count(self) -> int:
        return len(self._loads) + len(self._clocks)

    def add_cost(self, arcs: Arcs) -> bool:
        """Add `arcs` to the objective. An arc whose cost is not finite is forbidden, by a clock that counts them."""
        total = self.costs.combine(Expression.__add__, arcs)
        if (classes := self._split_routes(total)) is None:
            return False
        is_forbidden = arcs.combine(lambda case: apply("not", apply("<", apply("abs", case), np.inf)))
        if not all(np.isfinite(self._get_matrix(each)).all() for each in set(self._split_routes(arcs) or classes)):
            finite = arcs.combine(lambda case, test: apply("where", test, ZERO, case), is_forbidden)
            return self.add_limit(is_forbidden) and self.add_cost(finite)
        self.costs = total
        return True

    def set_guide(self, arcs: Arcs) -> bool:
        if self._split_routes(arcs) is not None:
            self.guide = arcs
        return self.guide == arcs

    def add_limit(self, arcs: Arcs) -> bool:
        """Require that `arcs` sum to at most 0 on every route: as a load if only the items matter, else as a clock."""
        if self._recognizer.previous not in arcs.middle.symbols:
            empty, first, demand, last = map(self._tabulate_items, arcs)
            offsets = first - demand + last[:, :1]
            tolerance = _TOLERANCE * np.abs(np.hstack([demand, offsets])).max(axis=1, keepdims=True)
            is_load = (np.abs(offsets - offsets[:, :1]) <= tolerance) & (last == last[:, :1])
            is_load &= (np.abs(empty - offsets) <= tolerance) | (np.maximum(empty, offsets) <= 0)
            if is_load.all() and np.isfinite(tolerance).all():
                self._loads.append((np.pad(demand, ((0, 0), (0, 1))), (tolerance - offsets)[:, 0]))
                return True
        return self.add_clock(Clock(arcs, NEGATIVE_INFINITY, NEGATIVE_INFINITY * -1))

    def add_clock(self, clock: Clock) -> bool:
        if not all((self._tabulate_items(assumption) <= 0).all() for assumption in clock.assumptions):
            return False
        # A limit that differs between the routes becomes the depot's due time, so that they still share one matrix.
        travel, limit = clock.travel, ZERO
        for term, scale in travel.last.list_summands():
            if self._recognizer.previous not in term.symbols and np.isfinite(self._tabulate_items(term * scale)).all():
                limit -= term * scale
        travel = travel._replace(empty=travel.empty + limit, last=travel.last + limit)
        windows = np.full((self._route_count, self._item_count + 1, 2), -np.inf)
        windows[:, :-1, 0], windows[:, :-1, 1] = self._tabulate_items(clock.ready), self._tabulate_items(clock.due)
        windows[:, -1, 1] = self._tabulate_items(limit)[:, 0]
        if travel.last == NEGATIVE_INFINITY:
            travel, windows[:, -1, 1] = travel._replace(last=ZERO), np.inf
        if travel.empty == NEGATIVE_INFINITY:
            travel = travel._replace(empty=limit)
        classes = self._split_routes(travel)
        if classes is None or not ((windows[..., 0] < np.inf) & (windows[..., 1] > -np.inf)).all():
            return False
        matrices = [self._get_matrix(each) for each in set(classes)]
        if not all(np.isfinite(matrix).all() for matrix in matrices):
            return False
        if any((array != np.rint(array)).any() for array in (windows, *matrices)):
            windows[..., 1] += _TOLERANCE * (
                np.abs(windows[..., 1]) + max(np.abs(each[:, -1]).max() for each in matrices)
            )
        self._clocks.append((classes, windows))
        return True

    def build_data(self, program_classes: Ints, score_count: int, column_count: int) -> RouteData:
        """Return the tables. Routes are interchangeable if they have equal data and equal `program_classes`."""
        route_count, n, indices = self._route_count, self._item_count, dict[Arcs, int]()

        def get_indices(classes: list[Arcs] | None) -> Ints:
            return np.array([indices.setdefault(each, len(indices)) for each in classes or ()], np.int64)

        def stack_routes(arrays: list[Floats], *shape: int) -> Floats:
            return np.ascontiguousarray(np.reshape(arrays, (len(arrays), route_count, *shape)).swapaxes(0, 1))

        costs = get_indices(self._split_routes(self.costs))
        guide = get_indices(self._split_routes(self.guide) if self.guide != NO_ARCS else None)
        travel = stack_routes([get_indices(classes) for classes, _ in self._clocks]).astype(np.int64)  # type: ignore[misc]
        demand = stack_routes([demand for demand, _ in self._loads], n + 1)
        capacity = stack_routes([capacity for _, capacity in self._loads])
        windows = stack_routes([windows for _, windows in self._clocks], n + 1, 2)
        columns = [
            each.reshape(route_count, -1) for each in (costs, travel, demand, capacity, windows, program_classes)
        ]
        classes = dict[bytes, int]()
        route_class = np.array([classes.setdefault(row.tobytes(), len(classes)) for row in np.hstack(columns)])
        matrices = np.array([self._get_matrix(each) for each in indices])
        matrices[~np.isfinite(matrices)] = 0  # only in a guide
        return RouteData(
            matrices, costs, guide, demand, capacity, travel, windows, route_class, score_count, column_count
        )

    def _split_routes(self, arcs: Arcs) -> list[Arcs] | None:
        """Return `arcs` for each route, or None if their matrices would be too large."""
        route = self._recognizer.route
        if not any(route in case.symbols for case in arcs):
            return [arcs] * self._route_count
        classes = [
            Arcs(*(substitute(case, {route: make_constant(index)}) for case in arcs))
            for index in range(self._route_count)
        ]
        return classes if (len(set(classes)) - 1) * (self._item_count + 1) ** 2 <= _MAX_MATRIX_ENTRIES else None

    def _tabulate_items(self, expression: Expression) -> Floats:
        """Return the values (routes, items) of an `expression` in one item."""
        recognizer, items = self._recognizer, np.arange(self._item_count)
        routes = np.arange(self._route_count)[:, None]
        return tabulate_expression(
            expression, {recognizer.route: routes, recognizer.previous: items, recognizer.current: items}
        )

    def _get_matrix(self, arcs: Arcs) -> Floats:
        if arcs not in self._matrices:
            n, previous, current = self._item_count, self._recognizer.previous, self._recognizer.current
            matrix, items = np.empty((n + 1, n + 1)), np.arange(n)
            matrix[:n, :n] = tabulate_expression(arcs.middle, {previous: items[:, None], current: items})
            matrix[n, :n] = tabulate_expression(arcs.first, {current: items})
            matrix[:n, n] = tabulate_expression(arcs.last, {previous: items})
            matrix[n, n] = tabulate_expression(arcs.empty, {})
            matrix[items, items] = 0
            self._matrices[arcs] = matrix
        return self._matrices[arcs]

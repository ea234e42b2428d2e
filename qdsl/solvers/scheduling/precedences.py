"""The precedence graph that a problem's linear constraints, maxima and bounds state between its time variables.

A time variable is the start of an interval, a variable that difference constraints tie to one (a finish time, an
explicit makespan), or a maximum of such variables. Variables at a fixed distance from each other share one task.
"""

from dataclasses import dataclass, replace
from graphlib import TopologicalSorter

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.problem import ConstraintBlock, Definition, Encoding, Polynomials, Problem
from qdsl.problem.bounds import compute_indicator_bounds
from qdsl.problem.dependencies import find_dependent_rows, mark_dependents, mark_inputs, split_linear_terms
from qdsl.problem.resources import round_up_to_steps

_MAX_DISCOVERY_ROUNDS = 8


@dataclass(frozen=True, eq=False)
class Differences:
    """`x[head] >= x[tail] + lag`, where the index -1 stands for the constant 0."""

    tail: Ints
    head: Ints
    lag: Polynomials

    def select(self, mask: Bools) -> Differences:
        return Differences(self.tail[mask], self.head[mask], self.lag.take_rows(np.flatnonzero(mask)))


@dataclass(frozen=True, eq=False)
class PrecedenceGraph:
    """Variable `variables[k]` has the value index `time[task[k]] - origin[k]`. Tasks are in topological order."""

    variables: Ints
    task: Ints
    origin: Ints
    earliest: Ints
    latest: Ints
    is_maximum: Bools
    """The tasks that are defined variables, and so cannot be delayed."""
    arcs: Differences
    """Between tasks. A tail may be -1."""
    min_lags: Ints
    back_arcs: Differences
    """The arcs that would close cycles, such as maximum time lags. They remain constraints of `remainder`."""
    remainder: Problem
    """The problem without the constraints that decoding satisfies, and without its global terms."""


def build_precedence_graph(problem: Problem, starts: Ints, origins: Ints, parameters: Ints) -> PrecedenceGraph:
    """Build the graph around the variables `starts`, whose index 0 is at `origins`; `parameters` are not times."""
    rows = _stack_hard_rows(problem)
    is_time, maxima = _find_time_variables(problem, rows, starts, parameters)
    is_maximum = is_time & (np.arange(len(is_time)) >= problem.decision_count)
    is_difference, plus, minus, scale, rest = _match_differences(problem, rows.expressions, is_time)
    is_constant = rest.term_counts == 0
    is_equality = is_difference & is_constant & (rows.lower == rows.upper) & (plus >= 0) & (minus >= 0) & (scale == 1)
    is_equality &= ~is_maximum[plus] & ~is_maximum[minus] & rows.is_integer
    distances = (rows.lower - rest.constant)[is_equality].astype(np.int64)
    root, origin = _merge_variables(plus[is_equality], minus[is_equality], distances, starts, origins, len(is_time))

    # Each row has two sides, and each finite side is one difference constraint.
    row_count, bounds = len(rows), np.concatenate([rows.lower, -rows.upper])
    sides = np.flatnonzero(np.tile(is_difference, 2) & np.isfinite(bounds))
    lags = Polynomials.stack([rest.scale_rows(-1.0), rest]).take_rows(sides).add_constant(bounds[sides])
    parts = [
        Differences(
            np.append(minus, plus)[sides], np.append(plus, minus)[sides], lags.scale_rows(1 / np.tile(scale, 2)[sides])
        ),
        *maxima,
    ]
    tail, head = np.concatenate([part.tail for part in parts]), np.concatenate([part.head for part in parts])
    lag = Polynomials.stack([part.lag for part in parts]).add_constant(origin[head] - origin[tail])
    is_definition = np.arange(len(tail)) >= len(sides)
    min_lags, max_lags = map(round_up_to_steps, bound_expressions(lag, problem))
    is_arc = (head >= 0) & (is_definition | ~is_maximum[head])
    tail, head = root[tail], root[head]
    is_forward = is_definition | (max_lags > 0) | ((max_lags == 0) & (tail < head))
    is_kept = _remove_cycles(tail, head, _remove_cycles(tail, head, is_arc, is_forward), is_definition)
    is_deadline = (head < 0) & (lag.term_counts == 0)
    is_enforced = is_kept | is_deadline | ((tail == head) & (max_lags <= 0))

    variables = np.flatnonzero(is_time)
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(root[variables].tolist(), ()))
    for before, after in zip(tail[is_kept & (tail >= 0)].tolist(), head[is_kept & (tail >= 0)].tolist(), strict=True):
        sorter.add(after, before)
    roots = np.fromiter(sorter.static_order(), np.int64)
    task_of = np.full(len(is_time) + 1, -1)
    task_of[roots] = np.arange(len(roots))
    task, differences = task_of[root[variables]], Differences(task_of[tail], task_of[head], lag)
    earliest, latest = np.full(len(roots), np.iinfo(np.int64).min), np.full(len(roots), np.iinfo(np.int64).max)
    np.maximum.at(earliest, task, origin[variables])
    np.minimum.at(latest, task, origin[variables] + problem.domain_sizes[variables] - 1)
    np.minimum.at(latest, differences.tail[is_deadline], -min_lags[is_deadline])
    bounds[sides[is_enforced[: len(sides)]]] = -np.inf
    rows = replace(rows, lower=bounds[:row_count], upper=-bounds[row_count:])
    remainder = replace(
        problem,
        constraints=(
            rows.select(np.flatnonzero(np.isfinite(rows.lower) | np.isfinite(rows.upper))),
            *(block for block in problem.constraints if not block.is_hard),
        ),
        global_terms=(),
    )
    return PrecedenceGraph(
        variables,
        task,
        origin[variables],
        earliest,
        latest,
        is_maximum[roots],
        differences.select(is_kept),
        min_lags[is_kept],
        differences.select(is_arc & ~is_kept & (tail != head)),
        remainder,
    )


def bound_expressions(expressions: Polynomials, problem: Problem) -> tuple[Floats, Floats]:
    merged = expressions.merge_terms(problem.domain_sizes <= 2)
    return compute_indicator_bounds(merged, problem.domain_sizes, problem.parents)


def _stack_hard_rows(problem: Problem) -> ConstraintBlock:
    blocks = [block for block in problem.constraints if block.is_hard]
    lower, upper, weight, is_integer = (
        np.concatenate([np.zeros(0), *(getattr(block, name) for block in blocks)])
        for name in ("lower", "upper", "weight", "is_integer")
    )
    tolerance = min((block.absolute_tolerance for block in blocks if not block.is_integer.all()), default=0.0)
    expressions = Polynomials.stack([block.expressions for block in blocks])
    return ConstraintBlock(expressions, lower, upper, weight, is_integer > 0, True, 0, tolerance)


def _match_differences(
    problem: Problem, expressions: Polynomials, is_time: Bools
) -> tuple[Bools, Ints, Ints, Floats, Polynomials]:
    """Match `scale * (x[plus] - x[minus]) + rest`, where one of the two may be -1 and `rest` reads no time."""
    linear, rest = split_linear_terms(expressions, is_time)
    count, variables, is_positive = len(expressions), linear.variables[:, 0], linear.coefficient > 0
    plus, minus, scale = np.full(count, -1), np.full(count, -1), np.ones(count)
    plus[linear.row[is_positive]], minus[linear.row[~is_positive]] = variables[is_positive], variables[~is_positive]
    scale[linear.row] = np.abs(linear.coefficient)
    term_counts = np.bincount(linear.row, minlength=count)
    is_balanced = (term_counts == 2) & (np.bincount(linear.row, linear.coefficient, count) == 0)
    is_difference = ((term_counts == 1) | is_balanced) & ~find_dependent_rows(rest, mark_dependents(problem, is_time))
    return is_difference, plus, minus, scale, rest


def _find_time_variables(
    problem: Problem, rows: ConstraintBlock, starts: Ints, parameters: Ints
) -> tuple[Bools, list[Differences]]:
    """Return which variables are times, and the arcs that define those that are maxima."""
    ids = np.arange(len(problem.domain_sizes))
    is_time = np.isin(ids, starts)
    is_eligible = (ids < problem.decision_count) & (problem.domain_sizes > 2) & (problem.encodings <= Encoding.UNARY)
    is_eligible &= ~mark_inputs(problem, np.isin(ids, parameters))
    for _ in range(_MAX_DISCOVERY_ROUNDS):
        is_reached = is_time.copy()
        _match_maxima(problem, is_reached)
        is_difference, plus, minus, *_ = _match_differences(problem, rows.expressions, is_reached | is_eligible)
        is_link = is_difference & (plus >= 0) & (minus >= 0) & (is_reached[plus] != is_reached[minus])
        if not is_link.any():
            break
        is_time[np.where(is_reached[plus], minus, plus)[is_link]] = True
    return is_time, _match_maxima(problem, is_time)


def _match_maxima(problem: Problem, is_time: Bools) -> list[Differences]:
    """Set `is_time` for each maximum of times plus lags, and return the arcs that define them."""
    parts = []
    for definition in (definition for definition in problem.definitions if definition.kind == "max"):
        is_difference, plus, minus, scale, rest = _match_differences(problem, definition.expressions, is_time)
        is_arc = is_difference & (minus < 0) & (scale == 1)
        is_free = ~find_dependent_rows(definition.expressions, mark_dependents(problem, is_time))
        is_matched = (_count_by_owner(definition, is_arc) > 0) & (_count_by_owner(definition, ~is_arc & ~is_free) == 0)
        is_time[definition.variables[is_matched]] = True
        arcs = Differences(plus, definition.variables[definition.owner], rest)
        parts.append(arcs.select(is_matched[definition.owner]))
    return parts


def _count_by_owner(definition: Definition, mask: Bools) -> Ints:
    return np.bincount(definition.owner[mask], minlength=len(definition.variables))


def _merge_variables(
    plus: Ints, minus: Ints, distances: Ints, starts: Ints, origins: Ints, count: int
) -> tuple[Ints, Ints]:
    """Group variables by `x[plus] - x[minus] == distances`. Return each one's root and origin, then -1 and 0."""
    root, origin = np.append(np.arange(count), -1), np.zeros(count + 1, np.int64)
    origin[starts] = origins
    neighbours: dict[int, list[tuple[int, int]]] = {}
    for first, second, distance in zip(plus.tolist(), minus.tolist(), distances.tolist(), strict=True):
        neighbours.setdefault(first, []).append((second, distance))
        neighbours.setdefault(second, []).append((first, -distance))
    for seed in [*starts.tolist(), *neighbours] if neighbours else ():
        pending = [(seed, neighbours.pop(seed))] if seed in neighbours else []
        while pending:
            variable, links = pending.pop()
            for other, distance in links:
                if other in neighbours:
                    root[other], origin[other] = seed, origin[variable] + distance
                    pending.append((other, neighbours.pop(other)))
    return root, origin


def label_graph_components(tail: Ints, head: Ints, count: int, connection: str) -> Ints:
    """Return the "weak" or "strong" component of each of `count` nodes."""
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(tail), bool), (tail, head)), (count, count))
    return np.asarray(csgraph.connected_components(graph, connection=connection)[1], np.int64)


def _remove_cycles(tail: Ints, head: Ints, is_arc: Bools, is_protected: Bools) -> Bools:
    """Return `is_arc` without the arcs on cycles, other than those that `is_protected`."""
    is_inner = is_arc & (tail >= 0)
    if (tail < head)[is_inner].all():
        return is_arc
    labels = label_graph_components(tail[is_inner], head[is_inner], int(max(tail.max(), head.max())) + 1, "strong")
    return is_arc & ~(is_inner & (labels[tail] == labels[head]) & (~is_protected | (tail == head)))

"""Rewriting the operations that dwave-optimization lacks in terms of those that it has."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from qdsl._utils.arrays import compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.model import build
from qdsl.model.build import apply
from qdsl.model.graph import Apply, Constant, Cumulative, Node, Recurrence, Reduce, Solve
from qdsl.model.scan.unrolling import unroll_recurrence

_MAX_PAIR_COUNT = 10**7

_FORMULAS: dict[str, Callable[..., Node]] = {
    ">": lambda x, y: apply("<", y, x),
    ">=": lambda x, y: apply("<=", y, x),
    "exceeds": lambda x, y: apply("<", y, x),
    "sign": lambda x: build.subtract(apply("<", 0, x), apply("<", x, 0)),
    "ceil": lambda x: apply("negate", apply("floor", apply("negate", x))),
    "floor_divide": lambda x, y: apply("floor", apply("divide", x, y)),
    "remainder": lambda x, y: build.subtract(x, apply("multiply", y, apply("floor_divide", x, y))),
    "tan": lambda x: apply("divide", apply("sin", x), apply("cos", x)),
    "log1p": lambda x: apply("log", apply("add", x, 1)),
    "expm1": lambda x: apply("add", apply("exp", x), -1),
    "log_sigmoid": lambda x: build.subtract(
        apply("min", x, 0), apply("log1p", apply("exp", apply("negate", apply("abs", x))))
    ),
    "weighted": lambda w, x: apply("where", w, apply("multiply", w, x), 0),
    "require_positive": lambda x: apply("where", apply("<", 0, x), 0, np.nan),
    "require_nonnegative": lambda x: apply("where", apply("<=", 0, x), 0, np.nan),
    "log_size": lambda w, a: apply("add", apply("where", w, apply("log", apply("abs", w)), 0), a),
    "shift": lambda *sizes: reduce(lambda x, y: apply("max", x, y), sizes),
}


def rewrite_node(node: Node) -> Node | None:
    """Return a graph with the value of `node` and simpler operations, or None if there is no such rule."""
    match node:
        case Apply(primitive="power", arguments=(base, exponent)):
            return _rewrite_power(base, exponent)
        case Apply(primitive=name) if name in _FORMULAS:
            return _FORMULAS[name](*node.arguments)
        case Reduce(reduction="alldiff"):
            return _rewrite_all_different(node)
        case Reduce(reduction="argmin" | "argmax" | "logsumexp"):
            return _rewrite_extremum(node)
        case Recurrence():
            return unroll_recurrence(node)
        case Cumulative():
            return _rewrite_cumulative(node)
        case Solve(arguments=(Constant(value=matrix), sides)) if np.all(np.linalg.det(matrix)):
            return build.matmul(build.make_constant(np.linalg.inv(matrix)), sides)
    return None


def _rewrite_power(base: Node, exponent: Node) -> Node | None:
    if isinstance(base, Constant) and (base.value > 0).all():
        return apply("exp", apply("multiply", exponent, np.log(base.value)))
    if not isinstance(exponent, Constant):
        return None
    first, *others = np.unique(exponent.value).tolist()
    result = _raise_to_scalar(base, first)
    for value in others:
        result = apply("where", exponent.value == value, _raise_to_scalar(base, value), result)
    return result


def _raise_to_scalar(base: Node, exponent: float) -> Node:
    if exponent < 0:
        return apply("divide", 1, _raise_to_scalar(base, -exponent))
    if exponent in (0, 1):
        return base if exponent else build.make_constant(np.ones(base.shape))
    if exponent == 0.5:
        return apply("sqrt", base)
    if exponent % 1:
        return apply("where", apply("==", base, 0), 0, apply("exp", apply("multiply", exponent, apply("log", base))))
    half = _raise_to_scalar(base, exponent // 2)
    square = apply("multiply", half, half)
    return apply("multiply", square, base) if exponent % 2 else square


def _rewrite_all_different(node: Reduce) -> Node | None:
    counts = np.diff(node.starts)
    pair_counts = counts * (counts - 1) // 2
    if pair_counts.sum() > _MAX_PAIR_COUNT:
        return None
    indices = np.arange(node.starts[-1])
    successor_counts = np.repeat(node.starts[1:], counts) - indices - 1
    first = build.take(node.arguments[0], np.repeat(indices, successor_counts))
    second = build.take(node.arguments[0], concatenate_ranges(indices + 1, successor_counts))
    return build.reduce("all", apply("!=", first, second), compute_offsets(pair_counts), node.shape)


def _rewrite_extremum(node: Reduce) -> Node:
    counts, items = np.diff(node.starts), build.reshape(node.arguments[0], (node.arguments[0].size,))

    def reduce_segments(reduction: str, argument: Node) -> Node:
        return build.reduce(reduction, argument, node.starts, node.shape)

    extremum = reduce_segments("min" if node.reduction == "argmin" else "max", items)
    repeated = build.take(extremum, compute_segment_ids(counts))
    if node.reduction == "logsumexp":
        total = reduce_segments("sum", apply("exp", apply("min", build.subtract(items, repeated), 0)))
        return apply("add", extremum, apply("log", total))
    return reduce_segments(
        "min", apply("where", apply("==", items, repeated), concatenate_ranges(0, counts), counts.max())
    )


def _rewrite_cumulative(node: Cumulative) -> Node | None:
    """The load peaks when an interval begins, so the capacity is checked at each of those times."""
    shape = np.broadcast_shapes(*(argument.shape for argument in node.arguments[:3]))
    if np.prod(shape) * shape[-1] > _MAX_PAIR_COUNT:
        return None
    begin, duration, demand = (
        build.reshape(build.broadcast(argument, shape), (*shape[:-1], 1, shape[-1])) for argument in node.arguments[:3]
    )
    times, capacity = build.reshape(begin, (*shape, 1)), node.arguments[3]
    is_active = apply("and", apply("<=", begin, times), apply("<", times, apply("add", begin, duration)))
    loads = build.reduce_axis("sum", apply("multiply", is_active, demand))
    return build.reduce_axis("all", apply("<=", loads, build.reshape(capacity, (*capacity.shape, 1))))

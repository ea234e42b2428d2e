"""Rewrites of the model's graph for local search: violations of conditions, and smooth extrema."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np

from qdsl._utils.arrays import compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.model import build
from qdsl.model.graph import Apply, Join, MatMul, Node, Operation, Reduce, Reshape, Take, sort_topologically
from qdsl.model.primitives import PRIMITIVES

_MIN_SMOOTHED_ITEMS = 24
_MAX_SMOOTHED_EXTREMA = 8
"""Among more extrema than this, most moves change one, so the objective is not flat."""


@dataclass(eq=False, repr=False, slots=True)
class Violation(Apply):
    """The distance by which the comparison `primitive` fails: 0 where it holds, and positive elsewhere."""


@dataclass(eq=False, repr=False, slots=True)
class SmoothExtremum(Reduce):
    """A `min` or `max` for which a p-norm stands in."""


def build_violations(condition: Node) -> Node:
    """Return, for each element of `condition`, 0 where it holds and a measure of its violation elsewhere."""
    is_decomposed = {condition}
    nodes = sort_topologically([condition])
    for node in reversed(nodes):
        if node in is_decomposed and _is_connective(node):
            is_decomposed.update(node.children)
    violations: dict[Node, Node] = {}
    for node in filter(is_decomposed.__contains__, nodes):
        if isinstance(node, Operation) and _is_connective(node):
            violations[node] = _combine_violations(node, tuple(violations[child] for child in node.arguments))
        elif isinstance(node, Apply) and node.primitive in ("==", "<", "<=", ">", ">="):
            violations[node] = Violation(node.shape, node.span, node.arguments, node.primitive)
        else:
            violations[node] = build.apply("not", node)
    return violations[condition]


def _is_connective(node: Node) -> bool:
    match node:
        case Apply(primitive="and" | "or") | Reduce(reduction="all") | Take() | Reshape() | Join():
            return True
    return isinstance(node, Reduce) and node.reduction == "any" and bool(np.diff(node.starts).all())


def _combine_violations(node: Operation, parts: tuple[Node, ...]) -> Node:
    if isinstance(node, Apply):
        return Apply(node.shape, node.span, parts, "add" if node.primitive == "and" else "min")
    if isinstance(node, Reduce):
        return Reduce(node.shape, node.span, parts, "sum" if node.reduction == "all" else "min", node.starts)
    return replace(node, arguments=parts)


def smooth_extrema(objective: Node) -> Node:
    """Return `objective` with each extremum of many items, on which it depends continuously, as a `SmoothExtremum`."""
    nodes, reached, smoothed = sort_topologically([objective]), {objective}, dict[Node, Node]()
    for node in reversed(nodes):
        if node in reached and _is_continuous(node) and not _has_many_items(node):
            reached.update(node.children)
    for node in filter(reached.__contains__, nodes):
        if isinstance(node, Reduce) and _has_many_items(node):
            smoothed[node] = SmoothExtremum(node.shape, node.span, node.arguments, node.reduction, node.starts)
        elif isinstance(node, Operation) and _is_continuous(node) and not smoothed.keys().isdisjoint(node.arguments):
            smoothed[node] = replace(node, arguments=tuple(smoothed.get(part, part) for part in node.arguments))
    return smoothed.get(objective, objective)


def _has_many_items(node: Node) -> bool:
    if not isinstance(node, Reduce) or node.reduction not in ("min", "max") or node.size > _MAX_SMOOTHED_EXTREMA:
        return False
    return bool((np.diff(node.starts) >= _MIN_SMOOTHED_ITEMS).all())


def _is_continuous(node: Node) -> bool:
    """Return True if `node` is continuous in its arguments, so that they may be approximated."""
    if isinstance(node, Apply):
        return node.primitive in PRIMITIVES and PRIMITIVES[node.primitive].smoothness != "discontinuous"
    is_sum = isinstance(node, Reduce) and node.reduction in ("sum", "min", "max")
    return is_sum or isinstance(node, Take | Reshape | Join | MatMul)


def expand_composites(roots: Sequence[Node]) -> list[Node]:
    """Return `roots` with `alldiff`, `logsumexp` and the primitives of stable logarithms in simpler operations."""
    roots = _rewrite_nodes(
        roots, lambda node: isinstance(node, Reduce) and node.reduction in ("alldiff", "logsumexp"), _expand_reduction
    )
    return _rewrite_nodes(
        roots, lambda node: isinstance(node, Apply) and node.primitive in _COMPOSITES, _expand_primitive
    )


def _expand_primitive(node: Node) -> Node:
    assert isinstance(node, Apply)
    return _COMPOSITES[node.primitive](*node.arguments)


def _build_shift(*sizes: Node) -> Node:
    largest = reduce(partial(build.apply, "max"), sizes)
    return Apply(largest.shape, largest.span, (largest,), "finite_or_zero")


_COMPOSITES: dict[str, Callable[..., Node]] = {
    "shift": _build_shift,
    "log_size": lambda weight, exponent: build.apply("add", build.apply("log", build.apply("abs", weight)), exponent),
    "log1mexp": lambda x: build.apply("log", build.apply("negate", build.apply("expm1", x))),
    "require_positive": lambda x: build.apply("where", build.apply(">", x, 0), 0.0, np.nan),
    "require_nonnegative": lambda x: build.apply("where", build.apply(">=", x, 0), 0.0, np.nan),
}


def _expand_reduction(node: Node) -> Node:
    assert isinstance(node, Reduce)
    items, counts = build.reshape(node.arguments[0], (node.arguments[0].size,)), np.diff(node.starts)
    if node.reduction == "alldiff":
        earlier_counts = concatenate_ranges(0, counts)
        second = compute_segment_ids(earlier_counts)
        first = second - 1 - concatenate_ranges(0, earlier_counts)
        pairs = build.apply("!=", build.take(items, first), build.take(items, second))
        return build.reduce("all", pairs, compute_offsets(counts * (counts - 1) // 2), node.shape)
    shift = _build_shift(build.reduce("max", items, node.starts, node.shape))
    terms = build.apply("exp", build.subtract(items, build.take(shift, compute_segment_ids(counts))))
    return build.apply("add", shift, build.apply("log", build.reduce("sum", terms, node.starts, node.shape)))


def _rewrite_nodes(
    roots: Sequence[Node], is_selected: Callable[[Node], bool], rewrite_node: Callable[[Node], Node]
) -> list[Node]:
    rewritten: dict[Node, Node] = {}
    for node in sort_topologically(roots):
        new = node
        if isinstance(node, Operation) and any(child in rewritten for child in node.arguments):
            new = rewritten[node] = replace(node, arguments=tuple(rewritten.get(part, part) for part in node.arguments))
        if is_selected(node):
            rewritten[node] = rewrite_node(new)
    return [rewritten.get(root, root) for root in roots]

"""Estimates of how large the polynomial expansion of a node would be, made before anything is expanded."""

from typing import NamedTuple

import numpy as np

from qdsl.lowering.analysis import is_integer_power
from qdsl.lowering.expression_term import count_graph_operations
from qdsl.lowering.polynomial import Expander
from qdsl.model.graph import Apply, Constant, Join, MatMul, Node, Read, Reduce, Reshape, Take, sort_topologically

_MAX_TERMS, _MAX_GROWTH = 2e6, 100
"""An expansion is avoided if it has more terms than the first, and is that many times as large as the graph."""
_MIN_EXTREMUM_ITEMS = 40
_MAX_LOG_TERMS = 200.0


class _Size(NamedTuple):
    """Averages over the elements of a node, with no like terms merged."""

    term_count: float
    variable_count: float


def is_better_unexpanded(node: Node, expander: Expander) -> bool:
    """Return True if `node` should be a graph term although an exact lowering may exist."""
    properties, keep_structure = expander.analysis(node), expander.builder.keep_structure
    is_relation = isinstance(node, Apply) and all(expander.analysis(side).degree <= 1 for side in node.arguments)
    if properties.degree <= 2 or is_relation or not (keep_structure or properties.needs_table):
        return False
    sizes: dict[Node, _Size] = {}
    for part in sort_topologically([node]):
        sizes[part] = _estimate_size(part, [sizes[child] for child in part.children])
    if keep_structure and isinstance(node, Reduce) and node.reduction in ("min", "max"):
        # Items in two variables become tables, and affine ones become rows: bound tightening is faster for both.
        (items,) = node.arguments
        is_wide = sizes[items].variable_count > 2 and not expander.analysis.is_affine(items)
        if is_wide and items.size >= _MIN_EXTREMUM_ITEMS * node.size:
            return True
    if _is_square(node):  # an objective keeps it unexpanded
        del sizes[node]
    term_count = max(part.size * size.term_count for part, size in sizes.items())
    return term_count > _MAX_TERMS and term_count > _MAX_GROWTH * count_graph_operations([node])


def _is_square(node: Node) -> bool:
    match node:
        case Apply(primitive="power", arguments=(_, Constant(value=exponent))):
            return bool((exponent == 2).all())
        case Apply(primitive="multiply", arguments=(left, right)) | MatMul(arguments=(left, right)):
            return left is right
    return False


def _estimate_size(node: Node, sizes: list[_Size]) -> _Size:
    term_counts, variable_count = [size.term_count for size in sizes], sum(size.variable_count for size in sizes)
    match node:
        case Constant():
            return _Size(0, 0)
        case Read():
            return _Size(1, 1)
        case Take() | Reshape() | Join():
            weights = [max(child.size, 1) for child in node.children]
            return _Size(*np.average(sizes, axis=0, weights=weights)) if len(sizes) > 1 else sizes[0]
        case Apply(primitive="add" | "negate") | Apply(primitive="divide", arguments=(_, Constant())):
            return _Size(sum(term_counts), variable_count)
        case Apply(primitive="multiply") | MatMul():
            length: float = node.arguments[0].shape[-1] if isinstance(node, MatMul) else 1
            for side in node.arguments:
                if isinstance(side, Constant) and isinstance(node, MatMul):
                    length *= int(np.count_nonzero(side.value)) / max(side.size, 1)
            return _Size(length * max(term_counts[0], 1) * max(term_counts[1], 1), length * variable_count)
        case Apply(primitive="power", arguments=(_, Constant(value=exponent))) if is_integer_power(exponent):
            return _Size(_raise_count(term_counts[0], float(exponent.max(initial=1))), variable_count)
        case Reduce(arguments=(items,)):
            length = items.size / max(node.size, 1)
            counts = {"sum": length * term_counts[0], "prod": _raise_count(term_counts[0], length)}
            return _Size(counts.get(node.reduction, 1), length * variable_count)
    return _Size(1, variable_count)


def _raise_count(count: float, exponent: float) -> float:
    return float(np.exp(min(exponent * np.log(max(count, 1)), _MAX_LOG_TERMS)))

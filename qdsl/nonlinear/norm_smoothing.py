"""Euclidean norms are not differentiable at zero: `sqrt(q)` is approximated by `sqrt(q + w^2)` for decreasing w."""

from collections.abc import Iterator

import numpy as np

from qdsl.autodiff import split_squares
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model import build
from qdsl.model.graph import FREE, Apply, Constant, Node, sort_topologically
from qdsl.nonlinear.program import Iterate
from qdsl.nonlinear.terms import get_smooth_nodes, replace_smooth_nodes

_WIDTHS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)
"""Relative to the largest real."""


def generate_smoothed_models(lowered: LoweredModel, iterate: Iterate) -> Iterator[tuple[float, LoweredModel]]:
    """Yield each width with `lowered` smoothed by it. Yield nothing unless a norm is near zero at `iterate`."""
    nodes = [summand.node for summand in lowered.nonlinear_terms]
    norms = [node for node in sort_topologically(nodes) if isinstance(node, Apply) and _is_norm(node)]
    size = np.abs(iterate.x).max()
    size = size if size > 1e-8 else 1.0
    if not any((iterate.evaluator.evaluate_node(norm) < _WIDTHS[0] * size).any() for norm in norms):
        return
    for width in _WIDTHS:
        roots: dict[Node, Node] = {
            n: build.apply("sqrt", build.apply("add", n.arguments[0], (width * size) ** 2)) for n in norms
        }
        yield width, replace_smooth_nodes(lowered, build.substitute(get_smooth_nodes(lowered), roots))


def _is_norm(node: Apply) -> bool:
    match node:
        case Apply(primitive="sqrt", arguments=(inner,)):
            return _is_sum_of_squares(inner)
        case Apply(primitive="power", arguments=(inner, Constant(value=power))) if (power == 0.5).all():
            return inner.shape == node.shape and _is_sum_of_squares(inner)
    return False


def _is_sum_of_squares(node: Node) -> bool:
    return bool(node.uses & FREE) and not split_squares([(node, 1.0)])[1]

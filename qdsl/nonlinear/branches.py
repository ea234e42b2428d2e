"""Breakpoints that are written as branches, such as `r * (0.9 - (r < 0))` or `a * r if r > 0 else b * r`.

If the two branches differ by a multiple of the comparison's margin, they meet at its zero and form a `max`.
"""

from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.lowering.analysis import ExpressionAnalysis
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, Node, sort_topologically
from qdsl.nonlinear.terms import find_variables

_ORDERINGS = {"<": -1, "<=": -1, ">": 1, ">=": 1}
_SAMPLE_COUNT = 4


def rewrite_branches(roots: Sequence[Node]) -> list[Node]:
    """Return `roots` with each such branch rewritten with `max`."""
    comparisons: dict[Node, set[Apply]] = {}
    """The comparisons that a node is made from, element by element."""
    rewritten: dict[Node, Node] = {}
    for node in sort_topologically(roots):
        if not isinstance(node, Apply) or node.uses != FREE:
            continue
        if node.primitive in _ORDERINGS:
            comparisons[node] = {node}
        elif current := {comparison for child in node.arguments for comparison in comparisons.get(child, ())}:
            if (
                len(current) == 1
                and node.primitive in ("where", "multiply")
                and (maximum := _to_maximum(node, *current))
            ):
                rewritten[node] = maximum
            else:
                comparisons[node] = current
    return build.substitute(roots, rewritten)


def _to_maximum(node: Apply, comparison: Apply) -> Node | None:
    true_branch, false_branch = (
        build.substitute([node], {comparison: build.make_constant(np.full(comparison.shape, t))})[0]
        for t in (True, False)
    )
    greater, lesser = comparison.arguments[:: _ORDERINGS[comparison.primitive]]
    margin = build.subtract(greater, lesser)
    if not all(ExpressionAnalysis.is_smooth(part) for part in sort_topologically([true_branch, false_branch, margin])):
        return None
    if (multiple := _find_multiple(true_branch, false_branch, build.broadcast(margin, node.shape))) is None:
        return None
    return build.apply("add", false_branch, build.apply("multiply", multiple, build.apply("max", margin, 0.0)))


def _find_multiple(true_branch: Node, false_branch: Node, margin: Node) -> Floats | None:
    """Return c with `true_branch - false_branch == c * margin` at random points, and so everywhere; else None."""
    rng, variables = (
        np.random.default_rng(0),
        sorted(find_variables([true_branch, false_branch, margin]), key=lambda v: v.name),
    )
    evaluators = [Evaluator({v.name: rng.random(v.shape) for v in variables}) for _ in range(_SAMPLE_COUNT)]
    first, second, margins = (
        np.array([current.evaluate_node(node) for current in evaluators], float)
        for node in (true_branch, false_branch, margin)
    )
    multiple = ((first - second) * margins).sum(axis=0) / np.maximum((margins**2).sum(axis=0), 1e-300)
    rounding = 1e-13 * (np.abs(first) + np.abs(second)).max(axis=0)
    return multiple if (np.abs(first - second - multiple * margins) <= rounding).all() else None

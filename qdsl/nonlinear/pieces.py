"""The continuous pieces of comparisons of free reals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, Node, sort_topologically
from qdsl.model.primitives import COMPARISONS


@dataclass(frozen=True, eq=False)
class Piece:
    """A comparison equals `replacement` wherever each element of `margin` is positive."""

    replacement: Node
    margin: Node


def find_discontinuities(roots: Sequence[Node]) -> list[Apply]:
    """Return the comparisons under `roots` that use a free real. Lowering refuses every other step function of one."""
    return [
        node
        for node in sort_topologically(roots)
        if isinstance(node, Apply) and node.uses & FREE and node.primitive in COMPARISONS
    ]


def find_piece(comparison: Apply, evaluator: Evaluator) -> Piece:
    """Return the piece of `comparison` that contains the point of `evaluator`."""
    value, difference = (
        evaluator.evaluate_node(comparison),
        build.subtract(comparison.arguments[0], comparison.arguments[1]),
    )
    if comparison.primitive in ("==", "!="):
        signs = np.where(value == (comparison.primitive == "=="), 0, np.sign(evaluator.evaluate_node(difference)))
    else:
        signs = np.where(value == (comparison.primitive[0] == ">"), 1, -1)
    is_finite = np.isfinite(evaluator.evaluate_node(difference))
    nonnegative = build.take(difference, np.flatnonzero(is_finite & (signs >= 0)))
    nonpositive = build.take(difference, np.flatnonzero(is_finite & (signs <= 0)))
    return Piece(build.make_constant(value), build.join([nonnegative, build.apply("negate", nonpositive)]))

"""Decomposition of a weighted sum of nodes into its additive terms."""

from collections.abc import Callable, Sequence

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.autodiff.plan import get_rule_type, is_affine_operation
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Constant, MatMul, Node, Operation, are_equivalent, sort_topologically

type Seeds = Sequence[tuple[Node, Array | float]]
"""Represents the sum of `sum(weights * node)`. An element of weight zero is excluded, and may be undefined."""
type Terms = list[tuple[Node, Floats]]
"""Seeds whose weights have the shapes of their nodes."""


@np.errstate(all="ignore")
def expand_additive_terms(seeds: Seeds, is_leaf: Callable[[Node], bool] | None = None) -> Terms:
    """Expand `seeds` through sums, constant factors and rearrangements, dropping constant terms.

    A node for which `is_leaf` returns True is not expanded.
    """
    weights_by_node: dict[Node, Floats] = {}

    def accumulate(node: Node, weights: Floats) -> None:
        if node.uses:
            weights_by_node[node] = np.asarray(weights_by_node[node] + weights) if node in weights_by_node else weights

    for node, weights in seeds:
        accumulate(node, np.broadcast_to(np.asarray(weights, float), node.shape))
    evaluator = Evaluator({})
    for node in reversed(sort_topologically(weights_by_node)):
        if node not in weights_by_node or not isinstance(node, Operation) or not is_affine_operation(node):
            continue
        if is_leaf is None or not is_leaf(node):
            slots = tuple(slot for slot, argument in enumerate(node.arguments) if argument.uses)
            rule, adjoint = get_rule_type(node)(node, slots, evaluator), weights_by_node.pop(node)
            for slot in slots:
                accumulate(node.arguments[slot], rule.vjp(slot, adjoint))
    return [(node, weights) for node, weights in weights_by_node.items() if weights.any()]


def split_squares(seeds: Seeds, is_leaf: Callable[[Node], bool] | None = None) -> tuple[Terms, Terms]:
    """Split `seeds` into terms `weights * node**2` with nonnegative weights, and the other terms `weights * node`.

    A node for which `is_leaf` returns True is not expanded.
    """
    squares, other_terms = [], []
    for node, weights in expand_additive_terms(seeds, is_leaf):
        if (base := _match_square(node)) is not None and (weights >= 0).all():
            squares.append((base, np.broadcast_to(weights, base.shape)))
        else:
            other_terms.append((node, weights))
    return squares, other_terms


def _match_square(node: Node) -> Node | None:
    """Return the base if `node` is a square."""
    match node:
        case Apply(primitive="power", arguments=(base, Constant() as exponent)) if (exponent.value == 2).all():
            return build.broadcast(base, node.shape)
        case Apply(primitive="multiply", arguments=(left, right)) if are_equivalent(left, right):
            return left
        case MatMul(arguments=(left, right)) if not node.shape and are_equivalent(left, right):
            return left
    return None

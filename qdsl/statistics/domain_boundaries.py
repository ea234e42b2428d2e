"""Domain boundaries of a model: a distribution's support, a parameter's domain, or the argument of a root."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE, Apply, Constant, Node, sort_topologically

_BOUNDARY_TOLERANCE = 1e-6


@dataclass(frozen=True, eq=False)
class DomainBoundary:
    """`node` is undefined where `margin`, which has its shape, is negative."""

    node: Apply
    margin: Node

    def find_near_indices(self, evaluator: Evaluator) -> Ints:
        """Return the flat indices of the elements whose margin is within tolerance of zero under `evaluator`."""
        margins = np.abs(evaluator.evaluate_node(self.margin))
        return np.flatnonzero(margins <= _BOUNDARY_TOLERANCE * np.maximum(evaluator.get_magnitude(self.margin), 1))


def find_domain_boundaries(roots: Iterable[Node]) -> list[DomainBoundary]:
    """Return the domain boundaries under `roots` that depend on free reals."""
    boundaries = []
    for node in sort_topologically(roots):
        match node:
            case Apply(primitive="require_nonnegative" | "require_positive" | "sqrt", arguments=(margin,)):
                boundaries.append(DomainBoundary(node, margin))
            case Apply(primitive="power", arguments=(margin, Constant(value=power))) if (power % 1).all():
                boundaries.append(DomainBoundary(node, build.broadcast(margin, node.shape)))
    return [boundary for boundary in boundaries if boundary.margin.uses & FREE]


def find_near_margins(roots: Iterable[Node], evaluator: Evaluator) -> list[Node]:
    """Return a vector of the near-zero margins for each domain boundary under `roots` that has any."""
    return [
        build.take(boundary.margin, indices)
        for boundary in find_domain_boundaries(roots)
        if len(indices := boundary.find_near_indices(evaluator))
    ]

"""Degree and smoothness analysis of the graph, before anything is expanded."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints, broadcast_indices
from qdsl.model.graph import (
    FREE,
    GRID,
    Apply,
    Constant,
    Cumulative,
    Join,
    Lookup,
    MatMul,
    Node,
    Read,
    Reduce,
    Reshape,
    Take,
)
from qdsl.model.primitives import COMPARISONS, PRIMITIVES

_REDUCTION_NATURE = {"logsumexp": "smooth", "min": "nonsmooth", "max": "nonsmooth"}
_AUXILIARY_OPERATIONS = {*COMPARISONS, "abs", "min", "max", "and", "or", "not", "all", "any", "alldiff", "where"}


@dataclass(frozen=True, slots=True)
class NodeProperties:
    degree: float
    """An upper bound; infinite unless the node is a polynomial."""
    grid_natures: frozenset[str]
    """The smoothness classes of the non-polynomial functions that are applied to gridded reals."""
    needs_table: bool
    """Whether it contains a function that only tabulation can lower exactly."""


class ExpressionAnalysis:
    def __init__(self, should_expand: Callable[[], bool] = lambda: False) -> None:
        """`should_expand` says whether a division by a constant gets auxiliary variables."""
        self._should_expand = should_expand
        self._cache: dict[Node, NodeProperties] = {}

    def __call__(self, node: Node) -> NodeProperties:
        if (properties := self._cache.get(node)) is None:
            parts = [self(child) for child in node.children]
            degree = _compute_degree(node, [part.degree for part in parts])
            natures = frozenset[str]().union(*(part.grid_natures for part in parts))
            if degree is None and _operands_use_grid(node):
                natures |= {_get_nature(node)}
            has_auxiliaries = _has_auxiliaries(node) or (get_divisors(node) is not None and self._should_expand())
            needs_table = any(part.needs_table for part in parts) or (degree is None and not has_auxiliaries)
            properties = self._cache[node] = NodeProperties(
                math.inf if degree is None else degree, natures, needs_table
            )
        return properties

    def is_polynomial(self, node: Node) -> bool:
        return self(node).degree < math.inf

    @staticmethod
    def is_arithmetic(node: Node) -> bool:
        """Return True if `node` is a polynomial of its children, whatever they are."""
        return _compute_degree(node, [1] * len(node.children)) is not None

    @staticmethod
    def is_smooth(node: Node) -> bool:
        """Return True if the operation of `node` itself is differentiable."""
        if isinstance(node, Apply) and node.primitive == "where":
            return not node.arguments[0].uses
        return _get_nature(node) not in ("nonsmooth", "discontinuous") or ExpressionAnalysis.is_arithmetic(node)

    def is_affine(self, node: Node) -> bool:
        return self(node).degree <= 1

    def needs_taylor(self, node: Node) -> bool:
        return bool(node.uses & FREE) or self(node).grid_natures == {"smooth"}

    def allows_taylor(self, node: Node) -> bool:
        """Return True if the Taylor strategy can take a function of gridded reals that no exact strategy can."""
        return (
            bool(node.uses & GRID)
            and "smooth" in self(node).grid_natures
            and "discontinuous" not in self(node).grid_natures
        )


def _compute_degree(node: Node, degrees: list[float]) -> float | None:
    """Return a bound on the degree of `node` from its children's `degrees`, or None if it is not a polynomial."""
    match node:
        case Constant():
            return 0
        case Read():
            return 1
        case Take() | Reshape() | Join() | Apply(primitive="add" | "negate") | Reduce(reduction="sum"):
            return max(degrees)
        case MatMul() | Apply(primitive="multiply") | Apply(primitive="divide", arguments=(_, Constant())):
            return sum(degrees)
        case Reduce(reduction="prod"):
            return degrees[0] * max(1, int(np.diff(node.starts).max(initial=1)))
        case Apply(primitive="power", arguments=(_, Constant(value=exponent))) if is_integer_power(exponent):
            return degrees[0] * max(1.0, float(exponent.max(initial=1)))
    return None


def is_integer_power(exponent: Array) -> bool:
    return bool(((exponent >= 0) & (exponent < 2**31) & (exponent == np.floor(exponent))).all())


def get_divisors(node: Node) -> Array | None:
    """Return the divisors of `node` if it is `//` or `%` by nonzero integers, or 1 for `floor` and `ceil`.

    Other divisors have no exact form: in float64, `0.3 // 0.1` is 2.
    """
    match node:
        case Apply(primitive="floor_divide" | "remainder", arguments=(_, Constant(value=divisors))):
            return divisors if (np.isfinite(divisors) & (divisors != 0) & (divisors % 1 == 0)).all() else None
        case Apply(primitive="floor" | "ceil"):
            return np.ones(())
    return None


def _has_auxiliaries(node: Node) -> bool:
    match node:
        case Apply(primitive=name) | Reduce(reduction=name):
            return name in _AUXILIARY_OPERATIONS
    return isinstance(node, Cumulative) or (isinstance(node, Lookup) and bool(node.arguments[0].uses))


def _operands_use_grid(node: Node) -> bool:
    match node:
        case Apply(primitive="where"):  # it only selects a branch
            return bool(node.arguments[0].uses & GRID)
        case Lookup():
            return any(index.uses & GRID for index in node.arguments[1:])
    return bool(node.uses & GRID)


def _get_nature(node: Node) -> str:
    match node:
        case Apply():
            return PRIMITIVES[node.primitive].smoothness
        case Reduce():
            return _REDUCTION_NATURE.get(node.reduction, "discontinuous")
    return "discontinuous" if isinstance(node, Lookup) else "smooth"


def map_to_child_indices(node: Node, child: Node, index: Ints) -> Ints:
    """Return the elements of `child` that broadcast to the elements `index` of the elementwise `node`."""
    return index if child.size == node.size else broadcast_indices(child.shape, node.shape).ravel()[index]

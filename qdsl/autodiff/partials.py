"""The partial derivatives of one primitive, evaluated over arrays."""

import json
from functools import cache, reduce
from pathlib import Path
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import Apply, Node
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.special_functions import multiply_weighted

type Orders = tuple[int, ...]
type Formula = float | str | tuple[Any, ...]
"""A number, an argument's name, or a primitive's name followed by its arguments' formulas."""

ARGUMENT_NAMES = ("x", "y", "z")
FORMULAS_PATH = Path(__file__).with_name("partials.json")
ONE: Floats = np.ones(())

_STENCIL_RADIUS = 4  # points on each side of a central difference
_RELATIVE_STEP = 0.015  # balances truncation error against rounding error, at about twelve digits


def format_formula_key(primitive: str, orders: Orders) -> str:
    return f"{primitive}:{','.join(map(str, orders))}"


def multiply_factors(a: Array, b: Array) -> Array:
    """Multiply chain-rule factors `a` and `b`, where zero times anything is zero.

    The result may have fewer axes than the broadcast shape.
    """
    a, b = (
        np.asarray(operand.flat[0]) if operand.ndim and operand.size and not any(operand.strides) else operand
        for operand in (a, b)
    )
    for factor, other in ((a, b), (b, a)):
        if not factor.ndim and factor == 1:
            return other
        if not factor.ndim and 0 < abs(factor) < np.inf:
            return np.asarray(factor * other)
    return np.asarray(multiply_weighted(a, b))


@cache
def _load_formulas() -> dict[str, Formula]:
    def to_tuples(formula: Any) -> Formula:
        return tuple(map(to_tuples, formula)) if isinstance(formula, list) else formula

    return {name: to_tuples(formula) for name, formula in json.loads(FORMULAS_PATH.read_text(encoding="utf-8")).items()}


@cache
def get_formula(primitive: str, orders: Orders) -> Formula:
    """Return the derivative of `primitive` of `orders`: precomputed if available, else derived by SymPy."""
    if (stored := _load_formulas().get(format_formula_key(primitive, orders))) is not None:
        return stored
    from qdsl.autodiff.symbolic import derive_formula

    return derive_formula(primitive, orders)


class Partials:
    """The derivatives of a primitive at one node, with common subexpressions and the node's own value cached."""

    def __init__(self, node: Apply, evaluator: Evaluator) -> None:
        self.node, self.evaluator = node, evaluator
        self.nodes: dict[Formula, Node] = dict(zip(ARGUMENT_NAMES, node.arguments, strict=False))
        self.nodes[node.primitive, *self.nodes] = node
        self.cache_by_formula: dict[Formula, Array] = {}

    def evaluate(self, *slots: int) -> Array | None:
        """Differentiate with respect to each argument in `slots` in turn; return None if the result is identically
        zero.
        """
        if self.node.primitive == "add":
            return ONE if len(slots) == 1 else None
        derivative = get_formula(self.node.primitive, tuple(map(slots.count, range(len(self.node.arguments)))))
        return None if derivative == 0 else self._evaluate_formula(derivative)

    def _evaluate_formula(self, formula: Formula) -> Array:
        if formula not in self.cache_by_formula:
            if formula in self.nodes:
                value = self.evaluator.evaluate_node(self.nodes[formula])
            elif isinstance(formula, tuple):
                value = _apply_primitive(formula[0], [self._evaluate_formula(argument) for argument in formula[1:]])
            else:
                value = np.array(formula)
            self.cache_by_formula[formula] = np.asarray(value, float)
        return self.cache_by_formula[formula]


def _apply_primitive(name: str, arguments: list[Array]) -> Array:
    if name == "weighted":
        return reduce(multiply_factors, arguments)
    primitive, _, orders = name.partition(":")
    return _compute_finite_difference(primitive, arguments, [int(order) for order in orders.split(",") if order])


def _compute_finite_difference(primitive: str, arguments: list[Array], orders: list[int]) -> Array:
    """Differentiate `primitive` in its shape parameters, `orders` times, by eighth-order central differences."""
    if not any(orders):
        return PRIMITIVES[primitive].compute(*arguments)
    slot = int(np.flatnonzero(orders)[0])
    shape, order, remaining_orders = arguments[slot], orders[slot], [0] * (slot + 1) + orders[slot + 1 :]
    # A tail changes on the scale of the shape near 0, and of its square root when that is large.
    step = _RELATIVE_STEP * order * shape / np.sqrt(1 + shape)
    offsets = np.arange(-_STENCIL_RADIUS, _STENCIL_RADIUS + 1)
    powers = np.vander(offsets, increasing=True).T
    weights = np.linalg.solve(powers, np.eye(len(offsets))[order]) * np.prod(np.arange(1, order + 1))
    values = [
        _compute_finite_difference(
            primitive, [*arguments[:slot], shape + offset * step, *arguments[slot + 1 :]], remaining_orders
        )
        for offset in offsets
    ]
    return (
        sum(weight * (value - values[_STENCIL_RADIUS]) for weight, value in zip(weights, values, strict=True))
        / step**order
    )

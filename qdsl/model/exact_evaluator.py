"""The objective and feasibility of a batch of points in rational arithmetic.

It is far slower than `Evaluator`, so it runs only where rounding error could change a status or a reported value.
An operation that is not rational, and a comparison of approximate numbers, are delegated to `Evaluator`.
"""

import contextlib
from collections.abc import Mapping

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, ROUNDING_TOLERANCE, Evaluator
from qdsl.model.exact_operations import compute_exactly, is_rational_operation
from qdsl.model.graph import (
    Apply,
    Constant,
    Cumulative,
    Join,
    Lookup,
    Node,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import PRIMITIVES
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.rationals import to_rationals


class ExactEvaluator:
    """Values of nodes as object arrays whose last axis runs over the points."""

    def __init__(self, values: Mapping[str, Array], point_count: int, tolerance: float = ROUNDING_TOLERANCE) -> None:
        """The first axis of each array in `values` runs over the points. `tolerance` is passed to `Evaluator`."""
        self._values, self._point_count, self._tolerance = values, point_count, tolerance
        self._cache: dict[Node, Array] = {}
        self._approximate_nodes: set[Node] = set()
        self._non_finite_nodes: set[Node] = set()
        self._float_evaluators: list[Evaluator] = []

    def evaluate(self, root: Node) -> Array:
        for node in sort_topologically([root]):
            if node not in self._cache:
                self._cache[node] = self._compute_node(node)
        return self._cache[root]

    def _compute_node(self, node: Node) -> Array:
        match node:
            case Constant(exact=None):
                return self._convert_floats(node, node.value[..., None])
            case Constant(exact=np.ndarray() as integers):
                return integers[..., None]
            case Read():
                return self._convert_floats(node, np.moveaxis(self._values[node.variable.name], 0, -1))
        is_approximate = not self._approximate_nodes.isdisjoint(node.children)
        is_non_finite = not self._non_finite_nodes.isdisjoint(node.children)
        needs_floats = (is_approximate and _is_discontinuous(node)) or (is_non_finite and not _accepts_infinity(node))
        if is_rational_operation(node) and node.size and not needs_floats:
            with contextlib.suppress(ArithmeticError):
                result = compute_exactly(node, [self._cache[child] for child in node.children])
                if is_approximate:
                    self._approximate_nodes.add(node)
                if is_non_finite and any(isinstance(value, float) for value in result.flat):
                    self._non_finite_nodes.add(node)
                return result
        if not self._float_evaluators:
            points = ({name: array[k] for name, array in self._values.items()} for k in range(self._point_count))
            self._float_evaluators = [Evaluator(point, self._tolerance) for point in points]
        return self._convert_floats(
            node, np.stack([each.evaluate_node(node) for each in self._float_evaluators], axis=-1)
        )

    def _convert_floats(self, node: Node, values: Array) -> Array:
        rationals, is_exact = to_rationals(values)
        if not is_exact:
            self._approximate_nodes.add(node)
        if not np.isfinite(values).all():
            self._non_finite_nodes.add(node)
        return rationals


def _is_discontinuous(node: Node) -> bool:
    if isinstance(node, Apply):
        return PRIMITIVES[node.primitive].smoothness == "discontinuous" and node.primitive != "where"
    if isinstance(node, Recurrence):
        return any(map(_is_discontinuous, sort_topologically([node.body.root])))
    if isinstance(node, Reduce):
        return node.reduction not in ("sum", "prod", "min", "max")
    return isinstance(node, Cumulative)


def _accepts_infinity(node: Node) -> bool:
    """Return True if the operation treats NaN and infinite Python floats as `Evaluator` does."""
    match node:
        case Take() | Reshape() | Join() | Lookup() | Reduce(reduction="sum"):
            return True
    return isinstance(node, Apply) and node.primitive in ("add", "negate", "where", "<=", ">=", "<", ">", "==")


def compute_statement_values(statement: ModelStatement, evaluator: ExactEvaluator) -> Array:
    """Return the value at each point of an objective or `prefer` `statement`, before its sign is applied."""
    total = np.zeros(1, object)
    for block in statement.blocks:
        if block.node.size:
            is_preference = statement.keyword == "prefer"
            terms = _compute_penalties(block, evaluator) if is_preference else evaluator.evaluate(block.node)
            total = total + terms.reshape(block.node.size, -1).sum(axis=0)
    return total


def _compute_penalties(block: ExpressionBlock, evaluator: ExactEvaluator) -> Array:
    assert isinstance(block.node, Apply)
    left, right = map(evaluator.evaluate, block.node.arguments)
    residuals = right - left if block.node.primitive == ">=" else left - right
    penalties = (residuals if block.node.primitive == "==" else np.maximum(residuals, 0)) ** 2
    return penalties if block.weight is None else penalties * to_rationals(np.asarray(block.weight))[0][..., None]


def evaluate_exactly(program: Program, values: Mapping[str, Array], point_count: int) -> tuple[Array, Bools]:
    """Return the minimised cost and the feasibility of each of the `point_count` points in `values`."""
    objectives, constraints = (
        ExactEvaluator(values, point_count, tolerance) for tolerance in (ROUNDING_TOLERANCE, FEASIBILITY_TOLERANCE)
    )
    costs, is_feasible = np.zeros(point_count, object), np.ones(point_count, bool)
    with np.errstate(all="ignore"):
        for statement in program.statements:
            if statement.sign:
                costs = costs + statement.sign * compute_statement_values(statement, objectives)
                continue
            for node in (block.node for block in statement.blocks if block.node.size):
                is_feasible &= (np.abs(constraints.evaluate(node)) > 0).reshape(node.size, -1).all(axis=0)
    return costs, is_feasible & np.array([not isinstance(cost, float) for cost in costs], bool)

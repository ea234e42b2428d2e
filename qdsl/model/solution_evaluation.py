"""The objective and feasibility of a point, from the model as written."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.data import label_index
from qdsl.model import build
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, Evaluator, to_numbers
from qdsl.model.exact_evaluator import ExactEvaluator, compute_statement_values
from qdsl.model.graph import Apply, Constant, Cumulative, Join, Node, Reduce, Reshape, Take, sort_topologically
from qdsl.model.primitives import COMPARISONS, compute_max_magnitude, to_truth_values
from qdsl.model.program import ExpressionBlock, ModelStatement, Program
from qdsl.model.rationals import MAX_EXACT_INTEGER, is_integer_valued
from qdsl.model.resource_usage import describe_overload
from qdsl.model.variables import Values, Variable
from qdsl.problem.resources import compute_overloads

_MAX_LISTED_VIOLATIONS = 1000
_MAX_CANCELLATION = 1e4
"""The ratio of an intermediate value to the objective above which float64 leaves fewer than 12 correct digits."""
_MAX_DENOMINATORS = 200
_MAX_EXACT_ELEMENTS = 50_000
"""A larger objective is re-evaluated exactly only if its intermediate values approach 2^53."""


@dataclass(frozen=True)
class Violation:
    label: str | None
    index: tuple[object, ...]
    """The values of the statement's loop names, then the element's index or labels in an array."""
    amount: float
    """The distance of a comparison from its bound; 1 where there is no such distance."""
    line: int
    detail: str | None = None
    """For `no_overlap` and `cumulative`: the tasks that overload the resource, and when."""


@dataclass(frozen=True)
class Evaluation:
    objective: float
    """In the model's own sense, penalties included."""
    cost: float
    """The objective as it is minimised."""
    terms: dict[str, float]
    violations: list[Violation]
    """The first thousand of each statement."""
    violation_count: int
    """The total number of violations."""
    objectives: tuple[float, ...] = ()
    """The objective of each priority, highest first. `objective` is the first."""
    costs: tuple[float, ...] = ()
    """The same as they are minimised."""

    @property
    def feasible(self) -> bool:
        return not self.violation_count


def evaluate_solution(program: Program, values: Values, evaluator: Evaluator | None = None) -> Evaluation:
    """Evaluate `program` at `values`. Pass an `evaluator` for the same values to reuse its cache."""
    objectives, constraints = evaluator or Evaluator(values), Evaluator(values, FEASIBILITY_TOLERANCE)
    violations = [
        violation
        for variable in program.variables
        for violation in find_permutation_violations(variable, values[variable.name])
    ]
    violation_count = len(violations)
    with np.errstate(all="ignore"):
        costs, terms = [], dict[str, float]()
        for priority in program.priorities or [0]:
            cost, level_terms = _evaluate_objective(program, priority, objectives)
            costs.append(cost)
            terms |= {label: terms[label] + total if label in terms else total for label, total in level_terms.items()}
        for statement in (statement for statement in program.statements if not statement.sign):
            listed: list[Violation] = []
            for block in statement.blocks:
                violated_indices = np.flatnonzero(~to_truth_values(constraints.evaluate_node(block.node)))
                if len(violated_indices):  # under a `not`, the tolerance tightens the constraint
                    violated_indices = violated_indices[
                        ~to_truth_values(objectives.evaluate_node(block.node)).ravel()[violated_indices]
                    ]
                violation_count += len(violated_indices)
                listed += _list_violations(
                    statement, block, violated_indices[: _MAX_LISTED_VIOLATIONS - len(listed)], constraints
                )
            violations += listed
    senses = [program.is_maximization, *map(program.is_maximized, program.priorities[1:])]
    levels = tuple(-cost + 0.0 if is_maximized else cost for cost, is_maximized in zip(costs, senses, strict=True))
    return Evaluation(levels[0], costs[0], terms, violations, violation_count, levels, tuple(costs))


def _evaluate_objective(program: Program, priority: int, evaluator: Evaluator) -> tuple[float, dict[str, float]]:
    """Return the minimised cost and the value of each label, in rational arithmetic if float64 may lose digits."""
    statements = [statement for statement in program.statements if statement.sign and statement.priority == priority]
    totals: list[Any] = [sum(_evaluate_block(each, block, evaluator) for block in each.blocks) for each in statements]
    cost = sum(statement.sign * total for statement, total in zip(statements, totals, strict=True))
    if not any(variable.is_free for variable in program.variables) and _has_cancellation(statements, evaluator, cost):
        exact = ExactEvaluator({name: np.asarray(array)[None] for name, array in evaluator.values.items()}, 1)
        exact_totals = [compute_statement_values(statement, exact)[0] for statement in statements]
        if not any(isinstance(total, float) for total in exact_totals):
            totals = exact_totals
            cost = sum(statement.sign * total for statement, total in zip(statements, totals, strict=True))
    terms: dict[str, Any] = {}
    for statement, total in zip(statements, totals, strict=True):
        if statement.label:
            terms[statement.label] = terms.get(statement.label, 0) + total
    return float(cost), {label: float(total) for label, total in terms.items()}


def _has_many_denominators(node: Node) -> bool:
    """Return True if `node` divides by so many variable values that their common denominator would be huge."""
    match node:
        case Apply(primitive="divide", arguments=(_, divisor)):
            return bool(divisor.uses) and divisor.size > _MAX_DENOMINATORS
        case Apply(primitive="power", arguments=(base, Constant(value=exponents))):
            return base.size > _MAX_DENOMINATORS and bool((exponents < 0).any())
    return False


def _has_cancellation(statements: list[ModelStatement], evaluator: Evaluator, cost: float) -> bool:
    """Return True if intermediate values are so much larger than `cost` that their rounding error shows in it."""
    arrays = evaluator.value_cache.values()
    element_count = sum(array.size for array in arrays)
    if not math.isfinite(cost) or not element_count or any(map(_has_many_denominators, evaluator.value_cache)):
        return False
    weights = (block.weight for each in statements for block in each.blocks if block.weight is not None)
    magnitude = max(filter(math.isfinite, map(compute_max_magnitude, arrays)), default=0)
    magnitude *= max([1, *(compute_max_magnitude(np.asarray(weight)) for weight in weights)])
    if element_count > _MAX_EXACT_ELEMENTS or all(map(is_integer_valued, arrays)):
        return magnitude > max(MAX_EXACT_INTEGER / _MAX_CANCELLATION, _MAX_CANCELLATION * abs(cost))
    # The base of a square is on the scale of the cost's square root.
    return magnitude > _MAX_CANCELLATION * min(abs(cost), math.sqrt(abs(cost)))


def find_permutation_violations(variable: Variable, values: Array) -> list[Violation]:
    """Return a violation for each row of a permutation `variable` whose `values` repeat, as a sampler's bits may."""
    if variable.kind != "permutation":
        return []
    counts = (np.diff(np.sort(values, axis=-1), axis=-1) == 0).sum(axis=-1)
    rows = map(tuple, np.argwhere(counts).tolist())
    return [
        Violation(variable.name, label_index(variable.axes[:-1], row), float(counts[row]), variable.span.line)
        for row in rows
    ]


def build_residual(comparison: Node) -> Node:
    """Return the residual of each element of a `==`, `<=` or `>=` `comparison`; its sign is arbitrary."""
    assert isinstance(comparison, Apply)
    left, right = comparison.arguments if comparison.primitive[0] != ">" else reversed(comparison.arguments)
    difference = build.subtract(left, right, comparison.span)
    return difference if comparison.primitive == "==" else build.apply("max", difference, 0, span=comparison.span)


def _evaluate_block(statement: ModelStatement, block: ExpressionBlock, evaluator: Evaluator) -> float:
    if statement.keyword != "prefer":
        return float(evaluator.evaluate_node(block.node).sum(dtype=float))
    residuals = evaluator.evaluate_node(build_residual(block.node)).astype(float)
    return float(np.sum(residuals**2 * (1 if block.weight is None else block.weight)))


def _list_violations(
    statement: ModelStatement, block: ExpressionBlock, violated_indices: Array, evaluator: Evaluator
) -> list[Violation]:
    if not len(violated_indices):
        return []
    amounts = _measure_violations(block.node, evaluator, {}).ravel()
    origins = ((flat_index, *statement.get_origin(flat_index)) for flat_index in violated_indices.tolist())
    has_resources = any(isinstance(node, Cumulative) for node in sort_topologically([block.node]))
    return [
        Violation(
            label,
            block.get_element_index(flat_index),
            float(amounts[flat_index]),
            span.line,
            describe_overload(block.node, flat_index, evaluator) if has_resources else None,
        )
        for flat_index, label, span in origins
    ]


def _measure_violations(node: Node, evaluator: Evaluator, cache: dict[Node, Floats]) -> Floats:
    """Return the violation of each element of the condition `node`."""
    if node in cache:
        return cache[node]
    distance: Array = np.ones(node.shape)
    match node:
        case Apply(primitive=name) if name in COMPARISONS and name != "!=":
            left, right = (to_numbers(evaluator.evaluate_node(side)) for side in node.arguments)
            distance = np.abs(left - right)
        case Apply(primitive="where", arguments=(condition, *branches)):
            amounts = (_measure_violations(branch, evaluator, cache) for branch in branches)
            distance = np.where(to_truth_values(evaluator.evaluate_node(condition)), *amounts)
        case Cumulative():
            distance = compute_overloads(*(to_numbers(evaluator.evaluate_node(part)) for part in node.arguments))
        case Apply(primitive="and" | "or") | Reduce(reduction="all" | "any") | Take() | Reshape() | Join():
            parts = [build.make_constant(_measure_violations(part, evaluator, cache)) for part in node.arguments]
            distance = _combine_violations(node, parts)
    cache[node] = np.where(to_truth_values(evaluator.evaluate_node(node)), 0, np.where(distance > 0, distance, 1.0))
    return cache[node]


def _combine_violations(node: Node, amounts: list[Constant]) -> Array:
    """Sum the violations `amounts` of a conjunction, or take their minimum for a disjunction."""
    if isinstance(node, Apply):
        stack = np.broadcast_arrays(*(part.value for part in amounts))
        return np.sum(stack, axis=0) if node.primitive == "and" else np.min(stack, axis=0)
    if isinstance(node, Reduce):
        total = node.reduction == "all" or not np.diff(node.starts).all()
        return build.get_constant_value(build.reduce("sum" if total else "min", amounts[0], node.starts, node.shape))
    return build.get_constant_value(build.substitute([node], dict(zip(node.children, amounts, strict=True)))[0])

"""Binds objectives, constraints and soft constraints, and rejects forms that are almost always modelling errors."""

import math
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import conform_to_axes
from qdsl.model.data_trace import describe_data
from qdsl.model.free_names import find_free_names
from qdsl.model.functions.calls import bind_likelihood
from qdsl.model.graph import Apply, Node, sort_topologically
from qdsl.model.loops import vectorize_clauses
from qdsl.model.operators import align_values, compare_values, select_elementwise
from qdsl.model.padding import build_loop_mask, build_mask, fill_padding, unify_padding
from qdsl.model.program import ExpressionBlock, ModelStatement
from qdsl.model.scope import Scope, pad_rank, require_constant, require_integer, require_numeric, require_scalar
from qdsl.model.values import PaddedValue, Value, format_shape, is_zero_one
from qdsl.syntax import ast

SIGNS = {"energy": 1, "minimize": 1, "penalty": 1, "prefer": 1, "maximize": -1, "loglik": -1, "constraint": 0}


def bind_model_statement(tree: ast.ModelStatement, scope: Scope) -> ModelStatement:
    _check_statement_syntax(tree)
    inner = vectorize_clauses(tree.clauses, scope) if tree.clauses else scope
    groups = inner.bind_by_shape(partial(_bind_blocks, tree)) if inner.iteration_count != 0 else ()
    blocks = tuple(block for _, group in groups for block in group)
    label = tree.label.name if tree.label else None
    return ModelStatement(
        tree.keyword, label, tree.span, blocks, SIGNS[tree.keyword], priority=_bind_priority(tree, scope)
    )


def _bind_priority(tree: ast.ModelStatement, scope: Scope) -> int:
    if not tree.priority:
        return 0
    span = tree.priority.span
    if tree.keyword == "constraint":
        hint = "a constraint always holds; to rank it below others, write `prefer ... priority N`"
        raise ModelError("`priority` does not apply to `constraint`", span, hint)
    if {name.name for name in find_free_names(tree.priority)} & {
        target.name for clause in tree.clauses if isinstance(clause, ast.For) for target in clause.targets
    }:
        raise ModelError("a priority cannot depend on a loop variable", span, "write a statement for each priority")
    value = require_scalar(scope.bind_numeric(tree.priority), span, "a priority")
    return int(require_integer(value, scope, span, "a priority").item())


def _check_statement_syntax(tree: ast.ModelStatement) -> None:
    body = tree.body
    if tree.distribution and tree.keyword != "loglik":
        raise ModelError("`~` belongs in a `loglik` statement", tree.distribution.span)
    if tree.weight and tree.keyword not in ("constraint", "prefer", "loglik"):
        hint = f"multiply instead: `{tree.keyword} {tree.weight.span.text} * (...)`"
        raise ModelError("`weight` applies only to `constraint`, `prefer` and `loglik`", tree.weight.span, hint)
    if tree.keyword == "penalty" and isinstance(body, ast.Comparison):
        hint = (
            "to penalize the squared violation, write `prefer a == b weight w`; "
            "to add w when it holds, `penalty w * (a == b)`"
        )
        raise ModelError("a bare comparison in a `penalty` could mean two opposite things", body.span, hint)
    if tree.keyword == "prefer" and not (isinstance(body, ast.Comparison) and {*body.operators} <= {"==", "<=", ">="}):
        hint = "to add w when any other condition fails, write `penalty w * (not (condition))`"
        raise ModelError("`prefer` needs a comparison with `==`, `<=` or `>=`", body.span, hint)


def _bind_blocks(tree: ast.ModelStatement, scope: Scope) -> list[ExpressionBlock]:
    if tree.distribution:
        values = [bind_likelihood(tree.body, tree.distribution, scope, tree.span)]
    elif tree.keyword == "prefer" and isinstance(tree.body, ast.Comparison):
        values = _bind_soft_comparisons(tree.body, scope)
    else:
        body = scope.bind_sequence(tree.body)
        values = [require_numeric(body if isinstance(body, Value) else body.items, tree.body.span)]
        if tree.keyword == "constraint" and not is_zero_one(values[0].source):
            hint = "compare it, as in `... == 1`"
            raise ModelError("a constraint needs a condition, but this is a number", tree.body.span, hint)
        if tree.keyword not in ("constraint", "loglik") and math.prod(values[0].shape) != 1:
            _check_no_broadcast_scalar(values[0].source, values[0].shape, tree)
        if isinstance(body, PaddedValue):
            values = [fill_padding(body, _get_neutral_value(tree), scope, tree.span)]
    if tree.keyword != "prefer":
        values = [_mask_iterations(value, _get_neutral_value(tree), scope, tree.span) for value in values]
    loops = scope.get_loop_values if scope.iteration_count is not None else None
    blocks = []
    for value in values:
        scope.check_array_size(value.shape, tree.span, True)
        node = scope.broadcast_over_iterations(value) if loops else value.node
        trace = partial(describe_data, tree.body, scope, value.axes) if tree.keyword == "constraint" else None
        weight = _bind_weight(tree, value, scope)
        if tree.keyword == "loglik" and weight is not None:  # a row of frequency 0 may be undefined
            node, weight = build.apply("multiply" if weight.all() else "weighted", weight, node, span=tree.span), None
        blocks.append(ExpressionBlock(node, weight, loops, trace, value.axes))
    return blocks


def _get_neutral_value(tree: ast.ModelStatement) -> float:
    return True if tree.keyword == "constraint" else 0


def _mask_iterations(value: Value, neutral_value: float, scope: Scope, span: Span) -> Value:
    """Return `value`, with `neutral_value` in the iterations that are padding of a variable-length loop."""
    if (mask := build_loop_mask(scope)) is None:
        return value
    return select_elementwise(mask, value, Value.from_array(neutral_value), scope, span)


def _bind_soft_comparisons(tree: ast.Comparison, scope: Scope) -> list[Value]:
    comparisons = []
    for operator, left, right in zip(tree.operators, tree.operands, tree.operands[1:], strict=False):
        operands, template = [scope.bind_sequence(left), scope.bind_sequence(right)], None
        sides = [operand for operand in operands if isinstance(operand, Value)]
        if len(sides) < len(operands):
            sides, template = unify_padding(operands, scope, tree.span)
        if any(side.labels is not None for side in sides):  # strings have no distance: the violation is 0 or 1
            operator, sides = (
                ">=",
                [compare_values(operator, sides[0], sides[1], scope, tree.span), Value.from_array(1)],
            )
        if template:
            mask = build_mask(template, scope, tree.span)
            sides = [select_elementwise(mask, side, Value.from_array(0), scope, tree.span) for side in sides]
        sides = [_mask_iterations(side, 0, scope, tree.span) for side in sides]
        nodes, is_batched, axes = align_values(sides, scope, tree.span)
        shape = (scope.iteration_count or 0,) * (scope.iteration_count is not None and not is_batched)
        shape += np.broadcast_shapes(*(node.shape for node in nodes))
        # Bypass constant folding, which would reduce the comparison to a boolean and lose its violation.
        comparisons.append(
            Value(
                Apply(shape, tree.span, tuple(build.broadcast(n, shape) for n in nodes), operator),
                scope.iteration_count is not None,
            ).with_axes(axes)
        )
    return comparisons


def _bind_weight(tree: ast.ModelStatement, value: Value, scope: Scope) -> Array | None:
    if not tree.weight:
        return None
    weight_value, span = scope.bind_numeric(tree.weight), tree.weight.span
    weight_value = conform_to_axes(weight_value, value.axes, scope, span)
    weights = require_constant(weight_value, span, "a weight")
    requirement = "positive" if tree.keyword == "constraint" else "non-negative"
    is_valid = np.isfinite(weights) & (weights > 0 if tree.keyword == "constraint" else weights >= 0)
    scope.check_elements(is_valid, weight_value, f"a weight must be {requirement} and finite, not {{}}", span)
    if tree.keyword == "loglik" and not (is_integer := weights == np.floor(weights)).all():
        scope.check_elements(is_integer, weight_value, "a frequency weight must be an integer, not {}", span)
    lengths = zip(reversed(weight_value.shape), reversed(value.shape), strict=False)
    if len(weight_value.shape) > len(value.shape) or any(
        weight_length not in (1, length) for weight_length, length in lengths
    ):
        raise ModelError(
            f"a weight of {format_shape(weight_value.shape)} cannot be broadcast to {format_shape(value.shape)}", span
        )
    return build.get_constant_value(pad_rank(weight_value, len(value.shape))).astype(float)


def _check_no_broadcast_scalar(root: Node, shape: tuple[int, ...], tree: ast.ModelStatement) -> None:
    """Reject `(y - b)^2 + b^2`, in which broadcasting would count the scalar term once per element of `y`."""

    def is_scalar(node: Node) -> bool:
        return math.prod(node.shape[-len(shape) :]) == 1

    top_level_nodes = {root}  # the sums at the top, and those under a sign or a constant factor
    for node in reversed(sort_topologically([root])):
        if not (node in top_level_nodes and isinstance(node, Apply)):
            continue
        if node.primitive == "add" and any(part.uses and is_scalar(part) for part in node.arguments):
            raise ModelError(
                f"a scalar term with variables is added to an array of {format_shape(shape)}, "
                f"so it would count {math.prod(shape):,} times",
                tree.body.span,
                "wrap the array in `sum(...)`, or give the scalar term a statement of its own",
            )
        has_constant_factor = any(is_scalar(part) and not part.uses for part in node.arguments)
        if node.primitive in ("add", "negate") or (has_constant_factor and node.primitive in ("multiply", "divide")):
            top_level_nodes.update(part for part in node.arguments if not is_scalar(part))

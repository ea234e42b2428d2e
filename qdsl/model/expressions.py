"""Binds each type of expression node to a value."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from qdsl.data import Table
from qdsl.errors import DataError, LimitError, ModelError, Span
from qdsl.model import build
from qdsl.model.functions.calls import bind_call
from qdsl.model.functions.registry import BUILTINS, CONSTANTS
from qdsl.model.graph import Constant
from qdsl.model.indexing import bind_column, bind_subscript
from qdsl.model.list_expressions import bind_with_lists
from qdsl.model.loops import bind_comprehension, bind_range_parameters, make_range_array
from qdsl.model.operators import (
    apply_elementwise,
    compare_values,
    merge_iteration_groups,
    multiply_matrices,
    select_elementwise,
    stack_values,
)
from qdsl.model.primitives import to_truth_values
from qdsl.model.scope import RaggedShapeError, Scope, TypeCheckError, require_array
from qdsl.model.sum_vectorization import vectorize_terms
from qdsl.model.values import BoundValue, TableRow, Value, evaluate_three_valued, is_boolean
from qdsl.syntax import ast

_OPERATOR_PRIMITIVES = {"*": "multiply", "/": "divide", "//": "floor_divide", "%": "remainder"}


def bind_expression(tree: ast.Expression, scope: Scope) -> BoundValue:
    try:
        bound_value = _bind_node(tree, scope)
    except RaggedShapeError as ragged_error:
        # `sum(x[:i])` is a scalar in every iteration, although the shape of its slice varies.
        if not isinstance(tree, ast.Call | ast.Arithmetic | ast.Index | ast.Comparison):
            raise
        bound_value = _bind_ragged_expression(tree, scope, ragged_error)
    except (DataError, LimitError) as error:
        error.diagnostics = tuple(
            replace(diagnostic, span=diagnostic.span or tree.span) for diagnostic in error.diagnostics
        )
        raise
    if isinstance(bound_value, Value) and bound_value.source.depth > scope.env.limits.nesting:
        scope.env.limits.check("nesting", bound_value.source.depth, "this expression is {} operations deep", tree.span)
    return bound_value


def _bind_node(tree: ast.Expression, scope: Scope) -> BoundValue:
    binder = _BINDERS[type(tree)]
    return bind_with_lists(tree, scope, binder) if scope.env.has_lists else binder(tree, scope)


def _bind_ragged_expression(tree: ast.Expression, scope: Scope, ragged_error: RaggedShapeError) -> Value:
    """Bind `tree` for each group of iterations in `ragged_error`, and merge the results if their shapes are equal."""
    parts: list[tuple[Scope, Value]] = []
    for part, bound_value in scope.bind_by_key(ragged_error.keys, partial(_bind_node, tree)):
        if not isinstance(bound_value, Value) or (parts and bound_value.shape != parts[0][1].shape):
            raise ragged_error
        parts.append((part, bound_value))
    return merge_iteration_groups(parts, scope, tree.span)


def _get_literal_value(tree: ast.Expression) -> float | None:
    """Return the value of `tree` if it is a numeric literal that int64 or float64 holds, possibly negated."""
    sign, tree = (-1, tree.operand) if isinstance(tree, ast.Unary) and tree.operator == "-" else (1, tree)
    if not isinstance(tree, ast.Number) or (isinstance(tree.value, int) and tree.value >= 2**62):
        return None
    return sign * tree.value


def _bind_name(tree: ast.Name, scope: Scope) -> BoundValue:
    bound_value = scope.resolve_name(tree.name)
    if isinstance(bound_value, TableRow) and bound_value.column is not None:
        return bound_value.read_cell(bound_value.column, tree.span)
    if bound_value is not None:
        return bound_value
    if tree.name in CONSTANTS:
        return Value.from_array(CONSTANTS[tree.name], tree.span)
    if tree.name in BUILTINS:
        hint = f"call it, as in `{BUILTINS[tree.name].usage}`, or declare a `{tree.name}` of your own before this line"
        raise ModelError(f"`{tree.name}` is a built-in function, not a value", tree.span, hint)
    raise ModelError(f"`{tree.name}` is not declared", tree.span)


def _bind_unary(tree: ast.Unary, scope: Scope) -> Value:
    operand = scope.bind_numeric(tree.operand)
    primitive = {"-": "negate", "+": "add", "not": "not"}[tree.operator]
    return apply_elementwise(primitive, [operand], scope, tree.span)


def _bind_arithmetic(tree: ast.Arithmetic, scope: Scope) -> Value:
    result = scope.bind_numeric(tree.operands[0])
    if tree.operators[0] in "+-":
        terms, date_count = [result], int(result.is_date)
        for operator, operand in zip(tree.operators, tree.operands[1:], strict=True):
            term = scope.bind_numeric(operand)
            date_count += term.is_date * (1 if operator == "+" else -1)
            terms.append(term if operator == "+" else apply_elementwise("negate", [term], scope, operand.span))
        return _add_terms(terms, scope, tree.span).as_date(date_count == 1)
    for operator, operand in zip(tree.operators, tree.operands[1:], strict=True):
        span, right = replace(tree.span, end=operand.span.end), scope.bind_numeric(operand)
        if operator == "@":
            result = multiply_matrices(result, right, scope, span)
        else:
            if operator == "%":
                _check_exact_dividend(result, scope, span)
            result = apply_elementwise(_OPERATOR_PRIMITIVES[operator], [result, right], scope, span)
    return result


def _add_terms(terms: list[Value], scope: Scope, span: Span) -> Value:
    if any(term.axes for term in terms) and any(axis is None for term in terms for axis in term.padded_axes):
        # An axis without labels pairs by position with the sum to its left, before later terms reorder that.
        return reduce(lambda total, term: apply_elementwise("add", [total, term], scope, span), terms)
    return apply_elementwise("add", vectorize_terms(terms, span), scope, span)


def _check_exact_dividend(dividend: Value, scope: Scope, span: Span) -> None:
    is_rounded = isinstance(dividend.source, Constant) and dividend.source.exact is None
    if is_rounded and (numbers := build.get_constant_value(dividend.node)).dtype.kind == "f":
        hint = "take the remainder of each factor first"
        is_inexact = np.isfinite(numbers) & (np.abs(numbers) > 2**53)
        scope.check_elements(~is_inexact, dividend, "{} exceeds 2^53, so it is not exact enough for `%`", span, hint)


def _bind_power(tree: ast.Power, scope: Scope) -> Value:
    return apply_elementwise(
        "power", [scope.bind_numeric(tree.base), scope.bind_numeric(tree.exponent)], scope, tree.span
    )


def _bind_comparison(tree: ast.Comparison, scope: Scope) -> Value:
    """Bind a comparison chain as the conjunction of its comparisons, binding each operand once."""
    left, comparisons = scope.bind_array(tree.operands[0]), []
    for index, operator in enumerate(tree.operators, 1):
        right = scope.bind_array(tree.operands[index])
        comparison = compare_values(operator, left, right, scope, tree.span)
        if (
            index < len(tree.operators)
            and not comparison.shape
            and not comparison.source.uses
            and not build.get_constant_value(comparison.node).all()
        ):
            bind_remaining = partial(
                _bind_comparison, ast.Comparison(tree.span, tree.operands[index:], tree.operators[index:])
            )
            comparisons.append(
                _bind_branches(
                    ~build.get_constant_value(comparison.node),
                    lambda _: Value.from_array(False),
                    bind_remaining,
                    scope,
                    tree,
                )
            )
            break
        comparisons.append(comparison)
        left = right
    return apply_elementwise("and", comparisons, scope, tree.span) if len(comparisons) > 1 else comparisons[0]


def _bind_logic(tree: ast.Logic, scope: Scope) -> Value:
    """Bind `and` or `or`, short-circuiting in the iterations where constants determine the result."""
    short_circuit_value = tree.operator == "or"
    values: list[Value] = []
    for index, operand in enumerate(tree.operands):
        value = scope.bind_numeric(operand)
        remaining_operands = tree.operands[index + 1 :]
        if remaining_operands and not value.shape:
            is_short_circuited = evaluate_three_valued(value.node) == short_circuit_value
            if not is_short_circuited.any():
                values += [value] * bool(value.source.uses)
                continue
            bind_remaining = partial(_bind_logic, ast.Logic(tree.span, tree.operator, remaining_operands))
            if value.source.uses:
                values += [
                    value,
                    Value.from_array(short_circuit_value)
                    if is_short_circuited.all()
                    else _bind_masked(~is_short_circuited, bind_remaining, scope, tree),
                ]
                break
            value = _bind_branches(
                is_short_circuited, lambda _: Value.from_array(short_circuit_value), bind_remaining, scope, tree
            )
            return apply_elementwise(tree.operator, [*values, value], scope, tree.span) if values else value
        values.append(value)
    if len(values) > 1:
        return apply_elementwise(tree.operator, values, scope, tree.span)
    return (
        values[0]
        if is_boolean(values[0].source)
        else apply_elementwise("!=", [values[0], Value.from_array(0)], scope, tree.span)
    )


def _bind_conditional(tree: ast.Conditional, scope: Scope) -> BoundValue:
    condition = scope.bind_numeric(tree.condition)
    if condition.shape:
        return select_elementwise(
            condition, scope.bind_array(tree.then), scope.bind_array(tree.otherwise), scope, tree.span
        )
    if condition.source.uses:  # constants may still exclude a branch, as in `k < n - 1 and x[k] == 1`
        state = evaluate_three_valued(condition.node)
        if state.size and (state.min() == 1 or state.max() == 0):
            return scope.bind_array(tree.then if state.all() else tree.otherwise)
        then = _bind_masked(state > 0, lambda part: part.bind_array(tree.then), scope, tree)
        otherwise = _bind_masked(state < 1, lambda part: part.bind_array(tree.otherwise), scope, tree)
        return select_elementwise(condition, then, otherwise, scope, tree.span)
    condition_mask = to_truth_values(build.get_constant_value(condition.node))
    if not condition_mask.ndim:
        return scope.bind_expression(tree.then if condition_mask else tree.otherwise)
    return _bind_branches(
        condition_mask,
        lambda part: part.bind_array(tree.then),
        lambda part: part.bind_array(tree.otherwise),
        scope,
        tree,
    )


def _bind_branches(
    condition_mask: np.ndarray,
    then: Callable[[Scope], Value],
    otherwise: Callable[[Scope], Value],
    scope: Scope,
    tree: ast.Expression,
) -> Value:
    """Bind `then` in the iterations where `condition_mask` is True, and `otherwise` in the others."""
    if condition_mask.all() or not condition_mask.any():
        return then(scope) if condition_mask.all() else otherwise(scope)
    parts = []
    for iterations, bind in ((np.flatnonzero(condition_mask), then), (np.flatnonzero(~condition_mask), otherwise)):
        part = scope.select_iterations(iterations)
        with part.propagate_ragged_errors(scope):
            parts.append((part, bind(part)))
    return merge_iteration_groups(parts, scope, tree.span)


def _bind_masked(mask: np.ndarray, bind: Callable[[Scope], Value], scope: Scope, tree: ast.Expression) -> Value:
    """Call `bind` only for the iterations in `mask`, and fill the others with zeros."""
    if mask.all():
        return bind(scope)
    part = scope.select_iterations(np.flatnonzero(mask))
    with part.propagate_ragged_errors(scope):
        value = bind(part)
    zeros = value.with_node(build.make_constant(np.zeros(value.shape, bool)), False)
    return merge_iteration_groups(
        [(part, value), (scope.select_iterations(np.flatnonzero(~mask)), zeros)], scope, tree.span
    )


def _bind_range(tree: ast.Range, scope: Scope) -> Value:
    bounds = [(scope.bind_array(bound), bound.span) for bound in (tree.first, tree.last)]
    return make_range_array(*bind_range_parameters(bounds, True, scope), scope, tree.span).as_date(bounds[0][0].is_date)


def _bind_list(tree: ast.List, scope: Scope) -> Value:
    numbers = [_get_literal_value(item) for item in tree.items]
    if numbers and None not in numbers:
        return Value.from_array(np.array(numbers), tree.span)
    return stack_values([scope.bind_array(item) for item in tree.items], scope, tree.span)


def _bind_attribute(tree: ast.Attribute, scope: Scope) -> Value:
    target, name = scope.bind_expression(tree.target), tree.name.name
    is_transpose = name == "T" and isinstance(target, Table) and target.key_axis is not None and "T" not in target.names
    if isinstance(target, Table | TableRow) and not is_transpose:
        return bind_column(target, name, tree)
    value = require_array(target, tree.target.span)
    if name != "T":
        text = tree.target.span.text
        function = "len" if name in ("shape", "size", "length") else name
        hint = (
            f"write `{function}({text})`"
            if function in BUILTINS
            else "only a table has columns; `.T` transposes an array"
        )
        raise TypeCheckError(f"`{text}` has no `.{name}`", tree.name.span, hint)
    axes = [*range(value.is_batched), *reversed(range(value.is_batched, value.is_batched + len(value.shape)))]
    return value.with_node(build.rearrange(lambda array: array.transpose(axes), value.node)).with_axes(value.axes[::-1])


_BINDERS: dict[type, Callable[..., BoundValue]] = {
    ast.Number: lambda tree, scope: Value(build.make_constant(tree.value, tree.span)),
    ast.String: lambda tree, scope: Value.from_array(tree.value, tree.span),
    ast.Name: _bind_name,
    ast.Unary: _bind_unary,
    ast.Arithmetic: _bind_arithmetic,
    ast.Power: _bind_power,
    ast.Comparison: _bind_comparison,
    ast.Logic: _bind_logic,
    ast.Conditional: _bind_conditional,
    ast.Range: _bind_range,
    ast.List: _bind_list,
    ast.Comprehension: bind_comprehension,
    ast.Index: bind_subscript,
    ast.Attribute: _bind_attribute,
    ast.Call: bind_call,
}

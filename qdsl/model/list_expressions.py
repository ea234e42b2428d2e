"""Binds expressions whose operands may be variable-length arrays.

The operands are bound first. If some are padded, the ordinary binder runs on their items, and the length is restored.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, find_unique_rows
from qdsl.model import build
from qdsl.model.free_names import find_free_names
from qdsl.model.functions.aggregates import reduce_padded
from qdsl.model.functions.registry import ELEMENTWISE_FUNCTIONS, REDUCTIONS
from qdsl.model.graph import Constant
from qdsl.model.indexing import is_literal
from qdsl.model.list_indexing import bind_padded_indices, bind_padded_target
from qdsl.model.list_lengths import depends_on_lengths
from qdsl.model.operators import apply_elementwise, compare_values
from qdsl.model.padding import build_mask, make_padded_range, unify_padding
from qdsl.model.recurrences import bind_defined_elements
from qdsl.model.scope import RaggedShapeError, Scope, VariableLengthError, pad_rank, require_array, require_sequence
from qdsl.model.values import BoundValue, PaddedValue, PartialArray, Value
from qdsl.syntax import ast

type Binder = Callable[[ast.Expression, Scope], BoundValue]

_MIN_DEDUPLICATED_ITERATIONS = 64


def bind_with_lists(tree: ast.Expression, scope: Scope, bind: Binder) -> BoundValue:
    """Bind `tree`, calling the ordinary binder `bind` once its operands have fixed shapes."""
    match tree:
        case ast.Unary():
            return _bind_elementwise(tree, [tree.operand], lambda p: replace(tree, operand=p[0]), scope, bind)
        case ast.Power():
            return _bind_elementwise(tree, [tree.base, tree.exponent], lambda p: ast.Power(tree.span, *p), scope, bind)
        case ast.Arithmetic() if "@" in tree.operators:
            return _bind_products(tree, scope, bind)
        case ast.Comparison(operators=("in" | "not in",)):
            return _bind_membership(tree, scope, bind)
        case ast.Arithmetic() | ast.Comparison(operands=(_, _)):
            return _bind_elementwise(tree, tree.operands, lambda p: replace(tree, operands=p), scope, bind)
        case ast.Comparison() | ast.Logic() | ast.Conditional():
            return _bind_short_circuiting(tree, scope, bind)
        case ast.Range():
            return _bind_range(tree, [tree.first, tree.last], lambda p: ast.Range(tree.span, *p), scope, bind)
        case ast.Index():
            return _bind_subscript(tree, scope, bind)
        case ast.Call(function=ast.Name(name=name)) if tree.arguments and scope.resolve_name(name) is None:
            return _bind_builtin(name, tree, scope, bind)
    return bind(tree, scope)


type _Rebuild = Callable[[tuple[ast.Expression, ...]], ast.Expression]
"""Returns an expression with its operands replaced."""


def _bind_operands(
    operands: Sequence[ast.Expression], values: Sequence[BoundValue], rebuild: _Rebuild, scope: Scope, bind: Binder
) -> BoundValue:
    inner = scope.make_child()
    pairs = zip(operands, values, strict=True)
    return bind(rebuild(tuple(t if is_literal(t) else inner.name_value(value, t.span) for t, value in pairs)), inner)


def _bind_elementwise(
    tree: ast.Expression, operands: Sequence[ast.Expression], rebuild: _Rebuild, scope: Scope, bind: Binder
) -> BoundValue:
    values = list(map(scope.bind_sequence, operands))
    if not any(isinstance(value, PaddedValue) for value in values):
        return _bind_operands(operands, values, rebuild, scope, bind)
    items, template = unify_padding(values, scope, tree.span)
    return replace(template, items=require_array(_bind_operands(operands, items, rebuild, scope, bind), tree.span))


def _bind_short_circuiting(
    tree: ast.Comparison | ast.Logic | ast.Conditional, scope: Scope, bind: Binder
) -> BoundValue:
    """Bind the operands lazily, unless one turns out to be padded."""
    operands = (tree.then, tree.condition, tree.otherwise) if isinstance(tree, ast.Conditional) else tree.operands
    try:
        return bind(tree, scope)
    except VariableLengthError as error:
        if not any(error.diagnostics[0].span is operand.span for operand in operands):
            raise
        if isinstance(tree, ast.Comparison) and {"in", "not in"} & {*tree.operators}:
            raise
    if isinstance(tree, ast.Conditional):
        return _bind_elementwise(tree, operands, lambda parts: ast.Conditional(tree.span, *parts), scope, bind)
    return _bind_elementwise(tree, operands, lambda parts: replace(tree, operands=parts), scope, bind)


def _bind_products(tree: ast.Arithmetic, scope: Scope, bind: Binder) -> BoundValue:
    result = scope.bind_sequence(tree.operands[0])
    for operator, operand in zip(tree.operators, tree.operands[1:], strict=True):
        inner, right = scope.make_child(), scope.bind_sequence(operand)
        span = replace(tree.span, end=operand.span.end)
        names = inner.name_value(result, tree.operands[0].span), inner.name_value(right, operand.span)
        is_dot = operator == "@" and all(
            isinstance(side, PaddedValue) and len(side.items.shape) == 1 for side in (result, right)
        )
        step = ast.Arithmetic(span, names, ("*" if is_dot else operator,))
        result = require_sequence(bind(step, inner) if step.operators == ("@",) else inner.bind_expression(step), span)
        if is_dot and isinstance(result, PaddedValue):
            result = reduce_padded("sum", result, None, scope, span)
    return result


def _bind_membership(tree: ast.Comparison, scope: Scope, bind: Binder) -> BoundValue:
    item, options = map(scope.bind_sequence, tree.operands)
    query = item.items if isinstance(item, PaddedValue) else item
    if isinstance(options, PaddedValue) and len(options.items.shape) == 1:
        equal = compare_values("==", query.with_axis().with_axis(), options.items.with_axis(-2), scope, tree.span)
        mask = pad_rank(build_mask(options, scope, tree.span), len(equal.shape))
        is_batched = equal.is_batched or options.is_batched
        node = build.reduce_axis("any", build.apply("where", mask, equal.node, False), -1, tree.span)
        result = Value(build.reshape(node, node.shape[:-1]), is_batched)
        result = result if tree.operators == ("in",) else apply_elementwise("not", [result], scope, tree.span)
    else:
        bound = _bind_operands(tree.operands, [query, options], lambda p: replace(tree, operands=p), scope, bind)
        result = require_array(bound, tree.span)
    return replace(item, items=result) if isinstance(item, PaddedValue) else result


def _bind_range(
    tree: ast.Expression, operands: Sequence[ast.Expression], rebuild: _Rebuild, scope: Scope, bind: Binder
) -> BoundValue:
    values = list(map(scope.bind_array, operands))
    if not any(depends_on_lengths(value.source) for value in values):
        return _bind_operands(operands, values, rebuild, scope, bind)
    bounds = [(value, operand.span) for value, operand in zip(values, operands, strict=True)]
    return make_padded_range(bounds, isinstance(tree, ast.Range), scope, tree.span)


def _bind_builtin(name: str, tree: ast.Call, scope: Scope, bind: Binder) -> BoundValue:
    def rebuild(arguments: tuple[ast.Expression, ...]) -> ast.Call:
        return replace(tree, arguments=arguments)

    first, is_single = tree.arguments[0], len(tree.arguments) == 1
    if isinstance(first, ast.Comprehension) and first.generator:
        return bind(tree, scope)
    if name in ELEMENTWISE_FUNCTIONS or (name in REDUCTIONS and not is_single):
        return _bind_elementwise(tree, tree.arguments, rebuild, scope, bind)
    if name == "cumsum" and is_single:  # padding comes last, so it changes no prefix
        value = scope.bind_sequence(first)
        if isinstance(value, PaddedValue) and _is_along_list(tree, value, scope):
            return replace(
                value, items=require_array(_bind_operands([first], [value.items], rebuild, scope, bind), tree.span)
            )
        return _bind_operands([first], [value], rebuild, scope, bind)
    if name == "range" and len(tree.arguments) <= 3 and not tree.keywords:
        return _bind_range(tree, tree.arguments, rebuild, scope, bind)
    if name == "len" and is_single and not tree.keywords:
        value = _bind_distinct_iterations(first, scope)  # type: ignore[assignment]
        if isinstance(value, PaddedValue) and len(value.items.shape) == -value.axis:
            return value.length
        if isinstance(value, PaddedValue | PartialArray):
            value = value.items if isinstance(value, PaddedValue) else Value.from_array(value.order)
        return _bind_operands([first], [value], rebuild, scope, bind)
    return bind(tree, scope)


def _is_along_list(call: ast.Call, value: PaddedValue, scope: Scope) -> bool:
    """Return True if `call` works along the variable-length axis of `value`."""
    rank = len(value.items.shape)
    if not call.keywords:
        return rank == 1
    axis = scope.bind_array(call.keywords[0][1]).node
    return isinstance(axis, Constant) and bool(np.isin(axis.value, [value.axis, value.axis + rank]).all())


def _bind_subscript(tree: ast.Index, scope: Scope, bind: Binder) -> BoundValue:
    target, inner = _bind_distinct_iterations(tree.target, scope), scope.make_child()
    has_padded_index = has_variable_slice = False

    def bind_part[Part: ast.Expression | None](part: Part) -> Part | ast.Name:
        return part if part is None or is_literal(part) else inner.name_value(scope.bind_expression(part), part.span)

    indices: list[ast.Expression] = []
    for index in tree.indices:
        if isinstance(index, ast.Slice):
            bounds = bind_part(index.start), bind_part(index.stop)
            values = [inner.names[bound.name] for bound in bounds if isinstance(bound, ast.Name)]
            has_variable_slice |= not indices and any(
                isinstance(value, Value) and depends_on_lengths(value.source) for value in values
            )
            indices.append(ast.Slice(index.span, *bounds, index.step))
        else:
            indices.append(part := bind_part(index))
            has_padded_index |= isinstance(part, ast.Name) and isinstance(inner.names[part.name], PaddedValue)
    tree = ast.Index(tree.span, inner.name_value(target, tree.target.span), tuple(indices))
    if has_variable_slice and isinstance(target, Value) and target.shape:
        target = PaddedValue(target, Value.from_array(target.shape[0]), -len(target.shape))
    if isinstance(target, PartialArray):
        return bind_defined_elements(target, tree, inner)
    if has_padded_index:
        return bind_padded_indices(target, tree, inner)
    return bind_padded_target(target, tree, inner) if isinstance(target, PaddedValue) else bind(tree, inner)


def _bind_distinct_iterations(tree: ast.Expression, scope: Scope) -> BoundValue:
    """Bind `tree` once per distinct value of its names, so that `path(k)[t]` builds one path per k, not per (k, t)."""
    if isinstance(tree, ast.Name) or (scope.iteration_count or 0) < _MIN_DEDUPLICATED_ITERATIONS:
        return scope.bind_expression(tree)
    local_values = (scope.find_local(name.name) for name in find_free_names(tree))
    keys = [_get_iteration_keys(value) for value in local_values if getattr(value, "is_batched", False)]
    columns = [key for key in keys if key is not None]
    if not keys or len(columns) < len(keys):
        return scope.bind_expression(tree)
    representatives, inverse = find_unique_rows(np.column_stack(columns))
    part = scope.select_iterations(representatives)
    part.hides_loop_bounds = True
    try:
        value = part.bind_expression(tree)
    except RaggedShapeError as ragged_error:
        ragged_error.keys = ragged_error.keys[inverse]
        raise
    return value.select_iterations(inverse) if hasattr(value, "select_iterations") else value


def _get_iteration_keys(value: BoundValue | None) -> Array | None:
    """Return small integers that are equal only for iterations in which `value` is the same, if that is cheap."""
    if isinstance(value, PaddedValue):
        return value.items.rows
    if not isinstance(value, Value):
        return None
    is_integer = isinstance(value.source, Constant) and not value.shape and value.source.value.dtype.kind == "i"
    return build.get_constant_value(value.node) if is_integer else value.rows

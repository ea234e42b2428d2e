"""Binds calls of user-defined functions, built-in functions and distribution methods."""

import math
from collections.abc import Sequence

import numpy as np

from qdsl._utils.text import format_count, suggest_name
from qdsl.data import Axes, Axis
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.alignment import align_broadcast_axes, align_slots
from qdsl.model.distributions import DISTRIBUTIONS
from qdsl.model.functions.call_context import CallContext
from qdsl.model.functions.registry import BUILTINS
from qdsl.model.operators import broadcast_shapes
from qdsl.model.scope import Scope, pad_rank
from qdsl.model.values import BoundValue, UserFunction, Value, format_shape
from qdsl.syntax import ast

_TERMS_PER_CALL = 1000
"""The cost of inlining one call, in terms. Calls nest, so a short program can expand to billions of them."""


def bind_call(call: ast.Call, scope: Scope) -> BoundValue:
    match call.function:
        case ast.Attribute(target=ast.Name(name=name), name=method) if name in DISTRIBUTIONS:
            methods = DISTRIBUTIONS[name].methods
            if method.name not in methods:
                raise ModelError(f"`{name}` has no `{method.name}`", method.span, f"it has {', '.join(methods)}")
            arguments = _match_arguments(call, f"{name}.{method.name}", ("y", *DISTRIBUTIONS[name].parameters))
            return _bind_log_probability(name, method.name, arguments, scope, call.span)
        case ast.Name(name=name):
            callee = scope.resolve_name(name)
            if isinstance(callee, UserFunction):
                return _inline_user_function(callee, call, scope)
            if callee is None and name in BUILTINS:
                return _bind_builtin(name, call, scope)
            hint = f"index it with `{name}[...]`, or multiply with `{name} * (...)`"
            hint = f"this program's `{name}` shadows the built-in function: rename it" if name in BUILTINS else hint
            raise ModelError(f"`{name}` is not a function", call.function.span, _make_call_hint(call, hint))
        case ast.Attribute(target=target, name=method) if method.name in BUILTINS:
            hint = f"write `{method.name}({target.span.text})`"
            raise ModelError(f"`{method.name}` is a function, and takes the array as its argument", method.span, hint)
        case ast.Attribute(target=target, name=ast.Name(name="logpdf" | "logcdf" | "logsf")):
            raise _make_unknown_distribution_error(target.span)
    raise ModelError(
        "this is not a function", call.function.span, _make_call_hint(call, "to multiply, write `*` before the bracket")
    )


def _make_call_hint(call: ast.Call, default_hint: str) -> str:
    gap = call.span.text[call.function.span.end - call.span.start :].partition("(")[0]
    return "if the line with the bracket is a new statement, give it its keyword" if "\n" in gap else default_hint


def _make_unknown_distribution_error(name: Span) -> ModelError:
    hint = suggest_name(name.text, DISTRIBUTIONS, f"the distributions are {', '.join(DISTRIBUTIONS)}")
    return ModelError(f"`{name.text}` is not a distribution", name, hint)


def bind_likelihood(observed: ast.Expression, distribution: ast.Expression, scope: Scope, span: Span) -> Value:
    """Return the log density of `observed ~ distribution`."""
    if not (isinstance(distribution, ast.Call) and isinstance(distribution.function, ast.Name)):
        raise ModelError("`~` needs a distribution on its right", distribution.span, "for example `y ~ normal(mu, sd)`")
    name = distribution.function.name
    if name not in DISTRIBUTIONS:
        raise _make_unknown_distribution_error(distribution.function.span)
    arguments = _match_arguments(distribution, name, DISTRIBUTIONS[name].parameters)
    return _bind_log_probability(name, "logpdf", [observed, *arguments], scope, span)


def _match_arguments(call: ast.Call, name: str, parameters: Sequence[str]) -> list[ast.Expression]:
    """Return the positional and keyword arguments of `call` in the order of `parameters`."""
    usage, count = f"the signature is `{name}({', '.join(parameters)})`", len(call.arguments) + len(call.keywords)
    if count != len(parameters):
        raise ModelError(f"`{name}` takes {format_count(len(parameters), 'argument')}, not {count}", call.span, usage)
    by_parameter = dict(zip(parameters, call.arguments, strict=False))
    for key, tree in call.keywords:
        if key.name in by_parameter or key.name not in parameters:
            problem = f"gets `{key.name}` twice" if key.name in by_parameter else f"has no argument `{key.name}`"
            raise ModelError(f"`{name}` {problem}", key.span, usage)
        by_parameter[key.name] = tree
    return [by_parameter[parameter] for parameter in parameters]


def _inline_user_function(function: UserFunction, call: ast.Call, scope: Scope) -> BoundValue:
    env = scope.env
    env.call_count += 1
    env.limits.check(
        "terms", env.call_count * _TERMS_PER_CALL, "these nested calls are as much work as {} terms", call.span
    )
    arguments = map(scope.bind_expression, _match_arguments(call, function.name, function.parameters))
    names = dict(zip(function.parameters, arguments, strict=True))
    return Scope(env, scope.iteration_count, names, scope, function=function).bind_expression(function.body)


def _bind_builtin(name: str, call: ast.Call, scope: Scope) -> BoundValue:
    builtin, count = BUILTINS[name], len(call.arguments)
    if call.keywords and not builtin.accepts_keywords:
        key = call.keywords[0][0]
        raise ModelError(f"`{name}` takes no keyword arguments", key.span, f"the signature is `{builtin.usage}`")
    if not builtin.min_arguments <= count <= builtin.max_arguments:
        expected = format_count(
            builtin.min_arguments if count < builtin.min_arguments else int(builtin.max_arguments), "argument"
        )
        qualifier = (
            ""
            if builtin.min_arguments == builtin.max_arguments
            else "at least "
            if count < builtin.min_arguments
            else "at most "
        )
        raise ModelError(
            f"`{name}` takes {qualifier}{expected}, not {count}", call.span, f"the signature is `{builtin.usage}`"
        )
    return builtin.bind(CallContext(name, call, scope))


def _bind_log_probability(name: str, method: str, arguments: list[ast.Expression], scope: Scope, span: Span) -> Value:
    distribution = DISTRIBUTIONS[name]
    parameter_values, ranks = [scope.bind_numeric(tree) for tree in arguments[1:]], distribution.event_ranks
    has_categories = ranks == (0, 1) and parameter_values[0].shape
    categories = parameter_values[0].get_axis(len(parameter_values[0].shape) - 1) if has_categories else None
    values = [_bind_observed(arguments[0], categories, scope), *parameter_values]
    for index, (value, rank) in enumerate(zip(values, ranks, strict=True)):
        if rank == 1 and not value.shape and index:
            values[index] = value.with_axis()  # one mean for all coordinates
        elif len(value.shape) < rank:
            expected = "a list" if rank == 1 else "a matrix"
            raise ModelError(f"`{name}` needs {expected} here, not {format_shape(value.shape)}", arguments[index].span)
    axes = _align_arguments(values, ranks, scope, span)
    shape = broadcast_shapes([v.shape[: len(v.shape) - rank] for v, rank in zip(values, ranks, strict=True)], span)
    is_batched = any(value.is_batched for value in values)
    scope.check_array_size((*shape, math.prod(values[0].shape[len(values[0].shape) - ranks[0] :])), span, is_batched)
    observed, *parameters = (pad_rank(value, len(shape) + rank) for value, rank in zip(values, ranks, strict=True))
    return Value(distribution.build(method, observed, parameters, span), is_batched).with_axes(axes)


def _bind_observed(tree: ast.Expression, categories: Axis | None, scope: Scope) -> Value:
    """Bind the data of a distribution. Text becomes its index among the labelled `categories`."""
    if categories is None or (value := scope.bind_array(tree)).labels is None or value.source.uses:
        return scope.bind_numeric(tree)
    assert value.labels is not None
    codes = build.get_constant_value(value.node).astype(np.int64)
    indices, counts = categories.find_labels(value.labels.tolist())
    if len(missing := np.intersect1d(np.flatnonzero(counts != 1), codes)):
        text = str(value.labels[missing[0]])
        raise ModelError(
            f"there is no category {categories.format_label(text)}", tree.span, categories.suggest_label(text)
        )
    return Value(build.make_constant(indices[codes].astype(float), tree.span), value.is_batched).with_axes(value.axes)


def _align_arguments(values: list[Value], event_ranks: Sequence[int], scope: Scope, span: Span) -> Axes:
    """Align in place the event axes of `values`, and their broadcast leading axes. Return the latter's labels."""
    if not any(value.axes for value in values):
        return ()
    leading_ranks = [len(value.shape) - rank for value, rank in zip(values, event_ranks, strict=True)]
    event_slots = [(k, axis) for k, rank in enumerate(leading_ranks) for axis in range(rank, len(values[k].shape))]
    align_slots(values, [(k, axis) for k, axis in event_slots if values[k].shape[axis] != 1], scope, span)
    return align_broadcast_axes(values, leading_ranks, scope, span)

"""Binds `no_overlap` and `cumulative`. The first is the second with demands and a capacity of 1."""

import math

import numpy as np

from qdsl.errors import ModelError
from qdsl.model import build
from qdsl.model.alignment import align_trailing_axes
from qdsl.model.functions.call_context import CallContext
from qdsl.model.graph import FREE, Constant
from qdsl.model.operators import select_elementwise
from qdsl.model.scope import pad_rank, require_scalar
from qdsl.model.values import Value, format_shape, is_zero_one
from qdsl.syntax import ast

_PARAMETERS = ("begin", "duration", "demand", "capacity")
_TASK_PARAMETERS = ("begin", "duration", "demand", "present")


def bind_resource_constraint(context: CallContext) -> Value:
    scope, trees = context.scope, _match_arguments(context)
    values = {name: Value.from_array(1) for name in ("demand", "capacity")}
    values |= {name: scope.bind_numeric(tree) for name, tree in trees.items()}
    for name, tree in trees.items():
        if values[name].source.uses & FREE:
            hint = "use an `integer`, or put the real on a grid, as in `in [0, 10] bits 8`"
            raise ModelError(f"`{name}` of `{context.name}` cannot depend on a real with no grid", tree.span, hint)
    shape = values["begin"].shape
    if not shape:
        raise ModelError(f"`begin` of `{context.name}` must be an array, not a scalar", trees["begin"].span)
    if "capacity" in trees:
        require_scalar(values["capacity"], trees["capacity"].span, "`capacity`")
    for name in (name for name in ("duration", "demand", "present") if name in trees):
        lengths = zip(reversed(values[name].shape), reversed(shape), strict=False)
        if len(values[name].shape) > len(shape) or any(length not in (1, expected) for length, expected in lengths):
            message = f"`{name}` has {format_shape(values[name].shape)}, but `begin` has {format_shape(shape)}"
            hint = "state one constraint for each resource, as in `... for r in range(len(capacity))`"
            raise ModelError(message, trees[name].span, hint if len(values[name].shape) > len(shape) else None)
    if "present" in trees and not is_zero_one(values["present"].source):
        hint = "compare it, as in `present=machine == k`"
        raise ModelError("`present` needs conditions or binaries, but this is a number", trees["present"].span, hint)
    for name, tree in trees.items():
        _check_constant(name, values[name], tree, context)
    aligned, _ = align_trailing_axes([values[name] for name in _TASK_PARAMETERS if name in values], scope, context.span)
    values |= zip(_TASK_PARAMETERS, aligned, strict=False)
    if "present" in trees:  # an absent interval is an empty one
        values["duration"] = select_elementwise(
            values["present"], values["duration"], Value.from_array(0), scope, context.span
        )
    is_batched = any(value.is_batched for value in values.values())
    scope.check_array_size(shape, context.span, is_batched)
    outer = (scope.iteration_count or 0,) * is_batched
    columns = (
        build.reshape(build.broadcast(pad_rank(values[name], len(shape)), outer + shape), (*outer, math.prod(shape)))
        for name in _PARAMETERS[:3]
    )
    capacity = build.broadcast(values["capacity"].node, outer)
    return Value(build.cumulative((*columns, capacity), context.span), is_batched)


def _match_arguments(context: CallContext) -> dict[str, ast.Expression]:
    names = _PARAMETERS if context.name == "cumulative" else _PARAMETERS[:2]
    trees = dict(zip(names, context.call.arguments, strict=False))
    usage = f"the signature is `{context.name}({', '.join(names)})`, with an optional `present=`"
    for key, tree in context.call.keywords:
        if key.name in trees or key.name not in (*names, "present"):
            problem = f"gets `{key.name}` twice" if key.name in trees else f"has no argument `{key.name}`"
            raise ModelError(f"`{context.name}` {problem}", key.span, usage)
        trees[key.name] = tree
    if missing := [name for name in names if name not in trees]:
        raise ModelError(f"`{context.name}` needs the argument `{missing[0]}`", context.span, usage)
    return trees


def _check_constant(name: str, value: Value, tree: ast.Expression, context: CallContext) -> None:
    if isinstance(node := value.node, Constant):
        is_valid = np.isfinite(node.value) & ((node.value >= 0) | (name == "begin"))
        requirement = "finite" if name == "begin" else "non-negative and finite"
        context.scope.check_elements(is_valid, value, f"`{name}` must be {requirement}, not {{}}", tree.span)

"""Checks of an output that cannot be bound until there is a solution, for the errors that no solution avoids."""

from collections.abc import Iterator, Set
from dataclasses import fields, replace

import numpy as np

from qdsl.data import ColumnError
from qdsl.errors import LimitError, QdslError
from qdsl.model import build
from qdsl.model.free_names import find_free_names
from qdsl.model.scope import Environment, NonConstantError, Scope, ShapeMismatchError, TypeCheckError
from qdsl.model.values import BoundValue, Value, is_boolean
from qdsl.syntax import ast


def check_deferred_output(body: ast.Expression, env: Environment, deferred_names: Set[str]) -> None:
    """Raise the first error among the subexpressions of `body` that can be bound now."""
    _check_subexpression(body, env, frozenset(deferred_names))


def _check_subexpression(tree: ast.Expression, env: Environment, unavailable_names: frozenset[str]) -> None:
    if not isinstance(tree, ast.Slice) and unavailable_names.isdisjoint(name.name for name in find_free_names(tree)):
        try:
            Scope(env).bind_expression(tree)
        except NonConstantError, LimitError, ShapeMismatchError:
            pass
        else:
            return
    if isinstance(tree, ast.Comprehension):
        loops = (clause for clause in tree.clauses if isinstance(clause, ast.For))
        unavailable_names |= {target.name for loop in loops for target in loop.targets}
    for child in _iterate_unguarded_operands(tree):
        _check_subexpression(child, env, unavailable_names)


def _iterate_unguarded_operands(tree: ast.Expression) -> Iterator[ast.Expression]:
    """Yield the operands of `tree` that are evaluated whatever the values of the others."""
    match tree:
        case ast.Conditional():
            yield tree.condition
        case ast.Logic():
            yield tree.operands[0]
        case ast.Comparison():
            yield from tree.operands[:2]
        case ast.Comprehension(clauses=(ast.For(items=items), *_)):
            yield items
        case ast.Call():
            yield from (*tree.arguments, *(value for _, value in tree.keywords))
        case ast.Attribute():
            yield tree.target
        case _:
            for field in fields(tree):
                value = getattr(tree, field.name)
                children = value if isinstance(value, tuple) else (value,)
                yield from (child for child in children if isinstance(child, ast.Expression))


def bind_with_placeholders(body: ast.Expression, env: Environment) -> BoundValue | None:
    """Bind `body` with constants for the variables, and raise only type errors. Return None after any other error."""

    def substitute_placeholder(value: BoundValue) -> BoundValue:
        if not isinstance(value, Value) or not value.source.uses:
            return value
        constant = np.full(value.node.shape, True if is_boolean(value.source) else int(value.labels is None))
        return value.with_node(build.make_constant(constant)).with_axes(value.axes)

    try:
        return Scope(replace(env, substitute_solution=substitute_placeholder, warnings=[])).bind_expression(body)
    except TypeCheckError, ColumnError:
        raise
    except QdslError:
        return None

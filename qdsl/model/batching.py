"""Vectorization of generated programs: statements that share a template are bound once, as one loop.

A template is a statement without its numeric literals, scalar names and `+`/`-` signs. Those are its slots. In a
batch, each slot that varies between the statements becomes a loop variable with one iteration per statement.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from qdsl.errors import QdslError, Span
from qdsl.model import build
from qdsl.model.graph import Constant, Node, Read
from qdsl.model.program import ModelStatement
from qdsl.model.scope import Environment, Scope
from qdsl.model.statements import bind_model_statement
from qdsl.model.values import BoundValue, Value
from qdsl.syntax import ast

MIN_BATCH_SIZE = 32
"""Fewer statements are bound one by one, so that hand-written ones keep their own rows in `explain`."""
_MAX_SLOT_LITERAL = 2**31
"""A larger integer stays in the template: a slot may convert integers to floats."""
_TOTAL_FUNCTIONS = frozenset({"sum", "abs", "min", "max", "any", "all", "alldiff", "range", "len"})
"""Functions that are defined for all finite arguments."""

type Slot = float | Node


class _UnsupportedSyntaxError(Exception):
    """The statement has a construct that templates do not cover."""


class Template:
    """The `key` that is equal for statements that can share a batch, and this statement's `slots` in source order."""

    def __init__(self, statement: ast.ModelStatement, env: Environment) -> None:
        self.statement = statement
        self.slots: list[Slot] = []
        self._declared = env.declared
        # Objectives are reported by label, so only constraints with different labels can share a batch.
        label = statement.label.name if statement.label and statement.keyword != "constraint" else None
        self._key_parts: list[object] = [statement.keyword, label]
        self._visit(statement.body, frozenset())
        self._visit(statement.weight, frozenset())
        self.key = tuple(self._key_parts)

    def _visit(self, tree: object, loop_names: frozenset[str]) -> None:
        add_key = self._key_parts.append
        children: Sequence[object] = ()
        if (literal := _get_slot_literal(tree)) is not None:
            add_key(ast.Number)
            self.slots.append(literal)
            return
        add_key(type(tree))
        match tree:
            case ast.Name():
                node = None if tree.name in loop_names else _get_scalar_node(self._declared.get(tree.name))
                add_key(tree.name if node is None else (node.uses, isinstance(node, Read) and node.variable.kind))
                self.slots.append(0 if node is None else node)
            case ast.Index():
                add_key(len(tree.indices))
                children = (tree.target, *tree.indices)
            case ast.Arithmetic() if tree.operators[0] in "+-":
                add_key(len(tree.operators))
                self.slots += [1 if operator == "+" else -1 for operator in tree.operators]
                children = tree.operands
            case ast.Arithmetic() if _has_constant_divisors(tree):
                add_key(tree.operators)
                children = tree.operands
            case ast.Comparison():
                add_key(tree.operators)
                children = tree.operands
            case ast.Logic():
                add_key((tree.operator, len(tree.operands)))
                children = tree.operands
            case ast.Unary():
                add_key(tree.operator)
                children = (tree.operand,)
            case ast.Power(exponent=ast.Number(value=int(exponent))):
                add_key(exponent)
                children = (tree.base,)
            case ast.Call(function=ast.Name(name=name), keywords=()) if name in _TOTAL_FUNCTIONS:
                add_key((name, len(tree.arguments)))
                children = tree.arguments
            case ast.List():
                add_key(len(tree.items))
                children = tree.items
            case ast.Slice():
                children = (tree.start, tree.stop, tree.step)
            case ast.Range():
                children = (tree.first, tree.last)
            case ast.Comprehension():
                loops = [clause for clause in tree.clauses if isinstance(clause, ast.For)]
                loop_names |= {target.name for loop in loops for target in loop.targets}
                add_key((tree.generator, len(tree.clauses)))
                children = (tree.body, *tree.clauses)
            case ast.For():
                add_key(tuple(target.name for target in tree.targets))
                children = (tree.items,)
            case ast.If():
                children = (tree.condition,)
            case ast.Number() | ast.String():
                add_key((type(tree.value), tree.value))
            case None:
                pass
            case _:
                raise _UnsupportedSyntaxError
        for child in children:
            self._visit(child, loop_names)


def extract_template(statement: ast.ModelStatement, env: Environment) -> Template | None:
    """Return the template of `statement` under the declarations in `env`, or None if it cannot be batched."""
    if statement.clauses or statement.distribution or statement.priority or statement.keyword == "loglik":
        return None
    try:
        return Template(statement, env)
    except _UnsupportedSyntaxError:
        return None


def bind_batch(templates: Sequence[Template], env: Environment) -> ModelStatement | None:
    """Bind `templates`, whose keys are equal, as one statement with one element each.

    Return None if they must be bound one by one: they are too few, one is an array, or one has an error.
    """
    if len(templates) < MIN_BATCH_SIZE:
        return None
    first = templates[0].statement
    substitution = _SlotSubstitution(zip(*(template.slots for template in templates), strict=True))
    statement = replace(first, body=substitution.apply(first.body), weight=substitution.apply(first.weight))
    try:
        bound = bind_model_statement(statement, Scope(env, len(templates), substitution.loop_variables))
    except QdslError, RecursionError:
        return None
    if len(bound.blocks) != 1 and statement.keyword != "prefer":
        return None
    if any(block.node.shape != (len(templates),) for block in bound.blocks):
        return None
    return replace(bound, batch=tuple(template.statement for template in templates))


class _SlotSubstitution:
    """Replaces the slots that vary in a batch by loop variables. It visits slots in the order of `Template`."""

    def __init__(self, columns: Iterator[tuple[Slot, ...]]) -> None:
        self._columns = columns
        self.loop_variables: dict[str, BoundValue] = {}

    def apply[Tree](self, tree: Tree) -> Tree:
        return self._substitute(tree)  # type: ignore[return-value]

    def _substitute(self, tree: object) -> object:
        if isinstance(tree, ast.Expression) and (isinstance(tree, ast.Name) or _get_slot_literal(tree) is not None):
            return self._consume_slot(tree.span) or tree
        match tree:
            case tuple():
                return tuple(map(self._substitute, tree))
            case ast.Arithmetic() if tree.operators[0] in "+-":
                signs = [self._consume_slot(operand.span) for operand in tree.operands[1:]]
                first, *terms = self.apply(tree.operands)
                operators = list(tree.operators)
                for index, sign in enumerate(signs):
                    if sign:
                        operators[index], terms[index] = "+", ast.Arithmetic(sign.span, (sign, terms[index]), ("*",))
                return ast.Arithmetic(tree.span, (first, *terms), tuple(operators))
        field_names = _CHILD_FIELDS.get(type(tree), ())
        children = {name: self._substitute(getattr(tree, name)) for name in field_names}
        return replace(tree, **children) if children else tree  # type: ignore[type-var]

    def _consume_slot(self, span: Span) -> ast.Name | None:
        """Return a loop variable for the next slot, or None if all statements have the same value in it."""
        column = next(self._columns)
        if column.count(column[0]) == len(column):
            return None
        if isinstance(column[0], Node):
            indices = {node: index for index, node in enumerate(dict.fromkeys(column))}
            nodes = [node for node in indices if isinstance(node, Node)]
            source = build.take(build.join(nodes, span), np.array([indices[node] for node in column]), span)
        else:
            source = build.make_constant(np.array(column), span)
        name = f"#{len(self.loop_variables)}"
        self.loop_variables[name] = Value(source, True)
        return ast.Name(span, name)


_CHILD_FIELDS: dict[type, tuple[str, ...]] = {
    ast.Index: ("target", "indices"),
    ast.Arithmetic: ("operands",),
    ast.Comparison: ("operands",),
    ast.Logic: ("operands",),
    ast.Unary: ("operand",),
    ast.Power: ("base",),
    ast.Call: ("arguments",),
    ast.List: ("items",),
    ast.Slice: ("start", "stop", "step"),
    ast.Range: ("first", "last"),
    ast.Comprehension: ("body", "clauses"),
    ast.For: ("items",),
    ast.If: ("condition",),
}


def _get_slot_literal(tree: object) -> float | None:
    """Return the value of `tree` if it is a numeric literal, possibly negated, that can be a slot."""
    sign = 1
    if type(tree) is ast.Unary and tree.operator == "-":
        sign, tree = -1, tree.operand
    if type(tree) is ast.Number and (tree.value < _MAX_SLOT_LITERAL or type(tree.value) is float):
        return sign * tree.value
    return None


def _get_scalar_node(declaration: tuple[int, object] | None) -> Node | None:
    """Return the node of a declared name if it is a numeric scalar that can be a slot."""
    value = declaration and declaration[1]
    if not isinstance(value, Value) or value.source.shape or value.labels is not None or value.is_date:
        return None
    node = value.source
    is_large_integer = (
        isinstance(node, Constant) and node.value.dtype.kind == "i" and abs(node.value) >= _MAX_SLOT_LITERAL
    )
    return None if is_large_integer else node


def _has_constant_divisors(product: ast.Arithmetic) -> bool:
    pairs = zip(product.operators, product.operands[1:], strict=True)
    return all(operator in "*@" or isinstance(operand, ast.Number) for operator, operand in pairs)

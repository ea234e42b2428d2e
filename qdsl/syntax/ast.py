"""The abstract syntax tree: immutable nodes, each with its source span."""

from dataclasses import dataclass
from typing import dataclass_transform

from qdsl.errors import Span


@dataclass_transform(eq_default=False, frozen_default=True)
def _define_node[Node](cls: type[Node]) -> type[Node]:
    """Make `cls` a frozen dataclass that compares by identity: generating `__eq__` and `__hash__` slows startup."""
    return dataclass(frozen=True, slots=True, eq=False)(cls)


@_define_node
class Expression:
    span: Span


@_define_node
class Number(Expression):
    value: int | float


@_define_node
class String(Expression):
    value: str


@_define_node
class Name(Expression):
    name: str


@_define_node
class Unary(Expression):
    operator: str  # - + not
    operand: Expression


@_define_node
class Arithmetic(Expression):
    """A left-associative chain of `+ -`, or of `* / // % @`. It is flat, so that a long sum is not a deep tree."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@_define_node
class Power(Expression):
    base: Expression
    exponent: Expression


@_define_node
class Comparison(Expression):
    """A chain of `== != < <= > >=`, `in` and `not in`."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]


@_define_node
class Logic(Expression):
    operator: str  # and or
    operands: tuple[Expression, ...]


@_define_node
class Conditional(Expression):
    then: Expression
    condition: Expression
    otherwise: Expression


@_define_node
class Range(Expression):
    """`first..last`, both included."""

    first: Expression
    last: Expression


@_define_node
class List(Expression):
    items: tuple[Expression, ...]


@_define_node
class For:
    span: Span
    targets: tuple[Name, ...]
    items: Expression


@_define_node
class If:
    span: Span
    condition: Expression


type Clause = For | If


@_define_node
class Comprehension(Expression):
    """`[body for ...]`, or without the brackets a generator, which is only ever a call's first argument."""

    body: Expression
    clauses: tuple[Clause, ...]
    generator: bool


@_define_node
class Slice(Expression):
    start: Expression | None
    stop: Expression | None
    step: Expression | None


@_define_node
class Index(Expression):
    target: Expression
    indices: tuple[Expression, ...]


@_define_node
class Attribute(Expression):
    target: Expression
    name: Name


@_define_node
class Call(Expression):
    function: Expression
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[Name, Expression], ...]


@_define_node
class Statement:
    span: Span


@_define_node
class Param(Statement):
    name: Name
    default: Expression | None


@_define_node
class Let(Statement):
    name: Name
    parameters: tuple[Name, ...] | None  # None for a named expression
    body: Expression
    indices: tuple[For, ...] = ()  # of an array that is defined element by element


@_define_node
class Declaration(Statement):
    """A variable declaration. The grammar accepts any modifier on any kind; the binder validates the combination."""

    kind: str  # binary spin integer real choice permutation partition
    name: Name
    shape: tuple[Expression, ...]
    domain: Expression | None  # after `in`, or a partition's `of`
    signed: bool
    powers: Expression | None
    bits: Expression | None
    start: Expression | None
    encoding: Name | None


@_define_node
class ModelStatement(Statement):
    keyword: str  # energy minimize maximize loglik penalty constraint prefer
    label: Name | None
    body: Expression
    distribution: Expression | None  # after `~`; the body is then the observation
    clauses: tuple[Clause, ...]
    weight: Expression | None  # before or after the clauses; it may use the loop variables
    priority: Expression | None


@_define_node
class Output(Statement):
    name: Name
    body: Expression


@_define_node
class Option(Statement):
    name: Name
    value: Expression

"""Scalar expressions with symbolic loop indices. They compare by structure, and carry interval bounds.

The constructors simplify: sums are kept in a normal form, and a comparison that the bounds decide becomes a constant.
So substituting `1 + s` for a loop index, with `s >= 0`, specialises an expression to the iterations after the first.
"""

import functools
import hashlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.model.primitives import PRIMITIVES

ROUTE_READS = ("item", "length", "contains", "position")
"""The operations whose first argument is the index of the route that they read."""
LOOPS = ("reduce", "scan")
"""The operations with the arguments (index, count, body), which bind the symbol `index`."""
IDENTITIES = {"sum": 0.0, "prod": 1.0, "min": math.inf, "max": -math.inf, "any": 0.0, "all": 1.0}
COMBINERS = {"sum": "add", "prod": "multiply", "min": "min", "max": "max", "any": "or", "all": "and"}
_INTEGER_PRIMITIVES = {"multiply", "min", "max", "abs", "floor", "ceil", "floor_divide", "remainder"}
_MAX_AFFINE_CHECK_SIZE = 100_000
_MAX_SPLIT_DEPTH = 3
_MAX_UNROLLED_COUNT = 3


@dataclass(frozen=True)
class Bounds:
    """The range of an expression wherever it is not NaN. If `is_defined`, it never is."""

    lower: float = -math.inf
    upper: float = math.inf
    is_integer: bool = False
    is_defined: bool = False

    def union(self, other: Bounds) -> Bounds:
        flags = self.is_integer and other.is_integer, self.is_defined and other.is_defined
        return Bounds(min(self.lower, other.lower), max(self.upper, other.upper), *flags)


BOOLEAN = Bounds(0, 1, True, True)


class Table:
    """A constant array that is identified by its contents."""

    def __init__(self, values: Any) -> None:
        self.values: Floats = np.ascontiguousarray(values, float)

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.values).hexdigest()

    @functools.cached_property
    def bounds(self) -> Bounds:
        lower, upper = float(self.values.min(initial=math.inf)), float(self.values.max(initial=-math.inf))
        if math.isnan(lower):
            return Bounds()
        return Bounds(lower, upper, bool((self.values == np.rint(self.values)).all()), True)

    def __repr__(self) -> str:
        return f"{self.values.shape}{self.digest}"


class Expression:
    __slots__ = ("arguments", "bounds", "data", "key", "operation", "routes", "symbols")

    def __init__(self, operation: str, arguments: Iterable[Expression], data: Any, bounds: Bounds) -> None:
        self.operation, self.arguments, self.data, self.bounds = operation, tuple(arguments), data, bounds
        text = f"{operation}{data!r}".encode() + b"".join(argument.key for argument in self.arguments)
        self.key: bytes = hashlib.blake2b(text, digest_size=16).digest()
        self.symbols: frozenset[Expression] = frozenset().union(*(each.symbols for each in self.arguments))
        """The free symbols."""
        self.routes: frozenset[Expression | None] = frozenset().union(*(each.routes for each in self.arguments))
        """The indices of the routes that it reads. None stands for any route."""
        if operation == "symbol":
            self.symbols = frozenset([self])
        elif operation in ROUTE_READS:
            self.routes |= {self.arguments[0]}
        elif operation == "route_of":
            self.routes |= {None}
        elif operation in LOOPS:
            index = self.arguments[0]
            self.symbols -= {index}
            self.routes = frozenset(None if each and index in each.symbols else each for each in self.routes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.key == other.key

    def __hash__(self) -> int:
        return int.from_bytes(self.key[:7])

    def __repr__(self) -> str:
        return f"{self.operation}[{self.data}]{self.arguments or ''}"

    def __add__(self, other: Expression | float) -> Expression:
        return make_sum([(self, 1), (_to_expression(other), 1)])

    def __sub__(self, other: Expression | float) -> Expression:
        return make_sum([(self, 1), (_to_expression(other), -1)])

    def __mul__(self, other: Expression | float) -> Expression:
        return apply("multiply", self, other)

    @property
    def is_constant(self) -> bool:
        return self.operation == "constant"

    @property
    def is_boolean(self) -> bool:
        return self.bounds.union(BOOLEAN) == BOOLEAN

    def list_summands(self) -> list[tuple[Expression, float]]:
        """Return the (expression, coefficient) pairs that sum to this. A constant is a coefficient of `ONE`."""
        if self.operation == "linear":
            return list(zip(self.arguments, self.data, strict=True))
        return [(ONE, self.data)] if self.is_constant else [(self, 1.0)]


def make_constant(value: float) -> Expression:
    value = float(value) + 0.0
    bounds = Bounds() if math.isnan(value) else Bounds(value, value, value == np.rint(value), True)
    return Expression("constant", (), value, bounds)


ZERO, ONE, UNDEFINED = map(make_constant, (0, 1, math.nan))


def _to_expression(value: Expression | float) -> Expression:
    return value if isinstance(value, Expression) else make_constant(value)


def make_symbol(name: object, upper: float) -> Expression:
    """Return an integer from 0 to `upper`."""
    return Expression("symbol", (), (name, upper), Bounds(0, upper, True, True))


VARIABLES = make_symbol("variables", math.inf)
"""An argument of each read of a variable beside the partition, which marks what depends on one."""


def make_sum(summands: Iterable[tuple[Expression, float]]) -> Expression:
    coefficients: dict[Expression, float] = {}
    for expression, scale in summands:
        for term, coefficient in expression.list_summands() if scale else ():
            coefficients[term] = coefficients.get(term, 0.0) + float(scale * coefficient)
    terms = sorted(((term, each) for term, each in coefficients.items() if each), key=lambda pair: pair[0].key)
    if all(term == ONE for term, _ in terms):
        return make_constant(sum(coefficient for _, coefficient in terms))
    if len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0]
    ends = [sorted((scale * term.bounds.lower, scale * term.bounds.upper)) for term, scale in terms]
    lower, upper = (sum(column) for column in zip(*ends, strict=True))
    infinite_count = sum(
        term.bounds.upper - term.bounds.lower == math.inf or math.isinf(scale) for term, scale in terms
    )
    bounds = Bounds(
        -math.inf if math.isnan(lower) else lower,
        math.inf if math.isnan(upper) else upper,
        all(term.bounds.is_integer and scale.is_integer() for term, scale in terms),
        all(term.bounds.is_defined and not math.isnan(scale) for term, scale in terms) and infinite_count < 2,
    )
    return Expression("linear", (term for term, _ in terms), tuple(scale for _, scale in terms), bounds)


def make_lookup(table: Table, indices: Iterable[Expression]) -> Expression:
    """Return `table[indices]`, which is NaN out of range."""
    indices, shape = list(indices), table.values.shape
    pairs = list(zip(indices, shape, strict=True))
    if any(index.is_constant for index in indices):
        if any(index.is_constant and not _is_in_range(index, size) for index, size in pairs):
            return UNDEFINED
        values = table.values[tuple(int(index.data) if index.is_constant else slice(None) for index in indices)]
        remaining = [index for index in indices if not index.is_constant]
        return make_lookup(Table(values), remaining) if remaining else make_constant(float(values))
    if not all(_is_in_range(index, size) for index, size in pairs):
        bounds = table.bounds
        return Expression("lookup", indices, table, Bounds(bounds.lower, bounds.upper, bounds.is_integer))
    if len(indices) == 1 and shape[0] <= _MAX_AFFINE_CHECK_SIZE:
        first = int(indices[0].bounds.lower)
        values = table.values[first : int(indices[0].bounds.upper) + 1]
        if (values == values[0]).all():
            return make_constant(values[0])
        if table.bounds.is_integer and np.isfinite(values).all() and (np.diff(values) == values[1] - values[0]).all():
            return (indices[0] - first) * float(values[1] - values[0]) + float(values[0])
    return Expression("lookup", indices, table, table.bounds)


def _is_in_range(index: Expression, size: int) -> bool:
    bounds = index.bounds
    return bounds.is_defined and bounds.is_integer and bounds.lower >= 0 and bounds.upper < size


def apply(primitive: str, *operands: Expression | float) -> Expression:
    """Apply an elementwise `primitive` of the model graph."""
    arguments = [_to_expression(operand) for operand in operands]
    match primitive, arguments:
        case "add", _:
            return make_sum((argument, 1) for argument in arguments)
        case "negate", [argument]:
            return make_sum([(argument, -1)])
        case "multiply", [factor, other] if factor.is_constant:
            return make_sum([(other, factor.data)])
        case "multiply", [other, factor] if factor.is_constant:
            return make_sum([(other, factor.data)])
        case "divide", [numerator, divisor] if divisor.is_constant and 0 < abs(divisor.data) < math.inf:
            if math.frexp(abs(divisor.data))[0] == 0.5:  # only a power of two has an exact reciprocal
                return numerator * (1 / divisor.data)
        case ">" | ">=", [left, right]:
            return _compare(primitive.replace(">", "<"), right, left)
        case "<" | "<=" | "==" | "!=", [left, right]:
            return _compare(primitive, left, right)
        case "and" | "or", _:
            return _connect(primitive, arguments)
        case "not", [argument]:
            if argument.is_constant:
                return make_constant(not abs(argument.data) > 0)
            return Expression("not", arguments, None, BOOLEAN)
        case "where", [condition, then, otherwise]:
            return _select(condition, then, otherwise)
        case "min" | "max", [left, right]:
            for first, second in ((left, right), (right, left)):
                if first.is_constant and first.data == IDENTITIES[primitive]:
                    return second
                if _compare("<=", first, second) == ONE:
                    return first if primitive == "min" else second
    if all(argument.is_constant for argument in arguments):
        return make_constant(float(PRIMITIVES[primitive].compute(*(np.array(each.data) for each in arguments))))
    return Expression(primitive, arguments, None, _bound_primitive(primitive, [each.bounds for each in arguments]))


def _bound_primitive(primitive: str, operands: list[Bounds]) -> Bounds:
    is_integer = primitive in _INTEGER_PRIMITIVES and all(each.is_integer for each in operands)
    is_defined, first, last = all(each.is_defined for each in operands), operands[0], operands[-1]
    corners = [a * b for a in (first.lower, first.upper) for b in (last.lower, last.upper)]
    match primitive:
        case "min" | "max":
            select = min if primitive == "min" else max
            return Bounds(select(first.lower, last.lower), select(first.upper, last.upper), is_integer, is_defined)
        case "abs":
            return Bounds(0, max(-first.lower, first.upper), is_integer, is_defined)
        case "multiply" if all(map(math.isfinite, corners)):
            return Bounds(min(corners), max(corners), is_integer, is_defined)
        case "multiply" if min(first.lower, last.lower) >= 0:
            return Bounds(0, math.inf, is_integer)
        case "remainder" if is_integer and last.lower > 0:
            return Bounds(0, last.upper - 1, True, is_defined and math.isfinite(first.upper - first.lower))
        case "power" if last.lower == last.upper == 2:
            return Bounds(0, math.inf, first.is_integer, is_defined)
    return Bounds(is_integer=is_integer)


def _compare(operator: str, left: Expression, right: Expression) -> Expression:
    if UNDEFINED in (left, right):
        return ZERO
    if left.bounds.is_defined and right.bounds.is_defined:
        difference = ZERO if left == right else left - right
        lower, upper = _bound_difference(difference, _MAX_SPLIT_DEPTH)
        # Fractional operands that nearly meet are left to the tolerance of the interpreter.
        margin = 0.0 if difference.bounds.is_integer else 1e-9 * min(abs(left.bounds.upper), abs(right.bounds.upper))
        if upper < -margin or lower > margin or lower == upper == 0:
            sign = -1 if upper < 0 else int(lower > 0)
            return make_constant(bool(PRIMITIVES[operator].compute(sign, 0)))
        if (operator == "<=" and upper <= 0) or (operator == "<" and lower >= 0):
            return make_constant(operator == "<=")
        if operator in ("<", "<=") and difference.bounds.is_integer and math.isfinite(upper - lower):
            # One normal form lets `t - 1 < n` and `t <= n` be the same condition.
            left = make_sum((term, scale) for term, scale in difference.list_summands() if scale > 0 and term != ONE)
            operator, right = "<", left - difference + (operator == "<=")
    return Expression(operator, (left, right), None, BOOLEAN)


def _bound_difference(difference: Expression, depth: int) -> tuple[float, float]:
    """Bound `difference`, moving its other summands into up to `depth` integer minima and maxima to cancel them."""
    for term, scale in difference.list_summands() if depth and difference.bounds.is_integer else ():
        if term.operation in ("min", "max"):
            remainder = difference - term * scale
            first, second = (_bound_difference(remainder + each * scale, depth - 1) for each in term.arguments)
            select = max if (term.operation == "max") == (scale > 0) else min
            return select(first[0], second[0]), select(first[1], second[1])
    return difference.bounds.lower, difference.bounds.upper


def _connect(connective: str, arguments: list[Expression]) -> Expression:
    absorbing = connective == "or"
    if any(each.is_constant and (abs(each.data) > 0) == absorbing for each in arguments):
        return make_constant(absorbing)
    operands = list(dict.fromkeys(each for each in arguments if not each.is_constant))
    if not operands:
        return make_constant(not absorbing)
    if len(operands) == 1:
        return operands[0] if operands[0].is_boolean else _compare("!=", operands[0], ZERO)
    return Expression(connective, operands, None, BOOLEAN)


def _select(condition: Expression, then: Expression, otherwise: Expression) -> Expression:
    if condition.is_constant:
        return then if abs(condition.data) > 0 else otherwise
    if then.operation == "where" and then.arguments[0] == condition:
        then = then.arguments[1]
    if otherwise.operation == "where" and otherwise.arguments[0] == condition:
        otherwise = otherwise.arguments[2]
    if then == otherwise:
        return then
    if (then, otherwise) == (ONE, ZERO) and condition.is_boolean:
        return condition
    if UNDEFINED in (then, otherwise):
        bounds = (otherwise if then == UNDEFINED else then).bounds
        bounds = Bounds(bounds.lower, bounds.upper, bounds.is_integer)
    else:
        bounds = then.bounds.union(otherwise.bounds)
    return Expression("where", (condition, then, otherwise), None, bounds)


def make_loop(reduction: str, index: Expression, count: Expression, body: Expression) -> Expression:
    """Return the `reduction` of `body` over `index` in `range(count)`."""
    identity, bounds, max_count = make_constant(IDENTITIES[reduction]), body.bounds, count.bounds.upper
    if body == identity or max_count <= 0:
        return identity
    if count.is_constant and max_count <= _MAX_UNROLLED_COUNT and index not in body.routes:
        items = [substitute(body, {index: make_constant(value)}) for value in range(int(max_count))]
        return functools.reduce(functools.partial(apply, COMBINERS[reduction]), items, identity)
    if reduction in ("any", "all"):
        bounds = BOOLEAN
    elif reduction == "sum":
        is_defined = bounds.is_defined and math.isfinite(bounds.upper - bounds.lower)
        lower, upper = (end * max_count if end else 0.0 for end in (min(bounds.lower, 0), max(bounds.upper, 0)))
        bounds = Bounds(lower, upper, bounds.is_integer, is_defined)
    elif reduction == "prod":
        bounds = Bounds(is_integer=bounds.is_integer)
    elif count.bounds.lower < 1:
        bounds = bounds.union(identity.bounds)
    return Expression("reduce", (index, count, body), reduction, bounds)


def rebuild(expression: Expression, arguments: list[Expression]) -> Expression:
    """Return `expression` with new `arguments`, simplified."""
    operation = expression.operation
    if operation == "linear":
        return make_sum(zip(arguments, expression.data, strict=True))
    if operation == "lookup":
        return make_lookup(expression.data, arguments)
    if operation == "reduce":
        return make_loop(expression.data, *arguments)
    if operation in PRIMITIVES:
        return apply(operation, *arguments)
    return Expression(operation, arguments, expression.data, expression.bounds)


def rewrite(root: Expression, replace: Callable[[Expression], Expression | None]) -> Expression:
    """Replace the outermost subexpressions of `root` for which `replace` does not return None."""
    cache: dict[Expression, Expression] = {}

    def visit(expression: Expression) -> Expression:
        if expression not in cache:
            result = replace(expression)
            if result is None:
                is_loop = expression.operation in LOOPS
                arguments = [*expression.arguments[:is_loop], *map(visit, expression.arguments[is_loop:])]
                result = expression if tuple(arguments) == expression.arguments else rebuild(expression, arguments)
            cache[expression] = result
        return cache[expression]

    return visit(root)


def substitute(
    root: Expression, replacements: Mapping[Expression, Expression], enters_scans: bool = True
) -> Expression:
    """Apply all `replacements` at once."""

    def replace(expression: Expression) -> Expression | None:
        if expression in replacements:
            return replacements[expression]
        is_skipped = expression.operation == "scan" and not enters_scans
        return expression if is_skipped or not any(key.symbols <= expression.symbols for key in replacements) else None

    return rewrite(root, replace)


def iterate_subexpressions(*roots: Expression) -> Iterator[Expression]:
    """Yield each distinct subexpression of `roots` once, in preorder."""
    seen, pending = set(), list(reversed(roots))
    while pending:
        if (expression := pending.pop()) not in seen:
            seen.add(expression)
            yield expression
            pending += reversed(expression.arguments)

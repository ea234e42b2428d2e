"""Translates elementwise primitives into the nodes of an expression graph."""

from typing import TYPE_CHECKING

import numpy as np

from qdsl._utils.arrays import broadcast_indices
from qdsl.model.graph import Apply, Constant, Node
from qdsl.model.primitives import COMPARISONS
from qdsl.model.values import is_boolean
from qdsl.problem import Polynomials
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.builder import (
    DIFFERENCE_TERM,
    NODE,
    PRODUCT_TERM,
    get_linear_terms,
    merge_linear_terms,
)
from qdsl.solvers.local_search.expression.rewriting import Violation

if TYPE_CHECKING:
    from qdsl.solvers.local_search.expression.flattening import Flattener

_COMPARISON_TOLERANCE, _CONSTRAINT_TOLERANCE = 1e-13, 5e-10
"""Relative. The second is within the evaluator's, so that a state which passes here passes there."""
_MAX_INTEGER_EXPONENT = 1024

_REAL_FUNCTIONS = {
    name: getattr(records, name.upper())
    for name in "exp log log1p expm1 sqrt sin cos tan tanh atan sigmoid log_sigmoid lgamma erf".split()  # noqa: SIM905
}
_INTEGER_FUNCTIONS = {"floor": records.FLOOR, "ceil": records.CEIL, "sign": records.SIGN}
_OPERATIONS = {
    "divide": records.DIVIDE,
    "power": records.POWER,
    "floor_divide": records.FLOOR_DIVIDE,
    "remainder": records.REMAINDER,
    "weighted": records.WEIGHTED,
    "where": records.WHERE,
    "min": records.MAXIMUM,
    "max": records.MAXIMUM,
}
_TESTS = {"==": records.IS_ZERO, "!=": records.IS_NONZERO, ">": records.IS_POSITIVE, ">=": records.IS_NONNEGATIVE}
_VIOLATIONS = {"==": records.EQUALITY_VIOLATION, ">": records.STRICT_VIOLATION, ">=": records.BOUND_VIOLATION}

_read_scalars = Polynomials.from_variables


class UnsupportedNodeError(Exception):
    """The expression graph has no operation for a node."""


def flatten_primitive(node: Apply, flattener: Flattener) -> Polynomials:
    builder, shape = flattener.builder, node.shape
    match node.primitive, node.arguments:
        case "add", terms:
            return Polynomials.add([flattener.get_expressions(term, shape) for term in terms])
        case "negate", (operand,):
            return flattener.get_expressions(operand).scale_rows(-1.0)
        case ("multiply", (Constant() as scale, operand) | (operand, Constant() as scale)) | (
            "divide",
            (operand, Constant() as scale),
        ) if node.primitive == "multiply" or scale.value.all():
            factors = np.broadcast_to(scale.value if node.primitive == "multiply" else 1 / scale.value, shape).ravel()
            is_copied = operand.size < node.size
            elements = _read_scalars(flattener.get_scalars(operand, shape)) if is_copied else None
            return (flattener.get_expressions(operand) if elements is None else elements).scale_rows(factors)
        case "multiply", (left, right):
            if node in flattener.logarithm_readers:
                return _add_operation(records.WEIGHTED, node, flattener)
            scalars = (flattener.get_scalars(side, shape) for side in (left, right))
            return _read_scalars(builder.add_terms(PRODUCT_TERM, *scalars))
        case "divide", (Constant(value=scale), operand) if operand.shape == shape and scale.all():
            reciprocals = flattener.apply_function(operand, records.RECIPROCAL, False)
            return reciprocals.scale_rows(np.broadcast_to(scale, shape).ravel())
        case "power", (base, Constant(value=exponents)) if base.shape == shape and np.ptp(exponents * 1.0) == 0:
            return _flatten_power(base, float(exponents.flat[0]), flattener)
        case name, _ if name in _OPERATIONS:
            return _add_operation(_OPERATIONS[name], node, flattener)
        case name, _ if name in COMPARISONS:
            return _flatten_comparison(node, flattener)
        case "not", (operand,):
            return to_truth(operand, flattener).scale_rows(-1.0).add_constant(1.0)
        case "and" | "or" as name, sides:
            truths = [
                to_truth(side, flattener).take_rows(broadcast_indices(side.shape, shape).ravel()) for side in sides
            ]
            nodes = builder.add_sums(Polynomials.add(truths).add_constant(-len(sides) * (name == "and")))
            return builder.set_function(nodes, records.IS_ZERO if name == "and" else records.IS_POSITIVE, True)
        case "abs", (operand,):
            is_integer = builder.find_integer_rows(flattener.get_expressions(operand))
            return flattener.apply_function(operand, records.ABS, is_integer)
        case "finite_or_zero", (operand,):
            return flattener.apply_function(operand, records.FINITE_OR_ZERO, False)
        case name, (operand,) if name in _REAL_FUNCTIONS or name in _INTEGER_FUNCTIONS:
            return flattener.apply_function(
                operand, (_REAL_FUNCTIONS | _INTEGER_FUNCTIONS)[name], name in _INTEGER_FUNCTIONS
            )
    raise UnsupportedNodeError(node.primitive)


def to_truth(node: Node, flattener: Flattener) -> Polynomials:
    """Return 1 for each element of `node` that is defined and not 0, else 0."""
    if is_boolean(node) and isinstance(node, Apply) and node.primitive != "where":
        return flattener.get_expressions(node)
    return flattener.apply_function(node, records.IS_NONZERO, True)


def _add_operation(operation: int, node: Apply, flattener: Flattener) -> Polynomials:
    arguments = np.column_stack([flattener.get_scalars(side, node.shape) for side in node.arguments])
    sign, counts = -1.0 if node.primitive == "min" else 1.0, np.full(node.size, len(node.arguments))
    return _read_scalars(flattener.builder.add_operations(operation, arguments.ravel(), counts, sign)).scale_rows(sign)


def _flatten_power(base: Node, exponent: float, flattener: Flattener) -> Polynomials:
    builder, bases = flattener.builder, merge_linear_terms(flattener.get_expressions(base))
    is_integer = builder.find_integer_rows(bases) & (exponent >= 0 and exponent.is_integer())
    if exponent != 2:
        is_small_integer = exponent.is_integer() and abs(exponent) <= _MAX_INTEGER_EXPONENT
        function = records.INTEGER_POWER if is_small_integer else records.REAL_POWER
        return flattener.apply_function(base, function, is_integer, exponent)
    # The square of a difference of two nodes needs no node of its own.
    terms = get_linear_terms(bases)
    is_pair = (bases.term_counts == 2) & (bases.constant == 0)
    is_pair &= np.bincount(terms.row, terms.coefficient, len(bases)) == 0
    is_pair[terms.row[builder.scalars["kind"][terms.variables[:, 0]] != NODE]] = False
    pairs, rest = terms.select(is_pair[terms.row]), np.flatnonzero(~is_pair)
    differences = builder.add_terms(DIFFERENCE_TERM, pairs.variables[::2, 0], pairs.variables[1::2, 0])
    squares = builder.set_function(builder.add_sums(bases.take_rows(rest)), records.SQUARE, is_integer[rest])
    parts = Polynomials.stack([_read_scalars(differences).scale_rows(pairs.coefficient[::2] ** 2), squares])
    return parts.sum_rows_into(np.append(pairs.row[::2], rest), len(bases))


def _flatten_comparison(node: Apply, flattener: Flattener) -> Polynomials:
    builder, name = flattener.builder, node.primitive.replace("<", ">")
    is_violation = isinstance(node, Violation)
    sides = node.arguments[:: -1 if (node.primitive[0] == "<") != is_violation else 1]
    left, right = (flattener.get_expressions(side, node.shape) for side in sides)
    function = (_VIOLATIONS if is_violation else _TESTS)[name]
    if builder.find_integer_rows(left).all() and builder.find_integer_rows(right).all():
        return builder.set_function(builder.add_sums(Polynomials.add([left, right.scale_rows(-1.0)])), function, True)
    nodes = builder.add_operations(
        records.COMPARE,
        np.column_stack([flattener.get_scalars(side, node.shape) for side in sides]).ravel(),
        np.full(node.size, 2),
        parameter=_CONSTRAINT_TOLERANCE if is_violation and name != ">" else _COMPARISON_TOLERANCE,
        bias=np.abs(left.constant * (left.term_counts > 0)) + np.abs(right.constant * (right.term_counts > 0)),
    )
    return builder.set_function(nodes, function, not is_violation)

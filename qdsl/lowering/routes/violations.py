"""The decomposition of conditions, and the amounts by which they are violated."""

from qdsl.lowering.routes.expressions import (
    ONE,
    ZERO,
    Bounds,
    Expression,
    apply,
    iterate_subexpressions,
    make_loop,
    substitute,
)

_MIN_STRICT_VIOLATION = 1e-6
"""Of a strict inequality between equal fractional numbers."""


def split_conjunction(condition: Expression) -> list[Expression]:
    """Return conditions that all hold exactly if `condition` does."""
    match condition.operation, condition.arguments:
        case "and", operands:
            return [part for operand in operands for part in split_conjunction(operand)]
        case "where", (test, then, otherwise) if otherwise == ONE:
            return [apply("where", test, part, ONE) for part in split_conjunction(then)]
        case "reduce", (index, count, body) if condition.data == "all":
            return [make_loop("all", index, count, part) for part in split_conjunction(body)]
        case "==", (left, right) if any(
            term.operation in ("reduce", "length") for term, _ in (left - right).list_summands()
        ):
            return [apply("<=", left, right), apply("<=", right, left)]
        case "<" | "<=", (left, right):
            # A bound on a maximum is a bound on each of its elements.
            for term, scale in (left - right).list_summands():
                if (term.operation, term.data) == ("reduce", "max" if scale > 0 else "min"):
                    index, count, body = term.arguments
                    sides = (substitute(side, {term: body}) for side in (left, right))
                    if term not in iterate_subexpressions(left - right - term * scale):
                        return split_conjunction(make_loop("all", index, count, apply(condition.operation, *sides)))
    return [] if condition == ONE else [condition]


def count_violations(condition: Expression) -> Expression:
    """Return the number of the iterations of `condition` that fail."""
    if (condition.operation, condition.data) == ("reduce", "all"):
        index, count, body = condition.arguments
        return make_loop("sum", index, count, count_violations(body))
    return apply("not", condition)


def measure_violation(condition: Expression) -> Expression:
    """Return an amount that is 0 if `condition` holds, and otherwise positive and smaller the closer it comes."""
    match condition.operation, condition.arguments:
        case "<=", (left, right):
            return _make_excess(left, right)
        case "<", (left, right) if left.bounds.is_integer and right.bounds.is_integer:
            return _make_excess(left + 1, right)
        case "<", (left, right):
            return apply("where", condition, ZERO, _make_excess(left, right) + _MIN_STRICT_VIOLATION)
        case "==", (left, right) if not (left.is_boolean and right.is_boolean):
            return _make_excess(left, right) + _make_excess(right, left)
        case "and", operands:
            return apply("add", *map(measure_violation, operands))
        case "or", (first, *others):
            return apply("min", measure_violation(first), measure_violation(apply("or", *others)))
        case "where", (test, then, otherwise):
            return apply("where", test, measure_violation(then), measure_violation(otherwise))
        case "reduce", (index, count, body) if condition.data == "all":
            return make_loop("sum", index, count, measure_violation(body))
    return apply("not", condition)


def _make_excess(left: Expression, right: Expression) -> Expression:
    return Expression("excess", (left, right), None, Bounds(0, is_defined=True))

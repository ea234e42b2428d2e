"""The values of an expression that reads only data, for arrays of values of its symbols."""

import functools
from collections.abc import Mapping

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.lowering.routes.expressions import COMBINERS, IDENTITIES, Expression, iterate_subexpressions
from qdsl.model import build
from qdsl.model.primitives import PRIMITIVES

_MAX_LOOP_COUNT = 64


def can_tabulate(expression: Expression, symbols: set[Expression]) -> bool:
    """Return True if `expression` depends on nothing but data and `symbols`."""
    if expression.routes or not expression.symbols <= symbols:
        return False
    return not any(
        each.operation == "scan"
        or (
            each.operation == "reduce"
            and not (each.arguments[1].is_constant and each.arguments[1].data <= _MAX_LOOP_COUNT)
        )
        for each in iterate_subexpressions(expression)
    )


def tabulate_expression(root: Expression, values: Mapping[Expression, Array]) -> Floats:
    """Return `root` at the `values` of its symbols, in the shape to which all of those broadcast."""

    @functools.cache
    def evaluate(expression: Expression) -> Array:
        match expression.operation:
            case "constant":
                return np.array(expression.data)
            case "symbol":
                return np.asarray(values[expression], float)
            case "linear":
                return functools.reduce(np.add, (evaluate(term) * scale for term, scale in expression.list_summands()))
            case "reduce":
                index, count, body = expression.arguments
                items = (tabulate_expression(body, {**values, index: np.array(k)}) for k in range(int(count.data)))
                combine = PRIMITIVES[COMBINERS[expression.data]].compute
                return functools.reduce(combine, items, np.array(IDENTITIES[expression.data])).astype(float)
        arguments = [build.make_constant(evaluate(argument)) for argument in expression.arguments]
        if expression.operation == "lookup":
            node = build.lookup(build.make_constant(expression.data.values), arguments)
        else:
            node = build.apply(expression.operation, *arguments)
        return build.get_constant_value(node).astype(float, copy=False)

    return np.broadcast_to(evaluate(root), np.broadcast_shapes(*(np.shape(array) for array in values.values())))

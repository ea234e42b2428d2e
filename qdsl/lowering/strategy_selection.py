"""Selection of the lowering strategy for a node that is not a polynomial."""

import contextlib

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.errors import ModelError
from qdsl.lowering.auxiliary import InexactError, define_maximum, lower_with_auxiliaries
from qdsl.lowering.division import lower_division
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.tabulation import MAX_JOINT_VALUES, Tables, has_few_values, select_scope_filter, tabulate_node
from qdsl.lowering.variable_indices import tabulate_wide_lookup
from qdsl.model.graph import GRID, Apply, Lookup, Node, Reduce
from qdsl.problem import Polynomials

_OPERATION_NAMES = {"divide": "a division", "power": "a power", "floor_divide": "`//`", "remainder": "`%`"}
_MAX_SUM_VALUES = 256


class NoStrategyError(ModelError):
    """No exact lowering strategy applies."""


def lower_non_polynomial(node: Node, index: Ints, expander: Expander) -> Tables | Polynomials:
    """Lower the elements `index` of `node`.

    A table of three or more variables has a high degree, so auxiliary variables are tried before it.
    """
    if tables := tabulate_node(node, index, expander, select_scope_filter(node, expander.analysis)):
        return tables
    if (expressions := lower_division(node, expander)) is not None:
        return expressions.take_rows(index)
    with contextlib.suppress(InexactError):
        if (expressions := lower_with_auxiliaries(node, expander, allow_rounding=False)) is not None:
            return expressions.take_rows(index)
    if tables := tabulate_wide_scopes(node, index, expander) or tabulate_wide_lookup(node, index, expander):
        return tables
    if (expressions := lower_with_auxiliaries(node, expander, allow_rounding=True)) is not None:
        return expressions.take_rows(index)
    raise _make_no_strategy_error(node)


def tabulate_wide_scopes(node: Node, index: Ints, expander: Expander, is_condition: bool = False) -> Tables | None:
    """Tabulate over up to `MAX_JOINT_VALUES` values; a function of one short sum gets a variable for that sum."""
    builder = expander.builder

    def define_sum_variable(expressions: Polynomials) -> Polynomials:
        with contextlib.suppress(InexactError):
            lower, upper = builder.compute_bounds(expressions)
            smallest = min(np.abs(block.coefficient).min() for block in expressions.blocks)
            is_integer = all((block.coefficient % smallest == 0).all() for block in expressions.blocks)
            if is_integer and ((upper - lower) / smallest < _MAX_SUM_VALUES).all():
                return define_maximum(
                    expressions,
                    np.ones(len(expressions), np.int64),
                    builder,
                    allow_rounding=False,
                    define_singletons=True,
                )
        return expressions

    tables = tabulate_node(node, index, expander, has_few_values, is_condition, define_sum_variable)
    # The sum's range may hold values that no assignment attains, and the function may be undefined only there.
    return (
        tabulate_node(node, index, expander, has_few_values, is_condition)
        if tables and not tables.is_finite
        else tables
    )


def expand_non_polynomial_node(node: Node, expander: Expander) -> Polynomials:
    lowered = lower_non_polynomial(node, np.arange(node.size), expander)
    return lowered.to_polynomials(expander.builder) if isinstance(lowered, Tables) else lowered


def _make_no_strategy_error(node: Node) -> NoStrategyError:
    match node:
        case Apply(primitive=name) | Reduce(reduction=name):
            description = _OPERATION_NAMES.get(name, f"`{name}`")
        case Lookup():
            description = "an index"
        case _:
            description = "a matrix function"
    hint = "give the inner expression a variable of its own, as in `integer k in 0..40` with `constraint k == sum(x)`"
    if node.uses & GRID:
        hint = "use fewer bits, or a smooth function of the reals"
    message = f"{description} of variables with more than {MAX_JOINT_VALUES:,} joint values cannot be made quadratic"
    return NoStrategyError(message, node.span, hint)

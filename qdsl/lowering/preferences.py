"""`prefer`: a square in the objective for `==`, and a soft range constraint for `<=` and `>=`."""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.lowering.common_step import divide_by_steps, find_expression_steps
from qdsl.lowering.constraint_blocks import ConditionElements, add_nonlinear_constraint
from qdsl.lowering.graph_strategy import add_graph_objective, try_exact_lowering
from qdsl.lowering.index_guards import guard_indices
from qdsl.lowering.objectives import add_objective
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.tabulation import is_category_pair, tabulate_node
from qdsl.lowering.undefined_values import require_finite
from qdsl.model import build
from qdsl.model.graph import Apply, Constant, Node
from qdsl.model.solution_evaluation import build_residual
from qdsl.problem import ConstraintBlock


def add_preference(node: Node, weight: Floats, expander: Expander) -> None:
    assert isinstance(node, Apply)
    node = replace(node, arguments=tuple(guard_indices(side, expander) for side in node.arguments))
    weight = np.where(_find_unbounded_elements(node), 0, weight)
    builder, index = expander.builder, np.flatnonzero(weight)
    squared = build.apply("power", build_residual(node), 2, span=node.span)
    difference = build.subtract(node.arguments[0], node.arguments[1], node.span)
    if not len(index):
        return
    if node.primitive == "==" or not difference.uses:
        return add_objective([(squared, weight.reshape(node.shape))], expander)
    if expander.analysis.needs_taylor(difference):
        return add_nonlinear_constraint(node, ConditionElements(node, index, weight[index]), False, builder)
    if builder.has_categories and tabulate_node(squared, index, expander, is_category_pair):
        return add_objective([(squared, weight.reshape(node.shape))], expander)
    if not try_exact_lowering(difference, weight, lambda: _add_soft_rows(node, difference, weight, expander), expander):
        add_graph_objective([(squared, weight)], builder)


def _add_soft_rows(node: Apply, difference: Node, weight: Floats, expander: Expander) -> None:
    builder, index = expander.builder, np.flatnonzero(weight)
    expressions = require_finite(builder.merge_terms(expander(difference).take_rows(index)))
    steps = find_expression_steps(expressions, np.arange(len(expressions)), len(expressions), expressions.constant)
    is_integer = ~np.isnan(steps)
    bound, unbounded = (
        np.where(is_integer, np.rint(-expressions.constant / steps), -expressions.constant),
        np.full(len(expressions), np.inf),
    )
    lower, upper = (-unbounded, bound) if node.primitive == "<=" else (bound, unbounded)
    weight = weight[index] * np.where(is_integer, steps, 1) ** 2
    builder.record_strategy("polynomial")
    builder.constraints.append(
        ConstraintBlock(
            divide_by_steps(expressions, steps, np.zeros(len(expressions))),
            lower,
            upper,
            weight,
            is_integer,
            False,
            builder.source,
        )
    )


def _find_unbounded_elements(comparison: Apply) -> Bools:
    """Flag the elements of `comparison` that cannot be violated, since their bound is infinite."""
    is_unbounded = np.zeros(comparison.size, bool)
    infinities = {"<=": (-np.inf, np.inf), ">=": (np.inf, -np.inf)}.get(comparison.primitive, ())
    for side, infinity in zip(comparison.arguments, infinities, strict=False):
        if isinstance(side, Constant):
            is_unbounded |= side.value.ravel() == infinity
    return is_unbounded

"""Constraints: conditions are decomposed at `and`, `all` and `not` into range constraints and hard tables."""

import contextlib
from dataclasses import replace
from functools import partial

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_offsets, concatenate_ranges
from qdsl.errors import ModelError
from qdsl.lowering.analysis import map_to_child_indices
from qdsl.lowering.auxiliary import rewrite_alldiff, to_condition
from qdsl.lowering.common_step import find_expression_steps
from qdsl.lowering.constraint_blocks import (
    ConditionElements,
    add_at_most_once,
    add_contradiction,
    add_hard_rows,
    add_hard_tables,
    add_nonlinear_constraint,
)
from qdsl.lowering.graph_strategy import add_graph_constraint, try_exact_lowering
from qdsl.lowering.index_guards import find_out_of_range_axes, guard_indices
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.resource_expansion import expand_cumulative
from qdsl.lowering.resource_term import add_disjunctions, add_intervals
from qdsl.lowering.strategy_selection import NoStrategyError, tabulate_wide_scopes
from qdsl.lowering.tabulation import has_few_values, is_category_pair, is_cheap_pair, select_scope_filter, tabulate_node
from qdsl.lowering.undefined_values import find_undefined_rows
from qdsl.lowering.variable_indices import add_element_constraint
from qdsl.model import build
from qdsl.model.graph import (
    FREE,
    Apply,
    Constant,
    Cumulative,
    Join,
    Lookup,
    Node,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import COMPARISONS, to_truth_values
from qdsl.model.values import is_zero_one

_NEGATED_COMPARISONS = {"==": "!=", "!=": "==", "<": ">=", ">=": "<", ">": "<=", "<=": ">"}
_MAX_SMALL_ARITY = 4


def add_constraint(node: Node, weight: Floats, expander: Expander) -> None:
    """Add the condition `node`; `weight` holds the user's penalty weight for each element, or NaN."""
    _check_indices(node, expander)
    elements = ConditionElements(guard_indices(node, expander), np.arange(node.size), weight)
    lower_exactly = partial(_require_condition, elements, True, expander)
    if not try_exact_lowering(elements.node, np.ones(node.size), lower_exactly, expander):
        add_graph_constraint(node, weight, expander.builder)


def _check_indices(root: Node, expander: Expander) -> None:
    """Reject an unguarded `D[k]` whose k can be out of range, which would silently exclude those values."""
    unguarded = {root}
    for node in reversed(sort_topologically([root])):
        if node not in unguarded or (isinstance(node, Take) and node.size < node.arguments[0].size):
            continue
        is_guard = isinstance(node, Apply) and node.primitive in ("where", "and", "or")
        unguarded.update(node.children[:1] if is_guard else node.children)
        if isinstance(node, Lookup) and find_out_of_range_axes(node, expander):
            raise FloatingPointError


def _require_condition(elements: ConditionElements, required_value: bool, expander: Expander) -> None:
    """Constrain each of `elements` to have the truth value `required_value`."""
    node, index = elements.node, elements.index
    if not len(index) or _is_already_required(elements, required_value, expander):
        return
    match node:
        case Constant():
            add_contradiction(
                to_truth_values(node.value.ravel()[index]) != required_value, elements.weight, expander.builder
            )
        case Take() | Reshape():
            inner = node.index.ravel()[index] if isinstance(node, Take) else index
            _require_condition(elements.with_node(node.arguments[0], inner), required_value, expander)
        case Join():
            for part, start in zip(
                node.arguments, compute_offsets(np.array([p.size for p in node.arguments])), strict=False
            ):
                in_part = (index >= start) & (index < start + part.size)
                _require_condition(
                    ConditionElements(part, index[in_part] - start, elements.weight[in_part]), required_value, expander
                )
        case Apply(primitive="not"):
            _require_condition(elements.with_node(node.arguments[0]), not required_value, expander)
        case Apply(primitive="and" | "or") if (node.primitive == "and") == required_value:
            for side in node.arguments:
                _require_condition(
                    elements.with_node(side, map_to_child_indices(node, side, index)), required_value, expander
                )
        case Reduce(reduction="all" | "any") if (node.reduction == "all") == required_value:
            counts = np.diff(node.starts)[index]
            items = ConditionElements(
                node.arguments[0], concatenate_ranges(node.starts[index], counts), np.repeat(elements.weight, counts)
            )
            _require_condition(items, required_value, expander)
        case Cumulative():
            if not (required_value and add_intervals(node, index, expander)):
                _require_condition(elements.with_node(expand_cumulative(node, expander)), required_value, expander)
        case Reduce(reduction="alldiff") if required_value:
            if not add_at_most_once(node, elements, expander):
                _require_condition(elements.with_node(rewrite_alldiff(node, expander.builder)), True, expander)
        case Apply(primitive=name) if name in COMPARISONS:
            require = partial(_require_condition, required_value=True, expander=expander)
            if not (required_value and add_element_constraint(node, elements, require, expander.builder)):
                _require_comparison(node, elements, required_value, expander)
        case Apply(primitive="and" | "or") | Reduce(reduction="all" | "any"):
            _require_disjunction(node, elements, required_value, expander)
        case _:
            _require_condition(
                elements.with_node(build.apply(">=", node, 1) if is_zero_one(node) else to_condition(node)),
                required_value,
                expander,
            )


def _is_already_required(elements: ConditionElements, required_value: bool, expander: Expander) -> bool:
    """Deduplicate shared conditions, which a chain of definitions can reference by billions of paths."""
    if elements.node not in expander.shared_nodes or not isinstance(elements.node, Apply):
        return False
    key = (elements.node, required_value, elements.index.tobytes(), elements.weight.tobytes())
    is_known = key in expander.required_conditions
    expander.required_conditions.add(key)
    return is_known


def _require_disjunction(
    node: Apply | Reduce, elements: ConditionElements, required_value: bool, expander: Expander
) -> None:
    """Require that at least one operand of `node` has the truth value `required_value`."""
    if node.uses & FREE:
        hint = "select the branch with a binary, as in `x <= 1 + 100 * b` and `x >= 5 - 100 * (1 - b)`"
        raise ModelError("a disjunction over a real with no grid has no gradient", node.span, hint)
    if required_value and (is_kept := add_disjunctions(node, elements.index, expander)).any():
        if is_kept.all():
            return None
        elements = ConditionElements(node, elements.index[~is_kept], elements.weight[~is_kept])
    disjunction = node if required_value else build.apply("not", node)
    if tables := tabulate_node(
        disjunction, elements.index, expander, select_scope_filter(node, expander.analysis), is_condition=True
    ):
        return add_hard_tables(tables, elements.weight, expander.builder)
    sides = [to_condition(side) if required_value else build.subtract(1, to_condition(side)) for side in node.arguments]
    count = (
        build.reduce("sum", sides[0], node.starts, node.shape)
        if isinstance(node, Reduce)
        else build.apply("add", *sides)
    )
    _require_condition(elements.with_node(build.apply(">=", count, 1, span=node.span)), True, expander)


def _require_comparison(original: Apply, elements: ConditionElements, required_value: bool, expander: Expander) -> None:
    builder, analysis, index = expander.builder, expander.analysis, elements.index
    node = original if required_value else replace(original, primitive=_NEGATED_COMPARISONS[original.primitive])
    # Where a side is undefined, the opposite comparison is false too: only `not` is true there.
    comparison = (
        node if required_value or all(map(analysis.is_polynomial, node.arguments)) else build.apply("not", original)
    )
    difference = build.subtract(node.arguments[0], node.arguments[1], node.span)
    for side in node.arguments:
        if isinstance(side, Constant) and np.isnan(side.value.ravel()[map_to_child_indices(node, side, index)]).any():
            raise FloatingPointError
    if node.uses & FREE:
        return add_nonlinear_constraint(node, elements, True, builder)
    is_polynomial = analysis.is_polynomial(difference) and node.primitive != "!="
    if analysis.needs_taylor(difference):
        with contextlib.suppress(NoStrategyError):
            if tables := tabulate_node(comparison, index, expander, is_cheap_pair, is_condition=True):
                return add_hard_tables(tables, elements.weight, builder)
        return add_nonlinear_constraint(node, elements, True, builder)
    try:
        if (not is_polynomial or builder.has_categories) and (
            tables := tabulate_node(
                comparison,
                index,
                expander,
                is_category_pair if is_polynomial else select_scope_filter(node, analysis),
                is_condition=True,
            )
        ):
            return add_hard_tables(tables, elements.weight, builder)
        if node.primitive == "!=":
            return _require_condition(elements.with_node(build.apply(">=", comparison, 1)), True, expander)
        expressions = expander(difference)
    except NoStrategyError:
        if not analysis.allows_taylor(difference):
            raise
        return add_nonlinear_constraint(node, elements, True, builder)
    expressions = builder.merge_terms(
        expressions if len(index) == len(expressions) and (np.diff(index) == 1).all() else expressions.take_rows(index)
    )
    is_defined = not find_undefined_rows(expressions).any()
    steps = (
        find_expression_steps(expressions, np.arange(len(expressions)), len(expressions))
        if is_defined
        else np.full(len(expressions), np.nan)
    )
    if np.isnan(steps).any():
        # A table needs no slack, so it is exact where a row of these coefficients could not be.
        tables = tabulate_node(comparison, index, expander, _is_small_scope, True) if is_defined else None
        if tables := tables or (
            tabulate_wide_scopes(comparison, index, expander, True) if not (is_polynomial or is_defined) else None
        ):
            return add_hard_tables(tables, elements.weight, builder)
    if not is_defined:
        raise FloatingPointError
    add_hard_rows(node, elements, expressions, steps, builder)


def _is_small_scope(domain_sizes: Ints, category: Bools) -> Bools:
    return has_few_values(domain_sizes, category) & (domain_sizes.shape[1] <= _MAX_SMALL_ARITY)

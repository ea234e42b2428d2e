"""The targets of a decomposed condition: range constraints, hard tables and nonlinear constraints."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, compute_segment_ids, concatenate_ranges, find_unique_rows
from qdsl.errors import ModelError
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.common_step import divide_by_steps
from qdsl.lowering.differentiability import check_differentiable
from qdsl.lowering.lowered_model import NonlinearConstraints
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.tabulation import MAX_JOINT_VALUES, Tables
from qdsl.lowering.thresholds import compute_term_magnitudes, compute_thresholds
from qdsl.model import build
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, STRICT_COMPARISONS
from qdsl.model.graph import FREE, Apply, Node, Reduce
from qdsl.model.primitives import to_truth_values
from qdsl.problem import ConstraintBlock, Polynomials, Terms


@dataclass(frozen=True, eq=False)
class ConditionElements:
    """The elements `index` of a condition, each with the user's `weight` or NaN."""

    node: Node
    index: Ints
    weight: Floats

    def with_node(self, node: Node, index: Ints | None = None) -> ConditionElements:
        return ConditionElements(node, self.index if index is None else index, self.weight)


def add_hard_rows(
    node: Apply, elements: ConditionElements, expressions: Polynomials, steps: Floats, builder: ProblemBuilder
) -> None:
    """Add the comparison `node` as range constraints on `expressions`, in integer `steps` where those are not NaN."""
    name, is_integer = node.primitive, ~np.isnan(steps)
    weak_threshold, strict_threshold = compute_thresholds(
        node, elements.index, expressions.constant, np.where(is_integer, steps, 1), True
    )
    below, above, tolerance = weak_threshold - 1, strict_threshold, 0.0
    if not is_integer.all():
        minima, maxima = Polynomials(np.zeros(len(expressions)), expressions.blocks).compute_bounds(
            builder.domain_sizes
        )
        margin = 4 * FEASIBILITY_TOLERANCE * np.maximum(np.abs(expressions.constant), maxima - minima)
        below = np.where(is_integer, below, -expressions.constant - margin)
        above = np.where(is_integer, above, -expressions.constant + margin)
        if name not in STRICT_COMPARISONS:
            tolerance = FEASIBILITY_TOLERANCE * float(
                compute_term_magnitudes(node, at_lower_bounds=False)[elements.index[~is_integer]].min()
            )
    at_least, at_most = (
        np.where(is_integer, weak_threshold, -expressions.constant),
        np.where(is_integer, strict_threshold - 1, -expressions.constant),
    )
    unbounded = np.full(len(expressions), np.inf)
    lower = {"==": at_least, ">=": at_least, ">": above}.get(name, -unbounded)
    upper = {"==": at_most, "<=": at_most, "<": below}.get(name, unbounded)
    weight = elements.weight * np.where(is_integer, steps, 1) ** 2
    rows = ConstraintBlock(
        divide_by_steps(expressions, steps, np.zeros(len(expressions))),
        lower,
        upper,
        weight,
        is_integer,
        True,
        builder.source,
        tolerance,
    )
    minima, maxima = rows.expressions.compute_bounds(builder.domain_sizes)
    is_empty = (lower > upper) | (lower == np.inf) | (upper == -np.inf)
    add_contradiction(is_empty, elements.weight, builder)
    binding = np.flatnonzero(~is_empty & ((minima < lower) | (maxima > upper)))
    builder.record_strategy("polynomial")
    if len(binding):
        builder.constraints.append(rows if len(binding) == len(rows) else rows.select(binding))


def add_contradiction(is_violated: Bools, weight: Floats, builder: ProblemBuilder) -> None:
    """Add the constraint 0 >= 1 if any element of `is_violated` is set."""
    if is_violated.any():
        one, weight = np.ones(1), weight[is_violated][:1]
        builder.constraints.append(
            ConstraintBlock(Polynomials(np.zeros(1)), one, one * np.inf, weight, one > 0, True, builder.source)
        )


def add_hard_tables(tables: Tables, weight: Floats, builder: ProblemBuilder) -> None:
    for indices, factors in tables.blocks:
        is_violated = ~to_truth_values(factors.entries)
        if not factors.scope.shape[1]:
            add_contradiction(is_violated[factors.offset], weight[indices], builder)
            continue
        # The tables are contiguous and of equal length; one with no violated entry is redundant.
        table = np.unique(factors.offset, return_inverse=True)[1]
        binding = is_violated.reshape(table.max() + 1, -1).max(axis=1)[table]
        if binding.any():
            builder.factors.append(
                replace(factors, weight=weight[indices], entries=is_violated.astype(float), is_hard=True).select(
                    binding
                )
            )


def add_at_most_once(node: Reduce, elements: ConditionElements, expander: Expander) -> bool:
    """Lower `alldiff` of items that are each affine in one variable to at-most-one constraints, if possible."""
    builder, items = expander.builder, node.arguments[0]
    if items.uses & FREE or not expander.analysis.is_affine(items):
        return False
    counts = np.diff(node.starts)[elements.index]
    expressions = builder.merge_terms(
        expander(items).take_rows(concatenate_ranges(node.starts[elements.index], counts))
    )
    if not (expressions.blocks and (expressions.term_counts == 1).all()):
        return False
    terms, variables = expressions.blocks[0], expressions.blocks[0].variables[:, 0]
    domain_sizes = builder.domain_sizes[variables]
    numbers = np.concatenate([expressions.constant, terms.coefficient])
    is_eligible = (builder.parents[variables] == variables) & (
        builder.is_category(variables) | (domain_sizes <= MAX_JOINT_VALUES)
    )
    if not (is_eligible.all() and (numbers == np.rint(numbers)).all()):
        return False
    builder.check_term_count(domain_sizes.sum(dtype=float))
    item, value_index = terms.row[compute_segment_ids(domain_sizes)], concatenate_ranges(0, domain_sizes)
    segment, values = (
        compute_segment_ids(counts)[item],
        expressions.constant[item] + np.repeat(terms.coefficient, domain_sizes) * value_index,
    )
    representatives, row = find_unique_rows(np.column_stack([segment, values]))
    indicator_terms = Terms(
        row, concatenate_ranges(builder.ensure_indicators(variables), domain_sizes)[:, None], np.ones(len(row))
    )
    ones = np.ones(len(representatives))
    usage_counts = builder.merge_terms(Polynomials.from_blocks(0 * ones, [indicator_terms]))
    rows = ConstraintBlock(
        usage_counts, -np.inf * ones, ones, elements.weight[segment[representatives]], ones > 0, True, builder.source
    )
    builder.record_strategy("table")
    if len(shared_values := np.flatnonzero(np.bincount(row) > 1)):
        builder.constraints.append(rows.select(shared_values))
    return True


def add_nonlinear_constraint(node: Apply, elements: ConditionElements, hard: bool, builder: ProblemBuilder) -> None:
    if node.primitive == "!=":
        raise ModelError("`!=` between reals has no gradient", node.span, "choose one side, with `<=` or `>=`")
    left, right = node.arguments if node.primitive[0] != ">" else reversed(node.arguments)
    difference = build.take(build.subtract(left, right, node.span), elements.index)
    check_differentiable(difference)
    builder.record_strategy("Taylor")
    builder.nonlinear_constraints.append(
        NonlinearConstraints(difference, node.primitive == "==", elements.weight, hard, builder.source)
    )

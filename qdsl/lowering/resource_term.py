"""The resource strategy: `no_overlap`, `cumulative` and pairwise disjunctions become one `ResourceTerm`.

Times are counted in steps of the start variables, so that each interval begins at a value index plus an integer.
"""

import math
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints, concatenate_ranges
from qdsl.lowering.analysis import map_to_child_indices
from qdsl.lowering.auxiliary import to_condition
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.undefined_values import is_finite
from qdsl.model import build
from qdsl.model.graph import FREE, Apply, Cumulative, Node, Read, Reduce, sort_topologically
from qdsl.model.resource_usage import trace_elements
from qdsl.problem import Factors, Polynomials, Problem
from qdsl.problem.connectivity import label_components
from qdsl.problem.dependencies import list_variables, mark_inputs, split_linear_terms
from qdsl.problem.resources import STEP_TOLERANCE, Disjunctions, Intervals, ResourceTerm

_MIN_DISJUNCTIVE_LOG_STATES = 34 * math.log(2)
"""Pairwise disjunctions over fewer assignments than this are left as they are, since those can be enumerated."""
_MAX_DISJUNCTS = 8
_STRICT_MARGIN = 1e3 * STEP_TOLERANCE
_MAX_TIME = 2.0**48


def add_intervals(node: Cumulative, index: Ints, expander: Expander) -> bool:
    """Keep the elements `index` of `node` as resources. Return False if they must be expanded instead."""
    builder, count = expander.builder, node.arguments[0].shape[-1]
    if builder.resources is None or not count:
        return False
    members = concatenate_ranges(index * count, np.full(len(index), count))
    begin, duration, demand = (builder.merge_terms(expander(x).take_rows(members)) for x in node.arguments[:3])
    capacity = builder.merge_terms(expander(node.arguments[3]).take_rows(index))
    is_free = (np.arange(len(builder.domain_sizes)) < builder.decision_count) & (builder.permutation_index < 0)
    linear, _ = split_linear_terms(begin, is_free)
    # The variable with the most values is the start. Any others shift it.
    order = np.lexsort((-builder.domain_sizes[linear.variables[:, 0]], linear.row))
    linear = linear.select(order[np.unique(linear.row[order], return_index=True)[1]])
    resource, start, step = np.repeat(np.arange(len(index)), count), np.full(len(members), -1), np.ones(len(index))
    start[linear.row], step[resource[linear.row]] = linear.variables[:, 0], linear.coefficient
    if not len(linear) or (step <= 0).any() or (linear.coefficient != step[resource[linear.row]]).any():
        return False
    offset = Polynomials.add([begin, Polynomials.from_blocks(0 * begin.constant, [linear]).scale_rows(-1.0)])
    offset, duration = (builder.merge_terms(each).scale_rows(1 / step[resource]) for each in (offset, duration))
    offset = offset.add_constant(-(offset.constant[::count] % 1)[resource])
    numbers = np.concatenate([offset.constant, *(block.coefficient for block in offset.blocks)])
    if (np.abs(numbers - np.rint(numbers)) > STEP_TOLERANCE / 2).any():
        return False
    if not (_are_small(Polynomials.stack([offset, duration]), builder) and is_finite(demand) and is_finite(capacity)):
        return False
    builder.record_strategy("resource")
    builder.resources.append(Intervals(start, offset, duration, demand, resource, capacity))
    return True


def _are_small(times: Polynomials, builder: ProblemBuilder) -> bool:
    return bool((np.abs(times.compute_bounds(builder.domain_sizes)) < _MAX_TIME).all())


def add_disjunctions(node: Apply | Reduce, index: Ints, expander: Expander) -> Bools:
    """Keep the elements `index` of `node` of the form `a + d <= b or b + e <= a or ...`; return which those are.

    One of `a` and `b` may be a constant.
    """
    builder, count = expander.builder, len(index)
    is_matched = np.zeros(count, bool)
    if builder.resources is None or node.uses & FREE or not _has_many_states(node):
        return is_matched
    disjuncts = _list_disjuncts(node, index)
    is_order = [isinstance(part, Apply) and part.primitive in ("<=", "<", ">=", ">") for part, _ in disjuncts]
    if sum(is_order) != 2 or len(disjuncts) > _MAX_DISJUNCTS:
        return is_matched
    orders = [disjunct for disjunct, is_selected in zip(disjuncts, is_order, strict=True) if is_selected]
    if not all(
        expander.analysis.is_polynomial(side) or _is_shifted(side, expander) for x, _ in orders for side in x.children
    ):
        return is_matched
    (first_excess, first_margin), (second_excess, second_margin) = (_expand_excess(*x, expander) for x in orders)
    ids = np.arange(len(builder.domain_sizes))
    is_wide = (ids < builder.decision_count) & (builder.domain_sizes > 2) & ~builder.is_category(ids)
    # The start variables are those that cancel in the sum of the two sides.
    total, _ = split_linear_terms(builder.merge_terms(Polynomials.add([first_excess, second_excess])), is_wide)
    linear, _ = split_linear_terms(first_excess, is_wide)
    keys = [terms.row * len(ids) + terms.variables[:, 0] for terms in (linear, total)]
    linear = linear.select(~np.isin(keys[0], keys[1]))
    term_counts, sums = np.bincount(linear.row, minlength=count), np.bincount(linear.row, linear.coefficient, count)
    is_matched = ((term_counts == 2) & (sums == 0)) | (term_counts == 1)
    if not is_matched.any() or not _are_small(Polynomials.stack([first_excess, second_excess]), builder):
        return np.zeros(count, bool)
    rows, linear = np.flatnonzero(is_matched), linear.select(is_matched[linear.row])
    first, second, step = np.full(count, -1), np.full(count, -1), np.ones(count)
    for variables, is_side in ((first, linear.coefficient > 0), (second, linear.coefficient < 0)):
        variables[linear.row[is_side]] = linear.variables[is_side, 0]
    step[linear.row] = np.abs(linear.coefficient)
    difference = Polynomials.from_blocks(np.zeros(count), [linear])
    first_gap, second_gap = (
        builder.merge_terms(Polynomials.add([excess, difference.scale_rows(sign)]))
        .take_rows(rows)
        .scale_rows(1 / step[rows])
        .add_constant(margin)
        for excess, sign, margin in ((first_excess, -1.0, first_margin), (second_excess, 1.0, second_margin))
    )
    exemptions = [
        expander(to_condition(part)).take_rows(elements[rows])
        for (part, elements), is_selected in zip(disjuncts, is_order, strict=True)
        if not is_selected
    ]
    exemption = builder.merge_terms(Polynomials.add([Polynomials(np.zeros(len(rows))), *exemptions]))
    builder.record_strategy("resource")
    pairs = Disjunctions(first[rows], second[rows], first_gap, second_gap, exemption)
    mirrored = Disjunctions(pairs.second, pairs.first, second_gap, first_gap, exemption)
    builder.resources += [pairs.select(pairs.first >= 0), mirrored.select(pairs.first < 0)]
    return is_matched


def _has_many_states(node: Node) -> bool:
    """Return True if the ordered variables that `node` reads have too many assignments to enumerate."""
    variables = {part.variable for part in sort_topologically([node]) if isinstance(part, Read)}
    sizes = (digit.size for x in variables if x.kind in ("integer", "real") for digit in x.digits)
    return sum(float(np.log(size).sum()) for size in sizes) > _MIN_DISJUNCTIVE_LOG_STATES


def _is_shifted(node: Node, expander: Expander) -> bool:
    """Return True if `node` is a sum with an affine part, such as a start plus a duration that is looked up."""
    node, _ = trace_elements(node, np.zeros(0, np.int64))
    if not (isinstance(node, Apply) and node.primitive == "add"):
        return bool(node.uses) and expander.analysis.is_affine(node)
    return any(_is_shifted(term, expander) for term in node.arguments)


def _list_disjuncts(root: Node, index: Ints) -> list[tuple[Node, Ints]]:
    disjuncts, pending = list[tuple[Node, Ints]](), [(root, index)]
    for _ in range(2 * _MAX_DISJUNCTS):
        if pending:
            node, index = trace_elements(*pending.pop())
            if isinstance(node, Apply) and node.primitive == "or":
                pending += [(side, map_to_child_indices(node, side, index)) for side in node.arguments]
            else:
                disjuncts.append((node, index))
    return [] if pending else disjuncts


def _expand_excess(comparison: Node, index: Ints, expander: Expander) -> tuple[Polynomials, float]:
    """Return what the elements `index` of `comparison` require to be at most 0, and a margin if that is strict."""
    assert isinstance(comparison, Apply)
    left, right = comparison.arguments[:: 1 if comparison.primitive[0] == "<" else -1]
    excess = expander.builder.merge_terms(expander(build.subtract(left, right)).take_rows(index))
    return excess, _STRICT_MARGIN * (comparison.primitive in ("<", ">"))


def attach_resource_term(problem: Problem, builder: ProblemBuilder) -> Problem | None:
    """Return `problem` with the resources of `builder` as a term, or None if they are better expanded."""
    intervals = _concatenate_intervals([part for part in builder.resources or () if isinstance(part, Intervals)])
    pairs = _concatenate_disjunctions([part for part in builder.resources or () if isinstance(part, Disjunctions)])
    expressions = [intervals.offset, intervals.duration, intervals.demand, intervals.capacity]
    expressions += [pairs.first_gap, pairs.second_gap, pairs.exemption]
    starts = np.concatenate([intervals.start[intervals.start >= 0], pairs.first, pairs.second[pairs.second >= 0]])
    parameters, ids = np.concatenate(list(map(list_variables, expressions))), np.arange(len(problem.domain_sizes))
    if mark_inputs(problem, np.isin(ids, parameters))[starts].any() or problem.domain_sizes[starts].max() > _MAX_TIME:
        return None
    links = pairs.select(pairs.second >= 0)
    if not len(intervals.start) and (not len(links.first) or _can_enumerate_components(problem, links)):
        return None
    variables = np.union1d(starts, parameters)
    positions, origins = np.full(len(ids) + 1, -1), np.zeros(len(ids), np.int64)
    positions[variables] = np.arange(len(variables))
    for variable in (x for x in builder.variable_map.variables if len(x.digits) == 1 and x.options is None):
        steps = np.where(variable.digits[0].step > 0, variable.digits[0].step, 1)
        origins[builder.variable_map.decision_ids[variable.name][0]] = np.clip(
            variable.lower / steps, -_MAX_TIME, _MAX_TIME
        )
    offset, duration, demand, capacity, *pair_columns = (each.rename_variables(positions) for each in expressions)
    term = ResourceTerm(
        variables,
        next(source for source, strategies in builder.strategies.items() if "resource" in strategies),
        Intervals(positions[intervals.start], offset, duration, demand, intervals.resource, capacity),
        Disjunctions(positions[pairs.first], positions[pairs.second], *pair_columns),
        origins[variables],
    )
    return replace(problem, global_terms=(term,))


def _can_enumerate_components(problem: Problem, pairs: Disjunctions) -> bool:
    scope = np.column_stack([pairs.first, pairs.second])
    links = Factors(scope, 0 * scope, 0 * pairs.first, np.zeros(len(scope)), np.zeros(1), True, 0)
    labels = label_components(replace(problem, factors=(*problem.factors, links)), include_unused=True)
    log_states = np.bincount(labels[: problem.decision_count], np.log(problem.domain_sizes[: problem.decision_count]))
    return bool(log_states.max() <= _MIN_DISJUNCTIVE_LOG_STATES)


def _concatenate_intervals(parts: list[Intervals]) -> Intervals:
    empty, offsets = np.zeros(0, np.int64), np.cumsum([0, *(len(part.capacity) for part in parts)])
    return Intervals(
        np.concatenate([empty, *(part.start for part in parts)]),
        Polynomials.stack([part.offset for part in parts]),
        Polynomials.stack([part.duration for part in parts]),
        Polynomials.stack([part.demand for part in parts]),
        np.concatenate([empty, *(part.resource + offset for part, offset in zip(parts, offsets, strict=False))]),
        Polynomials.stack([part.capacity for part in parts]),
    )


def _concatenate_disjunctions(parts: list[Disjunctions]) -> Disjunctions:
    empty = np.zeros(0, np.int64)
    return Disjunctions(
        np.concatenate([empty, *(part.first for part in parts)]),
        np.concatenate([empty, *(part.second for part in parts)]),
        Polynomials.stack([part.first_gap for part in parts]),
        Polynomials.stack([part.second_gap for part in parts]),
        Polynomials.stack([part.exemption for part in parts]),
    )

"""`no_overlap` and `cumulative` as comparisons, which have an exact BQM.

Over a short horizon the load is checked at every time. Otherwise it is checked at each start, since it rises only
then. With unit demands and capacity that is equivalent to a disjunction for each pair, which needs fewer variables.
"""

import numpy as np

from qdsl._utils.arrays import compute_offsets
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.variable_indices import recode_as_one_hot
from qdsl.model import build
from qdsl.model.graph import Constant, Cumulative, Node

_MAX_HORIZON, _MAX_TIME_INDEXED_TERMS = 64, 2e6
_MAX_CONSTRAINED_HORIZON = 12
"""Beside other constraints: a precedence between wide one-hot starts is harder to sample than the pairwise form."""


def expand_cumulative(node: Cumulative, expander: Expander) -> Node:
    """Return a condition that is equivalent to `node`."""
    if (time_indexed := _bound_load_at_each_time(node, expander)) is not None:
        return time_indexed
    count = node.arguments[0].shape[-1]
    expander.builder.check_term_count(4.0 * node.size * count**2)
    begin, duration, demand = (build.reshape(argument, (node.size, count)) for argument in node.arguments[:3])
    capacity, finish = build.reshape(node.arguments[3], (node.size, 1)), build.apply("add", begin, duration)
    if all(isinstance(argument, Constant) and (argument.value == 1).all() for argument in (demand, capacity)):
        return build.reshape(_separate_pairs(begin, finish, duration), node.shape)
    times = begin
    if _may_be_negative(demand, expander):  # then the load also rises when an interval finishes
        times = build.rearrange(lambda *arrays: np.hstack(arrays), begin, finish)
    times = build.reshape(times, (*times.shape, 1))
    begin, finish, demand = (build.reshape(each, (node.size, 1, count)) for each in (begin, finish, demand))
    has_begun = build.apply("<=", begin, times, span=node.span)
    if _may_be_negative(duration, expander):
        is_running = build.apply("and", has_begun, build.apply("<", times, finish, span=node.span))
    else:
        is_running = build.subtract(has_begun, build.apply("<=", finish, times, span=node.span))
    loads = build.reduce_axis("sum", build.apply("multiply", demand, is_running))
    is_within = build.reduce_axis("all", build.apply("<=", loads, capacity, span=node.span))
    is_idle_feasible = build.apply(">=", node.arguments[3], 0, span=node.span)
    return build.apply("and", build.reshape(is_within, node.shape), is_idle_feasible)


def _bound_load_at_each_time(node: Cumulative, expander: Expander) -> Node | None:
    """Return `node` as a load constraint at each time, if its starts are narrow integers and the rest is data.

    With one-hot starts each load is linear. Comparisons between starts need an auxiliary bit and a slack each, which
    a sampler must change together with the start.
    """
    builder, (begin, duration, demand, capacity) = expander.builder, node.arguments
    if not begin.size or duration.uses or demand.uses or not expander.analysis.is_affine(begin):
        return None
    starts = builder.merge_terms(expander(begin))
    lower, upper = builder.compute_bounds(starts)
    numbers = np.concatenate([starts.constant, *(block.coefficient for block in starts.blocks)])
    horizon = upper.max() - lower.min() + 1
    term_count = horizon * (np.minimum(build.get_constant_value(duration), horizon).sum(axis=-1) ** 2).sum()
    blocks = (block for statement in builder.program.statements if not statement.sign for block in statement.blocks)
    has_only_resources = all(isinstance(block.node, Cumulative) for block in blocks)
    max_horizon = _MAX_HORIZON if has_only_resources else _MAX_CONSTRAINED_HORIZON
    is_small = horizon <= max_horizon and term_count <= _MAX_TIME_INDEXED_TERMS
    if not is_small or (starts.term_counts > 1).any() or (numbers % 1).any() or not builder.should_expand():
        return None
    for block in starts.blocks:
        recode_as_one_hot(block.variables, builder)
    times = np.arange(lower.min(), upper.max() + 1)[:, None]
    begin, duration, demand = (
        build.reshape(each, (*node.shape, 1, begin.shape[-1])) for each in (begin, duration, demand)
    )
    has_begun = build.apply("<=", begin, times, span=node.span)
    is_running = build.apply("and", has_begun, build.apply("<", build.subtract(times, duration), begin, span=node.span))
    loads = build.reduce_axis("sum", build.apply("multiply", demand, is_running))
    return build.reduce_axis("all", build.apply("<=", loads, build.reshape(capacity, (*node.shape, 1)), span=node.span))


def _may_be_negative(node: Node, expander: Expander) -> bool:
    builder = expander.builder
    return bool((builder.compute_bounds(builder.merge_terms(expander(node)))[0] < 0).any())


def _separate_pairs(begin: Node, finish: Node, duration: Node) -> Node:
    """Return, for each row, whether every two of its intervals are disjoint."""
    row_count, count = begin.shape
    rows = np.repeat(np.arange(row_count), count * (count - 1) // 2)
    first, second = (count * rows + np.tile(side, row_count) for side in np.triu_indices(count, 1))
    if isinstance(duration, Constant):
        is_needed = (duration.value.ravel()[first] > 0) & (duration.value.ravel()[second] > 0)
        rows, first, second = rows[is_needed], first[is_needed], second[is_needed]
    cases = [
        build.apply("<=", build.take(finish, a), build.take(begin, b)) for a, b in ((first, second), (second, first))
    ]
    if not isinstance(duration, Constant):
        cases += [build.take(build.apply("<=", duration, 0), side) for side in (first, second)]
    is_disjoint = build.reduce_axis("any", build.rearrange(lambda *arrays: np.stack(arrays, -1), *cases))
    return build.reduce("all", is_disjoint, compute_offsets(np.bincount(rows, minlength=row_count)), (row_count,))

"""The interpreter of the expression graph: set inputs, propagate them level by level, then commit or revert."""

import math
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.reference import make_reference
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.functions import apply_binary_operation, apply_function
from qdsl.solvers.local_search.expression.low_rank import clear_changes, commit_matrix, update_matrix
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.search_state import Record

_MAX_CANCELLATION = 1e5
"""A sum is recomputed when it falls this far below its peak, whose rounding error it still holds."""
_MAX_EXACT_INTEGER = 2.0**52
_MIN_SOFT_SUM, _MAX_SOFT_SUM = 1e-2, 1e9
"""Outside this range, the reference of a soft maximum moves to its largest item."""
_NODE_WORK, _EDGE_WORK = 8, 3


class _HotArrays(NamedTuple):
    """What the inner loops use. It is read from the graph once, since any store could change a referenced graph."""

    nodes: Array
    values: Floats
    edges: Array
    levels: Array
    queue: Array


@helper
def set_input(graph: ExpressionGraph, variable: int, value_index: int) -> None:
    index = graph.inputs[np.uint64(variable)]
    if index >= 0:
        node = graph.nodes[np.uint64(index)]
        node.result = value_index
        _mark_dirty(graph, node, index)


@helper
def _mark_dirty(graph: ExpressionGraph | _HotArrays, node: Record, index: int) -> None:
    if not node.is_dirty:
        node.is_dirty = True
        level = graph.levels[node.level]
        graph.queue[level.stop] = index
        level.stop += 1


@helper(inline=False)
def propagate_levels(graph: ExpressionGraph, first_level: int, last_level: int) -> None:
    """Evaluate the dirty nodes of `range(first_level, last_level)`, and push their changes."""
    work: int | np.int64
    arrays, work = _HotArrays(graph.nodes, graph.values, graph.edges, graph.levels, graph.queue), 0
    for level_index in range(np.uint64(first_level), np.uint64(last_level)):
        level = arrays.levels[level_index]
        work += 1 + _NODE_WORK * (np.int64(level.stop) - np.int64(level.start))
        for position in range(level.start, level.stop):
            index = arrays.queue[position]
            node, old = arrays.nodes[index], arrays.values[index]
            new = _evaluate_node(graph, node, index)
            if new != old or node.operation == records.MATRIX:
                arrays.values[index] = new
                if not abs(new - old) < np.inf:
                    graph.counters[0].undefined_count += int(math.isfinite(old)) - int(math.isfinite(new))
                work += _EDGE_WORK * (np.int64(node.edge_stop) - np.int64(node.edge_start))
                _push_change(graph, arrays, node, old, new)
    graph.counters[0].work += work


@helper
def _evaluate_node(graph: ExpressionGraph, node: Record, index: int) -> float:
    result, function = node.result, node.function
    if node.operation == records.SUM:
        is_exact = node.is_integer and node.state < _MAX_EXACT_INTEGER
        if abs(result) < np.inf and (is_exact or abs(result) * _MAX_CANCELLATION >= node.state):
            node.state = abs(result) if abs(result) > node.state else node.state
        else:
            result = _recompute_sum(graph, node, index)
    elif node.operation == records.PRODUCT:
        result = 1.0
        for position in range(graph.argument_starts[index], graph.argument_starts[index + np.uint32(1)]):
            result *= graph.values[graph.arguments[position].node]
    elif node.operation != records.INPUT:
        result = _compute_operation(graph, node, index)
    if function == records.IDENTITY:
        return result
    if function == records.RECIPROCAL:
        return 1 / (result + 0.0)
    if function == records.SQUARE:
        return result * result
    if function == records.IS_ZERO:
        return 1.0 if result == 0 else 0.0
    if function == records.SELECT:
        return graph.values[graph.references[np.uint64(result)]] if abs(result) < np.inf else np.nan
    graph.counters[0].work += 20 if function > records.SQRT else 3
    return apply_function(function, result, node.parameter)


@helper(inline=False)
def _recompute_sum(graph: ExpressionGraph, node: Record, index: int) -> float:
    total, start, stop = node.bias, graph.argument_starts[index], graph.argument_starts[index + np.uint32(1)]
    for position in range(start, stop):
        edge = graph.arguments[position]
        term = graph.values[edge.node]
        if edge.kind == records.PRODUCT_EDGE:
            term *= graph.values[edge.other]
        elif edge.kind == records.DIFFERENCE_EDGE:
            term = (term - graph.values[edge.other]) ** 2
        total += edge.weight * term
    graph.counters[0].work += np.int64(stop) - np.int64(start)
    node.result, node.state = total, abs(total) if math.isfinite(total) else 0.0
    return total


@helper(inline=False)
def _compute_operation(graph: ExpressionGraph, node: Record, index: int) -> float:
    """Return the result of any operation but a sum, a product or an input."""
    operation, values, arguments = node.operation, graph.values, graph.arguments
    start, stop = graph.argument_starts[index], graph.argument_starts[index + np.uint32(1)]
    if operation == records.MAXIMUM:
        if node.state <= 0 or not math.isfinite(node.result):
            node.result, node.state, _ = _find_maximum(graph, start, stop)
        return node.result
    if operation == records.SOFT_MAXIMUM:
        if not (_MIN_SOFT_SUM <= node.result < np.inf and node.committed_result < _MAX_SOFT_SUM):
            node.state, node.result = _find_maximum(graph, start, stop)[0], 0.0
            for position in range(start, stop):
                node.result += _compute_soft_term(node, arguments[position].weight * values[arguments[position].node])
            graph.counters[0].work += 4 * (np.int64(stop) - np.int64(start))
        norm = node.result ** (1 / 32)
        return node.state + 32 * (norm - 1) / node.parameter if math.isfinite(node.state) else node.state
    if operation == records.ARGMAX:
        return float(_find_maximum(graph, start, stop)[2])
    if operation == records.MATRIX:
        logdet, deficiency = update_matrix(graph, np.uint64(node.parameter))
        graph.counters[0].undefined_count += deficiency - int(node.state)
        node.state = deficiency
        return logdet
    first, second = values[arguments[start].node], values[arguments[start + np.uint32(1)].node]
    if operation == records.WHERE:
        return second if abs(first) > 0 else values[arguments[start + np.uint32(2)].node]
    if operation == records.DIVIDE:
        return first / (second + 0.0)
    return apply_binary_operation(operation, first, second, node.parameter, node.bias)


@helper
def _find_maximum(graph: ExpressionGraph, start: int, stop: int) -> tuple[float, int, int]:
    """Return the maximum of the weighted arguments, its multiplicity and its first index. NaN exceeds any number."""
    first: Any
    maximum, count, first = -np.inf, 0, 0
    graph.counters[0].work += np.int64(stop) - np.int64(start)
    for position in range(start, stop):
        item = graph.arguments[position].weight * graph.values[graph.arguments[position].node]
        if not item < maximum:
            if item != maximum:
                maximum, count, first = item, 0, np.int64(position) - np.int64(start)
            count += 1
            if math.isnan(item):
                break
    return maximum, count, first


@helper
def _compute_soft_term(node: Record, item: float) -> float:
    """Return `(1 + z / 32)^32`, a cheap `exp(z)`, where z is the sharpness times `item` minus the reference."""
    base = 1 + (item - node.state) * node.parameter * (1 / 32)
    term = 0.0 if base < 0 else base
    for _ in range(5):
        term *= term
    return term


@helper
def _push_change(graph: ExpressionGraph, arrays: _HotArrays, source: Record, old: float, new: float) -> None:
    """Update the targets of `source`. Nodes change one at a time, so the deltas of a product of two sum exactly."""
    for position in range(source.edge_start, source.edge_stop):
        edge = arrays.edges[position]
        kind, target = edge.kind, arrays.nodes[edge.node]
        if kind == records.DIFFERENCE_EDGE:
            target.result += edge.weight * (new - old) * (new + old - 2 * arrays.values[edge.other])
        elif kind == records.LINEAR_EDGE:
            target.result += edge.weight * (new - old)
        elif kind == records.STALE_EDGE:
            target.result = np.nan
        elif kind == records.SOFT_MAXIMUM_EDGE:
            target.result += _compute_soft_term(target, edge.weight * new) - _compute_soft_term(
                target, edge.weight * old
            )
        elif kind == records.MAXIMUM_EDGE:
            before, after = edge.weight * old, edge.weight * new
            if after < target.result and before < target.result:
                continue
            if after <= target.result:
                target.state += int(after == target.result) - int(before == target.result)
            elif not math.isnan(target.result):
                target.result, target.state = after, 1.0
        elif kind == records.MATCH_EDGE:
            if new != edge.weight and old != edge.weight:
                continue
            target.result = new - edge.weight
        elif kind == records.PRODUCT_EDGE:
            if arrays.values[edge.other] == 0 and abs(new - old) < np.inf:
                continue
            target.result += edge.weight * (new - old) * arrays.values[edge.other]
        elif kind == records.OUTPUT_EDGE:
            counters = graph.counters[0]
            graph.changed_violations[counters.changed_violation_count] = edge.other
            counters.changed_violation_count += 1
            continue
        elif not graph.outer_products[edge.other].is_changed:
            block = graph.blocks[np.uint64(target.parameter)]
            graph.outer_products[edge.other].is_changed = True
            graph.changed_products[block.start + block.changed_count] = edge.other
            block.changed_count += 1
        _mark_dirty(arrays, target, edge.node)


@helper(inline=False)
def commit_nodes(graph: ExpressionGraph) -> None:
    """Accept the trial values. Every level must have been propagated."""
    for level in graph.levels:
        for position in range(level.start, level.stop):
            index = graph.queue[position]
            node = graph.nodes[index]
            node.committed_result, node.committed_state, node.is_dirty = node.result, node.state, False
            graph.committed_values[index] = graph.values[index]
            if node.operation == records.MATRIX:
                block = graph.blocks[np.uint64(node.parameter)]
                for slot in range(np.uint64(block.slot_start), np.uint64(block.slot_stop)):
                    graph.committed_values[slot] = graph.values[slot]
                commit_matrix(graph, np.uint64(node.parameter))
        level.stop = level.start
    counters = graph.counters[0]
    counters.committed_undefined_count, counters.changed_violation_count = counters.undefined_count, 0


@helper(inline=False)
def revert_nodes(graph: ExpressionGraph) -> None:
    """Restore the committed values, after propagating any number of levels."""
    nodes, queue, values, committed_values = graph.nodes, graph.queue, graph.values, graph.committed_values
    for level in graph.levels:
        for position in range(level.start, level.stop):
            index = queue[position]
            node = nodes[index]
            node.result, node.state, node.is_dirty = node.committed_result, node.committed_state, False
            values[index] = committed_values[index]
            if node.operation == records.MATRIX:
                block = graph.blocks[np.uint64(node.parameter)]
                for slot in range(np.uint64(block.slot_start), np.uint64(block.slot_stop)):
                    values[slot] = committed_values[slot]
                clear_changes(graph, block)
        level.stop = level.start
    counters = graph.counters[0]
    counters.undefined_count, counters.changed_violation_count = counters.committed_undefined_count, 0


@kernel
def refresh_nodes(graph: ExpressionGraph) -> None:
    """Evaluate and commit the nodes that have been marked dirty from Python."""
    reference = make_reference(graph)
    propagate_levels(reference, 0, len(graph.levels))
    commit_nodes(reference)

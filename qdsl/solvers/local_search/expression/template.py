"""Builds one expression graph for all the `ExpressionTerm`s of a problem, and sets its state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.lowering.expression_term import ExpressionTerm
from qdsl.model import build
from qdsl.model.graph import Join
from qdsl.solvers.local_search.expression import records
from qdsl.solvers.local_search.expression.builder import GraphBuilder
from qdsl.solvers.local_search.expression.flattening import Flattener
from qdsl.solvers.local_search.expression.propagation import refresh_nodes
from qdsl.solvers.local_search.expression.records import ExpressionGraph
from qdsl.solvers.local_search.expression.rewriting import build_violations, expand_composites, smooth_extrema

_READ_ONLY_FIELDS = ("edges", "arguments", "argument_starts", "references", "inputs", "violations")
_SOFT_WIDTH = 0.1
"""The width of a smooth maximum, as a fraction of the gap between its leading items at a random state."""
_PROBE_COUNT = 48
_MAX_PROBE_WORK = 20_000_000


def build_expression_graph(terms: Sequence[ExpressionTerm], variable_count: int) -> ExpressionGraph:
    """Flatten `terms`. Raise `UnsupportedNodeError` if the graph lacks one of their operations."""
    builder = GraphBuilder()
    input_nodes = builder.add_inputs(np.arange(variable_count))
    inputs = {
        variable: input_nodes[term.variables[term.inputs.decision_ids[variable.name]]]
        for term in terms
        for variable in term.inputs.variables
    }
    with np.errstate(all="ignore"):
        objective = build.apply("add", 0.0, *(term.objective for term in terms))
        objective, *conditions = expand_composites([objective, *(term.condition for term in terms)])
        energy, parts = smooth_extrema(objective), tuple(map(build_violations, conditions))
        violations = Join((sum(part.size for part in parts),), None, parts)
        flattener = Flattener([energy, objective, violations], inputs, builder)
        roots = [flattener.get_scalars(root) for root in (energy, objective, violations)]
    return builder.build_graph(int(roots[0][0]), int(roots[1][0]), roots[2], variable_count)


def copy_graph(graph: ExpressionGraph) -> ExpressionGraph:
    """Return a graph for one kernel, which shares the read-only arrays."""
    arrays = graph._asdict().items()
    return graph._replace(**{name: array.copy() for name, array in arrays if name not in _READ_ONLY_FIELDS})


def mark_nodes(graph: ExpressionGraph, indices: Ints) -> None:
    """Queue the ascending nodes `indices`, while no other node is dirty."""
    node_levels, levels = graph.nodes["level"][indices].astype(np.int64), graph.levels
    graph.nodes["is_dirty"][indices] = True
    graph.queue[levels["start"][node_levels] + np.arange(len(indices)) - np.searchsorted(node_levels, node_levels)] = (
        indices
    )
    levels["stop"] = levels["start"] + np.bincount(node_levels, minlength=len(levels))


def set_assignment(graph: ExpressionGraph, assignment: Ints) -> None:
    """Evaluate every node from scratch at `assignment`."""
    nodes, is_read = graph.nodes, graph.inputs >= 0
    nodes["result"], nodes["state"], graph.blocks["update_count"] = np.nan, 0, -1
    nodes["result"][graph.inputs[is_read]] = assignment[is_read]
    graph.counters["undefined_count"] = np.count_nonzero(~np.isfinite(graph.values[: len(nodes)]))
    mark_nodes(graph, np.arange(len(nodes)))
    refresh_nodes(graph)


def rebase_soft_maxima(graph: ExpressionGraph, indices: Ints) -> None:
    """Move the references of the soft maxima `indices` to their current largest items."""
    graph.nodes["result"][indices] = np.nan
    mark_nodes(graph, indices)
    refresh_nodes(graph)


@dataclass(frozen=True, eq=False)
class ExpressionTemplate:
    """A graph with the scales that were measured on it."""

    graph: ExpressionGraph
    soft_maxima: Ints
    violation_units: Floats
    """The reciprocal of a typical change in each violation."""
    move_work: int
    """The mean work of changing one variable."""

    @staticmethod
    def from_graph(graph: ExpressionGraph, assignment: Ints, domain_sizes: Ints) -> ExpressionTemplate:
        """Calibrate `graph` in place, around the random `assignment`."""
        soft_maxima = np.flatnonzero(graph.nodes["operation"] == records.SOFT_MAXIMUM)
        graph.nodes["parameter"][soft_maxima] = 1.0
        set_assignment(graph, assignment)
        graph.nodes["parameter"][soft_maxima] = [1 / _choose_soft_width(graph, index) for index in soft_maxima.tolist()]
        rebase_soft_maxima(graph, soft_maxima)
        return ExpressionTemplate(graph, soft_maxima, *_probe_changes(graph, domain_sizes))


def _choose_soft_width(graph: ExpressionGraph, index: int) -> float:
    arguments = graph.arguments[graph.argument_starts[index] : graph.argument_starts[index + 1]]
    items = arguments["weight"] * graph.values[arguments["node"]]
    items = np.sort(items[np.isfinite(items)])[::-1]
    gaps = items[:1] - items[min(int(np.sqrt(2 * len(items))), len(items) - 1) :]
    return _SOFT_WIDTH * float(gaps[gaps > 0][0] if gaps.any() else 1.0)


def _probe_changes(graph: ExpressionGraph, domain_sizes: Ints) -> tuple[Floats, int]:
    """Change random variables one at a time. Return the violation units and the mean work."""
    random, variables = np.random.default_rng(0), np.flatnonzero((graph.inputs >= 0) & (domain_sizes > 1))
    totals, counts, works = np.zeros(len(graph.violations)), np.zeros(len(graph.violations)), [0]
    while len(variables) and len(works) <= _PROBE_COUNT and sum(works) < _MAX_PROBE_WORK:
        variable, before = random.choice(variables), graph.values[graph.violations]
        index, size = graph.inputs[variable], domain_sizes[variable]
        graph.nodes["result"][index] = (graph.values[index] + random.integers(1, size)) % size
        graph.counters["work"] = 0
        mark_nodes(graph, np.array([index]))
        refresh_nodes(graph)
        changes = np.abs(graph.values[graph.violations] - before)
        totals, counts = totals + changes, counts + (changes > 0)
        works.append(int(graph.counters["work"][0]))
    graph.counters["work"] = 0
    typical_change = totals.sum() / counts.sum() if counts.any() else 1.0
    return (counts + 1) / (totals + typical_change), int(np.median(works))

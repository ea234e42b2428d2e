"""A problem with a resource term, restated over tasks."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Ints, find_unique_rows
from qdsl.problem import Polynomials, Problem
from qdsl.problem.dependencies import list_variables
from qdsl.problem.resources import Disjunctions, Intervals, ResourceTerm, round_up_to_steps
from qdsl.solvers.scheduling.monotonicity import is_regular
from qdsl.solvers.scheduling.precedences import (
    PrecedenceGraph,
    bound_expressions,
    build_precedence_graph,
    label_graph_components,
)


@dataclass(frozen=True, eq=False)
class SchedulingProblem:
    """`intervals` and `disjunctions` refer to tasks, and their expressions to the variables of `problem`."""

    problem: Problem
    graph: PrecedenceGraph
    intervals: Intervals
    disjunctions: Disjunctions

    @property
    def task_count(self) -> int:
        return len(self.graph.earliest)

    @cached_property
    def is_time(self) -> Bools:
        return np.isin(np.arange(len(self.problem.domain_sizes)), self.graph.variables)

    @cached_property
    def modes(self) -> Ints:
        """The decisions that are not times."""
        return np.flatnonzero((~self.is_time & (self.problem.domain_sizes > 1))[: self.problem.decision_count])

    @cached_property
    def uses_resource(self) -> Bools:
        users = [self.intervals.start, self.disjunctions.first, self.disjunctions.second]
        return np.isin(np.arange(self.task_count), np.concatenate(users))

    @cached_property
    def task_pairs(self) -> Disjunctions:
        """The disjunctions other than fixed windows."""
        return self.disjunctions.select(self.disjunctions.second >= 0)

    @cached_property
    def is_sortable(self) -> bool:
        """Whether decoding the tasks in the order of a feasible schedule's times delays none of them."""
        intervals, pairs, problem = self.intervals, self.task_pairs, self.problem
        is_offset = (intervals.offset.constant != 0) | (intervals.offset.term_counts > 0)
        gaps = Polynomials.stack([pairs.first_gap, pairs.second_gap])
        return bool(
            not (is_offset & (intervals.start >= 0)).any()
            and (pairs.first != pairs.second).all()
            and (bound_expressions(intervals.demand, problem)[0] >= 0).all()
            and (round_up_to_steps(bound_expressions(gaps, problem)[0]) > 0).all()
            and (self.graph.min_lags[self.graph.arcs.tail >= 0] >= 0).all()
        )

    @cached_property
    def is_regular(self) -> bool:
        return is_regular(self.graph.remainder, self.is_time)

    def encode_times(self, times: Ints) -> Ints:
        """Return the assignments for the rows of `times`, clipped to their domains and with every mode at index 0."""
        graph, problem = self.graph, self.problem
        assignments = np.zeros((len(times), len(problem.domain_sizes)), np.int64)
        assignments[:, graph.variables] = times[:, graph.task] - graph.origin
        for group in problem.permutations:
            assignments[:, group] = np.arange(len(group))
        return np.clip(assignments, 0, problem.domain_sizes - 1)[:, : problem.decision_count]


def analyze_problem(problem: Problem) -> SchedulingProblem:
    (term,) = problem.global_terms
    assert isinstance(term, ResourceTerm)
    ids, intervals, pairs = np.append(term.variables, -1), term.intervals, term.disjunctions
    expressions = [intervals.offset, intervals.duration, intervals.demand, intervals.capacity]
    expressions = [e.rename_variables(ids) for e in (*expressions, pairs.first_gap, pairs.second_gap, pairs.exemption)]
    offset, duration, demand, capacity, first_gap, second_gap, exemption = expressions
    # A task's time is the earliest begin of its intervals, so that most offsets are 0.
    origins, has_start = term.origins.copy(), intervals.start >= 0
    origins[intervals.start[has_start]] = np.iinfo(np.int64).max
    np.minimum.at(origins, intervals.start[has_start], round_up_to_steps(offset.constant)[has_start])
    starts = np.unique(np.concatenate([intervals.start[has_start], pairs.first, pairs.second[pairs.second >= 0]]))
    parameters = np.concatenate(list(map(list_variables, expressions)))
    graph = _align_milestones(build_precedence_graph(problem, ids[starts], origins[starts], parameters), ids[starts])

    task, origin = np.full(len(problem.domain_sizes) + 1, -1), np.zeros(len(problem.domain_sizes) + 1, np.int64)
    task[graph.variables], origin[graph.variables] = graph.task, graph.origin
    task, origin = task[ids], origin[ids]
    offset, shift = offset.add_constant(-origin[intervals.start]), origin[pairs.second] - origin[pairs.first]
    intervals = Intervals(task[intervals.start], offset, duration, demand, intervals.resource, capacity)
    gaps = first_gap.add_constant(shift), second_gap.add_constant(-shift)
    pairs = Disjunctions(task[pairs.first], task[pairs.second], *gaps, exemption)
    return SchedulingProblem(problem, graph, *_convert_cliques(intervals, pairs, len(graph.earliest)))


def _align_milestones(graph: PrecedenceGraph, starts: Ints) -> PrecedenceGraph:
    """Shift the origin of each task without a start variable, so that its smallest incoming lag is 0."""
    arcs, shifts = graph.arcs, np.zeros(len(graph.earliest) + 1, np.int64)
    is_milestone = ~np.isin(arcs.head, graph.task[np.isin(graph.variables, starts)]) & (arcs.tail >= 0)
    indices = np.flatnonzero(is_milestone)[np.argsort(arcs.head[is_milestone], kind="stable")]
    for group in np.split(indices, np.flatnonzero(np.diff(arcs.head[indices])) + 1) if len(indices) else ():
        shifts[arcs.head[group[0]]] = (shifts[arcs.tail[group]] - graph.min_lags[group]).max()
    arcs, back_arcs = (
        replace(each, lag=each.lag.add_constant(shifts[each.head] - shifts[each.tail]))
        for each in (arcs, graph.back_arcs)
    )
    return replace(
        graph,
        origin=graph.origin + shifts[graph.task],
        earliest=graph.earliest + shifts[:-1],
        latest=graph.latest + shifts[:-1],
        arcs=arcs,
        min_lags=graph.min_lags + shifts[arcs.head] - shifts[arcs.tail],
        back_arcs=back_arcs,
    )


@dataclass(frozen=True, eq=False)
class Cliques:
    """The connected components of the disjunctions that are complete graphs with constant positive gaps."""

    label: Ints
    """For each task; -1 outside any."""
    before: Ints
    after: Ints
    gap: Ints
    """For each ordered pair (`before`, `after`) of a clique."""
    min_gap: Ints
    """For each task."""


def find_cliques(pairs: Disjunctions, task_count: int) -> Cliques:
    label = label_graph_components(pairs.first, pairs.second, task_count, "weak")
    before, after = np.append(pairs.first, pairs.second), np.append(pairs.second, pairs.first)
    gaps = Polynomials.stack([pairs.first_gap, pairs.second_gap])
    gap = round_up_to_steps(gaps.constant)
    is_plain = (gaps.term_counts == 0) & (gap > 0) & (before != after)
    is_plain &= np.tile((pairs.exemption.term_counts == 0) & (pairs.exemption.constant <= 0), 2)
    # A pair that is stated twice needs the larger gap, since both gaps are positive.
    distinct, inverse = find_unique_rows(np.column_stack([before, after]))
    max_gap = np.zeros(len(distinct), np.int64)
    np.maximum.at(max_gap, inverse, gap)
    sizes = np.bincount(label)
    is_clique = (np.bincount(label[before[distinct]], minlength=len(sizes)) == sizes * (sizes - 1)) & (sizes > 1)
    is_clique[label[before[~is_plain]]] = False
    is_member = is_clique[label[before[distinct]]]
    before, after, gap = before[distinct][is_member], after[distinct][is_member], max_gap[is_member]
    min_gap = np.full(task_count, gap.max(initial=0))
    np.minimum.at(min_gap, before, gap)
    return Cliques(np.where(is_clique[label], label, -1), before, after, gap, min_gap * is_clique[label])


def _convert_cliques(intervals: Intervals, pairs: Disjunctions, task_count: int) -> tuple[Intervals, Disjunctions]:
    """Replace each clique without set-up times by a resource of capacity 1."""
    if not (pairs.second >= 0).any():
        return intervals, pairs
    cliques = find_cliques(pairs.select(pairs.second >= 0), task_count)
    setup_labels = cliques.label[cliques.before[cliques.gap > cliques.min_gap[cliques.before]]]
    is_converted = (cliques.label >= 0) & ~np.isin(cliques.label, setup_labels)
    tasks = np.flatnonzero(is_converted)[np.argsort(cliques.label[is_converted], kind="stable")]
    labels, resource = np.unique(cliques.label[tasks], return_inverse=True)

    def append_constants(expressions: Polynomials, values: Ints) -> Polynomials:
        return Polynomials.stack([expressions, Polynomials(values.astype(float))])

    intervals = Intervals(
        np.append(intervals.start, tasks),
        append_constants(intervals.offset, np.zeros_like(tasks)),
        append_constants(intervals.duration, cliques.min_gap[tasks]),
        append_constants(intervals.demand, np.ones_like(tasks)),
        np.append(intervals.resource, len(intervals.capacity) + resource),
        append_constants(intervals.capacity, np.ones_like(labels)),
    )
    return intervals, pairs.select(~is_converted[pairs.first] | (pairs.second < 0))

"""Detects a travelling salesman problem (TSP): a permutation whose variables form a cycle or a path over one table.

A path is closed through a dummy node, whose distances are the costs of starting and of ending at each node.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.problem import Problem
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate, build_template
from qdsl.solvers.local_search.kernels.base import CostModel, KernelFactory, SearchKernel
from qdsl.solvers.local_search.kernels.tsp_candidates import select_candidates
from qdsl.solvers.local_search.kernels.tsp_lin_kernighan import TourState, run_kicks
from qdsl.solvers.local_search.kernels.tsp_moves import MOVE_WORK, NEIGHBOUR_SLOTS, DistanceData, run_tsp_moves

_MIN_NODES = 5
_MAX_NEIGHBOURS = 24
_MIN_LIN_KERNIGHAN_NODES = 60
_KICK_SWEEP_WORK = 1_500
"""For each node."""


@dataclass(frozen=True, eq=False)
class TspInstance:
    distances: DistanceData
    constant: float
    sequence: Ints  # the variables, in the order of the cycle or path
    can_start: Bools  # the nodes that can come first; for a path, only the dummy node

    @cached_property
    def candidates(self) -> tuple[Array, Floats]:
        return select_candidates(self.distances.distance)

    def make_kernel(self, rng: Array, top: int) -> SearchKernel:
        """Lin-Kernighan reverses segments, and visits only local minima, which the next best tours seldom are."""
        is_large = len(self.can_start) >= _MIN_LIN_KERNIGHAN_NODES
        kernel = LinKernighanKernel if is_large and self.distances.is_symmetric and top == 1 else TspKernel
        return kernel(self, rng, top)


def match_tsp(problem: Problem) -> KernelFactory | None:
    n = problem.decision_count
    edge_count = sum(len(factors) for factors in problem.factors if factors.scope.shape[1] > 1)
    if n < _MIN_NODES or not n - 1 <= edge_count <= 2 * n or [len(group) for group in problem.permutations] != [n]:
        return None
    relaxed = _extract_unary_constraints(problem)
    if relaxed is None:
        return None
    template = build_template(relaxed[0])
    instance = (
        _build_instance(template, relaxed[1])
        if template.is_tabular and not template.graph.pairs.has_hard_links
        else None
    )
    return None if instance is None else instance.make_kernel


def _extract_unary_constraints(problem: Problem) -> tuple[Problem, Bools] | None:
    """Return `problem` without its constraints and a mask of the allowed values, if every constraint is unary."""
    n, parents = problem.decision_count, problem.parents
    allowed, domain = np.ones((n, n), bool), np.arange(n)
    if problem.definitions or sum(map(len, problem.constraints)) > 2 * n:
        return None
    for rows in problem.constraints:
        if not rows.is_hard or rows.expressions.degree != 1:
            return None
        terms, variable = rows.expressions.blocks[0], np.zeros(len(rows), np.int64)
        used = terms.variables[:, 0]
        variable[terms.row] = parents[used]
        if (variable[terms.row] != parents[used]).any():
            return None
        term_values = np.where(
            (used < n)[:, None], domain, (used - problem.first_indicator[parents[used]])[:, None] == domain
        )
        values = np.repeat(rows.expressions.constant[:, None], n, axis=1)
        np.add.at(values, terms.row, terms.coefficient[:, None] * term_values)
        violations = np.maximum(rows.lower[:, None] - values, values - rows.upper[:, None])
        np.logical_and.at(allowed, variable, violations <= rows.compute_tolerances(problem.domain_sizes)[:, None])
    for factors in (factors for factors in problem.factors if factors.is_hard):
        if factors.scope.shape[1] != 1:
            return None
        is_violated = factors.entries[factors.offset[:, None] + factors.strides * domain] != 0
        np.logical_and.at(allowed, factors.scope[:, 0], ~is_violated)
    return replace(
        problem, constraints=(), factors=tuple(block for block in problem.factors if not block.is_hard)
    ), allowed


def _build_instance(template: FactorGraphTemplate, allowed: Bools) -> TspInstance | None:
    restricted, biases = np.flatnonzero(~allowed.all(axis=1)), template.to_bias_matrix()
    path = _trace_path(template, int(restricted[0]) if len(restricted) else 0)
    if path is None or not allowed.any(axis=1).all():
        return None
    sequence, edges = path
    links, n = template.graph.pairs.links[edges], len(sequence)
    if any((links[name] != links[name][0]).any() for name in ("weight", "offset", "stride")):
        return None
    distance = links["weight"][0] * template.get_table(edges[0])
    # Biases that all positions share sum to a constant.
    constant, biases = template.constant + biases[sequence[1]].sum(), biases - biases[sequence[1]]
    if len(edges) == n:
        return (
            None
            if biases.any() or len(restricted) > 1
            else TspInstance(_build_distance_data(distance), constant, sequence, allowed[sequence[0]])
        )
    if biases[sequence[1:-1]].any() or not allowed[sequence[1:-1]].all():
        return None
    ends = sequence[[0, -1]]
    forbidden_cost = 2 * n * np.abs(distance[~np.eye(n, dtype=bool)]).max() + 4 * np.abs(biases).max() + 1
    distance = np.pad(distance, (0, 1))
    distance[n, :n], distance[:n, n] = biases[ends] + forbidden_cost * ~allowed[ends]
    return TspInstance(_build_distance_data(distance), constant, sequence, np.arange(n + 1) == n)


def _trace_path(template: FactorGraphTemplate, start: int) -> tuple[Ints, Ints] | None:
    """Return the variables in order and the links between them, if the links form exactly one cycle or path."""
    pairs, n = template.graph.pairs, template.problem.decision_count
    degrees = np.bincount(template.link_owners, minlength=n)
    if degrees.min() < 1 or degrees.max() > 2:
        return None
    others, firsts, lasts = pairs.links["other"], pairs.variables["link_start"], pairs.variables["link_stop"] - 1
    sequence, edges = [start if degrees.min() == 2 else int(degrees.argmin())], []
    for _ in range(len(others) // 2):
        first = firsts[sequence[-1]]
        edges.append(lasts[sequence[-1]] if len(sequence) > 1 and others[first] == sequence[-2] else first)
        sequence.append(int(others[edges[-1]]))
    return (np.array(sequence[:n]), np.array(edges)) if len(set(sequence[:n])) == n else None


def _build_distance_data(distance: Floats) -> DistanceData:
    n = len(distance)
    np.fill_diagonal(distance, 0)
    is_symmetric = bool((distance == distance.T).all())
    # Every tour pays a constant cost of entering a node, so subtract it before ranking neighbours.
    reduced_costs = distance + np.diag(np.full(n, np.inf))
    if not is_symmetric:
        reduced_costs -= (reduced_costs - reduced_costs.min(axis=1, keepdims=True)).min(axis=0)
    count = min(n - 1, _MAX_NEIGHBOURS)
    nearest = np.argpartition(reduced_costs, count - 1, axis=1)[:, :count]
    nearest = np.take_along_axis(
        nearest, np.argsort(np.take_along_axis(reduced_costs, nearest, 1), 1, kind="stable"), 1
    )
    ranks = np.concatenate([np.arange(count), np.arange(NEIGHBOUR_SLOTS - count) % min(count, 6)])
    return DistanceData(
        np.ascontiguousarray(distance), np.ascontiguousarray(nearest[:, ranks], np.uint32), is_symmetric
    )


class TspKernel(SearchKernel):
    def __init__(self, instance: TspInstance, rng: Array, top: int) -> None:
        n = len(instance.can_start)
        order = np.random.default_rng(rng[1]).permutation(n)
        super().__init__(CostModel(30 * n, 30 * n * MOVE_WORK), order, rng, top)
        self._instance, self._positions = instance, np.argsort(order)
        self.recompute_sums()

    def run_moves(self) -> None:
        run_tsp_moves(self._instance.distances, self.state, self._positions, self.context)

    def recompute_sums(self) -> None:
        edges = self._instance.distances.distance[self.state, np.roll(self.state, -1)]
        self.search["objective"] = self._instance.constant + edges.sum()

    def set_assignment(self, assignment: Ints) -> None:
        sequence = self._instance.sequence
        super().set_assignment(np.append(assignment[sequence], np.arange(len(sequence), len(self.state))))
        self._positions[:] = np.argsort(self.state)

    def decode_state(self, state: Ints) -> Ints:
        sequence = self._instance.sequence
        assignment = np.empty(len(sequence), np.int64)
        assignment[sequence] = np.roll(state, -int(self._instance.can_start[state].argmax()))[-len(sequence) :]
        return assignment


class LinKernighanKernel(TspKernel):
    def __init__(self, instance: TspInstance, rng: Array, top: int) -> None:
        super().__init__(instance, rng, top)
        self.cost_model = CostModel(len(self.state), _KICK_SWEEP_WORK * len(self.state))
        self._tables = instance.distances.distance, *instance.candidates
        self._tour = TourState.from_tour(self._tables, self.state, self.context.search)

    def set_assignment(self, assignment: Ints) -> None:
        super().set_assignment(assignment)
        self._tour = TourState.from_tour(self._tables, self.state, self.context.search)

    def run_moves(self) -> None:
        run_kicks(self._tour, self.context)

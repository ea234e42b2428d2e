"""Tour moves for the general kernel, where a tour's length is only one of the terms.

Moves are screened by their effect on the length alone, which takes constant time. Only one that passes is proposed,
and then accepted by its effect on the other terms (delayed acceptance).
"""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem import Factors, Problem
from qdsl.solvers.jit.compile import helper
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.delta import propose_value
from qdsl.solvers.local_search.records import FactorGraph
from qdsl.solvers.local_search.search_state import Record, draw_threshold

_MIN_NODES = 12
_NEIGHBOUR_COUNT = 10
_MAX_TRIALS, _TRIAL_WORK = 64, 22


class Tour(NamedTuple):
    sequence: Ints  # the variables, in the order of the cycle or path
    positions: Ints  # of each variable in `sequence`
    distance: Floats
    neighbours: Ints  # the nearest successors of each node
    is_cycle: bool
    is_symmetric: bool


def find_tour(problem: Problem) -> tuple[Factors, Tour] | None:
    """Return the first factors that sum one table along a cycle or path through a whole permutation, and its tour."""
    groups = {int(variable): group for group in problem.permutations for variable in group}
    for factors in problem.factors:
        if factors.is_hard or factors.scope.shape[1] != 2 or len(factors) < _MIN_NODES:
            continue
        group, successors = groups.get(int(factors.scope[0, 0]), ()), dict(factors.scope.tolist())
        is_uniform = all((column == column[0]).all() for column in (factors.offset, factors.strides, factors.weight))
        if not is_uniform or not 0 <= len(group) - len(factors) <= 1:
            continue
        sequence = [min(successors.keys() - successors.values() or successors)]
        while len(sequence) < len(group) and sequence[-1] in successors:
            sequence.append(successors[sequence[-1]])
        is_cycle = len(factors) == len(group)
        if sorted(sequence) == sorted(group) and (not is_cycle or successors.get(sequence[-1]) == sequence[0]):
            return factors, _build_tour(factors, np.array(sequence), is_cycle, problem.decision_count)
    return None


def _build_tour(factors: Factors, sequence: Ints, is_cycle: bool, variable_count: int) -> Tour:
    nodes, positions = np.arange(len(sequence)), np.zeros(variable_count, np.int64)
    positions[sequence] = nodes
    index = factors.offset[0] + np.add.outer(factors.strides[0, 0] * nodes, factors.strides[0, 1] * nodes)
    distance = factors.weight[0] * factors.entries[index]
    np.fill_diagonal(distance, np.inf)
    neighbours = np.ascontiguousarray(np.argsort(distance, axis=1, kind="stable")[:, :_NEIGHBOUR_COUNT])
    return Tour(sequence, positions, distance, neighbours, is_cycle, bool((distance == distance.T).all()))


@helper
def propose_tour_move(graph: FactorGraph, tour: Tour, search: Record, rng: Array) -> None:
    """Propose the first reversal or exchange of adjacent segments that passes the Metropolis test on the length."""
    n, counts = len(tour.sequence), graph.counts[0]
    for _ in range(_MAX_TRIALS):
        search.move_count += 1
        counts.work += _TRIAL_WORK
        first, kind = draw_integer(rng, n), draw_integer(rng, 4) + 2 * (not tour.is_symmetric)
        second = _draw_neighbour_position(graph, tour, first, rng)
        if kind < 2:
            start, middle, stop = min(first, second) + kind, -1, max(first, second) + kind
            if stop - start < 2:
                continue
            delta = _measure_edge(graph, tour, start - 1, stop - 1) + _measure_edge(graph, tour, start, stop)
        else:
            start, middle = first + 1, second if second > first else second + n
            stop = middle + 1 + draw_integer(rng, 3)
            if kind % 2:
                stop = _draw_neighbour_position(graph, tour, middle - 1, rng)
                stop += 0 if stop > first else n
            if not start < middle < stop < start + n or (stop > n and not tour.is_cycle):
                continue
            delta = _measure_edge(graph, tour, start - 1, middle) + _measure_edge(graph, tour, stop - 1, start)
            delta += _measure_edge(graph, tour, middle - 1, stop) - _measure_edge(graph, tour, middle - 1, middle)
        delta -= _measure_edge(graph, tour, start - 1, start) + _measure_edge(graph, tour, stop - 1, stop)
        if delta <= draw_threshold(rng, search.temperature):
            counts.screened_delta = delta
            _propose_segments(graph, tour, start, middle, stop, rng)
            return


@helper
def _get_node(graph: FactorGraph, tour: Tour, position: int) -> int:
    """Return the node at `position`, which may be up to one cycle outside the sequence."""
    n = len(tour.sequence)
    position += n if position < 0 else -n if position >= n else 0
    return graph.pairs.variables[np.uint64(tour.sequence[np.uint64(position)])].value_index


@helper
def _measure_edge(graph: FactorGraph, tour: Tour, source: int, target: int) -> float:
    if not tour.is_cycle and (source < 0 or target >= len(tour.sequence)):
        return 0.0
    return tour.distance[np.uint64(_get_node(graph, tour, source)), np.uint64(_get_node(graph, tour, target))]


@helper
def _draw_neighbour_position(graph: FactorGraph, tour: Tour, position: int, rng: Array) -> int:
    rank = draw_integer(rng, 1 + draw_integer(rng, _NEIGHBOUR_COUNT))
    node = tour.neighbours[np.uint64(_get_node(graph, tour, position)), np.uint64(rank)]
    group = graph.pairs.variables[np.uint64(tour.sequence[0])].group
    return tour.positions[np.uint64(graph.inverse[np.uint64(group + node)])]


@helper
def _propose_segments(graph: FactorGraph, tour: Tour, start: int, middle: int, stop: int, rng: Array) -> None:
    """Reverse `start:stop` if `middle` is negative, else exchange `start:middle` with `middle:stop`.

    On a cycle, moving the other segments gives the same tour at other positions, so usually the shortest are moved.
    """
    n = len(tour.sequence)
    for _ in range(2 if tour.is_cycle else 0):
        is_shorter = n - (stop - start) < (stop - start if middle < 0 else max(middle - start, stop - middle))
        if is_shorter or draw_integer(rng, 16) == 0:
            start, middle, stop = (stop, -1, start + n) if middle < 0 else (middle, stop, start + n)
    for position in range(start, stop):
        source = position + middle - start
        source = start + stop - 1 - position if middle < 0 else source - (stop - start) * (source >= stop)
        propose_value(graph, tour.sequence[position % n], _get_node(graph, tour, source % n))

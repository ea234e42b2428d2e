"""Searches for an assignment without violated edges.

The kernel is TabuCol (Hertz and de Werra, 1987), with or without edge weighting. Weighting suits structured graphs. On
random ones, two solutions are recombined by partition crossover, as in HEAD (Moalic and Gondran, 2018).
"""

from collections.abc import Callable, Iterator

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.solvers.bins.state import FORBIDDEN, UNASSIGNED, Instance, State, add_arc_penalty, raise_edge_weights
from qdsl.solvers.bins.structure import CONFLICT_TABLE
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer

_TENURE_RANGE, _TENURE_PER_VIOLATING_ITEM = 10, 0.6
_WEIGHTED_TENURE_RANGE = 3
_SLICE_WORK = 5_000_000
_WORK_PER_ITEM = 30_000
"""Of the tabu search that improves a child."""
_GENERATIONS_PER_CYCLE = 10
_WEIGHTED_RUNS_PER_CYCLE = 5
_MAX_WEIGHTED_CYCLES, _MAX_EDGE_WEIGHT = 8, 1 << 20
"""The edge weights are reset after this many cycles, or before their sums can reach `FORBIDDEN`."""
_ITERATION, _BEST_VIOLATION = range(2)

type StateFactory = Callable[[Ints], State]


class _TabuSearch:
    def __init__(self, instance: Instance, state: State, uses_weights: bool, rng: Array) -> None:
        self._instance, self._state, self._uses_weights, self._rng = instance, state, uses_weights, rng
        self.best_bins, self._progress = state.bins.copy(), np.array([0, np.iinfo(np.int64).max])
        self._expirations = np.zeros(state.penalties.shape, np.int64)
        self._violating, self._positions = np.zeros((2, len(state.bins)), np.int64)

    @property
    def best_violation(self) -> int:
        return int(self._progress[_BEST_VIOLATION])

    def run_search(self, work: int) -> Iterator[tuple[int, Ints | None]]:
        """Yield the work of each slice, with the bins if they are feasible."""
        for start in range(0, work, _SLICE_WORK):
            arrays = (self._expirations, self._violating, self._positions, self.best_bins, self._progress)
            limit = min(_SLICE_WORK, work - start)
            done = run_tabu_search(self._instance, self._state, *arrays, self._uses_weights, limit, self._rng)
            yield done, None if self.best_violation else self.best_bins


def search_colouring(
    instance: Instance, make_state: StateFactory, start: Ints, is_symmetric: bool, rng: Array
) -> Iterator[tuple[int, Ints | None]]:
    """Search from the bins `start` without end. Yield the work of each slice, with the bins if they are feasible."""
    work, generator = _WORK_PER_ITEM * len(start), np.random.default_rng(rng[0])
    parents, elites = [start, np.full_like(start, UNASSIGNED)], list[Ints]()
    while True:
        state = make_state(parents[0])
        weighted = _TabuSearch(instance, state, True, rng)
        for _ in range(_MAX_WEIGHTED_CYCLES):
            if state.edge_weights.max() > _MAX_EDGE_WEIGHT:
                break
            yield from weighted.run_search(_WEIGHTED_RUNS_PER_CYCLE * work)
            best_violation, elite = np.inf, start
            for _ in range(_GENERATIONS_PER_CYCLE):
                can_cross = is_symmetric and (parents[1] != UNASSIGNED).all()
                children = [_cross_partitions(parents[::step], generator) for step in (1, -1)] if can_cross else parents
                for index, child in enumerate(children):
                    search = _TabuSearch(instance, make_state(child), False, rng)
                    yield from search.run_search(work)
                    parents[index] = search.best_bins
                    if search.best_violation < best_violation:
                        best_violation, elite = search.best_violation, search.best_bins
            # The best solution of the previous cycle restores the diversity that two parents soon lose.
            parents[0] = elites.pop() if elites else weighted.best_bins.copy()
            elites.append(elite)
            if len(np.unique(parents[0] * len(start) + parents[1])) <= start.max() + 2:
                parents[1] = np.full_like(start, UNASSIGNED)


def _cross_partitions(parents: list[Ints], generator: np.random.Generator) -> Ints:
    """Take the largest remaining class of each parent in turn (Galinier and Hao, 1999). The rest is left unassigned."""
    bin_count = int(max(map(np.max, parents))) + 1
    overlaps = np.bincount(parents[0] * bin_count + parents[1], minlength=bin_count**2).reshape(bin_count, -1)
    ranks, noise = np.full((2, bin_count), bin_count), generator.random((2, bin_count))
    for rank in range(bin_count):
        view = overlaps.T if rank % 2 else overlaps
        chosen = (view.sum(axis=1) + noise[rank % 2]).argmax()
        ranks[rank % 2, chosen], view[chosen] = min(rank, ranks[rank % 2, chosen]), 0
    child = np.minimum(ranks[0, parents[0]], ranks[1, parents[1]])
    return np.where(child < bin_count, child, UNASSIGNED)


@kernel
def run_tabu_search(
    instance: Instance,
    state: State,
    expirations: Ints,
    violating: Ints,
    positions: Ints,
    best_bins: Ints,
    progress: Ints,
    uses_weights: bool,
    work_limit: int,
    rng: Array,
) -> int:
    """Move items in violated edges until none is left or `work_limit` is reached, and return the work."""
    bins, penalties, bin_count = state.bins, state.penalties, state.penalties.shape[1]
    count = violation = work = 0
    for item in range(len(bins)):
        positions[item] = -1
        violation += penalties[item, bins[item]]
        count = _update_membership(state, violating, positions, count, item)
    while True:
        # With weights, the violations of different iterations cannot be compared.
        score = count if uses_weights else violation
        if score < progress[_BEST_VIOLATION]:
            progress[_BEST_VIOLATION] = score
            for item in range(len(bins)):
                best_bins[item] = bins[item]
        if not count or work >= work_limit:
            return work
        progress[_ITERATION] += 1
        iteration, best_delta, best_item, best_bin, tie_count = progress[_ITERATION], FORBIDDEN // 2, -1, -1, 0
        aspiration = -FORBIDDEN if uses_weights else progress[_BEST_VIOLATION] - violation
        for position in range(count):
            item = np.uint64(violating[position])  # type: ignore[assignment]
            current = penalties[item, np.uint64(bins[item])]
            threshold = best_delta + current
            for other in range(np.uint64(bin_count)):
                if penalties[item, other] <= threshold and other != bins[item]:
                    delta = penalties[item, other] - current
                    if expirations[item, other] < iteration or 2 * delta < aspiration:
                        tie_count = 1 if delta < best_delta else tie_count + 1
                        if tie_count == 1 or not draw_integer(rng, tie_count):
                            best_delta, best_item, best_bin = delta, np.int64(item), np.int64(other)  # type: ignore[assignment]
                            threshold = best_delta + current
        work += 60 + count * (bin_count + 10)
        if uses_weights and best_delta >= 0:
            item = violating[draw_integer(rng, count)]
            raise_edge_weights(instance, state, item)
            work += 2 * (instance.arc_starts[item + 1] - instance.arc_starts[item])
        if best_item < 0 or (uses_weights and best_delta > 0):
            continue
        old, bins[best_item] = bins[best_item], best_bin
        tenure = draw_integer(rng, _WEIGHTED_TENURE_RANGE if uses_weights else _TENURE_RANGE)
        expirations[best_item, old] = (
            iteration + tenure + (1 if uses_weights else int(_TENURE_PER_VIOLATING_ITEM * count))
        )
        violation += 2 * best_delta
        start, end = np.uint64(instance.arc_starts[best_item]), np.uint64(instance.arc_starts[best_item + 1])
        for arc in range(start, end):
            target, weight = instance.arc_targets[arc], state.edge_weights[instance.arc_edges[arc]]
            add_arc_penalty(instance, state, arc, old, -weight)
            add_arc_penalty(instance, state, arc, best_bin, weight)
            if bins[target] == old or bins[target] == best_bin or instance.arc_tables[arc] != CONFLICT_TABLE:
                count = _update_membership(state, violating, positions, count, np.int64(target))
        count = _update_membership(state, violating, positions, count, best_item)
        work += 3 * np.int64(end - start)


@helper
def _update_membership(state: State, violating: Ints, positions: Ints, count: int, item: int) -> int:
    """Make `item` one of the first `count` entries of `violating` if it is in a violated edge. Return the new count."""
    is_violating, position = state.penalties[item, state.bins[item]] > 0, positions[item]
    if is_violating and position < 0:
        violating[count], positions[item] = item, count
        return count + 1
    if not is_violating and position >= 0:
        violating[position] = violating[count - 1]
        positions[violating[position]] = position
        positions[item] = -1
        return count - 1
    return count

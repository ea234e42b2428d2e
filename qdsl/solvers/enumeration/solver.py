"""The optimum by enumeration of all assignments.

A small problem is evaluated by brute force. A larger one meets in the middle: its decision variables are split into two
halves, the terms within a half are computed once per state of that half, and the cross terms are a matrix product or a
table lookup over all pairs of states.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.errors import LimitError
from qdsl.problem import Problem
from qdsl.problem.resources import has_resource_term
from qdsl.problem.rounding import bound_expansion_error
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool, rank_solutions
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.enumeration.meet_in_middle import HalfStates, SplitProblem
from qdsl.solvers.enumeration.states import Bipartition, count_states, generate_states

MAX_STATES = 2**34
"""Per independent component."""

_TILE_SIZE = 1 << 16
_SPARE_SOLUTIONS = 32  # pooled besides the `top`, since expanded squares may misrank near ties
_MAX_UNEXPANDED_SQUARES, _MAX_EXPANSION_ERROR = 8, 1e-6
"""So few squares are evaluated unexpanded, several times slower, if expanding them could add more than this error."""
_MIN_PROGRESS_STATES = 1e8

# The cost model, in seconds.
_ENTRY_SECONDS = 4e-9
_KERNEL_SECONDS = 0.3  # to load Numba
_BRUTE_FORCE_SETUP_SECONDS, _SPLIT_SETUP_SECONDS = 1e-4, 1e-3
_SUBSET_SECONDS, _SUBSET_PASS_SECONDS = 5e-4, 1e-4
_PAIR_SECONDS, _PAIR_RANK_SECONDS, _PAIR_PASS_SECONDS = 1e-9, 3e-11, 2e-9


@dataclass(frozen=True, eq=False)
class _Tile:
    """A block of states."""

    costs: Floats
    """Infinite where a state is infeasible."""
    get_assignments: Callable[[Ints], Ints]
    """Maps indices into `costs` to assignments."""


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Return the optima of each of `problems`. Raise `LimitError` if one has more than `MAX_STATES` states."""
    optima = [_enumerate_task_lists(problem, settings) for problem in problems]
    for problem, optimum in zip(problems, optima, strict=True):
        if not optimum and (count := count_states(problem)) > MAX_STATES:
            formatted = f"{count:.3g}" if math.isfinite(count) else "more than 1e300"
            raise LimitError(
                f"the exact backend enumerates at most {MAX_STATES:,} states, and this model has {formatted}",
                hint="leave the backend to `auto`, or use `--backend anneal`",
            )
    return [
        optima[index] or _find_optima(problem, settings.share_budget(1 / (len(problems) - index)))
        for index, problem in enumerate(problems)
    ]


def _enumerate_task_lists(problem: Problem, settings: Settings) -> Samples | None:
    """Solve a scheduling problem over its task lists, which are far fewer than its states, if that is exact."""
    if settings.top > 1 or not has_resource_term(problem) or estimate_enumeration_seconds(problem) < _KERNEL_SECONDS:
        return None
    from qdsl.solvers.scheduling.solver import solve_exactly

    return solve_exactly(problem, settings)


def estimate_enumeration_seconds(problem: Problem) -> float:
    """Estimate the seconds that enumerating `problem` takes, from its size alone; infinite if it would be refused."""
    if count_states(problem) > MAX_STATES:
        return math.inf
    return min(_estimate_brute_force_seconds(problem), _estimate_meet_in_middle_seconds(problem))


def enumerate_below(problem: Problem, cutoff: float, max_count: int, budget: Budget) -> Ints | None:
    """Return every feasible assignment whose objective is below `cutoff`, with no square expanded.

    Return None if there are more than `max_count`, or if `budget` is exhausted first.
    """
    chunks, count = [np.zeros((0, problem.decision_count), np.int64)], 0
    for tile in _generate_tiles(problem, expand_squares=False):
        indices = np.flatnonzero(tile.costs < cutoff)
        count += len(indices)
        if count > max_count or budget.is_exhausted():
            return None
        chunks.append(tile.get_assignments(indices))
    return np.concatenate(chunks)


def _estimate_state_seconds(problem: Problem) -> float:
    """Estimate the time to evaluate one state of `problem` directly."""
    expressions = [cost.polynomial for cost in problem.costs]
    expressions += [block.expressions for block in problem.constraints] + [
        definition.expressions for definition in problem.definitions
    ]
    entry_count = sum(terms.variables.size + len(terms) for each in expressions for terms in each.blocks)
    entry_count += 3 * len(problem.domain_sizes) + 2 * sum(factors.scope.size for factors in problem.factors)
    return _ENTRY_SECONDS * (entry_count + sum(term.count_operations() for term in problem.global_terms))


def _estimate_brute_force_seconds(problem: Problem) -> float:
    return _BRUTE_FORCE_SETUP_SECONDS + count_states(problem) * _estimate_state_seconds(problem)


def _count_squares(problem: Problem) -> int:
    return sum(int((block.lower == block.upper).sum()) for block in problem.constraints if not block.is_hard)


def _estimate_meet_in_middle_seconds(problem: Problem) -> float:
    if problem.global_terms:
        return math.inf
    count = count_states(problem)
    permutation_length = max(map(len, problem.permutations), default=0)
    subset_count = math.comb(permutation_length, permutation_length // 2)
    pass_count = sum(map(len, problem.constraints)) - _count_squares(problem) + sum(map(len, problem.factors))
    pass_count += sum(len(definition.expressions) for definition in problem.definitions)
    half_count = max(
        math.sqrt(count * subset_count), float(problem.domain_sizes[: problem.decision_count].max(initial=1))
    )
    degree = max((cost.polynomial.degree for cost in problem.costs), default=0)
    rank = sum(cost.polynomial.term_count for cost in problem.costs) / 4 if degree > 2 else problem.decision_count
    setup_seconds = _SPLIT_SETUP_SECONDS + subset_count * (_SUBSET_SECONDS + _SUBSET_PASS_SECONDS * pass_count)
    pair_seconds = _PAIR_SECONDS + _PAIR_RANK_SECONDS * rank + _PAIR_PASS_SECONDS * pass_count
    return setup_seconds + half_count * _estimate_state_seconds(problem) + count * pair_seconds


def _prefers_brute_force(problem: Problem) -> bool:
    return _estimate_brute_force_seconds(problem) <= _estimate_meet_in_middle_seconds(problem)


def _find_optima(problem: Problem, settings: Settings) -> Samples:
    is_brute_force = _prefers_brute_force(problem)
    error = 0.0 if is_brute_force else bound_expansion_error(problem)
    expand_squares = error <= _MAX_EXPANSION_ERROR or _count_squares(problem) > _MAX_UNEXPANDED_SQUARES
    tiles = _generate_brute_force_tiles(problem) if is_brute_force else _generate_pair_tiles(problem, expand_squares)
    pool = SolutionPool(settings.top + _SPARE_SOLUTIONS, problem.decision_count)
    total_count, visited_count, is_finished = count_states(problem), 0, True
    for tile in tiles:
        if visited_count and settings.budget.is_exhausted():
            is_finished = False
            break
        if len(indices := _select_lowest(tile.costs, pool.cutoff, pool.capacity)):
            pool.add(tile.get_assignments(indices), tile.costs[indices])
        previous_count, visited_count = visited_count, visited_count + max(len(tile.costs), 1)
        if visited_count // _MIN_PROGRESS_STATES > previous_count // _MIN_PROGRESS_STATES:
            settings.progress(f"exact: {visited_count / total_count:.0%} of {total_count:,.0f} states")
    assignments = pool.assignments if len(pool) else next(generate_states(problem))
    order = rank_solutions(*problem.evaluate(assignments))[: settings.top]
    # The pool is re-ranked without expansion, which removes the error if it holds every state within that error.
    if not expand_squares or pool.cutoff >= pool.best_objective + 2 * error:
        error = 0.0
    return Samples(assignments[order], Certificate(Proof.ENUMERATION, error) if is_finished else None)


def _select_lowest(costs: Floats, cutoff: float, max_count: int) -> Ints:
    """Return the indices of the `max_count` lowest `costs` that are below `cutoff`."""
    if not costs.min(initial=np.inf) < cutoff:
        return np.zeros(0, np.int64)
    indices = np.flatnonzero(costs < cutoff)
    if len(indices) <= max_count:
        return indices
    values = costs[indices]
    threshold = np.partition(values, max_count - 1)[max_count - 1]
    return np.concatenate([indices[values < threshold], indices[values == threshold][:max_count]])


def _generate_tiles(problem: Problem, expand_squares: bool) -> Iterator[_Tile]:
    if _prefers_brute_force(problem):
        return _generate_brute_force_tiles(problem)
    return _generate_pair_tiles(problem, expand_squares)


def _generate_brute_force_tiles(problem: Problem) -> Iterator[_Tile]:
    for assignments in generate_states(problem):
        objectives, violation_counts = problem.evaluate(assignments)
        yield _Tile(np.where(violation_counts > 0, np.inf, objectives), assignments.__getitem__)


def _generate_pair_tiles(problem: Problem, expand_squares: bool) -> Iterator[_Tile]:
    def join_halves(left: Ints, right: Ints, indices: Ints) -> Ints:
        rows, columns = np.divmod(indices, max(len(right), 1))
        return (left[rows] + right[columns])[:, : problem.decision_count]

    bipartition = Bipartition(problem)
    split = SplitProblem(problem, bipartition.is_left, expand_squares)
    for left_chunk, right_chunk in bipartition.generate_chunk_pairs():
        left, right = HalfStates.from_chunk(split.left, left_chunk), HalfStates.from_chunk(split.right, right_chunk)
        if not len(left) or not len(right):
            yield _Tile(np.zeros(0), partial(join_halves, left.assignments, right.assignments))
            continue
        compute_costs = split.make_cost_function(left, right)
        row_count = max(1, _TILE_SIZE // len(right))
        for start in range(0, len(left), row_count):
            rows = slice(start, start + row_count)
            yield _Tile(compute_costs(rows).ravel(), partial(join_halves, left.assignments[rows], right.assignments))

"""The discrete neighbours of an assignment, ranked by the model as written. Free reals are held constant."""

from collections.abc import Iterator
from itertools import batched, combinations, product

import numpy as np

from qdsl._utils.arrays import Floats, Ints, concatenate_ranges
from qdsl.model.evaluator import Evaluator
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values, Variable
from qdsl.nonlinear import terms
from qdsl.nonlinear.cancellation import IncompleteSearchError, check_budget
from qdsl.nonlinear.context import SearchContext
from qdsl.nonlinear.moves import get_decision_indices
from qdsl.nonlinear.ranking import UNDEFINED_RANK, Rank
from qdsl.reductions.restrict_domain import find_ordered_decisions

type _Move = tuple[Ints, Ints]
"""Decision indices and their new value indices."""

_BATCH_SIZE = 300
_MAX_DIAGONALS = 3000
_MAX_DIAGONAL_WORK = 3e8  # array elements
_MAX_SWAPS = 100_000
_MAX_SWAP_CANDIDATES = 5_000_000


class Neighborhood:
    """Neighbours are reached by a move or a swap.

    A move takes one number to an adjacent value, or one category to any other. A swap exchanges the values of two
    decisions that share a constraint or a permutation. A diagonal combines moves of several variables.
    """

    def __init__(self, context: SearchContext, start: Values, tolerance: float, has_diagonals: bool) -> None:
        """`start` holds the free reals. A neighbour must improve the cost by the relative `tolerance`."""
        self.context, self.start, self.tolerance = context, start, tolerance
        self.layout, self.problem = context.lowered.variable_map, context.lowered.problem
        self.terms, nodes = terms.get_objective_terms(context.lowered), terms.get_smooth_nodes(context.lowered)
        self.smooth_variables, self.is_ordered = terms.find_variables(nodes), find_ordered_decisions(self.problem)
        affordable_count = min(_MAX_DIAGONALS, _MAX_DIAGONAL_WORK / max(terms.estimate_work(nodes), 1))
        self.max_diagonals = affordable_count if has_diagonals else 0

    def to_values(self, assignment: Ints) -> Values:
        return self.start | self.layout.decode_assignment(assignment)

    def compute_rank(self, assignment: Ints) -> Rank:
        if any(len(np.unique(assignment[group])) < len(group) for group in self.problem.permutations):
            return UNDEFINED_RANK
        return Rank.from_evaluation(evaluate_solution(self.context.program, self.to_values(assignment)))

    def find_better_neighbor(self, assignment: Ints, rank: Rank) -> tuple[Ints, Rank] | None:
        """Return a neighbour of `assignment` that is better than `rank`, or None once all have been tested.

        Raise `IncompleteSearchError` if the budget is exhausted or there are more than `_MAX_SWAPS` swaps.
        """
        cost = float(self.problem.evaluate(assignment[None, :])[0][0]) + self._compute_smooth_cost(assignment)
        for batch in batched(self._generate_neighbors(assignment), _BATCH_SIZE, strict=False):
            check_budget(self.context.budget)
            neighbors = np.tile(assignment, (len(batch), 1))
            for neighbor, moves in zip(neighbors, batch, strict=True):
                for decisions, value_indices in moves:
                    neighbor[decisions] = value_indices
            if better := self._select_better(neighbors, rank, cost):
                return better
        return None

    def _generate_neighbors(self, assignment: Ints) -> Iterator[tuple[_Move, ...]]:
        elements: list[list[_Move]] = []
        for variable in self.layout.variables:
            is_wide = (self.problem.domain_sizes[get_decision_indices(self.layout, [variable])] > 2).any()
            for moves in self._generate_moves(variable, assignment):
                yield from ((move,) for move in moves)
                if moves and (is_wide or variable in self.smooth_variables):
                    elements.append(moves)
        if self.max_diagonals and np.log([len(moves) + 1 for moves in elements]).sum() <= np.log(self.max_diagonals):
            diagonals = (tuple(filter(None, moves)) for moves in product(*([None, *moves] for moves in elements)))
            yield from (moves for moves in diagonals if len(moves) > 1)
        elif sum(map(len, elements)) ** 2 / 2 <= self.max_diagonals:
            yield from (moves for pair in combinations(elements, 2) for moves in product(*pair))
        yield from (((pair, assignment[pair[::-1]]),) for pair in self._list_swaps(assignment))

    def _generate_moves(self, variable: Variable, assignment: Ints) -> Iterator[list[_Move]]:
        """Yield the moves of each element of `variable`."""
        if variable.kind == "permutation":
            return
        indices = self.layout.decision_ids[variable.name].reshape(len(variable.digits), -1)
        steps = np.array([np.broadcast_to(digit.step, variable.shape).ravel() for digit in variable.digits])
        for decisions, coefficients in zip(indices.T, steps.T, strict=True):
            digits, sizes = assignment[decisions], self.problem.domain_sizes[decisions]
            if len(digits) == 1 and sizes[0] == 2:
                yield [(decisions, 1 - digits)]
            elif self.is_ordered[decisions[0]] or variable.kind in ("integer", "real"):
                yield [
                    (decisions, new) for sign in (1, -1) for new in _find_adjacent(digits, sizes, coefficients, sign)
                ]
            else:
                yield [(decisions, np.array([index])) for index in range(sizes[0]) if index != digits[0]]

    def _list_swaps(self, assignment: Ints) -> Ints:
        """Return the pairs of decisions that share a hard constraint or a permutation, and whose values differ."""
        problem, parents, group_count = self.problem, self.problem.parents, len(self.problem.permutations)
        memberships = [index * len(parents) + group for index, group in enumerate(problem.permutations)]
        for rows in (rows for rows in problem.constraints if rows.is_hard):
            for block in rows.expressions.blocks:
                memberships.append(
                    ((group_count + block.row[:, None]) * len(parents) + parents[block.variables]).ravel()
                )
            group_count += len(rows)
        groups, members = np.divmod(np.unique(np.concatenate([np.zeros(0, np.int64), *memberships])), len(parents))
        is_discrete = np.isin(
            members, get_decision_indices(self.layout, (v for v in self.layout.variables if v.kind != "real"))
        )
        groups, members = groups[is_discrete], members[is_discrete]
        following = np.arange(len(groups)) + 1
        partner_counts = np.searchsorted(groups, groups, side="right") - following
        if partner_counts.sum() > _MAX_SWAP_CANDIDATES:
            raise IncompleteSearchError
        first, second = np.repeat(members, partner_counts), members[concatenate_ranges(following, partner_counts)]
        is_swap = (assignment[first] != assignment[second]) & (
            problem.domain_sizes[first] == problem.domain_sizes[second]
        )
        codes = np.unique((first * len(parents) + second)[is_swap])
        if len(codes) > _MAX_SWAPS:
            raise IncompleteSearchError
        return np.column_stack(np.divmod(codes, len(parents)))

    def _compute_smooth_cost(self, assignment: Ints) -> float:
        if not self.terms:
            return 0.0
        check_budget(self.context.budget)
        return terms.sum_terms(self.terms, Evaluator(self.to_values(assignment)))[0]

    def _select_better(self, neighbors: Ints, rank: Rank, cost: float) -> tuple[Ints, Rank] | None:
        """Return the best of `neighbors` if it is better than `rank`. The lowered model's `cost` screens them."""
        if rank.is_feasible:
            costs, violation_counts = self.problem.evaluate(neighbors)
            neighbors, costs = neighbors[violation_counts == 0], costs[violation_counts == 0]
            costs += [self._compute_smooth_cost(neighbor) for neighbor in neighbors]
            neighbors = neighbors[np.argsort(costs)[: np.count_nonzero(costs < cost)]]
        best = None
        for neighbor in neighbors:
            check_budget(self.context.budget)
            if (neighbor_rank := self.compute_rank(neighbor)).is_better(best[1] if best else rank, self.tolerance):
                best = neighbor, neighbor_rank
                if rank.is_feasible:
                    break
        return best


def _find_adjacent(digits: Ints, sizes: Ints, coefficients: Floats, sign: int) -> list[Ints]:
    """Return the digits of the next value in the direction `sign`, if any. One digit steps; later ones may carry."""
    candidates, positions = [], np.arange(len(digits))
    for position in np.flatnonzero((digits + sign >= 0) & (digits + sign < sizes)):
        stepped = digits + sign * (positions == position)
        candidates += [stepped, np.where(positions > position, (sizes - 1) * (sign < 0), stepped)]
    candidates = [new for new in candidates if len(digits) == 1 or sign * (new - digits) @ coefficients > 0]
    return sorted(candidates, key=lambda new: abs((new - digits) @ coefficients))[:1]

"""The kernel of last resort, for global terms that the expression graph cannot hold: moves are evaluated in full."""

import math

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.problem import Encoding, Problem
from qdsl.solvers.local_search.kernels.base import CostModel, SearchKernel, draw_assignment

_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 4, 256
_CALL_WORK, _ENTRY_WORK = 300_000, 10


class EvaluationKernel(SearchKernel):
    """Evaluates a batch of neighbours with `Problem.evaluate`, and moves to the first that is accepted.

    Fewer violations always win, so it needs no penalty weights.
    """

    def __init__(self, problem: Problem, rng: Array, top: int) -> None:
        self._problem, self._random = problem, np.random.default_rng(rng[2])
        count = problem.decision_count
        entry_count = len(problem.domain_sizes) + sum(term.count_operations() for term in problem.global_terms)
        self._move_work = int(_ENTRY_WORK * entry_count)
        self._batch_size = min(max(_CALL_WORK // self._move_work, _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self._groups = np.full(count, -1)
        for index, group in enumerate(problem.permutations):
            self._groups[group] = index
        cost_model = CostModel(4 * count, 4 * count * (self._move_work + _CALL_WORK // self._batch_size))
        super().__init__(cost_model, draw_assignment(problem, rng), rng, top)
        self.recompute_sums()

    def recompute_sums(self) -> None:
        objectives, violation_counts = self._problem.evaluate(self.state[None])
        self.search["objective"], self.search["violation_count"] = objectives[0], violation_counts[0]

    def run_moves(self) -> None:
        search = self.search
        while not self._record_state() and search["work"] < search["work_limit"]:
            neighbours = self._draw_neighbours()
            objectives, violation_counts = self._problem.evaluate(neighbours)
            deltas, excess = objectives - search["objective"], violation_counts - search["violation_count"]
            thresholds = search["temperature"] * self._random.exponential(size=len(deltas))
            is_accepted = (excess < 0) | ((excess == 0) & ((deltas <= thresholds) | (violation_counts > 0)))
            is_accepted &= (neighbours != self.state).any(axis=1)
            first = int(is_accepted.argmax())
            search["work"] += _CALL_WORK + len(deltas) * self._move_work
            search["move_count"] += first + 1 if is_accepted[first] else len(deltas)
            if is_accepted[first]:
                self.state[:] = neighbours[first]
                search["objective"], search["violation_count"] = objectives[first], violation_counts[first]
                search["uphill_count"] += deltas[first] > 0 and not violation_counts[first] and not excess[first]
                search["soft_delta_sum"] += abs(deltas[first])

    def _draw_neighbours(self) -> Ints:
        """Return copies of the state with one or two variables changed, or with the values of two exchanged."""
        count, size, random = len(self.state), self._batch_size, self._random
        sizes, rows = self._problem.domain_sizes[:count], np.arange(size)
        neighbours, pair = np.tile(self.state, (size, 1)), random.integers(count, size=(2, size))
        for row in np.flatnonzero(self._groups[pair[0]] >= 0):
            pair[1, row] = random.choice(self._problem.permutations[self._groups[pair[0, row]]])
        steps = (sizes[pair] ** random.random(pair.shape)).astype(np.int64) * random.choice([-1, 1], pair.shape)
        is_number = (self._problem.encodings[pair] <= Encoding.UNARY) & (sizes[pair] > 2)
        stepped = np.clip(self.state[pair] + steps, 0, sizes[pair] - 1)
        values = np.where(is_number, stepped, (self.state[pair] + steps) % sizes[pair])
        groups, kinds = self._groups[pair], random.integers(3, size=size)
        is_exchange = (groups[0] == groups[1]) & (sizes[pair[0]] == sizes[pair[1]]) & ((groups[0] >= 0) | (kinds == 0))
        values[1] = np.where((kinds == 1) & (groups[1] < 0), values[1], self.state[pair[1]])
        neighbours[rows, pair[::-1]] = np.where(is_exchange, self.state[pair], values[::-1])
        return neighbours

    def _record_state(self) -> bool:
        """Offer the state to the pool, and return True if every solution in it meets the target."""
        search, context = self.search, self.context
        is_known = ((context.solutions == self.state).all(axis=1) & (context.objectives < math.inf)).any()
        if search["violation_count"] or search["objective"] >= search["cutoff"] or is_known:
            return False
        worst = context.objectives.argmax()
        context.solutions[worst], context.objectives[worst] = self.state, search["objective"]
        search["best_objective"], search["cutoff"] = (
            min(search["best_objective"], search["objective"]),
            max(context.objectives),
        )
        return bool(search["cutoff"] <= search["target"])

"""The two methods on declared grids: `newton` accepts every step, and `trust` only one that improves the model."""

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.model.variables import Values
from qdsl.nonlinear.cancellation import IncompleteSearchError, check_budget
from qdsl.nonlinear.context import SearchContext, Termination, format_iteration_limit
from qdsl.nonlinear.grid.polynomial import GridModel
from qdsl.nonlinear.moves import get_decision_indices
from qdsl.nonlinear.neighborhood import Neighborhood
from qdsl.nonlinear.ranking import Rank
from qdsl.reductions.restrict_domain import Window, find_ordered_decisions

_MAX_MOVE_SETS = 70
_MAX_WINDOW_SIZE = 512  # where the backend sets no limit
_MIN_WINDOW_SIZE = 4
_TRUST_STEPS, _NEWTON_STEPS, _QPU_NEWTON_STEPS = 1000, 50, 10
_QPU_STALL_LIMIT = 4  # consecutive smallest windows without improvement: a QPU's reads may miss a window's optimum
_RANKED_READS = 3
_COST_TOLERANCE = 1e-14
_MIN_RELATIVE_STEP = 0.15  # of the window size; after a shorter step the window shrinks


class GridSearch:
    def __init__(self, context: SearchContext, start: Values) -> None:
        self.context, self.lowered = context, context.lowered
        self.model = GridModel(context.lowered, context.options.taylor, _MAX_MOVE_SETS, context.budget)
        self.neighborhood = Neighborhood(context, start, _COST_TOLERANCE, has_diagonals=True)
        window_bits = context.backend.capabilities.window_bits
        self.is_qpu = window_bits is not None
        self.max_window_size = 2**window_bits if window_bits else _MAX_WINDOW_SIZE
        self.min_window_size = self.max_window_size if self.is_qpu else _MIN_WINDOW_SIZE
        self.domain_sizes = self.lowered.problem.domain_sizes[: self.lowered.problem.decision_count]
        self.min_indices = np.zeros(len(self.domain_sizes), np.int64)
        """1 where the model was undefined at value index 0, as a logarithm is. Windows then exclude that index."""
        self.assignment = self.lowered.variable_map.encode_values(start)
        self.rank = self.neighborhood.compute_rank(self.assignment)
        self.best = self.assignment, self.rank

    def run_newton(self) -> Termination:
        try:
            return self._iterate_newton()
        except IncompleteSearchError:
            return self.context.terminate_incomplete(self.neighborhood.to_values(self.best[0]))

    def run_trust_region(self) -> Termination:
        try:
            return self._iterate_trust_region()
        except IncompleteSearchError:
            return self.context.terminate_incomplete(self.neighborhood.to_values(self.assignment))

    def _iterate_newton(self) -> Termination:
        max_steps = self.context.options.iterations or (_QPU_NEWTON_STEPS if self.is_qpu else _NEWTON_STEPS)
        visited, cause = {self.assignment.tobytes()}, format_iteration_limit(max_steps)
        for step in range(1, max_steps + 1):
            problem = self.model.build_problem(self.assignment, Window.from_problem(self.lowered.problem))
            if not self.model.has_all_derivatives:
                cause = f"step {step} began where the model has no derivative: use the default method, `trust`"
                break
            assignment = self.context.sample(problem)[0].astype(np.int64)
            if np.isinf((rank := self.neighborhood.compute_rank(assignment)).cost):
                cause = f"step {step} led to where the model is undefined: use the default method, `trust`"
                break
            is_fixed_point = rank == self.rank or (assignment == self.assignment).all()
            self._accept_step(assignment, rank)
            check_budget(self.context.budget)
            if is_fixed_point and not (self.is_qpu and self.neighborhood.find_better_neighbor(*self.best)):
                return self._test_fixed_point(*(self.best if self.is_qpu else (assignment, rank)))
            if assignment.tobytes() in visited and not self.is_qpu:
                cause = f"step {step} closed a cycle: use the default method, `trust`"
                break
            visited.add(assignment.tobytes())
        else:
            if self.is_qpu:  # noise prevents a fixed point
                return self._test_fixed_point(*self.best)
        values = self.neighborhood.to_values(self.best[0])
        return Termination.from_failure(values, (f"{cause}; this is the best iterate",))

    def _test_fixed_point(self, assignment: Ints, rank: Rank) -> Termination:
        values = self.neighborhood.to_values(assignment)
        if self.neighborhood.find_better_neighbor(assignment, rank):
            return Termination(values, ("a neighbouring grid point is better: the method `trust` would continue",))
        return Termination.from_optimum(values)

    def _iterate_trust_region(self) -> Termination:
        max_steps = self.context.options.iterations or _TRUST_STEPS
        min_fraction = min(1.0, self.min_window_size / self.domain_sizes.max(initial=1))
        fraction, stall_count, step_count, stall_limit = 1.0, 0, 0, _QPU_STALL_LIMIT if self.is_qpu else 1
        while True:
            check_budget(self.context.budget)
            window, excluded_count = self._build_window(fraction), self.min_indices.sum()
            better = self._sample_window(window)
            stall_count = 0 if better else stall_count + (fraction == min_fraction)
            values = self.neighborhood.to_values(self.assignment)
            if stall_count >= stall_limit:
                better = self.neighborhood.find_better_neighbor(self.assignment, self.rank)
                if not better:
                    return Termination.from_optimum(values)
            if not better:
                if self.min_indices.sum() == excluded_count:
                    fraction = max(min_fraction, fraction / (2 if self.is_qpu else 4))
                continue
            if step_count == max_steps:
                return Termination(values, (format_iteration_limit(max_steps),), has_failed=self.lowered.is_nonlinear)
            fraction = min(max(fraction * self._get_growth_factor(window, better[0]), min_fraction), 1.0)
            step_count += 1
            self.context.neighbor_step_count += stall_count > 0
            self._accept_step(*better)

    def _build_window(self, fraction: float) -> Window:
        """Return a window over `fraction` of each number's range. Discrete decisions keep their full domains."""
        discrete = self.model.discrete_decisions
        widths = np.maximum(self.domain_sizes * fraction, self.min_window_size)
        max_sizes = np.full(len(self.domain_sizes), self.max_window_size)
        widths[discrete] = max_sizes[discrete] = self.domain_sizes[discrete]
        skew, min_indices = (
            self.context.rng.integers(2, size=len(widths)),
            np.minimum(self.min_indices, self.assignment),
        )
        return Window.from_center(self.lowered.problem, self.assignment, widths, max_sizes, skew, min_indices)

    def _get_growth_factor(self, window: Window, assignment: Ints) -> float:
        """Return 2 after a step to the boundary of `window`, and 0.5 after one that stayed near its centre."""
        indices, is_wide = window.to_window(assignment), window.sizes > 2
        distances = np.abs(indices - window.to_window(self.assignment))[is_wide]
        if ((indices == 0) | (indices == window.sizes - 1))[is_wide][distances > 0].any():
            return 2
        return 1 if (distances > _MIN_RELATIVE_STEP * window.sizes[is_wide]).any() else 0.5

    def _sample_window(self, window: Window) -> tuple[Ints, Rank] | None:
        """Return the best of the backend's first reads in `window`, if it improves the current assignment."""
        reads = self.context.sample(self.model.build_problem(self.assignment, window))
        assignments = window.to_original(reads[:_RANKED_READS])
        ranks = [self.neighborhood.compute_rank(assignment) for assignment in assignments]
        if np.isinf(ranks[0].cost):
            reals = get_decision_indices(self.lowered.variable_map, self.model.reals.variables)
            self.min_indices[reals] |= ((assignments[0] == 0) & find_ordered_decisions(self.lowered.problem))[reals]
        rank = min(ranks)
        return (assignments[ranks.index(rank)], rank) if rank.is_better(self.rank, _COST_TOLERANCE) else None

    def _accept_step(self, assignment: Ints, rank: Rank) -> None:
        self.assignment, self.rank = assignment, rank
        if rank.is_better(self.best[1], _COST_TOLERANCE):
            self.best = assignment, rank
        self.context.record_iterate(self.neighborhood.to_values(assignment))

"""The integer QP solver: the root relaxation, then annealing from its rounded optimum and from random states."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.problem import Problem
from qdsl.problem.quadratic_form import QuadraticForm
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.status import Proof
from qdsl.search.tasks import iterate_slices, run_tasks
from qdsl.search.temperature import Schedule
from qdsl.solvers.integer_qp.annealing import MoveSet, Replicas, SparseMatrix, run_sweeps
from qdsl.solvers.integer_qp.objective import Matrix, QuadraticObjective
from qdsl.solvers.integer_qp.root_relaxation import solve_root_relaxation
from qdsl.solvers.pacing import iterate_steps, remove_deadline
from qdsl.solvers.portfolio import Candidates, Method
from qdsl.solvers.quadratic import solve_quadratic

_MIN_SWEEPS = 20
_MIN_WORK = 2e5
_MAX_RUNS = 64
_CONVEX_TRIAL_COST, _NONCONVEX_TRIAL_COST = 15, 80
"""A nonconvex problem's states lie on bounds, where most trials have to compute their step bounds."""
_RELATIVE_TOLERANCE = 1e-11
_BATCH_SIZE = 16
_MAX_ALL_PAIRS_SIZE = 300
_MAX_PAIR_ENTRIES = 100_000
_TEMPERATURE_FACTORS = (0.25, 0.9)
"""Paired and reduced directions mix at lower temperatures than single flips, by a factor within this range."""
_MAX_DESCENTS, _DESCENT_SWEEPS = 4, 16


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Return samples for each of the independent `problems`, which are quadratic and have only bound constraints."""
    return solve_quadratic(problems, settings, IntegerQpSolver)


class IntegerQpSolver:
    """The `Solver` for an integer QP. Energies are relative to the centre, to preserve their precision."""

    def __init__(self, form: QuadraticForm, random: np.random.Generator, budget: Budget) -> None:
        self.objective, self.size = QuadraticObjective(form), form.size
        self._root = solve_root_relaxation(self.objective, budget)
        self._directions = self._build_directions()
        hessian = self.objective.compute_hessian(self._directions if self._directions.shape[0] > self.size else None)
        # Two directions that are not coupled may have to move together to stay in the box.
        couplings = SparseMatrix.from_matrix(hessian, float, with_zeros=self.size <= _MAX_ALL_PAIRS_SIZE)
        directions = SparseMatrix.from_matrix(self._directions, np.int64)
        self._moves = MoveSet(directions, couplings, hessian.diagonal().copy(), self.objective.upper_bounds)
        trial_cost = _CONVEX_TRIAL_COST if self._root.is_convex else _NONCONVEX_TRIAL_COST
        self.sweep_cost = (
            trial_cost * len(self._moves.diagonal) + 0.05 * len(couplings.values) + 0.2 * len(directions.values)
        )
        self.min_work = max(_MIN_SWEEPS * self.sweep_cost, _MIN_WORK)
        is_separable = bool(np.count_nonzero(couplings.values) == np.count_nonzero(self._moves.diagonal))
        self._centre = self._run_descent(self._root.centre[None], random, budget)[0]
        self.proof = Proof.TREE_SEARCH if self._root.is_solved else None
        if self.proof is None and is_separable and not budget.is_exhausted():
            self.proof = Proof.SEPARABLE
        self._gradient = self.objective.compute_gradient(self._centre)
        self.initial = Candidates(self._centre[None], np.zeros(1))

    def _build_directions(self) -> Matrix:
        if not self.objective.dense:
            from scipy import sparse

            return sparse.eye_array(self.size, format="csr")
        steps = np.abs(self._root.directions)
        is_useful = (steps.sum(axis=1) > 1) & (steps <= self.objective.upper_bounds).all(axis=1)
        return np.vstack([np.eye(self.size), self._root.directions[is_useful]])

    @property
    def methods(self) -> tuple[Method, Method]:
        return self._anneal_from_centre, self._anneal_from_random_states

    def descend_from(self, assignment: Array) -> Candidates:
        return self._evaluate_states(self._run_descent(assignment[None], np.random.default_rng(0), Budget()))

    def search_near(self, state: Array, budget: Budget, random: np.random.Generator) -> Candidates:
        return self._anneal_states(state[None], self._make_schedule(state[None], is_global=False), budget, random)

    def get_tolerance(self, energy: float) -> float:
        return _RELATIVE_TOLERANCE * abs(energy)

    def recombine_states(self, candidates: Candidates, budget: Budget) -> Candidates:
        return candidates

    def find_neighbours(self, state: Array, count: int) -> Candidates:
        """Apply one or two steps along the directions of lowest delta."""
        gradients = self._directions @ self.objective.compute_gradient(state)
        deltas = np.concatenate([self._moves.diagonal / 2 + gradients, self._moves.diagonal / 2 - gradients])
        is_feasible = np.concatenate([self._is_step_feasible(state, 1), self._is_step_feasible(state, -1)])
        single_steps = self._get_steps(np.lexsort((deltas, ~is_feasible))[:count])
        paired_steps = self._get_steps(
            np.argsort(np.abs(deltas), kind="stable")[: math.isqrt(_MAX_PAIR_ENTRIES // self.size)][:64]
        )
        first, second = np.triu_indices(len(paired_steps))
        states = state + np.vstack([single_steps, paired_steps[first] + paired_steps[second]])
        return self._evaluate_states(states[((states >= 0) & (states <= self.objective.upper_bounds)).all(axis=1)])

    def _get_steps(self, moves: Ints) -> Ints:
        """Return the steps of `moves`, which index the directions forwards and then backwards."""
        backwards, indices = np.divmod(moves, len(self._moves.diagonal))
        steps = self._directions[indices] if self.objective.dense else self._directions[indices].toarray()
        return steps.astype(np.int64) * (1 - 2 * backwards[:, None])

    def _is_step_feasible(self, state: Array, sign: int) -> Array:
        """Return, for each direction, whether `state + sign * direction` is in the box."""
        starts, variables, steps = self._moves.directions
        ends = state[variables] + sign * steps
        return np.logical_and.reduceat((ends >= 0) & (ends <= self.objective.upper_bounds[variables]), starts[:-1])

    def _evaluate_states(self, states: Ints) -> Candidates:
        return Candidates(states, self.objective.compute_delta(self._gradient, (states - self._centre).astype(float)))

    def _make_replicas(self, starts: Ints, random: np.random.Generator) -> Replicas:
        count, gradients = (
            len(starts),
            np.ascontiguousarray(self.objective.compute_gradient(starts) @ self._directions.T),
        )
        rng, scratch = random.bit_generator.random_raw((count, 16)), np.zeros(self.size, np.int64)
        return Replicas(starts.copy(), gradients, np.zeros(count), starts.copy(), np.full(count, np.inf), rng, scratch)

    def _run_descent(self, states: Ints, random: np.random.Generator, budget: Budget) -> Ints:
        """Return local minima reached from `states`. Each descent recomputes its gradients, which long steps make
        imprecise.
        """
        for _ in range(_MAX_DESCENTS):
            replicas = self._make_replicas(states, random)
            states = replicas.state
            if not run_sweeps(self._moves, replicas, np.zeros(1)) or budget.is_exhausted():
                break
            for start, end in iterate_slices(
                _DESCENT_SWEEPS, budget, first_size=int(1e6 / self.sweep_cost / len(states))
            ):
                run_sweeps(self._moves, replicas, np.zeros(end - start))
        return states

    def _make_schedule(self, states: Ints, is_global: bool) -> Schedule:
        gradients, diagonal = np.abs(self.objective.compute_gradient(states) @ self._directions.T), self._moves.diagonal
        deltas = np.where(gradients <= diagonal / 2, diagonal / 2 - gradients / 2, gradients + diagonal / 2)
        if is_global:
            # Crossing a variable's entire range is a move too.
            upper_bounds, unit = self.objective.upper_bounds, slice(self.size)
            deltas = np.hstack(
                [deltas, np.abs(gradients[:, unit] * upper_bounds + diagonal[unit] * upper_bounds * upper_bounds / 2)]
            )
        elif len(diagonal) > self.size:
            # Directions beyond the basis of lowest deltas are combinations of that basis.
            deltas = np.sort(deltas, axis=1)[:, : self.size]
        return Schedule.from_deltas(deltas)

    def _anneal_from_centre(self, run_budget: Budget, random: np.random.Generator) -> Candidates:
        return self._run_annealing(run_budget, random, self._count_runs(run_budget), is_global=False)

    def _anneal_from_random_states(self, run_budget: Budget, random: np.random.Generator) -> Candidates:
        return self._run_annealing(run_budget, random, self._count_runs(run_budget), is_global=True)

    def _count_runs(self, run_budget: Budget) -> int:
        return min(max(1, int(math.sqrt(run_budget.work_limit / self.sweep_cost / self.size / 8))), _MAX_RUNS)

    def sample_reads(self, count: int, sweeps: int, seed: int, threads: int, budget: Budget) -> Candidates:
        def anneal_batch(index: int, task_budget: Budget) -> Candidates:
            runs, random = min(_BATCH_SIZE, count - index * _BATCH_SIZE), np.random.default_rng([seed, index])
            run_budget = replace(task_budget.to_interrupt(), work_limit=runs * sweeps * self.sweep_cost)
            return (
                self.initial
                if task_budget.is_exhausted()
                else self._run_annealing(run_budget, random, runs, is_global=bool(index % 2))
            )

        return Candidates.concatenate(run_tasks(anneal_batch, math.ceil(count / _BATCH_SIZE), threads, budget))

    def _run_annealing(
        self, run_budget: Budget, random: np.random.Generator, count: int, is_global: bool
    ) -> Candidates:
        starts = np.tile(self._centre, (count, 1))
        if is_global or not self._root.is_convex:
            starts = self._run_descent(
                random.integers(self.objective.upper_bounds + 1, size=starts.shape), random, remove_deadline(run_budget)
            )
        if self._root.is_convex:
            schedule = self._make_schedule(self.initial.states, is_global=False)
        else:
            schedule = self._make_schedule(starts[:4], is_global=is_global)
        return self._anneal_states(starts, schedule, run_budget, random)

    def _anneal_states(
        self, starts: Ints, schedule: Schedule, run_budget: Budget, random: np.random.Generator
    ) -> Candidates:
        temperature_factor = np.exp(random.uniform(*np.log(_TEMPERATURE_FACTORS)))
        replicas = self._make_replicas(starts, random)
        for steps in iterate_steps(run_budget, len(starts) * self.sweep_cost):
            run_sweeps(self._moves, replicas, temperature_factor * schedule.interpolate_temperatures(steps.progress))
        return self._evaluate_states(self._run_descent(replicas.best_state, random, remove_deadline(run_budget)))

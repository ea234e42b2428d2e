"""The QUBO solver: simulated annealing or bifurcation, whichever suits the problem, beside tabu search."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.status import Proof
from qdsl.search.temperature import Schedule
from qdsl.solvers.jit.simd import WIDTH
from qdsl.solvers.pacing import iterate_steps, remove_deadline, split_budget
from qdsl.solvers.portfolio import Candidates, Method
from qdsl.solvers.quadratic import solve_quadratic
from qdsl.solvers.qubo import multi_replica, single_replica, tabu
from qdsl.solvers.qubo.bifurcation import Bifurcation, IsingModel
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.qubo.multi_replica import MultiReplicaAnnealer
from qdsl.solvers.qubo.partition_crossover import apply_crossover
from qdsl.solvers.qubo.population import anneal_population
from qdsl.solvers.qubo.simulated_annealing import anneal_reads, compute_temperatures
from qdsl.solvers.qubo.single_replica import SingleReplicaAnnealer

_MAX_INITIAL_DESCENTS, _INITIAL_DESCENT_BITS = 4, 2000
_MIN_SWEEPS = 30
_MIN_WORK = 1e5
_MAX_RUNS = 2 * WIDTH
_RELATIVE_TOLERANCE = 1e-13
_MIN_POPULATION_SWEEPS = 60
_MAX_POPULATION_BYTES = 2**27
_MIN_POPULATION_SPEEDUP = 3
_SWEEPS_PER_STAGE = 8
_MIN_BIFURCATION_BITS, _MIN_BIFURCATION_DENSITY = 400, 0.25
_MAX_TABU_BITS = 30_000
_TABU_STEPS_PER_SWEEP = 30
_MAX_CROSSOVER_DEGREE = 16
DONOR_COUNT = 6
_WARM_PROGRESS_RANGE = 0.5, 0.9
"""The part of the cooling schedule that a run from a known solution skips."""
_LOOKAHEAD_FLIPS, _LOOKAHEAD_WORK = 3, 2_000_000


def solve(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Return samples for each of the independent `problems`, which are unconstrained and quadratic in bits."""
    return solve_quadratic(
        problems, settings, lambda form, random, budget: QuboSolver(Qubo(*form.expand_squares()), random, budget)
    )


class QuboSolver:
    """The `Solver` for a `Qubo`."""

    def __init__(self, qubo: Qubo, random: np.random.Generator, budget: Budget) -> None:
        self.qubo, self.size = qubo, qubo.size
        self.proof = None if qubo.degree else Proof.SEPARABLE
        minima = self._make_annealer(min(_MAX_INITIAL_DESCENTS, 1 + _INITIAL_DESCENT_BITS // qubo.size), random)
        minima.run_descent(budget)
        self.initial = Candidates(minima.get_states(), minima.replicas.energy * qubo.unit)
        self.schedule = Schedule.from_deltas(minima.compute_flip_deltas())
        self.min_work = max(_MIN_SWEEPS * single_replica.estimate_sweep_cost(qubo), _MIN_WORK)

    @property
    def methods(self) -> Sequence[Method]:
        is_dense = self.size >= _MIN_BIFURCATION_BITS and self.qubo.degree >= _MIN_BIFURCATION_DENSITY * self.size
        first = self._run_bifurcation if is_dense and self._ising_model.is_glass else self._run_annealing
        return first, self._run_tabu_search if self.size <= _MAX_TABU_BITS else first

    @cached_property
    def _ising_model(self) -> IsingModel:
        return IsingModel(self.qubo)

    def descend_from(self, assignment: Array) -> Candidates:
        return self._descend(assignment[None].astype(self.initial.states.dtype), Budget())

    def search_near(self, state: Array, budget: Budget, random: np.random.Generator) -> Candidates:
        annealer = SingleReplicaAnnealer(self.qubo, state[None].copy(), random)
        start = random.uniform(*_WARM_PROGRESS_RANGE)
        for steps in iterate_steps(budget, single_replica.estimate_sweep_cost(self.qubo)):
            annealer.run_sweeps(self.schedule.interpolate_temperatures(start + (1 - start) * steps.progress))
        annealer.run_descent(remove_deadline(budget))
        return self._collect_best_states(annealer)

    def get_tolerance(self, energy: float) -> float:
        return 0.0 if self.qubo.is_integer else _RELATIVE_TOLERANCE * max(abs(energy), self.qubo.max_field)

    def recombine_states(self, candidates: Candidates, budget: Budget) -> Candidates:
        if not (0 < self.qubo.degree <= _MAX_CROSSOVER_DEGREE and self.size > 2 * WIDTH):
            return candidates
        best, *donors = candidates.select_best(1 + DONOR_COUNT).states
        offspring = SingleReplicaAnnealer(self.qubo, best[None])
        for donor in donors:
            if not budget.is_exhausted():
                apply_crossover(offspring, donor)
        return Candidates.concatenate([candidates, self._evaluate_states(offspring.get_states())])

    def find_neighbours(self, state: Array, count: int) -> Candidates:
        """Apply the flips of lowest delta. On a small problem, follow each greedily, which may repair a penalty."""
        centre = SingleReplicaAnnealer(self.qubo, state[None])
        deltas = centre.compute_flip_deltas()[0]
        path_count = min(self.size, int(_LOOKAHEAD_WORK / (self.qubo.degree + 1) / self.size))
        bits = np.argsort(deltas, kind="stable")[: max(count, path_count)]
        states = np.tile(state, (len(bits), 1))
        states[np.arange(len(bits)), bits] ^= 1
        batches = [Candidates(states, (centre.replicas.energy + deltas[bits]) * self.qubo.unit)]
        for _ in range(min(_LOOKAHEAD_FLIPS, self.size - 1) if path_count else 0):
            states = batches[-1].states[:path_count].copy()
            deltas = np.where(states == state, SingleReplicaAnnealer(self.qubo, states).compute_flip_deltas(), np.inf)
            rows, bits = np.arange(path_count), deltas.argmin(axis=1)
            states[rows, bits] ^= 1
            batches.append(Candidates(states, batches[-1].energies[:path_count] + deltas[rows, bits] * self.qubo.unit))
        return Candidates.concatenate(batches)

    def sample_reads(self, count: int, sweeps: int, seed: int, threads: int, budget: Budget) -> Candidates:
        states = self.qubo.draw_states(count, np.random.default_rng(seed))
        temperatures = compute_temperatures(self.schedule, sweeps)
        return self._evaluate_reads(anneal_reads(self.qubo, states, temperatures, seed, threads, budget))

    def _evaluate_reads(self, states: Array) -> Candidates:
        """Evaluate `states` in batches, which bounds the memory of their fields."""
        starts = range(0, len(states), WIDTH)
        return Candidates.concatenate([self._evaluate_states(states[start : start + WIDTH]) for start in starts])

    def _make_annealer(self, count: int, random: np.random.Generator) -> SingleReplicaAnnealer:
        return SingleReplicaAnnealer(self.qubo, self.qubo.draw_states(count, random), random)

    def _evaluate_states(self, states: Array) -> Candidates:
        return Candidates(states, SingleReplicaAnnealer(self.qubo, states).replicas.energy * self.qubo.unit)

    def _collect_best_states(self, annealer: SingleReplicaAnnealer) -> Candidates:
        if self.qubo.is_integer:
            return Candidates(annealer.get_best_states(), annealer.replicas.best_energy * self.qubo.unit)
        return self._evaluate_states(annealer.get_best_states())  # running sums of floats accumulate rounding error

    def _count_runs(self, sweeps: float) -> int:
        """Return how many runs share `sweeps`. Their number and their length both grow with its square root."""
        return max(1, int(math.sqrt(sweeps / self.size)))

    def _run_annealing(self, budget: Budget, random: np.random.Generator) -> Candidates:
        single_cost = single_replica.estimate_sweep_cost(self.qubo)
        multi_cost, work = multi_replica.estimate_sweep_cost(self.qubo), budget.work_limit
        fits = 2 * WIDTH < self.size <= _MAX_POPULATION_BYTES / WIDTH / self.qubo.linear.itemsize
        is_faster = _MIN_POPULATION_SPEEDUP * multi_cost < WIDTH * single_cost
        if fits and is_faster and work >= _MIN_POPULATION_SWEEPS * multi_cost:
            run_budgets = split_budget(budget, self._count_runs(work / multi_cost / 4))
            return Candidates.concatenate([self._anneal_population(run_budget, random) for run_budget in run_budgets])
        count = min(self._count_runs(4 * work / single_cost), _MAX_RUNS)
        annealer = self._make_annealer(count, random)
        for steps in iterate_steps(budget, count * single_cost):
            annealer.run_sweeps(self.schedule.interpolate_temperatures(steps.progress))
        annealer.run_descent(remove_deadline(budget))
        return self._collect_best_states(annealer)

    def _anneal_population(self, budget: Budget, random: np.random.Generator) -> Candidates:
        cost = multi_replica.estimate_sweep_cost(self.qubo)
        population = MultiReplicaAnnealer(self.qubo, self.qubo.draw_states(WIDTH, random), random)
        anneal_population(population, self.schedule, cost, _SWEEPS_PER_STAGE * cost, budget, random)
        population.run_sweeps(np.zeros(2))
        final = Candidates(population.get_states(), population.compute_energies() * self.qubo.unit)
        return self._polish_population(final, budget)

    def _polish_population(self, final: Candidates, budget: Budget) -> Candidates:
        """Return one local minimum, from a crossover of the best states in `final`."""
        budget = remove_deadline(budget)
        return self._descend(
            self.recombine_states(final.select_best(1 + DONOR_COUNT), budget).select_best(1).states, budget
        )

    def _descend(self, states: Array, budget: Budget) -> Candidates:
        annealer = SingleReplicaAnnealer(self.qubo, states)
        annealer.run_descent(remove_deadline(budget))
        return self._collect_best_states(annealer)

    def _run_bifurcation(self, budget: Budget, random: np.random.Generator) -> Candidates:
        model, states = self._ising_model, []
        for run_budget in split_budget(budget, min(self._count_runs(budget.work_limit / model.step_cost), _MAX_RUNS)):
            particles = Bifurcation(model, random)
            for steps in iterate_steps(run_budget, model.step_cost):
                particles.run_steps(steps.progress)
            states.append(particles.get_state())
        return self._descend(np.array(states), budget)

    def _run_tabu_search(self, budget: Budget, random: np.random.Generator) -> Candidates:
        cost = tabu.estimate_step_cost(self.qubo)
        count = min(self._count_runs(budget.work_limit / cost / _TABU_STEPS_PER_SWEEP), _MAX_RUNS)
        annealer = self._make_annealer(count, random)
        annealer.run_descent(remove_deadline(budget))
        search = tabu.TabuSearch(annealer)
        for steps in iterate_steps(budget, count * cost):
            search.run_steps(steps.start, steps.end)
        return self._collect_best_states(annealer)

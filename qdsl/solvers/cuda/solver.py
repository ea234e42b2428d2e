"""The QUBO solver whose searches run on the GPU. The CPU finishes and evaluates their best states, unrounded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.cuda.bifurcation import Bifurcation, IsingModel
from qdsl.solvers.cuda.dense import DenseAnnealer, DenseModel
from qdsl.solvers.cuda.device import Device
from qdsl.solvers.cuda.sparse import SparseAnnealer, SparseModel
from qdsl.solvers.pacing import iterate_steps
from qdsl.solvers.portfolio import Candidates, Method
from qdsl.solvers.quadratic import solve_quadratic
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.qubo.population import anneal_population
from qdsl.solvers.qubo.simulated_annealing import compute_temperatures
from qdsl.solvers.qubo.solver import DONOR_COUNT, QuboSolver

_MIN_DENSE_DEGREE, _MIN_DENSE_FRACTION = 64, 0.02
"""A model is dense if its mean degree is at least this number, and this fraction of its size."""
_SMALL_DENSE_FRACTION = 0.25
"""So is one with this fraction, whose colour classes are too small to fill a warp."""
_RESOLUTION = 0.1
"""The error that rounding may add to a local field, as a fraction of the lowest temperature."""
_MIN_SWEEPS, _MIN_WORK = 30, 1e6
_FINISHING_WORK_PER_VARIABLE, _FINISHING_WORK_PER_ENTRY = 200, 2
"""What the CPU spends on the result of a run. A shorter run would leave the GPU mostly idle."""
_SWEEPS_PER_STAGE, _MIN_STAGE_WORK = 30, 1e6
_DESCENT_SWEEPS = 8
_RETURNED_REPLICAS = 4
_MAX_BATCH_BITS = 2**28
_FIRST_SLICE_WORK = 3e6


def solve(problems: Sequence[Problem], settings: Settings, device: Device) -> list[Samples]:
    """Return samples for each of the independent `problems`, which are unconstrained and quadratic in bits."""
    return solve_quadratic(
        problems,
        replace(settings, threads=1),
        lambda form, random, budget: CudaSolver(device, Qubo(*form.expand_squares(), is_wide=True), random, budget),
    )


def upload_model(device: Device, qubo: Qubo, temperatures: Floats) -> DenseModel | SparseModel:
    """Copy `qubo` to `device`, in the format that suits its density and the precision that `temperatures` need."""
    min_degree = min(max(_MIN_DENSE_DEGREE, _MIN_DENSE_FRACTION * qubo.size), _SMALL_DENSE_FRACTION * qubo.size)
    if qubo.degree >= min_degree and DenseModel.count_shared_bytes(qubo.size) <= device.max_shared_bytes:
        return DenseModel(device, qubo)
    positive = temperatures[temperatures > 0]
    return SparseModel(device, qubo, _RESOLUTION * positive.min() if len(positive) else 0.0)


def anneal_reads(
    model: DenseModel | SparseModel, initial_states: Array, temperatures: Floats, seed: int, budget: Budget
) -> Array:
    """Return the final state of each of `initial_states` after one sweep at each of `temperatures`.

    If `budget` is exhausted there may be fewer reads, but at least one, and the last batch may be unfinished.
    """
    random, batch_size, batches = np.random.default_rng([seed, 1]), max(_MAX_BATCH_BITS // model.size, 1), []
    for first in range(0, len(initial_states), batch_size):
        states = initial_states[first : first + batch_size]
        annealer = model.create_annealer(random, states)
        batch_cost = model.sweep_cost * max(len(states) / model.replica_count, 1)
        for start, end in iterate_slices(len(temperatures), budget, int(_FIRST_SLICE_WORK / batch_cost)):
            annealer.run_sweeps(temperatures[start:end])
        batches.append(annealer.get_states(np.arange(len(states))))
        if budget.is_exhausted():
            break
    return np.concatenate(batches)


class CudaSolver(QuboSolver):
    """`qubo` must be wide."""

    def __init__(self, device: Device, qubo: Qubo, random: np.random.Generator, budget: Budget) -> None:
        super().__init__(qubo, random, budget)
        self.model = upload_model(device, qubo, self.schedule.interpolate_temperatures(np.ones(1)))
        finishing_work = qubo.size * (_FINISHING_WORK_PER_VARIABLE + _FINISHING_WORK_PER_ENTRY * qubo.degree)
        self.min_work = max(_MIN_SWEEPS * self.model.sweep_cost, _MIN_WORK, finishing_work)

    @property
    def methods(self) -> Sequence[Method]:
        if isinstance(self.model, DenseModel):
            return self._run_device_bifurcation, self._run_dense_annealing
        return (self._run_population_annealing,)

    def sample_reads(self, count: int, sweeps: int, seed: int, threads: int, budget: Budget) -> Candidates:
        return self._evaluate_reads(self.anneal_random_states(count, sweeps, seed, budget))

    def anneal_random_states(self, count: int, sweeps: int, seed: int, budget: Budget) -> Array:
        """Return the final states of `count` independent runs of `sweeps` sweeps."""
        states = self.qubo.draw_states(count, np.random.default_rng(seed))
        return anneal_reads(self.model, states, compute_temperatures(self.schedule, sweeps), seed, budget)

    def anneal_replicas(self, budget: Budget, random: np.random.Generator) -> DenseAnnealer | SparseAnnealer:
        """Anneal independent replicas, as many as fill the device, for all of `budget`."""
        annealer = self.model.create_annealer(random)
        for steps in iterate_steps(budget, self.model.sweep_cost):
            annealer.run_sweeps(self.schedule.interpolate_temperatures(steps.progress))
        return annealer

    @cached_property
    def _device_ising_model(self) -> IsingModel:
        assert isinstance(self.model, DenseModel)
        return IsingModel(self.model)

    def _run_population_annealing(self, budget: Budget, random: np.random.Generator) -> Candidates:
        assert isinstance(self.model, SparseModel)
        population, cost = self.model.create_annealer(random), self.model.sweep_cost
        stage_cost = max(_SWEEPS_PER_STAGE * cost, _MIN_STAGE_WORK)
        anneal_population(population, self.schedule, cost, stage_cost, budget, random)
        return self._polish_population(Candidates(*quench_replicas(population, 1 + DONOR_COUNT)), budget)

    def _run_dense_annealing(self, budget: Budget, random: np.random.Generator) -> Candidates:
        return self._descend(quench_replicas(self.anneal_replicas(budget, random), _RETURNED_REPLICAS)[0], budget)

    def _run_device_bifurcation(self, budget: Budget, random: np.random.Generator) -> Candidates:
        assert isinstance(self.model, DenseModel)
        particles = Bifurcation(self._device_ising_model, random)
        for steps in iterate_steps(budget, self._device_ising_model.step_cost):
            particles.run_steps(steps.progress)
        annealer = DenseAnnealer(self.model, particles.get_states(), random)
        return self._descend(quench_replicas(annealer, _RETURNED_REPLICAS)[0], budget)


def quench_replicas(annealer: DenseAnnealer | SparseAnnealer, count: int) -> tuple[Array, Floats]:
    """Sweep at zero temperature, and return the `count` best states with their approximate energies."""
    annealer.run_sweeps(np.zeros(_DESCENT_SWEEPS))
    energies = annealer.compute_energies()
    best = np.argsort(energies, kind="stable")[:count]
    return annealer.get_states(best), energies[best]

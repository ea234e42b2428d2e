"""The `cuda` backend, and the GPU annealer as a dimod sampler. Kernel modules are imported once a GPU is found."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.backends.annealing_sampler import AnnealingSampler, create_sampleset, extract_terms
from qdsl.backends.base import Capabilities
from qdsl.backends.bqm_backend import BqmBackend, SampleSets
from qdsl.problem import Problem
from qdsl.reductions.chain import PRESOLVE, ChainInverse
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.solvers.cuda.device import Device, open_device
from qdsl.solvers.dispatch import Solve, dispatch_problems
from qdsl.solvers.pacing import split_budget
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.table import is_qubo

_SHORT_RUN_SIZE = (16, 100)  # reads, sweeps
_DEFAULT_SWEEPS = 1000
_ROUND_READS = 128
"""The best replicas that a round of penalty tuning decodes."""
_MAX_ROUND_WORK = 2e8


@dataclass
class CudaBackend(BqmBackend):
    capabilities: Capabilities = Capabilities(
        is_local=True, short_run_size=_SHORT_RUN_SIZE, enumerates_small_components=True
    )
    has_free_reads: bool = True
    device: Device = field(kw_only=True)

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        """Search each problem that is a QUBO directly, and any other through its BQM, with penalty tuning."""
        presolved = [_presolve(problem) for problem in problems]
        solvers: list[Solve] = [
            self._solve_qubos if is_qubo(p) and p.decision_count else self._tune_penalties for p, _ in presolved
        ]
        with self.device.translate_errors():
            results = dispatch_problems([problem for problem, _ in presolved], solvers, settings)
        return [
            replace(samples, assignments=PRESOLVE.invert(samples.assignments, inverse))
            for samples, (_, inverse) in zip(results, presolved, strict=True)
        ]

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        budgets = split_budget(settings.budget, len(bqms))
        samplesets: SampleSets = [
            self._sample_bqm(bqm, replace(settings.derive_seed(index), budget=budget))
            for index, (bqm, budget) in enumerate(zip(bqms, budgets, strict=False))
        ]
        return samplesets + [None] * (len(bqms) - len(samplesets))

    def get_summary(self) -> dict[str, Any]:
        return {"device": self.device.name}

    def _solve_qubos(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        from qdsl.solvers.cuda.solver import solve

        return solve(problems, settings, self.device)

    def _tune_penalties(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        return super().sample(problems, settings)

    def _sample_bqm(self, bqm: dimod.BinaryQuadraticModel, settings: Settings) -> dimod.SampleSet:
        from qdsl.solvers.cuda.solver import CudaSolver, quench_replicas

        random, budget = np.random.default_rng(settings.seed), settings.budget
        solver = CudaSolver(self.device, Qubo(*extract_terms(bqm), is_wide=True), random, budget)
        if settings.reads is None and settings.sweeps is None:
            work = min(_DEFAULT_SWEEPS * solver.model.sweep_cost, _MAX_ROUND_WORK)
            work = 1e9 * max(budget.remaining_seconds, 0) if budget.has_deadline else work
            bits, _ = quench_replicas(solver.anneal_replicas(replace(budget, work_limit=work), random), _ROUND_READS)
        else:
            count = settings.reads or _ROUND_READS
            sweeps = _DEFAULT_SWEEPS if settings.sweeps is None else settings.sweeps
            bits = solver.anneal_random_states(count, sweeps, settings.seed, self.get_solve_budget(settings))
        return create_sampleset(bits, bqm)


def create_cuda_backend(name: str) -> CudaBackend:
    return CudaBackend(name, device=open_device())


def _presolve(problem: Problem) -> tuple[Problem, ChainInverse]:
    """Apply the presolve chain if its result is a QUBO. Any other structure that it finds would be encoded again."""
    reduced, inverse = PRESOLVE.apply(problem)
    return (reduced, inverse) if is_qubo(reduced) else (problem, [])


class CudaSampler(AnnealingSampler):
    """`AnnealingSampler` on an NVIDIA GPU. Its constructor raises `BackendError` if there is none."""

    def __init__(self) -> None:
        self._device = open_device()

    @property
    def properties(self) -> dict[str, Any]:
        return {"device": self._device.name}

    def _create_qubo(self, linear: Floats, pairs: Ints, values: Floats, resolution: float) -> Qubo:
        return Qubo(linear, pairs, values, is_wide=True)

    def _anneal_reads(
        self, qubo: Qubo, states: Array, temperatures: Floats, seed: int, threads: int, budget: Budget
    ) -> Array:
        from qdsl.solvers.cuda.solver import anneal_reads, upload_model

        with self._device.translate_errors():
            return anneal_reads(upload_model(self._device, qubo, temperatures), states, temperatures, seed, budget)

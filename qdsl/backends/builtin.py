"""The `exact`, `anneal` and `auto` backends. `auto` may enumerate for longer, and adds HiGHS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.backends.base import Backend, Capabilities
from qdsl.problem import Problem
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.solvers.dispatch import anneal_problems, concatenate_samples, dispatch_problems
from qdsl.solvers.enumeration.solver import estimate_enumeration_seconds
from qdsl.solvers.enumeration.solver import solve as enumerate_problems
from qdsl.solvers.linear.selection import may_be_linear, solve_linear_problems
from qdsl.solvers.table import select_solver

_ALTERNATIVES_SECONDS = 0.1
"""What `anneal` may spend on enumeration when alternatives are requested, since only enumeration ranks them all."""
_DEFAULT_PROOF_SECONDS = 0.15
_SHORT_RUN_SIZE = (2, 100)  # reads, sweeps
_SHORT_ENUMERATION_SECONDS = 0.01
_MAX_PROOF_SECONDS = 3.0
"""What `auto` may spend when alternatives are requested, or when annealing has found nothing feasible."""
_PROOF_FRACTION = 0.25
"""What `auto` may spend of a time limit."""


@dataclass
class ExactBackend(Backend):
    name: str = "exact"
    capabilities: Capabilities = Capabilities(
        is_local=True, accepts_global_terms=True, enumerates=True, enumerates_small_components=True
    )

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        return enumerate_problems(problems, settings)


@dataclass
class AnnealBackend(Backend):
    capabilities: Capabilities = Capabilities(
        is_local=True, accepts_global_terms=True, short_run_size=_SHORT_RUN_SIZE, enumerates_small_components=True
    )
    has_annealed: bool = False

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        if len(problems) > 1 and settings.budget.is_interrupted():  # even choosing their solvers would delay the exit
            self.has_annealed = True
            return [Samples(make_corner_assignments(problem)) for problem in problems]
        seconds = np.array([estimate_enumeration_seconds(problem) for problem in problems])
        for index in np.flatnonzero(np.isfinite(seconds)).tolist():
            seconds[index] -= select_solver(problems[index]).setup_seconds
        enumerated = _select_within(seconds, self.get_enumeration_seconds(settings)).tolist()
        annealed = sorted(set(range(len(problems))).difference(enumerated))
        self.has_annealed |= bool(annealed)
        results = enumerate_problems([problems[index] for index in enumerated], settings)
        results += self.search_problems([problems[index] for index in annealed], settings)
        return [results[index] for index in np.argsort(enumerated + annealed)]

    def search_problems(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        """Return samples of the `problems` that are too large to enumerate."""
        return anneal_problems(problems, settings)

    def get_enumeration_seconds(self, settings: Settings) -> float:
        """Return how much longer enumeration may take, in total, than setting up the annealers would."""
        if (settings.reads, settings.sweeps) == _SHORT_RUN_SIZE:
            return _SHORT_ENUMERATION_SECONDS
        return _ALTERNATIVES_SECONDS if settings.top > 1 else 0.0

    def merge_worker_state(self, other: Backend) -> None:
        super().merge_worker_state(other)
        self.has_annealed |= isinstance(other, AnnealBackend) and other.has_annealed


@dataclass
class AutoBackend(AnnealBackend):
    capabilities: Capabilities = Capabilities(
        is_local=True,
        accepts_global_terms=True,
        short_run_size=_SHORT_RUN_SIZE,
        enumerates=True,
        enumerates_small_components=True,
        uses_highs=True,
    )

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        results = super().sample(problems, settings)
        seconds = np.full(len(problems), np.inf)
        for index, (problem, samples) in enumerate(zip(problems, results, strict=True)):
            if not samples.certificate and not settings.budget.is_exhausted():
                estimate = estimate_enumeration_seconds(problem)
                if estimate <= _MAX_PROOF_SECONDS and problem.evaluate(samples.assignments)[1].all():
                    seconds[index] = estimate
        for index in _select_within(seconds, _MAX_PROOF_SECONDS).tolist():
            if not settings.budget.is_exhausted():
                results[index] = concatenate_samples(results[index], *enumerate_problems([problems[index]], settings))
        return results

    def search_problems(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        if settings.reads or settings.sweeps or settings.top > 1:
            return anneal_problems(problems, settings)
        solvers = [solve_linear_problems if may_be_linear(problem) else anneal_problems for problem in problems]
        return dispatch_problems(problems, solvers, settings)

    def get_enumeration_seconds(self, settings: Settings) -> float:
        if settings.reads or settings.sweeps:
            return super().get_enumeration_seconds(settings)
        if settings.budget.has_deadline:
            return max(_PROOF_FRACTION * settings.budget.remaining_seconds, 0)
        return _MAX_PROOF_SECONDS if settings.top > 1 else _DEFAULT_PROOF_SECONDS

    def get_summary(self) -> dict[str, Any]:
        return {"backend": "anneal" if self.has_annealed else "exact"}


def _select_within(seconds: Floats, total_seconds: float) -> Ints:
    """Return the indices of the lowest `seconds` whose positive parts sum to at most `total_seconds`, ascending."""
    order = np.argsort(seconds, kind="stable")
    return np.sort(order[np.cumsum(np.maximum(seconds[order], 0)) <= total_seconds])

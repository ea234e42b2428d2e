"""The base of the searches that give a sampler one small problem for each step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl.backends.base import Backend
from qdsl.errors import BackendError
from qdsl.problem import Problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.stopping import StoppingRule

type Sampler = Callable[[Problem, Settings], Samples]

_QPU_READS = 100
_CHARGE_MARGIN = 2.0
"""A step begins only if the cloud budget covers this multiple of the largest charge for a step so far."""


class SamplerSearch(ABC):
    """`sample` solves the problem of a step on `backend`, and returns its assignments, best first."""

    step_name: str

    def __init__(self, problem: Problem, backend: Backend, settings: Settings, sample: Sampler) -> None:
        self.problem, self.backend, self.settings, self.sample = problem, backend, settings, sample
        self.rng, self.pool = np.random.default_rng(settings.seed), SolutionPool(settings.top, problem.decision_count)
        self.step_count = 0
        self.bqm_shape: tuple[int, int] | None = None
        self.is_qpu = backend.capabilities.window_bits is not None
        self.stopping_rule = StoppingRule(1)
        self.lower_bound, self.max_step_charge = problem.compute_lower_bound(), 0.0

    def run(self) -> Samples:
        """Return the best assignments found. A failure of the backend ends the search, and the solve raises it."""
        try:
            self._run_steps()
        except BackendError as error:
            if not self.step_count:
                raise
            self.backend.failure = error
        self._add_note(self._describe_search())
        return Samples(self.pool.assignments, bqm_shape=self.bqm_shape)

    @abstractmethod
    def _run_steps(self) -> None:
        """Fill `pool` until `_should_stop`."""

    @abstractmethod
    def _describe_search(self) -> str:
        """Return the note that tells the user what the sampler did."""

    def _sample_step(self, model: Problem) -> Samples:
        settings = replace(
            self.backend.shorten_settings(model, self.settings.derive_seed(self.step_count)),
            budget=self.settings.budget.to_interrupt(),
            top=1,
            progress=Settings.progress,
        )
        spent_seconds = self.backend.get_cloud_balance()[0]
        samples = self.sample(model, replace(settings, reads=settings.reads or _QPU_READS) if self.is_qpu else settings)
        self.max_step_charge = max(self.max_step_charge, self.backend.get_cloud_balance()[0] - spent_seconds)
        self.bqm_shape = samples.bqm_shape or self.bqm_shape
        return samples

    def _report_incumbent(self) -> None:
        self.settings.tracker.offer(self.problem, self.pool.assignments[0], self.pool.best_objective)

    def _should_stop(self) -> bool:
        budget, (spent_seconds, remaining_seconds) = self.settings.budget, self.backend.get_cloud_balance()
        if budget.is_exhausted() or self.backend.failure or self.pool.cutoff <= self.lower_bound:
            return True
        if remaining_seconds < _CHARGE_MARGIN * self.max_step_charge:
            self._add_note(f"the search ended because `budget` does not cover another {self.step_name}")
            return True
        # Only samples that cost nothing are worth drawing until the deadline.
        return self.stopping_rule.is_stalled and (bool(spent_seconds) or not budget.has_deadline)

    def _add_note(self, note: str) -> None:
        if note not in self.backend.notes:
            self.backend.notes.append(note)

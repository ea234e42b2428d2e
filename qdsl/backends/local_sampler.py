"""The backend for Ocean's simulated annealing, tabu and path-integral samplers, which run in this process."""

import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import dimod

from qdsl.backends.base import Capabilities
from qdsl.backends.bqm_backend import BqmBackend, SampleSets
from qdsl.backends.interruption import SamplingStopped, add_grace_period, start_daemon, wait_for
from qdsl.backends.sampler_calls import SAMPLER_PROFILES, Arguments, plan_calls
from qdsl.errors import BackendError
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings

_INTERRUPT_GRACE_SECONDS = 0.2


@dataclass
class LocalSamplerBackend(BqmBackend):
    has_free_reads: bool = True
    sampler: Any = None

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        """Call on daemon threads: a read cannot be interrupted, so one that outlasts the solve is abandoned."""
        solve_budget = self.get_solve_budget(settings)
        plans: list[list[Arguments]] = []
        for index, bqm in enumerate(bqms):
            if index and solve_budget.is_exhausted():
                break
            plans.append(plan_calls(self.sampler, bqm, settings.derive_seed(index), len(bqms)))
        # Every BQM's first call precedes any second one, and only later calls are dropped at the end of the round.
        calls = sorted((call_index, index) for index, plan in enumerate(plans) for call_index in range(len(plan)))
        pending, is_abandoned = deque(calls), threading.Event()
        results: dict[tuple[int, int], dimod.SampleSet] = {}

        def run_pending_calls() -> None:
            while not is_abandoned.is_set():
                try:
                    call_index, index = pending.popleft()
                except IndexError:
                    return
                if not (call_index or index) or not (settings.budget if call_index else solve_budget).is_exhausted():
                    results[call_index, index] = self._call_sampler(bqms[index], plans[index][call_index])

        # The default effort is sized to the deadline, so the solve's very first read is awaited.
        needs_first_read = not (self.read_counts["decoded"] or settings.reads or settings.sweeps)
        grace_budget = add_grace_period(solve_budget)

        def should_stop() -> bool:
            return grace_budget.is_interrupted() if needs_first_read and not results else grace_budget.is_exhausted()

        try:
            for worker in [start_daemon(run_pending_calls) for _ in range(min(settings.threads, len(calls)))]:
                try:
                    wait_for(worker, should_stop)
                except SamplingStopped:
                    with suppress(SamplingStopped):
                        if not results:
                            wait_for(worker, Budget.from_seconds(_INTERRUPT_GRACE_SECONDS).is_exhausted)
                    break
        finally:
            is_abandoned.set()
        groups: list[list[dimod.SampleSet]] = [[] for _ in bqms]
        for call in calls:
            if call in results:
                groups[call[1]].append(results[call])
        return [dimod.concatenate(group) if len(group) > 1 else group[0] if group else None for group in groups]

    def _call_sampler(self, bqm: dimod.BinaryQuadraticModel, arguments: Arguments) -> dimod.SampleSet:
        try:
            return self.sampler.sample(bqm, **arguments)
        except Exception as error:
            raise BackendError(f"{self.name} failed: {type(error).__name__}: {error}") from error


def create_local_backend(name: str) -> LocalSamplerBackend:
    """Create the backend for `name`, a key of `SAMPLER_PROFILES`."""
    profile = SAMPLER_PROFILES[name]
    capabilities = Capabilities(is_local=True, short_run_size=profile.short_run_size)
    return LocalSamplerBackend(name, capabilities, sampler=profile.sampler_class())

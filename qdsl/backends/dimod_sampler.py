"""The backend for a caller's dimod sampler that takes whole BQMs."""

import functools
import math
import sys
from dataclasses import dataclass
from typing import Any

import dimod
import numpy as np

from qdsl.backends.base import Backend, Capabilities
from qdsl.backends.bqm_backend import BqmBackend, SampleSets
from qdsl.backends.hardware_settings import CLOUD_SETTING_NAMES, HardwareSettings
from qdsl.backends.hybrid import HybridBackend
from qdsl.backends.interruption import SamplingStopped
from qdsl.backends.leap_nonlinear import LeapNonlinearBackend
from qdsl.backends.sampler_session import SamplerSession, find_cloud_solvers, list_parameters
from qdsl.errors import BackendError
from qdsl.search.settings import Settings

_TUNING_ROUNDS = 5
_DEFAULT_READS = 100
_MIN_TIME_LIMIT_SECONDS = 1e-3
_QPU_SETTINGS = frozenset({"annealing_time", "schedule", "fast_anneal", *CLOUD_SETTING_NAMES})
_SETTING_BY_PARAMETER = {
    "chain_strength": "chain_strength",
    "annealing_time": "annealing_time",
    "anneal_schedule": "schedule",
    "fast_anneal": "fast_anneal",
    "label": "label",
    "num_spin_reversal_transforms": "spin_reversals",
}


@dataclass
class DimodSamplerBackend(BqmBackend):
    """Calls `sampler` once for each BQM, or several times if a QPU cannot take all the reads at once."""

    sampler: Any = None

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        self.session = session = self.session or SamplerSession(
            self.sampler, self.hardware, self.solve_settings or settings
        )
        read_count = settings.reads or _DEFAULT_READS
        initial_spins = self.get_initial_spins(session.can_reverse)
        call_count = math.ceil(read_count / (session.get_max_reads(None, bool(initial_spins)) or read_count))
        groups: list[list[dimod.SampleSet]] = [[] for _ in bqms]
        try:
            for call_index, index in np.ndindex(call_count, len(bqms)):
                if (call_index or index) and self.get_solve_budget(settings).is_exhausted():
                    break
                call_settings = (
                    settings.derive_seed(index).derive_seed(call_index).share_budget(1 / (len(bqms) - index))
                )
                reads = (read_count + call_index) // call_count
                initial_bits = (initial_spins[index] > 0).astype(int).tolist() if initial_spins else None
                arguments = self._select_arguments(session, bqms[index], reads, initial_bits, call_settings)
                sampleset = session.run(functools.partial(_sample_with_structure, self.sampler, bqms[index], arguments))
                self._count_chain_breaks(sampleset)
                groups[index].append(sampleset)
        except SamplingStopped:
            pass
        except BackendError as error:
            if not any(groups):
                raise
            self.failure = error
        return [_concatenate_samplesets(group) if group else None for group in groups]

    def _select_arguments(
        self,
        session: SamplerSession,
        bqm: dimod.BinaryQuadraticModel,
        read_count: int,
        initial_bits: list[int] | None,
        settings: Settings,
    ) -> dict[str, Any]:
        budget, solve_budget, hardware = settings.budget, self.get_solve_budget(settings), self.hardware
        extra: dict[str, Any] = {
            "chain_strength": hardware.chain_strength and float(hardware.chain_strength),
            "num_spin_reversal_transforms": hardware.spin_reversals,
            "interrupt_function": solve_budget.is_exhausted,
            "initial_state": initial_bits and dict(zip(bqm.variables, initial_bits, strict=True)),
            "return_embedding": True if session.qpu_solver else None,
        }
        # A cloud solver's time limit is set by the account, which knows what is left of the cloud budget.
        if budget.has_deadline and not session.uses_cloud:
            get_min_time_limit = getattr(self.sampler, "min_time_limit", lambda _: _MIN_TIME_LIMIT_SECONDS)
            extra["time_limit"] = max(budget.remaining_seconds, float(get_min_time_limit(bqm)))
        if solve_budget.has_deadline and _uses_default_embedding_search(self.sampler):
            extra["embedding_parameters"] = {"timeout": max(solve_budget.remaining_seconds, _MIN_TIME_LIMIT_SECONDS)}
        return session.select_arguments(read_count, settings, **extra)

    def _count_chain_breaks(self, sampleset: dimod.SampleSet) -> None:
        if "chain_break_fraction" in sampleset.data_vectors:
            record = sampleset.record
            self.read_counts["unembedded"] += int(record.num_occurrences.sum())
            self.read_counts["broken_chain"] += int(record.num_occurrences[record.chain_break_fraction > 0].sum())

    def list_unused_settings(self, hardware: HardwareSettings) -> list[str]:
        """Count the QPU settings as used if the sampler reached the cloud through an object that it did not expose."""
        used_names = _QPU_SETTINGS if self.session and self.session.uses_cloud else frozenset()
        return [name for name in super().list_unused_settings(hardware) if name not in used_names]


def create_sampler_backend(sampler: dimod.Sampler) -> Backend:
    """Create the backend for a `sampler` that needs no embedding from qdsl."""
    name, solvers = type(sampler).__name__, find_cloud_solvers(sampler)
    if solvers and all(solver.supported_problem_types & {"bqm", "cqm"} for solver in solvers):
        return HybridBackend(name, Capabilities(hardware_settings=CLOUD_SETTING_NAMES), sampler=sampler)
    if solvers and "nl" in solvers[0].supported_problem_types:
        return LeapNonlinearBackend(name, sampler=sampler)
    parameters = list_parameters(sampler)
    used_names = {setting for parameter, setting in _SETTING_BY_PARAMETER.items() if parameter in parameters}
    # Any sampler may reach the cloud, so each is held to the cloud budget.
    capabilities = Capabilities(hardware_settings=frozenset({"budget", "solver_parameters", *used_names}))
    # A sampler without `num_reads` is exact or runs its own search, so the proved weights do not hinder it.
    max_rounds = _TUNING_ROUNDS if "num_reads" in sampler.parameters else 1
    return DimodSamplerBackend(name, capabilities, max_rounds=max_rounds, sampler=sampler)


def _concatenate_samplesets(samplesets: list[dimod.SampleSet]) -> dimod.SampleSet:
    """Join `samplesets`, keeping the `info` of the one with the lowest energy."""
    if len(samplesets) == 1:
        return samplesets[0]
    joined = dimod.concatenate(samplesets)
    joined.info.update(min(samplesets, key=lambda each: each.record.energy.min(initial=math.inf)).info)
    return joined


def _uses_default_embedding_search(sampler: Any) -> bool:
    """Return True if `sampler` calls minorminer with no parameters of the caller's, and so accepts a timeout."""
    module = sys.modules.get("minorminer")
    is_default = module is not None and getattr(sampler, "find_embedding", None) is module.find_embedding
    return is_default and not getattr(sampler, "embedding_parameters", None)


def _sample_with_structure(sampler: Any, bqm: dimod.BinaryQuadraticModel, arguments: dict[str, Any]) -> dimod.SampleSet:
    """Sample `bqm`. If `sampler` rejects its graph, relabel it onto the sampler's nodes, or else embed it in them."""
    try:
        return sampler.sample(bqm, **arguments)
    except Exception as error:
        # dwave.embedding is slow to import, so it is imported only after a failure.
        from dwave.embedding.exceptions import EmbeddingError

        if not isinstance(error, EmbeddingError | dimod.exceptions.BinaryQuadraticModelStructureError):
            raise
    nodes, _, adjacency = dimod.child_structure_dfs(sampler)
    node_by_label = dict(zip(bqm.variables, nodes, strict=False))
    if len(node_by_label) == len(bqm) and all(
        node_by_label[v] in adjacency[node_by_label[u]] for u, v in bqm.quadratic
    ):
        sampleset = sampler.sample(bqm.relabel_variables(node_by_label, inplace=False), **arguments)
        sampleset.resolve()
        return sampleset.relabel_variables({node: label for label, node in node_by_label.items()}, inplace=False)
    from dwave.system import EmbeddingComposite

    return EmbeddingComposite(sampler, embedding_parameters={"random_seed": 0}).sample(bqm, **arguments)

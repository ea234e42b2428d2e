"""Leap's hybrid solvers for quadratic models: the CQM solver if there are constraints, and otherwise the BQM solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dimod

from qdsl.backends.base import Capabilities
from qdsl.backends.bqm_backend import BqmBackend, SampleSets
from qdsl.backends.hardware_settings import CLOUD_SETTING_NAMES
from qdsl.backends.interruption import SamplingStopped
from qdsl.backends.ising import Ising, extract_spins, split_columns, to_sampleset
from qdsl.backends.sampler_session import SamplerSession
from qdsl.bqm.cqm import to_cqm
from qdsl.errors import BackendError
from qdsl.problem import Problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings

_SAMPLER_CLASSES = ("LeapHybridSampler", "LeapHybridCQMSampler")


@dataclass
class LeapBackend(BqmBackend):
    """A solver that runs its own search on a model of any structure, and charges by the second."""

    capabilities: Capabilities = Capabilities(hardware_settings=CLOUD_SETTING_NAMES | {"solver"})
    needs_subproblems = False
    max_rounds: int | None = 1  # the proved weights do not hinder its search
    timed_batch_size: int | None = None
    sampler: Any = None
    """None connects to the solver of the user's configuration."""

    def open_session(self, class_names: Sequence[str], settings: Settings) -> SamplerSession:
        """Return the session for a submission under `settings`. The first call chooses among `class_names`."""
        if self.session is None:
            arguments = (self.hardware, self.solve_settings or settings)
            if self.sampler is None:
                self.session = SamplerSession.connect(class_names, *arguments)
            else:
                self.session = SamplerSession(self.sampler, *arguments)
        self.add_notes(
            [f"`{self.name}` did not use `{name}`" for name in ("reads", "sweeps") if getattr(settings, name)]
        )
        assert self.session.account is not None
        self.session.account.step_budget = settings.budget
        return self.session


@dataclass
class HybridBackend(LeapBackend):
    """All components go in one submission, since each has a minimum charge."""

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        is_constrained = any(
            problem.permutations or any(rows.is_hard for rows in problem.constraints) for problem in problems
        )
        session = self.open_session(_SAMPLER_CLASSES[:: -1 if is_constrained else 1], settings)
        if hasattr(session.sampler, "sample_cqm"):
            try:
                return _sample_cqms(session, problems)
            except SamplingStopped:
                self.add_notes(session.notes)
                return [self.create_unsampled(problem) for problem in problems]
        if is_constrained:
            self.add_notes([f"{session.name} takes no constraints, so they were sent as penalties"])
        return super().sample(problems, settings)

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        """Submit `bqms` as one problem, each scaled to the same magnitude."""
        session = self.open_session(_SAMPLER_CLASSES[:1], settings)
        problems = [Ising.from_bqm(bqm) for bqm in bqms]
        merged = Ising.concatenate([problem.normalize() for problem in problems]).to_bqm()
        check_size(session.cloud_solvers[0], variables=len(merged), biases=len(merged) + merged.num_interactions)
        sampleset = session.run(lambda: session.sampler.sample(merged))
        spins = split_columns(extract_spins(sampleset, range(len(merged))), problems)
        samplesets = [to_sampleset(bqm, columns) for bqm, columns in zip(bqms, spins, strict=True)]
        for each in samplesets:
            each.info.update(sampleset.info)
        return [*samplesets]


def _sample_cqms(session: SamplerSession, problems: Sequence[Problem]) -> list[Samples]:
    encodings = [to_cqm(problem) for problem in problems]
    merged = _merge_cqms([encoding.cqm for encoding in encodings])
    check_size(session.cloud_solvers[0], variables=len(merged.variables), constraints=len(merged.constraints))
    if merged.variables:
        sampleset = session.run(lambda: session.sampler.sample_cqm(merged))
    else:
        sampleset = dimod.SampleSet.from_samples([{}], "INTEGER", energy=0)
    results = []
    for index, encoding in enumerate(encodings):
        labels = list(encoding.cqm.variables)
        values = extract_spins(sampleset, [f"{index}:{label}" for label in labels])
        part = dimod.SampleSet.from_samples((values, labels), "INTEGER", energy=[0] * len(values))
        results.append(Samples(encoding.decode(part), info=sampleset.info))
    return results


def _merge_cqms(cqms: Sequence[dimod.ConstrainedQuadraticModel]) -> dimod.ConstrainedQuadraticModel:
    """Return the disjoint union of `cqms`. Each label gets the index of its model as a prefix."""
    merged, objective = dimod.ConstrainedQuadraticModel(), dimod.QuadraticModel()
    for index, original in enumerate(cqms):
        cqm = original.relabel_variables({label: f"{index}:{label}" for label in original.variables}, inplace=False)
        for label in cqm.variables:
            merged.add_variable(cqm.vartype(label), label, upper_bound=cqm.upper_bound(label))
        objective.update(cqm.objective)
        for label, comparison in cqm.constraints.items():
            left_side = dimod.QuadraticModel()
            left_side.update(comparison.lhs)
            merged.add_constraint_from_model(left_side, comparison.sense, comparison.rhs, f"{index}:{label}")
    merged.set_objective(objective)
    return merged


def check_size(solver: Any, **counts: int) -> None:
    for noun, count in counts.items():
        limit = solver.properties.get(f"maximum_number_of_{noun}", count)
        if count > limit:
            raise BackendError(f"the model has {count:,} {noun}, and {solver.name} takes at most {limit:,}")

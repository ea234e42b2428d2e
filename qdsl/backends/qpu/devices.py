"""What anneals the qubits: the emulator, or a structured dimod sampler such as `DWaveSampler`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.backends.hardware_settings import QUBIT_SETTING_NAMES, HardwareSettings
from qdsl.backends.ising import Ising, extract_spins
from qdsl.backends.qpu.controls import BitValues, expand_qubit_entries, validate_offset_ranges
from qdsl.backends.qpu.emulator import DEFAULT_SWEEPS, REPLICA_COUNT, emulate_anneal, emulate_reverse_anneal
from qdsl.backends.qpu.ranges import PRECISION
from qdsl.backends.qpu.topology import EMULATED_QPUS, QpuTopology, collect_properties
from qdsl.backends.sampler_session import SamplerSession
from qdsl.errors import BackendError
from qdsl.search.settings import Settings

_MAX_READS = 10_000
_UNEMULATED_SETTINGS = (*QUBIT_SETTING_NAMES, "solver_parameters")
_TIMED_SUBMISSION_FLIPS = 2e8  # a few tenths of a second


@dataclass(frozen=True, eq=False)
class Submission:
    """One programming of the QPU, and the reads taken of it."""

    qubits: Ints
    read_count: int
    component_indices: Sequence[int]
    batch_index: int
    index_in_batch: int
    reversal_index: int | None
    """The spin-reversal transform that it uses, if any."""


class DeviceReads(NamedTuple):
    spins: Array
    """(reads, qubits)."""
    info: dict[str, Any]


@dataclass(eq=False)
class Device:
    topology: QpuTopology
    hardware: HardwareSettings

    is_emulated = False
    max_default_reversals = 4
    is_reverse = False
    """Whether the current round anneals from initial states."""

    @property
    def can_reverse(self) -> bool:
        return True

    @property
    def noise(self) -> float:
        """The error of a scaled coefficient that the chains must tolerate."""
        raise NotImplementedError

    @property
    def notes(self) -> list[str]:
        raise NotImplementedError

    def get_max_reads(self, qubit_count: int, settings: Settings) -> int:
        """Return the limit on the reads of one submission of `qubit_count` qubits."""
        raise NotImplementedError

    def approve(self, submissions: Sequence[Submission]) -> None:
        """Announce the cost of `submissions`, or raise if it exceeds the cloud budget."""

    def anneal(self, physical: Ising, submission: Submission, controls: BitValues, settings: Settings) -> DeviceReads:
        """Anneal `physical`, which is within the QPU's ranges. `controls` are in the order of its qubits."""
        raise NotImplementedError

    def close(self) -> None:
        """Release any connection."""


class Emulator(Device):
    is_emulated = True
    max_default_reversals = 8

    @property
    def noise(self) -> float:
        return float(self.hardware.noise)

    @property
    def notes(self) -> list[str]:
        notes = [f"this is an emulation of {self.topology.name}: its qubits were annealed classically, on this machine"]
        if self.hardware.annealing_time or not (self.hardware.schedule is None or self.hardware.has_reverse_schedule):
            notes.append("an emulated QPU ignores `annealing_time` and `schedule`; `sweeps` sets its anneal's length")
        if self.hardware.fast_anneal:
            notes.append("an emulated QPU embeds the problem as `fast_anneal` requires, but anneals it as usual")
        specified_names = self.hardware.list_specified_names()
        notes += [f"an emulated QPU ignores `{name}`" for name in _UNEMULATED_SETTINGS if name in specified_names]
        return notes

    def get_max_reads(self, qubit_count: int, settings: Settings) -> int:
        """Keep submissions short under a deadline, since an interrupted anneal gives useless reads."""
        if not settings.budget.has_deadline:
            return _MAX_READS
        read_count = int(_TIMED_SUBMISSION_FLIPS / qubit_count / (settings.sweeps or DEFAULT_SWEEPS))
        return min(max(REPLICA_COUNT, read_count // REPLICA_COUNT * REPLICA_COUNT), _MAX_READS)

    def anneal(self, physical: Ising, submission: Submission, controls: BitValues, settings: Settings) -> DeviceReads:
        arguments = (submission.read_count, self.noise, settings)
        if self.is_reverse and (schedule := self.hardware.get_reverse_schedule()):
            return DeviceReads(emulate_reverse_anneal(physical, controls["initial_state"], schedule, *arguments), {})
        return DeviceReads(emulate_anneal(physical, *arguments), {})


@dataclass(eq=False)
class SamplerDevice(Device):
    """A structured sampler, which receives each setting that it declares among its parameters."""

    session: SamplerSession

    @property
    def can_reverse(self) -> bool:
        return self.session.can_reverse

    @property
    def noise(self) -> float:
        return self.hardware.noise or PRECISION

    @property
    def notes(self) -> list[str]:
        note = f"`noise` is not added on {self.topology.name}; it only sets the minimum chain strength"
        return [note] if self.hardware.noise else []

    def get_max_reads(self, qubit_count: int, settings: Settings) -> int:
        max_reads = int(collect_properties(self.session.sampler).get("num_reads_range", (1, _MAX_READS))[1])
        return self.session.get_max_reads(qubit_count, self.is_reverse) or max_reads

    def approve(self, submissions: Sequence[Submission]) -> None:
        if (solver := self.session.qpu_solver) and (account := self.session.account):
            from qdsl.backends.cloud.limits import estimate_qpu_seconds

            parameters = self.session.get_parameters(self.is_reverse)
            seconds = sum(
                estimate_qpu_seconds(solver, len(submission.qubits), {**parameters, "num_reads": submission.read_count})
                for submission in submissions
            )
            account.approve_batch(solver, len(submissions), seconds)

    def anneal(self, physical: Ising, submission: Submission, controls: BitValues, settings: Settings) -> DeviceReads:
        labels = [self.topology.labels[qubit] for qubit in submission.qubits]
        auto_scale = False if self.session.qpu_solver else None  # `physical` already fills the ranges
        parameters = self._build_qubit_parameters(labels, controls)
        arguments = self.session.select_arguments(submission.read_count, settings, auto_scale=auto_scale, **parameters)
        sampleset = self.session.run(lambda: self.session.sampler.sample(physical.to_bqm(labels), **arguments))
        if not len(sampleset) or any(label not in sampleset.variables for label in labels):
            raise BackendError(f"{self.topology.name} returned no read of the qubits that it was sent")
        return DeviceReads(np.where(extract_spins(sampleset, labels) > 0, np.int8(1), np.int8(-1)), sampleset.info)

    def _build_qubit_parameters(self, labels: list[Any], controls: BitValues) -> dict[str, Any]:
        """Return the solver parameters with a value for each qubit: its own entry plus its bit's, from `controls`."""
        parameters: dict[str, Any] = {}
        properties = collect_properties(self.session.sampler)
        for name in QUBIT_SETTING_NAMES:
            if (entries := getattr(self.hardware, name)) is not None:
                self.session.require_parameter(name)
                qubit_count = properties.get("num_qubits") or max(self.session.sampler.nodelist) + 1
                values = expand_qubit_entries(name, entries, qubit_count)
                values[labels] += controls.get(name, 0)
                if name == "anneal_offsets" and "anneal_offset_ranges" in properties:
                    validate_offset_ranges(values, properties["anneal_offset_ranges"])
                parameters[name] = values.tolist()
        if self.is_reverse:
            parameters["initial_state"] = dict(zip(labels, controls["initial_state"].tolist(), strict=True))
        return parameters

    def close(self) -> None:
        self.session.close()


def open_device(target: str | dimod.Structured, hardware: HardwareSettings, solve_settings: Settings) -> Device:
    """Open `target`: a key of `EMULATED_QPUS`, a structured sampler, or "qpu" for the user's configured solver."""
    if not isinstance(target, str):
        session = SamplerSession(target, hardware, solve_settings)
    elif target in EMULATED_QPUS:
        return Emulator(QpuTopology.from_family(target), hardware)
    else:
        session = SamplerSession.connect(["DWaveSampler"], hardware, solve_settings)
    return SamplerDevice(QpuTopology.from_sampler(session.sampler, session.name), hardware, session)

"""The backend for every QPU, real or emulated."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import dimod
import numpy as np

from qdsl._utils.arrays import Array
from qdsl.backends.base import Capabilities
from qdsl.backends.bqm_backend import BqmBackend, SampleSets
from qdsl.backends.hardware_settings import HARDWARE_SETTING_NAMES
from qdsl.backends.interruption import SamplingStopped, add_grace_period, raise_if_exhausted
from qdsl.backends.ising import Ising, split_columns, to_sampleset
from qdsl.backends.penalty_tuning import PenaltyTuner
from qdsl.backends.qpu import WINDOW_BITS
from qdsl.backends.qpu.chains import unembed_spins
from qdsl.backends.qpu.controls import BitValues, collect_bit_values, map_to_qubits, validate_bit_names
from qdsl.backends.qpu.devices import Device, SamplerDevice, Submission, open_device
from qdsl.backends.qpu.drawing import draw_batch
from qdsl.backends.qpu.layout import Layout, PhysicalComponent
from qdsl.backends.qpu.packing import PackedBatch
from qdsl.backends.qpu.reference_spin import add_reference_spin, remove_reference_spin
from qdsl.backends.qpu.sample_info import ComponentReads, add_submission_info
from qdsl.backends.qpu.statistics import QpuStatistics
from qdsl.backends.qpu.submissions import plan_submissions
from qdsl.backends.qpu.topology import EMULATED_QPUS
from qdsl.errors import BackendError, UsageError
from qdsl.search.settings import Settings

_TUNING_SEED, _REVERSAL_SEED, _ANNEALING_SEED, _POLISH_SEED = range(4)  # branches of the seed
_MAX_DEFAULT_READS = 8192
_MAX_ROUNDS = 8  # a problem with weights to tune divides its default reads among these
_MAX_EXHAUSTED_BITS = 14  # the reads cover so few states that the rounds end once the weights converge
_CHAIN_TUNING_FRACTION = 0.25


@dataclass
class QpuBackend(BqmBackend):
    capabilities: Capabilities = Capabilities(
        window_bits=WINDOW_BITS, hardware_settings=frozenset(HARDWARE_SETTING_NAMES)
    )
    max_rounds: int | None = _MAX_ROUNDS
    target: str | dimod.Structured = "pegasus"
    _layout: Layout | None = None
    _statistics: QpuStatistics = field(default_factory=QpuStatistics)
    _max_default_reads: int = _MAX_DEFAULT_READS
    _polish: dict[str, Any] | None = None
    _last_batch: tuple[PackedBatch, Sequence[dimod.BinaryQuadraticModel]] | None = None

    def start_round(self, tuners: Sequence[PenaltyTuner], settings: Settings) -> bool:
        has_weights = settings.tune_weights and any(len(tuner.proved.weights) for tuner in tuners)
        self._max_default_reads = _MAX_DEFAULT_READS // _MAX_ROUNDS if has_weights else _MAX_DEFAULT_READS
        is_large = any(tuner.bit_count > _MAX_EXHAUSTED_BITS for tuner in tuners)
        return has_weights and is_large and settings.reads is None

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        """Return the raw reads of each of `bqms`: the chains' majority votes, with no postprocessing."""
        layout = self._layout = self._layout or self._open_layout(settings)
        required_budget = add_grace_period(self.get_solve_budget(settings))
        if self._last_batch is None and not layout.device.is_emulated:
            validate_bit_names(self.hardware, bqms)
        initial_spins = self.get_initial_spins(layout.device.can_reverse)
        layout.device.is_reverse = initial_spins is not None
        sent_bqms, problems, controls = [], [], []
        for index, bqm in enumerate(bqms):
            raise_if_exhausted(required_budget)
            sent_bqms.append(add_reference_spin(bqm) if self.hardware.fast_anneal else bqm)
            problems.append(Ising.from_bqm(sent_bqms[-1]))
            controls.append(collect_bit_values(self.hardware, sent_bqms[-1]))
            controls[-1] |= {"initial_state": initial_spins[index]} if initial_spins else {}
            if len(problems[-1]) > len(bqm) and np.any(controls[-1].get("flux_biases")):
                raise UsageError("with `fast_anneal`, `flux_biases` on bits require a model with no Ising fields")
        batches = layout.pack(problems, settings, required_budget)
        submissions = plan_submissions(batches, layout.device, settings, self._max_default_reads)
        layout.device.approve(submissions)
        tuning_settings = settings.derive_seed(_TUNING_SEED).share_budget(_CHAIN_TUNING_FRACTION)
        components = layout.add_chains(problems, batches, tuning_settings, required_budget)
        groups = self._run_submissions(layout.device, submissions, components, controls, settings)
        reads = {}
        for index, group in enumerate(groups):
            if group:
                spins = remove_reference_spin(np.concatenate([each.spins for each in group]), len(bqms[index]))
                reads[index] = to_sampleset(bqms[index], spins)
        add_submission_info(reads, groups, components, sent_bqms, layout.device.topology)
        self._last_batch = (batches[0], sent_bqms)
        if self.hardware.polish and reads:
            from qdsl.backends.qpu.polish import compare_polish

            with suppress(SamplingStopped):
                pairs = [(bqms[index], sampleset) for index, sampleset in reads.items()]
                self._polish = compare_polish(pairs, settings.derive_seed(_POLISH_SEED), required_budget)
        return [reads.get(index) for index in range(len(bqms))]

    def get_summary(self) -> dict[str, Any]:
        if not (self._layout and self._statistics.chain_count):
            return super().get_summary()
        device = self._layout.device
        embedding = {
            "chip": device.topology.name,
            "emulated": device.is_emulated,
            "noise": device.noise if device.is_emulated else None,
            **self._statistics.to_dict(),
            "tuning_reads": self._layout.chain_tuner.read_count,
        }
        return {"embedding": embedding, **super().get_summary(), **({"polish": self._polish} if self._polish else {})}

    def get_drawing(self) -> dict[str, Any] | None:
        """Return the first packed batch of the last round, as `draw_batch` describes it."""
        if not (self._layout and self._last_batch):
            return None
        return draw_batch(self._layout.device.topology, *self._last_batch)

    def _open_layout(self, settings: Settings) -> Layout:
        device = open_device(self.target, self.hardware, self.solve_settings or settings)
        self.session = device.session if isinstance(device, SamplerDevice) else None
        self.add_notes(device.notes)
        return Layout(device)

    def _run_submissions(
        self,
        device: Device,
        submissions: Sequence[Submission],
        components: Sequence[PhysicalComponent],
        controls: Sequence[BitValues],
        settings: Settings,
    ) -> list[list[ComponentReads]]:
        """Return each component's reads from each submission that was made."""
        groups: list[list[ComponentReads]] = [[] for _ in components]
        solve_budget = self.get_solve_budget(settings)
        for index, submission in enumerate(submissions):
            # A batch's first submission outlasts the round's share of the time, since it has no solution without one.
            if index and (settings.budget if submission.index_in_batch else solve_budget).is_exhausted():
                break
            settings.progress(f"annealing on {device.topology.name}: submission {index + 1} of {len(submissions)}")
            anneal_settings = replace(settings, budget=add_grace_period(solve_budget))
            try:
                reads = self._anneal(
                    device,
                    submission,
                    [components[component_index] for component_index in submission.component_indices],
                    [controls[component_index] for component_index in submission.component_indices],
                    anneal_settings,
                )
            except SamplingStopped:
                break
            except BackendError as error:
                if not any(groups):
                    raise
                self.failure = error
                break
            for component_index, component_reads in zip(submission.component_indices, reads, strict=True):
                groups[component_index].append(component_reads)
        return groups

    def _anneal(
        self,
        device: Device,
        submission: Submission,
        components: Sequence[PhysicalComponent],
        controls: Sequence[BitValues],
        settings: Settings,
    ) -> list[ComponentReads]:
        """Return each component's reads from one `submission`. Each is scaled separately, to fill the QPU's ranges."""
        signs = _draw_reversal_signs(submission, components, settings)
        transformed = [
            component.ising.reverse_spins(sign[component.embedding.variables])
            for component, sign in zip(components, signs, strict=True)
        ]
        scales = [device.topology.ranges.compute_scale(ising) for ising in transformed]
        physical = Ising.concatenate([ising.scale(scale) for ising, scale in zip(transformed, scales, strict=True)])
        anneal_settings = settings.derive_seed(_ANNEALING_SEED, submission.batch_index, submission.index_in_batch)
        qubit_values = map_to_qubits(
            zip(controls, signs, (each.embedding.variables for each in components), strict=True)
        )
        spins, info = device.anneal(physical, submission, qubit_values, anneal_settings)
        reads, has_broken_chain = [], np.zeros(len(spins), bool)
        for component, sign, scale, columns in zip(
            components, signs, scales, split_columns(spins, transformed), strict=True
        ):
            majority, is_broken = unembed_spins(component.embedding, columns)
            self._statistics.add_component(component, scale, is_broken)
            has_broken_chain |= is_broken.any(axis=1)
            reads.append(ComponentReads(majority * sign, submission, info))
        self._statistics.add_submission(len(physical), has_broken_chain)
        self.read_counts.update(unembedded=len(spins), broken_chain=int(has_broken_chain.sum()))
        return reads


def create_qpu_backend(target: str | dimod.Structured) -> QpuBackend:
    """Create the backend for `target`, one of `QPU_NAMES` or a structured sampler. It connects at its first sample."""
    if isinstance(target, str) and target in EMULATED_QPUS:
        return QpuBackend(target, target=target)
    # A real QPU charges for each submission, so it takes all the components at once.
    return QpuBackend(
        target if isinstance(target, str) else type(target).__name__, timed_batch_size=None, target=target
    )


def _draw_reversal_signs(
    submission: Submission, components: Sequence[PhysicalComponent], settings: Settings
) -> list[Array]:
    """Return a sign for each variable. Whole chains are reversed, so their couplings stay in the extended range."""
    sizes = [component.embedding.variable_count for component in components]
    if submission.reversal_index is None:
        return [np.ones(size, np.int8) for size in sizes]
    random = np.random.default_rng(
        settings.derive_seed(_REVERSAL_SEED, submission.batch_index, submission.reversal_index).seed
    )
    return [2 * random.integers(2, size=size, dtype=np.int8) - 1 for size in sizes]

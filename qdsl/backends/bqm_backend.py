"""The base of every backend that samples BQMs: rounds of reads, with the penalty weights tuned between them."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import dimod
import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.text import format_count
from qdsl.backends.base import Backend
from qdsl.backends.interruption import SamplingStopped, add_grace_period
from qdsl.backends.penalty_tuning import MAX_TINY_BITS, PenaltyTuner
from qdsl.backends.sampler_session import SamplerSession
from qdsl.bqm.repair import count_repaired_reads, format_repair_note
from qdsl.errors import BackendError, UsageError
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings

type SampleSets = list[dimod.SampleSet | None]

_TUNING_ROUNDS = 12
_MAX_TIME_DIVISOR = 3  # a limited round gets at least a third of the remaining time
_FIRST_ROUND_SECONDS, _ROUND_GROWTH, _MAX_GROWTH_STEPS = 0.02, 1.5, 14
_MIN_SECONDS_PER_INTERACTION = 1e-6  # each round copies its BQM, and a shorter one would do little else
_RANKING_SECONDS_PER_COMPONENT = 2.5e-4  # what the caller spends on the samples after they are returned
_REVERSE_NOTE = "the reads are reverse anneals from the initial solution"
_UNSAMPLED_NOTE = "sampling stopped before a part of the model was read; its variables have their first values"


@dataclass
class BqmBackend(Backend):
    needs_subproblems = True
    max_rounds: int | None = None
    """The maximum number of rounds in one call of `sample`. With 1, the proved weights are used unchanged."""
    has_free_reads: bool = False
    """Whether rounds continue after the weights have converged."""
    timed_batch_size: int | None = 32
    """Under a deadline, how many components are built, sampled and evaluated together. None is all of them."""
    session: SamplerSession | None = None
    read_counts: Counter[str] = field(default_factory=Counter)
    """Totals over the solve: `decoded` reads and those with an `invalid_encoding`; `unembedded` and `broken_chain`."""
    _repair_notes: list[str] = field(default_factory=list)
    _reserved_seconds: float = 0.0
    _round_tuners: Sequence[PenaltyTuner] = ()

    def sample_bqms(self, bqms: list[dimod.BinaryQuadraticModel], settings: Settings) -> SampleSets:
        """Return one round of reads for each of the non-empty `bqms`, or None for one that was stopped unread."""
        raise NotImplementedError

    def sample(self, problems: Sequence[Problem], settings: Settings) -> list[Samples]:
        if self.failure:
            raise self.failure
        self._reserved_seconds = min(
            _RANKING_SECONDS_PER_COMPONENT * len(problems), max(settings.budget.remaining_seconds / 2, 0)
        )
        tuners: dict[int, PenaltyTuner] = {}
        try:
            self._run_rounds(problems, tuners, settings)
        except SamplingStopped:
            pass
        except BackendError as error:
            if not any(len(tuner.pool) for tuner in tuners.values()):
                raise
            self.failure = error
        results = []
        for index, problem in enumerate(problems):
            # The samples of several components are joined as assignments, so only a lone one needs its sample set.
            samples = tuners[index].get_samples(with_sampleset=len(problems) == 1) if index in tuners else None
            results.append(samples or self.create_unsampled(problem))
        self.add_notes(self.session.notes if self.session else [])
        self._update_repair_notes()
        return results

    def start_round(self, tuners: Sequence[PenaltyTuner], settings: Settings) -> bool:
        """Prepare to sample `tuners`, and return True if rounds continue after their weights have converged."""
        return self.has_free_reads and settings.reads is None

    def get_solve_budget(self, settings: Settings) -> Budget:
        """Return the whole solve's budget. Work is sized to the share in `settings`, but dropped only at this one."""
        budget = (self.solve_settings or settings).budget
        return budget.cap_seconds(budget.remaining_seconds - self._reserved_seconds)

    def get_initial_spins(self, can_reverse: bool) -> list[Array] | None:
        """Return the initial spins of each BQM of the current round, or None if it is a round of forward anneals."""
        hardware, tuners = self.hardware, self._round_tuners
        has_initial = bool(self.solve_settings and self.solve_settings.initial_values)
        if not (hardware.has_reverse_schedule or (has_initial and can_reverse and hardware.get_reverse_schedule())):
            return None
        if not can_reverse:
            raise UsageError(f"`{self.name}` takes no `initial_state`, which a reverse `schedule` needs")
        starts = [(tuner.current, tuner.problem.initial) for tuner in tuners if tuner.problem.initial is not None]
        if starts and len(starts) == len(tuners):
            self.add_notes([_REVERSE_NOTE])
            return [2 * encoded.encode(initial) - 1 for encoded, initial in starts]
        if hardware.has_reverse_schedule:
            hint = "set `initial`; Taylor steps and local models are always annealed forward"
            raise UsageError(
                "a `schedule` that starts at (0, 1) is a reverse anneal, and needs an initial state", hint=hint
            )
        return None

    def create_unsampled(self, problem: Problem) -> Samples:
        """Return the samples of a `problem` that was stopped before its first read, and add a note."""
        self.add_notes([_UNSAMPLED_NOTE])
        return _create_default_samples(problem)

    def add_notes(self, notes: Sequence[str]) -> None:
        self.notes += [note for note in notes if note not in self.notes]

    def merge_worker_state(self, other: Backend) -> None:
        assert isinstance(other, BqmBackend)
        self.add_notes([note for note in other.notes if note not in other._repair_notes])
        self.read_counts += other.read_counts
        self._update_repair_notes()

    def get_cloud_balance(self) -> tuple[float, float]:
        if not (self.session and self.session.uses_cloud and (account := self.session.account)):
            return super().get_cloud_balance()
        return account.spent_seconds, account.remaining_seconds

    def get_summary(self) -> dict[str, Any]:
        return self.session.get_summary() if self.session else {}

    def annotate_error(self, error: BaseException) -> None:
        if self.session:
            self.session.annotate_error(error)

    def close(self) -> None:
        if self.session:
            self.session.close()

    def _run_rounds(self, problems: Sequence[Problem], tuners: dict[int, PenaltyTuner], settings: Settings) -> None:
        """Sample until every problem is finished. `tuners` receives each problem's tuner when it is first reached."""
        solve_budget, first_half = self.get_solve_budget(settings), settings.budget.share(0.5)
        later_budget = settings.budget.add_interrupt(solve_budget.is_exhausted)
        active = list(range(len(problems)))
        batch_size = (self.timed_batch_size if solve_budget.has_deadline else None) or max(len(problems), 1)
        for round_index in itertools.count():
            rounds_left = (self.max_rounds or _TUNING_ROUNDS) - round_index
            budget, unfinished = later_budget if round_index else solve_budget, []
            for start in range(0, len(active), batch_size):
                if self.failure or ((round_index or start) and budget.is_exhausted()):
                    return
                batch = self._prepare_tuners(problems, active[start : start + batch_size], tuners, settings)
                keeps_searching = self.start_round(list(batch.values()), settings)
                for tuner in batch.values():
                    if round_index and budget.is_exhausted():
                        return
                    if rounds_left == 1 or (round_index and first_half.is_exhausted()):
                        tuner.restore_proved_weights()
                    if keeps_searching and settings.tune_weights:
                        tuner.perturb_weights()
                bqms = [tuner.current.bqm for tuner in batch.values()]
                if keeps_searching and self.max_rounds is None:
                    share = _get_growing_share(settings.budget, round_index, bqms, len(active))
                else:
                    divisor = min(max(rounds_left, 1), _MAX_TIME_DIVISOR)
                    share = settings.budget.share(len(bqms) / (divisor * len(active) - start))
                batch_settings = replace(settings, budget=share).derive_seed(round_index, *([start] if start else []))
                self._round_tuners = list(batch.values())
                samplesets = self.sample_bqms(bqms, batch_settings) if bqms else []
                self._round_tuners = ()
                raise_weights = settings.tune_weights and (rounds_left > 1 or keeps_searching)
                self._add_reads(list(batch.values()), samplesets, raise_weights, solve_budget)
                for tuner in (tuner for tuner in batch.values() if len(tuner.pool)):
                    settings.tracker.offer(tuner.problem, tuner.pool.assignments[0], tuner.pool.best_objective)
                has_deadline = settings.budget.has_deadline
                unfinished += [i for i, tuner in batch.items() if not tuner.is_finished(keeps_searching, has_deadline)]
            active = unfinished
            settings.progress(
                f"{self.name}: round {round_index + 1}, {len(active)} of {len(problems)} parts unfinished"
            )
            if not active or round_index + 1 == self.max_rounds:
                return

    def _prepare_tuners(
        self, problems: Sequence[Problem], indices: list[int], tuners: dict[int, PenaltyTuner], settings: Settings
    ) -> dict[int, PenaltyTuner]:
        """Return the tuners of `indices` that have bits to sample, building the missing ones while time remains."""
        if self.max_rounds == 1 or not settings.tune_weights:
            min_tuned_bits = math.inf
        else:
            min_tuned_bits = MAX_TINY_BITS + 1 if self.has_free_reads and settings.reads is None else 0
        for index in indices:
            if index not in tuners and not (tuners and self.get_solve_budget(settings).is_exhausted()):
                tuners[index] = PenaltyTuner(problems[index], settings.top, min_tuned_bits)
                self.add_notes(tuners[index].proved.notes)
        return {index: tuners[index] for index in indices if index in tuners and tuners[index].bit_count}

    def _add_reads(
        self, tuners: Sequence[PenaltyTuner], samplesets: SampleSets, raise_weights: bool, solve_budget: Budget
    ) -> None:
        """Give each of `tuners` its reads. Free reads are dropped once `solve_budget` is exhausted."""
        budget = Budget() if self.session and self.session.uses_cloud else add_grace_period(solve_budget)
        for index, (tuner, sampleset) in enumerate(zip(tuners, samplesets, strict=True)):
            if index and budget.is_exhausted():
                break
            if sampleset is not None:
                may_tune = raise_weights and not solve_budget.is_exhausted()
                tuner.add_reads(sampleset, self.name, may_tune)
                self.read_counts["invalid_encoding"] += count_repaired_reads(tuner.proved, sampleset)
                self.read_counts["decoded"] += int(sampleset.record.num_occurrences.sum())

    def _update_repair_notes(self) -> None:
        self.notes = [note for note in self.notes if note not in self._repair_notes]
        counts, self._repair_notes = self.read_counts, []
        if counts["broken_chain"]:
            self._repair_notes.append(
                f"{counts['broken_chain']:,} of {format_count(counts['unembedded'], 'read')} had a broken chain, "
                "and were repaired before decoding"
            )
        if counts["invalid_encoding"]:
            self._repair_notes.append(format_repair_note(counts["invalid_encoding"], counts["decoded"]))
        self.notes += self._repair_notes


def _create_default_samples(problem: Problem) -> Samples:
    """Return the assignment with every decision at its first value, and every permutation the identity."""
    assignments = np.zeros((1, problem.decision_count), np.int64)
    for group in problem.permutations:
        assignments[:, group] = np.arange(len(group))
    return Samples(assignments)


def _get_growing_share(
    budget: Budget, round_index: int, bqms: Sequence[dimod.BinaryQuadraticModel], active_count: int
) -> Budget:
    """Return the time for `bqms`. Short rounds come first, to tune the weights and to stop early at a proved bound."""
    fraction = len(bqms) / active_count
    round_seconds = _FIRST_ROUND_SECONDS * _ROUND_GROWTH ** min(round_index, _MAX_GROWTH_STEPS)
    min_seconds = _MIN_SECONDS_PER_INTERACTION * sum(bqm.num_interactions for bqm in bqms)
    return budget.share(fraction).cap_seconds(max(fraction * round_seconds, min_seconds))

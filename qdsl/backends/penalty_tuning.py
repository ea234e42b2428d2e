"""Tuning one problem's penalty weights over rounds of reads, and the rule for when to stop."""

import math

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats, find_unique_rows
from qdsl.bqm import EncodedBqm, to_bqm, tuning
from qdsl.errors import BackendError, UsageError
from qdsl.problem import Problem
from qdsl.search.samples import Samples
from qdsl.search.solution_pool import SolutionPool
from qdsl.search.status import Certificate, Proof

MAX_TINY_BITS, MAX_SMALL_BITS = 8, 128
"""The size classes of a BQM."""

_MIN_POOL_CAPACITY = 100
_RELATIVE_TOLERANCE = 1e-12
_CONFIRMING_HITS = 25
_LONG_STALL_LIMIT, _SHORT_STALL_LIMIT = 48, 10
_MIN_FEASIBLE_FRACTION = 0.02  # below it, reduced weights would give no feasible read
_VIOLATION_WEIGHT_GAIN = 4.0
_WEIGHT_FACTORS = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 2, 1 / 4)
"""Weights slightly too low for the ground state can yield the optimum more often, so rounds cycle through these."""


class PenaltyTuner:
    """Holds a problem's best solutions and the BQM for its next round."""

    def __init__(self, problem: Problem, top: int, min_tuned_bits: float) -> None:
        """Start from low weights, or from the proved ones if the BQM has fewer than `min_tuned_bits` bits."""
        self.problem, self._top = problem, top
        self.proved = to_bqm(problem)
        self.bit_count = len(self.proved.labels)
        self.tuned = tuning.initialize_weights(self.proved) if self.bit_count >= min_tuned_bits else self.proved
        """The BQM with the weights as raised so far."""
        self.current = self.tuned
        """The BQM for the next round, whose weights may be perturbed."""
        self.pool = SolutionPool(max(top, _MIN_POOL_CAPACITY), problem.decision_count)
        self._lower_bound = problem.compute_lower_bound()
        self._best_round: tuple[EncodedBqm, dimod.SampleSet] | None = None
        self._read_costs: list[Floats] = []
        self._factor_index = self._hit_count = self._stall_count = 0
        self._has_converged = self._is_rarely_feasible = False
        self._violation_rates: Array = np.zeros(())
        """For each weight, the fractions of reads that violated it, summed over the rounds with no feasible read."""

    def restore_proved_weights(self) -> None:
        """Fall back on the proved weights if no read is feasible yet."""
        if math.isinf(self.pool.best_objective):
            self.tuned = self.current = self.proved

    def add_reads(self, sampleset: dimod.SampleSet, backend_name: str, raise_weights: bool) -> None:
        """Evaluate one round's `sampleset` and, if `raise_weights`, raise the weights that it shows to be too low."""
        if not len(sampleset):
            raise BackendError(f"{backend_name} returned no samples")
        try:
            bits = self.current.extract_bits(sampleset)
        except UsageError as error:
            raise BackendError(f"{backend_name} failed: {error.diagnostics[0].message}") from None
        assignments, pool = self.current.decode(bits), self.pool
        unique_indices, inverse = find_unique_rows(assignments)
        objectives, violation_counts = self.problem.evaluate(assignments[unique_indices])
        previous_best = pool.best_objective
        previous_violations = pool.violation_counts[0] if len(pool) else math.inf
        pool.add(assignments[unique_indices], objectives, violation_counts)
        best, tolerance = pool.best_objective, _RELATIVE_TOLERANCE * abs(pool.objectives[0])
        if best < previous_best - tolerance or pool.violation_counts[0] < previous_violations:
            self._best_round, self._hit_count, self._stall_count = (self.current, sampleset), 0, -1
        is_feasible = violation_counts == 0
        costs = np.where(is_feasible, objectives, np.inf)[inverse]
        self._read_costs.append(np.repeat(costs, sampleset.record.num_occurrences))
        self._hit_count += int(((objectives <= best + tolerance) & is_feasible)[inverse].sum())
        if self.current is self.tuned:
            self.tuned = (
                tuning.raise_violated_weights(self.current, self.proved, bits, best) if raise_weights else self.current
            )
            self._has_converged = self.tuned is self.current
            self._is_rarely_feasible = bool(is_feasible[inverse].mean() < _MIN_FEASIBLE_FRACTION)
        self._stall_count += self._has_converged
        if self._has_converged and math.isinf(best) and len(self.current.weights):
            self._violation_rates = self._violation_rates + self.current.find_violated_penalties(bits).mean(axis=0)
        self.current = self.tuned

    def perturb_weights(self) -> None:
        """Vary the next round's weights once they have converged. Until then they are sampled unchanged."""
        if not self._has_converged:
            return
        weights = self.tuned.weights
        if math.isinf(self.pool.best_objective) and self._violation_rates.any():
            # Proved weights make the ground state correct, not easy to find: often violated ones are raised further.
            self.current = self.tuned.with_weights(weights * (1 + _VIOLATION_WEIGHT_GAIN * self._violation_rates))
        elif not self._is_rarely_feasible and len(weights) and self.bit_count > MAX_TINY_BITS:
            self._factor_index += 1
            if (factor := _WEIGHT_FACTORS[self._factor_index % len(_WEIGHT_FACTORS)]) < 1:
                self.current = self.tuned.with_weights(weights * factor)

    def is_finished(self, keeps_searching: bool, has_deadline: bool) -> bool:
        """Return True if no further round is useful. Unless `keeps_searching`, that is once the weights converge."""
        if not self.bit_count or self._meets_lower_bound(self._top):
            return True
        if not keeps_searching:
            return self._has_converged
        if has_deadline:
            return False
        # Penalties put energy barriers around the optimum, so the most frequent solution is less often the best.
        has_penalties = bool(self.proved.penalties)
        if self.bit_count <= MAX_TINY_BITS:
            min_stall_count = int(has_penalties)
        else:
            min_stall_count = len(_WEIGHT_FACTORS) if has_penalties else 1
        if self._hit_count >= min(_CONFIRMING_HITS, 2**self.bit_count) and self._stall_count >= min_stall_count:
            return True
        is_long = self.bit_count <= MAX_SMALL_BITS or math.isinf(self.pool.best_objective)
        return self._stall_count >= (_LONG_STALL_LIMIT if is_long else _SHORT_STALL_LIMIT)

    def get_samples(self, with_sampleset: bool) -> Samples | None:
        """Return the pool's solutions, or None if no round was sampled.

        If `with_sampleset`, include the raw reads of the round that found the best one, with the energies that they
        have under the proved weights.
        """
        bqm = self.proved.bqm
        if not self.bit_count:
            return Samples(
                np.zeros((1, self.problem.decision_count), np.int64), Certificate(Proof.ENUMERATION), None, bqm.shape
            )
        if self._best_round is None:
            return None
        sampleset = self._rescore_reads(*self._best_round) if with_sampleset else None
        certificate = Certificate(Proof.BOUND_MET) if self._meets_lower_bound(1) else None
        read_costs, info = np.concatenate(self._read_costs), self._best_round[1].info
        return Samples(self.pool.assignments, certificate, sampleset, bqm.shape, read_costs=read_costs, info=info)

    def _rescore_reads(self, sampled: EncodedBqm, sampleset: dimod.SampleSet) -> dimod.SampleSet:
        bits = sampled.extract_bits(sampleset)
        if sampled.labels != self.proved.labels:  # other weights gave other auxiliary bits
            bits = self.proved.encode(sampled.decode(bits))
        vectors = {name: vector for name, vector in sampleset.data_vectors.items() if name != "energy"}
        samples = (bits, self.proved.labels)
        return dimod.SampleSet.from_samples_bqm(samples, self.proved.bqm, info=sampleset.info, **vectors)

    def _meets_lower_bound(self, count: int) -> bool:
        """Return True if `count` feasible solutions are at the lower bound."""
        pool, index = self.pool, count - 1
        if len(pool) < count or pool.violation_counts[index]:
            return False
        return bool(pool.objectives[index] <= self._lower_bound)

"""The ratio of chain strength to torque, found by a short grid search on the emulator.

Only the ratio comes out of the search: its reads are never part of a solution.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.backends.ising import Ising
from qdsl.backends.qpu.chains import EmbeddedIsing, unembed_spins
from qdsl.backends.qpu.embedding import Embedding
from qdsl.backends.qpu.emulator import DEFAULT_SWEEPS, REPLICA_COUNT, emulate_anneal
from qdsl.backends.qpu.ranges import Ranges
from qdsl.search.settings import Settings

_DEFAULT_RATIO = 1.0
_RATIOS = np.geomspace(2.8, 0.35, 10)  # descending, so that the strongest wins a tie
_NOISE_DRAWS = 2  # for each ratio
_MAX_TUNED_QUBITS, _MAX_RETUNED_QUBITS = 5000, 1000  # in one round
_BEST_OF_COUNT = 32
_MAX_CHAIN_BREAK_FRACTION = 0.15


class ChainStrengthTuner:
    """Searches for each component within a work limit. The others take the highest ratio found for their embedding."""

    def __init__(self, ranges: Ranges, noise: float) -> None:
        self._ranges, self._noise = ranges, noise
        self._max_ratios: dict[Embedding, float] = {}
        self._tuned_qubit_count = 0
        self.read_count = 0

    def start_round(self) -> None:
        self._tuned_qubit_count = 0

    def choose_strengths(self, embedded: EmbeddedIsing, settings: Settings, index: int) -> Floats:
        """Return the strength of each chain edge of `embedded`, which is component `index` of the round."""
        embedding = embedded.embedding
        ratio = self._max_ratios.get(embedding, _DEFAULT_RATIO)
        # A known embedding is tuned again only while that is cheap.
        is_cheap = self._tuned_qubit_count + len(embedding.qubits) <= _MAX_RETUNED_QUBITS
        is_new = embedding not in self._max_ratios and self._tuned_qubit_count < _MAX_TUNED_QUBITS
        if len(embedding.chain_edges) and (is_cheap or is_new) and not settings.budget.is_exhausted():
            ratio = self._search_ratio(embedded, settings.derive_seed(index)) or ratio
            self._max_ratios[embedding] = max(self._max_ratios.get(embedding, 0), ratio)
            self.read_count += len(_RATIOS) * _NOISE_DRAWS * REPLICA_COUNT
            self._tuned_qubit_count += len(embedding.qubits)
        return embedded.compute_strengths(ratio, self._ranges, self._noise)

    def _search_ratio(self, embedded: EmbeddedIsing, settings: Settings) -> float | None:
        """Return the best of `_RATIOS`, or None if the budget ended the search."""
        ranges = self._ranges
        physicals = [embedded.add_chains(embedded.compute_strengths(ratio, ranges, self._noise)) for ratio in _RATIOS]
        scaled = [physical.scale(ranges.compute_scale(physical)) for physical in physicals]
        trials = Ising.concatenate([physical for physical in scaled for _ in range(_NOISE_DRAWS)])
        sweeps = min(settings.sweeps or DEFAULT_SWEEPS, DEFAULT_SWEEPS // 2)
        spins = emulate_anneal(trials, REPLICA_COUNT, self._noise, replace(settings, sweeps=sweeps))
        if settings.budget.is_exhausted():
            return None
        bqm = embedded.logical.normalize().to_bqm()
        unembedded = [
            unembed_spins(embedded.embedding, columns.reshape(-1, len(embedded.unchained)))
            for columns in np.split(spins, len(_RATIOS), axis=1)
        ]
        energies = np.array([bqm.energies((majority, range(len(bqm)))) for majority, _ in unembedded])
        break_fractions = np.array([is_broken.mean() for _, is_broken in unembedded])
        # With many broken chains all reads vote for the same state, and more reads would find nothing better.
        keys = (_compute_expected_best_ranks(energies), np.maximum(break_fractions, _MAX_CHAIN_BREAK_FRACTION))
        return float(_RATIOS[np.lexsort(keys)[0]])


def _compute_expected_best_ranks(energies: Floats) -> Floats:
    """For each row, return the expected rank among all `energies` of the best of `_BEST_OF_COUNT` draws from it.

    The mean energy would favour chains so weak that every read falls into one state near the optimum.
    """
    ranks = np.unique(energies.round(12), return_inverse=True)[1].reshape(energies.shape)
    best_probabilities = -np.diff(np.linspace(1, 0, energies.shape[1] + 1) ** _BEST_OF_COUNT)
    return np.sort(ranks, axis=1) @ best_probabilities

"""An Ising problem distributed over chains of qubits, and the majority vote that unembeds its reads.

While no chain is broken, the qubits' energy is the problem's plus a constant. Chains should be no stronger than that
requires: a strong one freezes while the problem is still at a high temperature, and uses up the couplers' range. So

- a coupling is divided equally among the couplers between its two chains;
- a field is divided among a chain's qubits in proportion to their couplings, which it mostly offsets;
- each chain edge gets a strength proportional to its torque. Removing the edge splits the chain into A, with a
  fraction p of the field, and B. The field that separates them is (1 - p) f_A - p f_B, where f is the field from the
  couplings. With random neighbours its variance is (1 - p)^2 sum_A J^2 + p^2 sum_B J^2, and the torque is twice its
  standard deviation.
"""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats
from qdsl.backends.ising import Ising
from qdsl.backends.qpu.embedding import Embedding
from qdsl.backends.qpu.ranges import Ranges

_MIN_SCALED_STRENGTH = 0.003
_MIN_STRENGTH_TO_NOISE = 8


@dataclass(frozen=True, eq=False)
class EmbeddedIsing:
    logical: Ising
    embedding: Embedding
    unchained: Ising
    """The problem on its qubits, without the couplings of the chain edges."""
    torques: Floats

    @staticmethod
    def from_embedding(logical: Ising, embedding: Embedding) -> EmbeddedIsing:
        variables, strides = embedding.variables, [len(logical), 1]
        coupler_keys, pair_keys = variables[embedding.interchain_couplers] @ strides, logical.pairs @ strides
        is_used = np.isin(coupler_keys, pair_keys)
        pair_indices = np.searchsorted(pair_keys, coupler_keys[is_used])
        couplings = logical.couplings[pair_indices] / np.bincount(pair_indices)[pair_indices]
        coupled = Ising(np.zeros(len(variables)), embedding.interchain_couplers[is_used], couplings)
        unit = logical.max_magnitude or 1.0  # squares of the unscaled coefficients could overflow
        magnitudes = coupled.sum_by_spin(np.abs(couplings) / unit) + 1e-30
        fractions = magnitudes / np.bincount(variables, magnitudes)[variables]
        variances = coupled.sum_by_spin((couplings / unit) ** 2)
        fraction_a, variance_a = _sum_over_subtrees(fractions, embedding), _sum_over_subtrees(variances, embedding)
        variance_b = np.bincount(variables, variances)[variables[embedding.chain_edges[:, 1]]] - variance_a
        torques = 2 * np.sqrt(np.maximum((1 - fraction_a) ** 2 * variance_a + fraction_a**2 * variance_b, 0))
        unchained = replace(coupled, fields=logical.fields[variables] * fractions)
        return EmbeddedIsing(logical, embedding, unchained, torques * unit)

    def compute_strengths(self, ratio: float, ranges: Ranges, noise: float) -> Floats:
        """Return `ratio` times each chain edge's torque, but never so little that `noise` could cancel it."""
        strengths = ratio * self.torques
        min_scaled_strength = min(max(_MIN_SCALED_STRENGTH, _MIN_STRENGTH_TO_NOISE * noise), 1.0)
        return np.maximum(strengths, min_scaled_strength / ranges.compute_scale(self.add_chains(strengths)))

    def add_chains(self, strengths: Floats) -> Ising:
        """Return the physical problem, with ferromagnetic couplings of `strengths` on the chain edges."""
        pairs = np.concatenate([self.unchained.pairs, self.embedding.chain_edges])
        return Ising(self.unchained.fields, pairs, np.concatenate([self.unchained.couplings, -strengths]))


def _sum_over_subtrees(qubit_values: Floats, embedding: Embedding) -> Floats:
    """For each chain edge, sum `qubit_values` over its child's subtree."""
    prefix_sums = np.concatenate([[0], np.cumsum(qubit_values)])
    children = embedding.chain_edges[:, 1]
    return prefix_sums[children + embedding.subtree_sizes[children]] - prefix_sums[children]


def unembed_spins(embedding: Embedding, spins: Array) -> tuple[Array, Bools]:
    """Return each chain's majority spin in each read (a tie takes its root's), and whether the chain is broken."""
    totals = np.add.reduceat(spins, embedding.roots, axis=1, dtype=np.int32)
    majority = np.where(totals == 0, spins[:, embedding.roots], np.sign(totals)).astype(np.int8)
    return majority, np.abs(totals) != embedding.chain_lengths

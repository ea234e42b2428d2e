"""Ising problems as arrays: E(s) = fields @ s + the sum of couplings * s[u] * s[v] over the pairs (u, v)."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets

_RELATIVE_EPSILON = 1e-13  # of the largest coefficient: the rounding error that remains when terms cancel


@dataclass(frozen=True, eq=False)
class Ising:
    fields: Floats
    pairs: Ints
    couplings: Floats

    def __len__(self) -> int:
        return len(self.fields)

    @staticmethod
    def from_bqm(bqm: dimod.BinaryQuadraticModel) -> Ising:
        """Convert `bqm` to spins, in its variables' order, with sorted pairs u < v and no offset or zero coupling."""
        spin_bqm = bqm.change_vartype(dimod.SPIN, inplace=False)
        fields, (first, second, couplings) = spin_bqm.to_numpy_vectors(list(bqm.variables))[:2]
        pairs = np.sort(np.column_stack([first, second]).astype(np.int64), axis=1)
        full = Ising(np.asarray(fields, float), pairs, np.asarray(couplings, float))
        order, epsilon = np.lexsort(pairs.T[::-1]), _RELATIVE_EPSILON * full.max_magnitude
        selected = order[np.abs(full.couplings[order]) > epsilon]
        return Ising(np.where(np.abs(full.fields) > epsilon, full.fields, 0), pairs[selected], full.couplings[selected])

    @staticmethod
    def concatenate(problems: Sequence[Ising]) -> Ising:
        """Return the disjoint union of `problems`."""
        starts = compute_offsets(np.array([len(problem) for problem in problems]))
        return Ising(
            np.concatenate([problem.fields for problem in problems]),
            np.concatenate([problem.pairs + start for problem, start in zip(problems, starts, strict=False)]),
            np.concatenate([problem.couplings for problem in problems]),
        )

    @property
    def max_magnitude(self) -> float:
        return float(max(np.abs(self.fields).max(initial=0), np.abs(self.couplings).max(initial=0)))

    def to_bqm(self, labels: Sequence[Hashable] | None = None) -> dimod.BinaryQuadraticModel:
        quadratic, order = (*self.pairs.T, self.couplings), labels or range(len(self))
        return dimod.BQM.from_numpy_vectors(self.fields, quadratic, 0, dimod.SPIN, variable_order=order)

    def scale(self, factor: float) -> Ising:
        return Ising(self.fields * factor, self.pairs, self.couplings * factor)

    def normalize(self) -> Ising:
        """Return a copy whose largest coefficient has magnitude 1."""
        return self.scale(1 / (self.max_magnitude or 1))

    def reverse_spins(self, signs: Array) -> Ising:
        """Return the problem whose energy at `signs * s` is this one's at `s`."""
        return Ising(self.fields * signs, self.pairs, self.couplings * signs[self.pairs].prod(axis=1))

    def sum_by_spin(self, pair_values: Floats) -> Floats:
        """For each spin, sum `pair_values` over the pairs that contain it."""
        return np.bincount(self.pairs.ravel(), np.repeat(pair_values, 2), len(self)).astype(float)


def extract_spins(sampleset: dimod.SampleSet, labels: Sequence[Hashable]) -> Array:
    """Return the values of `sampleset` with a row for each read and a column for each of `labels`."""
    columns = [sampleset.variables.index(label) for label in labels]
    return np.repeat(sampleset.record.sample[:, columns], sampleset.record.num_occurrences, axis=0)


def split_columns(spins: Array, problems: Sequence[Ising]) -> list[Array]:
    """Split the reads of `Ising.concatenate(problems)` into those of each problem."""
    return np.split(spins, compute_offsets(np.array([len(problem) for problem in problems]))[1:-1], axis=1)


def to_sampleset(bqm: dimod.BinaryQuadraticModel, spins: Array) -> dimod.SampleSet:
    """Convert reads of `Ising.from_bqm(bqm)` to the labels, vartype and energies of `bqm`."""
    values = spins if bqm.vartype is dimod.SPIN else spins > 0
    return dimod.SampleSet.from_samples_bqm((values.astype(np.int8), bqm.variables), bqm, sort_labels=False)

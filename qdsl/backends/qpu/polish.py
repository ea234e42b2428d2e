"""Steepest descent from the raw reads, compared with the same descent from random bits to show the QPU's effect."""

from collections.abc import Sequence
from typing import Any

import dimod
import numpy as np
from dwave.samplers import SteepestDescentSampler

from qdsl.backends.interruption import raise_if_exhausted
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings

_METHODS = ("raw", "polished", "random_polished")
_RELATIVE_TOLERANCE = 1e-12


def compare_polish(
    reads: Sequence[tuple[dimod.BinaryQuadraticModel, dimod.SampleSet]], settings: Settings, budget: Budget
) -> dict[str, Any]:
    """Return each method's best energy, summed over the BQMs, and its fraction of reads at the best of all methods."""
    best_energies, fractions = np.zeros(len(_METHODS)), np.zeros(len(_METHODS))
    descend = SteepestDescentSampler().sample
    for index, (bqm, raw) in enumerate(reads):
        raise_if_exhausted(budget)
        polished = descend(bqm, initial_states=(raw.record.sample, list(raw.variables)))
        random_polished = descend(bqm, num_reads=len(raw), seed=settings.derive_seed(index).seed)
        energies = np.array([sampleset.record.energy for sampleset in (raw, polished, random_polished)])
        best_energies += energies.min(axis=1)
        cutoff = energies.min() + _RELATIVE_TOLERANCE * np.abs(energies).max()
        fractions += (energies <= cutoff).mean(axis=1) / len(reads)
    return {
        method: {"energy": float(energy), "share": float(fraction)}
        for method, energy, fraction in zip(_METHODS, best_energies, fractions, strict=True)
    }

"""The emulated QPU's anneal: Gaussian error on each coefficient, then Metropolis flips of single qubits.

Like a real QPU, it has one schedule in the units of its couplers, whatever the problem.
"""

from collections.abc import Sequence

import numpy as np

from qdsl._utils.arrays import Array
from qdsl.backends.ising import Ising, extract_spins
from qdsl.search.settings import Settings

DEFAULT_SWEEPS = 1000
REPLICA_COUNT = 64
"""The number of reads that are annealed at once."""
_INITIAL_TEMPERATURE, _FINAL_TEMPERATURE = 3.0, 0.001
_FIELD_RESOLUTION = _FINAL_TEMPERATURE / 1000


def emulate_anneal(physical: Ising, read_count: int, noise: float, settings: Settings) -> Array:
    """Return the spins (reads, qubits) of one programming of `physical`, whose `noise` all its reads share.

    Once the budget of `settings` is exhausted, the reads that have begun are returned unfinished.
    """
    from qdsl.backends.annealing_sampler import AnnealingSampler  # Numba is imported only when there is work for it

    sampleset = AnnealingSampler().sample(
        _add_noise(physical, noise, settings.seed).to_bqm(),
        num_reads=read_count,
        num_sweeps=settings.sweeps or DEFAULT_SWEEPS,
        beta_range=(1 / _INITIAL_TEMPERATURE, 1 / _FINAL_TEMPERATURE),
        seed=settings.seed,
        threads=settings.threads,
        interrupt_function=settings.budget.is_exhausted,
    )
    return extract_spins(sampleset, range(len(physical)))


def emulate_reverse_anneal(
    physical: Ising,
    initial_spins: Array,
    schedule: Sequence[Sequence[float]],
    read_count: int,
    noise: float,
    settings: Settings,
) -> Array:
    """Start every read at `initial_spins`. Each anneal fraction of `schedule` has its forward anneal's temperature."""
    from qdsl.backends.annealing_sampler import extract_terms
    from qdsl.solvers.qubo.matrix import Qubo
    from qdsl.solvers.qubo.simulated_annealing import anneal_reads

    times, fractions = np.transpose(schedule)
    sweep_times = np.linspace(0, times[-1], (settings.sweeps or DEFAULT_SWEEPS) + 1)[1:]
    cooling = (_FINAL_TEMPERATURE / _INITIAL_TEMPERATURE) ** np.interp(sweep_times, times, fractions)
    qubo = Qubo(*extract_terms(_add_noise(physical, noise, settings.seed).to_bqm()), _FIELD_RESOLUTION)
    states = np.tile((initial_spins > 0).astype(np.uint8), (read_count, 1))
    temperatures = _INITIAL_TEMPERATURE * cooling / qubo.unit
    bits = anneal_reads(qubo, states, temperatures, settings.seed, settings.threads, settings.budget)
    return 2 * bits.astype(np.int8) - 1


def _add_noise(physical: Ising, noise: float, seed: int) -> Ising:
    random = np.random.default_rng(seed)
    return Ising(random.normal(physical.fields, noise), physical.pairs, random.normal(physical.couplings, noise))

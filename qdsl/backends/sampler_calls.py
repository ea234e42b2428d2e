"""The calls that make one round of a local sampler: their reads, sweeps and temperature schedules.

Times are estimated from a BQM's size, never measured, so that without a deadline a seed repeats.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dimod
import numpy as np
from dwave.samplers import PathIntegralAnnealingSampler, SimulatedAnnealingSampler, TabuSampler

from qdsl._utils.arrays import Floats
from qdsl.backends.penalty_tuning import MAX_SMALL_BITS, MAX_TINY_BITS
from qdsl.errors import BackendError
from qdsl.search.settings import Settings

type Arguments = dict[str, Any]
type ArgumentFactory = Callable[[int], Arguments]
"""Returns a sampler's keywords for a number of sweeps."""

_MIN_ROUND_SECONDS, _MAX_ROUND_SECONDS = 0.025, 0.5
_MIN_TIMED_ROUND_SECONDS = 1e-3
_ROUND_SWEEPS_PER_BIT = 300
_CALL_SECONDS = 0.1
_COPY_SECONDS_PER_BIT, _COPY_SECONDS_PER_INTERACTION = 2e-5, 1e-6
_MAX_READS = 4000
_DEFAULT_SWEEPS = 1000
_QUENCH_READ_SWEEPS, _MIN_SHORT_READ_SWEEPS, _LONG_READ_FACTOR = 12, 24, 8
_MIN_SWEEPS, _MIN_TIMED_SWEEPS = 64, 8
_MAX_TABU_BITS = 10_000
_SMALL_COEFFICIENT_QUANTILE = 0.1
_QUENCH_BETA_FACTOR, _MAX_QUENCH_SWEEPS = 1e6, 8
_MAX_BETA = 1e300


@dataclass(frozen=True)
class SamplerProfile:
    """A local sampler's class, cost model and keywords."""

    sampler_class: type[dimod.Sampler]
    estimate_sweep_seconds: Callable[[int, int], float]
    """Takes the numbers of bits and interactions."""
    estimate_read_overhead: Callable[[int], float]
    """Takes the number of bits, and returns the seconds of a read apart from its sweeps."""
    create_argument_factory: Callable[[dimod.BinaryQuadraticModel, Settings], ArgumentFactory]
    short_run_size: tuple[int, int]
    """The reads and sweeps of a brief run."""


def _create_beta_schedule(bqm: dimod.BinaryQuadraticModel) -> Callable[[int], Floats]:
    """Return inverse temperatures by sweep count: from the largest typical field to below the small coefficients."""
    linear, (first, second, couplings), _ = bqm.to_numpy_vectors(sort_labels=False)[:3]
    magnitudes = np.abs(np.concatenate([linear, couplings]))
    if not (scale := magnitudes.max()):
        return np.ones
    endpoints, scaled_couplings = np.concatenate([first, second]), np.tile(couplings / scale, 2)
    mean_fields = linear / scale + np.bincount(endpoints, scaled_couplings, len(linear)) / 2
    rms_fields = np.sqrt(mean_fields**2 + np.bincount(endpoints, scaled_couplings**2, len(linear)) / 4)
    small_coefficient = np.quantile(magnitudes[magnitudes > 0], _SMALL_COEFFICIENT_QUANTILE) / scale
    min_gap = max(min(small_coefficient, rms_fields[rms_fields > 0].min()), 1e-30)
    first_beta, last_beta = (min(float(beta) / float(scale), _MAX_BETA) for beta in (2 / rms_fields.max(), 8 / min_gap))

    def compute_betas(sweeps: int) -> Floats:
        quench_sweeps = min(max(sweeps // 16, 1), _MAX_QUENCH_SWEEPS)
        quench = np.geomspace(last_beta, last_beta * _QUENCH_BETA_FACTOR, quench_sweeps + 1)[1:]
        return np.append(np.geomspace(first_beta, last_beta, sweeps - quench_sweeps), quench)

    return compute_betas


def _create_neal_factory(bqm: dimod.BinaryQuadraticModel, settings: Settings) -> ArgumentFactory:
    compute_betas = _create_beta_schedule(bqm)
    common = {"beta_schedule_type": "custom", "interrupt_function": settings.budget.is_exhausted}
    return lambda sweeps: {**common, "beta_schedule": compute_betas(sweeps)}


def _create_sqa_factory(bqm: dimod.BinaryQuadraticModel, settings: Settings) -> ArgumentFactory:
    """Set `Hd_field`, the transverse field, without which this sampler would anneal classically."""
    compute_betas = _create_beta_schedule(bqm)
    common = {"beta_schedule_type": "custom", "interrupt_function": settings.budget.is_exhausted}
    return lambda sweeps: {
        **common,
        "Hp_field": compute_betas(sweeps),
        "Hd_field": np.linspace(0, 2, sweeps)[::-1].copy(),
    }


def _create_tabu_factory(bqm: dimod.BinaryQuadraticModel, settings: Settings) -> ArgumentFactory:
    """Count sweeps, each of which evaluates every bit and flips one. With no timeout, that makes a seed repeat."""
    if bqm.num_variables > _MAX_TABU_BITS:
        raise BackendError(
            f"tabu keeps a dense matrix, and takes at most {_MAX_TABU_BITS:,} bits; this BQM has {bqm.num_variables:,}",
            hint="use `--backend anneal` or `--backend neal`",
        )
    budget = settings.budget
    timeout = max(1, int(1000 * budget.remaining_seconds)) if budget.has_deadline else None
    return lambda sweeps: {"timeout": timeout, "num_restarts": 0, "coefficient_z_first": sweeps, "lower_bound_z": 0}


SAMPLER_PROFILES = {
    "neal": SamplerProfile(
        SimulatedAnnealingSampler,
        lambda bits, pairs: 12e-9 * bits + 5e-10 * pairs,
        lambda _: 2e-6,
        _create_neal_factory,
        (20, 200),
    ),
    "sqa": SamplerProfile(
        PathIntegralAnnealingSampler,
        lambda bits, pairs: 3e-7 * bits + 2e-8 * pairs,
        lambda _: 2e-5,
        _create_sqa_factory,
        (4, 200),
    ),
    "tabu": SamplerProfile(
        TabuSampler,
        lambda bits, _: 4e-9 * bits,
        lambda bits: 2e-5 + 3e-8 * bits**2,
        _create_tabu_factory,
        (4, 500),
    ),
}


def find_sampler_profile(sampler: dimod.Sampler) -> SamplerProfile | None:
    """Return the profile of the exact class of `sampler`. A subclass has none, since its costs are unknown."""
    return next((profile for profile in SAMPLER_PROFILES.values() if type(sampler) is profile.sampler_class), None)


def plan_calls(
    sampler: dimod.Sampler, bqm: dimod.BinaryQuadraticModel, settings: Settings, bqm_count: int
) -> list[Arguments]:
    """Return the keywords of each call of `sampler` on `bqm`, one of `bqm_count` BQMs that share the round."""
    profile = find_sampler_profile(sampler)
    assert profile is not None
    create_arguments = profile.create_argument_factory(bqm, settings)
    return [
        {**create_arguments(sweeps), "num_reads": reads, "seed": settings.derive_seed(index).seed}
        for index, (reads, sweeps) in enumerate(_split_round(profile, bqm, settings, bqm_count))
    ]


def _split_round(
    profile: SamplerProfile, bqm: dimod.BinaryQuadraticModel, settings: Settings, bqm_count: int
) -> list[tuple[int, int]]:
    """Return each call's (reads, sweeps). Calls are short, so that threads share them and the budget is polled."""
    bit_count, interaction_count = bqm.shape
    sweep_seconds = profile.estimate_sweep_seconds(bit_count, interaction_count)
    overhead = profile.estimate_read_overhead(bit_count)
    if settings.budget.has_deadline:
        seconds = max(settings.budget.remaining_seconds, _MIN_TIMED_ROUND_SECONDS) * settings.threads / bqm_count
    else:
        seconds = _ROUND_SWEEPS_PER_BIT * bit_count * sweep_seconds
        seconds = min(max(seconds, _MIN_ROUND_SECONDS), _MAX_ROUND_SECONDS) / math.sqrt(bqm_count)
    sweep_counts = _choose_sweep_counts(bit_count, seconds / sweep_seconds, overhead / sweep_seconds, settings)
    # Each call copies the BQM, so a large one gets longer calls.
    copy_seconds = _COPY_SECONDS_PER_INTERACTION * interaction_count + _COPY_SECONDS_PER_BIT * bit_count
    call_seconds = _CALL_SECONDS + copy_seconds + 3 * overhead
    max_reads = min(_MAX_READS, 4 << min(bit_count, 16))  # four reads for each state of a tiny BQM
    calls = []
    for sweeps in sweep_counts:
        read_seconds = sweeps * sweep_seconds + overhead
        reads = settings.reads or int(min(max(seconds / len(sweep_counts) / read_seconds, 1), max_reads))
        call_count = min(reads, math.ceil(reads * read_seconds / call_seconds))
        calls += [(reads // call_count + (index < reads % call_count), sweeps) for index in range(call_count)]
    return calls


def _choose_sweep_counts(bit_count: int, round_sweeps: float, overhead_sweeps: float, settings: Settings) -> list[int]:
    """Return the read lengths for a round of `round_sweeps` sweeps, where a read's overhead costs `overhead_sweeps`.

    Many short reads suit small rugged models and a few long ones suit large models, so a round has both.
    """
    if settings.sweeps:
        return [settings.sweeps]
    short = max(2 * bit_count, _MIN_SHORT_READ_SWEEPS, overhead_sweeps)
    long = _LONG_READ_FACTOR * short
    if settings.reads:
        return [int(min(long, max(round_sweeps / settings.reads, _DEFAULT_SWEEPS)))]
    if bit_count <= MAX_TINY_BITS:
        return [int(short)]
    max_sweeps = max(round_sweeps / 2, _MIN_TIMED_SWEEPS if settings.budget.has_deadline else _MIN_SWEEPS)
    lengths = [_QUENCH_READ_SWEEPS, short, long] if bit_count <= MAX_SMALL_BITS else [short, long]
    return [int(min(max(length, round_sweeps / (3 * _MAX_READS)), max_sweeps)) for length in lengths]

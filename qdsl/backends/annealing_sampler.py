"""The built-in simulated annealing kernels as a dimod sampler."""

import difflib
import secrets
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import dimod
import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl._utils.validation import get_core_count, validate_integer
from qdsl.errors import UsageError
from qdsl.search.budget import Budget
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.qubo.simulated_annealing import anneal_reads, compute_temperatures
from qdsl.solvers.qubo.solver import QuboSolver

_PARAMETERS = ("num_reads", "num_sweeps", "seed", "beta_range", "initial_states", "threads", "interrupt_function")


class AnnealingSampler(dimod.Sampler, dimod.Initialized):
    """Single-flip simulated annealing with independent reads: a replacement for neal's sampler."""

    @property
    def parameters(self) -> dict[str, list[str]]:
        return {name: [] for name in _PARAMETERS}

    @property
    def properties(self) -> dict[str, Any]:
        return {}

    def sample(
        self,
        bqm: dimod.BinaryQuadraticModel,
        *,
        num_reads: int | None = None,
        num_sweeps: int | None = None,
        seed: int | None = None,
        beta_range: Sequence[float] | None = None,
        initial_states: Any = None,
        threads: int | None = None,
        interrupt_function: Callable[[], bool] | None = None,
        **unknown_keywords: Any,
    ) -> dimod.SampleSet:
        """Anneal `num_reads` times (default: once, or once for each initial state), for `num_sweeps` each (1,000).

        Args:
            seed: Fixes the result, on any number of `threads` (default: one for each core).
            beta_range: The first and last inverse temperature of a geometric schedule. By default the schedule
                follows the flip deltas at the model's local minima, and ends at zero temperature.
            initial_states: The initial states of the first reads; the others start at random.
            interrupt_function: Polled many times a second, from any thread. Once it is true, the reads that have
                started are returned in their current states.
        """
        for name in unknown_keywords:
            _reject_misspelled_keyword(name)
        self.remove_unknown_kwargs(**unknown_keywords)  # dimod's convention: warn about other samplers' keywords
        sweeps, seed = (
            _validate_integer("num_sweeps", num_sweeps, 0, 1000),
            _validate_integer("seed", seed, 0, secrets.randbits(63)),
        )
        threads = _validate_integer("threads", threads, 1, get_core_count())
        budget = Budget(is_interrupted=interrupt_function) if interrupt_function else Budget()
        variables, initial_bits = list(bqm.variables), self._parse_initial_bits(bqm, initial_states)
        reads, betas = (
            _validate_integer("num_reads", num_reads, 1, len(initial_bits) or 1),
            _compute_betas(beta_range, sweeps),
        )
        bits, info = np.zeros((reads, 0), np.uint8), {}
        if variables:
            # A field error of 1/1000 of the lowest temperature has a negligible effect on acceptance probabilities.
            resolution = 0.0 if betas is None else 1e-3 / betas.max(initial=1e-300)
            qubo, random = self._create_qubo(*extract_terms(bqm), resolution), np.random.default_rng(seed)
            states = qubo.draw_states(reads, random)
            states[: len(initial_bits)] = initial_bits[:reads]
            if betas is None:
                temperatures = compute_temperatures(QuboSolver(qubo, random, budget).schedule, sweeps)
            else:
                temperatures, info = 1 / betas / qubo.unit, {"beta_range": beta_range}
            bits = self._anneal_reads(qubo, states, temperatures, seed, threads, budget)
        return create_sampleset(bits, bqm, info)

    def _create_qubo(self, linear: Floats, pairs: Ints, values: Floats, resolution: float) -> Qubo:
        return Qubo(linear, pairs, values, resolution)

    def _anneal_reads(
        self, qubo: Qubo, states: Array, temperatures: Floats, seed: int, threads: int, budget: Budget
    ) -> Array:
        return anneal_reads(qubo, states, temperatures, seed, threads, budget)

    def _parse_initial_bits(self, bqm: dimod.BinaryQuadraticModel, initial_states: Any) -> Array:
        """Return `initial_states` as bits, in the order of the variables of `bqm`."""
        if initial_states is None:
            return np.zeros((0, bqm.num_variables), np.uint8)
        try:
            states = self.parse_initial_states(bqm, initial_states, "none").initial_states
        except (TypeError, ValueError) as error:
            raise UsageError(f"`initial_states` do not match `bqm`: {error}") from error
        return states.record.sample[:, [states.variables.index(variable) for variable in bqm.variables]] > 0


def _reject_misspelled_keyword(name: str) -> None:
    parameters_by_stem = {parameter.removeprefix("num_"): parameter for parameter in _PARAMETERS}
    if matches := difflib.get_close_matches(name.removeprefix("num_"), parameters_by_stem, n=1, cutoff=0.8):
        raise UsageError(f"unknown keyword `{name}`", hint=f"did you mean `{parameters_by_stem[matches[0]]}`?")


def _validate_integer(name: str, value: Any, minimum: int, default: int) -> int:
    return default if value is None else validate_integer(name, value, minimum)


def _compute_betas(beta_range: Any, sweeps: int) -> Floats | None:
    if beta_range is None:
        return None
    if np.shape(beta_range) != (2,) or not all(
        isinstance(beta, Real) and 0 < float(beta) < np.inf for beta in beta_range
    ):
        raise UsageError(f"`beta_range` must be two positive, finite numbers, not {beta_range!r}")
    # Built in reverse, so that a single sweep runs at the final temperature.
    return np.geomspace(beta_range[1], beta_range[0], sweeps)[::-1]


def create_sampleset(bits: Array, bqm: dimod.BinaryQuadraticModel, info: Any = None) -> dimod.SampleSet:
    """Return the rows of `bits` as samples of `bqm`, which computes their energies."""
    samples = bits.view(np.int8) if bqm.vartype is dimod.BINARY else 2 * bits.view(np.int8) - 1
    return dimod.SampleSet.from_samples_bqm((samples, list(bqm.variables)), bqm, info=info)


def extract_terms(bqm: dimod.BinaryQuadraticModel) -> tuple[Floats, Ints, Floats]:
    """Return the arguments of the `Qubo` that equals `bqm` up to a constant, in the order of `bqm.variables`."""
    biases, (first, second, quadratic), offset = bqm.to_numpy_vectors(list(bqm.variables))[:3]
    linear: Array = np.asarray(biases, float)
    values: Array = np.asarray(quadratic, float)
    with np.errstate(over="ignore"):
        if not np.isfinite(8 * (np.abs(linear).sum() + np.abs(values).sum()) + abs(float(offset))):
            raise UsageError("`bqm` has a bias that is NaN or infinite, or so large that its energies overflow")
    if bqm.vartype is dimod.SPIN:
        coupling_sums = np.bincount(first, values, len(linear)) + np.bincount(second, values, len(linear))
        linear, values = 2 * (linear - coupling_sums), 4 * values
    return linear, np.column_stack([first, second]), values

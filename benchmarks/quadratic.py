"""The annealer on unconstrained quadratic models, beside neal, tabu and OpenJij."""

import itertools
import statistics
import time
from collections.abc import Callable
from functools import partial

import dimod
import numpy as np
import openjij
from dwave.samplers import SimulatedAnnealingSampler, TabuSampler

import qdsl
from benchmarks.harness import Table, measure_best_seconds

type Run = Callable[[int, int], float]
"""Returns the energy reached for an effort index and a seed."""

_CUT = "param i param j param w param n spin s[n] minimize w * s[i] * s[j]"
_QUBO = "param i param j param w param n binary x[n] minimize w * x[i] * x[j]"
_SQUARES = "param A param y real x[len(A.T)] in [-1, 1] bits 8 minimize (A @ x - y)^2"
_SEED_COUNT = 3


def _make_graph_model(text: str, random: np.random.Generator, size: int, edges: int, weights: Callable) -> qdsl.Model:
    first, second = np.triu_indices(size, 1)
    selected = np.sort(random.choice(len(first), min(edges, len(first)), replace=False))
    return qdsl.parse(
        text, params={"i": first[selected], "j": second[selected], "w": weights(len(selected)), "n": size}
    )


def _make_least_squares(random: np.random.Generator, size: int, correlation: float) -> qdsl.Model:
    independent, shared = random.normal(size=(2 * size, size)), random.normal(size=(2 * size, 1))
    rows = np.sqrt(1 - correlation) * independent + np.sqrt(correlation) * shared
    return qdsl.parse(_SQUARES, params={"A": rows, "y": rows @ random.uniform(-0.9, 0.9, size)})


def _make_models(random: np.random.Generator) -> dict[str, qdsl.Model]:
    signs, normal = partial(random.choice, [-1, 1]), partial(random.normal, 0, 1)
    integers = partial(random.integers, -100, 101)
    return {
        "Max-cut, 2,000 spins, 19,990 edges": _make_graph_model(_CUT, random, 2000, 19_990, np.ones),
        "Spin glass, 5,000 spins, 12,500 edges": _make_graph_model(_CUT, random, 5000, 12_500, signs),
        "QUBO, 1,000 bits, a tenth full": _make_graph_model(_QUBO, random, 1000, 50_000, integers),
        "Dense Gaussian glass, 500 spins": _make_graph_model(_CUT, random, 500, 500**2, normal),
        "Least squares, 10 numbers of 8 bits, correlation 0.99": _make_least_squares(random, 10, 0.99),
        "Least squares, 40 numbers of 8 bits, correlation 0.5": _make_least_squares(random, 40, 0.5),
    }


def _make_peer_runs(bqm: dimod.BinaryQuadraticModel) -> dict[str, Run]:
    def get_effort(effort_index: int) -> dict[str, int]:
        return {"num_reads": 1 << effort_index // 3, "num_sweeps": 30 << (effort_index - effort_index // 3)}

    return {
        "neal": lambda effort_index, seed: (
            SimulatedAnnealingSampler().sample(bqm, seed=seed, **get_effort(effort_index)).first.energy
        ),
        "tabu": lambda effort_index, seed: TabuSampler().sample(bqm, seed=seed, timeout=2 << effort_index).first.energy,
        # With a seed, OpenJij would make all its reads identical.
        "OpenJij": lambda effort_index, seed: openjij.SASampler().sample(bqm, **get_effort(effort_index)).first.energy,
    }


def _measure_efforts(run: Run, timeout: float, target: float = -np.inf) -> list[tuple[float, float]]:
    """Return the median seconds and energy at each effort, until one exceeds `timeout` or reaches `target`."""
    measurements: list[tuple[float, float]] = []
    for effort_index in itertools.count():
        trials = []
        for seed in range(1, _SEED_COUNT + 1):
            start = time.perf_counter()
            energy = run(effort_index, seed)
            trials.append((time.perf_counter() - start, energy))
        seconds, energy = map(statistics.median, zip(*trials, strict=True))
        measurements.append((seconds, energy))
        if seconds > timeout or energy <= target:
            break
    return measurements


def _compare_with_peers(name: str, model: qdsl.Model, timeout: float) -> list[object]:
    peer_measurements = {
        peer: _measure_efforts(run, timeout) for peer, run in _make_peer_runs(model.compile().bqm).items()
    }
    target = min(energy for measurements in peer_measurements.values() for _, energy in measurements)
    target += 1e-9 * abs(target)
    peer_seconds, peer = min(
        (s, peer) for peer, measurements in peer_measurements.items() for s, energy in measurements if energy <= target
    )

    def run_qdsl(effort_index: int, seed: int) -> float:
        return model.solve("anneal", seed=seed, threads=1, time_limit=0.001 * 2 ** (effort_index / 2)).objective

    model.solve("anneal", seed=0)  # loads the kernels
    seconds, energy = _measure_efforts(run_qdsl, 2 * timeout, target)[-1]
    return [
        name,
        peer,
        1000 * peer_seconds,
        1000 * seconds,
        peer_seconds / seconds if energy <= target else "not reached",
    ]


def _measure_update_rates(bqm: dimod.BinaryQuadraticModel, sweeps: int) -> Table:
    def measure_rate(sampler: dimod.Sampler, reads: int, **options: int) -> float:
        job = partial(sampler.sample, bqm, num_reads=reads, num_sweeps=sweeps, seed=1, **options)
        return reads * sweeps * bqm.num_variables / measure_best_seconds(job) / 1e6

    neal_rate, qdsl_rate = (
        measure_rate(SimulatedAnnealingSampler(), 16),
        measure_rate(qdsl.AnnealingSampler(), 256, threads=1),
    )
    return Table(
        "Spin updates",
        f"A random graph of the kind and size of Gset's G22 (2,000 spins, 19,990 unit edges), {sweeps:,} sweeps a "
        "read, each sampler on one core with its own default temperatures. The best of three whole `sample` calls.",
        ["Sampler", "Million updates a second", "Against neal"],
        [["neal", neal_rate, 1.0], ["qdsl.AnnealingSampler", qdsl_rate, qdsl_rate / neal_rate]],
    )


def run(seed: int, quick: bool) -> list[Table]:
    models, timeout = _make_models(np.random.default_rng(seed)), 0.02 if quick else 0.3
    comparison = Table(
        "Time to the same energy",
        f"Each peer doubles its effort until a call takes {timeout} s; the target is the best median energy of "
        f"{_SEED_COUNT} seeds that any of them reaches, and the best peer reaches it first. `anneal` then raises its "
        "time limit until its median is as low. All run on one core. Peers are handed a finished BQM; qdsl's time is "
        "that of the whole `solve` call on a loaded model.",
        ["Model", "Best peer", "Peer, ms", "qdsl, ms", "Times faster"],
        [_compare_with_peers(name, model, timeout) for name, model in models.items()],
    )
    return [_measure_update_rates(next(iter(models.values())).compile().bqm, 200 if quick else 1000), comparison]

"""D-optimal designs by local quadratic models, on annealers and on two controls that sample at random.

The sampler is the only difference between the rows: the models, the trust region and the accept loop are the same.
"""

import itertools
import math
from collections.abc import Callable

import dimod
import numpy as np

import qdsl
from benchmarks.harness import Table

PROGRAM = """
param F
param runs
binary w[len(F)]
constraint sum(w) == runs
maximize logdet(F.T @ diag(w) @ F)
"""
FEDOROV_STARTS = 200
READS = 100


class RandomMoveSampler(dimod.Sampler):
    """Ignores the energies. With `max_moves` each read has 1 to that many bits set, and otherwise uniform bits."""

    parameters = {"num_reads": [], "seed": []}  # noqa: RUF012
    properties = {}  # noqa: RUF012

    def __init__(self, seed: int, max_moves: int | None) -> None:
        self.rng, self.max_moves = np.random.default_rng(seed), max_moves

    def sample(self, bqm: dimod.BinaryQuadraticModel, num_reads: int = READS, **_: object) -> dimod.SampleSet:
        labels = list(bqm.variables)
        keys = self.rng.random((num_reads, len(labels)))
        if self.max_moves:
            keys[:, [not str(label).startswith("move") for label in labels]] = 1
            bits = keys.argsort(axis=1).argsort(axis=1) < self.rng.integers(1, self.max_moves + 1, (num_reads, 1))
        else:
            bits = keys < 0.5
        return dimod.SampleSet.from_samples_bqm((bits.astype(np.int8), labels), bqm)


def build_model_matrix(factor_count: int) -> np.ndarray:
    """Return the full quadratic model's columns on the three-level factorial."""
    points = np.array([(1, *levels) for levels in itertools.product([-1, 0, 1], repeat=factor_count)], float)
    first, second = np.triu_indices(factor_count + 1)
    return points[:, first] * points[:, second]


def run_fedorov_exchange(matrix: np.ndarray, run_count: int, rng: np.random.Generator) -> float:
    """Return the log determinant at which best-improvement exchanges from a random design end."""
    order = rng.permutation(len(matrix))
    while True:
        design = matrix[order[:run_count]]
        kernel = matrix[order] @ np.linalg.solve(design.T @ design + 1e-8 * np.eye(matrix.shape[1]), matrix[order].T)
        leverages = kernel.diagonal()
        ratios = np.outer(1 - leverages[:run_count], 1 + leverages[run_count:]) + kernel[:run_count, run_count:] ** 2
        removed, added = np.unravel_index(ratios.argmax(), ratios.shape)
        if ratios[removed, added] < 1 + 1e-6:
            return float(np.linalg.slogdet(design.T @ design)[1])
        order[[removed, run_count + added]] = order[[run_count + added, removed]]


def measure_efficiencies(
    factor_count: int, run_count: int, make_backend: Callable[[int], object], seeds: range, step_count: int
) -> list[float]:
    """Return for each of `seeds` the D-efficiency, in percent, after `step_count` local models."""
    matrix, rng = build_model_matrix(factor_count), np.random.default_rng(0)
    reference = max(run_fedorov_exchange(matrix, run_count, rng) for _ in range(FEDOROV_STARTS))
    model, efficiencies = qdsl.parse(PROGRAM, {"F": matrix, "runs": run_count}), []
    for seed in seeds:
        messages: list[str] = []
        result = model.solve(
            make_backend(seed),
            seed=seed,
            reads=READS,
            threads=1,
            progress=messages.append,
            interrupted=lambda messages=messages: sum("local model" in line for line in messages) >= step_count,
        )
        efficiencies.append(100 * math.exp((result.objective - reference) / matrix.shape[1]) * result.answered)
    return efficiencies


def run(seed: int, quick: bool) -> list[Table]:
    seeds, rows = range(seed, seed + (1 if quick else 3)), []
    for factor_count, run_count, annealer, step_count in ((4, 20, "neal", 50), (3, 12, "pegasus", 15)):
        backends: dict[str, Callable[[int], object]] = {
            annealer: lambda _, name=annealer: name,
            "random, 1 to 4 moves": lambda seed: RandomMoveSampler(seed, 4),
            "random bits": lambda seed: RandomMoveSampler(seed, None),
        }
        for name, make_backend in backends.items():
            efficiencies = measure_efficiencies(factor_count, run_count, make_backend, seeds, step_count)
            design = f"{run_count} of {3**factor_count} runs, {factor_count} factors"
            rows.append([design, step_count, name, " ".join(f"{value:.1f}" for value in efficiencies)])
    method = (
        f"D-efficiency in percent, for each seed, against the best of {FEDOROV_STARTS} Fedorov exchanges; 0 if no "
        f"design was feasible. Each round of sampling has {READS} reads. Nothing is timed."
    )
    return [Table("D-optimal designs by local models", method, ["Design", "Models", "Sampler", "D-efficiency"], rows)]

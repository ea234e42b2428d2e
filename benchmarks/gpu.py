"""The `cuda` backend beside the CPU annealer and the `simulated-bifurcation` package, on a machine with a GPU.

Run `python -m benchmarks.gpu [GSET_FILE]...`. A Gset file is a CSV of edges, with columns `i`, `j` and `w`.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import click
import numpy as np

import qdsl
from benchmarks.harness import Table
from qdsl._utils.validation import get_core_count
from qdsl.solvers.cuda.device import open_device

type Run = Callable[[float, int], float]
"""Returns the energy reached for a time limit and a seed."""
type Curve = list[tuple[float, float]]
"""Median seconds and median energy, at increasing time limits."""

_MODEL = "param i param j param w param n spin s[n] minimize w * s[i] * s[j]"
_SEEDS = (1, 2, 3)
_MIN_TIME_LIMIT = 0.002
_MAX_PACKAGE_SPINS = 20_000  # it stores a dense matrix
_PACKAGE_CONFIGURATIONS = (("discrete", 256, 1.0), ("ballistic", 256, 0.5))  # mode, agents, time step


@dataclass(frozen=True, eq=False)
class Instance:
    name: str
    first: np.ndarray
    second: np.ndarray
    weights: np.ndarray
    timeout: float
    """The longest time limit of each solver."""
    limit_count: int = 7
    """How many time limits a peer is given, each half of the next."""

    @property
    def size(self) -> int:
        return int(max(self.first.max(), self.second.max())) + 1


def _generate_instances(paths: tuple[Path, ...], random: np.random.Generator) -> Iterator[Instance]:
    for path in paths:
        yield Instance(path.stem, *np.loadtxt(path, int, delimiter=",", skiprows=1).T, timeout=1.0)
    first, second = np.triu_indices(2000, 1)
    yield Instance("Dense Gaussian glass, 2,000 spins", first, second, random.normal(size=len(first)), 4.0, 4)
    sites = np.arange(100**3).reshape(100, 100, 100)
    first, second = np.tile(sites.ravel(), 3), np.concatenate([np.roll(sites, 1, axis).ravel() for axis in range(3)])
    yield Instance("Cubic ±1 glass, 1,000,000 spins", first, second, random.choice([-1, 1], len(first)), 16.0, 1)


def _make_backend_run(model: qdsl.Model, backend: str) -> Run:
    return lambda time_limit, seed: model.solve(backend, seed=seed, time_limit=time_limit).objective


def _make_package_run(instance: Instance, mode: str, agents: int, time_step: float) -> Run:
    """Return a run whose pump schedule is stretched over the time limit, on a matrix that is already on the GPU."""
    import simulated_bifurcation as package
    import torch
    from simulated_bifurcation.core import Ising

    matrix = np.zeros((instance.size, instance.size), np.float32)
    np.add.at(matrix, (instance.first, instance.second), -instance.weights)
    couplings = torch.tensor(matrix + matrix.T, device="cuda")
    ising = Ising(couplings, dtype=torch.float32, device="cuda")

    def run_steps(step_count: int, seed: int) -> float:
        torch.manual_seed(seed)
        package.set_env(time_step=time_step, pressure_slope=1 / (time_step * step_count))
        spins = ising.minimize(agents=agents, max_steps=step_count, mode=mode, verbose=False, early_stopping=False)
        best = spins[:, (spins * (couplings @ spins)).sum(dim=0).argmax()].cpu().numpy()
        return float(instance.weights @ (best[instance.first] * best[instance.second]).astype(float))

    run_steps(10, 0)
    start = time.perf_counter()
    run_steps(300, 0)
    step_seconds = (time.perf_counter() - start) / 300
    return lambda time_limit, seed: run_steps(math.ceil(time_limit / step_seconds), seed)


def _measure_curve(run: Run, time_limits: np.ndarray, target: float = -math.inf) -> Curve:
    """Measure at each of `time_limits`, until the median energy reaches `target`."""
    curve: Curve = []
    for time_limit in time_limits.tolist():
        trials = []
        for seed in _SEEDS:
            start = time.perf_counter()
            energy = run(time_limit, seed)
            trials.append((time.perf_counter() - start, energy))
        seconds, energy = map(statistics.median, zip(*trials, strict=True))
        curve.append((seconds, energy))
        click.echo(f"  limit {time_limit:.3f} s: {seconds:.3f} s, energy {energy:.8g}", err=True)
        if energy <= target:
            break
    return curve


def _find_seconds(curve: Curve, target: float) -> float:
    return min((seconds for seconds, energy in curve if energy <= target), default=math.inf)


def _compare_with_peers(instance: Instance) -> dict[str, list[object]]:
    """Return one table row for each peer that can hold `instance`."""
    parameters = {"i": instance.first, "j": instance.second, "w": instance.weights, "n": instance.size}
    model = qdsl.parse(_MODEL, params=parameters)
    peers = {"cpu": [_make_backend_run(model, "anneal")]}
    if instance.size <= _MAX_PACKAGE_SPINS:
        peers["package"] = [_make_package_run(instance, *configuration) for configuration in _PACKAGE_CONFIGURATIONS]
    run_gpu, curves = _make_backend_run(model, "cuda"), {}
    for run in (run_gpu, *peers["cpu"]):
        run(instance.timeout / 4, 0)  # loads the kernels
    for peer, runs in peers.items():
        click.echo(f"{instance.name}, {peer}", err=True)
        time_limits = instance.timeout / 2.0 ** np.arange(instance.limit_count)[::-1]
        curves[peer] = [point for run in runs for point in _measure_curve(run, time_limits)]
    energies = {peer: min(energy for _, energy in curve) for peer, curve in curves.items()}
    targets = {peer: energy + 1e-9 * abs(energy) for peer, energy in energies.items()}
    click.echo(f"{instance.name}, cuda", err=True)
    time_limits = instance.timeout / 2 ** (np.arange(2 * instance.limit_count + 7)[::-1] / 2)
    gpu_curve = _measure_curve(run_gpu, time_limits[time_limits >= _MIN_TIME_LIMIT], min(targets.values()))
    rows: dict[str, list[object]] = {}
    for peer, target in targets.items():
        peer_seconds, seconds = _find_seconds(curves[peer], target), _find_seconds(gpu_curve, target)
        outcome = [1000 * seconds, peer_seconds / seconds] if math.isfinite(seconds) else ["not reached", ""]
        rows[peer] = [instance.name, round(energies[peer]), 1000 * peer_seconds, *outcome]
    return rows


@click.command()
@click.argument("paths", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--seed", type=int, default=1, help="Draws the two spin glasses.")
def main(paths: tuple[Path, ...], seed: int) -> None:
    method = f"{open_device().name}; {get_core_count()} cores. Medians of {len(_SEEDS)} seeds."
    results = [_compare_with_peers(instance) for instance in _generate_instances(paths, np.random.default_rng(seed))]
    for peer, title in (("cpu", "Against `anneal`"), ("package", "Against `simulated-bifurcation`")):
        columns = ["Model", "Energy", "Peer, ms", "`cuda`, ms", "Times faster"]
        click.echo(Table(title, method, columns, [rows[peer] for rows in results if peer in rows]))


if __name__ == "__main__":
    main()

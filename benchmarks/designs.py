"""Experimental designs and clustering: the time that qdsl takes to reach the quality of each other tool."""

import contextlib
import importlib.util
import io
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from scipy.spatial.distance import pdist
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

import qdsl
from benchmarks.designs_baselines import anneal_clusters, anneal_latin_hypercube, run_fedorov_exchanges
from benchmarks.harness import Table

_HYPERCUBE = "param n\nparam d\npermutation p[d, n]\n"
_MAXIMIN = _HYPERCUBE + "maximize min(sum((p[:, i] - p[:, j])^2) for i in range(n) for j in i+1..n-1)"
_MAXPRO = _HYPERCUBE + "minimize 1 / prod((p[:, i] - p[:, j])^2) for i in range(n) for j in i+1..n-1"
_D_OPTIMAL = "param F\nparam runs\nbinary w[len(F)]\nconstraint sum(w) == runs\nmaximize logdet(F.T @ diag(w) @ F)"
_K_MEANS = """
param X
param k
choice cluster[len(X)] in range(k)
minimize sum(X^2) - sum(sum(((cluster == c) @ X)^2) / max(sum(cluster == c), 1) for c in range(k))
"""
_MIN_TIME_LIMIT, _TIME_LIMIT_GROWTH = 0.02, 2
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Case:
    name: str
    text: str
    params: dict[str, object]
    peers: dict[str, Callable[[], float]]


def _score_scipy_hypercube(n: int, factor_count: int, is_maxpro: bool, seed: int) -> float:
    sampler = qmc.LatinHypercube(factor_count, scramble=False, optimization="random-cd", rng=seed)
    design = np.floor(n * sampler.random(n))
    squares = np.array([pdist(column[:, None], "sqeuclidean") for column in design.T])
    return float((1 / squares.prod(axis=0)).sum() if is_maxpro else squares.sum(axis=0).min())


def _expand_quadratic(levels: np.ndarray) -> np.ndarray:
    columns = np.column_stack([np.ones(len(levels)), levels])
    first, second = np.triu_indices(columns.shape[1])
    return np.ascontiguousarray(columns[:, first] * columns[:, second])


def _score_pyoptex(factor_count: int, run_count: int, seed: int) -> float:
    from pyoptex._seed import set_seed
    from pyoptex.doe import fixed_structure
    from pyoptex.doe.fixed_structure.metric import Dopt

    set_seed(seed)
    factors = [fixed_structure.Factor(f"x{index}", type="continuous") for index in range(factor_count)]
    functions = fixed_structure.default_fn(factors, Dopt(), _expand_quadratic)
    with contextlib.redirect_stderr(io.StringIO()):
        parameters = fixed_structure.create_parameters(factors, functions, run_count)
        design = _expand_quadratic(fixed_structure.create_fixed_structure_design(parameters)[0].to_numpy(float))
    return float(np.linalg.slogdet(design.T @ design)[1])


def _score_scikit_learn(points: np.ndarray, cluster_count: int, seed: int) -> float:
    from sklearn.cluster import KMeans

    return float(KMeans(cluster_count, n_init=30, random_state=seed).fit(points).inertia_)


def _generate_cases(seed: int, quick: bool) -> Iterator[Case]:
    move_count = 300_000 if quick else 1_500_000
    for name, text, n, factor_count in [("maximin", _MAXIMIN, 50, 5), ("MaxPro", _MAXPRO, 50, 5)] + [
        ("maximin", _MAXIMIN, 100, 10)
    ] * (not quick):
        shape = (n, factor_count, text == _MAXPRO)
        peers = {
            "SciPy `qmc`": partial(_score_scipy_hypercube, *shape, seed),
            "Numba annealer": partial(anneal_latin_hypercube, *shape, move_count, seed),
        }
        yield Case(f"{name}, {n} x {factor_count}", text, {"n": n, "d": factor_count}, peers)
    factor_count, run_count = (5, 27) if quick else (6, 36)
    candidates = _expand_quadratic(np.array(list(itertools.product([-1, 0, 1], repeat=factor_count))))
    peers = {"Numba Fedorov exchange": partial(run_fedorov_exchanges, candidates, run_count, 50, seed)}
    if importlib.util.find_spec("pyoptex"):
        peers["pyoptex"] = partial(_score_pyoptex, factor_count, run_count, seed)
    yield Case(f"D-optimal, {run_count} of {len(candidates)}", _D_OPTIMAL, {"F": candidates, "runs": run_count}, peers)
    points = np.random.default_rng(seed).normal(size=(500 if quick else 1500, 3))
    peers = {
        "scikit-learn, 30 starts": partial(_score_scikit_learn, points, 8, seed),
        "Numba annealer": partial(anneal_clusters, points, 8, 3 * move_count, seed),
    }
    yield Case(f"k-means, {len(points):,} points in 8", _K_MEANS, {"X": points, "k": 8}, peers)


def _measure_case(case: Case, seed: int, max_seconds: float) -> Iterator[list[object]]:
    sign = -1 if "maximize" in case.text else 1

    @cache
    def solve_within(time_limit: float) -> tuple[float, float]:
        start = time.perf_counter()
        result = qdsl.parse(case.text, params=case.params).solve("anneal", seed=seed, threads=1, time_limit=time_limit)
        return result.objective, time.perf_counter() - start

    solve_within.__wrapped__(0.2)  # compiles the kernel
    for name, run_peer in case.peers.items():
        run_peer()
        start, target, time_limit = time.perf_counter(), run_peer(), _MIN_TIME_LIMIT
        peer_seconds = time.perf_counter() - start
        while True:
            objective, seconds = solve_within(time_limit)
            is_reached = sign * (objective - target) <= _TOLERANCE * abs(target)
            if is_reached or (time_limit := _TIME_LIMIT_GROWTH * time_limit) > max_seconds:
                break
        ratio = seconds / peer_seconds if is_reached else "not reached"
        yield [case.name, name, f"{target:.6g}", peer_seconds, f"{objective:.6g}", seconds, ratio]


def run(seed: int, quick: bool) -> list[Table]:
    with threadpool_limits(1):
        rows = [row for case in _generate_cases(seed, quick) for row in _measure_case(case, seed, 3 if quick else 11)]
    method = (
        "One thread, with compiled code loaded. qdsl's time limit doubles until it matches the tool's objective; "
        "its seconds are those of that last run, from source text. SciPy optimises discrepancy, not these criteria. "
        "pyoptex is included if it can be imported."
    )
    columns = ["Problem", "Tool", "Its objective", "Its seconds", "qdsl's objective", "qdsl's seconds", "Time ratio"]
    return [Table("Time to the same quality", method, columns, rows)]

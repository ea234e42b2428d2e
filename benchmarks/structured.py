"""Local search against neal, tabu and OpenJij on the penalty BQM: the time to the same objective."""

import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import openjij

import qdsl
from benchmarks.harness import Table

TOUR = "param D let n = len(D) permutation p[n] minimize D[p[t], p[(t + 1) % n]] for t in range(n)"
ASSIGNMENT = """param F param D let n = len(F) permutation p[n]
minimize F[i, j] * D[p[i], p[j]] for i in range(n) for j in range(n)"""
QUEENS = "param n permutation p[n] constraint abs(p[i] - p[j]) != j - i for i in range(n) for j in i+1..n-1"
COLOURING = "param E param n param k choice c[n] in range(k) constraint c[E[:, 0]] != c[E[:, 1]]"
KNAPSACK = "param profit param W param capacity binary x[len(profit)] minimize -profit @ x constraint W @ x <= capacity"
LOADING = """param cost param load param capacity choice agent[len(cost)] in range(len(capacity))
minimize cost[j, agent[j]] for j in range(len(cost))
constraint sum(load[:, k] * (agent == k)) <= capacity[k] for k in range(len(capacity))"""

type Case = tuple[str, str, dict[str, Any]]
type Trial = tuple[float, float]
"""Seconds, and the objective, which is infinite if the solution is infeasible."""


def draw_distances(rng: np.random.Generator, count: int) -> np.ndarray:
    points = rng.random((count, 2)) * 1000
    return np.linalg.norm(points[:, None] - points, axis=2).round()


def _iterate_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield "Tour, 30 cities", TOUR, {"D": draw_distances(rng, 30)}
    flow = np.triu(rng.integers(10, size=(20, 20)), 1)
    yield "Quadratic assignment, 20 sites", ASSIGNMENT, {"F": flow + flow.T, "D": draw_distances(rng, 20)}
    weights = rng.integers(1, 1000, (5, 100))
    profit, capacity = weights.sum(axis=0) // 5 + rng.integers(500, size=100), weights.sum(axis=1) // 2
    yield "Knapsack, 100 items, 5 rows", KNAPSACK, {"profit": profit, "W": weights, "capacity": capacity}
    load, cost = rng.integers(5, 25, (40, 5)), rng.integers(10, 50, (40, 5))
    yield "40 jobs on 5 agents", LOADING, {"cost": cost, "load": load, "capacity": load.sum(axis=0) // 6}
    yield "60 queens", QUEENS, {"n": 60}
    edges = rng.integers(300, size=(2200, 2))
    yield "Colouring, 300 nodes, 5 colours", COLOURING, {"E": edges[np.ptp(edges % 5, axis=1) > 0], "n": 300, "k": 5}


def _make_solver(case: Case, backend: object, seed: int) -> Callable[[float], Trial]:
    def solve(time_limit: float) -> Trial:
        model = qdsl.parse(case[1], params=case[2])
        start = time.perf_counter()
        result = model.solve(backend, seed=seed, time_limit=time_limit, threads=1)
        return time.perf_counter() - start, result.objective if result.status in ("optimal", "feasible") else math.inf

    solve(0.01)  # loads the libraries and kernels
    return solve


def _compare_with_peers(case: Case, seed: int, timeout: float) -> list[object]:
    peers = {"neal": "neal", "tabu": "tabu", "OpenJij": openjij.SASampler()}
    limits = [timeout / 16, timeout / 4, timeout]
    trials = {name: list(map(_make_solver(case, backend, seed), limits)) for name, backend in peers.items()}
    target, peer_seconds = min(
        (objective, seconds) for peer_trials in trials.values() for seconds, objective in peer_trials
    )
    if target == math.inf:
        peer_seconds = timeout

    solve, limit = _make_solver(case, "anneal", seed), 0.002
    while limit < timeout and not _reaches_target(trial := solve(limit), target):
        limit *= 1.5
    best_objectives = [min(objective for _, objective in peer_trials) for peer_trials in trials.values()] + [
        solve(timeout / 4)[1]
    ]
    speed_up = (
        f"{'over ' * (target == math.inf)}{peer_seconds / trial[0]:,.0f}" if _reaches_target(trial, target) else "lost"
    )
    return [
        case[0],
        *("none" if best == math.inf else int(best) for best in best_objectives),
        peer_seconds,
        trial[0],
        speed_up,
    ]


def _reaches_target(trial: Trial, target: float) -> bool:
    return trial[1] <= target and trial[1] < math.inf


def run(seed: int, quick: bool) -> list[Table]:
    timeout = 0.25 if quick else 3.0
    cases = list(_iterate_cases(np.random.default_rng(seed)))[: 3 if quick else None]
    method = (
        f"One thread each; lower objectives are better. Each peer samples the penalty BQM through `solve`, which tunes "
        f"its weights, with time limits of {timeout / 16:.2g}, {timeout / 4:.2g} and {timeout:g} s; its column has its "
        f"best feasible objective, and qdsl's has that of `anneal` in {timeout / 4:.2g} s. The peers' time is that of "
        "the shortest of their runs to reach the best of their objectives. `anneal` then gets limits from 2 ms up, "
        "each 1.5 times the last, until it does as well. Times include lowering, with kernels cached."
    )
    columns = ["Model", "neal", "tabu", "OpenJij", "qdsl", "Peers' time (s)", "qdsl's time (s)", "Times faster"]
    return [
        Table(
            "Permutations and constraints",
            method,
            columns,
            [_compare_with_peers(case, seed, timeout) for case in cases],
        )
    ]

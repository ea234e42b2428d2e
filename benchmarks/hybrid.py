"""`auto` and `anneal` beside CP-SAT and HiGHS alone, on fresh instances of linear and quadratic families."""

import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import qdsl
from benchmarks.harness import Table, run_process

_PEER_SECONDS, _SHORT_SECONDS, _QUICK_FACTOR = 10.0, 0.5, 0.2

FAMILIES = {
    "quadratic assignment": """
        param flow = floor(10 * random(14, 14))
        param distance = floor(10 * random(14, 14))
        permutation p[14]
        minimize flow[i, j] * distance[p[i], p[j]] for i in range(14) for j in range(14) if i != j""",
    "max-cut": """
        param edge = random(200, 200) < 0.05
        binary x[200]
        maximize x[i] + x[j] - 2 * x[i] * x[j] for i in range(200) for j in range(i) if edge[i, j]""",
    "colouring": """
        param edge = random(80, 80) < 0.4
        choice colour[80] in range(16)
        constraint colour[i] != colour[j] for i in range(80) for j in range(i) if edge[i, j]
        minimize max(colour) + 1""",
    "set cover": """
        param cost = 1 + floor(100 * random(3000))
        param covers = random(300, 3000) < 0.03
        binary x[3000]
        minimize cost @ x
        constraint covers @ x >= 1""",
    "assignment, independent costs": """
        param size = 5 + floor(21 * random(10, 200))
        param cost = 10 + floor(41 * random(10, 200))
        choice agent[200] in range(10)
        minimize cost[agent[j], j] for j in range(200)
        constraint size[a] @ (agent == a) <= floor(0.08 * sum(size[a])) for a in range(10)""",
    "assignment, correlated costs": """
        param size = 1 + floor(100 * random(10, 100))
        param cost = 101 - size + floor(21 * random(10, 100))
        choice agent[100] in range(10)
        minimize cost[agent[j], j] for j in range(100)
        constraint size[a] @ (agent == a) <= floor(0.08 * sum(size[a])) for a in range(10)""",
    "multidimensional knapsack": """
        param size = 1 + floor(1000 * random(10, 250))
        param value = floor(mean(size, axis=0) + 500 * random(250))
        binary x[250]
        maximize value @ x
        constraint size @ x <= floor(0.25 * sum(size, axis=1))""",
    "bin packing": """
        param size = 20 + floor(81 * random(120))
        choice bin[120] in range(62)
        constraint size @ (bin == b) <= 150 for b in range(62)
        minimize any(bin == b) for b in range(62)""",
    "facility location": """
        param demand = 5 + floor(31 * random(80))
        param cost = floor(200 * random(80, 30))
        param opening = 300 + floor(400 * random(30))
        binary used[30]
        real flow[80, 30] in [0, 1]
        minimize opening @ used + sum(cost * flow)
        constraint sum(flow, axis=1) == 1
        constraint demand @ flow <= 200 * used""",
}
SCHEDULES = {
    "roster, 24 x 28": """
        param dislike = floor(9 * random(24, 28, 3))
        param need = 4 + floor(3 * random(28, 3))
        binary x[24, 28, 3]
        minimize sum(dislike * x)
        penalty 6 * (sum(x[n, d]) > sum(x[n, d - 1]) + sum(x[n, d + 1])) for n in range(24) for d in 1..26
        constraint sum(x, axis=2) <= 1
        constraint sum(x, axis=0) >= need
        constraint x[n, d, 2] + x[n, d + 1, 0] + x[n, d + 1, 1] <= 1 for n in range(24) for d in range(27)
        constraint sum(x[n, d:d + 6]) <= 5 for n in range(24) for d in range(23)
        constraint 16 <= sum(x[n]) <= 19 for n in range(24)""",
    "timetable, 120 exams": """
        param clash = random(120, 120) < 0.12
        param seats = 10 + floor(90 * random(120))
        param dislike = floor(20 * random(120, 12))
        choice slot[120] in range(12)
        minimize dislike[e, slot[e]] for e in range(120)
        constraint slot[i] != slot[j] for i in range(120) for j in range(i) if clash[i, j]
        constraint seats @ (slot == t) <= ceil(1.05 * sum(seats) / 12) for t in range(12)""",
}


def run(seed: int, quick: bool) -> Iterator[Table]:
    peer_seconds = _PEER_SECONDS * (_QUICK_FACTOR if quick else 1)
    method = (
        f"Objectives. CP-SAT has 8 workers and {peer_seconds:g} s on the exported MPS file, which for the quadratic "
        "families is a linearisation and not its best formulation. `*` marks a proved optimum. Kernels are loaded."
    )
    for title, programs, seconds, highs_seconds in (
        ("Short runs", FAMILIES, _SHORT_SECONDS, _SHORT_SECONDS),
        ("Rosters and timetables", SCHEDULES, peer_seconds / 2, peer_seconds),
    ):
        limits = {"auto": seconds, "anneal": seconds, "highs": highs_seconds}
        rows = [
            _compare_solvers(name, qdsl.parse(text, seed=seed), limits, peer_seconds) for name, text in programs.items()
        ]
        columns = ["Family", *(f"`{name}`, {limit:g} s" for name, limit in limits.items()), "CP-SAT"]
        yield Table(title, method, [*columns, "`auto` matches CP-SAT"], rows)


def _compare_solvers(name: str, model: qdsl.Model, limits: dict[str, float], peer_seconds: float) -> list[str]:
    model.solve(seed=model.seed, time_limit=_SHORT_SECONDS)
    results = [model.solve(backend, seed=model.seed, time_limit=seconds) for backend, seconds in limits.items()]
    outcomes = [(result.objective if result.answered else math.nan, result.status == "optimal") for result in results]
    outcomes.append(_run_cp_sat(model, peer_seconds))
    own, peer = ((-1 if model.program.is_maximization else 1) * outcomes[index][0] for index in (0, -1))
    is_matched = own <= np.nan_to_num(peer + 1e-9 * abs(peer), nan=math.inf)
    cells = ["none" if math.isnan(value) else f"{value:,.7g}" + "*" * is_proved for value, is_proved in outcomes]
    return [name, *cells, "yes" if is_matched else "no"]


def _run_cp_sat(model: qdsl.Model, seconds: float) -> tuple[float, bool]:
    """Return CP-SAT's objective, NaN if it has no solution, and whether it is proved optimal."""
    with tempfile.TemporaryDirectory() as directory:
        model.to_mps(path := Path(directory, "model.mps"))
        command = [sys.executable, "-P", str(Path(__file__).with_name("cp_sat.py")), str(path), str(seconds)]
        objective, status = run_process(command).stdout.split()[-2:]
    return float(objective), status == "OPTIMAL"

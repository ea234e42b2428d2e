"""Vehicle routing on fresh random instances, with and without side constraints, beside CP-SAT and PyVRP."""

import json
import math
import sys
from collections.abc import Iterator

import qdsl
from benchmarks.harness import Table, run_process
from benchmarks.routing_cases import PROGRAMS, draw_instance, evaluate_routes

_PYVRP_FAMILIES = ("capacities", "time windows", "mixed fleet")
_MAX_CP_SAT_CUSTOMERS = 200


def _solve(solver: str, family: str, customer_count: int, seed: int, seconds: float) -> float | None:
    """Return the cost of the routes that `solver` finds, or None if it is not run on such an instance."""
    params = draw_instance(family, customer_count, seed)
    if solver == "qdsl":
        routes = qdsl.parse(PROGRAMS[family], params).solve("anneal", time_limit=seconds, seed=seed).values["route"]
    elif family in _PYVRP_FAMILIES if solver == "PyVRP" else customer_count <= _MAX_CP_SAT_CUSTOMERS:
        arguments = map(str, (solver, family, customer_count, seed, seconds))
        routes = json.loads(run_process([sys.executable, "-m", "benchmarks.routing_peer", *arguments]).stdout)
    else:
        return None
    return evaluate_routes(family, params, routes)


def run(seed: int, quick: bool) -> Iterator[Table]:
    scale = 0.2 if quick else 1.0
    runs = [("qdsl", scale), ("qdsl", 5 * scale), ("CP-SAT", 10 * scale), ("PyVRP", 5 * scale)]
    cases = [(family, 24 if quick else 60) for family in PROGRAMS]
    cases += [] if quick else [("capacities", 1000), ("time windows", 1000)]
    qdsl.parse(PROGRAMS["capacities"], draw_instance("capacities", 20, seed)).solve("anneal", reads=1, sweeps=1)
    rows = []
    for family, customer_count in cases:
        costs = [_solve(solver, family, customer_count, seed, seconds) for solver, seconds in runs]
        best = min(cost for cost in costs if cost is not None)
        gaps = ["" if c is None else "none found" if c == math.inf else f"{c / best - 1:.2%}" for c in costs]
        rows.append([family, customer_count, best, *gaps])
    yield Table(
        "Vehicle routing",
        "The gap to the best cost in each row, with all routes evaluated by the same independent code. qdsl's time "
        "includes lowering, and its kernels are cached; the peers' times exclude building their models. CP-SAT has 8 "
        "workers and PyVRP one thread. A cell is empty where a peer was not run.",
        ["family", "customers", "best cost", *(f"{solver}, {seconds:g} s" for solver, seconds in runs)],
        rows,
    )

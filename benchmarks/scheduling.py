"""Scheduling beside CP-SAT on generated instances, and a job shop of 2,000 tasks."""

import itertools
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import qdsl
from benchmarks.harness import QDSL, Table, run_process
from benchmarks.scheduling_cases import (
    JOB_SHOP,
    PAIRWISE_JOB_SHOP,
    Case,
    Params,
    draw_job_shop,
    draw_setups,
    iterate_cases,
)

_TIME_LIMITS, _PEER_SECONDS = (1, 5), 10
_QUICK_CASE_COUNT, _QUICK_TIME_FRACTION = 4, 0.3


def run_peer(params: Params, seconds: float, seed: int) -> float:
    command = [sys.executable, "-P", str(Path(__file__).with_name("scheduling_peer.py"))]
    request = json.dumps([params, seconds, seed], default=np.ndarray.tolist)
    return float(subprocess.run(command, input=request, stdout=subprocess.PIPE, text=True, check=True).stdout)


def solve_case(case: Case, seconds: float, seed: int) -> float:
    result = qdsl.parse(case[1], params=case[2]).solve("anneal", seed=seed, time_limit=seconds)
    return result.objective if result.answered else math.inf


def _compare_with_peer(case: Case, seed: int, time_fraction: float) -> list[object]:
    solve_case(case, 0.1, seed)  # loads the kernels
    objectives = [solve_case(case, time_fraction * seconds, seed) for seconds in _TIME_LIMITS]
    peer = run_peer(case[2], time_fraction * _PEER_SECONDS, seed)
    outcome = "win" if objectives[-1] < peer else "tie" if objectives[-1] == peer else "loss"
    return [case[0], *(f"{value:,.0f}" for value in (*objectives, peer)), outcome]


def _measure_large_shop(name: str, text: str, params: Params, seed: int) -> list[object]:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "shop.qst")
        for key, value in params.items():
            text = text.replace(f"param {key}", f"param {key} = {value.tolist()}")
        path.write_text(text)
        process = run_process([QDSL, "run", str(path), "--json", "--time-limit", "3", "--seed", str(seed)])
    result = json.loads(process.stdout)
    return [name, result["status"], result["objective"], process.seconds, process.megabytes]


def run(seed: int, quick: bool) -> list[Table]:
    rng, fraction = np.random.default_rng(seed), _QUICK_TIME_FRACTION if quick else 1
    cases = itertools.islice(iterate_cases(rng), _QUICK_CASE_COUNT if quick else None)
    comparison = Table(
        "Scheduling",
        "The objective that `anneal` and CP-SAT (8 workers) reach within each time limit; lower is better. "
        "The last column compares the longer `anneal` run with CP-SAT.",
        [
            "Instance",
            *(f"anneal, {fraction * seconds:g} s" for seconds in _TIME_LIMITS),
            f"CP-SAT, {fraction * _PEER_SECONDS:g} s",
            "Outcome",
        ],
        [_compare_with_peer(case, seed, fraction) for case in cases],
    )
    shop = draw_job_shop(rng, 100, 20)
    spellings = [("`no_overlap`", JOB_SHOP, shop), ("pairwise", PAIRWISE_JOB_SHOP, shop | draw_setups(rng, 2000, 0))]
    scale = Table(
        "A 100 x 20 job shop",
        "`qdsl run --time-limit 3`, from the start of the process to its exit.",
        ["Spelling", "Status", "Makespan", "Seconds", "Peak MB"],
        [_measure_large_shop(*spelling, seed) for spelling in spellings],
    )
    return [comparison, scale]

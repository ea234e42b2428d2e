"""From source text to a BQM, beside the same BQM built by hand and by PyQUBO.

Each build runs in a process of its own, as `python -m benchmarks.compiling CASE BUILDER SIZE SEED`.
"""

import json
import resource
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.compiling_cases import CASES, Case
from benchmarks.harness import QDSL, Table, require_pyqubo, run_process

_MIN_TOTAL_SECONDS = 1.0
_MAX_REPEATS = 5


@dataclass(frozen=True)
class Build:
    seconds: float
    megabytes: float
    pairs: int


def _measure_build(case: Case, builder: str, size: int, seed: int) -> Build:
    """Return the fastest of several builds of `case`, after a tiny one that loads the libraries."""
    build = getattr(case, f"build_with_{builder}")
    build(case.make_data(4, np.random.default_rng(seed)))
    data = case.make_data(size, np.random.default_rng(seed))
    times: list[float] = []
    while sum(times) < _MIN_TOTAL_SECONDS and len(times) < _MAX_REPEATS:
        start = time.perf_counter()
        pairs = build(data).num_interactions
        times.append(time.perf_counter() - start)
        if len(times) == 1:
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Build(min(times), megabytes, pairs)


def _measure_in_subprocess(name: str, builder: str, size: int, seed: int) -> Build:
    python = require_pyqubo() if builder == "pyqubo" else sys.executable
    process = run_process([python, "-m", "benchmarks.compiling", name, builder, str(size), str(seed)])
    return Build(**json.loads(process.stdout))


def _time_command(case: Case, size: int, seed: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        directory, options = Path(name), []
        for param, value in case.make_data(size, np.random.default_rng(seed)).items():
            if np.ndim(value) == 2:
                np.save(directory / f"{param}.npy", value)
                options += ["-p", f"{param}=matrix({json.dumps(str(directory / f'{param}.npy'))})"]
            else:
                options += ["-p", f"{param}={np.asarray(value).tolist()}"]
        (directory / "model.qst").write_text(case.source)
        return run_process(
            [QDSL, "compile", str(directory / "model.qst"), "-o", str(directory / "out.bqm"), *options]
        ).seconds


def run(seed: int, quick: bool) -> list[Table]:
    times: list[list[Any]] = []
    memory: list[list[Any]] = []
    scaling: list[list[Any]] = []
    for name, case in CASES.items():
        size = case.size // 5 if quick else case.size
        qdsl_build, numpy, pairwise, pyqubo = (
            _measure_in_subprocess(name, builder, size, seed) for builder in ("qdsl", "numpy", "dimod", "pyqubo")
        )
        builds = (qdsl_build, numpy, pairwise, pyqubo)
        ratios = [peer.seconds / qdsl_build.seconds for peer in builds[1:]]
        times.append([name, qdsl_build.pairs, *(b.seconds for b in builds), *ratios, _time_command(case, size, seed)])
        memory.append([name, *(build.megabytes for build in builds)])
        larger = round(size * 10 ** (1 / case.growth))
        large, large_numpy = (_measure_in_subprocess(name, builder, larger, seed) for builder in ("qdsl", "numpy"))
        growth = [
            large.pairs / qdsl_build.pairs,
            large.seconds / qdsl_build.seconds,
            large_numpy.seconds / numpy.seconds,
        ]
        scaling.append([name, large.pairs, large.seconds, *growth])
    builders = ["qdsl", "NumPy", "dimod", "PyQUBO"]
    return [
        Table(
            "Source text to BQM: seconds",
            "qdsl parses, binds, lowers, proves its weights and labels its bits. NumPy hands sorted arrays or a "
            "matrix to dimod, with numbers for labels. dimod takes a Python call for each pair, or for each row of "
            "the knapsack. PyQUBO builds an expression and compiles it; for least squares it is given A'A, as dimod "
            "is. The peers are given their weights. Imports are left out, except from the last column: the whole "
            "command, writing a .bqm file.",
            ["Model", "Pairs", *builders, *(f"{peer} / qdsl" for peer in builders[1:]), "`qdsl compile`"],
            times,
        ),
        Table("Source text to BQM: megabytes", "The peak of the whole process.", ["Model", *builders], memory),
        Table(
            "Source text to BQM: ten times the output",
            "qdsl on a model with about ten times the pairs of the one above.",
            ["Model", "Pairs", "Seconds", "Times the pairs", "Times the seconds", "The same for NumPy"],
            scaling,
        ),
    ]


if __name__ == "__main__":
    print(json.dumps(vars(_measure_build(CASES[sys.argv[1]], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))))

"""Models ten times the usual size, through the command line with default settings."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import QDSL, Table, run_process

QUEENS = """param n
permutation p[n]
constraint abs(p[i] - p[j]) != j - i for i in range(n) for j in i+1..n-1
"""
TOUR = """param n
let x = random(n)
let y = random(n)
let D = sqrt((outer(x, ones(n)) - x)^2 + (outer(y, ones(n)) - y)^2)
permutation p[n]
minimize D[p[t], p[(t + 1) % n]] for t in range(n)
"""
CUT = """param n
let far = floor(n * random(n))
spin s[n]
maximize (2 - s[i] * s[(i + 1) % n] - s[i] * s[far[i]]) / 2 for i in range(n)
"""
PACKING = """param n
let far = floor(n * random(n))
let value = floor(1 + 9 * random(n))
binary x[n]
maximize value @ x
constraint x[i] + x[(i + 1) % n] + x[far[i]] <= 1 for i in range(n)
"""
MODELS = [
    ("{:,} queens", QUEENS, 1_000),
    ("Tour of {:,} cities in the unit square", TOUR, 1_000),
    ("Sparse cut, {:,} spins", CUT, 1_000_000),
    ("Sparse packing, {:,} bits and as many constraints", PACKING, 1_000_000),
]


def run(seed: int, quick: bool) -> list[Table]:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.qst")
        command = [QDSL, "run", str(path), "--json", "--seed", str(seed)]
        for title, text, size in MODELS:
            path.write_text(text, encoding="utf-8")
            run_process([*command, "-p", "n=100", "--sweeps", "1", "--reads", "1"])  # caches the kernels
            size = min(size // 10, 2_000) if quick else size
            process = run_process([*command, "-p", f"n={size}"])
            result = json.loads(process.stdout)
            rows.append([title.format(size), result["status"], result["objective"], process.seconds, process.megabytes])
    method = "`qdsl run --json` with no other flags but the seed, in a fresh process: its wall time and peak memory."
    return [Table("Large models", method, ["Model", "Status", "Objective", "Seconds", "MB"], rows)]

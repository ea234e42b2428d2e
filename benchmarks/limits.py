"""How closely `--time-limit` and Ctrl-C are honoured, on models that are awkward for each stage."""

import json
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.harness import QDSL, Table, run_process

_TIME_LIMIT = 2
_INTERRUPT_SECONDS = 1.5

SMALL_COMPONENTS = """integer x[{n}, 3] in 0..5
maximize random({n}, 3) * x
constraint sum(x, axis=1) <= 7
"""
KNAPSACKS = """let weight = floor(10 + 90 * random({n}, 30))
binary x[{n}, 30]
maximize floor(100 * random({n}, 30)) * x
constraint sum(weight * x, axis=1) <= 400
"""
SPIN_GLASSES = """let J = random({n}, 40, 40) - 0.5
spin s[{n}, 40]
minimize J[k, i, j] * s[k, i] * s[k, j] for k in range({n}) for i in range(40) for j in range(i)
"""
FACILITIES = """let demand = floor(5 + 30 * random({n}))
binary is_open[16]
real fraction[{n}, 16] in [0, 1]
minimize (100 + 200 * random(16)) @ is_open + sum(100 * random({n}, 16) * fraction)
constraint sum(fraction, axis=1) == 1
constraint demand @ fraction <= sum(demand) / 4 * is_open
"""


def write_statements(count: int) -> str:
    constraints = [f"constraint x[{k}] + x[{(7 * k + 1) % count}] + x[{(k + 3) % count}] <= 1" for k in range(count)]
    return "\n".join([f"binary x[{count}]", f"maximize floor(9 * random({count})) @ x", *constraints])


def run(seed: int, quick: bool) -> list[Table]:
    cases = [
        ("10,000 small components", SMALL_COMPONENTS.format(n=10_000), "auto"),
        ("100,000 small components", SMALL_COMPONENTS.format(n=100_000), "auto"),
        ("2,000 knapsacks", KNAPSACKS.format(n=2000), "auto"),
        ("2,000 knapsacks", KNAPSACKS.format(n=2000), "neal"),
        ("1,000 spin glasses", SPIN_GLASSES.format(n=1000), "auto"),
        ("100 spin glasses", SPIN_GLASSES.format(n=100), "pegasus"),
        ("16 binaries with 800 reals", FACILITIES.format(n=50), "auto"),
        ("5,000 separate statements", write_statements(5000), "auto"),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "model.qst")
        for title, text, backend in cases[:3] if quick else cases:
            path.write_text(text, encoding="utf-8")
            command = [QDSL, "run", str(path), "--json", "--seed", str(seed), "--backend", backend, "--time-limit"]
            run_process([*command, "1"])  # caches the kernels
            process = run_process([*command, str(_TIME_LIMIT)])
            status = json.loads(process.stdout)["status"]
            rows.append([title, backend, status, process.seconds, _measure_interrupt([*command, "60"])])
    method = (
        f"Wall time of `qdsl run --json --time-limit {_TIME_LIMIT}` in a fresh process, and the time from a Ctrl-C "
        f"after {_INTERRUPT_SECONDS} s of a longer run until the process has exited."
    )
    return [Table("Time limits", method, ["Model", "Backend", "Status", "Seconds", "Seconds after Ctrl-C"], rows)]


def _measure_interrupt(command: list[str]) -> float | str:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            process.communicate(timeout=_INTERRUPT_SECONDS)
        except subprocess.TimeoutExpired:
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            output = process.communicate()[0]
            return time.perf_counter() - start if output else "no solution"
    return "already finished"

"""What the benchmarks share: timers, subprocesses and Markdown tables."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
QDSL = str(Path(sys.executable).with_name("qdsl"))
PYQUBO_PYTHON = str(Path(sys.prefix, "pyqubo", "bin", "python"))
"""PyQUBO has no build for this Python, so `./dev bench` installs it apart. Modules that it runs must suit 3.11."""


@dataclass(frozen=True)
class Table:
    title: str
    method: str
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    def __str__(self) -> str:
        lines = [
            self.columns,
            ["---"] * len(self.columns),
            *([_format_cell(cell) for cell in row] for row in self.rows),
        ]
        return f"### {self.title}\n\n{self.method}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def require_pyqubo() -> str:
    """Return the interpreter that has PyQUBO."""
    if not Path(PYQUBO_PYTHON).exists():
        raise SystemExit("this benchmark runs PyQUBO, which needs Python 3.11, 3.12 or 3.13: install one and rerun")
    return PYQUBO_PYTHON


def measure_best_seconds(function: Callable[[], object], repeats: int = 3) -> float:
    """Return the shortest wall time of `repeats` calls of `function`."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


@dataclass(frozen=True)
class ProcessResult:
    seconds: float
    megabytes: float
    stdout: str


def run_process(command: Sequence[str]) -> ProcessResult:
    """Return the wall time, peak memory and output of `command`. Exit status 1 (no feasible solution) is allowed."""
    with tempfile.NamedTemporaryFile("r") as report:
        launcher = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launch.py")), report.name]
        completed = subprocess.run([*launcher, *command], capture_output=True, text=True, check=True)
        seconds, kilobytes, status = map(float, report.read().split())
    if status not in (0, 1) or "Traceback" in completed.stderr:
        raise RuntimeError(f"{command} failed:\n{completed.stderr}")
    return ProcessResult(seconds, kilobytes / 1024, completed.stdout)

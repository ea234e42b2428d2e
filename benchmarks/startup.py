"""Whole commands on small models, where starting Python and importing are most of the time."""

import compileall
import re
import sys
from pathlib import Path

import qdsl
from benchmarks.harness import EXAMPLES, QDSL, ProcessResult, Table, require_pyqubo, run_process

_PEER_SCRIPT = """
import sys
import neal
from pyqubo import Array

n = 8
q = Array.create("q", (n, n), "BINARY")
cells = [(i, j) for i in range(n) for j in range(n)]
energy = sum((sum(q[i, :]) - 1) ** 2 + (sum(q[:, i]) - 1) ** 2 for i in range(n)) - 2 * n
for d in range(2 * n - 1):
    for line in ([c for c in cells if c[0] + c[1] == d], [c for c in cells if c[0] - c[1] == d - n + 1]):
        count = sum(q[cell] for cell in line)
        energy += 0.5 * count * (count - 1)
model = energy.compile()
samples = neal.SimulatedAnnealingSampler().sample(model.to_bqm(), num_reads=10, seed=int(sys.argv[1]))
print(min(sample.energy for sample in model.decode_sampleset(samples)))
"""


def run(seed: int, quick: bool) -> list[Table]:
    compileall.compile_dir(Path(qdsl.__file__).parent, quiet=1)  # as installing a wheel does, and did for the peers
    rounds = 2 if quick else 9
    return [_benchmark_check(rounds), _benchmark_run(seed, rounds)]


def _time_commands(commands: dict[str, list[str]], rounds: int) -> dict[str, ProcessResult]:
    """Return each command's fastest run, after one to fill the caches. Runs interleave, so load affects all alike."""
    runs = [{name: run_process(command) for name, command in commands.items()} for _ in range(rounds + 1)][1:]
    return {
        name: min((round_results[name] for round_results in runs), key=lambda process: process.seconds)
        for name in commands
    }


def _benchmark_check(rounds: int) -> Table:
    baseline = '`python -c "import numpy, lark"`'
    commands = {baseline: [sys.executable, "-c", "import numpy, lark"]}
    for name in ("queens", "mle_normal", "logistic", "shifts", "qaca"):
        commands[f"`qdsl check {name}.qst`"] = [QDSL, "check", str(EXAMPLES / f"{name}.qst")]
    times = _time_commands(commands, rounds)
    return Table(
        "Checking a model",
        f"Wall time of a fresh process, the best of {rounds}, with bytecode and the grammar cached.",
        ["Command", "Seconds", "Times the first"],
        [[name, process.seconds, process.seconds / times[baseline].seconds] for name, process in times.items()],
    )


def _benchmark_run(seed: int, rounds: int) -> Table:
    peer, queens = "PyQUBO and neal script", [QDSL, "run", str(EXAMPLES / "queens.qst"), "--seed", str(seed)]
    library = f"import qdsl; print(qdsl.load({queens[2]!r}).solve(seed={seed}).objective)"
    commands = {
        peer: [require_pyqubo(), "-c", _PEER_SCRIPT, str(seed)],
        "`qdsl run queens.qst`": queens,
        "`qdsl run queens.qst --json`": [*queens, "--json"],
        "`qdsl.load(...).solve()` script": [sys.executable, "-c", library],
    }
    times = _time_commands(commands, rounds)
    return Table(
        "Eight queens, from start to answer",
        f"Wall time of a fresh process, the best of {rounds}, with kernels cached. The peer builds the same energy "
        "and takes 10 reads; qdsl sets its own effort. A solution has energy -16.",
        ["Command", "Seconds", "Times the first", "Energy"],
        [
            [name, process.seconds, process.seconds / times[peer].seconds, _parse_energy(process.stdout)]
            for name, process in times.items()
        ],
    )


def _parse_energy(output: str) -> float:
    """Return the first number after the word "objective" in `output`, or `output` itself."""
    match = re.search(r"objective\W+?(-?[\d.]+)", output)
    return float(match[1] if match else output)

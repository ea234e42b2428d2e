"""Behaviour that needs a real process: signals, pipes, encodings and imports."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

QDSL = [sys.executable, "-m", "qdsl"]
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")


def test_ascii_output_escapes_other_characters():
    model = 'binary θ[1, 2]  maximize θ  choice c in ["日", "b"]  penalty 2 * (c == "b")'
    Path("m.qst").write_text(model, encoding="utf-8")
    result = subprocess.run(
        [*QDSL, "run", "m.qst"], capture_output=True, env=os.environ | {"PYTHONIOENCODING": "ascii"}
    )
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"\u65e5" in result.stdout
    assert b"\n  1 1" in result.stdout


@posix
def test_a_broken_pipe_is_ignored_and_the_file_is_saved():
    Path("m.qst").write_text("binary x  maximize x")
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*QDSL, "run", "m.qst", "-o", "out.json"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (0, b"")
    assert json.loads(Path("out.json").read_text())["values"] == {"x": 1}


@posix
def test_a_terminal_shows_progress_and_ctrl_c_returns_the_incumbent():
    Path("m.qst").write_text("spin s[200]  minimize s @ (random(200, 200) - 0.5) @ s")
    controller, terminal = os.openpty()
    command = [*QDSL, "run", "m.qst", "--json", "--backend", "neal", "--time-limit", "600"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        try:
            output = b""
            while b" s] " not in output or b"reading" in output.rpartition(b" s] ")[2]:
                output += os.read(controller, 1000)
            process.send_signal(signal.SIGINT)
            result = json.loads(process.communicate(timeout=120)[0])
        finally:
            process.kill()
            os.close(controller)
    assert (process.returncode, result["status"], len(result["values"]["s"])) == (0, "feasible", 200)
    assert "interrupted" in result["notes"][-1]


@posix
def test_a_second_ctrl_c_ends_the_process():
    script = """if True:
        import signal
        from qdsl.cli.progress import catch_interrupt
        with catch_interrupt(len) as interrupted:
            signal.raise_signal(signal.SIGINT)
            print(interrupted(), flush=True)
            signal.raise_signal(signal.SIGINT)
    """
    result = subprocess.run([sys.executable, "-c", script], capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGINT, b"True\n", b"")


@pytest.mark.parametrize(
    ("arguments", "forbidden_modules"),
    [
        ("check queens", "dimod dwave matplotlib numba pandas rich scipy sympy"),
        ("run knapsack", "dwave matplotlib numba pandas sympy"),
        ("--help", "dimod numba numpy rich"),
    ],
)
def test_small_jobs_load_no_heavy_library(arguments, forbidden_modules):
    script = "import sys, qdsl.cli.app as app; assert not app.execute_command(sys.argv[1:]); print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments.split()], capture_output=True, text=True, check=True
    )
    assert not set(result.stdout.splitlines()[-1].split()) & set(forbidden_modules.split())

"""Runs small programs through the command line, each with its expected result in an `# expect:` line."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from qdsl.cli.app import execute_command

CASES = Path(__file__).parent / "cases"
SOLVED_STATUSES = ["optimal", "feasible", "converged"]
RUNS = [(case, "auto") for case in sorted(CASES.glob("*/*.qst"))]
RUNS += [
    (case, backend)
    for case, _ in RUNS
    for backend in ("anneal", "neal")
    # Single-bit flips cannot swap two of 800 bits under a cardinality constraint.
    if case.parent.name in ("core", "discrete") and (case.stem, backend) != ("few_of_many", "neal")
]


def read_header(case, key):
    line = re.search(rf"^# {key}: (.*)$", case.read_text(encoding="utf-8"), re.MULTILINE)
    return line[1] if line else ""


def assert_matches(actual, expected, tolerances):
    if isinstance(expected, dict):
        for key, part in expected.items():
            assert_matches(actual[key], part, tolerances)
    elif np.asarray(expected).dtype.kind == "U":
        assert actual == expected
    else:
        np.testing.assert_allclose(actual, expected, **tolerances)


@pytest.mark.parametrize(("case", "backend"), RUNS, ids=[f"{case.stem}-{backend}" for case, backend in RUNS])
def test_case(case, backend, capsys):
    expect = json.loads(read_header(case, "expect"))
    arguments = [
        "run",
        str(case),
        "--json",
        "--seed",
        "1",
        "--backend",
        backend,
        *shlex.split(read_header(case, "args")),
    ]
    status, captured = execute_command(arguments), capsys.readouterr()
    if error := expect.get("error"):
        assert status == 2
        assert any(f"{case.name}:{line}:" in captured.err for line in error["line"])
        messages = [line.partition("error:")[2] + line.partition("help:")[2] for line in captured.err.splitlines()]
        assert error.get("mentions", "") in "\n".join(messages)
        return
    result = json.loads(captured.out)
    assert result["status"] in expect.get("status", SOLVED_STATUSES)
    assert status == (result["status"] not in SOLVED_STATUSES)
    tolerances = {"rtol": expect.get("rtol", 1e-9), "atol": expect.get("atol", 1e-12)}
    assert_matches(result, {key: expect[key] for key in expect.keys() & {"objective", "values", "outputs"}}, tolerances)

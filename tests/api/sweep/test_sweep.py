"""A sweep's rows, and resuming it."""

import json
import os
import subprocess
from pathlib import Path

import dimod
import numpy as np
import pandas as pd
import pytest
from support.sweep_runs import BIN_DIRECTORY, COSTS, MODEL, build_sweep_arguments, read_rows, wait_for_rows

import qdsl
from qdsl.cli.app import execute_command
from qdsl.cli.axes import parse_axis


def test_a_row_for_each_run(working_directory):
    assert execute_command(build_sweep_arguments("runs.csv")) == 0
    actual_rows = read_rows("runs.csv")
    assert sorted((row["n"], row["seed"]) for row in actual_rows) == [(n, seed) for n in "1234" for seed in "12"]
    for row in actual_rows:
        assert float(row["objective"]) == pytest.approx(sum(sorted(COSTS)[: int(row["n"])]), abs=0.05)
        assert (row["status"], row["term.cost"], row["output.label"]) == ("optimal", row["objective"], "'=1+1")
    assert len({row["objective"] for row in actual_rows}) == 8
    assert sorted(os.listdir()) == ["costs.csv", "m.qst", "runs.csv"]


def test_a_row_is_what_run_gives_with_its_seed(working_directory, capsys):
    execute_command(build_sweep_arguments("runs.csv", "--seed", "7", over="n=2"))
    for row in read_rows("runs.csv"):
        capsys.readouterr()
        execute_command(["run", "m.qst", "-p", "n=2", "--seed", row["seed"], "--json"])
        assert json.loads(capsys.readouterr().out)["objective"] == float(row["objective"])
    assert {row["seed"] for row in read_rows("runs.csv")} == {"7", "8"}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("4", [4]),
        ("4..6,9, 11..12", [4, 5, 6, 9, 11, 12]),
        ("[4, 8]", [4, 8]),
        ("-1,0.5,1e-3", [-1, 0.5, 0.001]),
        ("range(0, 9, 4),1", [0, 4, 8, 1]),
        ("2^k for k in 1..3", [2, 4, 8]),
        ("(1..2) / 4", [0.25, 0.5]),
        ("inf,pi/2", [np.inf, np.pi / 2]),
        ("[1, 2],[3]", [[1, 2], [3]]),
        ("Mon am, a.csv", ["Mon am", "a.csv"]),
        ('"a,b","c"', ["a,b", "c"]),
        ('table("a.csv")', [qdsl.Formula('table("a.csv")', Path())]),
    ],
)
def test_over_syntax(text, values):
    assert parse_axis("x", text, qdsl.Limits()) == values


def test_a_sweep_over_data_files(working_directory):
    Path("other.csv").write_text("cost\n40\n20")
    for tables in ('table("other.csv")', 'table("costs.csv"),table("other.csv")'):
        assert execute_command(build_sweep_arguments("runs.csv", "-p", "n=1", over=f"t={tables}", seeds=1)) == 0
    actual_rows = sorted((row["t"], round(float(row["objective"]))) for row in read_rows("runs.csv"))
    assert actual_rows == [('table("costs.csv")', 1), ('table("other.csv")', 20)]


def test_equal_values_are_one_run_however_they_are_written(tmp_path):
    model, path = qdsl.parse("param a = 0 binary x minimize x if a > 0 else -x"), tmp_path / "runs.csv"
    model.sweep({"a": [1, np.inf]}, [1], path)
    summary = model.sweep({"a": np.array([1, 0.5, np.inf, -np.inf])}, np.arange(1, 2), path, backend="auto", reads=None)
    assert (summary.runs, summary.resumed) == (4, 2)
    assert sorted(row["a"] for row in read_rows(path)) == ["-inf", "0.5", "1", "inf"]


def test_frames_with_equal_repr_have_distinct_keys(tmp_path):
    frames = [pd.DataFrame({"a": [0] * 99 + [middle] + [0] * 99}) for middle in (1, 2)]
    model = qdsl.parse("param t binary x maximize x * sum(t.a)", {"t": frames[0]})
    model.sweep({"t": frames}, [1], tmp_path / "runs.csv")
    assert sorted(row["objective"] for row in read_rows(tmp_path / "runs.csv")) == ["1.0", "2.0"]


@pytest.mark.parametrize(
    ("over", "seeds", "settings", "message"),
    [
        ({"n": 3}, [1], {}, "list or a range"),
        ({"backend": "neal"}, [1], {}, "list or a range"),
        ({"n": []}, [1], {}, "no values"),
        ({"seed": [1]}, [1], {}, "--seeds"),
        ({"backend": [dimod.RandomSampler(), dimod.RandomSampler()]}, [1], {}, "distinguish"),
        ({}, 3, {}, "list or a range"),
        ({}, [-1], {}, "integer"),
        ({}, range(10**12), {}, "1,000,000"),
        ({}, [1], {"seed": 1}, "--seeds"),
    ],
)
def test_an_invalid_call_creates_no_file(working_directory, over, seeds, settings, message):
    with pytest.raises(qdsl.UsageError, match=message):
        qdsl.load("m.qst", {"n": 1}).sweep(over, seeds, "runs.csv", **settings)
    assert not Path("runs.csv").exists()


def test_an_interrupted_run_has_no_row(working_directory):
    model, messages = qdsl.load("m.qst", {"n": 1}), []
    model.sweep({"n": [1, 2, 3]}, [1], "runs.csv", progress=messages.append, interrupted=lambda: bool(messages))
    assert [row["n"] for row in read_rows("runs.csv")] == ["1"]
    assert model.sweep({"n": [1, 2, 3]}, [1], "runs.csv").resumed == 1


def test_a_repeated_error_is_reported_once_and_the_file_stays_usable(working_directory, capsys):
    assert execute_command(build_sweep_arguments("runs.csv", "--backend", "nael")) == 2
    assert capsys.readouterr().err.count("no backend") == 1
    assert execute_command(build_sweep_arguments("runs.csv", "--over", "time-limit=9", "--over", "backend=exact")) == 0
    assert len(read_rows("runs.csv")) == 8


def test_a_second_sweep_cannot_write_the_same_file(working_directory, capsys):
    def start_second_sweep(message):
        assert execute_command(build_sweep_arguments("link.csv", over="n=1", seeds=9)) == 2

    Path("link.csv").symlink_to("runs.csv")
    qdsl.load("m.qst", {"n": 1}).sweep({"n": [1]}, [1], "runs.csv", progress=start_second_sweep)
    assert "another sweep" in capsys.readouterr().err
    assert len(read_rows("runs.csv")) == 1


def test_changed_data_stop_a_sweep_and_prevent_resuming(working_directory):
    model = qdsl.load("m.qst", {"n": 1})
    with pytest.raises(qdsl.UsageError, match="during the sweep"):
        model.sweep({"n": [1, 2]}, [1], "runs.csv", progress=lambda _: Path("costs.csv").write_text("cost\n1\n2"))
    with pytest.raises(qdsl.UsageError, match="data file changed"):
        model.sweep({"n": [2]}, [5], "runs.csv")
    assert len(read_rows("runs.csv")) == 1


def test_resumes_after_truncation_at_any_byte(working_directory):
    execute_command(build_sweep_arguments("complete.csv", over="n=1,2", seeds=1))
    content = Path("complete.csv").read_bytes()
    for size in [*range(0, len(content), 23), len(content) - 1, len(content) - 2, len(content) - 3]:
        Path("truncated.csv").write_bytes(content[:size])
        assert execute_command(build_sweep_arguments("truncated.csv", over="n=1,2", seeds=1)) == 0
        assert read_rows("truncated.csv") == read_rows("complete.csv")


def test_resumes_after_a_kill(working_directory):
    arguments = build_sweep_arguments("runs.csv", seeds=20)
    with subprocess.Popen([BIN_DIRECTORY / "qdsl", *arguments]) as process:
        wait_for_rows("runs.csv", 3, process)
        process.kill()
    before = Path("runs.csv").read_bytes().rpartition(b"\n")[0]
    assert execute_command(arguments) == execute_command(build_sweep_arguments("complete.csv", seeds=20)) == 0
    assert Path("runs.csv").read_bytes().startswith(before)
    assert read_rows("runs.csv") == read_rows("complete.csv")


@pytest.mark.parametrize(
    ("file", "text", "extra_arguments"),
    [
        ("m.qst", MODEL + "constraint x[0] == 0", []),
        ("costs.csv", "cost\n1\n2\n3\n4\n5\n7", []),
        ("runs.csv", "a,b\n1,2", []),
        ("other", "", ["--reads", "9"]),
    ],
)
def test_incompatible_runs_are_not_mixed(working_directory, file, text, extra_arguments, capsys):
    execute_command(build_sweep_arguments("runs.csv"))
    Path(file).write_text(text)
    before = Path("runs.csv").read_bytes()
    assert execute_command(build_sweep_arguments("runs.csv", *extra_arguments, seeds=3)) == 2
    assert "name a new file" in capsys.readouterr().err
    assert Path("runs.csv").read_bytes() == before


def test_settings_are_swept_and_a_failed_run_is_reported(working_directory, capsys):
    Path("m.qst").write_text("param n binary x[n] minimize (sum(x) - 2)^2")
    assert (
        execute_command(build_sweep_arguments("runs.csv", "--over", "backend=exact,anneal", over="n=[3, 60]", seeds=1))
        == 2
    )
    assert "n = 60, backend = exact" in capsys.readouterr().err
    assert sorted((row["n"], row["ran_on"]) for row in read_rows("runs.csv")) == [
        ("3", "anneal"),
        ("3", "exact"),
        ("60", "anneal"),
    ]

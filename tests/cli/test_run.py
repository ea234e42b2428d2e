"""`qdsl run`: its arguments, exit statuses and files."""

import csv
import json
import os
import time
from pathlib import Path

import pytest

import qdsl
from qdsl.cli.app import execute_command

NEAREST = "param target = 4  integer k in 0..9  minimize (k - target)^2"


def test_json_has_the_solution_and_seed(cli):
    result = cli("run m.qst --json --seed 7", NEAREST)
    assert (result.status, result.err) == (0, "")
    assert result.json["values"] == {"k": 4}
    assert (result.json["status"], result.json["objective"], result.json["seed"]) == ("optimal", 0, 7)


def test_a_drawn_seed_repeats_the_random_data(cli):
    first = cli("run m.qst --json", "param c = random(5)  binary x[5]  minimize (c - 0.5) @ x  output data = c").json
    assert cli(f"run m.qst --json --seed {first['seed']}").json["outputs"] == first["outputs"]
    assert cli(f"run m.qst --json --seed {first['seed'] + 1}").json["outputs"] != first["outputs"]


def test_a_param_expression_resolves_paths_from_the_working_directory(cli):
    Path("models").mkdir()
    Path("models/m.qst").write_text(NEAREST)
    Path("a.csv").write_text("1,2\n3,1\n")
    assert cli("""run models/m.qst --json -p 'target = sum(matrix("a.csv"))'""").json["values"] == {"k": 7}


def test_no_feasible_solution_is_status_1(cli):
    result = cli("run m.qst --json", "binary x[2]  constraint sum(x) == 3")
    assert (result.status, result.json["status"]) == (1, "infeasible")


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("absent.qst", "absent.qst"),
        (".", "cannot read"),
        ("m.qst -p target", "NAME=VALUE"),
        ("m.qst -p target=1 -p target=2", "twice"),
        ("m.qst -p targte=1", "target"),
        ("m.qst -p target=1+", "error"),
        ("m.qst --backend nael", "neal"),
        ("m.qst --reads 0", "reads"),
        ("m.qst --seed -1", "seed"),
        ("m.qst --time-limit 0", "positive"),
        ("m.qst --time-limit nan", "positive"),
        ("m.qst --method guess", "method"),
        ("m.qst --limit size=3", "variables"),
        ("m.qst --limit terms=inf", "integer"),
        ("m.qst --schedule '0,0 10'", "MICROSECONDS,FRACTION"),
        ("m.qst --sweps 3", "--sweeps"),
    ],
)
def test_a_bad_call_is_status_2_with_nothing_on_stdout(cli, arguments, expected_text):
    result = cli(f"run {arguments} --json", NEAREST)
    assert (result.status, result.out) == (2, "")
    assert expected_text in result.err


def test_limits_can_be_changed(cli):
    assert "limit of 3" in cli("run m.qst --limit variables=3", "binary x[4]  minimize x").err
    assert cli("run m.qst --limit variables=1e3").status == 0


def patch_solve_to_raise(monkeypatch, error):
    def solve(*arguments, **settings):
        raise error

    monkeypatch.setattr(qdsl.Model, "solve", solve)


@pytest.mark.parametrize(
    ("error", "status", "expected_text"),
    [
        (MemoryError(), 2, "memory"),
        (RecursionError(), 2, "nested"),
        (OSError(24, "Too many open files"), 2, "Too many open files"),
        (qdsl.BackendError("the solver is offline"), 3, "offline"),
        (KeyError("slip"), 3, "internal error"),
    ],
)
def test_any_failure_is_a_message(cli, monkeypatch, error, status, expected_text):
    patch_solve_to_raise(monkeypatch, error)
    result = cli("run m.qst", NEAREST)
    assert (result.status, result.out) == (status, "")
    assert expected_text in result.err


def test_steps_made_before_a_backend_fails_are_kept(cli, monkeypatch):
    error = qdsl.BackendError("the solver is offline")
    error.partial = qdsl.parse(NEAREST).solve()
    patch_solve_to_raise(monkeypatch, error)
    result = cli("run m.qst --json -o out.json", NEAREST)
    assert result.status == 3
    assert result.json["values"] == json.loads(Path("out.json").read_text())["values"] == {"k": 4}


@pytest.fixture
def settings(monkeypatch):
    """Record the keywords of each solve, which then runs without them."""
    recorded, solve = {}, qdsl.Model.solve
    monkeypatch.setattr(qdsl.Model, "solve", lambda model, **keywords: recorded.update(keywords) or solve(model))
    return recorded


def test_flags_reach_the_solver(cli, settings):
    flags = "--backend pegasus --chain-strength 1.5 --spin-reversals 2 --polish --schedule '0,0 20,1' --top 3"
    cli(f"run m.qst --seed 5 {flags}", NEAREST)
    assert {name: value for name, value in settings.items() if not callable(value)} == {
        "seed": 5,
        "executor": None,
        "backend": "pegasus",
        "chain_strength": 1.5,
        "spin_reversals": 2,
        "polish": True,
        "schedule": [(0, 0), (20, 1)],
        "top": 3,
    }


def test_announcements_reach_stderr_beside_json(cli, settings, capsys):
    cli("run m.qst --json", NEAREST)
    settings["progress"]("only for a terminal")
    settings["announce"]("this will cost 1 s")
    assert capsys.readouterr() == ("", "this will cost 1 s\n")


@pytest.mark.parametrize(("limit", "max_remaining"), [(5000, 4000), (10, 0.01)])
def test_a_time_limit_counts_from_the_start_of_the_process(settings, limit, max_remaining):
    Path("m.qst").write_text(NEAREST)
    assert execute_command(["run", "m.qst", f"--time-limit={limit}"], started=time.monotonic() - 1000) == 0
    assert 0 < settings["time_limit"] <= max_remaining


def test_csv_is_tidy_and_its_text_stays_text(cli):
    model = (
        'choice c in ["=1+1", "b"]  integer k[1, 2] in -3..0  minimize sum(k) + (c == "b")  output half = sum(k) / 4'
    )
    assert cli("run m.qst --output out.csv", model).status == 0
    assert list(csv.reader(Path("out.csv").read_text().splitlines())) == [
        ["name", "role", "index_0", "index_1", "value", "status"],
        ["c", "variable", "", "", "'=1+1", "optimal"],
        ["k", "variable", "0", "0", "-3", "optimal"],
        ["k", "variable", "0", "1", "-3", "optimal"],
        ["half", "output", "", "", "-1.5", "optimal"],
    ]


@pytest.mark.parametrize(
    ("arguments", "expected_text"),
    [
        ("-o a.csv", "inputs"),
        ("-o link.csv", "inputs"),
        ("--report m.qst", ".html"),
        ("-o out.txt", ".json or .csv"),
        ("-o nowhere/out.csv", "no directory"),
        ("--report .", "directory"),
        ("--report --json", ".html"),
    ],
)
def test_an_invalid_output_path_is_rejected_before_solving(cli, settings, arguments, expected_text):
    Path("a.csv").write_text("1,2\n")
    os.link("a.csv", "link.csv")
    result = cli(f"run m.qst {arguments}", 'binary x  minimize x * sum(matrix("a.csv"))')
    assert (result.status, settings) == (2, {})
    assert expected_text in result.err
    assert Path("a.csv").read_text() == "1,2\n"


def test_a_failed_write_does_not_prevent_other_outputs(cli, monkeypatch):
    Path("gone").mkdir()
    solve = qdsl.Model.solve
    monkeypatch.setattr(qdsl.Model, "solve", lambda model, **keywords: os.rmdir("gone") or solve(model, **keywords))
    result = cli("run m.qst --json -o gone/out.csv --report out.html", NEAREST)
    assert (result.status, result.json["values"]) == (2, {"k": 4})
    assert "cannot write gone/out.csv" in result.err
    assert Path("out.html").read_text(encoding="utf-8").startswith("<!doctype html>")

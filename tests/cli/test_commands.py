"""The commands other than `run` and `sweep`."""

import json
import sys
from importlib import metadata
from pathlib import Path

import dimod
import pytest

from qdsl.cli.app import COMMANDS
from qdsl.cli.examples import list_example_paths


@pytest.mark.parametrize("command", COMMANDS)
def test_help(cli, command):
    assert command in cli("--help").out
    assert cli(f"{command} -h").out.startswith(f"Usage: qdsl {command}")


def test_version(cli):
    assert cli("--version") == (0, f"qdsl {metadata.version('qdsl')}\n", "")


def test_a_missing_command_suggests_run(cli):
    result = cli("m.qst")
    assert result.status == 2
    assert "qdsl run m.qst" in result.err


def test_check(cli):
    assert cli("check m.qst -p n=3", "param n  binary x[n]  minimize x") == (0, "m.qst: ok (3 binary)\n", "")
    warned = cli("check m.qst", "binary x, idle  minimize x")
    assert (warned.status, "warning" in warned.err) == (0, True)
    failed = cli("check m.qst", "binary x\nminimize y")
    assert (failed.status, failed.out) == (2, "")
    assert failed.err.startswith("m.qst:2:10: error:")


def test_explain(cli):
    model = "binary x[3]\nminimize -2 * x\nconstraint one: sum(x) == 1 weight 7"
    result = cli("explain m.qst", model)
    assert result.out.startswith("BQM: 3 bits, 3 interactions\n")
    assert next(row for row in result.rows if "one:" in row)[-9:-3] == ["polynomial", "2", "3", "0", "0", "7"]
    assert cli("explain m.qst --json").json["statements"][1]["weights"] == [7, 7]


def test_explain_reports_the_embedding(cli):
    assert ": 2 of 2,048 qubits" in cli("explain m.qst --backend chimera", "spin s[2] minimize s[0] * s[1]").out


def test_compile(cli):
    assert cli("compile m.qst -o out.json", "binary a, b  minimize 3 * a * b - a + 5").status == 0
    bqm = dimod.BQM.from_serializable(json.loads(Path("out.json").read_text()))
    assert bqm == dimod.BQM({"a": -1, "b": 0}, {("a", "b"): 3}, 5, "BINARY")
    assert ".lp" in cli("compile m.qst -o out.txt").err


def test_fmt(cli):
    assert cli("fmt --check m.qst", "binary   x # why\nminimize x+1").status == 1
    assert Path("m.qst").read_text() == "binary   x # why\nminimize x+1"
    assert cli("fmt m.qst").status == 0
    assert Path("m.qst").read_text().endswith("# why\nminimize x + 1\n")
    assert cli("fmt --check m.qst") == (0, "", "")


@pytest.mark.parametrize("content", [b"minimize (x+1", b"minimize x+1 # caf\xe9"])
def test_fmt_skips_an_unreadable_file_and_continues(cli, content):
    Path("bad.qst").write_bytes(content)
    assert cli("fmt bad.qst m.qst", "minimize 1+1").status == 2
    assert (Path("bad.qst").read_bytes(), Path("m.qst").read_text()) == (content, "minimize 1 + 1\n")


def test_a_missing_extra_gives_the_install_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert ".[lsp]" in cli("lsp --stdio").err
    assert ".[report]" in cli("run queens --report out.html").err


def test_examples_are_listed_and_printed(cli):
    listed = cli("examples").rows
    assert [row[0] for row in listed] == list(list_example_paths())
    assert all(len(row) > 3 for row in listed)
    assert cli("examples queens").out == list_example_paths()["queens"].read_text(encoding="utf-8")
    assert cli("examples kings").status == 2


@pytest.mark.parametrize("name", list_example_paths())
def test_a_copied_example_has_its_data(cli, name):
    assert cli(f"examples {name} --copy here").status == 0
    checked = cli(f"check here/{name}.qst")
    assert (checked.status, checked.err) == (0, "")


def test_copying_keeps_a_changed_file(cli):
    Path("queens.qst").write_text("mine")
    assert cli("examples --copy .").status == 2
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("queens.qst", "mine")]


def test_a_bare_name_is_an_example_unless_it_is_a_file(cli):
    assert "64 binary" in cli("check queens").out
    Path("queens").write_text("spin s  minimize s")
    assert "1 spin" in cli("check queens").out

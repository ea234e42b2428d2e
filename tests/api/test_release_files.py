"""Files that release 0.1.0 saved for `release_0_1_0/model.qst` still resume, open and match.

They are the output of `qdsl compile`, `qdsl run` (both with `--seed 1`) and `SWEEP_COMMAND`. The sweep file is
truncated inside its eighth row, as a kill would leave it.
"""

import csv
import itertools
import json
import shutil
from pathlib import Path

import dimod
import pytest

import qdsl
from qdsl.cli.app import execute_command

SWEEP_COMMAND = "sweep model.qst --over n=1..3 --over backend=exact,neal --seeds 2 --reads 20 -o sweep.csv"


@pytest.fixture(autouse=True)
def release_directory(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("release_0_1_0"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def compute_optimum(item_count):
    """Return the optimum of model.qst by enumerating the items; `k` and `day` contribute 1/16 at best."""
    costs, sizes = [5, 3, 8, 1], [2, 3, 1, 4]
    return 1 / 16 + min(
        sum(costs[item] for item in items) + 2 * (items == (0, 1, 3))
        for items in itertools.combinations(range(4), item_count)
        if sum(sizes[item] for item in items) <= 8
    )


def test_partial_sweep_resumes(capsys):
    complete_rows = Path("sweep.csv").read_bytes().rpartition(b"\n")[0]
    assert execute_command(SWEEP_COMMAND.split()) == 0
    assert "12 of 12 runs, 7 of them resumed" in capsys.readouterr().out
    assert Path("sweep.csv").read_bytes().startswith(complete_rows)
    rows = list(csv.DictReader(Path("sweep.csv").read_text().splitlines()))
    runs = sorted((row["n"], row["backend"], row["seed"]) for row in rows)
    assert runs == list(itertools.product("123", ["exact", "neal"], "12"))
    for row in rows:
        if row["backend"] == "exact":
            assert float(row["objective"]) == compute_optimum(int(row["n"]))


def test_saved_json_solution_evaluates_and_matches():
    saved = json.loads(Path("solution.json").read_text())
    evaluation = qdsl.load("model.qst").evaluate(saved["values"])
    assert (evaluation.feasible, evaluation.objective) == (True, compute_optimum(2))
    assert execute_command(["run", "model.qst", "--seed", "1", "-o", "current.json"]) == 0
    current = json.loads(Path("current.json").read_text())
    assert saved.pop("seconds").keys() <= current["seconds"].keys()
    assert {key: current[key] for key in saved} == saved


def test_saved_csv_solution_opens_and_matches():
    model = qdsl.parse('param saved = table("solution.csv")  output names = saved.name', base_dir=".")
    assert list(model.solve().outputs["names"]) == [*["take"] * 4, "k", "day", "label"]
    assert execute_command(["run", "model.qst", "--seed", "1", "-o", "current.csv"]) == 0
    assert Path("current.csv").read_bytes() == Path("solution.csv").read_bytes()


@pytest.mark.parametrize("suffix", [".coo", ".lp"])
def test_text_export_matches(suffix):
    qdsl.load("model.qst").compile().save(f"current{suffix}")
    assert Path(f"current{suffix}").read_bytes() == Path(f"bqm{suffix}").read_bytes()


def test_exported_bqm_matches_and_its_samples_decode():
    compiled = qdsl.load("model.qst").compile()
    with Path("bqm.bqm").open("rb") as file:
        saved = dimod.BQM.from_file(file)
    assert saved == dimod.BQM.from_serializable(json.loads(Path("bqm.json").read_text())) == compiled.bqm
    assert compiled.decode(dimod.ExactSolver().sample(saved).lowest()).objective == compute_optimum(2)

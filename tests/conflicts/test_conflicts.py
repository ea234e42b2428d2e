"""Each conflict is infeasible and minimal, by enumeration."""

import itertools

import numpy as np
import pytest

import qdsl
from qdsl.report.result_tables import build_violation_tables

ROWS = """
param a  param b
binary x[len(a[0])]
constraint row: a[i] @ x >= b[i] for i in range(len(b))
constraint odd: (x[i] + 2 * x[i + 1]) ^ 2 != 1 or x[i + 2] for i in range(3)
"""
ROSTER = """
let needs = table("needs.csv")
binary x[12, 7, 2]
minimize sum(x)
constraint one: sum(x[n, d]) <= 1 for n in range(12) for d in range(7)
constraint cover: sum(x[:, r.day, r.shift]) >= r.need for r in needs
"""


@pytest.mark.parametrize("backend", ["auto", "exact", "highs"])
@pytest.mark.parametrize("quick_seconds", [0.0, 1.0], ids=["rows", "enumeration"])
def test_random_conflicts_are_infeasible_and_minimal(backend, quick_seconds, monkeypatch):
    monkeypatch.setattr("qdsl.conflicts.search._QUICK_ENUMERATION_SECONDS", quick_seconds)
    points, sizes = np.array(list(itertools.product([0, 1], repeat=6))), []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        a, b = rng.integers(-3, 4, (7, 6)) * (1 + seed % 2), rng.integers(-2, 3, 7)
        holds = {("row", (i,)): points @ a[i] >= b[i] for i in range(7)}
        holds |= {("odd", (i,)): (points[:, i : i + 3] != [1, 0, 0]).any(axis=1) for i in range(3)}
        result = qdsl.parse(ROWS, {"a": a, "b": b}).solve(backend)
        if np.all(list(holds.values()), axis=0).any():
            assert result.conflict is None
            continue
        members = np.array([holds[member.label, member.index] for member in result.conflict])
        assert not members.all(axis=0).any(), seed
        assert all(np.delete(members, k, axis=0).all(axis=0).any() for k in range(len(members))), seed
        sizes.append(len(members))
    assert max(sizes) > 2


@pytest.mark.parametrize(("need", "size"), [(40, 1), (9, 14)])
def test_a_mistyped_need_is_named_with_its_row(tmp_path, need, size):
    rows = [f"{day},{shift},{need if (day, shift) == (3, 1) else 4}" for day in range(7) for shift in range(2)]
    (tmp_path / "needs.csv").write_text("\n".join(["day,shift,need", *rows]))
    result = qdsl.parse(ROSTER, base_dir=tmp_path).solve(seed=1)
    assert (result.status, len(result.conflict)) == ("infeasible", size)
    entries = [(entry["label"], entry["index"], entry["line"]) for entry in result.to_dict()["conflict"]]
    assert ("cover", [7], 6) in entries
    (table,) = build_violation_tables(result)
    assert any(f"needs.csv, row 9: 3, 1, {need}" in row[-1] for row in table.rows)


def test_conflict_among_reals():
    text = "real x[3]  param top = [1, 2, 9]  constraint cap: x <= top  constraint need: x[0] + x[1] >= 4"
    conflict = qdsl.parse(text).solve().conflict
    assert [(member.label, member.index) for member in conflict] == [("cap", (0,)), ("cap", (1,)), ("need", ())]
    assert conflict[1].data == ("top[1] = 2",)


def test_nonlinear_conflict():
    text = "integer k[2] in 1..9  constraint a: prod(k) == 12  constraint b: k[0] < 9  constraint c: sum(k^2) < 25"
    assert [member.label for member in qdsl.parse(text).solve().conflict] == ["a", "c"]


def test_unproved_infeasibility_ranks_the_violations():
    text = "binary x[90]  constraint even: 2 * sum(x[:80]) + 3 * x[80] == 1  constraint easy: x[80:89] + x[81:] <= 1"
    result = qdsl.parse(text).solve("anneal", seed=1)
    assert (result.status, result.conflict) == ("unsolved", None)
    assert [(entry["label"], entry["fraction"]) for entry in result.summary["violation_ranking"][:1]] == [("even", 1)]


def test_linear_constraints_conflict_under_a_nonlinear_objective():
    model = qdsl.parse("""
        real x[3] in [0, inf]
        constraint total: sum(x) == 1
        constraint floor: x >= 0.4
        constraint cap: x[0] <= 7
        minimize x @ x
    """)
    result = model.solve(seed=1)
    assert (result.status, result.bound) == ("infeasible", None)
    assert [member.label for member in result.conflict] == ["total", "floor", "floor", "floor"]

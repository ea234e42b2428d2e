"""`initial`, `fixed`, `start`, `priority` and the callback, against enumeration with `itertools`."""

import itertools
import json
import pickle
from pathlib import Path

import dimod
import numpy as np
import pytest

import qdsl

MIXED = """
    binary b[2]
    spin s
    integer k[2] in -1..1
    choice c in ["u", "v", "w"]
    permutation p[3]
    constraint sum(b) + k[0] >= 1
    minimize 3 * b[0] + 2 * b[1] + s * k[1] + 2 * k[0] + 4 * (c == "u") + (c == "w") * p[0] + [3, 1, 2] @ p
"""
ROSTER = """
    param nurses = ["Ada", "007", "=Bo"]
    param days = [date("2027-02-01"), date("2027-02-02")]
    choice work[nurses, days] in ["off", "early", "late"]
    constraint cover: sum(work == s, axis=0) == 1 for s in ["early", "late"]
"""
ROUTES = """
    param d = [[0, 4, 9, 3, 7], [4, 0, 2, 8, 5], [9, 2, 0, 6, 1], [3, 8, 6, 0, 4], [7, 5, 1, 4, 0]]
    partition r[2] of 1..4
    constraint len(r[v]) <= 3 for v in range(2)
    minimize sum(d[concat(0, r[v]), concat(r[v], 0)]) for v in range(2)
"""
LEVELS = """
    binary x[5]
    constraint [2, 3, 4, 2, 3] @ x <= 7
    maximize count: sum(x) / 2 priority 2
    prefer x[0] + x[3] <= 1 weight 2 priority -1
    minimize cost: [5, 1, 2, 4, 1] @ x
"""


class ZeroSampler(dimod.Sampler):
    parameters, properties = {}, {}

    def sample(self, bqm):
        return dimod.SampleSet.from_samples_bqm(dict.fromkeys(bqm.variables, 0), bqm)


def enumerate_mixed():
    for b, s, k, c, p in itertools.product(
        itertools.product((0, 1), repeat=2),
        (-1, 1),
        itertools.product((-1, 0, 1), repeat=2),
        "uvw",
        itertools.permutations(range(3)),
    ):
        if sum(b) + k[0] >= 1:
            cost = 3 * b[0] + 2 * b[1] + s * k[1] + 2 * k[0] + 4 * (c == "u") + (c == "w") * p[0]
            yield {"b": b, "s": s, "k": k, "c": c, "p": p}, cost + np.dot([3, 1, 2], p)


def matches_fixed(values, fixed):
    pairs = (zip(np.ravel(np.array(fixed[name], object)), np.ravel(values[name]), strict=True) for name in fixed)
    return all(expected is None or expected == actual for pair in pairs for expected, actual in pair)


@pytest.mark.parametrize("backend", ["auto", "highs", "neal"])
@pytest.mark.parametrize("seed", range(4))
def test_fixed_values_give_the_restricted_optimum(backend, seed):
    rng, solutions = np.random.default_rng(seed), list(enumerate_mixed())
    point = solutions[rng.integers(len(solutions))][0]
    fixed = {name: np.where(rng.random(np.shape(v)) < 0.5, np.array(v, object), None) for name, v in point.items()}
    result = qdsl.parse(MIXED).solve(backend, fixed=fixed, seed=seed)
    assert matches_fixed(result.values, fixed)
    assert result.objective == min(cost for values, cost in solutions if matches_fixed(values, fixed))
    assert backend == "neal" or (result.status, result.bound) == ("optimal", result.objective)


def test_fixed_reals_are_exact():
    model = qdsl.parse("real x[2]  real g in [0, 3] bits 2  minimize (x[0] - x[1])^2 + (x[1] - 3)^2 + (g - 2)^2")
    result = model.solve(fixed={"x": [0.1, np.nan], "g": 1})
    assert (result.values["x"][0], result.values["g"]) == (0.1, 1)
    assert result.values["x"][1] == pytest.approx(1.55)


def test_fixed_lists_of_a_partition():
    result = qdsl.parse(ROUTES).solve(fixed={"r": [[2, None], None]}, seed=1)
    assert result.values["r"][0][0] == 2
    assert qdsl.parse(ROUTES).solve(fixed={"r": [None, [4]]}, seed=1).values["r"][1] == [4]


@pytest.mark.parametrize("backend", ["auto", "exact"])
def test_a_conflict_is_one_of_the_model_with_its_fixed_values(backend):
    result = qdsl.parse(ROSTER).solve(backend, fixed={"work": {"Ada": "off", ("007", "2027-02-02"): "off"}})
    assert result.status == "infeasible"
    assert [member.index for member in result.conflict] == [("early", "2027-02-02"), ("late", "2027-02-02")]


@pytest.mark.parametrize(
    ("fixed", "message"),
    [
        ({"k": [2, None]}, r"`k\[0\]` cannot be 2"),
        ({"c": "z"}, "`c` cannot be z"),
        ({"p": [1, 1, None]}, "duplicate"),
        ({"b": [1, 0, 1]}, "its value is"),
        ({"bb": 1}, "no variable `bb`"),
        ({"b": ["x", 1]}, "needs numbers"),
        ({"b": {2: 1}}, "no position 2"),
        (3, "must be a result"),
    ],
)
def test_invalid_fixed_values_are_refused(fixed, message):
    with pytest.raises(qdsl.UsageError, match=message):
        qdsl.parse(MIXED).solve(fixed=fixed)


def test_a_feasible_initial_solution_is_never_worsened():
    values, cost = min(enumerate_mixed(), key=lambda pair: pair[1])
    assert qdsl.parse(MIXED).solve(ZeroSampler()).objective > cost
    assert qdsl.parse(MIXED).solve(ZeroSampler(), initial=values).objective == cost


def test_start_applies_to_every_kind():
    text = """
        binary b start 1  spin s[2] start [1, -1]  integer k in 0..9 start 7  choice c in ["u", "v"] start "v"
        permutation p[3] start [2, 0, 1]  partition r[2] of 1..3 start [[3, 1], [2]]
    """
    expected = {"b": 1, "s": [1, -1], "k": 7, "c": "v", "p": [2, 0, 1], "r": [[3, 1], [2]]}
    assert qdsl.parse(text).solve().to_dict()["values"] == expected
    with pytest.raises(qdsl.ModelError, match="`k` cannot be 10"):
        qdsl.parse("integer k in 0..9 start 10")


def test_initial_selects_the_basin_of_a_smooth_model():
    model = qdsl.parse("real x  minimize (x^2 - 4)^2")
    assert [model.solve(initial={"x": x}).values["x"] for x in (-3, 3)] == pytest.approx([-2, 2])


@pytest.mark.parametrize("suffix", [".json", ".csv", None])
def test_a_saved_solution_is_matched_by_label(tmp_path, suffix):
    work = [["late", "off"], ["off", "early"], ["early", "late"]]
    source = qdsl.parse(ROSTER).solve(fixed={"work": work})
    if suffix:
        source.save(tmp_path / f"plan{suffix}")
        source = tmp_path / f"plan{suffix}"
    reordered = qdsl.parse(ROSTER, {"nurses": ["=Bo", "Ada", "007"]})
    for setting in ("initial", "fixed"):
        assert reordered.solve(**{setting: source}).values["work"].tolist() == [work[2], work[0], work[1]]
    changed = qdsl.parse(ROSTER, {"nurses": ["=Bo", "Cy", "007"]})
    assert any('no label "Ada"' in note for note in changed.solve(initial=source).notes)
    with pytest.raises(qdsl.UsageError, match='no label "Ada"'):
        changed.solve(fixed=source)


@pytest.mark.parametrize("suffix", [".json", ".csv"])
def test_saved_routes_and_released_files_are_read(tmp_path, suffix):
    routes = [[4, 1, 3], [2]]
    qdsl.parse(ROUTES).solve(fixed={"r": routes}, seed=1).save(tmp_path / f"routes{suffix}")
    assert qdsl.parse(ROUTES).solve(fixed=tmp_path / f"routes{suffix}", seed=1).values["r"] == routes
    directory = Path(__file__).parent / "release_0_1_0"
    result = qdsl.load(directory / "model.qst").solve(ZeroSampler(), initial=directory / f"solution{suffix}")
    assert result.to_dict()["values"] == json.loads((directory / "solution.json").read_text())["values"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", "[1]", "JSON object"),
        ("a.json", '{"b": [1', "cannot read"),
        ("a.csv", "a,b\n1,2\n", "columns name"),
        ("a.csv", "name,index_0,value\nb,0\n", "line 2 has 2 cells"),
        ("a.csv", "name,index_0,value\nb,0,1\nb,0,0\n", "several rows"),
        ("a.csv", "name,value\nz,1\n", "no value for this model"),
    ],
)
def test_malformed_files_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(qdsl.UsageError, match=message):
        qdsl.parse(MIXED).solve(initial=tmp_path / name)


def rank_levels(x):
    return -sum(x) / 2, np.dot([5, 1, 2, 4, 1], x), 2 * max(x[0] + x[3] - 1, 0) ** 2


def enumerate_levels():
    return [x for x in itertools.product((0, 1), repeat=5) if np.dot([2, 3, 4, 2, 3], x) <= 7]


@pytest.mark.parametrize("backend", ["auto", "highs", "neal"])
def test_priorities_are_lexicographic(backend):
    count, cost, penalty = min(map(rank_levels, enumerate_levels()))
    result = qdsl.parse(LEVELS).solve(backend, seed=1)
    assert [(level.priority, level.objective) for level in result.levels] == [(2, -count), (0, cost), (-1, penalty)]
    assert (result.objective, result.status) == (-count, "feasible" if backend == "neal" else "optimal")


def test_the_bqm_orders_solutions_by_priority():
    compiled, points = qdsl.parse(LEVELS).compile(), sorted(enumerate_levels(), key=rank_levels)
    energies = [compiled.bqm.energy(compiled.encode({"x": x})) for x in points]
    assert compiled.exact
    assert energies == sorted(energies)
    assert dimod.ExactSolver().sample(compiled.bqm).first.energy == energies[0]


def test_priorities_over_reals_solve_but_do_not_compile():
    model = qdsl.parse("real x[2] in [0, 4]  constraint sum(x) <= 5  maximize x[0] priority 1  maximize x[1]")
    assert model.solve().values["x"] == pytest.approx([4, 1], abs=1e-6)
    with pytest.raises(qdsl.ModelError, match="no weights"):
        model.compile()


def test_a_lower_priority_selects_among_exact_fits():
    model = qdsl.parse("real x[2]  minimize (sum(x) - 2)^2 priority 1  minimize (x[0] - 3)^2 + x[1]^2")
    assert model.solve().values["x"] == pytest.approx([2.5, -0.5], abs=1e-3)


def test_a_hand_written_file_may_use_semicolons(tmp_path):
    (tmp_path / "sick.csv").write_text("Name; Index_0; Index_1; Value\n \nwork; Ada; 2027-02-02; late\n")
    assert qdsl.parse(ROSTER).solve(fixed=tmp_path / "sick.csv").values["work"][0, 1] == "late"


def test_an_unproved_level_is_not_optimal():
    text = "spin s[40]  binary b  minimize b priority 1  minimize s @ (random(40, 40) - 0.5) @ s"
    result = qdsl.parse(text, seed=1).solve("anneal", seed=1)
    assert (result.status, [level.status for level in result.levels]) == ("feasible", ["optimal", "feasible"])


def test_the_report_shows_priorities_and_the_history(tmp_path):
    qdsl.parse(LEVELS).solve(initial={"x": 0}).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Best objective over time", "Priorities", "with priority"))


def test_the_callback_gets_each_incumbent():
    model, seen = qdsl.parse(MIXED), []
    worst, cost = max(enumerate_mixed(), key=lambda pair: pair[1])
    result = model.solve(initial=worst, callback=seen.append)
    objectives = [incumbent.objective for incumbent in seen]
    assert (objectives[0], objectives[-1]) == (cost, result.objective)
    assert objectives == sorted(set(objectives), reverse=True)
    assert [model.evaluate(incumbent.values).objective for incumbent in seen] == objectives
    assert [each.seconds for each in pickle.loads(pickle.dumps(result)).history] == [each.seconds for each in seen]
    with pytest.raises(ZeroDivisionError):
        model.solve(callback=lambda incumbent: 1 / 0)


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_initial_decisions_are_completed_with_reals(backend):
    model = qdsl.parse("""
        choice size[2] in [1, 4, 9]
        real flow[2] in [0, inf]
        constraint flow <= size
        maximize sum(flow) - [0.5, 2] @ size
    """)
    result = model.solve(backend, initial={"size": [4, 9]})
    assert (result.status, result.objective) == ("optimal", 9 + 1 - 4.5 - 2)
    assert result.history[0].objective == 4 + 9 - 2 - 18


def test_later_priority_keeps_a_linear_optimum():
    text = "real x in [0, 3]\nreal y in [0, 2]\nconstraint x + y <= 4\nmaximize x + y priority 1\nminimize x"
    result = qdsl.parse(text).solve()
    assert result.status == "optimal"
    assert [level.objective for level in result.levels] == pytest.approx([4, 2], rel=1e-12)

"""Expressions over partitions against the same computation on Python lists."""

import itertools
import json
import math
import re
import statistics
import time

import numpy as np
import pytest
from support.partitions import list_partitions

import qdsl
from qdsl.cli.app import execute_command
from qdsl.report.long_format import generate_tidy_rows

W = [7, 3, 1, 4]
D = [[0, 5, 9, 2], [4, 0, 7, 6], [8, 1, 0, 3], [11, 13, 17, 0]]
XY = [[0, 0], [3, 4], [1, 5], [2, 2]]
HEADER = f"param w = {W}  param d = {D}  param xy = {XY}  partition route[2] of 1..3  let r = route[0]\n"
HEADER += "let path(k) = concat(0, route[k], 0)\n"
PARTITIONS = list_partitions([1, 2, 3], 2)


def sum_arcs(path):
    return sum(D[a][b] for a, b in itertools.pairwise(path))


def sum_by_position(items):
    return sum((position + 1) * item for position, item in enumerate(items))


def compute_arrivals(items):
    arrivals = [0]
    for previous, item in itertools.pairwise([0, *items, 0]):
        arrivals.append(max(W[item], arrivals[-1] + D[previous][item]))
    return arrivals


BY_POSITION = "let f(p) = sum((t + 1) * p[t] for t in range(len(p)))  minimize "
ARRIVALS = """let b[k in range(2), t in range(len(path(k)))] = 0 if t == 0 else
    max(w[path(k)[t]], b[k, t - 1] + d[path(k)[t - 1], path(k)[t]])\n"""
OBJECTIVES = {
    "minimize sum(w[r])": lambda r, s: sum(W[c] for c in r),
    "minimize w[r]": lambda r, s: sum(W[c] for c in r),
    "minimize len(r)^2 + len(route)": lambda r, s: len(r) ** 2 + 2,
    "minimize d[path(k)[:-1], path(k)[1:]] for k in range(2)": lambda r, s: sum_arcs([0, *r, 0, *s, 0]),
    "minimize d[r[t - 1], r[t]] for t in 1..len(r) - 1": lambda r, s: sum_arcs(r),
    "minimize sum(d[a, b] for a in r for b in route[1])": lambda r, s: sum(D[a][b] for a in r for b in s),
    "minimize max(sum(w[items]) for items in route)": lambda r, s: max(sum(W[c] for c in q) for q in (r, s)),
    "minimize max(sum(w[route], axis=1))": lambda r, s: max(sum(W[c] for c in q) for q in (r, s)),
    "minimize 2 * (1 in r) + (2 not in route[1])": lambda r, s: 2 * (1 in r) + (2 not in s),
    "minimize sum([1, 3] in r)": lambda r, s: (1 in r) + (3 in r),
    "minimize sum(r in [1, 3])": lambda r, s: (1 in r) + (3 in r),
    "minimize r[0] if len(r) > 0 else 9": lambda r, s: r[0] if r else 9,
    "minimize d[r[-1], 0] if len(r) > 0 else 1": lambda r, s: D[r[-1]][0] if r else 1,
    "minimize d[0, r[0]] + d[r[-1], 0] + sum(w[r]) if len(r) > 0 else 1": lambda r, s: (
        D[0][r[0]] + D[r[-1]][0] + sum(W[c] for c in r) if r else 1
    ),
    "minimize 2 if len(r) < 2 else w[r[0]] - w[r[1]] + len(route[1])": lambda r, s: (
        2 if len(r) < 2 else W[r[0]] - W[r[1]] + len(s)
    ),
    "minimize path(0)[-2]": lambda r, s: [0, *r][-1],
    "minimize sum(cumsum(w[r]))": lambda r, s: sum(itertools.accumulate(W[c] for c in r)),
    "minimize sum(cumsum(w[route], axis=1))": lambda r, s: sum(
        sum(itertools.accumulate(W[c] for c in items)) for items in (r, s)
    ),
    "minimize sum(cumsum(xy[r], axis=0))": lambda r, s: sum(itertools.accumulate(sum(XY[c]) for c in r)),
    "minimize sum(c for c in r if w[c] > 1)": lambda r, s: sum(c for c in r if W[c] > 1),
    "minimize r[t] for t in range(len(r)) if t != 1 if r[t] > 1": lambda r, s: sum(c for c in r[::2] if c > 1),
    "minimize prod(r)": lambda r, s: math.prod(r),
    "minimize max(concat(0, w[r]))": lambda r, s: max([0, *(W[c] for c in r)]),
    "minimize min(w[path(0)])": lambda r, s: min(W[c] for c in [0, *r]),
    "minimize argmax(d[0, path(0)])": lambda r, s: int(np.argmax([D[0][c] for c in [0, *r]])),
    "minimize any(r > 2) + 2 * all(1 < r <= 2)": lambda r, s: (3 in r) + 2 * all(c == 2 for c in r),
    "minimize sum(w[r] if r > 1 and r < 3 else -r)": lambda r, s: sum(W[c] if c == 2 else -c for c in r),
    "minimize r @ w[r]": lambda r, s: sum(c * W[c] for c in r),
    "minimize w[:len(r)] @ r": lambda r, s: sum(a * c for a, c in zip(W, r, strict=False)),
    "minimize sum(r * range(len(r)))": lambda r, s: sum(t * c for t, c in enumerate(r)),
    "minimize sum(abs(xy[r[1:]] - xy[r[:-1]]))": lambda r, s: np.abs(np.diff(np.array(XY)[r], axis=0)).sum(),
    BY_POSITION + "f([w[c] for c in r])": lambda r, s: sum_by_position(W[c] for c in r),
    BY_POSITION + "f(r[::-1])": lambda r, s: sum_by_position(r[::-1]),
    BY_POSITION + "f(path(0)[1::2])": lambda r, s: sum_by_position([0, *r, 0][1::2]),
    BY_POSITION + "f(r[-2:])": lambda r, s: sum_by_position(r[-2:]),
    BY_POSITION + "f(r[:2])": lambda r, s: sum_by_position(r[:2]),
    BY_POSITION + "f(concat(r, [5, 6], route[1]))": lambda r, s: sum_by_position([*r, 5, 6, *s]),
    "minimize t * r[t] for t in range(len(r) - 1, -1, -1)": lambda r, s: sum(t * c for t, c in enumerate(r)),
    "prefer w[r] <= 2 weight 3": lambda r, s: sum(3 * max(W[c] - 2, 0) ** 2 for c in r),
    "prefer c == 2 for c in r": lambda r, s: sum((c - 2) ** 2 for c in r),
    ARRIVALS + "minimize sum(b)": lambda r, s: sum(compute_arrivals(r) + compute_arrivals(s)),
    ARRIVALS + "minimize b[k, -1] for k in range(2)": lambda r, s: compute_arrivals(r)[-1] + compute_arrivals(s)[-1],
}
INEXACT_OBJECTIVES = {
    "minimize mean(path(0)) + std(path(0))": lambda r, s: np.mean([0, 0, *r]) + statistics.pstdev([0, 0, *r]),
    "minimize logsumexp(path(0))": lambda r, s: math.log(sum(map(math.exp, [0, 0, *r]))),
    "minimize alldiff(r % 2)": lambda r, s: int(len({c % 2 for c in r}) == len(r)),
    "minimize sqrt(sum(xy[r]^2, axis=1))": lambda r, s: sum(math.hypot(*XY[c]) for c in r),
}
CONSTRAINTS = {
    "constraint w[r] <= 3": lambda r, s: 3 not in r,
    "constraint c != 1 for c in route[1]": lambda r, s: 1 not in s,
    "constraint r[1:] > r[:-1]": lambda r, s: r == sorted(r),
    "constraint len(r) == 0 or sum(w[r]) + d[r[-1], 0] <= 12": lambda r, s: (
        not r or sum(W[c] for c in r) + D[r[-1]][0] <= 12
    ),
    "constraint r[1] == 2": lambda r, s: r[1:2] == [2],
    "constraint len(route[k]) >= 1 for k in range(2)": lambda r, s: bool(r and s),
    "constraint (1 in r) == (3 in r)": lambda r, s: (1 in r) == (3 in r),
    ARRIVALS + "constraint b[k] <= 16 for k in range(2)": lambda r, s: (
        max(*map(max, map(compute_arrivals, (r, s)))) <= 16
    ),
}


@pytest.mark.parametrize("text", OBJECTIVES | INEXACT_OBJECTIVES)
def test_objective_matches_python_lists(text):
    model, reference = qdsl.parse(HEADER + text), (OBJECTIVES | INEXACT_OBJECTIVES)[text]
    actual = [model.evaluate({"route": lists}).objective for lists in PARTITIONS]
    assert actual == pytest.approx([reference(*lists) for lists in PARTITIONS])


@pytest.mark.parametrize("text", OBJECTIVES)
def test_bqm_energy_matches_python_lists(text):
    compiled = qdsl.parse(HEADER + text).compile()
    actual = [compiled.bqm.energy(compiled.encode({"route": lists})) for lists in PARTITIONS]
    assert actual == pytest.approx([OBJECTIVES[text](*lists) for lists in PARTITIONS], abs=1e-6)


@pytest.mark.parametrize("text", CONSTRAINTS)
def test_constraint_matches_python_lists(text):
    model = qdsl.parse(HEADER + text)
    compiled, expected = model.compile(), [CONSTRAINTS[text](*lists) for lists in PARTITIONS]
    assert any(expected) and not all(expected)
    assert [model.evaluate({"route": lists}).feasible for lists in PARTITIONS] == expected
    assert [compiled.bqm.energy(compiled.encode({"route": lists})) < 1e-6 for lists in PARTITIONS] == expected


def test_many_lists_share_one_path_per_list():
    rng = np.random.default_rng(0)
    distance, items = rng.integers(1, 50, (41, 41)), rng.permutation(40) + 1
    lists = [part.tolist() for part in np.split(items, np.sort(rng.integers(0, 41, 7)))]
    text = """param d  partition route[8] of 1..40  let path(k) = concat(0, route[k], 0)
        minimize t * d[path(k)[t - 1], path(k)[t]] for k in range(8) for t in 1..len(path(k)) - 1"""
    expected = sum(sum_by_position(distance[[0, *part], [*part, 0]]) for part in lists)
    assert qdsl.parse(text, params={"d": distance}).evaluate({"route": lists}).objective == expected


def test_recurrence_along_long_lists():
    rng = np.random.default_rng(1)
    ready, items = rng.integers(0, 200, 120), rng.permutation(120)
    lists = [part.tolist() for part in np.split(items, np.sort(rng.integers(0, 121, 11)))]
    text = """param ready  partition route[12] of range(120)
        let end[k in range(12), t in range(len(route[k]))] = 9 + max(ready[route[k][t]], end[k, t - 1] if t else 0)
        minimize sum(end)"""
    ends = (itertools.accumulate(ready[part], lambda end, time: 9 + max(end, time), initial=0) for part in lists)
    assert qdsl.parse(text, params={"ready": ready}).evaluate({"route": lists}).objective == sum(map(sum, ends))


@pytest.mark.parametrize("lists", [[[1, 2], []], [[1, 2], [2, 3]], [[1, 1, 2], []]])
def test_missing_and_repeated_values_are_violations(lists):
    evaluation = qdsl.parse(HEADER + "minimize r").evaluate({"route": lists})
    assert {violation.label for violation in evaluation.violations} == {"route"}


@pytest.mark.parametrize(
    ("lists", "message"),
    [([[1, 2, 3]], "a list of 2 lists"), ([1, 2], "a list of 2 lists"), ([[1, 2], [4]], "4 is not one of the values")],
)
def test_malformed_values_are_rejected(lists, message):
    with pytest.raises(qdsl.UsageError, match=message):
        qdsl.parse(HEADER + "minimize r").evaluate({"route": lists})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("minimize r + route[1]", "lengths of these lists may differ"),
        ("minimize d[r, r[1:]]", "lengths of these lists may differ"),
        ("minimize r * [1, 2, 3]", "meets an array of fixed length"),
        ("minimize outer(r, r)", "has a variable length"),
        ("minimize sum(sum(route, axis=0))", "differ in length"),
        ("minimize r[t - 1] for t in range(len(r))", "index -1 is negative"),
        ("param p = r", "a param must be constant"),
        ("partition q of 1..3", "needs its number of lists"),
        ("partition q[2]", "needs its values"),
        ("partition q[2] in 1..3", "`in` does not apply to `partition`"),
        ("choice q of 1..3", "`of` does not apply to `choice`"),
        ("partition q[2] of [1, 1]", "1 is listed twice"),
        ("minimize concat(d, 1)", "needs scalars and lists"),
    ],
)
def test_errors(text, message):
    with pytest.raises(qdsl.ModelError, match=message):
        qdsl.parse(HEADER + text).evaluate({"route": PARTITIONS[0]})


def test_labels_and_outputs_in_results():
    text = """
        param names = ["b", "a", "c"]
        partition team[2] of names
        let total[k in range(2), t in range(len(team[k]))] = 1 + index(names, team[k][t])
            + (total[k, t - 1] if t else 0)
        constraint "a" in team[1] and len(team[1]) == 1
        constraint team[0][0] == "c"
        output totals = total
        output reversed = [team[k][::-1] for k in range(2)]
        output sizes = [len(members) for members in team]
        output codes_in_order = sort(index(names, team[0]))
    """
    result = qdsl.parse(text).solve(seed=0)
    assert result.status == "optimal" and result.values["team"] == [["c", "b"], ["a"]]
    assert json.loads(json.dumps(result.to_dict()))["outputs"] == {
        "totals": [[3, 4], [2]],
        "reversed": [["b", "c"], ["a"]],
        "sizes": [2, 1],
        "codes_in_order": [0, 2],
    }
    frame = result.to_frame().query("name == 'team'")
    assert frame[["index_0", "index_1", "value"]].to_numpy().tolist() == [[0, 0, "c"], [0, 1, "b"], [1, 0, "a"]]
    assert ("team", "variable", 1, 0, "a") in generate_tidy_rows(result)


def test_lists_are_printed_one_per_line(tmp_path, capsys):
    path = tmp_path / "lists.qst"
    path.write_text("partition route[2] of 1..2  constraint len(route[0]) == 0 and route[1][0] == 2")
    execute_command(["run", str(path)], time.monotonic())
    assert re.search(r"0 +\[\]\n +1 +\[2, 1\]", capsys.readouterr().out)


def test_dates_are_iso_strings():
    text = 'partition days[2] of [date("2027-01-01"), date("2027-01-03")]  minimize len(days[0]) output copy = days'
    model = qdsl.parse(text + '  constraint date("2027-01-03") in days[0]')
    result = model.solve(seed=0)
    assert result.values["days"] == result.outputs["copy"] == [["2027-01-03"], ["2027-01-01"]]
    assert model.evaluate(result.values).feasible


def test_report_lists_the_changed_routes_of_alternatives():
    result = qdsl.parse("partition route[2] of 1..2  maximize sum(route[0]) + route[0][0]").solve(seed=0, top=3)
    assert "route[0]=[1,2]" in result._repr_html_()


def test_concat_of_fixed_lengths():
    text = "binary x[2]  minimize concat(1, x, [2, 3], x[0]) @ range(6)  output rows = [concat(i, [7]) for i in 1..2]"
    model = qdsl.parse(text)
    assert model.evaluate({"x": [1, 1]}).objective == np.dot([1, 1, 1, 2, 3, 1], range(6))
    assert model.solve().outputs["rows"].tolist() == [[1, 7], [2, 7]]


def test_new_keywords_remain_names():
    text = (
        "param partition = 2  param of = partition\npartition concat[partition] of 1..of  minimize of * len(concat[0])"
    )
    assert qdsl.parse(text).evaluate({"concat": [[2, 1], []]}).objective == 4

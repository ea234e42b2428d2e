"""Models whose free reals only bound discrete expressions, against enumeration."""

import itertools

import pytest
from support.partitions import list_partitions

import qdsl
from qdsl.lowering.bounding_reals import eliminate_bounding_reals

D = [[0, 24, 3, 24, 15], [20, 0, 29, 4, 10], [18, 14, 0, 4, 3], [7, 29, 8, 0, 23], [10, 14, 10, 29, 0]]
HEADER = f"""param d = {D}
partition r[2] of 1..4
let length(k) = sum(d[concat(0, r[k]), concat(r[k], 0)])
"""
LENGTHS = [
    [sum(D[a][b] for a, b in itertools.pairwise([0, *stops, 0])) for stops in lists]
    for lists in list_partitions([1, 2, 3, 4], 2)
]
OBJECTIVES = {
    "real T  minimize T  constraint length(k) <= T for k in range(2)": lambda a, b: max(a, b),
    "real T in [30, 99]  minimize T + length(0)  constraint T >= length(1)": lambda a, b: max(b, 30) + a,
    "real T  minimize -3 * T  constraint 2 * T + length(k) <= 1 for k in range(2)": lambda a, b: 1.5 * (max(a, b) - 1),
    "real extra[2] in [0, inf]  minimize [2, 3] @ extra  constraint length(k) <= 9 + extra[k] for k in range(2)": (
        lambda a, b: 2 * max(a - 9, 0) + 3 * max(b - 9, 0)
    ),
    "real low, high  minimize high - low / 2  constraint [length(0), length(1)] <= high  constraint low <= length(0)": (
        lambda a, b: max(a, b) - a / 2
    ),
    "real T in [0, 20]  minimize T + 5 * length(1)  constraint length(0) <= T": (
        lambda a, b: a + 5 * b if a <= 20 else 1e9
    ),
    "real T  minimize T + 5 * length(1)  constraint length(0) <= T  constraint T <= length(1)": (
        lambda a, b: a + 5 * b if a <= b else 1e9
    ),
}


@pytest.mark.parametrize("text", OBJECTIVES)
def test_optimum_matches_enumeration(text):
    model = qdsl.parse(HEADER + text)
    result = model.solve(seed=1, top=2)
    expected = min(OBJECTIVES[text](*lengths) for lengths in LENGTHS)
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected))
    assert model.evaluate(result.values).feasible


@pytest.mark.parametrize(
    "text",
    [
        "real T  minimize T^2  constraint length(0) <= T",
        "real T  minimize T  constraint length(0) <= T * len(r[1])",
        "real T  minimize T  constraint length(0) >= T",
        "real S, T  minimize S + T  constraint length(0) <= S + 2 * T",
    ],
)
def test_other_reals_are_kept(text):
    assert eliminate_bounding_reals(qdsl.parse(HEADER + text).program) is None


def test_large_model_reaches_the_routing_solver():
    text = "partition r[4] of 1..200  real T  minimize T  constraint sum(r[k]) <= T for k in range(4)"
    assert qdsl.parse(text).explain().notes == ["the routing solver needs no BQM"]


def test_bound_on_each_element_of_a_list():
    text = "partition r[2] of 2..5  real T  minimize T  constraint cumsum(r[k]) <= T for k in range(2)"
    result = qdsl.parse(text).solve(seed=1)
    assert (result.status, result.objective) == ("optimal", (2 + 3 + 4 + 5) / 2)


def test_maximin_design_with_a_real_bound():
    text = "integer p[4, 2] in 0..2  real t  maximize t\n"
    text += "constraint t <= sqrt(sum((p[i] - p[j])^2)) for i in range(4) for j in i + 1..3"
    result = qdsl.parse(text).solve(seed=1)
    assert (result.status, result.values["t"]) == ("optimal", 2)


def test_real_makespan():
    text = "integer b[3] in 0..9  real T  let d = [3, 1, 2]  minimize T\n"
    text += "constraint no_overlap(b, d)  constraint T >= b + d"
    result = qdsl.parse(text).solve(seed=1)
    assert (result.status, result.values["T"]) == ("optimal", 6)

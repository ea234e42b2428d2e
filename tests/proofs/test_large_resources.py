"""Resource constraints on integers past 2^53, against enumeration in Python integers."""

import itertools

import pytest

import qdsl

DURATIONS = [1, 3, 1, 2]


@pytest.mark.parametrize("base", [10**16, 10**17, 4 * 10**18])
def test_cumulative_compares_large_demands_exactly(base):
    demands, capacity = [base + extra for extra in (7, 7, 6, 3)], 2 * base + 12

    def is_feasible(begin):
        tasks = list(zip(begin, DURATIONS, demands, strict=True))
        return all(sum(q for b, d, q in tasks if b <= time < b + d) <= capacity for time in begin)

    expected = min(map(sum, filter(is_feasible, itertools.product(range(5), repeat=4))))
    constraint = f"cumulative(begin, {DURATIONS}, {demands}, {capacity})"
    model = qdsl.parse(f"integer begin[4] in 0..4  constraint {constraint}  minimize sum(begin)")
    assert not model.evaluate({"begin": [0, 1, 0, 1]}).feasible
    result = model.solve(seed=1)
    assert (result.status, result.objective) == ("optimal", expected)
    assert is_feasible(result.values["begin"].tolist())


@pytest.mark.parametrize(("gap", "expected"), [(3, True), (2, False)])
def test_no_overlap_compares_large_times_exactly(gap, expected):
    model = qdsl.parse(f"integer k[2] in 0..9  constraint no_overlap({10**19} + k, 3)")
    assert model.evaluate({"k": [0, gap]}).feasible == expected

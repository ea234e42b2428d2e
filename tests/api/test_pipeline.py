"""Statuses, alternatives and the combination of independent components."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qdsl

BACKENDS = ["auto", "anneal", "neal"]
COMPONENTS = """
    binary x[3]  integer k in 0..3  binary idle  permutation p[3]
    maximize [5, 7, 11] @ x - (k - 1.25)^2 + 0.3 * p[0] + 0.17 * p[1]
    constraint sum(x) <= 2
"""


@pytest.mark.parametrize("backend", ["auto", "exact"])
def test_alternatives_are_the_best_combinations_of_the_components(backend):
    ranges = itertools.product([0, 1], repeat=3), range(4), [0, 1], itertools.permutations(range(3))
    objectives = [
        np.dot([5, 7, 11], x) - (k - 1.25) ** 2 + 0.3 * p[0] + 0.17 * p[1]
        for x, k, _, p in itertools.product(*ranges)
        if sum(x) <= 2
    ]
    alternatives = qdsl.parse(COMPONENTS).solve(backend, top=60, seed=1).alternatives
    assert [point.objective for point in alternatives] == pytest.approx(sorted(objectives, reverse=True)[:60])
    assert len({repr(point.values) for point in alternatives}) == 60


def test_there_are_no_more_alternatives_than_solutions():
    result = qdsl.parse("binary a, b, c constraint a + b == 1").solve(top=10)
    assert len(result.alternatives) == 4


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("binary x[3] maximize sum(x) constraint sum(x) <= 2", "optimal"),
        ("binary x[3] constraint alldiff(x)", "infeasible"),
        ("binary x[3] spin s[200] constraint alldiff(x) minimize s[1:] * s[:-1]", "infeasible"),
        ("binary x[200] constraint sum(x) >= 201", "infeasible"),
        ("binary x[200] constraint 2 * sum(x) == 201", "infeasible"),
        ("binary x[99] constraint x[i] != x[(i + 1) % 99] for i in range(99)", "infeasible"),
        ("integer k[2] in 2..10^8 constraint k[0] * k[1] == 100000007", "unsolved"),
        ("spin s[99] minimize s[i] * s[(i + 1) % 99] for i in range(99)", "feasible"),
    ],
)
def test_only_a_proof_gives_optimal_or_infeasible(text, status):
    result = qdsl.parse(text).solve(seed=1, time_limit=2 if status == "unsolved" else None)
    assert result.status == status
    assert result.answered == (not result.violations) == (status in ("optimal", "feasible"))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("text", "best"),
    [
        ("integer x in 0..7 minimize 1e18 + (x - 3)^2", 3),
        ("integer x in 1000000000..1000000007 minimize x^2 - 2000000006 * x", 1000000003),
        ("integer x in 0..7 binary y[2] maximize 1e18 - abs(x - 3) + y[0] * y[1]", 3),
    ],
)
def test_a_large_constant_does_not_hide_the_optimum(backend, text, best):
    assert qdsl.parse(text).solve(backend, seed=1).values["x"] == best


def test_raw_reads_keep_a_large_constant():
    result = qdsl.parse("integer x in 0..7 minimize 1e9 + (x - 3)^2").solve("neal", seed=1)
    assert result.sampleset.first.energy == 1e9


def test_threads_and_executors_do_not_change_the_solution():
    text = """
        spin s[4, 110]  let w = random(110, 110) - 0.5
        minimize w[i, j] * s[k, i] * s[k, j] for k in range(4) for i in range(110) for j in range(i)
    """
    model = qdsl.parse(text, seed=1)
    settings = {"seed": 2, "reads": 8, "sweeps": 3}
    expected = model.solve("anneal", threads=1, **settings).values["s"]
    np.testing.assert_array_equal(model.solve("anneal", threads=2, **settings).values["s"], expected)
    with ThreadPoolExecutor(2) as executor:
        np.testing.assert_array_equal(model.solve("anneal", executor=executor, **settings).values["s"], expected)


@pytest.mark.parametrize("backend", ["auto", "anneal", "exact"])
def test_thousands_of_small_components_are_proved(backend):
    profit = np.random.default_rng(0).integers(-3, 9, (2500, 3))
    text = "param c integer x[2500, 3] in 0..2 permutation p[2, 3] maximize sum(c * x) + p[0, 0] - p[1, 2]"
    result = qdsl.parse(f"{text} constraint sum(x, axis=1) <= 3", params={"c": profit}).solve(backend, seed=1)
    feasible = np.array([x for x in itertools.product(range(3), repeat=3) if sum(x) <= 3])
    assert (result.status, result.objective) == ("optimal", (profit @ feasible.T).max(axis=1).sum() + 2)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("constraint", ["sum(w * x, axis=1) <= 30", "sum(w * x, axis=1) >= sum(w, axis=1) - 30"])
def test_an_interrupted_solve_is_feasible_if_a_corner_is(backend, constraint):
    text = (
        f"let w = floor(10 + 20 * random(50, 40)) binary x[50, 40] maximize random(50, 40) * x constraint {constraint}"
    )
    assert qdsl.parse(text, seed=1).solve(backend, seed=1, interrupted=lambda: True).answered

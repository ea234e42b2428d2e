"""`auto` and `highs` on linear models, against dynamic programming and SciPy."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import linprog

import qdsl
from qdsl.report.result_tables import format_headline
from qdsl.search.budget import Budget
from qdsl.solvers.linear.gated_rows import find_gated_rows
from qdsl.solvers.linear.incumbent import Incumbent
from qdsl.solvers.linear.model_form import linearize_model
from qdsl.solvers.linear.relaxation import solve_relaxation
from qdsl.solvers.linear.subproblems import SubproblemSearch
from qdsl.solvers.linear.volume import solve_lagrangian

KNAPSACK = (
    "param value  param size  param limit  binary x[len(value)]  maximize value @ x  constraint size @ x <= limit"
)
FACILITIES = """
param opening  param demand  param cost  param capacity
binary used[len(opening)]
real flow[len(demand), len(opening)] in [0, 1]
minimize opening @ used + sum(cost * flow)
constraint sum(flow, axis=1) == 1
constraint demand @ flow <= capacity * used
"""


def draw_knapsack(seed, row_count=None):
    rng = np.random.default_rng(seed)
    size = rng.integers(10, 100, (row_count, 80) if row_count else 80)
    return {"value": np.atleast_2d(size).sum(axis=0) + rng.integers(1, 30, 80), "size": size, "limit": 1500}


def solve_knapsack(value, size, limit):
    best = np.zeros(limit + 1)
    for item_value, item_size in zip(value, size, strict=True):
        best[item_size:] = np.maximum(best[item_size:], best[:-item_size] + item_value)
    return best[-1]


def draw_facilities(seed):
    rng = np.random.default_rng(seed)
    demand = rng.integers(5, 30, 12)
    return {"opening": rng.uniform(20, 60, 5), "demand": demand, "cost": rng.uniform(1, 30, (12, 5)), "capacity": 90}


def solve_facilities(opening, demand, cost, capacity):
    rows = {"A_eq": np.kron(np.eye(12), np.ones(5)), "b_eq": np.ones(12), "A_ub": np.kron(demand, np.eye(5))}
    subsets = np.array(list(itertools.product([0, 1], repeat=5)))
    flows = [linprog(cost.ravel(), b_ub=capacity * used, **rows) for used in subsets]
    return min(opening @ used + flow.fun for used, flow in zip(subsets, flows, strict=True) if flow.success)


@pytest.mark.parametrize("settings", [{}, {"backend": "highs"}, {"time_limit": 60}, {"time_limit": 60, "threads": 1}])
def test_knapsack_is_proved_optimal(settings):
    params = draw_knapsack(1)
    result = qdsl.parse(KNAPSACK, params).solve(seed=1, **settings)
    expected = solve_knapsack(**params)
    assert (result.status, result.objective, result.bound, result.gap) == ("optimal", expected, expected, 0)


def test_an_open_gap_is_reported_and_a_seed_repeats():
    model = qdsl.parse(KNAPSACK, params := draw_knapsack(2, row_count=15))
    first, second = model.solve(seed=3, threads=1), model.solve(seed=3, threads=2)
    relaxed = -linprog(-params["value"], params["size"], np.full(15, 1500), bounds=(0, 1)).fun
    assert first.status == "feasible"
    assert first.objective < first.bound <= relaxed
    assert first.to_dict()["gap"] == pytest.approx(first.bound / first.objective - 1)
    assert "gap" in format_headline(first)
    assert (first.bound, first.values["x"].tolist()) == (second.bound, second.values["x"].tolist())


def test_an_interrupt_ends_branch_and_cut():
    polls = itertools.count()
    model = qdsl.parse(KNAPSACK, draw_knapsack(2, row_count=15))
    assert model.solve("highs", interrupted=lambda: next(polls) > 300).status in ("feasible", "unsolved")


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_binaries_with_continuous_flows(backend):
    params = draw_facilities(0)
    result = qdsl.parse(FACILITIES, params).solve(backend, seed=1)
    assert (result.status, result.backend) == ("optimal", "highs")
    assert result.objective == pytest.approx(solve_facilities(**params))


def test_relaxations_bound_the_optimum_and_subproblems_reach_it():
    model = qdsl.parse(FACILITIES, params := draw_facilities(1))
    form, expected = linearize_model(model.program, model.lowered)[0], solve_facilities(**params)
    incumbent, gated = Incumbent(form, Budget()), find_gated_rows(form.milp)
    relaxation = solve_relaxation(incumbent, gated, Budget(), np.inf)
    assert 0.97 * relaxation.bound < solve_lagrangian(form.milp, gated, Budget()).bound <= expected
    assert relaxation.bound <= expected + 1e-9
    SubproblemSearch(incumbent, relaxation, gated, 0).run_search(Budget(), 300)
    assert incumbent.objective == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real x in [-3, 2]  real y in [0, 4]  maximize abs(x) + min(y, 1 - x)  constraint x + y <= 0.5", 6.5),
        ("real x  minimize max(2 * x - 1, 2 - x)", 1),
        ("binary b  real x in [-2, 5]  minimize (x if b else 1 - x) + 0.5 * b  constraint x <= 2", -1.5),
        ("binary b[2]  real x in [-2, 5]  maximize b[0] * b[1] * x - 3 * b[0] - 0.25 * x", 0.75),
    ],
)
def test_piecewise_linear_reals(text, expected):
    result = qdsl.parse(text).solve("highs")
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected))


def test_an_unbounded_program_is_named():
    result = qdsl.parse("real x[2] in [0, inf]  maximize sum(x)  constraint x[0] - x[1] <= 1").solve()
    assert (result.status, result.bound) == ("not_converged", None)
    assert "unbounded" in result.notes[0]


def test_no_proof_outside_the_numerical_range():
    text = "binary b  real x in [0, inf]  minimize 5 * b - x  constraint x <= 1e12 * b  constraint x <= 3 + b"
    result = qdsl.parse(text).solve("highs")
    assert result.status != "optimal"
    assert result.bound is None


@pytest.mark.parametrize("text", ["real x  minimize exp(x) - x", "integer k[2] in 0..999  maximize k[0] * k[1]"])
def test_highs_refuses_a_nonlinear_model(text):
    with pytest.raises(qdsl.ModelError, match="linear after lowering"):
        qdsl.parse(text).solve("highs")


def test_anneal_and_small_models_do_not_import_highs():
    code = """if True:
        import sys, qdsl
        text = "binary x[{}]  maximize sum(x)  constraint sum(x) <= 3"
        qdsl.parse(text.format(8)).solve()
        qdsl.parse(text.format(80)).solve("anneal")
        assert "highspy" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("prohibitive_cost", [1e12, 3e17])
def test_a_prohibitive_cost_does_not_hide_a_small_one(prohibitive_cost):
    text = f"""binary y[5]  real x[5] in [0, inf]
        minimize [3e5, 4e12, {prohibitive_cost}, 7e3, 9e10] @ y + [26e10, 21e10, 2e10, 5e10, 12e10] @ x
        constraint sum(x) == 25.5
        constraint x <= [3, 6, 14, 13, 21] * y"""
    expected = 7e3 + 13 * 5e10 + min(9e10 + 12.5 * 12e10, prohibitive_cost + 14 * 2e10 - 1.5 * 5e10)
    result = qdsl.parse(text).solve(seed=1)
    assert result.bound is None or result.bound <= expected * (1 + 1e-10)
    assert result.status == "feasible" or result.objective == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("backend", ["auto", "highs"])
def test_a_row_that_spans_fifteen_digits_does_not_crash(backend):
    text = """binary y[5]  real x[5] in [0, inf]
        minimize [11, 1e10, 2, 15, 19] @ y + [1e4, 4e4, 12e4, 26e4, 11e4] @ x
        constraint sum(x) == 1.25e15 + 35
        constraint x <= [1e15, 28, 7, 11, 23] * y"""
    assert qdsl.parse(text).solve(backend, seed=1).status in ("unsolved", "infeasible")

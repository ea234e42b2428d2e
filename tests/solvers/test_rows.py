"""The searches on linear rows, against the optima that SciPy's MILP solver proves."""

import numpy as np
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp

import qdsl
from qdsl.reductions.chain import PRESOLVE
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.rows import solver
from qdsl.solvers.rows.program import Form, detect_form

BITS = "param cost\nparam A\nparam limit\nbinary x[len(cost)]\nminimize cost @ x + 7\nconstraint A @ x <= limit\n"
ASSIGNMENT = """
    param cost
    param size
    param capacity
    choice agent[len(cost[0])] in range(len(cost))
    minimize cost[agent[j], j] for j in range(len(cost[0]))
    constraint size[a] @ (agent == a) <= capacity[a] for a in range(len(size))
    constraint agent[0] != 1
"""


def make_rows(name, rng):
    """Return the form, the costs, and the matrix and upper limits of the rows."""
    pattern, costs, dense = rng.random((70, 40)) < 0.12, rng.integers(1, 30, 40), rng.integers(1, 50, (3, 40))
    pattern[np.arange(70)[:, None], (np.arange(70)[:, None] + [0, 7]) % 40] = True
    weighted, signs = pattern * rng.integers(1, 6, pattern.shape), rng.choice([-1, 1], 40)
    return {
        "cover": (Form.COVERING, costs, -1 * pattern, np.full(70, -1)),
        "multicover_with_free_columns": (Form.COVERING, costs - 4, -1 * pattern, np.full(70, -2)),
        "weighted_cover": (Form.COVERING, costs / 7, -weighted, -(weighted.sum(axis=1) // 3)),
        "packing": (Form.COVERING, -costs, 1 * pattern, np.full(70, 1)),
        "knapsack": (Form.KNAPSACK, -costs - dense[0], dense, dense.sum(axis=1) // 3),
        "real_knapsack": (Form.KNAPSACK, -rng.random(40), dense * np.pi, dense.sum(axis=1) * 1.0),
        "complemented_knapsack": (Form.KNAPSACK, (3 - costs) * signs, dense * signs, np.zeros(3)),
        "subset_sum": (Form.KNAPSACK, -2 * dense[0], 2 * dense[:1], np.array([701])),
    }[name]


def check_solver(model, form, expected):
    problem = PRESOLVE.apply(model.lowered.problem)[0]
    assert detect_form(problem)[0] is form
    [samples] = solver.solve([problem], Settings(seed=1, budget=Budget(work_limit=3e7)))
    objectives, violation_counts = problem.evaluate(samples.assignments)
    assert (objectives[0], violation_counts[0]) == (pytest.approx(expected), 0)
    assert samples.bound <= expected + 1e-9


def solve_reference(costs, constraints, upper=1):
    options = {"mip_rel_gap": 0}
    return milp(costs, constraints=constraints, integrality=1, bounds=Bounds(0, upper), options=options).fun


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "name",
    [
        "cover",
        "multicover_with_free_columns",
        "weighted_cover",
        "packing",
        "knapsack",
        "real_knapsack",
        "complemented_knapsack",
        "subset_sum",
    ],
)
def test_bits_reach_the_optimum(name, seed):
    form, costs, matrix, limits = make_rows(name, np.random.default_rng(seed))
    expected = solve_reference(costs, LinearConstraint(matrix, ub=limits)) + 7
    check_solver(qdsl.parse(BITS, {"cost": costs, "A": matrix, "limit": limits}), form, expected)


@pytest.mark.parametrize("limited_count", [3, 4])
@pytest.mark.parametrize("seed", range(2))
def test_assignment_reaches_the_optimum(limited_count, seed):
    rng = np.random.default_rng(seed)
    costs, sizes = rng.integers(10, 50, (4, 32)), rng.integers(5, 25, (limited_count, 32))
    capacities, upper = sizes.sum(axis=1) // 5, np.ones((4, 32))
    upper[1, 0] = 0
    loads = (np.eye(limited_count, 4)[:, :, None] * sizes[:, None]).reshape(limited_count, -1)
    constraints = [LinearConstraint(loads, ub=capacities), LinearConstraint(np.tile(np.eye(32), 4), 1, 1)]
    model = qdsl.parse(ASSIGNMENT, {"cost": costs, "size": sizes, "capacity": capacities})
    check_solver(model, Form.ASSIGNMENT, solve_reference(costs.ravel(), constraints, upper.ravel()))


@pytest.mark.parametrize("name", ["cover", "knapsack"])
def test_infeasible_rows_give_no_solution(name):
    _, costs, matrix, limits = make_rows(name, np.random.default_rng(0))
    limits[0] = -1000
    problem = qdsl.parse(BITS, {"cost": costs, "A": matrix, "limit": limits}).lowered.problem
    [samples] = solver.solve([problem], Settings(budget=Budget(work_limit=1e6)))
    assert samples.certificate is None
    assert problem.evaluate(samples.assignments)[1].all()


@pytest.mark.parametrize("name", ["cover", "packing", "knapsack"])
def test_an_interrupted_search_is_still_feasible(name):
    _, costs, matrix, limits = make_rows(name, np.random.default_rng(0))
    problem = qdsl.parse(BITS, {"cost": costs, "A": matrix, "limit": limits}).lowered.problem
    [samples] = solver.solve([problem], Settings(budget=Budget(is_interrupted=lambda: True)))
    assert not problem.evaluate(samples.assignments)[1].any()


def test_a_column_with_both_signs_is_declined():
    _, costs, matrix, limits = make_rows("knapsack", np.random.default_rng(0))
    matrix[0, 0] *= -1
    assert detect_form(qdsl.parse(BITS, {"cost": costs, "A": matrix, "limit": limits}).lowered.problem) is None


def test_alternatives_come_from_the_general_search():
    _, costs, matrix, limits = make_rows("cover", np.random.default_rng(0))
    result = qdsl.parse(BITS, {"cost": costs, "A": matrix, "limit": limits}).solve("anneal", seed=1, top=3)
    assert len(result.alternatives) >= 2

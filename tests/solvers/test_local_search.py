"""The local search solver against enumeration and other solvers, and the effect of its settings."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import LinearConstraint, linear_sum_assignment, milp
from support.structured_problems import (
    add_indicators,
    add_maximum,
    draw_problem,
    enumerate_assignments,
    find_best_objective,
    make_constraints,
    make_cost,
    make_factors,
    make_forbidden_difference_problem,
    make_knapsack_problem,
    make_linear_expressions,
    make_makespan_problem,
    make_permutation_problem,
    make_qap_problem,
    make_tsp_problem,
)

from qdsl.problem import Polynomials, Problem, Terms
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.local_search.kernels.minimax import RowMinimaxKernel, TableMinimaxKernel, match_minimax
from qdsl.solvers.local_search.solver import solve


def solve_problem(problem, settings):
    return solve([problem], settings)[0]


def solve_best_objective(problem, **settings):
    return find_best_objective(problem, solve_problem(problem, Settings(**settings)).assignments)


def make_qap(n):
    return make_qap_problem(*np.random.default_rng(n).integers(10, size=(2, n, n)))


def make_queens(n):
    return make_forbidden_difference_problem(n, lambda rows, columns: rows == abs(columns))


@pytest.mark.parametrize("seed", range(150))
def test_reaches_the_optimum_of_any_small_problem(seed):
    problem = draw_problem(np.random.default_rng(seed))
    reads = solve_problem(problem, Settings(seed=seed))
    assert ((reads.assignments >= 0) & (reads.assignments < problem.domain_sizes[: problem.decision_count])).all()
    assert find_best_objective(problem, reads.assignments) == pytest.approx(
        find_best_objective(problem, enumerate_assignments(problem))
    )


@pytest.mark.parametrize("seed", range(3))
def test_knapsack_matches_branch_and_bound(seed):
    rng = np.random.default_rng(seed)
    profit, weights = rng.integers(1, 100, 40), rng.integers(1, 100, (3, 40))
    capacity = weights.sum(axis=1) // 3
    exact = milp(-profit, constraints=LinearConstraint(weights, ub=capacity), integrality=1, bounds=(0, 1))
    assert solve_best_objective(make_knapsack_problem(profit, weights, capacity), seed=seed) == pytest.approx(exact.fun)


def test_linear_assignment_matches_the_hungarian_method():
    costs = np.random.default_rng(0).integers(100, size=(25, 25))
    problem = make_permutation_problem(25, *(make_factors([[row]], costs[row], 1.0) for row in range(25)))
    assert solve_best_objective(problem) == costs[linear_sum_assignment(costs)].sum()


def test_tsp_on_a_grid_uses_only_unit_edges():
    points = np.indices((10, 10)).reshape(2, -1).T
    assert solve_best_objective(make_tsp_problem(np.linalg.norm(points[:, None] - points, axis=2))) == pytest.approx(
        100
    )


def test_makespan_finds_a_planted_balance():
    cuts = np.sort(np.random.default_rng(0).integers(500, size=(6, 5)), axis=1)
    times = np.diff(cuts, prepend=0, append=500).ravel()
    assert solve_best_objective(make_makespan_problem(times[times > 0], 6)) == 500


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("arity", [2, 3])
def test_minimax_matches_enumeration(seed, arity):
    rng = np.random.default_rng(seed)
    problem = add_indicators(
        make_permutation_problem(6, make_factors([[0, 1], [2, 3], [4, 5]], np.eye(6, k=1))), np.arange(6)
    )
    scope = np.repeat([rng.permutation(6)[:arity] for _ in range(8)], 9, axis=0)
    indicators = problem.first_indicator[scope] + rng.integers(6, size=scope.shape)
    variables = np.where(rng.random(scope.shape) < 0.5, scope, indicators)
    terms = Terms(np.arange(72) // 9, variables, rng.integers(1, 9, 72) * rng.choice([-1.0, 1.0], 72))
    expressions = Polynomials.from_blocks(np.zeros(8), [terms])
    problem = add_maximum(problem, expressions.add_constant(-expressions.compute_bounds(problem.domain_sizes)[0].min()))
    problem = replace(problem, costs=(make_cost([len(problem.domain_sizes) - 1], 0.5),))
    kernel = match_minimax(problem)(make_rng(0), 1)
    assert type(kernel) is (TableMinimaxKernel if arity == 2 else RowMinimaxKernel)
    assert solve_best_objective(problem, seed=seed) == find_best_objective(problem, enumerate_assignments(problem))


def test_large_integer_domains_are_solved_exactly():
    matrix, planted = np.array([[1000, 999, 3], [999, 998, 1], [1, 0, 7]]), np.array([2**37 + 5, 2**38 - 3, 12345])
    targets = matrix @ planted
    squares = make_constraints(
        make_linear_expressions(np.tile(np.arange(3), (3, 1)), matrix), targets, targets, weight=1.0
    )
    reads = solve_problem(replace(Problem.from_domain_sizes(np.full(3, 2**39)), constraints=(squares,)), Settings())
    assert reads.certificate
    assert reads.assignments[0].tolist() == planted.tolist()


def test_integers_under_equalities_match_milp():
    rng = np.random.default_rng(1)
    weights, costs = rng.integers(1, 30, (2, 6)), rng.integers(-50, 50, 6)
    totals = weights @ rng.integers(1000, size=6)
    rows = make_constraints(make_linear_expressions(np.tile(np.arange(6), (2, 1)), weights), totals, totals)
    problem = replace(
        Problem.from_domain_sizes(np.full(6, 1000)), costs=(make_cost(np.arange(6), costs),), constraints=(rows,)
    )
    constraints = LinearConstraint(weights, totals, totals)
    exact = milp(costs, constraints=constraints, integrality=1, bounds=(0, 999), options={"mip_rel_gap": 0})
    assert solve_best_objective(problem) == pytest.approx(exact.fun)


def test_reaching_the_bound_ends_the_search_before_its_deadline():
    reads = solve_problem(make_queens(60), Settings(budget=Budget.from_seconds(1e6), threads=2))
    columns = reads.assignments[0]
    assert reads.certificate
    assert len(set(columns)) == len(set(columns + np.arange(60))) == len(set(columns - np.arange(60))) == 60


def test_no_certificate_above_the_lower_bound():
    assert not solve_problem(make_qap(8), Settings()).certificate
    assert not solve_problem(make_queens(3), Settings()).certificate


@pytest.mark.parametrize("problem", [make_qap(14), make_queens(30), make_makespan_problem(np.arange(1, 14) ** 2, 3)])
def test_result_is_independent_of_thread_count(problem):
    first, threaded = (solve_problem(problem, Settings(seed=5, threads=threads)).assignments for threads in (1, 3))
    assert first.tolist() == threaded.tolist()


def test_seeds_differ():
    first, second = (solve_problem(make_queens(30), Settings(seed=seed)).assignments[0] for seed in (1, 2))
    assert first.tolist() != second.tolist()


@pytest.mark.parametrize(
    "problem", [make_qap(7), make_queens(8), make_makespan_problem(np.array([7, 5, 4, 4, 3, 3, 2, 6]), 3)]
)
def test_top_returns_the_k_best_solutions(problem):
    def get_lowest_objectives(states):
        objective, violation_counts = problem.evaluate(np.unique(states, axis=0))
        return np.sort(objective[violation_counts == 0])[:5].tolist()

    assert get_lowest_objectives(solve_problem(problem, Settings(top=5)).assignments) == get_lowest_objectives(
        enumerate_assignments(problem)
    )


@pytest.mark.parametrize("reads", [1, 7])
def test_reads_are_counted(reads):
    assert len(solve_problem(make_qap(12), Settings(reads=reads, sweeps=10)).assignments) == reads


def test_more_sweeps_give_a_lower_objective():
    assert solve_best_objective(make_qap(60), reads=1, sweeps=2_000) < solve_best_objective(
        make_qap(60), reads=1, sweeps=2
    )


@pytest.mark.parametrize(
    "settings", [Settings(budget=Budget(is_interrupted=lambda: True)), Settings(budget=Budget(0.0))]
)
def test_exhausted_budget_returns_a_valid_permutation(settings):
    assert sorted(solve_problem(make_qap(40), settings).assignments[0]) == list(range(40))


def test_progress_is_reported_until_an_interrupt():
    messages = []
    solve_problem(
        make_qap(20),
        Settings(budget=Budget.from_seconds(1e6).add_interrupt(lambda: bool(messages)), progress=messages.append),
    )
    assert messages[0].startswith("annealing: ")


def test_results_are_in_problem_order():
    problems = [make_qap(8), make_qap(3), make_queens(20), make_qap(4)]
    results = solve(problems, Settings())
    expected = [
        0 if problem is problems[2] else find_best_objective(problem, enumerate_assignments(problem))
        for problem in problems
    ]
    assert [
        find_best_objective(problem, reads.assignments) for problem, reads in zip(problems, results, strict=True)
    ] == expected


def test_problems_beyond_the_grace_period_get_a_feasible_corner_assignment():
    problem = make_knapsack_problem(np.arange(1, 9), np.ones((1, 8)), np.array([3]))
    # Each reading of this clock advances it by a second, so the grace period ends at once.
    budget = Budget(deadline=0.0, clock=itertools.count(1).__next__)
    for reads in solve([problem] * 3, Settings(budget=budget)):
        assert find_best_objective(problem, reads.assignments) == 0
        assert reads.certificate is None

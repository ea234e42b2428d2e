"""Each kernel's deltas and running sums, against `Problem.evaluate`."""

from dataclasses import replace

import numpy as np
import pytest
from support.structured_problems import (
    add_indicators,
    draw_problem,
    enumerate_assignments,
    find_best_objective,
    make_constraints,
    make_cost,
    make_factors,
    make_forbidden_difference_problem,
    make_knapsack_problem,
    make_linear_expressions,
    make_permutation_problem,
    make_qap_problem,
    make_tsp_problem,
)

from qdsl.problem import Encoding, Problem
from qdsl.search.settings import Settings
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.local_search.factor_graph import build_template
from qdsl.solvers.local_search.kernels.general import GeneralKernel
from qdsl.solvers.local_search.kernels.knapsack import KnapsackKernel
from qdsl.solvers.local_search.kernels.pairwise import PairwiseKernel
from qdsl.solvers.local_search.kernels.qap import QapKernel
from qdsl.solvers.local_search.kernels.tsp import TspKernel
from qdsl.solvers.local_search.operator_selection import select_operators
from qdsl.solvers.local_search.solver import select_kernel, solve


def configure_kernel(kernel, temperature):
    """Set `temperature`, and fix every constraint weight at 1."""
    for name in ("weight_growth", "weight_decay", "min_weight", "max_weight"):
        kernel.search[name] = 1.0
    kernel.search["temperature"], kernel.search["target"], kernel.search["cutoff"] = temperature, -np.inf, np.inf
    return kernel


def run_steps(kernel, steps, work):
    """Return, after each step, the state and the running objective, violation count and penalty delta sum."""
    states, readings = [], []
    for _ in range(steps):
        kernel.search["work_limit"] = kernel.search["work"] + work
        kernel.run_moves()
        states.append(kernel.decode_state(kernel.state))
        readings.append([kernel.search[name] for name in ("objective", "violation_count", "hard_delta_sum")])
    return np.array(states), *np.array(readings).T


def assert_running_sums(problem, kernel):
    states, objectives, violation_counts, _ = run_steps(kernel, 40, 1_000)
    expected, expected_violations = problem.evaluate(states)
    assert objectives == pytest.approx(expected, abs=1e-7)
    assert violation_counts.tolist() == expected_violations.tolist()
    is_occupied = kernel.context.objectives < np.inf
    for state, objective in zip(
        kernel.context.solutions[is_occupied], kernel.context.objectives[is_occupied], strict=True
    ):
        assert find_best_objective(problem, kernel.decode_state(state)[None]) == pytest.approx(objective, abs=1e-7)
    return states


def make_general_kernel(problem, seed):
    template = build_template(problem)
    return configure_kernel(GeneralKernel(template, select_operators(template), make_rng(seed), 3), 5.0)


@pytest.mark.parametrize("seed", range(150))
def test_general_running_sums_match_evaluation(seed):
    problem = draw_problem(np.random.default_rng(seed))
    if (problem.domain_sizes[: problem.decision_count] > 1).any():
        assert_running_sums(problem, make_general_kernel(problem, seed))


@pytest.mark.parametrize("seed", range(150))
def test_general_delta_matches_evaluation(seed):
    problem = draw_problem(np.random.default_rng(seed))
    factors = tuple(factors for factors in problem.factors if not factors.is_hard or factors.scope.shape[1] > 1)
    problem = replace(
        problem, constraints=tuple(rows for rows in problem.constraints if not rows.is_hard), factors=factors
    )
    if (problem.domain_sizes[: problem.decision_count] > 1).any():
        states, _, _, hard_delta_sums = run_steps(make_general_kernel(problem, seed), 200, 1)
        # The delta in excess of the objective's must equal the change in the number of violated factors.
        assert np.diff(hard_delta_sums) == pytest.approx(np.abs(np.diff(problem.evaluate(states)[1])), abs=1e-7)


def test_general_delta_on_dense_links():
    rng = np.random.default_rng(0)
    problem = make_qap_problem(rng.normal(size=(40, 40)), rng.normal(size=(40, 40)))
    kernel = make_general_kernel(problem, 0)
    assert len(np.unique(assert_running_sums(problem, kernel), axis=0)) > 10
    assert kernel.search["hard_delta_sum"] < 1e-7


def add_factors(problem, *factors):
    return replace(problem, factors=(*problem.factors, *factors))


def draw_distances(rng, n, symmetric):
    distance = rng.integers(1, 30, (n, n))
    return distance + distance.T if symmetric else distance


def make_cycle(rng, n):
    return make_tsp_problem(draw_distances(rng, n, True))


def make_asymmetric_cycle(rng, n):
    return make_tsp_problem(draw_distances(rng, n, False))


def make_shuffled_cycle(rng, n):
    order, distance = rng.permutation(n), draw_distances(rng, n, False)
    edges = np.column_stack([order, np.roll(order, -1)])
    return make_permutation_problem(
        n, make_factors(edges[::2], distance, -2.0), make_factors(edges[1::2, ::-1], distance.T, -2.0)
    )


def make_path(rng, n):
    return make_tsp_problem(draw_distances(rng, n, rng.integers(2)), closed=False)


def make_path_with_depot(rng, n):
    return add_factors(
        make_path(rng, n), make_factors([[0]], rng.random(n), 9.0), make_factors([[n - 1]], rng.random(n), 20.0)
    )


def make_cycle_with_fixed_node(rng, n):
    problem = add_indicators(make_asymmetric_cycle(rng, n), [2])
    return replace(
        problem, constraints=(make_constraints(make_linear_expressions([problem.first_indicator[2] + 3]), 1, 1),)
    )


def make_path_with_fixed_ends(rng, n):
    problem = add_factors(make_path(rng, n), make_factors([[n - 1]], np.arange(n) > 1))
    return replace(problem, constraints=(make_constraints(make_linear_expressions([0]), 1, 1),))


def make_two_cycles(rng, n):
    edges = [[0, 1], [1, 2], [2, 0], *zip(range(3, n), [*range(4, n), 3], strict=True)]
    return make_permutation_problem(n, make_factors(edges, draw_distances(rng, n, True), 1.0))


def make_qap(rng, n):
    problem = make_qap_problem(rng.integers(3, size=(n, n)), draw_distances(rng, n, rng.integers(2)))
    return add_factors(problem, make_factors([[1], [3]], rng.random(n), [5.0, -7.0]))


def make_queens(rng, n):
    problem = make_forbidden_difference_problem(n, lambda rows, columns: rows == abs(columns))
    return add_factors(problem, make_factors([[0, 4], [5, 1]], rng.normal(size=(n, n)), 1.0))


def make_colouring(rng, n):
    edges = np.column_stack(np.triu_indices(n, 1))
    conflicts = make_factors(edges[rng.random(len(edges)) < 0.3], np.eye(4))
    factors = (conflicts, make_factors(edges, np.eye(4), rng.normal(size=len(edges))))
    return replace(Problem.from_domain_sizes(np.full(n, 4), Encoding.ONEHOT), factors=factors)


def make_knapsack(rng, n):
    weights, pairs = rng.integers(1, 9, (2, n)), rng.integers(n, size=(n, 2))
    problem = make_knapsack_problem(rng.integers(9, size=n), weights, weights.sum(axis=1) // 2)
    count = make_constraints(make_linear_expressions(np.arange(n)), 2, 3, weight=0.5)
    return replace(
        problem, costs=(*problem.costs, make_cost(pairs, rng.normal(size=n))), constraints=(*problem.constraints, count)
    )


TSP_FACTORIES = [
    make_cycle,
    make_asymmetric_cycle,
    make_shuffled_cycle,
    make_path,
    make_path_with_depot,
    make_cycle_with_fixed_node,
    make_path_with_fixed_ends,
]
KERNEL_TYPES = dict.fromkeys(TSP_FACTORIES, TspKernel)
KERNEL_TYPES |= {
    make_two_cycles: QapKernel,
    make_qap: QapKernel,
    make_queens: PairwiseKernel,
    make_colouring: PairwiseKernel,
}
KERNEL_TYPES[make_knapsack] = KnapsackKernel


@pytest.mark.parametrize(
    "make_problem", [make_problem for make_problem in KERNEL_TYPES if make_problem is not make_path_with_fixed_ends]
)
@pytest.mark.parametrize("n", [6, 7, 23])
def test_specialised_running_sums_match_evaluation(make_problem, n):
    problem = make_problem(np.random.default_rng(n), n)
    kernel = configure_kernel(select_kernel(problem)(make_rng(n), 3), 30.0)
    assert type(kernel) is KERNEL_TYPES[make_problem]
    assert len(np.unique(assert_running_sums(problem, kernel), axis=0)) > 3


@pytest.mark.parametrize("make_problem", [make_queens, make_colouring])
def test_pairwise_delta_matches_evaluation(make_problem):
    problem = make_problem(np.random.default_rng(0), 9)
    states, _, _, hard_delta_sums = run_steps(configure_kernel(select_kernel(problem)(make_rng(0), 1), 2.0), 300, 1)
    assert hard_delta_sums[-1] > 10
    assert np.diff(hard_delta_sums) == pytest.approx(np.abs(np.diff(problem.evaluate(states)[1])), abs=1e-7)


def test_knapsack_delta_matches_evaluation():
    problem = make_knapsack(np.random.default_rng(0), 20)
    kernel = configure_kernel(select_kernel(replace(problem, constraints=problem.constraints[1:]))(make_rng(0), 1), 5.0)
    run_steps(kernel, 1, 20_000)
    assert type(kernel) is KnapsackKernel
    assert kernel.search["hard_delta_sum"] < 1e-9 < kernel.search["soft_delta_sum"]


@pytest.mark.parametrize("make_problem", KERNEL_TYPES)
@pytest.mark.parametrize("seed", range(3))
def test_special_kernels_reach_the_optimum(make_problem, seed):
    problem = make_problem(np.random.default_rng(seed), 7)
    reads = solve([problem], Settings(seed=seed))[0]
    assert find_best_objective(problem, reads.assignments) == pytest.approx(
        find_best_objective(problem, enumerate_assignments(problem))
    )

"""One check holds every reduction to enumeration: it preserves the feasible assignments and their objectives."""

from dataclasses import replace

import numpy as np
import pytest
from support.structured_problems import (
    add_indicators,
    add_maximum,
    draw_problem,
    enumerate_assignments,
    make_constraints,
    make_cost,
    make_factors,
    make_linear_expressions,
    make_one_hot_tsp_problem,
    make_qap_problem,
)

import qdsl
from qdsl.problem import Encoding, Problem
from qdsl.problem.connectivity import ComponentEvaluator, label_components
from qdsl.reductions.chain import PRESOLVE
from qdsl.reductions.components import split_problem
from qdsl.reductions.enforce_one_hot_penalties import EnforceOneHotPenalties
from qdsl.reductions.fix_variables import FREE, FixVariables, substitute_values
from qdsl.reductions.subdomains import RestrictValues, Subdomains
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.local_search.kernels.qap import QapKernel
from qdsl.solvers.local_search.kernels.tsp import TspKernel
from qdsl.solvers.local_search.solver import select_kernel


def enumerate_feasible(problem, invert=lambda assignments: assignments):
    assignments = enumerate_assignments(problem)
    objectives, violation_counts = problem.evaluate(assignments)
    is_feasible = violation_counts == 0
    return dict(zip(map(tuple, invert(assignments)[is_feasible].tolist()), objectives[is_feasible], strict=True))


def check_reduction(problem, reduction=PRESOLVE):
    """Return the reduced problem, after comparing its solutions with those of `problem`."""
    if not reduction.accepts(problem):
        return problem
    reduced, inverse = reduction.apply(problem)
    actual = enumerate_feasible(reduced, lambda assignments: reduction.invert(assignments, inverse))
    expected = enumerate_feasible(problem)
    assert actual == pytest.approx(expected if reduction.is_equivalent else {key: expected[key] for key in actual})
    return reduced


def get_kernel_type(problem):
    return type(select_kernel(PRESOLVE.apply(problem)[0])(make_rng(0), 1))


def make_unit_sums(seed):
    rng = np.random.default_rng(seed)
    problem = add_indicators(Problem.from_domain_sizes(np.array([2, 3, *[2] * 9])), [1])
    problem = add_maximum(problem, make_linear_expressions(rng.permutation(11)[:6].reshape(2, 3), 2))
    grid = 2 + (rng.permutation(9) if seed % 3 else np.arange(9)).reshape(3, 3)
    blocks = []
    for scopes in (grid, grid.T, grid[:1, :2], grid[1:2, :1]):
        scale, (lower, upper) = rng.choice([1, -2]), [(1, 1), (1, 1), (1, 1), (0, 1), (1, 2)][rng.integers(5)]
        blocks.append(
            make_constraints(
                make_linear_expressions(scopes, scale).add_constant(4), *(4 + np.sort([lower * scale, upper * scale]))
            )
        )
    costs = tuple(
        make_cost(rng.integers(len(problem.domain_sizes), size=(9, d)), rng.normal(size=9)) for d in (1, 2, 3)
    )
    pairs = rng.permutation(grid.ravel())[:6].reshape(3, 2)
    factors = (make_factors(pairs[:1], [[0, 0], [1, 0]]), make_factors(pairs[1:], rng.normal(size=(2, 2)), [1.0, -2.0]))
    factors += (make_factors([[1, grid[0, 0]]], rng.normal(size=(3, 2)), 1.0),)
    return replace(problem, constraints=tuple(blocks[: rng.integers(1, 5)]), costs=costs, factors=factors[: seed % 4])


MODELS = [
    "binary x[3, 3] constraint sum(x, axis=0) <= 1 constraint sum(x, axis=1) >= 1 minimize x[0, 1] - x[1, 1] * x[2, 0]",
    "choice c[3] in range(3) constraint c[i] != c[j] for i in range(3) for j in range(i) minimize c[0] - c[1]",
    "choice c[3] in range(3) constraint sum(c == k) <= 1 for k in range(3) minimize (c[0] == 1) * (c[1] == 2)",
    "spin s[5] constraint s[0] == 1 constraint s[1] <= 0 minimize s[1:] @ s[:-1] + 3 * (s[1] != s[2])",
    "binary b[5], y[2] let v = [1, 2, 4, 8, -16] @ b minimize (v - 3 + y[0])^2 + 0.5 * v + 7 + y[0] * y[1]",
    "binary x[2, 3] minimize [1, -2, 3] * x[0] - x[1] penalty 0.1 * (sum(x, axis=1) - 1)^2",
]


@pytest.mark.parametrize(
    "reduction", [PRESOLVE, *PRESOLVE.reductions, EnforceOneHotPenalties()], ids=lambda each: type(each).__name__
)
def test_reduction_preserves_solutions(reduction):
    problems = [qdsl.parse(text).lowered.problem for text in MODELS]
    problems += [draw_problem(np.random.default_rng(seed)) for seed in range(60)] + list(map(make_unit_sums, range(40)))
    changed = [check_reduction(problem, reduction) is not problem for problem in problems]
    assert any(changed)


@pytest.mark.parametrize("seed", range(60))
def test_substitution_keeps_the_solutions_with_those_values(seed):
    rng = np.random.default_rng(seed)
    problem = draw_problem(rng)
    values = rng.integers(problem.domain_sizes[: problem.decision_count])
    fixed = np.where(rng.random(problem.decision_count) < 0.5, values, FREE)
    for group in problem.permutations:
        fixed[group] = FREE
    solutions = enumerate_feasible(problem)
    expected = {key: value for key, value in solutions.items() if ((fixed == FREE) | (fixed == key)).all()}
    actual = enumerate_feasible(substitute_values(problem, fixed), lambda each: FixVariables().invert(each, fixed))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(40))
def test_subdomains_keep_the_solutions_within_them(seed):
    rng = np.random.default_rng(seed)
    problem = draw_problem(rng)
    sizes = problem.domain_sizes[: problem.decision_count]
    values, is_paired = rng.integers(sizes), (rng.random(len(sizes)) < 0.4) & (sizes > 1)
    for group in problem.permutations:
        values[group], is_paired[group] = rng.permutation(len(group)), False
    fixed = np.where((rng.random(len(sizes)) < 0.4) & ~is_paired, values, FREE)
    pairs = np.column_stack([values, (values + 1) % sizes])[is_paired]
    subdomains = Subdomains.from_fixed(problem, fixed, pairs, np.flatnonzero(is_paired))
    expected = {
        key: value
        for key, value in enumerate_feasible(problem).items()
        if ((fixed == FREE) | (fixed == key)).all() and (pairs == np.array(key)[is_paired, None]).any(axis=1).all()
    }
    restricted = RestrictValues(subdomains).apply(problem)[0]
    assert enumerate_feasible(restricted, subdomains.decode_assignments) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(60))
def test_components_add_up_to_the_problem(seed):
    problem = draw_problem(np.random.default_rng(seed))
    labels, assignments = label_components(problem), enumerate_assignments(problem)
    expected = problem.evaluate(assignments)
    parts = [part.problem.evaluate(assignments[:, part.decisions]) for part in split_problem(problem, labels)]
    np.testing.assert_allclose(np.sum(parts, axis=0), expected, atol=1e-9)
    objectives, violation_counts = ComponentEvaluator(problem, labels).evaluate(assignments)
    np.testing.assert_allclose(objectives.sum(axis=1) + problem.sum_costs().constant, expected[0], atol=1e-9)
    np.testing.assert_array_equal(violation_counts.sum(axis=1), expected[1])


def test_a_grid_of_bits_becomes_a_permutation():
    problem = check_reduction(make_one_hot_tsp_problem(np.random.default_rng(0).integers(1, 9, (3, 3))))
    assert (problem.decision_count, len(problem.permutations), problem.constraints) == (3, 1, ())


@pytest.mark.parametrize("order", [1, -1])
def test_a_tour_in_bits_is_detected_whichever_sum_comes_first(order):
    problem = make_one_hot_tsp_problem(np.random.default_rng(0).random((7, 7)))
    assert get_kernel_type(replace(problem, constraints=problem.constraints[::order])) is TspKernel


def test_an_assignment_in_bits_is_detected():
    flow, distance = np.random.default_rng(0).integers(1, 20, (2, 6, 6))
    i, a, j, b = np.indices((6, 6, 6, 6)).reshape(4, -1)
    products = make_cost(np.column_stack([6 * i + a, 6 * j + b]), (flow + flow.T)[i, j] * (distance + distance.T)[a, b])
    problem = replace(make_one_hot_tsp_problem(distance), costs=(products,))
    assert get_kernel_type(problem) is QapKernel is get_kernel_type(make_qap_problem(flow, distance))


@pytest.mark.parametrize(("value_count", "permutations"), [(4, 1), (3, 0)])
def test_choices_that_all_differ_become_a_permutation(value_count, permutations):
    problem = add_indicators(Problem.from_domain_sizes(np.full(4, 4), Encoding.ONEHOT), np.arange(4))
    at_most_one = make_constraints(
        make_linear_expressions(problem.first_indicator[:4] + np.arange(value_count)[:, None]), high=1
    )
    assert len(check_reduction(replace(problem, constraints=(at_most_one,))).permutations) == permutations


@pytest.mark.parametrize(
    ("value_count", "condition", "permutations"),
    [
        (4, "c[i] != c[j]", 1),
        (5, "c[i] != c[j]", 0),
        (4, "c[i] != c[j] + 1", 0),
        (4, "c[i] != c[j] or i + j == 3", 0),
    ],
)
def test_choices_that_differ_pair_by_pair_become_a_permutation(value_count, condition, permutations):
    model = qdsl.parse(f"""
        choice c[5] in range({value_count})
        constraint {condition} for i in range(4) for j in range(i)
        constraint c[4] != c[2]
        minimize c[0] * c[1] - c[4]
    """)
    assert len(check_reduction(model.lowered.problem).permutations) == permutations


@pytest.mark.parametrize(
    ("conditions", "permutations"),
    [
        (["1 <= rows <= 1", "1 <= columns <= 1"], 1),
        (["rows <= 1", "columns >= 1"], 1),
        (["1 - rows >= 0", "any(x, axis=0)"], 1),
        (["rows <= 1", "columns <= 1", "sum(x) == 3"], 1),
        (["rows == 1", "columns == 1", "rows == 1"], 1),
        (["rows <= 1", "columns <= 1", "sum(x) >= 2"], 0),
        (["rows <= 1", "columns[:2] >= 1"], 0),
        (["rows <= [2, 1, 1]", "columns >= [1, 2, 1]"], 0),
        (["rows <= 1", "columns >= 2"], 0),
    ],
)
def test_inequalities_without_slack_become_equalities(conditions, permutations):
    text = "binary x[3, 3] let rows = sum(x, axis=1) let columns = sum(x, axis=0) minimize x[0, 1] - x[1, 1] * x[2, 0]"
    model = qdsl.parse(" constraint ".join([text, *conditions]))
    assert len(check_reduction(model.lowered.problem).permutations) == permutations

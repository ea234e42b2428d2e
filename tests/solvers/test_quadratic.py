import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize, sparse
from support.quadratic_problems import draw_correlated_rows, enumerate_box, make_quadratic_problem

import qdsl
from qdsl.lowering import lower_program
from qdsl.problem import Encoding
from qdsl.problem.quadratic_form import QuadraticForm
from qdsl.reductions.chain import PRESOLVE
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.dispatch import anneal_problems
from qdsl.solvers.integer_qp import root_relaxation
from qdsl.solvers.integer_qp.objective import QuadraticObjective
from qdsl.solvers.table import select_solver


def uses_quadratic_solver(problem):
    return "local_search" not in select_solver(PRESOLVE.apply(problem)[0]).module


def solve_problem(problem, **settings):
    assert uses_quadratic_solver(problem)
    (reads,) = anneal_problems([problem], Settings(**settings))
    assert ((reads.assignments >= 0) & (reads.assignments < problem.domain_sizes)).all()
    return reads, problem.evaluate(reads.assignments)[0]


def make_small_problem(seed):
    """Return a random problem: convex or not, of any rank, with its continuous optimum inside or outside the box."""
    random = np.random.default_rng(seed)
    sizes = random.choice([1, 2, 2, 3, 5, 8, 16], random.integers(1, 5)) if seed % 3 else np.full(seed % 11 + 1, 2)
    size, count = len(sizes), random.integers(1, 2 * len(sizes) + 2)
    rows = draw_correlated_rows(random, count, size, random.choice([0, 0.9, 0.9999])) * 10 ** random.uniform(
        -1, 1, size
    )
    targets = rows @ (random.uniform(-0.3, 1.3, size) * (sizes - 1)) + random.choice([0, 1]) * random.normal(size=count)
    linear, pairs = random.normal(size=size), random.normal(size=(size, size))
    return [
        make_quadratic_problem(sizes, rows=rows, targets=targets),
        make_quadratic_problem(sizes, linear, None, rows, targets),
        make_quadratic_problem(sizes, -2 * targets @ rows, rows.T @ rows),
        make_quadratic_problem(sizes, 5 * linear, pairs),
        make_quadratic_problem(sizes, linear, pairs, rows, targets, random.normal(1, 1, count)),
    ][seed % 5]


def test_small_problems_reach_the_enumerated_optimum():
    problems = [make_small_problem(seed) for seed in range(300)]
    for problem, reads in zip(problems, anneal_problems(problems, Settings()), strict=True):
        optimum = problem.evaluate(enumerate_box(problem.domain_sizes))[0].min()
        assert problem.evaluate(reads.assignments)[0].min() == pytest.approx(optimum, rel=1e-9, abs=1e-9)


@pytest.mark.parametrize("sizes", [[2] * 12, [9] * 4], ids=["bits", "integers"])
def test_top_returns_the_k_best_states(sizes):
    random = np.random.default_rng(1)
    rows = random.normal(size=(15, len(sizes)))
    problem = make_quadratic_problem(np.array(sizes), rows=rows, targets=rows @ np.array(sizes) / 3)
    reads, energies = solve_problem(problem, top=6)
    assert len(np.unique(reads.assignments, axis=0)) == 6
    assert np.sort(energies) == pytest.approx(np.sort(problem.evaluate(enumerate_box(sizes))[0])[:6])


@pytest.mark.parametrize(("size", "bits", "condition"), [(8, 8, 1e8), (20, 30, 1e6), (40, 16, 1e4), (6, 50, 10)])
def test_planted_optimum_of_an_ill_conditioned_problem(size, bits, condition):
    random = np.random.default_rng(size)
    left, right = np.linalg.qr(random.normal(size=(2, size, size)))[0]
    rows, point = left * np.geomspace(1, 1 / condition, size) @ right, random.integers(2**bits, size=size)
    targets = (rows.astype(np.longdouble) @ point).astype(float)
    reads, _ = solve_problem(make_quadratic_problem(np.full(size, 2**bits), rows=rows, targets=targets))
    assert reads.assignments[0].tolist() == point.tolist()


def test_largest_domain_is_solved_exactly():
    point = [2**53 - 3, 5]
    problem = make_quadratic_problem(np.full(2, 2**53), rows=[[1, -1], [0, 3]], targets=[point[0] - point[1], 15])
    reads, _ = solve_problem(problem)
    assert reads.assignments[0].tolist() == point
    assert reads.certificate


def test_a_proof_agrees_with_enumeration_on_a_correlated_grid():
    random = np.random.default_rng(3)
    rows = draw_correlated_rows(random, 6, 3, 0.999)
    problem = make_quadratic_problem(np.full(3, 64), rows=rows, targets=rows @ [70.3, 20.6, 31.2])
    reads, energies = solve_problem(problem)
    assert reads.certificate
    assert energies[0] == pytest.approx(problem.evaluate(enumerate_box(problem.domain_sizes))[0].min())


def test_a_long_chain_of_integers_is_solved_without_dense_matrices():
    point = np.random.default_rng(0).integers(1000, size=1500)
    rows = sparse.vstack(
        [sparse.eye_array(1500), 30 * (sparse.eye_array(1499, 1500) - sparse.eye_array(1499, 1500, k=1))]
    )
    reads, _ = solve_problem(make_quadratic_problem(np.full(1500, 1000), rows=rows, targets=rows @ point))
    assert reads.assignments[0].tolist() == point.tolist()


@pytest.mark.parametrize("powers", [[1, 2, 4, 8], [8, -16, 2, 1, 4], [-1, 2, -4, 8]], ids=str)
def test_binary_expansions_keep_their_optimum(powers):
    random = np.random.default_rng(2)
    rows = np.hstack([np.kron(draw_correlated_rows(random, 4, 2, 0.99), powers), random.normal(size=(4, 2))])
    linear = np.concatenate([np.kron([0.01, -0.02], powers), [0.3, 0.1]])
    problem = make_quadratic_problem(np.full(len(linear), 2), linear, None, rows, random.normal(size=4))
    reads, energies = solve_problem(problem)
    assert reads.certificate
    assert energies[0] == pytest.approx(problem.evaluate(enumerate_box(problem.domain_sizes))[0].min())


def test_a_knapsack_with_slack_bits_reaches_the_integer_programs_optimum():
    random = np.random.default_rng(0)
    weights = random.integers(5, 60, 16)
    values = weights + random.integers(20, size=16)
    rows, capacity = [[*weights, *2 ** np.arange(8)]], 250
    problem = make_quadratic_problem(np.full(24, 2), [*-values, *[0] * 8], None, rows, [capacity], 100)
    constraint = optimize.LinearConstraint(weights, ub=capacity)
    assert solve_problem(problem)[1][0] == round(
        optimize.milp(-values, constraints=constraint, integrality=1, bounds=(0, 1)).fun
    )


def make_planted_lattice(side):
    """Return a ferromagnet under a random gauge transformation, and its ground energy."""
    random, sites = np.random.default_rng(side), np.arange(side**2).reshape(side, side)
    first, second = np.tile(sites.ravel(), 2), np.concatenate([np.roll(sites, 1, axis).ravel() for axis in (0, 1)])
    hidden = random.integers(2, size=side**2)
    signs = np.where(hidden[first] == hidden[second], 1.0, -1.0)
    linear = np.bincount(first, signs) + np.bincount(second, signs)
    return make_quadratic_problem(np.full(side**2, 2), linear, sparse.coo_array((-2 * signs, (first, second)))), signs[
        signs < 0
    ].sum()


def test_sparse_ground_state_is_independent_of_thread_count():
    problem, ground_energy = make_planted_lattice(30)
    (first, energies), (threaded, _) = solve_problem(problem, threads=1), solve_problem(problem, threads=3)
    assert energies[0] == ground_energy
    assert np.array_equal(first.assignments, threaded.assignments)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_scale_of_the_energy_does_not_matter(scale):
    pairs = np.random.default_rng(0).normal(size=(10, 10))
    best = make_quadratic_problem(np.full(10, 2), None, pairs).evaluate(enumerate_box([2] * 10))[0].min()
    assert solve_problem(make_quadratic_problem(np.full(10, 2), None, pairs * scale))[1][0] / scale == pytest.approx(
        best
    )


@pytest.mark.parametrize("n", [8, 32])
def test_queens_reach_a_solution(n):
    assert (
        qdsl.load(Path(__file__).parents[2] / "examples" / "queens.qst", params={"n": n})
        .solve("anneal", seed=1)
        .objective
        == -2 * n
    )


def test_max_cut_with_comparisons_is_a_qubo():
    text = "binary s[21] maximize s[i] != s[(i + 1) % 21] for i in range(21)"
    assert uses_quadratic_solver(lower_program(qdsl.parse(text).program).problem)
    assert qdsl.parse(text).solve("anneal", seed=1).objective == 20


def test_the_lower_bound_ends_a_search_long_before_its_deadline():
    weights = np.arange(3, 43)
    reads, energies = solve_problem(
        make_quadratic_problem(np.full(40, 2), rows=[weights], targets=[400]), budget=Budget.from_seconds(1e6)
    )
    assert reads.certificate
    assert energies[0] == 0


@pytest.mark.parametrize("size", [2, 50])
def test_search_runs_until_the_deadline_or_an_interrupt(size):
    problem = make_quadratic_problem(np.full(30, size), None, np.random.default_rng(0).normal(size=(30, 30)))
    deadline = time.monotonic() + 0.1
    assert solve_problem(problem, budget=Budget(deadline), threads=2)[1][0] < 0
    assert time.monotonic() >= deadline
    assert solve_problem(problem, budget=Budget(is_interrupted=lambda: True))[1][0] <= 0


@pytest.mark.parametrize("size", [2, 50])
def test_requested_read_count_is_returned(size):
    problem = make_quadratic_problem(np.full(9, size), None, np.random.default_rng(0).normal(size=(9, 9)))
    assert len(solve_problem(problem, reads=37, sweeps=20)[1]) == 37


def test_other_problems_use_local_search():
    unconstrained = make_quadratic_problem(np.full(3, 4), rows=[[1, 2, 3]], targets=[4])
    (rows,) = unconstrained.constraints
    assert uses_quadratic_solver(unconstrained)
    assert not uses_quadratic_solver(replace(unconstrained, constraints=(replace(rows, is_hard=True),)))
    assert not uses_quadratic_solver(replace(unconstrained, constraints=(replace(rows, upper=rows.upper + 1),)))
    assert not uses_quadratic_solver(
        replace(
            unconstrained, constraints=(replace(rows, expressions=rows.expressions.multiply_rows(rows.expressions)),)
        )
    )
    assert not uses_quadratic_solver(replace(unconstrained, encodings=np.full(3, Encoding.ONEHOT)))
    assert not uses_quadratic_solver(make_quadratic_problem(np.full(9000, 2), rows=np.ones((1, 9000)), targets=[5]))
    assert not uses_quadratic_solver(make_quadratic_problem(np.full(3, 2), rows=[[10**12, 10**12 + 1, 7]], targets=[5]))


def test_least_squares_without_time_to_factor_is_solved_iteratively(monkeypatch):
    monkeypatch.setattr(root_relaxation, "_CUBIC_SECONDS", 1e6)
    random = np.random.default_rng(0)
    rows, point = random.normal(size=(60, 30)), random.integers(256, size=30)
    problem = make_quadratic_problem(np.full(30, 256), rows=rows, targets=rows @ point)
    result = root_relaxation.solve_root_relaxation(
        QuadraticObjective(QuadraticForm.from_problem(problem)), Budget.from_seconds(1e3)
    )
    assert not result.is_solved
    assert result.centre.tolist() == point.tolist()

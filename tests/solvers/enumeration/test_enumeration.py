import itertools
import math
from dataclasses import replace

import numpy as np
import pytest
from support.random_problems import draw_expressions, draw_problem, list_assignments

from qdsl.backends.builtin import ExactBackend
from qdsl.errors import LimitError
from qdsl.problem import ConstraintBlock, Cost, Encoding, Factors, Problem
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.enumeration import solver
from qdsl.solvers.enumeration.solver import estimate_enumeration_seconds


def assert_finds_optima(problem, assignments, top=3):
    objective, violation_counts = problem.evaluate(assignments)
    (reads,) = ExactBackend().sample([problem], Settings(top=top))
    actual, actual_violations = problem.evaluate(reads.assignments)
    assert reads.certificate
    assert len(np.unique(reads.assignments, axis=0)) == len(reads.assignments) > 0
    np.testing.assert_allclose(
        actual[actual_violations == 0], np.sort(objective[violation_counts == 0])[:top], atol=1e-9
    )


@pytest.mark.parametrize("disabled_estimate", ["_estimate_brute_force_seconds", "_estimate_meet_in_middle_seconds"])
def test_both_searches_agree_with_a_list_of_all_states(disabled_estimate, monkeypatch):
    monkeypatch.setattr(solver, disabled_estimate, lambda problem: math.inf)
    for seed in range(200):
        problem = draw_problem(seed)
        assert_finds_optima(problem, list_assignments(problem))


@pytest.mark.parametrize("disabled_estimate", ["_estimate_brute_force_seconds", "_estimate_meet_in_middle_seconds"])
def test_a_long_permutation_is_enumerated_as_one(disabled_estimate, monkeypatch):
    monkeypatch.setattr(solver, disabled_estimate, lambda problem: math.inf)
    rng, n = np.random.default_rng(0), 8
    pairs = np.array(list(itertools.combinations(range(n), 2)))
    strides, offsets = np.tile([n, 1], (len(pairs), 1)), np.zeros(len(pairs), int)
    factors = Factors(pairs, strides, offsets, rng.random(len(pairs)), rng.random(n * n), False, 0)
    problem = replace(
        Problem.from_domain_sizes([n] * n, Encoding.ONEHOT), permutations=(np.arange(n),), factors=(factors,)
    )
    assert_finds_optima(problem, np.array(list(itertools.permutations(range(n)))), top=5)


def test_squares_and_rows_across_many_bits():
    rng, problem = np.random.default_rng(1), Problem.from_domain_sizes([2] * 12 + [5, 3])
    expressions, ones = draw_expressions(rng, problem.domain_sizes, 6, terms=9), np.ones(6)
    rows = (
        ConstraintBlock(expressions, ones, ones, ones, ones > 0, False, 0),
        ConstraintBlock(expressions, -9 * ones, 0 * ones, ones, ones > 0, True, 0),
    )
    problem = replace(
        problem, constraints=rows, costs=(Cost(draw_expressions(rng, problem.domain_sizes, 1, 3, terms=30), 0),)
    )
    assert_finds_optima(problem, list_assignments(problem), top=50)


def test_too_many_states_are_refused():
    problem = Problem.from_domain_sizes([2] * 2000)
    assert estimate_enumeration_seconds(problem) == math.inf
    with pytest.raises(LimitError, match="at most 17,179,869,184 states"):
        ExactBackend().sample([problem], Settings())


def test_an_interrupted_search_proves_nothing():
    (reads,) = ExactBackend().sample(
        [Problem.from_domain_sizes([2] * 33)], Settings(budget=Budget(is_interrupted=lambda: True))
    )
    assert not reads.certificate
    assert reads.assignments.shape == (1, 33)


def test_the_estimate_grows_with_the_states():
    small, large = (estimate_enumeration_seconds(Problem.from_domain_sizes([2] * bits)) for bits in (10, 30))
    assert 0 < 100 * small < large

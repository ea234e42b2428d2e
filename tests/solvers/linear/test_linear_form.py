"""Linear forms, statuses and bounds of random problems and models, against enumeration."""

import math
from contextlib import suppress

import numpy as np
import pytest
from support.ground_states import to_values
from support.random_models import RandomModel
from support.random_problems import draw_problem, list_assignments

import qdsl
from qdsl.search.budget import Budget
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.gated_rows import find_gated_rows
from qdsl.solvers.linear.incumbent import Incumbent
from qdsl.solvers.linear.linear_form import linearize_problem
from qdsl.solvers.linear.relaxation import solve_relaxation
from qdsl.solvers.linear.tree import search_tree


def test_linear_forms_have_the_optimum_of_random_problems():
    checked_count = 0
    for seed in range(300):
        problem = draw_problem(seed)
        try:
            form = linearize_problem(problem)
        except NotLinearError:
            continue
        checked_count += 1
        assignments = list_assignments(problem)
        objectives, violation_counts = problem.evaluate(assignments)
        expected = objectives[violation_counts == 0].min(initial=math.inf)
        for index in np.flatnonzero(violation_counts == 0)[:5]:
            solution = form.encode_assignment(assignments[index])
            assert form.milp.satisfies_rows(solution, 1e-9), seed
            assert form.milp.compute_objective(solution) == pytest.approx(objectives[index]), seed
        incumbent = Incumbent(form, Budget())
        solve_relaxation(incumbent, find_gated_rows(form.milp), Budget(), math.inf)
        assert incumbent.bound <= expected + 1e-9, seed
        search_tree(incumbent, 0, Budget())
        assert incumbent.objective == pytest.approx(expected), seed
        assert incumbent.certificate, seed
    assert checked_count > 150


@pytest.mark.parametrize("is_ill_scaled", [False, True])
def test_statuses_and_bounds_of_random_models_are_valid(is_ill_scaled):
    proof_count = 0
    for seed in range(100):
        model = RandomModel(seed, is_ill_scaled=is_ill_scaled)
        with suppress(qdsl.ModelError):
            parsed = qdsl.parse(model.text)
            result = parsed.solve("highs", seed=1)
            best = min(filter(model.feasible, model.points), key=model.cost, default=None)
            if result.status == "infeasible":
                assert best is None, model.text
            elif result.bound is not None and best is not None:
                optimum = float(model.cost(best))
                assert model.sign * result.bound <= optimum + 1e-9 * abs(optimum), model.text
                assert parsed.evaluate(to_values(best)).feasible
                proof_count += result.status == "optimal"
    assert proof_count > 15


def test_integer_division():
    text = "integer k[2] in -500..900  maximize (3 * k[0] + k[1]) % 47 + (k[0] - k[1]) // 13  constraint sum(k) <= 77"
    first, second = np.mgrid[-500:901, -500:901]
    expected = ((3 * first + second) % 47 + (first - second) // 13)[first + second <= 77].max()
    result = qdsl.parse(text).solve("highs")
    assert (result.status, result.objective) == ("optimal", expected)

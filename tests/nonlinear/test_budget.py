"""A search that is interrupted reports a feasible point, and `converged` only at a local optimum."""

from itertools import count

import numpy as np
import pytest
from scipy.optimize import least_squares

import qdsl


def solve_until_poll(model, poll_count):
    polls = count()
    return model.solve(seed=1, interrupted=lambda: next(polls) >= poll_count)


@pytest.mark.parametrize("poll_count", [0, 5, 40, 200, 800])
def test_interrupted_clustering_is_feasible_or_at_a_local_optimum(poll_count):
    y = np.random.default_rng(0).normal(size=30) + 6 * (np.arange(30) % 3)
    model = qdsl.parse("param y choice c[30] in [0, 1, 2] real m[3] minimize (y - m[c])^2", params={"y": y})
    result = solve_until_poll(model, poll_count)
    assert result.status == "feasible" or (result.status == "converged" and poll_count > 5)
    if result.status == "converged":
        labels, centres = result.values["c"].astype(int), result.values["m"]
        assert (labels == np.abs(y[:, None] - centres).argmin(axis=1)).all()
        assert centres[labels] == pytest.approx([y[labels == label].mean() for label in labels])


def test_interrupted_grid_search_is_feasible():
    model = qdsl.parse("real x powers -20..1 minimize exp(x) - 3 * x")
    assert solve_until_poll(model, 3).status == "feasible"


def test_interrupted_descent_returns_a_feasible_iterate():
    model = qdsl.parse("real x start 1 real y start 0 minimize x + 2 * y constraint x^2 + y^2 == 1")
    result = solve_until_poll(model, 8)
    assert result.status == "not_converged"
    assert result.values["x"] ** 2 + result.values["y"] ** 2 == pytest.approx(1)


def test_a_higher_order_over_many_reals_stays_within_the_term_limit():
    text = """option taylor = 3
        real u[60]
        let x[t in range(60)] = (1 if t == 0 else 0.9 * sin(x[t - 1])) + u[t]
        minimize sum(x^2) + sum(u^2)"""

    def compute_residuals(x):
        return np.concatenate([x, x - np.append(1, 0.9 * np.sin(x[:-1]))])

    result = qdsl.parse(text, limits=qdsl.Limits(terms=100_000)).solve(seed=1)
    expected = 2 * least_squares(compute_residuals, np.zeros(60)).cost
    assert (result.status, result.objective) == ("converged", pytest.approx(expected))

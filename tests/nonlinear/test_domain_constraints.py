"""Optima on an undeclared boundary of the model's domain."""

import numpy as np
import pytest
from scipy.optimize import linprog

import qdsl

Y, X = np.array([3.1, 4.5, 3.4, 7.2, 5.0, 3.9]), np.array([1, 2, 1, 4, 3, 1.5])
RATE = 1 / (Y.mean() - Y.min())
FRONTIER = linprog([-len(X), -X.sum()], np.column_stack([X**0, X]), Y, bounds=(None, None)).x


def solve_model(text):
    return qdsl.parse(f"param y param x {text}", {"y": Y, "x": X}).solve(seed=1)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("real a real r loglik y - a ~ exponential(r)", {"a": Y.min(), "r": RATE}),
        ("real a real r loglik log(r) - r * (y - a) if y >= a else -inf", {"a": Y.min(), "r": RATE}),
        ("real top start 10 loglik log((y <= top) / top)", {"top": Y.max()}),
        (
            "real m start 1 real k loglik exponential.logpdf(log(y / m), k)",
            {"m": Y.min(), "k": 1 / np.log(Y / Y.min()).mean()},
        ),
        ("real b[2] real r loglik y - b[0] - b[1] * x ~ exponential(r)", {"b": FRONTIER}),
        ("real r[2] loglik [0, 0, 3, 1] ~ poisson(r[[0, 0, 1, 1]])", {"r": [0, 2]}),
        ("real b[2] loglik [0, 0, 1, 4, 9, 11] ~ poisson(b[0] + b[1] * range(6))", {"b": [0, 25 / 15]}),
        ("real p loglik [1, 1, 1] ~ bernoulli(p)", {"p": 1}),
        ("real u start 2 real v minimize sqrt(u - 1) + (v - u)^2", {"u": 1, "v": 1}),
    ],
)
def test_the_optimum_is_reached(text, values):
    result = solve_model(text)
    assert result.status == "converged"
    assert result.iterations[-1].objective == result.objective
    for name, expected in values.items():
        np.testing.assert_allclose(result.values[name], expected, rtol=1e-8, atol=1e-12)


def test_boundary_estimate_has_no_standard_error_and_is_held_fixed():
    result = solve_model("real a real r loglik y - a ~ exponential(r)")
    assert np.isnan(result.fit.std_errors["a"])
    assert result.fit.std_errors["r"] == pytest.approx(RATE / np.sqrt(len(Y)))
    assert any("`a`: on a domain boundary" in note for note in result.notes)


def test_boundary_in_an_inactive_branch_is_no_constraint():
    text = "real a real r loglik exponential.logpdf(y - a, r) if y > 3.2 else 0"
    result = solve_model(text)
    assert result.status == "not_converged" or result.values["a"] == pytest.approx(3.4)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("real a real k in [0, inf] real s in [0, inf] loglik y - a ~ weibull(k, s)", "a"),
        ("real m real t loglik [1, 1.2, 0.9, 1.1] ~ normal(m, sqrt([0.2, 0.3, 0.1, 0.4] + t))", "t"),
    ],
)
def test_a_likelihood_that_is_infinite_at_the_boundary(text, named):
    result = solve_model(text)
    assert result.status == "not_converged"
    assert f"unbounded as `{named}` nears the boundary" in result.notes[0]

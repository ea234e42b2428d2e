"""Discontinuities, reals forced to a singularity and data-driven starts, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import optimize, special

import qdsl


def solve_to_convergence(text, **params):
    result = qdsl.parse(text, params=params).solve(seed=1)
    assert result.status == "converged", result.notes
    return result


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real x in [0, 10] minimize (x - 3)^2 + 10 * (x > 2.9)", 0.01),
        ("real x minimize (x - 3)^2 + 10 * (x >= 2.9)", 0.01),
        ("real x start 5 real y minimize (x - 3)^2 + 100 * (y - x)^2 + 10 * (x > 2.9)", 0.01),
        ("real x start 5 real y start 5 minimize (x - 1)^2 + (y - 1)^2 + 9 * (x + y > 1.8)", 0.02),
        ("real x start 5 real y minimize (x - 2)^2 + y^2 + 9 * (x^2 + y^2 > 1)", 1),
        ("real x minimize (x - 3)^2 if x < 3.1 else (x - 6)^2 - 5", -5),
        ("real x start 1 minimize (x - 0.1)^2 + 5 * (x != 0)", 0.01),
        ("real x start 5 minimize (x - 3.2)^2 + 2 * sum(x > range(6))", 1.44 + 4),
        ("real x start 5 minimize (x - 3)^2 constraint x + 5 * (x > 2) <= 4", 1),
    ],
)
def test_optimum_across_a_discontinuity(text, expected):
    assert solve_to_convergence(text).objective == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "real x[4] in [0, 1] minimize c @ x + sum(x * log(x)) constraint sum(x) == 1 constraint x[3] == 0",
        "real x[4] minimize x @ (c + log(x)) constraint sum(x) == 1 constraint 2 * x[3] <= 0",
        "real x[4] in [0, inf] minimize x * (c + log(x / sum(x))) constraint sum(x[:3]) == 1 constraint sum(x) == 1",
        "binary z real x[4] in [0, 1] minimize c @ x + sum(x * log(x)) + z constraint sum(x) == 1 constraint x[3] <= z",
    ],
)
def test_entropy_with_a_component_forced_to_zero(text):
    c = np.array([0.3, -0.4, 1.1, -0.2])
    result = solve_to_convergence(f"param c {text}", c=c)
    np.testing.assert_allclose(result.values["x"], [*special.softmax(-c[:3]), 0], atol=1e-8)


def test_square_root_forced_to_zero():
    text = "real x[4] in [0, inf] maximize [1, 2, 3, 4] @ sqrt(x) constraint sum(x) == 5 constraint x[2] + x[3] <= 0"
    np.testing.assert_allclose(solve_to_convergence(text).values["x"], [1, 4, 0, 0], rtol=1e-8)


def test_only_a_logarithm_has_a_limit_beside_zero():
    objectives = [
        qdsl.parse(f"real x minimize {formula}").evaluate({"x": 0.0}).objective
        for formula in ("x * log(x)", "x * (log(x) - 1 / x)")
    ]
    np.testing.assert_array_equal(objectives, [0, np.nan])


@pytest.mark.parametrize(
    ("formula", "parameters", "x_range"),
    [
        ("d + a * exp(-(x - b)^2 / (2 * c^2))", (300, 657.3, 2.4, 12), (640, 680)),
        ("d + a * exp(-((x - b) / c)^2)", (-2e-3, 5.1e-7, 4e-9, 0.01), (4.6e-7, 5.4e-7)),
        ("d + a / (1 + ((x - b) / c)^2)", (40, 2.41e6, 900, 5), (2.4e6, 2.43e6)),
        ("d + a / (1 + exp(-c * (x - b)))", (80, 1995, 0.3, 10), (1960, 2020)),
        ("d + a * exp(-c * x) + b * x", (50, 1e-4, 2e-4, 3), (0, 3e4)),
    ],
)
def test_curve_fit_without_starts(formula, parameters, x_range):
    def compute_curve(x, a, b, c, d):
        return eval(formula.replace("^", "**"), {"exp": np.exp}, {"x": x, "a": a, "b": b, "c": c, "d": d})

    rng = np.random.default_rng(0)
    x = rng.permutation(np.linspace(*x_range, 60))
    y = compute_curve(x, *parameters) + 0.02 * parameters[0] * rng.normal(size=len(x))
    expected = np.sum((y - compute_curve(x, *optimize.curve_fit(compute_curve, x, y, parameters)[0])) ** 2)
    result = solve_to_convergence(f"param x param y real a real b real c real d minimize (y - ({formula}))^2", x=x, y=y)
    assert result.objective == pytest.approx(expected, rel=1e-6)


def test_poisson_peak_without_starts():
    x = np.linspace(640, 680, 41)
    y = np.random.default_rng(0).poisson(10 + 300 * np.exp(-((x - 657.3) ** 2) / 12))
    text = """param x param y real h in [0, inf] real c real w in [0, inf] real b in [0, inf]
        loglik y ~ poisson(b + h * exp(-(x - c)^2 / (2 * w^2)))"""
    assert solve_to_convergence(text, x=x, y=y).values["c"] == pytest.approx(657.3, abs=0.3)

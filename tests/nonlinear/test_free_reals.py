"""Smooth models in free reals, against closed forms and SciPy."""

import dimod
import numpy as np
import pytest
from scipy import optimize, special, stats

import qdsl


def solve_model(text, params=None, **settings):
    return qdsl.parse(text, params=params).solve(seed=1, **settings)


ROSENBROCK = "real x start -1.2 real y start 1 minimize 100 * (y - x^2)^2 + (1 - x)^2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (ROSENBROCK, {"x": 1, "y": 1}),
        ("real x minimize exp(x) - 3 * x", {"x": np.log(3)}),
        ("real x start 300 minimize exp(x) - 3 * x", {"x": np.log(3)}),
        ("real x maximize log(x) - x / 7", {"x": 7}),
        ("real x minimize x - log(x - 5000)", {"x": 5001}),
        ("real x real y minimize x + y - log(x) - log(y) - 8 * log(0.2 - x - y) - x - y", {"x": 0.02, "y": 0.02}),
        ("real x start 0 real y start 0 minimize (x^2 - 4)^2 + y^2 output r = abs(x)", {"r": 2, "y": 0}),
        ("real x start 0 real y start 0 minimize x^4 - 2 * x^2 + (y - 1)^2 output r = abs(x)", {"r": 1, "y": 1}),
        ("real x start 0 minimize x^3 + x^4", {"x": -0.75}),
        ("real x[3] minimize (prod(x) - 8)^2 + sum((x^2 - 4)^2) output r = abs(x)", {"r": [2, 2, 2]}),
        ("real x real y minimize (x / 1e9 - 3)^2 + exp(1e8 * y) - 2e8 * y", {"x": 3e9, "y": np.log(2) / 1e8}),
        ("real x start 1 minimize 1e12 + (x - 3)^2 + (x - 3)^4", {"x": 3}),
        ("real x start 1 minimize 1e-30 * (exp(x) - 3 * x)", {"x": np.log(3)}),
        ("real x in [0, 1] minimize x * log(x)", {"x": 1 / np.e}),
        ("real x in [0, inf] start 1 minimize x - 1e-12 * log(x)", {"x": 1e-12}),
        ("real x start 0 minimize (sqrt(x) - 3)^2", {"x": 9}),
        ("real x real y minimize (x - 1)^2 + y^2 prefer x + y <= -1 weight 2", {"x": 0.2, "y": -0.8}),
        ("real x minimize x^2 prefer x == 3 weight 2 prefer x <= 10", {"x": 2}),
    ],
)
def test_known_optima(text, expected):
    result = solve_model(text)
    assert result.status == "converged"
    for name, value in expected.items():
        np.testing.assert_allclose(
            (result.values | result.outputs)[name], value, rtol=1e-8, atol=0 if np.any(value) else 1e-12
        )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real x in [0.1, 0.7] minimize (x - 2)^2", 0.7),
        ("real x in [0, inf] minimize exp(x)", 0),
        ("real x in [0, 1] minimize sqrt(x)", 0),
        ("real x in [0, inf] minimize sqrt(abs(x)) + (x + 2)^2", 0),
        ("real x in [0, 1] minimize x^2", 0),
        ("real x in [0, 3] start 0 maximize x^2", 3),
        ("real x in [-1e9, 1e9] maximize x", 1e9),
        ("real x in [2, 2] minimize exp(x)", 2),
        ("real x[2] in [0, [1, 5]] minimize exp(x[0] - x[1])", [0, 5]),
    ],
)
def test_an_optimum_on_a_bound_is_exactly_on_it(text, expected):
    result = solve_model(text)
    assert result.status == "converged"
    np.testing.assert_array_equal(result.values["x"], expected)


@pytest.mark.parametrize("power", [4, 6])
@pytest.mark.parametrize("center", [0, 2])
def test_a_minimum_with_no_curvature(power, center):
    result = solve_model(f"real x start 1 minimize (x - {center})^{power}")
    assert result.status == "converged"
    assert result.values["x"] == pytest.approx(center, abs=1e-7)


@pytest.mark.parametrize("seed", range(4))
def test_bounded_least_squares(seed):
    rng = np.random.default_rng(seed)
    A, y = rng.normal(size=(40, 15)) + 1, rng.normal(size=40)
    result = solve_model("param A param y real b[15] in [0, inf] minimize (y - A @ b)^2", {"A": A, "y": y})
    expected = optimize.nnls(A, y)[0]
    np.testing.assert_allclose(result.values["b"], expected, rtol=1e-9, atol=0)


def test_an_ill_conditioned_polynomial_fit():
    t = np.linspace(3, 9, 60)
    A = np.vander(t, 10)
    y = np.sin(t) + 0.01 * np.random.default_rng(0).normal(size=60)
    result = solve_model("param A param y real b[10] minimize (y - A @ b)^2", {"A": A, "y": y})
    assert result.status == "converged"
    np.testing.assert_allclose(
        result.values["b"], np.polynomial.Polynomial.fit(t, y, 9).convert().coef[::-1], rtol=1e-5
    )


@pytest.mark.parametrize(("center", "std"), [(0, 1), (1e6, 1e-2), (3e-9, 1e-9), (-4e12, 1e11)])
@pytest.mark.parametrize("bounds", ["", "in [0, inf]"])
def test_a_normal_sample_at_any_scale(center, std, bounds):
    y = center + std * np.random.default_rng(0).normal(size=50)
    result = solve_model(f"param y real mu real sigma {bounds} loglik y ~ normal(mu, sigma)", {"y": y})
    assert result.status == "converged"
    np.testing.assert_allclose([result.values["mu"], result.values["sigma"]], [y.mean(), y.std()], rtol=1e-7)


def test_large_counts_whose_terms_cancel():
    y = np.random.default_rng(0).poisson(3e7, 200)
    result = solve_model("param y real a loglik y ~ poisson(exp(a))", {"y": y})
    assert result.status == "converged"
    assert result.values["a"] == pytest.approx(np.log(y.mean()), rel=1e-11)


def test_a_gamma_sample():
    y = np.random.default_rng(0).gamma(40, 1e-3, 300)
    result = solve_model("param y real k in [0, inf] real rate in [0, inf] loglik y ~ gamma(k, rate)", {"y": y})
    k, _, scale = stats.gamma.fit(y, floc=0)
    np.testing.assert_allclose([result.values["k"], result.values["rate"]], [k, 1 / scale], rtol=1e-8)


def make_logistic_data(rows):
    rng = np.random.default_rng(0)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, 3)) * [1, 100, 0.01]])
    return {"X": X, "y": 1 * (rng.random(rows) < special.expit(X @ [0.5, 1, -0.01, 50]))}


@pytest.mark.parametrize(
    "settings", [{}, {"taylor": 1}, {"taylor": 3}, {"taylor": 4}, {"method": "newton"}, {"backend": "neal"}]
)
def test_logistic_regression_has_a_zero_score_in_few_steps(settings):
    data = make_logistic_data(200)
    result = solve_model("param X param y real b[4] loglik y ~ bernoulli(sigmoid(X @ b))", data, **settings)
    score = (data["y"] - special.expit(data["X"] @ result.values["b"])) @ data["X"]
    assert result.status == "converged"
    assert np.abs(score / data["X"].max(axis=0)).max() < 1e-9
    assert len(result.iterations) <= 9


def test_no_step_makes_the_objective_worse():
    objectives = [point.objective for point in solve_model(ROSENBROCK).iterations]
    assert len(objectives) > 5
    assert (np.diff(objectives) <= 1e-15).all()


def test_many_independent_blocks():
    A = np.random.default_rng(0).normal(size=(30, 30))
    result = solve_model("param A real V[30, 30] minimize (A @ V - eye(30))^2", {"A": A})
    assert result.status == "converged"
    np.testing.assert_allclose(result.values["V"], np.linalg.inv(A), rtol=1e-9)


def test_a_long_chain_from_a_saddle():
    result = solve_model("real x[300] minimize x^4 - 2 * x^2 minimize 0.5 * (x[1:] - x[:-1])^2")
    assert result.status == "converged"
    x, differences = result.values["x"], np.diff(np.eye(300), axis=0)
    coupling = differences.T @ differences
    assert np.abs(4 * x**3 - 4 * x + coupling @ x).max() < 1e-9
    assert np.linalg.eigvalsh(np.diag(12 * x**2 - 4) + coupling)[0] > 0


def test_several_starts_list_the_distinct_optima():
    result = solve_model("real x in [-2, 2] minimize (x^2 - 1)^2 + 0.3 * x", starts=12)
    roots = np.sort(np.roots([4, 0, -4, 0.3]))
    np.testing.assert_allclose([point.values["x"] for point in result.alternatives], roots[[0, 2]], rtol=1e-9)


def test_a_poor_local_minimum_of_a_curve_is_left_for_a_better_one():
    t = np.linspace(0, 10, 80)
    text = "param t param y real a start 1 real w start 2.6 minimize (y - a * sin(w * t))^2"
    data = {"t": t, "y": 3 * np.sin(2 * t)}
    assert solve_model(text, data, iterations=100).objective > 100
    result = solve_model(text, data)
    assert result.values["w"] == pytest.approx(2)
    assert "worse local optimum" in result.notes[0]


def test_a_mixture_with_no_start():
    rng = np.random.default_rng(0)
    first_sample, second_sample = rng.normal(0, 1, 60), rng.normal(20, 1.5, 90)
    text = """param y real w in [0, 1] real m[2] real s[2] in [0, inf] let f(k) = exp(normal.logpdf(y, m[k], s[k]))
        loglik log(w * f(0) + (1 - w) * f(1))"""
    result = solve_model(text, {"y": np.concatenate([first_sample, second_sample])})
    np.testing.assert_allclose(np.sort(result.values["m"]), [first_sample.mean(), second_sample.mean()], rtol=1e-8)


def test_a_broken_stick():
    t = np.linspace(0, 10, 40)
    text = "param t param y real b[3] real k start 4 minimize (y - b[0] - b[1] * t - b[2] * max(0, t - k))^2"
    assert solve_model(text, {"t": t, "y": 1 + t - 2 * np.maximum(0, t - 6.1)}).values["k"] == pytest.approx(6.1)


class FailingSampler(dimod.ExactSolver):
    """Solves a few problems and then raises."""

    remaining_calls = 7

    def sample(self, bqm, **_):
        self.remaining_calls -= 1
        if self.remaining_calls < 0:
            raise RuntimeError("offline")
        return super().sample(bqm)


def test_the_steps_before_a_backend_fails_are_reported():
    with pytest.raises(qdsl.BackendError) as failure:
        solve_model(ROSENBROCK, backend=FailingSampler())
    partial = failure.value.partial
    assert partial.status == "not_converged"
    assert partial.objective == partial.iterations[-1].objective < 24


def test_an_interrupt_keeps_the_steps_so_far():
    lines = []
    result = solve_model(ROSENBROCK, progress=lines.append, interrupted=lambda: len(lines) >= 3)
    assert (result.status, len(result.iterations)) == ("not_converged", 3)


class ConstantSampler(dimod.Sampler):
    """Returns all zeros for every problem."""

    parameters = properties = {}  # noqa: RUF012

    def sample(self, bqm, **_):
        return dimod.SampleSet.from_samples_bqm(dict.fromkeys(bqm.variables, 0), bqm)


def test_the_steps_are_the_backends():
    result = solve_model(ROSENBROCK, backend=ConstantSampler())
    assert result.status == "not_converged"
    assert result.values["x"] == -1.2


@pytest.mark.parametrize("reals", ["real m[2]", "real a real b let m = [a, b]"])
def test_a_mixture_far_from_zero_needs_no_start(reals):
    rng = np.random.default_rng(3)
    first, second = rng.normal(1000, 30, 60), rng.normal(1400, 30, 90)
    text = f"""param y {reals} real w in [0, 1] real s in [0, inf] output means = m
        loglik log(w * exp(normal.logpdf(y, m[0], s)) + (1 - w) * exp(normal.logpdf(y, m[1], s)))"""
    result = qdsl.parse(text, params={"y": np.concatenate([first, second])}).solve(seed=1)
    assert result.status == "converged"
    assert np.sort(result.outputs["means"]) == pytest.approx([first.mean(), second.mean()])


def test_a_peak_that_starts_far_beside_the_data_is_found():
    x = np.linspace(20, 70, 50)
    text = """param x param y real height start 6 real centre start 158 real width start 7 real floor start 1.7
        minimize (y - height * exp(-((x - centre) / width)^2) - floor)^2"""
    result = qdsl.parse(text, params={"x": x, "y": 4 * np.exp(-(((x - 45) / 6) ** 2)) + 1}).solve(seed=1)
    assert result.values["centre"] == pytest.approx(45)

"""The distributions against scipy.stats, and against mpmath where SciPy underflows."""

import subprocess
import sys

import mpmath
import numpy as np
import pytest
from scipy import special, stats
from support.graphs import SPAN, compute_finite_differences, make_free_real

from qdsl.autodiff import Differentiator, split_squares, to_dense
from qdsl.errors import ModelError
from qdsl.model.build import apply, make_constant
from qdsl.model.distributions import DISTRIBUTIONS
from qdsl.model.evaluator import Evaluator

REALS, POSITIVE_REALS, COUNTS = [-25.0, -2, 0.3, 0.5, 4, 30], [1e-9, 0.2, 1, 3.5, 40], [0, 1, 2, 7, 9]
CASES = {
    "normal": ([0.4, 1.3], stats.norm, REALS),
    "lognormal": ([0.4, 1.3], lambda mu, sd: stats.lognorm(sd, scale=np.exp(mu)), POSITIVE_REALS),
    "student_t": ([3.5, 0.5, 1.3], stats.t, REALS),
    "laplace": ([0.4, 1.3], stats.laplace, REALS),
    "cauchy": ([0.5, 1.3], stats.cauchy, REALS),
    "logistic": ([0.4, 1.3], stats.logistic, REALS),
    "exponential": ([1.7], lambda rate: stats.expon(scale=1 / rate), [0, *POSITIVE_REALS]),
    "gamma": ([2.4, 1.7], lambda shape, rate: stats.gamma(shape, scale=1 / rate), POSITIVE_REALS),
    "weibull": ([1.4, 2.5], lambda shape, scale: stats.weibull_min(shape, scale=scale), POSITIVE_REALS),
    "beta": ([2.4, 0.7], stats.beta, [1e-12, 0.2, 0.5, 0.999]),
    "bernoulli": ([0.3], stats.bernoulli, [0, 1]),
    "binomial": ([9, 0.3], stats.binom, COUNTS),
    "poisson": ([2.6], stats.poisson, [*COUNTS, 60]),
    "negative_binomial": ([2.6, 1.8], lambda mean, size: stats.nbinom(size, size / (size + mean)), [*COUNTS, 200]),
}
METHODS = ("logpdf", "logcdf", "logsf")


def evaluate_constant(name, method, y, *parameters):
    return (
        DISTRIBUTIONS[name].build(method, make_constant(y), [make_constant(value) for value in parameters], SPAN).value
    )


def build_with_variables(name, method, y, *parameters):
    """Return the node with a variable for each of `parameters`, their differentiator, and their values."""
    reads = [make_free_real(f"p{slot}", *np.shape(value)) for slot, value in enumerate(parameters)]
    values = {f"p{slot}": np.array(value, float) for slot, value in enumerate(parameters)}
    node = DISTRIBUTIONS[name].build(method, make_constant(y), reads, SPAN)
    return node, Differentiator([read.variable for read in reads]), values


def compute_reference(name, method, y, parameters):
    frozen = CASES[name][1](*parameters)
    with np.errstate(divide="ignore"):
        return getattr(frozen, "logpmf" if method == "logpdf" and hasattr(frozen, "pmf") else method)(y)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_values_match_scipy(name, method):
    parameters, _, y = CASES[name]
    y = np.array(y if method == "logpdf" else [*y, -np.inf, -1, 0, 1, 2.5, 12, np.inf])
    expected = pytest.approx(compute_reference(name, method, y, parameters), rel=1e-11, abs=1e-15)
    node, _, values = build_with_variables(name, method, y, *parameters)
    assert evaluate_constant(name, method, y, *parameters) == expected
    assert Evaluator(values).evaluate_node(node) == expected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_derivatives_in_every_parameter_match_scipy(name, method):
    parameters, _, y = CASES[name]
    y = np.array([*y, -np.inf, -1, 0] if method == "logsf" else [*y, np.inf] if method == "logcdf" else y)
    y = y[np.isfinite(compute_reference(name, method, y, parameters))]
    node, differentiator, values = build_with_variables(name, method, y, *parameters)
    fixed_count = int(name == "binomial")

    def compute_gradient(x):
        return differentiator.differentiate_at(
            differentiator.unflatten(np.r_[parameters[:fixed_count], x], values)
        ).compute_gradient([(node, 1)])

    x, point = np.array(parameters[fixed_count:], float), differentiator.differentiate_at(values)
    jacobian = compute_finite_differences(
        lambda x: compute_reference(name, method, y, [*parameters[:fixed_count], *x]), x, 1e-4
    )
    assert to_dense(point.compute_jacobian(node))[:, fixed_count:] == pytest.approx(jacobian, rel=1e-7, abs=1e-8)
    hessian = compute_finite_differences(compute_gradient, x, 1e-4)[fixed_count:]
    assert to_dense(point.compute_hessian([(node, 1)]))[fixed_count:, fixed_count:] == pytest.approx(
        hessian, rel=1e-5, abs=1e-6
    )


def compute_beta_tail(a, b, x):
    return mpmath.betainc(a, b, 0, x, regularized=True)


@pytest.mark.parametrize(
    ("name", "method", "y", "parameters", "exact"),
    [
        ("normal", "logcdf", -300.0, [0, 1], lambda mu, sd: mpmath.ncdf((-300 - mu) / sd)),
        ("gamma", "logsf", 2000.0, [2.5, 1], lambda a, r: mpmath.gammainc(a, 2000 * r, regularized=True)),
        ("gamma", "logcdf", 20.0, [600, 1], lambda a, r: mpmath.gammainc(a, 0, 20 * r, regularized=True)),
        ("poisson", "logsf", 900, [3], lambda m: mpmath.gammainc(901, 0, m, regularized=True)),
        ("poisson", "logcdf", 3, [2000], lambda m: mpmath.gammainc(4, m, regularized=True)),
        ("beta", "logcdf", 0.01, [400, 3], lambda a, b: compute_beta_tail(a, b, 0.01)),
        ("beta", "logsf", 0.75, [3, 900], lambda a, b: compute_beta_tail(b, a, 0.25)),
        ("negative_binomial", "logsf", 3000, [2, 1.5], lambda m, r: compute_beta_tail(3001, r, m / (m + r))),
        (
            "student_t",
            "logsf",
            900.0,
            [300, 0, 1],
            lambda v, m, s: compute_beta_tail(v / 2, 0.5, v / (v + ((900 - m) / s) ** 2)) / 2,
        ),
        ("logistic", "logsf", 5000.0, [0, 1], lambda mu, s: 1 / (1 + mpmath.exp((5000 - mu) / s))),
        ("laplace", "logsf", 5000.0, [0, 1], lambda mu, b: mpmath.exp((mu - 5000) / b) / 2),
    ],
)
def test_extreme_tails_and_their_gradients(name, method, y, parameters, exact):
    node, differentiator, values = build_with_variables(name, method, y, *parameters)
    point = differentiator.differentiate_at(values)
    with mpmath.workdps(40):
        assert point.value(node) == pytest.approx(float(mpmath.log(exact(*map(mpmath.mpf, parameters)))), rel=1e-12)
        orders = np.eye(len(parameters), dtype=int).tolist()
        expected_gradient = [
            float(mpmath.diff(lambda *p: mpmath.log(exact(*p)), parameters, order)) for order in orders
        ]
    assert point.compute_gradient([(node, 1)]) == pytest.approx(expected_gradient, rel=1e-8)


def test_large_shape_limits_are_accurate():
    y = np.array([0, 3, 11])
    assert evaluate_constant("negative_binomial", "logpdf", y, 4.0, 1e14) == pytest.approx(
        stats.poisson.logpmf(y, 4), rel=1e-11
    )
    assert evaluate_constant("student_t", "logpdf", y, 1e14, 0, 2) == pytest.approx(
        stats.norm.logpdf(y, 0, 2), rel=1e-11
    )


@pytest.mark.parametrize(
    ("name", "y", "parameters"),
    [
        ("poisson", [0, 1], [0.0]),
        ("bernoulli", [0, 1], [0.0]),
        ("bernoulli", [0, 1], [1.0]),
        ("binomial", [0, 2, 4], [4, 1.0]),
        ("negative_binomial", [0, 1], [0.0, 2.0]),
        ("gamma", [0.0], [1, 2]),
        ("weibull", [0.0], [1, 2]),
        ("beta", [0.0, 1.0], [1, 1]),
    ],
)
def test_zero_times_log_zero_is_zero(name, y, parameters):
    assert evaluate_constant(name, "logpdf", y, *parameters) == pytest.approx(
        compute_reference(name, "logpdf", y, parameters)
    )


def test_gradient_at_a_rate_of_zero():
    node, differentiator, values = build_with_variables("poisson", "logpdf", [0, 0, 0], 0.0)
    assert differentiator.differentiate_at(values).compute_gradient([(node, 1)]).tolist() == [-3]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", CASES)
def test_invalid_parameters_raise_when_constant_and_are_undefined_when_variable(name, method):
    parameters, _, y = CASES[name]
    for slot, parameter in enumerate(DISTRIBUTIONS[name].parameters):
        for invalid_value in {"mu": [], "p": [-0.5, 1.5]}.get(parameter, [-0.5]):
            invalid_parameters = [*parameters[:slot], invalid_value, *parameters[slot + 1 :]]
            node, _, values = build_with_variables(name, method, y, *invalid_parameters)
            assert np.isnan(Evaluator(values).evaluate_node(node)).all()
            with pytest.raises(ModelError, match=f"{name}'s {parameter} must be .* but it is {invalid_value}"):
                evaluate_constant(name, method, y, *invalid_parameters)


@pytest.mark.parametrize(
    ("name", "y", "message"),
    [
        ("poisson", [2, -1, 3], r"element \[1\] is -1\n"),
        ("poisson", [2.5, 1, 0.5], r"nonnegative integer, but element \[0\] is 2.5 \(1 more invalid\)"),
        ("bernoulli", [[0, 1], [2, 1]], r"0 or 1, but element \[1, 0\] is 2"),
        ("lognormal", 0, "positive and finite, but it is 0"),
        ("normal", [1, np.nan], "is nan"),
        ("gamma", [1, 0], "must not be 0 when the shape is fitted"),
        ("beta", [0.5, 1], "must not be 1 when the shape is fitted"),
    ],
)
def test_data_outside_the_support_is_named(name, y, message):
    with pytest.raises(ModelError, match=message):
        build_with_variables(name, "logpdf", y, *CASES[name][0])


def test_more_successes_than_trials():
    with pytest.raises(ModelError, match=r"at most n, but element \[1\] is 5"):
        evaluate_constant("binomial", "logpdf", [1, 5], 4, 0.5)


@pytest.mark.parametrize(
    ("name", "link", "exact"),
    [
        ("bernoulli", lambda x: apply("sigmoid", x), lambda y, x: special.log_expit((2 * y - 1) * x)),
        (
            "bernoulli",
            lambda x: apply("divide", apply("add", 1, apply("erf", apply("divide", x, np.sqrt(2)))), 2),
            lambda y, x: special.log_ndtr((2 * y - 1) * x),
        ),
        ("binomial", lambda x: apply("sigmoid", x), lambda y, x: special.log_expit((2 * y - 1) * x)),
        ("poisson", lambda x: apply("exp", apply("add", x, -900)), lambda y, x: y * (x - 900) - np.exp(x - 900)),
    ],
)
def test_links_are_stable(name, link, exact):
    y, x = np.array([0, 0, 0, 1, 1, 1]), np.array([-900, 0.3, 900, -900, 0.3, 900])
    trials = [make_constant(1)] * (name == "binomial")
    node = DISTRIBUTIONS[name].build("logpdf", make_constant(y), [*trials, link(make_free_real("x", 6))], SPAN)
    assert Evaluator({"x": x}).evaluate_node(node) == pytest.approx(exact(y, x), rel=1e-12)


def test_normal_with_known_sd_is_a_sum_of_squares():
    node = DISTRIBUTIONS["normal"].build(
        "logpdf", make_constant([1.0, 2.0]), [make_free_real("mu"), make_constant(0.5)], SPAN
    )
    [(_, weights)], other_terms = split_squares([(node, -1.0)])
    assert (weights.tolist(), other_terms) == ([2, 2], [])


def test_normal_does_not_load_scipy():
    script = """
import sys
from qdsl.model.build import make_constant
from qdsl.model.distributions import DISTRIBUTIONS
DISTRIBUTIONS["normal"].build("logpdf", make_constant(1.0), [make_constant(0), make_constant(2)], None)
sys.exit("scipy" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


COV = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 1.5]])
MEAN, SAMPLE = np.array([0.1, 0.2, -0.4]), np.random.default_rng(3).normal(size=(4, 3))


@pytest.mark.parametrize(
    ("y", "scales"), [(SAMPLE[0], 1.0), (SAMPLE, 1.0), (SAMPLE, [1.0, 2, 3, 4]), (SAMPLE[0], [1.0, 2])]
)
def test_mvnormal_matches_scipy(y, scales):
    cov = np.multiply.outer(scales, COV)
    exact = np.vectorize(lambda y, cov: stats.multivariate_normal(MEAN, cov).logpdf(y), signature="(d),(d,d)->()")
    node, _, values = build_with_variables("mvnormal", "logpdf", y, MEAN, cov)
    assert evaluate_constant("mvnormal", "logpdf", y, MEAN, cov) == pytest.approx(exact(y, cov))
    assert Evaluator(values).evaluate_node(node) == pytest.approx(exact(y, cov))


def test_mvnormal_needs_a_covariance_matrix():
    indefinite = np.diag([1.0, -1, -1])
    for cov, message in [(indefinite, "positive definite"), (np.triu(COV), "transpose"), (np.eye(2), "d by d")]:
        with pytest.raises(ModelError, match=message):
            evaluate_constant("mvnormal", "logpdf", SAMPLE, MEAN, cov)
    node, _, values = build_with_variables("mvnormal", "logpdf", SAMPLE, MEAN, indefinite)
    assert np.isnan(Evaluator(values).evaluate_node(node)).all()

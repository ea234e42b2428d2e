"""Observation and parameter counts of equivalent formulas, against statsmodels and closed forms."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import qdsl

RNG = np.random.default_rng(3)
ROW_COUNT = 20
X = np.column_stack([np.ones(ROW_COUNT), RNG.normal(size=(ROW_COUNT, 3))])
Y = X @ [6.0, 2.0, 0, 0] + RNG.normal(size=ROW_COUNT)
COUNTS = RNG.integers(1, 5, ROW_COUNT)
OLS = sm.OLS(Y, X).fit()
DATA = {"X": X, "y": Y, "counts": COUNTS, "event": COUNTS % 2}
NORMAL_MODEL = "real b[4] real s in [0, inf] let mu = X @ b let r = y - mu let ll = normal.logpdf(y, mu, s) "


def solve_model(text):
    return qdsl.parse("".join(f"param {name} " for name in DATA) + text, DATA).solve(seed=1)


@pytest.mark.parametrize(
    "likelihood",
    [
        "loglik sum(ll)",
        "loglik mean(ll)",
        "loglik ones(20) @ ll",
        "loglik sum(ll[:7]) + sum(ll[7:])",
        "loglik ll[0] loglik ll[1:]",
        "loglik ll[:10] + ll[10:]",
        "loglik sum(normal.logpdf(y[i], mu[i], s) for i in range(20))",
        "loglik sum(reshape(ll, 4, 5), axis=1)",
        "loglik y ~ mvnormal(mu, s^2 * eye(20))",
        "loglik reshape(y, 10, 2) ~ mvnormal(reshape(mu, 10, 2), s^2 * eye(2))",
        "loglik normal.logpdf(r / s, 0, 1) - log(s)",
        "loglik r / s ~ normal(0, 1) loglik -20 * log(s)",
        "loglik log(0.3 * exp(ll) + 0.7 * exp(ll))",
        "loglik -(r / s)^2 / 2 - log(s * sqrt(2 * pi))",
        "loglik -sum(r^2) / (2 * s^2) - 20 * log(s * sqrt(2 * pi))",
        "loglik -sum((r / s)^2) / 2 - 20 * log(s * sqrt(2 * pi))",
    ],
)
def test_normal_likelihood_has_one_set_of_statistics(likelihood):
    fit = solve_model(NORMAL_MODEL + likelihood).fit
    expected = {"loglik": OLS.llf, "aic": OLS.aic + 2, "bic": OLS.bic + np.log(20), "observations": 20}
    assert fit.measures == pytest.approx(expected)
    assert fit.std_errors["b"] == pytest.approx(OLS.bse * np.sqrt(16 / 20), rel=1e-5)


@pytest.mark.parametrize(
    ("likelihood", "expected_count"),
    [
        ("loglik ll loglik -normal.logsf(0, mu, s)", 20),
        ("loglik ll - normal.logsf(0, mu, s)", 20),
        ("loglik ll loglik -20 * normal.logsf(0, b[0], s)", 20),
        ("loglik ll loglik -log(exp(normal.logcdf(30, mu, s)) - exp(normal.logcdf(0, mu, s)))", 20),
        ("loglik ll loglik 3 * normal.logsf(9, b[0], s)", 23),
        ("loglik event * ll + (1 - event) * normal.logsf(y, mu, s)", 20),
        ("loglik event * (ll - normal.logsf(y, mu, s)) + normal.logsf(y, mu, s)", 20),
        ("loglik ll[i] if event[i] == 1 else normal.logsf(y[i], mu[i], s) for i in range(20)", 20),
        ("loglik ll loglik -log(counts)", 20),
        ("loglik ll loglik y[:5] ~ normal(0, 9)", 25),
        ("loglik event * (ll - normal.logsf(y, mu, s)) loglik normal.logsf(y, mu, s)", 20),
        ("loglik counts * log(0.9 * exp(ll) + 0.1 * exp(normal.logpdf(y, mu, 2)))", COUNTS.sum()),
        ("loglik ll[i] - 1 if event[i] == 1 else -(r[i] / s)^2 / 2 - log(s) for i in range(20)", 20),
        ("loglik -sum(reshape(r / s, 4, 5)^2, axis=1) / 2 - 5 * log(s)", 20),
        ("loglik counts * (-(r / s)^2 / 2 - log(s))", COUNTS.sum()),
        ("loglik counts * ll", COUNTS.sum()),
        ("loglik counts / 3 * ll", np.nan),
        ("loglik sum(counts * mu) - sum(exp(mu)) - log(s) - 1 / s", 20),
    ],
)
def test_observation_count(likelihood, expected_count):
    measures = solve_model(NORMAL_MODEL + likelihood).fit.measures
    assert measures["observations"] == pytest.approx(expected_count, nan_ok=True)
    assert np.isnan(measures["bic"]) == np.isnan(expected_count)


@pytest.mark.parametrize(
    "objective",
    [
        "mean(r^2)",
        "sum(r^2) / 2",
        "r @ r / 20",
        "mean(mean(reshape(r, 4, 5)^2, axis=1))",
        "sum(r[1:]^2) + r[0]^2",
        "(y - X @ b) @ (y - X @ b)",
        "r * (y - X @ b)",
    ],
)
def test_sum_of_squares_has_one_set_of_statistics(objective):
    fit = solve_model(f"real b[4] let r = y - X @ b minimize {objective}").fit
    expected = {"rss": OLS.ssr, "residual_sd": np.sqrt(OLS.scale), "degrees_of_freedom": 16, "observations": 20}
    assert fit.measures == pytest.approx(expected)
    assert fit.std_errors["b"] == pytest.approx(OLS.bse)


def test_product_of_different_residuals_is_not_a_sum_of_squares():
    result = solve_model("real b[4] minimize (y - X @ b) @ (3 * y - X @ b)")
    assert result.fit is None
    assert result.values["b"] == pytest.approx(2 * OLS.params)


@pytest.mark.parametrize(
    "penalty", ["(b[1] - 0.5)^2", "sum((b - [1, 2, 3, 4])^2)", "9 * (b[0] + 2 * b[1] - 3)^2", "(exp(b[1]) - 2)^2"]
)
@pytest.mark.parametrize("objective", ["minimize mean(r^2) + ", "loglik sum(ll) - ", "loglik ll loglik -"])
def test_shifted_ridge_is_a_penalty(objective, penalty):
    result = solve_model(f"real b[4] let r = y - X @ b let ll = normal.logpdf(r, 0, 1) {objective}{penalty}")
    residuals, measures = Y - X @ result.values["b"], result.fit.measures
    assert np.isnan(result.fit.std_errors["b"]).all()
    if "rss" in measures:
        expected = {"rss": residuals @ residuals, "residual_sd": np.nan, "degrees_of_freedom": np.nan}
    else:
        expected = {"loglik": stats.norm.logpdf(residuals).sum(), "aic": np.nan, "bic": np.nan}
    assert measures == pytest.approx(expected | {"observations": 20}, nan_ok=True)


def test_inline_prior_is_a_penalty_and_a_separate_observation_is_not():
    prefix = "real m loglik sum(normal.logpdf(y[1:], m, 1)) + "
    assert np.isnan(solve_model(prefix + "normal.logpdf(m, 5, 1)").fit.std_errors["m"])
    assert solve_model(prefix + "normal.logpdf(y[0], m, 1)").fit.std_errors["m"] == pytest.approx(20**-0.5)


def test_observations_written_one_by_one_are_not_penalties():
    fit = solve_model("real a real b minimize (1 - a)^2 + (3 - a - b)^2 + (4 - a - 2 * b)^2 + (8 - a - 3 * b)^2").fit
    expected = sm.OLS([1, 3, 4, 8], sm.add_constant(np.arange(4))).fit().bse
    assert list(fit.std_errors.values()) == pytest.approx(expected)


@pytest.mark.parametrize(
    "model",
    [
        "loglik y ~ normal(X @ (use * b), 1)",
        "loglik y ~ normal(sum(X[:, j] * b[j] * use[j] for j in range(4)), 1)",
        "loglik y ~ normal(X @ [b[j] if use[j] == 1 else 0 for j in range(4)], 1)",
        "loglik y ~ normal(X @ b, 1) constraint -50 * use <= b constraint b <= 50 * use",
        "loglik y ~ normal(X @ b, 1) constraint abs(b) <= 50 * use",
        "loglik y ~ normal(X @ b, 1) constraint b * (1 - use) == 0",
    ],
)
def test_information_criteria_count_selected_coefficients(model):
    measures = solve_model(f"binary use[4] real b[4] constraint sum(use) == 2 {model}").fit.measures
    loglik = stats.norm.logpdf(sm.OLS(Y, X[:, :2]).fit().resid).sum()
    assert [measures["aic"], measures["bic"]] == pytest.approx([4 - 2 * loglik, 2 * np.log(20) - 2 * loglik])


def test_information_criteria_are_withheld_with_a_fitted_change_point():
    fit = solve_model("integer t in 1..4 real m[2] loglik y ~ normal(m[0] + m[1] * (range(20) >= t), 1)").fit
    assert np.isnan([fit.measures["aic"], fit.measures["bic"]]).all()
    assert fit.measures["observations"] == 20

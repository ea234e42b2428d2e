"""Fit statistics at estimates that come from statsmodels or a closed form."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

from qdsl.errors import Source
from qdsl.limits import Limits
from qdsl.model.binder import bind_program
from qdsl.statistics import compute_fit_statistics, covariance, describe_grid_bounds, pseudo_inverse
from qdsl.syntax import parse_program

RNG = np.random.default_rng(8)
X = np.column_stack([np.ones(60), RNG.normal(size=(60, 2))])
Y = X @ [1.0, 2.0, -0.5] + RNG.normal(size=60)
SUCCESSES = (RNG.random(60) < 1 / (1 + np.exp(-X[:, 1]))).astype(int)
OLS, LOGIT = sm.OLS(Y, X).fit(), sm.Logit(SUCCESSES, X).fit(disp=0, tol=1e-14)
DATA = {"X": X, "y": Y, "hits": SUCCESSES}
LOGISTIC = "real b[3] loglik hits ~ bernoulli(sigmoid(X @ b)) "


def bind_text(text, **data):
    data = DATA | data
    source = Source("fit.qst", "".join(f"param {name} " for name in data) + text)
    return bind_program(
        source, parse_program(source, Limits()), data, seed=1, base_dir=None, confined=True, limits=Limits()
    )


def to_arrays(values):
    return {name: np.array(value, float) for name, value in values.items()}


def compute_fit(text, data=None, has_converged=True, **values):
    return compute_fit_statistics(bind_text(text, **data or {}), to_arrays(values), has_converged)


def is_withheld(result, reason):
    return all(np.isnan(errors).all() for errors in result.std_errors.values()) and reason in result.notes[0]


@pytest.fixture(params=["QR", "normal equations"])
def inversion_method(request, monkeypatch):
    if request.param != "QR":
        monkeypatch.setattr(covariance, "_MAX_QR_WORK", 0)


def test_likelihood_matches_statsmodels():
    result = json.loads(json.dumps(compute_fit(LOGISTIC, b=LOGIT.params).to_dict(), allow_nan=False))
    assert [result[key] for key in ("loglik", "aic", "bic")] == pytest.approx([LOGIT.llf, LOGIT.aic, LOGIT.bic])
    assert result["std_errors"]["b"] == pytest.approx(LOGIT.bse)
    assert result["intervals"]["b"] == pytest.approx(LOGIT.conf_int())
    assert result["covariance"] == pytest.approx(LOGIT.cov_params())
    assert (result["parameters"], result["notes"]) == (["b[0]", "b[1]", "b[2]"], [])


@pytest.mark.parametrize(
    "objective",
    [
        "minimize (y - X @ b)^2",
        "maximize -sum((y[i] - X[i] @ b)^2 for i in range(60))",
        "let r = y - X @ b energy r @ r",
    ],
)
def test_least_squares_matches_statsmodels(objective, inversion_method):
    result = compute_fit(f"real b[3] {objective} output fitted = X @ b", b=OLS.params)
    assert result.std_errors["b"] == pytest.approx(OLS.bse)
    assert result.intervals["b"] == pytest.approx(OLS.conf_int())
    assert result.output_intervals["fitted"] == pytest.approx(OLS.get_prediction().conf_int())
    assert (result.measures["rss"], result.measures["degrees_of_freedom"]) == pytest.approx((OLS.ssr, 57))


def test_weights_are_precisions_and_zero_drops_a_row(inversion_method):
    weights = np.arange(60.0)
    reference = sm.WLS(Y[1:], X[1:], weights[1:]).fit()
    result = compute_fit("real b[3] minimize w * (y - X @ b)^2", {"w": weights}, b=reference.params)
    assert result.std_errors["b"] == pytest.approx(reference.bse)


def test_ill_conditioned_regression_is_accurate():
    longley = sm.datasets.longley.load_pandas()
    design = sm.add_constant(longley.exog.to_numpy())
    reference = sm.OLS(longley.endog.to_numpy(), design).fit(method="qr")
    result = compute_fit(
        "real b[7] minimize (y - X @ b)^2", {"X": design, "y": longley.endog.to_numpy()}, b=reference.params
    )
    certified = [890420.383607373, 84.9149257747669]  # by NIST; statsmodels has eight of these digits
    assert result.std_errors["b"][:2] == pytest.approx(certified, rel=1e-10)


def test_delta_method_for_smooth_outputs_only():
    outputs = "output odds = exp(b[1]) output size = abs(b[1]) output sure = b[0] > 0 output whole = floor(b[1])"
    result = compute_fit(LOGISTIC + outputs, b=LOGIT.params)
    expected = {"odds": np.exp(LOGIT.params[1]) * LOGIT.bse[1], "size": LOGIT.bse[1]}
    assert result.output_std_errors == pytest.approx(expected)


def test_output_near_a_nonsmooth_point_is_reported():
    result = compute_fit(LOGISTIC + f"output gap = abs(b[1] - {LOGIT.params[1] + 0.01})", b=LOGIT.params)
    assert (result.output_std_errors, result.notes) == (
        {},
        ["no standard error for `gap`: it is nonsmooth near the estimates"],
    )


def test_a_comparison_far_from_its_threshold_gets_no_error():
    assert compute_fit(LOGISTIC + "output large = b[1] > 100", b=LOGIT.params).output_std_errors == {}


def test_proportions_under_an_equality_with_one_on_its_bound():
    text = "real p[4] in [0, 1] constraint sum(p) == 1 constraint 2 * sum(p) == 2 "
    text += "loglik c[k] * log(p[k]) for k in range(4) if c[k] > 0"
    proportions = np.array([0.24, 0, 0.6, 0.16])
    result = compute_fit(text, {"c": proportions * 50}, p=proportions)
    expected = np.where(proportions > 0, np.sqrt(proportions * (1 - proportions) / 50), np.nan)
    assert result.std_errors["p"] == pytest.approx(expected, nan_ok=True)
    assert result.measures["aic"] == pytest.approx(2 * 3 - 2 * result.measures["loglik"])
    assert result.notes == ["no standard error for `p[1]`: on a bound; the other errors are conditional on that"]


def test_nonlinear_equality_agrees_with_its_parameterisation():
    centre = np.array([2.0, 1.0])
    data, angle = {"c": centre}, np.arctan2(1, 2)
    circle = compute_fit(
        "real u[2] constraint sum(u^2) == 1 loglik c ~ normal(u, 0.3)", data, u=centre / np.hypot(2, 1)
    )
    polar = compute_fit("real t let v = [cos(t), sin(t)] loglik c ~ normal(v, 0.3) output u = v", data, t=angle)
    assert circle.std_errors["u"] == pytest.approx(polar.output_std_errors["u"])


def test_active_inequality_withholds_errors_and_inactive_one_is_ignored():
    text = "real b[3] loglik y ~ normal(X @ b, 1) constraint b[1] <= 1 constraint b[0] + b[2] <= 50"
    free_columns = X[:, [0, 2]]
    low, high = np.linalg.lstsq(free_columns, Y - X[:, 1])[0]
    result = compute_fit(text, b=[low, 1, high])
    assert result.std_errors["b"][[0, 2]] == pytest.approx(
        np.sqrt(np.diag(np.linalg.inv(free_columns.T @ free_columns)))
    )
    assert np.isnan(result.std_errors["b"][1])
    assert "`b[1]`: in an active inequality constraint" in result.notes[0]


def test_collinear_columns_lose_their_errors_and_their_sum_keeps_one(inversion_method):
    text = "real b[3] real twin minimize (y - X @ b - twin * X[:, 2])^2 output both = b[2] + twin output half = twin"
    result = compute_fit(text, b=OLS.params - [0, 0, 1], twin=1)
    assert result.std_errors["b"] == pytest.approx([*OLS.bse[:2], np.nan], nan_ok=True)
    assert result.output_std_errors == pytest.approx({"both": OLS.bse[2], "half": np.nan}, nan_ok=True)
    assert "`b[2]` and `twin`: not determined by the data" in result.notes[0]


def test_only_a_product_is_determined_even_just_off_the_optimum():
    result = compute_fit("real a real c loglik y ~ normal(a * c, 1)", a=2, c=Y.mean() / 2 * (1 + 1e-9))
    assert is_withheld(result, "`a` and `c`: not determined")


@pytest.mark.parametrize(
    ("text", "values", "reason"),
    [
        (LOGISTIC + "penalty sum(b^2)", {}, "penalty"),
        (LOGISTIC + "prefer b[0] == 0", {}, "penalty"),
        ("real b[3] minimize sum((y - X @ b)^2) + 3 * sum(b^2)", {}, "penalty"),
        ("real b[3] minimize (y - X @ b)^2 penalty abs(b)", {}, "penalty"),
        ("real b[3] binary use[3] minimize (y - X @ (use * b))^2", {"use": [1, 1, 0]}, "discrete"),
        ("real b[3] loglik y ~ laplace(X @ b, 1)", {"b": OLS.params}, "nonsmooth"),
        ("real b[3] loglik -(y - X @ b)^2 - abs(y - X @ b)", {"b": OLS.params}, "nonsmooth"),
        ("real b[3] loglik (y - X @ b)^2", {}, "negative eigenvalue"),
    ],
)
def test_invalid_errors_are_withheld(text, values, reason):
    assert is_withheld(compute_fit(text, **{"b": LOGIT.params} | values), reason)


def test_no_errors_without_convergence():
    result = compute_fit(LOGISTIC, has_converged=False, b=LOGIT.params)
    assert is_withheld(result, "did not converge")
    assert result.to_dict()["std_errors"] == {"b": [None] * 3}


def test_a_penalty_of_zero_is_none_and_loglik_leaves_penalties_out():
    assert compute_fit(LOGISTIC + "penalty 0 * sum(b^2)", b=LOGIT.params).std_errors["b"] == pytest.approx(LOGIT.bse)
    assert compute_fit(LOGISTIC + "penalty sum(b^2)", b=LOGIT.params).measures["loglik"] == pytest.approx(LOGIT.llf)


@pytest.mark.parametrize(
    "text",
    ["real b[3] minimize (X[:3] @ b - 1)^2", "real b[3] minimize (y - X @ b)^4", "binary b[3] minimize (y - X @ b)^2"],
)
def test_other_objectives_are_not_fits(text):
    assert compute_fit(text, b=[0, 1, 0]) is None


def test_interval_crossing_a_bound_is_noted():
    result = compute_fit("real p in [0, 1] loglik [1, 0, 0, 0, 0] ~ bernoulli(p)", p=0.2)
    assert result.std_errors["p"] == pytest.approx(np.sqrt(0.2 * 0.8 / 5))
    assert result.notes == ["the 95% interval of `p` crosses a bound, so it is approximate"]


def test_coarse_grid_suggests_powers():
    result = compute_fit("real mu powers -1..2 loglik z ~ normal(mu, 1)", {"z": np.full(100, 1.4)}, mu=1.5)
    assert result.std_errors["mu"] == pytest.approx(0.1)
    assert "coarser than the standard error (0.5 against 0.1); declare `real mu powers -7..2`" in result.notes[-1]


@pytest.mark.parametrize(
    ("centre", "bound", "declaration"), [(37, 1.9375, "powers -4..7"), (-3, 0, "signed powers -4..3")]
)
def test_grid_bound_suggests_powers_that_cover_the_optimum(centre, bound, declaration):
    result = compute_fit("real mu powers -4..0 loglik z ~ normal(mu, 1)", {"z": np.full(4, centre)}, mu=bound)
    assert is_withheld(result, "`mu`: on a grid bound")
    assert f"declare `real mu {declaration}`" in result.notes[1]


def test_grid_bound_of_a_system_of_equations():
    equations = bind_text("real v[2] powers -2..0 minimize (v - c)^2", c=np.array([0.0, -1.0]))
    [note] = describe_grid_bounds(equations, to_arrays({"v": [0, 0]}))
    assert note.startswith("the fit improves beyond the grid bound of `v[1]`; ")
    assert "`real v[2] signed powers" in note


@pytest.mark.parametrize("intercept", [False, True])
def test_thousands_of_group_effects_are_eliminated_sparsely(intercept, monkeypatch):
    monkeypatch.setattr(pseudo_inverse, "MAX_DENSE_SIZE", 400)
    group, x = np.arange(9000) % 3000, np.random.default_rng(1).normal(size=9000)
    text = f"real a[3000] real slope real c loglik z ~ normal(a[group] + slope * x + {int(intercept)} * c, 1)"
    result = compute_fit(text, {"group": group, "x": x, "z": np.zeros(9000)}, a=np.zeros(3000), slope=0, c=0)
    means = np.bincount(group, x) / 3
    variance = 1 / ((x - means[group]) ** 2).sum()
    effects = np.full(3000, np.nan) if intercept else np.sqrt(1 / 3 + means**2 * variance)
    assert result.std_errors["slope"] == pytest.approx(np.sqrt(variance))
    assert result.std_errors["a"] == pytest.approx(effects, nan_ok=True)
    assert result.covariance is None


def test_a_long_chain_matches_the_dense_inverse():
    text = "real a[900] loglik 0 ~ normal(a, 2) loglik 0 ~ normal(a[1:] - a[:-1], 1)"
    steps = np.diff(np.eye(900), axis=0)
    expected = np.linalg.inv(np.eye(900) / 4 + steps.T @ steps)
    np.testing.assert_allclose(compute_fit(text, a=np.zeros(900)).covariance, expected, atol=1e-12)


def test_gaussian_process_matches_differences_of_scipy():
    t = np.linspace(0, 6, 25)
    z = np.sin(t) + 0.2 * np.random.default_rng(2).normal(size=25)

    def compute_negative_loglik(p):
        cov = np.exp(p[0] - np.subtract.outer(t, t) ** 2 * np.exp(p[1])) + np.exp(p[2]) * np.eye(25)
        return -stats.multivariate_normal(cov=cov).logpdf(z)

    estimates = optimize.minimize(compute_negative_loglik, [0, -1, -3]).x
    text = "real p[3] let d = reshape(t, 25, 1) - reshape(t, 1, 25) "
    text += "loglik z ~ mvnormal(zeros(25), exp(p[0] - d^2 * exp(p[1])) + exp(p[2]) * eye(25))"
    expected = np.linalg.inv(sm.tools.numdiff.approx_hess(estimates, compute_negative_loglik))
    assert compute_fit(text, {"t": t, "z": z}, p=estimates).covariance == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("term", ["3 * sum(b^2)", "sum(abs(b[1:]))"])
def test_a_penalty_within_the_likelihood_withholds_errors(term):
    assert is_withheld(
        compute_fit(f"real b[3] loglik sum(normal.logpdf(y, X @ b, 1)) - {term}", b=OLS.params), "penalty"
    )

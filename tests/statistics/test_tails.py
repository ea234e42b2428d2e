"""Fits with probabilities that round to 0 or 1, against statsmodels and mpmath."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm

import qdsl
from qdsl.autodiff import Differentiator

DOSE = np.array([-60, -9, 0, 1, 2, 3, 4, 5, 8, 10, 12, 14, 20, 30, 900.0])
EVENTS = np.array([0, 0, 1, 3, 6, 14, 22, 24, 25, 25, 25, 25, 25, 25, 25])
LINKS = sm.families.links


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("probability", "link"),
    [
        ("(1 + erf(eta / sqrt(2))) / 2", LINKS.Probit),
        ("exp(normal.logcdf(eta, 0, 1))", LINKS.Probit),
        ("1 - exp(normal.logsf(eta, 0, 1))", LINKS.Probit),
        ("1 - exp(-exp(eta))", LINKS.CLogLog),
        ("exp(-exp(-eta))", LINKS.LogLog),
        ("exp(eta) / (1 + exp(eta))", LINKS.Logit),
        ("(1 + tanh(eta / 2)) / 2", LINKS.Logit),
        ("sigmoid(eta)^2 + sigmoid(eta) * sigmoid(-eta)", LINKS.Logit),
    ],
)
def test_saturated_link_keeps_its_standard_errors(probability, link):
    text = f"param dose param events real b[2] let eta = b[0] + b[1] * dose loglik events ~ binomial(25, {probability})"
    result = qdsl.parse(text, {"dose": DOSE, "events": EVENTS}).solve(seed=1)
    rows = np.abs(DOSE) <= (12 if link is LINKS.CLogLog else 30)  # the others add nothing, and statsmodels clips them
    model = sm.GLM(
        np.column_stack([EVENTS, 25 - EVENTS])[rows], sm.add_constant(DOSE[rows]), sm.families.Binomial(link())
    )
    estimates = model.fit(tol=1e-12).params
    hessian = sm.tools.numdiff.approx_hess(estimates, model.loglike)
    assert result.status == "converged"
    assert result.values["b"] == pytest.approx(estimates, rel=1e-5)
    assert result.fit.std_errors["b"] == pytest.approx(np.sqrt(np.diag(np.linalg.inv(-hessian))), rel=1e-3)


def compute_normal_cdf(t, m):
    return mpmath.ncdf(t - m)


CDFS = {
    "exp(normal.logcdf(t, m, 1))": compute_normal_cdf,
    "-exp(normal.logsf(t, m, 1))": compute_normal_cdf,
    "1 - exp(normal.logsf(t, m, 1))": compute_normal_cdf,
    "(1 + erf((t - m) / sqrt(2))) / 2": compute_normal_cdf,
    "m * exp(normal.logcdf(t, m, 1))": lambda t, m: m * mpmath.ncdf(t - m),
    "erf(t - m)": lambda t, m: mpmath.erf(t - m),
    "exp(normal.logcdf(t, 0, m))": lambda t, m: mpmath.ncdf(t / m),
    "sigmoid(20 * (t - m))": lambda t, m: 1 / (1 + mpmath.exp(20 * (m - t))),
    "exp(exponential.logcdf(t + 41, 12 * m))": lambda t, m: 1 - mpmath.exp(-12 * m * (t + 41)),
    "1 - exp(-exp((t - m) / 8))": lambda t, m: 1 - mpmath.exp(-mpmath.exp((t - m) / 8)),
}


@pytest.mark.parametrize("lower", [-40, 0, 9, 40])
@pytest.mark.parametrize("cdf", CDFS)
@pytest.mark.parametrize("difference", ["F(lower + 1) - F(lower)", "F([lower, lower + 1])[1] - F([lower, 0])[0]"])
def test_cdf_difference_and_its_derivatives(difference, cdf, lower):
    program = qdsl.parse(f"param lower = {lower} real m let F(t) = {cdf} loglik log({difference})").program
    node = program.statements[0].blocks[0].node
    point = Differentiator(program.variables).differentiate_at({"m": np.array(1.25)})
    actual = [
        point.value(node).item(),
        point.compute_gradient([(node, 1)]).item(),
        point.compute_hessian([(node, 1)]).item(),
    ]
    with mpmath.workdps(900):
        step = mpmath.mpf(10) ** -20
        below, value, above = (
            mpmath.log(CDFS[cdf](lower + 1, m) - CDFS[cdf](lower, m))
            for m in (1.25 - step, mpmath.mpf(1.25), 1.25 + step)
        )
        expected = [value, (above - below) / (2 * step), (above - 2 * value + below) / step**2]
    assert actual == pytest.approx(list(map(float, expected)), rel=1e-8, abs=1e-9)


def test_unbounded_intervals_match_one_sided_tails():
    prefix = "real m real s in [0, inf] loglik [0, 1, 3] ~ normal(m, s) let F(t) = exp(normal.logcdf(t, m, s)) "
    interval = qdsl.parse(prefix + "loglik log(F([inf, -1]) - F([4, -inf]))").solve(seed=1).fit
    tails = qdsl.parse(prefix + "loglik normal.logsf(4, m, s) loglik normal.logcdf(-1, m, s)").solve(seed=1).fit
    assert interval.measures == pytest.approx(tails.measures)
    assert interval.covariance == pytest.approx(tails.covariance, rel=1e-5)

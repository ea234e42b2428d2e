"""Tests, robust errors, intervals and predictions, against statsmodels and closed forms."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.miscmodels.ordinal_model import OrderedModel

import qdsl

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(240), RNG.normal(size=(240, 2))])
GROUP = np.repeat(np.arange(40), 6)
DATA = {
    "X": X,
    "group": GROUP,
    "y": X @ [1, 0.5, 0] + RNG.normal(size=40)[GROUP] + RNG.normal(size=240) * (1 + np.abs(X[:, 1])),
    "counts": RNG.poisson(np.exp(X @ [1, 0.3, 0]) * RNG.gamma(1, size=240)),
    "frequency": RNG.integers(0, 4, 240),
    "grade": np.digitize(X[:, 1] + RNG.logistic(size=240), [-2, -1, -0.5, 0, 0.5, 1, 2]),
}
POISSON = "real b[3] loglik counts ~ poisson(exp(X @ b))"
LINEAR = "real b[3] minimize (y - X @ b)^2"
GLM = sm.GLM(DATA["counts"], X, sm.families.Poisson())


def solve_fit(text, data=DATA, **settings):
    return qdsl.parse("".join(f"param {name}\n" for name in data) + text, data).solve(seed=1, **settings)


@pytest.mark.parametrize(("text", "peer"), [(POISSON, GLM), (LINEAR, sm.OLS(DATA["y"], X))])
@pytest.mark.parametrize(
    ("option", "keywords"),
    [
        ("", {}),
        ('option errors = "sandwich"', {"cov_type": "HC0"}),
        ("option clusters = group", {"cov_type": "cluster", "cov_kwds": {"groups": GROUP}}),
    ],
)
def test_errors_and_wald_tests_match_statsmodels(text, peer, option, keywords):
    fit, expected = solve_fit(f"{text}\n{option}").fit, peer.fit(**keywords)
    assert fit.std_errors["b"] == pytest.approx(expected.bse, rel=1e-6)
    assert fit.z_values["b"] == pytest.approx(expected.tvalues, rel=1e-5)
    assert fit.p_values["b"] == pytest.approx(expected.pvalues, rel=1e-3, abs=0)
    assert fit.intervals["b"] == pytest.approx(expected.conf_int(), abs=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "loglik sum(poisson.logpdf(counts, exp(X @ b)))",
        "loglik mean(counts * (X @ b) - exp(X @ b))",
        "loglik counts[i] ~ poisson(exp(X[i] @ b)) for i in range(240)",
        "loglik counts[:100] ~ poisson(exp(X[:100] @ b)) loglik counts[100:] ~ poisson(exp(X[100:] @ b))",
        "loglik counts * (X @ b) loglik -exp(X @ b) + 0 * counts",
    ],
)
def test_sandwich_errors_do_not_depend_on_the_spelling(text):
    fit = solve_fit(f"real b[3] {text}", errors="sandwich").fit
    if np.isnan(fit.std_errors["b"]).all():
        assert "do not separate into rows" in fit.notes[0] and "loglik -exp" in text
    else:
        assert fit.std_errors["b"] == pytest.approx(GLM.fit(cov_type="HC0").bse, rel=1e-6)


def test_a_truncation_term_belongs_to_its_row():
    data = {"X": X[DATA["counts"] > 0], "counts": DATA["counts"][DATA["counts"] > 0]}
    fit = solve_fit(f"{POISSON} loglik -poisson.logsf(0, exp(X @ b))", data, errors="sandwich").fit
    peer = sm.TruncatedLFPoisson(data["counts"], data["X"]).fit(cov_type="HC0", method="newton", disp=0)
    assert fit.std_errors["b"] == pytest.approx(peer.bse, rel=1e-3)


@pytest.mark.parametrize("settings", [{}, {"errors": "sandwich"}, {"intervals": "profile"}])
def test_frequency_weights_equal_repeated_rows(settings):
    repeated = {name: np.repeat(values, DATA["frequency"], axis=0) for name, values in DATA.items()}
    fit, expected = (
        solve_fit(f"{POISSON} weight frequency", **settings).fit,
        solve_fit(POISSON, repeated, **settings).fit,
    )
    assert fit.measures == pytest.approx(expected.measures)
    assert fit.intervals["b"] == pytest.approx(expected.intervals["b"], abs=1e-6)


def test_clusters_are_matched_by_label():
    frame = pd.DataFrame({"y": DATA["y"], "group": GROUP}, index=[f"r{k}" for k in range(240)])
    data = {"y": frame.y, "group": frame.group.sample(frac=1, random_state=0)}
    fit = solve_fit("real m minimize (y - m)^2 option clusters = group", data).fit
    peer = sm.OLS(DATA["y"], np.ones(240)).fit(cov_type="cluster", cov_kwds={"groups": GROUP})
    assert fit.std_errors["m"] == pytest.approx(peer.bse[0])


def test_overdispersion_gets_a_note_and_a_correct_model_does_not():
    assert any('errors = "sandwich"' in note for note in solve_fit(POISSON).notes)
    counts = np.random.default_rng(1).poisson(np.exp(X @ [1, 0.3, 0]))
    assert solve_fit(POISSON, DATA | {"counts": counts}).notes == []


@pytest.mark.parametrize("constraint", ["", "constraint b[0] <= 100"])
def test_profile_limits_match_refits_with_an_offset(constraint):
    def compute_excess_deviance(value):
        peer = sm.GLM(DATA["counts"], X[:, [0, 2]], sm.families.Poisson(), offset=value * X[:, 1])
        return 2 * (GLM.fit().llf - peer.fit().llf) - stats.chi2.ppf(0.95, 1)

    estimate = GLM.fit().params[1]
    expected = [optimize.brentq(compute_excess_deviance, estimate, estimate + step) for step in (-1, 1)]
    fit = solve_fit(f"{POISSON} {constraint}", intervals="profile").fit
    assert fit.intervals["b"][1] == pytest.approx(expected, abs=1e-6)


def test_the_profile_of_a_linear_model_is_its_t_interval():
    expected = sm.OLS(DATA["y"], X).fit().conf_int()
    assert solve_fit(LINEAR, intervals="profile").fit.intervals["b"] == pytest.approx(expected, abs=1e-6)


def test_a_profile_stops_at_a_declared_bound():
    fit = solve_fit("real m in [0.9, inf] loglik [0, 1, 2] ~ normal(m, 1)", {}, intervals="profile").fit
    assert fit.intervals["m"] == pytest.approx([0.9, 1 + stats.norm.ppf(0.975) / np.sqrt(3)])


@pytest.mark.parametrize("clusters", [None, GROUP])
def test_bootstrap_limits_of_a_mean_match_scipy(clusters):
    text = "real m minimize (y - m)^2 output cube = m^3"
    fit = solve_fit(text, intervals="bootstrap", resamples=600, clusters=clusters).fit
    units = DATA["y"] if clusters is None else DATA["y"].reshape(40, 6).mean(axis=1)
    expected = stats.bootstrap([units], np.mean, method="percentile", rng=0)
    assert fit.intervals["m"] == pytest.approx(expected.confidence_interval, abs=0.35 * expected.standard_error)
    assert fit.output_intervals["cube"] == pytest.approx(fit.intervals["m"] ** 3, rel=1e-3)


def test_the_bootstrap_is_the_same_on_an_executor_and_reports_progress():
    lines, settings = [], {"intervals": "bootstrap", "resamples": 50}
    expected = solve_fit(POISSON, progress=lines.append, **settings).fit.intervals["b"]
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        assert solve_fit(POISSON, executor=executor, **settings).fit.intervals["b"] == pytest.approx(expected)
    assert "bootstrap intervals: 100%" in lines


def test_an_interrupted_bootstrap_is_withheld():
    lines = []
    settings = {"progress": lines.append, "interrupted": lambda: any("bootstrap" in line for line in lines)}
    fit = solve_fit(POISSON, intervals="bootstrap", **settings).fit
    assert np.isnan(fit.intervals["b"]).all() and "after 25 of 1,000 resamples" in fit.notes[-1]


@pytest.mark.parametrize(
    ("settings", "dispersion", "trial_count", "limits"),
    [
        ({}, 0, 150, (0.9, 0.99)),
        ({"intervals": "profile"}, 0, 100, (0.88, 1)),
        ({}, 1, 60, (0.4, 0.85)),
        ({"errors": "sandwich"}, 1, 150, (0.88, 0.99)),
        ({"intervals": "bootstrap", "resamples": 60}, 1, 25, (0.76, 1)),
    ],
)
def test_intervals_cover_the_true_rate(settings, dispersion, trial_count, limits):
    """Model errors undercover on overdispersed counts, and the robust methods do not."""
    rng, covered_count = np.random.default_rng(2), 0
    for _ in range(trial_count):
        counts = rng.poisson(4 * (rng.gamma(1, size=200) if dispersion else np.ones(200)))
        fit = solve_fit("real a start 1 loglik counts ~ poisson(exp(a))", {"counts": counts}, **settings).fit
        covered_count += fit.intervals["a"][0] <= np.log(4) <= fit.intervals["a"][1]
    assert limits[0] <= covered_count / trial_count <= limits[1]


def test_likelihood_ratio_matches_statsmodels():
    test = solve_fit(f"{POISSON} constraint b[2] == 0").likelihood_ratio_test(solve_fit(POISSON))
    statistic = 2 * (GLM.fit().llf - sm.GLM(DATA["counts"], X[:, :2], sm.families.Poisson()).fit().llf)
    assert (test.statistic, test.degrees_of_freedom) == pytest.approx((statistic, 1), abs=1e-6)
    test = solve_fit(LINEAR).likelihood_ratio_test(solve_fit("real m minimize (y - m)^2"))
    expected = sm.OLS(DATA["y"], X).fit().compare_lr_test(sm.OLS(DATA["y"], X[:, :1]).fit())
    assert (test.statistic, test.p_value, test.degrees_of_freedom) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("other", "message"),
    [(POISSON, "not nested"), (LINEAR, "one kind"), ("real a loglik counts[:9] ~ poisson(exp(a))", "same data")],
)
def test_fits_that_cannot_be_compared_are_refused(other, message):
    with pytest.raises(qdsl.UsageError, match=message):
        solve_fit(POISSON).likelihood_ratio_test(solve_fit(other))


def test_predictions_match_statsmodels():
    new_rows = np.array([[1, 0.5, -1], [1, 2, 2]])
    prediction, expected = solve_fit(POISSON).predict("exp(Z @ b)", Z=new_rows), GLM.fit().get_prediction(new_rows)
    assert prediction.values == pytest.approx(expected.predicted_mean)
    assert prediction.to_frame().std_error.tolist() == pytest.approx(expected.se_mean, rel=1e-5)
    intervals = sm.OLS(DATA["y"], X).fit().get_prediction(new_rows).conf_int()
    assert solve_fit(LINEAR).predict("Z @ b", Z=new_rows).intervals == pytest.approx(intervals, abs=1e-6)


def test_predictions_keep_the_levels_of_the_fitted_data():
    frame = pd.DataFrame({"region": list("aabbcc"), "y": [1.0, 3, 5, 7, 10, 12]})
    text = """let design(t) = columns(intercept=1, dummies(t.region, like=d.region))
        real b[labels(design(d), axis=1)] minimize (d.y - design(d) @ b)^2"""
    result = solve_fit(text, {"d": frame})
    assert result.predict("design(new) @ b", new={"region": ["c", "b"]}).values == pytest.approx([11, 6])
    with pytest.raises(qdsl.QdslError, match="z"):
        result.predict("design(new) @ b", new={"region": ["z"]})
    with pytest.raises(qdsl.UsageError, match="cannot name new data"):
        result.predict("design(d) @ b", d=frame)


def test_ordered_logit_matches_statsmodels():
    result = solve_fit("real b[2] real cut[7] loglik grade ~ ordered_logistic(X[:, 1:] @ b, cut)")
    peer = OrderedModel(DATA["grade"], X[:, 1:], distr="logit").fit(method="bfgs", gtol=1e-8, disp=0)
    assert result.objective == pytest.approx(peer.llf) and result.fit.measures["observations"] == 240
    assert result.values["cut"] == pytest.approx(peer.model.transform_threshold_params(peer.params)[1:-1], abs=1e-4)
    assert result.fit.std_errors["b"] == pytest.approx(peer.bse[:2], rel=1e-3)


def test_categorical_matches_multinomial_logit():
    text = "real B[3, 3] constraint B[:, 0] == 0 loglik grade % 3 ~ categorical(exp(X @ B))"
    result, peer = solve_fit(text), sm.MNLogit(DATA["grade"] % 3, X).fit(disp=0)
    assert result.fit.std_errors["B"][:, 1:] == pytest.approx(peer.bse, rel=1e-5)
    assert result.fit.measures["bic"] == pytest.approx(peer.bic)


def test_categorical_data_may_be_text():
    text = 'real p[["b", "a"]] in [0, 1] constraint sum(p) == 1 loglik ["a", "b", "a", "a"] ~ categorical(p)'
    assert solve_fit(text, {}).values["p"] == pytest.approx([0.25, 0.75])
    with pytest.raises(qdsl.ModelError, match="no category"):
        solve_fit(text.replace('"a", "a"', '"c"'), {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{POISSON} weight 0.5", "must be an integer"),
        (f"{POISSON} weight -1", "non-negative"),
        (f'{POISSON} option errors = "robust"', '"model", "sandwich" or "clustered"'),
        (f"{POISSON} option clusters = X", "must be a list"),
        ("real c[2] loglik [0, 3] ~ ordered_logistic(0, c)", "numbered from 0"),
    ],
)
def test_invalid_fits_are_refused(text, message):
    with pytest.raises(qdsl.ModelError, match=message):
        solve_fit(text)

"""The fitting examples end to end, against other libraries on the same data."""

import ast
import re
from importlib.resources import files

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import qdsl


def solve_example(name):
    """Return the result of the example `name`, and its list parameters as arrays."""
    text = files("qdsl.examples").joinpath(f"{name}.qst").read_text(encoding="utf-8")
    data = {name: np.array(ast.literal_eval(items)) for name, items in re.findall(r"param (\w+) = (\[[^]]*])", text)}
    result = qdsl.parse(text).solve(seed=1)
    assert result.status == "converged"
    return result, data


def test_logistic():
    result, data = solve_example("logistic")
    expected = sm.Logit(data["responded"], sm.add_constant(data["dose"])).fit(disp=0)
    assert list(result.values.values()) == pytest.approx(expected.params)
    assert list(result.fit.std_errors.values()) == pytest.approx(expected.bse)


def test_poisson():
    result, data = solve_example("poisson")
    design = sm.add_constant(np.column_stack([data["age"], data["urban"]]))
    expected = sm.Poisson(data["claims"], design, exposure=data["years"]).fit(disp=0)
    assert result.values["b"] == pytest.approx(expected.params)
    assert result.fit.std_errors["b"] == pytest.approx(expected.bse)
    assert result.fit.measures["bic"] == pytest.approx(expected.bic)


def test_weibull_censored():
    result, data = solve_example("weibull_censored")
    sample = stats.CensoredData.right_censored(np.minimum(data["days"], 80), data["days"] > 80)
    shape, _, scale = stats.weibull_min.fit(sample, floc=0)
    assert result.values == pytest.approx({"shape": shape, "scale": scale}, rel=1e-4)


def test_mixture_is_a_fixed_point_of_expectation_maximisation():
    result, data = solve_example("mixture")
    proportion, means, sds = result.values.values()
    x = data["x"][:, None]
    weights = np.array([proportion, 1 - proportion]) * stats.norm.pdf(x, means, sds)
    weights /= weights.sum(axis=1, keepdims=True)
    assert weights[:, 0].mean() == pytest.approx(proportion)
    assert (weights * x).sum(axis=0) / weights.sum(axis=0) == pytest.approx(means)
    assert (weights * (x - means) ** 2).sum(axis=0) / weights.sum(axis=0) == pytest.approx(sds**2)
    assert means[1] - means[0] > 20

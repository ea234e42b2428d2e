"""A model with no finite, isolated optimum is never `converged`, and the note names the cause and the parameter."""

import pytest

import qdsl

LOGIT = "real b[3] loglik y ~ bernoulli(sigmoid(b[0] + b[1] * u + b[2] * v))"
U = "param u = [1, 2, 3, 4, 5, 6, 7, 8]"
Y = "param y = [1.1, 2.3, 2.8, 4.4, 5.2, 5.7, 7.3, 7.9]"


@pytest.mark.parametrize(
    ("text", "cause", "named", "unnamed"),
    [
        (
            f"{U} param v = [1, 0, 0, 1, 1, 0, 1, 0] param y = [0, 0, 0, 0, 1, 1, 1, 1] {LOGIT}",
            "separation",
            ["b[1]"],
            [],
        ),
        (
            f"{U} param v = [0, 0, 1, 0, 0, 1, 0, 0] param y = [0, 1, 1, 0, 1, 1, 0, 1] {LOGIT}",
            "separation",
            ["b[2]"],
            ["b[1]"],
        ),
        (
            "param u = [1, 2, 3, 3, 3, 3, 4, 5] param v = [0, 1, 0, 1, 0, 1, 1, 0] "
            f"param y = [0, 0, 0, 0, 1, 1, 1, 1] {LOGIT}",
            "separation",
            ["b[0]", "b[1]"],
            [],
        ),
        (f"{U} real b loglik normal.logcdf(abs(u - 4.5) * b, 0, 1)", "separation", ["b"], []),
        ("real a[2] loglik [3, 1, 0, 0] ~ poisson(exp(a[[0, 0, 1, 1]]))", "separation", ["a[1]"], ["a[0]"]),
        (f"{U} param v = 2 * u param y = [0, 1, 1, 0, 1, 1, 0, 1] {LOGIT}", "collinear", ["b[1]", "b[2]"], ["b[0]"]),
        (f"{U} {Y} real b[3] minimize (y - b[0] - b[1] * u - b[2] * u / 3)^2", "collinear", ["b[1]", "b[2]"], ["b[0]"]),
        (f"{U} {Y} real a start 1 real b start 2 minimize (y - a * b * u)^2", "collinear", ["a", "b"], []),
        (f"{U} {Y} real a real b real s in [0, inf] loglik y ~ normal(a * b * u, s)", "collinear", ["a", "b"], ["s"]),
        (f"{U} {Y} real a real b minimize (y - a * u - b * (u > 9))^2", "do not determine", ["b"], ["a"]),
        ("real m real s in [0, inf] loglik [2.7, 2.7, 2.7] ~ normal(m, s)", "constant", ["s"], ["m"]),
        ("real m real s start 1 loglik [2.7, 2.7, 2.7] ~ normal(m, s)", "constant", ["s"], ["m"]),
        ("real m real t loglik [0.1, 0.1, 0.1] ~ normal(m, exp(t))", "constant", ["t"], []),
        ("real k in [0, inf] real r in [0, inf] loglik [3, 3, 3] ~ gamma(k, r)", "constant", ["k"], []),
        (f"{U} real a real b real s in [0, inf] loglik 0.1 + u / 3 ~ normal(a + b * u, s)", "exactly", ["s"], []),
        ("real x real y minimize x + (y - 1)^2", "unbounded", ["x"], ["y"]),
        ("real x maximize x^2", "unbounded", ["x"], []),
        ("real x maximize exp(x)", "unbounded", ["x"], []),
        ("real x start 1 maximize log(x)", "unbounded", ["x"], []),
        ("real x in [0, 1] minimize log(x)", "unbounded", ["x"], []),
        ("real x real y maximize x + y constraint x - y <= 1", "unbounded", ["y"], []),
        ("real x real y maximize y constraint y <= x^2", "unbounded", ["y"], []),
        ("real x start 1 minimize -1 / (x - 3)^2", "at a pole", ["x"], []),
        ("real x real y minimize (y - x^2) * (y - 2 * x^2)", "unbounded", ["x", "y"], []),
        ("real x start -1 minimize tanh(1 / x)", "rounding error", ["x"], []),
        ("real x start 50 real y minimize y^2 - exp(-x^2) constraint y >= 1", "rounding error", ["x"], ["y"]),
        ("real x minimize exp(-x)", "no finite", ["x"], []),
        ("real x in [1, inf] minimize 5 + 1 / x", "no finite", ["x"], []),
        ("real x start -1.2 real y option iterations = 3 minimize 100 * (y - x^2)^2 + (1 - x)^2", "3 steps", [], []),
    ],
)
def test_the_cause_is_named(text, cause, named, unnamed):
    result = qdsl.parse(text).solve(seed=1)
    assert result.status == "not_converged"
    note = next((note for note in result.notes if cause in note), None)
    assert note, result.notes
    assert all(f"`{name}`" in note for name in named)
    assert not any(f"`{name}`" in note for name in unnamed)


@pytest.mark.parametrize(
    "text",
    [
        "real x real y minimize (x + y - 1)^2",
        "real x in [-1000, 1000] minimize exp(x)",
        "real x prefer x >= 1 prefer x <= 3 prefer 2 * x >= 3",
        "real x in [0, 1] real y in [0, 1] maximize x + y constraint x + y <= 1",
        "real x minimize abs(x - 1) + abs(x - 2) + abs(x + 1) + abs(x - 7)",
    ],
)
def test_one_of_many_optima_is_an_answer_unless_the_model_is_a_fit(text):
    assert qdsl.parse(text).solve(seed=1).status in ("converged", "optimal")


def test_an_undefined_start_is_an_error_at_its_statement():
    with pytest.raises(qdsl.QdslError, match=r"(?s):3:1: .*undefined at the start, s = -1"):
        qdsl.parse("real m\nreal s start -1\nloglik [1, 2] ~ normal(m, s)").solve(seed=1)


def test_a_model_that_is_defined_nowhere():
    with pytest.raises(qdsl.QdslError, match="no point was found"):
        qdsl.parse("real x minimize log(-1 - x^2)").solve(seed=1)


def test_curved_descent_path_is_found():
    result = qdsl.parse("real x real y minimize (y - x^2) * (y - 2 * x^2) + x^6 + y^6").solve(seed=1)
    assert result.status == "converged"
    assert result.objective < -0.002  # it is -0.0021 at (0.4, 0.24), and 0 at the start

"""Free reals and discrete variables in one model, against enumeration."""

from concurrent.futures import ThreadPoolExecutor
from itertools import combinations, permutations, product

import numpy as np
import pytest
from scipy import optimize, special

import qdsl


def solve_to_convergence(text, **params):
    model = qdsl.parse(text, params=params)
    if (result := model.solve(seed=1)).backend == "highs" and result.status == "optimal":
        optimum, result = result.objective, model.solve("anneal", seed=1)
        assert result.objective == pytest.approx(optimum)
    assert result.status == "converged", result.notes
    return result


def make_correlated_data(seed, rows, columns):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 4)) @ rng.normal(size=(4, columns)) + 0.5 * rng.normal(size=(rows, columns))
    return X, 3 + X @ (rng.normal(size=columns) * (rng.random(columns) < 0.6)) + rng.normal(size=rows)


def compute_residual(X, y, subset):
    A = np.column_stack([np.ones(len(y)), X[:, list(subset)]])
    return ((y - A @ np.linalg.lstsq(A, y)[0]) ** 2).sum()


DECLARED = "param X param y let p = len(X.T) binary use[p] real b[p] real b0"


@pytest.mark.parametrize(("seed", "columns", "count"), [(0, 8, 3), (1, 12, 6), (2, 16, 3)])
@pytest.mark.parametrize(
    "fit",
    [
        "minimize (y - b0 - X @ (use * b))^2",
        "minimize (y - b0 - X @ b)^2 constraint b <= 100 * use constraint b >= -100 * use",
        "minimize (y - b0 - X @ b)^2 constraint abs(b) <= 100 * use",
    ],
)
def test_best_subset(fit, seed, columns, count):
    X, y = make_correlated_data(seed, 60, columns)
    result = solve_to_convergence(f"{DECLARED} {fit} constraint sum(use) == {count}", X=X, y=y)
    best = min(compute_residual(X, y, subset) for subset in combinations(range(columns), count))
    assert result.objective == pytest.approx(best, rel=1e-10)
    assert not result.values["b"][result.values["use"] == 0].any()


def test_a_penalised_logistic_subset():
    X, y = make_correlated_data(3, 150, 6)
    y = 1 * (np.random.default_rng(0).random(150) < special.expit((y - 3) / 2))

    def compute_deviance(subset):
        A = np.column_stack([np.ones(150), X[:, np.array(subset, bool)]]) * (2 * y - 1)[:, None]
        cost, gradient = lambda b: -special.log_expit(A @ b).sum(), lambda b: -special.expit(-A @ b) @ A
        return optimize.minimize(cost, np.zeros(A.shape[1]), jac=gradient).fun + 2 * sum(subset)

    result = solve_to_convergence(
        f"{DECLARED} loglik y ~ bernoulli(sigmoid(b0 + X @ (use * b))) penalty 2 * use", X=X, y=y
    )
    assert -result.objective == pytest.approx(min(map(compute_deviance, product([0, 1], repeat=6))), rel=1e-8)


def test_fixed_charges():
    rng = np.random.default_rng(0)
    fixed, unit, top = rng.uniform(20, 60, 6), rng.uniform(1, 5, 6), rng.uniform(10, 30, 6)
    text = """param fixed param unit param top binary on[6] real x[6] in [0, inf]
        minimize fixed @ on + unit @ x constraint x <= top * on constraint sum(x) == 55"""
    plans = [np.array(on) for on in product([0, 1], repeat=6) if top @ on >= 55]
    costs = [fixed @ on + optimize.linprog(unit, np.eye(6), top * on, np.ones((1, 6)), [55]).fun for on in plans]
    assert solve_to_convergence(text, fixed=fixed, unit=unit, top=top).objective == pytest.approx(min(costs))


def test_facility_location_with_many_flows():
    rng = np.random.default_rng(0)
    fixed, unit, demand = rng.uniform(50, 100, 5), rng.uniform(1, 10, (5, 30)), rng.uniform(1, 5, 30)
    text = """param fixed param unit param demand binary on[5] real x[5, 30] in [0, inf]
        minimize fixed @ on + sum(unit * x)
        constraint sum(x, axis=0) == demand constraint sum(x, axis=1) <= 200 * on"""
    plans = [np.array(on) for on in product([False, True], repeat=5) if any(on)]
    expected = min(fixed @ on + unit[on].min(axis=0) @ demand for on in plans)
    assert solve_to_convergence(text, fixed=fixed, unit=unit, demand=demand).objective == pytest.approx(expected)


def test_a_change_point():
    y = np.random.default_rng(0).normal(size=90) + 1.5 * (np.arange(90) >= 71)
    result = solve_to_convergence(
        "param y integer k in 1..89 real m[2] minimize (y - (m[0] if range(90) < k else m[1]))^2", y=y
    )
    assert result.values["k"] == min(range(1, 90), key=lambda k: k * y[:k].var() + (90 - k) * y[k:].var())


def test_choices_that_index_reals():
    y = np.array([0.1, 5.2, 9.7, 0.4, 5.0, 10.3, -0.2, 4.6, 9.9, 0.3])
    result = solve_to_convergence("param y choice c[10] in [0, 1, 2] real m[3] minimize (y - m[c])^2", y=y)
    np.testing.assert_allclose(np.sort(result.values["m"]), [0.15, 14.8 / 3, 29.9 / 3])


def test_a_permutation_in_a_regression():
    t, y = np.array([1.0, 2, 4, 7, 11]), np.array([8.9, 3.2, 23.1, 5.0, 14.8])
    result = solve_to_convergence(
        "param t param y permutation p[5] real a real b minimize (y - a - b * t[p])^2", t=t, y=y
    )
    assert result.objective == pytest.approx(
        min(compute_residual(t[list(p), None], y, [0]) for p in permutations(range(5)))
    )


def test_a_gridded_real_beside_a_free_one():
    y = np.array([0.3, 1.9, 1.1, 0.8])
    result = solve_to_convergence("param y real m powers -9..1 real s in [0, inf] loglik y ~ normal(m, s)", y=y)
    mean = np.rint(y.mean() * 512) / 512
    np.testing.assert_allclose([result.values["m"], result.values["s"]], [mean, np.sqrt(((y - mean) ** 2).mean())])


def test_independent_components():
    result = solve_to_convergence("integer k in 0..9 real x minimize (k - 6.2)^2 + exp(x) - 2 * x")
    np.testing.assert_allclose([result.values["k"], result.values["x"]], [6, np.log(2)])


def test_starts_on_an_executor_give_the_same_answers():
    model = qdsl.parse("real x in [-9, 9] binary z minimize sin(3 * x + z) + x^2 / 50")
    with ThreadPoolExecutor(2) as executor:
        results = [model.solve(seed=3, starts=5, executor=each) for each in (None, executor)]
    serial, parallel = (
        [(point.objective, float(point.values["x"])) for point in result.alternatives] for result in results
    )
    assert serial == parallel
    assert len(serial) > 1

"""The examples against the papers' figures, closed forms and enumeration."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, signal
from support.paths import ROOT

import qdsl

EXAMPLES = ROOT / "examples"
SAMPLE = np.array([-2.296, -0.216, -0.082, 0.231, 1.127, 1.164, 1.189, 1.236, 1.272, 1.373])
A = np.array([[1.344, 0.419, -0.936], [-1.018, 1.097, -0.253], [0.276, -0.384, 0.754]])


def load_example(name, seed=1, **params):
    return qdsl.load(EXAMPLES / f"{name}.qst", params, seed=seed)


def get_bit_coefficients(compiled, names, powers, make_values):
    """Return the BQM's linear and quadratic coefficients in (name, power) order. `encode` identifies the bits."""
    labels = [
        next(label for label, bit in compiled.encode(make_values(name, 2.0**power)).items() if bit)
        for name in names
        for power in powers
    ]
    pairs = [[0 if a == b else compiled.bqm.get_quadratic(a, b, 0) for b in labels] for a in labels]
    return np.array([compiled.bqm.get_linear(label) for label in labels]), np.array(pairs)


@pytest.mark.parametrize("method", ["trust", "newton"])
def test_mle_matches_the_published_estimate(method):
    result = load_example("mle_normal").solve(method=method, seed=1)
    assert (result.status, result.values["mu"], result.values["sigma"]) == ("converged", 0.5, 1.09375)
    assert result.objective == pytest.approx(-15.080, abs=5e-4)


@pytest.mark.parametrize("centre", [(0.0, 1.0), (0.5234375, 0.9765625)])
def test_mle_qubo_matches_the_published_coefficients(centre):
    (theta, phi), n, powers = centre, len(SAMPLE), np.arange(-7, 1)
    r = SAMPLE - theta
    g = np.array([r.sum() / phi**2, -n / phi + r @ r / phi**3])
    cross = -2 * r.sum() / phi**3
    H = np.array([[-n / phi**2, cross], [cross, n / phi**2 - 3 * r @ r / phi**4]])
    variable_index, bit_weights = np.repeat([0, 1], 8), np.tile(2.0**powers, 2)

    compiled = load_example("mle_normal").compile(at={"mu": theta, "sigma": phi})
    linear, pairs = get_bit_coefficients(compiled, ["mu", "sigma"], powers, lambda k, v: {"mu": 0, "sigma": 0, k: v})
    np.testing.assert_allclose(
        linear, -(bit_weights * (g - H @ centre)[variable_index] + bit_weights**2 * np.diag(H)[variable_index] / 2)
    )
    np.testing.assert_allclose(
        pairs, -np.outer(bit_weights, bit_weights) * H[np.ix_(variable_index, variable_index)] * (1 - np.eye(16))
    )


@pytest.mark.parametrize("column", range(3))
def test_inverse_qubo_matches_the_published_coefficients(column):
    def make_values(row, value):
        return {"V": value * np.outer(np.eye(3)[row], np.eye(3)[column])}

    powers, S, compiled = np.arange(-4, 2), A.T @ A, load_example("matrix_inverse", low=0, bits=6).compile()
    variable_index, bit_weights = np.repeat(range(3), 6), np.tile(2.0**powers, 3)
    linear, pairs = get_bit_coefficients(compiled, range(3), powers, make_values)
    np.testing.assert_allclose(
        linear, bit_weights**2 * np.diag(S)[variable_index] - 2 * bit_weights * A[column, variable_index]
    )
    np.testing.assert_allclose(
        pairs, 2 * np.outer(bit_weights, bit_weights) * S[np.ix_(variable_index, variable_index)] * (1 - np.eye(18))
    )
    assert compiled.bqm.offset == pytest.approx(3)


@pytest.mark.parametrize("backend", ["auto", "anneal", "neal"])
@pytest.mark.parametrize("matrix", [A, np.array([[2.0, 1], [0.7, 1.5]])])
def test_the_inverse_is_the_grid_optimum(matrix, backend):
    size = len(matrix)
    grid = np.indices([128] * size).reshape(size, -1) / 16 - 4
    best = [grid[:, ((matrix @ grid - unit[:, None]) ** 2).sum(axis=0).argmin()] for unit in np.eye(size)]
    np.testing.assert_array_equal(load_example("matrix_inverse", A=matrix).solve(backend, seed=1).values["V"].T, best)


@pytest.mark.parametrize("n", [8, 32])
def test_queens_do_not_attack(n):
    result = load_example("queens", n=n).solve(seed=1)
    row, column = np.nonzero(result.values["q"])
    assert [len(set(line)) for line in (row, column, row + column, row - column)] == [n] * 4
    assert result.objective == -2 * n


def test_queens_have_the_published_weights():
    bqm = load_example("queens", n=5).compile().bqm
    assert set(bqm.linear.values()) == {-2}
    for (i, j), (k, m) in itertools.combinations(np.ndindex(5, 5), 2):
        weight = 2 if i == k or j == m else int(abs(i - k) == abs(j - m))
        assert bqm.get_quadratic(f"q[{i},{j}]", f"q[{k},{m}]", 0) == weight


def compute_accuracy(clusters):
    species = pd.read_csv(EXAMPLES / "iris.csv").species.factorize()[0]
    return max(np.mean(np.array(names)[clusters] == species) for names in itertools.permutations(range(3)))


def test_cluster_analysis_accuracy_on_iris():
    results = [load_example("qaca", seed).solve(seed=seed).outputs for seed in range(1, 11)]
    assert np.mean([compute_accuracy(outputs["cluster"]) for outputs in results]) >= 0.85
    for name in ("by_count", "by_distance"):
        np.testing.assert_allclose(results[0][name].sum(axis=1), 1)
        np.testing.assert_array_equal(results[0][name].argmax(axis=1), results[0]["cluster"])


def test_joint_clustering_accuracy_on_iris():
    assert compute_accuracy(load_example("clustering").solve(seed=1).values["cluster"]) >= 0.9


def test_the_tour_is_the_shortest():
    points = np.random.default_rng(3).random((8, 2))
    routes = points[[(0, *rest, 0) for rest in itertools.permutations(range(1, 8))], :]
    shortest = np.linalg.norm(np.diff(routes, axis=1), axis=2).sum(axis=1).min()
    assert load_example("tour", points=points).solve("anneal", seed=1).objective == pytest.approx(shortest)


def test_the_hypercube_is_maximin():
    orders = np.array(list(itertools.permutations(range(5))))
    i, j = np.triu_indices(5, 1)
    squared_differences = (orders[:, i] - orders[:, j]) ** 2
    best = ((i - j) ** 2 + squared_differences[:, None] + squared_differences[None]).min(axis=2).max()
    assert load_example("latin_hypercube", n=5).solve("anneal", seed=1).objective == best


def test_the_makespan_is_a_third_of_the_work():
    assert load_example("makespan").solve(seed=1).objective == (31 + 27 + 24 + 22 + 19 + 17 + 13 + 11 + 8 + 5) / 3


def test_knapsack_matches_enumeration():
    table = {"value": [9, 5, 7, 3], "kg": [6.2, 3.3, 4.1, 2.0], "litres": [10, 21, 9, 12], "item": list("abcd")}
    selections = np.array(list(itertools.product([0, 1], repeat=4)))
    is_feasible = (selections @ table["kg"] <= 9.5) & (selections @ table["litres"] <= 30)
    assert load_example("knapsack", **table).solve(seed=1).objective == (selections[is_feasible] @ table["value"]).max()


def test_roster_satisfies_its_constraints():
    shift = load_example("shifts").solve(seed=1).values["shift"]
    staff = pd.read_csv(EXAMPLES / "staff.csv")
    assert ((shift == "night").sum(axis=0) == 1).all()
    assert (shift == "day").any(axis=0).all()
    assert ((shift != "off").sum(axis=1) <= staff.most_shifts).all()
    assert not ((shift[:, :-1] == "night") & (shift[:, 1:] == "day")).any()
    days = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]
    assert {row[days.index(day)] for row, day in zip(shift, staff.day_off, strict=True)} == {"off"}


def test_garch_matches_scipy():
    model = load_example("garch")
    text = (EXAMPLES / "garch.qst").read_text()
    returns = np.array(text.partition("param returns = [")[2].partition("]")[0].split(","), float)

    def compute_deviance(parameters):
        omega, alpha, beta = parameters
        variances = signal.lfilter([1], [1, -beta], np.append(returns.var(), omega + alpha * returns[:-1] ** 2))
        return np.sum(np.log(2 * np.pi * variances) + returns**2 / variances) / 2

    expected = optimize.minimize(compute_deviance, [0.1, 0.2, 0.7], bounds=[(1e-6, 1)] * 3, tol=1e-13)
    result = model.solve(seed=1)
    assert result.objective == pytest.approx(-expected.fun)
    assert list(result.values.values()) == pytest.approx(expected.x, abs=1e-4)

"""Clustering and its relatives with free reals, against scikit-learn, enumeration and closed forms."""

import itertools

import numpy as np
import pytest
from sklearn.cluster import KMeans

import qdsl

LABELS = "choice g[n] in range(k)  "
BITS = "binary z[n, k]  constraint sum(z, axis=1) == 1  "
SPELLINGS = [
    LABELS + "real c[k, d]  minimize (X - c[g])^2",
    LABELS + "real c[d, k] in [-1e4, 1e4]  minimize sum((X[i] - c[:, g[i]])^2) for i in range(n)",
    LABELS + "real c[k, d]  minimize (g == j) @ sum((X - c[j])^2, axis=1) for j in range(k)",
    "integer g[n] in 1..k  real a[k]  real b[k]  minimize (X[:, 0] - a[g - 1])^2 + (X[:, 1] - b[g - 1])^2",
    BITS + "real c[k, d]  minimize z[i, j] * sum((X[i] - c[j])^2) for i in range(n) for j in range(k)",
    BITS + "real c[k, d]  minimize (X - z @ c)^2",
]


def solve_clustering(text, points, count, **params):
    header = "".join(f"param {name}  " for name in params) + "param X  param k  let n = len(X)  let d = len(X.T)  "
    return qdsl.parse(header + text, {"X": points, "k": count, **params}).solve(seed=1)


def draw_blobs(count, size, spread=3.0):
    rng = np.random.default_rng(size)
    return spread * rng.normal(size=(count, 2))[np.arange(size) % count] + rng.normal(size=(size, 2)) + 100


@pytest.mark.parametrize("text", SPELLINGS)
def test_every_spelling_matches_scikit_learn(text):
    points = draw_blobs(6, 400)
    result = solve_clustering(text, points, 6)
    assert result.status == "converged"
    assert result.objective <= KMeans(6, n_init=10, random_state=0).fit(points).inertia_ * (1 + 1e-9)


def test_weights_and_scales():
    points, weights = draw_blobs(4, 300), np.random.default_rng(0).uniform(0.1, 5, 300)
    result = solve_clustering(LABELS + "real c[k, d]  minimize w @ (X - c[g])^2 @ [1, 9]", points, 4, w=weights)
    expected = KMeans(4, n_init=10, random_state=0).fit(points * [1, 3], sample_weight=weights).inertia_
    assert result.objective <= expected * (1 + 1e-9)


def test_a_small_instance_matches_enumeration():
    points = draw_blobs(3, 8, spread=0.5)
    members = np.array(list(itertools.product(range(3), repeat=8)))[:, None] == np.arange(3)[:, None]
    explained = (((members @ points) ** 2).sum(axis=2) / np.maximum(members.sum(axis=2), 1)).sum(axis=1)
    assert solve_clustering(SPELLINGS[0], points, 3).objective == pytest.approx((points**2).sum() - explained.max())


def test_clusterwise_regression_recovers_the_lines():
    x, group = np.random.default_rng(0).uniform(-1, 1, 300), np.arange(300) % 3
    points = np.column_stack([x, np.array([3, -2, 0.5])[group] * x + np.array([0, 1, -1])[group]])
    result = solve_clustering(LABELS + "real a[k]  real b[k]  minimize (X[:, 1] - a[g] * X[:, 0] - b[g])^2", points, 3)
    np.testing.assert_allclose(np.sort(result.values["a"]), [-2, 0.5, 3], atol=1e-6)


def test_equal_sizes_in_one_dimension_are_the_quantile_groups():
    points = np.random.default_rng(0).exponential(size=(150, 1))
    text = LABELS + "real c[k, d]  minimize (X - c[g])^2  constraint sum(g == j) == 50 for j in range(k)"
    expected = 50 * np.sort(points.ravel()).reshape(3, 50).var(axis=1).sum()
    assert solve_clustering(text, points, 3).objective == pytest.approx(expected)


def test_no_single_relabelling_improves_a_converged_solution():
    points = draw_blobs(3, 150)
    result = solve_clustering(LABELS + "real c[k, d]  minimize log(1 + sum((X - c[g])^2, axis=1))", points, 3)
    distances = ((points[:, None] - result.values["c"]) ** 2).sum(axis=2)
    assert result.status == "converged"
    np.testing.assert_array_equal(result.values["g"], distances.argmin(axis=1))

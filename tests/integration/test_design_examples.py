"""The design examples on small instances, against enumeration."""

import itertools

import numpy as np
import pytest
from support.paths import ROOT

import qdsl

GRID = np.array(list(itertools.product([-1.0, 0, 1], repeat=2)))
MODEL_MATRIX = np.column_stack([np.ones(9), GRID, GRID**2, GRID.prod(axis=1)])


def solve_example(name, **params):
    return qdsl.load(ROOT / "examples" / f"{name}.qst", params).solve(seed=1).objective


def list_information_matrices(run_count):
    replicates = np.array([row for row in itertools.product(range(3), repeat=9) if sum(row) == run_count])
    matrices = MODEL_MATRIX.T @ (replicates[:, :, None] * MODEL_MATRIX)
    return matrices[np.linalg.det(matrices) > 0.5]


def test_d_optimal():
    expected = np.linalg.slogdet(list_information_matrices(11))[1].max()
    assert solve_example("d_optimal", candidates=GRID, runs=11, max_replicates=2) == pytest.approx(expected)


def test_i_optimal():
    variances = np.einsum("ia,kab,ib->k", MODEL_MATRIX, np.linalg.inv(list_information_matrices(8)), MODEL_MATRIX) / 9
    assert solve_example("i_optimal", candidates=GRID, runs=8, max_replicates=2) == pytest.approx(variances.min())


def test_maxpro():
    orders, (i, j) = np.array(list(itertools.permutations(range(5)))), np.triu_indices(5, 1)
    squares = (orders[:, i] - orders[:, j]) ** 2
    expected = (1 / ((i - j) ** 2 * squares[:, None] * squares)).sum(axis=2).min()
    assert solve_example("maxpro", n=5) == pytest.approx(expected)


def test_balanced_allocation():
    covariates = np.random.default_rng(0).normal(size=(10, 3)) * [1, 10, 100]
    means = covariates[list(itertools.combinations(range(10), 5))].mean(axis=1) - covariates.mean(axis=0)
    expected = 2 * np.einsum("ka,ab,kb->k", means, np.linalg.inv(np.cov(covariates.T, bias=True)), means).min()
    assert solve_example("balanced_allocation", covariates=covariates, arms=2) == pytest.approx(expected)


def test_kmedoids():
    points = np.random.default_rng(0).normal(size=(14, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    expected = distances[list(itertools.combinations(range(14), 3))].min(axis=1).sum(axis=1).min()
    assert solve_example("kmedoids", X=points) == pytest.approx(expected)

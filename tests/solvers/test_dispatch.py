"""Models that presolve sends to another solver keep their optimum and their status."""

import itertools

import numpy as np
import pytest

import qdsl
from qdsl.reductions.chain import Chain
from qdsl.reductions.enforce_one_hot_penalties import EnforceOneHotPenalties
from qdsl.reductions.fix_variables import FixVariables

GRID = """
    param Q
    param w
    let n = len(Q)
    binary x[n, n]
    minimize sum(Q * x)
    penalty w * (sum(x, axis=0) - 1)^2
    penalty w * (1 - sum(x, axis=1))^2
"""
FIXED_SPINS = """
    param Q
    spin s[8]
    minimize s @ Q @ s + (s[0] + 2 * s[3] + s[5])^2 + 3 * (s[1] != s[2])
    constraint s[0] == 1
    constraint s[1] <= 0
"""


def list_assignments(values, count):
    return np.array(list(itertools.product(values, repeat=count)))


@pytest.mark.parametrize("weight", [0.1, 100])
def test_one_hot_penalties_are_violated_when_their_weight_is_too_low(weight):
    costs = np.random.default_rng(0).normal(size=(4, 4))
    grids = list_assignments([0, 1], 16).reshape(-1, 4, 4)
    penalties = sum(((grids.sum(axis=axis) - 1) ** 2).sum(axis=1) for axis in (1, 2))
    energies = (grids * costs).sum(axis=(1, 2)) + weight * penalties
    assert (penalties[energies.argmin()] > 0) == (weight < 1)
    model = qdsl.parse(GRID, params={"Q": costs, "w": weight})
    assert all(rows.is_hard for rows in EnforceOneHotPenalties().rewrite(model.lowered.problem).constraints)
    assert model.solve("anneal", seed=1).objective == pytest.approx(energies.min())


@pytest.mark.parametrize("term", ["(sum(x) - 2)^2", "-(sum(x) - 1)^2", "(sum(x) + x[0] - 1)^2", "(sum(x[:3]) - 1)^2"])
def test_other_squares_are_unchanged(term):
    problem = qdsl.parse(f"binary x[9] minimize {term}").lowered.problem
    assert Chain(EnforceOneHotPenalties()).apply(problem)[0] is problem


@pytest.mark.parametrize("seed", range(5))
def test_fixed_bits_are_substituted(seed):
    couplings, s = np.random.default_rng(seed).normal(size=(8, 8)), list_assignments([-1, 1], 8)
    energies = ((s @ couplings) * s).sum(axis=1) + (s[:, 0] + 2 * s[:, 3] + s[:, 5]) ** 2 + 3 * (s[:, 1] != s[:, 2])
    model = qdsl.parse(FIXED_SPINS, params={"Q": couplings})
    assert FixVariables().apply(model.lowered.problem)[1].tolist() == [1, 0, *[-1] * 6]
    result = model.solve("anneal", seed=1)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(energies[(s[:, 0] == 1) & (s[:, 1] == -1)].min())


def test_contradictory_fixed_values_are_infeasible():
    model = qdsl.parse(f"{FIXED_SPINS} constraint s[0] == -1", params={"Q": np.eye(8)})
    assert model.solve("anneal", seed=1).status == "infeasible"

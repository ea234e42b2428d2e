"""Large-neighbourhood search on samplers, against enumeration and against checks written in NumPy."""

import itertools

import dimod
import numpy as np
import pytest

import qdsl

COVER = "param cost  param covers  binary x[len(cost)]  minimize cost @ x  constraint covers @ x >= 1"


def has_search_note(result):
    return any("large-neighbourhood search" in note for note in result.notes)


def test_subproblems_of_a_permutation_reach_the_optimum():
    cost = np.random.default_rng(0).integers(1, 30, (7, 7))
    text = "param cost  permutation p[7]  constraint p[0] > p[1]  minimize cost[i, p[i]] for i in range(7)"
    result = qdsl.parse(text, {"cost": cost}).solve("neal", seed=1, subproblem_size=6)
    assert has_search_note(result)
    assert result.objective == min(cost[range(7), p].sum() for p in itertools.permutations(range(7)) if p[0] > p[1])


def test_a_large_cover_is_solved_through_subproblems():
    rng = np.random.default_rng(0)
    cost, covers = rng.integers(1, 20, 800), rng.random((40, 800)) < 0.05
    model = qdsl.parse(COVER, {"cost": cost, "covers": 1 * covers})
    result = model.solve("neal", seed=1, callback=lambda incumbent: True)
    assert has_search_note(result)
    assert (covers @ result.values["x"] >= 1).all()
    assert result.bqm["variables"] < 200


def test_a_small_model_is_sampled_whole():
    model = qdsl.parse(COVER, {"cost": [1, 2, 3], "covers": [[1, 1, 0], [0, 1, 1]]})
    assert not has_search_note(model.solve("neal", seed=1))


def test_every_step_is_the_samplers():
    class ZeroSampler(dimod.Sampler):
        parameters, properties = {}, {}

        def sample(self, bqm):
            return dimod.SampleSet.from_samples_bqm(dict.fromkeys(bqm.variables, 0), bqm)

    model = qdsl.parse("binary x[6]  minimize (sum(x) - 3)^2")
    assert model.solve(ZeroSampler(), subproblem_size=3, initial={"x": 0}, seed=1).objective == 9
    assert model.solve(dimod.ExactSolver(), subproblem_size=3, initial={"x": 0}, seed=1).objective == 0


def test_a_model_that_does_not_fit_the_qpu_is_decomposed():
    model = qdsl.parse("binary x[80]  minimize (sum(x) - 20)^2")
    assert model.solve("chimera", seed=1, reads=16).objective == 0
    with pytest.raises(qdsl.BackendError, match="does not fit"):
        model.solve("chimera", seed=1, subproblem_size=0)

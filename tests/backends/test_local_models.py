"""Local quadratic models, against the model's own evaluation and against enumeration."""

import itertools
import math

import dimod
import numpy as np
import pytest

import qdsl

POINTS = np.array([(1, a, b, a * b, a * a, b * b) for a, b in itertools.product([-1, 0, 1], repeat=2)], float)
DESIGN = "param F  param runs  binary w[len(F)]  constraint sum(w) == runs  maximize logdet(F.T @ diag(w) @ F)"


def find_best_logdet(matrix, run_count):
    designs = matrix[list(itertools.combinations(range(len(matrix)), run_count))]
    return math.log(np.linalg.det(designs.mT @ designs).max())


def test_the_compiled_model_is_exact_within_two_moves():
    model = qdsl.parse("binary x[14]  maximize log(1 + range(14) @ x) - x[0] * x[1] + 0.5 * x[2]")
    center = np.arange(14) % 2
    compiled = model.compile(at={"x": center})
    assert not compiled.exact
    assert "local quadratic model" in compiled.notes[0]
    for flipped in [(), *itertools.combinations_with_replacement(range(14), 2)]:
        x = center ^ np.isin(range(14), flipped)
        expected = x[0] * x[1] - 0.5 * x[2] - math.log(1 + np.arange(14) @ x)
        sample = compiled.encode({"x": x})
        assert compiled.bqm.energy(sample) == pytest.approx(expected)
    np.testing.assert_array_equal(compiled.decode(dimod.SampleSet.from_samples(sample, "BINARY", 0)).values["x"], x)


def test_a_ground_state_keeps_the_constraints_and_the_trust_region():
    center = np.array([1, 1, 1, 1, 1, 1, 1, 0, 0])
    model = qdsl.parse(DESIGN, {"F": POINTS, "runs": 7})
    compiled = model.compile(at={"w": center})
    result = compiled.decode(dimod.ExactSolver().sample(compiled.bqm).lowest())
    assert result.answered
    assert np.abs(result.values["w"] - center).sum() <= 4
    with pytest.raises(qdsl.UsageError, match="undefined or infinite"):
        model.compile(at={"w": np.zeros(9)})


@pytest.mark.parametrize("backend", ["neal", dimod.ExactSolver()])
def test_a_saturated_design_matches_enumeration(backend):
    result = qdsl.parse(DESIGN, {"F": POINTS, "runs": 6}).solve(backend, seed=1)
    assert result.objective == pytest.approx(find_best_logdet(POINTS, 6))
    assert any("local quadratic models" in note for note in result.notes)


def test_a_start_is_found_where_nearly_every_design_is_singular():
    matrix = np.vstack([np.eye(12), np.tile(np.eye(12)[0] / 2, (48, 1))])
    messages = []
    model = qdsl.parse(DESIGN, {"F": matrix, "runs": 12})
    result = model.solve("neal", seed=1, progress=messages.append, interrupted=lambda: len(messages) >= 12)
    assert (result.status, result.objective) == ("feasible", pytest.approx(0))


def test_permutations_integers_and_a_constraint_with_no_exact_form():
    text = """permutation p[5]  integer k[2] in 1..20
        minimize sqrt(1 + ([3, 1, 4, 1, 5] @ p - k[0])^2 + 2 * k[1]) + 0.1 * p[0]
        constraint ([1, 2, 3, 4, 5] @ p) / (k[0] + k[1]) >= 1.9"""
    expected = min(
        math.sqrt(1 + (np.dot([3, 1, 4, 1, 5], p) - a) ** 2 + 2 * b) + 0.1 * p[0]
        for p in itertools.permutations(range(5))
        for a, b in itertools.product(range(1, 21), repeat=2)
        if np.dot([1, 2, 3, 4, 5], p) / (a + b) >= 1.9
    )
    assert qdsl.parse(text).solve("neal", seed=1).objective == pytest.approx(expected)


def test_an_emulated_qpu_finds_a_small_design():
    messages = []
    model = qdsl.parse(DESIGN, {"F": POINTS, "runs": 7})
    result = model.solve("pegasus", seed=1, reads=20, progress=messages.append, interrupted=lambda: len(messages) >= 4)
    assert result.objective == pytest.approx(find_best_logdet(POINTS, 7))
    assert result.to_dict()["embedding"]["chip"].lower().startswith("pegasus")


def test_product_past_the_term_limit_gets_local_models():
    model = qdsl.parse("binary x[30]  maximize 1 - prod(1 - 0.1 * x) - 0.03 * sum(x)", limits=qdsl.Limits(terms=10_000))
    expected = max(1 - 0.9**count - 0.03 * count for count in range(31))
    assert model.solve("neal", seed=1).objective == pytest.approx(expected)

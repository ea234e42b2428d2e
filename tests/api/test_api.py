"""The public Python interface, used as the manual describes it."""

import itertools
import json
import pickle

import dimod
import numpy as np
import pytest

import qdsl

KNAPSACK = """
    param capacity = 7
    binary take[4]
    maximize profit: [3, 4, 5, 6] @ take
    penalty fee: 0.5 * sum(take)
    constraint fits: [2, 3, 4, 5] @ take <= capacity
    output count = sum(take)
"""
MIXED = """
    choice c[2] in ["x", "y"]  permutation p[3]  integer k in -2..2  real r signed powers [0, -2]  spin s
    minimize (k - p[0])^2 + r * s + 2 * (c[0] == c[1]) + abs(k + r + s)
    constraint p[1] + k <= 2
"""
POINT = {"c": ["y", "y"], "p": [2, 0, 1], "k": -1, "r": -0.75, "s": -1}


def compute_best_value(capacity):
    packings = np.array(list(itertools.product([0, 1], repeat=4)))
    return (packings @ [2.5, 3.5, 4.5, 5.5])[packings @ [2, 3, 4, 5] <= capacity].max()


@pytest.mark.parametrize("backend", ["auto", "anneal", "exact", "neal", dimod.ExactSolver()])
def test_a_result_is_in_the_models_own_sense(backend):
    result = qdsl.parse(KNAPSACK).solve(backend, seed=1)
    assert result.objective == compute_best_value(7) == result.terms["profit"] - result.terms["fee"]
    assert result.outputs["count"] == result.values["take"].sum()
    assert result.sampleset.first.energy == -result.objective
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["values"] == {"take": list(result.values["take"])}


@pytest.mark.parametrize("capacity", [9, 9.0, np.int8(9), np.float32(9), np.array(9), np.uint64(9), True, np.True_])
def test_with_params_accepts_any_numeric_type_and_does_not_mutate(capacity):
    model = qdsl.parse(KNAPSACK)
    assert model.with_params(capacity=capacity).solve().objective == compute_best_value(capacity)
    assert model.solve().objective == compute_best_value(7)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.float32])
def test_narrow_arrays_do_not_overflow(dtype):
    model = qdsl.parse("param w binary x[2] maximize (w^3 - 2 * w) @ x", {"w": np.array([100, 120], dtype)})
    assert model.solve().objective == 100**3 + 120**3 - 440


def test_a_replaced_default_is_not_evaluated():
    assert qdsl.parse('param t = matrix("absent.csv") binary x maximize t * x', {"t": 2}).solve().objective == 2


def test_random_depends_only_on_the_model_seed():
    text = "param n = 1 let r = random(3) output drawn = r"
    model = qdsl.parse(text, seed=5)
    random_values = model.solve(seed=1).outputs["drawn"]
    np.testing.assert_array_equal(model.with_params(n=2).solve(seed=2).outputs["drawn"], random_values)
    assert not np.array_equal(qdsl.parse(text, seed=6).solve(seed=1).outputs["drawn"], random_values)


def test_evaluate_encode_and_decode_agree():
    model = qdsl.parse(MIXED)
    compiled, objective = model.compile(), 9 + 0.75 + 2 + 2.75
    sample = compiled.encode(POINT)
    assert model.evaluate(POINT).objective == compiled.bqm.energy(sample) == objective
    sampleset = dimod.SampleSet.from_samples_bqm(sample, compiled.bqm)
    for samples in (sampleset, sampleset.change_vartype("SPIN", inplace=False)):
        assert compiled.decode(samples).to_dict()["values"] == POINT


@pytest.mark.parametrize(
    ("change", "label"),
    [({"k": 3}, "k"), ({"k": 0.5}, "k"), ({"r": 0.5}, "r"), ({"s": 0}, "s"), ({"p": [1, 1, 0]}, "p")],
)
def test_a_value_outside_its_declaration_is_a_violation_and_cannot_be_encoded(change, label):
    model = qdsl.parse(MIXED)
    evaluation = model.evaluate(POINT | change)
    assert not evaluation.feasible
    assert evaluation.violations[0].label == label
    with pytest.raises(qdsl.UsageError):
        model.compile().encode(POINT | change)


def test_violations_have_a_label_an_index_and_an_amount():
    model = qdsl.parse('binary x[2, 2] constraint least: x[i] >= [0, 2.5] for name in ["a"] for i in 1..1')
    (violation,) = model.evaluate({"x": [[0, 0], [0, 1]]}).violations
    assert (violation.label, violation.index, violation.amount) == ("least", ("a", 1, 1), 1.5)


def test_models_and_results_survive_pickling():
    model = qdsl.parse(MIXED)
    result = model.solve(seed=1)
    assert pickle.loads(pickle.dumps(model)).solve(seed=1).objective == result.objective
    assert pickle.loads(pickle.dumps(result)).to_dict() == result.to_dict()
    assert pickle.loads(pickle.dumps(model.compile())).bqm == model.compile().bqm


def test_errors_survive_pickling():
    with pytest.raises(qdsl.ModelError) as caught:
        qdsl.parse("binary x minimize y")
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.solve("nosuch"),
        lambda model: model.solve(reads=0),
        lambda model: model.solve(reads=10**400),
        lambda model: model.solve(num_reads=5),
        lambda model: model.solve(seed=-1),
        lambda model: model.solve(seed="1"),
        lambda model: model.solve(top=10**400),
        lambda model: model.solve(time_limit=float("nan")),
        lambda model: model.solve(method=np.zeros(2)),
        lambda model: model.solve(progress=True),
        lambda model: model.solve(executor=4),
        lambda model: model.with_params(capacty=3),
        lambda model: model.with_params([3]),
        lambda model: model.evaluate({}),
        lambda model: model.evaluate({"take": [1, 0]}),
        lambda model: model.evaluate({"take": [1, 0, None, 0]}),
        lambda model: model.evaluate({"take": [1, 0, 10**400, 0]}),
        lambda model: model.compile().decode({"take[0]": 1}),
        lambda model: model.compile().decode(dimod.SampleSet.from_samples({"z": 1}, "BINARY", 0)),
        lambda model: qdsl.parse(KNAPSACK, base_dir=3),
        lambda model: qdsl.parse(KNAPSACK, limits={"terms": 5}),
        lambda model: qdsl.load(None),
    ],
)
def test_an_invalid_call_is_a_usage_error(call):
    with pytest.raises(qdsl.UsageError):
        call(qdsl.parse(KNAPSACK))


def test_an_output_sees_only_the_names_before_it():
    text = """
        binary x[4] maximize [1, -1, 1, 1] @ x
        output mean = mean(x)  output x = x  output turn = 2 * pi * mean  let pi = 3  output rough = pi * sum(x)
    """
    outputs = qdsl.parse(text).solve().to_dict()["outputs"]
    assert outputs == {"mean": 0.75, "x": [1, 0, 1, 1], "turn": pytest.approx(1.5 * np.pi), "rough": 9}

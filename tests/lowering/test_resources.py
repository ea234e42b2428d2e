"""`no_overlap` and `cumulative`: evaluation, errors, and both lowerings against enumeration."""

import itertools

import dimod
import numpy as np
import pytest
from support.random_schedules import RandomSchedule

import qdsl

TASKS = "integer b[3] in 0..9  binary x[3]\n"


def list_assignments(schedule):
    return np.hstack([schedule.begin - schedule.lower, schedule.mode])


@pytest.mark.parametrize("batch", range(3))
def test_the_evaluator_and_both_lowerings_match_enumeration(batch):
    for seed in range(batch, 60, 3):
        schedule = RandomSchedule(seed, horizon=5)
        model = qdsl.parse(schedule.text)
        for lowered in (model.lowered, model.expanded):
            objectives, violation_counts = lowered.problem.evaluate(list_assignments(schedule))
            np.testing.assert_allclose(
                np.where(violation_counts, np.inf, objectives), schedule.costs, 0, 1e-9, schedule.text
            )
        assert not model.expanded.problem.global_terms
        for point in [schedule.costs.argmin(), *schedule.random.integers(len(schedule.costs), size=5)]:
            evaluation = model.evaluate({"begin": schedule.begin[point], "mode": schedule.mode[point]})
            assert evaluation.feasible == schedule.is_feasible[point], schedule.text


@pytest.mark.parametrize("constraint", ["no_overlap(b, [2, 1])", "cumulative(b, [2, 1], [2, 3], 4)"])
def test_the_cqm_has_the_same_feasible_points(constraint):
    compiled = qdsl.parse(f"integer b[2] in 0..2  constraint {constraint}  minimize sum(b)").to_cqm()
    samples = dimod.ExactCQMSolver().sample_cqm(compiled.cqm).filter(lambda row: row.is_feasible)
    actual = {tuple(compiled.decode(samples.slice(k, k + 1)).values["b"]) for k in range(len(samples))}
    assert actual == {(0, 2), (1, 0), (2, 0), (2, 1)}


@pytest.mark.parametrize(
    ("constraint", "amount", "detail"),
    [
        ("no_overlap(b, 3)", 1, "tasks 0, 2 overlap at time 2"),
        ("x[0] or no_overlap(b, 3)", 1, "tasks 0, 2 overlap at time 2"),
        ("all(no_overlap(b, k) for k in 1..3)", 1, "tasks 0, 2 overlap at time 2"),
        ("cumulative(b, 8, [2, 3, 4], 5)", 4, "tasks 0, 1, 2 need 9 of 5 at time 7"),
        ("cumulative(b, 1, [2, 6, 4], 5)", 1, "task 1 needs 6 of 5 at time 7"),
    ],
)
def test_a_violation_names_the_tasks_and_the_time(constraint, amount, detail):
    (violation,) = qdsl.parse(f"{TASKS}constraint {constraint}").evaluate({"b": [0, 7, 2], "x": [0] * 3}).violations
    assert (violation.amount, violation.detail) == (amount, detail)


def test_decimal_times_and_demands_may_touch():
    text = "output a = no_overlap([0.1, 0.3], 0.2)  output b = cumulative([0, 0], 1, [0.1, 0.2], 0.3)  binary x"
    assert qdsl.parse(text).solve().outputs == {"a": True, "b": True}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("no_overlap(b)", "needs the argument `duration`"),
        ("no_overlap(b, 1, 2)", "takes at most 2 arguments"),
        ("no_overlap(b, 1, mask=x)", "has no argument `mask`"),
        ("no_overlap(b[0], 1)", "`begin` of `no_overlap` must be an array"),
        ("no_overlap(b, [1, 2])", r"`duration` has shape \(2,\), but `begin` has shape \(3,\)"),
        ("no_overlap(b, [1, -2, 1])", "`duration` must be non-negative and finite, not -2"),
        ("no_overlap(b, 1, present=b)", "`present` needs conditions"),
        ("cumulative(b, 1, ones(2, 3), 2)", r"`demand` has shape \(2, 3\)"),
        ("cumulative(b, 1, 1, [2, 2])", "`capacity` must be a scalar"),
        ("no_overlap(b, r)", "cannot depend on a real with no grid"),
    ],
)
def test_bad_arguments_are_errors(call, message):
    with pytest.raises(qdsl.ModelError, match=message):
        qdsl.parse(f"{TASKS}real r  constraint {call}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integer e[3] in 0..9  constraint e >= b + 2  constraint no_overlap(b, e - b)  minimize sum(e)", 12),
        ("penalty 100 * (not no_overlap(b, [1, 2, 3]))  minimize sum(b)", 4),
        ("constraint not no_overlap(b, 2)  constraint alldiff(b)  minimize sum(b)", 3),
        ("constraint no_overlap(b, 2)  minimize sqrt(3 + sum(b))", 3),
        ("constraint no_overlap(0.5 * b, 0.75)  minimize sum(b)", 6),
        ("integer c in 0..9  constraint cumulative(b, 5, [2, 3, 4], c)  minimize c", 5),
    ],
)
def test_other_uses_are_exact(text, expected):
    assert qdsl.parse(TASKS + text).solve(seed=1).objective == expected


def test_pairwise_disjunctions_are_kept_only_if_they_cannot_be_enumerated():
    text = """param n  integer b[n] in 0..30
        constraint b[i] + 2 <= b[j] or b[j] + 2 <= b[i] for i in range(n) for j in range(i)"""
    assert [len(qdsl.parse(text, params={"n": n}).lowered.problem.global_terms) for n in (4, 12)] == [0, 1]


@pytest.mark.parametrize(("count", "has_bqm"), [(3, True), (500, False)])
def test_explain_names_the_strategy(count, has_bqm):
    explanation = qdsl.parse(f"integer b[{count}] in 0..9  constraint no_overlap(b, 2)").explain()
    assert (explanation.statements[0].rules[0], explanation.bits is not None) == ("resource", has_bqm)


def test_the_sampleset_has_the_bits_of_the_expanded_bqm():
    model = qdsl.parse(f"{TASKS}constraint no_overlap(b, 2)  minimize sum(b) + sum(x)")
    assert model.compile().bqm.energies(model.solve(seed=1).sampleset).min() == 0 + 2 + 4


@pytest.mark.parametrize(
    "condition", ["no_overlap(begin, hours, present=crew > 0)", "cumulative(begin, hours, crew, 2)"]
)
def test_arguments_are_aligned_by_label(condition):
    params = {"hours": {"cut": 3, "pack": 1, "weld": 2}, "crew": {"pack": 0, "cut": 2, "weld": 1}}
    text = f'param hours  param crew  integer begin[["weld", "cut", "pack"]] in 0..4  constraint {condition}'
    model = qdsl.parse(text, params)
    for weld, cut in itertools.product(range(5), repeat=2):
        assert model.evaluate({"begin": [weld, cut, 1]}).feasible == (weld + 2 <= cut or cut + 3 <= weld)


def test_a_sampler_finds_the_shortest_project():
    text = "let d = [3, 1, 2, 2]  integer b[4] in 0..6  minimize max(b + d)\n"
    text += "constraint cumulative(b, d, [2, 1, 2, 1], 3)  constraint b[1] + 1 <= b[3]"
    assert qdsl.parse(text).solve("neal", seed=1).objective == 3 + 2  # tasks 0 and 2 cannot overlap

"""The routing term against the model's own evaluator, which shares no code with it."""

import math

import numpy as np
import pytest
from support.routing_models import PROGRAMS, make_model

from qdsl.model.solution_evaluation import evaluate_solution


def draw_assignments(problem, item_count, route_count, sample_count):
    random = np.random.default_rng(0)
    assignments = random.integers(problem.domain_sizes, size=(sample_count, len(problem.domain_sizes)))
    assignments[:, :item_count] = random.permuted(np.tile(np.arange(item_count), (sample_count, 1)), axis=1)
    assignments[:, item_count : item_count + route_count - 1].sort(axis=1)
    return assignments


def check_term(model, item_count, route_count, sample_count):
    lowered = model.lowered
    assignments = draw_assignments(lowered.problem, item_count, route_count, sample_count)
    for assignment, objective, violation_count in zip(assignments, *lowered.problem.evaluate(assignments), strict=True):
        values = lowered.variable_map.decode_assignment(assignment)
        assert np.array_equal(lowered.variable_map.encode_values(values), assignment)
        expected = evaluate_solution(model.program, values)
        assert (violation_count == 0) == (expected.feasible and math.isfinite(expected.cost))
        assert objective == pytest.approx(expected.cost) or not math.isfinite(expected.cost)


@pytest.mark.parametrize("name", PROGRAMS)
def test_term_has_the_expected_forms_and_the_values_of_the_model(name):
    model = make_model(name, 6, 3)
    assert {form for forms in model.lowered.strategies.values() for form in forms} == PROGRAMS[name][1]
    check_term(model, 6, 3, 40)


@pytest.mark.parametrize("name", ["slices", "separate ends", "time windows", "lateness", "longest route"])
@pytest.mark.parametrize(("item_count", "route_count"), [(1, 1), (1, 2), (2, 3), (3, 1), (3, 3)])
def test_degenerate_sizes(name, item_count, route_count):
    check_term(make_model(name, item_count, route_count), item_count, route_count, 8)


def test_constraints_on_many_pairs_count_the_violations_of_each_pair():
    model = make_model("pickup and delivery", 30, 2)
    params, lowered = model.params, model.lowered
    pairs = np.column_stack([params["pickup"], params["delivery"]]) - 1
    for swapped_index in range(len(pairs)):
        order = pairs.copy()
        order[swapped_index] = order[swapped_index, ::-1]
        assignments = np.array([[*pairs.ravel(), 14], [*order.ravel(), 14], [*pairs.ravel(), 15]])
        assert (lowered.problem.evaluate(assignments)[1] > 0).tolist() == [False, True, True]


@pytest.mark.parametrize(("item_count", "has_bqm"), [(6, True), (60, False)])
def test_explain_names_the_recognised_forms(item_count, has_bqm):
    explanation = make_model("slices", item_count, 2).explain()
    assert [statement.rules[0] for statement in explanation.statements[1:3]] == ["arc costs", "load"]
    assert (explanation.bits is not None) == has_bqm

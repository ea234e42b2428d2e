"""Divisions, constant `solve` and variable indices compile to BQMs whose ground states are the optima."""

import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from support.ground_states import check_ground_states
from support.random_models import RandomModel, combine_expressions, make_literal

import qdsl


class DivisionModel(RandomModel):
    """Random programs in which many terms divide a sum of several variables."""

    def _draw_term(self, depth):
        if depth == 0 or self.random.random() < 0.6:
            return super()._draw_term(depth)
        dividend = combine_expressions("{} + {}", operator.add, self._draw_sum(0), self._draw_sum(0))
        divisor = make_literal(self.random.choice(["2", "3", "5", "-3", "4"]))
        pattern, function = self.random.choice(
            [
                ("{} // {}", operator.floordiv),
                ("{} % {}", operator.mod),
                ("floor({} / {})", lambda a, b: math.floor(a / b)),
                ("ceil({} / {})", lambda a, b: math.ceil(a / b)),
            ]
        )
        return combine_expressions(pattern, function, dividend, divisor)


class EnumeratedModel(RandomModel):
    def __init__(self, text, domains, cost, feasible=lambda point: True):
        super().__init__(0)
        self.text, self.cost, self.feasible, self.sign = text, cost, feasible, 1
        self.points = [dict(zip(domains, row, strict=True)) for row in itertools.product(*domains.values())]


def test_random_divisions():
    models = [DivisionModel(seed) for seed in range(60)]
    models = [model for model in models if "auxiliary" in str(qdsl.parse(model.text).expanded.strategies)]
    kinds = {item.kind for model in models for item in qdsl.parse(model.text).expanded.problem.definitions}
    assert kinds >= {"quotient", "remainder"}
    assert sum(map(check_ground_states, models)) > 0.4 * len(models)


def test_constant_solve():
    inverse = np.eye(4, dtype=int) - np.full((4, 4), Fraction(1, 5))
    text = "spin x[4]  minimize x @ solve(eye(4) + 1, x) + x @ inv(eye(4) + 1)[0]"
    domains = {"x": list(itertools.product([-1, 1], repeat=4))}
    assert check_ground_states(
        EnumeratedModel(text, domains, lambda point: point["x"] @ inverse @ point["x"] + point["x"] @ inverse[0])
    )


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        ("x[k] == y", lambda x, k, y: x[k] == y),
        ("y == x[k]", lambda x, k, y: x[k] == y),
        ("x[k] > 1", lambda x, k, y: x[k] > 1),
        ("2 > x[k]", lambda x, k, y: x[k] < 2),
    ],
)
def test_element_constraints(condition, holds):
    text = f"""choice x[2] in [0, 2, 3]  choice k in range(2)  choice y in [1, 2, 3]
        minimize [1, -2] @ x + 3 * k + y  constraint {condition}"""
    domains = {"x": list(itertools.product([0, 2, 3], repeat=2)), "k": range(2), "y": [1, 2, 3]}
    model = EnumeratedModel(
        text, domains, lambda p: p["x"][0] - 2 * p["x"][1] + 3 * p["k"] + p["y"], lambda p: holds(**p)
    )
    assert check_ground_states(model)
    problem = qdsl.parse(text).expanded
    assignments = [problem.variable_map.encode_values({k: np.array(v) for k, v in p.items()}) for p in model.points]
    assert list(problem.problem.evaluate(np.array(assignments))[1] == 0) == list(map(model.feasible, model.points))


def test_wide_indices_are_one_hot():
    cost = np.random.default_rng(0).integers(0, 1000, (70, 70))
    model = qdsl.parse("param cost  integer k[2] in 0..69  minimize cost[k[0], k[1]] + sum(k)", {"cost": cost})
    totals = cost + np.add.outer(np.arange(70), np.arange(70))
    assert model.solve(seed=1).objective == totals.min()
    compiled = model.compile()
    assert (compiled.exact, compiled.bqm.num_variables) == (True, 140)
    assert compiled.bqm.energy(compiled.encode({"k": [17, 64]})) == pytest.approx(totals[17, 64])
    assert model.solve("neal", seed=1).objective == totals.min()


@pytest.mark.parametrize(
    ("extra", "bit_count"), [("", 16), ("constraint successor[0] != 2", 16), ("minimize successor[1]", None)]
)
def test_successors_follow_from_the_order(extra, bit_count):
    distances = np.random.default_rng(3).integers(1, 40, (4, 4))
    text = f"""let D = {distances.tolist()}  permutation successor[4]  permutation order[4]
        minimize D[i, successor[i]] for i in range(4)
        constraint successor[order[t]] == order[(t + 1) % 4] for t in range(4)
        {extra}"""

    def is_circuit(point):
        is_allowed = "!=" not in extra or point["successor"][0] != 2
        return is_allowed and [point["successor"][city] for city in point["order"]] == list(np.roll(point["order"], -1))

    def compute_length(point):
        return distances[range(4), point["successor"]].sum() + ("minimize" in extra) * point["successor"][1]

    model = EnumeratedModel(
        text, {name: itertools.permutations(range(4)) for name in ("successor", "order")}, compute_length, is_circuit
    )
    if bit_count:
        assert qdsl.parse(text).compile().bqm.num_variables == bit_count
        assert check_ground_states(model)
    result = qdsl.parse(text).solve("neal", seed=1, reads=200, sweeps=200)
    assert result.objective == min(map(compute_length, filter(is_circuit, model.points)))

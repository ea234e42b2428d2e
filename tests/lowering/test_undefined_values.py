"""Undefined values under logic, and indices that a condition keeps inside their array."""

import itertools
import random

import numpy as np
import pytest

import qdsl
from qdsl.model.solution_evaluation import evaluate_solution

AFFINE_EXPRESSIONS = ["a", "b", "a - 1", "a + b", "a - b", "c[0]", "a + c[0]", "sum(c) - 1"]
NUMBERS = ["sqrt(N)", "log(N)", "(N) / (N)", "[3, 1, 0][N]", "N + N", "(N) * (N)", "max(N, N)", "(N if C else N)"]
NUMBERS += ["0 * sqrt(N)", "(c[a] if 0 <= a < 2 else N)"]
LOGIC = ["not (C)", "not (N)", "(C) and (C)", "(N) or (C)", "any([C, C])", "all([N, N])", "(N) not in [0, 1]"]
LOGIC += ["alldiff(N, N)", "((C) if (N) else (C))"]


def fill_pattern(pattern, depth, rng):
    def fill_placeholder(letter):
        if letter == "N":
            return fill_pattern(rng.choice(NUMBERS), depth - 1, rng) if depth > 0 else rng.choice(AFFINE_EXPRESSIONS)
        if depth > 0 and rng.random() < 0.6:
            return fill_pattern(rng.choice(LOGIC), depth - 1, rng)
        return (
            fill_pattern(f"N {rng.choice(['<', '<=', '==', '!=', '>', '>='])} {rng.randrange(3)}", max(depth, 1), rng)
            if depth >= 0
            else "a < b"
        )

    return "".join(fill_placeholder(letter) if letter in "NC" else letter for letter in pattern)


def test_lowering_and_the_evaluator_agree_on_every_point():
    rng, compared = random.Random(0), 0
    for _ in range(150):
        statement = fill_pattern(
            rng.choice(["constraint C", "constraint not (C)", "minimize 2 * (C)"]), rng.randint(1, 2), rng
        )
        try:
            model = qdsl.parse(f"integer a in -2..2 integer b in -1..1 binary c[2] {statement}")
            problem = model.lowered.problem
        except qdsl.ModelError:
            continue
        assignments = np.array(list(itertools.product(*map(range, problem.domain_sizes[: problem.decision_count]))))
        evaluations = [
            evaluate_solution(model.program, model.lowered.variable_map.decode_assignment(assignment))
            for assignment in assignments
        ]
        costs, violation_counts = problem.evaluate(assignments)
        assert (violation_counts == 0).tolist() == [point.feasible for point in evaluations], statement
        assert costs.tolist() == pytest.approx([point.cost for point in evaluations]), statement
        compared += 1
    assert compared > 80


@pytest.mark.parametrize(
    ("condition", "allowed"),
    [
        ("sqrt(k) <= 1", [0, 1]),
        ("sqrt(k) != 1", [0, 2]),
        ("not sqrt(k) > 1", [-2, -1, 0, 1]),
        ("not sqrt(k)", [-2, -1, 0]),
        ("sqrt(k) or k == -2", [-2, 1, 2]),
        ("not any([log(k) > 0, k == 0])", [-2, -1, 1]),
        ("k < 0 if not log(k + 1) else k > 1", [-2, 2]),
        ("1 / (-2 * k) > 0", [-2, -1, 0]),
    ],
)
def test_a_condition_on_an_undefined_number_is_false(condition, allowed):
    for k in range(-2, 3):
        model = qdsl.parse(f"integer k in -2..2 constraint k == {k} constraint {condition}")
        assert model.solve("exact").status == ("optimal" if k in allowed else "infeasible")


@pytest.mark.parametrize("term", ["counts * log(p)", "counts @ log(p)", "log(p) @ counts"])
@pytest.mark.parametrize("kind", ["in [0, 1]", "powers -3..0"])
def test_a_zero_in_the_data_drops_its_term(term, kind):
    result = qdsl.parse(f"let counts = [3, 0, 1] real p[3] {kind} constraint sum(p) == 1 loglik {term}").solve(seed=1)
    assert result.objective == pytest.approx(3 * np.log(0.75) + np.log(0.25))


@pytest.mark.parametrize(
    "expression",
    [
        "sum(x[i + 1] if i < 3 else 0 for i in range(4))",
        "sum(x[i + 1] if i < 3 and x[i] == 1 else 2 for i in range(4))",
        "sum(2 if x[i] == 1 or i == 0 else x[i - 1] for i in range(4))",
        "sum(not (i > 0 and x[i]) or x[i - 1] == 0 for i in range(4))",
        "sum((x[i] == 1 or i == 3) or x[i + 1] == 0 for i in range(4))",
        "x[4] if x[0] == 1 and len(x) > 4 else k",
        "sum(sum(x[i + 1 : i + 3] if i < 2 else 1 for i in range(4)))",
        "x[k + 1] if k < 3 else 2",
        "k > 0 and x[k - 1] == 1",
        "k == 3 or sum(x) > 2 or x[k + 1] == 0",
        "sum(j * x[k + j] for j in range(3)) if k < 2 and x[0] == 1 else k",
        "sum(x[k + j] if j == 0 or k + j < 4 else 3 for j in range(3))",
    ],
)
def test_unused_branch_may_index_out_of_range(expression):
    compiled = qdsl.parse(f"binary x[4] integer k in 0..3 minimize {expression}").compile()
    for *x, k in itertools.product(*[range(2)] * 4, range(4)):
        expected = float(eval(expression, {"x": np.array(x), "k": k}))
        assert compiled.bqm.energy(compiled.encode({"x": x, "k": k})) == pytest.approx(expected)


@pytest.mark.parametrize("text", ["maximize x[k + 2] if k < 3 else 0", "prefer (k > 0 and x[k - 2] == 1) >= 1"])
def test_insufficient_guard_is_an_error(text):
    with pytest.raises(qdsl.ModelError, match="out of range"):
        qdsl.parse(f"binary x[4] integer k in 0..3 {text}").compile()

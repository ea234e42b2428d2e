"""`Model.to_nonlinear`: dwave-optimization's objective and feasibility agree with the evaluator's on random states."""

import numpy as np
import pytest
from dwave.optimization import symbols

import qdsl
from qdsl.errors import ModelError, UsageError
from qdsl.model.value_conversion import to_user_values

DECLARATIONS = """
binary b[4]
spin s[2]
integer k[3] in -2..3
permutation p[4]
let w = [3, 1.5, 4, 2]
let D = [[0, 2, 9, 4], [1, 0, 6, 4], [7, 3, 0, 8], [6, 3, 5, 0]]
"""
STATEMENTS = [
    "minimize sum(D[p[i], p[(i + 1) % 4]] for i in 0..3)",
    "maximize w @ b - b @ D @ b + s[0] * s[1]\nconstraint w @ b <= 6",
    "minimize max(k) - min(k) + prod(k) + abs(k[0]) + argmin(k) + 2 * argmax(k)",
    "minimize k[0] // 2 + k[1] % 3 + floor(k[2] / 3) + ceil(k[0] * 0.4) + 7 % k[1]",
    "minimize w[k[0]] + 1 / k[1]",
    "minimize log(k[0]) + sqrt(k[1]) + exp(k[2]) + tanh(k[0]) + sigmoid(k[1]) + tan(k[2])",
    "minimize (w[k[0]] if k[0] >= 0 else 9) + k[1]^3 + 2^k[2] + (k[0] + 2)^1.5 + logsumexp(k)",
    "constraint alldiff(k) or not b[0] and p[0] > 1\nconstraint w[k[0]] != 4",
    "constraint 0.1 * k[0] + 0.2 * k[1] == 0.3 or 0.1 * k[2] > 0.3 - 0.2",
    "prefer sum(k) == 2 weight 3\nprefer k <= 1",
    "minimize sum(sort(k) * [1, 2, 4]) + sum(cumsum(b)) + sum(solve([[2, 1], [1, 3]], s))",
    "constraint cumulative(k, [2, 1, 2], [1, 2, 2], 3)",
    "constraint no_overlap(k, [2, 1, b[0]])",
    "let t[i in 0..3] = w[p[0]] if i == 0 else max(t[i - 1], 4) + w[p[i]]\nminimize sum(t)",
    "partition r[3] of 0..3\nminimize max(sum(w[c] for c in r[v]) for v in 0..2)\nconstraint len(r[0]) >= 1",
    "partition r[2] of 1..3\nminimize sum(D[r[v][i - 1], r[v][i]] for v in 0..1 for i in 1..len(r[v]) - 1)",
    "choice c[2] in [1, 5, 2.5]\nreal x in [0, 1] bits 3\nminimize sum(c) * x",
    "permutation q[2, 3]\nminimize q[1, 0] - 3 * q[0, 2]",
]


def draw_values(program, random):
    values = {}
    for variable in program.variables:
        if variable.kind == "partition":
            list_count, item_count = variable.shape
            owners, items = random.integers(list_count, size=item_count), random.permutation(item_count)
            values[variable.name] = np.full(variable.shape, item_count)
            for index, row in enumerate(values[variable.name]):
                row[: (owners == index).sum()] = items[owners == index]
        elif variable.kind == "permutation":
            values[variable.name] = variable.decode_indices([random.random(variable.shape).argsort(axis=-1)])
        else:
            values[variable.name] = variable.decode_indices([random.integers(each.size) for each in variable.digits])
    return to_user_values(program, values)


@pytest.mark.parametrize("statements", STATEMENTS)
def test_random_states_match_the_evaluator(statements):
    model, random = qdsl.parse(DECLARATIONS + statements), np.random.default_rng(0)
    compiled, feasible_count = model.to_nonlinear(), 0
    for _ in range(60):
        compiled.encode(values := draw_values(model.program, random))
        expected = model.evaluate(values)
        assert compiled.nonlinear.feasible(0) == (expected.feasible and np.isfinite(expected.cost)), values
        if np.isfinite(expected.cost):
            assert compiled.nonlinear.objective.state(0) == pytest.approx(expected.cost), values
        feasible_count += compiled.nonlinear.feasible(0)
    assert feasible_count
    np.testing.assert_equal(compiled.decode().values, values)


def test_priorities_become_weights():
    compiled = qdsl.parse("binary x\nmaximize x priority 1\nminimize 100 * x").to_nonlinear()
    for value in (0, 1):
        compiled.encode({"x": value}, state=value)
    assert compiled.nonlinear.objective.state(1) < compiled.nonlinear.objective.state(0)


def test_permutations_and_partitions_stay_lists():
    compiled = qdsl.parse("permutation p[5]\npartition r[2] of 0..3\nminimize p[0] + len(r[0])").to_nonlinear()
    assert list(map(type, compiled.nonlinear.iter_decisions())) == [symbols.ListVariable, symbols.DisjointLists]
    assert compiled.decisions["r"][0].num_disjoint_lists() == 2
    with pytest.raises(UsageError, match="no states"):
        compiled.decode()
    with pytest.raises(UsageError):
        compiled.encode({"p": range(5), "r": [[0, 0], [1, 2]]})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("real x\nminimize (x - 1)^2", "`x` is a free real"),
        ("integer k in 1..4\nminimize erf(k)", "(?s):2:.*cannot express this `erf`"),
        ("integer k[2, 2] in 1..4\nmaximize logdet(k)", "cannot express this `logdet`"),
        ("integer k in 0..10^10\nminimize k", "more than the 2,000,000,000 values"),
    ],
)
def test_unsupported_constructs_are_named(text, message):
    with pytest.raises(ModelError, match=message):
        qdsl.parse(text).to_nonlinear()

"""Each lowering strategy, checked against the model's own evaluation on every assignment."""

import itertools

import numpy as np
import pytest

import qdsl
from qdsl.lowering.common_step import find_common_steps
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.reductions.components import split_components

DECLARATIONS = {
    "b": "binary b[4]",
    "s": "spin s[2]",
    "k": "integer k[2] in -2..2",
    "w": "integer w[2] in 0..20",
    "r": "real r signed powers [1, -1, -1]",
    "g": "real g in [-1, 2] bits 2",
    "c": 'choice c[2] in ["x", "z", "y"]',
    "n": "choice n in [5, 0.5, 2]",
    "p": "permutation p[4]",
}
DATA = "let D = [[0, 3, 1, 9], [4, 0, 2, 6], [7, 5, 0, 8], [2, 1, 3, 0]]"

STATEMENTS = [
    ("bs", "maximize sum((D @ b - 3)^2) * s[0] - prod(b[:3]) / 4"),
    ("b", "minimize b @ D @ b + (D @ b) @ (D @ b)"),
    ("b", "maximize D[i, j] * b[i] * b[j] * (i - 2) for i in range(4) for j in range(4)"),
    ("b", "minimize 1 / D[0] * b[::-1] * b[[0, 0, 1, 2]] if D[0] > 0 else 0"),
    ("b", "let e = D @ b - 5 minimize e @ e"),
    ("kr", "minimize (k[0] + r)^[0, 1, 2, 3] * k[1]"),
    ("ng", "minimize n * g - n^2"),
    ("b", "minimize prod(b[j] + 1 for j in range(i)) for i in 0..4"),
    ("p", "minimize D[i, j] * D[p[i], p[j]] for i in range(4) for j in range(4)"),
    ("p", "minimize 1 / abs(p[i] - p[j]) for i in range(4) for j in range(i)"),
    ("p", "minimize 1 / (p[0] + p[1]) + sqrt(p[0] * p[1] + p[2])"),
    ("p", "minimize max(D[p[i], p[i + 1]] for i in range(3))"),
    ("p", "maximize min((i - j)^2 + (p[i] - p[j])^2 for i in range(4) for j in range(i))"),
    ("pb", "minimize b[p[0]] * D[p[1]] @ b"),
    ("p", "minimize p[p[0]] + argmax(p) * argmin(p[1:])"),
    ("k", "minimize 1 / k[0] if k[0] != 0 else k[1]"),
    ("kb", "minimize 1 / k[0] + b[0] + k[1] if k[0] != 0 else b[1]"),
    ("wb", "minimize abs(w[0] - 0.3 * w[1] - b[0]) - 2 * max(w[0], w[1], 7.5)"),
    ("wb", "minimize (w[0] + w[1] == 7 + b[0]) - 2 * (w[0] / 3 < w[1] + 0.5) + 4 * (w[0] != 2 * w[1])"),
    ("wb", "minimize w[0] * b[0] if w[0] + w[1] > 9 else min(w[1], 4)"),
    ("b", "minimize abs(pi * b[0] + sqrt(2) * b[1] - exp(1) * b[2]) + sum(b) % 2"),
    ("b", "minimize 1 / (2 * b[0] + 4 * b[1] + 8 * b[2] - 1) + 1 / (b[0] + 3 * b[1] + 4 * b[2] - 2)"),
    ("bk", "minimize any(b) - 2 * all(k) + 4 * (b[0] and not b[1] or k[0] > 0) + 8 * alldiff(k[0], k[1], b[3])"),
    ("cr", 'minimize floor(r) * (c[0] < c[1]) + (c == "z") @ [1, 2]'),
    ("b", "minimize sum(b[:i])^2 if i % 2 else abs(b[i] - b[0]) for i in range(4)"),
    ("p", "minimize [[inf, 1, 2, 3], [4, inf, 6, 7]][i, p[i]] for i in range(2)"),
    ("b", "constraint 0.1 * b[0] + 0.2 * b[1] + b[2] / 3 <= 0.3"),
    ("b", "constraint 0.1 * b[0] + 0.2 * b[1] - 0.3 == 0"),
    ("bk", "constraint pi * b[0] + sqrt(2) * b[1] + b[2] + b[3] + k[0] < 2"),
    ("w", "constraint 1 < w[0] / 7 <= w[1] * 0.15 constraint w[0] + w[1] != 25"),
    ("w", "constraint w[0] <= 2.9999999 or not w[1] >= 3"),
    ("w", "constraint w[0] / 3 >= 0.3333333333334 constraint w <= [inf, 4]"),
    ("bk", "constraint not all(b) and (any(k > 1) or sum(b) == 2)"),
    ("bk", "constraint not (b[0] and b[1] and k[0] * k[1] > 1)"),
    ("bk", "constraint k[0] >= 1 if b[0] else k[1] + b[1] + b[2] == 0"),
    ("b", "constraint b[i] if i % 2 else not b[i] for i in range(3)"),
    ("k", "constraint log(k[0]) <= k[1]"),
    ("bk", "constraint log(k[0] + b[0] + b[1]) <= 0.7"),
    ("p", "constraint alldiff(p + range(4)) and alldiff(p - range(4))"),
    ("p", "constraint abs(p[i] - p[j]) != j - i for i in range(4) for j in i+1..3"),
    ("p", "constraint p[0] < p[1] constraint sum(D[p[i], p[i + 1]] for i in range(3)) <= 11"),
    ("kb", "constraint alldiff([2 * k[0], k[1], b[0], b[0] + 1]) constraint not alldiff(k[0], b[1], b[2])"),
    ("nk", "constraint alldiff([n, k[0], 2])"),
    ("cg", 'constraint c[0] != c[1] constraint c[0] in ["x", "y"] constraint exp(g) <= 3'),
    ("b", "constraint 2 * sum(b) == 3"),
    ("b", "constraint 1 > 2"),
    ("kg", "prefer 0.5 <= k[0] * 0.3 + g <= 1.25 weight 2 prefer k == [1, 0] weight [3, 0] prefer 3 <= 1"),
    ("pc", 'prefer p[0] >= p[1] + 1 prefer c[0] == "y" weight 2 prefer sum(p[:3]) <= 4.5'),
    ("bk", "prefer pi * b[0] + sqrt(2) * b[1] + b[2] <= 1 prefer abs(k[0] - k[1]) + b[0] >= 3"),
]


def sample_assignments(problem):
    assignments = np.array(list(itertools.product(*map(range, problem.domain_sizes[: problem.decision_count]))))
    for group in problem.permutations:
        assignments = assignments[(np.sort(assignments[:, group]) == np.arange(len(group))).all(axis=1)]
    return assignments[np.random.default_rng(0).permutation(len(assignments))[:400]]


@pytest.mark.parametrize(("names", "text"), STATEMENTS, ids=[text for _, text in STATEMENTS])
def test_problem_and_components_match_the_model(names, text):
    model = qdsl.parse(" ".join([DATA, *(DECLARATIONS[name] for name in names), text]))
    lowered = model.lowered
    assert not lowered.is_nonlinear
    assert not lowered.rounded_statements
    assignments = sample_assignments(lowered.problem)
    evaluations = [
        evaluate_solution(model.program, lowered.variable_map.decode_assignment(assignment))
        for assignment in assignments
    ]
    valid = np.array([evaluation.feasible and np.isfinite(evaluation.cost) for evaluation in evaluations])
    costs = np.array([evaluation.cost for evaluation in evaluations])

    by_component = [part.problem.evaluate(assignments[:, part.decisions]) for part in split_components(lowered.problem)]
    for objective, violation_counts in (lowered.problem.evaluate(assignments), np.sum(by_component, axis=0)):
        np.testing.assert_array_equal(violation_counts == 0, valid)
        np.testing.assert_allclose(objective[valid], costs[valid], atol=1e-9)
    assert lowered.problem.compute_lower_bound() <= costs[valid].min(initial=np.inf) + 1e-9


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([0.4, 0.7, 1.25], 0.05),
        ([6, -9, 0], 3),
        ([1 / 3, 1 / 7], 1 / 21),
        ([2**-30, 3], 2**-30),
        ([np.pi, 2.5 * np.pi], np.pi / 2),
        ([1, np.pi], np.nan),
    ],
)
def test_common_step(values, step):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(find_common_steps(np.array(values, float), np.zeros(len(values), int), 1), step)


def test_tables_are_shared_and_indexed_by_differences():
    text = "permutation p[300] constraint abs(p[i] - p[j]) != j - i for i in range(300) for j in i+1..299"
    (factors,) = qdsl.parse(text).lowered.problem.factors
    assert len(factors) == 300 * 299 // 2
    assert len(factors.entries) == 299 * 599


def test_a_maximum_without_a_common_step_is_not_called_optimal():
    result = qdsl.parse("binary x[18] let t = sqrt(2..19) minimize max(t @ x, t @ (1 - x))").solve("exact")
    t = np.sqrt(np.arange(2, 20))
    sums = ((np.arange(1 << 18)[:, None] >> np.arange(18)) & 1) @ t
    assert result.objective == pytest.approx(np.maximum(sums, t.sum() - sums).min(), rel=1e-8)
    assert result.status == "feasible"
    assert "no common step" in result.notes[0]

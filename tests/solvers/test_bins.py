"""Objectives that count bins or colours, against enumeration and planted optima."""

import numpy as np
import pytest

import qdsl
from qdsl.reductions.chain import PRESOLVE
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.bins import solver
from qdsl.solvers.bins.structure import detect_bins

DATA = "param size\nparam volume\nparam E\nlet n = len(size)\n"
CHOICE, BITS = "choice c[n] in range(4)\n", "binary x[n, 4]\nbinary used[4]\nconstraint sum(x, axis=1) == 1\n"
CONFLICTS = "constraint c[e[0]] != c[e[1]] for e in E\n"
CAPACITY = "constraint size @ (c == b) <= 13 for b in range(4)\n"
COUNT = "minimize any(c == b) for b in range(4)\n"
GATED = "constraint size @ x[:, b] <= 13 * used[b] for b in range(4)\nminimize sum(used)\n"
EXACT_FORMS = {
    "any": CHOICE + CAPACITY + COUNT,
    "max": CHOICE + CONFLICTS + "minimize 2 * max(c) + 1",
    "integers": "integer c[n] in 1..4\n" + CONFLICTS + "minimize max(c)",
    "bound_variable": CHOICE + CONFLICTS + "integer k in 0..4\nconstraint c < k\nminimize k",
    "gates": BITS + GATED,
    "ordered_gates": BITS + GATED + "constraint used[b] >= used[b + 1] for b in range(3)",
    "gated_conflicts": BITS + "constraint x[e[0], b] + x[e[1], b] <= used[b] for e in E for b in range(4)\n"
    "constraint x[i, b] <= used[b] for i in range(n) for b in range(4)\nminimize sum(used)",
    "links": CHOICE + CONFLICTS + "binary used[4]\nminimize sum(used)\n"
    "constraint (c[i] == b) <= used[b] for i in range(n) for b in range(4)",
    "lookups": CHOICE + CONFLICTS + "binary used[4]\nconstraint used[c[i]] == 1 for i in range(n)\nminimize sum(used)",
    "conflicts_and_capacity": CHOICE + CONFLICTS + CAPACITY + COUNT,
    "two_resources": CHOICE + CAPACITY + COUNT + "constraint volume @ (c == b) <= 2.5 for b in range(4)",
    "unequal_bins": CHOICE + COUNT + "constraint size @ (c == b) <= [8, 9, 19, 14][b] for b in range(4)",
    "forbidden_bins": CHOICE + CONFLICTS + COUNT + "constraint c[0] == 3\nconstraint c[1] != 0",
    "precedence": CHOICE + CAPACITY + "constraint c[0] != c[1] + 1\nconstraint c[2] != 3 - c[3]\nminimize max(c)",
}
SIDE_FORMS = {
    "minimum_load": CHOICE + CAPACITY + COUNT + "constraint sum(c == 3) >= 2\nconstraint sum(c == 0) == 1",
    "required_gate": BITS + GATED + "constraint used[1] + used[3] >= 1 + used[0]",
    "partial_conflict": BITS + GATED + "constraint x[0, b] + x[1, b] <= 1 for b in range(2)",
}


def make_problem(text, seed):
    rng = np.random.default_rng(seed)
    edges = rng.permutation(np.transpose(np.triu_indices(6, 1)))[:8]
    params = {"size": rng.integers(2, 9, 6), "volume": rng.uniform(0.5, 1.3, 6), "E": edges}
    return PRESOLVE.apply(qdsl.parse(DATA + text, params).lowered.problem)[0]


@pytest.mark.parametrize("name", EXACT_FORMS | SIDE_FORMS)
@pytest.mark.parametrize("seed", range(2))
def test_optimum_and_bound_match_enumeration(name, seed):
    problem = make_problem((EXACT_FORMS | SIDE_FORMS)[name], seed)
    assert detect_bins(problem).has_side_constraints == (name in SIDE_FORMS)
    sizes = problem.domain_sizes[: problem.decision_count]
    objectives, violation_counts = problem.evaluate(np.indices(sizes).reshape(len(sizes), -1).T)
    expected = objectives[violation_counts == 0].min()
    [samples] = solver.solve([problem], Settings(seed=seed, budget=Budget(work_limit=2e7)))
    objectives, violation_counts = problem.evaluate(samples.assignments)
    assert (objectives[0], violation_counts[0]) == (expected, 0)
    assert samples.bound <= expected
    assert (samples.certificate is not None) == (samples.bound == expected)


@pytest.mark.parametrize(
    "text",
    [
        CHOICE + CAPACITY + "minimize (b + 1) * any(c == b) for b in range(4)",
        CHOICE + CAPACITY + "maximize any(c == b) for b in range(4)",
        CHOICE + CAPACITY + "minimize any(c[1:] == b) for b in range(4)",
        CHOICE + CONFLICTS + "minimize max(c[1:])",
        CHOICE + CONFLICTS + "minimize max(c + size)",
        CHOICE + CAPACITY + "minimize sum(c == b) >= 2 for b in range(4)",
    ],
)
def test_other_objectives_are_declined(text):
    assert detect_bins(make_problem(text, 0)) is None


def test_planted_packing_is_proved_optimal():
    rng = np.random.default_rng(0)
    sizes = rng.permutation(np.diff(np.sort(rng.integers(1, 200, (30, 3))), prepend=0, append=200).ravel())
    text = """
        param size
        choice bin[len(size)] in range(40)
        constraint size @ (bin == b) <= 200 for b in range(40)
        minimize any(bin == b) for b in range(40)
    """
    result = qdsl.parse(text, {"size": sizes}).solve("anneal", seed=1)
    assert (result.status, result.objective) == ("optimal", 30)
    assert np.bincount(result.values["bin"].astype(int), sizes).max() == 200


def test_planted_colouring_is_found_and_repeats_on_any_thread_count():
    rng, classes = np.random.default_rng(0), np.arange(120) % 7
    is_edge = (classes[:, None] != classes) & (rng.random((120, 120)) < 0.3)
    is_edge[:7, :7] = True
    edges = np.argwhere(np.triu(is_edge, 1))
    model = qdsl.parse("param E\nchoice c[120] in range(14)\n" + CONFLICTS + "minimize max(c) + 1", {"E": edges})
    first, second = (model.solve("anneal", seed=1, threads=threads) for threads in (1, 2))
    assert first.objective == 7
    assert (first.values["c"][edges[:, 0]] != first.values["c"][edges[:, 1]]).all()
    assert (first.values["c"] == second.values["c"]).all()


def test_too_few_colours_give_no_solution():
    text = "choice c[30] in range(3)\nconstraint c[i] != c[j] for i in range(30) for j in range(i) if i - j < 4\n"
    assert not qdsl.parse(text + "minimize max(c)").solve("anneal", seed=1).answered

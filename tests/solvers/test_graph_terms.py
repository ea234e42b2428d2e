"""Models with no compact exact form, solved by `exact` and `anneal`, against enumeration in NumPy."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from scipy.special import log_ndtr

import qdsl
from qdsl.solvers.local_search import operators
from qdsl.solvers.local_search.kernels.evaluation import EvaluationKernel
from qdsl.solvers.local_search.solver import select_kernel

GRID = np.array(list(itertools.product([-1, -0.4, 0.5, 1], repeat=2)))
CANDIDATES = np.column_stack([np.ones(16), GRID, GRID.prod(axis=1), GRID**2])
SUBSETS = "param F\nbinary w[16]\nconstraint sum(w) == 7\nlet M = F.T @ diag(w) @ F\n"
BITS = np.array(list(itertools.product([0, 1], repeat=14)))
PRICES, MASSES = np.arange(14) * 37 % 23 + 0.5, np.arange(14) * 53 % 97 + np.sqrt(2)
ITEMS = "param a\nparam b\nbinary x[14]\n"


def solve_by_annealing(model):
    return model.solve("anneal", seed=1, threads=1, reads=4, sweeps=300)


def list_information_matrices(row_sets):
    designs = CANDIDATES[np.array(list(row_sets))]
    matrices = designs.mT @ designs
    return matrices[np.linalg.matrix_rank(matrices) == 6]


def list_operator_kinds(model):
    return set(select_kernel(model.lowered.problem).args[1].operators["kind"])


@pytest.mark.parametrize(
    ("statement", "criterion"),
    [
        ("maximize logdet(M)", lambda m: np.linalg.slogdet(m)[1].max()),
        ("minimize logdet(M)", lambda m: np.linalg.slogdet(m)[1].min()),
        ("maximize exp(logdet(M) / 6)", lambda m: np.linalg.det(m).max() ** (1 / 6)),
        ("minimize trace(inv(M))", lambda m: np.linalg.trace(np.linalg.inv(m)).min()),
        (
            "minimize max(diag(F @ solve(M, F.T)))",
            lambda m: np.linalg.diagonal(CANDIDATES @ np.linalg.inv(m) @ CANDIDATES.T).max(axis=1).min(),
        ),
    ],
)
def test_design_criteria_skip_singular_subsets(statement, criterion):
    model = qdsl.parse(SUBSETS + statement, {"F": CANDIDATES})
    expected = criterion(list_information_matrices(itertools.combinations(range(16), 7)))
    assert model.solve("exact").objective == pytest.approx(expected)
    if statement != "minimize logdet(M)":  # its optimum is isolated among singular designs
        assert solve_by_annealing(model).objective == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "choice k[7] in range(16)\nmaximize logdet(F[k].T @ F[k])",
        "integer w[16] in 0..7\nconstraint sum(w) <= 7\nmaximize logdet((F.T * w) @ F)",
    ],
)
def test_replicated_designs_use_screened_exchanges(text):
    model = qdsl.parse("param F\n" + text, {"F": CANDIDATES})
    matrices = list_information_matrices(itertools.combinations(range(16), 7))  # here no replicate is better
    assert operators.SCREENED_EXCHANGE in list_operator_kinds(model)
    assert solve_by_annealing(model).objective == pytest.approx(np.linalg.slogdet(matrices)[1].max())


def test_a_design_with_too_few_runs_is_never_feasible():
    model = qdsl.parse(SUBSETS.replace("== 7", "== 5") + "minimize trace(inv(M))", {"F": CANDIDATES})
    assert model.solve("exact").status in ("infeasible", "unsolved")
    assert solve_by_annealing(model).status == "unsolved"


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@pytest.mark.parametrize(
    ("statements", "compute_costs"),
    [
        ("minimize (a @ x + 40) / (b @ x)", lambda a, b: (a + 40) / b),
        ("minimize log(b @ x - 100) - sqrt(a @ x)", lambda a, b: np.log(b - 100) - np.sqrt(a)),
        ("minimize -(a @ x)\nconstraint (b @ x) / (a @ x) <= 2", lambda a, b: np.where(b / a <= 2, -a, np.nan)),
        ("minimize -(a @ x)\nprefer sqrt(b @ x) <= 15", lambda a, b: np.maximum(np.sqrt(b) - 15, 0) ** 2 - a),
    ],
)
def test_objectives_constraints_and_preferences(statements, compute_costs):
    model = qdsl.parse(ITEMS + statements, {"a": PRICES, "b": MASSES})
    expected = np.nanmin(compute_costs(BITS @ PRICES, BITS @ MASSES))
    assert model.lowered.problem.global_terms
    result = model.solve("exact")
    assert (result.status, result.objective) == ("optimal", pytest.approx(expected))
    assert solve_by_annealing(model).objective == pytest.approx(expected)


def test_a_function_that_the_graph_lacks_is_evaluated_in_full():
    model = qdsl.parse(ITEMS + "minimize a @ x - normal.logcdf(b @ x / 50, 9, 1)", {"a": PRICES, "b": MASSES})
    assert select_kernel(model.lowered.problem).func is EvaluationKernel
    expected = (BITS @ PRICES - log_ndtr(BITS @ MASSES / 50 - 9)).min()
    assert solve_by_annealing(model).objective == pytest.approx(expected)


@pytest.mark.parametrize("backend", ["exact", "neal"])
@pytest.mark.parametrize(("expression", "expected"), [("log(k)", 0), ("-1 / k", -1), ("sqrt(k - 2)", 0)])
def test_values_with_an_undefined_objective_are_infeasible(backend, expression, expected):
    assert qdsl.parse(f"integer k in 0..3\nminimize {expression}").solve(backend, seed=1).objective == expected


def test_smoothed_maximin_reports_the_true_distance():
    text = "permutation p[2, 10]\nconstraint p[0] == range(10)\n"
    model = qdsl.parse(text + "maximize min(sum((p[:, i] - p[:, j])^2) for i in range(10) for j in i+1..9)")
    assert model.lowered.problem.global_terms
    result = solve_by_annealing(model)
    # The optimum is from van Dam, Husslage, den Hertog and Melissen, Operations Research 55 (2007).
    assert result.objective == pdist(result.values["p"].T, "sqeuclidean").min() == 10


@pytest.mark.parametrize("term", ["prod(x)", "all(x == 1)", "prod(x[:10]) * prod(1 - x[10:]) / (1 + x[0] - x[1])"])
def test_all_or_nothing_terms_are_switched_on(term):
    assert solve_by_annealing(qdsl.parse(f"binary x[40]\nminimize -{term}")).objective <= -1


@pytest.mark.parametrize("edges", ["(t + 1) % n]] for t in range(n)", "t + 1]] for t in range(n - 1)"])
@pytest.mark.parametrize("is_symmetric", [True, False])
def test_a_tour_with_a_side_constraint_keeps_its_moves(edges, is_symmetric):
    nodes = np.random.default_rng(0).permutation(40)
    gaps = (nodes - nodes[:, None]) % 40  # the nodes lie on a ring, so the shortest edges cost 1
    distances = np.minimum(gaps, gaps.T) + (not is_symmetric) * (gaps > 20) / 2
    text = f"param D\nlet n = 40\npermutation p[n]\nconstraint p[3] < p[7]\nminimize D[p[t], p[{edges}"
    model = qdsl.parse(text, {"D": distances})
    assert operators.TOUR in list_operator_kinds(model)
    assert solve_by_annealing(model).objective == (40 if "%" in edges else 39)


def test_a_quadratic_assignment_with_a_side_constraint_keeps_its_moves():
    flows, distances = np.random.default_rng(0).integers(10, size=(2, 7, 7))
    text = "param F\nparam D\npermutation p[7]\nconstraint p[0] + p[1] + p[2] <= 5\n"
    model = qdsl.parse(
        text + "minimize F[i, j] * D[p[i], p[j]] for i in range(7) for j in range(7)", {"F": flows, "D": distances}
    )
    costs = [(flows * distances[np.ix_(p, p)]).sum() for p in itertools.permutations(range(7)) if sum(p[:3]) <= 5]
    assert operators.SCREENED_SWAP in list_operator_kinds(model)
    assert solve_by_annealing(model).objective == min(costs)


def test_a_model_whose_constraints_fix_every_variable_terminates():
    text = "permutation p[2, 12]\nconstraint p[k] == range(12) for k in range(2)\n"
    model = qdsl.parse(text + "minimize 1 / prod((p[:, i] - p[:, j])^2) for i in range(12) for j in i+1..11")
    assert solve_by_annealing(model).objective == pytest.approx((pdist(np.arange(12)[:, None]) ** -4).sum())

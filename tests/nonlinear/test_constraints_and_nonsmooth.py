"""Constraints on free reals, and abs, min and max of them, against closed forms and linear programs."""

import numpy as np
import pytest
from scipy import optimize

import qdsl


def solve_to_convergence(text, **params):
    model = qdsl.parse(text, params=params)
    if (result := model.solve(seed=1)).backend == "highs" and result.status == "optimal":
        optimum, result = result.objective, model.solve("anneal", seed=1)
        assert result.objective == pytest.approx(optimum)
    assert result.status == "converged", result.notes
    return result


@pytest.mark.parametrize(
    ("text", "objective"),
    [
        ("real x real y minimize x + y constraint x^2 + y^2 == 2", -2),
        ("real x start 1 real y start 1 minimize x + y constraint x^2 + y^2 == 2", -2),
        ("real x start 50 real y start -70 maximize x + y constraint x^2 + y^2 <= 2", 2),
        ("real x real y maximize x * y constraint x + y == 10", 25),
        ("real x real y minimize x^2 + y^2 constraint x * y >= 1", 2),
        ("real x real y minimize x^2 + y^2 constraint x + y == 2 constraint 2 * x + 2 * y == 4", 2),
        ("real x real y minimize (x - 1)^2 + (y - 1)^2 constraint x + y <= 5", 0),
        ("real x real y minimize (x + 1)^2 + (y + 1)^2 constraint x >= 0 constraint y >= x", 2),
        ("real x real y minimize 1e6 * x + 1e-6 * y constraint x * y == 1 constraint x >= 0", 2),
        ("real x[3] maximize x @ [1, 2, 2] constraint sqrt(sum(x^2)) <= 1", 3),
        ("real x[3] in [0, inf] maximize prod(x) constraint 2 * (x[0] * x[1] + x[1] * x[2] + x[0] * x[2]) == 24", 8),
        ("real p[4] in [0, 1] maximize -p * log(p) constraint sum(p) == 1", np.log(4)),
        ("real x[2] maximize x @ [[2, 1], [1, 2]] @ x constraint x @ x == 1", 3),
        ("real x real y constraint x^2 + y^2 == 25 constraint x - y == 1", 0),
        ("real x real y maximize x + 2 * y constraint abs(x) + abs(y) <= 1", 2),
        ("real x real y maximize x + 2 * y constraint max(x, y) <= 3", 9),
        ("real x minimize (x - 0.1)^2 constraint abs(x) >= 1", 0.81),
        (  # Hock and Schittkowski's problem 71
            """real x[4] in [1, 5] start [1, 5, 5, 1] minimize x[0] * x[3] * sum(x[:3]) + x[2]
            constraint prod(x) >= 25 constraint sum(x^2) == 40""",
            17.0140172891563,
        ),
        ("real x start -1.2 real y start 1 minimize (1 - x)^2 constraint 10 * (y - x^2) == 0", 0),
        (  # their problem 33, whose start leads to a saddle that a constraint hides
            """real x[3] start [0, 0, 3] minimize prod(x[0] - [1, 2, 3]) + x[2] constraint x >= 0
            constraint x[2]^2 >= x[:2] @ x[:2] constraint x @ x >= 4 constraint x[2] <= 5""",
            np.sqrt(2) - 6,
        ),
        ("real x minimize abs(x - 3)", 0),
        ("real x minimize abs(x - [1, 2, 6, 10])", 13),
        ("real x in [-1, 0] start 0 maximize abs(x)", 1),
        ("real x start 0.3 minimize abs(abs(x) - 2)", 0),
        ("real x real y maximize min(x, y, 3 - x - y)", 1),
        ("real x real y minimize max(x^4 + y^2, (2 - x)^2 + (2 - y)^2, 2 * exp(y - x))", 2),
        ("real x start -1.2 real y start 1 minimize 10 * abs(y - x^2) + (1 - x)^2", 0),
        ("real c[2] minimize max(sqrt(sum((p - c)^2)) for p in [[0, 0], [6, 0], [3, 1], [2, -2]])", 3),
    ],
)
def test_known_optima(text, objective):
    assert solve_to_convergence(text).objective == pytest.approx(objective, rel=1e-11, abs=1e-12)


def test_constraints_that_cannot_hold():
    for rows in ("constraint x + y >= 3 constraint x + y <= 2", "constraint x^2 + y^2 <= -1"):
        model = qdsl.parse(f"real x real y minimize (x - 1)^2 + y^2 {rows}")
        assert model.solve("anneal", seed=1).status == "unsolved"


@pytest.mark.parametrize("seed", range(6))
def test_linear_programs(seed):
    rng = np.random.default_rng(seed)
    A = rng.integers(-2, 6, (12, 8)) * 10.0 ** rng.integers(-2, 3, 8) * 10.0 ** rng.integers(-2, 3, (12, 1))
    inside = rng.integers(0, 3, 8) / np.abs(A).max(axis=0)
    b, c = A @ inside + rng.integers(0, 2, 12), -rng.random(12) @ A
    text = """param A param b param c param top real x[8] in [0, inf]
        minimize c @ x constraint A @ x <= b constraint sum(x) == top"""
    expected = optimize.linprog(c, A, b, np.ones((1, 8)), [inside.sum()]).fun
    assert solve_to_convergence(text, A=A, b=b, c=c, top=inside.sum()).objective == pytest.approx(expected, rel=1e-9)


def make_regression(seed, rows, columns, ties=False):
    rng = np.random.default_rng(seed)
    X = np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1)) + rng.normal(size=(rows, 1))])
    y = X[:, :3] @ [5, 2, -1] + rng.standard_t(3, rows)
    return (np.rint(X), np.rint(y)) if ties else (X * 10.0 ** rng.integers(-2, 3, columns), y)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("loss", "quantile"), [("abs(r) / 2", 0.5), ("max(0.9 * r, -0.1 * r)", 0.9)])
def test_quantile_regression(loss, quantile, ties):
    X, y = make_regression(1, 150, 5, ties)
    dual = optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(5), bounds=(quantile - 1, quantile))
    result = solve_to_convergence(f"param X param y real b[5] let r = y - X @ b minimize {loss}", X=X, y=y)
    assert result.objective == pytest.approx(-dual.fun, rel=1e-11)


@pytest.mark.parametrize("loss", ["max(abs(y - X @ b))", "max(abs(y[i] - X[i, :] @ b) for i in range(len(y)))"])
def test_minimax_regression(loss):
    X, y = make_regression(2, 80, 4)
    rows = np.column_stack([np.vstack([X, -X]), -np.ones(160)])
    expected = optimize.linprog([0, 0, 0, 0, 1], rows, np.concatenate([y, -y]), bounds=(None, None)).fun
    assert solve_to_convergence(f"param X param y real b[4] minimize {loss}", X=X, y=y).objective == pytest.approx(
        expected, rel=1e-11
    )


@pytest.mark.parametrize(("rows", "columns"), [(60, 12), (25, 40), (200, 150)])
def test_a_lasso_meets_its_optimality_conditions_with_exact_zeros(rows, columns):
    X, y = make_regression(3, rows, columns)
    X /= np.abs(X).mean(axis=0)
    model = "param X param y param t = 0 real b[len(X.T)] minimize (y - X @ b)^2 / 2"
    b = solve_to_convergence(f"{model} penalty 9 * abs(b)", X=X, y=y).values["b"]
    correlations = (y - X @ b) @ X
    assert 0 < np.count_nonzero(b) < columns
    np.testing.assert_allclose(correlations[b != 0], 9 * np.sign(b[b != 0]), rtol=1e-9)
    assert (np.abs(correlations[b == 0]) <= 9).all()
    bounded = solve_to_convergence(f"{model} constraint sum(abs(b)) <= t", X=X, y=y, t=np.abs(b).sum()).values["b"]
    np.testing.assert_allclose(bounded, b, rtol=1e-7, atol=0)


def test_a_long_isotonic_regression():
    y = np.linspace(0, 20, 400) + np.random.default_rng(0).normal(size=400)
    result = solve_to_convergence("param y real x[400] minimize (y - x)^2 constraint x[1:] >= x[:-1]", y=y)
    np.testing.assert_allclose(result.values["x"], optimize.isotonic_regression(y).x, rtol=1e-11)


@pytest.mark.parametrize("count", [31, 30])
def test_a_laplace_sample(count):
    y = np.random.default_rng(0).laplace(40, 3, count)
    result = solve_to_convergence("param y real m real s in [0, inf] loglik y ~ laplace(m, s)", y=y)
    assert np.sort(y)[(count - 1) // 2] - 1e-12 <= result.values["m"] <= np.sort(y)[count // 2] + 1e-12
    assert result.values["s"] == pytest.approx(np.abs(y - np.median(y)).mean(), rel=1e-10)


@pytest.mark.parametrize(
    "loss",
    [
        "r * (0.9 - (r < 0))",
        "(0.9 * r if r > 0 else -0.1 * r)",
        "(0.9 * (y - m) if y >= m else 0.1 * (m - y))",
        "0.9 * r * (r > 0) - 0.1 * r * (r <= 0)",
    ],
)
def test_breakpoint_written_as_a_branch_gives_the_quantile(loss):
    y = np.random.default_rng(2).normal(size=35)
    result = solve_to_convergence(f"param y real m let r = y - m minimize {loss}", y=y)
    assert result.values["m"] == pytest.approx(np.sort(y)[31], rel=1e-13)


def test_branches_that_do_not_meet_stay_discontinuous():
    result = solve_to_convergence("real x start 3 minimize (x - 2)^2 + (x + 1 if x > 0 else -x)")
    assert result.values["x"] == pytest.approx(1.5)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("weight", [3, 20])
def test_a_group_lasso_shrinks_each_group_by_its_norm(unit, weight):
    y = unit * np.array([[3, 4], [0.6, -0.8], [-1, 0.5]])
    text = "param y param w real b[3, 2] minimize (y - b)^2 penalty w * sqrt(sum(b^2, axis=1))"
    shrinkage = np.maximum(1 - unit * weight / 2 / np.linalg.norm(y, axis=1), 0)
    assert solve_to_convergence(text, y=y, w=unit * weight).values["b"] == pytest.approx(
        y * shrinkage[:, None], abs=1e-8 * unit
    )

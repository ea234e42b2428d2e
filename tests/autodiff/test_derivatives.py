"""Derivatives of every node type, dense and sparse, against finite differences of the evaluator."""

import numpy as np
import pytest
from support.graphs import compute_finite_differences, make_free_real

from qdsl.autodiff import (
    Differentiator,
    compute_taylor_polynomials,
    expand_additive_terms,
    jacobians,
    split_squares,
    to_dense,
)
from qdsl.errors import LimitError
from qdsl.limits import Limits
from qdsl.model import build
from qdsl.model.build import apply, make_constant, matmul, reduce_axis, subtract, take
from qdsl.model.evaluator import Evaluator

RNG = np.random.default_rng(5)
S, V, M, T, FIXED = (
    make_free_real("s"),
    make_free_real("v", 3),
    make_free_real("m", 3, 3),
    make_free_real("t", 2, 3, 2),
    make_free_real("fixed", 3),
)
VARIABLES = [node.variable for node in (S, V, M, T)]
VALUES = {variable.name: RNG.uniform(0.3, 1.3, variable.shape) for variable in VARIABLES}
VALUES["fixed"] = np.array([2.0, 0.0, 1.0])
X = make_constant(RNG.normal(size=(5, 3)))
SQUARE = apply("add", apply("multiply", apply("sin", M), S), 4 * np.eye(3))
STACK = apply("add", matmul(T, build.rearrange(lambda array: array.mT, T)), SQUARE)
SEGMENT_STARTS = np.array([0, 1, 1, 4, 9])

GRAPHS = {
    "variable": M,
    "constant": make_constant(np.ones(2)),
    "fixed variable": apply("multiply", FIXED, apply("exp", V)),
    "regression": apply("log_sigmoid", apply("add", S, matmul(X, V))),
    "broadcast": apply("divide", apply("power", M, V), apply("add", S, take(V, np.array([[0], [2], [2]])))),
    "same argument twice": apply("multiply", V, V),
    "many inputs": apply("sin", apply("add", *(apply("multiply", take(M, np.array(k)), V) for k in range(6)))),
    "join": apply("exp", build.join([apply("sin", V), make_constant(1.0), S, apply("multiply", M, S)])),
    "reshape": apply("cos", build.reshape(apply("multiply", T, S), (4, 3))),
    "uneven sums": apply("sin", build.reduce("sum", apply("multiply", M, V), SEGMENT_STARTS, (2, 2))),
    "uneven products": apply("sin", build.reduce("prod", subtract(M, VALUES["m"] * np.eye(3)), SEGMENT_STARTS, (4,))),
    **{name: apply("sin", reduce_axis(name, apply("multiply", M, V), 0)) for name in ("logsumexp", "min", "max")},
    "full logsumexp": reduce_axis("logsumexp", apply("multiply", V, 3.0)),
    "nonsmooth": apply("multiply", apply("abs", subtract(M, 0.8)), apply("max", apply("min", V, S), M)),
    "where": apply("where", apply(">", V, 0.8), apply("exp", M), apply("multiply", S, V)),
    "lookup": apply("sin", build.lookup(apply("multiply", V, S), [FIXED])),
    "remainder": apply("sin", apply("remainder", apply("multiply", M, 5.0), S)),
    "dot": apply("sin", matmul(V, apply("exp", V))),
    "matrix by vector": apply("sin", matmul(SQUARE, V)),
    "vector by matrix": apply("sin", matmul(V, SQUARE)),
    "matrix by itself": apply("sin", matmul(M, M)),
    "data by matrix": apply("sin", matmul(X, M)),
    "matrix by data": apply("sin", matmul(M, make_constant(X.value.T))),
    "matrix by stack": apply("sin", matmul(M, T)),
    "stack by matrix": apply("sin", matmul(STACK, M)),
    "stack by vector": apply("sin", matmul(STACK, V)),
    "vector by stack": apply("sin", matmul(V, T)),
    "solve": apply("sin", build.solve(SQUARE, M)),
    "solve for data": apply("sin", build.solve(SQUARE, make_constant(np.ones((3, 1))))),
    "solve by data": apply("sin", build.solve(make_constant(X.value[:3]), M)),
    "solve for a stack": apply("sin", build.solve(SQUARE, T)),
    "solve a stack": apply("sin", build.solve(STACK, M)),
    "logdet": apply("sin", build.logdet(SQUARE)),
    "logdet of a stack": apply("sin", build.logdet(STACK)),
}


@pytest.fixture(params=["dense", "sparse"])
def differentiator(request, monkeypatch):
    if request.param == "sparse":
        monkeypatch.setattr(jacobians, "_MAX_ALWAYS_DENSE_SIZE", 0)
        monkeypatch.setattr(jacobians, "_MIN_DENSE_FRACTION", 1.5)
    return Differentiator(VARIABLES)


@pytest.mark.parametrize("name", GRAPHS)
def test_derivatives_match_differences(name, differentiator):
    node, x = GRAPHS[name], differentiator.flatten(VALUES)
    seeds = [(node, np.random.default_rng(1).normal(size=node.shape))]

    def differentiate_at(x):
        return differentiator.differentiate_at(differentiator.unflatten(x, VALUES))

    differentiate_at(x + 0.1).compute_hessian(seeds)  # values cached at another point must not affect this one
    jacobian = compute_finite_differences(lambda x: differentiate_at(x).value(node).ravel(), x, 1e-4)
    assert to_dense(differentiate_at(x).compute_jacobian(node)) == pytest.approx(jacobian, abs=1e-7)
    assert differentiate_at(x).compute_gradient(seeds) == pytest.approx(seeds[0][1].ravel() @ jacobian, abs=1e-7)
    assert to_dense(differentiate_at(x).compute_gauss_newton(seeds)) == pytest.approx(
        jacobian.T * seeds[0][1].ravel() @ jacobian, abs=1e-6
    )
    hessian = compute_finite_differences(lambda x: differentiate_at(x).compute_gradient(seeds), x, 1e-4)
    assert to_dense(differentiate_at(x).compute_hessian(seeds)) == pytest.approx(hessian, abs=1e-6)


@pytest.mark.parametrize("name", GRAPHS)
def test_taylor_error_shrinks_at_its_order(name):
    node, differentiator = GRAPHS[name], Differentiator(VARIABLES)
    order = 3 if "stack" in name or "solve" in name or "logdet" in name else 4
    polynomials = compute_taylor_polynomials(differentiator.differentiate_at(VALUES), node, order, Limits())
    direction = np.random.default_rng(2).uniform(-1, 1, differentiator.size)

    def compute_error(length):
        displaced = differentiator.unflatten(differentiator.flatten(VALUES) + length * direction, VALUES)
        return np.abs(
            polynomials.evaluate(length * direction[None])[0] - Evaluator(displaced).evaluate_node(node).ravel()
        ).max()

    assert polynomials.degree <= order
    assert compute_error(0.002) <= 1.3 * compute_error(0.004) / 2 ** (order + 1) + 1e-14


def test_taylor_polynomial_over_the_term_limit_raises():
    node = apply("exp", reduce_axis("sum", make_free_real("wide", 100)))
    point = Differentiator([node.arguments[0].arguments[0].variable]).differentiate_at({"wide": np.zeros(100)})
    with pytest.raises(LimitError, match="order 4"):
        compute_taylor_polynomials(point, node, 4, Limits(terms=100_000))


@pytest.mark.parametrize("unused", ["weight", "take", "where"])
def test_unused_undefined_elements_do_not_affect_derivatives(unused, differentiator):
    def build_seeds(rows, weights=1.0):
        roots = apply("sqrt", apply("multiply", rows[:, None], M))
        return [(apply("exp", matmul(roots, V)), weights)]

    [(node, _)], mask = build_seeds(np.array([1.0, -1.0, 2.0])), np.array([1.0, 0.0, 1.0])
    undefined_seeds = {
        "weight": [(node, mask)],
        "take": [(take(node, np.array([0, 2])), 1.0)],
        "where": [(apply("where", FIXED, node, 0.0), 1.0)],
    }[unused]
    point, defined_seeds = differentiator.differentiate_at(VALUES), build_seeds(np.array([1.0, 1.0, 2.0]), mask)
    assert point.compute_gradient(undefined_seeds) == pytest.approx(point.compute_gradient(defined_seeds))
    assert to_dense(point.compute_hessian(undefined_seeds)) == pytest.approx(
        to_dense(point.compute_hessian(defined_seeds))
    )


def test_infinite_hessian_entry_does_not_propagate():
    point = Differentiator([V.variable]).differentiate_at({"v": np.array([0.0, 1.0, 4.0])})
    assert (
        to_dense(point.compute_hessian([(apply("power", V, 1.5), 1.0)])).tolist()
        == np.diag([np.inf, 0.75, 0.375]).tolist()
    )


def test_thousands_of_groups_stay_sparse():
    effects, group = make_free_real("effects", 5000), np.arange(20_000) % 5000
    node = apply("exp", apply("add", take(effects, group), S))
    point = Differentiator([effects.variable, S.variable]).differentiate_at(
        {"effects": np.zeros(5000), "s": np.array(0.0)}
    )
    hessian = point.compute_hessian([(node, 1.0)])
    assert (hessian.nnz, point.compute_jacobian(node).nnz) == (15_001, 40_000)
    assert (hessian[0, 0], hessian[7, 5000], hessian[5000, 5000]) == (4, 4, 20_000)


def test_additive_terms_sum_to_the_total_and_squares_are_detected():
    residuals, sines = subtract(matmul(X, V), 1.0), apply("sin", M)
    half_sum = apply("divide", reduce_axis("sum", apply("power", residuals, 2)), 2)
    seeds = [(apply("add", half_sum, matmul(V, V), apply("negate", take(sines, np.array([0, 0, 4])))), 2.0)]
    value = Evaluator(VALUES).evaluate_node
    total = sum((weights * value(node)).sum() for node, weights in expand_additive_terms(seeds))
    assert total == pytest.approx(2 * value(seeds[0][0]).sum())
    squares, other_terms = split_squares(seeds)
    assert {node: weights.tolist() for node, weights in squares} == {residuals: [3] * 5, V: [6] * 3}
    assert [node for node, _ in other_terms] == [sines]

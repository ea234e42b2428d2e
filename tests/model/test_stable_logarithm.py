"""Logarithms of sums of exponentials, against mpmath."""

import mpmath
import numpy as np
import pytest
from support.graphs import compute_finite_differences, make_free_real

from qdsl.autodiff import Differentiator
from qdsl.model import build
from qdsl.model.build import apply, reduce_axis, subtract, take
from qdsl.model.evaluator import Evaluator
from qdsl.model.stable_logarithm import build_logarithm

X, W = make_free_real("x", 2), make_free_real("w", 2)
A, B, U, V = (take(node, np.array(index)) for node in (X, W) for index in (0, 1))
EXPS = apply("exp", X)
exp = mpmath.exp


def multiply(a, b):
    return apply("multiply", a, b)


def build_reciprocal_of_successor(node):
    return apply("divide", 1, apply("add", 1, node))


def compute_weighted_sum(a, b, u, v):
    return u * exp(a) + v * exp(b)


PHI = apply("add", 0.5, multiply(0.5, apply("erf", A)))
EXPRESSIONS = {
    "exp": (apply("exp", A), lambda a, *_: exp(a)),
    "sigmoid": (apply("sigmoid", A), lambda a, *_: 1 / (1 + exp(-a))),
    "one minus sigmoid": (subtract(1, apply("sigmoid", A)), lambda a, *_: 1 / (1 + exp(a))),
    "one minus an element": (subtract(1, take(apply("sigmoid", X), np.array(1))), lambda a, b, *_: 1 / (1 + exp(b))),
    "softplus": (apply("add", apply("exp", A), 1), lambda a, *_: 1 + exp(a)),
    "sigmoid expanded": (subtract(1, build_reciprocal_of_successor(apply("exp", A))), lambda a, *_: 1 / (1 + exp(-a))),
    "odds expanded": (
        subtract(1, apply("divide", apply("exp", A), apply("add", 1, apply("exp", A)))),
        lambda a, *_: 1 / (1 + exp(a)),
    ),
    "probit": (PHI, lambda a, *_: mpmath.erfc(-a) / 2),
    "one minus probit": (subtract(1, PHI), lambda a, *_: mpmath.erfc(a) / 2),
    "written sum": (apply("add", multiply(U, apply("exp", A)), multiply(apply("exp", B), V)), compute_weighted_sum),
    "reduced sum": (reduce_axis("sum", multiply(W, EXPS)), compute_weighted_sum),
    "joined sum": (
        reduce_axis("sum", build.join([multiply(U, apply("exp", A)), multiply(V, apply("exp", B))])),
        compute_weighted_sum,
    ),
    "dot": (build.matmul(EXPS, W), compute_weighted_sum),
    "dot commuted": (build.matmul(W, EXPS), compute_weighted_sum),
    "softmax": (
        take(apply("divide", EXPS, reduce_axis("sum", EXPS)), np.array(0)),
        lambda a, b, *_: exp(a) / (exp(a) + exp(b)),
    ),
    "product and power": (apply("power", reduce_axis("prod", EXPS), 1.5), lambda a, b, *_: exp(1.5 * (a + b))),
    "non-exponential term": (apply("add", U, apply("exp", A), 2), lambda a, b, u, v: u + exp(a) + 2),
}
POINTS = [(0.3, -0.4, 0.2, 0.8), (900, 901, 0.2, 0.8), (-900, -901, 3.0, -1.0), (800, -100, 0.0, 1.0)]


def to_values(point):
    return {"x": np.array(point[:2], float), "w": np.array(point[2:], float)}


@pytest.mark.parametrize("point", POINTS)
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_value_is_accurate_where_direct_evaluation_overflows(name, point):
    node, exact = EXPRESSIONS[name]
    with mpmath.workdps(50):
        expected = float(mpmath.log(exact(*map(mpmath.mpf, point))))
    assert Evaluator(to_values(point)).evaluate_node(build_logarithm(node)) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("point", [POINTS[0], (0.3, -0.4, 0.0, 1.0), (0.3, -0.4, 3.0, -1.0)])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_derivatives_match_the_direct_logarithm(name, point):
    node, derivatives = (
        EXPRESSIONS[name][0],
        Differentiator([X.variable, W.variable]).differentiate_at(to_values(point)),
    )
    expected_gradient = compute_finite_differences(
        lambda x: np.log(Evaluator(to_values(x)).evaluate_node(node)), np.array(point), 1e-4
    )
    assert derivatives.compute_gradient([(build_logarithm(node), 1)]) == pytest.approx(expected_gradient, abs=1e-9)
    assert derivatives.compute_hessian([(build_logarithm(node), 1)]) == pytest.approx(
        derivatives.compute_hessian([(apply("log", node), 1)]), abs=1e-12
    )


def test_undefined_values_stay_undefined():
    value = Evaluator(to_values((1, 2, 1, -1))).evaluate_node
    assert np.isnan(value(build_logarithm(EXPRESSIONS["written sum"][0])))
    assert value(build_logarithm(multiply(subtract(U, 1), apply("exp", A)))) == -np.inf


def test_one_minus_exp_is_accurate():
    assert Evaluator(to_values((-1e-20, 0, 0, 0))).evaluate_node(
        build_logarithm(subtract(1, apply("exp", A)))
    ) == np.log(1e-20)

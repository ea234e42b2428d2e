"""Indexed `let` statements against Python loops, enumeration and finite differences."""

import itertools
import math

import numpy as np
import pytest
from scipy import optimize, signal

import qdsl
from qdsl.autodiff import Differentiator, compute_taylor_polynomials, to_dense
from qdsl.model.evaluator import Evaluator


def compute_output(text, **params):
    return qdsl.parse(f"binary unused  minimize unused  {text}", params=params).solve().to_dict()["outputs"]["y"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("let f[n in 0..90] = n if n < 2 else f[n - 1] + f[n - 2]  output y = f[90]", 2880067194370816120),
        (
            "let x[n in 0..3] = 5 if n == 0 else x[n - 1] * 3000000019 % 4000000007  output y = x[3]",
            5 * 3000000019**3 % 4000000007,
        ),
        (
            "let C[n in 0..4, k in 0..n] = 1 if k == 0 or k == n else C[n - 1, k - 1] + C[n - 1, k]  output y = C",
            [[math.comb(n, k) for k in range(n + 1)] for n in range(5)],
        ),
        ("let c[n in 0..5] = 1 if n == 0 else c[:n] @ c[n - 1::-1]  output y = c", [1, 1, 2, 5, 14, 42]),
        ("let s[n in 0..4] = 1 + sum(s[j] for j in range(n))  output y = s", [1, 2, 4, 8, 16]),
        ("let s[t in range(3, -1, -1)] = t + (0 if t == 3 else s[t + 1])  output y = s", [6, 6, 5, 3]),
        ("let s[t in 1..3] = 1 if t == 1 else t * s[t - 1]  output y = s[1:]", [1, 2, 6]),
        (
            "let v[t in 0..2] = [1, 0] if t == 0 else [[1, 2], [3, 4]] @ v[t - 1]  output y = v",
            [[1, 0], [1, 3], [7, 15]],
        ),
        ("let q[t in 0..3] = 0 if t == 0 else [[2, 0, 1]][0, q[t - 1]]  output y = q", [0, 2, 1, 0]),
        ("let g[i in 0..1, j in 0..2] = i * j  output y = g", [[0, 0, 0], [0, 1, 2]]),
        ("let h[t in range(0)] = h[t - 1]  output y = len(h)", 0),
    ],
)
def test_recurrences_over_data(text, expected):
    assert compute_output(text) == expected


SCALAR_STEPS = {
    "exp(-x) + log(2 + x) + log1p(x) + sqrt(x)": lambda x: math.exp(-x) + math.log(2 + x) + math.log1p(x) + x**0.5,
    "sin(x) / 3 + cos(x) / 3 + tanh(x) / 9 + sigmoid(x)": lambda x: (
        (math.sin(x) + math.cos(x)) / 3 + math.tanh(x) / 9 + 1 / (1 + math.exp(-x))
    ),
    "atan(x) + erf(x) / 2 + logsumexp(x, 1) / 9": lambda x: math.atan(x) + math.erf(x) / 2 + np.logaddexp(x, 1) / 9,
    "(floor(x) + ceil(x) + x // 2 + 3) % 7 + 0.25": lambda x: (math.floor(x) + math.ceil(x) + x // 2 + 3) % 7 + 0.25,
    "min(x + 1, 4) if x < 2 or not x <= 5 and x != 6 else abs(1 - x^1.5) / 8": lambda x: (
        min(x + 1, 4) if x < 2 else abs(1 - x**1.5) / 8
    ),
}


@pytest.mark.parametrize("length", [20, 1200])
@pytest.mark.parametrize("step", SCALAR_STEPS)
def test_operations_in_short_and_long_recurrences(step, length):
    text = f"let f(x) = {step}  let h[t in range({length})] = 0.5 if t == 0 else f(h[t - 1])  output y = h"
    expected = itertools.accumulate(range(length - 1), lambda x, _: SCALAR_STEPS[step](x), initial=0.5)
    assert compute_output(text) == pytest.approx(list(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("let h[t in 0..3] = h[t]", r"`h\[t\]` is not defined yet \(at t = 0\)"),
        ("let h[t in 0..3] = 0 if t != 2 else h[t + 1]", r"not defined yet \(at t = 2\)"),
        ("let h[t in 0..3] = 0 if t == 0 else sum(h[j] for j in 0..1)", r"not defined yet \(at t = 1, j = 1\)"),
        ("let h[t in 0..3] = h[t - 1]", "index -1 is negative"),
        ("let h[t in 0..3] = 0 if t == 0 else sum(h)", "still being defined"),
        ("let h[t in 1..3] = t  minimize h[0]", r"`h\[0\]` is not defined"),
        ("let h[t in 1..3] = t  minimize h", "indices at which it is not defined"),
        ("let h[i in 0..2, j in 0..i] = j  minimize h[1, 2]", "past the end"),
        ("let h[t in [0, 0]] = t", "defined twice"),
        ("let h[t in [0.5]] = t", "must be an integer"),
        ("let h[t in 0..1, t in 0..1] = t", "listed twice"),
        ("binary x  let h[t in 0..3] = 0 if t < 2 else h[x]", "must be constant"),
        ("real a  let h[t in 0..3] = a if t == 0 else floor(h[t - 1])  minimize h", "no usable gradient"),
    ],
)
def test_errors(text, message):
    with pytest.raises(qdsl.ModelError, match=message):
        qdsl.parse(text).solve()


BODIES = [
    "p[0] + p[1] * r[t - 1]^2 + p[2] * h[t - 1]",
    "p[0] * h[t - 1] + p[1] * abs(r[t - 1]) / exp(h[t - 1] / 2) + p[2]",
    "r[t] - p[0] * h[t - 1] - p[1] * h[max(t - 40, 0)] * tanh(p[2] * h[t - 1])",
]


def differentiate_recurrence(body, length):
    text = f"param r  real p[3]  let h[t in range(len(r))] = p[0]^2 if t == 0 else {body}  minimize sin(h) * p[1]"
    program = qdsl.parse(text, params={"r": np.random.default_rng(0).normal(size=length)}).program
    node = program.statements[0].blocks[0].node
    return node, lambda p: Differentiator(program.variables).differentiate_at({"p": p}), program.limits


@pytest.mark.parametrize("length", [6, 500])
@pytest.mark.parametrize("body", BODIES)
def test_derivatives_match_finite_differences(body, length):
    node, differentiate, _ = differentiate_recurrence(body, length)
    point, seeds = np.array([0.3, 0.2, 0.5]), [(node, 1.0)]

    def estimate(function):
        return np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(3)]).T

    jacobian, derivatives = estimate(lambda p: Evaluator({"p": p}).evaluate_node(node)), differentiate(point)
    np.testing.assert_allclose(to_dense(derivatives.compute_jacobian(node)), jacobian, atol=1e-6)
    np.testing.assert_allclose(derivatives.compute_gradient(seeds), jacobian.sum(axis=0), atol=1e-5)
    hessian = estimate(lambda p: differentiate(p).compute_gradient(seeds))
    np.testing.assert_allclose(to_dense(derivatives.compute_hessian(seeds)), hessian, atol=1e-5)


@pytest.mark.parametrize("body", BODIES)
def test_taylor_series_has_the_requested_order(body):
    node, differentiate, limits = differentiate_recurrence(body, 6)
    point, step = np.array([0.3, 0.2, 0.5]), np.array([1, -2, 1.5]) * 1e-3
    series = compute_taylor_polynomials(differentiate(point), node, 3, limits)
    actual = series.constant.copy()
    for block in series.blocks:
        np.add.at(actual, block.row, block.coefficient * step[block.variables].prod(axis=1))
    np.testing.assert_allclose(actual, Evaluator({"p": point + step}).evaluate_node(node), rtol=0, atol=5e-10)


def test_arma_fit_matches_scipy():
    y = signal.lfilter([1, 0.4], [1, -0.6], np.random.default_rng(1).normal(size=400))
    text = """param y  real phi in [-1, 1]  real theta in [-1, 1]
        let e[t in range(len(y))] = y[t] - (0 if t == 0 else phi * y[t - 1] + theta * e[t - 1])  minimize e^2"""
    result = qdsl.parse(text, params={"y": y}).solve(seed=0)
    expected = optimize.least_squares(lambda p: signal.lfilter([1, -p[0]], [1, p[1]], y), [0, 0], ftol=1e-14)
    assert result.status == "converged"
    assert [result.values["phi"], result.values["theta"]] == pytest.approx(expected.x, abs=1e-5)


def test_flow_shop_matches_enumeration():
    times = np.random.default_rng(2).integers(1, 9, (5, 3))
    text = """param time  permutation p[5]
        let end[i in range(5), m in range(3)] = time[p[i], m]
            + max(end[i - 1, m] if i else 0, end[i, m - 1] if m else 0)
        minimize end[4, 2]"""

    def compute_makespan(order):
        ends = [0] * 4
        for job, machine in itertools.product(order, range(3)):
            ends[machine + 1] = max(ends[machine], ends[machine + 1]) + times[job, machine]
        return ends[-1]

    model, orders = qdsl.parse(text, params={"time": times}), list(itertools.permutations(range(5)))
    result, compiled = model.solve(seed=0), model.compile()
    assert (result.status, result.objective) == ("optimal", min(map(compute_makespan, orders)))
    for order in orders[::11]:
        assert compiled.bqm.energy(compiled.encode({"p": order})) == pytest.approx(compute_makespan(order))


def test_length_does_not_count_as_nesting():
    text = """binary x[600]  let stock[t in range(600)] = x[t] - 0.5 + (stock[t - 1] if t else 0)
        constraint stock >= 0  minimize stock[-1]"""
    model = qdsl.parse(text)
    assert model.evaluate({"x": [1, 0] * 300}).feasible and not model.evaluate({"x": [0, 1] * 300}).feasible
    assert len(model.to_cqm().cqm.variables) == 600


def test_optimum_is_exact_beyond_float64():
    text = "binary x[3]  let h[t in range(3)] = x[t] + (2^53 if t == 0 else h[t - 1])  maximize h[2] - 2^53"
    result = qdsl.parse(text).solve(seed=0)
    assert (result.status, result.objective) == ("optimal", 3)

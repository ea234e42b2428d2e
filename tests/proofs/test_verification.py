"""Models whose float64 proof is wrong or doubtful, and ordinary ones that must keep their proof."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

import qdsl

BACKENDS = ["auto", "exact", "anneal"]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("count", [13, 14])
def test_partition_of_large_numbers(backend, count):
    numbers = 10**9 + np.random.default_rng(count).integers(100, size=count)
    result = qdsl.parse(f"param w  spin s[{count}]  minimize (w @ s)^2", params={"w": numbers}).solve(backend, seed=0)
    optimum = int(np.abs(np.array(list(itertools.product([-1, 1], repeat=count))) @ numbers).min()) ** 2
    assert result.status == "optimal" or backend == "anneal"
    assert result.status != "optimal" or int(numbers @ result.values["s"]) ** 2 == optimum


def test_large_preference_weight_does_not_hide_costs():
    rng = np.random.default_rng(0)
    sizes, costs = rng.integers(1000, 5000, 18), rng.integers(1, 100, 18)
    target, subsets = int(sizes[::2].sum()), (np.arange(1 << 18)[:, None] >> np.arange(18)) & 1
    text = f"param w  param c  binary x[18]  minimize c @ x  prefer w @ x == {target} weight 1e15"
    result = qdsl.parse(text, params={"w": sizes, "c": costs}).solve()
    assert (result.status, result.objective) == ("optimal", (subsets @ costs)[subsets @ sizes == target].min())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("integer k in 0..99  constraint 3^k % 101 == 7", next(k for k in range(100) if pow(3, k, 101) == 7)),
        (
            "integer k in 0..3000  constraint k^7 % 3233 == 2790",
            next(k for k in range(3001) if pow(k, 7, 3233) == 2790),
        ),
        ("integer k in 999999900..1000000000  constraint k * k == 999999937^2", 999999937),
        ("integer k in 0..9  constraint 2^70 + k == 1180591620717411303431", 7),
        ("integer k in 0..9  constraint k == 3^40 % 7", pow(3, 40, 7)),
        ("integer k in 0..9  minimize 1e18 * k + (k - 4)^2 - 1e18 * k", 4),
        ("integer k in 0..9  binary b  constraint b == 1  maximize 1e18 * b + 1e-9 * k", 9),
    ],
)
def test_digits_beyond_float64_decide_the_optimum(text, expected):
    result = qdsl.parse(text).solve(seed=0)
    assert (result.status, result.values["k"]) == ("optimal", expected)


def test_near_miss_of_a_large_product_is_infeasible():
    text = "integer p, q in 999999990..1000000000  constraint p * q == 999999995 * 999999996 + 1"
    assert all(p * q != 999999995 * 999999996 + 1 for p, q in itertools.product(range(999999990, 10**9 + 1), repeat=2))
    assert qdsl.parse(text).solve(seed=0).status == "infeasible"


def test_proof_that_is_too_large_to_recheck_is_dropped():
    text = "binary x[200], b  minimize 1e18 * sum(x) * b - 1e18 * sum(x) * b + 1e18 * sum(x) - sum(x) - 1e18 * sum(x)"
    result = qdsl.parse(text).solve(seed=0)
    assert result.status == "feasible"
    assert result.objective == -result.values["x"].sum()


def test_reported_objective_survives_cancellation_inside_a_square():
    model = qdsl.parse("binary a, b  prefer 1e31 * a + 1e15 * b + 0.5 * b == 1e31")
    assert model.evaluate({"a": 1, "b": 1}).objective == float((10**15 + Fraction(1, 2)) ** 2)


def test_reported_objective_survives_cancellation():
    model = qdsl.parse("binary a, b, c  minimize 1e17 * a + 0.1 * b - 1e17 * c")
    assert model.evaluate({"a": 1, "b": 1, "c": 1}).objective == 0.1


@pytest.mark.parametrize("decimals", [2, 6, 17])
def test_ordinary_real_data_keep_their_proof(decimals):
    rng = np.random.default_rng(decimals)
    values, sizes = (100 * rng.random((2, 20))).round(decimals)
    text = "param v  param w  binary x[20]  maximize v @ x  constraint w @ x <= 400"
    result = qdsl.parse(text, params={"v": values, "w": sizes}).solve("exact")
    subsets = (np.arange(1 << 20)[:, None] >> np.arange(20)).astype(np.uint8) & 1
    assert result.status == "optimal"
    assert result.objective == pytest.approx((subsets @ values)[subsets @ sizes <= 400].max(), rel=1e-12)


def test_large_separable_model_keeps_its_proof():
    costs = np.random.default_rng(0).normal(size=50_000)
    result = qdsl.parse("param c  binary x[50000]  minimize c @ x", params={"c": costs}).solve()
    assert result.status == "optimal"
    assert result.objective == pytest.approx(math.fsum(costs[costs < 0]))


def test_tolerance_alone_does_not_prove_optimality():
    result = qdsl.parse("binary x[6]  maximize sum(x)  constraint 1e6 * x[0] + 1e-9 * sum(x[1:]) <= 1e6").solve()
    bits = result.values["x"].tolist()
    assert (result.status, result.objective) == ("optimal", 5)
    assert 10**6 * bits[0] + Fraction(sum(bits[1:]), 10**9) <= 10**6


@pytest.mark.parametrize("declaration", ["real x[6] in [-5, 5] bits 30", "real x[6] signed powers -12..3"])
def test_least_squares_on_a_fine_grid_keeps_its_proof(declaration):
    matrix, target = np.split(np.random.default_rng(0).normal(size=(30, 7)), [6], axis=1)
    text = f"param A  param b  {declaration}  minimize sum((A @ x - b)^2)"
    result = qdsl.parse(text, params={"A": matrix, "b": target[:, 0]}).solve(seed=0)
    assert result.status == "optimal"
    assert result.objective == pytest.approx(np.linalg.lstsq(matrix, target)[1][0], rel=1e-6)


def test_square_over_a_wide_range_keeps_its_proof():
    result = qdsl.parse("integer x in 0..1000000000  minimize (x - 123456789.3)^2").solve(seed=0)
    assert (result.status, result.values["x"]) == ("optimal", 123456789)


def test_bqm_of_a_comparison_beyond_float64_is_refused():
    model = qdsl.parse("binary a, b\nminimize a + b\nconstraint 100000000000000001 * a >= 100000000000000001 * b")
    with pytest.raises(qdsl.ModelError, match="float64") as caught:
        model.compile()
    assert caught.value.diagnostics[0].span.line == 3
    assert not model.compile(allow_inexact=True).exact

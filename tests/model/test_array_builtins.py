"""`cumsum`, `sort`, `argsort`, `trace`, `inv` and `softmax` against NumPy and SciPy."""

import itertools
from functools import partial

import numpy as np
import pytest
from scipy.special import softmax

import qdsl

stable_argsort = partial(np.argsort, kind="stable")
REFERENCES = {"cumsum": np.cumsum, "sort": np.sort, "argsort": stable_argsort, "softmax": softmax}


def check_expression(expression, x, expected):
    """Check `expression` of `x` as data, and as a variable through a random linear functional."""
    data_model = qdsl.parse(f"param x  binary b  minimize b  output y = {expression}", {"x": x})
    np.testing.assert_allclose(data_model.solve().outputs["y"], expected, atol=1e-12)
    weights = np.random.default_rng(0).normal(size=np.shape(expected))
    text = f"param w  integer x{list(x.shape)} in -9..9  minimize sum(w * {expression})"
    assert qdsl.parse(text, {"w": weights}).evaluate({"x": x}).objective == pytest.approx((weights * expected).sum())


@pytest.mark.parametrize("name", REFERENCES)
def test_vectors_of_every_length(name):
    for length in [*range(1, 12), 16, 17, 37, 300]:
        x = np.random.default_rng(length).integers(-4, 5, length)
        check_expression(f"{name}(x)", x, REFERENCES[name](x))


@pytest.mark.parametrize("name", REFERENCES)
def test_axes_and_loops(name):
    x, reference = np.random.default_rng(1).integers(-4, 5, (3, 5, 2)), REFERENCES[name]
    check_expression(f"{name}(x)", x, reference(x))
    for axis in (0, 1, -1):
        check_expression(f"{name}(x, axis={axis})", x, reference(x, axis=axis))
    check_expression(f"[{name}(x[i]) for i in range(3)]", x, np.array([reference(part) for part in x]))
    check_expression(f"[{name}(x[i], axis=0) for i in range(3)]", x, reference(x, axis=1))


def test_trace_and_inverse():
    x = np.random.default_rng(2).integers(-4, 5, (2, 3, 3))
    check_expression("inv(x[0])", x, np.linalg.inv(x[0]))
    check_expression("[trace(inv(x[i])) for i in range(2)]", x, np.trace(np.linalg.inv(x), axis1=1, axis2=2))
    check_expression("trace(x[0][:2])", x, np.trace(x[0, :2]))


def test_strings_sort_alphabetically():
    outputs = qdsl.parse('binary b  minimize b  let s = ["b", "c", "a"]  output t = sort(s)  output i = argsort(s)')
    outputs = outputs.solve().outputs
    assert (list(outputs["t"]), list(outputs["i"])) == (["a", "b", "c"], [2, 0, 1])


@pytest.mark.parametrize("name", ["cumsum", "sort", "argsort"])
def test_optimum_matches_enumeration(name):
    text = f"integer x[3] in 0..3  minimize ({name}(x) - [2, 1, 4])^2  minimize [0.5, -1, 0.25] @ x"
    points = np.array(list(itertools.product(range(4), repeat=3)))
    costs = ((REFERENCES[name](points, axis=1) - [2, 1, 4]) ** 2).sum(axis=1) + points @ [0.5, -1, 0.25]
    assert qdsl.parse(text).solve(seed=1).objective == pytest.approx(costs.min())


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("real x[4]  minimize (cumsum(x) - [1, 3, 2, 7])^2", [1, 2, -1, 5]),
        ("real x[3]  maximize [1, 2, 5] @ log(softmax(x))  constraint x[0] == 0", np.log([1, 2, 5])),
        ("real x[3]  minimize (x - [5, 1, 3])^2  minimize [0, 1, 2] @ sort(x)", [4, 1, 2.5]),
        ("real x[2] in [0.1, 9]  minimize trace(inv(diag(x))) + [1, 4] @ x", [1, 0.5]),
    ],
)
def test_reals_reach_the_closed_form(text, expected):
    result = qdsl.parse(text).solve(seed=1)
    assert result.status == "converged"
    np.testing.assert_allclose(result.values["x"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("sort(3)", "no axis -1 in a scalar"),
        ("cumsum([1, 2], axis=1)", "no axis 1"),
        ("softmax([1, 2], dim=0)", "no argument `dim`"),
        ("trace([1, 2])", "needs a matrix"),
        ("inv([[1, 2], [2, 4]])", "singular"),
    ],
)
def test_invalid_arguments(expression, message):
    with pytest.raises(qdsl.ModelError, match=message):
        qdsl.parse(f"binary b  minimize b * {expression}")

"""Random graphs with mixed shapes and shared subexpressions."""

import numpy as np
import pytest
from support.graphs import compute_finite_differences, make_free_real

from qdsl.autodiff import Differentiator, jacobians, to_dense
from qdsl.model import build
from qdsl.model.build import apply
from qdsl.model.evaluator import Evaluator
from qdsl.model.stable_logarithm import build_logarithm

LEAVES = [make_free_real("a"), make_free_real("b", 2), make_free_real("c", 2, 1), make_free_real("d", 2, 2)]
SHAPES = [(), (1,), (2,), (2, 1), (1, 2), (2, 2), (2, 2, 2)]


def make_random_graph(rng):
    def make_constant():
        return build.make_constant(rng.choice([1.0, 1.0, -1.0, 0.5, 2.0], SHAPES[rng.integers(len(SHAPES))]))

    def make_operation(x, y):
        match rng.integers(9):
            case 0 | 1:
                return apply(rng.choice(["exp", "sigmoid", "erf", "negate"]), apply("sin", x))
            case 2 | 3:
                return apply(rng.choice(["add", "multiply"]), x, y)
            case 4:
                return apply("divide", x, apply("add", 1, apply("exp", apply("cos", y))))
            case 5:
                return build.take(build.join([x, y]), rng.integers(x.size + y.size, size=make_constant().shape))
            case 6 if x.shape:
                return build.reduce_axis(rng.choice(["sum", "prod", "logsumexp"]), x, rng.integers(3))
            case 7 if x.shape and y.shape and x.shape[-1] == y.shape[-min(2, len(y.shape))]:
                return build.matmul(x, y)
        return build.subtract(1, x)

    nodes = list(LEAVES)
    for _ in range(10):
        pair = [
            nodes[-1 - rng.integers(2)],
            make_constant() if rng.random() < 0.3 else nodes[rng.integers(len(nodes))],
        ]
        nodes.append(make_operation(*pair[:: -1 if rng.random() < 0.3 else 1]))
    return nodes[-1]


@pytest.mark.parametrize("seed", range(60))
def test_stable_logarithm_and_its_derivatives(seed, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(jacobians, "_MAX_ALWAYS_DENSE_SIZE", 0)
        monkeypatch.setattr(jacobians, "_MIN_DENSE_FRACTION", 0.6)
    rng = np.random.default_rng(seed)
    node, differentiator = make_random_graph(rng), Differentiator([leaf.variable for leaf in LEAVES])
    x, stable = rng.uniform(0.1, 0.9, differentiator.size), build_logarithm(node)

    def differentiate_at(x):
        return differentiator.differentiate_at(differentiator.unflatten(x, {}))

    direct_value = Evaluator(differentiator.unflatten(x, {})).evaluate_node(node)
    mask = direct_value > 0.01
    assert differentiate_at(x).value(stable)[mask] == pytest.approx(np.log(direct_value[mask]), abs=1e-10)
    assert np.isnan(differentiate_at(x).value(stable)[direct_value < -1e-9]).all()
    seeds = [(stable, mask * 1.0)]
    gradient = compute_finite_differences(lambda x: np.log(differentiate_at(x).value(node)[mask]).sum(), x, 1e-5)
    assert differentiate_at(x).compute_gradient(seeds) == pytest.approx(gradient, rel=1e-6, abs=1e-6)
    assert to_dense(differentiate_at(x).compute_jacobian(stable))[mask.ravel()].sum(axis=0) == pytest.approx(
        gradient, rel=1e-6, abs=1e-6
    )
    hessian = compute_finite_differences(lambda x: differentiate_at(x).compute_gradient(seeds), x, 1e-5)
    assert to_dense(differentiate_at(x).compute_hessian(seeds)) == pytest.approx(hessian, rel=1e-5, abs=1e-5)

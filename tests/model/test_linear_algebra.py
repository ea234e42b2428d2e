"""A matrix that is singular up to rounding error has no inverse; a badly scaled regular one has."""

import numpy as np
import pytest

import qdsl


def test_inverse_of_a_rank_deficient_matrix_of_reals_is_undefined():
    rng = np.random.default_rng(0)
    text = "param F  real w[len(F)] in [0, 1]  minimize trace(inv(F.T @ diag(w) @ F))"
    model = qdsl.parse(text, {"F": rng.random((3, 4))})
    assert all(np.isnan(model.evaluate({"w": weights}).objective) for weights in rng.random((10, 3)))


def test_inverse_of_a_rank_deficient_constant_is_an_error():
    with pytest.raises(qdsl.ModelError, match="singular"):
        qdsl.parse("binary q  minimize q + trace(inv([[0.1, 0.2, 0.3], [0.4, 0.5, 0.6], [0.7, 0.8, 0.9]]))")


def test_inverse_of_a_badly_scaled_matrix_is_defined():
    model = qdsl.parse("real s  minimize trace(inv([[2 * s^2, 1], [1, 1 / s^2]]))")
    assert model.evaluate({"s": 1e9}).objective == pytest.approx(2e18)

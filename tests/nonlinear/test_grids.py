"""Both methods on declared grids, and the expansion that they anneal."""

from itertools import product

import numpy as np
import pytest

import qdsl

SAMPLE = np.array([-2.296, -0.216, -0.082, 0.231, 1.127, 1.164, 1.189, 1.236, 1.272, 1.373])
A = [[1.344, 0.419, -0.936], [-1.018, 1.097, -0.253], [0.276, -0.384, 0.754]]


def make_normal_model(mu, sigma):
    text = f"param x real mu powers -7..0 start {mu} real sigma powers -7..0 start {sigma} loglik x ~ normal(mu, sigma)"
    return qdsl.parse(text, params={"x": SAMPLE})


def test_newton_makes_the_published_iterates():
    result = make_normal_model(0, 1).solve(method="newton", backend="exact", seed=1)
    steps = [(float(point.values["mu"]), float(point.values["sigma"])) for point in result.iterations]
    assert steps == [(0.5234375, 0.9765625), (0.5078125, 1.0625), (0.5, 1.09375), (0.5, 1.09375)]
    assert result.status == "converged"


def test_newton_stops_where_a_step_is_undefined():
    result = make_normal_model(0, 1.875).solve(method="newton", seed=1)
    assert (result.status, result.values["sigma"]) == ("not_converged", 1.875)
    assert "undefined" in result.notes[0]


def test_newton_reports_a_cycle():
    result = qdsl.parse("real x signed powers -3..2 start 2 minimize sqrt(1 + x^2)").solve(method="newton", seed=1)
    assert result.status == "not_converged"
    assert "cycle" in result.notes[0]


@pytest.mark.parametrize("start", [(0, 1.875), (1.9, 0.01), (0.5, 1.9)])
@pytest.mark.parametrize("order", [1, 2, 3])
def test_trust_improves_monotonically_to_the_maximum(start, order):
    result = make_normal_model(*start).solve(taylor=order, seed=1)
    assert (result.status, result.values["mu"], result.values["sigma"]) == ("converged", 0.5, 1.09375)
    assert (np.diff([point.objective for point in result.iterations]) > 0).all()


@pytest.mark.parametrize("seed", range(8))
def test_trust_ends_where_no_neighbour_is_better(seed):
    rng = np.random.default_rng(seed)
    text = """param c real x powers [1, 0, -2, -3] real y in [-1, 2] bits 4 integer k in 0..2
        minimize sin(c[0] * x + k) + 3 * log(1 + (x - y - c[1])^2) + exp(c[2] * y / 3) + (k - 1)^2 / 9
        constraint x + y >= 0.5"""
    model = qdsl.parse(text, params={"c": rng.uniform(-2, 2, 3)})
    result = model.solve(seed=seed)
    grids = {"x": np.add.outer(np.arange(4), np.arange(4) / 8).ravel(), "y": np.linspace(-1, 2, 16), "k": np.arange(3)}
    indices = {name: np.abs(grid - result.values[name]).argmin() for name, grid in grids.items()}
    assert result.status == "converged"
    for point in product(*(grid[max(indices[name] - 1, 0) : indices[name] + 2] for name, grid in grids.items())):
        other = model.evaluate(dict(zip(grids, point, strict=True)))
        assert not other.feasible or other.objective >= result.objective - 1e-12


def test_a_grid_of_thirty_bits():
    result = qdsl.parse("real x powers -28..1 real y powers -28..1 minimize exp(x) - 3 * x + y - x * log(y)").solve(
        seed=1
    )
    x, y = result.values["x"], result.values["y"]
    assert result.status == "converged"
    np.testing.assert_allclose([np.exp(x) - 3 - np.log(y), x - y], 0, atol=1e-6)


def test_proportions_on_a_grid_from_a_start_that_violates_their_sum():
    result = qdsl.parse("real p[4] powers -7..-1 loglik [12, 4, 40, 8] * log(p) constraint sum(p) == 1").solve(seed=1)
    np.testing.assert_array_equal(result.values["p"] * 64, [12, 4, 40, 8])
    assert len(result.iterations) < 15


def test_an_unused_free_real_and_a_row_with_no_value_at_the_optimum():
    text = "real unused real x powers -2..1 minimize exp(x) constraint log(x) + sin(x) <= 1"
    result = qdsl.parse(text).solve(seed=1)
    assert (result.status, result.values["x"]) == ("converged", 0)


def test_a_curved_constraint_on_a_grid():
    text = "real x in [0, 3] bits 4 real y in [0, 3] bits 4 maximize x + 2 * y constraint exp(x) + exp(y) <= 9"
    x, y = np.meshgrid(*[np.linspace(0, 3, 16)] * 2)
    assert qdsl.parse(text).solve(seed=1).objective == pytest.approx((x + 2 * y)[np.exp(x) + np.exp(y) <= 9].max())


def test_the_expansion_is_the_taylor_polynomial_with_its_constant():
    mu, sigma, n = 0.25, 1.5, len(SAMPLE)
    r = SAMPLE - mu
    value = (-np.log(sigma) - r**2 / (2 * sigma**2) - np.log(2 * np.pi) / 2).sum()
    gradient = np.array([r.sum() / sigma**2, -n / sigma + r @ r / sigma**3])
    cross = -2 * r.sum() / sigma**3
    hessian = np.array([[-n / sigma**2, cross], [cross, n / sigma**2 - 3 * r @ r / sigma**4]])
    compiled = make_normal_model(0, 1).compile(at={"mu": mu, "sigma": sigma})
    for point in np.random.default_rng(0).integers(0, 256, (20, 2)) / 128:
        step, sample = point - (mu, sigma), compiled.encode({"mu": point[0], "sigma": point[1]})
        assert compiled.bqm.energy(sample) == pytest.approx(-(value + gradient @ step + step @ hessian @ step / 2))


def test_discrete_variables_stay_exact_in_the_expansion():
    text = "binary z[2] choice c in [1, 2, 5] real x powers -1..0 start 1 minimize exp((z[0] + c * z[1]) * x / 4)"
    compiled = qdsl.parse(text).compile()
    for z, c, x in product(product([0, 1], repeat=2), [1, 2, 5], [0, 0.5, 1, 1.5]):
        rate = (z[0] + c * z[1]) / 4
        expected = np.exp(rate) * (1 + rate * (x - 1) + (rate * (x - 1)) ** 2 / 2)
        assert compiled.bqm.energy(compiled.encode({"z": z, "c": c, "x": x})) == pytest.approx(expected)


def test_the_first_grid_of_free_reals_holds_the_objective_of_a_quadratic():
    import dimod

    model = qdsl.parse("real x[2] choice c in [1, 2, 5] minimize (x - [1, 2])^2 minimize x[0] * x[1] + (c - 2)^2")
    compiled = model.compile()
    samples = dimod.ExactSolver().sample(compiled.bqm)
    result = compiled.decode(samples)
    np.testing.assert_allclose([*result.values["x"], result.values["c"]], [0, 2, 2], atol=1e-12)
    assert samples.first.energy == pytest.approx(result.objective)
    assert compiled.bqm.energy(compiled.encode(result.values)) == pytest.approx(result.objective)


@pytest.mark.parametrize("noise", [0, 0.02])
def test_narrow_windows_reach_the_grid_optimum_on_a_qpu(noise):
    model = qdsl.parse("param A real V[3, 3] powers -4..1 energy (A @ V - eye(3))^2", params={"A": A})
    result = model.solve(backend="pegasus", noise=noise, seed=1)
    np.testing.assert_array_equal(result.values["V"] * 16, [[10, 1, 12], [10, 18, 17], [2, 9, 25]])
    assert not any("neighbour" in note for note in result.notes)


def test_classical_steps_on_a_qpu_are_reported():
    free = qdsl.parse("real x minimize exp(x) - 2 * x").solve(backend="pegasus", seed=1)
    assert any("classically; the QPU only selects" in note for note in free.notes)
    # One very noisy read almost never improves a start that is one step from the optimum in each number.
    near = qdsl.parse("real x[6] powers -4..1 start 1 minimize exp(x) - exp(17 / 16) * x option iterations = 2")
    result = near.solve(backend="pegasus", seed=1, reads=1, noise=50)
    np.testing.assert_array_equal(result.values["x"], 17 / 16)
    assert any("better neighbour" in note for note in result.notes)


def test_a_laplace_likelihood_reaches_the_best_grid_point():
    y, grid = np.random.default_rng(3).laplace(3, 1.3, 250), np.arange(512) / 32
    best = (-np.abs(y - grid[:, None]).sum(axis=1).min() / grid[1:] - len(y) * np.log(2 * grid[1:])).max()
    text = "param y real m powers -5..3 real s powers -5..3 loglik y ~ laplace(m, s)"
    assert qdsl.parse(text, params={"y": y}).solve(seed=1).objective == pytest.approx(best)

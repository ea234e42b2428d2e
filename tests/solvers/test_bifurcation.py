import numpy as np
import pytest

from qdsl.search.budget import Budget
from qdsl.solvers.qubo.bifurcation import Bifurcation, IsingModel
from qdsl.solvers.qubo.matrix import Qubo
from qdsl.solvers.qubo.solver import QuboSolver


def make_spin_glass(couplings):
    """Return the QUBO of `s @ triu(couplings, 1) @ s` with `s = 2 * x - 1`, up to a constant."""
    upper = np.triu(couplings, 1)
    pairs = np.argwhere(upper)
    return Qubo(-2 * (upper + upper.T).sum(axis=1), pairs, 4 * upper[tuple(pairs.T)])


@pytest.mark.parametrize("seed", range(3))
def test_bifurcation_alone_reaches_ground_state(seed):
    random = np.random.default_rng(seed)
    matrix, states = np.triu(random.normal(size=(14, 14))), np.arange(2**14)[:, None] >> np.arange(14) & 1
    pairs = np.argwhere(matrix)
    model, energies = IsingModel(Qubo(np.zeros(14), pairs, matrix[tuple(pairs.T)])), []
    for _ in range(8):
        particles = Bifurcation(model, random)
        particles.run_steps(np.linspace(0, 1, 200))
        energies.append(particles.get_state() @ matrix @ particles.get_state())
    assert min(energies) == pytest.approx(((states @ matrix) * states).sum(axis=1).min())


def test_solver_bifurcates_dense_glass_to_near_parisi_energy():
    size, random = 400, np.random.default_rng(1)
    upper = np.triu(random.normal(size=(size, size)), 1)
    solver = QuboSolver(make_spin_glass(upper), random, Budget())
    assert solver.methods[0] == solver._run_bifurcation
    result = solver.methods[0](Budget(work_limit=5e6), random)
    spins = 2.0 * result.states - 1
    energies = ((spins @ upper) * spins).sum(axis=1)
    np.testing.assert_allclose(result.energies + upper.sum(), energies)
    assert energies.min() / size**1.5 < -0.73  # the limit is -0.763, and a plain descent gives about -0.67


@pytest.mark.parametrize("structure", ["nonzero mean", "several scales"])
def test_solver_anneals_structured_dense_model(structure):
    random = np.random.default_rng(2)
    couplings, scales = random.normal(size=(400, 400)), random.lognormal(size=400)
    couplings = couplings + 1 if structure == "nonzero mean" else couplings * np.outer(scales, scales)
    solver = QuboSolver(make_spin_glass(couplings), random, Budget())
    assert solver.methods[0] == solver._run_annealing

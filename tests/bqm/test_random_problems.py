import numpy as np
import pytest
from support.ground_states import MAX_BITS, find_ground_states
from support.random_problems import draw_problem, list_assignments

from qdsl.bqm import to_bqm


def check_ground_states(problem):
    """Compare the BQM with `problem`, and return whether it was feasible and small enough to enumerate."""
    encoded, assignments = to_bqm(problem), list_assignments(problem)
    objective, violation_counts = problem.evaluate(assignments)
    assignments, objective = assignments[violation_counts == 0], objective[violation_counts == 0]
    if not len(assignments):
        return False
    bits = encoded.encode(assignments)
    assert (encoded.decode(bits) == assignments).all()
    magnitude = 1 + sum(map(abs, encoded.bqm.quadratic.values()))
    np.testing.assert_allclose(encoded.bqm.energies((bits, encoded.labels)), objective, atol=1e-12 * magnitude)
    if len(encoded.labels) > MAX_BITS:
        return False
    min_energy, states = find_ground_states(encoded.bqm)
    assert min_energy == pytest.approx(objective.min(), abs=1e-12 * magnitude)
    assert set(map(tuple, encoded.decode(states))) == set(map(tuple, assignments[objective <= objective.min() + 1e-9]))
    return True


@pytest.mark.parametrize("batch", range(4))
def test_ground_states_are_the_optima(batch):
    assert sum(check_ground_states(draw_problem(seed)) for seed in range(100 * batch, 100 * batch + 100)) > 50

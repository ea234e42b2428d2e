"""The ground states of a BQM, by enumeration that is independent of the compiler."""

import dimod
import numpy as np
import pytest
from dwave.samplers import TreeDecompositionSolver
from dwave.samplers.tree.utilities import min_fill_heuristic

import qdsl

MAX_BITS = 20
MAX_TREEWIDTH = 17


def list_states(count):
    return ((np.arange(1 << count)[:, None] >> np.arange(count)) & 1).astype(np.int8)


def compute_energies(bqm):
    """Return the energy of each state, where bit k of the state's index is variable k of `bqm`."""
    labels = list(bqm.variables)
    table = np.array([bqm.offset], float)
    for count, label in enumerate(labels):
        field = np.array([bqm.get_linear(label)])
        for earlier in labels[:count]:
            field = np.concatenate([field, field + bqm.get_quadratic(label, earlier, default=0)])
        table = np.concatenate([table, table + field])
    return table


def find_ground_states(bqm):
    """Return the minimum energy of `bqm`, and the states (states, variables) that attain it."""
    table = compute_energies(bqm)
    numbers = np.flatnonzero(table <= table.min() + 1e-9 + 1e-13 * np.abs(table).max())
    return table.min(), ((numbers[:, None] >> np.arange(bqm.num_variables)) & 1).astype(np.int8)


def sample_ground_states(bqm):
    """Return the minimum energy and a few ground states by variable elimination; None if that would be slow."""
    width, order = min_fill_heuristic(bqm)
    if width > MAX_TREEWIDTH:
        return None
    lowest = TreeDecompositionSolver().sample(bqm, num_reads=4, elimination_order=order).lowest(rtol=0, atol=1e-9)
    return lowest.first.energy, lowest.record.sample[:, [lowest.variables.index(label) for label in bqm.variables]]


def to_values(point):
    return {name: value if isinstance(value, str) else np.array(value, float) for name, value in point.items()}


def make_key(values):
    arrays = {name: np.asarray(value) for name, value in sorted(values.items())}
    return repr([(array.round(9) + 0.0 if array.dtype.kind in "biuf" else array).tolist() for array in arrays.values()])


def decode_state(compiled, state):
    return compiled.decode(dimod.SampleSet.from_samples((state[None], compiled.bqm.variables), "BINARY", 0))


def check_ground_states(model):
    """Return whether the ground states of `model` were checked."""
    compiled = qdsl.parse(model.text).compile()
    bqm, feasible = compiled.bqm, list(filter(model.feasible, model.points))
    if not feasible:
        return False
    costs = list(map(model.cost, feasible))
    tolerance = 1e-9 + 1e-14 * (abs(bqm.offset) + sum(map(abs, bqm.quadratic.values())))
    for point, cost in model.random.sample(list(zip(feasible, costs, strict=True)), min(len(costs), 6)):
        assert bqm.energy(compiled.encode(to_values(point))) == pytest.approx(float(cost), abs=tolerance), model.text

    complete = bqm.num_variables <= MAX_BITS
    if (actual := find_ground_states(bqm) if complete else sample_ground_states(bqm)) is None:
        return False
    min_energy, states = actual
    assert min_energy == pytest.approx(float(min(costs)), abs=tolerance), model.text
    optima = {make_key(to_values(point)) for point, cost in zip(feasible, costs, strict=True) if cost == min(costs)}
    # Slack and auxiliary bits come last, and ground states that differ only there decode alike.
    decision_columns = [index for index, label in enumerate(bqm.variables) if ":" not in label]
    results = [
        decode_state(compiled, states[k]) for k in np.unique(states[:, decision_columns], axis=0, return_index=True)[1]
    ]
    reached = {make_key(result.values) for result in results}
    assert reached == optima if complete else reached <= optima, model.text
    assert results[0].objective == pytest.approx(model.sign * float(min(costs)), abs=1e-9), model.text
    return True

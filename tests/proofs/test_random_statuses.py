"""Statuses and exact BQMs of ill-scaled random models, against enumeration in fractions.

Set QDSL_RANDOM_MODELS to check more models, and QDSL_FIRST_SEED to check other ones.
"""

import os
from collections import Counter
from fractions import Fraction

import dimod
import numpy as np
import pytest
from support.ground_states import list_states
from support.random_models import RandomModel

import qdsl

BATCH_COUNT = 4
MODEL_COUNT = int(os.environ.get("QDSL_RANDOM_MODELS", 80))
FIRST_SEED = int(os.environ.get("QDSL_FIRST_SEED", 0))
MAX_BQM_BITS = 12


def to_point(values):
    def convert(value):
        return value if isinstance(value, str) else Fraction(value)

    lists = {name: np.asarray(array).tolist() for name, array in values.items()}
    return {name: tuple(item) if isinstance(item, list) else convert(item) for name, item in lists.items()}


def check_status(model, result, optimum):
    if result.status == "infeasible":
        assert optimum is None, model.text
    if result.status == "optimal":
        point = to_point(result.values)
        assert model.feasible(point), model.text
        assert model.cost(point) == optimum, model.text
        assert result.objective == pytest.approx(model.sign * float(optimum), rel=1e-9, abs=0), model.text


def find_exact_ground_states(bqm):
    """Return the states of least energy, with the BQM's float64 biases summed as fractions."""
    labels, energies = list(bqm.variables), np.zeros(1, object)
    for count, label in enumerate(labels):
        fields = np.array([Fraction(bqm.get_linear(label))], object)
        for earlier in labels[:count]:
            fields = np.concatenate([fields, fields + Fraction(bqm.get_quadratic(label, earlier, default=0))])
        energies = np.concatenate([energies, energies + fields])
    return list_states(len(labels))[energies == energies.min()]


def check_bqm(model, parsed, optimum):
    """Return True if the model has an exact BQM that is small enough to check."""
    compiled = parsed.compile(allow_inexact=True)
    if optimum is None or not compiled.exact or compiled.bqm.num_variables > MAX_BQM_BITS:
        return False
    for state in find_exact_ground_states(compiled.bqm)[:8]:
        sampleset = dimod.SampleSet.from_samples((state[None], compiled.bqm.variables), "BINARY", 0)
        point = to_point(compiled.decode(sampleset).values)
        assert model.feasible(point), model.text
        assert model.cost(point) - optimum <= 2 * compiled.rounding_error, model.text
    return True


def check_model(seed):
    """Return the statuses that the backends gave, or `refused`."""
    model = RandomModel(seed, is_ill_scaled=True)
    optimum = min(map(model.cost, filter(model.feasible, model.points)), default=None)
    try:
        parsed = qdsl.parse(model.text)
        results = [parsed.solve(backend, seed=seed) for backend in ("auto", "exact", "anneal")]
    except qdsl.QdslError as error:
        assert error.diagnostics[0].span, model.text
        return ["refused"]
    for result in results:
        check_status(model, result, optimum)
    try:
        has_exact_bqm = check_bqm(model, parsed, optimum)
    except qdsl.QdslError:
        has_exact_bqm = False
    return [results[0].status, *["exact BQM"] * has_exact_bqm]


@pytest.mark.parametrize("batch", range(BATCH_COUNT))
def test_no_status_or_exact_bqm_is_false(batch):
    seeds = range(FIRST_SEED + batch, FIRST_SEED + MODEL_COUNT, BATCH_COUNT)
    counts = Counter(outcome for seed in seeds for outcome in check_model(seed))
    print(dict(counts))
    assert counts["optimal"] + counts["infeasible"] > 0.8 * len(seeds)
    assert counts["exact BQM"]

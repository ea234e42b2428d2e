"""Penalty weights for a sampler, which does best with the lowest sufficient ones: start low, raise the violated."""

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.bqm.encoded import EncodedBqm
from qdsl.bqm.penalty_weights import round_weights_up

_MIN_INITIAL_FRACTION = 4.0**-6
_INITIAL_FRACTION = 1 / 4
_LOW_ENERGY_QUANTILE = 0.25
_GROWTH_FACTOR = 2
_INFEASIBLE_GROWTH_FACTOR = 4


def initialize_weights(proved: EncodedBqm) -> EncodedBqm:
    """Return `proved` with each automatic weight near the objective's gain per unit of violation of its row."""
    formulation, weights = proved.formulation, proved.weights
    if not len(weights) or not np.isfinite(formulation.min_coefficient):
        return proved
    count = len(formulation.allocator)
    squared_fields = np.zeros(count)
    for block in (block for cost in formulation.costs for block in cost.polynomial.blocks):
        for column in block.variables.T:
            squared_fields += np.bincount(column, (block.coefficient / formulation.min_weight) ** 2, count)
    estimates = []
    for penalty in (penalty for penalty in proved.penalties if penalty.automatic):
        field_sum, coefficient_sum = np.zeros(len(penalty)), np.zeros(len(penalty))
        for block in penalty.expressions.blocks:
            fields = formulation.min_weight * np.sqrt(squared_fields[block.variables].max(axis=1))
            field_sum += np.bincount(block.row, fields, len(penalty))
            coefficient_sum += np.bincount(block.row, np.abs(block.coefficient) * (fields > 0), len(penalty))
        estimates.append(
            np.divide(field_sum, coefficient_sum, out=np.full(len(penalty), np.inf), where=coefficient_sum > 0)
        )
    estimate = np.concatenate(estimates)
    # A row without objective terms is affected through other rows; a high weight would scale those below QPU precision.
    if (has_field := np.isfinite(estimate)).any():
        estimate[~has_field] = estimate[has_field].max()
    start = np.clip(estimate * _INITIAL_FRACTION, weights * _MIN_INITIAL_FRACTION, weights * _INITIAL_FRACTION)
    return proved.with_weights(round_weights_up(start, 0))


def raise_violated_weights(current: EncodedBqm, proved: EncodedBqm, bits: Array, best_objective: float) -> EncodedBqm:
    """Raise the weights that the lowest-energy `bits` violate, if their energy is below the feasible `best_objective`.

    Such a sample shows that the weights are too low. If there is none, return `current`. No weight exceeds that of
    `proved`.
    """
    weights, max_weights = current.weights, proved.weights
    if (weights >= max_weights).all():
        return current
    energies: Floats = current.bqm.energies((bits, current.labels))
    low_energy = np.flatnonzero((energies < best_objective) & (energies <= np.quantile(energies, _LOW_ENERGY_QUANTILE)))
    is_too_low = current.find_violated_penalties(bits[low_energy]).any(axis=0) & (weights < max_weights)
    if not is_too_low.any():
        return current
    factor = _GROWTH_FACTOR if np.isfinite(best_objective) else _INFEASIBLE_GROWTH_FACTOR
    return current.with_weights(np.where(is_too_low, np.minimum(weights * factor, max_weights), weights))

"""The Lagrangian relaxation of a program with large gated rows, by the volume algorithm (Barahona and Anbil, 2000).

All other rows are priced out, which leaves a continuous knapsack for each gate. The bound is that of the linear
relaxation with `item <= upper * gate` for every item, on which the simplex method takes far longer.
"""

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.search.budget import Budget
from qdsl.solvers.linear.gated_rows import GatedRows
from qdsl.solvers.linear.milp import Milp, Relaxation

_ITERATION_COUNT = 300
_INITIAL_STEP, _MAX_STEP = 0.5, 2.0
_STEP_GROWTH, _STEP_DECAY, _STALL_LIMIT = 1.15, 0.66, 8
_AVERAGING_WEIGHT = 0.08
_TARGET_DISTANCE = 0.1
"""The assumed distance from the bound to the optimum, relative to the bound."""


def solve_lagrangian(milp: Milp, gated: GatedRows, budget: Budget) -> Relaxation:
    """Return a valid bound and an approximate solution. All column bounds of `milp` must be finite."""
    is_priced = np.ones(milp.row_count, bool)
    is_priced[gated.rows] = False
    priced = milp.select_rows(is_priced)
    norms = np.maximum(priced.sum_by_row(priced.values**2), np.finfo(float).tiny)
    min_duals = np.where(np.isfinite(priced.row_upper), -np.inf, 0)
    max_duals = np.where(np.isfinite(priced.row_lower), np.inf, 0)
    duals, step, stall_count = np.zeros(priced.row_count), _INITIAL_STEP, 0
    best = _solve_knapsacks(priced, gated, duals)
    average, min_distance = best.solution, np.abs(milp.cost).max()
    for _ in range(_ITERATION_COUNT):
        activities = priced.sum_by_row(priced.values * average[priced.columns])
        nearest = activities.clip(priced.row_lower, priced.row_upper)
        residuals = np.where(duals > 0, priced.row_lower, np.where(duals < 0, priced.row_upper, nearest)) - activities
        if budget.is_exhausted() or not residuals.any():
            break
        direction, distance = residuals / norms, _TARGET_DISTANCE * max(abs(best.bound - milp.offset), min_distance)
        trial_duals = (duals + step * distance / (direction @ residuals) * direction).clip(min_duals, max_duals)
        trial = _solve_knapsacks(priced, gated, trial_duals)
        average = average + _AVERAGING_WEIGHT * (trial.solution - average)
        if trial.bound > best.bound:
            best, duals, step, stall_count = trial, trial_duals, min(step * _STEP_GROWTH, _MAX_STEP), 0
        elif (stall_count := stall_count + 1) == _STALL_LIMIT:
            step, stall_count = step * _STEP_DECAY, 0
    all_duals = np.zeros(milp.row_count)
    all_duals[is_priced] = duals
    return Relaxation(average, best.reduced_costs, all_duals, best.bound)


def _solve_knapsacks(priced: Milp, gated: GatedRows, duals: Floats) -> Relaxation:
    """Minimise the Lagrangian at `duals`. A gate's reduced cost includes the profit of its best items."""
    costs = priced.compute_reduced_costs(duals)
    chosen = np.flatnonzero(costs[gated.items] < 0)
    by_ratio = chosen[np.argsort(costs[gated.items[chosen]] / gated.weights[chosen])]
    # NumPy sorts narrow integers by radix, which is several times faster than `lexsort`.
    owner_keys = gated.owners[by_ratio].astype(np.min_scalar_type(len(gated.gates)))
    chosen = by_ratio[np.argsort(owner_keys, kind="stable")]
    items, owners, weights = gated.items[chosen], gated.owners[chosen], gated.weights[chosen]
    loads = weights * priced.upper[items]
    loads_before = np.cumsum(loads) - loads
    loads_before -= loads_before[np.searchsorted(owners, np.arange(len(gated.gates)))[owners]]
    amounts = (gated.capacities[owners] - loads_before).clip(0, loads) / weights
    gate_profits = np.bincount(owners, costs[items] * amounts, len(gated.gates))
    reduced_costs = costs.copy()
    reduced_costs[gated.gates] += gate_profits
    solution = np.where(reduced_costs < 0, priced.upper, priced.lower)
    solution[items] = amounts * solution[gated.gates[owners]]
    row_bounds = np.where(duals > 0, priced.row_lower, np.where(duals < 0, priced.row_upper, 0))
    return Relaxation(solution, reduced_costs, duals, float(costs @ solution + duals @ row_bounds) + priced.offset)

"""Lagrangian prices of the rows, by subgradient ascent with momentum, and their bound and reduced costs."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.jit.compile import kernel
from qdsl.solvers.rows.program import OptionProgram

_MIN_ITERATIONS, _MAX_ITERATIONS, _TYPICAL_WORK = 150, 1500, 2e7
_INITIAL_STEP, _FINAL_STEP = 0.1, 2e-4
"""Relative to a row's typical cost per unit."""
_MOMENTUM, _VARIANCE_MEMORY = 0.7, 0.9
_RELATIVE_MARGIN = 1e-9
"""Covers the rounding of the bound."""
_BISECTION_STEPS, _TEMPERATURE_PRECISION = 40, 0.95


@dataclass(frozen=True, eq=False)
class Prices:
    program: OptionProgram
    duals: Floats
    reduced_costs: Floats
    """Relative to the lowest in each group."""
    bound: float
    safe_bound: float
    """The bound less its rounding error, and rounded up if the costs are integers."""


def compute_prices(program: OptionProgram, budget: Budget) -> Prices:
    starts, row_count, options = program.group_starts, len(program.limits), program.entry_options
    spreads = np.maximum.reduceat(program.costs, starts[:-1]) - np.minimum.reduceat(program.costs, starts[:-1])
    shares = (spreads[program.groups] / np.maximum(np.diff(program.entry_starts), 1))[options]
    scales = np.bincount(program.entry_rows, shares, row_count) / np.bincount(
        program.entry_rows, np.abs(program.entry_values), row_count
    ).clip(1e-300)
    work = len(options) + len(program.costs) + 10 * row_count
    count = int(np.clip(_TYPICAL_WORK / work, _MIN_ITERATIONS, _MAX_ITERATIONS))
    steps, vectors, best = (
        np.geomspace(_INITIAL_STEP, _FINAL_STEP, count),
        np.zeros((5, row_count)),
        np.array([np.finfo(float).min]),
    )
    matrix = (program.entry_starts, program.entry_rows.astype(np.uint32), program.entry_values)
    for start, end in iterate_slices(count, budget, int(_TYPICAL_WORK / 4 / work)):
        ascend_dual(starts, program.costs, *matrix, program.limits, scales, steps[start:end], vectors, best)
    duals = vectors[0]
    priced = np.bincount(options, program.entry_values * duals[program.entry_rows], len(program.costs))
    minima = np.minimum.reduceat(program.costs + priced, starts[:-1])
    bound = float(minima.sum() - duals @ program.limits)
    magnitude = np.maximum.reduceat(np.abs(program.costs) + np.abs(priced), starts[:-1]).sum() + duals @ np.abs(
        program.limits
    )
    safe_bound = bound - _RELATIVE_MARGIN * magnitude
    if (program.costs == np.rint(program.costs)).all():
        safe_bound = math.ceil(safe_bound)
    reduced_costs = program.costs + priced - minima[program.groups]
    return Prices(program, duals, reduced_costs, bound + program.offset, safe_bound + program.offset)


def find_temperature(groups: Ints, reduced_costs: Floats, tight_count: int, excess: float) -> float:
    """Return the temperature at which the reduced costs and `tight_count` slacks would on average sum to `excess`."""
    low, high = 0.0, excess
    for _ in range(_BISECTION_STEPS):
        temperature = math.sqrt(low * high) or high / 4
        weights = np.exp(-reduced_costs / temperature)
        means = np.bincount(groups, weights * reduced_costs) / np.bincount(groups, weights)
        low, high = (temperature, high) if means.sum() + tight_count * temperature < excess else (low, temperature)
        if low > _TEMPERATURE_PRECISION * high:
            break
    return high


@kernel(fastmath=True)
def ascend_dual(
    group_starts: Ints,
    costs: Floats,
    entry_starts: Ints,
    entry_rows: Array,
    entry_values: Floats,
    limits: Floats,
    scales: Floats,
    steps: Floats,
    vectors: Floats,
    best_bound: Floats,
) -> None:
    """Take one step for each of `steps`. `vectors[0]` keeps the duals of `best_bound`; the other rows are state."""
    best_duals, duals, gradient, momentum, variance = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    for step in steps:
        bound = 0.0
        for row in range(len(limits)):
            gradient[row] = -limits[row]
            bound -= duals[row] * limits[row]
        for group in range(len(group_starts) - 1):
            best_option, best_cost = -1, 0.0
            for option in range(group_starts[group], group_starts[group + 1]):
                cost = costs[option]
                for entry in range(np.uint64(entry_starts[option]), np.uint64(entry_starts[option + 1])):
                    cost += duals[entry_rows[entry]] * entry_values[entry]
                if best_option < 0 or cost < best_cost:
                    best_option, best_cost = option, cost
            bound += best_cost
            for entry in range(np.uint64(entry_starts[best_option]), np.uint64(entry_starts[best_option + 1])):
                gradient[entry_rows[entry]] += entry_values[entry]
        is_best, best_bound[0] = bound > best_bound[0], max(bound, best_bound[0])
        for row in range(len(limits)):
            if is_best:
                best_duals[row] = duals[row]
            momentum[row] = _MOMENTUM * momentum[row] + (1 - _MOMENTUM) * gradient[row]
            variance[row] = _VARIANCE_MEMORY * variance[row] + (1 - _VARIANCE_MEMORY) * gradient[row] ** 2
            if variance[row] > 0:
                duals[row] = max(duals[row] + step * scales[row] * momentum[row] / math.sqrt(variance[row]), 0.0)

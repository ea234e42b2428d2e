"""Schnorr-Euchner enumeration for the closest vector problem, with box constraints."""

from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.search.budget import Budget
from qdsl.search.tasks import iterate_slices
from qdsl.solvers.jit.compile import helper, kernel

_MAX_STEP = 2.0**52


class ClosestVectorProblem(NamedTuple):
    """Minimise `|triangle @ z - target|^2 / 2 + multipliers @ (x - bound) + ridge @ ((x - lower) * (upper - x))`.

    Here z is integer, `x = z @ basis` lies in `lower..upper`, and `bound` is the bound that each multiplier belongs to.
    From `mixed_count` on, z equals x. Only those variables have multipliers, so the cost at each depth is non-negative.
    """

    triangle: Floats
    target: Floats
    basis: Floats
    lower: Floats
    upper: Floats
    multipliers: Floats
    ridge: Floats
    mixed_count: int


def find_closest_vector(cvp: ClosestVectorProblem, node_limit: int, budget: Budget) -> tuple[Ints, bool]:
    """Return the best x within `node_limit` nodes (0 if none is better), and whether the enumeration finished."""
    size = len(cvp.target)
    active_bounds = np.where(cvp.multipliers > 0, cvp.lower, cvp.upper)
    best, incumbent = (
        np.zeros(size),
        cvp.target @ cvp.target / 2 - cvp.multipliers @ active_bounds - cvp.ridge @ (cvp.lower * cvp.upper),
    )
    workspace, depth, is_entering = np.zeros((6, size + 1)), size - 1, True
    for start, end in iterate_slices(node_limit, budget, first_size=10_000):
        depth, is_entering, incumbent = _enumerate_nodes(
            cvp, active_bounds, workspace, best, depth, is_entering, incumbent, end - start
        )
        if depth == size:
            break
    return best.astype(np.int64), depth == size


@kernel(fastmath=True)
def _enumerate_nodes(
    cvp: ClosestVectorProblem,
    active_bounds: Floats,
    workspace: Floats,
    best: Floats,
    depth: int,
    is_entering: bool,
    incumbent: float,
    node_limit: int,
) -> tuple[int, bool, float]:
    """Search depth first, in order of cost. `below` and `above` hold the next value on each side of the centre."""
    z, below, above, residuals, partial_costs, step = (
        workspace[0],
        workspace[1],
        workspace[2],
        workspace[3],
        workspace[4],
        workspace[5],
    )
    size = len(best)
    for _ in range(node_limit):
        if depth == size:
            break
        pivot, multiplier = cvp.triangle[depth, depth], cvp.multipliers[depth]
        lower, upper = (-_MAX_STEP, _MAX_STEP) if depth < cvp.mixed_count else (cvp.lower[depth], cvp.upper[depth])
        if is_entering:
            residual = cvp.target[depth]
            for later in range(np.uint64(depth + 1), np.uint64(size)):
                residual -= cvp.triangle[depth, later] * z[later]
            centre = residual / pivot - multiplier / (pivot * pivot)
            below[depth] = np.floor(lower if centre < lower else upper if centre > upper else centre)
            residuals[depth], above[depth] = residual, below[depth] + 1
        below_cost, above_cost = pivot * below[depth] - residuals[depth], pivot * above[depth] - residuals[depth]
        below_cost = (
            partial_costs[depth + 1] + below_cost * below_cost / 2 + multiplier * (below[depth] - active_bounds[depth])
        )
        above_cost = (
            partial_costs[depth + 1] + above_cost * above_cost / 2 + multiplier * (above[depth] - active_bounds[depth])
        )
        below_cost, above_cost = (
            below_cost if below[depth] >= lower else incumbent,
            above_cost if above[depth] <= upper else incumbent,
        )
        is_entering = False
        if below_cost >= incumbent and above_cost >= incumbent:
            depth += 1
            continue
        if below_cost <= above_cost:
            z[depth], partial_costs[depth], below[depth] = below[depth], below_cost, below[depth] - 1
        else:
            z[depth], partial_costs[depth], above[depth] = above[depth], above_cost, above[depth] + 1
        if depth:
            depth, is_entering = depth - 1, True
        else:
            incumbent = _evaluate_leaf(cvp, z, partial_costs[0], incumbent, step, best)
    return depth, is_entering, incumbent


@helper(fastmath=True)
def _evaluate_leaf(
    cvp: ClosestVectorProblem, z: Floats, cost: float, incumbent: float, step: Floats, best: Floats
) -> float:
    for variable in range(len(best)):
        x = 0.0
        for direction in range(len(best)):
            x += z[direction] * cvp.basis[direction, variable]
        step[variable] = x
        cost += cvp.ridge[variable] * (x - cvp.lower[variable]) * (cvp.upper[variable] - x)
        if x < cvp.lower[variable] or x > cvp.upper[variable] or cost >= incumbent:
            return incumbent
    for variable in range(len(best)):
        best[variable] = step[variable]
    return cost

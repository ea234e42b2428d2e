"""The linear relaxation, strengthened by the implied bounds that its solutions violate."""

import math

import numpy as np

from qdsl.search.budget import Budget
from qdsl.solvers.linear.gated_rows import GatedRows
from qdsl.solvers.linear.highs import HighsSolver
from qdsl.solvers.linear.incumbent import Incumbent
from qdsl.solvers.linear.milp import Relaxation
from qdsl.solvers.linear.volume import solve_lagrangian

_MAX_CUT_ROUNDS = 40
_MIN_CUT_VIOLATION = 1e-3
_MIN_RELATIVE_PROGRESS = 1e-3
"""Of the total rise of the bound. A round that adds less ends the separation."""
_INTEGER_TOLERANCE = 1e-6
_MAX_SIMPLEX_ITEMS = 10_000
"""With more items in gated rows, the Lagrangian relaxation is quicker."""
_LAGRANGIAN_FRACTION = 0.3
"""Of the remaining time, so that some is left to round its solution."""


def solve_relaxation(incumbent: Incumbent, gated: GatedRows, budget: Budget, max_polls: float) -> Relaxation | None:
    """Solve the relaxation of `incumbent.milp`, and record its bound and, if it is integral, its solution."""
    milp, relaxation, first_bound = incumbent.milp, None, math.nan
    if len(gated.items) > _MAX_SIMPLEX_ITEMS and np.isfinite([milp.lower, milp.upper]).all():
        relaxation = solve_lagrangian(milp, gated, budget.share(_LAGRANGIAN_FRACTION))
        incumbent.raise_bound(relaxation.bound)
        _round_gates(incumbent, gated, relaxation, budget)
        return relaxation
    is_bounded = np.isfinite(milp.upper[gated.items])
    items, gates = gated.items[is_bounded], gated.item_gates[is_bounded]
    solver = HighsSolver(milp, {"presolve": "off" if milp.is_integer.any() else "choose"}, is_relaxed=True)
    for _ in range(_MAX_CUT_ROUNDS):
        result = solver.solve(budget, max_polls)
        incumbent.raise_bound(result.bound)
        if result.solution is None or not result.is_finished or result.may_be_unbounded:
            break
        duals = solver.get_duals()
        bound, reduced_costs = milp.compute_dual_bound(duals, solver.dual_tolerance)
        incumbent.raise_bound(bound)
        progress = bound - relaxation.bound if relaxation else math.inf
        solution, first_bound = result.solution, first_bound if relaxation else bound
        relaxation = Relaxation(solution, reduced_costs, duals, bound)
        if (np.abs(solution - np.rint(solution))[milp.is_integer] <= _INTEGER_TOLERANCE).all():
            incumbent.offer_solution(solution)
        cuts = np.flatnonzero(solution[items] > milp.upper[items] * (solution[gates] + _MIN_CUT_VIOLATION))
        if not len(cuts) or progress < _MIN_RELATIVE_PROGRESS * (bound - first_bound):
            break
        columns, zeros = np.column_stack([items[cuts], gates[cuts]]), np.zeros(len(cuts))
        values = np.column_stack([zeros + 1, -milp.upper[items[cuts]]])
        solver.add_rows(columns, values, zeros)
        milp = milp.append_rows(np.arange(columns.size) // 2, columns.ravel(), values.ravel(), zeros - np.inf, zeros)
    return relaxation


def _round_gates(incumbent: Incumbent, gated: GatedRows, relaxation: Relaxation, budget: Budget) -> None:
    """Open the gates that `relaxation` opens most, as few as leave the reals a solution."""
    milp, values = incumbent.milp, relaxation.solution[gated.gates]
    if milp.is_integer[gated.items].any():
        return
    order, count = gated.gates[np.argsort(-values, kind="stable")], max(int(values.sum()), 1)
    solution = np.where(milp.is_integer, np.rint(relaxation.solution), 0)
    while not budget.is_exhausted():
        solution[order] = np.arange(len(order)) < count
        is_free = ~milp.is_integer
        is_free[gated.items] = solution[gated.item_gates] > 0
        if (reals := HighsSolver(milp.fix_columns(is_free, solution)).solve(budget).solution) is not None:
            solution[is_free] = reals
            incumbent.offer_solution(solution)
        if reals is not None or count >= len(order):
            return
        count += 1 + count // 8

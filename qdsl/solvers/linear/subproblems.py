"""Large-neighbourhood search: HiGHS solves small programs in which most columns keep the incumbent's values."""

import math
import time
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Floats
from qdsl.search.budget import Budget
from qdsl.solvers.linear.gated_rows import GatedRows
from qdsl.solvers.linear.highs import HighsSolver
from qdsl.solvers.linear.incumbent import Incumbent
from qdsl.solvers.linear.linear_form import AUXILIARY
from qdsl.solvers.linear.milp import Relaxation
from qdsl.solvers.linear.neighborhoods import Center, Neighborhood, list_neighborhoods, score_by_reduced_cost

_OPTIONS = {
    "mip_detect_symmetry": False,
    "mip_allow_restart": False,
    "mip_allow_cut_separation_at_nodes": False,
    "mip_find_analytic_centre": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
    "mip_pool_soft_limit": 50,
}
_MIN_NODE_LIMIT, _MAX_NODE_LIMIT, _NODE_LIMIT_GROWTH = 300, 20_000, 1.1
"""The node limit grows with each subproblem that brings no improvement."""
_MAX_INITIAL_SIZE, _MIN_INITIAL_SIZE, _MIN_SIZE = 200, 6, 4
_FAST_GROWTH, _GROWTH, _SHRINKAGE = 1.5, 1.15, 0.85
_INITIAL_SIZE_FRACTION = 0.1
_ITEMS_PER_ROW = 3
"""Of the items of gated rows, a subproblem frees this many of the cheapest unused ones in each other row."""
_SUCCESS_DECAY = 0.7


@dataclass
class _Arm:
    """A neighbourhood, with the size that HiGHS can just solve and its record."""

    neighborhood: Neighborhood
    size: float
    growth: float = _FAST_GROWTH
    work: float = 0.0
    """The work spent on it, discounted by its recent successes. The arm with the least runs next."""
    successes: float = 0.0


class SubproblemSearch:
    def __init__(self, incumbent: Incumbent, relaxation: Relaxation, gated: GatedRows, seed: int) -> None:
        self._incumbent, self._relaxation, self._gated = incumbent, relaxation, gated
        self._form, self._milp, self._rng = incumbent.form, incumbent.milp, np.random.default_rng(seed)
        self._is_decision = self._form.owners != AUXILIARY
        size = np.clip(_INITIAL_SIZE_FRACTION * self._is_decision.sum(), _MIN_INITIAL_SIZE, _MAX_INITIAL_SIZE)
        self._arms = [_Arm(neighborhood, size) for neighborhood in list_neighborhoods(self._form)]
        self._node_limit = float(_MIN_NODE_LIMIT)
        is_ungated = ~np.isin(self._milp.rows, gated.rows)
        self._demand_rows = np.full(self._milp.column_count, -1)
        self._demand_rows[self._milp.columns[is_ungated]] = self._milp.rows[is_ungated]

    def run_search(self, budget: Budget, max_polls: float = math.inf) -> None:
        """Solve subproblems until `budget` is exhausted or HiGHS has polled `max_polls` times."""
        while max_polls > 0 and not budget.is_exhausted():
            start_time, objective = time.thread_time(), self._incumbent.objective
            arm = min(self._arms, key=lambda arm: arm.work) if objective < math.inf else self._arms[0]
            is_finished, is_improved, poll_count = self._solve_subproblem(arm, budget, max_polls)
            max_polls -= poll_count + 1
            if not is_finished and objective < math.inf:
                arm.size, arm.growth = max(arm.size * _SHRINKAGE, _MIN_SIZE), _GROWTH
            elif not is_improved:
                arm.size = min(arm.size * arm.growth, self._is_decision.sum())
            if not is_improved and not is_finished:
                self._node_limit = min(self._node_limit * _NODE_LIMIT_GROWTH, _MAX_NODE_LIMIT)
            arm.successes = _SUCCESS_DECAY * arm.successes + is_improved
            work = time.thread_time() - start_time if budget.has_deadline else poll_count + 1
            arm.work += work / (1 + 4 * arm.successes)

    def _solve_subproblem(self, arm: _Arm, budget: Budget, max_polls: float) -> tuple[bool, bool, int]:
        """Return whether HiGHS finished, whether it improved the incumbent, and how often it polled."""
        incumbent, start = self._incumbent, self._incumbent.solution
        center = np.rint(self._relaxation.solution) if start is None else start
        is_free = self._select_columns(arm, Center(self._form, center, self._relaxation, self._rng))
        if start is None:
            center = np.where(self._milp.is_integer, center, 0)
        options = _OPTIONS | {"mip_max_nodes": int(self._node_limit), "random_seed": int(self._rng.integers(2**31))}
        solver = HighsSolver(self._milp.fix_columns(is_free, center), options)
        is_improved = False

        def offer_solution(values: Floats) -> None:
            nonlocal is_improved
            solution = center.copy()
            solution[is_free] = values
            is_improved |= incumbent.offer_solution(solution)

        if start is not None:
            solver.set_start(start[is_free])
        solver.subscribe(offer_solution)
        result = solver.solve(budget, max_polls)
        if result.solution is not None:
            offer_solution(result.solution)
        return result.is_finished, is_improved, solver.poll_count

    def _select_columns(self, arm: _Arm, center: Center) -> Bools:
        reduced_costs, gap = self._relaxation.reduced_costs, self._incumbent.objective - self._relaxation.bound
        is_current = self._form.is_indicator & (center.solution > 0)
        # No better solution moves a column whose reduced cost exceeds the gap away from the relaxation's value.
        is_excluded = (np.abs(reduced_costs) > gap) & (np.abs(self._relaxation.solution - center.solution) < 0.5)
        candidates = np.flatnonzero(self._is_decision & ~is_current & ~is_excluded)
        order = np.lexsort((score_by_reduced_cost(center)[candidates], arm.neighborhood(center)[candidates]))
        chosen = candidates[order[: int(arm.size)]]
        is_free = ~self._is_decision | (is_current & np.isin(self._form.owners, self._form.owners[chosen]))
        is_free[chosen] = True
        gated, is_real = self._gated, ~self._milp.is_integer[self._gated.items]
        items, gates = gated.items[is_real], gated.item_gates[is_real]
        is_open = is_free[gates] | (center.solution[gates] > 0)
        is_free[items[~is_open]] = False
        if gap < math.inf:
            unused = items[is_open & (center.solution[items] == 0)]
            unused = unused[np.lexsort((reduced_costs[unused], self._demand_rows[unused]))]
            rows = self._demand_rows[unused]
            is_free[unused[np.arange(len(rows)) - np.searchsorted(rows, rows) >= _ITEMS_PER_ROW]] = False
        return is_free

"""Annealing on the core of a 0-1 program: the columns whose reduced costs are small beside the gap.

The duals price each row's violation and set the temperature, which the general annealer has to estimate.
"""

import math

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from qdsl.search.budget import Budget
from qdsl.solvers.jit.rng import make_rng
from qdsl.solvers.linear.core_kernel import MAX_CHAIN_LENGTH, CoreProgram, CoreState, run_chains
from qdsl.solvers.linear.incumbent import CORE_ANNEAL, Incumbent
from qdsl.solvers.linear.milp import Milp, Relaxation
from qdsl.solvers.rows.prices import find_temperature

_INITIAL_EXCESS, _FINAL_EXCESS = 0.8, 0.25
"""The expected distance from the bound at each end of a run, as a multiple of the gap."""
_CORE_WIDTH = 7.0
"""The largest reduced cost in the core, as a multiple of the initial temperature."""
_MIN_PENALTY_RATIO = 0.05
_PENALTY_GROWTH, _PENALTY_DECAY = 1.003, 0.75
_SLICE_WORK = 1_000_000
"""Matrix entries that the chains touch between two polls."""
_FIRST_RUN_SLICES, _MAX_RUN_SLICES = 4, 256


class CoreAnnealer:
    """A column in a row `sum == 1` is an option of that row's group. Any other forms a group with its absence."""

    def __init__(self, incumbent: Incumbent, relaxation: Relaxation) -> None:
        self._incumbent, self._relaxation, milp = incumbent, relaxation, incumbent.milp
        is_group_row = _find_group_rows(milp)
        self._milp, self._prices = milp.select_rows(~is_group_row), np.abs(relaxation.duals[: milp.row_count])
        self._prices = self._prices[~is_group_row]
        groups = np.full(milp.column_count, -1)
        groups[milp.columns[is_group_row[milp.rows]]] = milp.rows[is_group_row[milp.rows]]
        bits = np.flatnonzero((groups < 0) & milp.is_used & (milp.upper > 0))
        groups[bits] = milp.row_count + bits
        columns = np.concatenate([np.flatnonzero(groups >= 0), bits])
        is_absence = np.arange(len(columns)) >= len(columns) - len(bits)
        order = np.argsort(groups[columns], kind="stable")
        self._columns, self._is_absence = columns[order], is_absence[order]
        _, starts, self._groups = np.unique(groups[self._columns], return_index=True, return_inverse=True)
        reduced_costs = np.where(self._is_absence, 0, relaxation.reduced_costs[self._columns])
        self._reduced_costs = reduced_costs - np.minimum.reduceat(reduced_costs, starts)[self._groups]
        self._run_count = 0

    def run_search(self, seed: int, budget: Budget, max_runs: float = math.inf) -> None:
        """Anneal from the incumbent in runs of doubling length. Several threads may call this at once."""
        rng, run_index = make_rng(seed), 0
        while run_index < max_runs and not budget.is_exhausted():
            slice_count = min(_FIRST_RUN_SLICES << min(self._run_count, 16), _MAX_RUN_SLICES)
            self._run_count, run_index = self._run_count + 1, run_index + 1
            if not self._run_annealing(slice_count, rng, budget):
                return

    def _run_annealing(self, slice_count: int, rng: Array, budget: Budget) -> bool:
        """Return False if the core has no move."""
        start, gap = self._incumbent.solution, self._incumbent.objective - self._relaxation.bound
        if start is None or not 0 < gap < math.inf:
            return False
        initial, final = (
            find_temperature(self._groups, self._reduced_costs, int(np.count_nonzero(self._prices)), excess * gap)
            for excess in (_INITIAL_EXCESS, _FINAL_EXCESS)
        )
        is_active = (start[self._columns] > 0) != self._is_absence
        is_core = is_active | (self._reduced_costs <= _CORE_WIDTH * initial)
        is_core &= np.bincount(self._groups, is_core)[self._groups] > 1
        if not is_core.any():
            return False
        program, state = self._build_core(is_core, is_active, start, initial)
        chain_count = int(_SLICE_WORK / (10 + 2 * len(program.option_rows) / len(program.option_costs)))
        columns, is_absence, seconds = self._columns[is_core], self._is_absence[is_core], budget.remaining_seconds
        for index in range(slice_count):
            progress = max(index / slice_count, 1 - budget.remaining_seconds / seconds if budget.has_deadline else 0)
            best_cost = state.costs[1]
            run_chains(program, state, initial * (final / initial) ** min(progress, 1), chain_count, rng)
            if state.costs[1] < best_cost:
                solution = start.copy()
                solution[columns] = 0
                solution[columns[state.best_options]] = ~is_absence[state.best_options]
                self._incumbent.offer_assignment(self._incumbent.form.decode_solution(solution), CORE_ANNEAL)
            if budget.is_exhausted():
                break
        return True

    def _build_core(
        self, is_core: Bools, is_active: Bools, start: Floats, temperature: float
    ) -> tuple[CoreProgram, CoreState]:
        milp, columns, is_present = self._milp, self._columns[is_core], ~self._is_absence[is_core]
        groups: Ints = np.unique(self._groups[is_core], return_inverse=True)[1]
        column_options = np.full(milp.column_count, -1)
        column_options[columns[is_present]] = np.flatnonzero(is_present)
        is_kept = column_options[milp.columns] >= 0
        rows, options, values = milp.rows[is_kept], column_options[milp.columns[is_kept]], milp.values[is_kept]
        order, min_penalties = (
            np.argsort(options, kind="stable"),
            _MIN_PENALTY_RATIO * temperature / milp.row_magnitudes,
        )
        program = CoreProgram(
            compute_offsets(np.bincount(groups)),
            groups,
            milp.cost[columns] * is_present,
            compute_offsets(np.bincount(options, minlength=len(columns))),
            rows[order],
            values[order],
            compute_offsets(np.bincount(rows, minlength=milp.row_count)),
            options,
            values,
            milp.row_lower,
            milp.row_upper,
            self._prices,
            min_penalties,
            _PENALTY_GROWTH,
            _PENALTY_DECAY,
        )
        current, activities = np.flatnonzero(is_active[is_core]), milp.sum_by_row(milp.values * start[milp.columns])
        penalties, chain = min_penalties / _MIN_PENALTY_RATIO, np.zeros(MAX_CHAIN_LENGTH, np.int64)
        return program, CoreState(current, activities, penalties, current.copy(), np.zeros(2), chain)


def _find_group_rows(milp: Milp) -> Bools:
    """Return which rows set exactly one of their columns, and are the last such row of each of those."""
    is_one_hot = (milp.row_lower == 1) & (milp.row_upper == 1) & (milp.sum_by_row(milp.values != 1) == 0)
    last_rows = np.full(milp.column_count, -1)
    np.maximum.at(last_rows, milp.columns, np.where(is_one_hot[milp.rows], milp.rows, -1))
    is_shared = (last_rows[milp.columns] != milp.rows) | (milp.upper[milp.columns] == 0)
    return is_one_hot & (milp.sum_by_row(is_shared) == 0)

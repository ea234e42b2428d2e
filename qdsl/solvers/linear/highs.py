"""The calls to HiGHS. Each runs on one thread, polls a budget, and reports in the units of the program."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, cast

import highspy
import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.search.budget import Budget
from qdsl.solvers.linear.milp import Milp

_Status = highspy.HighsModelStatus
_MIP_TOLERANCE = 1e-6
"""HiGHS prunes a node whose bound is within this of the incumbent, in scaled units."""
_DUAL_TOLERANCE = 1e-7
_SCALED_COST, _MAX_SCALED_COST = 2.0**14, 2.0**30
"""The largest cost after scaling, if the objective has no step: by default, and at most."""
_MIN_ROW_MAGNITUDE, _MAX_ROW_MAGNITUDE = 0.5, 2.0**20
_MAX_MIP_ROW_RATIO = 1e13
"""Branch and bound in HiGHS 1.16 can crash the process on a row whose coefficients span about 1e15."""


@dataclass(frozen=True, eq=False)
class HighsResult:
    solution: Floats | None
    bound: float
    """From branch and bound; infinite if the program is infeasible, or has nothing below the cutoff."""
    is_finished: bool
    """Whether HiGHS stopped by itself, and not at a limit or an error."""
    may_be_unbounded: bool


def compute_cost_unit(milp: Milp) -> float:
    """Return the objective difference that HiGHS sees as 1."""
    costs = np.abs(milp.cost[milp.cost != 0])
    largest = costs.max(initial=0)
    unit = largest / _SCALED_COST
    if not milp.is_integer.all():  # no exact recheck follows, so the tolerances must resolve the smallest cost
        unit = max(costs.min(initial=unit), largest / _MAX_SCALED_COST)
    return milp.objective_step or 2.0 ** math.frexp(unit)[1]


def compute_objective_tolerance(milp: Milp) -> float:
    """Return by how much a solution that HiGHS calls optimal may miss the optimum."""
    return 0.0 if milp.objective_step else _MIP_TOLERANCE * compute_cost_unit(milp)


def _pass_program(highs: highspy.Highs, milp: Milp) -> None:
    starts = np.searchsorted(milp.rows, np.arange(milp.row_count + 1))
    sense = highspy.ObjSense.kMinimize
    sizes = milp.column_count, milp.row_count, len(milp.values), int(highspy.MatrixFormat.kRowwise), int(sense)
    vectors = milp.cost, milp.lower, milp.upper, milp.row_lower, milp.row_upper
    matrix = starts.astype(np.int32), milp.columns.astype(np.int32), milp.values
    highs.passModel(*sizes, milp.offset, *vectors, *matrix, milp.is_integer.astype(np.int32))


class HighsSolver:
    """One program in HiGHS. A linear program keeps its basis between calls of `solve`."""

    def __init__(self, milp: Milp, options: Mapping[str, object] | None = None, is_relaxed: bool = False) -> None:
        self._highs, self._offset, self._unit = highspy.Highs(), milp.offset, compute_cost_unit(milp)
        self._is_mip = not is_relaxed and bool(milp.is_integer.any())
        self.poll_count = 0
        """How often HiGHS has polled: a measure of work that, unlike time, repeats exactly."""
        magnitudes = milp.row_magnitudes
        is_negligible = (milp.values != 0) & (np.abs(milp.values) * _MAX_MIP_ROW_RATIO < magnitudes[milp.rows])
        self._can_run = not (self._is_mip and is_negligible.any())
        exponents = np.frexp(magnitudes / magnitudes.clip(_MIN_ROW_MAGNITUDE, _MAX_ROW_MAGNITUDE))[1]
        self._row_scales = scales = 2.0 ** (1 - exponents)
        matrix = milp.rows, milp.columns, milp.values * scales[milp.rows]
        columns = milp.cost / self._unit, 0.0, milp.lower, milp.upper, milp.is_integer & self._is_mip
        self.set_options(
            {"output_flag": False, "threads": 1, "mip_rel_gap": 0.0, "mip_abs_gap": 0.0, **(options or {})}
        )
        _pass_program(self._highs, Milp(*columns, *matrix, milp.row_lower * scales, milp.row_upper * scales))

    def set_options(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            self._highs.setOptionValue(name, cast("float | str", value))

    def set_start(self, solution: Floats) -> None:
        self._highs.setSolution(len(solution), np.arange(len(solution), dtype=np.int32), solution)

    def add_rows(self, columns: Ints, values: Floats, upper: Floats) -> None:
        """Add the rows `values[k] @ x[columns[k]] <= upper[k]`, which have equal lengths."""
        count, starts = len(upper), np.arange(0, columns.size, columns.shape[1], dtype=np.int32)
        indices = columns.ravel().astype(np.int32)
        self._highs.addRows(count, np.full(count, -np.inf), upper, columns.size, starts, indices, values.ravel())
        self._row_scales = np.append(self._row_scales, np.ones(count))

    def subscribe(
        self,
        on_solution: Callable[[Floats], Any],
        on_bound: Callable[[float], Any] | None = None,
        get_solution: Callable[[], Floats | None] | None = None,
    ) -> None:
        """During branch and bound, report incumbents and bounds, and take those that `get_solution` returns."""

        def supply_solution(event: Any) -> None:
            if get_solution and (solution := get_solution()) is not None:
                event.data_in.setSolution(solution)

        self._highs.cbMipImprovingSolution.subscribe(lambda event: on_solution(np.array(event.data_out.mip_solution)))
        if on_bound:
            self._highs.cbMipInterrupt.subscribe(lambda event: on_bound(self._unscale(event.data_out.mip_dual_bound)))
        if get_solution:
            self._highs.cbMipUserSolution.subscribe(supply_solution)

    def solve(self, budget: Budget, max_polls: float = math.inf) -> HighsResult:
        """Run until HiGHS finishes, `budget` is exhausted, or `poll_count` reaches `max_polls`."""
        if not self._can_run:
            return HighsResult(None, -math.inf, is_finished=False, may_be_unbounded=False)
        highs = self._highs

        def poll_budget(event: Any) -> None:
            self.poll_count += 1
            event.interrupt(self.poll_count >= max_polls or budget.is_exhausted())

        callbacks = [highs.cbMipInterrupt] if self._is_mip else [highs.cbSimplexInterrupt, highs.cbIpmInterrupt]
        for callback in callbacks:
            callback.subscribe(poll_budget)
        highs.setOptionValue("time_limit", highs.getRunTime() + max(budget.remaining_seconds, 0.0))
        highs.run()
        for callback in callbacks:
            callback.unsubscribe(poll_budget)
        status, info = highs.getModelStatus(), highs.getInfo()
        is_feasible = info.primal_solution_status == int(highspy.SolutionStatus.kSolutionStatusFeasible)
        may_be_unbounded = status in (_Status.kUnbounded, _Status.kUnboundedOrInfeasible)
        bound = -math.inf
        if status == _Status.kInfeasible:
            bound = math.inf
        elif self._is_mip and status == _Status.kOptimal:
            bound = self._unscale(info.mip_dual_bound)
        is_finished = may_be_unbounded or status in (_Status.kOptimal, _Status.kInfeasible)
        solution = np.array(highs.getSolution().col_value) if is_feasible else None
        return HighsResult(solution, bound, is_finished, may_be_unbounded)

    def get_duals(self) -> Floats:
        """Return the row duals of a linear program that was solved to optimality."""
        return np.array(self._highs.getSolution().row_dual) * self._row_scales * self._unit

    @property
    def dual_tolerance(self) -> float:
        return _DUAL_TOLERANCE * self._unit

    def _unscale(self, objective: float) -> float:
        return objective * self._unit + self._offset

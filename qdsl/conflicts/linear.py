"""Tests of subsets of constraints on the rows of one linear form."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.conflicts.elements import ConstraintElements
from qdsl.errors import QdslError
from qdsl.lowering import lower_program
from qdsl.search.budget import Budget
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.highs import HighsSolver
from qdsl.solvers.linear.milp import Milp
from qdsl.solvers.linear.model_form import linearize_model

_BACKGROUND = -1
_MAX_NODES = 20_000
_MIN_VIOLATION, _MIN_DUAL = 1e-7, 1e-9


@dataclass(frozen=True, eq=False)
class LinearOracle:
    milp: Milp
    row_elements: Ints
    """The constraint that each row states, or `_BACKGROUND` for a row that defines a column."""
    budget: Budget

    @staticmethod
    def from_elements(elements: ConstraintElements, budget: Budget) -> LinearOracle | None:
        """Return None if the constraints have no linear form that HiGHS can be trusted with.

        Lowering gives each row its constraint's weight times a scale. So the ratio between the row's weights in two
        lowerings, with weights k^2 and k for the kth constraint, identifies the constraint.
        """
        numbers, forms = np.arange(1, len(elements) + 1, dtype=np.float64), []
        for weights in (numbers, numbers**2):
            program = elements.weigh_program(np.asarray(weights, float))
            try:
                lowered = lower_program(program)
                forms.append(linearize_model(program, lowered, lifts_rows=False)[0])
            except QdslError, NotLinearError:
                return None
            if lowered.rounded_statements or lowered.variable_map.determined_arrays or budget.is_exhausted():
                return None
        ratios = np.nan_to_num(forms[1].row_weights / forms[0].row_weights)
        milp = forms[0].milp.remove_objective()
        return LinearOracle(milp, np.rint(ratios).astype(np.int64) - 1, budget) if milp.is_well_scaled else None

    def test_subset(self, ids: Ints) -> bool | None:
        """Return whether the constraints `ids` are infeasible together, or None if HiGHS stops at a limit."""
        milp = self.milp.select_rows(np.isin(self.row_elements, np.append(ids, _BACKGROUND)))
        result = HighsSolver(milp, {"mip_max_nodes": _MAX_NODES}).solve(self.budget)
        return False if result.solution is not None else True if result.bound == math.inf else None

    def find_dual_support(self) -> Ints | None:
        """Return the constraints in a proof that the relaxation is infeasible, or None if it is feasible.

        The duals of the program that minimises the largest violation form a Farkas certificate with few rows.
        """
        milp = self.milp
        sides = [np.flatnonzero(np.isfinite(limits)) for limits in (milp.row_lower, milp.row_upper)]
        below, above = milp.select_rows(np.isfinite(milp.row_lower)), milp.select_rows(np.isfinite(milp.row_upper))
        origins, signs = np.concatenate(sides), np.repeat([1.0, -1.0], list(map(len, sides)))
        elastic = np.flatnonzero(self.row_elements[origins] != _BACKGROUND)
        rows = np.concatenate([below.rows, above.rows + below.row_count, elastic])
        columns = np.concatenate([below.columns, above.columns, np.full(len(elastic), milp.column_count)])
        values = np.concatenate([below.values, above.values, (signs * milp.row_magnitudes[origins])[elastic]])
        order = np.argsort(rows, kind="stable")
        relaxed = Milp(
            np.append(milp.cost, 1.0),
            0.0,
            np.append(milp.lower, 0.0),
            np.append(milp.upper, np.inf),
            np.zeros(milp.column_count + 1, bool),
            rows[order],
            columns[order],
            values[order],
            np.where(signs > 0, milp.row_lower[origins], -np.inf),
            np.where(signs < 0, milp.row_upper[origins], np.inf),
        )
        solver = HighsSolver(relaxed)
        result = solver.solve(self.budget)
        if result.solution is None or not result.is_finished or result.solution[-1] < _MIN_VIOLATION:
            return None
        support = self.row_elements[origins[np.abs(solver.get_duals()) > _MIN_DUAL]]
        return np.unique(support[support != _BACKGROUND])

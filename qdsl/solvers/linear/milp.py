"""A mixed-integer linear program as arrays, independent of any solver."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.lowering.common_step import find_common_steps

_MAX_COST_STEPS = 1e6
"""A finer step than this fraction of the largest cost is below the tolerances of a floating-point solver."""
_MAX_INTEGER_ROW_RATIO, _MAX_REAL_ROW_RATIO = 2e6, 1e9
_MAX_INTEGER_VALUE, _MAX_REAL_VALUE = 2.0**31, 1e12
_MIN_REAL_VALUE = 1e-5
"""A smaller non-zero bound is too close to the absolute feasibility tolerance."""


@dataclass(frozen=True, eq=False)
class Relaxation:
    """The solution of a program without integrality."""

    solution: Floats
    reduced_costs: Floats
    duals: Floats
    bound: float


@dataclass(frozen=True, eq=False)
class Milp:
    """Minimise `cost @ x + offset` subject to `row_lower <= A @ x <= row_upper` and `lower <= x <= upper`.

    `A[rows[k], columns[k]]` is `values[k]`. `rows` is sorted, and no entry repeats.
    """

    cost: Floats
    offset: float
    lower: Floats
    upper: Floats
    is_integer: Bools
    rows: Ints
    columns: Ints
    values: Floats
    row_lower: Floats
    row_upper: Floats

    @property
    def column_count(self) -> int:
        return len(self.cost)

    @property
    def row_count(self) -> int:
        return len(self.row_lower)

    @cached_property
    def objective_step(self) -> float:
        """A number that divides every difference of objectives, or 0 if none is known."""
        if not self.is_integer[self.cost != 0].all():
            return 0.0
        step = float(find_common_steps(self.cost, np.zeros(self.column_count, np.int64), 1)[0])
        return step if np.abs(self.cost).max(initial=0) <= _MAX_COST_STEPS * step else 0.0

    @cached_property
    def row_magnitudes(self) -> Floats:
        """The largest absolute coefficient of each row; 1 for an empty row."""
        magnitudes = np.zeros(self.row_count)
        np.maximum.at(magnitudes, self.rows, np.abs(self.values))
        return np.where(magnitudes > 0, magnitudes, 1.0)

    @cached_property
    def is_well_scaled(self) -> bool:
        """Whether the numbers are within the range in which a bound from HiGHS is trusted."""
        has_integer = self.sum_by_row(self.is_integer[self.columns]) > 0
        max_ratios = np.where(has_integer, _MAX_INTEGER_ROW_RATIO, _MAX_REAL_ROW_RATIO)
        bounds, row_bounds = np.abs([self.lower, self.upper]), np.abs([self.row_lower, self.row_upper])
        row_bounds = np.where(np.isfinite(row_bounds), row_bounds / self.row_magnitudes, 0)
        bounds = np.where(np.isfinite(bounds), bounds, 0)
        real_bounds = np.append(bounds[:, ~self.is_integer], row_bounds[:, ~has_integer])
        costs = np.abs(self.cost[self.cost != 0])
        return bool(
            (np.abs(self.values) * max_ratios[self.rows] >= self.row_magnitudes[self.rows]).all()
            and (bounds[:, self.is_integer] <= _MAX_INTEGER_VALUE).all()
            and max(bounds.max(initial=0), row_bounds.max(initial=0)) <= _MAX_REAL_VALUE
            and not 0 < real_bounds.max(initial=0) < _MIN_REAL_VALUE
            and (self.is_integer.all() or (costs * _MAX_REAL_ROW_RATIO >= costs.max(initial=0)).all())
        )

    @cached_property
    def is_used(self) -> Bools:
        """Whether each column has a cost or a matrix entry."""
        return (self.cost != 0) | (np.bincount(self.columns, minlength=self.column_count) > 0)

    def sum_by_row(self, entries: Array) -> Floats:
        """Sum `entries`, one for each matrix entry, over each row."""
        return np.bincount(self.rows, entries, self.row_count).astype(float, copy=False)

    def compute_objective(self, solution: Floats) -> float:
        return float(self.cost @ solution) + self.offset

    def satisfies_rows(self, solution: Floats, tolerance: float) -> bool:
        """Return True if each row holds at `solution` to `tolerance` times the magnitude of its terms."""
        terms = self.values * solution[self.columns]
        activities, slack = self.sum_by_row(terms), tolerance * self.sum_by_row(np.abs(terms))
        return bool(((activities + slack >= self.row_lower) & (activities - slack <= self.row_upper)).all())

    def remove_objective(self) -> Milp:
        return replace(self, cost=np.zeros(self.column_count), offset=0.0)

    def select_rows(self, mask: Bools) -> Milp:
        is_kept = mask[self.rows]
        return replace(
            self,
            rows=(np.cumsum(mask) - 1)[self.rows[is_kept]],
            columns=self.columns[is_kept],
            values=self.values[is_kept],
            row_lower=self.row_lower[mask],
            row_upper=self.row_upper[mask],
        )

    def append_rows(self, rows: Ints, columns: Ints, values: Floats, lower: Floats, upper: Floats) -> Milp:
        """Return the program with more rows. `rows` is sorted, and counts from the first new row."""
        return replace(
            self,
            rows=np.append(self.rows, rows + self.row_count),
            columns=np.append(self.columns, columns),
            values=np.append(self.values, values),
            row_lower=np.append(self.row_lower, lower),
            row_upper=np.append(self.row_upper, upper),
        )

    def fix_columns(self, is_free: Bools, solution: Floats) -> Milp:
        """Return the program over the columns in `is_free`, with the others at their values in `solution`.

        Rows that have no free column are dropped, whether or not they hold.
        """
        fixed = np.where(is_free, 0, solution)
        activities, is_kept = self.sum_by_row(self.values * fixed[self.columns]), is_free[self.columns]
        restricted = Milp(
            self.cost[is_free],
            self.compute_objective(fixed),
            self.lower[is_free],
            self.upper[is_free],
            self.is_integer[is_free],
            self.rows[is_kept],
            (np.cumsum(is_free) - 1)[self.columns[is_kept]],
            self.values[is_kept],
            self.row_lower - activities,
            self.row_upper - activities,
        )
        return restricted.select_rows(self.sum_by_row(is_kept) > 0)

    def compute_reduced_costs(self, duals: Floats) -> Floats:
        return self.cost - np.bincount(self.columns, self.values * duals[self.rows], self.column_count)

    def compute_dual_bound(self, duals: Floats, tolerance: float) -> tuple[float, Floats]:
        """Return the Lagrangian bound and the reduced costs for any row `duals` (Neumaier and Shcherbina, 2004).

        A reduced cost within `tolerance` of zero counts as zero where its column is unbounded.
        """
        row_bounds = np.where(duals > 0, self.row_lower, self.row_upper)
        duals = np.where(np.isfinite(row_bounds), duals, 0)
        reduced_costs = self.compute_reduced_costs(duals)
        bounds = np.where(reduced_costs > 0, self.lower, self.upper)
        bounds[np.isinf(bounds) & (np.abs(reduced_costs) <= tolerance)] = 0
        if np.isinf(bounds).any():
            return -math.inf, reduced_costs
        return float(duals @ np.where(duals != 0, row_bounds, 0) + reduced_costs @ bounds) + self.offset, reduced_costs

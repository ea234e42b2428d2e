"""Capacity rows that a binary switches on: `weights @ items <= capacity * gate`, with positive weights."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.solvers.linear.milp import Milp


@dataclass(frozen=True, eq=False)
class GatedRows:
    """No two of the rows share a column. Every item has lower bound 0."""

    rows: Ints
    gates: Ints
    capacities: Floats
    items: Ints
    weights: Floats
    owners: Ints
    """For each item, the index of its row in `rows`."""

    @property
    def item_gates(self) -> Ints:
        return self.gates[self.owners]


def find_gated_rows(milp: Milp) -> GatedRows:
    is_below = (milp.row_upper == 0) & (milp.row_lower == -np.inf)
    signs = np.where(is_below, 1, np.where((milp.row_lower == 0) & (milp.row_upper == np.inf), -1, 0))
    values, columns = milp.values * signs[milp.rows], milp.columns
    is_gate = (values < 0) & (milp.is_integer & (milp.lower == 0) & (milp.upper == 1))[columns]
    is_item = (values > 0) & (milp.lower[columns] == 0)
    is_gated = (milp.sum_by_row(is_gate) == 1) & (milp.sum_by_row(is_item) > 1)
    is_gated &= milp.sum_by_row(~is_gate & ~is_item) == 0
    use_counts = np.bincount(columns, is_gated[milp.rows], milp.column_count)
    is_gated &= milp.sum_by_row(use_counts[columns] > 1) == 0
    is_gate, is_item = is_gate & is_gated[milp.rows], is_item & is_gated[milp.rows]
    owners = (np.cumsum(is_gated) - 1)[milp.rows[is_item]]
    rows = np.flatnonzero(is_gated)
    return GatedRows(rows, columns[is_gate], -values[is_gate], columns[is_item], values[is_item], owners)

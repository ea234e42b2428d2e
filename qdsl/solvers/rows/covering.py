"""Row-weighting local search for covering, after Gao, Yao, Weise and Li (2015).

Each step adds the best column of a violated row, and removes columns until the cost is below the best so far. The rows
that are then violated gain weight.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.rows.program import OptionProgram
from qdsl.solvers.rows.search import CoreSearch

_CORE_RATIOS = (5, 10, 5, math.inf)
"""The unselected columns in the cores of successive runs, for each selected one."""
_MAX_FULL_SCAN, _REMOVAL_WINDOW = 2500, 250
"""With more selected columns than the first, a removal considers only a random window of them."""
_TENURE_RANGE = 3
_RELATIVE_IMPROVEMENT = 1e-12
_SELECTED_COUNT, _VIOLATED_COUNT, _ITERATION = range(3)


class Matrix(NamedTuple):
    """Stored both by column and by row."""

    costs: Floats
    column_starts: Ints
    column_rows: Array
    column_values: Floats
    row_starts: Ints
    row_columns: Array
    row_values: Floats
    row_maxima: Floats


class State(NamedTuple):
    signs: Floats
    """For each column, -1 if it is selected and otherwise 1."""
    scores: Floats
    """The magnitude of the change in weighted violation from flipping each column."""
    flip_times: Ints
    deficits: Floats
    weights: Floats
    selected: Ints
    """The selected columns, and in a second row the position of each column among them."""
    violated: Ints
    """The same for the violated rows."""
    counts: Ints
    costs: Floats
    """The current cost, and the cost that an improvement must be below."""
    is_best: Bools


class CoveringSearch(CoreSearch):
    def search_core(self, slices: Iterator[tuple[float, int]]) -> None:
        program, reduced_costs = self.program, self.prices.reduced_costs
        is_free = program.costs[1::2] <= program.costs[::2]
        chosen = self.chosen | is_free
        is_selected, ratio = chosen % 2 == 1, _CORE_RATIOS[self.run_count % len(_CORE_RATIOS)]
        candidates = np.flatnonzero(~is_selected & (reduced_costs[1::2] <= self.objective - self.prices.bound))
        if self.objective < math.inf and ratio < math.inf:
            candidates = candidates[np.argsort(reduced_costs[1::2][candidates])[: int(ratio * is_selected.sum())]]
        is_core = is_selected & ~is_free
        is_core[candidates] = True
        core, start = program.build_core(is_core[program.groups], chosen)
        matrix, state = _build_arrays(core, start % 2 == 1)
        if not len(start) or (np.bincount(core.entry_rows, core.entry_values, len(core.limits)) > core.limits).any():
            self.offer_choice(self.chosen | is_free if self.objective < math.inf else self.chosen | 1)
            return
        for _, work in slices:
            cutoff = state.costs[1]
            run_row_weighting(matrix, state, work, self.rng)
            if state.costs[1] < cutoff:
                self.offer_core_choice(core, core.group_starts[:-1] + state.is_best)
        if self.objective == math.inf:
            self.offer_core_choice(core, core.group_starts[:-1] + (state.signs < 0))

    def complete_choice(self) -> None:
        """Select every column of the violated rows."""
        program, chosen = self.program, self.chosen.copy()
        options = program.entry_options[program.compute_excesses(chosen)[program.entry_rows] > 0]
        chosen[program.groups[options]] = options
        self.offer_choice(chosen)


def _build_arrays(core: OptionProgram, is_selected: Bools) -> tuple[Matrix, State]:
    columns, rows, magnitudes = core.entry_options // 2, core.entry_rows, core.row_magnitudes
    values, order, row_count = -core.entry_values / magnitudes[rows], np.argsort(rows, kind="stable"), len(core.limits)
    maxima, costs = np.zeros(row_count), core.costs[1::2] - core.costs[::2]
    np.maximum.at(maxima, rows, values)
    matrix = Matrix(
        costs,
        core.entry_starts[::2].copy(),
        rows.astype(np.uint32),
        values,
        compute_offsets(np.bincount(rows, minlength=row_count)),
        columns[order].astype(np.uint32),
        values[order],
        maxima,
    )
    signs, deficits = 1 - 2.0 * is_selected, core.compute_excesses(2 * np.flatnonzero(is_selected) + 1) / magnitudes
    changes = np.maximum(deficits[rows] - signs[columns] * values, 0) - np.maximum(deficits[rows], 0)
    state = State(
        signs,
        np.bincount(columns, np.abs(changes), len(costs)).astype(float),
        np.full(len(costs), -_TENURE_RANGE - 1),
        deficits,
        np.ones(row_count),
        _list_members(is_selected),
        _list_members(deficits > 0),
        np.array([is_selected.sum(), (deficits > 0).sum(), 0]),
        np.array([costs @ is_selected, np.inf]),
        is_selected.copy(),
    )
    return matrix, state


def _list_members(is_member: Bools) -> Ints:
    order = np.argsort(~is_member, kind="stable")
    return np.array([order, np.argsort(order)])


@kernel
def run_row_weighting(matrix: Matrix, state: State, work_limit: int, rng: Array) -> None:
    counts, costs, work, added = state.counts, state.costs, 0, -1
    while work < work_limit:
        if counts[_SELECTED_COUNT] and (costs[0] >= costs[1] or not counts[_VIOLATED_COUNT]):
            size = counts[_SELECTED_COUNT] if counts[_SELECTED_COUNT] <= _MAX_FULL_SCAN else _REMOVAL_WINDOW
            start = draw_integer(rng, counts[_SELECTED_COUNT] - size + 1)
            column, work = (
                _choose_removal(matrix, state, state.selected[0, start : start + size], added),
                work + 2 * size,
            )
            # Recording waits until no column is redundant, since it copies the whole state.
            if not counts[_VIOLATED_COUNT] and state.scores[column] > 0 and costs[0] < costs[1]:
                work += _record_solution(state)
        elif counts[_VIOLATED_COUNT]:
            counts[_ITERATION] += 1
            if costs[1] < np.inf:
                work += _raise_weights(matrix, state)
            row = state.violated[0, draw_integer(rng, counts[_VIOLATED_COUNT])]
            column = added = _choose_addition(matrix, state, row, 1 + draw_integer(rng, _TENURE_RANGE))
            work += 3 * (matrix.row_starts[row + 1] - matrix.row_starts[row])
        else:
            _record_solution(state)
            return
        work += _flip_column(matrix, state, column)


@helper
def _record_solution(state: State) -> int:
    state.costs[1] = state.costs[0] * (1 - _RELATIVE_IMPROVEMENT)
    for column in range(len(state.signs)):
        state.is_best[column] = state.signs[column] < 0
    return len(state.signs) // 4


@helper
def _choose_removal(matrix: Matrix, state: State, candidates: Ints, protected: int) -> int:
    """Return the candidate that loses least for its cost, and among equals the earliest selected."""
    best, best_loss = candidates[0], np.inf
    for column in candidates:
        loss = state.scores[np.uint64(column)] / matrix.costs[np.uint64(column)]
        if (
            loss <= best_loss
            and column != protected
            and (loss < best_loss or state.flip_times[column] < state.flip_times[best])
        ):
            best, best_loss = column, loss
    return best


@helper
def _choose_addition(matrix: Matrix, state: State, row: int, tenure: int) -> int:
    """Return the unselected column of `row` that gains most for its cost. A recently removed one is the last resort."""
    best, best_gain, last_time = -1, -1.0, state.counts[_ITERATION] - tenure
    for entry in range(np.uint64(matrix.row_starts[row]), np.uint64(matrix.row_starts[row + 1])):
        column = matrix.row_columns[entry]
        gain = state.scores[column] / matrix.costs[column] if state.flip_times[column] < last_time else 0.0
        if (
            gain >= best_gain
            and state.signs[column] > 0
            and (gain > best_gain or state.flip_times[column] < state.flip_times[best])
        ):
            best, best_gain = np.int64(column), gain  # type: ignore[assignment]
    return best


@helper
def _raise_weights(matrix: Matrix, state: State) -> int:
    work = 0
    for index in range(state.counts[_VIOLATED_COUNT]):
        row = state.violated[0, index]
        state.weights[row] += 1
        for entry in range(np.uint64(matrix.row_starts[row]), np.uint64(matrix.row_starts[row + 1])):
            column = matrix.row_columns[entry]
            state.scores[column] += _compute_effect(state.deficits[row], matrix.row_values[entry], state.signs[column])
        work += 10 + 2 * (matrix.row_starts[row + 1] - matrix.row_starts[row])
    return work


@helper
def _compute_effect(deficit: float, value: float, sign: float) -> float:
    """Return the magnitude of the change in a row's violation from flipping a column with the entry `value`."""
    return abs(max(deficit - sign * value, 0.0) - max(deficit, 0.0))


@helper
def _flip_column(matrix: Matrix, state: State, column: int) -> int:
    """Flip `column`, and return the work."""
    sign, score, work = state.signs[column], state.scores[column], 40
    for entry in range(np.uint64(matrix.column_starts[column]), np.uint64(matrix.column_starts[column + 1])):
        row = matrix.column_rows[entry]
        old, weight = state.deficits[row], state.weights[row]
        new = state.deficits[row] = old - sign * matrix.column_values[entry]
        work += 5
        if max(old, new) <= -matrix.row_maxima[row]:
            continue
        for index in range(np.uint64(matrix.row_starts[row]), np.uint64(matrix.row_starts[row + 1])):
            other, value = matrix.row_columns[index], matrix.row_values[index]
            other_sign = state.signs[other]
            state.scores[other] += weight * (
                _compute_effect(new, value, other_sign) - _compute_effect(old, value, other_sign)
            )
        work += 10 + 2 * (matrix.row_starts[row + 1] - matrix.row_starts[row])
        if (old > 0) != (new > 0):
            _set_membership(state.violated, state.counts, _VIOLATED_COUNT, np.int64(row), new > 0)
    # Flipping back would undo the same change.
    state.signs[column], state.scores[column], state.flip_times[column] = -sign, score, state.counts[_ITERATION]
    state.costs[0] += sign * matrix.costs[column]
    _set_membership(state.selected, state.counts, _SELECTED_COUNT, column, sign > 0)
    return work


@helper
def _set_membership(members: Ints, counts: Ints, counter: int, element: int, is_member: bool) -> None:
    """Move `element` into or out of the first `counts[counter]` entries of `members[0]`."""
    boundary = counts[counter] if is_member else counts[counter] - 1
    position, other = members[1, element], members[0, boundary]
    members[0, position], members[1, other] = other, position
    members[0, boundary], members[1, element] = element, boundary
    counts[counter] += 1 if is_member else -1

"""Rounding of hard constraints with no common step to integer coefficients, admitting no infeasible point."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.bqm.tightening import select_rows
from qdsl.problem import ConstraintBlock, Polynomials

type NoteCallback = Callable[[tuple[int, str]], None]
"""Receives a source statement and the text of a note about it."""

_MAX_ENUMERATED_POINTS = 1 << 16  # of one row
_ENUMERATION_BUDGET = 1 << 21  # points per statement
_MIN_ROW_WORK = 1000  # the fixed cost of a row, in points
_MAX_SCALE_EXPONENT = 20
_STEPS_PER_COEFFICIENT = 1 << 12  # steps in the mean coefficient, where a row is too long to enumerate

ROUNDED_INEQUALITY_NOTE = (
    "its coefficients have no common step, so the BQM may exclude feasible points very near the bound"
)
UNROUNDED_EQUALITY_NOTE = (
    "its coefficients have no common step, so a ground state may violate it slightly; solutions are still checked"
)


def round_constraints(rows: ConstraintBlock, domain_sizes: Ints, add_note: NoteCallback) -> list[ConstraintBlock]:
    """Return `rows` with integer coefficients. Long equalities are only scaled, so that a violation of 1 is small."""
    if rows.is_integer.all():
        return [rows]
    blocks, rows = [select_rows(rows, rows.is_integer)], select_rows(rows, ~rows.is_integer)
    is_remaining, budget = np.ones(len(rows), bool), _ENUMERATION_BUDGET
    exact = []
    for row_index in range(len(rows)):
        if budget <= 0:
            break
        row, work = _round_by_enumeration(rows.select(np.array([row_index])), domain_sizes)
        budget -= max(work, _MIN_ROW_WORK)
        if row is not None:
            is_remaining[row_index] = False
            exact.append(row)
    if exact:
        columns = (
            np.concatenate([getattr(row, name) for row in exact]) for name in ("lower", "upper", "weight", "is_integer")
        )
        lower, upper, weight, is_integer = columns
        blocks.append(
            ConstraintBlock(
                Polynomials.stack([row.expressions for row in exact]),
                lower,
                upper,
                weight,
                is_integer,
                True,
                rows.source,
            )
        )
    if is_remaining.any():
        blocks += _round_conservatively(select_rows(rows, is_remaining), domain_sizes, add_note)
    return blocks


def _round_by_enumeration(row: ConstraintBlock, domain_sizes: Ints) -> tuple[ConstraintBlock | None, int]:
    """Return the coarsest rounding of `row` that preserves its feasible set, or None, and the number of points."""
    used = np.unique(np.concatenate([np.zeros(0, int), *(block.variables.ravel() for block in row.expressions.blocks)]))
    count = math.prod(domain_sizes[used].tolist())
    if count > _MAX_ENUMERATED_POINTS:
        return None, 0
    points = np.indices(domain_sizes[used]).reshape(len(used), count).T
    local_ids = np.zeros(len(domain_sizes), np.int64)
    local_ids[used] = np.arange(len(used))
    is_feasible = replace(row, expressions=row.expressions.rename_variables(local_ids)).compute_violations(points)[
        :, 0
    ] <= row.compute_tolerances(domain_sizes)
    largest = max((np.abs(block.coefficient).max() for block in row.expressions.blocks), default=1)
    for power in range(_MAX_SCALE_EXPONENT + 1):
        rounded_row = _scale_and_round(row, np.array([2.0**power / largest]), np.rint)
        values = rounded_row.expressions.rename_variables(local_ids).evaluate(points)[:, 0]
        lower, upper = (values[is_feasible].min(), values[is_feasible].max()) if is_feasible.any() else (1, 0)
        if not ((lower <= values) & (values <= upper) & ~is_feasible).any():
            return replace(rounded_row, lower=np.array([lower], float), upper=np.array([upper], float)), count
    return None, count


def _round_conservatively(rows: ConstraintBlock, domain_sizes: Ints, add_note: NoteCallback) -> list[ConstraintBlock]:
    """Round each side of each inequality in `rows` towards infeasibility, using that value indices are non-negative."""
    magnitudes = sum(np.bincount(b.row, np.abs(b.coefficient), len(rows)) for b in rows.expressions.blocks)
    scale = _STEPS_PER_COEFFICIENT * rows.expressions.term_counts / magnitudes
    minimum, maximum = rows.expressions.compute_bounds(domain_sizes)
    is_equality, margin = rows.lower == rows.upper, rows.compute_tolerances(domain_sizes)
    exceeds_upper, exceeds_lower = (
        ~is_equality & (maximum > rows.upper + margin),
        ~is_equality & (minimum < rows.lower - margin),
    )
    infinite = np.full(len(rows), np.inf)
    upper, lower = _scale_and_round(rows, scale, np.ceil), _scale_and_round(rows, scale, np.floor)
    upper = replace(upper, lower=-infinite, upper=np.floor(upper.upper + margin * scale))
    lower = replace(lower, lower=np.ceil(lower.lower - margin * scale), upper=infinite)
    for text, applies in (
        (ROUNDED_INEQUALITY_NOTE, exceeds_upper | exceeds_lower),
        (UNROUNDED_EQUALITY_NOTE, is_equality),
    ):
        if applies.any():
            add_note((rows.source, text))
    unrounded = replace(_scale_and_round(rows, scale, np.asarray), is_integer=rows.is_integer)
    return [select_rows(upper, exceeds_upper), select_rows(lower, exceeds_lower), select_rows(unrounded, is_equality)]


def _scale_and_round(rows: ConstraintBlock, scale: Floats, rounding: Callable[[Floats], Array]) -> ConstraintBlock:
    blocks = [
        replace(block, coefficient=rounding(block.coefficient * scale[block.row])) for block in rows.expressions.blocks
    ]
    expressions = Polynomials.from_blocks(
        np.zeros(len(rows)), (block.select(block.coefficient != 0) for block in blocks)
    )
    lower, upper = ((side - rows.expressions.constant) * scale for side in (rows.lower, rows.upper))
    return ConstraintBlock(
        expressions, lower, upper, rows.weight / scale**2, np.ones(len(rows), bool), True, rows.source
    )

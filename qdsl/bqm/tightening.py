"""Tightening of hard constraints: coprime integer coefficients, and bounds that the expressions can attain."""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.problem import ConstraintBlock, Polynomials, Problem
from qdsl.problem.bounds import compute_indicator_bounds


def tighten_constraints(rows: ConstraintBlock, problem: Problem) -> ConstraintBlock:
    """Return the hard `rows` that can be violated, each divided by the GCD of its coefficients.

    A redundant bound becomes infinite. An infeasible row becomes `1 <= 0`.
    """
    divisor = np.where(rows.is_integer, np.maximum(_compute_row_gcds(rows), 1), 1)
    blocks = (replace(block, coefficient=block.coefficient / divisor[block.row]) for block in rows.expressions.blocks)
    expressions = Polynomials.from_blocks(np.zeros(len(rows)), blocks)
    lower, upper = (
        (rows.lower - rows.expressions.constant) / divisor,
        (rows.upper - rows.expressions.constant) / divisor,
    )
    lower, upper = (
        np.where(rows.is_integer, np.ceil(lower), lower),
        np.where(rows.is_integer, np.floor(upper), upper),
    )
    minimum, maximum = compute_indicator_bounds(expressions, problem.domain_sizes, problem.parents)
    is_infeasible = rows.is_integer & (np.maximum(lower, minimum) > np.minimum(upper, maximum))
    lower = np.where(is_infeasible | (rows.is_integer & (lower <= minimum)), -np.inf, lower)
    upper = np.where(is_infeasible, 0, np.where(rows.is_integer & (upper >= maximum), np.inf, upper))
    if is_infeasible.any():
        expressions = expressions.scale_rows(~is_infeasible).add_constant(is_infeasible)
    rows = replace(rows, expressions=expressions, lower=lower, upper=upper, weight=rows.weight * divisor**2)
    return select_rows(rows, np.isfinite(lower) | np.isfinite(upper))


def select_rows(rows: ConstraintBlock, mask: Bools) -> ConstraintBlock:
    """Return the `rows` selected by `mask`, without copying if that is all of them."""
    return rows if mask.all() else rows.select(np.flatnonzero(mask))


def _compute_row_gcds(rows: ConstraintBlock) -> Ints:
    gcds = np.zeros(len(rows), np.int64)
    for block in rows.expressions.blocks:
        magnitudes = np.abs(block.coefficient)
        np.gcd.at(gcds, block.row, np.where(magnitudes < 2**53, magnitudes, 1).astype(np.int64))
    return gcds

"""Compiled evaluation of a problem's polynomials, definitions and tables, from scratch.

It has two stages: what depends only on modes, which is computed before a schedule is decoded, and what depends on
times.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from qdsl.problem import Polynomials, Problem
from qdsl.problem.dependencies import find_dependent_rows, mark_dependents
from qdsl.solvers.jit.compile import helper


class Expressions(NamedTuple):
    """Term t of an expression multiplies `variables[variable_offsets[t] : variable_offsets[t + 1]]`."""

    constant: Floats
    term_offsets: Array
    coefficient: Floats
    variable_offsets: Array
    variables: Array


class Stage(NamedTuple):
    """`expressions` holds those of the definitions, then the rows, and last the cost."""

    expressions: Expressions
    defined: Ints
    definition_offsets: Ints
    is_threshold: Bools
    rows: Floats
    """The lower bound, upper bound, weight and tolerance of each row. The weight of a hard row is NaN."""
    factor_offsets: Ints
    factor_terms: Ints
    """The variable and stride of each member of a scope."""
    entry_offset: Ints
    factor_weight: Floats
    entries: Floats


def concatenate_arrays(parts: Sequence[Array], dtype: type = np.int64) -> Array:
    return np.concatenate([np.zeros(0, dtype), *parts]).astype(dtype)


def flatten_expressions(polynomials: Polynomials) -> Expressions:
    blocks = polynomials.blocks
    order = np.argsort(concatenate_arrays([block.row for block in blocks]), kind="stable")
    degrees = concatenate_arrays([np.full(len(block), block.degree) for block in blocks])
    variables = concatenate_arrays([block.variables.ravel() for block in blocks], np.uint32)
    return Expressions(
        polynomials.constant.astype(float),
        compute_offsets(polynomials.term_counts).astype(np.uint32),
        concatenate_arrays([block.coefficient for block in blocks], float)[order],
        compute_offsets(degrees[order]).astype(np.uint32),
        variables[np.argsort(np.repeat(np.argsort(order), degrees), kind="stable")],
    )


def build_stages(problem: Problem, is_time: Bools) -> tuple[Stage, Stage]:
    """Return the two stages of `problem`. Neither defines a variable that `is_time`."""
    is_dependent = mark_dependents(problem, is_time)
    return _build_stage(problem, is_time, is_dependent, False), _build_stage(problem, is_time, is_dependent, True)


def _build_stage(problem: Problem, is_time: Bools, is_dependent: Bools, is_timed: bool) -> Stage:
    parts, defined, counts, is_threshold, rows = [], [], [], [], [np.zeros((0, 4))]
    for definition in problem.definitions:
        is_selected = (is_dependent[definition.variables] == is_timed) & ~is_time[definition.variables]
        parts.append(definition.expressions.take_rows(np.flatnonzero(is_selected[definition.owner])))
        defined.append(definition.variables[is_selected])
        counts.append(np.bincount(definition.owner, minlength=len(is_selected))[is_selected])
        is_threshold.append(np.full(is_selected.sum(), definition.kind == "at_least"))
    for block in problem.constraints:
        selected = block.select(np.flatnonzero(find_dependent_rows(block.expressions, is_dependent) == is_timed))
        weight = np.full(len(selected), np.nan) if block.is_hard else selected.weight
        parts.append(selected.expressions)
        rows.append(
            np.column_stack([selected.lower, selected.upper, weight, selected.compute_tolerances(problem.domain_sizes)])
        )
    cost = problem.sum_costs()
    blocks = (block.select(is_dependent[block.variables].any(axis=1) == is_timed) for block in cost.blocks)
    parts.append(Polynomials.from_blocks(cost.constant * is_timed, blocks))
    factors = [each.select(is_dependent[each.scope].any(axis=1) == is_timed) for each in problem.factors]
    factors = [each for each in factors if len(each)]
    entry_offsets = compute_offsets(np.array([len(each.entries) for each in factors], np.int64))
    return Stage(
        flatten_expressions(Polynomials.stack(parts)),
        concatenate_arrays(defined),
        compute_offsets(concatenate_arrays(counts)),
        concatenate_arrays(is_threshold, bool),
        np.ascontiguousarray(np.concatenate(rows)),
        compute_offsets(concatenate_arrays([np.full(len(each), each.scope.shape[1]) for each in factors])),
        concatenate_arrays([np.stack([each.scope, each.strides], -1).ravel() for each in factors]).reshape(-1, 2),
        concatenate_arrays([each.offset + start for each, start in zip(factors, entry_offsets, strict=False)]),
        concatenate_arrays([np.full(len(each), np.nan) if each.is_hard else each.weight for each in factors], float),
        concatenate_arrays([each.entries for each in factors], float),
    )


@helper
def set_value(values: Ints, first_indicator: Ints, variable: int, value: int) -> None:
    if first_indicator[variable] >= 0:
        values[first_indicator[variable] + values[variable]] = 0
        values[first_indicator[variable] + value] = 1
    values[variable] = value


@helper
def evaluate_expression(expressions: Expressions, values: Ints, index: int) -> float:
    total, term = expressions.constant[index], np.uint64(expressions.term_offsets[index])
    while term < expressions.term_offsets[index + 1]:
        factor = np.uint64(expressions.variable_offsets[term])
        product = expressions.coefficient[term] * values[expressions.variables[factor]]
        term, factor = term + np.uint64(1), factor + np.uint64(1)
        while factor < expressions.variable_offsets[term]:
            product, factor = product * values[expressions.variables[factor]], factor + np.uint64(1)
        total += product
    return total


@helper(inline=False)
def evaluate_stage(stage: Stage, values: Ints, first_indicator: Ints) -> tuple[float, float]:
    """Set the variables that `stage` defines, and return its objective and its total violation."""
    for index in range(len(stage.defined)):
        value = -np.inf
        for expression in range(stage.definition_offsets[index], stage.definition_offsets[index + 1]):
            value = max(value, evaluate_expression(stage.expressions, values, expression))
        set_value(
            values, first_indicator, stage.defined[index], int(value >= 0 if stage.is_threshold[index] else value)
        )
    first_row = stage.definition_offsets[-1]
    objective, violation = evaluate_expression(stage.expressions, values, first_row + len(stage.rows)), 0.0
    for row in range(len(stage.rows)):
        value = evaluate_expression(stage.expressions, values, first_row + row)
        distance = max(stage.rows[row, 0] - value, value - stage.rows[row, 1], 0.0)
        if not np.isnan(stage.rows[row, 2]):
            objective += stage.rows[row, 2] * distance * distance
        elif distance > stage.rows[row, 3]:
            violation += max(distance, 1.0)
    for factor in range(len(stage.entry_offset)):
        entry = stage.entry_offset[factor]
        for member in range(stage.factor_offsets[factor], stage.factor_offsets[factor + 1]):
            entry += values[stage.factor_terms[member, 0]] * stage.factor_terms[member, 1]
        if np.isnan(stage.factor_weight[factor]):
            violation += stage.entries[entry]
        else:
            objective += stage.factor_weight[factor] * stage.entries[entry]
    return objective, violation

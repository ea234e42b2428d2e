"""Centring and scaling: smaller coefficients for the same feasible set and the same objective on it."""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, find_unique_rows
from qdsl.bqm.algebra import find_nonlinear_rows
from qdsl.bqm.resolution import concatenate_coefficients
from qdsl.problem import ConstraintBlock, Cost, Polynomials, Problem

_MAX_EXACT_INTEGER = 2.0**53


@dataclass(frozen=True, eq=False)
class _FixedSums:
    """Disjoint groups of variables, each with the same sum in every feasible assignment."""

    group: Ints
    """For each variable, its group, or -1."""
    totals: Floats


def condition_problem(problem: Problem) -> Problem:
    """Return `problem` with its linear terms and tables centred, and its hard constraints scaled down.

    A constraint with a user's weight is unchanged, since that weight applies to the violation as written.
    """
    fixed_sums, defining_rows = _find_fixed_sums(problem)
    costs = [_centre_cost(cost, fixed_sums, problem.domain_sizes) for cost in problem.costs]
    constraints = []
    for rows, is_defining in zip(problem.constraints, defining_rows, strict=True):
        # Beyond 2^53 the constant of a centred row would be rounded.
        lower, upper = rows.expressions.compute_bounds(problem.domain_sizes)
        is_eligible = ~is_defining & (np.abs(lower) + np.abs(upper) < _MAX_EXACT_INTEGER)
        if rows.is_hard:
            is_eligible &= np.isnan(rows.weight) & rows.is_integer
        rows = replace(rows, expressions=_centre_linear_terms(rows.expressions, fixed_sums, is_eligible))
        constraints.append(_reduce_coefficients(rows, problem.domain_sizes, is_eligible) if rows.is_hard else rows)
    tables = []
    for factors in problem.factors:
        if not factors.is_hard and len(factors):
            centre = float(np.clip(0, factors.entries.min(), factors.entries.max()))
            costs.append(Cost(Polynomials(np.array([centre * factors.weight.sum()])), factors.source))
            factors = replace(factors, entries=factors.entries - centre)
        tables.append(factors)
    return replace(problem, costs=tuple(costs), constraints=tuple(constraints), factors=tuple(tables))


def _find_fixed_sums(problem: Problem) -> tuple[_FixedSums, list[Bools]]:
    """Return the groups from indicators and cardinality constraints, and for each block the rows that define one."""
    count, parents = len(problem.domain_sizes), problem.parents
    group, totals = np.where(parents != np.arange(count), parents, -1), [np.ones(count)]
    defining_rows = []
    for rows in problem.constraints:
        is_defining = rows.is_hard & rows.is_integer & np.isnan(rows.weight) & (rows.lower == rows.upper)
        is_defining &= ~find_nonlinear_rows(rows.expressions) & (rows.expressions.term_counts > 1)
        if is_defining.any():
            terms = rows.expressions.blocks[0]
            variables, common = terms.variables[:, 0], np.ones(len(rows))
            common[terms.row] = terms.coefficient
            is_defining[terms.row[(terms.coefficient != common[terms.row]) | (group[variables] >= 0)]] = False
            first_row = np.full(count, len(rows))
            np.minimum.at(first_row, variables[is_defining[terms.row]], terms.row[is_defining[terms.row]])
            is_defining[terms.row[first_row[variables] != terms.row]] = False
            selected = is_defining[terms.row]
            group[variables[selected]] = sum(map(len, totals)) + terms.row[selected]
            totals.append(np.where(is_defining, (rows.lower - rows.expressions.constant) / common, 0))
        defining_rows.append(is_defining)
    return _FixedSums(group, np.concatenate(totals)), defining_rows


def _centre_cost(cost: Cost, fixed_sums: _FixedSums, domain_sizes: Ints) -> Cost:
    """Centre `cost`, unless merging its like terms would round: centring would then hide that error."""
    merged, coefficients = cost.polynomial.merge_terms(domain_sizes == 2), concatenate_coefficients(cost.polynomial)
    sums_exactly = (coefficients == np.rint(coefficients)).all() and np.abs(coefficients).sum() < _MAX_EXACT_INTEGER
    if merged.term_count < len(coefficients) and not sums_exactly:
        return cost
    return Cost(_centre_linear_terms(merged, fixed_sums, np.ones(1, bool)), cost.source)


def _centre_linear_terms(expressions: Polynomials, fixed_sums: _FixedSums, is_eligible: Bools) -> Polynomials:
    """Move the part that all of a group's coefficients share into the constant, in the rows marked `is_eligible`."""
    if not expressions.blocks or expressions.blocks[0].degree > 1:
        return expressions
    terms, *nonlinear = expressions.blocks
    group = fixed_sums.group[terms.variables[:, 0]]
    first, pair = find_unique_rows(np.column_stack([terms.row, group + 1]))
    minima, maxima = np.full(len(first), np.inf), np.full(len(first), -np.inf)
    np.minimum.at(minima, pair, terms.coefficient)
    np.maximum.at(maxima, pair, terms.coefficient)
    row, group = terms.row[first], group[first]
    is_complete = (group >= 0) & (np.bincount(pair) == np.bincount(fixed_sums.group + 1)[group + 1])
    shifts = np.where(is_complete & is_eligible[row], np.clip(0, minima, maxima), 0)
    constant = expressions.constant + np.bincount(row, shifts * fixed_sums.totals[group], len(expressions))
    terms = replace(terms, coefficient=terms.coefficient - shifts[pair])
    return Polynomials.from_blocks(constant, [terms.select(terms.coefficient != 0), *nonlinear])


def _reduce_coefficients(rows: ConstraintBlock, domain_sizes: Ints, is_eligible: Bools) -> ConstraintBlock:
    """Scale down the integer rows whose coefficients are all near multiples of one large base.

    Such a row is `base * q + r` with integer-valued q and `|r| <= radius`. It compares with a bound by q first and
    by r second, for any base above `2 * radius + 1`, so the smallest such base keeps the feasible set.
    """
    is_eligible = is_eligible & ~find_nonlinear_rows(rows.expressions) & (rows.expressions.term_counts > 0)
    if not is_eligible.any():
        return rows
    terms, *nonlinear = rows.expressions.blocks
    magnitudes, maxima = np.abs(terms.coefficient), np.ones(len(rows))
    np.maximum.at(maxima, terms.row, magnitudes)
    # Coefficients below the square root of the largest belong to the remainder.
    is_large, base = magnitudes**2 >= maxima[terms.row], maxima.copy()
    np.minimum.at(base, terms.row[is_large], magnitudes[is_large])
    quotients = np.rint(terms.coefficient / base[terms.row])
    remainders = terms.coefficient - quotients * base[terms.row]
    radius = np.bincount(terms.row, np.abs(remainders) * (domain_sizes[terms.variables[:, 0]] - 1), len(rows))
    new_base = 2 * radius + 2
    is_reduced = is_eligible & (new_base < base)

    def reduce_bound(bound: Floats) -> Floats:
        is_moved = is_reduced & np.isfinite(bound)
        target = np.where(is_moved, bound - rows.expressions.constant, 0)
        quotient = np.rint(target / base)
        remainder = np.clip(target - quotient * base, -radius - 1, radius + 1)
        return np.where(is_moved, quotient * new_base + remainder, bound)

    coefficients = np.where(is_reduced[terms.row], quotients * new_base[terms.row] + remainders, terms.coefficient)
    constant = np.where(is_reduced, 0, rows.expressions.constant)
    expressions = Polynomials.from_blocks(constant, [replace(terms, coefficient=coefficients), *nonlinear])
    return replace(rows, expressions=expressions, lower=reduce_bound(rows.lower), upper=reduce_bound(rows.upper))

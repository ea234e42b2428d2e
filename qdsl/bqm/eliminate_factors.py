"""Elimination of table factors and definitions: polynomials and hard constraints over additional variables."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.bqm.algebra import build_linear, check_bit_count, make_term_guard
from qdsl.bqm.step_bounds import DOWN, UP, compute_step_costs, count_locks
from qdsl.problem import ConstraintBlock, Cost, Definition, Encoding, Polynomials, Problem
from qdsl.problem.tables import expand_factors


@dataclass(frozen=True, eq=False)
class PolynomialProblem:
    """`problem` has no factors or definitions. Its minimum for fixed decisions is the objective of `original`."""

    original: Problem
    problem: Problem
    tables: tuple[ConstraintBlock, ...]
    """The constraint blocks that were hard factors: each expression is 1 where violated, else 0."""
    sources: Ints
    """The source statement of each variable; -1 for a decision or an indicator."""
    additions: tuple[Callable[[Ints], Array], ...]
    """For each batch of added variables, the function that computes its value indices from all earlier ones."""

    def complete_assignments(self, decisions: Array) -> Ints:
        """Return the value indices of all variables, given those of the `decisions`."""
        assignments = self.original.complete_assignments(decisions)
        for addition in self.additions:
            assignments = np.hstack([assignments, addition(assignments).astype(np.int64)])
        return assignments

    def build_names(self) -> list[str]:
        """Return each variable's name; an indicator's is empty."""
        names = self.problem.names.format_names() + [""] * (len(self.sources) - self.problem.decision_count)
        for number, variable in enumerate(np.flatnonzero(self.sources >= 0).tolist()):
            names[variable] = f"aux:{number}"
        return names


def eliminate_factors(problem: Problem) -> PolynomialProblem:
    """Return `problem` with its factors and definitions rewritten as polynomials and hard constraints."""
    rewritten = PolynomialProblem(
        problem, replace(problem, factors=(), definitions=()), (), np.full(len(problem.domain_sizes), -1), ()
    )
    rewritten = _eliminate_tables(_add_indicators(rewritten))
    # A definition's own constraints affect the monotonicity of the earlier variables in it.
    for definition in reversed(problem.definitions):
        rewritten.sources[definition.variables] = definition.source
        if definition.kind in ("quotient", "remainder"):
            rewritten = _eliminate_division(rewritten, definition)
            continue
        is_monotone = _find_monotone_directions(rewritten.problem)[:, definition.variables]
        rewritten = (_eliminate_maximum if definition.kind == "max" else _eliminate_threshold)(
            rewritten, definition, is_monotone
        )
    return rewritten


def _add_variables(
    rewritten: PolynomialProblem, domain_sizes: Ints, encoding: Encoding, source: int, encoder: Callable[[Ints], Array]
) -> tuple[PolynomialProblem, Ints]:
    problem, count = rewritten.problem, len(domain_sizes)
    extended = replace(
        problem,
        domain_sizes=np.concatenate([problem.domain_sizes, domain_sizes]),
        encodings=np.concatenate([problem.encodings, np.full(count, encoding, np.int8)]),
        first_indicator=np.concatenate([problem.first_indicator, np.full(count, -1)]),
    )
    sources = np.concatenate([rewritten.sources, np.full(count, source)])
    rewritten = replace(rewritten, problem=extended, sources=sources, additions=(*rewritten.additions, encoder))
    return rewritten, len(problem.domain_sizes) + np.arange(count)


def _add_indicators(rewritten: PolynomialProblem) -> PolynomialProblem:
    problem = rewritten.original
    is_in_scope = np.zeros(len(problem.domain_sizes), bool)
    for factors in problem.factors:
        is_in_scope[factors.scope] = True
    indicated = np.flatnonzero(is_in_scope & (problem.domain_sizes > 2) & (problem.first_indicator < 0))
    if not len(indicated):
        return rewritten
    domain_sizes = problem.domain_sizes[indicated]
    span = problem.sources[problem.factors[0].source]
    check_bit_count(problem, float(domain_sizes.sum(dtype=float)), span)
    parent, value_index = indicated[compute_segment_ids(domain_sizes)], concatenate_ranges(0, domain_sizes)
    rewritten, added = _add_variables(
        rewritten, np.full(len(value_index), 2), Encoding.INDICATOR, -1, lambda x: x[:, parent] == value_index
    )
    rewritten.problem.first_indicator[indicated] = added[compute_offsets(domain_sizes)[:-1]]
    return rewritten


def _eliminate_tables(rewritten: PolynomialProblem) -> PolynomialProblem:
    problem, costs, tables = rewritten.problem, [], []
    for factors in filter(len, rewritten.original.factors):
        expressions = expand_factors(
            factors, problem.domain_sizes, problem.first_indicator, make_term_guard(problem, factors.source)
        )
        if factors.is_hard:
            tables.append(
                replace(_build_hard_constraints(expressions, -np.inf, 0, factors.source), weight=factors.weight)
            )
        else:
            costs.append(Cost(expressions.scale_rows(factors.weight).sum_rows(), factors.source))
    problem = replace(problem, costs=(*problem.costs, *costs), constraints=(*problem.constraints, *tables))
    return replace(rewritten, problem=problem, tables=tuple(tables))


def _find_monotone_directions(problem: Problem) -> Bools:
    """Return whether (directions, variables) a step never worsens the objective or a hard constraint of `problem`."""
    is_monotone = compute_step_costs(problem) <= 0
    for rows in (rows for rows in problem.constraints if rows.is_hard):
        is_monotone &= count_locks(rows, problem.domain_sizes) == 0
    return is_monotone


def _build_hard_constraints(
    expressions: Polynomials, lower: Floats | float, upper: Floats | float, source: int
) -> ConstraintBlock:
    lower, upper, weight = (np.full(len(expressions), value, float) for value in (lower, upper, np.nan))
    return ConstraintBlock(expressions, lower, upper, weight, np.ones(len(expressions), bool), True, source)


def _add_constraints(
    rewritten: PolynomialProblem, source: int, *intervals: tuple[Polynomials, Floats | float, Floats | float]
) -> PolynomialProblem:
    problem = rewritten.problem
    added = [
        _build_hard_constraints(f.merge_terms(problem.domain_sizes == 2), lower, upper, source)
        for f, lower, upper in intervals
        if len(f)
    ]
    return replace(rewritten, problem=replace(problem, constraints=(*problem.constraints, *added)))


def _eliminate_maximum(rewritten: PolynomialProblem, definition: Definition, is_monotone: Bools) -> PolynomialProblem:
    """Rewrite m = max(f) as m >= f if lowering m is monotone; else as m - f = gap, with one selected gap equal to 0."""
    source, domain_sizes = definition.source, rewritten.problem.domain_sizes
    maxima = Polynomials.from_variables(definition.variables[definition.owner])
    margins = Polynomials.add([maxima, definition.expressions.scale_rows(-1)])
    is_epigraph = is_monotone[DOWN, definition.owner]
    rewritten = _add_constraints(rewritten, source, (margins.take_rows(np.flatnonzero(is_epigraph)), 0, np.inf))
    if is_epigraph.all():
        return rewritten
    margins = margins.take_rows(np.flatnonzero(~is_epigraph))
    owner = np.unique(definition.owner[~is_epigraph], return_inverse=True)[1]
    count, max_gaps = int(owner[-1]) + 1, margins.compute_bounds(domain_sizes)[1].astype(np.int64)
    rewritten, gaps = _add_variables(rewritten, max_gaps + 1, Encoding.BINARY, source, margins.evaluate)

    def select_first_tight(assignments: Ints) -> Array:
        tight = assignments[:, gaps] == 0
        earlier = np.cumsum(tight, axis=1) - tight
        return tight & (earlier == earlier[:, np.searchsorted(owner, owner)])

    rewritten, selectors = _add_variables(rewritten, np.full(len(gaps), 2), Encoding.BINARY, source, select_first_tight)
    chosen_gaps = (
        Polynomials.from_variables(gaps)
        .multiply_rows(Polynomials.from_variables(selectors))
        .sum_rows_into(owner, count)
    )
    agreement = Polynomials.add([margins, Polynomials.from_variables(gaps).scale_rows(-1)])
    return _add_constraints(
        rewritten, source, (agreement, 0, 0), (build_linear(count, owner, selectors), 1, 1), (chosen_gaps, 0, 0)
    )


def _eliminate_threshold(rewritten: PolynomialProblem, definition: Definition, is_monotone: Bools) -> PolynomialProblem:
    """Rewrite b = [f >= 0] as the big-M constraint 0 <= f + M(1 - b) < M, with M beyond both bounds of f.

    One side suffices when b is monotone. That form is used where it is an implication, which needs no slack:
    elsewhere both sides together leave the smaller slack.
    """
    minimum, maximum = definition.expressions.compute_bounds(rewritten.problem.domain_sizes)
    only_sets, only_clears = is_monotone[DOWN] & (minimum == -1), is_monotone[UP] & (maximum == 0)
    big_m = np.maximum(-minimum, maximum + 1)
    expressions = Polynomials.add(
        [definition.expressions, Polynomials.from_variables(definition.variables).scale_rows(-big_m)]
    ).add_constant(big_m)
    lower, upper = np.where(only_sets, -np.inf, 0), np.where(only_clears & ~only_sets, np.inf, big_m - 1)
    return _add_constraints(rewritten, definition.source, (expressions, lower, upper))


def _eliminate_division(rewritten: PolynomialProblem, definition: Definition) -> PolynomialProblem:
    """Rewrite q = f // d as 0 <= f - d q < d, and r = f % d as f - d q = r with a new variable q."""
    dividends = definition.expressions.take_rows(2 * np.arange(len(definition.variables)))
    divisors, defined = definition.expressions.constant[1::2], Polynomials.from_variables(definition.variables)
    if definition.kind == "quotient":
        remainders = Polynomials.add([dividends, defined.scale_rows(-divisors)])
        return _add_constraints(rewritten, definition.source, (remainders, 0, divisors - 1))
    max_quotients = (dividends.compute_bounds(rewritten.problem.domain_sizes)[1] // divisors).astype(np.int64)
    rewritten, quotients = _add_variables(
        rewritten, max_quotients + 1, Encoding.BINARY, definition.source, lambda x: dividends.evaluate(x) // divisors
    )
    multiples = Polynomials.from_variables(quotients).scale_rows(-divisors)
    residuals = Polynomials.add([dividends, multiples, defined.scale_rows(-1)])
    return _add_constraints(rewritten, definition.source, (residuals, 0, 0))

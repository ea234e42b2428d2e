"""Linear rows for a problem's defined variables: maxima, thresholds and integer divisions."""

from functools import partial

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.problem import Definition, Polynomials, Problem, Terms
from qdsl.problem.intervals import compute_term_bounds
from qdsl.solvers.linear.builder import MilpBuilder, add_columns_to, make_terms

NO_GATE = -1


def add_definition(definition: Definition, builder: MilpBuilder, is_gated: Bools, gates: Ints) -> None:
    """Add the rows of `definition`. All rows that read its variables must be in `builder` already.

    Where `is_gated[v]` is set, some row already forces `gates[v]` to 1 when variable v is positive.
    """
    if definition.kind in ("quotient", "remainder"):
        return _add_division(definition, builder)
    variables = definition.variables[definition.owner]
    pushed_down, pushed_up = (
        np.flatnonzero(mask[variables]) for mask in (builder.is_pushed_down, builder.is_pushed_up)
    )
    down_rows, up_rows = map(definition.expressions.take_rows, (pushed_down, pushed_up))
    if definition.kind == "max":
        builder.add_rows(add_columns_to(down_rows, variables[pushed_down], -1), upper=0)
        _bound_maximum_above(up_rows, variables[pushed_up], builder)
        return
    flags = Polynomials.from_variables(variables)
    is_implied = partial(_is_gate_enforced, variables[pushed_down], is_gated, gates)
    _add_implication(down_rows, flags.take_rows(pushed_down), builder, is_implied)
    # An integer expression is negative exactly when -1 minus it is non-negative.
    complements = flags.take_rows(pushed_up).scale_rows(-1.0).add_constant(1.0)
    _add_implication(up_rows.scale_rows(-1.0).add_constant(-1.0), complements, builder, None)


def find_gates(problem: Problem) -> Ints:
    """Return, for each variable, a defined variable that is 1 whenever it is positive, or `NO_GATE`."""
    gates = np.full(len(problem.domain_sizes), NO_GATE)
    for definition in problem.definitions:
        expressions = definition.expressions
        if definition.kind == "at_least" and expressions.degree == 1:
            (terms,) = expressions.blocks
            is_disjunction = expressions.compute_bounds(problem.domain_sizes)[0] == -1
            terms = terms.select(is_disjunction[terms.row] & (terms.coefficient > 0))
            gates[terms.variables[:, 0]] = definition.variables[terms.row]
    return gates


def _add_division(definition: Definition, builder: MilpBuilder) -> None:
    """Add `dividend == divisor * quotient + remainder`, with the remainder below the divisor."""
    dividends = definition.expressions.take_rows(2 * np.arange(len(definition.variables)))
    divisors = definition.expressions.constant[1::2]
    if definition.kind == "quotient":
        return builder.add_rows(add_columns_to(dividends, definition.variables, -divisors), 0, divisors - 1)
    max_quotients = builder.compute_bounds(dividends)[1] // divisors
    quotients = builder.add_columns(0, max_quotients, True, lambda x: dividends.evaluate(x[None])[0] // divisors)
    builder.add_rows(add_columns_to(add_columns_to(dividends, quotients, -divisors), definition.variables, -1), 0, 0)


def _is_gate_enforced(flags: Ints, is_gated: Bools, gates: Ints, terms: Terms) -> Bools:
    variables = terms.variables[:, 0]
    return (terms.degree == 1) & (terms.coefficient > 0) & is_gated[variables] & (gates[variables] == flags[terms.row])


def _add_implication(
    expressions: Polynomials, flags: Polynomials, builder: MilpBuilder, is_implied: partial[Bools] | None
) -> None:
    """Require each of the 0/1 `flags` to be 1 where its integer expression is non-negative."""
    minima, maxima = builder.compute_bounds(expressions)
    # In a disjunction one term above its minimum suffices, and a row for each term is tighter than one big-M row.
    is_disjunction = minima == -1
    rows = Polynomials.add([expressions, flags.scale_rows(-(maxima + 1))])
    builder.add_rows(rows.take_rows(np.flatnonzero(~is_disjunction)), upper=-1)
    for terms in expressions.blocks:
        terms = terms.select(is_disjunction[terms.row] & ~(is_implied(terms) if is_implied else np.False_))
        lower, upper = compute_term_bounds(terms, builder.lower, builder.upper)
        separate = Polynomials.from_blocks(-lower, [Terms(np.arange(len(terms)), terms.variables, terms.coefficient)])
        builder.add_rows(Polynomials.add([separate, flags.take_rows(terms.row).scale_rows(lower - upper)]), upper=0)


def _bound_maximum_above(expressions: Polynomials, variables: Ints, builder: MilpBuilder) -> None:
    """Require each distinct one of the sorted `variables` to be at most one of its `expressions`."""
    if not len(variables):
        return
    _, first, owner = np.unique(variables, return_index=True, return_inverse=True)
    selectors = builder.add_columns(0, np.ones(len(owner)), True, partial(_select_maxima, expressions, owner, first))
    builder.add_rows(make_terms(owner, selectors, 1, len(first)), 1, 1)
    big_m = builder.upper[variables] - builder.compute_bounds(expressions)[0]
    rows = add_columns_to(add_columns_to(expressions, variables, -1), selectors, -big_m)
    builder.add_rows(rows.add_constant(big_m), lower=0)


def _select_maxima(expressions: Polynomials, owner: Ints, first: Ints, solution: Floats) -> Floats:
    selectors = np.zeros(len(owner))
    selectors[np.lexsort((-expressions.evaluate(solution[None])[0], owner))[first]] = 1
    return selectors

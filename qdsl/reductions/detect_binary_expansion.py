"""Bits that form the binary expansion of an integer become that integer, which can then move in unit steps.

Bits whose coefficients agree everywhere up to factors of 1, 2, 4, ... are the digits of one number. A digit with the
opposite sign, as in two's complement, is complemented.
"""

from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_segment_ids, concatenate_ranges
from qdsl.problem import ConstraintBlock, Cost, Polynomials, Problem
from qdsl.problem.quadratic_form import QuadraticForm, is_quadratic
from qdsl.reductions.base import Reduction

_MIN_DIGITS, _MAX_DIGITS = 4, 53
_MAX_VARIABLES = 300
"""With more, the reduction must halve the variable count, since the QUBO kernels are much faster for other bits."""


@dataclass(frozen=True, eq=False)
class Digits:
    """Original variable v is reduced variable `number[v]` or, if `is_digit[v]`, its bit `position[v]`."""

    number: Ints
    position: Ints
    is_complemented: Bools
    is_digit: Bools


class DetectBinaryExpansion(Reduction[Digits | None]):
    def accepts(self, problem: Problem) -> bool:
        return (
            bool(problem.constraints)
            and int(np.count_nonzero(problem.domain_sizes == 2)) >= _MIN_DIGITS
            and is_quadratic(problem)
        )

    def apply(self, problem: Problem) -> tuple[Problem, Digits | None]:
        form = QuadraticForm.from_problem(problem)
        signatures = _compute_signatures(form)
        order, digit_counts = _group_digits(form, signatures)
        if digit_counts.max() == 1 or len(digit_counts) > max(_MAX_VARIABLES, form.size / 2):
            return problem, None
        number, position = np.empty((2, form.size), np.int64)
        number[order] = compute_segment_ids(digit_counts)
        position[order] = concatenate_ranges(0, digit_counts)
        lowest = order[position[order] == 0]
        is_complemented = (signatures[0] < 0) != (signatures[0][lowest[number]] < 0)

        # The lowest digit's coefficients become the number's, and a complemented digit adds a constant.
        terms, zeros = form.square_terms, np.zeros(len(form.squares))
        variables = terms.variables[:, 0]
        shifts = np.bincount(terms.row, terms.coefficient * is_complemented[variables], len(zeros))
        squares = Polynomials.from_blocks(form.squares.constant + shifts, [terms.select(position[variables] == 0)])
        constant = form.linear[is_complemented].sum() + sum(cost.polynomial.constant[0] for cost in problem.costs)
        constant += sum(factors.entries[factors.offset] @ factors.weight for factors in problem.factors)
        linear = Polynomials.from_variables(np.arange(len(lowest))).scale_rows(form.linear[lowest]).sum_rows()
        cost = Polynomials.add(
            [linear, Polynomials.from_blocks(np.array([constant]), [form.pairs]).rename_variables(number)]
        )
        reduced = replace(
            Problem.from_domain_sizes(np.where(digit_counts > 1, 2**digit_counts, form.domain_sizes[lowest])),
            costs=(Cost(cost, 0),),
            constraints=(
                ConstraintBlock(squares.rename_variables(number), zeros, zeros, form.weights, zeros != 0, False, 0),
            ),
            sources=problem.sources,
            limits=problem.limits,
        )
        if problem.initial is not None:
            initial = np.zeros(len(digit_counts), np.int64)
            np.add.at(initial, number, (problem.initial ^ is_complemented) << position)
            reduced = replace(reduced, initial=initial)
        return reduced, Digits(number, position, is_complemented, digit_counts[number] > 1)

    def invert(self, assignments: Array, inverse: Digits | None) -> Array:
        if inverse is None:
            return assignments
        numbers = assignments[:, inverse.number]
        return np.where(inverse.is_digit, (numbers >> inverse.position & 1) ^ inverse.is_complemented, numbers)


def _compute_signatures(form: QuadraticForm) -> Floats:
    """Return two random projections of each variable's coefficients in the squares, and its linear coefficient.

    All three double exactly from one digit to the next.
    """
    terms = form.square_terms
    terms = terms.select(np.argsort(terms.row, kind="stable"))
    projections = np.random.default_rng(0).uniform(1, 2, (2, len(form.squares)))
    sums = [np.bincount(terms.variables[:, 0], row[terms.row] * terms.coefficient, form.size) for row in projections]
    return np.array([*sums, form.linear])


def _group_digits(form: QuadraticForm, signatures: Floats) -> tuple[Ints, Ints]:
    """Return the variables ordered by number and then by significance, and each number's digit count."""
    is_candidate = (form.domain_sizes == 2) & (signatures[0] != 0)
    is_candidate[form.pairs.variables] = False
    mantissas, exponents = np.frexp(np.abs(signatures[0]))
    keys = np.vstack([mantissas, np.ldexp(signatures[1:], -exponents) * np.sign(signatures[0]), is_candidate])
    order = np.lexsort((exponents, *keys))
    has_same_key = (keys[:, order[1:]] == keys[:, order[:-1]]).all(axis=0) & is_candidate[order[1:]]
    starts = np.flatnonzero(np.append(True, ~has_same_key | (np.diff(exponents[order]) != 1)))
    lengths = np.diff(starts, append=form.size)
    is_number = (lengths >= _MIN_DIGITS) & (lengths <= _MAX_DIGITS)
    return order, np.repeat(np.where(is_number, lengths, 1), np.where(is_number, 1, lengths))

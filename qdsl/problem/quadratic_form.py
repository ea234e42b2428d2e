"""An unconstrained quadratic function of value indices, extracted from a `Problem`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints
from qdsl.problem import Encoding, Polynomials, Problem, Terms
from qdsl.problem.squares import expand_squares
from qdsl.problem.tables import expand_factors

_MIN_PAIR_LIMIT = 2_000_000
_MAX_PAIR_LIMIT = 25_000_000
_MAX_PAIRS_PER_TERM = 100
"""Expanding the squares may give this many pairs for each term of the problem, clipped to the limits above."""
_MAX_EXACT_COEFFICIENT_SUM = 2**27


def is_quadratic(problem: Problem) -> bool:
    """Return True if `problem` is an unconstrained quadratic function of bits and integers."""
    is_numeric = (problem.encodings <= Encoding.UNARY) | (problem.domain_sizes <= 2)
    return (
        problem.decision_count == len(problem.domain_sizes)
        and not (problem.permutations or problem.global_terms)
        and bool(is_numeric.all())
        and all(cost.polynomial.degree <= 2 for cost in problem.costs)
        and all(
            not r.is_hard and r.expressions.degree <= 1 and (r.lower == r.upper).all()
            for r in problem.constraints
            if len(r)
        )
        and all(
            not f.is_hard and f.scope.shape[1] <= 2 and (problem.domain_sizes[f.scope] == 2).all()
            for f in problem.factors
        )
    )


@dataclass(frozen=True, eq=False)
class QuadraticForm:
    """`cost + sum(weights * squares^2)` over `0 <= x < sizes`. The cost is one polynomial; the squares are linear."""

    domain_sizes: Ints
    cost: Polynomials
    squares: Polynomials
    weights: Floats

    @staticmethod
    def from_problem(problem: Problem) -> QuadraticForm:
        costs = [cost.polynomial for cost in problem.costs]
        for factors in problem.factors:
            costs.append(
                expand_factors(factors, problem.domain_sizes, problem.first_indicator)
                .scale_rows(factors.weight)
                .sum_rows()
            )
        rows = [rows for rows in problem.constraints if len(rows)]
        return QuadraticForm(
            problem.domain_sizes,
            Polynomials.from_blocks(np.zeros(1), (block for cost in costs for block in cost.blocks)),
            Polynomials.stack([block.expressions.add_constant(-block.lower) for block in rows]),
            np.concatenate([np.zeros(0), *(block.weight for block in rows)]),
        )

    @property
    def size(self) -> int:
        return len(self.domain_sizes)

    @cached_property
    def is_binary(self) -> bool:
        return bool((self.domain_sizes == 2).all())

    @property
    def linear(self) -> Floats:
        return _get_linear_coefficients(self.cost, self.size)

    @property
    def pairs(self) -> Terms:
        return _select_degree(self.cost, 2)

    @property
    def square_terms(self) -> Terms:
        return _select_degree(self.squares, 1)

    def can_expand_squares(self) -> bool:
        """Return True if expanding the squares neither exceeds the pair limit nor loses precision."""
        if not len(self.squares):
            return True
        pair_count = min(int(self.squares.term_counts @ self.squares.term_counts), self.size**2) / 2
        term_count = self.cost.term_count + self.squares.term_count
        if pair_count > min(max(_MIN_PAIR_LIMIT, _MAX_PAIRS_PER_TERM * term_count), _MAX_PAIR_LIMIT):
            return False
        # The integer QP solver evaluates the squares unexpanded, relative to a centre.
        return not self.is_binary or not self._mask_inexact_squares().any()

    def _mask_inexact_squares(self) -> Bools:
        """Return a mask of the squares with integer coefficients whose expansion float64 cannot sum exactly."""
        terms, count = self.square_terms, len(self.squares)
        coefficient_sums = np.bincount(terms.row, np.abs(terms.coefficient), count)
        return (coefficient_sums > _MAX_EXACT_COEFFICIENT_SUM) & (
            np.bincount(terms.row, terms.coefficient % 1, count) == 0
        )

    def expand_squares(self) -> tuple[Floats, Ints, Floats]:
        """Expand the squares. Return the linear coefficients, and the variable pair and coefficient of each product."""
        total = self.cost
        if len(self.squares):
            # `expands_well` has already bounded the size.
            total = Polynomials.add(
                [total, expand_squares(self.squares, self.weights, self.domain_sizes == 2, lambda _: None)]
            )
        pairs = _select_degree(total, 2)
        return _get_linear_coefficients(total, self.size), pairs.variables, pairs.coefficient


def _get_linear_coefficients(polynomial: Polynomials, size: int) -> Floats:
    terms = _select_degree(polynomial, 1)
    return np.bincount(terms.variables[:, 0], terms.coefficient, size).astype(float)


def _select_degree(polynomials: Polynomials, degree: int) -> Terms:
    for block in polynomials.blocks:
        if block.degree == degree:
            return block
    return Terms(np.zeros(0, np.int64), np.zeros((0, degree), np.int64), np.zeros(0))

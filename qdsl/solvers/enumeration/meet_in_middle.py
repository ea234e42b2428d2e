"""Meet in the middle: a problem's cost on all pairs of a left and a right half-state, infinite where infeasible."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, find_unique_rows, group_equal_rows
from qdsl.problem import ConstraintBlock, Cost, Factors, Polynomials, Problem, Terms
from qdsl.problem.squares import expand_squares

_LEFT, _RIGHT, _BOTH = 1, 2, 3

type TileFunction = Callable[[slice, dict[int, Array]], Array]
"""Computes values (a slice of the left states, all right states) from the defined variables' values there."""

_DEFINITION_UFUNCS: dict[str, np.ufunc] = {"quotient": np.floor_divide, "remainder": np.remainder}


@dataclass(frozen=True, eq=False)
class HalfStates:
    """The states of one half that violate no constraint within that half."""

    assignments: Ints  # (states, variables); only this half's variables count
    costs: Floats

    @staticmethod
    def from_chunk(half_problem: Problem, chunk: Ints) -> HalfStates:
        objective, violations = half_problem.evaluate(chunk)
        return HalfStates(half_problem.complete_assignments(chunk[violations == 0]), objective[violations == 0])

    def __len__(self) -> int:
        return len(self.costs)


class SplitProblem:
    """A problem as a left subproblem, a right subproblem, and the terms that couple them."""

    def __init__(self, problem: Problem, is_left: Bools, expand_squares: bool) -> None:
        self._problem = problem
        side = np.full(len(problem.domain_sizes), _BOTH)
        side[: problem.decision_count] = np.where(is_left, _LEFT, _RIGHT)
        self._side = side[problem.parents]
        crossing = self._select_side(_BOTH)
        cost, self._constraints = problem.sum_costs(), list(crossing.constraints)
        if expand_squares:
            cost, self._constraints = self._expand_squares(cost, crossing.constraints)
        self._factors = crossing.factors
        cost = cost.merge_terms(problem.domain_sizes == 2)
        self.left, self.right = (
            replace(self._select_side(s), costs=(Cost(self._select_terms(cost, s), 0),)) for s in (_LEFT, _RIGHT)
        )
        self._cost = self._select_terms(cost, _BOTH)

    def make_cost_function(self, left: HalfStates, right: HalfStates) -> Callable[[slice], Floats]:
        """Return a function from a slice of the `left` states to their costs with all `right` states."""
        defined = [
            [self._make_polynomial_tile(expression, left, right) for expression in _split_rows(d.expressions)]
            for d in self._problem.definitions
        ]
        cost = self._make_polynomial_tile(self._cost, left, right, add_half_costs=True)
        row_tiles = [
            [self._make_polynomial_tile(expression, left, right) for expression in _split_rows(block.expressions)]
            for block in self._constraints
        ]
        tables = [self._make_table_tiles(factors, left, right) for factors in self._factors]
        tolerances = [block.compute_tolerances(self._problem.domain_sizes) for block in self._constraints]

        def compute_costs(left_rows: slice) -> Floats:
            defined_values = self._evaluate_definitions(defined, left_rows)
            total, violations = cost(left_rows, defined_values), np.False_
            for block, tiles, tolerance in zip(self._constraints, row_tiles, tolerances, strict=True):
                for tile, lower, upper, weight, row_tolerance in zip(
                    tiles, block.lower, block.upper, block.weight, tolerance, strict=True
                ):
                    values = tile(left_rows, defined_values)
                    if block.is_hard:
                        violations = violations | (values < lower - row_tolerance) | (values > upper + row_tolerance)
                    else:
                        total += weight * (values - values.clip(lower, upper)) ** 2
            for factors, tiles in zip(self._factors, tables, strict=True):
                for tile, weight in zip(tiles, factors.weight, strict=True):
                    total += (
                        tile(left_rows, defined_values) if factors.is_hard else weight * tile(left_rows, defined_values)
                    )
            return np.where(violations, np.inf, total) if violations.any() else total

        return compute_costs

    def _select_side(self, side: int) -> Problem:
        """Return the constraints and factors on `side`. Those without variables count as left."""
        problem = self._problem
        rows = [
            block.select(np.flatnonzero(self._get_expression_sides(block.expressions).clip(_LEFT) == side))
            for block in problem.constraints
        ]
        factors = [block.select(self._get_scope_sides(block.scope).clip(_LEFT) == side) for block in problem.factors]
        empty_problem = replace(problem, permutations=(), definitions=(), costs=())
        return replace(empty_problem, constraints=tuple(filter(len, rows)), factors=tuple(filter(len, factors)))

    def _get_scope_sides(self, variables: Ints) -> Ints:
        return np.bitwise_or.reduce(self._side[variables], axis=1)

    def _get_expression_sides(self, expressions: Polynomials) -> Ints:
        sides = np.zeros(len(expressions), np.int64)
        for block in expressions.blocks:
            np.bitwise_or.at(sides, block.row, self._get_scope_sides(block.variables))
        return sides

    def _select_terms(self, cost: Polynomials, side: int) -> Polynomials:
        blocks = (b.select(self._get_scope_sides(b.variables) == side) for b in cost.blocks)
        return Polynomials.from_blocks(cost.constant * (side == _LEFT), blocks)

    def _expand_squares(
        self, cost: Polynomials, blocks: tuple[ConstraintBlock, ...]
    ) -> tuple[Polynomials, list[ConstraintBlock]]:
        """Return `cost` plus the expanded squares of linear expressions in `blocks`, and the other rows."""
        remaining = []
        for block in blocks:
            is_square = (block.lower == block.upper) & (not block.is_hard) & (block.expressions.degree == 1)
            square_rows = block.select(np.flatnonzero(is_square))
            expanded = expand_squares(
                square_rows.expressions.add_constant(-square_rows.lower),
                square_rows.weight,
                self._problem.domain_sizes == 2,
                lambda _: None,
            )
            cost = Polynomials.add([cost, expanded])
            remaining.append(block.select(np.flatnonzero(~is_square)))
        return cost, remaining

    def _evaluate_definitions(self, defined: list[list[TileFunction]], left_rows: slice) -> dict[int, Array]:
        problem, defined_values = self._problem, dict[int, Array]()
        for definition, tiles in zip(problem.definitions, defined, strict=True):
            for variable, indices in zip(
                definition.variables.tolist(), group_equal_rows(definition.owner), strict=True
            ):
                combine = _DEFINITION_UFUNCS.get(definition.kind, np.maximum)
                value_index = reduce(combine, (tiles[index](left_rows, defined_values) for index in indices))
                defined_values[variable] = value_index = (
                    value_index >= 0 if definition.kind == "at_least" else value_index
                )
                if (first := int(problem.first_indicator[variable])) >= 0:
                    defined_values.update({first + k: value_index == k for k in range(problem.domain_sizes[variable])})
        return defined_values

    def _make_polynomial_tile(
        self, expression: Polynomials, left: HalfStates, right: HalfStates, add_half_costs: bool = False
    ) -> TileFunction:
        """Evaluate `expression` by one matrix product per distinct product of defined variables in it."""
        padding_variable = len(self._side)  # a variable that is always 1, to pad the terms to one degree
        blocks = [Terms(np.zeros(1, int), np.zeros((1, 0), int), expression.constant), *expression.blocks]
        variables = np.full((sum(map(len, blocks)), max(expression.degree, 1)), padding_variable)
        for block, stop in zip(blocks, np.cumsum([len(block) for block in blocks]), strict=True):
            variables[stop - len(block) : stop, : block.degree] = block.variables
        coefficients, side = np.concatenate([b.coefficient for b in blocks]), np.append(self._side, 0)[variables]
        left_variables, right_variables, defined = (
            np.sort(np.where(side == s, variables, padding_variable)) for s in (_LEFT, _RIGHT, _BOTH)
        )
        products = []
        for terms in group_equal_rows(defined):
            first, second = _factorize_terms(
                left_variables[terms], right_variables[terms], coefficients[terms], left, right
            )
            factors = [variable for variable in defined[terms[0]].tolist() if variable != padding_variable]
            if add_half_costs and not factors:
                first = np.column_stack([first, left.costs, np.ones(len(left))])
                second = np.vstack([second, np.ones(len(right)), right.costs])
            products.append((first, second, factors))

        def compute_tile(left_rows: slice, defined_values: dict[int, Array]) -> Array:
            parts = (
                reduce(np.multiply, (defined_values[v] for v in factors), a[left_rows] @ b)
                for a, b, factors in products
            )
            return reduce(np.add, parts)

        return compute_tile

    def _make_table_tiles(self, factors: Factors, left: HalfStates, right: HalfStates) -> list[TileFunction]:
        entries = np.where(factors.entries != 0, np.inf, 0) if factors.is_hard else factors.entries
        side = self._side[factors.scope]
        first, second = (
            (half.assignments[:, factors.scope] * (factors.strides * (side == s))).sum(axis=2).T
            for half, s in ((left, _LEFT), (right, _RIGHT))
        )

        def make_tile(index: int) -> TileFunction:
            is_defined = side[index] == _BOTH
            defined = list(
                zip(factors.scope[index, is_defined].tolist(), factors.strides[index, is_defined], strict=True)
            )
            starts = factors.offset[index] + first[index, :, None]

            def compute_tile(left_rows: slice, defined_values: dict[int, Array]) -> Array:
                steps = (stride * defined_values[variable].astype(np.int64) for variable, stride in defined)
                return entries.take(reduce(np.add, steps, starts[left_rows] + second[index]))

            return compute_tile

        return [make_tile(index) for index in range(len(factors))]


def _split_rows(expressions: Polynomials) -> list[Polynomials]:
    return [expressions.take_rows(np.array([row])) for row in range(len(expressions))]


def _factorize_terms(
    left_variables: Ints, right_variables: Ints, coefficients: Floats, left: HalfStates, right: HalfStates
) -> tuple[Floats, Floats]:
    """Return matrices (left states, rank) and (rank, right states) whose product is the sum of the terms."""
    monomials, monomial_indices = [], []
    for variables, half in ((left_variables, left), (right_variables, right)):
        representatives, inverse = find_unique_rows(variables)
        padded = np.vstack([half.assignments.T, np.ones(len(half))])
        monomials.append(reduce(np.multiply, (padded[column] for column in variables[representatives].T)))
        monomial_indices.append(inverse)
    (first, second), coefficient_matrix = monomials, np.zeros([len(matrix) for matrix in monomials])
    np.add.at(coefficient_matrix, tuple(monomial_indices), coefficients)
    return (
        (first.T, coefficient_matrix @ second) if len(first) <= len(second) else (first.T @ coefficient_matrix, second)
    )

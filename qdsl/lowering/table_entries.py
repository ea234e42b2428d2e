"""The entries of tables whose scopes have equal domain sizes.

Elements that differ only in which variables they read share one table. If the function depends on two variables only
through the sum or difference of their value indices, the table is indexed by that.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, find_unique_rows
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.scalar_function import ScalarFunction
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE, ROUNDING_TOLERANCE, snap_to_integers
from qdsl.problem import Factors, Polynomials


@dataclass(frozen=True, eq=False)
class _LocalExpression:
    """An input in terms of positions within its scope: `constant + coefficients @ monomials`, one row per element."""

    constant: Floats
    coefficients: Floats
    monomials: list[list[tuple[int, int]]]  # (position, value index) for an indicator, else (position, -1)

    def select(self, rows: Ints) -> _LocalExpression:
        return replace(self, constant=self.constant[rows], coefficients=self.coefficients[rows])

    def evaluate_on_grid(self, grid: Ints) -> tuple[Floats, Floats]:
        """Return the values (rows, points) on `grid` (positions, points), and their terms' magnitudes."""
        basis = np.ones((len(self.monomials), grid.shape[1]))
        for row, monomial in zip(basis, self.monomials, strict=True):
            for position, value_index in monomial:
                row *= grid[position] if value_index < 0 else grid[position] == value_index
        constant = self.constant[:, None]
        values, magnitudes = constant + self.coefficients @ basis, np.abs(constant) + np.abs(self.coefficients) @ basis
        return snap_to_integers(values, magnitudes), magnitudes


def _localize_expression(expressions: Polynomials, scope: Ints, builder: ProblemBuilder) -> _LocalExpression:
    columns, monomials = [np.zeros((len(expressions), 0))], []
    for block in expressions.blocks:
        parents = builder.parents[block.variables]
        positions = (scope[block.row][:, None, :] == parents[:, :, None]).argmax(axis=2)
        value_indices = np.where(parents == block.variables, -1, block.variables - builder.first_indicator[parents])
        representatives, selection = find_unique_rows(np.column_stack([positions, value_indices]))
        builder.check_term_count(len(expressions) * len(representatives))
        columns.append(np.zeros((len(expressions), len(representatives))))
        columns[-1][block.row, selection] = block.coefficient
        monomials += [
            list(zip(positions[term].tolist(), value_indices[term].tolist(), strict=True)) for term in representatives
        ]
    return _LocalExpression(expressions.constant, np.hstack(columns), monomials)


def compute_factors(
    function: ScalarFunction,
    inputs: list[Polynomials],
    data: list[Array],
    scope: Ints,
    builder: ProblemBuilder,
    is_condition: bool,
) -> Factors:
    """Tabulate `function` of `inputs` and `data` over each row of `scope`."""
    shape = tuple(builder.domain_sizes[scope[0]].tolist())
    expressions = [_localize_expression(expressions, scope, builder) for expressions in inputs]
    group = builder.permutation_index[scope]
    same_permutation = {
        (a, b): (group[:, a] == group[:, b]) & (group[:, a] >= 0)
        for a, b in itertools.combinations(range(len(shape)), 2)
    }
    signature = [
        *(part for expression in expressions for part in (expression.constant, expression.coefficients)),
        *data,
        *same_permutation.values(),
    ]
    representatives, table = find_unique_rows(np.column_stack(signature))
    expressions = [expression.select(representatives) for expression in expressions]

    sign = _find_common_sign(expressions) if len(shape) == 2 else 0
    points = sum(shape) - 1 if sign else math.prod(shape)
    builder.limits.check(
        "table_size", len(representatives) * points, "this statement needs tables of {} values", builder.span
    )
    if sign:  # one point for each value of u + sign * v
        origin = shape[1] - 1 if sign < 0 else 0
        position = np.arange(points) - origin
        first = np.clip(position, 0, shape[0] - 1)
        grid, strides = np.array([first, sign * (position - first)]), np.array([1, sign])
    else:
        origin, grid = 0, np.indices(shape).reshape(len(shape), points)
        strides = np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)
    tolerance = FEASIBILITY_TOLERANCE if is_condition else ROUNDING_TOLERANCE
    entries = function.evaluate(
        [expression.evaluate_on_grid(grid) for expression in expressions],
        [column[representatives, None] for column in data],
        tolerance,
    )
    entries = np.broadcast_to(entries, (len(representatives), points)).astype(float)
    for (a, b), same_group in same_permutation.items():
        # Equal values are one entry of a table of differences, but only the two ends of a table of sums.
        excluded = (grid[a] == grid[b]) & (sign <= 0 or (np.arange(points) % (points - 1) == 0))
        entries[np.ix_(same_group[representatives], excluded)] = is_condition
    ones = np.ones(len(scope))
    return Factors(
        scope, np.tile(strides, (len(scope), 1)), table * points + origin, ones, entries.ravel(), False, builder.source
    )


def _find_common_sign(expressions: list[_LocalExpression]) -> int:
    """Return 1 if every input depends only on the sum of two value indices, -1 if on their difference, else 0."""
    if any(expression.monomials != [[(0, -1)], [(1, -1)]] for expression in expressions):
        return 0
    first, second = np.concatenate([expression.coefficients for expression in expressions]).T
    return 1 if (first == second).all() else -1 if (first == -second).all() else 0

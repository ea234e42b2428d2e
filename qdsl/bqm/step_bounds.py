"""Bounds on the effect of a unit step in one variable on the objective and on the hard constraints."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, find_unique_rows
from qdsl.problem import ConstraintBlock, Polynomials, Problem

UP, DOWN = 0, 1


@dataclass(frozen=True, eq=False)
class StepBounds:
    """A step up in `variable[k]` changes expression `row[k]` by `min_delta[k]` to `max_delta[k]`. No pair repeats."""

    row: Ints
    variable: Ints
    min_delta: Array
    max_delta: Array

    @staticmethod
    def from_expressions(expressions: Polynomials, domain_sizes: Ints) -> StepBounds:
        """Compute the bounds for merged `expressions` over variables with `domain_sizes`."""
        if expressions.degree == 1:
            (block,) = expressions.blocks
            return StepBounds(block.row, block.variables[:, 0], block.coefficient, block.coefficient)
        parts = [
            (np.zeros(0, int), np.zeros(0, int), np.zeros(0), np.zeros(0)),
            *_bound_term_steps(expressions, domain_sizes),
        ]
        row, variable, minimum, maximum = map(np.concatenate, zip(*parts, strict=True))
        selected, inverse = find_unique_rows(np.column_stack([row, variable]))
        return StepBounds(
            row[selected], variable[selected], np.bincount(inverse, minimum), np.bincount(inverse, maximum)
        )

    def compute_max_increases(self) -> Floats:
        """Return the maximum increase (directions, pairs) of a step; with directions reversed, the maximum decrease."""
        return np.maximum(np.stack([self.max_delta, -self.min_delta]), 0)

    def can_worsen(self, over: Array, under: Array) -> Array:
        """Return whether (directions, pairs) a step can increase a violation `over` or `under` the bounds."""
        can_increase = self.compute_max_increases() > 0
        return (can_increase & over[self.row]) | (can_increase[::-1] & under[self.row])


def _bound_term_steps(expressions: Polynomials, domain_sizes: Ints) -> list[tuple[Ints, Ints, Floats, Floats]]:
    parts = []
    for block in expressions.blocks:
        if block.degree == 1:
            parts.append((block.row, block.variables[:, 0], block.coefficient, block.coefficient))
            continue
        max_indices = np.maximum(domain_sizes - 1.0, 1)
        extreme = block.coefficient.copy()
        for column in block.variables.T if max_indices.max() > 1 else ():
            extreme *= max_indices[column]
        for column in block.variables.T:
            delta = extreme / max_indices[column]
            parts.append((block.row, column, np.minimum(delta, 0), np.maximum(delta, 0)))
    return parts


def compute_max_violations(rows: ConstraintBlock, domain_sizes: Ints) -> tuple[Floats, Floats]:
    """Return how far each expression of `rows` can lie above its upper bound, and below its lower bound."""
    minimum, maximum = rows.expressions.compute_bounds(domain_sizes)
    return np.maximum(maximum - rows.upper, 0), np.maximum(rows.lower - minimum, 0)


def compute_step_costs(problem: Problem) -> Floats:
    """Return the maximum (directions, variables) that a step adds to the costs and soft constraints of `problem`.

    It is infinite for a variable that cannot change alone: an indicator, its parent, or an entry of a permutation.
    """
    count = len(problem.domain_sizes)
    costs = np.zeros((2, count))
    for cost in problem.costs:
        for _, variable, minimum, maximum in _bound_term_steps(cost.polynomial, problem.domain_sizes):
            costs += [np.bincount(variable, maximum, count), -np.bincount(variable, minimum, count)]
    for rows in (rows for rows in problem.constraints if not rows.is_hard):
        step_bounds = StepBounds.from_expressions(rows.expressions, problem.domain_sizes)
        over, under = (side[step_bounds.row] for side in compute_max_violations(rows, problem.domain_sizes))
        weight, increases = rows.weight[step_bounds.row], step_bounds.compute_max_increases()
        # A negative weight makes a step towards the interval the costly one.
        increases = np.where(weight < 0, increases[::-1], increases)
        increase = np.abs(weight) * np.maximum(
            _bound_square_increase(over, increases), _bound_square_increase(under, increases[::-1])
        )
        costs += [np.bincount(step_bounds.variable, side, count) for side in increase]
    costs[:, (problem.first_indicator >= 0) | (problem.parents != np.arange(count))] = np.inf
    costs[:, list_permutation_variables(problem)] = np.inf
    return costs


def list_permutation_variables(problem: Problem) -> Ints:
    """Return the variables of `problem` that belong to a permutation."""
    return np.concatenate([np.zeros(0, np.int64), *problem.permutations])


def _bound_square_increase(max_violation: Floats, step: Floats) -> Floats:
    """Return the maximum that `step` adds to a squared violation of at most `max_violation`."""
    return max_violation**2 - np.maximum(max_violation - step, 0) ** 2


def _count_locking_rows(step_bounds: StepBounds, over: Array, under: Array, count: int) -> Ints:
    """Return the number of rows (directions, variables) whose violation a step can increase."""
    return np.array(
        [np.bincount(step_bounds.variable[side], minlength=count) for side in step_bounds.can_worsen(over, under)]
    )


def count_locks(rows: ConstraintBlock, domain_sizes: Ints) -> Ints:
    """Return the up-locks and down-locks (directions, variables) that `rows` put on each variable."""
    over, under = compute_max_violations(rows, domain_sizes)
    return _count_locking_rows(
        StepBounds.from_expressions(rows.expressions, domain_sizes), over > 0, under > 0, len(domain_sizes)
    )

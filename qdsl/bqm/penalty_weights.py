"""Provably sufficient penalty weights: for each hard constraint, the smaller of two bounds.

The global bound is the objective's maximum gain: a feasible value minus a lower bound. The local bound applies if a
violation can always be reduced by one step that worsens no other hard constraint, and is the cost of that step.
"""

from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints
from qdsl.bqm.algebra import find_nonlinear_rows
from qdsl.bqm.step_bounds import DOWN, UP, StepBounds, compute_max_violations, compute_step_costs, count_locks
from qdsl.problem import ConstraintBlock, Problem

_MARGIN_FACTOR = 1.005
_SIGNIFICANT_BITS = 8  # few enough that integer penalties cancel without rounding


def round_weights_up(bound: Floats, min_weight: float) -> Floats:
    """Return weights of `_SIGNIFICANT_BITS` bits, slightly above each `bound` and at least `min_weight`."""
    fraction, exponent = np.frexp(np.maximum(bound * _MARGIN_FACTOR, min_weight))
    return np.ldexp(np.ceil(np.ldexp(fraction, _SIGNIFICANT_BITS)), exponent - _SIGNIFICANT_BITS)


class WeightBounds:
    """Bounds for a `problem` without factors, whose hard constraints are tightened, derived from `original`."""

    def __init__(self, problem: Problem, original: Problem) -> None:
        self._problem, self._original = problem, original

    def compute_weight_bounds(self, rows: ConstraintBlock) -> Floats:
        """Return the value that the weight of each of `rows` must exceed."""
        minimum, _ = self._objective_range
        return np.minimum(self._compute_local_bounds(rows), self.optimum_upper_bound - minimum)

    @cached_property
    def optimum_upper_bound(self) -> float:
        """An upper bound on the optimum, if there is one."""
        problem = self._original
        if not all(rows.is_integer.all() for rows in problem.constraints if rows.is_hard):
            return self._objective_range[1]  # rounding may exclude a trial assignment
        max_index = problem.domain_sizes[: problem.decision_count] - 1
        trial_assignments = np.stack([np.zeros_like(max_index), max_index])
        for group in problem.permutations:
            trial_assignments[:, group] = np.arange(len(group))
        objective, violation_counts = problem.evaluate(trial_assignments)
        return float(objective[violation_counts == 0].min(initial=self._objective_range[1]))

    @cached_property
    def _objective_range(self) -> tuple[float, float]:
        """Lower and upper bounds on the objective, with the defined variables unconstrained."""
        return self._original.bound_objective(is_tight=True)

    @cached_property
    def _lock_counts(self) -> Ints:
        problem = self._problem
        return np.sum([count_locks(rows, problem.domain_sizes) for rows in problem.constraints if rows.is_hard], axis=0)

    @cached_property
    def _step_costs(self) -> Floats:
        return compute_step_costs(self._problem)

    def _compute_local_bounds(self, rows: ConstraintBlock) -> Floats:
        domain_sizes = self._problem.domain_sizes
        over, under = compute_max_violations(rows, domain_sizes)
        step_bounds = StepBounds.from_expressions(rows.expressions, domain_sizes)
        is_unlocked = self._lock_counts[:, step_bounds.variable] == step_bounds.can_worsen(over > 0, under > 0)
        if not is_unlocked.any():
            return np.full(len(rows), np.inf)
        # A step must not move the expression past the opposite bound.
        is_short_step = np.abs(step_bounds.max_delta) <= (rows.upper - rows.lower + 1)[step_bounds.row]
        costs = np.where(is_unlocked & is_short_step, self._step_costs[:, step_bounds.variable], np.inf)
        is_increasing, effect = (
            step_bounds.max_delta > 0,
            np.abs(step_bounds.max_delta) * (domain_sizes[step_bounds.variable] - 1),
        )
        lowering = _find_max_required_cost(
            step_bounds.row, np.where(is_increasing, costs[DOWN], costs[UP]), effect, over
        )
        raising = _find_max_required_cost(
            step_bounds.row, np.where(is_increasing, costs[UP], costs[DOWN]), effect, under
        )
        bound = np.where(
            rows.is_integer & ~find_nonlinear_rows(rows.expressions), np.maximum(lowering, raising), np.inf
        )
        is_zero_product = _find_zero_product_rows(rows)
        if is_zero_product.any():
            bound = np.where(is_zero_product, np.minimum(bound, self._bound_product_repair(rows)), bound)
        return bound

    def _bound_product_repair(self, rows: ConstraintBlock) -> Floats:
        """Bound the repair of `rows` whose products must all be zero, by decreasing one factor at minimum cost."""
        max_cost = np.zeros(len(rows))
        lowering = np.where(self._lock_counts[DOWN] == 0, self._step_costs[DOWN], np.inf)
        for block in rows.expressions.blocks:
            np.maximum.at(max_cost, block.row, lowering[block.variables].min(axis=1))
        return max_cost


def _find_zero_product_rows(rows: ConstraintBlock) -> Bools:
    is_zero_product = rows.is_integer & (rows.upper == rows.expressions.constant)
    for block in rows.expressions.blocks:
        is_zero_product[block.row[block.coefficient < 0]] = False
    return is_zero_product


def _find_max_required_cost(row: Ints, cost: Floats, effect: Array, excess: Array) -> Floats:
    """Return for each row the least c such that its steps of `cost` at most c can remove all its `excess`."""
    order = np.lexsort((cost, row))
    row, cost, effect = row[order], cost[order], effect[order]
    cumulative_effect = np.cumsum(effect) - effect
    if len(cumulative_effect) and cumulative_effect[-1] >= 2**53:
        return np.where(excess > 0, np.inf, 0)
    is_required = cumulative_effect - cumulative_effect[np.searchsorted(row, row)] < excess[row]
    max_cost = np.where(np.bincount(row, effect, len(excess)) < excess, np.inf, 0)
    np.maximum.at(max_cost, row[is_required], cost[is_required])
    return max_cost

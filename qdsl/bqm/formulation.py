"""A problem as an objective and penalties over bits, before quadratization, with adjustable weights."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.bqm.algebra import make_term_guard, sum_polynomials
from qdsl.bqm.bits import BitAllocator
from qdsl.bqm.constraint_rounding import round_constraints
from qdsl.bqm.eliminate_factors import eliminate_factors
from qdsl.bqm.encoding_constraints import EncodingConstraint
from qdsl.bqm.encodings import EncodingMap
from qdsl.bqm.flip_bounds import FlipBounds
from qdsl.bqm.one_hot_constraints import extract_one_hot_constraints
from qdsl.bqm.penalties import Penalty
from qdsl.bqm.penalty_weights import WeightBounds, round_weights_up
from qdsl.bqm.slack import PenaltyBuilder
from qdsl.bqm.tightening import select_rows, tighten_constraints
from qdsl.problem import ConstraintBlock, Cost, Encoding, Polynomials, Problem
from qdsl.problem.squares import expand_squares

_MIN_RELATIVE_WEIGHT = 1e-6
"""No automatic weight is below this fraction of the objective's largest coefficient."""


class Formulation:
    """The energy is the sum of `costs` and `penalties`. Automatic weights are provably sufficient."""

    def __init__(self, problem: Problem, min_weight_margin: float = 0.0) -> None:
        self._min_weight_margin = min_weight_margin
        self.weight_margin = np.inf
        """The least amount by which an automatic weight exceeds its bound."""
        self.problem, self.allocator = problem, BitAllocator()
        self.notes: list[tuple[int, str]] = []
        """The source statement and text of each note."""
        self.rewritten = eliminate_factors(problem)
        self.encoding_map = EncodingMap(self.rewritten, self.allocator)
        self._encoding_constraints: list[EncodingConstraint] = list(self.encoding_map.constraints)
        self._penalty_builder = PenaltyBuilder(
            self.rewritten.problem, self.encoding_map, self.allocator, self.notes.append
        )
        self.costs = [self._expand_cost(cost) for cost in self.rewritten.problem.costs]
        self._original_cost_count = len(self.costs)
        self.penalties: list[Penalty] = []
        soft_blocks = [rows for rows in self.rewritten.problem.constraints if not rows.is_hard]
        for rows in soft_blocks:
            self._add_soft_constraints(rows)
        self.soft_penalty_count = len(self.penalties)
        """The first penalties belong to the objective."""

        hard_blocks = list(self._prepare_hard_constraints())
        prepared = replace(self.rewritten.problem, constraints=(*soft_blocks, *(rows for rows, _ in hard_blocks)))
        self._bounds = WeightBounds(prepared, problem)
        detected, remaining = extract_one_hot_constraints(
            [rows for rows, _ in hard_blocks], self.encoding_map, prepared
        )
        self._encoding_constraints += detected
        for rows, (_, is_table) in zip(remaining, hard_blocks, strict=True):
            if len(rows):
                self._add_hard_constraints(rows, is_table)
        self._base_energy = self._merge(
            [*(cost.polynomial for cost in self.costs), *map(self.expand_penalty, self.penalties)]
        )
        self._encoding_penalties = self._build_encoding_penalties()
        self.penalties += self._encoding_penalties

    def build_energy(self, penalties: Sequence[Penalty] | None = None) -> Polynomials:
        """Return the merged energy polynomial, with the proved weights or with those of `penalties`."""
        if penalties is not None:
            return self._merge([*(cost.polynomial for cost in self.costs), *map(self.expand_penalty, penalties)])
        return (
            self._merge([self._base_energy, *map(self.expand_penalty, self._encoding_penalties)])
            if self._encoding_penalties
            else self._base_energy
        )

    def expand_penalty(self, penalty: Penalty) -> Polynomials:
        return penalty.expand(len(self.allocator), make_term_guard(self.problem, penalty.source))

    @cached_property
    def min_coefficient(self) -> float:
        """The objective's smallest absolute coefficient."""
        return min(
            (float(magnitudes.min(where=magnitudes > 0, initial=np.inf)) for magnitudes in self._iterate_magnitudes()),
            default=np.inf,
        )

    @cached_property
    def min_weight(self) -> float:
        """The lower limit on automatic weights."""
        largest = max((float(magnitudes.max(initial=0)) for magnitudes in self._iterate_magnitudes()), default=0)
        return max(self.min_coefficient, largest * _MIN_RELATIVE_WEIGHT) if largest else 1.0

    def _iterate_magnitudes(self) -> Iterator[Floats]:
        yield from (np.abs(block.coefficient) for cost in self.costs for block in cost.polynomial.blocks)
        yield from (penalty.weight for penalty in self.penalties if not penalty.automatic)

    def _merge(self, parts: list[Polynomials]) -> Polynomials:
        return sum_polynomials(parts).merge_terms(np.ones(len(self.allocator), bool))

    def _expand_cost(self, cost: Cost) -> Cost:
        return Cost(
            self.encoding_map.expand_to_bits(cost.polynomial, make_term_guard(self.problem, cost.source)), cost.source
        )

    def _add_soft_constraints(self, rows: ConstraintBlock) -> None:
        is_equality = rows.lower == rows.upper
        if is_equality.any():
            # Squaring before the expansion to bits keeps the product small.
            square = select_rows(rows, is_equality)
            problem = self.rewritten.problem
            # An indicator of an invalid domain wall can be -1, and the energy must remain a sum of squares there.
            is_binary = (problem.domain_sizes == 2) & (problem.encodings != Encoding.INDICATOR)
            squared = expand_squares(
                square.expressions.add_constant(-square.lower),
                square.weight,
                is_binary,
                make_term_guard(problem, rows.source),
            )
            if squared.degree > 2:
                squared = squared.merge_terms(is_binary)
            self.costs.append(self._expand_cost(Cost(squared, rows.source)))
        if not is_equality.all():
            self.penalties += self._penalty_builder.build_penalties(select_rows(rows, ~is_equality), automatic=False)

    def _prepare_hard_constraints(self) -> Iterator[tuple[ConstraintBlock, bool]]:
        """Yield blocks whose weights are all automatic or all the user's, each with whether it came from tables."""
        problem = self.rewritten.problem
        for rows in (rows for rows in problem.constraints if rows.is_hard):
            if rows in self.rewritten.tables:
                blocks = [rows]
            else:
                integer_blocks = round_constraints(rows, problem.domain_sizes, self.notes.append)
                blocks = [tighten_constraints(block, problem) for block in integer_blocks if len(block)]
            for block in blocks:
                for mask in (np.isnan(block.weight), ~np.isnan(block.weight)):
                    if mask.any():
                        yield select_rows(block, mask), block is rows

    def _add_hard_constraints(self, rows: ConstraintBlock, is_table: bool) -> None:
        automatic = bool(np.isnan(rows.weight[0]))
        if automatic:
            rows = replace(rows, weight=self._choose_weights(self._bounds.compute_weight_bounds(rows)))
        if is_table:
            self.penalties.append(self._penalty_builder.build_table_penalty(rows, automatic))
        else:
            self.penalties += self._penalty_builder.build_penalties(rows, automatic)

    def _choose_weights(self, bounds: Floats) -> Floats:
        """Return weights above `bounds`, and update `weight_margin`."""
        if margin := self._min_weight_margin:
            weights = margin * np.ceil(round_weights_up(np.maximum(bounds, 0), 0) / margin + 1)
        else:
            weights = round_weights_up(bounds, self.min_weight)
        self.weight_margin = float((weights - np.maximum(bounds, 0)).min(initial=self.weight_margin))
        return weights

    def _build_encoding_penalties(self) -> list[Penalty]:
        """Weight each encoding constraint above its repair cost, or above the largest possible gain if that is less."""
        if not self._encoding_constraints:
            return []
        is_constrained = np.zeros(len(self.allocator), bool)
        for constraint in self._encoding_constraints:
            is_constrained[constraint.bits] = True
        row_constraints = [
            constraint for constraint in self._encoding_constraints if not constraint.is_column_constraint
        ]
        flip_bounds = self._compute_flip_bounds(row_constraints)
        # A permutation matrix can be grouped by rows or by columns, and both bounds hold.
        if column_constraints := [
            constraint
            for constraint in self._encoding_constraints
            if constraint.is_column_constraint and constraint.penalty.source >= 0
        ]:
            flip_bounds = flip_bounds.intersect(self._compute_flip_bounds(row_constraints + column_constraints))
        max_gain = (
            self._bounds.optimum_upper_bound
            - self._compute_cost_lower_bound()
            - sum(penalty.compute_lower_bound(is_constrained) for penalty in self.penalties)
        )
        weights = [
            self._choose_weights(np.minimum(constraint.bound_repair_cost(flip_bounds), max_gain))
            for constraint in self._encoding_constraints
        ]
        return [
            replace(constraint.penalty, weight=weight)
            for constraint, weight in zip(self._encoding_constraints, weights, strict=True)
        ]

    def _compute_flip_bounds(self, constraints: list[EncodingConstraint]) -> FlipBounds:
        """Bound the flips with the exclusive groups of `constraints`; a later one overrides an earlier one."""
        group = np.arange(len(self.allocator))
        for constraint in (constraint for constraint in constraints if constraint.is_exclusive):
            group[constraint.bits] = constraint.bits[:, :1]
        return FlipBounds.from_energy(self._base_energy, np.unique(group, return_inverse=True)[1])

    def _compute_cost_lower_bound(self) -> float:
        """Return a lower bound on the costs over all states of the bits."""
        soft_blocks = [rows for rows in self.problem.constraints if not rows.is_hard]
        costs = (
            self.costs
            if any((rows.weight < 0).any() for rows in soft_blocks)
            else self.costs[: self._original_cost_count]
        )
        polynomials = [cost.polynomial for cost in costs]
        return float(sum(p.constant[0] + sum(b.coefficient.clip(max=0).sum() for b in p.blocks) for p in polynomials))

"""Selecting a neighbourhood by a random walk, which proposes one other value for each decision that it changes.

A chain of changes begins with one that helps a violated constraint or the objective, and each further change repairs
a constraint that the chain has violated. The walk is discarded; the sampler selects a combination of its changes.
"""

from collections import Counter

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, compute_offsets
from qdsl.backends.lns.violations import HardConstraints
from qdsl.problem import ConstraintBlock, Encoding, Polynomials, Problem, Terms
from qdsl.reductions.subdomains import FREE, Subdomains

type Change = tuple[int, int]
"""A decision and its proposed value index."""

_MAX_CHAIN_LENGTH = 8
_ATTEMPTS_PER_DECISION = 3
_TOURNAMENT_SIZES = (1, 4, 16, 64)
"""A change is the cheapest, by the linear part of the objective, of this many that are drawn."""
_VALUE_TRIAL_COUNT = 24
"""The other categories that are tried for a decision that has only to leave its own."""
_ADJACENT_PROBABILITY = 0.25
_COPY_PROBABILITY = 0.7
"""Of drawing a category that another decision has, which keeps unused bins or colours unused."""


class _TermIndex:
    """Each occurrence of a variable in some polynomials, with the coefficient of its term, by row."""

    def __init__(self, expressions: Polynomials) -> None:
        empty, blocks = np.zeros(0, np.int64), expressions.blocks
        rows = np.concatenate([empty, *(terms.row.repeat(terms.degree) for terms in blocks)])
        order = np.argsort(rows, kind="stable")
        self._variables = np.concatenate([empty, *(terms.variables.ravel() for terms in blocks)])[order]
        self._coefficients = np.concatenate([empty, *(t.coefficient.repeat(t.degree) for t in blocks)])[order]
        self._starts = compute_offsets(np.bincount(rows, minlength=len(expressions)))

    def get_row(self, row: int) -> tuple[Ints, Floats]:
        span = slice(self._starts[row], self._starts[row + 1])
        return self._variables[span], self._coefficients[span]  # type: ignore[return-value]


def _transpose(expressions: Polynomials, variable_count: int) -> Polynomials:
    """Return the linear terms of `expressions` with the roles of rows and variables exchanged."""
    linear = (terms for terms in expressions.blocks if terms.degree == 1)
    return Polynomials.from_blocks(
        np.zeros(variable_count), (Terms(each.variables[:, 0], each.row[:, None], each.coefficient) for each in linear)
    )


class RandomWalk:
    def __init__(self, problem: Problem, constraints: HardConstraints, rng: np.random.Generator) -> None:
        self._problem, self._constraints, self._rng = problem, constraints, rng
        self._sizes, self._parents, self._cost = problem.domain_sizes, problem.parents, problem.sum_costs()
        self._term_indices = {block: _TermIndex(block.expressions) for block in problem.constraints}
        self._columns = [_TermIndex(_transpose(block.expressions, len(self._sizes))) for block in constraints.blocks]
        self._soft_blocks = [block for block in problem.constraints if not block.is_hard]
        self._cost_terms, self._linear_costs = _TermIndex(self._cost).get_row(0), np.zeros(len(self._sizes))
        for terms in (terms for terms in self._cost.blocks if terms.degree == 1):
            np.add.at(self._linear_costs, terms.variables[:, 0], terms.coefficient)
        inputs = [
            each.expressions.sum_rows_into(each.variables[each.owner], len(self._sizes)) for each in problem.definitions
        ]
        self._inputs = _TermIndex(Polynomials.add([Polynomials(np.zeros(len(self._sizes))), *inputs]))
        self._groups = np.full(problem.decision_count, -1)
        for index, group in enumerate(problem.permutations):
            self._groups[group] = index
        self._values: Ints = np.zeros(0, np.int64)
        self._is_blocked: Bools = self._sizes < 2
        self._is_value_arbitrary = False
        self._tournament_size, self._last_decision, self._target = 1, 0, (-1, 0.0)

    def draw_subdomains(self, center: Ints, size: int) -> Subdomains:
        """Return a neighbourhood of `center` with about `size` bits, before slack."""
        problem, rng, proposals, member_counts = self._problem, self._rng, dict[int, int](), Counter[int]()
        self._is_blocked, self._target = self._sizes < 2, (-1, 0.0)
        self._values = checkpoint = problem.complete_assignments(center[None])[0]
        is_violated = was_violated = self._constraints.measure_violations(checkpoint) > 0
        chain_length, max_length = 0, int(rng.integers(2, _MAX_CHAIN_LENGTH + 1))
        for _ in range(_ATTEMPTS_PER_DECISION * size):
            if len(proposals) + sum(count * (count - 1) // 2 for count in member_counts.values()) >= size:
                break
            self._tournament_size = _TOURNAMENT_SIZES[rng.integers(len(_TOURNAMENT_SIZES))]
            if not (is_new := is_violated & ~was_violated).any():
                checkpoint, was_violated, chain_length = self._values, is_violated, 0
            elif chain_length >= max_length:
                self._values, is_violated, chain_length, is_new = checkpoint, was_violated, 0, is_new[:0]
            self._is_value_arbitrary = False
            candidates = np.flatnonzero(is_new if is_new.any() else is_violated)
            change = (
                self._repair_constraint(int(rng.choice(candidates))) if len(candidates) else self._lower_objective()
            )
            chain_length += 1
            if not (change := change or (None if is_new.any() else self._draw_change())):
                continue
            decision, value = change
            if self._is_value_arbitrary and self._groups[decision] < 0:
                value = self._select_value(decision, value)
            assignment = self._values[: problem.decision_count].copy()
            changes = {decision: value}
            if (group := self._groups[decision]) >= 0:
                members = problem.permutations[group]
                changes[int(members[assignment[members] == value][0])] = int(assignment[decision])
                member_counts[group] += len(changes.keys() - proposals.keys())
            assignment[list(changes)], self._is_blocked[list(changes)] = list(changes.values()), True
            proposals, self._last_decision = proposals | changes, decision
            self._values = problem.complete_assignments(assignment[None])[0]
            is_violated = self._constraints.measure_violations(self._values) > 0
        decisions, values = (np.array(list(column), np.int64) for column in (proposals, proposals.values()))
        fixed, is_paired = center.copy(), self._groups[decisions] < 0
        fixed[decisions] = FREE
        pairs = np.column_stack([center[decisions], values])[is_paired]
        return Subdomains.from_fixed(problem, fixed, pairs, decisions[is_paired])

    def _select_value(self, decision: int, value: int) -> int:
        """Return the one of `value` and some other categories whose indicator adds least violation to linear rows."""
        size, first = int(self._sizes[decision]), int(self._problem.first_indicator[decision])
        others = (self._values[decision] + 1 + self._rng.permutation(size - 1)[:_VALUE_TRIAL_COUNT]) % size
        values = np.append(value, others)
        increases = np.zeros(len(values))
        for block, columns in zip(self._constraints.blocks, self._columns, strict=True):
            activities = None
            for index, candidate in enumerate(values):
                rows, coefficients = columns.get_row(first + candidate)
                if len(rows):
                    activities = block.expressions.evaluate(self._values[None])[0] if activities is None else activities
                    pair = activities[rows] + np.outer([0, 1], coefficients)
                    before, after = np.abs(pair - pair.clip(block.lower[rows], block.upper[rows]))
                    increases[index] += ((after - before) / np.abs(coefficients)).sum()
        return int(values[increases.argmin()])

    def _repair_constraint(self, index: int) -> Change | None:
        constraints = self._constraints
        part = int(np.searchsorted(constraints.starts, index, "right")) - 1
        row = int(index - constraints.starts[part])
        if part < len(constraints.blocks):
            return self._repair_row(constraints.blocks[part], row)
        scope = constraints.factors[part - len(constraints.blocks)].scope[row]
        return self._push_variables(scope, np.where(self._values[scope] > 0, -1.0, 1.0), None)

    def _repair_row(self, block: ConstraintBlock, row: int) -> Change | None:
        variables, coefficients = self._term_indices[block].get_row(row)
        value = float(block.expressions.take_rows(np.array([row])).evaluate(self._values[None])[0, 0])
        residual = min(max(value, block.lower[row]), block.upper[row]) - value
        return self._push_variables(variables, np.sign(residual) * coefficients, abs(residual))

    def _lower_objective(self) -> Change | None:
        """Return a change that lowers a cost or a soft row, or None for a random one."""
        rng, (variables, coefficients), (target, direction) = self._rng, self._cost_terms, self._target
        if target >= 0 and (change := self._push_variables(np.array([target]), np.array([direction]), None)):
            return change  # a defined variable may change only after several of its inputs
        source = int(rng.integers(len(self._soft_blocks) + 1))
        if rng.random() < _ADJACENT_PROBABILITY:
            return None
        if source < len(self._soft_blocks):
            block = self._soft_blocks[source]
            if len(rows := np.flatnonzero(block.compute_violations(self._values[None])[0])):
                return self._repair_row(block, int(rng.choice(rows)))
        self._tournament_size = min(self._tournament_size, _TOURNAMENT_SIZES[1])
        return self._push_variables(variables, -coefficients, None, keeps_target=True)

    def _push_variables(
        self, variables: Ints, gains: Array, residual: float | None, keeps_target: bool = False
    ) -> Change | None:
        """Move one of `variables` in the direction of the sign of its gain; a number by about `residual / gain`."""
        values, parents = self._values[variables], self._parents[variables]
        can_move = np.where(gains > 0, values < self._sizes[variables] - 1, (gains < 0) & (values > 0))
        if not len(candidates := np.flatnonzero(can_move & ~self._is_blocked[parents])):
            return None
        drawn = candidates[self._rng.integers(len(candidates), size=self._tournament_size)]
        index = drawn[(np.sign(gains[drawn]) * self._linear_costs[variables[drawn]]).argmin()]
        variable, parent, direction = int(variables[index]), int(parents[index]), int(np.sign(gains[index]))
        value, size = int(self._values[parent]), int(self._sizes[parent])
        if variable != parent:  # an indicator
            proposed = (
                variable - int(self._problem.first_indicator[parent]) if direction > 0 else self._draw_value(parent)
            )
        else:
            room = size - 1 - value if direction > 0 else value
            step = room ** self._rng.random() if residual is None else np.ceil(residual / abs(gains[index]))
            proposed = value + direction * int(min(max(round(step), 1), room))
        if parent < self._problem.decision_count:
            self._is_value_arbitrary = variable != parent and direction < 0
            return parent, proposed
        if keeps_target:
            self._target = variable, float(direction)
        inputs, coefficients = self._inputs.get_row(parent)
        return self._push_variables(inputs, np.sign(proposed - value) * coefficients, None)

    def _draw_change(self) -> Change | None:
        """Return a random change, often of a decision next to the last one, with which it may share terms."""
        count = self._problem.decision_count
        if not len(candidates := np.flatnonzero(~self._is_blocked[:count])):
            return None
        is_adjacent = self._rng.random() < (
            1 - _ADJACENT_PROBABILITY if self._groups[self._last_decision] >= 0 else 0.5
        )
        scores = np.abs(candidates - self._last_decision) if is_adjacent else self._rng.random(len(candidates))
        decision = int(candidates[scores.argmin()])
        return decision, self._draw_value(decision)

    def _draw_value(self, variable: int) -> int:
        """Return a value index of `variable` other than its current one."""
        rng, value, size = self._rng, int(self._values[variable]), int(self._sizes[variable])
        if self._problem.encodings[variable] <= Encoding.UNARY:
            step = max(round((size - 1) ** rng.random()), 1) * (1 if rng.random() < 0.5 else -1)
            return value + step if 0 <= value + step < size else (value + step) % size
        count = self._problem.decision_count
        if variable < count and self._groups[variable] >= 0 and rng.random() < _COPY_PROBABILITY:
            members = self._problem.permutations[self._groups[variable]]
            other = self._values[members[(np.flatnonzero(members == variable)[0] + rng.integers(1, 4)) % size]]
        else:
            other = self._values[rng.integers(count)] if rng.random() < _COPY_PROBABILITY else value
        return int(other) if other != value and other < size else (value + int(rng.integers(1, size))) % size

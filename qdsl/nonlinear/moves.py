"""Changes of single decisions, and their indicator polynomials.

Any function of decisions is its current value, plus a term for each move, plus one for each set of simultaneous moves.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.lowering.lowered_model import VariableMap
from qdsl.model.variables import Variable
from qdsl.problem import ConstraintBlock, Cost, Encoding, Polynomials, Problem


def get_decision_indices(layout: VariableMap, variables: Iterable[Variable]) -> Ints:
    return np.sort(np.concatenate([np.zeros(0, np.int64), *(layout.decision_ids[v.name].ravel() for v in variables)]))


class Moves:
    """Move m sets `decision[m]` to `value_index[m]`. `problem` has the indicator variables that the moves need."""

    def __init__(self, problem: Problem, decisions: Ints, assignment: Ints) -> None:
        self.assignment, self.problem = assignment, _add_indicators(problem, decisions)
        sizes = problem.domain_sizes[decisions]
        decision, value_index = decisions[compute_segment_ids(sizes)], concatenate_ranges(0, sizes)
        is_change = value_index != assignment[decision]
        self.decision, self.value_index = decision[is_change], value_index[is_change]
        is_binary = problem.domain_sizes[self.decision] == 2
        indicators = np.where(is_binary, self.decision, self.problem.first_indicator[self.decision] + self.value_index)
        is_cleared = is_binary & (self.value_index == 0)
        self._indicators = (
            Polynomials.from_variables(indicators).scale_rows(np.where(is_cleared, -1, 1)).add_constant(is_cleared)
        )

    def __len__(self) -> int:
        return len(self.decision)

    def list_singles(self) -> Ints:
        return np.arange(len(self))[:, None]

    def list_pairs(self, move_indices: Ints) -> Ints:
        pairs = np.sort(move_indices)[np.column_stack(np.triu_indices(len(move_indices), 1))]
        return pairs[self.decision[pairs[:, 0]] != self.decision[pairs[:, 1]]]

    def apply_moves(self, move_sets: Ints) -> Ints:
        """Return the assignment after the moves in each row of `move_sets`."""
        assignment = np.tile(self.assignment, (len(move_sets), 1))
        np.put_along_axis(assignment, self.decision[move_sets], self.value_index[move_sets], axis=1)
        return assignment

    def build_indicators(self, move_sets: Ints) -> Polynomials:
        """Return for each row of `move_sets` a polynomial that is 1 if all of its moves are made, and else 0."""
        product = Polynomials(np.ones(len(move_sets)))
        for column in move_sets.T:
            product = product.multiply_rows(self._indicators.take_rows(column))
        return product


def _add_indicators(problem: Problem, decisions: Ints) -> Problem:
    missing = decisions[(problem.domain_sizes[decisions] > 2) & (problem.first_indicator[decisions] < 0)]
    starts = compute_offsets(problem.domain_sizes[missing])
    padding = (0, int(starts[-1]))
    first = np.pad(problem.first_indicator, padding, constant_values=-1)
    first[missing] = len(problem.domain_sizes) + starts[:-1]
    sizes = np.pad(problem.domain_sizes, padding, constant_values=2)
    encodings = np.pad(problem.encodings, padding, constant_values=Encoding.INDICATOR)
    return replace(problem, domain_sizes=sizes, encodings=encodings, first_indicator=first)


def add_cost(problem: Problem, polynomials: Polynomials, source: int) -> Problem:
    return replace(
        problem, costs=(*problem.costs, Cost(polynomials.sum_rows().merge_terms(problem.domain_sizes <= 2), source))
    )


def add_constraints(
    problem: Problem, expressions: Polynomials, lower: Array | float, upper: Array | float, source: int
) -> Problem:
    """Return `problem` with the hard constraints `lower <= expressions <= upper`, at automatic penalty weights."""
    expressions, count = expressions.merge_terms(problem.domain_sizes <= 2), len(expressions)
    lower, upper = (np.broadcast_to(np.asarray(bound, float), count) for bound in (lower, upper))
    is_integer = np.all([bound == np.rint(bound) for bound in (expressions.constant, lower, upper)], axis=0)
    for terms in expressions.blocks:
        is_integer[terms.row[terms.coefficient != np.rint(terms.coefficient)]] = False
    return replace(
        problem,
        constraints=(
            *problem.constraints,
            ConstraintBlock(expressions, lower, upper, np.full(count, np.nan), is_integer, True, source),
        ),
    )

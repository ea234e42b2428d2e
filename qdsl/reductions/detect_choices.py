"""Bits b[0..k) under `sum(b) == 1` become the indicators of one categorical variable, and the row is dropped."""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Ints, compute_offsets, compute_segment_ids, concatenate_ranges, find_unique_rows
from qdsl.problem import ConstraintBlock, Cost, Encoding, Names, Problem
from qdsl.problem.tables import expand_factors
from qdsl.reductions.base import Reduction
from qdsl.reductions.editing import mask_unpermuted_decisions, remove_rows, renumber_variables
from qdsl.reductions.one_hot import OneHotTerms, find_one_hot_terms

type _Inverse = tuple[Problem, Ints]
"""The reduced problem, and the new id of each original decision."""


class DetectChoices(Reduction[_Inverse]):
    def accepts(self, problem: Problem) -> bool:
        return any(block.is_hard for block in problem.constraints)

    def apply(self, problem: Problem) -> tuple[Problem, _Inverse]:
        is_bit = (problem.domain_sizes == 2) & (problem.first_indicator < 0) & mask_unpermuted_decisions(problem)
        for factors in problem.factors:
            if (problem.domain_sizes[factors.scope] != 2).any():
                is_bit[factors.scope] = False
        one_hots = find_one_hot_terms(
            problem.constraints, [block.is_hard for block in problem.constraints]
        ).select_equalities(is_bit)
        if not len(one_hots):
            return problem, (problem, np.arange(problem.decision_count))
        problem = _expand_factors(problem, one_hots.variable)
        # A matrix of bits can be grouped by rows or by columns, and only one grouping makes a tour a cycle of choices.
        groupings = [one_hots.select_disjoint(prefer_last) for prefer_last in (False, True)]
        choices = min(groupings, key=lambda grouping: _count_interacting_pairs(problem, grouping))
        reduced, new_ids = _add_choices(remove_rows(problem, _find_duplicate_rows(one_hots, choices)), choices)
        return reduced, (reduced, new_ids[: problem.decision_count])

    def invert(self, assignments: Ints, inverse: _Inverse) -> Ints:
        reduced, new_ids = inverse
        return reduced.complete_assignments(assignments)[:, new_ids]


def _expand_factors(problem: Problem, bits: Ints) -> Problem:
    """Turn the factors on `bits` into costs and appended rows, since a factor's scope cannot hold an indicator."""
    costs, blocks, remaining = list(problem.costs), list(problem.constraints), []
    for factors in problem.factors:
        if not np.isin(factors.scope, bits).any():
            remaining.append(factors)
            continue
        expressions = expand_factors(factors, problem.domain_sizes, problem.first_indicator).merge_terms(
            problem.domain_sizes <= 2
        )
        if factors.is_hard:
            zeros = np.zeros(len(expressions))
            blocks.append(
                ConstraintBlock(expressions, zeros - np.inf, zeros, factors.weight, zeros == 0, True, factors.source)
            )
        else:
            costs.append(Cost(expressions.scale_rows(factors.weight).sum_rows(), factors.source))
    return replace(problem, costs=tuple(costs), constraints=tuple(blocks), factors=tuple(remaining))


def _count_interacting_pairs(problem: Problem, choices: OneHotTerms) -> int:
    """Count the pairs of variables that share a quadratic cost once each row of `choices` is one variable."""
    group = np.arange(len(problem.domain_sizes))
    group[choices.variable] = len(group) + choices.row
    pairs = [terms.variables for cost in problem.costs for terms in cost.polynomial.blocks if terms.degree == 2]
    return len(find_unique_rows(np.sort(group[np.concatenate([np.zeros((0, 2), np.int64), *pairs])], axis=1))[0])


def _find_duplicate_rows(one_hots: OneHotTerms, choices: OneHotTerms) -> Ints:
    """Return the rows of `one_hots` with exactly the variables of a row of `choices`, those rows included."""
    choice_of = np.full(one_hots.variable.max() + 1, -1)
    choice_of[choices.variable] = choices.row
    choice, lengths = choice_of[one_hots.variable], one_hots.row_lengths
    first_choice = choice[compute_offsets(lengths)[one_hots.row]]
    is_duplicate = (choice >= 0) & (choice == first_choice) & (lengths[choice] == lengths[one_hots.row])
    return np.unique(one_hots.select_rows(is_duplicate).row)


def _add_choices(problem: Problem, choices: OneHotTerms) -> tuple[Problem, Ints]:
    """Return the problem with a variable for each row of `choices`, and the new id of each old variable.

    The new order is: other decisions, the choices, other variables, the choices' indicators.
    """
    domain_sizes = np.unique_counts(choices.row).counts
    choice_count, others = len(domain_sizes), np.delete(np.arange(len(problem.domain_sizes)), choices.variable)
    other_decisions, first_bit = problem.decision_count - len(choices), len(others) + choice_count
    new_ids = np.zeros(len(problem.domain_sizes), np.int64)
    new_ids[others] = np.arange(len(others)) + choice_count * (others >= problem.decision_count)
    new_ids[choices.variable] = first_bit + np.arange(len(choices))

    def build_column(old_values: Ints, choice_values: Ints | int, indicator_value: int) -> Ints:
        decisions, derived = np.split(old_values[others], [other_decisions])
        parts = (decisions, np.full(choice_count, choice_values), derived, np.full(len(choices), indicator_value))
        return np.concatenate(parts).astype(old_values.dtype)

    initial = problem.initial
    if initial is not None:
        is_set, selected = initial[choices.variable] > 0, np.zeros(choice_count, np.int64)
        choice = compute_segment_ids(domain_sizes)
        selected[choice[is_set]] = concatenate_ranges(0, domain_sizes)[is_set]
        initial = np.concatenate([initial[others[:other_decisions]], selected])
    first_indicator = np.where(problem.first_indicator < 0, -1, new_ids[problem.first_indicator])
    reduced = replace(
        renumber_variables(problem, new_ids),
        domain_sizes=build_column(problem.domain_sizes, domain_sizes, 2),
        encodings=build_column(problem.encodings, Encoding.ONEHOT, Encoding.INDICATOR),
        first_indicator=build_column(first_indicator, first_bit + compute_offsets(domain_sizes)[:-1], -1),
        decision_count=other_decisions + choice_count,
        names=Names.from_count(other_decisions + choice_count),
        initial=initial,
    )
    return reduced, new_ids

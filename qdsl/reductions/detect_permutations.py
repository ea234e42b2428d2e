"""n categorical variables of n values that must all differ become a permutation, and their constraints are dropped."""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints, compute_offsets, concatenate_ranges, find_unique_rows, group_equal_rows
from qdsl.problem import Encoding, Factors, Problem
from qdsl.reductions.base import VariablePreservingReduction
from qdsl.reductions.editing import add_permutations, mask_unpermuted_decisions, remove_rows
from qdsl.reductions.one_hot import find_one_hot_terms


class DetectPermutations(VariablePreservingReduction):
    """For all-different stated as one at-most-one row of indicators for each value."""

    def accepts(self, problem: Problem) -> bool:
        return len(problem.domain_sizes) > problem.decision_count and any(
            block.is_hard for block in problem.constraints
        )

    def rewrite(self, problem: Problem) -> Problem:
        terms = find_one_hot_terms(problem.constraints, [block.is_hard for block in problem.constraints])
        if not len(terms):
            return problem
        parents, is_available = problem.parents, mask_unpermuted_decisions(problem)
        parent, lengths = parents[terms.variable], terms.row_lengths
        value_index, row_value = terms.variable - problem.first_indicator[parent], np.zeros(len(lengths), np.int64)
        row_value[terms.row] = value_index
        is_column = (problem.domain_sizes[parent] == lengths[terms.row]) & (value_index == row_value[terms.row])
        terms = terms.select_rows((parent != terms.variable) & is_available[parent] & is_column)
        rows, lengths = np.unique_counts(terms.row)
        permutations, implied_rows = [], []
        for same_length in group_equal_rows(lengths):
            size = lengths[same_length[0]]
            indicators = terms.variable[concatenate_ranges(compute_offsets(lengths)[same_length], lengths[same_length])]
            scopes = np.sort(parents[indicators].reshape(-1, size))
            for same_scope in group_equal_rows(scopes):
                scope, scope_rows = scopes[same_scope[0]], rows[same_length[same_scope]]
                if is_available[scope].all() and len(np.unique(row_value[scope_rows])) == size:
                    is_available[scope] = False
                    permutations.append(scope)
                    implied_rows.append(scope_rows)
        if not permutations:
            return problem
        reduced = remove_rows(problem, np.concatenate(implied_rows))
        return add_permutations(reduced, permutations)


class DetectPairwisePermutations(VariablePreservingReduction):
    """For all-different stated as a clique of `u != v` factors."""

    def accepts(self, problem: Problem) -> bool:
        return any(factors.is_hard and factors.scope.shape[1] == 2 for factors in problem.factors)

    def rewrite(self, problem: Problem) -> Problem:
        sizes, is_available = (
            problem.domain_sizes,
            mask_unpermuted_decisions(problem) & (problem.encodings > Encoding.UNARY),
        )
        if not is_available.any():
            return problem
        masks = [_mask_not_equal(factors, np.where(is_available, sizes, 0)) for factors in problem.factors]
        scopes = [factors.scope[mask] for factors, mask in zip(problem.factors, masks, strict=True) if mask.any()]
        pairs = np.sort(np.concatenate([np.zeros((0, 2), np.int64), *scopes]), axis=1)
        first, second = pairs[find_unique_rows(pairs)[0]].T
        root = np.arange(len(sizes))
        np.minimum.at(root, second, first)
        node_counts = np.bincount(root, minlength=len(sizes))
        edge_counts = np.bincount(root[first[root[first] == root[second]]], minlength=len(sizes))
        is_clique = (node_counts == sizes) & (edge_counts == sizes * (sizes - 1) // 2) & (edge_counts > 0)
        is_member = (is_available & is_clique)[root]
        if not is_member.any():
            return problem
        remaining = [
            factors.select(~(mask & is_member[factors.scope[:, 0]] & (np.ptp(root[factors.scope], axis=1) == 0)))
            for factors, mask in zip(problem.factors, masks, strict=True)
        ]
        cliques = [np.flatnonzero(is_member)[indices] for indices in group_equal_rows(root[is_member])]
        return add_permutations(replace(problem, factors=tuple(filter(len, remaining))), cliques)


def _mask_not_equal(factors: Factors, domain_sizes: Ints) -> Bools:
    """Return a mask of the `factors` that state exactly `u != v`, for variables of one domain size above 2."""
    mask = np.zeros(len(factors), bool)
    if factors.is_hard and factors.scope.shape[1] == 2:
        size, other_size = domain_sizes[factors.scope].T
        mask = (factors.strides == (1, -1)).all(axis=1) & (size == other_size) & (size > 2)
        forbidden_before, centre, size = compute_offsets(factors.entries != 0), factors.offset[mask], size[mask]
        forbidden_count = forbidden_before[centre + size] - forbidden_before[centre - size + 1]
        mask[mask] = (factors.entries[centre] != 0) & (forbidden_count == 1)
    return mask

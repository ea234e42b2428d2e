"""Costs in indicators become tables: the sum of `c[a, b] * [u == a] * [v == b]` is `c[u, v]`.

Tables that are multiples of one another share their entries, which the TSP and QAP kernels need to recognise them.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints, find_unique_rows, group_equal_rows
from qdsl.problem import Cost, Factors, Polynomials, Problem, Terms
from qdsl.reductions.base import VariablePreservingReduction

_MAX_ENTRIES = 2**25
_MIN_DENSITY = 1 / 64


class TabulateCosts(VariablePreservingReduction):
    def accepts(self, problem: Problem) -> bool:
        return bool(problem.costs) and bool((problem.first_indicator[: problem.decision_count] >= 0).any())

    def rewrite(self, problem: Problem) -> Problem:
        cost, parents = problem.sum_costs().merge_terms(problem.domain_sizes <= 2), problem.parents
        is_indicator = (parents != np.arange(len(parents))) & (parents < problem.decision_count)
        remaining, factors = [], list(problem.factors)
        for terms in cost.blocks:
            can_tabulate = is_indicator[terms.variables].all(axis=1) & (terms.degree <= 2)
            remaining.append(terms.select(~can_tabulate))
            terms = terms.select(can_tabulate)
            if terms.degree == 2:
                terms = _normalize_pairs(terms, parents)
            for same_shape in group_equal_rows(problem.domain_sizes[parents[terms.variables]]):
                tables = _tabulate_terms(problem, terms.select(same_shape), parents)
                if tables is None:
                    remaining.append(terms.select(same_shape))
                else:
                    factors.append(tables)
        return replace(
            problem, costs=(Cost(Polynomials.from_blocks(cost.constant, remaining), 0),), factors=tuple(factors)
        )


def _normalize_pairs(terms: Terms, parents: Ints) -> Terms:
    """Drop products of two indicators of one variable, which are 0, and put the lower parent first."""
    first, second = parents[terms.variables].T
    ordered = np.where((first > second)[:, None], terms.variables[:, ::-1], terms.variables)
    return replace(terms, variables=ordered).select(first != second)


def _tabulate_terms(problem: Problem, terms: Terms, parents: Ints) -> Factors | None:
    """Return `terms`, whose parents have equal domain sizes, as factors; None if those are too large or too sparse."""
    scopes = parents[terms.variables]
    unique_scopes, factor_index = find_unique_rows(scopes)
    shape = problem.domain_sizes[scopes[0]]
    entry_count = len(unique_scopes) * int(shape.prod())
    if entry_count > _MAX_ENTRIES or (terms.degree == 2 and len(terms) < _MIN_DENSITY * entry_count):
        return None
    strides = np.append(shape[1:], 1)
    tables = np.zeros((len(unique_scopes), shape.prod()))
    tables[factor_index, (terms.variables - problem.first_indicator[scopes]) @ strides] = terms.coefficient
    weight, table_index, unique_tables = _deduplicate_tables(tables)
    strides = np.tile(strides, (len(unique_scopes), 1))
    return Factors(scopes[unique_scopes], strides, table_index * shape.prod(), weight, unique_tables.ravel(), False, 0)


def _deduplicate_tables(tables: Floats) -> tuple[Floats, Ints, Floats]:
    """Return `weights, indices, unique` such that `tables == weights[:, None] * unique[indices]`, to rounding."""
    scales = tables[np.arange(len(tables)), np.abs(tables).argmax(axis=1)]
    normalized = tables / scales[:, None]
    hashes = normalized @ np.sin(np.arange(1, tables.shape[1] + 1))
    _, first_indices, bucket = np.unique(hashes.round(9), return_index=True, return_inverse=True)
    is_multiple = np.isclose(normalized, normalized[first_indices[bucket]], 1e-15, 0).all(axis=1)
    representative = np.where(is_multiple, first_indices[bucket], np.arange(len(tables)))
    representatives, indices = np.unique(representative, return_inverse=True)
    return scales / scales[representative], indices, tables[representatives]

"""An array that `x[p] == y` determines, because `p` is a whole permutation, as a tour's order does its successors.

Under that constraint the sum over j of C[j, x[j]] equals the sum over t of C[p[t], y[t]]. If nothing else reads `x`,
the second form needs neither `x` nor the constraint, and decoding computes `x` from `p` and `y`. Otherwise a sampler
would have to change all three at once.
"""

from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.lowered_model import DeterminedArray
from qdsl.problem import Factors


def eliminate_determined_arrays(builder: ProblemBuilder) -> None:
    """Eliminate each array in `builder.deferred_constraints` that only unary tables read, or add its constraint."""
    arrays = [array for array, _ in builder.deferred_constraints]
    for array, add_constraint in builder.deferred_constraints:
        is_item = np.isin(builder.parents, array.items)
        is_shared = any(
            is_item[[other.items, other.indices, other.targets]].any() for other in arrays if other is not array
        )
        if is_shared or not _is_always_satisfiable(array, builder) or _has_other_readers(is_item, builder):
            builder.source = array.source
            add_constraint()
            continue
        blocks = []
        for factors in builder.factors:
            reads_item = is_item[factors.scope].any(axis=1)
            if reads_item.any():
                blocks += [factors.select(~reads_item), _move_tables(factors.select(reads_item), array, builder)]
            else:
                blocks.append(factors)
        builder.factors = list(filter(len, blocks))
        builder.domain_sizes = np.where(is_item, 1, builder.domain_sizes)
        builder.permutation_index[is_item] = -1
        builder.variable_map = replace(
            builder.variable_map, determined_arrays=(*builder.variable_map.determined_arrays, array)
        )
    if builder.variable_map.determined_arrays:
        builder.permutations = [group for group in builder.permutations if builder.permutation_index[group[0]] >= 0]


def _is_permutation(variables: Ints, builder: ProblemBuilder) -> bool:
    group = builder.permutation_index[variables[0]]
    return bool(group >= 0 and np.array_equal(np.sort(variables), builder.permutations[group]))


def _is_always_satisfiable(array: DeterminedArray, builder: ProblemBuilder) -> bool:
    """Return True if every assignment of the indices and targets leaves the items exactly one valid value each."""
    are_distinct = len(np.unique(array.items)) == len(array.items) and (array.indices != array.targets).all()
    if not are_distinct or np.isin(array.items, [array.indices, array.targets]).any():
        return False
    return _is_permutation(array.indices, builder) and (
        bool((builder.permutation_index[array.items] < 0).all())
        or (_is_permutation(array.items, builder) and _is_permutation(array.targets, builder))
    )


def _has_other_readers(is_item: Bools, builder: ProblemBuilder) -> bool:
    expressions = [cost.polynomial for cost in builder.costs] + [item.expressions for item in builder.definitions]
    expressions += [rows.expressions for rows in builder.constraints]
    read_ids = [terms.variables for part in expressions for terms in part.blocks]
    for factors in builder.factors:
        if factors.scope.shape[1] > 1 or (factors.is_hard and not np.isnan(factors.weight).all()):
            read_ids.append(factors.scope)
    read_ids += [np.flatnonzero(builder.first_indicator >= 0)]
    read_ids += [term.variables for term in builder.global_terms]
    is_nonlinear = bool(builder.nonlinear_terms or builder.nonlinear_constraints)
    return is_nonlinear or any(is_item[ids].any() for ids in read_ids)


def _move_tables(factors: Factors, array: DeterminedArray, builder: ProblemBuilder) -> Factors:
    """Return the unary `factors` of the items as factors of each pair of an index and a target."""
    count, value_count = len(array.items), int(builder.domain_sizes[array.items[0]])
    entries = factors.entries[factors.offset[:, None] + factors.strides * np.arange(value_count)]
    order, table = np.argsort(array.items), np.zeros((count, value_count))
    rows = order[np.searchsorted(array.items[order], factors.scope[:, 0])]
    np.add.at(table, rows, entries if factors.is_hard else entries * factors.weight[:, None])
    return replace(
        factors,
        scope=np.column_stack([array.indices, array.targets]),
        strides=np.tile([value_count, 1], (count, 1)),
        offset=np.zeros(count, np.int64),
        weight=np.full(count, np.nan if factors.is_hard else 1.0),
        entries=(np.minimum(table, 1) if factors.is_hard else table).ravel(),
    )

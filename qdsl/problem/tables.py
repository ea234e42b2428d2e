"""Tables as polynomials: T[u, v] = sum over a, b of T[a, b] * [u == a] * [v == b]."""

import math

import numpy as np

from qdsl._utils.arrays import Floats, Ints, find_unique_rows, group_equal_rows
from qdsl.problem.polynomials import Polynomials, SizeCheck, Terms
from qdsl.problem.problem import Factors


def densify_tables(factors: Factors, shape: tuple[int, ...]) -> tuple[Floats, Ints]:
    """Return the distinct tables (tables, *shape) of `factors` with scopes of this `shape`, and each factor's table
    index.
    """
    representatives, table = find_unique_rows(np.column_stack([factors.offset, factors.strides]))
    grid = np.indices(shape).reshape(len(shape), math.prod(shape))
    entries = factors.entries[factors.offset[representatives, None] + factors.strides[representatives] @ grid]
    return entries.reshape(len(representatives), *shape), table


def expand_factors(
    factors: Factors, domain_sizes: Ints, first_indicator: Ints, check_size: SizeCheck = lambda count: None
) -> Polynomials:
    """Return each factor's entry as a polynomial, unweighted. Variables with more than two values need indicators.

    `check_size` receives the size of each large array before it is allocated.
    """
    parts = [Polynomials(np.zeros(len(factors)))]
    for members in group_equal_rows(domain_sizes[factors.scope]):
        same_shape = factors.select(members)
        shape = tuple(domain_sizes[same_shape.scope[0]].tolist())
        check_size(
            len(find_unique_rows(np.column_stack([same_shape.offset, same_shape.strides]))[0]) * math.prod(shape)
        )
        tables, table = densify_tables(same_shape, shape)
        local = _expand_in_local_variables(tables)
        check_size(float(local.term_counts[table].sum()))
        # Local variable (axis, value index) is the scope's own variable when that is a bit, else an indicator.
        first = np.where(np.array(shape) > 2, first_indicator[same_shape.scope], same_shape.scope - 1)
        blocks = []
        for block in (local if len(tables) == 1 else local.take_rows(table)).blocks:
            axes, value_indices = np.divmod(block.variables.T, max(shape))
            # The terms of a single table are broadcast to all the factors.
            row = np.arange(len(same_shape))[:, None] if len(tables) == 1 else block.row
            starts = (first.take(axis, axis=1) if len(tables) == 1 else first[row, axis] for axis in axes)
            columns = [start + value_index for start, value_index in zip(starts, value_indices, strict=True)]
            blocks.append(
                Terms.from_columns(members[row], columns, np.broadcast_to(block.coefficient, columns[0].shape))
            )
        parts.append(
            Polynomials(np.bincount(members, local.constant[table], len(factors)).astype(float), tuple(blocks))
        )
    return Polynomials.add(parts)


def _expand_in_local_variables(tables: Floats) -> Polynomials:
    """Expand each of `tables` over the variables `axis * max(shape) + value_index`."""
    shape = np.array(tables.shape[1:], np.int64)
    flat = tables.reshape(len(tables), -1)
    # Subtracting the median leaves `a != b` with n terms instead of n^2 - n.
    median = np.sort(flat, axis=1)[:, (flat.shape[1] - 1) // 2]
    median = np.where(np.isfinite(median) & (2 * (flat == median[:, None]).sum(axis=1) > flat.shape[1]), median, 0)
    terms = (flat - median[:, None]).reshape(tables.shape)
    for axis in np.flatnonzero(shape == 2) + 1:
        terms = np.concatenate([terms.take([0], axis), np.diff(terms, axis=axis)], axis)
    table, *axes = np.nonzero(terms)
    coefficient, value_indices = terms[table, *axes], np.array(axes, np.int64).reshape(len(shape), len(table)).T
    present = (shape > 2) | (value_indices > 0)
    local = np.arange(len(shape)) * shape.max(initial=1) + value_indices
    degrees = present.sum(axis=1)
    blocks = []
    for degree in range(1, len(shape) + 1):
        has_degree = degrees == degree
        blocks.append(
            Terms(
                table[has_degree], local[has_degree][present[has_degree]].reshape(-1, degree), coefficient[has_degree]
            )
        )
    return Polynomials.from_blocks(
        median + np.bincount(table[degrees == 0], coefficient[degrees == 0], len(tables)), blocks
    )

"""Equalities in a loop's `if` clauses as a sort-merge join, so that only matching iterations are tested."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.free_names import find_free_names
from qdsl.model.scope import RaggedShapeError, Scope
from qdsl.model.values import unify_labels
from qdsl.syntax import ast


@dataclass(frozen=True)
class JoinKey:
    """A required equality of which only `inner` reads the loop's targets."""

    inner: ast.Expression
    outer: ast.Expression
    span: Span


def find_join_keys(loop: ast.For, later_clauses: Sequence[ast.Clause]) -> Iterator[JoinKey]:
    """Yield the keys of `loop` from all `later_clauses`, except those that read the targets of a later loop."""
    targets, later_targets = {target.name for target in loop.targets}, set[str]()
    for clause in later_clauses:
        if isinstance(clause, ast.For):
            later_targets |= {target.name for target in clause.targets}
            continue
        for equality in _find_equalities(clause.condition):
            for inner, outer in itertools.permutations(equality.operands):
                inner_names, outer_names = ({name.name for name in find_free_names(side)} for side in (inner, outer))
                if (
                    inner_names & targets
                    and not outer_names & targets
                    and not (inner_names | outer_names) & later_targets
                ):
                    yield JoinKey(inner, outer, equality.span)


def _find_equalities(condition: ast.Expression) -> Iterator[ast.Comparison]:
    if isinstance(condition, ast.Logic) and condition.operator == "and":
        for operand in condition.operands:
            yield from _find_equalities(operand)
    elif isinstance(condition, ast.Comparison) and condition.operators == ("==",):
        yield condition


def evaluate_key(key: JoinKey, inner: Scope, outer: Scope) -> tuple[Array, Array] | None:
    """Return the values of each side of `key` in the iterations of its scope, or None if they cannot be joined."""
    try:
        sides = unify_labels([inner.bind_array(key.inner), outer.bind_array(key.outer)], key.span)
    except ModelError, RaggedShapeError:
        # An earlier condition may guard against this error. If none does, the filter reports it.
        return None
    if any(side.shape or side.source.uses for side in sides):
        return None
    inner_values = build.get_constant_value(inner.broadcast_over_iterations(sides[0])) * 1
    outer_values = build.get_constant_value(outer.broadcast_over_iterations(sides[1])) * 1
    # Only integer keys can be joined: floats compare with a tolerance.
    is_integer = all((values == np.rint(values)).all() for values in (inner_values, outer_values))
    return (inner_values, outer_values) if is_integer else None


def match_keys(columns: Sequence[tuple[Array, Array]], first: Ints, counts: Ints) -> tuple[Ints, Ints, Ints]:
    """Match each outer iteration with those of its `counts` inner rows from `first` that are equal in all `columns`.

    Return the inner rows sorted by key, and for each outer iteration the start and count of its matches among them.
    """
    row_count, codes = len(columns[0][0]), np.zeros(1, np.int64)
    for inner_values, outer_values in columns:
        distinct, inner_codes = np.unique(inner_values, return_inverse=True)
        positions = np.searchsorted(distinct, outer_values).clip(max=len(distinct) - 1)
        outer_codes = np.where(distinct[positions] == outer_values, positions, len(distinct))
        if (int(codes.max()) + 1) * (len(distinct) + 1) * (row_count + 1) >= 2**62:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * (len(distinct) + 1) + np.append(inner_codes, outer_codes)
    codes *= row_count + 1
    order = np.argsort(codes[:row_count], kind="stable")
    sorted_codes = codes[order] + order
    starts, ends = (np.searchsorted(sorted_codes, codes[row_count:] + bound) for bound in (first, first + counts))
    return order, starts, ends - starts

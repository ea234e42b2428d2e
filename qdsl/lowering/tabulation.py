"""The table strategy: f(u, v) = T[u, v], where T holds f at every joint value of its few variables."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Bools, Ints, compute_offsets, group_equal_rows
from qdsl.lowering.analysis import ExpressionAnalysis
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.scalar_function import MAX_REDUCED_ITEMS, ScalarFunction
from qdsl.lowering.table_entries import compute_factors
from qdsl.lowering.undefined_values import find_undefined_rows
from qdsl.model.graph import Apply, Constant, Lookup, Node, Reduce
from qdsl.problem import Factors, Polynomials
from qdsl.problem.tables import expand_factors

MAX_JOINT_VALUES = 4096
_MAX_PAIR_VALUES = 256
_MAX_EXTREMUM_VALUES = 64

type ScopeFilter = Callable[[Ints, Bools], Bools]
"""Selects the scopes to tabulate from their domain sizes and category flags, both of shape (elements, arity)."""


def is_category_pair(domain_sizes: Ints, is_category: Bools) -> Bools:
    """Accept scopes of one or two choices or permutation entries, of any size."""
    return np.asarray(is_category.all(axis=1) & (domain_sizes.shape[1] <= 2))


def is_cheap_pair(domain_sizes: Ints, is_category: Bools) -> Bools:
    """Accept scopes whose table is quadratic in existing bits, or is small."""
    cheap = (is_category | (domain_sizes == 2)).all(axis=1) | (
        domain_sizes.prod(axis=1, dtype=float) <= _MAX_PAIR_VALUES
    )
    return np.asarray(cheap & (domain_sizes.shape[1] <= 2))


def has_few_values(domain_sizes: Ints, is_category: Bools) -> Bools:
    return is_cheap_pair(domain_sizes, is_category) | (domain_sizes.prod(axis=1, dtype=float) <= MAX_JOINT_VALUES)


def select_scope_filter(node: Node, analysis: ExpressionAnalysis) -> ScopeFilter:
    """Return the filter for the scopes of `node` to tabulate before other strategies are tried."""
    if analysis(node).needs_table:  # a subexpression needs a table anyway, and the node's is no larger
        return lambda domain_sizes, is_category: (
            has_few_values(domain_sizes, is_category) & (domain_sizes.shape[1] <= 2)
        )
    if isinstance(node, Reduce) and node.reduction in ("min", "max") and node.arguments[0].size >= 4 * node.size:
        # An auxiliary maximum needs a slack per item, which is far more bits than such a table's products.
        return lambda domain_sizes, is_category: (
            is_cheap_pair(domain_sizes, is_category) | (domain_sizes.prod(axis=1, dtype=float) <= _MAX_EXTREMUM_VALUES)
        )
    return is_cheap_pair


@dataclass(frozen=True, eq=False)
class Tables:
    """Factors of weight 1, each block with its indices among the requested elements.

    An element with no variables left has a factor of arity 0. Entries may be non-finite.
    """

    count: int
    blocks: list[tuple[Ints, Factors]]

    @property
    def is_finite(self) -> bool:
        return all(np.isfinite(factors.entries).all() for _, factors in self.blocks)

    def to_polynomials(self, builder: ProblemBuilder) -> Polynomials:
        parts = [Polynomials(np.zeros(self.count))]
        for indices, factors in self.blocks:
            domain_sizes = builder.domain_sizes[factors.scope]
            builder.ensure_indicators(factors.scope[domain_sizes > 2])
            if factors.scope.shape[1]:
                expressions = expand_factors(
                    factors, builder.domain_sizes, builder.first_indicator, builder.check_term_count
                )
            else:
                expressions = Polynomials(factors.entries[factors.offset])
            parts.append(expressions.sum_rows_into(indices, self.count))
        return Polynomials.add(parts)


def tabulate_node(
    node: Node,
    index: Ints,
    expander: Expander,
    can_tabulate: ScopeFilter,
    is_condition: bool = False,
    simplify: Callable[[Polynomials], Polynomials] | None = None,
) -> Tables | None:
    """Tabulate the elements `index` of `node`, or return None unless `can_tabulate` accepts all their scopes.

    `is_condition` selects the tolerance of constraints. `simplify` may rewrite the function's only input.
    """
    if (batches := _group_by_length(node, index)) is None:
        return None
    builder, blocks = expander.builder, []
    for batch in batches:
        function = ScalarFunction(node, index[batch], expander.analysis)
        inputs = [
            builder.merge_terms(expander.take_rows(expander(source), members)) for source, members in function.inputs
        ]
        if (is_undefined := np.any([find_undefined_rows(expressions) for expressions in inputs], axis=0)).any():
            # An input that is undefined anywhere is so everywhere, as 0 * inf is; a comparison must not hide that.
            if is_condition:
                raise FloatingPointError
            blocks.append((batch[is_undefined], _make_undefined_factors(int(is_undefined.sum()), builder)))
            batches += [] if is_undefined.all() else [batch[~is_undefined]]
            continue
        scopes = list(_generate_scopes(inputs, builder))
        if not all(can_tabulate(builder.domain_sizes[scope], builder.is_category(scope)).all() for _, scope in scopes):
            return None
        if simplify and len(inputs) == 1 and any(scope.shape[1] > 2 for _, scope in scopes):
            inputs = [simplify(inputs[0])]
            scopes = list(_generate_scopes(inputs, builder))
        blocks += [
            (batch[members], factors)
            for members, factors in _generate_factors(function, inputs, scopes, builder, is_condition)
        ]
    builder.record_strategy("table")
    return Tables(len(index), blocks)


def _group_by_length(node: Node, index: Ints) -> list[Ints] | None:
    """Group the positions in `index` that can share a scalar function; None if `node` has too many inputs."""
    if isinstance(node, Reduce):
        counts = np.diff(node.starts)[index]
        return group_equal_rows(counts) if ((counts >= 1) & (counts <= MAX_REDUCED_ITEMS)).all() else None
    if isinstance(node, Apply) or (isinstance(node, Lookup) and isinstance(node.arguments[0], Constant)):
        return [np.arange(len(index))] if len(index) else []
    return None


def _generate_factors(
    function: ScalarFunction,
    inputs: list[Polynomials],
    scopes: list[tuple[Ints, Ints]],
    builder: ProblemBuilder,
    is_condition: bool,
) -> Iterator[tuple[Ints, Factors]]:
    for elements, scope in scopes:
        for same_shape in group_equal_rows(builder.domain_sizes[scope]):
            members = elements[same_shape]
            expressions = (
                inputs if len(members) == len(inputs[0]) else [expression.take_rows(members) for expression in inputs]
            )
            yield (
                members,
                compute_factors(
                    function,
                    expressions,
                    [column[members] for column in function.data],
                    scope[same_shape],
                    builder,
                    is_condition,
                ),
            )


def _make_undefined_factors(count: int, builder: ProblemBuilder) -> Factors:
    empty_scopes = np.zeros((count, 0), np.int64)
    return Factors(
        empty_scopes, empty_scopes, np.zeros(count, np.int64), np.ones(count), np.full(1, np.nan), False, builder.source
    )


def _generate_scopes(inputs: list[Polynomials], builder: ProblemBuilder) -> Iterator[tuple[Ints, Ints]]:
    """Generate the elements of each arity, with their variables in order of first appearance."""
    blocks = [block for expressions in inputs for block in expressions.blocks]
    empty = np.zeros(0, np.int64)
    rows = np.concatenate([empty, *(np.repeat(block.row, block.degree) for block in blocks)])
    variables = builder.parents[np.concatenate([empty, *(block.variables.ravel() for block in blocks)])]
    first = np.sort(np.unique(rows * len(builder.domain_sizes) + variables, return_index=True)[1])
    first = first[np.argsort(rows[first], kind="stable")]
    arities = np.bincount(rows[first], minlength=len(inputs[0]))
    starts = compute_offsets(arities)
    for elements in group_equal_rows(arities):
        yield elements, variables[first[starts[elements, None] + np.arange(arities[elements[0]])]]

"""The graph strategy: a function of discrete variables with no compact exact form becomes an `ExpressionTerm`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats, compute_offsets
from qdsl.errors import LimitError
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.expansion_size import is_better_unexpanded
from qdsl.lowering.expression_term import ExpressionTerm, count_graph_operations
from qdsl.lowering.lowered_model import VariableMap
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.strategy_selection import NoStrategyError
from qdsl.lowering.undefined_values import is_partial_function
from qdsl.model import build
from qdsl.model.graph import (
    DISCRETE,
    Apply,
    Constant,
    Join,
    Lookup,
    MatMul,
    Node,
    Read,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import COMPARISONS

_NONNEGATIVE_OPERATIONS = {*COMPARISONS, "and", "or", "not", "any", "all", "alldiff", "abs", "sqrt"}
"""Not `exp`, nor a negative power: they reach 0 only by underflow, which would prove nothing."""
_SIGN_PRESERVING_OPERATIONS = {"add", "multiply", "divide", "sum", "prod", "min", "max", "floor", "ceil"}


def try_exact_lowering(node: Node, weights: Floats, lower_exactly: Callable[[], None], expander: Expander) -> bool:
    """Call `lower_exactly` for `node`. Return False, with the builder unchanged, if `node` needs a graph term.

    An element whose entry in `weights` is zero may be undefined.
    """
    if node.uses != DISCRETE:
        lower_exactly()
        return True
    builder = expander.builder
    if is_better_unexpanded(node, expander):
        return False
    restore_state = _save_state(expander)
    try:
        lower_exactly()
    except NoStrategyError:
        pass
    except LimitError:
        # The expansion of `prod` grows exponentially, so a higher limit would not give it a BQM either.
        has_product = any(isinstance(part, Reduce) and part.reduction == "prod" for part in sort_topologically([node]))
        if not (builder.keep_structure or has_product) or _count_graph_entries(node) > builder.limits.terms:
            raise
    except FloatingPointError:
        if not is_partial_function(node, weights != 0, builder.program):
            raise
    else:
        return True
    restore_state()
    return False


def _count_graph_entries(root: Node) -> float:
    """Estimate the size of the incremental graph, which has an edge for each pair in `alldiff` and in a lookup."""
    count = count_graph_operations([root])
    for node in sort_topologically([root]):
        match node:
            case Reduce(reduction="alldiff") if node.uses:
                count += float((np.diff(node.starts).astype(float) ** 2).sum())
            case Lookup(arguments=(source, *indices)) if source.uses:
                count += node.size * math.prod(n for n, index in zip(source.shape, indices, strict=False) if index.uses)
    return count


def _save_state(expander: Expander) -> Callable[[], None]:
    """Return a function that undoes all further lowering. Lists and caches only grow, so their lengths suffice."""
    builder = expander.builder
    attributes, strategies = dict(vars(builder)), list(builder.strategies.get(builder.source, []))
    was_rounded = builder.source in builder.rounded_statements
    containers: list[Any] = [value for value in attributes.values() if isinstance(value, list)]
    containers += [value for value in vars(expander).values() if isinstance(value, dict)]
    lengths = list(map(len, containers))

    def restore_state() -> None:
        vars(builder).update(attributes)
        builder.strategies[builder.source] = strategies
        if not was_rounded:
            builder.rounded_statements.discard(builder.source)
        expander.required_conditions.clear()
        for container, length in zip(containers, lengths, strict=True):
            while len(container) > length:
                container.popitem() if isinstance(container, dict) else container.pop()

    return restore_state


def add_graph_objective(summands: list[tuple[Node, Floats]], builder: ProblemBuilder) -> None:
    """Add the sum of `weights * node` over `summands`. An element of weight zero may be undefined."""
    parts, is_nonnegative = [], True
    for node, weights in summands:
        index = np.flatnonzero(weights)
        elements = build.reshape(node, (node.size,)) if len(index) == node.size else build.take(node, index)
        parts.append(build.matmul(elements, build.make_constant(weights[index])))
        is_nonnegative &= bool((weights >= 0).all()) and _is_nonnegative(node)
    objective = parts[0] if len(parts) == 1 else build.apply("add", *parts)
    _add_term(objective, build.make_constant(np.ones(0, bool)), np.zeros(0), is_nonnegative, builder)


def add_graph_constraint(node: Node, weight: Floats, builder: ProblemBuilder) -> None:
    _add_term(build.make_constant(0.0), build.reshape(node, (node.size,)), weight, True, builder)


def _add_term(objective: Node, condition: Node, weight: Floats, is_nonnegative: bool, builder: ProblemBuilder) -> None:
    nodes = sort_topologically([objective, condition])
    variables = tuple({node.variable: None for node in nodes if isinstance(node, Read)})
    ids = [builder.variable_map.decision_ids[variable.name] for variable in variables]
    starts = compute_offsets(np.array([array.size for array in ids]))
    positions = {
        variable.name: start + np.arange(array.size).reshape(array.shape)
        for variable, array, start in zip(variables, ids, starts, strict=False)
    }
    builder.record_strategy("graph")
    builder.global_terms.append(
        ExpressionTerm(
            np.concatenate([array.ravel() for array in ids]),
            builder.source,
            VariableMap(variables, positions),
            objective,
            condition,
            weight,
            0.0 if is_nonnegative else -math.inf,
        )
    )


def _is_nonnegative(root: Node) -> bool:
    """Return True if the structure of `root` shows that it is never negative, in float64 or in exact arithmetic."""
    nonnegative: set[Node] = set()
    for node in sort_topologically([root]):
        has_nonnegative_arguments = nonnegative.issuperset(node.children)
        match node:
            case Constant():
                is_nonnegative = bool((node.value >= 0).all())
            case Read():
                is_nonnegative = bool(np.all(node.variable.lower >= 0))
            case Apply(primitive="power", arguments=(_, Constant(value=exponent))) if (exponent > 0).all():
                is_nonnegative = has_nonnegative_arguments or bool((exponent % 2 == 0).all())
            case Apply(primitive=name) | Reduce(reduction=name):
                is_nonnegative = name in _NONNEGATIVE_OPERATIONS or (
                    name in _SIGN_PRESERVING_OPERATIONS and has_nonnegative_arguments
                )
            case _:
                is_nonnegative = isinstance(node, Take | Reshape | Join | MatMul) and has_nonnegative_arguments
        if is_nonnegative:
            nonnegative.add(node)
    return root in nonnegative

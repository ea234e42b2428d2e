"""The auxiliary-variable strategy: max(f, g) and [f >= 0] become new variables, defined by integer expressions.

`abs`, `min`, the other comparisons and logic are rewritten in terms of those two. Expressions whose coefficients have
no common step are rounded to a fine one, and their statement is then marked as inexact.
"""

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets, compute_segment_ids, concatenate_ranges
from qdsl.lowering.builder import ProblemBuilder
from qdsl.lowering.common_step import divide_by_steps, find_expression_steps
from qdsl.lowering.polynomial import Expander
from qdsl.lowering.resource_expansion import expand_cumulative
from qdsl.lowering.thresholds import compute_thresholds
from qdsl.lowering.undefined_values import is_finite
from qdsl.model import build
from qdsl.model.graph import Apply, Cumulative, Lookup, Node, Reduce
from qdsl.model.primitives import COMPARISONS
from qdsl.model.values import is_zero_one
from qdsl.problem import Definition, Encoding, Polynomials

_ROUNDED_STEP_COUNT = 2.0**30
_MAX_STEP_COUNT, _MIN_WIDTH = 2.0**50, 1e-290
_UNREACHABLE = 2.0**52
"""A threshold, in steps, beyond the range of any expression."""


class InexactError(Exception):
    """The expressions have no common step, or are undefined somewhere; tabulation may still be exact."""


def lower_with_auxiliaries(node: Node, expander: Expander, allow_rounding: bool) -> Polynomials | None:
    """Return the polynomials of `node`, or None if this strategy does not cover its operation."""
    if node not in expander.auxiliaries and (expressions := _lower_node(node, expander, allow_rounding)) is not None:
        expander.auxiliaries[node] = expressions
    return expander.auxiliaries.get(node)


def _lower_node(node: Node, expander: Expander, allow_rounding: bool) -> Polynomials | None:
    builder, count = expander.builder, node.size
    match node:
        case Apply(primitive=name) if name in COMPARISONS:
            return _lower_comparison(node, expander, allow_rounding)
        case Apply(primitive="abs", arguments=(operand,)):
            expressions = expander(operand)
            return define_maximum(
                _interleave_rows([expressions, expressions.scale_rows(-1.0)]),
                np.full(count, 2),
                builder,
                allow_rounding,
            )
        case Apply(primitive="min" | "max" as name) | Reduce(reduction="min" | "max" as name):
            sign = 1.0 if name == "max" else -1.0
            expressions, counts = _expand_segments(node, list(node.arguments), expander)
            return define_maximum(expressions.scale_rows(sign), counts, builder, allow_rounding).scale_rows(sign)
        case Apply(primitive="and" | "or" as name) | Reduce(reduction="all" | "any" as name):
            truths, counts = _expand_segments(node, [to_condition(part) for part in node.arguments], expander)
            is_needed = counts if name in ("and", "all") else 1
            return define_threshold(
                builder.merge_terms(truths.sum_rows_into(compute_segment_ids(counts), count)).add_constant(-is_needed),
                builder,
            )
        case Apply(primitive="not", arguments=(operand,)):
            return expander(to_condition(operand)).scale_rows(-1.0).add_constant(1.0)
        case Apply(primitive="where", arguments=(test, then, otherwise)):
            sides = [expander.expand_to_shape(side, node.shape) for side in (then, otherwise)]
            if not allow_rounding and not all(map(is_finite, sides)):
                raise InexactError
            change = Polynomials.add([sides[0], sides[1].scale_rows(-1.0)])
            return Polynomials.add(
                [sides[1], expander.multiply(expander.expand_to_shape(to_condition(test), node.shape), change)]
            )
        case Cumulative():
            return expander(expand_cumulative(node, expander))
        case Reduce(reduction="alldiff"):
            return expander(rewrite_alldiff(node, builder))
        case Lookup() if node.arguments[0].uses:
            return expander(_rewrite_lookup(node, builder))
    return None


def to_condition(node: Node) -> Node:
    """Return `node` as a 0/1 value."""
    return node if is_zero_one(node) else build.apply("!=", node, 0)


def _interleave_rows(parts: list[Polynomials]) -> Polynomials:
    count = len(parts[0])
    return Polynomials.stack(parts).take_rows(np.arange(len(parts) * count).reshape(len(parts), count).T.ravel())


def _expand_segments(node: Node, arguments: list[Node], expander: Expander) -> tuple[Polynomials, Ints]:
    """Return the operands of each element of a reduction or elementwise `node`, and their counts."""
    if isinstance(node, Reduce):
        return expander(arguments[0]), np.diff(node.starts)
    return _interleave_rows([expander.expand_to_shape(part, node.shape) for part in arguments]), np.full(
        node.size, len(arguments)
    )


def _choose_steps(steps: Floats, widths: Floats, builder: ProblemBuilder, allow_rounding: bool) -> Floats:
    is_usable = widths / steps < _MAX_STEP_COUNT
    if not is_usable.all():
        if not allow_rounding:
            raise InexactError
        builder.rounded_statements.add(builder.source)
    return np.where(is_usable, steps, np.maximum(widths, _MIN_WIDTH) / _ROUNDED_STEP_COUNT)


def _require_defined(expressions: Polynomials, allow_rounding: bool) -> None:
    if not is_finite(expressions):
        raise FloatingPointError if allow_rounding else InexactError


def define_maximum(
    expressions: Polynomials,
    counts: Ints,
    builder: ProblemBuilder,
    allow_rounding: bool,
    define_singletons: bool = False,
) -> Polynomials:
    """Return the maximum of each segment of `expressions`, whose lengths are `counts`.

    With `define_singletons`, a segment of one expression also gets a variable.
    """
    expressions, owner, count = builder.merge_terms(expressions), compute_segment_ids(counts), len(counts)
    if not count:
        return expressions
    lower, upper = builder.compute_bounds(expressions)
    max_lower = np.maximum.reduceat(lower, compute_offsets(counts)[:-1])
    # An expression whose upper bound is at most another's lower bound is dominated.
    dominant = np.unique(owner[lower == max_lower[owner]], return_index=True)[1]
    is_needed = ~(upper <= max_lower[owner])
    is_needed[np.flatnonzero(lower == max_lower[owner])[dominant]] = True
    selected = np.flatnonzero(is_needed)
    _require_defined(expressions.take_rows(selected), allow_rounding)
    needs_variable = (np.bincount(owner[selected], minlength=count) > 1) | define_singletons
    dominant_rows, undecided = selected[~needs_variable[owner[selected]]], selected[needs_variable[owner[selected]]]
    result = expressions.take_rows(dominant_rows).sum_rows_into(owner[dominant_rows], count)
    if not len(undecided):
        return result

    segments, owner = np.unique(owner[undecided], return_inverse=True)
    expressions, first = expressions.take_rows(undecided), np.searchsorted(owner, np.arange(len(segments)))
    base = expressions.constant[first]
    constant_offsets = expressions.constant - base[owner]
    widths = np.maximum.reduceat(upper[undecided], first) - np.minimum.reduceat(lower[undecided], first)
    steps = _choose_steps(
        find_expression_steps(expressions, owner, len(segments), constant_offsets), widths, builder, allow_rounding
    )
    expressions = divide_by_steps(expressions, steps[owner], np.rint(constant_offsets / steps[owner]))
    minima, maxima = (np.maximum.reduceat(bound, first) for bound in builder.compute_bounds(expressions))
    variables = builder.add_variables((maxima - minima + 1).astype(np.int64), Encoding.BINARY)
    builder.definitions.append(
        Definition("max", variables, expressions.add_constant(-minima[owner]), owner, builder.source)
    )
    builder.record_strategy("auxiliary")
    values = (
        Polynomials.from_variables(variables).scale_rows(steps * (maxima > minima)).add_constant(base + minima * steps)
    )
    return Polynomials.add([result, values.sum_rows_into(segments, count)])


def define_threshold(expressions: Polynomials, builder: ProblemBuilder) -> Polynomials:
    """Return 1 where the merged integer `expressions` are non-negative, else 0."""
    lower, upper = builder.compute_bounds(expressions)
    is_binary = (lower == -1) & (upper == 0)
    result = expressions.scale_rows(is_binary).add_constant((lower >= 0) | is_binary)
    if not len(undecided := np.flatnonzero((lower < 0) & (upper >= 0) & ~is_binary)):
        return result
    variables = builder.add_variables(np.full(len(undecided), 2), Encoding.BINARY)
    builder.definitions.append(
        Definition("at_least", variables, expressions.take_rows(undecided), np.arange(len(undecided)), builder.source)
    )
    builder.record_strategy("auxiliary")
    return Polynomials.add([result, Polynomials.from_variables(variables).sum_rows_into(undecided, len(expressions))])


def _lower_comparison(node: Apply, expander: Expander, allow_rounding: bool) -> Polynomials:
    builder, rows = expander.builder, np.arange(node.size)
    difference = builder.merge_terms(expander(build.subtract(node.arguments[0], node.arguments[1])))
    terms = Polynomials(np.zeros(len(difference)), difference.blocks)
    _require_defined(terms.add_constant(np.where(np.isnan(difference.constant), np.nan, 0)), allow_rounding)
    lower, upper = builder.compute_bounds(terms)
    steps = _choose_steps(
        find_expression_steps(difference, rows, len(difference)), upper - lower, builder, allow_rounding
    )
    limits = compute_thresholds(
        node, rows, difference.constant, steps, builder.program.statements[builder.source].keyword == "constraint"
    )
    weak_threshold, strict_threshold = (np.clip(limit, -(_UNREACHABLE), _UNREACHABLE) for limit in limits)

    def define_at_least(limit: Floats) -> Polynomials:
        return define_threshold(divide_by_steps(difference, steps, -limit), builder)

    if node.primitive in ("==", "!="):
        # Where the two thresholds coincide, no integer number of steps makes the sides equal.
        is_never_equal = weak_threshold == strict_threshold
        truth = Polynomials.add(
            [
                define_at_least(np.where(is_never_equal, _UNREACHABLE, weak_threshold)),
                define_at_least(np.where(is_never_equal, _UNREACHABLE, strict_threshold)).scale_rows(-1.0),
            ]
        )
    else:
        truth = define_at_least(weak_threshold if node.primitive in (">=", "<") else strict_threshold)
    return truth if node.primitive in ("==", ">=", ">") else truth.scale_rows(-1.0).add_constant(1.0)


def rewrite_alldiff(node: Reduce, builder: ProblemBuilder) -> Node:
    """Rewrite the `alldiff` in `node` as `all` of pairwise `!=`."""
    counts = np.diff(node.starts)
    builder.check_term_count(2 * counts @ (counts - 1.0))  # each pair is compared both ways, in two terms
    earlier = concatenate_ranges(0, counts)
    second = compute_segment_ids(earlier)
    first = second - 1 - concatenate_ranges(0, earlier)
    different = build.apply("!=", *(build.take(node.arguments[0], side) for side in (first, second)), span=node.span)
    return build.reduce("all", different, compute_offsets(counts * (counts - 1) // 2), node.shape)


def _rewrite_lookup(node: Lookup, builder: ProblemBuilder) -> Node:
    """Rewrite variables indexed by a variable: x[k] = sum over j of [k == j] * x[j]."""
    source, *indices = node.arguments
    open_axes = [axis for axis, index in enumerate(indices) if index.uses]
    lengths = [source.shape[axis] for axis in open_axes]
    builder.check_term_count(node.size * np.prod(lengths, dtype=float))
    cases = dict(zip(open_axes, np.indices(lengths).reshape(len(lengths), -1), strict=True))
    indices = [build.reshape(index, (*index.shape, 1)) for index in indices]
    case_indices = [
        cases[axis] if axis in cases else build.get_constant_value(index) for axis, index in enumerate(indices)
    ]
    selected_items = build.take(source, np.ravel_multi_index(np.broadcast_arrays(*case_indices), source.shape))
    for axis, positions in cases.items():
        selected_items = build.apply(
            "multiply", build.apply("==", indices[axis], positions, span=node.span), selected_items
        )
    # Zero, except where an index can be out of range: there it is undefined, like the lookup.
    range_checks = [
        build.lookup(build.make_constant(np.zeros(source.shape[a])), [node.arguments[a + 1]], node.span) for a in cases
    ]
    return build.apply("add", build.reduce_axis("sum", selected_items), *range_checks)

"""The one numeric evaluator of the graph. Every reported number and every feasibility decision comes from here."""

import math
from collections.abc import Callable, Mapping
from functools import partial, reduce

import numpy as np

from qdsl._utils.arrays import Array, Ints, compute_segment_ids
from qdsl.model.exact_operations import MAX_BITS, compute_exactly, is_rational_operation
from qdsl.model.graph import (
    DISCRETE,
    FREE,
    Apply,
    Constant,
    Cumulative,
    Join,
    LogDet,
    Lookup,
    MatMul,
    Node,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Solve,
    Take,
    sort_topologically,
)
from qdsl.model.linear_algebra import clear_singular_matrices, compute_definite_logdet, solve_linear_systems
from qdsl.model.primitives import COMPARISONS, PRIMITIVES, compute_max_magnitude, to_truth_values
from qdsl.model.rationals import MAX_EXACT_INTEGER, is_integer_valued, to_floats, to_integers
from qdsl.model.scan.interpreter import scan_floats
from qdsl.problem.resources import is_within_capacity

ROUNDING_TOLERANCE = 1e-13
"""The tolerance of a comparison, relative to the magnitude of its terms, so that 0.1 + 0.2 == 0.3."""
FEASIBILITY_TOLERANCE = 1e-9
"""The same for a constraint. Integers are always compared exactly."""
STRICT_COMPARISONS = ("<", ">", "!=")
"""These use the rounding tolerance even in a constraint, since a wider one would make them harder to satisfy."""

_STEP_FUNCTIONS = {"floor", "ceil", "floor_divide", "remainder"}
_MAX_RECURSION_DEPTH = 200
_SNAP_TOLERANCE = 4e-16
_MAX_INT64_MAGNITUDE = 2**62
_LOGICAL_PRIMITIVES = {"and", "or", "not"}
_REDUCTION_UFUNCS: dict[str, np.ufunc] = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_REDUCTION_UFUNCS |= {"any": np.logical_or, "all": np.logical_and, "logsumexp": np.logaddexp}


class Evaluator:
    """Memoised values of nodes at one point. An undefined value is NaN or infinite, never an exception.

    Integer arithmetic is exact: a result beyond 2^53 is recomputed in Python integers, which its parents then read.
    """

    def __init__(
        self, values: Mapping[str, Array], tolerance: float = ROUNDING_TOLERANCE, max_error: float = np.inf
    ) -> None:
        """Comparisons allow `tolerance` times their terms' magnitude up to `max_error`, and always rounding error."""
        self.values = values
        self.tolerance, self.max_error = tolerance, max_error
        self.value_cache: dict[Node, Array] = {}
        self.magnitude_cache: dict[Node, Array] = {}
        self.big_integers: dict[Node, Array] = {}
        """The exact values, as object arrays, of the nodes whose cached floats are rounded integers."""
        self._rounded_recurrences: set[Node] = set()

    def evaluate_node(self, root: Node) -> Array:
        """Evaluate `root`."""
        cache, pending = self.value_cache, [root]
        with np.errstate(all="ignore"):
            while pending:
                node = pending.pop()
                if node in cache:
                    continue
                if missing := [child for child in node.children if child not in cache]:
                    pending += [node, *missing]
                    continue
                arguments = [cache[child] for child in node.children]
                result = np.asarray(self.apply_operation(node, arguments))
                cache[node] = result if node.uses & FREE else self._restore_integers(node, arguments, result)
        return cache[root]

    def get_magnitude(self, node: Node) -> Array:
        """Return the total magnitude of the terms that sum to `node`, which is the scale of its rounding error."""
        if node not in self.magnitude_cache:
            is_deep = node.depth > _MAX_RECURSION_DEPTH  # as an unrolled recurrence is
            with np.errstate(all="ignore"):
                for part in sort_topologically([node], self.magnitude_cache) if is_deep else [node]:
                    self.magnitude_cache[part] = np.asarray(self._compute_magnitude(part))
        return self.magnitude_cache[node]

    def _compute_magnitude(self, node: Node) -> Array:
        match node:
            case Apply(primitive="add" | "negate" | "abs"):
                return sum(map(self.get_magnitude, node.arguments), np.zeros(()))
            case Apply(primitive="divide", arguments=(numerator, denominator)):
                return self.get_magnitude(numerator) / np.abs(self.evaluate_node(denominator), dtype=float)
            case Apply(primitive="multiply", arguments=(left, right)) | MatMul(arguments=(left, right)):
                return np.maximum(
                    self.apply_operation(
                        node, [self.get_magnitude(left), np.abs(self.evaluate_node(right), dtype=float)]
                    ),
                    self.apply_operation(
                        node, [np.abs(self.evaluate_node(left), dtype=float), self.get_magnitude(right)]
                    ),
                )
            case Recurrence():
                self.evaluate_node(node)
                if node in self.magnitude_cache:
                    return self.magnitude_cache[node]
            case Reshape() | Take() | Join() | Reduce(reduction="sum"):
                return self.apply_operation(node, [self.get_magnitude(child) for child in node.children])
        return np.abs(self.evaluate_node(node), dtype=float)

    def apply_operation(self, node: Node, arguments: list[Array]) -> Array:
        """Apply the operation of `node` to `arguments`, in int64 and float64."""
        if isinstance(node, Solve | LogDet) and node.arguments[0].uses == DISCRETE:
            arguments = [clear_singular_matrices(to_numbers(arguments[0])), *arguments[1:]]
        match node:
            case Constant():
                return node.value
            case Apply(primitive=name) if name in COMPARISONS:
                return self._compare_operands(node, *map(to_numbers, arguments))
            case Apply(primitive=name) if name in _STEP_FUNCTIONS and node.uses and arguments[0].dtype.kind == "f":
                operand = snap_to_integers(arguments[0], self.get_magnitude(node.arguments[0]))
                return PRIMITIVES[name].compute(operand, *map(to_numbers, arguments[1:]))
            case Apply(primitive="multiply") | MatMul():
                return _compute_product(node, to_numbers(arguments[0]), to_numbers(arguments[1]), self.value_cache)
            case Apply(primitive=name):
                return PRIMITIVES[name].compute(
                    *(arguments if name in _LOGICAL_PRIMITIVES else map(to_numbers, arguments))
                )
            case Read():
                return self.values[node.variable.name]
            case Take():
                return arguments[0].ravel()[node.index]
            case Reshape():
                return arguments[0].reshape(node.shape)
            case Join():
                return np.concatenate([argument.ravel() for argument in arguments])
            case Reduce():
                return _reduce_segments(node.reduction, arguments[0].ravel(), node.starts).reshape(node.shape)
            case Lookup():
                return _look_up(arguments[0], [to_numbers(index) for index in arguments[1:]])
            case Recurrence():
                return self._scan_recurrence(node, arguments)
            case Cumulative():
                return is_within_capacity(*map(to_numbers, arguments))
            case Solve():
                return solve_linear_systems(*map(to_numbers, arguments))
            case LogDet(definite=True):
                return compute_definite_logdet(to_numbers(arguments[0]))
            case LogDet():
                sign, logarithm = np.linalg.slogdet(to_numbers(arguments[0]))
                return np.where(sign < 0, np.nan, logarithm)
        raise TypeError(f"cannot evaluate a node of type {type(node).__name__}")

    def _scan_recurrence(self, node: Recurrence, arguments: list[Array]) -> Array:
        elements, self.magnitude_cache[node], cells = scan_floats(
            node, arguments, lambda part: Evaluator({}).evaluate_node(part), (ROUNDING_TOLERANCE, _SNAP_TOLERANCE)
        )
        if node.uses & FREE or not is_integer_valued(finite_cells := cells[np.isfinite(cells)]):
            return elements
        if compute_max_magnitude(finite_cells) >= MAX_EXACT_INTEGER:
            self._rounded_recurrences.add(node)
            return elements
        return elements.astype(np.int64) if np.isfinite(elements).all() else elements

    def _restore_integers(self, node: Node, arguments: list[Array], result: Array) -> Array:
        """Return `result`, recomputed exactly if `arguments` are integers and float64 may have rounded it."""
        if isinstance(node, Constant) and node.exact is not None:
            self.big_integers[node] = node.exact
        big_integers = self.big_integers
        has_big_argument = bool(big_integers) and any(child in big_integers for child in node.children)
        has_big_argument |= node in self._rounded_recurrences
        if not (has_big_argument or _may_round_integers(node, arguments, result)) or not is_rational_operation(node):
            return result
        if isinstance(node, Apply) and node.primitive == "divide" and (np.abs(result) < 0.5).all():
            return result  # no quotient is an integer that rounding could have changed
        pairs = list(zip(node.children, arguments, strict=True))
        if not result.size or not all(child in big_integers or is_integer_valued(array) for child, array in pairs):
            return result
        operands = [big_integers[child] if child in big_integers else to_integers(array) for child, array in pairs]
        try:
            exact = compute_exactly(node, [operand[..., None] for operand in operands])[..., 0]
        except ArithmeticError:
            return result
        if not all(isinstance(value, int) and value.bit_length() <= MAX_BITS for value in exact.flat):
            return to_floats(exact)
        if max(map(abs, exact.flat)) < _MAX_INT64_MAGNITUDE:
            return exact.astype(bool if result.dtype == bool else np.int64)
        big_integers[node] = exact
        return to_floats(exact)

    def _compare_operands(self, node: Apply, left: Array, right: Array) -> Array:
        compare = COMPARISONS[node.primitive]
        if left.dtype.kind == right.dtype.kind == "i":
            return compare(left, right)
        difference = np.abs(left - right)
        magnitude = self.get_magnitude(node.arguments[0]) + self.get_magnitude(node.arguments[1])
        tolerance = ROUNDING_TOLERANCE * magnitude
        if self.tolerance > ROUNDING_TOLERANCE and node.primitive not in STRICT_COMPARISONS:
            tolerance = np.maximum(tolerance, np.minimum(self.tolerance * magnitude, self.max_error))
        has_fraction = (left != np.rint(left)) | (right != np.rint(right))
        is_close = (difference <= tolerance) & np.isfinite(tolerance) & has_fraction
        return compare(np.where(is_close, right, left), right) & ~np.isnan(left) & ~np.isnan(right)


def _may_round_integers(node: Node, arguments: list[Array], result: Array) -> bool:
    """Return True if `node` was computed in float64 with an operand, partial sum or result beyond 2^53."""
    match node:
        case Apply() if result.dtype.kind == "f" or any(argument.dtype.kind == "f" for argument in arguments):
            return sum(map(compute_max_magnitude, [result, *arguments])) >= MAX_EXACT_INTEGER
        case Reduce(reduction="sum") | MatMul() if result.dtype.kind == "f":
            term_count = arguments[0].shape[-1] if isinstance(node, MatMul) else np.diff(node.starts).max(initial=0)
            return bool(math.prod(map(compute_max_magnitude, arguments)) * term_count >= MAX_EXACT_INTEGER)
        case Reduce(reduction="prod") | Join() if result.dtype.kind == "f":
            return compute_max_magnitude(result) >= MAX_EXACT_INTEGER
        case Cumulative():
            begin, duration, demand, capacity = map(compute_max_magnitude, arguments)
            return max(begin + duration, demand * arguments[0].shape[-1], capacity) >= MAX_EXACT_INTEGER
    return False


def to_numbers(values: Array) -> Array:
    """Convert Boolean `values` to 0 and 1."""
    return values.astype(np.int64) if values.dtype == bool else values


def snap_to_integers(values: Array, magnitudes: Array) -> Array:
    """Round the `values` that are integers up to the rounding error of terms of these `magnitudes`.

    So 0.29 * 100 is 29 to `floor`, and 0.1 * 3 - 0.3 is a zero divisor.
    """
    nearest = np.rint(values)
    return np.where(np.abs(values - nearest) <= _SNAP_TOLERANCE * magnitudes, nearest, values)


def _compute_product(node: Apply | MatMul, left: Array, right: Array, known: Mapping[Node, Array]) -> Array:
    """Multiply so that a zero constant drops even an undefined term: `counts * log(p)` is 0 where both are 0.

    Any other zero drops only an infinite logarithm, which gives `x * log(x)` its limit at 0.
    """
    multiply = PRIMITIVES["multiply"].compute if isinstance(node, Apply) else partial(_accumulate_in_floats, np.matmul)
    result, (first, second) = multiply(left, right), node.arguments
    if not node.uses or result.dtype.kind != "f" or not np.isnan(result.sum()):
        return result
    has_constant = not (first.uses and second.uses)
    order = -1 if (first.uses if has_constant else _is_infinite_logarithm(first, known)) else 1
    if not has_constant and not _is_infinite_logarithm(node.arguments[::order][1], known):
        return result
    data, terms = (left, right)[::order]
    is_non_finite = ~np.isfinite(terms) if has_constant else np.isinf(terms)
    is_undefined = multiply(*(np.abs(data), is_non_finite * 1.0)[::order]) != 0
    return np.where(is_undefined, result, multiply(*(data, np.where(is_non_finite, 0, terms))[::order]))


def _is_infinite_logarithm(node: Node, known: Mapping[Node, Array]) -> bool:
    """Return True if `node` has infinite values in `known`, and all of them are polynomial in a logarithm of zero."""
    causes = [child for child in node.children if child in known and np.isinf(known[child]).any()]
    if isinstance(node, Apply) and node.primitive in ("log", "log1p"):
        return not causes and node in known and bool(np.isinf(known[node]).any())
    if isinstance(node, Apply) and node.primitive not in ("add", "negate", "multiply", "divide", "power"):
        return False
    return bool(causes) and all(_is_infinite_logarithm(child, known) for child in causes)


def _accumulate_in_floats(operation: Callable[..., Array], *arguments: Array) -> Array:
    """Apply `operation` in float64, which has BLAS and cannot wrap around; return int64 where that is exact."""
    result = np.asarray(operation(*(argument.astype(float, copy=False) for argument in arguments)))
    if any(argument.dtype.kind != "i" for argument in arguments):
        return result
    max_partial_sum = math.prod(map(compute_max_magnitude, arguments)) * arguments[0].size
    is_exact = max(compute_max_magnitude(result), max_partial_sum) < MAX_EXACT_INTEGER
    return result.astype(np.int64) if is_exact else result


def _reduce_segments(reduction: str, values: Array, starts: Ints) -> Array:
    counts = np.diff(starts)
    if reduction == "alldiff":
        return _are_all_different(to_numbers(values), counts)
    if reduction in ("argmin", "argmax"):
        extremes = np.repeat(_reduce_segments(reduction[3:], values, starts), counts)
        indices = np.where((values == extremes) | np.isnan(values), np.arange(len(values)), len(values))
        return _reduce_segments("min", indices, starts) - starts[:-1]
    ufunc = _REDUCTION_UFUNCS[reduction]

    def apply_ufunc(items: Array) -> Array:
        if counts.all():
            return ufunc.reduceat(items, starts[:-1])
        result = np.full(len(counts), ufunc.identity, items.dtype)
        result[counts > 0] = ufunc.reduceat(items, starts[:-1][counts > 0])
        return result

    if reduction in ("any", "all"):
        return apply_ufunc(to_truth_values(values))
    if reduction in ("sum", "prod"):
        return _accumulate_in_floats(apply_ufunc, to_numbers(values))
    return apply_ufunc(values.astype(float) if reduction == "logsumexp" else values)


def _are_all_different(values: Array, counts: Ints) -> Array:
    segment = compute_segment_ids(counts)
    ordered = values[np.lexsort((values, segment))]
    lower, upper = ordered[:-1], ordered[1:]
    has_fraction = (lower != np.rint(lower)) | (upper != np.rint(upper))
    is_close = (upper - lower <= ROUNDING_TOLERANCE * np.abs(lower + upper)) & has_fraction & np.isfinite(lower + upper)
    is_duplicate = (segment[:-1] == segment[1:]) & ((lower == upper) | is_close | np.isnan(upper))
    return np.bincount(segment[1:][is_duplicate], minlength=len(counts)) == 0


def _look_up(source: Array, indices: list[Array]) -> Array:
    axes = list(zip(indices, source.shape, strict=True))
    if all(index.dtype == np.int64 and index.min(initial=0) >= 0 and index.max(initial=0) < n for index, n in axes):
        offsets = (index * math.prod(source.shape[axis + 1 :]) for axis, index in enumerate(indices))
        return source.take(reduce(np.add, offsets))
    is_valid: Array = np.ones((), bool)
    for index, length in axes:
        is_valid = is_valid & (index >= 0) & (index < length) & (index == np.floor(index))
    entries = source[tuple(np.where(is_valid, index, 0).astype(np.int64) for index in indices)]
    return entries if is_valid.all() else np.where(is_valid, entries, np.nan)

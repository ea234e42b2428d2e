"""Forward error analysis of the expression graph.

The analysis reads the model as written, so its bounds also cover what lowering rounds: merged coefficients,
cancelled terms and dropped constants.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction
from functools import reduce

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.lowering.analysis import is_integer_power
from qdsl.lowering.objectives import match_sum_of_squares
from qdsl.lowering.sequences import should_unroll
from qdsl.model import build
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import (
    Apply,
    Constant,
    Cumulative,
    Join,
    Lookup,
    MatMul,
    Node,
    Read,
    Recurrence,
    Reduce,
    Reshape,
    Take,
    sort_topologically,
)
from qdsl.model.primitives import COMPARISONS
from qdsl.model.program import ExpressionBlock, ModelStatement
from qdsl.model.rationals import compute_gcd, find_rational_step
from qdsl.model.scan.unrolling import unroll_recurrence
from qdsl.model.variables import Values, Variable
from qdsl.problem.rounding import BASE_OPERATION_COUNT, MAX_EXACT_MAGNITUDE, UNIT_ROUNDOFF

_INPUT_ROUNDINGS = 8  # by which a folded constant may differ from the decimal that it stands for
_MAX_EXACT_STEPS = 1e8
"""A step is wider than any comparison's tolerance if the operands span fewer steps than this."""
_MAX_DECIMAL_STEPS, _MIN_DECIMAL_STEP = 1e11, 1e-9
"""The range within which lowering finds a decimal step, and so compares integers."""
_STRICT_MARGIN = 4e-9  # relative; what lowering cuts from a strict inequality that has no step
_MAX_STEP_BITS = 1000
_MAX_DISTINCT_DIVISORS = 64
_RESOLUTION_SAMPLE_SIZE, _RESOLUTION_QUANTILE = 1024, 0.1
_PREDICATES = {*COMPARISONS, "and", "or", "not", "any", "all", "alldiff"}


class Reliability(IntEnum):
    """How far float64 decides comparisons, indices and other non-polynomial operations as exact arithmetic does."""

    EXACT = 0
    APPROXIMATE = 1
    """The operands are real data, and the documented tolerance is below their smallest term."""
    UNRELIABLE = 2
    """The tolerance can hide a term."""
    OVERFLOW = 3
    """The operands exceed the integers that float64 holds."""


@dataclass(frozen=True, slots=True)
class Scale:
    """What determines the rounding error of a node, over all assignments."""

    magnitudes: Floats
    """For each element, an upper bound on the sum of the absolute values of its expanded terms."""
    step: Fraction | None
    """Every exact value is a multiple of it. None if the node depends on approximate data or is irrational."""
    resolution: float
    """The magnitude of its smallest terms; infinite if it has none, or they are unknown."""
    operation_count: float
    is_representable: bool
    """Whether float64 holds all of its inputs exactly."""

    @property
    def max_magnitude(self) -> float:
        return float(self.magnitudes.max(initial=0))

    def is_exact_below(self, magnitude: float) -> bool:
        """Return True if float64 arithmetic on the node's terms does not round while they stay below `magnitude`."""
        if self.step is None or not self.is_representable:
            return False
        lowest_bit = Fraction(self.step.numerator & -self.step.numerator, self.step.denominator)
        return not self.step or magnitude < int(MAX_EXACT_MAGNITUDE) * lowest_bit


type _Split = tuple[Scale, Floats]
"""The scale of a node without its constants and positive squares, and the squared error of those squares' bases."""


class ErrorAnalysis:
    """Computes the `Scale` of nodes, and records the worst `reliability` among them."""

    def __init__(self, values: Values, rounds_integers: bool) -> None:
        """`values` sizes the irrational nodes. `rounds_integers` is for a solver that rounds even on integer data."""
        self.reliability = Reliability.EXACT
        self._evaluator, self._rounds_integers = Evaluator(values), rounds_integers
        self._scales: dict[Node, Scale] = {}
        self._splits: dict[tuple[Node, int], _Split] = {}

    def analyze_conditions(self, roots: Sequence[Node]) -> None:
        """Update `reliability` for the constraints `roots`."""
        for root in roots:
            self._check_operands([root])

    def analyze_objective(self, statements: Sequence[ModelStatement]) -> tuple[Scale, float]:
        """Return the scale of the sum of `statements`, and the Euclidean norm of the errors in its squares' bases.

        Constants and positive squares are left out of the magnitudes: the former cancel between any two
        assignments, and solvers evaluate the latter unexpanded, with an error relative to their value.
        """
        splits = [self._split_block(statement, block) for statement in statements for block in statement.blocks]
        magnitude = np.asarray(sum(float(scale.magnitudes.sum()) for scale, _ in splits), float)
        total = _add_scales([scale for scale, _ in splits], magnitude, len(splits))
        return total, math.sqrt(sum(float(errors.sum()) for _, errors in splits))

    def _split_block(self, statement: ModelStatement, block: ExpressionBlock) -> _Split:
        node = block.node
        if statement.keyword == "prefer":
            assert isinstance(node, Apply)
            node = build.apply("power", build.subtract(node.arguments[0], node.arguments[1]), 2)
            node = node if block.weight is None else build.apply("multiply", node, block.weight)
        return self._split_node(node, statement.sign)

    def _split_node(self, node: Node, sign: int) -> _Split:
        if (node, sign) not in self._splits:
            self._splits[node, sign] = self._compute_split(node, sign)
        return self._splits[node, sign]

    def _compute_split(self, node: Node, sign: int) -> _Split:
        zeros = np.broadcast_to(0.0, node.shape)
        match node:
            case Constant():
                return Scale(zeros, Fraction(0), math.inf, 0, True), zeros
            case Take() | Reshape() | Join() | Reduce(reduction="sum") | Apply(primitive="add" | "negate"):
                is_negated = isinstance(node, Apply) and node.primitive == "negate"
                splits = [self._split_node(child, -sign if is_negated else sign) for child in node.children]
                errors = self._propagate(node, [errors for _, errors in splits])
                return self._compute_scale(node, [scale for scale, _ in splits]), errors
        if (factor := _get_constant_factor(node)) and ((factor.value >= 0).all() or (factor.value <= 0).all()):
            (term,) = (child for child in node.children if child is not factor)
            scale, errors = self._split_node(term, sign if (factor.value >= 0).all() else -sign)
            factor_scale = self._get_scale(factor)
            scales = [factor_scale if child is factor else scale for child in node.children]
            errors = self._propagate(node, [factor_scale.magnitudes if c is factor else errors for c in node.children])
            return self._compute_scale(node, scales), errors
        if sign > 0 and (square := match_sum_of_squares(node)):
            base = self._get_scale(square)
            is_exact = base.is_exact_below(base.max_magnitude) and not self._rounds_integers
            error_rate = 0 if is_exact else (BASE_OPERATION_COUNT + base.operation_count) * UNIT_ROUNDOFF
            scale = _multiply_scales(base, base, zeros)
            errors = (error_rate * base.magnitudes) ** 2
            errors = np.asarray(errors.sum()) if isinstance(node, MatMul) else errors.reshape(node.shape)
            return replace(scale, is_representable=is_exact), errors
        return self._get_scale(node), zeros

    def _get_scale(self, root: Node) -> Scale:
        if root not in self._scales:
            for node in sort_topologically([root], skip=self._scales):
                self._scales[node] = self._compute_scale(node, [self._scales[child] for child in node.children])
        return self._scales[root]

    def _propagate(self, node: Node, magnitudes: list[Floats]) -> Floats:
        """Apply the monotone operation of `node` to the `magnitudes` of its children."""
        if isinstance(node, Apply) and node.primitive in ("negate", "abs"):
            return magnitudes[0]
        return np.asarray(self._evaluator.apply_operation(node, magnitudes), float)

    def _compute_scale(self, node: Node, scales: list[Scale]) -> Scale:
        magnitudes = [scale.magnitudes for scale in scales]
        match node:
            case Constant(exact=np.ndarray() as integers):
                return replace(
                    _measure_constant(node.value), step=Fraction(math.gcd(*integers.flat)), is_representable=False
                )
            case Constant():
                return _measure_constant(node.value)
            case Read():
                return _measure_variable(node.variable)
            case Recurrence() if should_unroll(node):
                return self._get_scale(unroll_recurrence(node))
            case Take() | Reshape() | Apply(primitive="negate" | "abs"):
                return replace(scales[0], magnitudes=self._propagate(node, magnitudes))
            case Join() | Apply(primitive="add"):
                return _add_scales(
                    _ignore_offsets(node.children, scales), self._propagate(node, magnitudes), len(scales)
                )
            case Reduce(reduction="sum"):
                return _add_scales(scales, self._propagate(node, magnitudes), _count_longest_segment(node))
            case Reduce(reduction="min" | "max"):
                return _add_scales(scales, self._propagate(replace(node, reduction="max"), magnitudes), 0)
            case Apply(primitive="min" | "max"):
                return _add_scales(_ignore_offsets(node.children, scales), reduce(np.maximum, magnitudes), 0)
            case Apply(primitive="multiply"):
                return _multiply_scales(scales[0], scales[1], self._propagate(node, magnitudes))
            case MatMul(arguments=(left, _)):
                product = _multiply_scales(scales[0], scales[1], self._propagate(node, magnitudes))
                return _add_scales([product], product.magnitudes, left.shape[-1])
            case Apply(primitive="divide", arguments=(_, Constant(value=divisor))):
                reciprocal = _measure_reciprocal(divisor)
                return _multiply_scales(scales[0], reciprocal, magnitudes[0] * reciprocal.magnitudes)
            case Apply(primitive="power", arguments=(_, Constant(value=exponent))) if is_integer_power(exponent):
                return _raise_scale(scales[0], exponent, magnitudes[0] ** exponent)
            case Reduce(reduction="prod"):
                return _raise_scale(scales[0], np.diff(node.starts), self._propagate(node, magnitudes))
            case Apply(primitive="where", arguments=(condition, *_)):
                self._check_operands([condition])
                return _add_scales(scales[1:], np.broadcast_to(magnitudes[1] + magnitudes[2], node.shape), 2)
            case Lookup(arguments=(_, *indices)):
                self._check_operands(indices)
                return replace(scales[0], magnitudes=np.broadcast_to(scales[0].max_magnitude, node.shape))
        self._check_operands(node.children)
        return self._measure_non_polynomial(node, scales)

    def _measure_non_polynomial(self, node: Node, scales: list[Scale]) -> Scale:
        def make_integer_scale(magnitude: float) -> Scale:
            return Scale(np.broadcast_to(float(magnitude), node.shape), Fraction(1), 1.0, 0, True)

        match node:
            case Apply(primitive=name) | Reduce(reduction=name) if name in _PREDICATES:
                return make_integer_scale(1)
            case Cumulative():
                return make_integer_scale(1)
            case Reduce(reduction="argmin" | "argmax"):
                return make_integer_scale(_count_longest_segment(node))
            case Apply(primitive="floor" | "ceil"):
                return make_integer_scale(scales[0].max_magnitude + 1)
            case Apply(primitive="floor_divide") if divisor_step := scales[1].step:
                return make_integer_scale(scales[0].max_magnitude / float(divisor_step) + 1)
            case Apply(primitive="remainder"):
                return _add_scales(scales, np.broadcast_to(scales[1].max_magnitude, node.shape), 0)
        magnitudes = np.nan_to_num(np.abs(self._evaluator.evaluate_node(node), dtype=float), posinf=0)
        if isinstance(node, Apply) and node.primitive == "power":
            magnitudes = np.maximum(magnitudes, scales[0].magnitudes ** scales[1].magnitudes)
        return Scale(magnitudes, None, math.inf, sum(scale.operation_count for scale in scales), False)

    def _check_operands(self, operands: Sequence[Node]) -> None:
        """Lower `reliability` if rounding in `operands` can change the result of a non-polynomial operation."""
        scales = _ignore_offsets(operands, [self._get_scale(operand) for operand in operands])
        magnitude = sum(scale.max_magnitude for scale in scales)
        total = _add_scales(scales, np.asarray(magnitude), 0)
        step = total.step
        if not magnitude < MAX_EXACT_MAGNITUDE:
            self.reliability = Reliability.OVERFLOW
            return
        if step is not None and (
            magnitude < int(_MAX_EXACT_STEPS) * step or (step.is_integer() and total.is_representable)
        ):
            return
        is_decimal = step is not None and step >= _MIN_DECIMAL_STEP and magnitude < int(_MAX_DECIMAL_STEPS) * step
        is_resolved = is_decimal or _STRICT_MARGIN * magnitude < total.resolution
        self.reliability = max(self.reliability, Reliability.APPROXIMATE if is_resolved else Reliability.UNRELIABLE)


def _get_constant_factor(node: Node) -> Constant | None:
    match node:
        case Apply(primitive="divide", arguments=(_, Constant() as divisor)):
            return divisor
        case Apply(primitive="multiply") | MatMul():
            return next((child for child in node.arguments if isinstance(child, Constant)), None)
    return None


def _count_longest_segment(node: Reduce) -> int:
    return int(np.diff(node.starts).max(initial=0))


def _ignore_offsets(nodes: Sequence[Node], scales: list[Scale]) -> list[Scale]:
    """Clear the resolution of the constants among `nodes`, since it describes the terms that vary."""
    pairs = zip(nodes, scales, strict=True)
    return [scale if node.uses else replace(scale, resolution=math.inf) for node, scale in pairs]


def _measure_constant(values: Array) -> Scale:
    magnitudes = np.asarray(np.abs(values, dtype=float))
    if not np.isfinite(magnitudes.sum()):
        magnitudes = np.where(np.isfinite(magnitudes), magnitudes, 0)
    step, is_representable = find_rational_step(values)
    if step is not None:
        resolution = float(magnitudes.min(where=magnitudes > 0, initial=math.inf))
    else:  # a few real data are always near zero by chance
        nonzero = magnitudes[magnitudes > 0]
        sample = np.sort(nonzero[:: 1 + len(nonzero) // _RESOLUTION_SAMPLE_SIZE])
        resolution = float(sample[int(_RESOLUTION_QUANTILE * len(sample))])
    return Scale(magnitudes, step, resolution, _INPUT_ROUNDINGS, is_representable)


def _measure_reciprocal(divisors: Array) -> Scale:
    scale = _measure_constant(np.asarray(1 / divisors))
    distinct = np.unique(divisors)
    if scale.step is not None or len(distinct) > _MAX_DISTINCT_DIVISORS:
        return scale
    steps = [find_rational_step(divisor)[0] for divisor in distinct[:, None]]
    return replace(scale, step=reduce(compute_gcd, (1 / step for step in steps if step))) if all(steps) else scale


def _measure_variable(variable: Variable) -> Scale:
    lower = _measure_constant(np.asarray(variable.lower))
    if variable.options is not None:
        options = _measure_constant(variable.options)
        return replace(options, magnitudes=lower.magnitudes + float(np.ptp(variable.options)))
    steps = [_measure_constant(np.asarray(digit.step)) for digit in variable.digits]
    widths = (step.magnitudes * (digit.size - 1) for step, digit in zip(steps, variable.digits, strict=True))
    scale = _add_scales([replace(lower, resolution=math.inf), *steps], np.asarray(sum(widths, lower.magnitudes)), 0)
    if variable.kind == "real":  # its grid approximates a continuum, so the full range counts as one term
        return replace(scale, resolution=_measure_constant(np.asarray(variable.upper - variable.lower)).resolution)
    return scale


def _add_scales(scales: Sequence[Scale], magnitudes: Floats, term_count: int) -> Scale:
    steps = {scale.step for scale in scales}
    return Scale(
        magnitudes,
        None if None in steps else reduce(compute_gcd, filter(None, steps), Fraction(0)),
        min((scale.resolution for scale in scales), default=math.inf),
        max((scale.operation_count for scale in scales), default=0) + term_count,
        all(scale.is_representable for scale in scales),
    )


def _multiply_scales(left: Scale, right: Scale, magnitudes: Floats) -> Scale:
    step = None if left.step is None or right.step is None else left.step * right.step
    merge_count = min(left.operation_count, right.operation_count)
    return Scale(
        magnitudes,
        step if step is not None and _count_step_bits(step) <= _MAX_STEP_BITS else None,
        left.resolution * right.resolution,
        left.operation_count + right.operation_count + merge_count + 1,
        left.is_representable and right.is_representable,
    )


def _raise_scale(base: Scale, exponents: Array, magnitudes: Floats) -> Scale:
    lowest, highest = (int(exponents.min()), int(exponents.max())) if exponents.size else (1, 1)
    step = None
    if base.step is not None and highest * _count_step_bits(base.step) <= _MAX_STEP_BITS:
        step = Fraction(base.step.numerator**lowest, base.step.denominator**highest)
    resolution = float(np.power(base.resolution, [lowest, highest]).min())
    return Scale(np.asarray(magnitudes), step, resolution, 2 * highest * base.operation_count, base.is_representable)


def _count_step_bits(step: Fraction) -> int:
    return max(step.numerator, step.denominator).bit_length() - 1

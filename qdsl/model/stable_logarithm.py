"""Numerically stable logarithms: log(m * exp(e)) = log(m) + e.

An expression is rewritten as a mantissa m and an exponent e, with every `exp`, `sigmoid`, `1 + erf` and `1 + tanh`
moved into e. The identities hold for weights of any sign, so the value changes only where floating point had lost it.
"""

import math
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import compute_segment_ids
from qdsl.errors import Span
from qdsl.model import build
from qdsl.model.build import apply, make_constant
from qdsl.model.graph import Apply, Constant, Join, MatMul, Node, Operation, Read, Reduce, Reshape, Take
from qdsl.model.log_terms import LogProbability, LogTerm

_MAX_DEPTH = 40  # operations below the logarithm that are searched for an exponential
_ZERO, _ONE = make_constant(0.0), make_constant(1.0)
# f(x) = 2 F(scale * x) - 1, as the primitive for log F and the scale.
_CENTRED_CDFS = {"erf": ("log_ndtr", math.sqrt(2)), "tanh": ("log_sigmoid", 2.0)}


class _Scaled(NamedTuple):
    """`mantissa * exp(exponent)`. Either may have fewer axes than the product."""

    mantissa: Node
    exponent: Node = _ZERO


class _AffineCdf(NamedTuple):
    """`factor * cdf`, or `factor * (cdf - 1/2)` if `is_centred`."""

    factor: Node
    cdf: Node
    is_centred: bool = False


type _Cache = dict[Node, _Scaled]


def build_logarithm(node: Node, span: Span | None = None) -> Node:
    """Build `log(node)` in a form that neither overflows nor underflows."""
    mantissa, exponent = _factorize(node, {}, _MAX_DEPTH)
    if exponent is _ZERO:
        return apply("log", mantissa, span=span)
    if _is_constant(mantissa, 1):
        return build.broadcast(exponent, node.shape)
    total = apply("add", apply("log", mantissa, span=span), exponent, span=span)
    if isinstance(total, Apply):
        total = LogTerm(total.shape, total.span, total.arguments, total.primitive)
    return build.broadcast(total, node.shape)


def extract_mantissa(node: Node) -> Node:
    """Return `node` without its exponential factors, which cannot change its sign."""
    return _factorize(node, {}, _MAX_DEPTH).mantissa


def reflect_log_cdf(log_cdf: Node, signs: Node) -> Node | None:
    """Build log F(signs * x) if `log_cdf` is log F(x) for the logistic or normal F, else return None."""
    match log_cdf:
        case Apply(primitive="log_sigmoid" | "log_ndtr", arguments=(x,)):
            return apply(log_cdf.primitive, apply("multiply", x, signs), span=log_cdf.span)
        case Take(arguments=(Apply(arguments=(x,)) as inner,)) | Reshape(arguments=(Apply(arguments=(x,)) as inner,)):
            return reflect_log_cdf(apply(inner.primitive, _rearrange(log_cdf, (x,))), signs)
    return None


def expand_logsumexp(node: Reduce) -> Node:
    """Express the `logsumexp` reduction `node` in `log`, `sum` and `exp`."""
    shift = apply("shift", node)
    return apply("add", apply("log", _sum_shifted_segments(node, _Scaled(_ONE, node.arguments[0]), shift)), shift)


def _factorize(node: Node, cache: _Cache, depth: int) -> _Scaled:
    """Split `node` into a mantissa and an exponent, descending at most `depth` operations."""
    if node not in cache:
        match node:
            case Apply(primitive="exp", arguments=(x,)):
                cache[node] = _Scaled(_ONE, x)
            case Apply(primitive="sigmoid", arguments=(x,)):
                cache[node] = _Scaled(_ONE, apply("log_sigmoid", x))
            case Apply(primitive="add", arguments=(_, _)) if depth and (
                scaled := _factorize_centred_cdf(node) or _factorize_difference(node, cache, depth - 1)
            ):
                cache[node] = scaled
            case Operation() if depth:
                operands = [_factorize(argument, cache, depth - 1) for argument in node.arguments]
                has_exponent = any(operand.exponent is not _ZERO for operand in operands)
                cache[node] = (_combine_operands(node, operands) if has_exponent else None) or _Scaled(node)
            case _:
                return _Scaled(node)
    return cache[node]


def _combine_operands(node: Node, operands: list[_Scaled]) -> _Scaled | None:
    """Apply the operation of `node` to its factorized `operands`; return None if it has no such rule."""
    first, last = operands[0], operands[-1]
    match node:
        case Apply(primitive="negate"):
            return _Scaled(_negate(first.mantissa), first.exponent)
        case Apply(primitive="multiply"):
            return _multiply_scaled(first, last)
        case Apply(primitive="divide"):
            exponent = _add_exponents(first.exponent, _negate(last.exponent))
            return _Scaled(apply("divide", first.mantissa, last.mantissa), exponent)
        case Apply(primitive="power", arguments=(_, Constant() as power)) if power.value.all():
            return _Scaled(apply("power", first.mantissa, power), apply("multiply", first.exponent, power))
        case Apply(primitive="add"):
            closed_form = len(operands) == 2 and (_add_constant(first, last) or _add_constant(last, first))
            return closed_form or _add_scaled(operands)
        case Take() | Reshape() | Join():
            return _rearrange_scaled(node, operands)
        case Reduce(reduction="sum") if np.diff(node.starts).all():
            return _sum_segments(node, first)
        case Reduce(reduction="prod", arguments=(argument,)):
            mantissa, exponent = (build.broadcast(component, argument.shape) for component in first)
            products = build.reduce("prod", mantissa, node.starts, node.shape)
            return _Scaled(products, build.reduce("sum", exponent, node.starts, node.shape))
        case MatMul(arguments=(left, right)) if len(right.shape) == 1 and right.size:
            if first.exponent is _ZERO and len(left.shape) > 1:
                return None  # a data matrix would be copied at every evaluation
            sums = build.reduce_axis("sum", apply("multiply", left, right))
            return _sum_segments(sums, _multiply_scaled(first, last)) if isinstance(sums, Reduce) else None
    return None


def _match_difference(node: Node) -> tuple[Node, Node] | None:
    """Return (a, b) if `node` is a - b."""
    match node:
        case Apply(primitive="add", arguments=(minuend, Apply(primitive="negate", arguments=(subtrahend,)))):
            return minuend, subtrahend
        case Apply(primitive="add", arguments=(Apply(primitive="negate", arguments=(subtrahend,)), minuend)):
            return minuend, subtrahend
    return None


def _factorize_difference(node: Apply, cache: _Cache, depth: int) -> _Scaled | None:
    """Factorize `node` if it is 1 - p or p - q, for probabilities whose complements have an accurate form.

    p - q = p (1 - q) - q (1 - p). In either tail both products are small, so no leading 1 cancels.
    """
    if (operands := _match_difference(node)) is None:
        return None
    p, q = operands
    p_affine, q_affine = _match_affine_cdf(p, depth), _match_affine_cdf(q, depth)
    has_common_factor = p_affine.cdf is not p and _are_equal(p_affine.factor, q_affine.factor)
    if has_common_factor and p_affine.is_centred == q_affine.is_centred:
        difference = _factorize(build.subtract(p_affine.cdf, q_affine.cdf), cache, depth)
        if difference.exponent is not _ZERO:
            return _multiply_scaled(_factorize(p_affine.factor, cache, depth), difference)
    if (q_complement := _factorize_complement(q, cache, depth)) is None or _is_constant(p, 1):
        return q_complement
    if not p.uses or (p_complement := _factorize_complement(p, cache, depth)) is None:
        return None
    mantissa, exponent = _multiply_scaled(_factorize(q, cache, depth), p_complement)
    positive_term = _multiply_scaled(_factorize(p, cache, depth), q_complement)
    return _add_scaled([positive_term, _Scaled(_negate(mantissa), exponent)])


def _match_affine_cdf(node: Node, depth: int) -> _AffineCdf:
    """Separate the factors of `node`, which a difference of two distribution functions may have in common."""
    match node:
        case _ if not depth:
            return _AffineCdf(_ONE, node)
        case Apply(primitive="erf" | "tanh", arguments=(x,)):
            primitive, scale = _CENTRED_CDFS[node.primitive]
            return _AffineCdf(make_constant(2.0), apply("exp", apply(primitive, apply("multiply", x, scale))), True)
        case Take(arguments=(source,)) | Reshape(arguments=(source,)):
            factor, cdf, is_centred = _match_affine_cdf(source, depth - 1)
            if cdf is source:
                return _AffineCdf(_ONE, node)
            return _AffineCdf(_rearrange(node, (factor,)), _rearrange(node, (cdf,)), is_centred)
        case Apply(primitive="add", arguments=(_, _)) if scaled := _factorize_centred_cdf(node):
            return _AffineCdf(scaled.mantissa, apply("exp", scaled.exponent))
        case Apply(primitive="negate", arguments=(inner,)):
            factor = make_constant(-1.0)
        case Apply(primitive="divide", arguments=(inner, Constant() as divisor)):
            factor = apply("divide", 1.0, divisor)
        case Apply(primitive="multiply"):
            factor, inner = sorted(node.arguments, key=lambda operand: operand.depth)
        case _:
            return _AffineCdf(_ONE, node)
    affine = _match_affine_cdf(inner, depth - 1)
    return affine._replace(factor=_multiply_mantissas(factor, affine.factor))


def _are_equal(a: Node, b: Node) -> bool:
    if isinstance(a, Read) and isinstance(b, Read):
        return a.variable is b.variable
    return a is b or _is_constant(build.subtract(a, b), 0)


def _factorize_complement(node: Node, cache: _Cache, depth: int) -> _Scaled | None:
    """Factorize `1 - node` without a subtraction; return None if there is no such form."""
    if isinstance(node, Constant):
        return _Scaled(build.subtract(1.0, node))
    if not depth:
        return None
    if isinstance(node, Take | Reshape | Join):
        complements = [_factorize_complement(argument, cache, depth - 1) for argument in node.arguments]
        operands = [complement for complement in complements if complement]
        return _rearrange_scaled(node, operands) if len(operands) == len(complements) else None
    if (difference := _match_difference(node)) and _is_constant(difference[0], 1):
        return _factorize(difference[1], cache, depth - 1)
    mantissa, exponent = _factorize(node, cache, depth)
    log_complement = _find_log_complement(exponent) if _is_constant(mantissa, 1) else None
    return _Scaled(_ONE, log_complement) if log_complement else None


def _find_log_complement(log_cdf: Node) -> Node | None:
    """Return log(1 - F) if `log_cdf` is log F for a known distribution function F."""
    match log_cdf:
        case LogProbability(complement=Node() as complement):
            return complement
        case Take(arguments=(source,)) | Reshape(arguments=(source,)) if inner := _find_log_complement(source):
            return _rearrange(log_cdf, (inner,))
    return reflect_log_cdf(log_cdf, make_constant(-1.0))


def _multiply_scaled(a: _Scaled, b: _Scaled) -> _Scaled:
    return _Scaled(_multiply_mantissas(a.mantissa, b.mantissa), _add_exponents(a.exponent, b.exponent))


def _add_constant(offset: _Scaled, term: _Scaled) -> _Scaled | None:
    """Return the closed form of `offset + term` if it is c + c exp(e) or c - c exp(e)."""
    if offset.exponent is not _ZERO or offset.mantissa.uses or term.mantissa.uses:
        return None
    ratio = apply("divide", term.mantissa, offset.mantissa)
    if _is_constant(ratio, 1):
        return _Scaled(offset.mantissa, _negate(apply("log_sigmoid", _negate(term.exponent))))
    if not _is_constant(ratio, -1):
        return None
    if log_complement := _find_log_complement(term.exponent):
        return _Scaled(offset.mantissa, log_complement)
    return _Scaled(_multiply_mantissas(term.mantissa, apply("expm1", term.exponent)))


def _factorize_centred_cdf(node: Apply) -> _Scaled | None:
    """Factorize `node` if it is c + c erf(x) = 2c Phi(sqrt(2) x), or the same with a minus sign or with `tanh`."""
    offset, term = sorted(node.arguments, key=lambda argument: argument.uses)
    factor: Node = _ONE
    while isinstance(term, Apply) and not offset.uses:
        match term.primitive, term.arguments:
            case "negate", (term,):
                factor = _negate(factor)
            case "multiply", (Constant() as number, inner) | (inner, Constant() as number):
                factor, term = _multiply_mantissas(factor, number), inner
            case "divide", (inner, Constant() as number):
                factor, term = apply("divide", factor, number), inner
            case "erf" | "tanh", (x,) if _is_constant(apply("abs", sign := apply("divide", factor, offset)), 1):
                primitive, scale = _CENTRED_CDFS[term.primitive]
                argument = apply("multiply", x, apply("multiply", sign, scale))
                return _Scaled(apply("multiply", offset, 2.0), apply(primitive, argument))
            case _:
                break
    return None


def _add_scaled(terms: list[_Scaled]) -> _Scaled:
    shift = apply("shift", *(apply("log_size", *term) for term in terms))
    return _Scaled(apply("add", *(_shift_exponent(term, shift) for term in terms)), shift)


def _sum_segments(node: Reduce, terms: _Scaled) -> _Scaled:
    log_magnitudes = build.broadcast(apply("log_size", *terms), node.arguments[0].shape)
    shift = apply("shift", build.reduce("logsumexp", log_magnitudes, node.starts, node.shape))
    return _Scaled(_sum_shifted_segments(node, terms, shift), shift)


def _sum_shifted_segments(node: Reduce, terms: _Scaled, shift: Node) -> Node:
    term_shifts = build.take(shift, compute_segment_ids(np.diff(node.starts)).reshape(node.arguments[0].shape))
    return build.reduce("sum", _shift_exponent(terms, term_shifts), node.starts, node.shape)


def _shift_exponent(term: _Scaled, shift: Node) -> Node:
    """Build `term / exp(shift)`."""
    scale = apply("exp", _add_exponents(term.exponent, _negate(shift)))
    return scale if _is_constant(term.mantissa, 1) else apply("weighted", term.mantissa, scale)


def _rearrange_scaled(node: Take | Reshape | Join, operands: list[_Scaled]) -> _Scaled:
    return _Scaled(*(_rearrange(node, components) for components in zip(*operands, strict=True)))


def _rearrange(node: Take | Reshape | Join, operands: tuple[Node, ...]) -> Node:
    """Apply the rearrangement of `node` to `operands`, which broadcast to the shapes of its arguments."""
    if all(operand is operands[0] for operand in operands) and not operands[0].shape:
        return operands[0]
    pairs = zip(operands, node.arguments, strict=True)
    broadcast_operands = [build.broadcast(operand, argument.shape) for operand, argument in pairs]
    if isinstance(node, Take):
        return build.take(broadcast_operands[0], node.index)
    return build.reshape(build.join(broadcast_operands), node.shape)


def _is_constant(node: Node, value: float) -> bool:
    return isinstance(node, Constant) and bool((node.value == value).all())


def _negate(node: Node) -> Node:
    if isinstance(node, Apply) and node.primitive == "negate":
        return node.arguments[0]
    return node if node is _ZERO else apply("negate", node)


def _multiply_mantissas(a: Node, b: Node) -> Node:
    return b if a is _ONE else a if b is _ONE else apply("multiply", a, b)


def _add_exponents(a: Node, b: Node) -> Node:
    match b:
        case Apply(primitive="log_sigmoid", arguments=(x,)) if _negate(x) is a:  # exp(a) / (1 + exp(a))
            return apply("log_sigmoid", a)
    return b if a is _ZERO else a if b is _ZERO else apply("add", a, b)

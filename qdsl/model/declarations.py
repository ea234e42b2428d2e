"""Binds variable declarations: their shapes, bounds and grids."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Array, Shape
from qdsl._utils.text import format_count
from qdsl.data import format_labels, label_index
from qdsl.errors import ModelError, Span
from qdsl.model.alignment import conform_to_axes
from qdsl.model.declared_axes import bind_declared_axes, describe_axes
from qdsl.model.evaluator import to_numbers
from qdsl.model.free_names import find_free_names
from qdsl.model.scope import Scope, format_index, require_constant, require_integer
from qdsl.model.values import Value, format_scalar, format_shape
from qdsl.model.variables import Digit, Variable
from qdsl.syntax import ast

_MAX_BITS = 52
"""The width of a float64 mantissa."""
_MAX_POWER = 500
_MODIFIERS = {
    "binary": (),
    "spin": (),
    "permutation": (),
    "partition": ("domain",),
    "integer": ("domain", "encoding"),
    "choice": ("domain", "encoding"),
    "real": ("domain", "signed", "powers", "bits"),
}
_ENCODINGS = {"integer": ("binary", "unary"), "choice": ("onehot", "domainwall"), "permutation": ("onehot",)}
_ENCODINGS["partition"] = ("onehot",)


class DeclarationBinder:
    """Binds the declarations of one program, and holds their total size to `Limits.variables`."""

    def __init__(self) -> None:
        self._element_count = 0
        self._prototypes: dict[tuple[object, ...], Variable] = {}

    def bind_declaration(self, tree: ast.Declaration, scope: Scope) -> Variable:
        """Return the variable that `tree` declares. Declarations with equal, name-free modifiers are bound once."""
        expressions = (tree.domain, tree.powers, tree.bits, tree.start, tree.encoding, *tree.shape)
        key = (tree.kind, tree.signed, *(expression and expression.span.text for expression in expressions))
        if prototype := self._prototypes.get(key):
            _check_variable_limit(prototype.shape, self._element_count, tree, scope)
            variable = replace(prototype, name=tree.name.name, span=tree.name.span)
        else:
            variable = _make_variable(tree, scope, self._element_count)
            if not find_free_names(tree):
                self._prototypes[key] = variable
        self._element_count += variable.size
        return variable


def _check_variable_limit(shape: Shape, previous_element_count: int, tree: ast.Declaration, scope: Scope) -> None:
    total = previous_element_count + math.prod(max(length, 1) for length in shape)
    scope.env.limits.check("variables", total, "this model would have {} variables", tree.span)


def _make_variable(tree: ast.Declaration, scope: Scope, previous_element_count: int) -> Variable:
    for modifier in ("domain", "signed", "powers", "bits", "encoding"):
        if (modifier_value := getattr(tree, modifier)) and modifier not in _MODIFIERS[tree.kind]:
            kinds = " or ".join(
                f"`{kind}`" for kind, allowed in _MODIFIERS.items() if modifier in allowed and kind != "partition"
            )
            keyword = "in" if modifier == "domain" else modifier
            span = getattr(modifier_value, "span", tree.span)
            raise ModelError(f"`{keyword}` does not apply to `{tree.kind}`", span, f"it applies to {kinds} variables")
    shape, axes = bind_declared_axes(tree.shape, scope)
    _check_variable_limit(shape, previous_element_count, tree, scope)
    scope.check_array_size(shape, tree.span)
    encodings = _ENCODINGS.get(tree.kind, ("binary",))
    if tree.encoding and tree.encoding.name not in encodings:
        message = f"`{tree.encoding.name}` is not an encoding of `{tree.kind}`"
        raise ModelError(message, tree.encoding.span, f"write `{encodings[0]}` or `{encodings[1]}`")
    encoding = tree.encoding.name if tree.encoding else encodings[0]
    base_variable = Variable(
        tree.name.name, tree.kind, shape, tree.name.span, np.zeros(()), np.zeros(()), encoding=encoding, axes=axes
    )
    variable = _DECLARERS[tree.kind](base_variable, tree, scope)
    if tree.start and tree.kind != "real":
        from qdsl.model.starts import bind_discrete_start

        return replace(variable, start=bind_discrete_start(variable, tree.start, scope))
    return variable


def _with_grid(
    base_variable: Variable, lower: Array | float, upper: Array | float, *digits: tuple[object, object]
) -> Variable:
    def broadcast(value: object) -> Array:
        return np.broadcast_to(np.asarray(value), base_variable.shape) if base_variable.shape else np.asarray(value)

    return replace(
        base_variable,
        lower=broadcast(lower),
        upper=broadcast(upper),
        digits=tuple(Digit(*map(broadcast, digit)) for digit in digits),
    )


def _bind_aligned(tree: ast.Expression, variable: Variable, scope: Scope) -> Value:
    """Bind the bound, start or bit count `tree`, in the order of the labels of `variable`."""
    return conform_to_axes(scope.bind_numeric(tree), variable.axes, scope, tree.span)


def _broadcast_to_shape(values: Array, shape: Shape, tree: ast.Expression) -> Array:
    try:
        return values if values.shape == shape else np.broadcast_to(values, shape)
    except ValueError:
        message = f"this has {format_shape(values.shape)}, and the variable has {format_shape(shape)}"
        raise ModelError(message.replace("has a scalar", "is a scalar"), tree.span) from None


def _check_bounds_order(lower: Array, upper: Array, variable: Variable, tree: ast.Expression) -> None:
    if not (lower <= upper).all():
        index = np.argmin(lower <= upper)
        bounds = np.array([lower.flat[index], upper.flat[index]])
        texts = format_labels(bounds, is_date=True) if variable.is_date else list(map(format_scalar, bounds))
        detail = f"its lower bound is {texts[0]} and its upper bound {texts[1]}"
        if variable.axes:
            detail += f" (at {format_index(label_index(variable.axes, np.unravel_index(index, variable.shape)))})"
        raise ModelError(f"this range is empty: {detail}", tree.span, "the lower bound comes first")


def _declare_integer(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    if not isinstance(tree.domain, ast.Range):
        hint = (
            f"write `integer {base_variable.name} in 0..10`, both bounds included; for a list of values, use `choice`"
        )
        raise ModelError("an `integer` needs a range `a..b`", (tree.domain or tree).span, hint)
    bounds = [(_bind_aligned(bound, base_variable, scope), bound) for bound in (tree.domain.first, tree.domain.last)]
    lower, upper = (
        _broadcast_to_shape(require_integer(value, scope, bound.span, "a bound of `..`"), base_variable.shape, bound)
        for value, bound in bounds
    )
    base_variable = replace(base_variable, is_date=all(value.is_date for value, _ in bounds))
    _check_bounds_order(lower, upper, base_variable, tree.domain)
    if max(np.abs(lower).max(initial=0), np.abs(upper).max(initial=0)) > 2**_MAX_BITS:
        raise ModelError(f"an integer's range must lie within ±2^{_MAX_BITS}", tree.domain.span)
    return _with_grid(base_variable, lower, upper, (1, upper - lower + 1))


def _declare_permutation(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    if not base_variable.shape:
        raise ModelError(
            "a `permutation` needs a length", tree.name.span, f"write `permutation {base_variable.name}[n]`"
        )
    return _with_grid(base_variable, 0, base_variable.shape[-1] - 1, (1, base_variable.shape[-1]))


def _declare_choice(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    usage = f'write `choice {base_variable.name} in ["a", "b"]`, or `in range(3)`'
    if not tree.domain:
        raise ModelError("a `choice` needs its values", tree.span, usage)
    span, value = tree.domain.span, scope.bind_array(tree.domain)
    options = value.decode_labels(to_numbers(require_constant(value, span, "a choice's list")))
    if options.ndim != 1 or not options.size:
        raise ModelError("a `choice` needs a list of one or more values", span, usage)
    _check_distinct(options, value, scope, span)
    if value.labels is not None:
        return replace(_with_grid(base_variable, 0, len(options) - 1, (1, len(options))), labels=options)
    scope.check_elements(np.isfinite(options), value, "a choice's values must be finite, not {}", span)
    base_variable, steps = replace(base_variable, is_date=value.is_date), np.diff(options)
    is_evenly_spaced = options.dtype.kind == "i" and (steps > 0).all() and (steps == steps[:1]).all()
    variable = _with_grid(
        base_variable, options.min(), options.max(), (steps[0] if is_evenly_spaced and len(steps) else 1, len(options))
    )
    return variable if is_evenly_spaced else replace(variable, options=options)


def _declare_partition(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    usage = f"write `partition {base_variable.name}[3] of 1..9`"
    if len(base_variable.shape) != 1 or not base_variable.shape[0]:
        raise ModelError("a `partition` needs its number of lists, which is at least 1", tree.name.span, usage)
    if not tree.domain:
        raise ModelError("a `partition` needs its values", tree.span, usage)
    span, value = tree.domain.span, scope.bind_array(tree.domain)
    items = value.decode_labels(to_numbers(require_constant(value, span, "a partition's list")))
    if items.ndim != 1 or not items.size:
        raise ModelError("a `partition` needs a list of one or more values", span, usage)
    _check_distinct(items, value, scope, span)
    if value.labels is None:
        scope.check_elements(np.isfinite(items), value, "a partition's values must be finite, not {}", span)
    shape = (base_variable.shape[0], len(items))
    _check_variable_limit(shape, 0, tree, scope)
    axes = base_variable.axes and (*base_variable.axes, None)
    return _with_grid(
        replace(base_variable, shape=shape, items=items, axes=axes, is_date=value.is_date),
        0,
        len(items),
        (1, len(items) + 1),
    )


def _check_distinct(items: Array, value: Value, scope: Scope, span: Span) -> None:
    is_first_occurrence = np.isin(np.arange(len(items)), np.unique(items, return_index=True)[1])
    scope.check_elements(is_first_occurrence, value, "{} is listed twice", span, "`unique(...)` removes duplicates")


def _declare_real(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    if tree.powers and (tree.domain or tree.bits):
        raise ModelError("`powers` fixes the grid, so `in` and `bits` cannot be combined with it", tree.span)
    if tree.signed and not tree.powers:
        raise ModelError(
            "`signed` requires `powers`", tree.span, f"write `real {base_variable.name} signed powers -7..1`"
        )
    variable = (
        _declare_fixed_point_real(base_variable, tree.powers, tree.signed, scope)
        if tree.powers
        else _declare_bounded_real(base_variable, tree, scope)
    )
    if not tree.start:
        return variable
    span = tree.start.span
    start = _broadcast_to_shape(
        require_constant(_bind_aligned(tree.start, base_variable, scope), span, "a start"),
        base_variable.shape,
        tree.start,
    ).astype(float)
    is_in_bounds = np.isfinite(start) & (variable.lower <= start) & (start <= variable.upper)
    if not is_in_bounds.all():
        lower, upper = (
            format_scalar(bound.flat[np.argmin(is_in_bounds)]) for bound in (variable.lower, variable.upper)
        )
        scope.check_elements(
            is_in_bounds, Value.from_array(start), f"the start {{}} is not a number from {lower} to {upper}", span
        )
    return replace(variable, start=start)


def _declare_bounded_real(base_variable: Variable, tree: ast.Declaration, scope: Scope) -> Variable:
    lower, upper = np.array(-np.inf), np.array(np.inf)
    if tree.domain:
        if not (isinstance(tree.domain, ast.List) and len(tree.domain.items) == 2):
            hint = f"write `real {tree.name.name} in [0, 1]`; `a..b` is for integers, a list of values for a `choice`"
            raise ModelError("a `real` needs its bounds as `[lower, upper]`", tree.domain.span, hint)
        lower, upper = (
            _broadcast_to_shape(
                require_constant(_bind_aligned(bound, base_variable, scope), bound.span, "a bound"),
                base_variable.shape,
                bound,
            ).astype(float)
            for bound in tree.domain.items
        )
        _check_bounds_order(lower, upper, base_variable, tree.domain)
        if (lower == np.inf).any() or (upper == -np.inf).any():
            raise ModelError("this range contains no finite number", tree.domain.span)
    if not tree.bits:
        return _with_grid(base_variable, lower, upper)
    with np.errstate(over="ignore"):
        width = upper - lower
    if not np.isfinite(width).all():
        raise ModelError(
            "`bits` needs a finite range", tree.span, f"write `real {base_variable.name} in [-2, 2] bits 8`"
        )
    value = _bind_aligned(tree.bits, base_variable, scope)
    bits = require_integer(value, scope, tree.bits.span, "`bits`")
    scope.check_elements(
        (bits >= 1) & (bits <= _MAX_BITS), value, f"`bits` must be from 1 to {_MAX_BITS}, not {{}}", tree.bits.span
    )
    size = 2 ** _broadcast_to_shape(bits, base_variable.shape, tree.bits)
    return _with_grid(base_variable, lower, upper, (width / (size - 1), size))


def _declare_fixed_point_real(base_variable: Variable, tree: ast.Expression, signed: bool, scope: Scope) -> Variable:
    powers = require_integer(scope.bind_array(tree), scope, tree.span, "a power").ravel()
    if not len(powers):
        reversed_range = f"{tree.last.span.text}..{tree.first.span.text}" if isinstance(tree, ast.Range) else "-7..1"
        raise ModelError("this list of powers is empty", tree.span, f"a range is ascending: write `{reversed_range}`")
    if np.abs(powers).max() > _MAX_POWER or max(int(np.ptp(powers)) + 1, len(powers)) + signed > _MAX_BITS:
        raise ModelError(f"powers must lie within ±{_MAX_POWER}, and span at most {_MAX_BITS} bits", tree.span)
    remaining = sorted(powers.tolist(), reverse=True)
    sign_power, digits = remaining[0] + 1, []
    # The sign bit is the complement of the run's most significant bit: -2^top * b = -2^top + 2^top * (1 - b).
    remaining = [sign_power] * signed + remaining
    while remaining:
        run = [remaining.pop(0)]
        while run[-1] - 1 in remaining:
            run.append(remaining.pop(remaining.index(run[-1] - 1)))
        digits.append((2.0 ** run[-1], 2 ** len(run)))
    digits.sort(reverse=True)
    variable = _with_grid(base_variable, -(2.0**sign_power) if signed else 0.0, float(np.sum(2.0**powers)), *digits)
    return replace(variable, powers=tuple(powers.tolist()), signed=signed)


_DECLARERS: dict[str, Callable[[Variable, ast.Declaration, Scope], Variable]] = {
    "binary": lambda base_variable, *_: _with_grid(base_variable, 0, 1, (1, 2)),
    "spin": lambda base_variable, *_: _with_grid(base_variable, -1, 1, (2, 2)),
    "integer": _declare_integer,
    "permutation": _declare_permutation,
    "choice": _declare_choice,
    "partition": _declare_partition,
    "real": _declare_real,
}


def describe_variable(variable: Variable) -> str:
    """Return the kind, shape and bit count of `variable`, for editors."""
    if variable.kind == "partition":
        return f"partition, {variable.shape[1]:,} values in {format_count(variable.shape[0], 'list')}"
    shape = format_shape(variable.shape) if variable.shape else "scalar"
    bits = "no fixed grid" if variable.is_free else f"{variable.bit_count:,} bits"
    return f"{variable.kind}, {shape}, {bits}{describe_axes(variable.axes)}"

"""The elementwise functions of the graph, each defined once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Literal

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.model import special_functions
from qdsl.model.special_functions import wrap_scipy_function

_MAX_INT64_BITS = 62
_MAX_INT64_MAGNITUDE = 2**_MAX_INT64_BITS


@dataclass(frozen=True)
class Primitive:
    compute: Callable[..., Array]
    smoothness: Literal["polynomial", "smooth", "nonsmooth", "discontinuous"] = "smooth"
    """A nonsmooth primitive is continuous and piecewise linear."""
    derivatives: tuple[str | None, ...] = ()
    """The derivative in each argument, as a formula in the arguments x, y and z and in other primitives.

    None marks a distribution's shape, where there is no closed form. If this is empty, every derivative is 0.
    """


def to_truth_values(values: Array) -> Bools:
    """Convert `values` to truth values. An undefined one is false, as is every comparison with it."""
    return values if values.dtype == bool else np.abs(values) > 0


def compute_max_magnitude(values: Array) -> float:
    """Return the largest absolute value in `values`, or 0 if it is empty."""
    if values.size == 1:
        return abs(float(values.item()))
    return max(abs(float(values.max(initial=0))), abs(float(values.min(initial=0))))


def _are_integers(*arguments: Array) -> bool:
    return all(argument.dtype.kind == "i" for argument in arguments)


def _add(*terms: Array) -> Array:
    if (
        _are_integers(*terms) and sum(map(compute_max_magnitude, terms)) >= _MAX_INT64_MAGNITUDE
    ):  # int64 overflows silently
        terms = tuple(term.astype(float) for term in terms)
    return reduce(np.add, terms)


def _multiply(a: Array, b: Array) -> Array:
    return np.multiply(
        a,
        b,
        dtype=float
        if _are_integers(a, b) and compute_max_magnitude(a) * compute_max_magnitude(b) >= _MAX_INT64_MAGNITUDE
        else None,
    )


def _divide(a: Array, b: Array) -> Array:
    return a / (b + 0.0)  # -0 becomes 0, so that the sign of 1 / 0 does not depend on how the zero was computed


def _raise_to_power(base: Array, exponent: Array) -> Array:
    if (
        _are_integers(base, exponent)
        and exponent.min(initial=0) >= 0
        and compute_max_magnitude(exponent) * np.log2(compute_max_magnitude(base) or 1) < _MAX_INT64_BITS
    ):
        return np.power(base, exponent)
    base = base + 0.0 if exponent.min(initial=0) < 0 else base  # as in `_divide`
    return np.asarray(base, float) ** (exponent if exponent.ndim else float(exponent))


def _make_division(operation: np.ufunc) -> Callable[[Array, Array], Array]:
    """Wrap `operation` to use floats for a zero divisor, where integer division would silently return 0."""
    return lambda a, b: operation(a, b, dtype=None if b.all() else float)


def _compute_shift(*sizes: Array) -> Array:
    largest = reduce(np.fmax, sizes)
    return np.where(np.isfinite(largest), largest, 0.0)


def _make_smooth(compute: Callable[..., Array], *slopes: str | None) -> Primitive:
    return Primitive(compute, "smooth", slopes)


_GAMMA_DENSITY = "weighted(x - 1, log(min(y, 1e300))) - y - lgamma(x)"  # 0 at infinity, not NaN
_BETA_DENSITY = "weighted(x - 1, log(z)) + weighted(y - 1, log1p(-z)) + lgamma(x + y) - lgamma(x) - lgamma(y)"
_T_DENSITY = "lgamma((x + 1) / 2) - lgamma(x / 2) - log(pi * x) / 2 - (x + 1) * log1p(y**2 / x) / 2"

COMPARISONS = {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal}
COMPARISONS |= {">": np.greater, ">=": np.greater_equal}

PRIMITIVES: dict[str, Primitive] = {
    "add": Primitive(_add, "polynomial", ("1", "1")),  # of any number of terms
    "negate": Primitive(np.negative, "polynomial", ("-1",)),
    "multiply": Primitive(_multiply, "polynomial", ("y", "x")),
    "divide": _make_smooth(_divide, "1 / y", "-divide(x, y) / y"),
    "power": _make_smooth(_raise_to_power, "y * power(x, y - 1)", "power(x, y) * log(x)"),
    "exp": _make_smooth(np.exp, "exp(x)"),
    "log": _make_smooth(np.log, "1 / x"),
    "log1p": _make_smooth(np.log1p, "1 / (1 + x)"),
    "sqrt": _make_smooth(np.sqrt, "1 / (2 * sqrt(x))"),
    "sin": _make_smooth(np.sin, "cos(x)"),
    "cos": _make_smooth(np.cos, "-sin(x)"),
    "tan": _make_smooth(np.tan, "1 + tan(x)**2"),
    "tanh": _make_smooth(np.tanh, "4 * sigmoid(2 * x) * sigmoid(-2 * x)"),
    "atan": _make_smooth(np.arctan, "1 / (1 + x**2)"),
    "sigmoid": _make_smooth(special_functions.sigmoid, "sigmoid(x) * sigmoid(-x)"),
    "lgamma": _make_smooth(wrap_scipy_function("gammaln"), "polygamma(0, x)"),
    "erf": _make_smooth(wrap_scipy_function("erf"), "2 * exp(-x**2) / sqrt(pi)"),
    "abs": Primitive(np.abs, "nonsmooth", ("sign(x)",)),
    "min": Primitive(np.minimum, "nonsmooth", ("1 - exceeds(x, y)", "exceeds(x, y)")),
    "max": Primitive(np.maximum, "nonsmooth", ("1 - exceeds(y, x)", "exceeds(y, x)")),
    "floor": Primitive(np.floor, "discontinuous"),
    "ceil": Primitive(np.ceil, "discontinuous"),
    "floor_divide": Primitive(_make_division(np.floor_divide), "discontinuous"),
    "remainder": Primitive(_make_division(np.remainder), "discontinuous", ("1", "-floor_divide(x, y)")),
    "not": Primitive(lambda side: ~to_truth_values(side), "discontinuous"),
    "and": Primitive(lambda *sides: reduce(np.logical_and, map(to_truth_values, sides)), "discontinuous"),
    "or": Primitive(lambda *sides: reduce(np.logical_or, map(to_truth_values, sides)), "discontinuous"),
    # Condition, then, otherwise; the condition has variables.
    "where": Primitive(
        lambda test, *sides: np.where(to_truth_values(test), *sides),
        "discontinuous",
        ("0", "where(x, 1, 0)", "where(x, 0, 1)"),
    ),
    **{symbol: Primitive(compare, "discontinuous") for symbol, compare in COMPARISONS.items()},
    # The rest have no name in the language: distributions, stable logarithms and derivatives are written in them.
    "sign": Primitive(np.sign, "discontinuous"),
    "exceeds": Primitive(np.greater, "discontinuous"),
    "weighted": _make_smooth(special_functions.multiply_weighted, "y", "x"),
    "expm1": _make_smooth(np.expm1, "exp(x)"),
    "log1mexp": _make_smooth(special_functions.log1mexp, "-1 / expm1(-x)"),
    "log_sigmoid": _make_smooth(special_functions.log_sigmoid, "sigmoid(-x)"),
    "log_ndtr": _make_smooth(wrap_scipy_function("log_ndtr"), "normal_hazard(x)"),
    "normal_hazard": _make_smooth(special_functions.normal_hazard, "-normal_hazard(x) * (x + normal_hazard(x))"),
    "polygamma": _make_smooth(special_functions.polygamma, "0", "polygamma(x + 1, y)"),
    "stirling_error": _make_smooth(special_functions.stirling_error, "0", "stirling_error(x + 1, y)"),
    "log_laplace_cdf": _make_smooth(special_functions.log_laplace_cdf, "1 / (2 * exp(max(x, 0)) - 1)"),
    "log_t_cdf": _make_smooth(special_functions.log_t_cdf, None, f"exp({_T_DENSITY} - log_t_cdf(x, y))"),
    "log_gamma_cdf": _make_smooth(
        special_functions.log_gamma_cdf, None, f"exp({_GAMMA_DENSITY} - log_gamma_cdf(x, y))"
    ),
    "log_gamma_sf": _make_smooth(special_functions.log_gamma_sf, None, f"-exp({_GAMMA_DENSITY} - log_gamma_sf(x, y))"),
    "log_beta_cdf": _make_smooth(
        special_functions.log_beta_cdf, None, None, f"exp({_BETA_DENSITY} - log_beta_cdf(x, y, z))"
    ),
    "log_beta_sf": _make_smooth(
        special_functions.log_beta_sf, None, None, f"-exp({_BETA_DENSITY} - log_beta_sf(x, y, z))"
    ),
    # Zero where the argument is valid and NaN elsewhere, to be added to a density.
    "require_positive": _make_smooth(lambda x: np.where(x > 0, 0.0, np.nan)),
    "require_nonnegative": _make_smooth(lambda x: np.where(x >= 0, 0.0, np.nan)),
    # The m of sum(w * exp(a)) = exp(m) * sum(w * exp(a - m)). Any m will do, so derivatives treat it as a constant.
    "log_size": _make_smooth(lambda w, a: np.log(np.abs(w)) + a),
    "shift": _make_smooth(_compute_shift),
}

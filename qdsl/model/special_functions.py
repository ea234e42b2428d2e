"""Special functions that are accurate in the tails, named as in SciPy. SciPy is slow to import, so it loads on use."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from qdsl._utils.arrays import Array, Floats

_UNDERFLOW_THRESHOLD = 1e-280
_FRACTION_DEPTH = 80  # sufficient wherever the tail probability underflows
_MIN_STIRLING_ARGUMENT = 12
_STIRLING_COEFFICIENTS = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)  # of 1/x, 1/x^3, ...


def _import_special() -> Any:
    import scipy.special

    return scipy.special


def wrap_scipy_function(name: str) -> Callable[..., Array]:
    """Return a wrapper that imports and calls the `scipy.special` function `name`."""
    return lambda *arguments: getattr(_import_special(), name)(*arguments)


def multiply_weighted(weight: Array, value: Array) -> Array:
    """Multiply `weight` by `value`, where zero times anything is zero."""
    product = np.multiply(weight, value, dtype=float)
    return np.where((weight == 0) | (value == 0), 0.0, product) if np.isnan(product.max(initial=0)) else product


def sigmoid(x: Array) -> Array:
    # In place, here and below: on a million rows, allocation costs as much as the arithmetic.
    result = np.negative(x, out=np.empty(x.shape))
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)


def log_sigmoid(x: Array) -> Array:
    correction = np.copysign(x, -1, out=np.empty(x.shape))
    np.log1p(np.exp(correction, out=correction), out=correction)
    return np.subtract(np.minimum(x, 0), correction, out=correction)


def log1mexp(x: Array) -> Array:
    """Compute log(1 - exp(`x`))."""
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_laplace_cdf(x: Array) -> Array:
    return np.where(x < 0, x - math.log(2), np.log1p(-np.exp(-x) / 2))


def normal_hazard(x: Array) -> Array:
    """Compute the standard normal density divided by its cdf, at `x` (the inverse Mills ratio)."""
    return math.sqrt(2 / math.pi) / _import_special().erfcx(-x / math.sqrt(2))


def polygamma(order: Array | int, x: Array) -> Array:
    """Compute derivative `order + 1` of lgamma at `x`. `order` must be the same for every element."""
    k = int(np.max(order, initial=0))
    return (-1) ** (k + 1) * math.factorial(k) * _import_special().zeta(k + 1, x) if k else _import_special().digamma(x)


def stirling_error(order: Array, x: Array) -> Array:
    """Compute derivative `order` of lgamma(x) - (x - 1/2) log(x) + x - log(2 pi) / 2 at `x`."""
    x = np.asarray(x, float)
    return np.piecewise(
        x,
        [x >= _MIN_STIRLING_ARGUMENT],
        [_evaluate_stirling_series, _evaluate_stirling_difference],
        int(np.max(order, initial=0)),
    )


def _compute_falling_factorial(power: int, order: int) -> int:
    """Return the coefficient of derivative `order` of x^`power`."""
    return math.prod(range(power, power - order, -1))


def _evaluate_stirling_series(x: Floats, k: int) -> Floats:
    factors = [factor * _compute_falling_factorial(-1 - 2 * n, k) for n, factor in enumerate(_STIRLING_COEFFICIENTS)]
    return np.polyval(factors[::-1], 1 / x**2) / x ** (k + 1)


def _evaluate_stirling_difference(x: Floats, k: int) -> Floats:
    if k == 0:
        return _import_special().gammaln(x) - (x - 0.5) * np.log(x) + x - math.log(2 * math.pi) / 2
    logarithm = _compute_falling_factorial(-1, k - 2) / x ** (k - 1) if k > 1 else np.log(x)
    return polygamma(k - 1, x) + _compute_falling_factorial(-1, k - 1) / (2 * x**k) - logarithm


def log_gamma_cdf(a: Array, x: Array) -> Array:
    return _compute_log_tail(
        _import_special().gammainc(a, x), _import_special().gammaincc(a, x), _expand_log_gamma_cdf, a, x
    )


def log_gamma_sf(a: Array, x: Array) -> Array:
    return _compute_log_tail(
        _import_special().gammaincc(a, x), _import_special().gammainc(a, x), _expand_log_gamma_sf, a, x
    )


def log_beta_cdf(a: Array, b: Array, x: Array) -> Array:
    return _compute_log_tail(
        _import_special().betainc(a, b, x), _import_special().betaincc(a, b, x), _expand_log_beta_cdf, a, b, x
    )


def log_beta_sf(a: Array, b: Array, x: Array) -> Array:
    return _compute_log_tail(
        _import_special().betaincc(a, b, x), _import_special().betainc(a, b, x), _expand_log_beta_cdf, b, a, 1 - x
    )


def log_t_cdf(df: Array, t: Array) -> Array:
    def expand_tail(df: Floats, t: Floats) -> Floats:
        return _expand_log_beta_cdf(df / 2, np.array(0.5), df / (df + t**2)) - math.log(2)

    return _compute_log_tail(_import_special().stdtr(df, t), _import_special().stdtr(df, -t), expand_tail, df, t)


def _compute_log_tail(tail: Array, complement: Array, expand_tail: Callable[..., Floats], *arguments: Array) -> Array:
    """Compute log(`tail`): from `complement` where that is more accurate, and by `expand_tail` where it underflows."""
    result = np.where(complement < 0.5, np.log1p(-complement), np.log(tail))
    if (has_underflowed := tail < _UNDERFLOW_THRESHOLD).any():
        result[has_underflowed] = expand_tail(
            *(np.broadcast_to(argument, result.shape)[has_underflowed].astype(float) for argument in arguments)
        )
    return result


def _evaluate_continued_fraction(compute_numerator: Callable[[int], Floats]) -> Floats | float:
    """Evaluate 1 + a(1) / (1 + a(2) / (1 + ...)), where a is `compute_numerator`."""
    value: Floats | float = 1.0
    for n in range(_FRACTION_DEPTH, 0, -1):
        value = 1 + compute_numerator(n) / value
    return value


def _expand_log_gamma_cdf(a: Floats, x: Floats) -> Floats:
    fraction = _evaluate_continued_fraction(
        lambda n: (-(a + n // 2) if n % 2 else n // 2) * x / ((a + n - 1) * (a + n))
    )
    return a * np.log(x) - x - _import_special().gammaln(a + 1) - np.log(fraction)


def _expand_log_gamma_sf(a: Floats, x: Floats) -> Floats:
    fraction = _evaluate_continued_fraction(lambda n: n * (a - n) / ((x - a + 2 * n - 1) * (x - a + 2 * n + 1)))
    return np.where(
        np.isinf(x), -np.inf, a * np.log(x) - x - _import_special().gammaln(a) - np.log((x - a + 1) * fraction)
    )


def _expand_log_beta_cdf(a: Floats, b: Floats, x: Floats) -> Floats:
    def compute_numerator(n: int) -> Floats:
        m = n // 2
        return (-(a + m) * (a + b + m) if n % 2 else m * (b - m)) * x / ((a + n - 1) * (a + n))

    return (
        a * np.log(x)
        + b * np.log1p(-x)
        - _import_special().betaln(a, b)
        - np.log(a * _evaluate_continued_fraction(compute_numerator))
    )

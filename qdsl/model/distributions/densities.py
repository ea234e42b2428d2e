"""The distributions' log-densities and log-tail probabilities, as expression graphs. Arguments are assumed valid.

A tail function builds log P(Y > y) if `is_upper`, and log P(Y <= y) otherwise, for any y.
"""

import math
from collections.abc import Callable

import numpy as np

from qdsl.model import build
from qdsl.model.build import apply, make_constant, subtract
from qdsl.model.graph import Constant, Node
from qdsl.model.stable_logarithm import build_logarithm, reflect_log_cdf

_LOG_SQRT_TWO_PI = math.log(2 * math.pi) / 2
type Operand = Node | float


def _add(*terms: Operand) -> Node:
    return apply("add", *terms)


def _multiply(a: Operand, b: Operand) -> Node:
    return apply("multiply", a, b)


def _divide(a: Operand, b: Operand) -> Node:
    return apply("divide", a, b)


def _negate(a: Operand) -> Node:
    return apply("negate", a)


def _multiply_weight(weight: Node, value: Node) -> Node:
    """Build `weight * value`, with 0 * log(0) = 0."""
    is_nonzero = isinstance(weight, Constant) and weight.value.all()
    return apply("multiply" if is_nonzero else "weighted", weight, value)


def _build_log_factorial(n: Node) -> Node:
    return apply("lgamma", _add(n, 1))


def _build_log_rising_factorial(x: Node, steps: Operand) -> Node:
    """Build lgamma(`x` + `steps`) - lgamma(`x`) - `steps` * log(`x`), without cancellation at large `x`."""
    if isinstance(steps, Constant) and steps.size > 1 and not x.shape:  # counts repeat, and these functions are slow
        unique_steps, inverse_indices = np.unique(steps.value, return_inverse=True)
        return build.take(_build_stirling_form(x, make_constant(unique_steps)), inverse_indices.reshape(steps.shape))
    return _build_stirling_form(x, steps)


def _build_stirling_form(x: Node, steps: Operand) -> Node:
    end = _add(x, steps)
    leading = _multiply(_add(end, -0.5), apply("log1p", _divide(steps, x)))
    return _add(leading, _negate(steps), apply("stirling_error", 0, end), _negate(apply("stirling_error", 0, x)))


def _build_log_complement(p: Node) -> Node:
    complement = subtract(1, p)
    stable = build_logarithm(complement)
    return apply("log1p", _negate(p)) if not p.uses or stable.children == (complement,) else stable


def _standardize(y: Node, location: Node, scale: Node) -> Node:
    return _divide(subtract(y, location), scale)


def make_symmetric_tail(primitive: str, *fixed_parameters: float) -> Callable[..., Node]:
    """Return the tail function of a symmetric location-scale family whose standard log-cdf is `primitive`.

    `fixed_parameters` are the primitive's leading arguments. The family's last two parameters are location and scale.
    """

    def build_tail(is_upper: bool, y: Node, *parameters: Node) -> Node:
        z = _standardize(y, *parameters[-2:])
        return apply(primitive, *fixed_parameters, *parameters[:-2], _negate(z) if is_upper else z)

    return build_tail


def build_normal_logpdf(y: Node, mu: Node, sd: Node) -> Node:
    if sd.uses:
        square = _multiply(apply("power", _standardize(y, mu, sd), 2), -0.5)
    else:
        square = _multiply(apply("power", subtract(y, mu), 2), _divide(-0.5, apply("power", sd, 2)))
    return _add(square, subtract(-_LOG_SQRT_TWO_PI, build_logarithm(sd)))


def build_lognormal_logpdf(y: Node, mu: Node, sd: Node) -> Node:
    return subtract(build_normal_logpdf(build_logarithm(y), mu, sd), build_logarithm(y))


def build_lognormal_tail(is_upper: bool, y: Node, mu: Node, sd: Node) -> Node:
    return make_symmetric_tail("log_ndtr")(is_upper, build_logarithm(apply("max", y, 0)), mu, sd)


def build_student_t_logpdf(y: Node, df: Node, mu: Node, sd: Node) -> Node:
    log_kernel = apply("log1p", _divide(apply("power", _standardize(y, mu, sd), 2), df))
    log_normalizer = _add(
        _build_log_rising_factorial(_multiply(df, 0.5), 0.5), -_LOG_SQRT_TWO_PI, _negate(build_logarithm(sd))
    )
    return _add(_multiply(_multiply(_add(df, 1), -0.5), log_kernel), log_normalizer)


def build_laplace_logpdf(y: Node, mu: Node, b: Node) -> Node:
    return _add(_multiply(apply("abs", subtract(y, mu)), _divide(-1, b)), subtract(-math.log(2), build_logarithm(b)))


def build_cauchy_logpdf(y: Node, mu: Node, s: Node) -> Node:
    log_kernel = apply("log1p", apply("power", _standardize(y, mu, s), 2))
    return _add(_negate(log_kernel), subtract(-math.log(math.pi), build_logarithm(s)))


def build_logistic_logpdf(y: Node, mu: Node, s: Node) -> Node:
    z = _standardize(y, mu, s)
    return _add(apply("log_sigmoid", z), apply("log_sigmoid", _negate(z)), _negate(build_logarithm(s)))


def _build_hazard_tail(is_upper: bool, cumulative_hazard: Node) -> Node:
    return _negate(cumulative_hazard) if is_upper else apply("log1mexp", _negate(cumulative_hazard))


def build_exponential_logpdf(y: Node, rate: Node) -> Node:
    return subtract(build_logarithm(rate), _multiply(rate, y))


def build_exponential_tail(is_upper: bool, y: Node, rate: Node) -> Node:
    return _build_hazard_tail(is_upper, _multiply(rate, apply("max", y, 0)))


def build_gamma_logpdf(y: Node, shape: Node, rate: Node) -> Node:
    log_normalizer = subtract(_multiply(shape, build_logarithm(rate)), apply("lgamma", shape))
    return _add(_multiply_weight(_add(shape, -1), build_logarithm(y)), _negate(_multiply(rate, y)), log_normalizer)


def build_gamma_tail(is_upper: bool, y: Node, shape: Node, rate: Node) -> Node:
    return apply("log_gamma_sf" if is_upper else "log_gamma_cdf", shape, _multiply(rate, apply("max", y, 0)))


def build_weibull_logpdf(y: Node, shape: Node, scale: Node) -> Node:
    log_ratio = subtract(build_logarithm(y), build_logarithm(scale))
    log_normalizer = subtract(build_logarithm(shape), build_logarithm(scale))
    return _add(
        _multiply_weight(_add(shape, -1), log_ratio), _negate(apply("exp", _multiply(shape, log_ratio))), log_normalizer
    )


def build_weibull_tail(is_upper: bool, y: Node, shape: Node, scale: Node) -> Node:
    log_ratio = subtract(build_logarithm(apply("max", y, 0)), build_logarithm(scale))
    return _build_hazard_tail(is_upper, apply("exp", _multiply(shape, log_ratio)))


def build_beta_logpdf(y: Node, a: Node, b: Node) -> Node:
    log_normalizer = subtract(apply("lgamma", _add(a, b)), _add(apply("lgamma", a), apply("lgamma", b)))
    return _add(
        _multiply_weight(_add(a, -1), build_logarithm(y)),
        _multiply_weight(_add(b, -1), _build_log_complement(y)),
        log_normalizer,
    )


def build_beta_tail(is_upper: bool, y: Node, a: Node, b: Node) -> Node:
    return apply("log_beta_sf" if is_upper else "log_beta_cdf", a, b, apply("min", apply("max", y, 0), 1))


def build_bernoulli_logpdf(y: Node, p: Node) -> Node:
    if not y.uses and (reflected := reflect_log_cdf(build_logarithm(p), _add(_multiply(y, 2.0), -1))):
        return reflected
    return _add(_multiply_weight(y, build_logarithm(p)), _multiply_weight(subtract(1, y), _build_log_complement(p)))


def build_bernoulli_tail(is_upper: bool, y: Node, p: Node) -> Node:
    return _build_count_tail(
        is_upper, y, make_constant(1), lambda _: build_logarithm(p) if is_upper else _build_log_complement(p)
    )


def build_binomial_logpdf(y: Node, n: Node, p: Node) -> Node:
    failures = subtract(n, y)
    log_coefficient = subtract(_build_log_factorial(n), _add(_build_log_factorial(y), _build_log_factorial(failures)))
    return _add(
        _multiply_weight(y, build_logarithm(p)), _multiply_weight(failures, _build_log_complement(p)), log_coefficient
    )


def build_binomial_tail(is_upper: bool, y: Node, n: Node, p: Node) -> Node:
    def build_interior_tail(count: Node) -> Node:
        failures = apply("max", subtract(n, count), 1)
        return apply("log_beta_cdf" if is_upper else "log_beta_sf", _add(count, 1), failures, p)

    return _build_count_tail(is_upper, y, n, build_interior_tail)


def build_poisson_logpdf(y: Node, mean: Node) -> Node:
    return _add(_multiply_weight(y, build_logarithm(mean)), _negate(mean), _negate(_build_log_factorial(y)))


def build_poisson_tail(is_upper: bool, y: Node, mean: Node) -> Node:
    primitive = "log_gamma_cdf" if is_upper else "log_gamma_sf"
    return _build_count_tail(is_upper, y, make_constant(np.inf), lambda count: apply(primitive, _add(count, 1), mean))


def build_negative_binomial_logpdf(y: Node, mean: Node, size: Node) -> Node:
    log_kernel = _multiply(_add(size, y), apply("log1p", _divide(mean, size)))
    return _add(
        _multiply_weight(y, build_logarithm(mean)),
        _negate(log_kernel),
        _build_log_rising_factorial(size, y),
        _negate(_build_log_factorial(y)),
    )


def build_negative_binomial_tail(is_upper: bool, y: Node, mean: Node, size: Node) -> Node:
    primitive, probability = "log_beta_cdf" if is_upper else "log_beta_sf", _divide(mean, _add(mean, size))
    return _build_count_tail(
        is_upper, y, make_constant(np.inf), lambda count: apply(primitive, _add(count, 1), size, probability)
    )


def _build_count_tail(is_upper: bool, y: Node, max_count: Node, build_interior_tail: Callable[[Node], Node]) -> Node:
    """Build `build_interior_tail(floor(y))` for 0 <= `y` < `max_count`, and log(0) or log(1) outside."""
    is_interior = apply("and", apply(">=", y, 0), apply("<", y, max_count))
    tail = build_interior_tail(apply("where", is_interior, apply("floor", y), 0))
    is_impossible = apply(">=", y, max_count) if is_upper else apply("<", y, 0)
    return _add(_multiply_weight(_multiply(is_interior, 1.0), tail), apply("where", is_impossible, -np.inf, 0.0))


def build_mvnormal_logpdf(y: Node, mean: Node, cov: Node) -> Node:
    residuals = subtract(y, mean)
    dimension = residuals.shape[-1]
    has_shared_cov = cov.size == dimension**2  # one factorisation is then reused for every observation
    if has_shared_cov:
        shape = np.broadcast_shapes(residuals.shape[:-1], cov.shape[:-2])
        cov = build.reshape(cov, (dimension, dimension))
        columns = build.rearrange(lambda array: array.reshape(-1, dimension).T, residuals)
    else:
        columns = build.reshape(residuals, (*residuals.shape, 1))
    if isinstance(cov, Constant):
        squares = apply("power", build.matmul(make_constant(np.linalg.inv(np.linalg.cholesky(cov.value))), columns), 2)
    else:
        cov = _multiply(_add(cov, build.rearrange(lambda array: np.swapaxes(array, -1, -2), cov)), 0.5)
        squares = _multiply(columns, build.solve(cov, columns))
    distances = build.reduce_axis("sum", squares, -2)
    distances = build.reshape(distances, shape if has_shared_cov else distances.shape[:-1])
    return _add(_multiply(_add(distances, build.logdet(cov, definite=True)), -0.5), -dimension * _LOG_SQRT_TWO_PI)

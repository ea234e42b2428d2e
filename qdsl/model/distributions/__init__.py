"""The registry of distributions: their parameters, the parameters' domains, and their supports."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Bools
from qdsl.errors import ModelError, Span
from qdsl.model import build
from qdsl.model.distributions import categories, densities
from qdsl.model.distributions.densities import make_symmetric_tail
from qdsl.model.distributions.value_range import is_always_nonnegative
from qdsl.model.graph import Constant, Node
from qdsl.model.log_terms import mark_log_probability
from qdsl.model.stable_logarithm import extract_mantissa


@dataclass(frozen=True)
class Domain:
    description: str
    lower: float = -np.inf
    upper: float = np.inf
    is_open: bool = False
    is_integer: bool = False

    def contains(self, values: Array) -> Bools:
        if self.is_open:
            return (values > self.lower) & (values < self.upper)
        is_inside = (values >= self.lower) & (values <= self.upper) & np.isfinite(values)
        return is_inside & (values == np.floor(values)) if self.is_integer and values.dtype.kind == "f" else is_inside

    def build_guards(self, node: Node) -> list[Node]:
        """Build terms that are 0 where `node`, which has variables, lies within the bounds, and NaN elsewhere."""
        margins = [node] if self.lower == 0 else []
        margins += [build.subtract(1, node)] if self.upper == 1 else []
        if self.is_open:
            margins = [margin for margin in margins if not _is_exponential(margin)]
        else:  # a probability that only rounds to 0 or 1 is not on a domain boundary
            margins = [margin for margin in margins if not is_always_nonnegative(margin)]
        return [
            build.apply("require_positive" if self.is_open else "require_nonnegative", margin) for margin in margins
        ]


def _is_exponential(node: Node) -> bool:
    """Return True if `node` is a positive constant times an exponential."""
    mantissa = extract_mantissa(node)
    return isinstance(mantissa, Constant) and bool((mantissa.value > 0).all())


_REAL = Domain("a finite number", is_open=True)
_POSITIVE = Domain("positive and finite", 0, is_open=True)
_NONNEGATIVE = Domain("nonnegative and finite", 0)
_PROBABILITY = Domain("in [0, 1]", 0, 1)
_COUNT = Domain("a nonnegative integer", 0, is_integer=True)
_BINARY = Domain("0 or 1", 0, 1, is_integer=True)


@dataclass(frozen=True)
class Distribution:
    name: str
    domains: dict[str, Domain]
    support: Domain
    logpdf: Callable[..., Node]
    tail: Callable[..., Node] | None
    check: Callable[[Node, Sequence[Node], Span | None], None] | None = None
    """Validates the conditions that involve more than one value."""
    matrix_ranks: tuple[int, ...] | None = None

    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(self.domains)

    @property
    def methods(self) -> tuple[str, ...]:
        return ("logpdf", "logcdf", "logsf") if self.tail else ("logpdf",)

    @property
    def event_ranks(self) -> tuple[int, ...]:
        """The number of trailing axes that one event occupies in y, and in each parameter."""
        return self.matrix_ranks or (0,) * (1 + len(self.domains))

    def _reduce_guard(self, guard: Node, parameter: str) -> Node:
        """Sum the `guard` of a vector `parameter` over the event's axis."""
        is_vector = self.event_ranks[1 + self.parameters.index(parameter)] == 1
        return build.reduce_axis("sum", guard) if is_vector else guard

    def build(self, method: str, y: Node, parameters: list[Node], span: Span | None) -> Node:
        """Build `method` at `y` and `parameters`. An invalid constant raises `ModelError`; an invalid variable gives
        NaN.
        """
        guards = []
        for (name, domain), node in zip(self.domains.items(), parameters, strict=True):
            if isinstance(node, Constant):
                _check_elements(
                    domain.contains(node.value), node, f"{self.name}'s {name} must be {domain.description}", span
                )
            else:
                guards += [self._reduce_guard(guard, name) for guard in domain.build_guards(node)]
        if method == "logpdf" or self.tail is None:
            if isinstance(y, Constant):
                _check_elements(
                    self.support.contains(y.value), y, f"{self.name} data must be {self.support.description}", span
                )
            else:
                guards += self.support.build_guards(y)
            if self.check:
                self.check(y, parameters, span)
            event_size = y.shape[-1] if self.event_ranks[0] else 1
            return mark_log_probability(_add_guards(self.logpdf(y, *parameters), guards), y, span, event_size)
        if isinstance(y, Constant):
            _check_elements(~np.isnan(y.value), y, f"{self.name}.{method} data must be a number", span)
        is_upper = method == "logsf"
        tail, complement = (_add_guards(self.tail(side, y, *parameters), guards) for side in (is_upper, not is_upper))
        return mark_log_probability(tail, y, span, complement=complement)


def _add_guards(node: Node, guards: list[Node]) -> Node:
    return build.apply("add", node, *guards) if guards else node


def _check_elements(
    is_valid: Array, node: Constant, requirement: str, span: Span | None, hint: str | None = None
) -> None:
    """Raise `ModelError` with `requirement` and the first element of `node` at which `is_valid` is false."""
    if is_valid.all():
        return
    index = np.unravel_index(np.argmin(is_valid), is_valid.shape)
    value = float(np.broadcast_to(node.value, is_valid.shape)[index])
    subject = f"element [{', '.join(map(str, index))}] is" if is_valid.size > 1 else "it is"
    other_count = is_valid.size - np.count_nonzero(is_valid) - 1
    suffix = f" ({other_count:,} more invalid)" if other_count else ""
    raise ModelError(f"{requirement}, but {subject} {value:.15g}{suffix}", span, hint)


def _make_endpoint_check(name: str, *endpoints: float) -> Callable[[Node, Sequence[Node], Span | None], None]:
    """Return a check that rejects data at the support's `endpoints` if the corresponding shape is fitted.

    There the density is 0 or infinite unless the shape is exactly 1, so the likelihood has no maximum.
    """

    def check_endpoints(y: Node, parameters: Sequence[Node], span: Span | None) -> None:
        for endpoint, shape in zip(endpoints, parameters, strict=False):
            if isinstance(y, Constant) and shape.uses:
                hint = "a value that was rounded to the endpoint is censored: use logcdf or logsf for it"
                _check_elements(
                    y.value != endpoint, y, f"{name} data must not be {endpoint} when the shape is fitted", span, hint
                )

    return check_endpoints


def _check_trials(y: Node, parameters: Sequence[Node], span: Span | None) -> None:
    if isinstance(y, Constant) and isinstance(trials := parameters[0], Constant):
        _check_elements(y.value <= trials.value, y, "binomial data must be at most n", span)


def _check_covariance(y: Node, parameters: Sequence[Node], span: Span | None) -> None:
    mean, cov = parameters
    dimension = y.shape[-1] if y.shape else 0
    if not dimension or cov.shape[-2:] != (dimension, dimension) or mean.shape[-1:] not in ((), (1,), (dimension,)):
        shapes = f"{y.shape}, {mean.shape} and {cov.shape}"
        raise ModelError(f"mvnormal needs data of length d, a mean of length d and a d by d cov, not {shapes}", span)
    if isinstance(cov, Constant):
        matrix = cov.value.astype(float)
        is_symmetric = np.abs(matrix - np.swapaxes(matrix, -1, -2)) <= 1e-9 * np.abs(matrix).max(initial=0)
        _check_elements(is_symmetric, cov, "mvnormal's cov must equal its transpose", span)
        try:
            np.linalg.cholesky(matrix)
        except np.linalg.LinAlgError:
            min_eigenvalue = np.linalg.eigvalsh(matrix).min()
            raise ModelError(
                f"mvnormal's cov must be positive definite, but has eigenvalue {min_eigenvalue:.3g}", span
            ) from None


_LOCATION_SCALE = {"mu": _REAL, "sd": _POSITIVE}

DISTRIBUTIONS: dict[str, Distribution] = {
    distribution.name: distribution
    for distribution in (
        Distribution("normal", _LOCATION_SCALE, _REAL, densities.build_normal_logpdf, make_symmetric_tail("log_ndtr")),
        Distribution(
            "lognormal", _LOCATION_SCALE, _POSITIVE, densities.build_lognormal_logpdf, densities.build_lognormal_tail
        ),
        Distribution(
            "student_t",
            {"df": _POSITIVE} | _LOCATION_SCALE,
            _REAL,
            densities.build_student_t_logpdf,
            make_symmetric_tail("log_t_cdf"),
        ),
        Distribution(
            "laplace",
            {"mu": _REAL, "b": _POSITIVE},
            _REAL,
            densities.build_laplace_logpdf,
            make_symmetric_tail("log_laplace_cdf"),
        ),
        Distribution(
            "cauchy",
            {"mu": _REAL, "s": _POSITIVE},
            _REAL,
            densities.build_cauchy_logpdf,
            make_symmetric_tail("log_t_cdf", 1.0),
        ),
        Distribution(
            "logistic",
            {"mu": _REAL, "s": _POSITIVE},
            _REAL,
            densities.build_logistic_logpdf,
            make_symmetric_tail("log_sigmoid"),
        ),
        Distribution(
            "exponential",
            {"rate": _POSITIVE},
            _NONNEGATIVE,
            densities.build_exponential_logpdf,
            densities.build_exponential_tail,
        ),
        Distribution(
            "gamma",
            {"shape": _POSITIVE, "rate": _POSITIVE},
            _NONNEGATIVE,
            densities.build_gamma_logpdf,
            densities.build_gamma_tail,
            _make_endpoint_check("gamma", 0),
        ),
        Distribution(
            "weibull",
            {"shape": _POSITIVE, "scale": _POSITIVE},
            _NONNEGATIVE,
            densities.build_weibull_logpdf,
            densities.build_weibull_tail,
            _make_endpoint_check("weibull", 0),
        ),
        Distribution(
            "beta",
            {"a": _POSITIVE, "b": _POSITIVE},
            _PROBABILITY,
            densities.build_beta_logpdf,
            densities.build_beta_tail,
            _make_endpoint_check("beta", 0, 1),
        ),
        Distribution(
            "bernoulli", {"p": _PROBABILITY}, _BINARY, densities.build_bernoulli_logpdf, densities.build_bernoulli_tail
        ),
        Distribution(
            "binomial",
            {"n": _COUNT, "p": _PROBABILITY},
            _COUNT,
            densities.build_binomial_logpdf,
            densities.build_binomial_tail,
            _check_trials,
        ),
        Distribution(
            "poisson", {"mean": _NONNEGATIVE}, _COUNT, densities.build_poisson_logpdf, densities.build_poisson_tail
        ),
        Distribution(
            "negative_binomial",
            {"mean": _NONNEGATIVE, "size": _POSITIVE},
            _COUNT,
            densities.build_negative_binomial_logpdf,
            densities.build_negative_binomial_tail,
        ),
        Distribution(
            "categorical", {"p": _NONNEGATIVE}, _COUNT, categories.build_categorical_logpdf, None, None, (0, 1)
        ),
        Distribution(
            "ordered_logistic",
            {"eta": _REAL, "cuts": _REAL},
            _COUNT,
            categories.build_ordered_logistic_logpdf,
            None,
            None,
            (0, 0, 1),
        ),
        Distribution(
            "mvnormal",
            {"mean": _REAL, "cov": _REAL},
            _REAL,
            densities.build_mvnormal_logpdf,
            None,
            _check_covariance,
            (1, 1, 2),
        ),
    )
}

"""The likelihood-ratio test of two nested fits."""

import math
from dataclasses import dataclass

from qdsl.errors import UsageError
from qdsl.statistics import Fit

_NEGATIVE_STATISTIC_TOLERANCE = 1e-6


@dataclass(frozen=True)
class LikelihoodRatioTest:
    statistic: float
    degrees_of_freedom: int
    p_value: float
    """From the chi-squared distribution."""


def compare_fits(first: Fit, second: Fit) -> LikelihoodRatioTest:
    """Test the fit with fewer parameters against the other. A sum of squares counts as a normal likelihood."""
    from scipy.special import chdtrc

    if first.kind != second.kind:
        raise UsageError(f"the fits must be of one kind, not `{first.kind}` and `{second.kind}`")
    if robust := {first.errors, second.errors} - {"model"}:
        raise UsageError(f"a likelihood-ratio test assumes the model, unlike {robust.pop()} errors: use the Wald tests")
    counts = [fit.measures["observations"] for fit in (first, second)]
    if counts[0] != counts[1] and all(map(math.isfinite, counts)):
        raise UsageError(f"the fits must use the same data, but have {counts[0]:,} and {counts[1]:,} observations")
    (restricted_size, restricted_loglik), (full_size, full_loglik) = sorted(map(_get_size_and_loglik, (first, second)))
    if restricted_size == full_size:
        raise UsageError(f"the fits are not nested: both have {full_size} parameters", hint="compare their AIC or BIC")
    statistic = 2 * (full_loglik - restricted_loglik)
    if statistic < -_NEGATIVE_STATISTIC_TOLERANCE:
        raise UsageError(
            "the fit with more parameters is worse, so the fits are not nested or it is at a local optimum"
        )
    statistic, degrees_of_freedom = max(statistic, 0.0), full_size - restricted_size
    return LikelihoodRatioTest(statistic, degrees_of_freedom, float(chdtrc(degrees_of_freedom, statistic)))


def _get_size_and_loglik(fit: Fit) -> tuple[int, float]:
    measures = fit.measures
    if fit.kind == "loglik":
        size, loglik = measures["aic"] / 2 + measures["loglik"], measures["loglik"]
    else:
        size = measures["observations"] - measures["degrees_of_freedom"]
        loglik = -measures["observations"] / 2 * math.log(measures["rss"]) if measures["rss"] else math.nan
    if not math.isfinite(size + loglik):
        raise UsageError("a fit's log-likelihood or number of parameters is unknown; its notes give the reason")
    return round(size), loglik

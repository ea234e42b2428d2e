"""The statistics reported for a fit."""

from dataclasses import dataclass, field
from typing import Any

from qdsl._utils.arrays import Floats
from qdsl._utils.serialization import to_json_value


@dataclass(frozen=True, eq=False)
class Fit:
    """Withheld values are NaN, and `notes` gives the reasons. An interval is a last axis of lower and upper limit."""

    kind: str  # loglik or least_squares
    measures: dict[str, float]
    """`observations`, with `loglik`, `aic` and `bic`, or with `rss`, `residual_sd` and `degrees_of_freedom`."""
    std_errors: dict[str, Floats]
    intervals: dict[str, Floats]
    parameters: list[str]
    """The names of the covariance's rows and columns: the elements of the real variables."""
    covariance: Floats | None
    output_std_errors: dict[str, Floats] = field(default_factory=dict)
    """Parameter uncertainty only, by the delta method: they exclude the noise of a new observation."""
    output_intervals: dict[str, Floats] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    z_values: dict[str, Floats] = field(default_factory=dict)
    """Each estimate over its standard error."""
    p_values: dict[str, Floats] = field(default_factory=dict)
    """Of two-sided Wald tests against 0."""
    errors: str = "model"  # model sandwich clustered
    interval_method: str = "wald"  # wald profile bootstrap

    @property
    def has_t_tests(self) -> bool:
        """Whether tests and Wald intervals use Student's t instead of the normal distribution."""
        return self.kind == "least_squares" and self.errors == "model"

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as strict JSON, with null for NaN and each of `measures` as a top-level key."""
        fields = dict(vars(self))
        return to_json_value({"kind": fields.pop("kind"), **fields.pop("measures"), **fields})

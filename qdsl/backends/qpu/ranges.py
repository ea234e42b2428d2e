"""The ranges of a QPU's fields and couplers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl.backends.ising import Ising

type Interval = tuple[float, float]

PRECISION = 0.01
"""The approximate error of a real QPU's coefficients, in units where a coupler's range ends at 1."""

_UNLIMITED = (-np.inf, np.inf)
_ROUNDING_MARGIN = 1e-12  # keeps a rounded product from exceeding a bound


@dataclass(frozen=True)
class Ranges:
    field: Interval
    coupler: Interval = (-2.0, 1.0)
    per_qubit: Interval = _UNLIMITED
    """For the sum of a qubit's couplers."""
    per_group: Interval = _UNLIMITED
    """For the sum of any group of a qubit's couplers."""

    @staticmethod
    def from_properties(properties: Mapping[str, Any]) -> Ranges:
        """Read the ranges from a sampler's `properties`, under D-Wave's names."""
        return Ranges(
            properties.get("h_range", (-2.0, 2.0)),
            properties.get("extended_j_range", properties.get("j_range", (-1.0, 1.0))),
            properties.get("per_qubit_coupling_range", _UNLIMITED),
            properties.get("per_group_coupling_range", _UNLIMITED),
        )

    def compute_scale(self, physical: Ising) -> float:
        """Return the largest factor that keeps `physical` within every range."""
        couplings = physical.couplings
        utilization = max(
            _compute_utilization(physical.fields, self.field),
            _compute_utilization(couplings, self.coupler),
            _compute_utilization(physical.sum_by_spin(couplings), self.per_qubit),
            _compute_utilization(physical.sum_by_spin(np.minimum(couplings, 0)), self.per_group),
            _compute_utilization(physical.sum_by_spin(np.maximum(couplings, 0)), self.per_group),
        )
        return (1 - _ROUNDING_MARGIN) / utilization if utilization else 1.0


def _compute_utilization(values: Floats, interval: Interval) -> float:
    lower, upper = interval
    return float(max(values.min(initial=0) / lower, values.max(initial=0) / upper))

"""An annealing schedule derived from the energy deltas of a problem's moves.

A move out of a local minimum freezes while the temperature decreases from about 1/4 to 1/12 of its delta. The schedule
divides its time evenly among the moves, so it covers each energy scale of a problem and skips the gaps between them.
"""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Floats

_FREEZING_RATIOS = 1 / np.geomspace(4, 12, 8)
_SAMPLE_SIZE = 128
_RELATIVE_TOLERANCE = 1e-14


@dataclass(frozen=True, eq=False)
class Schedule:
    log_temperatures: Floats
    """At evenly spaced points of an anneal, from its start to its end."""

    @staticmethod
    def from_deltas(deltas: Floats) -> Schedule:
        """Return the schedule for `deltas`, the energy changes of the moves out of some local minima."""
        deltas = np.sort(deltas, axis=None)
        deltas = deltas[np.searchsorted(deltas, max(deltas[-1], 0) * _RELATIVE_TOLERANCE, side="right") :]
        if not len(deltas):
            deltas = np.ones(1)
        sample = deltas[np.arange(_SAMPLE_SIZE) * (len(deltas) - 1) // (_SAMPLE_SIZE - 1)]
        return Schedule(np.log(np.sort(sample[:, None] * _FREEZING_RATIOS, axis=None)[::-1]))

    def interpolate_temperatures(self, progress: Floats) -> Floats:
        """Return the temperature at each `progress`, from 0 to 1."""
        point_count = len(self.log_temperatures)
        return np.exp(np.interp(progress * (point_count - 1), np.arange(point_count), self.log_temperatures))

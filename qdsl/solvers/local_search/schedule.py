"""The temperature range and the penalty weights, adapted to a kernel's measured acceptance rates."""

import math
from collections import Counter
from dataclasses import dataclass, field

from qdsl.solvers.local_search.kernels.base import CostModel
from qdsl.solvers.local_search.search_state import Record

_BINS_PER_OCTAVE = 4
_MAX_WEIGHT_RATIO = 1e12
_MAX_DELTA = 1e250


@dataclass(frozen=True)
class SchedulePreset:
    initial_uphill_ratio: float  # a run starts at this fraction of the maximum uphill acceptance rate
    max_weight_ratio: float  # the final limit on a weight, relative to the typical weight
    initial_odds: float  # of an active constraint being violated, at the start
    final_violation_count: float  # the expected number of violated constraints at the end


PRESETS = (
    SchedulePreset(0.25, 1e3, 2, 5),
    SchedulePreset(0.1, 10, 2, 5),
    SchedulePreset(0.6, 1e5, 0.1, 1),
    SchedulePreset(0.1, 1e3, 2, 5),
    SchedulePreset(0.25, 30, 0.03, 1),
)
"""Runs cycle through these, since none suits all problems: equalities need low weights, and implications high ones."""


@dataclass
class AdaptiveSchedule:
    cost_model: CostModel
    typical_delta: float = 1.0  # the mean absolute objective delta of a random walk
    typical_weight: float = 1.0  # the weight at which the mean penalty delta equals `typical_delta`
    preset: SchedulePreset = PRESETS[0]
    _move_counts: Counter[int] = field(default_factory=Counter)
    _uphill_counts: Counter[int] = field(default_factory=Counter)

    def calibrate_scales(self, search: Record) -> None:
        """Set the energy scales from the counters in `search`, after a random walk with unit weights."""
        move_count = max(int(search["move_count"]), 1)
        soft, hard = (
            min(_MAX_DELTA, float(search[name]) / move_count) for name in ("soft_delta_sum", "hard_delta_sum")
        )
        self.typical_delta = soft or hard or 1.0
        self.typical_weight = self.typical_delta / (hard or 1.0)

    def record_acceptance(self, search: Record) -> None:
        bin_index = round(_BINS_PER_OCTAVE * math.log2(search["temperature"]))
        self._move_counts[bin_index] += int(search["move_count"])
        self._uphill_counts[bin_index] += int(search["uphill_count"])

    def estimate_temperature_range(self) -> tuple[float, float]:
        """Return the initial temperature of a run and the final one, at which the state is frozen."""
        rates = {
            bin_index: self._uphill_counts[bin_index] / (move_count + 5)
            for bin_index, move_count in self._move_counts.items()
        }
        peak = max(rates.values(), default=0.0)
        if not peak:
            return self.typical_delta, self.typical_delta / 100
        frozen_rate = min(max(0.3 / self.cost_model.neighbourhood_size, 1e-4), peak / 30)
        final_bin = min(bin_index for bin_index, rate in rates.items() if rate >= frozen_rate) - 1
        final_bin -= 2 * (final_bin < min(rates))
        initial_rate = self.preset.initial_uphill_ratio * peak
        initial_bin = max(
            min(bin_index for bin_index, rate in rates.items() if rate >= initial_rate),
            final_bin + 3,
        )
        return 2 ** (initial_bin / _BINS_PER_OCTAVE), 2 ** (final_bin / _BINS_PER_OCTAVE)

    def configure_weights(self, search: Record, progress: float, run_work: float) -> None:
        """Set the weight update rule at `progress`, from the equilibrium odds of a constraint being violated."""
        cost_model, preset = self.cost_model, self.preset
        if cost_model.has_objective:
            # Slow weights act as Lagrange multipliers, but they must converge within the run.
            rate = min(max(100 * cost_model.update_period / run_work, 0.002), 0.7)
            odds = (
                preset.initial_odds
                * min(1.0, preset.final_violation_count / preset.initial_odds / cost_model.constraint_count) ** progress
            )
            min_weight = min(search["temperature"] / 2, self.typical_weight)
            max_weight = 2 * self.typical_weight * preset.max_weight_ratio**progress
        else:
            # With no objective to balance, fast weight updates serve to escape local minima.
            rate, odds, min_weight, max_weight = 0.1, 0.15, 1.0, 30.0
        search["weight_growth"], search["weight_decay"] = math.exp(rate), math.exp(-rate * odds)
        search["min_weight"], search["max_weight"] = min_weight, max_weight

    def increase_weights(self, search: Record) -> None:
        """Increase all weights immediately; otherwise each repair would violate another constraint of low weight."""
        search["weight_growth"], search["weight_decay"], search["next_update"] = 2.0, 1.0, 0
        if self.cost_model.has_objective:
            search["min_weight"] = min(
                max(2 * search["min_weight"], self.typical_weight), _MAX_WEIGHT_RATIO * self.typical_weight
            )
        search["max_weight"] = min(
            4 * max(search["max_weight"], search["min_weight"]), _MAX_WEIGHT_RATIO * self.typical_weight
        )

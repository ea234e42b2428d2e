"""The settings of QPUs, their emulators and cloud solvers."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

import numpy as np

from qdsl._utils.serialization import to_json_value
from qdsl.errors import UsageError

QUBIT_SETTING_NAMES = ("anneal_offsets", "flux_biases")
CLOUD_SETTING_NAMES = frozenset({"budget", "label", "solver_parameters"})
_MAX_NOISE = 1000
_MAX_LABEL_LENGTH = 1000  # SAPI takes 1,024 characters, and each problem gets a suffix
_REVERSE_SCHEDULE = ((0, 1), (0.25, 0.45), (0.75, 0.45), (1, 1))  # times are fractions of the annealing time
_REVERSE_MICROSECONDS = 20.0
_SETTING_BY_RESERVED_PARAMETER = {
    "num_reads": "reads",
    "annealing_time": "annealing_time",
    "anneal_schedule": "schedule",
    "fast_anneal": "fast_anneal",
    "initial_state": "initial",
    "label": "label",
    "time_limit": "time_limit",
}

type QubitValues = Mapping[str | int, float] | Sequence[float]
"""By the name of a bit or variable, or by the index of a qubit."""


@dataclass(frozen=True)
class HardwareSettings:
    """The fields have the names of the keywords of `Model.solve`. `None` leaves the choice to the backend."""

    chain_strength: float | None = None
    noise: float = 0.0
    spin_reversals: int | None = None
    polish: bool = False
    solver: str | None = None
    annealing_time: float | None = None
    schedule: Sequence[tuple[float, float]] | None = None
    budget: float | None = None
    """Seconds of a cloud solver's time that one solve may spend."""
    fast_anneal: bool = False
    anneal_offsets: QubitValues | None = None
    flux_biases: QubitValues | None = None
    label: str | None = None
    solver_parameters: Mapping[str, object] | None = None

    @staticmethod
    def from_keywords(keywords: Mapping[str, Any]) -> HardwareSettings:
        """Select the hardware settings from the `keywords` of a solve."""
        return HardwareSettings(**{name: keywords[name] for name in HARDWARE_SETTING_NAMES if name in keywords})

    def validate(self) -> None:
        """Raise `UsageError` for a value that no hardware accepts."""
        for name in ("chain_strength", "annealing_time"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
                raise UsageError(f"`{name}` must be a positive number, not {value!r}")
        if not (isinstance(self.noise, Real) and 0 <= self.noise <= _MAX_NOISE):
            hint = "it is a standard deviation, in units where a coupler's range ends at 1; real QPUs are near 0.01"
            raise UsageError(f"`noise` must be from 0 to {_MAX_NOISE:,}, not {self.noise!r}", hint=hint)
        if self.budget is not None and not (isinstance(self.budget, Real) and self.budget >= 0):
            raise UsageError(f"`budget` must be 0 or more seconds, not {self.budget!r}")
        if self.spin_reversals is not None and not (
            isinstance(self.spin_reversals, Integral) and self.spin_reversals >= 0
        ):
            raise UsageError(f"`spin_reversals` must be a non-negative integer, not {self.spin_reversals!r}")
        if self.schedule is not None:
            self._validate_schedule()
        if np.ndim(self.fast_anneal) or self.fast_anneal not in (True, False):
            raise UsageError(f"`fast_anneal` must be True or False, not {self.fast_anneal!r}")
        if self.label is not None and not (isinstance(self.label, str) and 0 < len(self.label) <= _MAX_LABEL_LENGTH):
            raise UsageError(f"`label` must be a string of 1 to {_MAX_LABEL_LENGTH:,} characters")
        for name in QUBIT_SETTING_NAMES:
            if (values := getattr(self, name)) is not None:
                _validate_qubit_values(name, values)
        if self.solver_parameters is not None:
            self._validate_solver_parameters(self.solver_parameters)

    @property
    def has_reverse_schedule(self) -> bool:
        return self.schedule is not None and self.schedule[0][1] == 1

    def get_reverse_schedule(self) -> list[list[float]] | None:
        """Return the schedule for an anneal from an initial state, or None if the settings ask for a forward one."""
        if self.schedule is not None or self.fast_anneal:
            return np.asarray(self.schedule, float).tolist() if self.has_reverse_schedule else None
        return (np.array(_REVERSE_SCHEDULE) * [self.annealing_time or _REVERSE_MICROSECONDS, 1]).tolist()

    def list_specified_names(self) -> list[str]:
        """Return the names of the settings that differ from their defaults."""
        return [
            setting.name
            for setting in fields(self)
            if (value := getattr(self, setting.name)) is not None
            and (setting.default is None or np.any(value != setting.default))
        ]

    def get_solver_parameters(self) -> dict[str, Any]:
        """Return the settings that are the same for every submission, under the names that D-Wave's solvers use."""
        parameters = to_json_value(dict(self.solver_parameters or {}))
        if self.schedule is not None:
            parameters["anneal_schedule"] = np.asarray(self.schedule, float).tolist()
        if self.annealing_time is not None:
            parameters["annealing_time"] = float(self.annealing_time)
        return parameters | ({"fast_anneal": True} if self.fast_anneal else {})

    def _validate_solver_parameters(self, parameters: Mapping[str, object]) -> None:
        try:
            json.dumps(to_json_value({**parameters}))
        except TypeError:
            raise UsageError(f"`solver_parameters` must map names to JSON values, not {parameters!r}") from None
        for name in parameters:
            if name == "auto_scale":
                raise UsageError(
                    "`solver_parameters` cannot set `auto_scale`: each problem is scaled before it is sent"
                )
            is_duplicate = name in QUBIT_SETTING_NAMES and getattr(self, name) is not None
            if setting := name if is_duplicate else _SETTING_BY_RESERVED_PARAMETER.get(name):
                raise UsageError(f"`solver_parameters` cannot set `{name}`", hint=f"use the setting `{setting}`")
        if self.fast_anneal and "h_gain_schedule" in parameters:
            raise UsageError("`fast_anneal` cannot be combined with `h_gain_schedule`")

    def _validate_schedule(self) -> None:
        if self.annealing_time is not None:
            raise UsageError("set `annealing_time` or `schedule`, not both")
        try:
            points = np.array(self.schedule, float)
        except TypeError, ValueError:
            points = np.empty(0)
        if points.shape[1:] != (2,) or len(points) < 2 or not np.isfinite(points).all():
            raise UsageError(f"`schedule` must be two or more (microseconds, fraction) points, not {self.schedule!r}")
        if points[0, 0] or points[0, 1] not in (0, 1):
            raise UsageError(
                "`schedule` must start at (0, 0), or at (0, 1) for a reverse anneal, "
                f"not ({points[0, 0]:g}, {points[0, 1]:g})"
            )
        if self.fast_anneal and points[:, 1].tolist() != [0, 1]:
            raise UsageError("with `fast_anneal`, `schedule` must be the two points (0, 0) and (microseconds, 1)")
        if points[0, 1] and not (
            (np.diff(points[:, 0]) > 0).all() and points[-1, 1] == points[:, 1].max() == 1 and points.min() >= 0
        ):
            raise UsageError("a reverse `schedule` must have increasing times and fractions from 0 to 1, and end at 1")


def _validate_qubit_values(name: str, values: Any) -> None:
    is_mapping = isinstance(values, Mapping)
    if not (
        (all(isinstance(key, str | Integral) for key in values) if is_mapping else np.iterable(values))
        and all(isinstance(each, Real) and math.isfinite(each) for each in (values.values() if is_mapping else values))
    ):
        raise UsageError(f"`{name}` must map bit names or qubit indices to finite numbers, or list one for each qubit")


HARDWARE_SETTING_NAMES = tuple(setting.name for setting in fields(HardwareSettings))

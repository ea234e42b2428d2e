"""A QPU's limits on anneal times and reads, and the estimate of its access time."""

import bisect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.errors import UsageError

MICROSECOND = 1e-6
_DEFAULT_MAX_READS = 10_000
_DEFAULT_MAX_RUN_MICROSECONDS = 1e6
# For a solver with no timing model: somewhat above the times of D-Wave's documented QPUs.
_PROGRAMMING_MICROSECONDS, _READOUT_MICROSECONDS, _ANNEAL_MICROSECONDS = 40_000, 400, 20


def validate_anneal_settings(sampler: Any, hardware: HardwareSettings) -> None:
    """Raise `UsageError` if `sampler`, a `DWaveSampler`, does not accept the annealing time or the schedule."""
    name, duration = sampler.solver.name, hardware.annealing_time
    if duration is not None and "annealing_time" not in sampler.parameters:
        raise UsageError(f"{name} does not take an annealing time")
    if hardware.fast_anneal and hardware.schedule is not None:
        duration = hardware.schedule[-1][0]
    elif hardware.schedule is not None:
        _validate_schedule(sampler, hardware.schedule)
    range_name = "fast_anneal_time_range" if hardware.fast_anneal else "annealing_time_range"
    lower, upper = sampler.properties.get(range_name, (0, math.inf))
    if duration is not None and not lower <= duration <= upper:
        raise UsageError(f"{name} takes an `annealing_time` of {lower:g} to {upper:g} microseconds, not {duration:g}")


def _validate_schedule(sampler: Any, schedule: Sequence[Sequence[float]]) -> None:
    try:
        sampler.validate_anneal_schedule([list(point) for point in schedule])
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"{sampler.solver.name} does not take this `schedule`: {error}") from None


def estimate_qpu_seconds(solver: Any, qubit_count: int, parameters: Mapping[str, Any]) -> float:
    """Estimate the access time of a problem with `qubit_count` qubits and these solver `parameters`."""
    parameters = {"initial_state": [1], **parameters}  # the timing model requires one with a reverse schedule
    try:
        return float(solver.estimate_qpu_access_time(max(qubit_count, 1), **parameters)) * MICROSECOND
    except KeyError, ValueError:  # it has no timing model, or one that this client does not know
        schedule = parameters.get("anneal_schedule")
        anneal = schedule[-1][0] if schedule else parameters.get("annealing_time")
        anneal = anneal or solver.properties.get("default_annealing_time", _ANNEAL_MICROSECONDS)
        read_microseconds = anneal + _READOUT_MICROSECONDS + parameters.get("readout_thermalization", 0)
        return (_PROGRAMMING_MICROSECONDS + parameters.get("num_reads", 1) * read_microseconds) * MICROSECOND


def compute_max_reads(solver: Any, qubit_count: int, parameters: Mapping[str, Any]) -> int:
    """Return the largest `num_reads` within the solver's range and its limit on the run duration."""
    max_seconds = (
        solver.properties.get("problem_run_duration_range", (0, _DEFAULT_MAX_RUN_MICROSECONDS))[1] * MICROSECOND
    )
    read_counts = range(1, int(solver.properties.get("num_reads_range", (1, _DEFAULT_MAX_READS))[1]) + 1)

    def estimate_seconds(read_count: int) -> float:
        return estimate_qpu_seconds(solver, qubit_count, {**parameters, "num_reads": read_count})

    return max(1, bisect.bisect(read_counts, max_seconds, key=estimate_seconds))

"""Resource constraints on intervals of time, kept as one global term."""

from dataclasses import dataclass

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats, Ints, group_equal_rows
from qdsl.problem.global_terms import GlobalTerm
from qdsl.problem.polynomials import Polynomials
from qdsl.problem.problem import Problem

STEP_TOLERANCE = 1e-9
"""A length that exceeds an integer number of time steps by no more than this is that integer."""
LOAD_TOLERANCE, MAX_LOAD_TOLERANCE = 1e-12, 0.25
_TIME_TOLERANCE = 1e-13
_SORT_OPERATIONS = 30  # per interval


def round_up_to_steps(lengths: Floats) -> Ints:
    return np.ceil(lengths - STEP_TOLERANCE).astype(np.int64)


def add_load_tolerance(capacity: Array) -> Floats:
    """Return the largest load that is within `capacity` up to rounding error. Integers compare exactly."""
    return np.asarray(capacity + np.minimum(LOAD_TOLERANCE * np.abs(capacity), MAX_LOAD_TOLERANCE))


def find_peak_loads(begin: Array, finish: Array, demand: Array) -> tuple[Array, Array]:
    """Return the highest total `demand` of the intervals [`begin`, `finish`) on the last axis, and when it occurs."""
    if not begin.shape[-1]:
        return np.zeros(begin.shape[:-1]), np.zeros(begin.shape[:-1])
    demand = np.where(begin < finish, demand, 0)
    times = np.concatenate([finish, begin], axis=-1)
    order = np.argsort(times, axis=-1, kind="stable")
    times = np.take_along_axis(times, order, -1)
    changes = np.take_along_axis(np.concatenate([-demand, demand], axis=-1), order, -1)
    # The wider type keeps the residue of finished intervals below the tolerance.
    loads = np.cumsum(changes, axis=-1, dtype=np.longdouble if changes.dtype.kind == "f" else None)
    loads[..., :-1][times[..., :-1] == times[..., 1:]] = 0  # only the last event at a time counts
    loads[..., -1] = 0
    return loads.max(axis=-1).astype(changes.dtype), np.take_along_axis(times, loads.argmax(-1)[..., None], -1)[..., 0]


def compute_finish_times(begin: Array, duration: Array) -> Array:
    """Return `begin + duration`, less its rounding error unless both are integers."""
    if begin.dtype.kind == duration.dtype.kind == "i":
        return np.asarray(begin + duration)
    has_fraction = (begin % 1 != 0) | (duration % 1 != 0)
    return np.asarray(begin + duration - has_fraction * _TIME_TOLERANCE * (np.abs(begin) + np.abs(duration)))


def compute_overloads(begin: Array, duration: Array, demand: Array, capacity: Array) -> Array:
    """Return by how much the peak load of the intervals on the last axis exceeds `capacity`; NaN if undefined."""
    loads, _ = find_peak_loads(begin, compute_finish_times(begin, duration), demand)
    return np.where(np.isfinite(begin + duration + demand).all(axis=-1), loads - capacity, np.nan)


def is_within_capacity(begin: Array, duration: Array, demand: Array, capacity: Array) -> Array:
    return np.asarray(compute_overloads(begin, duration, demand, add_load_tolerance(capacity)) <= 0)


@dataclass(frozen=True, eq=False)
class Intervals:
    """Interval k begins at `x[start[k]] + offset[k]`, or at `offset[k]` where `start[k]` is -1.

    Its duration is rounded up to an integer. It is empty unless that is positive, which is how it is optional.
    """

    start: Ints
    offset: Polynomials
    duration: Polynomials
    demand: Polynomials
    resource: Ints
    """Sorted."""
    capacity: Polynomials
    """For each resource."""


@dataclass(frozen=True, eq=False)
class Disjunctions:
    """`x[first] + first_gap <= x[second]`, or `x[second] + second_gap <= x[first]`, or `exemption` is positive.

    Where `second` is -1 it stands for time 0, so that the disjunction excludes a window of time.
    """

    first: Ints
    second: Ints
    first_gap: Polynomials
    second_gap: Polynomials
    exemption: Polynomials

    def select(self, mask: Bools) -> Disjunctions:
        columns = (each.take_rows(np.flatnonzero(mask)) for each in (self.first_gap, self.second_gap, self.exemption))
        return Disjunctions(self.first[mask], self.second[mask], *columns)


@dataclass(frozen=True, eq=False)
class ResourceTerm(GlobalTerm):
    """All the resource constraints of a problem. No expression in it depends on a start variable."""

    intervals: Intervals
    disjunctions: Disjunctions
    origins: Ints
    """For each variable, the time of its value index 0."""

    def evaluate(self, values: Ints) -> tuple[Floats, Ints]:
        intervals, pairs = self.intervals, self.disjunctions
        is_apart = pairs.exemption.evaluate(values) > 0
        distances = np.where(pairs.second >= 0, values[:, pairs.second], 0) - values[:, pairs.first]
        is_apart |= distances >= round_up_to_steps(pairs.first_gap.evaluate(values))
        is_apart |= -distances >= round_up_to_steps(pairs.second_gap.evaluate(values))
        violation_counts = (~is_apart).sum(axis=1)
        begin = round_up_to_steps(intervals.offset.evaluate(values))
        begin += np.where(intervals.start >= 0, values[:, intervals.start], 0)
        finish = begin + round_up_to_steps(intervals.duration.evaluate(values))
        demand, capacity = intervals.demand.evaluate(values), add_load_tolerance(intervals.capacity.evaluate(values))
        counts = np.bincount(intervals.resource, minlength=len(intervals.capacity))
        for resources in group_equal_rows(counts):
            members = np.searchsorted(intervals.resource, resources)[:, None] + np.arange(counts[resources[0]])
            loads, _ = find_peak_loads(begin[:, members], finish[:, members], demand[:, members])
            violation_counts += (loads > capacity[:, resources]).sum(axis=1)
        return np.zeros(len(values)), violation_counts

    def compute_lower_bound(self) -> float:
        return 0.0

    def count_operations(self) -> float:
        return float(_SORT_OPERATIONS * (len(self.intervals.start) + len(self.disjunctions.first) / 3))


def has_resource_term(problem: Problem) -> bool:
    return any(isinstance(term, ResourceTerm) for term in problem.global_terms)

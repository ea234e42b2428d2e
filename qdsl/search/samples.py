"""What a solver returns for one problem."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints
from qdsl.problem import Problem
from qdsl.search.status import Certificate

if TYPE_CHECKING:
    import dimod


@dataclass(frozen=True, eq=False)
class Samples:
    """Solutions of one problem, in any order. They may violate constraints: the caller evaluates them."""

    assignments: Array
    """(samples, decisions), at least one sample, every value index within its domain."""
    certificate: Certificate | None = None
    """Set if the solver proved that the best sample is optimal or, if none is feasible, that no assignment is."""
    sampleset: dimod.SampleSet | None = None
    """The raw bits, if a BQM was sampled."""
    bqm_shape: tuple[int, int] | None = None
    """The numbers of variables and interactions, if a BQM was built."""
    problem: Problem | None = None
    """The problem that they solve; `solve_problem` sets it."""
    bound: float = -math.inf
    """A proved lower bound of the problem's objective."""
    method: str | None = None
    """What found the best sample, if the backend has several methods."""
    read_costs: Floats | None = None
    """The objective of every raw read of a sampler, infinite if the read is infeasible."""
    info: dict[str, Any] = field(default_factory=dict)
    """The `info` of the sample set that had the best read."""


def make_corner_assignments(problem: Problem) -> Ints:
    """Return two assignments: every variable at its lowest value, and at its highest. Permutations are the identity."""
    corners = np.stack([np.zeros(problem.decision_count, np.int64), problem.domain_sizes[: problem.decision_count] - 1])
    for group in problem.permutations:
        corners[:, group] = np.arange(len(group))
    return corners

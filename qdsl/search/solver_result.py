"""What a search returns, before outputs and statistics are computed."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from qdsl.model.variables import Values
from qdsl.search.samples import Samples

if TYPE_CHECKING:
    from qdsl.conflicts.elements import ConflictMember


@dataclass(frozen=True, eq=False)
class Point:
    values: Values
    objective: float
    """In the model's own sense, from the model's evaluation."""


@dataclass(eq=False)
class SolverResult:
    values: Values
    status: str  # optimal feasible converged not_converged unsolved infeasible
    iterations: list[Point] = field(default_factory=list)
    """The iterate after each Taylor step."""
    alternatives: list[Point] = field(default_factory=list)
    """With `top` or `starts`: the distinct solutions, best first, this one included."""
    notes: list[str] = field(default_factory=list)
    """What the user should know, such as why it did not converge."""
    samples: Samples | None = None
    """The last problem's samples, with its components combined."""
    summary: dict[str, Any] = field(default_factory=dict)
    """More keys for the result's JSON."""
    conflict: list[ConflictMember] | None = None
    cost_bound: float = -math.inf
    """A verified lower bound of the minimised cost. An `optimal` status implies its own."""
    level_statuses: list[str] = field(default_factory=list)
    """With several priorities, the status of each, highest first."""

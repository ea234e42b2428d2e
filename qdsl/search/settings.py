"""The settings that every backend and solver receives."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from qdsl.model.variables import Values
from qdsl.search.budget import Budget
from qdsl.search.incumbents import IncumbentTracker


def _discard_message(message: str) -> None:
    """The default callback."""


@dataclass(frozen=True)
class Settings:
    """A value of `None` leaves the choice to the solver."""

    seed: int = 0
    reads: int | None = None
    sweeps: int | None = None
    budget: Budget = field(default_factory=Budget)
    threads: int = 1
    top: int = 1
    """How many distinct solutions are requested."""
    progress: Callable[[str], None] = _discard_message
    """Receives a status line, which the next one replaces."""
    announce: Callable[[str], None] = _discard_message
    """Receives a line that the user must see, such as the cost of a submission."""
    tune_weights: bool = True
    """If False, a BQM backend samples the proved penalty weights unchanged."""
    subproblem_size: int | None = None
    """For BQM backends, the decisions that each step of large-neighbourhood search frees; 0 turns it off."""
    initial_values: Values = field(default_factory=dict)
    """The caller's initial solution, with NaN for an unknown element. A backend reads `Problem.initial` instead."""
    tracker: IncumbentTracker = field(default_factory=IncumbentTracker)
    """Receives each new best solution."""

    def derive_seed(self, *path: int) -> Settings:
        """Return these settings with an independent seed, below 2^31, for the component, step or batch `path`."""
        return replace(self, seed=int(np.random.SeedSequence([self.seed, *path]).generate_state(1)[0] >> 1))

    def share_budget(self, fraction: float) -> Settings:
        """Return these settings with `fraction` of the remaining budget."""
        return replace(self, budget=self.budget.share(fraction))

    def __getstate__(self) -> dict[str, Any]:
        """Drop the callbacks, which another process cannot call."""
        return vars(self) | {"progress": _discard_message, "announce": _discard_message}

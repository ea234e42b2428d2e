"""When a sequence of restarts should end: once its best objective is confirmed, or once it has stalled."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike


@dataclass
class StoppingRule:
    """Tracks the results of independent runs. Work is in any unit that the caller counts, such as sweeps or rounds."""

    min_hit_count: int
    """The number of runs that must end at the best objective to confirm it."""
    min_stall_work: float = 0.0
    """The least work without progress that is a stall."""
    stall_factor: float = 0.0
    """A stall must also last this multiple of the work that preceded it."""
    best_objective: float = math.inf
    hit_count: int = 0
    work: float = 0.0
    stall_start: float = 0.0

    @property
    def is_confirmed(self) -> bool:
        return self.hit_count >= self.min_hit_count

    @property
    def is_stalled(self) -> bool:
        return self.work - self.stall_start >= max(self.min_stall_work, self.stall_factor * self.stall_start)

    def record_runs(self, objectives: ArrayLike, work: float, tolerance: float = 0.0) -> bool:
        """Record runs that took `work` in total, and return True if one improved the best objective.

        `objectives` has one entry for each run, infinite if the run found no feasible solution. Objectives within
        `tolerance` of each other are equal.
        """
        values = np.asarray(objectives, float)
        self.work += work
        minimum = float(values.min(initial=math.inf))
        is_improved = minimum < self.best_objective - tolerance
        if is_improved:
            self.best_objective, self.hit_count = minimum, 0
            self.reset_stall()
        if self.best_objective < math.inf:
            self.hit_count += int(np.count_nonzero(values <= self.best_objective + tolerance))
        return is_improved

    def reset_stall(self) -> None:
        """Record progress other than a new best objective, such as a better alternative solution."""
        self.stall_start = self.work

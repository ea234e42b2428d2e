"""Passing each new best solution from a solver, back through the reductions, to the caller."""

import math
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.model.variables import Values
from qdsl.problem import Problem

type Recorder = Callable[[Callable[[], Values], float], None]
"""Receives a function that returns the values of a feasible solution, and its minimised cost."""


@dataclass
class _Watch:
    receive: Callable[[Array, float], None]
    best_objective: float = math.inf


class IncumbentTracker:
    """Forwards the improving solutions of watched problems to `record`, and ignores all others. It is thread-safe."""

    def __init__(self, record: Recorder | None = None) -> None:
        self._record, self._lock = record, threading.RLock()
        self._watches: dict[Problem, _Watch] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Another process cannot reach the caller, so its tracker watches nothing."""
        return IncumbentTracker, ()

    def watch_model(self, problem: Problem, decode: Callable[[Array], Values]) -> None:
        """Watch `problem`, which is the whole model."""
        if self._record:
            self._watches[problem] = _Watch(
                lambda assignment, cost: self.offer_values(partial(decode, assignment.copy()), cost)
            )

    def watch_reduction(
        self, reduced: Problem, original: Problem, invert: Callable[[Array], Array] = np.asarray, offset: float = 0.0
    ) -> None:
        """Watch `reduced` if `original` is watched. `invert` maps assignments, and `offset` the objective."""
        if original in self._watches and reduced is not original:
            self._watches[reduced] = _Watch(
                lambda assignment, objective: self.offer(original, invert(assignment[None])[0], objective + offset)
            )

    def watch_components(self, components: Sequence[tuple[Problem, Ints]], original: Problem) -> None:
        """Watch each of `components`, a problem with its decisions' ids. `original` has a solution once all have."""
        if original not in self._watches or components[0][0] is original:
            return
        combined, objectives = np.zeros(original.decision_count, np.int64), np.full(len(components), np.inf)

        def receive(index: int, assignment: Array, objective: float) -> None:
            combined[components[index][1]], objectives[index] = assignment, objective
            self.offer(original, combined, float(objectives.sum()))

        self._watches |= {problem: _Watch(partial(receive, index)) for index, (problem, _) in enumerate(components)}

    def is_improvement(self, problem: Problem, objective: float) -> bool:
        """Return True if `problem` is watched, and has no solution as good as `objective` yet."""
        return problem in self._watches and objective < self._watches[problem].best_objective

    def offer(self, problem: Problem, assignment: Array, objective: float) -> None:
        """Offer a feasible `assignment` of `problem`. An infinite `objective` is ignored."""
        with self._lock:
            if self.is_improvement(problem, objective):
                self._watches[problem].best_objective = objective
                self._watches[problem].receive(assignment, objective)

    def offer_unevaluated(self, problem: Problem, assignment: Array) -> None:
        """Offer `assignment` if it is feasible. It is evaluated only if `problem` is watched."""
        if problem in self._watches:
            objectives, violation_counts = problem.evaluate(assignment[None])
            self.offer(problem, assignment, math.inf if violation_counts[0] else float(objectives[0]))

    def offer_values(self, get_values: Callable[[], Values], cost: float) -> None:
        """Offer a feasible solution of the model itself."""
        if self._record:
            with self._lock:
                self._record(get_values, cost)

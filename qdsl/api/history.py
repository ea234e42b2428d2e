"""The sequence of ever better solutions that a solve finds, and the caller's callback for them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from qdsl.model.binder import extend_recursion_limit
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.value_conversion import to_user_values
from qdsl.model.variables import Values
from qdsl.search.incumbents import IncumbentTracker

type Entry = tuple[float, Callable[[], Values]]
"""A time, and a function that decodes the solution. It is evaluated only when someone asks for it."""

_MIN_ENTRIES, _MAX_ENTRIES, _MAX_STORED_ELEMENTS = 8, 500, 5_000_000


@dataclass(frozen=True, eq=False)
class Incumbent:
    """A feasible solution that is better than every earlier one."""

    seconds: float
    """Since `solve` was called."""
    objective: float
    objectives: tuple[float, ...]
    """The objective of each priority, highest first."""
    values: dict[str, Any] = field(repr=False)


class _IncumbentFilter:
    """Evaluates entries in the model as written, and passes those that improve on all earlier ones."""

    def __init__(self, program: Program) -> None:
        self._program, self._best_costs = program, (math.inf,)

    def evaluate_entry(self, entry: Entry) -> Incumbent | None:
        program, values = self._program, entry[1]()
        with extend_recursion_limit(program.limits):
            evaluation = evaluate_solution(program, values)
        if not (evaluation.feasible and math.isfinite(evaluation.cost) and evaluation.costs < self._best_costs):
            return None
        self._best_costs = evaluation.costs  # type: ignore[assignment]
        return Incumbent(entry[0], evaluation.objective, evaluation.objectives, to_user_values(program, values))


def _decode_values(get_values: Callable[[], Values], complete: Callable[[Values], Values]) -> Values:
    return complete(get_values())


def evaluate_history(program: Program, entries: list[Entry]) -> list[Incumbent]:
    return list(filter(None, map(_IncumbentFilter(program).evaluate_entry, entries)))


class HistoryRecorder:
    """Stores the incumbents of one solve, thinned out if they are many, and passes each to `callback`."""

    def __init__(self, program: Program, start_time: float, callback: Callable[[Incumbent], object] | None) -> None:
        self._start_time, self._callback, self._filter = start_time, callback, _IncumbentFilter(program)
        element_count = sum(variable.size for variable in program.variables) + 1
        self._capacity = min(max(_MAX_STORED_ELEMENTS // element_count, _MIN_ENTRIES), _MAX_ENTRIES)
        self.entries: list[Entry] = []
        self.is_stopped = False
        """Whether the callback has returned True or raised."""
        self.error: BaseException | None = None

    def create_tracker(self, complete: Callable[[Values], Values]) -> IncumbentTracker:
        """Return a tracker for the search of one objective. `complete` adds the variables that the search omits."""
        best_cost = math.inf

        def record_improvement(get_values: Callable[[], Values], cost: float) -> None:
            nonlocal best_cost
            if cost < best_cost:
                best_cost = cost
                self.add_entry(partial(_decode_values, get_values, complete))

        return IncumbentTracker(record_improvement)

    def add_entry(self, get_values: Callable[[], Values]) -> None:
        if len(self.entries) >= self._capacity:
            del self.entries[1::2]
        self.entries.append((time.monotonic() - self._start_time, get_values))
        if self._callback and not self.is_stopped and (incumbent := self._filter.evaluate_entry(self.entries[-1])):
            try:
                self.is_stopped = self._callback(incumbent) in (True,)
            except BaseException as error:  # this may be a solver's thread, so the solve raises it later
                self.is_stopped, self.error = True, error

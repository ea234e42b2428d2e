"""One thread's search: a greedy construction, a descent that sets the energy scale, then annealing runs."""

import math
import time

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.problem.route_data import ARC_COST, FIRST_VIOLATION, GUIDE_COST, PROGRAM_COST, RouteData
from qdsl.problem.route_program import VARIABLE_ADDRESS, RouteProgram
from qdsl.search.budget import Budget
from qdsl.search.stopping import StoppingRule
from qdsl.solvers.local_search.search_state import SearchContext
from qdsl.solvers.routing.annealing import run_iterations
from qdsl.solvers.routing.neighbourhood import Neighbourhood
from qdsl.solvers.routing.summaries import allocate_state, encode_assignment
from qdsl.solvers.routing.transaction import Workspace

_INITIAL_TEMPERATURE, _WARM_TEMPERATURE, _FINAL_TEMPERATURE = 0.8, 0.15, 0.02
"""Relative to the geometric mean of the cost increases that moves cause at a local minimum."""
_STAGE_COUNT, _MAX_STAGE_WORK = 40, 10_000_000
_PILOT_ITERATIONS, _PILOT_WEIGHT_RATE = 400, 0.05
_FIRST_RUN_SWEEPS, _MAX_RUN_SWEEPS, _RUN_GROWTH = 20, 4_000, 4
"""A sweep is one iteration for each item."""
_MIN_REMAINING_RUNS = 20
"""Short runs end once fewer than this many of them would fit. The longest runs then share the remaining work."""
_DEFAULT_WORK, _MAX_DEFAULT_WORK, _MIN_DEFAULT_SWEEPS = 2e9, 1e10, 300
_MIN_HIT_COUNT = 4
_MIN_WEIGHT_RATE, _WEIGHT_RATE_TIMES_ITERATIONS = 5e-4, 60
_LOAD_VIOLATION_ODDS, _CLOCK_VIOLATION_ODDS = 2.0, 0.6
"""The weights keep the odds that the routes violate some constraint near the first, or with clocks the second."""
_INITIAL_WEIGHT_RATIO, _MIN_WEIGHT_RATIO, _MAX_WEIGHT_RATIO = 100.0, 1e-7, 1e7
_INITIAL_GUIDE_FRACTION, _FINAL_GUIDE_FRACTION = 1.0, 0.05
"""The weighted guide cost, relative to the objective."""


class RoutingWorker:
    """Keeps the `top` best distinct feasible assignments, and stops early once all are at most `target`."""

    def __init__(
        self, data: RouteData, program: RouteProgram, neighbourhood: Neighbourhood, rng: Array, top: int, target: float
    ) -> None:
        self._data, self._neighbourhood = data, neighbourhood
        self._routes, self._summaries = allocate_state(data, program)
        self._item_count = n = len(self._routes.route_of)
        variable_count = n + len(self._routes.lengths) - 1 + len(neighbourhood.variable_sizes)
        self._workspace = Workspace.from_routes(self._routes, data.score_count, variable_count)
        self._context = SearchContext.from_size(rng, top, variable_count)
        self._totals = np.zeros(data.score_count)
        self._search, self._controls = self._context.search[0], self._workspace.controls[0]
        self._search["cutoff"] = self._search["best_objective"] = math.inf
        self._search["target"] = target
        self._controls["shared_entry"], self._controls["has_program"] = program.shared_entry, len(program.code) > 2
        self._workspace.removed[:], self._controls["removed_count"] = np.arange(n), n
        for start, size in np.unique(neighbourhood.variable_groups, axis=0):
            self._routes.memory[VARIABLE_ADDRESS + start :][:size] = np.arange(size)
        self._typical_delta, self._guide_weight = 1.0, 0.0
        self._kernel_seconds, self._initial_temperature = 0.0, _INITIAL_TEMPERATURE
        self.run_results: list[Ints] = []
        """The final assignment of each run."""

    @property
    def best_objective(self) -> float:
        return float(self._search["best_objective"])

    @property
    def has_reached_target(self) -> bool:
        return bool(self._search["cutoff"] <= self._search["target"])

    def set_start(self, assignment: Ints, keeps_structure: bool) -> None:
        """Start from `assignment` instead of a construction. If `keeps_structure`, runs begin at a low temperature."""
        routes, n = self._routes, self._item_count
        first_variable = n + len(routes.lengths) - 1
        # The kernel computes its summaries when it inserts an item, so the last one is left for it.
        ends = np.minimum(np.maximum.accumulate(assignment[n:first_variable]), n - 1)
        for route, items in enumerate(np.split(assignment[: n - 1], ends)):
            routes.nodes[route, 1 : len(items) + 2], routes.lengths[route] = [*items, n], len(items)
        routes.memory[VARIABLE_ADDRESS:][: len(assignment) - first_variable] = assignment[first_variable:]
        self._workspace.removed[0], self._controls["removed_count"] = assignment[n - 1], 1
        self._initial_temperature = _WARM_TEMPERATURE if keeps_structure else _INITIAL_TEMPERATURE

    def get_best_assignment(self) -> Ints:
        return self._context.solutions[self._context.objectives.argmin()]

    def list_assignments(self) -> Ints:
        """Return the best feasible assignments, followed by the final one of each run."""
        return np.vstack([self._context.solutions[self._context.objectives < math.inf], *self.run_results])

    def run_search(self, budget: Budget, run_count: int | None = None, sweeps: int | None = None) -> None:
        """Search until the deadline of `budget` or, without one, for an amount of work that suits the problem.

        `run_count` fixes the number of runs, and `sweeps` their length.
        """
        self._run_pilot(budget)
        stopping, index = StoppingRule(_MIN_HIT_COUNT), 0
        while index != run_count and not self._should_stop(budget):
            sweep_work = self._item_count * self._work / int(self._search["move_count"])
            default_work = min(max(_DEFAULT_WORK, _MIN_DEFAULT_SWEEPS * sweep_work), _MAX_DEFAULT_WORK)
            available = min(default_work, budget.work_limit) - self._work
            if budget.has_deadline:
                available = budget.remaining_seconds * self._work / self._kernel_seconds
            elif run_count is None and (stopping.is_confirmed or available < sweep_work):
                break
            work = sweep_work * min(_FIRST_RUN_SWEEPS * _RUN_GROWTH ** min(index, 8), _MAX_RUN_SWEEPS)
            if run_count is not None:
                share = max(available / (run_count - index), sweep_work)
                work = share if budget.has_deadline else min(share, _MIN_DEFAULT_SWEEPS * sweep_work)
            elif available < _MIN_REMAINING_RUNS * work or work >= _MAX_RUN_SWEEPS * sweep_work:
                work = available / max(available // (_MAX_RUN_SWEEPS * sweep_work), 1)
            if sweeps is not None:
                work = sweeps * sweep_work
            self._run_annealing(work, work / sweep_work, budget)
            stopping.record_runs([self._controls["run_objective"]], work, 1e-12 * abs(self._objective))
            if run_count is None:
                del self.run_results[:-1]
            index += 1

    @property
    def _work(self) -> int:
        return int(self._controls["work"])

    @property
    def _objective(self) -> float:
        return float(self._totals[ARC_COST] + self._totals[PROGRAM_COST])

    def _should_stop(self, budget: Budget) -> bool:
        return self.has_reached_target or budget.is_exhausted()

    def _run_pilot(self, budget: Budget) -> None:
        """Construct routes that avoid violations where they can, and measure the cost increases of a descent."""
        weights, matrices = self._workspace.weights, self._data.matrices
        scale = float(max(matrices.max(), -matrices.min())) or 1.0
        weights[FIRST_VIOLATION:], weights[GUIDE_COST] = _INITIAL_WEIGHT_RATIO * scale, 1 / len(self._routes.lengths)
        self._configure_weights(scale, _PILOT_WEIGHT_RATE)
        self._run_kernel(0)  # loads the compiled code, which must not count towards the kernel's speed
        self._kernel_seconds = 0.0
        self._run_kernel(1)
        if self._totals[GUIDE_COST]:
            self._guide_weight = (abs(self._objective) or 1.0) / abs(self._totals[GUIDE_COST])
        weights[GUIDE_COST] = _INITIAL_GUIDE_FRACTION * self._guide_weight
        while self._search["move_count"] < _PILOT_ITERATIONS and not self._should_stop(budget):
            self._run_kernel(min(self._work / 2, _MAX_STAGE_WORK))
        if self._totals[GUIDE_COST] and self._objective:
            self._guide_weight = abs(self._objective / self._totals[GUIDE_COST])
        count = int(self._controls["delta_count"])
        self._typical_delta = math.exp(self._controls["log_delta_sum"] / count) if count else 1.0
        self._record_run()

    def _run_annealing(self, work: float, sweeps: float, budget: Budget) -> None:
        """Cool geometrically over `work`, or faster if the deadline of `budget` would come first."""
        rate = _WEIGHT_RATE_TIMES_ITERATIONS / (sweeps * self._item_count)
        self._controls["run_objective"] = math.inf
        start_work, seconds, progress = self._work, budget.remaining_seconds, 0.0
        while progress < 1 and not self._should_stop(budget):
            temperature = self._initial_temperature * (_FINAL_TEMPERATURE / self._initial_temperature) ** progress
            guide = _INITIAL_GUIDE_FRACTION * (_FINAL_GUIDE_FRACTION / _INITIAL_GUIDE_FRACTION) ** progress
            self._search["temperature"] = temperature * self._typical_delta
            self._workspace.weights[GUIDE_COST] = guide * self._guide_weight
            self._configure_weights(self._typical_delta, min(max(rate, _MIN_WEIGHT_RATE), _PILOT_WEIGHT_RATE))
            self._run_kernel(min(work / _STAGE_COUNT + 1, _MAX_STAGE_WORK))
            progress = (self._work - start_work) / work
            if budget.has_deadline:
                progress = max(progress, 1 - budget.remaining_seconds / seconds)
        self._record_run()

    def _configure_weights(self, scale: float, rate: float) -> None:
        search, odds = self._search, _CLOCK_VIOLATION_ODDS if self._data.travel_matrix.size else _LOAD_VIOLATION_ODDS
        odds /= max(self._data.score_count - FIRST_VIOLATION, 1)
        search["weight_growth"], search["weight_decay"] = math.exp(rate), math.exp(-rate * odds)
        search["min_weight"], search["max_weight"] = _MIN_WEIGHT_RATIO * scale, _MAX_WEIGHT_RATIO * scale

    def _run_kernel(self, work: float) -> None:
        self._search["work_limit"], start_time = self._work + int(work), time.monotonic()
        run_iterations(
            self._data, self._neighbourhood, self._routes, self._summaries, self._workspace, self._context, self._totals
        )
        self._kernel_seconds += time.monotonic() - start_time

    def _record_run(self) -> None:
        assignment = np.empty_like(self._workspace.assignment)
        encode_assignment.py_func(self._routes, assignment)
        self.run_results.append(assignment)

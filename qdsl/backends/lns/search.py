"""The loop of large-neighbourhood search: restrict the problem around a point, sample it, and accept or reject.

Until the point is feasible, the objective is a weighted sum of squared violations, and each step without progress
raises the weights of the violated constraints. From then on a subproblem keeps the hard constraints.
"""

import math
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl._utils.text import format_count
from qdsl.backends.base import Backend
from qdsl.backends.lns.violations import HardConstraints, remove_inactive_rows
from qdsl.backends.lns.walk import RandomWalk
from qdsl.backends.sampler_search import Sampler, SamplerSearch
from qdsl.errors import ProblemSizeError
from qdsl.problem import Encoding, Problem
from qdsl.problem.connectivity import ComponentEvaluator, label_components
from qdsl.reductions.editing import mask_unpermuted_decisions
from qdsl.reductions.fix_variables import substitute_values
from qdsl.reductions.subdomains import FREE, RestrictValues
from qdsl.search.samples import make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.solvers.enumeration.small_components import select_best_samples

_SIZE, _QPU_SIZE, _MIN_SIZE = 32, 16, 2
_STALL_STEPS, _INFEASIBLE_STALL_STEPS = 30, 150
_DEFAULT_STEPS = 200
"""Without a deadline, the maximum number of steps after the first feasible solution."""
_WEIGHT_GROWTH, _WEIGHT_DECAY, _MAX_WEIGHT = 1.0, 0.9, 16.0
_RELATIVE_TOLERANCE = 1e-12


class NeighbourhoodSearch(SamplerSearch):
    """For a problem without global terms. Only the sampler's reads are candidates for a step."""

    step_name = "subproblem"

    def __init__(self, problem: Problem, backend: Backend, settings: Settings, sample: Sampler) -> None:
        super().__init__(problem, backend, settings, sample)
        self.size = settings.subproblem_size or (_QPU_SIZE if self.is_qpu else _SIZE)
        self._constraints = HardConstraints(problem)
        self._walk = RandomWalk(problem, self._constraints, self.rng)

    def _run_steps(self) -> None:
        problem, corners = self.problem, make_corner_assignments(self.problem)
        center = self._choose_start(corners) if problem.initial is None else problem.initial
        self._record_assignment(center)
        if math.isinf(self.pool.best_objective):
            center = self._find_feasible(center)
        self.stopping_rule.min_stall_work = _STALL_STEPS
        last_step = math.inf if self.settings.budget.has_deadline else self.step_count + _DEFAULT_STEPS
        while math.isfinite(self.pool.best_objective) and self.step_count < last_step and not self._should_stop():
            proposal, best = self._take_step(problem, center), self.pool.best_objective
            objective, violation_count = self._record_assignment(proposal)
            tolerance = _RELATIVE_TOLERANCE * abs(best)
            if not violation_count and objective <= best + tolerance:
                center = proposal
            if self.pool.best_objective < best - tolerance:
                self.stopping_rule.reset_stall()
            self._report_progress(f"best energy {self.pool.best_objective:.10g}")
        if problem.initial is None and math.isinf(self.pool.best_objective):
            self.pool.add(corners, *problem.evaluate(corners))

    def _choose_start(self, corners: Ints) -> Ints:
        """Return the corner of lower objective, with random categories if those violate the constraints less."""
        problem, count = self.problem, self.problem.decision_count
        corner = corners[np.lexsort(problem.evaluate(corners)[::-1])[0]]
        is_category = (mask_unpermuted_decisions(problem) & (problem.encodings > Encoding.UNARY))[:count]
        drawn = np.where(is_category, self.rng.integers(problem.domain_sizes[:count]), corner)
        return min(corner, drawn, key=lambda assignment: self._measure_costs(assignment).sum())

    def _measure_costs(self, assignment: Ints) -> Floats:
        """Return each constraint's squared violation, in units of its largest coefficient."""
        completed = self.problem.complete_assignments(assignment[None])[0]
        return self._constraints.unit_weights * self._constraints.measure_violations(completed) ** 2

    def _find_feasible(self, center: Ints) -> Ints:
        """Return a feasible assignment, or the last one if the search stops first."""
        constraints, weights, min_total = self._constraints, np.ones(self._constraints.starts[-1]), math.inf
        self.stopping_rule.min_stall_work = _INFEASIBLE_STALL_STEPS

        costs = self._measure_costs(center)
        while costs.any() and not self._should_stop():
            proposal = self._take_step(constraints.relax_problem(weights * constraints.unit_weights), center)
            proposed_costs = self._measure_costs(proposal)
            delta = weights @ (proposed_costs - costs)
            if delta <= 0:
                center, costs = proposal, proposed_costs
                self._record_assignment(center)
            if delta >= 0:
                raised = np.minimum(weights + _WEIGHT_GROWTH, _MAX_WEIGHT)
                weights = np.where(costs > 0, raised, np.maximum(weights * _WEIGHT_DECAY, 1))
            if costs.sum() < min_total:
                min_total = costs.sum()
                self.stopping_rule.reset_stall()
            self._report_progress(format_count(int(np.count_nonzero(costs)), "violation"))
        return center

    def _take_step(self, problem: Problem, center: Ints) -> Ints:
        """Return `center`, with each independent part of a neighbourhood replaced by its best read that is no worse."""
        subdomains = self._walk.draw_subdomains(center, self.size)
        model = remove_inactive_rows(RestrictValues(subdomains).apply(replace(problem, initial=center))[0])
        if model.definitions:  # some were read only by the removed rows
            model = substitute_values(model, np.full(model.decision_count, FREE))
        current = subdomains.encode_assignment(center)[None]
        try:
            reads = self._sample_step(model).assignments if model.decision_count else current
        except ProblemSizeError:
            if self.size <= _MIN_SIZE:
                raise
            self.size = max(self.size // 2, _MIN_SIZE)
            return center
        self.step_count += 1
        self.stopping_rule.work += 1
        if not model.decision_count:
            return center
        # A read that differs comes first, so that it wins a tie and the search crosses plateaus.
        candidates = np.vstack([reads[(reads != current).any(axis=1)], current])
        components = ComponentEvaluator(model, label_components(model, include_unused=True))
        best_rows = select_best_samples(*components.evaluate(candidates), np.arange(components.count))[0]
        combined = candidates[best_rows[components.decision_labels], np.arange(model.decision_count)]
        return subdomains.decode_assignments(combined[None])[0]

    def _record_assignment(self, assignment: Ints) -> tuple[float, int]:
        objectives, violation_counts = self.problem.evaluate(assignment[None])
        self.pool.add(assignment[None], objectives, violation_counts)
        self._report_incumbent()
        return float(objectives[0]), int(violation_counts[0])

    def _report_progress(self, state: str) -> None:
        self.settings.progress(f"{self.backend.name}: {format_count(self.step_count, self.step_name)}, {state}")

    def _describe_search(self) -> str:
        return (
            f"`{self.backend.name}` did not solve the model as one BQM: large-neighbourhood search gave it "
            f"{format_count(self.step_count, self.step_name)} of about {self.size} variables, chosen and accepted "
            "classically; `subproblem_size` 0 samples only the whole BQM"
        )

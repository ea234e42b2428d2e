"""The best solution and the best bound of a linear form, which all of its concurrent searches share."""

import math
import threading
from collections.abc import Callable

import numpy as np

from qdsl._utils.arrays import Array, Floats
from qdsl.model.evaluator import FEASIBILITY_TOLERANCE
from qdsl.search.budget import Budget
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.linear.highs import HighsSolver, compute_objective_tolerance
from qdsl.solvers.linear.linear_form import LinearForm

HIGHS, ANNEAL, CORE_ANNEAL = "highs", "anneal", "anneal+highs"
"""The methods that a result names. The last is annealing that the linear relaxation guides."""
SCALING_NOTE = "the model's numbers span too wide a range to trust a bound from HiGHS, so none is reported"
_STEP_TOLERANCE, _RELATIVE_TOLERANCE = 1e-3, 1e-10
_SNAP_DISTANCE = 1e-10
_COMPLETION_OPTIONS, _COMPLETION_FRACTION = {"mip_max_nodes": 1}, 0.25
_POLISH_OPTIONS = {"primal_feasibility_tolerance": 1e-10}
_POLISH_THRESHOLD = 1e-12
"""Branch and bound can "improve" a solution by violating a row slightly; the reals are then solved for again."""

type Report = Callable[[Floats, float], None]
"""Receives each better solution with its objective."""


class Incumbent:
    """Every solution is evaluated here before it is accepted, and a bound is kept only for a well-scaled program."""

    def __init__(self, form: LinearForm, budget: Budget, report: Report | None = None) -> None:
        self._report = report
        self.form, self.milp, self._budget = form, form.milp, budget
        self.solution: Floats | None = None
        self.objective, self.bound, self.method = math.inf, -math.inf, HIGHS
        self.is_unbounded = False
        self.finished = threading.Event()
        """Set once no search can improve the result."""
        self._lock, self._tolerance = threading.Lock(), compute_objective_tolerance(form.milp)

    @property
    def certificate(self) -> Certificate | None:
        if self.solution is None:
            return Certificate(Proof.BRANCH_AND_CUT) if self.bound == math.inf else None
        # A bound above a verified solution refutes itself.
        is_met = abs(self.objective - self.bound) <= self._compute_margin(self.objective)
        return Certificate(Proof.BRANCH_AND_CUT, self._tolerance) if is_met else None

    @property
    def safe_bound(self) -> float:
        """The bound less the solver's tolerance; minus infinity if a solution contradicts it."""
        if not math.isfinite(self.bound) or self.bound > self.objective + self._compute_margin(self.bound):
            return -math.inf
        return self.bound if self.milp.objective_step else self.bound - self._compute_margin(self.bound)

    def offer_assignment(self, assignment: Array, method: str) -> bool:
        """Keep `assignment`, of a problem without reals, if it is feasible and no worse. Return True if better."""
        objectives, violation_counts = self.form.problem.evaluate(assignment[None])
        if violation_counts[0] or objectives[0] > self.objective:
            return False
        return self._update(self.form.encode_assignment(assignment), float(objectives[0]), method)

    def offer_solution(self, solution: Floats) -> bool:
        """Do the same for a `solution` from HiGHS, which holds only to its tolerances."""
        if not self.form.has_reals:
            return self.offer_assignment(self.form.decode_solution(solution), HIGHS)
        milp, solution = self.milp, self._snap_values(solution)
        if milp.compute_objective(solution) > self.objective:
            return False
        if not milp.satisfies_rows(solution, _POLISH_THRESHOLD if milp.is_integer.any() else FEASIBILITY_TOLERANCE):
            reals = HighsSolver(milp.fix_columns(~milp.is_integer, solution), _POLISH_OPTIONS).solve(self._budget)
            if reals.solution is not None:
                solution[~milp.is_integer] = reals.solution
            if not milp.satisfies_rows(solution := self._snap_values(solution), FEASIBILITY_TOLERANCE):
                return False
        return self._update(solution, milp.compute_objective(solution), HIGHS)

    def offer_partial_solution(self, values: Floats) -> None:
        """Offer the best completion of `values`, in which NaN is an unknown column, that HiGHS finds at its root."""
        is_known, solution = ~np.isnan(values), np.nan_to_num(values)
        if not is_known.all():
            rest = HighsSolver(self.milp.fix_columns(~is_known, solution), _COMPLETION_OPTIONS)
            if (completion := rest.solve(self._budget.share(_COMPLETION_FRACTION)).solution) is None:
                return
            solution[~is_known] = completion
        self.offer_solution(solution)

    def raise_bound(self, bound: float) -> None:
        """Record a lower `bound` of the objective, rounded up to its step."""
        if not (bound > self.bound and self.milp.is_well_scaled):
            return
        if (step := self.milp.objective_step) and bound < math.inf:
            steps = (bound - self.milp.offset) / step
            bound = self.milp.offset + step * math.ceil(steps - _STEP_TOLERANCE - _RELATIVE_TOLERANCE * abs(steps))
        with self._lock:
            self.bound = max(self.bound, bound)
            self._check_finished()

    def _compute_margin(self, objective: float) -> float:
        margin = self._tolerance + _RELATIVE_TOLERANCE * max(abs(objective), abs(self.milp.offset))
        return min(margin, self.milp.objective_step / 2 or math.inf)

    def _snap_values(self, solution: Floats) -> Floats:
        milp = self.milp
        solution = np.where(milp.is_integer, np.rint(solution), solution)
        distance = _SNAP_DISTANCE * min(1.0, np.abs(solution[~milp.is_integer]).max(initial=0))
        for target in (0.0, milp.lower, milp.upper):
            solution = np.where(np.abs(solution - target) <= distance, target, solution)
        return solution.clip(milp.lower, milp.upper)

    def _update(self, solution: Floats, objective: float, method: str) -> bool:
        with self._lock:
            if objective > self.objective or (self.certificate and self.solution is not None):
                return False
            is_better = objective < self.objective - self._compute_margin(objective)
            self.solution, self.objective = solution, objective
            self.method = method if is_better else self.method
            self._check_finished()
        if is_better and self._report:
            self._report(solution, objective)
        return is_better

    def _check_finished(self) -> None:
        if self.certificate:
            self.finished.set()

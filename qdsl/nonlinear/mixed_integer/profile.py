"""The profile of a mixed-integer model: the smooth cost of an assignment, minimised over the free reals."""

from typing import NamedTuple, Protocol

import numpy as np

from qdsl._utils.arrays import Floats, Ints
from qdsl.lowering.lowered_model import VariableMap
from qdsl.nonlinear.cancellation import check_budget
from qdsl.nonlinear.fixed_reals import fix_forced_reals
from qdsl.nonlinear.mixed_integer.linear_program import solve_linear_part
from qdsl.nonlinear.program import Iterate, NonlinearProgram
from qdsl.nonlinear.qp.matrices import MAX_DENSE_COLUMNS
from qdsl.nonlinear.trust_region.solver import TrustRegionSolver, build_initial_model, find_differentiable_start
from qdsl.search.budget import Budget

_TOLERANCE = 1e-5  # of the reals; the cost is then accurate to about its square
_MAX_STEPS = 40
MAX_FITTED_MOVES = 250  # with more single moves, they are scored with the reals held constant
_MAX_PAIRS = 120
_EVALUATION_WORK_LIMIT, _STEP_WORK_LIMIT = 5e9, 4e8  # array elements after which restarts end
_SMOOTH_STEP_OVERHEAD, _CONSTRAINED_STEP_OVERHEAD, _LINEAR_PROGRAM_OVERHEAD = 1e5, 3e5, 1e6  # in array elements


class Profile(Protocol):
    max_pairs: int
    is_expensive: bool
    """Pairs of moves are worth scoring only when no single move improves."""
    work_fraction: float
    """The fraction used of the work that restarts may take."""

    def compute_scores(
        self, assignments: Ints, reference: Ints, budget: Budget, allows_upper_bounds: bool = False
    ) -> Floats:
        """Return the violation of the smooth constraints and the cost for each row of `assignments`.

        `reference` is a nearby, scored assignment. With `allows_upper_bounds`, a score may be too high.
        """


class _Fit(NamedTuple):
    violation: float
    cost: float
    x: Floats
    assignment: Ints


class FittedProfile:
    """Each score is a descent of its own, which starts from the fitted reals of the reference assignment."""

    def __init__(self, nlp: NonlinearProgram, layout: VariableMap, coupled: Ints, start: Iterate) -> None:
        self.nlp, self.layout, self.coupled, self.start = nlp, layout, coupled, start
        self.start_assignment = layout.encode_values(start.values)
        self.max_pairs, self.work_fraction = _MAX_PAIRS, 0.0
        self.is_expensive = len(start.x) > MAX_DENSE_COLUMNS
        self._fits: dict[bytes, _Fit] = {}

    def compute_scores(
        self, assignments: Ints, reference: Ints, budget: Budget, allows_upper_bounds: bool = False
    ) -> Floats:
        scores = np.zeros((len(assignments), 2))
        for index, assignment in enumerate(assignments):
            if allows_upper_bounds and len(assignments) > MAX_FITTED_MOVES:
                check_budget(budget)
                scores[index] = self.nlp.get_rank(self._create_iterate(assignment, reference))[1:]
            else:
                scores[index] = self._get_fit(assignment, reference, budget)[:2]
        return scores

    def list_fitted_assignments(self) -> Ints:
        return np.array([fit.assignment for fit in self._fits.values()])

    def get_iterate(self, assignment: Ints) -> Iterate:
        """Return `assignment`, which has been scored, with its fitted reals."""
        return self._create_iterate(assignment, assignment)

    def _create_iterate(self, assignment: Ints, reference: Ints) -> Iterate:
        fit = self._fits.get(reference[self.coupled].tobytes())
        x = fit.x if fit and np.isfinite(fit.cost) else self.start.x
        self.work_fraction += self.nlp.work / _EVALUATION_WORK_LIMIT
        return self.nlp.create_iterate(
            self.nlp.reals.unflatten(x, self.start.values | self.layout.decode_assignment(assignment))
        )

    def _get_fit(self, assignment: Ints, reference: Ints, budget: Budget) -> _Fit:
        key = assignment[self.coupled].tobytes()
        if key not in self._fits:
            check_budget(budget)
            iterate = self.minimize_reals(self._create_iterate(assignment, reference))
            self._fits[key] = _Fit(*self.nlp.get_rank(iterate)[1:], iterate.x, assignment.copy())
        return self._fits[key]

    def minimize_reals(self, iterate: Iterate) -> Iterate:
        if np.isinf(iterate.cost):
            iterate = self.nlp.move_iterate(iterate, self.start.x)
        nlp, iterate = fix_forced_reals(self.nlp, iterate)
        iterate, is_final = solve_linear_part(nlp, iterate)
        if is_final or np.isinf(iterate.cost):
            self.work_fraction += is_final * (nlp.work + _LINEAR_PROGRAM_OVERHEAD) / _STEP_WORK_LIMIT
            return iterate
        if not (local_model := build_initial_model(nlp, iterate)).is_defined:
            # A real that the reference assignment forced to a singularity may be free in this one.
            restart = find_differentiable_start(nlp, nlp.move_iterate(iterate, self.start.x), np.random.default_rng(0))
            if restart is None:
                return iterate
            local_model = restart
        solver = TrustRegionSolver(local_model, _TOLERANCE, radius_fraction=1.0)
        solver.run_iterations(_MAX_STEPS)
        overhead = _SMOOTH_STEP_OVERHEAD if nlp.is_unconstrained_smooth else _CONSTRAINED_STEP_OVERHEAD
        self.work_fraction += (1 + solver.step_count) * (nlp.work + overhead) / _STEP_WORK_LIMIT
        return solver.iterate

"""The state that all steps from one start share: the model, the backend and the history of iterates."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.text import format_count
from qdsl.backends.base import Backend
from qdsl.backends.decomposition import solve_problem
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.evaluator import Evaluator
from qdsl.model.graph import FREE
from qdsl.model.program import Options, Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values
from qdsl.nonlinear.terms import get_smooth_nodes
from qdsl.problem import Problem
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.search.solver_result import Point, SolverResult
from qdsl.search.status import Certificate, Proof, issue_status

STOPPED_NOTE = "the time limit or an interrupt stopped the search before its test of local optimality finished"


@dataclass(frozen=True, eq=False)
class Termination:
    """The final point of a search, with a certificate only if a test of local optimality finished there."""

    values: Values
    notes: tuple[str, ...] = ()
    certificate: Certificate | None = None
    has_failed: bool = False

    @staticmethod
    def from_optimum(values: Values, notes: tuple[str, ...] = ()) -> Termination:
        return Termination(values, notes, Certificate(Proof.LOCAL_OPTIMALITY))

    @staticmethod
    def from_failure(values: Values, notes: tuple[str, ...]) -> Termination:
        return Termination(values, notes, has_failed=True)

    @property
    def has_converged(self) -> bool:
        return self.certificate is not None

    @property
    def was_stopped(self) -> bool:
        return STOPPED_NOTE in self.notes


@dataclass(eq=False)
class SearchContext:
    program: Program
    lowered: LoweredModel
    backend: Backend
    settings: Settings
    options: Options
    iterations: list[Point] = field(default_factory=list)
    reads: Samples | None = None
    sample_count: int = 0
    neighbor_step_count: int = 0
    """Grid steps that came from the neighbourhood test and not from the backend."""

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    @property
    def budget(self) -> Budget:
        return self.settings.budget

    def sample(self, problem: Problem, top: int = 1, time_fraction: float = 0.0, is_short_run: bool = False) -> Array:
        """Return assignments (samples, decisions) of `problem`, best first.

        The backend works for `time_fraction` of the remaining time if that is positive, else for its default amount.
        With `is_short_run`, it does only the work that suffices to propose a step.
        """
        self.sample_count += 1
        settings = self.settings.derive_seed(self.sample_count)
        if time_fraction and self.budget.has_deadline:
            settings = settings.share_budget(time_fraction)
        else:
            settings = replace(settings, budget=self.budget.to_interrupt())
        if is_short_run:
            settings = self.backend.shorten_settings(problem, settings)
        self.reads = solve_problem(
            problem, self.backend, replace(settings, top=top, subproblem_size=0, progress=Settings.progress)
        )
        return self.reads.assignments

    def compute_objective(self, values: Values) -> float:
        return evaluate_solution(self.program, values).objective

    def terminate_incomplete(self, values: Values) -> Termination:
        """End a search over decisions at `values`, without a certificate."""
        unfinished_note = "local optimality was not established: there are too many discrete neighbours to test"
        return Termination(values, (STOPPED_NOTE if self.budget.is_exhausted() else unfinished_note,))

    def record_iterate(self, values: Values, evaluator: Evaluator | None = None) -> None:
        evaluation = evaluate_solution(self.program, values, evaluator)
        self.iterations.append(Point(values, evaluation.objective))
        if evaluation.feasible:
            self.settings.tracker.offer_values(values.copy, evaluation.cost)
        self.settings.progress(f"Taylor step {len(self.iterations)}: objective {self.iterations[-1].objective:.10g}")

    def build_result(self, termination: Termination, start: Values) -> SolverResult:
        """Convert `termination`. One stopped at an infeasible point gives the last feasible one since `start`."""
        values, is_feasible = termination.values, self._is_feasible(termination.values)
        if termination.was_stopped and not is_feasible:
            history = [start, *(point.values for point in self.iterations)]
            if (feasible_values := next(filter(self._is_feasible, reversed(history)), None)) is not None:
                values, is_feasible = feasible_values, True
        status = issue_status(is_feasible, termination.certificate, termination.has_failed)
        notes = [*termination.notes, *self._get_qpu_notes()]
        return SolverResult(values, status, self.iterations, notes=notes, samples=self.reads)

    def _is_feasible(self, values: Values) -> bool:
        has_constraints = any(statement.keyword == "constraint" for statement in self.program.statements)
        return (
            not (has_constraints or self.lowered.problem.permutations)
            or evaluate_solution(self.program, values).feasible
        )

    def _get_qpu_notes(self) -> list[str]:
        """Report the part of the result that was computed classically."""
        if self.backend.capabilities.window_bits is None:
            return []
        if self.neighbor_step_count:
            steps = f"{self.neighbor_step_count} of {len(self.iterations)} steps"
            return [f"{steps} went to a better neighbour that the QPU's reads had missed"]
        if any(node.uses & FREE for node in get_smooth_nodes(self.lowered)):
            return ["steps in free reals are computed classically; the QPU only selects each from a grid around it"]
        return []


def format_iteration_limit(limit: int) -> str:
    return f"no convergence after {format_count(limit, 'step')}: increase `option iterations`"

"""One solve of a model: its fixed and initial values, its priorities, and the pipeline for each objective."""

from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from qdsl.api.history import HistoryRecorder
from qdsl.api.pipeline import is_nonlinear, solve_program
from qdsl.api.warm_start import get_complete_start, keep_better_start, merge_starts
from qdsl.backends.base import Backend
from qdsl.errors import ModelError
from qdsl.lowering import lower_program
from qdsl.lowering.bounding_reals import BoundingReals, eliminate_bounding_reals
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Options, Program
from qdsl.model.variables import Values
from qdsl.search.settings import Settings
from qdsl.search.solver_result import SolverResult

if TYPE_CHECKING:
    from qdsl.api.model import Model

_FIXED_CONFLICT_NOTE = "the model is infeasible with the values in `fixed`, which the conflict does not list"


@dataclass(eq=False)
class SolveRun:
    """`program` is the model's, with the values `fixed`."""

    model: Model
    program: Program
    fixed: Values
    backend: Backend
    options: Options
    start_count: int
    executor: Executor | None
    recorder: HistoryRecorder
    _prepared: tuple[Program, LoweredModel, BoundingReals | None] | None = None
    _single_objective: Program | None = None

    def compile_program(self) -> None:
        """Lower the program, unless its priorities are to be solved one at a time."""
        program, capabilities = self.program, self.backend.capabilities
        if len(program.priorities) <= 1:
            self._single_objective = program
        elif not (capabilities.accepts_global_terms or capabilities.requires_linear_form):
            from qdsl.api.lexicographic import combine_levels

            # In a BQM, a bound on an earlier level would square that objective.
            with suppress(ModelError):
                self._single_objective = combine_levels(program)
        if self._single_objective:
            self._lower_program(self._single_objective)

    def run_search(self, settings: Settings) -> SolverResult:
        if self._single_objective is self.program:
            return self._solve_objective(self.program, settings)
        from qdsl.api.lexicographic import restate_result, solve_levels

        if self._single_objective is None:
            return solve_levels(self.program, settings, self._solve_objective)
        return restate_result(self.program, self._solve_objective(self._single_objective, settings))

    def complete_result(self, result: SolverResult) -> SolverResult:
        """Add the reals that lowering eliminated to `result`, which is of the last objective."""
        if self._prepared and (reals := self._prepared[2]):
            result.values = reals.complete_values(result.values)
            for points in (result.alternatives, result.iterations):
                points[:] = [replace(point, values=reals.complete_values(point.values)) for point in points]
        return result

    def _lower_program(self, program: Program) -> tuple[LoweredModel, BoundingReals | None]:
        model, keeps_structure = self.model, self.backend.capabilities.accepts_global_terms
        if self._prepared and self._prepared[0] is program:
            return self._prepared[1:]
        if program is model.program:
            lowered, reals = (model.lowered, model.bounding_reals) if keeps_structure else (model.expanded, None)
            self.program = self._single_objective = program = model.program  # lowering may have bound it again
        else:
            reals = eliminate_bounding_reals(program) if keeps_structure else None
            lowered = lower_program(reals.program if reals else program, keeps_structure)
        self._prepared = program, lowered, reals
        return lowered, reals

    def _solve_objective(self, program: Program, settings: Settings) -> SolverResult:
        (lowered, reals), backend = self._lower_program(program), self.backend
        searched = reals.program if reals else program
        # The nonlinear solver reads the declared starts itself, and reports a divergence from them.
        starts = merge_starts(program, settings.initial_values, self.fixed, not is_nonlinear(searched, lowered))
        if not (
            settings.initial_values
            or lowered.problem.global_terms
            or any(v.start is not None for v in program.variables)
        ):
            starts = {}  # fixed decisions are a start only where they cannot be removed from the problem
        tracker = self.recorder.create_tracker(reals.complete_values if reals else dict)
        settings = replace(settings, initial_values=starts, tracker=tracker)
        result = solve_program(searched, lowered, backend, settings, self.options, self.start_count, self.executor)
        self.complete_result(result)
        if start := get_complete_start(program, starts):
            keep_better_start(program, result, start, settings.top)
        if backend.failure:
            backend.failure.partial = result
            raise backend.failure
        if result.status in ("infeasible", "unsolved"):
            from qdsl.api.diagnosis import diagnose_result

            diagnose_result(result, searched, lowered, backend, settings)
            result.notes += [_FIXED_CONFLICT_NOTE] * bool(self.fixed and result.status == "infeasible")
        return result

"""What a result without a feasible solution says about the cause."""

from dataclasses import replace

import numpy as np

from qdsl.backends.base import Backend
from qdsl.backends.decomposition import solve_problem
from qdsl.conflicts.ranking import rank_violations
from qdsl.conflicts.search import find_conflict, refute_relaxation
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.program import Program
from qdsl.search.settings import Settings
from qdsl.search.solver_result import SolverResult

_RANKED_SAMPLE_COUNT, _RANKING_SWEEPS = 8, 300
_REDUCIBLE_NOTE = "the constraints in the conflict cannot all hold, but it is not proved that each of them is needed"
_NO_CONFLICT_NOTE = "the search for a small set of conflicting constraints did not finish"


def diagnose_result(
    result: SolverResult, program: Program, lowered: LoweredModel, backend: Backend, settings: Settings
) -> None:
    """Add to `result` a conflict if it is `infeasible`, or a ranking of the violations if it is `unsolved`.

    A nonlinear objective keeps HiGHS out of the search, so an `unsolved` result may still prove infeasible here.
    """
    uses_highs, conflict = backend.capabilities.uses_highs, None
    can_refute = result.status == "unsolved" and uses_highs and not settings.budget.is_exhausted()
    if can_refute and (conflict := refute_relaxation(program, lowered, settings.budget)):
        result.status, result.notes = "infeasible", []
    if result.status == "infeasible":
        settings.progress("searching for conflicting constraints")
        conflict = conflict or find_conflict(program, lowered, uses_highs, settings.budget)
        result.conflict = conflict.members if conflict else None
        if not (conflict and conflict.is_irreducible):
            result.notes.append(_REDUCIBLE_NOTE if conflict else _NO_CONFLICT_NOTE)
    elif result.status == "unsolved" and result.samples and result.samples.problem is lowered.problem:
        assignments = result.samples.assignments[:_RANKED_SAMPLE_COUNT]
        is_cheap = backend.capabilities.short_run_size and not (settings.reads or settings.sweeps)
        if is_cheap and len(assignments) < _RANKED_SAMPLE_COUNT and not settings.budget.is_exhausted():
            brief = replace(settings, reads=_RANKED_SAMPLE_COUNT, sweeps=_RANKING_SWEEPS, top=1)
            assignments = np.vstack([assignments, solve_problem(lowered.problem, backend, brief).assignments])
        if len(assignments) > 1 and not lowered.is_nonlinear and not any(each.is_free for each in program.variables):
            points = list(map(lowered.variable_map.decode_assignment, assignments))
            result.summary["violation_ranking"] = rank_violations(program, points)

"""Whether a certificate about a `Problem` in float64 holds for the model in exact arithmetic.

1. If the objective takes values on a grid that is coarser than twice its rounding error, the certificate holds.
2. Otherwise every assignment within that error of the best is ranked exactly; all assignments are, if rounding can
   also change feasibility.
3. If there are too many of those, an objective that is not an integer keeps its certificate only if the error is
   negligible, and any other certificate is dropped.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.program import Program
from qdsl.model.solution_evaluation import Evaluation
from qdsl.problem import Problem
from qdsl.problem.rounding import (
    BASE_OPERATION_COUNT,
    MAX_EXACT_MAGNITUDE,
    UNIT_ROUNDOFF,
    bound_magnitudes,
    bound_negative_terms,
    count_summands,
)
from qdsl.proofs.error_analysis import ErrorAnalysis, Reliability, Scale
from qdsl.proofs.recheck import estimate_point_seconds, rank_exactly
from qdsl.search.budget import Budget
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.enumeration.solver import enumerate_below, estimate_enumeration_seconds
from qdsl.solvers.enumeration.states import count_states, generate_states

_MAX_RECHECK_SECONDS = 5.0
"""By estimate, not by the clock, so that a status repeats on any machine."""
_MAX_OPTIONAL_RECHECK_SECONDS = 0.05
"""The same, where the rounding error is negligible anyway."""
_MAX_WINDOW_VALUES = 1 << 22
_MAX_RELATIVE_ERROR = 1e-9  # of the objective
_MAX_ERROR_PER_RESOLUTION = 1e-6
_AGREEMENT_TOLERANCE, _AGREEMENT_FLOOR = 1e-9, 1e-7


@dataclass(frozen=True, eq=False)
class Verification:
    certificate: Certificate | None
    """The verified certificate, or None if it could not be verified."""
    ranking: list[Ints] | None = None
    """The best assignments by exact cost, if the recheck ran. They take precedence over the samples."""


@dataclass(frozen=True)
class _ObjectiveError:
    cutoff: float
    """No assignment is better than the incumbent unless its float64 objective is below this."""
    is_harmless: bool
    """Whether distinct exact values are further apart than the error."""
    is_negligible: bool


_NO_ERROR = _ObjectiveError(math.inf, is_harmless=True, is_negligible=True)


def verify_certificate(
    program: Program,
    lowered: LoweredModel,
    certificate: Certificate,
    incumbent: Array,
    evaluation: Evaluation,
    top: int,
    budget: Budget,
) -> Verification:
    """Verify `certificate`, whose best sample is `incumbent`; `evaluation` is the model's for the best candidate."""
    verified = replace(certificate, is_verified=True)
    objectives = [statement for statement in program.statements if statement.sign]
    is_feasible = evaluation.feasible and math.isfinite(evaluation.cost)
    problem, offset = lowered.problem.remove_large_offset()
    objective, violation_count = (float(column[0]) for column in problem.evaluate(incumbent[None]))
    analysis = ErrorAnalysis(lowered.variable_map.decode_assignment(incumbent), certificate.proof is Proof.TREE_SEARCH)
    error = _NO_ERROR
    with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
        constraints = (statement for statement in program.statements if not statement.sign)
        analysis.analyze_conditions([block.node for statement in constraints for block in statement.blocks])
        if not violation_count and objectives:
            error = _bound_objective_error(problem, certificate, objective, *analysis.analyze_objective(objectives))
    reliability = analysis.reliability
    is_consistent = is_feasible == (not violation_count) and (
        not is_feasible
        or math.isclose(objective + offset, evaluation.cost, rel_tol=_AGREEMENT_TOLERANCE, abs_tol=_AGREEMENT_FLOOR)
    )
    is_refuted = certificate.proof is Proof.INFEASIBLE_BOUNDS and not violation_count
    if lowered.rounded_statements or is_refuted or not is_consistent or _has_inexact_integers(problem):
        reliability = Reliability.UNRELIABLE
    if reliability is Reliability.EXACT and error.is_harmless:
        return Verification(verified)

    is_acceptable = reliability < Reliability.UNRELIABLE and error.is_negligible
    max_seconds = _MAX_OPTIONAL_RECHECK_SECONDS if is_acceptable else _MAX_RECHECK_SECONDS
    point_seconds = estimate_point_seconds(program)
    max_count = int(max_seconds / point_seconds)
    ranking = None
    if count_states(problem) <= max_count and (reliability > Reliability.EXACT or top > 1):
        ranking = rank_exactly(program, lowered.variable_map, generate_states(problem), top, point_seconds, budget)
    elif (
        reliability < Reliability.UNRELIABLE
        and not error.is_harmless
        and estimate_enumeration_seconds(problem) <= max_seconds
    ):
        max_count = min(max_count, _MAX_WINDOW_VALUES // max(problem.decision_count, 1))
        if (window := enumerate_below(problem, error.cutoff, max_count, budget)) is not None:
            ranking = rank_exactly(program, lowered.variable_map, [window], top, point_seconds, budget)
    if ranking is None:
        return Verification(verified if is_acceptable or (is_feasible and not objectives) else None)
    # An incumbent that satisfies the constraints only to their tolerance is neither optimal nor proof of infeasibility.
    return Verification(None if is_feasible and not ranking else verified, ranking)


def _has_inexact_integers(problem: Problem) -> bool:
    """Return True if a hard constraint or definition has terms too large for float64 to sum as integers."""
    blocks = [block.expressions for block in problem.constraints if block.is_hard] + [
        each.expressions for each in problem.definitions
    ]
    return any(
        (bound_magnitudes(expressions, problem.domain_sizes) > 4 * MAX_EXACT_MAGNITUDE).any() for expressions in blocks
    )


def _bound_objective_error(
    problem: Problem, certificate: Certificate, objective: float, scale: Scale, base_error: float
) -> _ObjectiveError:
    """Bound the error at any assignment that is no worse than `objective`; `base_error` is that of squares' bases."""
    magnitude = abs(objective) + scale.max_magnitude + 2 * bound_negative_terms(problem)
    error = 0.0
    if certificate.proof is Proof.TREE_SEARCH or not scale.is_exact_below(magnitude):
        error_rate = (BASE_OPERATION_COUNT + scale.operation_count + count_summands(problem)) * UNIT_ROUNDOFF
        error = error_rate * magnitude + base_error * (2 * math.sqrt(magnitude) + 3 * base_error)
    gap = 2 * (error + certificate.error)
    is_harmless = not gap or scale.step == 0 or (scale.step is not None and gap < scale.step)
    tolerance = min(_MAX_RELATIVE_ERROR * abs(objective), scale.resolution)
    if math.isfinite(scale.resolution):
        tolerance = max(tolerance, _MAX_ERROR_PER_RESOLUTION * scale.resolution)
    is_integer = scale.step is not None and scale.step.is_integer()
    cutoff = math.nextafter(objective + 2 * error, math.inf)
    return _ObjectiveError(cutoff, is_harmless, is_harmless or (not is_integer and gap <= tolerance))

"""Whether lowering, which computes in float64, preserved a model. A BQM is built from the lowered problem."""

import math
from dataclasses import dataclass

import numpy as np

from qdsl.errors import ModelError, Span
from qdsl.lowering.lowered_model import LoweredModel
from qdsl.model.binder import extend_recursion_limit
from qdsl.model.graph import GRID
from qdsl.model.program import ModelStatement, Program
from qdsl.problem.rounding import UNIT_ROUNDOFF
from qdsl.proofs.error_analysis import ErrorAnalysis, Reliability

_CANCELLATION_ERROR_RATE = 8 * UNIT_ROUNDOFF


@dataclass(frozen=True)
class LoweringLoss:
    """A statement whose terms differ so much in magnitude that lowering may have rounded some of them away."""

    span: Span
    is_severe: bool
    """True if float64 cannot hold integer terms; False for a comparison's tolerance or the tails of real data."""

    def describe(self) -> str:
        return f"line {self.span.line}: the terms differ too much in magnitude for float64 to keep every digit"

    def to_error(self) -> ModelError:
        return ModelError(
            "float64 rounding can change the ground states: this statement's terms need more than 53 bits",
            self.span,
            hint="use smaller numbers or narrower ranges; `solve` evaluates the model as written; "
            "or accept the error with `allow_inexact=True` (`--allow-inexact`)",
        )


def find_lowering_loss(program: Program, lowered: LoweredModel) -> LoweringLoss | None:
    """Return the first severe loss among the statements of the discrete `program`, else the first loss, else None."""
    analysis = ErrorAnalysis(
        lowered.variable_map.decode_assignment(np.zeros(lowered.problem.decision_count, np.int64)), False
    )
    first_loss = None
    with extend_recursion_limit(program.limits), np.errstate(all="ignore"):
        for statement in program.statements:
            if not statement.sign:
                analysis.analyze_conditions([block.node for block in statement.blocks])
            loses_terms, is_integer = _analyze_merging(statement, analysis) if statement.sign else (False, False)
            if (loses_terms and is_integer) or analysis.reliability is Reliability.OVERFLOW:
                return LoweringLoss(statement.span, is_severe=True)
            if first_loss is None and (loses_terms or analysis.reliability is Reliability.UNRELIABLE):
                first_loss = LoweringLoss(statement.span, is_severe=False)
    return first_loss


def _analyze_merging(objective: ModelStatement, analysis: ErrorAnalysis) -> tuple[bool, bool]:
    """Return whether merging the coefficients of `objective` can lose its smallest terms, and if all are integers."""
    scale, base_error = analysis.analyze_objective([objective])
    # A real's grid only approximates a continuum, so its finest terms may round.
    if scale.is_exact_below(scale.max_magnitude) or any(block.node.uses & GRID for block in objective.blocks):
        return False, False
    is_integer = scale.step is not None and scale.step.is_integer()
    resolution = min(scale.resolution, scale.step or math.inf) if is_integer else scale.resolution
    return bool(_CANCELLATION_ERROR_RATE * scale.max_magnitude + base_error**2 > resolution), is_integer

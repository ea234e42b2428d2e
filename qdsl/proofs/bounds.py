"""Whether a bound or a certificate about a linear form carries over to the model as written."""

import math
from dataclasses import replace

from qdsl.model.solution_evaluation import Evaluation
from qdsl.search.status import Certificate

_AGREEMENT_TOLERANCE, _AGREEMENT_FLOOR = 1e-9, 1e-9


def verify_bound(bound: float, objective: float, evaluation: Evaluation) -> float:
    """Return `bound` if the solver's `objective` at its solution is the cost in `evaluation`, else minus infinity.

    `objective` is infinite if the solver found no feasible solution.
    """
    if objective == math.inf and not evaluation.feasible:
        return bound
    return min(bound, evaluation.cost) if _agrees(objective, evaluation) else -math.inf


def verify_real_certificate(
    certificate: Certificate | None, objective: float, evaluation: Evaluation
) -> Certificate | None:
    """Verify the `certificate` of a model with free reals, which holds to the model's tolerance for constraints."""
    is_confirmed = not evaluation.feasible if objective == math.inf else _agrees(objective, evaluation)
    return replace(certificate, is_verified=True) if certificate and is_confirmed else None


def _agrees(objective: float, evaluation: Evaluation) -> bool:
    is_close = math.isclose(objective, evaluation.cost, rel_tol=_AGREEMENT_TOLERANCE, abs_tol=_AGREEMENT_FLOOR)
    return evaluation.feasible and is_close

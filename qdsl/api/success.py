"""The probability that one read reaches a target objective, and the time to solution that follows from it."""

import math
from dataclasses import asdict, dataclass
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING

import numpy as np

from qdsl.errors import UsageError

if TYPE_CHECKING:
    from qdsl.api.result import Result

_SOLUTION_PROBABILITY = 0.99
_RELATIVE_TOLERANCE = 1e-12


@dataclass(frozen=True)
class SuccessEstimate:
    target: float
    reference: str
    """Where `target` is from: `given`, the `proved` optimum, or the `best` objective of this solve."""
    reads: int
    successes: int
    probability: float
    probability_interval: tuple[float, float]
    """Wilson's score interval."""
    seconds_per_read: float
    time_to_solution: float
    """The seconds of reads that reach `target` at least once with probability 0.99."""
    time_to_solution_interval: tuple[float, float]
    confidence: float


def validate_target(target: object) -> None:
    if not (target == "best" if isinstance(target, str) else isinstance(target, Real) and math.isfinite(target)):
        raise UsageError(f"a success target must be a finite objective value or `best`, not {target!r}")


def has_independent_reads(result: Result) -> bool:
    """Return True if a sampler's raw reads are solutions of the whole model, and not of one step."""
    reads = result.reads
    has_costs = reads is not None and reads.read_costs is not None and not result.iterations
    is_single_objective = len(result.model.program.priorities) <= 1
    return has_costs and is_single_objective and result.status not in ("converged", "not_converged")


def estimate_success(result: Result, target: float | str, confidence: float) -> SuccessEstimate:
    validate_target(target)
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise UsageError(f"`confidence` must be between 0 and 1, not {confidence!r}")
    if not has_independent_reads(result):
        hint = "use a QPU, `neal`, `tabu`, `sqa` or a dimod sampler, on a model with one priority and an exact BQM"
        raise UsageError(f"this result from `{result.backend}` has no independent reads of the model", hint=hint)
    assert result.reads is not None and result.reads.read_costs is not None
    costs, reference = result.reads.read_costs, "given"
    if isinstance(target, str):
        target, reference = result.objective, "proved" if result.status == "optimal" else "best"
    max_cost = -target if result.model.program.is_maximization else target
    feasible_costs = costs[np.isfinite(costs)]
    tolerance = _RELATIVE_TOLERANCE * np.abs(feasible_costs).max(initial=0)
    success_count = int(np.count_nonzero(feasible_costs <= max_cost + tolerance))
    lower, upper = compute_wilson_interval(success_count, len(costs), confidence)
    cloud = result.summary.get("cloud")
    read_seconds = (cloud["seconds"] if cloud else result.seconds["sample"]) / len(costs)
    probability = success_count / len(costs)
    seconds, min_seconds, max_seconds = (read_seconds * _count_required_reads(p) for p in (probability, upper, lower))
    return SuccessEstimate(
        float(target),
        reference,
        len(costs),
        success_count,
        probability,
        (lower, upper),
        read_seconds,
        seconds,
        (min_seconds, max_seconds),
        confidence,
    )


def add_success_summary(result: Result, target: float | str | None) -> Result:
    """Add the key `success` to the summary of `result` if `target` is set."""
    if target is not None and has_independent_reads(result):
        result.summary["success"] = asdict(result.estimate_success(target))
    elif target is not None:
        result.notes.append(f"`success_target` was not used: `{result.backend}` gave no independent reads of the model")
    return result


def compute_wilson_interval(success_count: int, trial_count: int, confidence: float) -> tuple[float, float]:
    z, failure_count = NormalDist().inv_cdf((1 + confidence) / 2), trial_count - success_count
    center = (success_count + z**2 / 2) / (trial_count + z**2)
    radius = z * math.sqrt(success_count * failure_count / trial_count + z**2 / 4) / (trial_count + z**2)
    return center - radius if success_count else 0.0, center + radius if failure_count else 1.0


def _count_required_reads(probability: float) -> float:
    if probability >= _SOLUTION_PROBABILITY:
        return 1.0
    return math.log1p(-_SOLUTION_PROBABILITY) / math.log1p(-probability) if probability else math.inf

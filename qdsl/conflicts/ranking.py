"""A ranking of the constraints that a search could not satisfy, for when infeasibility is not proved."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from qdsl.model.program import Program
from qdsl.model.solution_evaluation import evaluate_solution
from qdsl.model.variables import Values

_MAX_RANKED = 20


def rank_violations(program: Program, points: Sequence[Values]) -> list[dict[str, Any]]:
    """Return the constraints that `points` violate most often, and among those by most, with that `fraction`."""
    counts, totals = Counter[Any](), dict[Any, float]()
    for values in points:
        for violation in evaluate_solution(program, values).violations:
            key = violation.label, violation.index, violation.line
            counts[key] += 1
            totals[key] = totals.get(key, 0.0) + violation.amount
    return [
        dict(zip(("label", "index", "line"), key, strict=True))
        | {"fraction": counts[key] / len(points), "amount": totals[key] / counts[key]}
        for key in sorted(counts, key=lambda key: (-counts[key], -totals[key]))[:_MAX_RANKED]
    ]

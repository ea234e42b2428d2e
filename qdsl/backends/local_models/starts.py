"""Starting points at which a problem's objective is defined."""

import numpy as np

from qdsl._utils.arrays import Ints
from qdsl.backends.local_models.parts import ProblemParts
from qdsl.problem import Problem
from qdsl.search.samples import make_corner_assignments

_MIN_SAMPLES, _MAX_SAMPLES = 8, 64
_MAX_OPERATIONS = 2**22


def find_start(parts: ProblemParts, rng: np.random.Generator, has_corners: bool) -> Ints:
    """Return the best of some random assignments, and with `has_corners` of the two corners.

    A defined objective comes before feasibility. So where random designs of the required size are singular, the start
    has too many runs, and the search removes them one model at a time.
    """
    problem = parts.problem
    operation_count = problem.decision_count + sum(term.count_operations() for term in problem.global_terms)
    count = int(np.clip(_MAX_OPERATIONS / operation_count, _MIN_SAMPLES, _MAX_SAMPLES))
    candidates = np.vstack([_draw_assignments(problem, count, rng), make_corner_assignments(problem)])
    scores = parts.compute_scores(candidates)
    is_allowed = (np.arange(len(candidates)) < count) | has_corners | scores.fitted_violations[:count].all()
    return np.asarray(candidates[scores.order[is_allowed[scores.order]][0]])


def _draw_assignments(problem: Problem, count: int, rng: np.random.Generator) -> Ints:
    """Draw `count` assignments: half of them uniform, and half with value index 1 at a range of densities."""
    sizes = problem.domain_sizes[: problem.decision_count]
    densities = np.geomspace(1 / len(sizes), 1, count // 2)[:, None]
    assignments = rng.integers(sizes, size=(count, len(sizes)))
    assignments[: len(densities)] = (rng.random((len(densities), len(sizes))) < densities) & (sizes > 1)
    for group in problem.permutations:
        assignments[:, group] = rng.random((count, len(group))).argsort(axis=1)
    return assignments

"""Enumeration of many small independent components at once: sample s gives each component its sth assignment."""

import numpy as np

from qdsl._utils.arrays import Floats, Ints, compute_offsets
from qdsl.problem.connectivity import ComponentEvaluator
from qdsl.search.budget import Budget
from qdsl.search.samples import Samples
from qdsl.search.status import Certificate, Proof

_MAX_COMPONENT_WORK = 100_000
"""Assignments times variable references. Above this, enumerating a component alone repays its set-up."""
_BATCH_ENTRIES = 1 << 18
NOT_SMALL = -1


def classify_components(components: ComponentEvaluator) -> Ints:
    """Return a class for each component, or `NOT_SMALL`. Assignment counts within a class differ at most twofold."""
    log_counts = _compute_log_assignment_counts(components)
    if log_counts.min() > np.log2(_MAX_COMPONENT_WORK):
        return np.full(components.count, NOT_SMALL)
    is_small = log_counts + np.log2(components.entry_counts) <= np.log2(_MAX_COMPONENT_WORK)
    return np.where(is_small, np.ceil(log_counts), NOT_SMALL).astype(np.int64)


def _compute_log_assignment_counts(components: ComponentEvaluator) -> Floats:
    problem, labels = components.problem, components.labels[: components.problem.decision_count]
    return np.bincount(
        components.decision_labels, np.log2(problem.domain_sizes[: problem.decision_count]) * (labels >= 0)
    )


def enumerate_components(components: ComponentEvaluator, budget: Budget) -> Samples:
    """Return the optimum of a problem whose `components` are all small and leave no variable unused."""
    problem = components.problem
    decision_labels, domain_sizes = components.decision_labels, problem.domain_sizes[: problem.decision_count]
    place_values, assignment_counts = _compute_place_values(decision_labels, domain_sizes)
    best_index, best_objective = np.zeros(components.count, np.int64), np.full(components.count, np.inf)
    best_violations, columns = np.full(components.count, np.inf), np.arange(components.count)
    # Equal digit columns are computed once, since integer division costs more than the evaluation.
    digit_kinds, digit_kind = np.unique(place_values + 1j * domain_sizes, return_inverse=True)
    divisors, moduli = digit_kinds.real.astype(np.int64), digit_kinds.imag.astype(np.int64)
    total, batch_size = int(assignment_counts.max()), max(1, _BATCH_ENTRIES // int(components.entry_counts.sum()))
    certificate: Certificate | None = Certificate(Proof.ENUMERATION)
    # In a shuffled order, an enumeration that is cut short is still a fair sample of each component.
    order = np.arange(total)
    if total > batch_size:
        np.random.default_rng(0).shuffle(order[1:])
    for start in range(0, total, batch_size):
        if start and budget.is_exhausted():
            certificate = None
            break
        indices = np.sort(order[start : start + batch_size])
        objectives, violations = components.evaluate((indices[:, None] // divisors % moduli).take(digit_kind, axis=1))
        best_rows, objective, violation = select_best_samples(objectives, violations, columns)
        is_lower = (objective < best_objective) | ((objective == best_objective) & (indices[best_rows] < best_index))
        is_better = (violation < best_violations) | ((violation == best_violations) & is_lower)
        np.copyto(best_index, indices[best_rows], where=is_better)
        np.copyto(best_objective, objective, where=is_better)
        np.copyto(best_violations, violation, where=is_better)
    return Samples((best_index[decision_labels] // place_values % domain_sizes)[None], certificate)


def select_best_samples(objectives: Floats, violations: Floats, columns: Ints) -> tuple[Ints, Floats, Floats]:
    """Return, for each column, the row with the fewest violations and then the lowest objective, and those values."""
    if len(objectives) == 1:
        return np.zeros(len(columns), np.int64), objectives[0], violations[0]
    fewest = violations.min(axis=0)
    best_rows = np.where(violations == fewest, objectives, np.inf).argmin(axis=0)
    return best_rows, objectives[best_rows, columns], fewest


def _compute_place_values(labels: Ints, domain_sizes: Ints) -> tuple[Ints, Ints]:
    """Return each decision's place value in its component's mixed-radix index, and each component's index count."""
    order, lengths = np.argsort(labels, kind="stable"), np.bincount(labels)
    starts, place_values, counts = (
        compute_offsets(lengths),
        np.ones(len(labels), np.int64),
        np.ones(len(lengths), np.int64),
    )
    for position in range(lengths.max()):
        longer = np.flatnonzero(lengths > position)
        decisions = order[starts[longer] + position]
        place_values[decisions] = counts[longer]
        counts[longer] *= domain_sizes[decisions]
    return place_values, counts

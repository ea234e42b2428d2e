"""Solving a problem's connected components separately, and combining their samples."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, replace

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets
from qdsl.backends import make_backend
from qdsl.backends.base import Backend
from qdsl.problem import Problem
from qdsl.problem.connectivity import ComponentEvaluator, label_components
from qdsl.reductions.components import MAX_SUBPROBLEMS, Subproblem, distribute_evenly, merge_labels, split_problem
from qdsl.search.budget import Budget
from qdsl.search.executor import run_on_executor
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.solution_pool import find_unique_row_indices, rank_solutions
from qdsl.search.status import Certificate, Proof, merge_certificates
from qdsl.solvers.enumeration.small_components import (
    NOT_SMALL,
    classify_components,
    enumerate_components,
    select_best_samples,
)

_MAX_BATCHES = 8
_MIN_BATCH_DECISIONS = 200
"""For a smaller batch of subproblems, the overhead of a task exceeds its work."""
_MAX_COMBINED_ENTRIES = 2 * 10**7
_MIN_COMPONENT_SECONDS, _MERGED_SUBPROBLEM_SECONDS = 0.01, 0.05
"""If a deadline leaves each component less than the first, they are merged into subproblems that get the second."""
_MAX_RECOMBINED_ENTRIES = 2 * 10**6
_CORNER_NOTE = "the search stopped before any sample was feasible, so some variables are simply at their bounds"


@dataclass(frozen=True, eq=False)
class _RankedSamples:
    """A subproblem's samples, best first."""

    samples: Samples
    objectives: Floats
    violation_counts: Ints


def solve_problem(problem: Problem, backend: Backend, settings: Settings, executor: Executor | None = None) -> Samples:
    """Return samples of the whole of `problem`, best first."""
    centred, offset = problem.remove_large_offset()
    settings.tracker.watch_reduction(centred, problem, offset=offset)
    samples = _solve_components(centred, backend, settings, executor)
    if offset and samples.sampleset is not None:
        samples.sampleset.record.energy += offset
    read_costs = None if samples.read_costs is None else samples.read_costs + offset
    return replace(samples, problem=problem, bound=samples.bound + offset, read_costs=read_costs)


def _solve_components(problem: Problem, backend: Backend, settings: Settings, executor: Executor | None) -> Samples:
    if not problem.decision_count:
        return Samples(np.zeros((1, 0), np.int64), Certificate(Proof.ENUMERATION))
    components = ComponentEvaluator(problem, label_components(problem, include_unused=settings.top > 1))
    group, enumerated_count = _group_components(components, backend, settings)
    subproblems = split_problem(problem, merge_labels(components.labels, group))
    problems = [subproblem.problem for subproblem in subproblems]
    settings.tracker.watch_components([(each.problem, each.decisions) for each in subproblems], problem)
    budget = settings.budget.share(1 if enumerated_count == len(problems) else 0.5)
    results = []
    for small in problems[:enumerated_count]:
        evaluator = components if small is problem else ComponentEvaluator(small, label_components(small, True))
        results.append(enumerate_components(evaluator, budget))
        if small is problem and results[0].certificate:
            return results[0]
        settings.tracker.offer_unevaluated(small, results[-1].assignments[0])
    if problems[enumerated_count:]:
        results += _sample_subproblems(problems[enumerated_count:], backend, settings, executor)
    ranked = list(map(_rank_samples, problems, results, strict=True))
    samples = ranked[0].samples if problems[0] is problem else _combine_samples(problem, subproblems, ranked, settings)

    is_infeasible = any(part.violation_counts[0] for part in ranked)
    needs_fallback = is_infeasible and settings.budget.is_exhausted()
    is_merged = len(problems) < components.count and settings.top == 1
    if samples.certificate or not (needs_fallback or is_merged):
        return samples
    candidates = samples.assignments[: max(1, _MAX_RECOMBINED_ENTRIES // problem.decision_count)]
    corners = make_corner_assignments(problem) if needs_fallback else candidates[:0]
    best, uses_corners = _recombine_components(components, candidates, corners)
    if uses_corners and _CORNER_NOTE not in backend.notes:
        backend.notes.append(_CORNER_NOTE)
    return (
        samples
        if (best == candidates[0]).all()
        else replace(samples, assignments=np.vstack([best, samples.assignments]))
    )


def _group_components(components: ComponentEvaluator, backend: Backend, settings: Settings) -> tuple[Ints, int]:
    """Return each component's subproblem, and how many of the first subproblems hold only small components."""
    classes = np.full(components.count, NOT_SMALL)
    if components.count > 1 and settings.top == 1 and backend.capabilities.enumerates_small_components:
        classes = classify_components(components)
    is_small, group = classes != NOT_SMALL, np.empty(components.count, np.int64)
    small_classes, group[is_small] = np.unique(classes[is_small], return_inverse=True)
    other_count, max_count = int(np.count_nonzero(~is_small)), MAX_SUBPROBLEMS
    if settings.budget.has_deadline and backend.capabilities.is_local:
        seconds = settings.budget.remaining_seconds
        has_time = other_count * _MIN_COMPONENT_SECONDS <= max(seconds, _MERGED_SUBPROBLEM_SECONDS)
        max_count = other_count if has_time else max(1, int(seconds / _MERGED_SUBPROBLEM_SECONDS))
    group[~is_small] = len(small_classes) + distribute_evenly(other_count, max_count)
    return group, len(small_classes)


def _sample_subproblems(
    problems: list[Problem], backend: Backend, settings: Settings, executor: Executor | None
) -> list[Samples]:
    if not backend.needs_subproblems and (
        backend.capabilities.accepts_global_terms or not any(each.global_terms for each in problems)
    ):
        return _sample_batches(problems, backend, settings, executor)
    from qdsl.backends.lns.selection import sample_or_search

    def sample_whole(whole: list[Problem], whole_settings: Settings) -> list[Samples]:
        return _sample_batches(whole, backend, whole_settings, executor)

    def sample_step(model: Problem, model_settings: Settings) -> Samples:
        return _rank_samples(model, *backend.sample([model], model_settings)).samples

    return sample_or_search(problems, backend, settings, sample_whole, sample_step)


def _sample_batches(
    problems: list[Problem], backend: Backend, settings: Settings, executor: Executor | None
) -> list[Samples]:
    """Sample `problems` in batches, which are the same with and without `executor`, as are their seeds and results."""
    sizes = np.array([problem.decision_count for problem in problems])
    count = min(_MAX_BATCHES, len(problems), sizes.sum() // _MIN_BATCH_DECISIONS)
    if count < 2 or not backend.capabilities.is_local:
        return backend.sample(problems, settings)
    batch_index = compute_offsets(sizes)[:-1] * count // sizes.sum()
    batches = [[problems[k] for k in np.flatnonzero(batch_index == index)] for index in np.unique(batch_index)]
    if executor:
        fraction = min(1.0, settings.threads / len(batches))
        tasks = [(backend.name, batch, settings.derive_seed(index), fraction) for index, batch in enumerate(batches)]
        results = run_on_executor(executor, _sample_batch, tasks, settings.budget)
        for _, worker_backend in results:
            backend.merge_worker_state(worker_backend)
        return [samples for batch, _ in results for samples in batch]
    samples: list[Samples] = []
    for index, batch in enumerate(batches):
        fraction = sizes[len(samples) : len(samples) + len(batch)].sum() / sizes[len(samples) :].sum()
        samples += backend.sample(batch, settings.derive_seed(index).share_budget(fraction))
    return samples


def _sample_batch(
    backend_name: str, problems: list[Problem], settings: Settings, fraction: float, budget: Budget
) -> tuple[list[Samples], Backend]:
    backend = make_backend(backend_name)
    return backend.sample(problems, replace(settings, budget=budget.share(fraction))), backend


def _rank_samples(problem: Problem, samples: Samples) -> _RankedSamples:
    if problem.initial is not None:  # first, so that it wins a tie
        is_other = (samples.assignments != problem.initial).any(axis=1)
        samples = replace(samples, assignments=np.vstack([problem.initial, samples.assignments[is_other]]))
    objectives, violation_counts = problem.evaluate(samples.assignments)
    order = rank_solutions(objectives, violation_counts)
    certificate = samples.certificate
    if not certificate and not violation_counts[order[0]] and objectives[order[0]] <= problem.compute_lower_bound():
        certificate = Certificate(Proof.BOUND_MET)
    ranked = replace(samples, assignments=samples.assignments[order], certificate=certificate)
    return _RankedSamples(ranked, objectives[order], violation_counts[order])


def _combine_samples(
    problem: Problem, subproblems: list[Subproblem], ranked: list[_RankedSamples], settings: Settings
) -> Samples:
    """Sample k takes each subproblem's kth best; if `settings.top` > 1, the samples are the best combinations."""
    if settings.top > 1:
        selections = _find_best_combinations(ranked, settings.top)
    else:
        counts = np.array([len(part.objectives) for part in ranked])
        sample_count = min(counts.max(), max(1, _MAX_COMBINED_ENTRIES // problem.decision_count))
        selections = np.arange(sample_count)[:, None] * counts // counts.max()
    assignments = np.zeros((len(selections), problem.decision_count), np.int64)
    for subproblem, part, indices in zip(subproblems, ranked, selections.T, strict=True):
        assignments[:, subproblem.decisions] = part.samples.assignments[indices]
    infeasible = [part for part in ranked if part.samples.certificate and part.violation_counts[0]]
    certificate = merge_certificates(part.samples.certificate for part in infeasible or ranked)
    shapes = [part.samples.bqm_shape for part in ranked if part.samples.bqm_shape]
    bqm_shape = (sum(shape[0] for shape in shapes), sum(shape[1] for shape in shapes)) if shapes else None
    bound = -math.inf
    if any(part.samples.bound > -math.inf for part in ranked):
        bound = sum(map(_bound_subproblem, subproblems, ranked, strict=True))
    largest = max(zip(subproblems, ranked, strict=True), key=lambda pair: len(pair[0].decisions))[1]
    return Samples(
        assignments,
        certificate,
        bqm_shape=bqm_shape,
        bound=bound,
        method=largest.samples.method,
        read_costs=_combine_read_costs(ranked, settings.seed),
        info=largest.samples.info,
    )


def _combine_read_costs(ranked: list[_RankedSamples], seed: int) -> Floats | None:
    """Join random reads of the subproblems, since a sampler may sort its own. One with no bits has a constant cost."""
    sampled = [part.samples.read_costs for part in ranked if part.samples.read_costs is not None]
    others = [part for part in ranked if part.samples.read_costs is None]
    if not sampled or any(part.samples.bqm_shape != (0, 0) for part in others):
        return None
    random, count = np.random.default_rng(seed), min(map(len, sampled))
    constant = sum(math.inf if part.violation_counts[0] else part.objectives[0] for part in others)
    return sum((random.choice(costs, count, replace=False) for costs in sampled), np.full(count, constant, float))


def _bound_subproblem(subproblem: Subproblem, part: _RankedSamples) -> float:
    if (certificate := part.samples.certificate) and not part.violation_counts[0]:
        return float(part.objectives[0]) - certificate.error
    return max(part.samples.bound, subproblem.problem.compute_lower_bound())


def _find_best_combinations(ranked: list[_RankedSamples], top: int) -> Ints:
    """Return, for each of the `top` best solutions, the index of its sample in each subproblem."""
    totals, back_pointers = np.zeros(1), []
    for part in ranked:
        unique = find_unique_row_indices(part.samples.assignments)
        candidates = unique[part.violation_counts[unique] == part.violation_counts[0]][:top]
        sums = (totals[:, None] + (part.objectives[candidates] - part.objectives[0])).ravel()
        best = np.argsort(sums, kind="stable")[:top]
        totals = sums[best]
        back_pointers.append((best // len(candidates), candidates[best % len(candidates)]))
    selections, indices = np.empty((len(totals), len(ranked)), np.int64), np.arange(len(totals))
    for column, (previous, sample_index) in reversed(list(enumerate(back_pointers))):
        selections[:, column], indices = sample_index[indices], previous[indices]
    return selections


def _recombine_components(components: ComponentEvaluator, candidates: Array, corners: Array) -> tuple[Ints, bool]:
    """Return the assignment that takes each component from its best row, and whether any row is one of `corners`.

    A corner replaces only a component that it makes feasible.
    """
    assignments = np.vstack([candidates, corners])
    objectives, violations = components.evaluate(assignments)
    is_needed = violations[: len(candidates)].all(axis=0) & (violations[len(candidates) :] == 0)
    violations[len(candidates) :][~is_needed] = np.inf
    best_rows = select_best_samples(objectives, violations, np.arange(components.count))[0]
    return assignments[best_rows[components.decision_labels], np.arange(assignments.shape[1])], bool(is_needed.any())

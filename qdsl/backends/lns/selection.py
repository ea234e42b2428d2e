"""Which problems a sampler gets whole, and which as a sequence of subproblems or local models."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from qdsl.backends.base import Backend
from qdsl.backends.sampler_search import Sampler
from qdsl.errors import LimitError, ProblemSizeError
from qdsl.problem import Encoding, Problem
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings

type SampleWhole = Callable[[list[Problem], Settings], list[Samples]]

_MIN_LARGE_BITS, _MIN_SLACK_ROWS = 500, 20
"""With this many bits and rows that need slack, the whole BQM seldom gives a feasible read, and is not tried."""
_MIN_FALLBACK_BITS = 128
"""A smaller problem stays unsolved if its whole BQM gives no feasible read."""
_MIN_UNEMBEDDABLE_BITS = 32
_WHOLE_FRACTION = 0.6
"""Of a time limit, after which a whole BQM without a feasible read is abandoned."""


def sample_or_search(
    problems: list[Problem], backend: Backend, settings: Settings, sample_whole: SampleWhole, sample_step: Sampler
) -> list[Samples]:
    """Sample together the `problems` that suit one BQM, and then search each of the others in turn."""
    size = settings.subproblem_size if backend.needs_subproblems else 0
    searched = [problem for problem in problems if problem.global_terms or _needs_search(problem, size)]
    results: dict[Problem, Samples] = {}
    while not results and (whole := [problem for problem in problems if problem not in searched]):
        share = settings.share_budget(1 / (1 + len(searched))) if searched else settings
        has_fallback = size is None and not (settings.reads or settings.sweeps)
        fallbacks = [each for each in whole if has_fallback and count_bits(each) >= _MIN_FALLBACK_BITS]
        try:
            results = dict(zip(whole, sample_whole(whole, _reserve_time(share, fallbacks)), strict=True))
        except ProblemSizeError, LimitError:
            max_bits = max(map(count_bits, whole))
            if size is not None or max_bits < _MIN_UNEMBEDDABLE_BITS:
                raise
            searched += [problem for problem in whole if 2 * count_bits(problem) > max_bits]
        else:
            if not (backend.failure or settings.budget.is_exhausted()):
                searched += [each for each in fallbacks if each.evaluate(results[each].assignments)[1].all()]
    for index, problem in enumerate(searched):
        share = settings.derive_seed(len(problems), index).share_budget(1 / (len(searched) - index))
        results[problem] = _search_problem(problem, results.get(problem), backend, share, sample_step)
    return [results[problem] for problem in problems]


def count_bits(problem: Problem) -> float:
    """Estimate the bits of the decisions of `problem`."""
    sizes = problem.domain_sizes[: problem.decision_count]
    is_binary = problem.encodings[: problem.decision_count] == Encoding.BINARY
    return float(np.where(is_binary, np.ceil(np.log2(sizes)), sizes).sum())


def _needs_search(problem: Problem, size: int | None) -> bool:
    if size is not None:
        return 0 < size < problem.decision_count
    if count_bits(problem) < _MIN_LARGE_BITS:
        return False
    slack_row_count = 0
    for block in (block for block in problem.constraints if block.is_hard):
        minima, maxima = block.expressions.compute_bounds(problem.domain_sizes)
        slack_row_count += int(np.count_nonzero(np.minimum(block.upper, maxima) - np.maximum(block.lower, minima) > 1))
    return slack_row_count >= _MIN_SLACK_ROWS


def _reserve_time(settings: Settings, fallbacks: list[Problem]) -> Settings:
    """Return `settings`, interrupted after `_WHOLE_FRACTION` of the time if one of `fallbacks` has no solution."""
    if not (fallbacks and settings.budget.has_deadline):
        return settings
    share = settings.budget.share(_WHOLE_FRACTION)

    def should_abandon() -> bool:
        return share.is_exhausted() and any(
            settings.tracker.is_improvement(each, np.finfo(float).max) for each in fallbacks
        )

    return replace(settings, budget=settings.budget.add_interrupt(should_abandon))


def _search_problem(
    problem: Problem, infeasible: Samples | None, backend: Backend, settings: Settings, sample_step: Sampler
) -> Samples:
    if problem.global_terms:
        from qdsl.backends.local_models.search import LocalModelSearch

        return LocalModelSearch(problem, backend, settings, sample_step).run()
    from qdsl.backends.lns.search import NeighbourhoodSearch

    started = problem
    if infeasible and problem.initial is None:
        started = replace(problem, initial=infeasible.assignments[0].astype(np.int64))
        settings.tracker.watch_reduction(started, problem)
    return NeighbourhoodSearch(started, backend, settings, sample_step).run()

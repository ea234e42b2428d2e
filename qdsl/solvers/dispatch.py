"""The built-in solve path for independent problems: presolve each, solve it by the table, and invert the presolve."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from qdsl.problem import Problem
from qdsl.reductions.chain import PRESOLVE
from qdsl.reductions.enforce_one_hot_penalties import EnforceOneHotPenalties
from qdsl.search.samples import Samples, make_corner_assignments
from qdsl.search.settings import Settings
from qdsl.search.status import Certificate, Proof
from qdsl.solvers.table import select_solver

type Solve = Callable[[Sequence[Problem], Settings], list[Samples]]

_RESTRICTION_FRACTION = 0.5
"""Of the budget, for the assignments that keep one-hot penalties at zero."""


def dispatch_problems(problems: Sequence[Problem], solvers: Sequence[Solve], settings: Settings) -> list[Samples]:
    """Solve `problems[i]` with `solvers[i]`. Equal solvers get one call, and a share of the budget by problem size."""
    indices_by_solver: dict[Solve, list[int]] = {}
    for index, solver in enumerate(solvers):
        indices_by_solver.setdefault(solver, []).append(index)
    sizes = {
        solver: sum(problems[k].decision_count + 1 for k in indices) for solver, indices in indices_by_solver.items()
    }
    results: dict[int, Samples] = {}
    # Small batches go first, so that the time which they do not need passes to the large ones.
    for solver in sorted(sizes, key=sizes.__getitem__):
        indices, fraction = indices_by_solver[solver], sizes[solver] / sum(sizes.values())
        results.update(
            zip(indices, solver([problems[k] for k in indices], settings.share_budget(fraction)), strict=True)
        )
        del sizes[solver]
    return [results[index] for index in range(len(problems))]


def anneal_problems(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Return samples of each of `problems` from the built-in heuristics."""
    has_fixed_effort = settings.reads is not None or settings.sweeps is not None
    solvers = [
        _solve_presolved if has_fixed_effort or _restrict(problem) is problem else _solve_with_restriction
        for problem in problems
    ]
    return dispatch_problems(problems, solvers, settings)


def _restrict(problem: Problem) -> Problem:
    restriction = EnforceOneHotPenalties()
    return restriction.rewrite(problem) if restriction.accepts(problem) else problem


def _solve_with_restriction(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Search the restricted problems first, and then the originals unless a candidate meets the lower bound."""
    restricted = list(map(_restrict, problems))
    for reduced, problem in zip(restricted, problems, strict=True):
        settings.tracker.watch_reduction(reduced, problem)
    candidates = _solve_presolved(restricted, settings.share_budget(_RESTRICTION_FRACTION))
    results = [Samples(samples.assignments, Certificate(Proof.BOUND_MET)) for samples in candidates]
    pending = [k for k, problem in enumerate(problems) if settings.top > 1 or not _meets_bound(problem, results[k])]
    for index, samples in zip(pending, _solve_presolved([problems[k] for k in pending], settings), strict=True):
        results[index] = concatenate_samples(candidates[index], samples)
    return results


def _meets_bound(problem: Problem, samples: Samples) -> bool:
    objectives, violation_counts = problem.evaluate(samples.assignments)
    return bool(((violation_counts == 0) & (objectives <= problem.compute_lower_bound())).any())


def concatenate_samples(earlier: Samples, later: Samples) -> Samples:
    """Return the samples of both searches, with the certificate of `later` alone."""
    return Samples(np.concatenate([earlier.assignments, later.assignments]), later.certificate)


def _solve_presolved(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    reduced, inverses, solvers = [], [], list[Solve]()
    for index, problem in enumerate(problems):
        is_skipped = index > 0 and settings.budget.is_exhausted()
        presolved, inverse = (problem, []) if is_skipped else PRESOLVE.apply(problem)
        settings.tracker.watch_reduction(presolved, problem, partial(PRESOLVE.invert, inverse=inverse))
        reduced.append(presolved)
        inverses.append(inverse)
        has_choices = not is_skipped and (presolved.domain_sizes[: presolved.decision_count] > 1).any()
        solvers.append(select_solver(presolved, settings).solve if has_choices else _return_corners)
    return [
        replace(samples, assignments=PRESOLVE.invert(samples.assignments, inverse))
        for samples, inverse in zip(dispatch_problems(reduced, solvers, settings), inverses, strict=True)
    ]


def _return_corners(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Skip the search, for problems that have only one assignment or no time left."""
    results = []
    for problem in problems:
        corners = make_corner_assignments(problem)
        is_unique = bool((problem.domain_sizes[: problem.decision_count] == 1).all())
        results.append(Samples(corners[:1], Certificate(Proof.ENUMERATION)) if is_unique else Samples(corners))
    return results

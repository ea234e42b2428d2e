"""Which problems HiGHS can help the annealer with. It is imported only for those."""

from collections.abc import Sequence
from dataclasses import replace

from qdsl.problem import Problem
from qdsl.reductions.chain import PRESOLVE
from qdsl.search.samples import Samples
from qdsl.search.settings import Settings
from qdsl.solvers.batch import solve_in_turn
from qdsl.solvers.dispatch import anneal_problems
from qdsl.solvers.linear.builder import NotLinearError
from qdsl.solvers.linear.linear_form import linearize_problem
from qdsl.solvers.table import select_solver

_MIN_SECONDS = 0.1
_SHORT_FRACTION, _SHORT_WORK = 0.2, 1e8
_MAX_ENTRIES, _ENTRIES_PER_SECOND = 1_500_000, 500_000
_MAX_TABLE_ROWS = 50_000
_MAX_PERMUTATION_COLUMNS = 40_000
_MAX_PRODUCTS_PER_VARIABLE = 1.0
"""With more products of variables, the linear relaxation is too weak to be of use."""


def may_be_linear(problem: Problem) -> bool:
    """Return False if counts alone show that `problem` is unconstrained, or has no compact linear form."""
    sizes, max_products = problem.domain_sizes, _MAX_PRODUCTS_PER_VARIABLE * len(problem.domain_sizes)
    hard_factors = [factors for factors in problem.factors if factors.is_hard]
    soft_pairs = [factors for factors in problem.factors if not factors.is_hard and factors.scope.shape[1] > 1]
    has_rows = any(block.is_hard for block in problem.constraints)
    polynomials = [*(cost.polynomial for cost in problem.costs), *(block.expressions for block in problem.constraints)]
    return not (
        problem.global_terms
        or not (has_rows or hard_factors or problem.permutations or problem.definitions)
        or (problem.permutations and soft_pairs)
        or sum(len(group) ** 2 for group in problem.permutations) > _MAX_PERMUTATION_COLUMNS
        or sum(sizes[factors.scope[:, :-1]].prod(axis=1, dtype=float).sum() for factors in hard_factors)
        > _MAX_TABLE_ROWS
        or sum(map(len, soft_pairs)) > max_products
        or sum(len(terms) for each in polynomials for terms in each.blocks if terms.degree > 1) > 4 * max_products
    )


def solve_linear_problems(problems: Sequence[Problem], settings: Settings) -> list[Samples]:
    """Solve `problems`, for which `may_be_linear` is True, with the annealer and HiGHS together."""
    return solve_in_turn(_solve_problem, problems, settings)


def _solve_problem(problem: Problem, settings: Settings) -> Samples:
    def anneal(anneal_settings: Settings) -> Samples:
        return anneal_problems([problem], anneal_settings)[0]

    if settings.budget.remaining_seconds < _MIN_SECONDS:
        return anneal(settings)
    if not problem.compute_lower_bound() < problem.bound_objective()[1]:
        # Without an objective, the first feasible solution ends the search, and the annealer is usually quicker.
        budget = replace(settings.budget.share(_SHORT_FRACTION).to_interrupt(), work_limit=_SHORT_WORK)
        if (samples := anneal(replace(settings, budget=budget))).certificate:
            return samples
    max_products = _MAX_PRODUCTS_PER_VARIABLE * len(problem.domain_sizes)
    max_entries = min(_MAX_ENTRIES, _ENTRIES_PER_SECOND * settings.budget.remaining_seconds)
    try:
        form = linearize_problem(problem, max_entries=max_entries, max_products=max_products)
    except NotLinearError:
        return anneal(settings)
    from qdsl.solvers.linear.hybrid import HybridSearch

    def anneal_from_incumbent(anneal_settings: Settings) -> Samples:
        if (solution := search.incumbent.solution) is None:
            return anneal(anneal_settings)
        warm_problem = replace(problem, initial=form.decode_solution(solution))
        settings.tracker.watch_reduction(warm_problem, problem)
        return anneal_problems([warm_problem], anneal_settings)[0]

    # The solvers for bins and rows only improve on their start, and choose their own cores.
    is_descent = select_solver(PRESOLVE.apply(problem)[0]).finds_only_best
    search = HybridSearch(form, settings, anneal_from_incumbent if is_descent else anneal, anneals_core=not is_descent)
    search.run_search()
    return search.collect_samples()

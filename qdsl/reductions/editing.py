"""Edits of a `Problem` that several reductions share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from qdsl._utils.arrays import Bools, Ints, compute_offsets
from qdsl.problem import Problem


def renumber_variables(problem: Problem, new_ids: Ints) -> Problem:
    """Replace each variable v by `new_ids[v]` in every block. The per-variable arrays are left to the caller."""
    return replace(
        problem,
        permutations=tuple(new_ids[group] for group in problem.permutations),
        definitions=tuple(
            replace(
                definition,
                variables=new_ids[definition.variables],
                expressions=definition.expressions.rename_variables(new_ids),
            )
            for definition in problem.definitions
        ),
        costs=tuple(replace(cost, polynomial=cost.polynomial.rename_variables(new_ids)) for cost in problem.costs),
        constraints=tuple(
            replace(block, expressions=block.expressions.rename_variables(new_ids)) for block in problem.constraints
        ),
        factors=tuple(replace(factors, scope=new_ids[factors.scope]) for factors in problem.factors),
        global_terms=tuple(replace(term, variables=new_ids[term.variables]) for term in problem.global_terms),
    )


def add_permutations(problem: Problem, groups: Sequence[Ints]) -> Problem:
    """Make each of `groups` a permutation. Its initial values are replaced by their ranks, which are distinct."""
    initial = None if problem.initial is None else problem.initial.copy()
    if initial is not None:
        for group in groups:
            initial[group] = np.argsort(np.argsort(initial[group], kind="stable"))
    return replace(problem, permutations=(*problem.permutations, *groups), initial=initial)


def split_row_mask(problem: Problem, row_indices: Ints) -> list[Bools]:
    """Return, for each constraint block, a mask of `row_indices`, which count through all the blocks."""
    starts = compute_offsets(np.array([len(block) for block in problem.constraints], np.int64))
    mask = np.zeros(starts[-1], bool)
    mask[row_indices] = True
    return np.split(mask, starts[1:-1]) if problem.constraints else []


def remove_rows(problem: Problem, row_indices: Ints) -> Problem:
    """Remove the rows `row_indices`, which count through all the constraint blocks."""
    blocks = zip(problem.constraints, split_row_mask(problem, row_indices), strict=True)
    return replace(
        problem,
        constraints=tuple(
            block.select(np.flatnonzero(~is_removed)) if is_removed.any() else block
            for block, is_removed in blocks
            if not is_removed.all()
        ),
    )


def mask_unpermuted_decisions(problem: Problem) -> Bools:
    """Return a mask of the variables that are decisions and belong to no permutation."""
    mask = np.arange(len(problem.domain_sizes)) < problem.decision_count
    for group in problem.permutations:
        mask[group] = False
    return mask

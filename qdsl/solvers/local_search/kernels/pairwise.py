"""The kernel for problems that consist only of unary and pairwise tables, such as graph colouring and n-queens.

A move's delta comes from the local costs alone, without the general kernel's propagation.
"""

from functools import partial

import numpy as np

from qdsl._utils.arrays import Array, Ints
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.kernels.base import FactorGraphKernel, KernelFactory
from qdsl.solvers.local_search.local_costs import commit_value, rebuild_local_costs
from qdsl.solvers.local_search.records import PairwiseModel
from qdsl.solvers.local_search.search_state import (
    Record,
    SearchContext,
    draw_threshold,
    record_acceptance,
    record_solution,
)
from qdsl.solvers.local_search.swaps import SwapIndex, build_swap_index, find_accepted_swap

_MOVE_WORK = 5


def match_pairwise(template: FactorGraphTemplate) -> KernelFactory | None:
    if not template.is_tabular or (template.graph.pairs.variables["slot"][template.graph.members] < 0).any():
        return None
    return partial(PairwiseKernel, template, build_swap_index(template))


class PairwiseKernel(FactorGraphKernel):
    def __init__(self, template: FactorGraphTemplate, swap_index: SwapIndex, rng: Array, top: int) -> None:
        super().__init__(template, 3 * _MOVE_WORK, rng, top)
        self._swap_index = swap_index._replace(cursor=swap_index.cursor.copy())

    def run_moves(self) -> None:
        run_pairwise_moves(self.graph.pairs, self._swap_index, self.context, self.state)


@kernel
def run_pairwise_moves(pairs: PairwiseModel, swap_index: SwapIndex, context: SearchContext, assignment: Ints) -> None:
    """Try every other value for each variable in order, by a swap if it is in a permutation."""
    search = context.search[0]
    while True:
        if search.is_stale or search.work >= search.next_update:
            rebuild_local_costs(pairs, search)
        is_last = search.work >= search.work_limit
        if record_solution(context, assignment, is_last) or is_last:
            return
        index = swap_index.cursor[0] = swap_index.cursor[0] + 1 if swap_index.cursor[0] + 1 < len(assignment) else 0
        variable = pairs.variables[index]
        search.work += _MOVE_WORK
        if variable.slot < 0:
            continue
        if variable.group >= 0:
            # Without an objective, the swaps of a variable with no conflict are seldom useful.
            is_conflict_free = (
                not search.has_objective
                and pairs.local_costs[variable.slot + variable.value_index] < search.min_weight / 2
            )
            if is_conflict_free and draw_integer(context.rng, variable.size // 4 + 1):
                continue
            partner, delta = find_accepted_swap(pairs, swap_index, index, search, context.rng)
            value_index = pairs.variables[partner].value_index
        else:
            partner = index
            value_index, delta = _find_accepted_value(pairs, variable, search, context.rng)
        if value_index != variable.value_index:
            before, old_index = search.objective, variable.value_index
            for is_partner in range(1 + (partner != index)):
                commit_value(
                    pairs,
                    search,
                    pairs.variables[partner if is_partner else index],
                    old_index if is_partner else value_index,
                )
            record_acceptance(search, search.objective - before, delta)


@helper
def _find_accepted_value(pairs: PairwiseModel, variable: Record, search: Record, rng: Array) -> tuple[int, float]:
    """Return the first accepted value, scanning from a random one, and its delta; else the current value."""
    current_cost, value_index, trial_count = (
        pairs.local_costs[variable.slot + variable.value_index],
        draw_integer(rng, variable.size),
        0,
    )
    accepted, accepted_delta = variable.value_index, 0.0
    while trial_count < variable.size and accepted == variable.value_index:
        value_index, trial_count = value_index + 1 if value_index + 1 < variable.size else 0, trial_count + 1
        delta = pairs.local_costs[np.uint64(variable.slot + value_index)] - current_cost
        if delta <= draw_threshold(rng, search.temperature):
            accepted, accepted_delta = value_index, delta
    search.move_count += trial_count
    search.work += _MOVE_WORK * trial_count
    return accepted, accepted_delta

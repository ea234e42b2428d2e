"""The kernel for the quadratic assignment problem (QAP): one permutation under `sum W[i, j] * T[p[i], p[j]]`.

All pairs share a table, so a swap changes the local costs by one outer product. An asymmetric table, or a few distinct
ones, give one layer each.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, find_unique_rows
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.local_search.factor_graph import FactorGraphTemplate
from qdsl.solvers.local_search.kernels.base import CostModel, KernelFactory, SearchKernel, draw_assignment
from qdsl.solvers.local_search.search_state import SearchContext, draw_threshold, record_acceptance, record_solution

_MAX_LAYERS = 4
_MOVE_WORK = 4


class Layers(NamedTuple):
    """Each pair appears twice, once from each end. Table rows are padded to a multiple of the vector width."""

    weights: Floats  # (layers, n, n)
    tables: Floats  # (layers, n, padded n)
    interactions: Floats  # (layers, n, n): the delta that local costs omit when two values are swapped
    biases: Floats  # (n, padded n)


def match_qap(template: FactorGraphTemplate) -> KernelFactory | None:
    pairs, n = template.graph.pairs, template.problem.decision_count
    if not template.is_tabular or pairs.has_hard_links or not template.is_one_permutation:
        return None
    distinct, layer = find_unique_rows(np.column_stack([pairs.links["offset"], pairs.links["stride"]]))
    if len(distinct) > _MAX_LAYERS:
        return None
    weights = np.zeros((len(distinct), n, n))
    np.add.at(weights, (layer, template.link_owners, pairs.links["other"]), pairs.links["weight"])
    tables, biases = np.zeros((len(distinct), n, n + -n % 4)), np.zeros((n, n + -n % 4))
    square = tables[:, :, :n]
    for layer_index, link in enumerate(distinct):
        square[layer_index] = template.get_table(link)
    square[:, np.arange(n), np.arange(n)] = 0  # no permutation reaches these, and they may be huge
    biases[:, :n] = template.to_bias_matrix()
    return partial(QapKernel, template, Layers(weights, tables, square + square.transpose(0, 2, 1), biases))


class QapKernel(SearchKernel):
    def __init__(self, template: FactorGraphTemplate, layers: Layers, rng: Array, top: int) -> None:
        n = template.problem.decision_count
        cost_model = CostModel(n * (n - 1) // 2, n * n * _MOVE_WORK)
        super().__init__(cost_model, draw_assignment(template.problem, rng), rng, top)
        self._layers, self._constant = layers, template.constant
        self._local_costs, self._shift = layers.biases.copy(), layers.biases[0].copy()
        self._cursor = np.array([0, 1])
        self.recompute_sums()

    def run_moves(self) -> None:
        run_qap_moves(self._layers, self._local_costs, self._shift, self._cursor, self.context, self.state)

    def recompute_sums(self) -> None:
        layers, current = self._layers, (np.arange(len(self.state)), self.state)
        self._local_costs[:] = layers.biases + (layers.weights.transpose(0, 2, 1) @ layers.tables[:, self.state]).sum(
            axis=0
        )
        self.search["objective"] = self._constant + (self._local_costs[current] + layers.biases[current]).sum() / 2


@kernel
def run_qap_moves(
    layers: Layers, local_costs: Floats, shift: Floats, cursor: Ints, context: SearchContext, assignment: Ints
) -> None:
    """Try every swap in cyclic order."""
    search, n = context.search[0], len(assignment)
    first, second = cursor[0], cursor[1]
    while (
        not record_solution(context, assignment, search.work >= search.work_limit) and search.work < search.work_limit
    ):
        if second == n:
            first = first + 1 if first + 2 < n else 0
            second = first + 1
        partner, delta = _find_accepted_swap(
            layers, local_costs, assignment, first, second, search.temperature, context.rng
        )
        trial_count = min(partner + 1, n) - second
        second += trial_count
        search.move_count += trial_count
        search.work += 8 + trial_count * (_MOVE_WORK + len(layers.weights) - 1)
        if partner < n:
            search.work += _apply_swap(layers, local_costs, shift, assignment, first, partner)
            search.objective += delta
            record_acceptance(search, delta, delta)
    cursor[0], cursor[1] = first, second


@helper
def _find_accepted_swap(
    layers: Layers, local_costs: Floats, assignment: Ints, first: int, second: int, temperature: float, rng: Array
) -> tuple[np.int64, float]:
    """Return the next accepted partner of `first`, from `second` on, and its delta; n if there is none."""
    first_index, first_value = np.uint64(first), np.uint64(assignment[first])
    for other in range(np.uint64(second), np.uint64(len(assignment))):
        value_index = np.uint64(assignment[other])
        delta = (local_costs[first_index, value_index] - local_costs[first_index, first_value]) + (
            local_costs[other, first_value] - local_costs[other, value_index]
        )
        for layer in range(len(layers.weights)):
            delta += layers.weights[layer, first_index, other] * layers.interactions[layer, first_value, value_index]
        if delta <= draw_threshold(rng, temperature):
            return np.int64(other), delta
    return np.int64(len(assignment)), 0.0


@helper(fastmath=True)
def _apply_swap(layers: Layers, local_costs: Floats, shift: Floats, assignment: Ints, first: int, second: int) -> int:
    """Swap the values of `first` and `second`, update `local_costs`, and return the work."""
    first_index, other, rows = np.uint64(first), np.uint64(second), 0
    first_value, value_index = np.uint64(assignment[first_index]), np.uint64(assignment[other])
    for layer in range(len(layers.weights)):
        for column in range(len(shift)):
            shift[column] = layers.tables[layer, value_index, column] - layers.tables[layer, first_value, column]
        for row in range(len(assignment)):
            weight = layers.weights[layer, first_index, row] - layers.weights[layer, other, row]
            if weight != 0:
                rows += 1
                for column in range(len(shift)):
                    local_costs[row, column] += weight * shift[column]
    assignment[first_index], assignment[other] = value_index, first_value
    return 20 + len(assignment) + rows * (3 + len(shift) // 6)

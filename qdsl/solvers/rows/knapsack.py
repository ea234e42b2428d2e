"""Annealing on the core of a knapsack with a few dense rows.

A step flips one item, and then draws a second flip among all core items by their energies, which are computed in
single precision with SIMD instructions. Flipping the same item again leaves the state unchanged.
"""

import bisect
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Bools, Floats
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_integer
from qdsl.solvers.rows.penalties import adapt_penalties
from qdsl.solvers.rows.search import CoreSearch

_CORE_WIDTH = 4.0
"""The largest reduced cost in the core, as a multiple of the initial temperature."""
_MAX_CORE_SIZE = 255
_LANE_COUNT = 32
"""The vectorised loops have no remainder if the core and one empty item fill a multiple of this."""
_NOISE_COUNT = 4096
_UPDATE_PERIOD, _PENALTY_GROWTH, _PENALTY_DECAY = 16, 1.002, 0.97
_INFINITY = np.float32(1e30)


class Items(NamedTuple):
    """Each cost and entry is the change from flipping the item in the current state. Padding items are empty."""

    costs: Floats
    entries: Floats  # (items, rows)
    single_costs: Array
    single_entries: Array  # (rows, items)
    is_flipped: Bools
    is_best_flipped: Bools
    excesses: Floats
    prices: Floats
    penalties: Floats
    initial_penalties: Floats
    totals: Floats
    """The current cost and the best feasible one, relative to the start."""
    noise: Array
    """Gumbel variates: subtracting them from energies and taking the minimum draws from the Boltzmann distribution."""
    energies: Array
    violations: Array


class KnapsackSearch(CoreSearch):
    def search_core(self, slices: Iterator[tuple[float, int]]) -> None:
        if self.objective == math.inf:
            self.complete_choice()
        if not 0 < (gap := self.objective - self.prices.bound) < math.inf:
            return
        program, reduced_costs = self.program, self.prices.reduced_costs
        initial, final = self.choose_temperatures(gap)
        flip_costs = reduced_costs[self.chosen ^ 1] / initial
        lane_count = _LANE_COUNT * math.ceil(
            (min(int(np.count_nonzero(flip_costs < _CORE_WIDTH)), _MAX_CORE_SIZE) + 1) / _LANE_COUNT
        )
        members = np.argsort(flip_costs + self.generator.random(len(flip_costs)))[: lane_count - 1]
        core, start = program.build_core(program.mask_options(self.chosen[members] ^ 1), self.chosen)
        signs, magnitudes = 1 - 2.0 * (start % 2), program.row_magnitudes
        costs, entries = np.zeros(lane_count), np.zeros((lane_count, len(core.limits)))
        costs[: len(start)] = (core.costs[start ^ 1] - core.costs[start]) / initial
        columns, rows = core.entry_options // 2, core.entry_rows
        entries[columns, rows] = signs[columns] * core.entry_values / magnitudes[rows]
        single_costs = np.where(np.arange(lane_count) <= len(start), costs, _INFINITY).astype(np.float32)
        items = Items(  # type: ignore[call-arg]
            costs,
            entries,
            single_costs,
            np.ascontiguousarray(entries.T, np.float32),
            *np.zeros((2, lane_count), bool),
            core.compute_excesses(start) / magnitudes,
            self.prices.duals * magnitudes / initial,
            *np.ones((2, len(magnitudes))),
            np.zeros(2),
            self.generator.gumbel(size=_NOISE_COUNT + lane_count).astype(np.float32),
            *np.zeros((2, lane_count), np.float32),
        )
        for progress, work in slices:
            best_cost, step_count = items.totals[1], int(work / (40 + lane_count * (4 + len(magnitudes)) / 6)) + 1
            run_flips(items, len(start), (final / initial) ** progress, step_count, self.rng)
            if items.totals[1] < best_cost:
                self.offer_core_choice(core, start ^ items.is_best_flipped[: len(start)])

    def complete_choice(self) -> None:
        """Choose the shortest feasible prefix of the items, by their ratio of cost to priced entries."""
        program, reduced_costs = self.program, self.prices.reduced_costs
        costs = program.costs[1::2] - program.costs[::2]
        values = np.maximum(costs - reduced_costs[1::2] + reduced_costs[::2], 1e-12 * np.abs(costs).max())
        ranks = np.argsort(np.argsort(costs / values))

        def choose_prefix(count: int) -> Array:
            return program.group_starts[:-1] + ((ranks < count) | (costs <= 0))

        count = bisect.bisect_left(
            range(len(ranks)), True, key=lambda count: bool((program.compute_excesses(choose_prefix(count)) <= 0).all())
        )
        self.offer_choice(choose_prefix(count))


@kernel(fastmath=True)
def run_flips(items: Items, item_count: int, temperature: float, step_count: int, rng: Array) -> None:
    energies, violations, excesses, totals = items.energies, items.violations, items.excesses, items.totals
    lane_count, zero, scale = np.uint64(len(energies)), np.float32(0), np.float32(temperature)
    for step in range(step_count):
        if step % _UPDATE_PERIOD == 0:
            adapt_penalties(items.penalties, items.initial_penalties, excesses, _PENALTY_GROWTH, _PENALTY_DECAY)
        first, noise_start = draw_integer(rng, item_count), np.uint64(draw_integer(rng, _NOISE_COUNT))
        for lane in range(lane_count):
            violations[lane] = zero
        violation = 0.0
        for row in range(len(excesses)):
            excess, weight = (
                np.float32(excesses[row] + items.entries[first, row]),
                items.prices[row] + items.penalties[row],
            )
            violation += weight * max(excesses[row], 0.0)
            single_weight = np.float32(weight)
            for lane in range(lane_count):
                violations[lane] += single_weight * max(excess + items.single_entries[row, lane], zero)
        violations[first] = _INFINITY
        cutoff, improving_count, accepted_count = np.float32(totals[1] - totals[0] - items.costs[first]), 0, 0
        threshold = np.float32(violation - items.costs[first]) - scale * items.noise[noise_start + np.uint64(first)]
        for lane in range(lane_count):
            energies[lane] = items.single_costs[lane] + violations[lane] - scale * items.noise[noise_start + lane]
            accepted_count += np.int32(energies[lane] < threshold)  # type: ignore[assignment]
            improving_count += np.int32((violations[lane] == zero) & (items.single_costs[lane] < cutoff))  # type: ignore[assignment]
        if improving_count:
            for second in range(item_count + 1):
                if violations[second] == zero:
                    _record_pair(items, first, second)
        if accepted_count:
            second = 0
            for candidate in range(item_count + 1):
                if energies[candidate] < threshold:
                    second, threshold = candidate, energies[candidate]
            _flip_item(items, first)
            _flip_item(items, second)


@helper
def _record_pair(items: Items, first: int, second: int) -> None:
    """Record the state after flipping both items if, in double precision, it is feasible and the best so far."""
    cost = items.totals[0] + items.costs[first] + items.costs[second]
    if cost >= items.totals[1] - 1e-9:
        return
    for row in range(len(items.excesses)):
        if items.excesses[row] + items.entries[first, row] + items.entries[second, row] > 0:
            return
    items.totals[1] = cost
    for item in range(len(items.costs)):
        items.is_best_flipped[item] = items.is_flipped[item] != ((item == first) | (item == second))


@helper
def _flip_item(items: Items, item: int) -> None:
    items.totals[0] += items.costs[item]
    items.costs[item], items.single_costs[item] = -items.costs[item], -items.single_costs[item]
    items.is_flipped[item] = not items.is_flipped[item]
    for row in range(len(items.excesses)):
        items.excesses[row] += items.entries[item, row]
        items.entries[item, row], items.single_entries[row, item] = (
            -items.entries[item, row],
            -items.single_entries[row, item],
        )

"""Annealing with ejection chains for assignment with capacities, after Yagiura, Ibaraki and Glover (2004).

A chain moves one job to another row, and then repeatedly ejects the job that best restores the load of the row that
has just received one. Jobs cost their reduced costs, and unused capacity its price, so partial chains are comparable.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from qdsl._utils.arrays import Array, Floats, Ints, compute_offsets, concatenate_ranges
from qdsl.solvers.jit.compile import helper, kernel
from qdsl.solvers.jit.rng import draw_exponential, draw_integer
from qdsl.solvers.rows.penalties import adapt_penalties
from qdsl.solvers.rows.search import CoreSearch

_CORE_WIDTH = 7.0
"""The largest reduced cost in the core, as a multiple of the initial temperature."""
_INITIAL_GAP_RATIO = 0.1
"""Until a choice is feasible, the gap is taken as this multiple of the mean reduced cost, for each row."""
_MAX_CHAIN_LENGTH, _MAX_SCANNED_JOBS = 6, 40
_UPDATE_PERIOD, _PENALTY_GROWTH, _PENALTY_DECAY = 32, 1.002, 0.95
_OPTION = np.dtype([("reduced_cost", float), ("size", float), ("cost", float), ("row", np.uint32), ("job", np.uint32)])


class Jobs(NamedTuple):
    """The last row has no limit, and takes the options that have no entry."""

    starts: Ints
    options: Array
    """`_OPTION` records. Those of a job are sorted by reduced cost."""
    chosen: Ints
    best_chosen: Ints
    excesses: Floats
    prices: Floats
    penalties: Floats
    initial_penalties: Floats
    member_starts: Ints
    member_ends: Ints
    members: Ints
    """For each row, the chosen options in it."""
    totals: Floats
    """The current cost and the best feasible one."""
    chain: Ints
    """The options that the current chain has replaced."""


class AssignmentSearch(CoreSearch):
    def search_core(self, slices: Iterator[tuple[float, int]]) -> None:
        program, prices, is_feasible = self.program, self.prices, self.objective < math.inf
        row_count, gap = len(program.limits), self.objective - prices.bound
        if not is_feasible:
            gap = _INITIAL_GAP_RATIO * row_count * (prices.reduced_costs.mean() or np.ptp(program.costs))
        if not gap > 0:
            return
        initial, final = self.choose_temperatures(gap)
        core, start = program.build_core(
            prices.reduced_costs <= (_CORE_WIDTH * initial if is_feasible else math.inf), self.chosen
        )
        if not len(start):
            core, start = program.build_core(prices.reduced_costs < math.inf, self.chosen)
        options = np.zeros(len(core.costs), _OPTION)
        options["reduced_cost"], options["cost"] = prices.reduced_costs[core.labels], core.costs
        options["job"], options["row"] = core.groups, row_count
        options["size"][core.entry_options], options["row"][core.entry_options] = core.entry_values, core.entry_rows
        order = np.lexsort((options["reduced_cost"], core.groups))
        options, chosen = options[order], np.argsort(order)[start]
        member_starts = compute_offsets(np.bincount(options["row"], minlength=row_count + 1))[:-1]
        member_counts, members = (
            np.bincount(options["row"][chosen], minlength=row_count + 1),
            np.zeros(len(options), np.int64),
        )
        members[concatenate_ranges(member_starts, member_counts)] = chosen[
            np.argsort(options["row"][chosen], kind="stable")
        ]
        penalties = np.append(initial / program.row_magnitudes, 0)
        jobs = Jobs(
            core.group_starts,
            options,
            chosen,
            chosen.copy(),
            np.append(core.compute_excesses(start), 0),
            np.append(prices.duals, 0),
            penalties + np.append(prices.duals, 0),
            penalties,
            member_starts,
            member_starts + member_counts,
            members,
            np.array([0, 0 if is_feasible else np.finfo(float).max], float),
            np.zeros(_MAX_CHAIN_LENGTH, np.int64),
        )
        for progress, work in slices:
            best_cost = jobs.totals[1]
            run_ejection_chains(jobs, initial * (final / initial) ** progress, work, self.rng)
            if jobs.totals[1] < best_cost:
                self.offer_core_choice(core, order[jobs.best_chosen])
        self.offer_core_choice(core, order[jobs.chosen])


@kernel(fastmath=True)
def run_ejection_chains(jobs: Jobs, temperature: float, work_limit: int, rng: Array) -> None:
    options, work, chain_count = jobs.options, 0, 0
    period = max(_UPDATE_PERIOD, len(jobs.excesses))
    while work < work_limit:
        chain_count += 1
        if chain_count % period == 0:
            adapt_penalties(jobs.penalties, jobs.initial_penalties, jobs.excesses, _PENALTY_GROWTH, _PENALTY_DECAY)
        job = draw_integer(rng, len(jobs.chosen))
        new = jobs.starts[job] + draw_integer(rng, jobs.starts[job + 1] - jobs.starts[job] - 1)
        new += new >= jobs.chosen[job]
        origin, allowance, length = options[jobs.chosen[job]].row, temperature * draw_exponential(rng), 0
        work += 30
        while new >= 0:
            jobs.chain[length] = jobs.chosen[options[new].job]
            allowance -= _choose_option(jobs, new)
            length, row = length + 1, options[new].row
            if allowance > 0:
                work += _commit_chain(jobs, length)
                length = 0
                break
            # At best, the rest of the chain fills both of its ends exactly.
            origin_cost = 0.0 if origin == row else _compute_row_cost(jobs, origin, jobs.excesses[origin])
            if length == _MAX_CHAIN_LENGTH:
                break
            new, scan_work = _find_ejection(jobs, row, allowance, origin_cost, rng)
            work += scan_work
        for position in range(length - 1, -1, -1):
            _choose_option(jobs, jobs.chain[position])


@helper(fastmath=True)
def _compute_row_cost(jobs: Jobs, row: int, excess: float) -> float:
    return max(excess * jobs.penalties[row], -excess * jobs.prices[row])


@helper(fastmath=True)
def _choose_option(jobs: Jobs, index: int) -> float:
    """Move a job to the option `index`, without updating `members`. Return the change of energy."""
    new = jobs.options[np.uint64(index)]
    old, jobs.chosen[new.job] = jobs.options[np.uint64(jobs.chosen[new.job])], index
    delta = new.reduced_cost - old.reduced_cost
    for row, size in ((old.row, -old.size), (new.row, new.size)):
        delta += _compute_row_cost(jobs, row, jobs.excesses[row] + size) - _compute_row_cost(
            jobs, row, jobs.excesses[row]
        )
        jobs.excesses[row] += size
    return delta


@helper(fastmath=True)
def _find_ejection(jobs: Jobs, row: int, allowance: float, origin_cost: float, rng: Array) -> tuple[int, int]:
    """Return the new option of a job that leaves `row`, or -1, and the work.

    That is the best which ends the chain within `allowance`, or else the best which may if `origin_cost` is recovered.
    """
    options, excess, start, end = jobs.options, jobs.excesses[row], jobs.member_starts[row], jobs.member_ends[row]
    if end - start > _MAX_SCANNED_JOBS:
        start += draw_integer(rng, end - start - _MAX_SCANNED_JOBS + 1)
        end = start + _MAX_SCANNED_JOBS
    row_cost, work = _compute_row_cost(jobs, row, excess), 40 + 5 * (end - start)
    best_final, final_delta, best_partial, partial_delta = -1, allowance, -1, allowance + origin_cost
    for position in range(np.uint64(start), np.uint64(end)):
        index = jobs.members[position]
        old = options[np.uint64(index)]
        removal_delta = _compute_row_cost(jobs, row, excess - old.size) - row_cost - old.reduced_cost
        if removal_delta >= allowance + origin_cost or jobs.chosen[old.job] != index:
            continue
        for other in range(jobs.starts[old.job], jobs.starts[old.job + 1]):
            new = options[np.uint64(other)]
            delta = removal_delta + new.reduced_cost
            if delta >= allowance + origin_cost:
                break
            if other == index:
                continue
            work += 10
            if delta < partial_delta:
                best_partial, partial_delta = other, delta
            target_excess = jobs.excesses[new.row]
            delta += _compute_row_cost(jobs, new.row, target_excess + new.size) - _compute_row_cost(
                jobs, new.row, target_excess
            )
            if delta < final_delta:
                best_final, final_delta = other, delta
    return (best_final if best_final >= 0 else best_partial), work


@helper(inline=False)
def _commit_chain(jobs: Jobs, length: int) -> int:
    """Update the members and the cost, record the state if it is the best, and return the work."""
    options, members = jobs.options, jobs.members
    for index in jobs.chain[:length]:
        old, new_index = options[index], jobs.chosen[options[index].job]
        position, new = jobs.member_starts[old.row], options[new_index]
        while members[position] != index:
            position += 1
        jobs.member_ends[old.row] -= 1
        members[position] = members[jobs.member_ends[old.row]]
        members[jobs.member_ends[new.row]] = new_index
        jobs.member_ends[new.row] += 1
        jobs.totals[0] += new.cost - old.cost
    if jobs.totals[0] < jobs.totals[1]:
        for excess in jobs.excesses:
            if excess > 0:
                return 40 * length
        jobs.totals[1] = jobs.totals[0]
        for job in range(len(jobs.chosen)):
            jobs.best_chosen[job] = jobs.chosen[job]
    return 40 * length

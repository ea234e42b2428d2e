"""The relaxation of a scheduling problem to constant lags and durations: its bounds, and its makespan instance."""

from functools import cached_property

import numpy as np

from qdsl._utils.arrays import Bools, Floats, Ints, group_equal_rows
from qdsl.lowering.common_step import find_common_steps
from qdsl.problem.dependencies import list_variables
from qdsl.problem.resources import add_load_tolerance, round_up_to_steps
from qdsl.solvers.scheduling.justification import ListSearch
from qdsl.solvers.scheduling.makespan import (
    NEVER,
    Arcs,
    MakespanInstance,
    bound_by_load,
    build_arcs,
    propagate_times,
)
from qdsl.solvers.scheduling.population import LocalSearch
from qdsl.solvers.scheduling.precedences import bound_expressions
from qdsl.solvers.scheduling.structure import SchedulingProblem, find_cliques
from qdsl.solvers.scheduling.tabu import TabuSearch, index_pairs

_MAX_MACHINE_PAIRS = 20_000_000
_MAX_SETUP_MACHINE_SIZE = 500
"""The triangle inequality is checked in cubic time."""
_MAX_CAPACITY = 2**52


class Relaxation:
    """Every lag, duration and demand is at its lower bound, and every capacity at its upper bound."""

    def __init__(self, scheduling: SchedulingProblem) -> None:
        self._scheduling, graph, count = scheduling, scheduling.graph, scheduling.task_count
        is_inner = graph.arcs.tail >= 0
        self._tail, self._head, self._lag = (x[is_inner] for x in (graph.arcs.tail, graph.arcs.head, graph.min_lags))
        self._predecessors, self._successors = self._build_arcs(np.ones(count, bool))
        self.release = graph.earliest.copy()
        np.maximum.at(self.release, graph.arcs.head[~is_inner], graph.min_lags[~is_inner])
        propagate_times(self._predecessors, self.release, np.arange(count))
        self._latest = -self._propagate_backwards(-graph.latest)
        self._relax_intervals()
        self._sink, self._has_time_cost = self._find_objective_task()
        self._delivery = -self._latest
        if self._sink is not None:
            self._delivery = self._propagate_backwards(np.where(np.arange(count) == self._sink, 0, NEVER // 4))
        self._makespan_bound = 0 if self._sink is None else self._bound_makespan(self._delivery)

    def _build_arcs(self, is_selected: Bools) -> tuple[Arcs, Arcs]:
        mask, new_ids, count = is_selected[self._head], np.cumsum(is_selected) - 1, int(is_selected.sum())
        tail, head, lag = new_ids[self._tail[mask]], new_ids[self._head[mask]], self._lag[mask]
        return build_arcs(head, tail, lag, count), build_arcs(tail, head, lag, count)

    def _propagate_backwards(self, times: Ints) -> Ints:
        propagate_times(self._successors, times, np.arange(len(times))[::-1].copy())
        return times

    def _relax_intervals(self) -> None:
        """Keep the intervals that certainly exist and have a constant offset, with demands scaled to integers."""
        problem, intervals = self._scheduling.problem, self._scheduling.intervals
        duration = round_up_to_steps(bound_expressions(intervals.duration, problem)[0])
        demand, capacity = (bound_expressions(each, problem) for each in (intervals.demand, intervals.capacity))
        steps = find_common_steps(demand[0], intervals.resource, len(intervals.capacity))
        limits = np.floor(add_load_tolerance(capacity[1] / steps))
        is_usable = limits < _MAX_CAPACITY
        is_usable[intervals.resource[demand[0] < 0]] = False
        is_kept = (intervals.start >= 0) & (intervals.offset.term_counts == 0) & is_usable[intervals.resource]
        is_kept &= (duration > 0) & (demand[0] > 0)
        is_idle = (duration <= 0) | (demand[1] == 0)
        self._keeps_all_intervals = bool((is_kept | is_idle).all())
        self._task, self._resource = intervals.start[is_kept], intervals.resource[is_kept]
        self._offset, self._duration = round_up_to_steps(intervals.offset.constant[is_kept]), duration[is_kept]
        self._demand = np.rint(demand[0] / steps[intervals.resource])[is_kept].astype(np.int64)
        self._capacity = np.where(is_usable, limits, 0).astype(np.int64)

    def _find_objective_task(self) -> tuple[int | None, bool]:
        """Return the task whose time the objective increases with if it reads nothing else, and if it reads any."""
        problem, graph = self._scheduling.problem, self._scheduling.graph
        cost = problem.sum_costs().merge_terms(problem.domain_sizes <= 2)
        if not all([block.is_hard for block in problem.constraints] + [each.is_hard for each in problem.factors]):
            return None, True
        variables = list_variables(cost)
        if len(variables) == 1 and self._scheduling.is_time[variables[0]] and cost.blocks[0].coefficient[0] > 0:
            return int(graph.task[np.searchsorted(graph.variables, variables[0])]), True
        return None, len(variables) > 0

    def _bound_makespan(self, delivery: Ints) -> int:
        bound = int((self.release + delivery).max())
        for members in group_equal_rows(self._resource):
            task, offset, capacity = self._task[members], self._offset[members], self._capacity[self._resource[members]]
            if capacity[0] > 0:
                columns = self.release[task] + offset, delivery[task] - offset, self._duration[members]
                bound = max(bound, bound_by_load(*columns, self._demand[members], int(capacity[0])))
        return bound

    @cached_property
    def is_infeasible(self) -> bool:
        return bool((self._demand > self._capacity[self._resource]).any()) or self._bound_makespan(-self._latest) > 0

    def compute_lower_bound(self) -> float:
        """Return a lower bound of the objective, from the critical path and the loads of the resources."""
        scheduling, problem, graph = self._scheduling, self._scheduling.problem, self._scheduling.graph
        if self._sink is not None:
            values: Floats = np.zeros((1, len(problem.domain_sizes)))
            values[0, graph.variables] = np.where(graph.task == self._sink, self._makespan_bound - graph.origin, 0)
            return float(sum(each.polynomial.evaluate(values)[0, 0] for each in problem.costs))
        if scheduling.is_regular and not len(scheduling.modes):
            return float(graph.remainder.evaluate(scheduling.encode_times(self.release[None]))[0][0])
        return problem.compute_lower_bound()

    @cached_property
    def _is_searched(self) -> Bools:
        """The tasks that use a resource, or precede one that does. The others just follow them."""
        distances = self._propagate_backwards(np.where(self._scheduling.uses_resource, 0, NEVER))
        return distances > NEVER // 2

    def select_starts(self, times: Ints) -> Ints:
        """Return those of all tasks' `times` that the makespan instance has."""
        return times[self._is_searched]

    def complete_times(self, starts: Ints) -> Ints:
        """Return the times of all tasks for each row of `starts`, which is a solution of the makespan instance."""
        times = np.tile(self.release, (len(starts), 1))
        times[:, self._is_searched] = starts
        for row in times:
            propagate_times(self._predecessors, row, np.arange(len(row)))
        return times

    def match_search(self) -> tuple[LocalSearch, bool] | None:
        """Return a specialised search of the relaxation if one applies, and whether that is the whole problem."""
        scheduling, count, is_searched = self._scheduling, self._scheduling.task_count, self._is_searched
        if len(scheduling.modes) or (self._sink is None and self._has_time_cost) or self._offset.any():
            return None
        if not is_searched.any() or len(self._capacity) * count > _MAX_MACHINE_PAIRS:
            return None
        duration, demands = np.zeros(count, np.int64), np.zeros((len(self._capacity), count), np.int64)
        duration[self._task] = self._duration
        np.add.at(demands, (self._resource, self._task), self._demand)
        if (duration[self._task] != self._duration).any() or (demands > self._capacity[:, None]).any():
            return None
        is_binding = demands.sum(axis=1) > self._capacity
        demands, capacity = demands[is_binding], self._capacity[is_binding]
        duration *= demands.any(axis=0)
        remainder = scheduling.graph.remainder
        is_exact = self._keeps_all_intervals and not (
            any(map(len, remainder.constraints)) or any(map(len, remainder.factors))
        )
        is_exact &= bool((scheduling.disjunctions.second >= 0).all())
        if tabu := self._match_machines(duration, demands, capacity):
            return tabu, is_exact
        if len(scheduling.task_pairs.first):
            return None
        return ListSearch(self._build_instance(duration), demands[:, is_searched], capacity), is_exact

    def _build_instance(self, duration: Ints) -> MakespanInstance:
        mask = self._is_searched
        columns = self.release[mask], self._delivery[mask], self._latest[mask], duration[mask]
        return MakespanInstance(*columns, *self._build_arcs(mask), self._makespan_bound)

    def _match_machines(self, duration: Ints, demands: Ints, capacity: Ints) -> TabuSearch | None:
        """Match tasks that each need at most one resource, on which no two fit together."""
        pairs, is_searched, is_user = self._scheduling.task_pairs, self._is_searched, demands > 0
        smallest = np.sort(np.where(is_user, demands, capacity[:, None]), axis=1)[:, :2]
        if (is_user.sum(axis=0) > 1).any() or (smallest.sum(axis=1) <= capacity).any() or (self._lag < 0).any():
            return None
        machine = (np.arange(1, len(capacity) + 1) @ is_user) - 1
        cliques = find_cliques(pairs, len(machine)) if len(pairs.first) else None
        if cliques:
            if (cliques.label[pairs.first] < 0).any() or (machine[cliques.before] >= 0).any():
                return None
            machine = np.where(cliques.label >= 0, len(capacity) + cliques.label, machine)
            duration = duration + cliques.min_gap
        machines, pair_count = index_pairs(machine[is_searched])
        if pair_count > _MAX_MACHINE_PAIRS:
            return None
        if cliques:
            before, after = ((np.cumsum(is_searched) - 1)[tasks] for tasks in (cliques.before, cliques.after))
            setups = np.zeros(pair_count, np.int64)
            setups[machines.pair_offset[before] + machines.column[after]] = cliques.gap - duration[cliques.before]
            machines = machines._replace(setups=setups)
            for tasks in group_equal_rows(machines.machine):
                if machines.machine[tasks[0]] >= len(capacity):
                    matrix = setups[machines.pair_offset[tasks, None] + machines.column[tasks]]
                    if not _is_metric(matrix + duration[is_searched][tasks, None]):
                        return None
        return TabuSearch(self._build_instance(duration), machines, pair_count)


def _is_metric(gaps: Ints) -> bool:
    """Return True if `gaps` obey the triangle inequality, so that those between adjacent tasks imply the rest."""
    if len(gaps) > _MAX_SETUP_MACHINE_SIZE:
        return False
    return all((gaps <= gaps[:, [middle]] + gaps[middle]).all() for middle in range(len(gaps)))

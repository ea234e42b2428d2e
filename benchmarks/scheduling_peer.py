"""CP-SAT on one scheduling instance, read as JSON from standard input. It prints the objective, or `inf`.

It runs in a process of its own, since OR-Tools and highspy can clash in one.
"""

import itertools
import json
import math
import sys
from collections import defaultdict
from typing import Any

from ortools.sat.python import cp_model

type Params = dict[str, Any]

WORKER_COUNT = 8


def _add_fixed_tasks(model: Any, params: Params) -> tuple[list[Any], list[Any]]:
    windows = zip(params["release"], params["deadline"], params["duration"], strict=True)
    begin = [model.new_int_var(release, deadline - duration, "") for release, deadline, duration in windows]
    tasks = list(zip(begin, params["duration"], strict=True))
    finish = [start + duration for start, duration in tasks]
    if "profit" in params:
        accepted = [model.new_bool_var("") for _ in tasks]
        optional = [model.new_optional_fixed_size_interval_var(*t, x, "") for t, x in zip(tasks, accepted, strict=True)]
        model.add_cumulative(optional, [1] * len(tasks), 3)
        model.minimize(sum(profit * (1 - x) for profit, x in zip(params["profit"], accepted, strict=True)))
        return begin, finish
    intervals = [model.new_fixed_size_interval_var(*task, "") for task in tasks]
    for demand, capacity in zip(params.get("demand", []), params.get("capacity", []), strict=True):
        model.add_cumulative(intervals, demand, capacity)
    for machine in set(params.get("machine", [])):
        members = [task for task, other in enumerate(params["machine"]) if other == machine]
        outages = [params["outage"][machine]] if "outage" in params else []
        fixed = [model.new_fixed_size_interval_var(start, end - start, "") for start, end in outages]
        model.add_no_overlap([intervals[task] for task in members] + fixed)
        for a, b in itertools.combinations(members if "setup" in params else [], 2):
            is_ordered, setup = model.new_bool_var(""), params["setup"][params["family"][a]][params["family"][b]]
            model.add(finish[a] + setup <= begin[b]).only_enforce_if(is_ordered)
            model.add(finish[b] + setup <= begin[a]).only_enforce_if(~is_ordered)
    return begin, finish


def _add_multi_mode_tasks(model: Any, params: Params) -> tuple[list[Any], list[Any]]:
    begin, finish = ([model.new_int_var(0, params["horizon"], "") for _ in params["durations"]] for _ in range(2))
    intervals, choices = {}, {}
    for task, durations in enumerate(params["durations"]):
        for mode, duration in enumerate(durations):
            choices[task, mode] = choice = model.new_bool_var("")
            intervals[task, mode] = model.new_optional_fixed_size_interval_var(begin[task], duration, choice, "")
        model.add_exactly_one(choices[task, mode] for mode in range(len(durations)))
        model.add(finish[task] == begin[task] + sum(d * choices[task, mode] for mode, d in enumerate(durations)))
    if "machines" in params:
        by_machine = defaultdict(list)
        for (task, mode), interval in intervals.items():
            by_machine[params["machines"][task][mode]].append(interval)
        for members in by_machine.values():
            model.add_no_overlap(members)
    else:
        for demands, capacity in zip(params["demands"], params["capacity"], strict=True):
            model.add_cumulative(list(intervals.values()), [demands[task][mode] for task, mode in intervals], capacity)
        model.add(sum(params["cost"][task][mode] * x for (task, mode), x in choices.items()) <= params["budget"])
    return begin, finish


def solve_instance(params: Params, seconds: float, seed: int) -> float:
    model = cp_model.CpModel()
    begin, finish = (_add_multi_mode_tasks if "durations" in params else _add_fixed_tasks)(model, params)
    horizon = 2 * params.get("horizon", max(params.get("deadline", [0])))
    for arc, (before, after) in enumerate(zip(params.get("before", []), params.get("after", []), strict=True)):
        model.add(finish[before] <= begin[after])
        if "wait" in params:
            model.add(begin[after] <= finish[before] + params["wait"][arc])
    if "due" in params:
        costs = [model.new_int_var(0, horizon, "") for _ in params["due"]]
        for cost, task, due in zip(costs, params["last"], params["due"], strict=True):
            model.add_max_equality(cost, [finish[task] - due, due - finish[task] if "early" in params else 0])
        model.minimize(cp_model.LinearExpr.weighted_sum(costs, params["importance"]))
    elif "profit" not in params:
        makespan = model.new_int_var(0, horizon, "")
        model.add_max_equality(makespan, finish)
        model.minimize(makespan)
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds, solver.parameters.num_workers = seconds, WORKER_COUNT
    solver.parameters.random_seed = seed
    return solver.objective_value if solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE) else math.inf


if __name__ == "__main__":
    print(solve_instance(*json.load(sys.stdin)))

"""Generated scheduling instances: a name, a program and its params. Tasks are numbered job by job."""

from collections.abc import Iterator
from typing import Any

import numpy as np

type Params = dict[str, Any]
type Case = tuple[str, str, Params]

_TASKS = """param duration  param before  param after  param release  param deadline
let n = len(duration)
integer begin[n] in release..deadline - duration
let finish = begin + duration
constraint finish[before] <= begin[after]
"""
_MACHINES = (
    "param machine  constraint no_overlap(begin[machine == m], duration[machine == m]) for m in unique(machine)\n"
)
_PAIRS = """param machine  param setup  param family
constraint finish[a] + setup[family[a], family[b]] <= begin[b] or finish[b] + setup[family[b], family[a]] <= begin[a]
    for a in range(n) for b in range(n) if machine[a] == machine[b] and a < b
"""
_RESOURCES = """param demand  param capacity
constraint cumulative(begin, duration, demand[r], capacity[r]) for r in range(len(capacity))
"""
_MAX_WAIT = "param wait  constraint begin[after] <= finish[before] + wait\n"
_MAINTENANCE = """param machine  param outage
constraint finish <= outage[machine, 0] or begin >= outage[machine, 1]
constraint no_overlap(begin[machine == m], duration[machine == m]) for m in unique(machine)
"""
_MODES = """param durations  param before  param after  param horizon
let n = len(durations)
choice mode[n] in range(len(durations[0]))
integer begin[n] in 0..horizon
let duration = durations[range(n), mode]
let finish = begin + duration
constraint finish[before] <= begin[after]
"""
_FLEXIBLE = """param machines
constraint no_overlap(begin, duration, present=machines[range(n), mode] == m) for m in unique(machines)
"""
_MULTI_MODE = """param demands  param capacity  param cost  param budget
constraint cumulative(begin, duration, demands[r, range(n), mode], capacity[r]) for r in range(len(capacity))
constraint sum(cost[range(n), mode]) <= budget
"""
_MAKESPAN = "minimize max(finish)"
_TARDINESS = "param last  param due  param importance  minimize importance @ max(finish[last] - due, 0)"
_DEVIATION = "param last  param due  param importance  param early  minimize importance @ abs(finish[last] - due)"
_OPTIONAL = """param duration  param release  param deadline  param profit
integer begin[len(duration)] in release..deadline - duration
binary accepted[len(duration)]
constraint cumulative(begin, duration, 1, 3, present=accepted)
minimize profit @ (1 - accepted)
"""
JOB_SHOP, PAIRWISE_JOB_SHOP = _TASKS + _MACHINES + _MAKESPAN, _TASKS + _PAIRS + _MAKESPAN


def _make_tasks(duration: np.ndarray, before: np.ndarray, after: np.ndarray) -> Params:
    windows = {"release": 0 * duration, "deadline": np.full(len(duration), 2 * duration.sum())}
    return {"duration": duration, "before": before, "after": after} | windows


def _chain_jobs(job_count: int, step_count: int) -> tuple[np.ndarray, np.ndarray]:
    tasks = np.arange(job_count * step_count).reshape(job_count, step_count)
    return tasks[:, :-1].ravel(), tasks[:, 1:].ravel()


def draw_job_shop(rng: np.random.Generator, job_count: int, machine_count: int) -> Params:
    machine = rng.random((job_count, machine_count)).argsort(axis=1).ravel()
    return _make_tasks(rng.integers(1, 100, len(machine)), *_chain_jobs(job_count, machine_count)) | {
        "machine": machine
    }


def draw_setups(rng: np.random.Generator, task_count: int, max_setup: int) -> Params:
    """Return set-up times between five families of tasks, which are distances in the plane."""
    points = rng.integers(max_setup // 2 + 1, size=(5, 2))
    return {"setup": np.abs(points[:, None] - points).sum(axis=2), "family": rng.integers(5, size=task_count)}


def _draw_precedences(rng: np.random.Generator, count: int) -> tuple[np.ndarray, np.ndarray]:
    before = rng.integers(count - 1, size=3 * count // 2)
    return before, np.minimum(before + rng.integers(1, count // 3, len(before)), count - 1)


def _draw_project(rng: np.random.Generator, count: int) -> Params:
    demand = rng.integers(1, 11, (4, count)) * (rng.random((4, count)) < 0.75)
    tasks = _make_tasks(rng.integers(1, 11, count), *_draw_precedences(rng, count))
    return tasks | {"demand": demand, "capacity": rng.integers(18, 28, 4)}


def _add_due_dates(rng: np.random.Generator, shop: Params, job_count: int, factors: np.ndarray) -> Params:
    tasks = np.arange(len(shop["duration"])).reshape(job_count, -1)
    due = (factors * shop["duration"][tasks].sum(axis=1)).astype(int)
    return shop | {"last": tasks[:, -1], "due": due, "importance": rng.integers(1, 5, job_count)}


def iterate_cases(rng: np.random.Generator) -> Iterator[Case]:
    yield "Job shop, 20 x 15", JOB_SHOP, draw_job_shop(rng, 20, 15)
    yield "Project, 120 tasks", _TASKS + _RESOURCES + _MAKESPAN, _draw_project(rng, 120)
    shop = _add_due_dates(rng, draw_job_shop(rng, 15, 10), 15, np.full(15, 1.4))
    yield "Job shop, 15 x 10, weighted tardiness", _TASKS + _MACHINES + _TARDINESS, shop
    before, after = _chain_jobs(20, 8)
    modes = {"durations": rng.integers(10, 100, (160, 3)), "before": before, "after": after, "horizon": 16_000}
    machines = rng.random((160, 10)).argsort(axis=1)[:, :3]
    yield "Flexible job shop, 160 tasks", _MODES + _FLEXIBLE + _MAKESPAN, modes | {"machines": machines}

    shop = draw_job_shop(rng, 20, 15)
    shop["release"][::15], shop["deadline"][14:60:15] = rng.integers(200, size=20), 1300
    yield "Job shop, 20 x 15, time windows", JOB_SHOP, shop
    yield "Job shop, 15 x 10, set-up times", PAIRWISE_JOB_SHOP, draw_job_shop(rng, 15, 10) | draw_setups(rng, 150, 40)
    shop = draw_job_shop(rng, 15, 10) | {"outage": rng.integers(200, 800, (10, 1)) + np.array([0, 80])}
    yield "Job shop, 15 x 10, maintenance", _TASKS + _MAINTENANCE + _MAKESPAN, shop
    shop = draw_job_shop(rng, 15, 10) | {"wait": np.where(rng.random(135) < 0.2, 30, 20_000)}
    yield "Job shop, 15 x 10, maximum waits", _TASKS + _MACHINES + _MAX_WAIT + _MAKESPAN, shop
    shop = _add_due_dates(rng, draw_job_shop(rng, 15, 5), 15, rng.uniform(1.5, 3.5, 15)) | {"early": 1}
    yield "Job shop, 15 x 5, earliness and tardiness", _TASKS + _MACHINES + _DEVIATION, shop

    project = _draw_project(rng, 90)
    project["deadline"][:30:6] = 60
    yield "Project, 90 tasks, deadlines", _TASKS + _RESOURCES + _MAKESPAN, project
    before, after = _draw_precedences(rng, 50)
    modes = {"durations": np.sort(rng.integers(1, 11, (50, 3))), "before": before, "after": after, "horizon": 500}
    demands, cost = -np.sort(-rng.integers(1, 11, (2, 50, 3))), -np.sort(-rng.integers(1, 11, (50, 3)))
    modes |= {"demands": demands, "capacity": np.array([20, 22]), "cost": cost, "budget": int(cost[:, 1].sum())}
    yield "Project, 50 tasks, 3 modes, a budget", _MODES + _MULTI_MODE + _MAKESPAN, modes
    duration, release = rng.integers(5, 40, 100), rng.integers(400, size=100)
    jobs = {"duration": duration, "release": release, "deadline": release + duration + rng.integers(10, 80, 100)}
    yield "100 optional jobs on 3 machines", _OPTIONAL, jobs | {"profit": duration + rng.integers(20, size=100)}

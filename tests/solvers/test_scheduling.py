"""The scheduling solver against enumeration of start times or of orders."""

import itertools

import numpy as np
import pytest
from support.paths import ROOT
from support.random_schedules import RandomSchedule

import qdsl
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings
from qdsl.solvers.scheduling import solver
from qdsl.solvers.scheduling.justification import ListSearch
from qdsl.solvers.scheduling.relaxation import Relaxation
from qdsl.solvers.scheduling.structure import analyze_problem
from qdsl.solvers.scheduling.tabu import TabuSearch

SHOP = """param machine  param duration  param release  param deadline  param setup
integer begin[len(duration)] in release..deadline - duration
let finish = begin + duration
constraint finish[k] <= begin[k + 1] for k in range(len(duration)) if k % 3 < 2
"""
NO_OVERLAP = "constraint no_overlap(begin[machine == m], duration[machine == m]) for m in range(3)\n"
PAIRWISE = """constraint finish[a] + setup[a, b] <= begin[b] or begin[a] >= finish[b] + setup[b, a]
    for a in range(len(duration)) for b in range(a) if machine[a] == machine[b]
"""
MAKESPAN = "minimize max(finish)"


@pytest.fixture
def short_search(monkeypatch):
    monkeypatch.setattr(solver, "_FIRST_ROUND_WORK", 3e6)
    monkeypatch.setattr(solver, "_MIN_WORK_LIMIT", 2e7)
    monkeypatch.setattr(solver, "_MAX_WORK_LIMIT", 2e7)


@pytest.fixture
def no_enumeration(short_search, monkeypatch):
    monkeypatch.setattr(solver, "_ENUMERATED_TASKS", 0)


def draw_shop(seed, job_count=4, has_setups=False, has_windows=False):
    rng, count = np.random.default_rng(seed), 3 * job_count
    family = rng.integers(6, size=count) * has_setups
    return {
        "machine": rng.random((job_count, 3)).argsort(axis=1).ravel(),
        "duration": rng.integers(1, 20, count),
        "release": rng.integers(15, size=count) * has_windows,
        "deadline": np.where(has_windows & (rng.random(count) < 0.3), 58, 2000),
        "setup": np.abs(family[:, None] - family),
    }


def enumerate_shop(params):
    """Return the finish times of every feasible left-shifted schedule of a shop with three machines."""
    duration, count = params["duration"], len(params["duration"])
    orders = [list(itertools.permutations(np.flatnonzero(params["machine"] == m))) for m in range(3)]
    sequences = np.array(list(itertools.product(*orders)))
    begin, rows = np.tile(params["release"], (len(sequences), 1)), np.arange(len(sequences))[:, None, None]
    first, second, steps = sequences[..., :-1], sequences[..., 1:], np.flatnonzero(np.arange(count) % 3)
    for _ in range(count + 1):
        previous = begin.copy()
        begin[:, steps] = np.maximum(begin[:, steps], (begin + duration)[:, steps - 1])
        ready = (begin + duration)[rows, first] + params["setup"][first, second]
        begin[rows, second] = np.maximum(begin[rows, second], ready)
    return (begin + duration)[(begin == previous).all(axis=1) & (begin + duration <= params["deadline"]).all(axis=1)]


def match_search(model):
    return Relaxation(analyze_problem(model.lowered.problem)).match_search()


@pytest.mark.parametrize("batch", range(4))
def test_random_problems_reach_the_optimum_and_claim_no_more(batch, short_search):
    certificates = []
    for seed in range(batch, 80, 4):
        schedule = RandomSchedule(seed)
        problem = qdsl.parse(schedule.text).lowered.problem
        if problem.global_terms:
            (samples,) = solver.solve([problem], Settings(seed=1))
            objectives, violation_counts = problem.evaluate(samples.assignments)
            assert np.where(violation_counts, np.inf, objectives).min() == schedule.costs.min(), schedule.text
            assert Relaxation(analyze_problem(problem)).compute_lower_bound() <= schedule.costs.min(), schedule.text
            certificates.append(samples.certificate)
    assert len(certificates) > 12
    assert any(certificates)


@pytest.mark.parametrize(
    ("spelling", "has_setups", "has_windows"),
    [(NO_OVERLAP, False, False), (NO_OVERLAP, False, True), (PAIRWISE, False, False), (PAIRWISE, True, True)],
)
def test_tabu_search_reaches_the_shortest_makespan(spelling, has_setups, has_windows, no_enumeration):
    for seed in range(5):
        params = draw_shop(seed, has_setups=has_setups, has_windows=has_windows)
        model, finish = qdsl.parse(SHOP + spelling + MAKESPAN, params=params), enumerate_shop(params)
        search, is_exact = match_search(model)
        assert (type(search), is_exact) == (TabuSearch, True)
        result = model.solve("anneal", seed=seed)
        assert result.answered == bool(len(finish))
        assert not result.answered or result.objective == finish.max(axis=1).min()


@pytest.mark.parametrize("spelling", [NO_OVERLAP, PAIRWISE])
def test_annealing_reaches_the_least_tardiness(spelling, no_enumeration):
    params = draw_shop(7, has_setups=spelling is PAIRWISE)
    model = qdsl.parse(SHOP + spelling + "minimize range(12) @ max(finish - 30, 0)", params=params)
    assert model.solve("anneal", seed=1).objective == (np.maximum(enumerate_shop(params) - 30, 0) @ range(12)).min()


def test_explicit_finish_and_makespan_variables_keep_the_tabu_search(no_enumeration):
    params = draw_shop(3)
    text = (
        "integer end[12] in 0..2000  integer makespan in 0..2000  constraint end == finish  constraint end <= makespan"
    )
    model = qdsl.parse(f"{SHOP}{NO_OVERLAP}{text}  minimize makespan", params=params)
    assert match_search(model)[1]
    assert model.solve("anneal", seed=1).objective == enumerate_shop(params).max(axis=1).min()


def schedule_serially(order, duration, demand, capacity):
    load, makespan = np.zeros((len(capacity), duration.sum() + 1), int), 0
    for task in order:
        is_free = (load + demand[:, [task]] <= capacity[:, None]).all(axis=0)
        begin = next(time for time in itertools.count() if is_free[time : time + duration[task]].all())
        load[:, begin : begin + duration[task]] += demand[:, [task]]
        makespan = max(makespan, begin + duration[task])
    return makespan


@pytest.mark.parametrize("unit", [1, 10**9])  # large demands need several words
def test_list_search_reaches_the_shortest_project(unit, no_enumeration):
    rng = np.random.default_rng(5)
    duration, demand, capacity = rng.integers(1, 9, 6), rng.integers(1, 7, (3, 6)), np.array([9, 10, 11])
    text = """param duration  param demand  param capacity  integer begin[6] in 0..999
        constraint cumulative(begin, duration, demand[r], capacity[r]) for r in range(3)
        minimize max(begin + duration)"""
    padding = (unit > 1) * np.arange(6)
    params = {"duration": duration, "demand": unit * demand + padding, "capacity": unit * capacity + padding.sum()}
    model = qdsl.parse(text, params=params)
    assert isinstance(match_search(model)[0], ListSearch)
    expected = min(schedule_serially(order, duration, demand, capacity) for order in itertools.permutations(range(6)))
    assert model.solve("anneal", seed=1).objective == expected


FLEXIBLE_SPELLINGS = [
    """choice machine[7] in range(2)  let length = time[range(7), machine]
    constraint no_overlap(begin, length, present=machine == m) for m in range(2)""",
    """binary uses[7, 2]  constraint sum(uses, axis=1) == 1  let length = sum(time * uses, axis=1)
    constraint no_overlap(begin, time[:, m], present=uses[:, m]) for m in range(2)""",
    """choice machine[7] in range(2)  let length = time[range(7), machine]
    constraint machine[a] != machine[b] or begin[a] + length[a] <= begin[b] or begin[b] + length[b] <= begin[a]
        for a in range(7) for b in range(a)""",
]


@pytest.mark.parametrize("spelling", FLEXIBLE_SPELLINGS)
def test_tasks_choose_their_machines(spelling, no_enumeration):
    time = np.random.default_rng(2).integers(1, 20, (7, 2))
    text = f"param time  integer begin[7] in 0..200\n{spelling}\nminimize max(begin + length)"
    model, masks = qdsl.parse(text, params={"time": time}), np.array(list(itertools.product([0, 1], repeat=7)))
    assert model.lowered.problem.global_terms
    assert model.solve("anneal", seed=1).objective == np.maximum(masks @ time[:, 0], (1 - masks) @ time[:, 1]).min()


@pytest.mark.parametrize(
    "outage",
    [
        "no_overlap(begin, duration)  constraint begin + duration <= 11 or begin >= 20",
        "no_overlap(begin, duration)  constraint begin > 19 or begin + duration < 12",
        "no_overlap([begin[0], begin[1], begin[2], begin[3], 11], [4, 6, 8, 9, 9])",
    ],
)
def test_tasks_avoid_an_outage(outage):
    text = f"param duration = [4, 6, 8, 9]  integer begin[4] in 0..999  constraint {outage}"
    result = qdsl.parse(f"{text}  minimize max(begin + duration)").solve(seed=1)
    assert (result.status, result.objective) == ("optimal", 20 + 8 + 9)


def test_an_optimum_with_idle_time_is_reached(short_search):
    text = "integer t[5] in 0..5000  constraint no_overlap(t, 10)  minimize abs(t - [3000, 3000, 3000, 700, 9])"
    assert qdsl.parse(text).solve("anneal", seed=1).objective == 20


def test_a_met_load_bound_is_a_proof():
    text = "integer begin[60] in 0..9999  let length = 1 + range(60) % 7  constraint no_overlap(begin, length)"
    result = qdsl.parse(f"{text}  minimize max(begin + length)").solve(seed=1)
    assert (result.status, result.objective) == ("optimal", (1 + np.arange(60) % 7).sum())


def test_a_short_horizon_is_infeasible():
    assert (
        qdsl.parse("integer begin[30] in 0..86  constraint no_overlap(begin, 3)").solve(seed=1).status == "infeasible"
    )
    assert qdsl.parse("integer begin[30] in 0..87  constraint no_overlap(begin, 3)").solve(seed=1).answered


@pytest.mark.parametrize("backend", ["exact", "auto"])
def test_small_cases_are_proved_over_any_horizon(backend):
    duration, weight = np.array([3, 5, 2, 6, 4, 3]), np.array([2, 1, 3, 2, 1, 4])
    text = "param d  param w  integer begin[6] in 0..100000  constraint no_overlap(begin, d)  minimize w @ (begin + d)"
    result = qdsl.parse(text, params={"d": duration, "w": weight}).solve(backend)
    order = np.argsort(duration / weight)  # Smith's rule
    assert (result.status, result.objective) == ("optimal", weight[order] @ np.cumsum(duration[order]))


@pytest.mark.parametrize("objective", [MAKESPAN, "minimize sum(finish)"])
def test_a_seed_repeats_on_any_number_of_threads(objective, short_search):
    model = qdsl.parse(SHOP + NO_OVERLAP + objective, params=draw_shop(1, job_count=12))
    first, second = (model.solve("anneal", seed=3, threads=threads).values["begin"] for threads in (1, 3))
    np.testing.assert_array_equal(first, second)


@pytest.mark.parametrize("objective", [MAKESPAN, "minimize sum(finish)"])
def test_an_interrupted_search_returns_a_feasible_schedule(objective):
    problem = qdsl.parse(SHOP + NO_OVERLAP + objective, params=draw_shop(1, job_count=12)).lowered.problem
    (samples,) = solver.solve([problem], Settings(budget=Budget(is_interrupted=lambda: True)))
    assert not problem.evaluate(samples.assignments)[1][0]


def test_alternatives_are_distinct_and_feasible(short_search):
    model = qdsl.parse(SHOP + NO_OVERLAP + MAKESPAN, params=draw_shop(1, job_count=8))
    alternatives = model.solve("anneal", seed=1, top=4).alternatives
    assert len({point.values["begin"].tobytes() for point in alternatives}) == 4
    assert all(model.evaluate(point.values).feasible for point in alternatives)


def test_the_examples_reach_their_optima():
    shop, project = (qdsl.load(ROOT / "examples" / f"{name}.qst") for name in ("job_shop", "project"))
    # The optima, from CP-SAT.
    assert [model.solve(seed=1).objective for model in (shop, project)] == [37, 30]

"""Each solver, called without the layers that keep the initial solution, gains from starting near a planted optimum."""

from dataclasses import replace

import numpy as np
import pytest

import qdsl
from qdsl.reductions.chain import PRESOLVE
from qdsl.search.settings import Settings
from qdsl.solvers.dispatch import anneal_problems

SIZE = 60
RNG = np.random.default_rng(0)
ORDER = RNG.permutation(SIZE)
WEIGHTS = np.triu(RNG.integers(-9, 10, (SIZE, SIZE)), 1)
DISTANCES = RNG.integers(20, 100, (SIZE, SIZE))
DISTANCES[ORDER, np.roll(ORDER, -1)] = 1
FIRST = int(np.flatnonzero(ORDER == 0)[0])
CASES = {
    "tour": ("permutation x[len(d)]  minimize d[x[i], x[(i + 1) % len(d)]] for i in range(len(d))", ORDER),
    "routes": (
        "partition x[2] of 1..len(d) - 1  minimize sum(d[concat(0, x[v]), concat(x[v], 0)]) for v in range(2)",
        [np.roll(ORDER, -FIRST)[1:].tolist(), []],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_brief_search_keeps_a_planted_tour(name):
    text, planted = CASES[name]
    model = qdsl.parse(f"param d  {text}", {"d": DISTANCES * (1 - np.eye(SIZE, dtype=int))})
    indices = np.array([[*np.array(planted[0]) - 1], [SIZE - 1] * (SIZE - 1)]) if name == "routes" else planted
    problem = replace(model.lowered.problem, initial=model.lowered.variable_map.encode_values({"x": indices}))
    [samples] = anneal_problems([problem], Settings(reads=1, sweeps=1))
    assert problem.evaluate(samples.assignments)[0].min() == SIZE


def test_the_qubo_solver_starts_at_the_initial_assignment():
    model = qdsl.parse("param w  spin x[len(w)]  minimize x @ w @ x", {"w": WEIGHTS})
    best, problem = model.solve("anneal", seed=1), model.lowered.problem

    def solve_briefly(initial):
        [samples] = anneal_problems([replace(problem, initial=initial)], Settings(reads=1, sweeps=1, seed=3))
        return problem.evaluate(samples.assignments)[0].min()

    assert solve_briefly(model.lowered.variable_map.encode_values(best.values)) == best.objective


@pytest.mark.parametrize(
    ("text", "initial"),
    [
        ("binary x[3, 3]  constraint sum(x, axis=0) == 1  constraint sum(x, axis=1) == 1", np.eye(3)[[2, 0, 1]]),
        ("binary x[5]  constraint x[0] == 1  minimize ([16, 1, 2, 4, 8] @ x - 5)^2", np.array([1, 0, 1, 1, 0])),
        ("binary x[4]  minimize ([1, 2, 4, -8] @ x - 3)^2", np.array([1, 0, 1, 1])),
    ],
)
def test_presolve_maps_the_initial_assignment(text, initial):
    lowered = qdsl.parse(text).lowered
    assignment = lowered.variable_map.encode_values({"x": initial})
    reduced, inverse = PRESOLVE.apply(replace(lowered.problem, initial=assignment))
    assert inverse
    assert PRESOLVE.invert(reduced.initial[None], inverse)[0].tolist() == assignment.tolist()

"""The routing solver, through the public interface, against enumeration."""

import itertools
import math

import pytest
from support.paths import ROOT
from support.routing_models import DISTANCE, HEADER, LOAD, PROGRAMS, draw_params, make_model

import qdsl
from qdsl.solvers.routing.partners import find_partners


def enumerate_partitions(item_count, route_count):
    for order in itertools.permutations(range(1, item_count + 1)):
        for ends in itertools.combinations_with_replacement(range(item_count + 1), route_count - 1):
            yield [list(order[start:end]) for start, end in itertools.pairwise([0, *ends, item_count])]


def compute_cost(params, routes, has_windows):
    """Return the total distance of `routes`, or infinity if they violate a capacity or, if `has_windows`, a window."""
    total = 0
    for route in routes:
        time = 0
        for source, target in itertools.pairwise([0, *route, 0]):
            total += params["d"][source, target]
            time = max(params["ready"][target], time + params["service"][source] + params["d"][source, target])
            if (has_windows and time > params["due"][target]) or params["q"][route].sum() > params["capacity"]:
                return math.inf
    return total


@pytest.mark.parametrize("name", ["slices", "time windows"])
@pytest.mark.parametrize("seed", range(3))
def test_every_backend_finds_the_enumerated_optimum(name, seed):
    model = make_model(name, 5, 3, seed)
    costs = sorted(compute_cost(model.params, routes, name != "slices") for routes in enumerate_partitions(5, 3))
    for backend in ("exact", "auto"):
        result = model.solve(backend)
        assert (result.status, result.objective) == ("optimal", costs[0])
    result = model.solve("anneal", seed=1, reads=2)
    assert result.objective == compute_cost(model.params, result.values["r"], name != "slices") == costs[0]
    alternatives = model.solve("exact", top=10).alternatives
    assert [each.objective for each in alternatives] == costs[:10]


@pytest.mark.parametrize("name", PROGRAMS)
def test_search_reaches_the_optimum_of_exact(name):
    model = make_model(name, 5, 3, seed=1)
    expected, result = model.solve("exact"), model.solve("anneal", seed=1, reads=2, sweeps=300)
    assert expected.status == "optimal"
    assert result.objective == pytest.approx(expected.objective)


def test_alternatives_of_a_large_problem_are_distinct_and_feasible():
    model = make_model("time windows", 14, 6)
    alternatives = model.solve("anneal", seed=1, top=5, reads=2, sweeps=50).alternatives
    assert len({str(each.values["r"]) for each in alternatives}) == 5
    assert all(each.objective == compute_cost(model.params, each.values["r"], True) for each in alternatives)


def test_pickups_and_deliveries_are_found_as_partners():
    model = make_model("pickup and delivery", 20, 4)
    [term] = model.lowered.problem.global_terms
    partners, pickup, delivery = (
        find_partners(term.data, term.program),
        model.params["pickup"],
        model.params["delivery"],
    )
    assert partners[pickup - 1].tolist() == [[item - 1, 1] for item in delivery]
    assert partners[delivery - 1].tolist() == [[item - 1, 0] for item in pickup]


def test_seed_repeats_on_any_number_of_threads():
    model = make_model("lateness", 20, 4)
    first, second = (model.solve("anneal", seed=3, threads=threads, reads=2, sweeps=20) for threads in (1, 2))
    assert first.values["r"] == second.values["r"]


def test_too_little_capacity_is_proved_only_by_enumeration():
    small, large = (qdsl.parse(HEADER + DISTANCE + LOAD, draw_params(n, 2, 0) | {"capacity": 4}) for n in (5, 20))
    assert small.solve().status == "infeasible"
    assert large.solve("anneal", reads=1, sweeps=10).status == "unsolved"


def test_labelled_items_and_a_second_permutation():
    model = qdsl.parse(
        """
        partition shift[2] of ["a", "b", "c", "d", "e"]
        permutation p[3]
        constraint "a" in shift[1] and len(shift[0]) == p[0] + 2
        minimize [1, 4, 2] @ p + len(shift[0]) / 8 - (shift[1][0] == "c")
        """
    )
    result = model.solve("anneal", seed=0, reads=2, sweeps=300)
    # p[0] = 2 leaves only "a" in the second list, at a cost of 4 + 4 / 8; p = (1, 0, 2) costs 5 + 3 / 8 - 1.
    assert result.objective == 4.375
    assert result.values["shift"][1] == ["c", "a"]


def test_example_serves_every_customer_within_the_capacity():
    result = qdsl.load(ROOT / "examples" / "vehicle_routing.qst", seed=1).solve(seed=1, reads=1, sweeps=50)
    assert result.status == "feasible"
    assert sorted(itertools.chain(*result.values["route"])) == list(range(1, 31))
    assert max(result.outputs["loads"]) <= 40

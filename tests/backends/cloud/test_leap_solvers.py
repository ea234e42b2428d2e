"""Leap's CQM and nonlinear solvers, with D-Wave's real client against the loopback server."""

import itertools

import pytest
from dwave.optimization import symbols
from dwave.system import LeapHybridCQMSampler, LeapHybridNLSampler

import qdsl
from qdsl.errors import BackendError, ModelError

KNAPSACKS = """
binary x[4]
integer k[2] in 0..5
maximize [5, 4, 3, 2] @ x + [3, 2] @ k
constraint [4, 3, 2, 1] @ x <= 5
constraint [2, 1] @ k <= 6
"""
KNAPSACKS_OPTIMUM = 7 + 11
DISTANCES = [[0, 2, 9, 4], [1, 0, 6, 4], [7, 3, 0, 8], [6, 3, 5, 0]]
TOUR = f"let D = {DISTANCES}\npermutation p[4]\nminimize sum(D[p[i], p[(i + 1) % 4]] for i in 0..3)"
TOUR_OPTIMUM = min(sum(DISTANCES[p[i - 1]][p[i]] for i in range(4)) for p in itertools.permutations(range(4)))


def solve(text, backend, **settings):
    return qdsl.parse(text).solve(backend, seed=1, announce=lambda line: None, **settings)


def test_constraints_go_to_the_cqm_solver_in_one_submission(service):
    result = solve(KNAPSACKS, "hybrid", label="two knapsacks")
    (cqm,), (charge,), cloud = service.models, service.charged, result.summary["cloud"]
    assert result.objective == KNAPSACKS_OPTIMUM and (len(cqm.variables), len(cqm.constraints)) == (6, 2)
    assert (cloud["solver"], cloud["seconds"]) == ("hybrid_cqm_solver", charge["seconds"])
    assert cloud["problems"][0]["label"].startswith("two knapsacks")
    assert result.sampleset.info["problem_id"] == charge["id"]


def test_a_quadratic_objective_reaches_the_cqm_solver(service):
    text = "integer k[2] in 1..4\nmaximize k[0] * k[1]\nconstraint sum(k) <= 5"
    assert solve(text, "hybrid").objective == 6 and not service.models[0].is_linear()


def test_the_bqm_solver_is_used_if_it_is_named(service):
    assert solve(KNAPSACKS, "hybrid", solver="hybrid_bqm_solver").objective == KNAPSACKS_OPTIMUM
    assert [each["solver"] for each in service.charged] == ["hybrid_bqm_solver"]


def test_an_account_without_a_cqm_solver_gets_penalties_and_a_note(service):
    del service.solvers["hybrid_cqm_solver"]
    result = solve(KNAPSACKS, "hybrid")
    assert result.objective == KNAPSACKS_OPTIMUM and any("sent as penalties" in note for note in result.notes)


def test_a_permutation_reaches_the_nonlinear_solver_as_a_list(service):
    result = solve(TOUR, "nonlinear", time_limit=1000, budget=20)
    assert (result.status, result.objective) == ("feasible", TOUR_OPTIMUM)
    assert list(map(type, service.models[0].iter_decisions())) == [symbols.ListVariable]
    assert service.charged[0]["time_limit"] == result.summary["cloud"]["seconds"] == 20


def test_the_initial_solution_is_the_nonlinear_solvers_first_state(service):
    text, expected = "permutation p[12]\nmaximize (0..11) @ p", list(range(12))
    assert solve(text, "nonlinear", initial={"p": expected}).values["p"].tolist() == expected
    assert next(service.models[0].iter_decisions()).state(0).tolist() == expected


@pytest.mark.parametrize("name", ["hybrid", "nonlinear"])
def test_fixed_values_and_priorities_reach_the_solver(service, name):
    text = "binary x[4]\nconstraint sum(x) <= 3\nmaximize sum(x) priority 1\nminimize [1, 2, 3, 4] @ x"
    assert solve(text, name, fixed={"x": [0, None, None, None]}).values["x"].tolist() == [0, 1, 1, 1]


def test_a_partition_is_decoded_from_disjoint_lists(service):
    text = "let w = [5, 4, 3, 2]\npartition r[2] of 0..3\nminimize max(sum(w[c] for c in r[v]) for v in 0..1)"
    result = solve(text, "nonlinear")
    assert result.objective == 7 and sorted(map(sorted, result.values["r"])) == [[0, 3], [1, 2]]


def test_an_inexpressible_model_contacts_nothing(service):
    with pytest.raises(ModelError, match="cannot express"):
        solve("integer k in 1..4\nminimize erf(k)", "nonlinear")
    assert not service.requests


@pytest.mark.parametrize(
    ("name", "sampler_class"), [("hybrid", LeapHybridCQMSampler), ("nonlinear", LeapHybridNLSampler)]
)
def test_the_budget_covers_named_backends_and_the_callers_samplers(service, name, sampler_class):
    with service.create_sampler(sampler_class) as sampler:
        for backend in (name, sampler):
            with pytest.raises(BackendError, match="stopped before 1 submission"):
                solve(KNAPSACKS, backend, budget=0.5)
        assert not service.problems
        assert solve(KNAPSACKS, sampler).objective == KNAPSACKS_OPTIMUM


@pytest.mark.parametrize("name", ["hybrid", "nonlinear"])
def test_an_interrupt_cancels_a_queued_problem(service, name):
    service.statuses = itertools.repeat("PENDING")
    result = solve(KNAPSACKS, name, interrupted=lambda: bool(service.problems))
    assert service.get_statuses() == ["CANCELLED"] and result.summary["cloud"]["seconds"] == 0

from dataclasses import replace

import dimod
import numpy as np
import pytest
from support.random_problems import draw_expressions, draw_problem, list_assignments

import qdsl
from qdsl.backends import make_backend
from qdsl.backends.bqm_backend import BqmBackend
from qdsl.backends.dimod_sampler import DimodSamplerBackend
from qdsl.bqm import to_bqm
from qdsl.bqm.algebra import build_row_sums
from qdsl.errors import BackendError, UsageError
from qdsl.problem import ConstraintBlock, Cost, Problem
from qdsl.search.budget import Budget
from qdsl.search.settings import Settings


class RecordingSampler(dimod.Sampler):
    """Returns the ground state, and records its calls."""

    properties = None
    parameters = None

    def __init__(self, *declared):
        self.parameters, self.properties, self.calls = {name: [] for name in declared}, {}, []

    def sample(self, bqm, **arguments):
        self.calls.append((bqm, arguments))
        return dimod.ExactSolver().sample(bqm).truncate(1)


def make_pair_packing_problem(values, weight=np.nan):
    pairs = np.arange(len(values)).reshape(-1, 2)
    ones = np.ones(len(pairs))
    rows = ConstraintBlock(build_row_sums(pairs), -np.inf * ones, ones, weight * ones, ones > 0, True, 0)
    cost = Cost(build_row_sums(pairs.reshape(1, -1), -np.array(values)), 0)
    return replace(Problem.from_domain_sizes([2] * len(values)), constraints=(rows,), costs=(cost,))


def make_spin_glass(bits):
    problem = Problem.from_domain_sizes([2] * bits)
    return replace(
        problem, costs=(Cost(draw_expressions(np.random.default_rng(0), problem.domain_sizes, 1, 2, 9 * bits), 0),)
    )


@pytest.mark.parametrize(("name", "count"), [("neal", 40), ("tabu", 10), ("sqa", 4)])
def test_small_problems_are_solved_together(name, count):
    problems = [draw_problem(seed) for seed in range(count)]
    for problem, reads in zip(problems, make_backend(name).sample(problems, Settings(seed=2**40)), strict=True):
        (objective, violated), (sampled_objectives, sampled_violations) = (
            problem.evaluate(list_assignments(problem)),
            problem.evaluate(reads.assignments),
        )
        assert sampled_objectives[sampled_violations == 0].min(initial=np.inf) == pytest.approx(
            objective[violated == 0].min(initial=np.inf)
        )


@pytest.mark.parametrize("name", ["neal", "tabu", "sqa"])
def test_a_seed_repeats_whatever_the_threads(name):
    one, two = (make_backend(name).sample([make_spin_glass(30)], Settings(seed=5, threads=n))[0] for n in (1, 2))
    assert np.array_equal(one.sampleset.record.sample, two.sampleset.record.sample)


@pytest.mark.parametrize("name", ["neal", "tabu", "sqa"])
def test_the_users_reads_and_sweeps_are_taken(name):
    (reads,) = make_backend(name).sample([make_spin_glass(30)], Settings(reads=7, sweeps=1))
    assert len(reads.sampleset) == 7


def test_only_declared_parameters_are_passed():
    bare, full = RecordingSampler(), RecordingSampler("num_reads", "seed", "num_sweeps")
    for sampler in (bare, full):
        make_backend(sampler).sample([make_spin_glass(5)], Settings(reads=3, seed=2**63))
    assert [arguments for _, arguments in bare.calls] == [{}]
    ((_, arguments),) = full.calls
    assert arguments.keys() == {"num_reads", "seed"}
    assert arguments["num_reads"] == 3
    assert 0 <= arguments["seed"] < 2**31


def test_only_the_violated_weights_rise():
    problem, sampler = make_pair_packing_problem([8, 9, 5, -40]), RecordingSampler("num_reads")
    (reads,) = make_backend(sampler).sample([problem], Settings())
    violated, satisfied = ([bqm.quadratic[f"x[{i}]", f"x[{i + 1}]"] for bqm, _ in sampler.calls] for i in (0, 2))
    assert violated[0] < 8 < violated[-1]
    assert len(set(satisfied)) == 1
    assert reads.assignments[0].tolist() == [0, 1, 1, 0]
    assert reads.sampleset.first.energy == -14


def test_the_users_weight_is_never_tuned():
    sampler = RecordingSampler("num_reads")
    make_backend(sampler).sample([make_pair_packing_problem([8, 9], weight=3)], Settings())
    assert [bqm.quadratic["x[0]", "x[1]"] for bqm, _ in sampler.calls] == [3]


def test_a_single_round_uses_the_proved_weights():
    problem, sampler = make_pair_packing_problem([8, 9]), RecordingSampler("num_reads")
    DimodSamplerBackend("paid", sampler=sampler, max_rounds=1).sample([problem], Settings())
    assert [bqm for bqm, _ in sampler.calls] == [to_bqm(problem).bqm]


def test_a_proved_bound_or_an_interrupt_ends_an_endless_search():
    endless = Settings(budget=Budget.from_seconds(1e6))
    (reads,) = make_backend("neal").sample([make_pair_packing_problem([8, -9])], endless)
    assert reads.certificate
    (reads,) = make_backend("neal").sample(
        [make_spin_glass(30)], replace(endless, budget=endless.budget.add_interrupt(lambda: True))
    )
    assert not reads.certificate


def test_a_problem_without_bits_needs_no_sampler():
    sampler = RecordingSampler()
    (reads,) = make_backend(sampler).sample([Problem.from_domain_sizes([1, 1])], Settings())
    assert (reads.assignments.tolist(), bool(reads.certificate), sampler.calls) == ([[0, 0]], True, [])


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda bqm: 1 / 0, "ZeroDivisionError"),
        (lambda bqm: dimod.NullSampler().sample(bqm), "no samples"),
        (lambda bqm: dimod.SampleSet.from_samples({"other": 1}, "BINARY", 0), "no value for the bit"),
    ],
)
def test_a_failing_sampler_is_a_backend_error(answer, message):
    sampler = RecordingSampler()
    sampler.sample = answer
    with pytest.raises(BackendError, match=message):
        make_backend(sampler).sample([make_spin_glass(4)], Settings())


@pytest.mark.parametrize("invalid", ["nil", 3, dimod.ExactSolver])
def test_a_non_sampler_is_refused(invalid):
    with pytest.raises(UsageError):
        make_backend(invalid)


def test_weights_that_are_raised_late_still_converge():
    """The sampler sees only valid states at first, and finds a low infeasible one just as tuning would end."""

    class Late(BqmBackend):
        calls = 0

        def sample_bqms(self, bqms, settings):
            self.calls += 1
            assert self.calls < 200
            bits = np.ones((1, 10), int) if self.calls >= 12 else np.eye(1, 10, dtype=int)
            return [dimod.SampleSet.from_samples_bqm((bits, bqm.variables), bqm) for bqm in bqms]

    (reads,) = Late("late", has_free_reads=True).sample([make_pair_packing_problem([8, 9] * 5)], Settings())
    assert reads.assignments[0].sum() == 1


def test_often_violated_constraints_get_more_weight():
    """At equal weights, neal violates a sudoku's clues rather than its rules."""
    row, column = np.indices((9, 9))
    grid = (3 * row + row // 3 + column) % 9
    clues = np.argwhere(np.random.default_rng(2).random((9, 9)) < 0.4)
    text = """param grid param clues binary x[9, 9, 9]
        constraint sum(x, axis=a) == 1 for a in range(3)
        constraint sum(x[a:a+3, b:b+3, k]) == 1 for a in [0, 3, 6] for b in [0, 3, 6] for k in range(9)
        constraint x[i, j, grid[i, j]] == 1 for i, j in clues"""
    sampled_objectives = (
        qdsl.parse(text, {"grid": grid, "clues": clues}).solve("neal", seed=1).values["x"].argmax(axis=2)
    )
    assert (sampled_objectives[*clues.T] == grid[*clues.T]).all()
    assert (np.sort(sampled_objectives, axis=0) == row).all()
    assert (np.sort(sampled_objectives, axis=1) == column).all()


def test_an_interrupt_stops_the_building_of_bqms():
    problems, sampler = [make_spin_glass(4)] * 100, RecordingSampler("num_reads")
    backend = make_backend(sampler)
    results = backend.sample(problems, Settings(budget=Budget(is_interrupted=lambda: True)))
    assert len(sampler.calls) == 1 and [samples.bqm_shape is None for samples in results] == [False] + [True] * 99
    assert "before a part of the model was read" in backend.notes[0]


@pytest.mark.parametrize("backend", ["auto", "anneal", "exact", "neal", "tabu", "pegasus", dimod.RandomSampler()])
@pytest.mark.parametrize(
    "text",
    [
        "binary x[6]\nmaximize [6, 5, 4, 3, 1, 2] @ x\nconstraint [5, 3, 3, 2, 1, 1] @ x <= 8",
        "binary x[2, 3]\nminimize sum(x) + 7\nconstraint sum(x, axis=1) == 2",
        "binary x[3]\nminimize sum(x)\nconstraint x[0] + x[1] + x[2] == 1\nconstraint x[0] + x[1] + x[2] == 2",
    ],
)
def test_sampleset_and_energies_cover_the_same_reads_on_the_bqms_scale(backend, text):
    model = qdsl.parse(text)
    result = model.solve(backend, seed=1, reads=20)
    assert np.array_equal(result.energies, result.sampleset.record.energy)
    assert result.energies == pytest.approx(model.compile().bqm.energies(result.sampleset))


def test_decode_counts_the_repaired_reads():
    compiled = qdsl.parse("permutation p[3]\nminimize p[0]").compile()
    valid = compiled.encode({"p": [2, 0, 1]})
    samples = [valid, dict.fromkeys(valid, 0)]
    result = compiled.decode(dimod.SampleSet.from_samples_bqm(samples, compiled.bqm, num_occurrences=[3, 2]))
    assert len(result.energies) == len(result.sampleset) == 5
    assert any(note.startswith("2 of 5 reads violated") for note in result.notes)

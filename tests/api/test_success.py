"""Success probability, time to solution, fixed weights and the sweep columns about reads."""

import csv
import math

import dimod
import pytest
from scipy.stats import binomtest

import qdsl
from qdsl.api.success import compute_wilson_interval
from qdsl.errors import UsageError

SELECTION = "binary x[3]\nmaximize 10 + [1, 2, 4] @ x\nconstraint sum(x) <= 2"


class RecordingSampler(dimod.RandomSampler):
    def __init__(self):
        super().__init__()
        self.bqms = []

    def sample(self, bqm, **arguments):
        self.bqms.append(bqm)
        return super().sample(bqm, **arguments)


@pytest.mark.parametrize(("successes", "trials"), [(0, 10), (3, 10), (10, 10), (17, 5000)])
def test_the_interval_matches_scipy(successes, trials):
    expected = binomtest(successes, trials).proportion_ci(0.9, "wilson")
    assert compute_wilson_interval(successes, trials, 0.9) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(("target", "probability"), [("best", 1 / 8), (14, 3 / 8), (0, 7 / 8), (17, 0)])
def test_enumerated_reads_give_the_exact_probability(target, probability):
    estimate = qdsl.parse(SELECTION).solve(dimod.ExactSolver()).estimate_success(target)
    assert estimate.probability == probability
    read_count = math.log(0.01) / math.log(1 - probability) if probability else math.inf
    assert estimate.time_to_solution == pytest.approx(estimate.seconds_per_read * read_count)
    lower, upper = estimate.time_to_solution_interval
    assert lower < estimate.time_to_solution <= upper


def test_independent_components_must_all_succeed():
    model = qdsl.parse("binary x[3]\nminimize 5 + sum(x)")
    estimate = model.solve(dimod.RandomSampler(), seed=1, reads=4000).estimate_success(confidence=0.999)
    lower, upper = estimate.probability_interval
    assert (estimate.reference, estimate.target, estimate.reads) == ("proved", 5, 4000)
    assert lower < 1 / 8 < upper < 0.16


def test_a_result_without_reads_has_no_estimate():
    result = qdsl.parse(SELECTION).solve("exact", success_target="best")
    assert "success" not in result.summary and "`success_target` was not used" in result.notes[-1]
    with pytest.raises(UsageError, match="no independent reads"):
        result.estimate_success()
    with pytest.raises(UsageError, match="finite objective value"):
        qdsl.parse(SELECTION).solve("exact", success_target="optimal")


@pytest.mark.parametrize("tune_weights", [True, False])
def test_without_tuning_only_the_compiled_bqm_is_sampled(tune_weights):
    model, sampler = qdsl.parse("binary x[12]\nmaximize (1..12) @ x\nconstraint sum(x) == 4"), RecordingSampler()
    model.solve(sampler, seed=1, tune_weights=tune_weights)
    assert (sampler.bqms == [model.compile().bqm]) != tune_weights


def test_a_sweep_has_columns_about_reads(tmp_path):
    model = qdsl.parse("spin s[7]\nenergy sum(s[i] * s[j] for i in 0..6 for j in 0..i - 1)")
    model.sweep(
        {"chain_strength": [0.01, 4]}, [1], tmp_path / "runs.csv", backend="chimera", reads=64, success_target=-3
    )
    weak, strong = csv.DictReader((tmp_path / "runs.csv").read_text().splitlines())
    assert float(weak["chain_break_fraction"]) > 0.1 and int(weak["repaired_reads"]) > 32
    assert (float(strong["chain_break_fraction"]), int(strong["repaired_reads"])) == (0, 0)
    assert float(strong["success_rate"]) > float(weak["success_rate"])

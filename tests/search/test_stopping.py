import math

from qdsl.search.stopping import StoppingRule


def test_hits_within_the_tolerance_confirm_the_best_until_it_improves():
    rule = StoppingRule(min_hit_count=3)
    assert rule.record_runs([5.0, 7.0, 5.05], work=1, tolerance=0.1)
    assert not rule.is_confirmed
    assert not rule.record_runs([4.95], work=1, tolerance=0.1)
    assert rule.is_confirmed
    assert rule.record_runs([4.0], work=1, tolerance=0.1)
    assert (rule.best_objective, rule.hit_count) == (4.0, 1)


def test_infeasible_runs_are_not_hits():
    rule = StoppingRule(min_hit_count=1)
    assert not rule.record_runs([math.inf, math.inf], work=1)
    assert not rule.is_confirmed


def test_stall_is_relative_to_the_work_before_the_last_progress():
    rule = StoppingRule(min_hit_count=1, min_stall_work=5, stall_factor=2)
    rule.record_runs([1.0], work=10)
    rule.record_runs([2.0], work=19)
    assert not rule.is_stalled
    rule.record_runs([2.0], work=1)
    assert rule.is_stalled
    rule.reset_stall()
    assert not rule.is_stalled

"""A sequence of local quadratic models stays within the cloud budget, against the loopback server."""

import qdsl


def test_the_search_ends_before_the_budget_does(service):
    model = qdsl.parse("binary x[14]  maximize log(1 + range(14) @ x) - 0.2 * sum(x)")
    result = model.solve("hybrid", seed=1, budget=6, announce=lambda line: None)
    assert result.answered
    assert len(service.charged) >= 2
    assert sum(problem["seconds"] for problem in service.charged) <= 6
    assert any("does not cover another local model" in note for note in result.notes)

import io
import json
import math
import re
from dataclasses import replace

import dimod
import numpy as np
import pytest
from dimod.serialization import coo
from support.random_problems import draw_problem, list_assignments

from qdsl.bqm import to_bqm
from qdsl.bqm.cqm import to_cqm
from qdsl.bqm.export import SUFFIXES, serialize_bqm
from qdsl.errors import UsageError
from qdsl.problem import Cost, NameBlock, Names, Polynomials, Problem, Terms


def read_coo(data):
    text = data.decode()
    bqm = coo.loads(text)
    bqm.offset = float(re.search(r"^# offset=(.*)", text, re.MULTILINE)[1])
    return bqm.relabel_variables(dict(enumerate(json.loads(re.search(r"^# labels=(.*)", text, re.MULTILINE)[1]))))


def read_lp(data):
    objective = dimod.lp.loads(data).objective
    bqm = dimod.BQM(objective.linear, objective.quadratic, objective.offset, "BINARY")
    legend = re.findall(r"^\\ (x\d+) is (.*)", data.decode(), re.MULTILINE)
    return bqm.relabel_variables({name: json.loads(label) for name, label in legend})


READERS = {
    ".bqm": lambda data: dimod.BQM.from_file(io.BytesIO(data)),
    ".json": lambda data: dimod.BQM.from_serializable(json.loads(data)),
    ".coo": read_coo,
    ".lp": read_lp,
}


def make_edge_case_problem():
    """Return a problem with tiny, huge and non-terminating coefficients, an unused bit, and keywords as names."""
    names = [NameBlock(name, ()) for name in ("e1", "free", "θ", "unused")]
    blocks = (*names, NameBlock("vartype", (), ("a", "SPIN\nEnd")))
    linear = Terms(np.zeros(3, int), np.array([[0], [1], [4]]), np.array([1e-7, -1 / 3, 2e17]))
    pairs = Terms(np.zeros(2, int), np.array([[0, 1], [1, 2]]), np.array([-3e-12, 0.1]))
    cost = Cost(Polynomials(np.array([-2.5e-9]), (linear, pairs)), 0)
    return replace(Problem.from_domain_sizes([2] * 5), names=Names(blocks, np.arange(5)), costs=(cost,))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    "problem",
    [make_edge_case_problem(), Problem.from_domain_sizes([1]), Problem.from_domain_sizes([2]), draw_problem(3)],
)
def test_each_format_round_trips(suffix, problem):
    encoded = to_bqm(problem)
    assert READERS[suffix](serialize_bqm(encoded, suffix)) == encoded.bqm


def test_an_unknown_suffix_lists_the_formats():
    with pytest.raises(UsageError, match=r"\.bqm, \.json, \.coo, \.lp"):
        serialize_bqm(to_bqm(make_edge_case_problem()), ".txt")


def test_cqm_has_the_problems_optima():
    checked_count = 0
    for problem in map(draw_problem, range(200)):
        encoded_cqm, assignments = to_cqm(problem), list_assignments(problem)
        cqm, (objective, violation_counts) = encoded_cqm.cqm, problem.evaluate(assignments)
        if not 1 < math.prod(cqm.upper_bound(v) + 1 for v in cqm.variables) <= 3000 or violation_counts.all():
            continue
        samples = dimod.ExactCQMSolver().sample_cqm(cqm).filter(lambda row: row.is_feasible)
        best = objective[violation_counts == 0].min()
        assert samples.first.energy == pytest.approx(best)
        decoded = encoded_cqm.decode(samples.lowest(atol=1e-9, rtol=0))
        assert set(map(tuple, decoded)) == set(
            map(tuple, assignments[(violation_counts == 0) & (objective <= best + 1e-9)])
        )
        checked_count += 1
    assert checked_count > 100

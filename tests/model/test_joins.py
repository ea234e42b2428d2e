"""Loops with equalities in their filters, large enough to be joined, against NumPy."""

import numpy as np
import pytest

import qdsl

RNG = np.random.default_rng(0)
STUDENT, EXAM = RNG.integers(0, 200, 800), RNG.integers(0, 25, 800)
IS_PAIR = STUDENT[:, None] == STUDENT
INDICES = np.arange(800)


def evaluate_output(expression, student=STUDENT, exam=EXAM):
    params = {"rows": {"student": student, "exam": exam, "name": [f"s{value}" for value in student]}}
    model = qdsl.parse(f"param rows\nlet n = len(rows)\nbinary x\nminimize x\noutput y = {expression}", params)
    return model.solve("exact").outputs["y"]


@pytest.mark.parametrize(
    "clauses",
    [
        "for a in rows for b in rows if a.student == b.student and a.exam == e and b.exam == f",
        "for a in rows if a.exam == e for b in rows if f == b.exam if a.name == b.name",
    ],
)
def test_clash_matrix_of_many_enrolments(clauses):
    student, exam = np.random.default_rng(1).integers(0, [[2000], [100]], (2, 8000))
    enrolments = np.zeros((2000, 100))
    np.add.at(enrolments, (student, exam), 1)
    clashes = evaluate_output(f"[[sum(1 {clauses}) for f in range(100)] for e in range(100)]", student, exam)
    assert (clashes == enrolments.T @ enrolments).all()


@pytest.mark.parametrize(
    ("clauses", "mask"),
    [
        ("for j in range(n) if i < j and rows.student[i] == rows.student[j]", np.triu(IS_PAIR, 1)),
        ("for j in i+1..n-1 if rows.student[i] == rows.student[j]", np.triu(IS_PAIR, 1)),
        (
            "for j in range(n) if j < n - 1 if rows.student[i] == rows.student[j + 1]",
            np.roll(IS_PAIR, -1, axis=1) & (INDICES < 799),
        ),
        ("for j in range(n) if rows.student[i] / 10 == rows.student[j] * 0.1", IS_PAIR),
        ("for j in range(n) if rows.student[i] == rows.student[j] or j == 0", IS_PAIR | (INDICES == 0)),
    ],
)
def test_pairs_keep_their_order(clauses, mask):
    assert np.array_equal(evaluate_output(f"[[i, j] for i in range(n) {clauses}]"), np.argwhere(mask))


def test_an_equality_is_joined_as_the_body_of_a_sum():
    counts = evaluate_output("[sum(a.student == b.student for b in rows) for a in rows]")
    assert np.array_equal(counts, IS_PAIR.sum(axis=1))


def test_a_later_loop_may_reuse_a_name():
    assert evaluate_output("sum(1 for i in range(n) for j in range(n) for j in range(2) if j == i)") == 1600


def test_an_unguarded_key_reports_its_error():
    with pytest.raises(qdsl.ModelError, match="800"):
        evaluate_output("sum(1 for i in range(n) for j in range(n) if rows.student[i] == rows.student[j + 1])")

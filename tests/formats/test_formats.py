"""Imports against dimod and hand-solved files, and exports against enumeration."""

import pickle
from contextlib import suppress

import dimod
import numpy as np
import pytest
from support.random_models import RandomModel

import qdsl

LP = """Maximize
 profit: 3 chairs + 2 oil + [ 2 chairs * lamp ] / 2 + 1
Subject To
 wood: 2 chairs + oil <= 7.5
 power: chairs + 2 lamp <= 4
Bounds
 chairs <= 10
 oil <= 1
General
 chairs
Binary
 lamp
End
"""
QPLIB = """example
QGQ # type
maximize
3
2
1
2 1 4.0
1.0
1
3 0.5
10.0
1
1 1 1 2.0
2
2 2 1.0
2 3 1.0
1e30
-1e30
0
4.0
1
2 2.5
0.0
0
5.0
0
1
1
3 0
0.0
0
0.0
0
0.0
0
1
1 first
0
"""


def load_text(directory, name, text):
    (directory / name).write_text(text)
    return qdsl.load(directory / name)


def test_lp_file_keeps_names_sense_and_quadratic_terms(tmp_path):
    model = load_text(tmp_path, "plan.LP", "\ufeff" + LP)
    result = pickle.loads(pickle.dumps(model)).solve()
    assert (result.status, result.objective, result.values) == ("optimal", 12, {"chairs": 3, "oil": 1, "lamp": 0})
    evaluation = model.evaluate({"chairs": 3, "oil": 0, "lamp": 1})
    assert (evaluation.objective, [(each.label, each.line) for each in evaluation.violations]) == (13, [("power", 5)])
    result.report(tmp_path / "report.html")
    assert "Imported from" in (tmp_path / "report.html").read_text()


def test_qplib_file(tmp_path):
    model = load_text(tmp_path, "example.qplib", QPLIB)
    evaluation = model.evaluate({"first": 2, "x2": 2, "x3": 0.5})
    assert (evaluation.feasible, evaluation.objective) == (True, 2 * 2 * 2 + 2 + 2 + 0.25 + 10)
    assert {each.label for each in model.evaluate({"first": 3, "x2": 2, "x3": 1}).violations} == {"c1", "c2"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("cut.qplib", QPLIB[:60], "ends where|expected"),
        ("index.qplib", QPLIB.replace("2 1 4.0", "4 1 4.0"), "indices up to 3"),
        ("empty.mps", "", "no variables|not a valid"),
        ("row.mps", "NAME\nROWS\n N c\n L a\nCOLUMNS\n    x c 1 typo 2\nRHS\nENDATA\n", "not a valid MPS"),
        ("semi.lp", LP.replace("End", "Semi-continuous\n oil\nEnd"), "semi-continuous"),
        ("text.bqm", "not a model", "not a valid BQM"),
    ],
)
def test_invalid_files_are_refused(tmp_path, name, text, message):
    with pytest.raises(qdsl.DataError, match=message):
        load_text(tmp_path, name, text)


@pytest.mark.parametrize("vartype", ["SPIN", "BINARY"])
def test_bqm_object_and_file(tmp_path, vartype):
    bqm = dimod.generators.gnp_random_bqm([0, "a", (1, 2), 3, 4, 5], 0.7, vartype, random_state=1)
    expected = dimod.ExactSolver().sample(bqm).first
    (tmp_path / "model.bqm").write_bytes(bqm.to_file().read())
    for model in (qdsl.from_dimod(bqm), qdsl.load(tmp_path / "model.bqm")):
        result = model.solve()
        assert result.objective == pytest.approx(expected.energy)
        assert result.values == {str(label): value for label, value in expected.sample.items()}


def test_cqm_with_soft_and_quadratic_constraints():
    x, y, s, k = (
        dimod.Binary("x"),
        dimod.Binary("y"),
        dimod.Spin("s"),
        dimod.Integer("k", lower_bound=-2, upper_bound=4),
    )
    cqm = dimod.ConstrainedQuadraticModel()
    cqm.set_objective(k * s - 3 * x - 2 * y + 0.5 * k)
    cqm.add_constraint(k * x + s + 1 <= 2, "hard")
    cqm.add_constraint(x + y == 1, "squared", weight=1.5, penalty="quadratic")
    cqm.add_constraint(k + y >= 1, "linear", weight=0.25)
    expected = dimod.ExactCQMSolver().sample_cqm(cqm)
    rows = [row for row in expected.data() if row.is_feasible]
    model = qdsl.from_dimod(cqm)
    assert [model.evaluate(row.sample).objective for row in rows] == pytest.approx([row.energy for row in rows])
    assert model.solve().objective == pytest.approx(min(row.energy for row in rows))


def test_exported_mps_has_the_same_optimum_and_values(tmp_path):
    checked_count = 0
    for seed in range(60):
        model = RandomModel(seed)
        with suppress(qdsl.ModelError):
            original = qdsl.parse(model.text)
            original.to_mps(tmp_path / "model.mps")
            result = qdsl.load(tmp_path / "model.mps").solve("highs")
            optimum = min(map(model.cost, filter(model.feasible, model.points)), default=None)
            assert result.answered == (optimum is not None), model.text
            if optimum is None or any(each.labels is not None for each in original.program.variables):
                continue
            values = {
                each.name: np.reshape([v for k, v in result.values.items() if k.split("[")[0] == each.name], each.shape)
                for each in original.program.variables
            }
            assert result.objective == pytest.approx(model.sign * float(optimum)), model.text
            assert original.evaluate(values).objective == pytest.approx(result.objective), model.text
            checked_count += 1
    assert checked_count > 10


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("NAME t", 1),
        ("NAME t\nOBJSENSE MAXIMIZE", 5.5),
        ("NAME t\nOBJSENSE\n    MAXIMIZE", 5.5),
        ("NAME t\nOBJSENSE MINIMIZE", 1),
        ("*SENSE:Maximize\nNAME t", 5.5),
        ("*SENSE:Maximize\nNAME t\nOBJSENSE\n MIN", 1),
    ],
)
def test_mps_objective_sense(tmp_path, header, expected):
    text = header + "\nROWS\n N c\n L g\nCOLUMNS\n x c 1 g 2\nRHS\n R g 11\nBOUNDS\n LO B x 1\nENDATA\n"
    assert load_text(tmp_path, "sense.mps", text).solve().objective == pytest.approx(expected)


def test_negative_upper_bound_removes_only_the_default_lower_bound(tmp_path):
    text = "NAME t\nROWS\n N c\n G g\nCOLUMNS\n x c 1 g 1\nRHS\n R g -9\nBOUNDS\n UP B x -1\nENDATA\n"
    assert load_text(tmp_path, "negative.mps", text).solve().objective == pytest.approx(-9)
    with pytest.raises(qdsl.DataError, match="no value between its bounds"):
        load_text(tmp_path, "empty.mps", text.replace("BOUNDS", "BOUNDS\n LO B x 0"))


def test_replaced_integer_bounds_give_no_false_proof(tmp_path):
    template = "{}\n obj: x\nSubject To\n c: x >= 3000000000\nGeneral\n x\nEnd\n"
    bounded = load_text(tmp_path, "bounded.lp", template.format("Minimize")).solve()
    assert (bounded.answered, bounded.objective) == (True, 3e9)
    unbounded = load_text(tmp_path, "unbounded.lp", template.format("Maximize")).solve()
    assert (unbounded.status, unbounded.bound) == ("feasible", None)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [('"New York", "Oslo"', {"x[New_York,0]": 1, "x[Oslo,0]": 0}), ('"a b", "a_b"', {"x[0,0]": 1, "x[1,0]": 0})],
)
def test_exported_columns_are_named_by_label(tmp_path, labels, expected):
    text = f"param sites = [{labels}]\nbinary x[sites, 1]\nminimize x[1, 0] - x[0, 0]"
    qdsl.parse(text).to_mps(tmp_path / "model.mps")
    assert qdsl.load(tmp_path / "model.mps").solve().values == expected


@pytest.mark.parametrize("name", ["name", "OBJSENSE", "BOUND"])
def test_names_that_are_mps_keywords(tmp_path, name):
    text = f"NAME t\nROWS\n N c\n L g\nCOLUMNS\n {name} c -1 g 2\nRHS\n R g 11\nBOUNDS\n UP B {name} 9\nENDATA\n"
    model = load_text(tmp_path, "keyword.mps", text)
    assert model.solve().values == {name: pytest.approx(5.5)}
    model.to_mps(tmp_path / "exported.mps")
    assert qdsl.load(tmp_path / "exported.mps").solve().objective == pytest.approx(-5.5)


def test_cqm_with_default_bounds_is_solved_to_optimality():
    x, k = dimod.Real("x", lower_bound=-3), dimod.Integer("k")
    cqm = dimod.ConstrainedQuadraticModel()
    cqm.set_objective(x + k + 2)
    cqm.add_constraint(x + 2 * k >= 2.5)
    result = qdsl.from_dimod(cqm).solve()
    assert (result.status, result.values) == ("optimal", {"x": -3, "k": 3})


def test_reals_do_not_exploit_the_feasibility_tolerance(tmp_path):
    qdsl.parse("integer k in 1..5\nreal q in [0, 1]\nconstraint k + q <= 4.5\nmaximize 2 * k + q").to_mps(
        tmp_path / "model.mps"
    )
    result = qdsl.load(tmp_path / "model.mps").solve(threads=1)
    assert (result.status, result.objective) == ("optimal", 8.5)

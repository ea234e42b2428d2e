"""Labels and output tables in printed, saved and plotted results."""

import csv
import datetime
import math
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

import qdsl

NAMES = ["=SUM(A1)", "a, b", 'say "hi"', "[bold]x[/bold]", "<b>&amp;", "007", "$a^{$"]
NAME_LIST = ", ".join(f"'{name}'" for name in NAMES)
MODEL = f"""
let days = date("2027-02-01")..date("2027-02-02")
binary x[[{NAME_LIST}], days]
maximize x[:, "2027-02-02"] - x[:, "2027-02-01"]
output plan = table(who=labels(x), day=max(days), hours=7.5 * sum(x, axis=1))
output total = sum(x)
"""
ROSTER = """
let names = [{}]
choice work[names, date("2027-02-01")..date("2027-02-28")] in ["off", "night"]
constraint work == "night"
output count = sum(work == "night")
""".format(", ".join(f'"Nurse {k}"' for k in range(24)))


def read_csv(path):
    return list(csv.reader(Path(path).read_text("utf-8-sig").splitlines()))


def test_labels_stay_text_in_every_output(cli):
    printed = cli("run m.qst -o all.xlsx --table plan=plan.csv --table x=x.csv --report r.html", MODEL)
    assert all(printed.out.count(f"  {name}  ") == 2 for name in NAMES)
    assert printed.out.index("plan (7 rows)") < printed.out.index("x (7 x 2)")

    escaped = ["'" + name if name in ("=SUM(A1)", "007") else name for name in NAMES]
    assert read_csv("plan.csv") == [["who", "day", "hours"], *([name, "2027-02-02", "7.5"] for name in escaped)]
    assert read_csv("x.csv") == [["", "2027-02-01", "2027-02-02"], *([name, "0", "1"] for name in escaped)]

    workbook = openpyxl.load_workbook("all.xlsx")
    assert workbook.sheetnames == ["plan", "x", "summary"]
    for sheet in (workbook["plan"], workbook["x"]):
        assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(name, "s") for name in NAMES]
    assert [cell.value for cell in workbook["plan"][2][1:]] == [datetime.datetime(2027, 2, 2), 7.5]
    assert dict(workbook["summary"].values) == {"name": "value", "status": "optimal", "objective": 7, "total": 7}

    page = Path("r.html").read_text("utf-8")
    assert "&lt;b&gt;&amp;amp;" in page
    assert "<b>" not in page

    document = cli("run m.qst --json -o tidy.csv").json
    assert document["labels"] == {"x": [NAMES, ["2027-02-01", "2027-02-02"]]}
    assert document["outputs"]["plan"]["who"] == NAMES
    assert ["x", "variable", "'=SUM(A1)", "2027-02-02", "1", "optimal"] in read_csv("tidy.csv")
    assert ["plan", "output", "a, b", "hours", "7.5", "optimal"] in read_csv("tidy.csv")


def test_frames_and_plots_have_the_labels():
    result = qdsl.parse(MODEL).solve()
    assert result.to_frame("x").loc["a, b", pd.Timestamp("2027-02-02")] == 1
    assert result.to_frame("plan").iloc[0].tolist() == ["=SUM(A1)", pd.Timestamp("2027-02-02"), 7.5]
    assert result.to_frame().iloc[1].tolist() == ["x", "variable", "=SUM(A1)", datetime.date(2027, 2, 2), 1]
    assert [label.get_text() for label in result.plot().axes[0].get_yticklabels()][:2] == NAMES[:2]
    with pytest.raises(qdsl.UsageError, match="did you mean `plan`"):
        result.to_frame("plans")


@pytest.mark.parametrize(("width", "panel_count"), [(220, 1), (110, 4), (80, 6)])
def test_a_roster_is_printed_whole(cli, monkeypatch, width, panel_count):
    monkeypatch.setenv("COLUMNS", str(width))
    printed = cli("run m.qst", ROSTER).out
    assert (printed.count("night"), printed.count("Nurse 23")) == (24 * 28, panel_count)
    assert max(map(len, printed.splitlines())) <= width


def test_a_truncated_table_says_what_is_omitted(cli):
    printed = cli("run m.qst", "binary x  minimize x  output t = table(k=range(1000), x=x)").out
    assert "truncated to 20 of 1,000 rows" in printed


def test_rows_of_a_file_are_an_output_with_their_missing_cells(cli):
    Path("t.csv").write_text("name,due,note,kg\na,2027-02-01,,1\nb,,late,\nc,2027-02-03,x,3\n")
    model = 'param t = table("t.csv", key="name")  binary x[t.name]  maximize x * [1, 1, -1]  output y = t[x == 1]'
    expected = {"name": ["a", "b"], "due": ["2027-02-01", None], "note": ["", "late"], "kg": [1, None]}
    assert cli("run m.qst --json -o y.xlsx", model).json["outputs"]["y"] == expected
    assert cli("run m.qst").status == 0


def test_a_workbook_of_a_fit_has_its_measures(cli):
    cli("run m.qst -o fit.xlsx", "real rate in [0, inf]  loglik [1, 3] ~ exponential(rate)")
    summary = dict(openpyxl.load_workbook("fit.xlsx")["summary"].values)
    assert summary["aic"] == pytest.approx(2 - 2 * (2 * math.log(0.5) - 2))
    assert (summary["observations"], summary["errors"]) == (2, "model")


def test_a_workbook_of_an_infeasible_result_opens_on_its_status(cli):
    cli("run m.qst -o out.xlsx", "binary Summary[['a', 'b']]  constraint need: Summary >= [0, 2]")
    workbook = openpyxl.load_workbook("out.xlsx")
    assert workbook.sheetnames == ["summary", "violations", "Summary (2)"]
    assert list(workbook["violations"].values)[1][:2] == ("need", "b")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--table plan.csv", "NAME=OUT"),
        ("--table plna=p.csv", "did you mean `plan`"),
        ("--table plan=p.json", ".csv or .xlsx"),
        ("--table plan=p.xlsx -o p.xlsx", "written twice"),
    ],
)
def test_invalid_table_options_are_refused_before_solving(cli, options, message):
    result = cli(f"run m.qst {options}", MODEL)
    assert (result.status, result.out) == (2, "")
    assert message in result.err


def test_a_sweep_over_dates_indexes_by_label(cli):
    model = 'param day = 0  binary x[date("2027-02-01")..date("2027-02-02")]  minimize sum(x) - 2 * x[day]'
    assert cli("""sweep m.qst --over 'day=date("2027-02-02")' -o s.csv""", model).status == 0
    row = dict(zip(*read_csv("s.csv"), strict=True))
    assert ("2027-02-02" in row.values(), row["value.x"]) == (True, "[0, 1]")

"""Frames, plots, the cell magic and the tutorial."""

import io
from pathlib import Path

import matplotlib
import nbclient
import nbformat
import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from matplotlib import pyplot

import qdsl

matplotlib.use("agg")

TUTORIAL = Path(__file__).parents[2] / "examples" / "tutorial.ipynb"
NEAREST_INTEGER_MODEL = "param target = 4\ninteger k in 0..9\nminimize (k - target)^2"


def test_a_frame_has_a_row_for_each_element():
    table = qdsl.parse("integer k[2] in 0..9  minimize (k - [4, 7])^2  output total = sum(k)").solve().to_frame()
    assert table.to_dict("list") == {
        "name": ["k", "k", "total"],
        "role": ["variable", "variable", "output"],
        "index_0": [0, 1, None],
        "value": [4, 7, 11],
    }
    assert table.attrs == {"status": "optimal", "objective": 0}


def test_frame_of_a_fit_has_standard_errors():
    table = (
        qdsl.parse("real mu  loglik [1, 2, 3, 6] ~ normal(mu, 1)  output a = 2 * mu  output b = 1").solve().to_frame()
    )
    assert table.std_error[:2].tolist() == pytest.approx([0.5, 1])
    assert table.high[0] == pytest.approx(3 + 1.959964 / 2)
    assert pd.api.types.is_float_dtype(table.low)


def test_a_plot_shows_the_values():
    figure = qdsl.parse("integer k[2] in 0..9  minimize (k - [4, 7])^2  output board = eye(2) == 0").solve().plot()
    bars, grid = figure.axes
    assert [bar.get_height() for bar in bars.patches] == [4, 7]
    assert grid.images[0].get_array().tolist() == [[0, 1], [1, 0]]
    pyplot.close(figure)


def test_choice_values_are_plotted_and_distinct_strings_are_not():
    source = 'choice c[2] in ["a", "b"]  constraint c[0] != c[1]  output names = ["x", "y"]'
    figure = qdsl.parse(source).solve().plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert [axes.get_title("left") for axes in figure.axes if axes.images] == ["c"]
    assert figure.axes[0].get_xlim() == (-0.5, 1.5)
    pyplot.close(figure)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("source", "title"),
    [
        ("integer k in 1..2  minimize k", "Values"),
        ("permutation p[2, 3]  minimize p[0, 0] + p[1, 0]", "p"),
        ("output a = random(5, 2)", "a"),
        ("output a = random(400, 3) - 0.5", "a"),
        ("output a = 1 / range(2000)", "a"),
        (f"output a = {[f'${k}^{{$' for k in range(12)] * 2}", "a"),
    ],
)
def test_each_solution_type_can_be_plotted(source, title):
    figure = qdsl.parse(source).solve().plot()
    figure.savefig(io.BytesIO(), dpi=30)
    assert figure.axes[0].get_title("left") == title
    pyplot.close(figure)


@pytest.fixture
def shell(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shell = InteractiveShell.instance()
    shell.run_line_magic("load_ext", "qdsl")
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def test_params_come_from_the_flag_then_the_notebook_then_the_default(shell, capsys):
    assert shell.run_cell_magic("qst", "", NEAREST_INTEGER_MODEL).values["k"] == 4
    shell.run_cell("target = 6; k = 1")
    assert shell.run_cell_magic("qst", "", NEAREST_INTEGER_MODEL).values["k"] == 6
    assert capsys.readouterr().out == "params from the notebook: target\n"
    assert shell.run_cell_magic("qst", "-p 'target = 1 + 1'", NEAREST_INTEGER_MODEL).values["k"] == 2


def test_result_or_model_is_stored_by_name(shell):
    shell.run_cell(f"%%qst result --backend neal --seed 3\n{NEAREST_INTEGER_MODEL}")
    shell.run_cell(f"%%qst model --no-solve\n{NEAREST_INTEGER_MODEL}")
    assert (shell.user_ns["result"].backend, shell.user_ns["result"].seed) == ("neal", 3)
    assert "<math" in shell.display_formatter.format(shell.user_ns["model"])[0]["text/html"]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%qst\nminimize y", "<cell>:1:10: error:"),
        ("%%qst --sweps 3\nminimize 1", "--sweeps"),
        ("%%qst -p 'a\nminimize 1", "quotation"),
        ("%%qst 1st\nminimize 1", "Python identifier"),
    ],
)
def test_error_fails_the_cell_without_a_traceback(shell, capsys, cell, message):
    assert isinstance(shell.run_cell(cell).error_in_exec, qdsl.QdslError)
    output = "".join(capsys.readouterr())
    assert message in output
    assert "Traceback" not in output


def test_the_tutorial_runs_in_a_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(TUTORIAL, as_version=4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    pages = "".join(output.data.get("text/html", "") for output in outputs if "data" in output)
    assert all(mark in pages for mark in ("<math", 'class="board"', "std. error", 'class="dataframe"'))
    assert 'unanswered">' not in pages
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 1
    assert (tmp_path / "fit.html").exists()

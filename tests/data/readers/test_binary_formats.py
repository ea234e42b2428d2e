"""Workbooks, Parquet, .npy, and the limits on all files."""

import datetime
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qdsl.data import read_matrix, read_table
from qdsl.data.loading import read_labeled_matrix
from qdsl.errors import DataError, LimitError, UsageError
from qdsl.limits import Limits


def write_workbook(directory, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(directory / "f.xlsx")
    return directory / "f.xlsx"


def test_workbook_defaults_to_first_data_sheet(tmp_path):
    rows = [["Report"], [], ["x", "day", "gap"], [1.234, datetime.date(2024, 3, 15), 1], [950, "2024-03-16"]]
    result = read_table(write_workbook(tmp_path, Notes=[["Read me"]], Data=rows), Limits())
    assert result.get_column("x").tolist() == [1.234, 950]
    assert result.get_column("day").tolist() == [45366, 45367]
    with pytest.raises(DataError, match=r"f.xlsx \(sheet 'Data'\), row 5, column `gap`"):
        result.get_column("gap")


def test_sheet_is_selected_by_name_or_index(tmp_path):
    path = write_workbook(tmp_path, A=[[1], [2]], B=[[None, "p", "q"], ["p", 0, 3], ["q", 3, 0]])
    assert (
        read_matrix(path, Limits(), sheet="b").tolist()
        == read_matrix(path, Limits(), sheet=1).tolist()
        == [[0, 3], [3, 0]]
    )
    with pytest.raises(DataError, match="its sheets are 'A', 'B'"):
        read_matrix(path, Limits(), sheet="C")


def test_sheet_size_is_checked_before_loading(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["Z1000"] = 1
    book.save(tmp_path / "f.xlsx")
    with pytest.raises(LimitError, match="spans 26,000 cells"):
        read_matrix(tmp_path / "f.xlsx", Limits(terms=1000))


def test_missing_extra_error_has_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(UsageError, match=r'pip install "\.\[excel\]"'):
        read_table(write_workbook(tmp_path, A=[[1]]), Limits())


def test_parquet_keeps_its_types(tmp_path):
    days = pd.to_datetime(["2024-03-15", "2024-03-16"], utc=True)
    frame = pd.DataFrame({"code": ["007", "008"], "n": pd.array([1, None]), "day": days}, index=[7, 3])
    frame.to_parquet(tmp_path / "f.parquet")
    result = read_table(tmp_path / "f.parquet", Limits())
    assert result.names == ("code", "n", "day")
    assert result.get_column("code").tolist() == ["007", "008"]
    assert result.get_column("day").tolist() == [45366, 45367]
    assert result.drop_missing().get_column("n").tolist() == [1]


@pytest.mark.parametrize("labels", [[5, 9], ["a", "b"]])
def test_parquet_matrix_excludes_row_labels(tmp_path, labels):
    pd.DataFrame({"a": [0, 2], "b": [1, 0]}, index=pd.Index(labels, name="id")).to_parquet(tmp_path / "f.parquet")
    assert read_matrix(tmp_path / "f.parquet", Limits()).tolist() == [[0, 1], [2, 0]]


def test_parquet_matrix_excludes_leading_date_column(tmp_path):
    pd.DataFrame({"day": pd.to_datetime(["2024-03-15"]), "a": [0.5]}).to_parquet(tmp_path / "f.parquet")
    assert read_matrix(tmp_path / "f.parquet", Limits()).tolist() == [[0.5]]


def test_parquet_table_drops_totals(tmp_path):
    pd.DataFrame({"k": ["a", "b", "Total"], "n": [1, 2, 3]}).to_parquet(tmp_path / "f.parquet")
    assert read_table(tmp_path / "f.parquet", Limits()).get_column("n").tolist() == [1, 2]
    assert read_matrix(tmp_path / "f.parquet", Limits()).tolist() == [[1], [2]]


@pytest.mark.parametrize("option", [{"skip": 1}, {"names": ["x"]}, {"header": 1}])
def test_parquet_rejects_layout_options(tmp_path, option):
    pd.DataFrame({"n": [1, 2]}).to_parquet(tmp_path / "f.parquet")
    with pytest.raises(DataError, match="takes no `header`, `names` or `skip`"):
        read_table(tmp_path / "f.parquet", Limits(), **option)


@pytest.mark.parametrize("cell", ["a" * 1000, [0] * 1000], ids=["text", "list"])
def test_parquet_size_limit_uses_decoded_size(tmp_path, cell):
    pd.DataFrame({"x": [cell] * 200}).to_parquet(tmp_path / "f.parquet")
    with pytest.raises(LimitError, match="unpacks to"):
        read_table(tmp_path / "f.parquet", Limits(file_size=100_000))


def test_sheet_with_column_numbers_is_ambiguous(tmp_path):
    with pytest.raises(DataError, match="header=1"):
        read_matrix(write_workbook(tmp_path, A=[[0, 1, 2], [0, 5, 6], [5, 0, 7], [6, 7, 0]]), Limits())


def test_npy_keeps_rank_and_rejects_pickles(tmp_path):
    path = tmp_path / "f.npy"
    np.save(path, np.ones((2, 3, 4), np.float32))
    assert read_matrix(path, Limits()).shape == (2, 3, 4)
    with pytest.raises(LimitError, match="24 elements"):
        read_matrix(path, Limits(terms=23))
    np.save(path, np.array([1, None]))
    with pytest.raises(DataError, match="cannot be read"):
        read_matrix(path, Limits())


@pytest.mark.parametrize("start", [b"PK\x03\x04", b"PAR1\x15", b"\x93NUMPY"])
def test_corrupt_file_is_rejected(load_matrix, start):
    with pytest.raises(DataError, match="cannot be read as"):
        load_matrix(start + bytes(50))


def test_text_files_respect_limits(write_file):
    with pytest.raises(LimitError, match="has 40 bytes"):
        read_table(write_file("1,2\n" * 10), Limits(file_size=39))
    with pytest.raises(LimitError, match="has 20 cells"):
        read_matrix(write_file("1,2\n" * 10), Limits(terms=19))


@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#DIV/0!"])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_workbook_error_rows_are_missing_values(tmp_path, error, index):
    rows = [[1, 7], [9, 4]]
    rows.insert(index, [error, error])
    with pytest.raises(DataError, match=f"row {index + 1}, column `1`: '{error}'"):
        read_matrix(write_workbook(tmp_path, A=rows), Limits())
    table = read_table(write_workbook(tmp_path, A=[["x", "y"], *rows]), Limits())
    assert (len(table), table.drop_missing().get_column("y").tolist()) == (3, [7, 4])


def test_workbook_matrix_with_date_header(tmp_path):
    days = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
    path = write_workbook(tmp_path, A=[["Nurse", *days], ["Ann", 1, 0], ["Bob", 0, 1]])
    matrix = read_labeled_matrix(path, Limits(), None, {})
    assert matrix.values.tolist() == [[1, 0], [0, 1]]
    assert matrix.column_labels.astype("M8[D]").tolist() == days


@pytest.mark.parametrize("cells", [[[1], [2, 3]], [[1], [2]], [["a"], []], [{"k": "a"}, {"k": "b"}], [None, [0.5]]])
def test_nested_parquet_column_raises_only_when_used(tmp_path, cells):
    pd.DataFrame({"x": [5, 8], "tags": cells}).to_parquet(tmp_path / "f.parquet")
    table = read_table(tmp_path / "f.parquet", Limits())
    assert table.drop_missing().get_column("x").tolist() == [5, 8]
    with pytest.raises(DataError, match=r"column `tags`: .* is a nested value"):
        table.get_column("tags")


@pytest.mark.parametrize("index_name", [None, "city"])
def test_parquet_matrix_columns_follow_index_order(tmp_path, index_name):
    frame = pd.DataFrame({"b": [5, 0], "a": [0, 7]}, index=pd.Index(["a", "b"], name=index_name))
    frame.to_parquet(tmp_path / "f.parquet")
    matrix = read_labeled_matrix(tmp_path / "f.parquet", Limits(), None, {})
    assert [array.tolist() for array in matrix] == [[[0, 5], [7, 0]], ["a", "b"], ["a", "b"]]


def test_a_row_of_formulas_without_saved_values_is_refused(tmp_path):
    book = openpyxl.Workbook()
    book.create_sheet("Data")
    for row in (["a", "b"], [1, 2], ["=A2*3", "=B2*3"], [7, 5]):
        book["Data"].append(row)
    book.save(tmp_path / "f.xlsx")
    with pytest.raises(DataError, match="row 3: the row has only formulas"):
        read_matrix(tmp_path / "f.xlsx", Limits())
    assert read_matrix(tmp_path / "f.xlsx", Limits(), skip=3).tolist() == [[1, 2], [7, 5]]

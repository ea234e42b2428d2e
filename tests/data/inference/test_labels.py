"""Headers of numbers or dates, and the row and column labels of a matrix."""

import pytest

from qdsl.data.loading import read_labeled_matrix
from qdsl.errors import DataError
from qdsl.limits import Limits

BODY = [[5, 1, 7, 30], [7, 12, 9, 2], [3, 40, 0, 6]]
ROW_LABELS = ["North", "South", "East"]
NUMERIC_HEADERS = ["2010,2015,2022,2023", "2024,2023,2022,2021", "0,1,2,3", "8,9,10,11", "0,6,12,18", "22,23,0,1"]
NUMERIC_HEADERS += ["2019,2021,2020,2018"]


def format_body(has_row_labels):
    rows = ([label] * has_row_labels + row for label, row in zip(ROW_LABELS, BODY, strict=True))
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("corner", ["", "Region,"])
@pytest.mark.parametrize("header", NUMERIC_HEADERS)
def test_years_and_hours_may_be_header_or_data(load_matrix, corner, header):
    content = f"{corner}{header}\n{format_body(bool(corner))}"
    with pytest.raises(DataError, match=r"(?s)row 1: .*`header=1`.*`header=0`"):
        load_matrix(content)
    assert load_matrix(content, header=1) == BODY
    assert load_matrix(content, header=0) == [list(map(int, header.split(","))), *BODY]


@pytest.mark.parametrize("corner", ["", "country"])
@pytest.mark.parametrize("header", NUMERIC_HEADERS)
def test_empty_corner_or_key_name_marks_header(load_matrix, corner, header):
    assert load_matrix(f"{corner},{header}\n{format_body(True)}") == BODY


@pytest.mark.parametrize("corner", ["", ",", "Region,"])
@pytest.mark.parametrize("template", ["2024-01-0{}", "0{}/02/2024", "0{}:00", "2024-0{}"])
def test_dates_and_times_above_numbers_are_header(load_matrix, corner, template):
    header = ",".join(template.format(day) for day in range(1, 5))
    assert load_matrix(f"{corner}{header}\n{format_body(bool(corner))}") == BODY


@pytest.mark.parametrize("body", [[[105, 230, 310, 95], [88, 14, 260, 70]], [[1.5, 2.5, 0.3, 4], [2.2, 1.1, 0.4, 3]]])
def test_unevenly_spaced_hours_may_be_header_or_data(load_matrix, body):
    content = "9,12,17,20\n" + "".join(",".join(map(str, row)) + "\n" for row in body)
    with pytest.raises(DataError, match=r"(?s)row 1: .*`header=1`.*`header=0`"):
        load_matrix(content)
    assert load_matrix(content, header=1) == body


def test_first_data_row_that_resembles_years_is_not_dropped(load_matrix, load_table):
    content = "Oslo,2000,2001\nRome,1500,1700\nBern,1200,900\n"
    for load in (load_matrix, load_table):
        with pytest.raises(DataError, match="header=0"):
            load(content)
    assert load_matrix(content, header=0) == [[2000, 2001], [1500, 1700], [1200, 900]]
    assert load_matrix("1990,1995\n2001,1987\n") == [[1990, 1995], [2001, 1987]]


def test_table_accepts_header_of_years(load_columns):
    assert load_columns(f"Region,2010,2015,2022,2023\n{format_body(True)}")["2015"] == [1, 12, 40]


@pytest.mark.parametrize(
    "rows",
    [
        [[1, 2, 3], [5, 8, 2], [7, 1, 9]],
        [[0, 1, 2, 3], [2, 0, 3, 1], [1, 3, 0, 2]],
        [[10, 20, 30], [7, 55, 3]],
        [[1, 2, 3, 4], [5, 6, 7, 8]],
        [[1, 2, 3, 4], [2, 4, 6, 8], [5, 10, 15, 20]],
        [[0, 1], [0, 2], [2, 3]],
        [[0, 10, 15, 22], [45, 0, 35, 25], [60, 33, 0, 30], [70, 28, 31, 0]],
        [[3, 8, 20], [14, 2, 9], [6, 31, 5]],
    ],
)
def test_edge_lists_permutations_and_small_matrices_are_data(load_matrix, rows):
    assert load_matrix("".join(",".join(map(str, row)) + "\n" for row in rows)) == rows


@pytest.mark.parametrize(
    "content", ["0,1,2\n7,1,2\n1,6,3\n4,5,8\n", "0,1\n0.7,0.1\n0.2,1.1\n1,1\n", "0,4,5,6\n1,5,3,7\n2,6,7,9\n"]
)
def test_pandas_column_or_row_numbers_are_ambiguous(load_matrix, content):
    with pytest.raises(DataError, match="header=0"):
        load_matrix(content)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (",B,A,C\nA,5,0,6\nB,0,4,7\nC,8,9,0\n", {}),
        ("to,b,a,c\nA,5,0,6\nB,0,4,7\nC,8,9,0\n", {}),
        ("B A C\nA 5 0 6\nB 0 4 7\nC 8 9 0\n", {}),
        (",B,A,C,Total\nA,5,0,6,11\nB,0,4,7,11\nC,8,9,0,17\nTotal,13,13,13,39\n", {}),
        ("id,20,10,30\n10,5,0,6\n20,0,4,7\n30,8,9,0\n", {"header": 1}),
    ],
)
def test_columns_are_reordered_to_match_row_labels(load_matrix, content, options):
    assert load_matrix(content, **options) == [[0, 5, 6], [4, 0, 7], [9, 8, 0]]


@pytest.mark.parametrize(
    ("content", "row_labels", "column_labels"),
    [
        ("5,9\n7,2\n", None, None),
        ("x,y\n5,9\n7,2\n", None, ["x", "y"]),
        (",x,y\n007,5,9\n12,7,2\n", ["007", "12"], ["x", "y"]),
        (",b,a\na,9,5\nb,2,7\n", ["a", "b"], ["a", "b"]),
        ("2024-01-31,5,9\n2024-02-29,7,2\n", ["2024-01-31T00:00:00", "2024-02-29T00:00:00"], None),
    ],
)
def test_matrix_labels_are_returned(write_file, content, row_labels, column_labels):
    values, *labels = read_labeled_matrix(write_file(content), Limits(), None, {})
    assert values.tolist() == [[5, 9], [7, 2]]
    assert [None if axis is None else list(map(str, axis)) for axis in labels] == [row_labels, column_labels]

"""Column type inference, and the handling of missing and invalid cells."""

import datetime
import pickle

import numpy as np
import pytest

from qdsl.data import parse_iso_date
from qdsl.errors import DataError


def format_column_csv(cells, separator=";"):
    return f"k{separator}x\n" + "".join(f'a{separator}"{cell}"\n' for cell in cells)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234", "0.567"], [1.234, 0.567]),
        (["1.234", "5.6"], [1.234, 5.6]),
        (["1.234", "5,6"], [1234, 5.6]),
        (["1,234", "1,234,567.5"], [1234, 1234567.5]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["1'234.5", "12 345", "12,34,567"], [1234.5, 12345, 1234567]),
        (["(12.5)", "3-", "\u22124", "+5"], [-12.5, -3, -4, 5]),
        (["$1,200.50", "-$3", "$ 4"], [1200.5, -3, 4]),
        (["1,5E+03", "2e-02", ",5"], [1500, 0.02, 0.5]),
        (["\uff11\uff12", " 3 "], [12, 3]),
        (["TRUE", "false"], [1, 0]),
        (["WAHR", "FALSCH"], [1, 0]),
        (["$   1,200.50", "$ -   ", "$ (3.00)"], [1200.5, 0, -3]),
        (["-   €", "2,50 €", "-   €"], [0, 2.5, 0]),
        (["R$ 1.234,50", "-R$ 3,00"], [1234.5, -3]),
        (["CHF 1'234.50"], [1234.5]),
        (["1 200 zł", "3 zł"], [1200, 3]),
        (["1,234", "950"], [1.234, 950]),
        (["1,200", "950,000"], [1.2, 950]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["1e300", "1"], [1e300, 1]),
        (["2020_01", "2020_02"], ["2020_01", "2020_02"]),
        (["NA", "EU", "SA"], ["NA", "EU", "SA"]),
        (["None", "Mild"], ["None", "Mild"]),
        (["e\u0301", "\u00e9"], ["\u00e9", "\u00e9"]),
        (["1.2.10", "1.3.11"], ["1.2.10", "1.3.11"]),
    ],
)
def test_number_and_text_formats(load_columns, cells, expected):
    assert load_columns(format_column_csv(cells))["x"] == expected


def test_integer_valued_columns_have_integer_dtype(load_table):
    result = load_table("a,b,c\n1.0,1.5,x\n2e1,2,y\n")
    assert [result.get_column(name).dtype.kind for name in "abc"] == ["i", "f", "U"]


@pytest.mark.parametrize(
    ("cells", "separator", "options", "expected"),
    [
        (["1.234", "950"], ";", {"decimal": ","}, [1234, 950]),
        (["1,200", "950"], ";", {"decimal": "."}, [1200, 950]),
        (["1.234", "950"], "\t", {"decimal": "."}, [1.234, 950]),
        (["1,234", "2,345"], "\t", {"decimal": "."}, [1234, 2345]),
        (["12%", "50%"], ",", {"percent": "fraction"}, [0.12, 0.5]),
        (["12%", "50%"], ",", {"percent": "points"}, [12, 50]),
        (["01/02/1900", "03/03/1900"], ",", {"dates": "dmy"}, [33, 63]),
        (["01/02/1900", "03/03/1900"], ",", {"dates": "mdy"}, [3, 63]),
        (["3A", "1", "2"], ",", {"text": "x"}, ["3A", "1", "2"]),
    ],
)
def test_ambiguous_cell_error_names_location_and_option(load_columns, cells, separator, options, expected):
    with pytest.raises(DataError, match=f"f.csv, row 2, column `x`: '{cells[0]}'") as error:
        load_columns(format_column_csv(cells, separator))
    assert f"{next(iter(options))}=" in str(error.value)
    assert load_columns(format_column_csv(cells, separator), **options)["x"] == expected


def test_file_conventions_resolve_ambiguous_column(load_columns):
    result = load_columns("a;b;start;end\n1.234;0,5;01/02/2024;13/02/2024\n")
    assert result["a"] == [1234]
    assert result["end"][0] - result["start"][0] == 12


@pytest.mark.parametrize("cell", ["about 3", "3 kg", "1,2,3", "3,5", "€3", "10²", "--3", "z5"])
def test_invalid_cell_is_never_parsed_as_number(load_columns, cell):
    with pytest.raises(DataError, match="row 4, column `x`"):
        load_columns(format_column_csv(["$1.5", "2.5", cell]))


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-15T12:00",
        "2024-03-15 17:30:00+05:30",
        "15/03/2024 12:00",
        "3/15/24 12:00 PM",
        "15.03.2024 12:00:00",
        "2024/03/15 12:00",
        "15-Mar-24 12:00",
        "March 15, 2024 12:00",
    ],
)
def test_dates_use_spreadsheet_epoch(load_columns, cell):
    assert load_columns(format_column_csv([cell]))["x"] == [45366.5]


def test_date_literal_uses_same_epoch():
    assert parse_iso_date("2024-03-15") == 45366
    with pytest.raises(DataError, match="not a date"):
        parse_iso_date("2024-02-30")


INCOMPLETE_CSV = "Sepal Length ,age,note\n1.5,30,ok\n2.5,,\n3.5,fifty,ok\n4.5,-999,NA\n5.5,60,ok\n"


def test_invalid_cell_raises_only_when_selected(load_table):
    result = load_table(INCOMPLETE_CSV)
    assert result.get_column("sepal_length").tolist() == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert result.select_rows(np.array([4, 1, 0])).select_rows(np.array([0, 2])).get_column("AGE").tolist() == [60, 30]
    with pytest.raises(DataError, match="row 3, column `age`: the cell is empty"):
        result.select_rows(np.array([4, 1])).get_column("age")


def test_drop_missing_keeps_invalid_cells(load_table):
    result = load_table(INCOMPLETE_CSV)
    assert len(result.drop_missing(["age"])) == 4
    with pytest.raises(DataError, match="row 4, column `age`: 'fifty'"):
        result.drop_missing().get_column("age")
    assert load_table(INCOMPLETE_CSV, missing=["fifty", -999]).drop_missing(["age"]).get_column("age").tolist() == [
        30,
        60,
    ]


def test_unknown_column_error_lists_names(load_table):
    with pytest.raises(DataError, match=r"(?s)`Sepal Length`, `age`, `note`.*did you mean `age`"):
        load_table(INCOMPLETE_CSV).get_column("agee")


def test_exact_name_match_has_priority(load_table):
    result = load_table("t,T\n1,2\n")
    assert (result.get_column("t")[0], result.get_column("T")[0]) == (1, 2)


def test_text_error_quotes_non_numeric_cell(load_table):
    assert "f.csv, row 3, column `x`: '2 kg'" in str(load_table("x,y\n1,1\n2 kg,1\n3 kg,1\n").build_text_error("x"))


def test_table_is_picklable(load_table):
    assert pickle.loads(pickle.dumps(load_table("x,k\n1,a\n2,b\n"))).get_column("k").tolist() == ["a", "b"]


@pytest.mark.parametrize(
    "options",
    [
        {"decimal": ";"},
        {"dates": 3},
        {"sep": ","},
        {"header": -1},
        {"encoding": "rot13"},
        {"sheet": "a"},
        {"skip": "x"},
    ],
)
def test_invalid_options_are_rejected(load_table, options):
    with pytest.raises(DataError, match=next(iter(options))):
        load_table("x\n1\n", **options)


def test_drop_missing_raises_if_no_row_remains(load_table):
    result = load_table("x,remark\n1,\n2,\n")
    assert len(result.drop_missing(["x"])) == 2
    with pytest.raises(DataError, match="no `remark`"):
        result.drop_missing()


@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("digits", [17, 19])
def test_large_integers_stay_exact_with_missing_values(load_table, digits, rows):
    ids = [10 ** (digits - 1) + row for row in range(rows)]
    lines = [f"{number},0.5" for number in ids]
    lines.insert(rows // 2, ",0.5")
    assert load_table("\n".join(["id,x", *lines])).drop_missing().get_column("id").tolist() == ids


@pytest.mark.parametrize("rows", [2, 30_000])
@pytest.mark.parametrize(("other", "large_integer"), [("7", 10**19 + 1), ("7", -(10**25) - 1), ("0.5", 2**53 + 1)])
def test_integer_is_never_rounded(load_table, load_matrix, rows, other, large_integer):
    content = f"1,{other}\n" * rows + f"1,{large_integer}\n" + f"1,{other}\n" * rows
    with pytest.raises(DataError, match=f"(?s)row {rows + 2}, column `id`: '{large_integer}' has more digits.*text="):
        load_table("x,id\n" + content).get_column("id")
    assert load_table("x,id\n" + content, text="id").get_column("id")[rows] == str(large_integer)
    with pytest.raises(DataError, match=f"row {rows + 1}, column `2`: '{large_integer}' has more digits"):
        load_matrix(content)


def test_matrix_keeps_large_integers_unless_it_has_fractions(load_matrix):
    assert load_matrix(f"{2**53 + 1},4\n{2**53},5\n") == [[2**53 + 1, 4], [2**53, 5]]
    with pytest.raises(DataError, match=r"row 1, column `1`: .* has more digits"):
        load_matrix(f"{2**53 + 1},0.5\n{2**53},5\n")


def test_large_integers_that_round_trip_are_floats(load_columns):
    assert load_columns(f"x\n{2**70}\n{5972 * 10**21}\n0.5\n")["x"] == [2.0**70, 5.972e24, 0.5]


@pytest.mark.parametrize(
    ("cells", "separator", "mark", "expected"),
    [
        (["1.200 €", "950 €"], ",", ",", [1200, 950]),
        (["€1.200", "€3.755"], "\t", ",", [1200, 3755]),
        (["$1,200", "$950"], ";", ".", [1200, 950]),
        (["$1,234", "$2,500"], ";", ".", [1234, 2500]),
        (["$3.459", "$3.199"], ",", ".", [3.459, 3.199]),
    ],
)
def test_amount_with_three_digits_after_mark_is_ambiguous(load_columns, cells, separator, mark, expected):
    with pytest.raises(DataError, match=r"(?s)row 2, column `x`.*decimal="):
        load_columns(format_column_csv(cells, separator))
    assert load_columns(format_column_csv(cells, separator), decimal=mark)["x"] == expected


def test_amounts_use_file_thousands_separator(load_columns):
    assert load_columns('k,x\na,"$1,200"\nb,$950\n')["x"] == [1200, 950]
    assert load_columns("y;x\n0,5;1.200 €\n7;950 €\n")["x"] == [1200, 950]
    with pytest.raises(DataError, match="decimal="):
        load_columns("y;x\n0,5;$1,200\n7;$950\n")


def test_unquoted_amount_is_not_split(load_columns, load_matrix):
    with pytest.raises(DataError, match="may be one amount or two cells"):
        load_matrix("$1,200\n$3,400\n")
    with pytest.raises(DataError, match="row 2: '\\$1,200' may be one amount"):
        load_columns("item,cost,note\na,$1,200\nb,$950\nc,$7,new\n")
    assert load_matrix("$1,200\n$3,400\n", separator=",") == [[1, 200], [3, 400]]
    assert load_columns("cost,n\n$1,200\n$3,400\n")["n"] == [200, 400]


@pytest.mark.parametrize("cells", [["01234", "1234", "00501"], ["007", "012", "100"], ["01", "1", "12"]])
def test_codes_with_leading_zeros_are_text(load_table, load_columns, cells):
    assert load_columns(format_column_csv(cells))["x"] == cells
    assert 'leading_zeros="drop"' in str(load_table(format_column_csv(cells)).build_text_error("x"))
    assert load_columns(format_column_csv(cells), leading_zeros="drop")["x"] == list(map(int, cells))


def test_two_digit_months_are_numbers(load_columns):
    assert load_columns(format_column_csv(["01", "09", "12"]))["x"] == [1, 9, 12]
    assert load_columns(format_column_csv(["01", "09", "12"]), leading_zeros="keep")["x"] == ["01", "09", "12"]


def test_matrix_first_column_with_leading_zeros_is_ambiguous(load_matrix):
    content = "007,5,9\n012,8,003\n"
    with pytest.raises(DataError, match="leading_zeros="):
        load_matrix(content)
    assert load_matrix(content, leading_zeros="keep") == [[5, 9], [8, 3]]
    assert load_matrix(content, leading_zeros="drop") == [[7, 5, 9], [12, 8, 3]]


@pytest.mark.parametrize("cell", ["15/03/65", "3/15/65", "15-Mar-65", "15.03.65"])
def test_two_digit_year_in_the_future_is_ambiguous(load_columns, cell):
    with pytest.raises(DataError, match=r"(?s)row 2, column `x`.*first_year="):
        load_columns(format_column_csv([cell]))
    for first_year, year in [(1930, 1965), (2000, 2065)]:
        expected = (datetime.date(year, 3, 15) - datetime.date(1899, 12, 30)).days
        assert load_columns(format_column_csv([cell]), first_year=first_year)["x"] == [expected]


def test_past_two_digit_years_and_future_four_digit_years_are_dates(load_columns):
    expected = [(datetime.date(year, 3, 15) - datetime.date(1899, 12, 30)).days for year in (1985, 2005, 2065)]
    assert load_columns(format_column_csv(["15/03/85", "15/03/05", "15/03/2065"]))["x"] == expected

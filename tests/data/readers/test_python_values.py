"""Params passed from Python."""

import datetime
import io
import subprocess
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from qdsl.data import from_python
from qdsl.errors import DataError, LimitError
from qdsl.limits import Limits


def convert_param(value):
    return from_python(value, "p", Limits())


@pytest.mark.parametrize(
    ("value", "expected", "kind"),
    [
        (3, 3, "i"),
        (True, 1, "i"),
        (10**30, 1e30, "f"),
        ("red", "red", "U"),
        ([["a"], ["b"]], [["a"], ["b"]], "U"),
        ([Fraction(1, 2), Decimal("1.5")], [0.5, 1.5], "f"),
        (range(5, 0, -2), [5, 3, 1], "i"),
        (np.array([200], np.uint8), [200], "i"),
        (np.ma.array([1, 2], mask=False), [1, 2], "i"),
        (datetime.date(2024, 3, 15), 45366, "f"),
        (np.array(["2024-03-15T12"], "M8[ns]"), [45366.5], "f"),
        (pd.Series([1, 2], dtype="Int64"), [1, 2], "i"),
        (pd.Series(["a", "b"], dtype="category"), ["a", "b"], "U"),
        (pl.Series(["a", "b"]), ["a", "b"], "U"),
    ],
)
def test_value_conversion(value, expected, kind):
    assert (convert_param(value).tolist(), convert_param(value).dtype.kind) == (expected, kind)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "param `p` is missing"),
        ([[1, 2], [3, float("nan")]], r"at \[1, 1\] is missing"),
        (["a", None], r"at \[1\] is missing"),
        (np.ma.array([1, 2], mask=[0, 1]), r"at \[1\] is missing"),
        (pd.Series([1, None], dtype="Int64"), r"at \[1\] is missing"),
        ([1, "2"], r"at \[1\] is '2', which is text among numbers"),
        ([[1, 2], [3]], "ragged"),
        ({1, 2}, "not a number"),
        (1j, "complex"),
        (10**400, "not a number"),
        ([1, 10**19 + 1], r"at \[1\] is 10000000000000000001, which has more digits"),
        ([[0.5], [2**53 + 1]], r"at \[1, 0\] is 9007199254740993, which has more digits"),
        (np.array([2**63 + 1], np.uint64), "more digits"),
        (Decimal(10**20 + 1), "more digits"),
        ({"a": [1, 2], "b": [1]}, "`a` has 2 rows but `b` has 1"),
        ({"a": 1}, "a single value"),
        (pl.LazyFrame({"a": [1]}), "collect"),
    ],
)
def test_invalid_values_are_rejected(value, message):
    with pytest.raises(DataError, match=message):
        convert_param(value)


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_frame_conversion(frame):
    days = [datetime.date(2024, 3, 15), datetime.date(2024, 3, 17)]
    result = convert_param(
        frame({"code": ["007", "NA"], "x": [1.5, None], "day": days, "iso": ["2024-03-15", "2024-03-17"]})
    )
    assert result.get_column("code").tolist() == ["007", "NA"]
    assert result.get_column("day").tolist() == result.get_column("iso").tolist() == [45366, 45368]
    assert result.drop_missing().get_column("x").tolist() == [1.5]
    with pytest.raises(DataError, match="param `p`, row 1, column `x`: the value is missing"):
        result.get_column("x")


@pytest.mark.parametrize(
    "series",
    [
        list,
        pl.Series,
        pa.array,
        lambda ids: pd.Series(ids, dtype="Int64"),
        lambda ids: [number and Decimal(number) for number in ids],
        lambda ids: np.ma.masked_equal([number or 0 for number in ids], 0),
    ],
)
def test_large_integers_stay_exact_with_missing_values(series):
    result = convert_param({"id": series([10**18 + 1, None, 10**18 + 2])})
    assert result.drop_missing().get_column("id").tolist() == [10**18 + 1, 10**18 + 2]


@pytest.mark.parametrize("frame", [dict, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("start", [10**19, 10**22])
def test_ids_above_int64_raise_only_when_used(frame, start):
    result = convert_param(frame({"id": [start + 1, start + 2], "x": [5, 6]}))
    assert result.get_column("x").tolist() == [5, 6]
    with pytest.raises(DataError, match=r"row 0, column `id`: .* has more digits"):
        result.get_column("id")


def test_records_and_named_index_become_columns():
    assert convert_param([{"a": 1}, {"a": 2}]).get_column("a").tolist() == [1, 2]
    assert convert_param(pd.DataFrame({"k": ["u"], "a": [1]}).set_index("k")).names == ("k", "a")


SALES = pd.DataFrame({"shop": list("aabbc"), "year": [2023, 2024, 2023, 2024, 2024], "sold": [3, 8, 4, 9, 20]})
PLAIN = pd.DataFrame({"x": [1, 2], "y": [1, 1]})


@pytest.mark.parametrize(
    ("frame", "row"),
    [
        (pd.read_csv(io.StringIO("k,x\na,1\nb,2\nTotal,3\n")), 2),
        (pl.read_csv(b"k,x\na,1\nSubtotal,1\nb,2\n"), 1),
        ({"k": ["a", "b", None], "x": [1, 5, 6]}, 2),
        ({"x": [12, 7, 30, 49], "y": [3, 9, 4, 16]}, 3),
        (pd.concat([PLAIN, PLAIN.sum().to_frame("Total").T]), 2),
        (pd.crosstab(SALES.shop, SALES.year, margins=True), 3),
        (pd.crosstab(SALES.shop, SALES.year, margins=True)[2024], 3),
        (SALES.pivot_table("sold", "shop", margins=True), 3),
        (SALES.pivot_table("sold", "year", aggfunc="max", margins=True).reset_index(), 2),
        (SALES.pivot_table("sold", ["shop", "year"], margins=True), 5),
    ],
)
def test_totals_row_is_rejected(frame, row):
    with pytest.raises(DataError, match=f"param `p`, row {row}: .* may be a totals row"):
        convert_param(frame)


@pytest.mark.parametrize("units", [",kg,m", ",,[stone]", "what,Stück,Tonnen"])
@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_units_row_is_rejected(read, units):
    with pytest.raises(DataError, match="row 0: the row looks like units"):
        convert_param(read(io.BytesIO(f"k,x,y\n{units}\na,1,2\nb,3,4\n".encode())))


@pytest.mark.parametrize(
    "frame",
    [
        SALES,
        SALES.set_axis(list("vwxyz")),
        pd.DataFrame({"sold": [1, 2, 3]}),
        pd.DataFrame({"unit": ["kg", "m", "s"], "sold": [4, 1, 9]}),
        pd.DataFrame({"ages": ["All", "Adults", "All"], "sold": [4, 1, 9]}),
    ],
)
def test_ordinary_rows_are_data(frame):
    emitted = []
    result = from_python(frame, "p", Limits(), emitted.append)
    assert (result.names, result.get_column("sold").tolist(), emitted) == (tuple(frame), frame.sold.tolist(), [])


def test_coincidental_sum_is_data_with_warning():
    emitted = []
    assert len(from_python({"x": [5, 7, 11, 23]}, "p", Limits(), emitted.append)) == 4
    assert "param `p`, row 3: the row holds the sums" in str(emitted[0])


def test_float_arrays_are_shared():
    values = np.linspace(0, 1, 100)
    assert np.shares_memory(convert_param(values), values)
    assert np.shares_memory(convert_param({"x": values}).get_column("x"), values)


@pytest.mark.parametrize(
    "value", [range(10**30), [[0] * 10**5] * 10**5, np.broadcast_to(0, (10**6, 10**6))], ids=["range", "list", "array"]
)
def test_size_limit_is_checked_before_allocation(value):
    with pytest.raises(LimitError):
        convert_param(value)


def test_small_input_imports_no_heavy_library(write_file):
    program = """
import pathlib, sys
from qdsl.data import from_python, read_table
from qdsl.limits import Limits
read_table(pathlib.Path(sys.argv[1]), Limits()).get_column("x")
from_python({"x": [1]}, "p", Limits())
print(*{"pandas", "polars", "pyarrow", "scipy"} & set(sys.modules))
"""
    assert not subprocess.check_output([sys.executable, "-c", program, write_file("x\n1\n")]).strip()

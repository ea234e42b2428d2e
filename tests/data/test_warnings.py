"""Warnings about dropped or ambiguous rows, as the model reports them."""

import pytest

import qdsl


@pytest.fixture
def collect_warnings(write_file):
    def read(call, content):
        text = f"param t = {call}\nbinary b\nminimize b"
        return [str(warning) for warning in qdsl.parse(text, base_dir=write_file(content).parent).warnings]

    return read


@pytest.mark.parametrize(
    ("reader", "content", "message", "option"),
    [
        ("table", "k,y\nA,1\nB,2\nAll,3\n", "row 4: the row sums up", 'totals="keep"'),
        ("table", "k,y\na,5\nb,7\nc,11\nd,23\n", "row 5: the row holds the sums", 'totals="drop"'),
        ("table", "x,y\ns,m\n1,2\n3,4\n", "row 2: the row looks like units (s, m)", "skip=2"),
        ("table", "k,y\nA,1\nB,3\n\nC,\n", "row 5: 'C' looks like a note", "skip=5"),
        ("table", "x\n1\n\n3\n5\n", "row 3: the row holds no value", "skip=3"),
        ("table", "k,y\nШип,1\n".encode("cp1251"), "as Windows-1252 it reads 'Øèï'", 'encoding="cp1251"'),
        ("matrix", "c,1,2\nA,5,6\nB,7,8\n", "row 1: c, 1, 2 is read as the labels", "header=1"),
        ("matrix", "0,1,2\n1,2,15\n2,0,40\n", "around a corner of 0, but are read as data", "header=0"),
        ("matrix", "a b\n1 5 6\n2 7 9\n", "the first column numbers the rows", "header=1"),
        ("matrix", "a,b,Total\n1,2,3\n4,5,9\n", "column `Total` holds the sums", 'totals="drop"'),
        ("matrix", "id,a,b\n1,5,6\n2,7,8\n", "column `id` numbers the rows, and is read as data", None),
        ("matrix", "1,2,\n3,4,\n5,7,\n", "the last column is empty", None),
    ],
)
def test_inference_warns_unless_option_is_set(collect_warnings, reader, content, message, option):
    (emitted,) = collect_warnings(f'{reader}("f.csv")', content)
    assert ":1:11: warning: f.csv, row" in emitted
    assert message in emitted
    if option:
        assert collect_warnings(f'{reader}("f.csv", {option})', content) == []


@pytest.mark.parametrize(
    ("reader", "content"),
    [
        ("table", "x\n1\n2\n3\n"),
        ("table", "x,y\n-1,-1\n1,-1\n-1,1\n1,1\n0,0\n"),
        ("table", "Survey\n\nname,y\nZoë,1\n\nBo,4\n# end\n"),
        ("table", "x\n\n1\n\n2\n\n4\n"),
        ("matrix", "A,1,2,3\nB,4,5,6\n"),
        ("matrix", "0,1\n1,2\n2,0\n"),
        ("matrix", "0,1,2,3\n1,0,1,2\n2,1,0,1\n3,2,1,0\n"),
        ("matrix", "0,1,2,3\n1,0,4,5\n2,4,0,6\n3,5,6,0\n"),
        ("matrix", ",a,b\na,0,1\nb,1,0\n"),
    ],
)
def test_unambiguous_file_has_no_warning(collect_warnings, reader, content):
    assert collect_warnings(f'{reader}("f.csv")', content) == []


@pytest.mark.parametrize("name", ["path", "limits", "warn"])
def test_reader_parameters_are_not_options(collect_warnings, name):
    with pytest.raises(qdsl.QdslError, match=f"there is no option `{name}`"):
        collect_warnings(f'table("f.csv", {name}=1)', "x\n1\n")

"""Inference of the separator, the header and the data rows of a text file."""

import pytest

from qdsl.errors import DataError

CLEAN = "name,mass,count\nZoë,1.5,1200\nBo,-2.25,30\nCy,4,7\n"
VALUES = {"name": ["Zoë", "Bo", "Cy"], "mass": [1.5, -2.25, 4], "count": [1200, 30, 7]}
HEADER, ROWS = CLEAN.split("\n", 1)
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

TABLE_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "spaces": CLEAN.replace(",", "   "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("1200", "1\u00a0200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Survey, 2024\n\n" + CLEAN,
    "padded title": "Survey,,\n,,\n" + CLEAN,
    "details": "Exported:,2024-05-01,\nRows:,3,\n" + CLEAN,
    "comments": "# made by hand, twice, today\n# b\n" + CLEAN + "# end\n",
    "long preamble": "# note\n" * 300 + CLEAN,
    "commented header": "# " + CLEAN,
    "group names": ",Values,\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "code fence": f"```csv\n{CLEAN}```\n",
    "margins": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "units": f"{HEADER}\n,kg,-\n{ROWS}",
    "bracketed units": f"{HEADER}\n,[stone],(eggs)\n{ROWS}",
    "total": CLEAN + "Total,3.25,1237\n",
    "total and mean": CLEAN + "Sum,3.25,1237\nAverage,1.08,412.3\n",
    "total and source": CLEAN + "Total,,1237\nSource: a survey, in 2024,\n",
    "footnote": CLEAN + "\nprovisional,,\n",
}


@pytest.mark.parametrize("content", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_table_variants_give_same_values(load_columns, content):
    assert load_columns(content) == VALUES


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("x\n1\n2\n3\n", {"x": [1, 2, 3]}),
        ("x\n1\n1\n2\n4\n8\n16\n32\n64\n", {"x": [1, 1, 2, 4, 8, 16, 32, 64]}),
        ("x,y\n0,0\n10,20\n20,40\n30,60\n", {"x": [0, 10, 20, 30], "y": [0, 20, 40, 60]}),
        ("Survey, 2024\n\nx,y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        ("dose\n10\n20\n30\n60\n", {"dose": [10, 20, 30, 60]}),
        ("x,y\n1,2\n", {"x": [1], "y": [2]}),
        ("x\n1,5\n2\n3,25\n", {"x": [1.5, 2, 3.25]}),
        ('Sales report\n""\nx\n1\n', {"x": [1]}),
        ("home town\nNew York\nSan Jose\n", {"home town": ["New York", "San Jose"]}),
        ("stop\nRoute 1\nRoute 2\n", {"stop": ["Route 1", "Route 2"]}),
        ("from,to\nA,B\n\nB,C\n", {"from": ["A", "B"], "to": ["B", "C"]}),
        ("land,2019,2020\nA,1,2\nB,3,4\n", {"land": ["A", "B"], "2019": [1, 3], "2020": [2, 4]}),
        ("dose,10,20\nA,1,2\nB,3,4\n", {"dose": ["A", "B"], "10": [1, 3], "20": [2, 4]}),
        ("My data table\n\nname\tg\tm\nA\t1\t0\n", {"name": ["A"], "g": [1], "m": [0]}),
        ("My data table\n\ns\n1\n", {"s": [1]}),
        ("Results\nname n\nr0 0\nr1 3\n", {"name": ["r0", "r1"], "n": [0, 3]}),
        ("Fall\nt,m\n1,2\n3,5\n", {"t": [1, 3], "m": [2, 5]}),
        ("Sales report\nx\n1\n2\n", {"x": [1, 2]}),
        ("year,x\n2019,1\n2020,2\n", {"year": [2019, 2020], "x": [1, 2]}),
        (",x\n0,5\n1,6\n", {"column 1": [0, 1], "x": [5, 6]}),
        ('"x" "y"\n"1" 5 7\n"2" 6 8\n', {"column 1": [1, 2], "x": [5, 6], "y": [7, 8]}),
        ('"x" "n"\n"Mazda RX4" 21 6\n', {"column 1": ["Mazda RX4"], "x": [21], "n": [6]}),
        ('"x","n"\n"3",21,6\n"7",22,4\n', {"column 1": [3, 7], "x": [21, 22], "n": [6, 4]}),
        ('"k" "g"\n"1" "Al B" "u"\n"2" "C" "v"\n', {"column 1": [1, 2], "k": ["Al B", "C"], "g": ["u", "v"]}),
        ('"Sales"\n"k","x"\n"a","1"\n', {"k": ["a"], "x": [1]}),
        ("# x, y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("# x y\n1,2\n3,4\n", {"x": [1, 3], "y": [2, 4]}),
        (",0\n0,5.5\n1,7\n", {"column 1": [0, 1], "0": [5.5, 7]}),
        ("# x y\n1 2\n3 4\n", {"x": [1, 3], "y": [2, 4]}),
        ("#,colour\n1,#ff0000\n2,#00ff00\n", {"#": [1, 2], "colour": ["#ff0000", "#00ff00"]}),
        ('x,note\n1,"a\nb"\n2,"c;d, ""e"""\n', {"x": [1, 2], "note": ["a\nb", 'c;d, "e"']}),
        ('x,size\n1,12" pipe\n2,rod\n', {"x": [1, 2], "size": ['12" pipe', "rod"]}),
        ("grade,n\nGood,9\nPoor,1\nAverage,5\n", {"grade": ["Good", "Poor", "Average"], "n": [9, 1, 5]}),
        ("x\n1.5\n\u22123\n", {"x": [1.5, -3]}),
    ],
)
def test_small_tables(load_columns, content, expected):
    assert load_columns(content) == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "last_column"),
    [
        ("1,2\n3,4\n", "has no header: row 1", {"names": ["x", "y"]}, [2, 4]),
        ("unit price n\n1.5 2\n3.5 7\n", "the header has 3 words, for 2 columns", {"names": ["x", "y"]}, [2, 7]),
        ("A,1\nB,2\n", "has no header", {"header": 1}, [2]),
        ("x,y\n1,2\n3,4,5\n6,7\n", "row 3 has 3 cells, but the header has 2", {"skip": 3}, [2, 7]),
        ("x,y\n1,2\n3\n6,7\n", "row 3 has 1 cell,", {"skip": [3]}, [2, 7]),
        ("x,y\nfirst,second\n1,2\n3,4\n", "row 2: 'first' and 'second' look like units", {"skip": 2}, [2, 4]),
        ("firm,y\nBP,1\nTotal,5\n", "row 3: the row is labelled as a total", {"totals": "keep"}, [1, 5]),
        ("k,y\na,1\nb,4\nTotal 2024,6\n", "row 4: the row is labelled", {"totals": "drop"}, [1, 4]),
        ("k,mean\na,1\nb,4\nAll,3.4\n", "row 4: the row is labelled", {"totals": "drop"}, [1, 4]),
        ("k,y\na,1\nSubtotal,1\nb,5\n", "row 3: the row is labelled as a total", {"totals": "drop"}, [1, 5]),
        ("k,y\na,1\nb,5\n,6\n", "row 4: the row holds the sums", {"totals": "drop"}, [1, 5]),
        ("x,y\n12,3\n7,9\n30,4\n49,16\n", "row 5: the row holds the sums", {"totals": "keep"}, [3, 9, 4, 16]),
        ("x,y\nЁжик,Ѓ\n".encode("cp1251"), "is not text in UTF-8", {"encoding": "cp1251"}, ["Ѓ"]),
    ],
)
def test_ambiguous_layout_is_rejected_until_option_is_set(load_columns, content, message, options, last_column):
    with pytest.raises(DataError, match=message) as error:
        load_columns(content)
    assert f"{next(iter(options))}=" in str(error.value)
    assert list(load_columns(content, **options).values())[-1] == last_column


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "f.csv is empty"),
        ("x,y\n", "no rows of data"),
        ('x,y\n1,"a\n2,b\n3,"c"\n', "row 2: a quote is never closed"),
        ("x,y\nNA,NA\n1,2\n", "row 2, column `x`"),
        ("x,y\n1,2\n\nx,y\n3,4\n", "row 4: the row repeats the header"),
        ("name,y\nAl,2\nBo,3\nMary Jo Lee,\n", "row 4, column `y`: the cell is empty"),
        ("x,y\n1,5,2\n2,5,3\n", "row 2 has 3 cells"),
        ("job,y\nA,1\nNote taking,\n", "row 3, column `y`"),
        ("job,y\nA,1\n#3,\n", "row 3, column `y`"),
        ("k,y\nA,111\nB,250\nC,300\nYhteensä,661\n", "row 5: the row holds the sums"),
        ("x,y\n1.5,2.25\n3.1,4.2\n4.6,6.45\n", "row 4: the row holds the sums"),
        ("x,y\n1,2\n3,4\n\n4,6\n", "row 5: the row holds the sums"),
        ("k,y\nA,1\nB,5\nC,9\nMedian,5\n", "row 5: the row is labelled"),
        ("k,y\nA,(unknown)\nB,4\nC,6\n", "row 2, column `y`"),
        ("k,y,z\nA,tbd,tbd\nB,4,5\nC,6,7\n", "row 2, column `y`"),
        ("k,y\n\nA,1\n\nB,3\n\nC,\n", "row 7, column `y`: the cell is empty"),
        ("x,x\n1,2\n", "could be column 1"),
        (b"\xd0\xcf\x11\xe0rest", "old .xls"),
    ],
)
def test_malformed_table_error_names_cause(load_columns, content, message):
    with pytest.raises(DataError, match=message):
        load_columns(content)


MATRIX_VARIANTS = {
    "commas": "0,1.5,20\n1.5,0,-3\n20,-3,0\n",
    "spaces": "  0  1.5 20\n1.5\t 0   -3 \n\n20 -3 0",
    "decimal commas": "0;1,5;20\n1,5;0;-3\n20;-3;0\n",
    "spaces and decimal commas": "0 1,5 20\n1,5 0 -3\n20 -3 0\n",
    "title": "Road distances\n0,1.5,20\n1.5,0,-3\n20,-3,0\n",
    "title and spaces": "Road distances\n0 1.5 20\n1.5 0 -3\n20 -3 0\n",
    "title with a number": "Table 1\n0 1.5 20\n1.5 0 -3\n20 -3 0\n",
    "header": "a,b,c\n0,1.5,20\n1.5,0,-3\n20,-3,0\n",
    "row labels": "a,0,1.5,20\nb,1.5,0,-3\nc,20,-3,0\n",
    "both labels": "to,a,b,c\na,0,1.5,20\nb,1.5,0,-3\nc,20,-3,0\n",
    "no corner": "  a b c\na 0 1.5 20\nb 1.5 0 -3\nc 20 -3 0\n",
    "no corner, other row labels": "  a b c\nx 0 1.5 20\ny 1.5 0 -3\nz 20 -3 0\n",
    "numbered": ",0,1,2\n0,0,1.5,20\n1,1.5,0,-3\n2,20,-3,0\n",
    "numbered with a corner": "id,1,2,3\n1,0,1.5,20\n2,1.5,0,-3\n3,20,-3,0\n",
    "numbered over names": "c,1,2,3\nA,0,1.5,20\nB,1.5,0,-3\nC,20,-3,0\n",
    "numbered with no corner": "  1 2 3\n1 0 1.5 20\n2 1.5 0 -3\n3 20 -3 0\n",
    "dates": "Date,a,b,c\n2019-01-01,0,1.5,20\n2019-02-01,1.5,0,-3\n2019-03-01,20,-3,0\n",
    "ambiguous dates": "01/01/2019,0,1.5,20\n01/02/2019,1.5,0,-3\n01/03/2019,20,-3,0\n",
    "codes": ",101,205,307\n101,0,1.5,20\n205,1.5,0,-3\n307,20,-3,0\n",
    "named row numbers": "stop,a,b,c\n1,0,1.5,20\n2,1.5,0,-3\n3,20,-3,0\n",
    "margins": ",a,b,c,Total\na,0,1.5,20,21.5\nb,1.5,0,-3,-1.5\nc,20,-3,0,17\nTotal,21.5,-1.5,17,37\n",
    "R": '"V1" "V2" "V3"\n"4" 0 1.5 20\n"7" 1.5 0 -3\n"9" 20 -3 0\n',
    "R with commas": '"V1","V2","V3"\n"1",0,1.5,20\n"2",1.5,0,-3\n"3",20,-3,0\n',
    "pandas, filtered": ",0,1,2\n7,0,1.5,20\n2,1.5,0,-3\n5,20,-3,0\n",
    "pandas, saved twice": ",Unnamed: 0,a,b,c\n0,0,0,1.5,20\n1,1,1.5,0,-3\n2,2,20,-3,0\n",
    "trailing commas": "0,1.5,20,\n1.5,0,-3,\n20,-3,0,\n",
}


@pytest.mark.parametrize("content", MATRIX_VARIANTS.values(), ids=MATRIX_VARIANTS)
def test_matrix_variants_give_same_values(load_matrix, content):
    assert load_matrix(content) == [[0, 1.5, 20], [1.5, 0, -3], [20, -3, 0]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("My data table\n\n1 1 1 0\n", [[1, 1, 1, 0]]),
        ("Road distances\n0 1 2\n1 0 1\n2 1 0\n", [[0, 1, 2], [1, 0, 1], [2, 1, 0]]),
        ("2024-03-15,2024-03-16\n", [[45366, 45367]]),
        ("1,2,3", [[1, 2, 3]]),
        ("1\n2\n3\n", [[1], [2], [3]]),
        ("1,200\n3,400\n", [[1, 200], [3, 400]]),
        ("1 200\n3 400\n", [[1, 200], [3, 400]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("0,1,2\n3,4,5\n6,7,8\n9,10,11\n", [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10, 11]]),
        ("A,1950,2000\nB,30,40\n", [[1950, 2000], [30, 40]]),
        ("from/to,1,2\nA,7,8\nB,3,4\n", [[7, 8], [3, 4]]),
        ("base,2023,2024\n9,5,6\n4,8,3\n", [[9, 5, 6], [4, 8, 3]]),
        ("from/to,1,2,3\n1,5,6,7\n2,8,9,1\n", [[5, 6, 7], [8, 9, 1]]),
        ("A,1,2,3\nB,4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        ("0,inf\ninf,0\n", [[0, float("inf")], [float("inf"), 0]]),
    ],
)
def test_small_matrices(load_matrix, content, expected):
    assert load_matrix(content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (",7,9\n7,0,4\n9,4,0\n", "row 1, column `1`: the cell is empty"),
        ("n/a,7,9\n7,0,4\n9,4,0\n", "row 1, column `1`"),
        ("x,7,9\n\n7,0,4\n\n9,4,0\n", "row 1, column `1`"),
        ("0,x,9\n7,0,4\n9,4,0\n", "row 1, column `2`"),
        ("1,,3\n4,,6\n", "row 1, column `2`"),
        ("1,2\n3,nan\n", "row 2, column `2`"),
        ("0\n1 0\n2 3 0\n", "row 1 has 1 cell"),
        ("2\n0 1\n1 0\n", "row 1 has 1 cell"),
        ("0,1,2\n0,5,6\n5,0,7\n6,7,0\n", "header=1"),
        ("1,2,3\n0,5,6\n5,0,7\n6,7,0\n", "header=1"),
        ("dose,10,20\nA,5,6\nB,7,8\n", "header=1"),
        ("Worker,1,2\nAnn,5,6\nBo,7,8\n", "header=1"),
        ("a,b\nc,d\n", "is text"),
        ("0,1,2,3\n50,12,7,31\n8,44,19,2\n", "header=1"),
        ("0,0,5,6\n1,5,0,7\n2,6,7,0\n", "the first column may be data or number the rows"),
        ("%%MatrixMarket matrix coordinate real general\n3 3 1\n1 2 5.5\n", "Matrix Market"),
    ],
)
def test_malformed_matrix_error_names_cause(load_matrix, content, message):
    with pytest.raises(DataError, match=message):
        load_matrix(content)


@pytest.mark.parametrize(
    "rows",
    [
        [[0, 1, 2, 3], [1, 0, 10, 15], [2, 10, 0, 20], [3, 15, 20, 0]],
        [[0, 1, 2, 3], [1, 0, 1, 0], [2, 1, 0, 1], [3, 0, 1, 0]],
        [[0, 1, 2, 3], [1, 9, 2, 7], [2, 6, 4, 3]],
        [[0, 1, 2], [1, 0.5, 2], [2, 6, 4], [3, 1, 1]],
        [[0, 0, 1, 2], [0, 9, 2, 7], [1, 6, 4, 3]],
        [[0, 101, 102], [101, 0, 7], [102, 7, 0]],
    ],
)
@pytest.mark.parametrize("title", ["", "Costs\n"])
def test_numbered_border_is_rejected_until_header_is_set(load_matrix, rows, title):
    content, top = title + "".join(",".join(map(str, row)) + "\n" for row in rows), 1 + bool(title)
    with pytest.raises(DataError, match=f"(?s)row {top}: .* corner of 0.*`header={top}`.*`header=0`"):
        load_matrix(content)
    assert load_matrix(content, header=top) == [row[1:] for row in rows[1:]]
    assert load_matrix(content, header=0, skip=list(range(top))) == rows


@pytest.mark.parametrize("rule", [lambda i, j: abs(i - j), lambda i, j: i + j, lambda i, j: (i + j) % 5])
def test_structured_matrix_with_numbered_border_is_data(load_matrix, rule):
    rows = [[rule(i, j) for j in range(5)] for i in range(5)]
    assert load_matrix("".join(" ".join(map(str, row)) + "\n" for row in rows)) == rows


@pytest.mark.parametrize("corner", ["", "nan", "year"])
def test_non_numeric_corner_error_names_header_option(load_matrix, corner):
    content = f"{corner},10,20,30\n2023,5,6,7\n2024,8,9,1\n"
    with pytest.raises(DataError, match="header=1"):
        load_matrix(content)
    assert load_matrix(content, header=1) == [[5, 6, 7], [8, 9, 1]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("order,n,note\n#1001,5,gift\n#1002,6\n#1003,7,x\n", ["#1001", "#1002", "#1003"]),
        ("order,n,note\n# 1,5,gift\n# 2,6\n# a comment\n# 3,7,x\n", ["# 1", "# 2", "# 3"]),
        ("#export\norder,n,note\n#a,5\n#b,6,x\n#c,9\n", ["#a", "#b", "#c"]),
        ("order;n\n#A1;5\n#A2;6\n", ["#A1", "#A2"]),
        ("order n\n#1 5\n#2 6\n", ["#1", "#2"]),
        ("order\n#1\n#2\n", ["#1", "#2"]),
    ],
)
def test_identifiers_that_start_with_hash_are_data(load_table, content, expected):
    assert load_table(content).get_column("order").tolist() == expected


def test_no_possible_data_row_is_dropped_silently(load_columns, load_matrix):
    with pytest.raises(DataError, match="row 3 has 1 cell"):
        load_columns("order,n\n#1,5\n#2\n#3,7\n")
    with pytest.raises(DataError, match="skip=1"):
        load_matrix("Oslo,,\nRome,7,3\nBern,5,1\n")
    with pytest.raises(DataError, match="row 1, column `3`"):
        load_matrix("Oslo,5,,\nRome,7,3,2\nBern,5,1,8\n")
    with pytest.raises(DataError, match="row 3: the row repeats the header"):
        load_columns("from,to\nA,B\nfrom,to\nB,C\n")
    assert load_columns(",from,to\na,A,B\nb,B,C\n")["to"] == ["B", "C"]

"""Files large enough for bulk parsing, and randomly mutated files."""

import contextlib
import csv
import io
import random

import numpy as np
import pytest

from qdsl.data.readers import csv as csv_reader
from qdsl.data.readers.csv_bulk import BulkParser
from qdsl.errors import DataError

ROW_COUNT = 40_000


@pytest.fixture(scope="module")
def expected_columns():
    rng = np.random.default_rng(1)
    late = rng.integers(0, 9, ROW_COUNT) + (np.arange(ROW_COUNT) > 30_000) / 4
    label = rng.choice(["red", "dark, green", 'the "blue"'], ROW_COUNT)
    return {"x": rng.normal(size=ROW_COUNT).tolist(), "late": late.tolist(), "label": label.tolist()}


def format_csv(columns, separator=",", mark="."):
    text = io.StringIO()
    cells = ([f"{v:.17g}".replace(".", mark) if isinstance(v, float) else v for v in vs] for vs in columns.values())
    csv.writer(text, delimiter=separator).writerows([list(columns), *zip(*cells, strict=True)])
    return text.getvalue()


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ","), (",", ","), ("\t", ".")])
def test_values_round_trip_exactly(load_columns, expected_columns, separator, mark):
    assert load_columns(format_csv(expected_columns, separator, mark)) == expected_columns


def test_multiline_cells_span_chunks(load_columns, expected_columns):
    notes = {"x": expected_columns["x"], "note": [f"one\n{row},two" for row in range(ROW_COUNT)]}
    assert load_columns(format_csv(notes)) == notes


def test_footnotes_totals_and_blank_rows_are_dropped(load_columns, expected_columns):
    lines = format_csv(expected_columns).splitlines()
    lines[20_000:20_000] = ["", ",,", "# paused"]
    assert (
        load_columns(
            "\n".join([*lines, f"{sum(expected_columns['x'])},{sum(expected_columns['late'])},Total", "Source: a test"])
        )
        == expected_columns
    )


@pytest.mark.parametrize("cell", ["", "NA", "oops"])
def test_invalid_cell_in_bulk_chunk_reports_row_number(load_table, expected_columns, cell):
    x = [cell if row in (25_000, 38_000) else value for row, value in enumerate(expected_columns["x"])]
    result = load_table(format_csv(expected_columns | {"x": x}))
    assert result.get_column("late").tolist() == expected_columns["late"]
    with pytest.raises(DataError, match="row 25002, column `x`"):
        result.get_column("x")
    with pytest.raises(DataError, match="row 38002, column `x`"):
        result.select_rows(np.arange(30_000, ROW_COUNT)).get_column("x")


def test_ambiguous_number_is_not_parsed_in_bulk(load_columns):
    with pytest.raises(DataError, match=r"row 90002, column `y`: '1\.200'"):
        load_columns("x;y\n" + "1;950\n" * 90_000 + "1;1.200\n" + "1;950\n" * 90_000)


def test_mutated_files_are_read_or_rejected(load_columns, load_matrix):
    rng = random.Random(1)
    samples = [
        "k,x,day\na,1.5,2024-01-31\nb,-2,1/2/24\nTotal,-0.5,\n",
        ";a;b\na;0;1,5\nb;1.200;0\n",
        "1 2\n3 4\n",
        "x\n1\n",
    ]
    fragments = [
        *',;\t "\n\r#.-%()e0\0',
        "",
        '""',
        "NA",
        "sep=",
        "1e999",
        "9" * 30,
        "Total",
        "kg",
        "\u2212",
        "inf",
        "```",
    ]
    success_count = 0
    for _ in range(1000):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 4)):
            offset = rng.randrange(len(text) + 1)
            text = text[:offset] + rng.choice(fragments) + text[offset + rng.choice([0, 0, 1, 3, 20]) :]
        for reader in (load_columns, load_matrix):
            with contextlib.suppress(DataError):
                success_count += bool(reader(text))
    assert 100 < success_count < 1900


CELL_GENERATORS = {
    "integer": lambda rng: str(rng.randint(-999, 999)),
    "float": lambda rng: f"{rng.uniform(-9, 9):.2f}",
    "date": lambda rng: f"2024-{rng.randint(1, 12):02}-{rng.randint(1, 28):02} {rng.randint(0, 23):02}:07:09",
    "text": lambda rng: rng.choice(["red", "New York", "Zoë", "1.50"[: rng.randint(0, 4)] + "x", "#7"]),
}
IRREGULAR_CELLS = [
    "",
    "NA",
    "007",
    "01",
    "0x1F",
    "+5",
    " 3 ",
    "1e3",
    "2.5",
    "inf",
    "#N/A",
    "$4",
    "9" * 17,
    "2024-03-15",
]


@pytest.mark.parametrize("seed", range(60))
def test_bulk_parser_agrees_with_row_parser(load_table, monkeypatch, seed):
    rng = random.Random(seed)
    separator, mark = rng.choice([(",", "."), (";", ","), ("\t", ".")])
    rows = [[generate(rng) for generate in CELL_GENERATORS.values()] for _ in range(500)]
    for _ in range(rng.randint(0, 4)):
        rng.choice(rows[120:])[rng.randrange(4)] = rng.choice(IRREGULAR_CELLS)
    lines = [separator.join(row).replace(".", mark) for row in [list(CELL_GENERATORS), *rows]]
    lines.insert(rng.randrange(120, 400), rng.choice(["", separator * 3, "# paused", lines[1]]))

    def read_all_columns():
        table, outcomes = load_table("\n".join(lines)), []
        for name in table.names:
            try:
                outcomes.append(table.drop_missing([name]).get_column(name).tolist())
            except DataError as error:
                outcomes.append(str(error))
        return table.row_numbers.tolist(), outcomes

    expected = read_all_columns()
    blocks, parse_chunk = [], BulkParser.parse_chunk

    def record_block(*arguments):
        blocks.append(block := parse_chunk(*arguments))
        return block

    monkeypatch.setattr(BulkParser, "parse_chunk", record_block)
    for name, length in {"_MIN_BULK_LENGTH": 0, "_CHUNK_LENGTH": 3000, "_CHUNK_LENGTH_PER_COLUMN": 0}.items():
        monkeypatch.setattr(csv_reader, name, length)
    assert read_all_columns() == expected
    assert any(blocks)


def test_hash_identifiers_and_subtotals_in_bulk_chunks(load_columns):
    lines = [f"#{row},{row % 7 + 1}" for row in range(ROW_COUNT)]
    lines.insert(30_000, f"East Total,{sum(row % 7 + 1 for row in range(30_000))}")
    content = "\n".join(["order,n", *lines])
    with pytest.raises(DataError, match="row 30002: the row is labelled as a total"):
        load_columns(content)
    assert load_columns(content, totals="drop")["order"] == [f"#{row}" for row in range(ROW_COUNT)]

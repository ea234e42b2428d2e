"""Subtotal rows."""

import pytest

from qdsl.errors import DataError


@pytest.mark.parametrize(
    "rows",
    [
        "a,10|b,25|North Total,35|c,7|d,9|South Total,16",
        "a,10|b,25|Total North,35|c,7|d,9|Total South,16|Grand Total,51",
        "a,10|b,25|Nord Ergebnis,35|c,7|d,9|Süd Ergebnis,16|Gesamtergebnis,51",
        "a,10|b,25|Sum of north,35|c,7|d,9",
        "North total,35|a,10|b,25|South total,16|c,7|d,9",
        "N,10|N,25|N Average,17.5|S,7|S,9|S Average,8",
        "N,10|N,25|N Count,2|S,7|S,9|S Count,2",
        "a,10|b,25|,35|c,7|d,9|,16",
    ],
)
def test_subtotals_are_rejected_until_option_is_set(load_columns, load_table, rows):
    content = "region,sales\n" + rows.replace("|", "\n")
    with pytest.raises(DataError, match="totals="):
        load_columns(content)
    assert load_columns(content, totals="drop")["sales"] == [10, 25, 7, 9]
    assert len(load_table(content, totals="keep")) == rows.count("|") + 1


@pytest.mark.parametrize("label", ["Total Recall", "Dim Sum", "Count Basie", "Mean Girls", "Orange County"])
def test_name_with_aggregate_word_is_data(load_columns, label):
    assert load_columns(f"name,n\na,10\nb,25\n{label},31\nc,7\n")["n"] == [10, 25, 31, 7]

"""Reading CSV files, beside pandas."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import qdsl
from benchmarks.harness import Table, measure_best_seconds, run_process

_QDSL_SCRIPT = """
import pathlib, sys
from qdsl.data import read_table
from qdsl.limits import Limits
table = read_table(pathlib.Path(sys.argv[1]), Limits()).drop_missing()
columns = [table.get_column(name) for name in table.names]
"""
_PANDAS_SCRIPT = """
import sys, pandas
pandas.read_csv(sys.argv[1], sep=sys.argv[2], decimal=sys.argv[3], parse_dates=sys.argv[4:]).dropna()
"""


def _generate_numeric_frame(rng: np.random.Generator, row_count: int, missing_fraction: float = 0.0) -> pd.DataFrame:
    columns = {f"x{index}": rng.normal(size=row_count).round(5) for index in range(14)}
    for name in ("x0", "x1", "x2"):
        columns[name][rng.random(row_count) < missing_fraction] = np.nan
    return pd.DataFrame(columns | {f"n{index}": rng.integers(10_000, size=row_count) for index in range(6)})


def _generate_mixed_frame(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "order": [f"order-{index}" for index in range(row_count)],
            "city": rng.choice(["Oslo", "New York", "Rome"], row_count),
            "day": np.datetime64("2020-01-01") + rng.integers(2000, size=row_count),
            "time": np.datetime64("2020-01-01T00:00:00") + rng.integers(10**8, size=row_count),
            "price": rng.uniform(0, 500, row_count).round(2),
            "quantity": rng.integers(100, size=row_count),
        }
    )


def _measure_labels(rng: np.random.Generator, row_count: int) -> Table:
    body = "maximize t.price @ x  constraint t.quantity @ x <= 1000"
    headers = ('param t = table("t.csv")  binary x[len(t)]', 'param t = table("t.csv", key="order")  binary x[t.order]')
    with tempfile.TemporaryDirectory() as directory:
        frame = _generate_mixed_frame(rng, row_count)[["order", "price", "quantity"]]
        frame.sample(frac=1, random_state=rng).to_csv(Path(directory) / "t.csv", index=False)
        loaders = [partial(qdsl.parse, f"{header}  {body}", base_dir=directory) for header in headers]
        plain, labelled = np.min([[measure_best_seconds(load, 1) for load in loaders] for _ in range(7)], axis=0)
    method = "Wall time of `qdsl.parse` for a knapsack read from a CSV file with a text ID; best of seven, alternating."
    columns = ["Rows", "By position (s)", "By label (s)", "Ratio"]
    return Table("Loading a model with labels", method, columns, [[row_count, plain, labelled, labelled / plain]])


def run(seed: int, quick: bool) -> list[Table]:
    rng = np.random.default_rng(seed)
    row_count = 50_000 if quick else 1_000_000
    cases = [
        ("20 numeric columns", _generate_numeric_frame(rng, 150), ",", "."),
        ("20 numeric columns", _generate_numeric_frame(rng, row_count), ",", "."),
        ("unique IDs, text, dates, times and numbers", _generate_mixed_frame(rng, row_count), ",", "."),
        ("missing values in three columns", _generate_numeric_frame(rng, row_count // 5, 0.01), ",", "."),
        ("decimal commas", _generate_numeric_frame(rng, row_count // 5), ";", ","),
    ]
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        path = str(Path(directory) / "table.csv")
        for name, frame, separator, mark in cases:
            frame.to_csv(path, sep=separator, decimal=mark, index=False)
            arguments = [path, separator, mark, *frame.select_dtypes("datetime")]
            seconds = [
                min(run_process([sys.executable, "-c", script, *arguments]).seconds for _ in range(3))
                for script in (_QDSL_SCRIPT, _PANDAS_SCRIPT)
            ]
            rows.append([name, len(frame), *seconds])
    method = (
        "Wall time of a fresh process, imports included, that reads every column and drops rows with missing values; "
        "best of three. pandas is given the separator, the decimal mark and the date columns, and qdsl is not."
    )
    return [
        Table("Reading a CSV file", method, ["File", "Rows", "qdsl (s)", "pandas (s)"], rows),
        _measure_labels(rng, row_count),
    ]

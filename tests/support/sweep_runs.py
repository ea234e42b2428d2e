"""The model that the sweep tests run, and helpers to start a sweep and read its checkpoint."""

import csv
import os
import sys
import time
from pathlib import Path

BIN_DIRECTORY = Path(sys.executable).parent
MODEL = """
param n
param t = table("costs.csv")
param tag = "=1+1"
binary x[len(t)]
minimize cost: (t.cost + random(len(t)) / 100) @ x
constraint sum(x) == n
output label = tag
"""
COSTS = [5, 3, 8, 1, 9, 2]


def read_rows(name):
    with open(name, newline="") as file:
        return sorted(({**row, "seconds": ""} for row in csv.DictReader(file)), key=lambda row: row["key"])


def build_sweep_arguments(output, *extra_arguments, over="n=1..4", seeds=2):
    return ["sweep", "m.qst", "--over", over, "--seeds", str(seeds), "-o", output, *extra_arguments]


def wait_for_rows(name, count, process):
    while not os.path.exists(name) or Path(name).read_bytes().count(b"\n") <= count:
        assert process.poll() is None
        time.sleep(0.005)

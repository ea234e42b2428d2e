"""Constrained models through subproblems, on annealers and on a control that samples at random.

The sampler is the only difference between the rows: the neighbourhoods and the accept loop are the same.
"""

import dimod
import numpy as np

import qdsl
from benchmarks.harness import Table
from benchmarks.local_models import RandomMoveSampler

ROSTER = """
param cost
param need
let nurses = len(cost)
choice work[nurses, 28] in ["off", "early", "late", "night"]
constraint cover: sum(work == ["early", "late", "night"][s], axis=0) >= need[s] for s in range(3)
constraint contract: 0.6 * 28 <= sum(work != "off", axis=1) <= 20
constraint nights: sum(work == "night", axis=1) <= 6
constraint rest: not (work[:, :-1] == "night" and work[:, 1:] == "early")
constraint run: sum(work[:, d:d + 6] != "off", axis=1) <= 5 for d in range(23)
minimize sum(cost * (work != "off"))
"""
BIN_PACKING = """
param size
param bins
choice bin[len(size)] in range(bins)
constraint size @ (bin == b) <= 150 for b in range(bins)
minimize any(bin == b) for b in range(bins)
"""
SET_COVER = """
param cost
param covers
binary x[len(cost)]
minimize cost @ x
constraint covers @ x >= 1
"""


def build_models(rng: np.random.Generator) -> dict[str, qdsl.Model]:
    sizes, covers = rng.integers(20, 101, 120), rng.random((200, 1000)) < 0.02
    covers[np.arange(200), rng.integers(1000, size=200)] = True
    return {
        "roster, 24 x 28": qdsl.parse(ROSTER, {"cost": rng.integers(1, 10, (24, 28)), "need": [6, 5, 4]}),
        "bin packing, 120 items": qdsl.parse(BIN_PACKING, {"size": sizes, "bins": int(1.2 * sizes.sum() / 150)}),
        "set cover, 200 x 1,000": qdsl.parse(SET_COVER, {"cost": rng.integers(1, 101, 1000), "covers": 1 * covers}),
    }


def format_result(result: qdsl.Result) -> str:
    if not result.answered:
        return f"{len(result.violations)} violations"
    return f"{result.objective:g} (feasible at {result.history[0].seconds:.1f} s)"


def run(seed: int, quick: bool) -> list[Table]:
    models, seconds = build_models(np.random.default_rng(seed)), 3 if quick else 10
    backends: dict[str, str | dimod.Sampler] = {"neal": "neal", "pegasus": "pegasus"}
    backends |= {"random reads (control)": RandomMoveSampler(seed, None), "auto": "auto"}
    rows = [
        [name, *(format_result(model.solve(backend, seed=seed, time_limit=seconds)) for model in models.values())]
        for name, backend in backends.items()
    ]
    method = f"The objective after {seconds} s; lower is better. `auto` solves the whole model."
    return [Table("Large-neighbourhood search", method, ["backend", *models], rows)]

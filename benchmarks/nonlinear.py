"""The Taylor driver beside SciPy: nonlinear least squares from poor starts, nonsmooth models, and best subsets."""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import optimize, sparse

import qdsl
from benchmarks.harness import Table, measure_best_seconds
from qdsl.autodiff import Differentiator, split_squares, to_dense
from qdsl.lowering import lower_program

CASES_VARIABLE = "QDSL_NIST_CASES"
_START = re.compile(r"(real \w+ start) (\S+)")
_CURVES = [  # a formula, its true parameters, and the range of x
    ("b0 * (1 - exp(-b1 * x))", [200, 0.5], (0.5, 10)),
    ("b0 * exp(-b1 * x) + b2 * exp(-b3 * x)", [3, 0.4, 5, 2.5], (0, 8)),
    ("b0 / (1 + exp(b1 - b2 * x))^(1 / b3)", [700, 5, 0.75, 1.3], (1, 15)),
    ("b0 * exp(-(x - b1)^2 / b2^2) + b3", [4, 45, 6, 1], (20, 70)),
    ("(b0 + b1 * x) / (1 + b2 * x + b3 * x^2)", [2, 30, 0.8, 0.05], (0, 25)),
    ("b0 * exp(b1 / (x + b2))", [0.01, 4000, 250], (40, 130)),
    ("b0 + (b1 - b0) / (1 + (x / b2)^b3)", [5, 90, 12, 1.7], (0.1, 80)),
]


@dataclass(frozen=True)
class Curve:
    text: str
    optimum: dict[str, float]
    """At or near the best fit."""
    params: dict[str, np.ndarray]
    directory: Path | None = None

    def parse_model(self, text: str) -> qdsl.Model:
        return qdsl.parse(text, params=self.params, base_dir=self.directory)


def generate_curves(rng: np.random.Generator) -> Iterator[Curve]:
    for formula, truth, ends in _CURVES:
        optimum, x = {f"b{index}": value for index, value in enumerate(truth)}, np.linspace(*ends, 50)
        reals = "".join(f"real {name} start {value}\n" for name, value in optimum.items())
        program = qdsl.parse(f"param x\n{reals}output y = {formula}", params={"x": x}).program
        clean = program.compute_outputs({name: np.array(float(value)) for name, value in optimum.items()})[0]["y"]
        params = {"x": x, "y": clean * (1 + 0.01 * rng.normal(size=len(x)))}
        far = _START.sub(lambda match: f"{match[1]} {float(match[2]) * np.exp(rng.normal(0, 0.7))}", reals)
        yield Curve(f"param x\nparam y\n{far}minimize (y - ({formula}))^2", optimum, params)


def load_curves(directory: Path) -> Iterator[Curve]:
    """Programs with `real b start ...` lines and a `# expect: {"values": ...}` line."""
    for path in sorted(directory.glob("*.qst")):
        text = path.read_text(encoding="utf-8")
        if _START.search(text) and (expected := re.search(r"# expect: (.*)", text)):
            located = text.replace('table("', f'table("{directory.resolve().as_posix()}/')
            yield Curve(located, json.loads(expected[1])["values"], {}, Path(directory.resolve().anchor))


def solve_with_scipy(model: qdsl.Model, start: dict[str, float] | None = None, method: str = "trf") -> float:
    """Return the sum of squares that `least_squares` reaches with the residuals and exact Jacobian of `model`."""
    reals = Differentiator(model.program.variables)
    [(residuals, _)], _ = split_squares(
        [(part.node, part.weights) for part in lower_program(model.program).nonlinear_terms]
    )
    first = reals.flatten(start or {variable.name: variable.start for variable in reals.variables})
    with np.errstate(all="ignore"):
        try:
            fit = optimize.least_squares(
                lambda x: reals.differentiate_at(reals.unflatten(x, {})).value(residuals),
                first,
                lambda x: to_dense(reals.differentiate_at(reals.unflatten(x, {})).compute_jacobian(residuals)),
                method=method,
                ftol=1e-15,
                xtol=1e-15,
                gtol=1e-15,
                max_nfev=2000,
            )
        except ValueError:  # an iterate was outside the model's domain
            return np.inf
    return 2 * fit.cost


def perturb_start(curve: Curve, rng: np.random.Generator) -> qdsl.Model:
    while True:
        model = curve.parse_model(
            _START.sub(lambda m: f"{m[1]} {float(m[2]) * np.exp(rng.normal(0, 0.3))}", curve.text)
        )
        if np.isfinite(model.evaluate({v.name: v.start for v in model.program.variables}).objective):
            return model


def measure_poor_starts(name: str, curves: list[Curve], draws: int, rng: np.random.Generator) -> list[list[object]]:
    solvers: dict[str, Callable[[qdsl.Model], float]] = {
        "qdsl": lambda model: model.solve(seed=0).objective,
        "least_squares, trf": solve_with_scipy,
        "least_squares, lm": lambda model: solve_with_scipy(model, method="lm"),
    }
    solved, seconds = dict.fromkeys(solvers, 0), dict.fromkeys(solvers, 0.0)
    for curve in curves:
        best = solve_with_scipy(curve.parse_model(curve.text), curve.optimum)
        for model in (perturb_start(curve, rng) for _ in range(draws)):
            for solver, solve in solvers.items():
                start = time.perf_counter()
                solved[solver] += int(solve(model) <= best * (1 + 1e-6) + 1e-20)
                seconds[solver] += time.perf_counter() - start
    count = len(curves) * draws
    return [[name, solver, count, count - solved[solver], 1000 * seconds[solver] / count] for solver in solvers]


def make_regression(rng: np.random.Generator, rows: int, columns: int) -> dict[str, np.ndarray]:
    X = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    return {"X": X, "y": X @ (rng.normal(size=columns) * (rng.random(columns) < 0.4)) + rng.standard_t(3, rows)}


def solve_median_lp(X: np.ndarray, y: np.ndarray) -> float:
    return -optimize.linprog(-y, A_eq=X.T, b_eq=np.zeros(X.shape[1]), bounds=(-1, 1)).fun


def solve_minimax_lp(X: np.ndarray, y: np.ndarray) -> float:
    rows = sparse.csr_array(np.column_stack([np.vstack([X, -X]), -np.ones(2 * len(y))]))
    return optimize.linprog(np.eye(X.shape[1] + 1)[-1], rows, np.concatenate([y, -y]), bounds=(None, None)).fun


def enumerate_subsets(X: np.ndarray, y: np.ndarray) -> float:
    gram, correlations, subsets = X.T @ X, y @ X, np.array(list(combinations(range(X.shape[1]), 5)))
    chosen = correlations[subsets][..., None]
    return y @ y - (chosen * np.linalg.solve(gram[subsets[:, :, None], subsets[:, None, :]], chosen)).sum(axis=1).max()


def measure_other_models(rng: np.random.Generator, quick: bool) -> Iterator[list[object]]:
    subset = "binary use[len(b)] minimize (y - X @ (use * b))^2 constraint sum(use) == 5"
    row_count = 2000 if quick else 50_000
    for name, statement, shapes, peer_name, peer in [
        ("median regression", "minimize abs(y - X @ b)", [(200, 5), (row_count, 20)], "linprog", solve_median_lp),
        (
            "minimax regression",
            "minimize max(abs(y - X @ b))",
            [(200, 5), (row_count // 5, 20)],
            "linprog",
            solve_minimax_lp,
        ),
        ("best 5 predictors", subset, [(200, 15), (200, 20 if quick else 45)], "enumeration", enumerate_subsets),
    ]:
        for shape in shapes:
            data = make_regression(rng, *shape)
            model = qdsl.parse(f"param X param y real b[len(X.T)] {statement}", params=data)
            gap = model.solve(seed=0).objective / peer(**data) - 1
            times = [
                measure_best_seconds(job, 1) for job in (lambda m=model: m.solve(seed=0), lambda p=peer, d=data: p(**d))
            ]
            yield [name, "{:,} x {}".format(*shape), times[0], peer_name, times[1], f"{gap:.0e}"]


def run(seed: int, quick: bool) -> list[Table]:
    rng = np.random.default_rng(seed)
    rows = measure_poor_starts("generated", list(generate_curves(rng)), 1 if quick else 12, rng)
    if directory := os.environ.get(CASES_VARIABLE):
        rows += measure_poor_starts(Path(directory).name, list(load_curves(Path(directory))), 1 if quick else 3, rng)
    return [
        Table(
            "Nonlinear least squares from poor starts",
            "Each start is a poor one with every parameter multiplied by exp(N(0, 0.3^2)). A run fails if its sum of "
            "squares is above the best by more than 1e-6 of it. SciPy gets qdsl's residuals and exact Jacobians, "
            f"tolerances of 1e-15 and 2,000 evaluations. `{CASES_VARIABLE}` names a directory of more programs.",
            ["Problems", "Solver", "Starts", "Failures", "ms a fit"],
            rows,
        ),
        Table(
            "Nonsmooth fits and subsets",
            "Correlated predictors and heavy-tailed errors; `model.solve()` beside the peer, each on its second run. "
            "The gap is qdsl's objective over the peer's, less 1.",
            ["Model", "Data", "qdsl, s", "Peer", "Peer, s", "Gap"],
            list(measure_other_models(rng, quick)),
        ),
    ]

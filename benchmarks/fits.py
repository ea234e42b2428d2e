"""Maximum likelihood from data in memory to estimates with standard errors, beside statsmodels."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.harness import QDSL, Table, measure_best_seconds, run_process
from qdsl._utils.arrays import Array

REGRESSIONS = {
    "Logit": "loglik y ~ bernoulli(sigmoid(X @ b))",
    "Probit": "loglik normal.logcdf((2 * y - 1) * (X @ b), 0, 1)",
    "Poisson": "loglik y ~ poisson(exp(X @ b))",
    "NegativeBinomial": "real alpha in [0, inf] loglik y ~ negative_binomial(exp(X @ b), 1 / alpha)",
}
type Estimates = tuple[Array, Array]


def generate_data(family: str, row_count: int, column_count: int, seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    design = rng.standard_normal((row_count, column_count))
    design[:, 0] = 1
    predictor = design @ (rng.standard_normal(column_count) / np.sqrt(column_count))
    if family in ("Logit", "Probit"):
        noise = rng.logistic(size=row_count) if family == "Logit" else rng.standard_normal(row_count)
        return design, (predictor > noise).astype(np.int64)
    return design, rng.poisson(np.exp(predictor) * (1 if family == "Poisson" else rng.gamma(2, 0.5, row_count)))


def fit_with_qdsl(family: str, design: Array, y: Array) -> Estimates:
    import qdsl

    text = f"param X param y real b[{design.shape[1]}] {REGRESSIONS[family]}"
    result = qdsl.parse(text, params={"X": design, "y": y}).solve(seed=1)
    return result.values["b"], result.fit.std_errors["b"]


def fit_with_statsmodels(family: str, design: Array, y: Array) -> Estimates:
    from statsmodels.discrete import discrete_model

    with warnings.catch_warnings(action="ignore"):
        result = getattr(discrete_model, family)(y, design).fit(disp=0)
    return result.params[: design.shape[1]], result.bse[: design.shape[1]]


FITTERS: dict[str, Callable[[str, Array, Array], Estimates]] = {
    "qdsl": fit_with_qdsl,
    "statsmodels": fit_with_statsmodels,
}


def _compare_fitters(family: str, row_count: int, column_count: int, seed: int) -> list[object]:
    data = generate_data(family, row_count, column_count, seed)
    (estimates, errors), (reference_estimates, _) = (fitter(family, *data) for fitter in FITTERS.values())
    seconds = [measure_best_seconds(lambda fitter=fitter: fitter(family, *data), 2) for fitter in FITTERS.values()]
    return [
        family,
        row_count,
        column_count,
        *seconds,
        seconds[1] / seconds[0],
        f"{np.abs((estimates - reference_estimates) / errors).max():.0e}",
    ]


def _benchmark_in_memory(seed: int, max_rows: int) -> Table:
    cases = [("Logit", rows, 20) for rows in (max_rows // 1000, max_rows // 100, max_rows // 10, max_rows)]
    cases += [("Logit", max_rows // 50, 200), *((family, max_rows // 10, 20) for family in list(REGRESSIONS)[1:])]
    return Table(
        "Regressions",
        "From arrays to estimates and standard errors, with both libraries loaded and at their defaults; qdsl's time "
        "includes parsing. The best of two runs. The last column is the largest difference between the estimates.",
        ["Model", "Rows", "Coefficients", "qdsl, s", "statsmodels, s", "Ratio", "Difference, in standard errors"],
        [_compare_fitters(*case, seed) for case in cases],
    )


def _benchmark_new_processes(seed: int, max_rows: int) -> Table:
    rows = []
    for count in (100, max_rows):
        runs = [run_process([sys.executable, "-m", "benchmarks.fits", name, str(count), str(seed)]) for name in FITTERS]
        rows.append([f"Script, {count:,} rows", *(run.seconds for run in runs), *(run.megabytes for run in runs)])
    with tempfile.TemporaryDirectory() as directory:
        data, model = Path(directory, "data.csv"), Path(directory, "logit.qst")
        np.savetxt(data, np.column_stack(generate_data("Logit", 1000, 20, seed)), "%.6g", ",")
        model.write_text(
            f'param d = matrix("data.csv") let X = d[:, :20] let y = d[:, 20] real b[20] {REGRESSIONS["Logit"]}'
        )
        script = "import sys, numpy; from statsmodels.discrete.discrete_model import Logit; "
        script += "d = numpy.loadtxt(sys.argv[1], delimiter=','); print(Logit(d[:, 20], d[:, :20]).fit().summary())"
        runs = [run_process([QDSL, "run", str(model)]), run_process([sys.executable, "-c", script, str(data)])]
    rows.append(
        ["Command line, a file of 1,000 rows", *(run.seconds for run in runs), *(run.megabytes for run in runs)]
    )
    return Table(
        "Logistic regression in a new process",
        "20 coefficients. Wall time and peak memory of the whole process, with its imports and its data.",
        ["Run", "qdsl, s", "statsmodels, s", "qdsl, MB", "statsmodels, MB"],
        rows,
    )


def run(seed: int, quick: bool) -> list[Table]:
    max_rows = 100_000 if quick else 1_000_000
    # A child's peak memory starts from its parent's, so the subprocesses run before this process allocates data.
    processes = _benchmark_new_processes(seed, max_rows)
    return [_benchmark_in_memory(seed, max_rows), processes]


if __name__ == "__main__":
    FITTERS[sys.argv[1]]("Logit", *generate_data("Logit", int(sys.argv[2]), 20, int(sys.argv[3])))

"""The hardware path beside Ocean's `EmbeddingComposite`, on the same emulated QPUs.

Nothing here is timed, so the figures depend on the seed alone. A full run also redraws the manual's plot.
"""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dimod
import minorminer
import numpy as np
from dwave.embedding.chain_strength import uniform_torque_compensation
from dwave.system import FixedEmbeddingComposite

import qdsl
from benchmarks.hardware_plot import Curves, draw_curves
from benchmarks.harness import EXAMPLES, Table
from qdsl.backends import make_backend
from qdsl.backends.hardware_settings import HardwareSettings
from qdsl.backends.ising import Ising, to_sampleset
from qdsl.backends.qpu.emulator import emulate_anneal
from qdsl.backends.qpu.topology import QpuTopology
from qdsl.search.settings import Settings

PLOT = Path(__file__).parent.parent / "docs" / "hardware.svg"
NOISES = (0.0, 0.01, 0.02, 0.04)
STRENGTHS = (0.125, 0.25, 0.5, 1.0, 2.0)
RUNS, DRAWS = 4, 16
COLUMN = """
param A = [[1.344, 0.419, -0.936], [-1.018, 1.097, -0.253], [0.276, -0.384, 0.754]]
real v[3] {grid}
energy (A @ v - [1, 0, 0])^2
"""
WINDOW = "in [[0.375, 0.375, 0], [0.8125, 0.8125, 0.4375]] bits 3"


class EmulatedQpu(dimod.Sampler, dimod.Structured):
    """The backends' QPU as a bare sampler, which scales a problem into range as a real one does."""

    def __init__(self, family: str) -> None:
        self.topology = QpuTopology.from_family(family)

    parameters = property(lambda self: {"num_reads": [], "seed": [], "noise": []})
    properties = property(lambda self: {})
    nodelist = property(lambda self: self.topology.labels)
    edgelist = property(lambda self: list(self.topology.lattice.graph.edges))

    def sample(self, bqm: dimod.BQM, num_reads: int = 1, seed: int = 0, noise: float = 0.0) -> dimod.SampleSet:
        physical = Ising.from_bqm(bqm)
        scaled = physical.scale(self.topology.ranges.compute_scale(physical))
        return to_sampleset(bqm, emulate_anneal(scaled, num_reads, noise, Settings(seed=seed)))


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    bqm: dimod.BQM
    optimum: float
    reads: int

    def count_hits(self, sampleset: dimod.SampleSet) -> int:
        return int(sampleset.record.num_occurrences[self.bqm.energies(sampleset) < self.optimum + 1e-9].sum())


def _make_cases(quick: bool) -> list[Case]:
    """The three published problems, and then a window of the kind that `trust` sends in place of the second."""
    likelihood = qdsl.load(EXAMPLES / "mle_normal.qst").compile(at={"mu": 0.5, "sigma": 1.09375}).bqm
    column, window = (qdsl.parse(COLUMN.format(grid=grid)).compile().bqm for grid in ("powers -4..1", WINDOW))
    queens = qdsl.load(EXAMPLES / "queens.qst", params={"n": 6}).compile().bqm
    reads = 1024 if quick else 4096
    return [
        Case("likelihood step, 16 bits", likelihood, _compute_ground_energy(likelihood), 8 * reads),
        Case("inverse column, 18 bits", column, _compute_ground_energy(column), 16 * reads),
        Case("6 queens", queens, -12, reads),
        Case("inverse window, 9 bits", window, _compute_ground_energy(window), reads),
    ]


def _compute_ground_energy(bqm: dimod.BQM) -> float:
    return dimod.ExactSolver().sample(bqm).first.energy


def _measure_qdsl_success(
    case: Case, family: str, seed: int, noise: float = 0.0, strength: float | None = None
) -> float:
    settings = Settings(seed, case.reads // RUNS)
    hardware = HardwareSettings(noise=noise, chain_strength=strength, spin_reversals=DRAWS)
    runs = (make_backend(family, hardware).sample_bqms([case.bqm], settings.derive_seed(run)) for run in range(RUNS))
    return sum(case.count_hits(reads) for (reads,) in runs) / case.reads


def _measure_ocean_success(
    case: Case, family: str, seed: int, noise: float = 0.0, strength: float | None = None
) -> float:
    hits = 0
    for run, draw_index in itertools.product(range(RUNS), range(DRAWS)):
        options = {"num_reads": case.reads // RUNS // DRAWS, "seed": Settings(seed).derive_seed(run, draw_index).seed}
        composite = _make_composite(case, family, seed + run)
        hits += case.count_hits(composite.sample(case.bqm, noise=noise, chain_strength=strength, **options))
    return hits / case.reads


@functools.cache
def _make_composite(case: Case, family: str, seed: int) -> dimod.Sampler:
    """`EmbeddingComposite` with the search that it makes by default, done once."""
    topology = EmulatedQpu(family)
    chains = minorminer.find_embedding(list(case.bqm.quadratic), topology.edgelist, random_seed=seed)
    return FixedEmbeddingComposite(topology, chains)


def _measure_curves(case: Case, seed: int, noises: Sequence[float], strengths: Sequence[float]) -> Curves:
    default_strength = uniform_torque_compensation(case.bqm.spin)
    measures = (_measure_qdsl_success, _measure_ocean_success)
    return Curves(
        case.name,
        by_noise=[{noise: measure(case, "pegasus", seed, noise) for noise in noises} for measure in measures],
        by_strength=[
            {k: measure(case, "pegasus", seed, strength=k * default_strength) for k in strengths}
            for measure in measures
        ],
    )


def _format_row(case: Case, family: str, noise: float, ours: float, ocean: float) -> list[object]:
    ratio = ours / ocean if ocean else "-"
    return [case.name, family, f"{noise:g}", case.reads, round(ours * case.reads), round(ocean * case.reads), ratio]


def _make_success_table(cases: Sequence[Case], curves: Sequence[Curves], seed: int, quick: bool) -> Table:
    rows = []
    for case, curve in zip(cases, curves, strict=True):
        rows += [_format_row(case, "pegasus", noise, *(each[noise] for each in curve.by_noise)) for noise in (0, 0.02)]
        if not quick:
            rows.append(
                _format_row(
                    case,
                    "chimera",
                    0,
                    *(measure(case, "chimera", seed) for measure in (_measure_qdsl_success, _measure_ocean_success)),
                )
            )
    return Table(
        "Optimal reads on an emulated QPU",
        f"Raw reads of the same BQM, on the same QPU with the same sweeps: {RUNS} runs of {DRAWS} draws of noise. "
        "Each run has its own search for a chain strength (qdsl: 1,280 half-length reads, not counted here) or its "
        "own embedding (`EmbeddingComposite`, at its defaults).",
        ["Problem", "QPU", "Noise", "Reads", "Optimal, qdsl", "Optimal, EmbeddingComposite", "Ratio"],
        rows,
    )


def _make_solve_table(seed: int, quick: bool) -> Table:
    seeds, rows = range(seed, seed + (2 if quick else 5)), []
    for name, params in [("mle_normal", {}), ("matrix_inverse", {}), ("queens", {"n": 6}), ("queens", {"n": 8})]:
        model = qdsl.load(EXAMPLES / f"{name}.qst", params=params)
        optimum = -2 * params["n"] if params else model.solve(backend="exact").objective
        for family in ("pegasus",) if quick else ("chimera", "pegasus"):
            results = [[model.solve(family, seed=each, noise=noise) for each in seeds] for noise in (0, 0.02)]
            results.append([model.solve(family, seed=each, noise=1, sweeps=1) for each in seeds])
            solved = [sum(abs(result.objective - optimum) < 1e-9 for result in runs) for runs in results]
            embedding = results[0][0].to_dict()["embedding"]
            title = f"{params['n']} queens" if params else name
            rows.append([title, family, embedding["qubits"], embedding["longest_chain"], *solved])
    return Table(
        "Whole solves on an emulated QPU",
        f"The examples at default settings: how many of {len(seeds)} seeds end at the exact optimum of their grid. "
        "The control is a useless QPU, with noise 1 and one sweep.",
        ["Example", "QPU", "Qubits", "Longest chain", "Noise 0", "Noise 0.02", "Control"],
        rows,
    )


def _make_clustering_table(seed: int) -> Table:
    model = qdsl.load(EXAMPLES / "qaca.qst", seed=seed)
    names = np.loadtxt(EXAMPLES / "iris.csv", str, delimiter=",", skiprows=1, usecols=-1)
    species, rows = np.unique(names, return_inverse=True)[1], []
    for backend, noise in [("anneal", 0), ("pegasus", 0), ("pegasus", 0.02)]:
        result = model.solve(backend, seed=seed, noise=noise)
        clusters = np.asarray(result.outputs["cluster"], int)
        accuracy = max((np.take(order, clusters) == species).mean() for order in itertools.permutations(range(3)))
        rows.append([backend, f"{noise:g}", f"{result.objective:.2f}", 100 * float(accuracy)])
    return Table(
        "Clustering on an emulated QPU",
        "`qaca.qst`, with the same polytopes each time. Accuracy is under the best matching of clusters to species.",
        ["Backend", "Noise", "Energy", "Accuracy (%)"],
        rows,
    )


def run(seed: int, quick: bool) -> list[Table]:
    cases = _make_cases(quick)
    curves = [_measure_curves(case, seed, *(((0, 0.02), ()) if quick else (NOISES, STRENGTHS))) for case in cases]
    if not quick:
        draw_curves(curves, PLOT)
    return [
        _make_success_table(cases, curves, seed, quick),
        _make_solve_table(seed, quick),
        *([] if quick else [_make_clustering_table(seed)]),
    ]

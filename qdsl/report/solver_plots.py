"""Plots of the solve process: the samples' energies, the Taylor steps, the BQM and the embedding."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.optional_imports import import_optional
from qdsl._utils.text import format_count
from qdsl.errors import QdslError
from qdsl.report import charts
from qdsl.report.charts import BLUE, GREY, Chart, use_integer_ticks
from qdsl.report.tables import format_value

if TYPE_CHECKING:
    from qdsl import Result

_BIN_COUNT = 40
_MAX_BITS = 4000
_MAX_INTERACTIONS = 4_000_000
_EMBEDDING_MARGIN = 0.03


def build_energy_chart(result: Result) -> Chart | None:
    energies = result.energies[np.abs(result.energies) < 1e300]
    if not len(energies):
        return None
    lowest = np.isclose(energies, energies.min(), rtol=1e-9, atol=0).sum()
    caption = f"{lowest:,} of {format_count(len(energies), 'read')} at the lowest, {format_value(energies.min(), 8)}."
    omitted_count = len(result.energies) - len(energies)
    caption += f" {omitted_count:,} more have no finite energy." if omitted_count else ""
    caption += " They are of the last Taylor step." if result.iterations else ""
    return Chart("Energy of the reads", partial(_draw_histogram, energies), caption)


def build_convergence_chart(result: Result) -> Chart | None:
    if not result.iterations:
        return None
    objectives = np.array([point.objective for point in result.iterations])
    return Chart("Taylor convergence", partial(_draw_convergence, objectives, result.objective))


def build_history_chart(result: Result) -> Chart | None:
    if result.iterations or len(result.history) < 2:
        return None
    seconds = [incumbent.seconds for incumbent in result.history]
    objectives = np.array([incumbent.objectives for incumbent in result.history])
    caption = f"The last improvement came after {seconds[-1]:.3g} s."
    end = max(result.seconds["total"] - result.model.seconds, seconds[-1])
    return Chart("Best objective over time", partial(_draw_history, result, [*seconds, end], objectives), caption)


def build_bqm_chart(result: Result) -> Chart | str:
    """Return a chart of the BQM's coefficients for `result`, or the reason why there is none."""
    bits = sum(variable.size if variable.is_free else variable.bit_count for variable in result.model.program.variables)
    is_known_small = result.bqm is not None and result.bqm["interactions"] <= _MAX_INTERACTIONS
    if bits > _MAX_BITS and not is_known_small:
        return f"The BQM, of {bits:,} bits or more, is too large to build for a plot."
    try:
        bqm = result.model.compile(allow_inexact=True).bqm
    except QdslError as error:
        return f"There is no plot of the BQM: {error.diagnostics[0].message}."
    if not bqm.num_variables:
        return "The BQM has no bits."
    linear, (first, second, biases), _ = bqm.to_numpy_vectors(list(bqm.variables))[:3]
    diagonal, shape = np.arange(len(linear)), (len(linear), len(linear))
    rows, columns = np.concatenate([diagonal, first, second]), np.concatenate([diagonal, second, first])
    matrix = charts.downsample_by_magnitude(rows, columns, np.concatenate([linear, biases, biases]), shape)
    caption = (
        f"{format_count(len(linear), 'bit')} and {format_count(len(biases), 'interaction')}; "
        "linear terms on the diagonal."
    )
    caption += " This is the model at its start, not the last step." if result.iterations else ""
    caption += " A cell shows the largest of its coefficients." if matrix.shape != shape else ""
    return Chart("BQM coefficients", partial(_draw_coefficients, matrix, shape), caption)


def build_embedding_chart(result: Result) -> Chart | None:
    if not (drawing := result.drawing()):
        return None
    qubits = sum(map(len, drawing["chains"]))
    caption = f"{format_count(len(drawing['chains']), 'chain')}, a colour each, on {format_count(qubits, 'qubit')}"
    return Chart(
        f"Embedding on {drawing['chip']}", partial(_draw_embedding, drawing), caption + "; idle qubits are grey."
    )


def _draw_histogram(energies: Array, axes: Any) -> None:
    # Relative to the minimum: bin edges cannot be represented between large, nearly equal energies.
    offsets = energies - energies.min()
    width = offsets.max() / (_BIN_COUNT - 1) or max(abs(energies[0]), 1) / _BIN_COUNT
    if offsets.any() and (offsets % 1 == 0).all():  # so that every bin holds equally many integers
        width = np.ceil(width)
    counts = np.bincount(np.rint(offsets / width).astype(int))
    axes.bar(energies.min() + width * np.arange(len(counts)), counts, 0.9 * width, color=BLUE)
    if not offsets.any():
        axes.set_xlim(energies[0] - width * _BIN_COUNT / 2, energies[0] + width * _BIN_COUNT / 2)
    axes.set(xlabel="energy (lower is better)", ylabel="reads")
    axes.locator_params(axis="x", nbins=5)
    use_integer_ticks(axes.yaxis)


def _draw_convergence(objectives: Array, final: float, axes: Any) -> None:
    steps, gaps = np.arange(1, len(objectives) + 1), np.abs(objectives - final)
    is_nonzero = np.isfinite(gaps) & (gaps > 0)
    if is_nonzero.sum() > 2:
        axes.semilogy(steps[is_nonzero], gaps[is_nonzero], "o-", ms=4, color=BLUE)
        axes.set(ylabel="distance from the final objective", xlim=(0.5, len(steps) + 0.5))
    else:
        axes.plot(steps, objectives, "o-", ms=4, color=BLUE)
        axes.set(ylabel="objective")
    axes.set(xlabel="step")
    use_integer_ticks(axes.xaxis)


def _draw_history(result: Result, seconds: list[float], objectives: Array, axes: Any) -> None:
    labels = [f"priority {level.priority}" for level in result.levels] or ["best solution"]
    for label, column in zip(labels, objectives.T, strict=True):
        axes.step(seconds, [*column, column[-1]], "o-", where="post", ms=3, markevery=slice(-1), label=label)
    if result.bound is not None:
        axes.axhline(result.bound, color=GREY, linestyle="--", label="final bound")
    axes.set(xlabel="seconds", ylabel="objective")
    axes.legend(frameon=False)


def _draw_coefficients(matrix: Array, shape: tuple[int, int], axes: Any) -> None:
    magnitudes, norm = np.abs(matrix[matrix != 0]), None
    if (
        len(magnitudes) and magnitudes.max() > 100 * magnitudes.min()
    ):  # penalties would otherwise leave the objective white
        linear_threshold = 10 ** np.ceil(np.log10(max(magnitudes.min(), magnitudes.max() * 1e-5)))
        norm = import_optional("matplotlib.colors", "report").SymLogNorm(
            linear_threshold, vmin=-magnitudes.max(), vmax=magnitudes.max()
        )
    charts.draw_diverging_image(axes, matrix, shape, norm)
    axes.set(xlabel="bit", ylabel="bit")


def _draw_embedding(drawing: dict[str, Any], axes: Any) -> None:
    positions = np.array(drawing["positions"])
    used_qubits = np.concatenate(drawing["chains"])
    palette = np.array(
        [colour for colour in import_optional("matplotlib", "report").colormaps["tab10"].colors if np.ptp(colour)]
    )
    colours = np.zeros((len(positions), 3))
    colours[used_qubits] = np.repeat(
        np.resize(palette, (len(drawing["chains"]), 3)), list(map(len, drawing["chains"])), axis=0
    )
    lower, upper = (
        positions[used_qubits].min(axis=0) - _EMBEDDING_MARGIN,
        positions[used_qubits].max(axis=0) + _EMBEDDING_MARGIN,
    )
    visible_positions = positions[((positions >= lower) & (positions <= upper)).all(axis=1)]
    area = np.clip(4000 / len(visible_positions), 1, 30)
    links, couplers = (np.array(drawing[key], int).reshape(-1, 2) for key in ("links", "couplers"))
    line_collection = import_optional("matplotlib.collections", "report").LineCollection
    axes.add_collection(line_collection(positions[couplers], colors="#a0aec0", linewidths=0.3, zorder=-4))
    axes.scatter(*visible_positions.T, area / 2, GREY, linewidths=0, zorder=-3)
    axes.add_collection(
        line_collection(positions[links], colors=colours[links[:, 0]], linewidths=np.sqrt(area) / 3, zorder=-2)
    )
    axes.scatter(*positions[used_qubits].T, area, colours[used_qubits], linewidths=0, zorder=-1)
    axes.set(xlim=(lower[0], upper[0]), ylim=(lower[1], upper[1]), aspect="equal", rasterization_zorder=0)
    axes.set_axis_off()

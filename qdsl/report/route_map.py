"""A map of the routes of a partition. Its points are an output of the model, or are fitted to the model's distances."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Floats
from qdsl._utils.optional_imports import import_optional
from qdsl.model.partitions import encode_partition
from qdsl.model.variables import Variable
from qdsl.problem.routing_term import RoutingTerm
from qdsl.report.charts import BLUE, MAX_VECTOR_MARKS, Chart, escape_label, use_integer_ticks

if TYPE_CHECKING:
    from qdsl import Result

_MAX_LANDMARKS = 200
_MAX_LABELLED_ITEMS = 40
_MAX_LEGEND_ROUTES = 10

type _Line = tuple[int, Floats]
"""A route's index and the points that it passes through."""


def build_route_charts(result: Result) -> Iterator[Chart]:
    for variable in result.model.program.variables:
        if variable.kind == "partition":
            yield _build_chart(result, variable)


def list_mapped_outputs(result: Result) -> list[str]:
    """Return the names of the outputs that give the points of a map."""
    partitions = (variable for variable in result.model.program.variables if variable.kind == "partition")
    return [given[0] for partition in partitions if (given := _find_coordinates(result, partition))]


def _build_chart(result: Result, partition: Variable) -> Chart:
    assert partition.items is not None
    lists, n = result.values[partition.name], len(partition.items)
    routes = [row[row < n] for row in encode_partition(partition, lists)]
    matrices, given = _get_distance_matrices(result), _find_coordinates(result, partition)
    if given:
        points, spare_points = given[1][partition.items], np.delete(given[1], partition.items, axis=0)
        caption = f"At the coordinates in `{given[0]}`."
    elif matrices:
        points, spare_points = _fit_points(matrices[0][:n, :n], matrices[0][:n, :n]), None
        caption = "The points are placed to fit the model's distances."
    else:
        return Chart(partition.name, partial(_draw_lengths, list(map(len, routes))))
    lines, depots = [], []
    for index, route in enumerate(routes):
        ends: list[list[Floats]] = [[], []]
        if matrices and len(route):
            matrix = (
                matrices[index] / (np.abs(matrices[index][:n, :n]).mean() or 1) * np.abs(matrices[0][:n, :n]).mean()
            )
            ends = _locate_depots(matrix, points, spare_points)
        depots += [*ends[0], *ends[1]]
        if len(route):
            lines.append((index, np.array([*ends[0], *points[route], *ends[1]])))
    labels = [escape_label(str(item)) for item in partition.items.tolist()] if n <= _MAX_LABELLED_ITEMS else []
    draw = partial(_draw_routes, lines, np.reshape(depots, (-1, 2)), points, labels)
    return Chart(partition.name, draw, caption + " A square is a depot." * bool(depots))


def _get_distance_matrices(result: Result) -> list[Floats]:
    """Return each route's matrix of distances, whose last node is the depot; none if the model has no distances."""
    for term in result.model.lowered.problem.global_terms:
        if isinstance(term, RoutingTerm):
            indices = term.data.guide_matrix if len(term.data.guide_matrix) else term.data.cost_matrix
            first = term.data.matrices[indices[0], :-1, :-1]
            if len(first) > 2 and np.ptp(first[1:, 0]) + np.ptp(first[:-1, -1]) > 0:
                return [term.data.matrices[index] for index in indices]
    return []


def _find_coordinates(result: Result, partition: Variable) -> tuple[str, Floats] | None:
    """Return the first output that has two numeric columns and a row for each item of `partition` as an index."""
    items = partition.items
    if items is None or items.dtype.kind != "i" or items.min() < 0:
        return None
    for name, value in result.outputs.items():
        if not isinstance(value, np.ndarray) or value.dtype.kind not in "iuf" or value.shape[1:] != (2,):
            continue
        if len(value) > items.max() and np.isfinite(value).all():
            return name, value.astype(float)
    return None


def _fit_points(item_distances: Floats, distances: Floats) -> Floats:
    """Return a point for each row of `distances` to the items, by landmark multidimensional scaling."""
    landmarks = np.unique(np.linspace(0, len(item_distances) - 1, _MAX_LANDMARKS).astype(int))
    squares = item_distances[np.ix_(landmarks, landmarks)] ** 2
    squares = (squares + squares.T) / 2
    means = squares.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh((means + means[:, None] - means.mean() - squares) / 2)
    scales = np.sqrt(np.maximum(eigenvalues[:-3:-1], 1e-6 * abs(eigenvalues[-1]) + 1e-300))
    return (means - distances[:, landmarks] ** 2) @ eigenvectors[:, :-3:-1] / (2 * scales)


def _locate_depots(matrix: Floats, points: Floats, spare_points: Floats | None) -> list[list[Floats]]:
    """Return the start and the end of a route with the distances `matrix`, each as a list of one point or none.

    If `spare_points` are given, each end is the one of them whose distances to the `points` fit best.
    """
    ends: list[list[Floats]] = []
    for distances in (matrix[-1, :-1], matrix[:-1, -1]):
        if not np.ptp(distances) or (spare_points is not None and not len(spare_points)):
            ends.append([])
        elif spare_points is None:
            # The first arc may also carry a vehicle's fixed cost.
            is_shifted = np.allclose(np.diff(distances), np.diff(matrix[:-1, -1]))
            ends.append(list(_fit_points(matrix[:-1, :-1], (matrix[:-1, -1] if is_shifted else distances)[None])))
        else:
            offsets = np.linalg.norm(spare_points[:, None] - points, axis=2)
            correlations = (offsets - offsets.mean(axis=1, keepdims=True)) @ distances / (offsets.std(axis=1) + 1e-300)
            ends.append([spare_points[correlations.argmax()]])
    return ends


def _draw_routes(lines: list[_Line], depots: Floats, points: Floats, labels: list[str], axes: Any) -> None:
    palette = import_optional("matplotlib", "report").colormaps["tab10"].colors
    style = {
        "ms": np.clip(40 / np.sqrt(len(points)), 1, 4),
        "linewidth": 1,
        "rasterized": len(points) > MAX_VECTOR_MARKS,
    }
    for rank, (index, line) in enumerate(lines):
        axes.plot(*line.T, "o-", color=palette[rank % len(palette)], label=str(index), **style)
    axes.plot(*depots.T, "s", color="black", ms=7)
    for label, point in zip(labels, points, strict=False):
        axes.annotate(label, point, xytext=(3, 3), textcoords="offset points", fontsize=7)
    if len(lines) <= _MAX_LEGEND_ROUTES:
        axes.legend(title="route", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set_aspect("equal", adjustable="datalim")


def _draw_lengths(lengths: list[int], axes: Any) -> None:
    axes.bar(range(len(lengths)), lengths, color=BLUE)
    axes.set(xlabel="list", ylabel="length")
    use_integer_ticks(axes.xaxis, axes.yaxis)

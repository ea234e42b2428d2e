"""Plots of a solution, selected by the shapes and types of its arrays."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.optional_imports import import_optional
from qdsl.data import Axes
from qdsl.errors import UsageError
from qdsl.report import charts
from qdsl.report.charts import BLUE, GREY, MAX_VECTOR_MARKS, Chart, escape_label, use_integer_ticks
from qdsl.report.gantt import build_schedule_charts
from qdsl.report.route_map import build_route_charts, list_mapped_outputs
from qdsl.report.tables import format_element_name, is_binary_matrix, iterate_elements

if TYPE_CHECKING:
    from qdsl import Result

_MAX_CHARTS = 4
_MAX_BARS = 80
_MAX_LABELLED_ROWS = 25
_MAX_CATEGORIES = 10
_MAX_SERIES_POINTS = 50_000


def build_solution_figure(result: Result) -> Any:
    solution_charts = build_solution_charts(result)
    if not solution_charts:
        arrays = (
            (name, np.asarray(value))
            for name, value in (result.values | result.outputs).items()
            if not isinstance(value, dict | list)
        )
        scalars = {name: x for name, x in arrays if x.ndim == 0 and x.dtype.kind in "biuf"}
        if not scalars:
            raise UsageError("the solution has no numbers or arrays to plot")
        names = list(scalars)[:_MAX_LABELLED_ROWS]
        solution_charts = [
            Chart(
                "Values",
                partial(_draw_labelled_bars, names, _mask_nonfinite(np.array([scalars[name] for name in names]))),
            )
        ]
    return charts.build_pyplot_figure(solution_charts)


def build_solution_charts(result: Result) -> list[Chart]:
    return list(islice(_generate_charts(result), _MAX_CHARTS))


def _generate_charts(result: Result) -> Iterator[Chart]:
    intervals_by_name = result.fit.intervals if result.fit else {}
    intervals_by_name = {name: limits for name, limits in intervals_by_name.items() if np.isfinite(limits).any()}
    if intervals_by_name:
        yield Chart(
            "Estimates, with 95% intervals",
            partial(_draw_estimates, result.values, result.value_axes, intervals_by_name),
        )
    yield from build_schedule_charts(result)
    yield from build_route_charts(result)
    permutation_names = {variable.name for variable in result.model.program.variables if variable.kind == "permutation"}
    for name, value in (result.values | result.outputs).items():
        if isinstance(value, dict | list) or name in list_mapped_outputs(result):
            continue
        array = np.asarray(value)
        if array.size < 2 or array.ndim > 2 or name in intervals_by_name:
            continue
        labels = (result.output_axes if name in result.outputs else result.value_axes).get(name, ())
        if array.dtype.kind not in "biuf":
            strings = np.atleast_2d(array.astype(str))
            labels = labels if len(np.unique(strings)) <= _MAX_CATEGORIES else ()
            if (
                name in result.values or len(np.unique(strings)) < strings.size
            ):  # all-distinct strings have no pattern to plot
                yield Chart(name, _label_ticks(partial(_draw_categories, strings), labels))
        elif name in permutation_names:
            yield Chart(name, _label_ticks(partial(_draw_permutations, np.atleast_2d(array)), labels[-1:]))
        elif array.ndim == 1:
            yield Chart(name, _label_ticks(partial(_draw_series, _mask_nonfinite(array)), labels))
        elif is_binary_matrix(array):
            yield Chart(name, _label_ticks(partial(_draw_binary_matrix, array), labels))
        elif array.shape[1] == 2 and len(array) > 2:
            # Real coordinates in a model with a permutation are assumed to be a route.
            is_route = bool(permutation_names) and array.dtype.kind == "f"
            yield Chart(
                name,
                partial(_draw_points, _mask_nonfinite(array), is_route, labels),
                "Joined in the order of the rows." * is_route,
            )
        else:
            yield Chart(name, _label_ticks(partial(_draw_heat_map, _mask_nonfinite(array)), labels))


def _label_ticks(draw: Callable[[Any], None], labels: Axes) -> Callable[[Any], None]:
    """Return `draw`, followed by tick labels: the last of `labels` on the x axis, and the one before on the y axis."""

    def draw_with_labels(axes: Any) -> None:
        draw(axes)
        for axis, ticks, rotation in zip(reversed(labels), (axes.xaxis, axes.yaxis), (90, 0), strict=False):
            if axis is not None:
                positions = range(0, len(axis), math.ceil(len(axis) / _MAX_LABELLED_ROWS))
                texts = [escape_label(axis.get_label(position)) for position in positions]
                ticks.set_ticks(positions, texts, rotation=rotation, fontsize="small")
                ticks.set_label_text("")

    return draw_with_labels


def _mask_nonfinite(array: Array) -> Array:
    return np.where(np.abs(array.astype(float)) < 1e300, array, np.nan)


def _downsample(matrix: Array) -> Array:
    if max(matrix.shape) <= charts.MAX_IMAGE_SIDE:
        return matrix
    rows, columns = np.nonzero(matrix)
    return charts.downsample_by_magnitude(rows, columns, matrix[rows, columns].astype(float), matrix.shape)


def _draw_estimates(values: dict[str, Array], labels: dict[str, Axes], intervals: dict[str, Array], axes: Any) -> None:
    displayed = list(islice(iterate_elements({name: values[name] for name in intervals}), _MAX_LABELLED_ROWS))
    positions = np.arange(len(displayed))
    axes.hlines(positions, *np.transpose([intervals[name][index] for name, index in displayed]), color=BLUE)
    axes.plot([np.asarray(values[name])[index] for name, index in displayed], positions, "o", color=BLUE)
    names = (format_element_name(name, index, labels.get(name, ())) for name, index in displayed)
    axes.set_yticks(positions, list(map(escape_label, names)))
    axes.set_ylim(len(displayed) - 0.5, -0.5)
    axes.grid(axis="x", color=GREY, linewidth=0.5)


def _draw_labelled_bars(names: list[str], values: Array, axes: Any) -> None:
    axes.barh(range(len(names)), values, color=BLUE, tick_label=list(map(escape_label, names)))
    axes.invert_yaxis()


def _draw_series(vector: Array, axes: Any) -> None:
    if len(vector) <= _MAX_BARS:
        axes.bar(range(len(vector)), vector, color=BLUE)
    else:
        stride = len(vector) // _MAX_SERIES_POINTS + 1
        axes.plot(
            range(0, len(vector), stride),
            vector[::stride],
            ".",
            ms=3,
            color=BLUE,
            rasterized=len(vector) > MAX_VECTOR_MARKS,
        )
    axes.set_xlabel("index")
    use_integer_ticks(axes.xaxis, *([axes.yaxis] if (vector % 1 == 0).all() else []))


def _draw_permutations(rows: Array, axes: Any) -> None:
    size = np.clip(120 / rows.shape[1], 1.5, 9)
    for row_index, (order, colour) in enumerate(zip(rows, (BLUE, "#dd6b20", "#276749", "#6b46c1"), strict=False)):
        axes.plot(
            order,
            "osD^"[row_index],
            ms=size,
            color=colour,
            label=f"row {row_index}",
            rasterized=len(order) > MAX_VECTOR_MARKS,
        )
    if len(rows) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    axes.set(xlabel="position", ylabel="value", aspect="equal")
    use_integer_ticks(axes.xaxis, axes.yaxis)


def _draw_points(points: Array, is_route: bool, labels: Axes, axes: Any) -> None:
    is_rasterized = len(points) > MAX_VECTOR_MARKS
    axes.plot(
        *points.T,
        "o-" if is_route else "o",
        ms=1.5 if is_rasterized else 4,
        linewidth=1,
        color=BLUE,
        rasterized=is_rasterized,
    )
    names = labels[1].texts if labels and labels[1] else ["column 0", "column 1"]
    axes.set(xlabel=escape_label(names[0]), ylabel=escape_label(names[1]))


def _draw_binary_matrix(matrix: Array, axes: Any) -> None:
    colours = import_optional("matplotlib.colors", "report").ListedColormap(["white", BLUE])
    charts.draw_image(axes, _downsample(matrix), matrix.shape, cmap=colours, vmin=0, vmax=1)


def _draw_heat_map(matrix: Array, axes: Any) -> None:
    if (matrix < 0).any():
        charts.draw_diverging_image(axes, _downsample(matrix), matrix.shape)
    else:
        axes.figure.colorbar(charts.draw_image(axes, _downsample(matrix), matrix.shape, cmap="Blues"), ax=axes)


def _draw_categories(strings: Array, axes: Any) -> None:
    """Draw `strings` with one colour per value or, above `_MAX_CATEGORIES` values, as counts of the most frequent."""
    names, codes, counts = np.unique(strings, return_inverse=True, return_counts=True)
    if len(names) > _MAX_CATEGORIES:
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_LABELLED_ROWS]
        _draw_labelled_bars(names[most_frequent].tolist(), counts[most_frequent], axes)
        axes.set_xlabel("count")
        use_integer_ticks(axes.xaxis)
        return
    palette = import_optional("matplotlib", "report").colormaps["tab10"].colors[: len(names)]
    colours = import_optional("matplotlib.colors", "report").ListedColormap(palette)
    image = charts.draw_image(
        axes, codes.reshape(strings.shape), strings.shape, cmap=colours, vmin=-0.5, vmax=len(names) - 0.5
    )
    axes.figure.colorbar(image, ax=axes).set_ticks(range(len(names)), labels=list(map(escape_label, names)))
    if len(strings) == 1:
        axes.set(aspect="auto", box_aspect=0.15, yticks=[])

"""Chart style, shared drawing functions, and rendering to SVG or a pyplot figure."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from qdsl._utils.arrays import Array
from qdsl._utils.optional_imports import import_optional
from qdsl._utils.text import truncate_text
from qdsl.report.escaping import escape_controls

BLUE, GREY = "#2b6cb0", "#cbd5e0"
_FIGURE_SIZE = (5.2, 3.7)
MAX_IMAGE_SIDE = 300
"""The maximum number of cells along one side of an image."""
MAX_VECTOR_MARKS = 1000
"""A plot with more marks is rasterized, to keep the page small."""
_MAX_LABEL_WIDTH = 28
_RASTER_DPI = 170
_STYLE = {
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titleweight": "bold",
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "qdsl",  # makes the SVG output deterministic
}


class Chart(NamedTuple):
    title: str
    draw: Callable[[Any], None]
    """Draws on Matplotlib axes."""
    caption: str = ""


def escape_label(text: str, width: int = _MAX_LABEL_WIDTH) -> str:
    """Shorten `text` to `width` and escape it, so that Matplotlib does not parse it as mathtext."""
    return truncate_text(escape_controls(text).replace("\n", " "), width).replace("$", r"\$")


def use_integer_ticks(*axes: Any) -> None:
    for axis in axes:
        axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def draw_diverging_image(axes: Any, matrix: Array, shape: Sequence[int], norm: Any = None) -> None:
    """Draw `matrix` in blue below zero and red above. It may be downsampled from one of `shape`."""
    max_magnitude = np.abs(matrix[np.isfinite(matrix)]).max(initial=0) or 1
    colour_options = {"norm": norm} if norm else {"vmin": -max_magnitude, "vmax": max_magnitude}
    axes.figure.colorbar(draw_image(axes, matrix, shape, cmap="RdBu_r", **colour_options), ax=axes)


def draw_image(axes: Any, matrix: Array, shape: Sequence[int], **colour_options: Any) -> Any:
    rows, columns = shape
    aspect = "equal" if max(shape) <= 3 * min(shape) else "auto"
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    image = axes.imshow(matrix, extent=extent, aspect=aspect, interpolation="nearest", **colour_options)
    use_integer_ticks(axes.xaxis, axes.yaxis)
    axes.spines[:].set(visible=True, color=GREY)
    return image


def downsample_by_magnitude(rows: Array, columns: Array, values: Array, shape: Sequence[int]) -> Array:
    """Downsample the entries of a matrix of `shape`, keeping the value of largest magnitude in each cell."""
    height, width = (min(side, MAX_IMAGE_SIDE) for side in shape)
    cells = rows.astype(np.int64) * height // shape[0] * width + columns.astype(np.int64) * width // shape[1]
    maxima, minima = np.zeros((2, height * width))
    np.fmax.at(maxima, cells, values)
    np.fmin.at(minima, cells, values)
    return np.where(maxima >= -minima, maxima, minima).reshape(height, width)


def render_data_url(chart: Chart) -> str:
    """Render `chart` as an SVG image in a `data:` URL."""
    buffer = io.BytesIO()
    with (
        import_optional("matplotlib", "report").rc_context(_STYLE),
        warnings.catch_warnings(),
        np.errstate(all="ignore"),
    ):
        warnings.simplefilter("ignore")  # such as missing glyphs; the browser renders text with its own fonts
        figure = import_optional("matplotlib.figure", "report").Figure(_FIGURE_SIZE, layout="constrained")
        _draw_chart(chart, figure.add_subplot())
        figure.savefig(
            buffer, format="svg", dpi=_RASTER_DPI, metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def build_pyplot_figure(charts: Sequence[Chart]) -> Any:
    """Draw `charts` in two columns, in a figure that `pyplot.show` displays."""
    pyplot = import_optional("matplotlib.pyplot", "report")
    column_count, row_count = min(len(charts), 2), (len(charts) + 1) // 2
    with pyplot.rc_context(_STYLE):
        figure = pyplot.figure(
            figsize=(_FIGURE_SIZE[0] * column_count, _FIGURE_SIZE[1] * row_count), layout="constrained"
        )
        for subplot_index, chart in enumerate(charts, 1):
            _draw_chart(chart, figure.add_subplot(row_count, column_count, subplot_index))
    if "inline" in pyplot.get_backend():
        pyplot.close(figure)  # a notebook shows the returned figure, and would show an open one again
    return figure


def _draw_chart(chart: Chart, axes: Any) -> None:
    axes.set_title(escape_label(chart.title, 2 * _MAX_LABEL_WIDTH))
    chart.draw(axes)

"""Presentation of models and results. Each function imports its libraries only when it is called."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from qdsl import Model, Result

__all__ = ["build_frame", "plot_result", "render_model_html", "render_page", "render_result_html"]


def build_frame(result: Result, name: str | None = None) -> Any:
    """Return a pandas frame of the output or variable `name` of `result`, or else of the elements of all of them."""
    from qdsl.report.long_format import build_tidy_frame
    from qdsl.report.wide_format import build_wide_frame

    return build_tidy_frame(result) if name is None else build_wide_frame(result, name)


def plot_result(result: Result) -> Any:
    """Return a Matplotlib figure of the solution in `result`."""
    from qdsl.report.solution_plots import build_solution_figure

    return build_solution_figure(result)


def render_page(result: Result) -> str:
    """Render `result` as one self-contained HTML page."""
    from qdsl.report.document import render_document

    return render_document(result)


def render_result_html(result: Result) -> str:
    from qdsl.report.fragments import build_result_elements, render_fragment

    return render_fragment(build_result_elements(result))


def render_model_html(model: Model) -> str:
    from qdsl.report.fragments import build_model_elements, render_fragment

    return render_fragment(build_model_elements(model))

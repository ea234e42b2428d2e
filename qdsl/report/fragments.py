"""HTML fragments for a result and a model, used by the notebook display and the report."""

from collections.abc import Iterable, Iterator, Sequence
from importlib import resources
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from qdsl.report import result_tables
from qdsl.report.markup import build_element, to_html
from qdsl.report.tables import BinaryGrid, Block, TextTable

if TYPE_CHECKING:
    from qdsl import Model, Result

TABLE_WIDTH = 120
"""The approximate width of a table, in characters."""


def build_style(name: str) -> Element:
    return build_element("style", resources.files("qdsl.report").joinpath(name).read_text(encoding="utf-8"))


def render_fragment(elements: Iterable[Element]) -> str:
    """Render `elements` with scoped CSS for a host page. The `_ignore` classes stop MathJax parsing users' text."""
    return to_html(
        build_element("div", build_style("fragment.css"), *elements, class_="qdsl tex2jax_ignore mathjax_ignore")
    )


def build_result_elements(result: Result) -> Iterator[Element]:
    yield build_headline(result)
    yield from build_notes(result.notes)
    yield build_blocks(
        [
            *result_tables.build_violation_tables(result),
            *result_tables.build_solution_blocks(result, TABLE_WIDTH),
            *result_tables.build_device_tables(result),
        ]
    )
    if result.iterations:
        yield build_element(
            "details",
            build_element("summary", "Iterations"),
            build_blocks(result_tables.build_iteration_tables(result, TABLE_WIDTH)),
        )
    yield build_element("p", result_tables.format_run_summary(result), class_="quiet")


def build_model_elements(model: Model) -> Iterator[Element]:
    from qdsl.report.statements import typeset_model

    if model.is_imported:
        variable_count = len(model.program.variables)
        yield build_element("p", f"Imported from {model.source.name}, with {variable_count:,} variables.")
        return
    yield typeset_model(model)
    yield build_element(
        "p", "Arrays are summed in objectives, and hold element by element in constraints.", class_="quiet"
    )
    yield from (build_element("pre", str(warning), class_="note") for warning in model.warnings)


def build_headline(result: Result) -> Element:
    status = build_element(
        "strong", result.status, class_="status " + ("answered" if result.answered else "unanswered")
    )
    return build_element("p", status, f" {result_tables.format_headline(result)}", class_="headline")


def build_notes(texts: Iterable[str]) -> Iterator[Element]:
    return (build_element("p", text, class_="note") for text in texts)


def build_blocks(items: Iterable[Block]) -> Element:
    return build_element("div", *map(_build_section, items), class_="blocks")


def _build_section(block: Block) -> Element:
    table = _build_grid(block) if isinstance(block, BinaryGrid) else _build_table(block)
    footnote = build_element("p", block.footnote, class_="quiet") if block.footnote else None
    return build_element(
        "section", build_element("h3", block.title), build_element("div", table, class_="wide"), footnote
    )


def _build_grid(grid: BinaryGrid) -> Element:
    cells = [build_element("td", "0"), build_element("td", "1", class_="on")]
    return build_element(
        "table", *(build_element("tr", *(cells[is_set] for is_set in row)) for row in grid.cells), class_="board"
    )


def _build_table(table: TextTable) -> Element:
    def build_row(cells: Sequence[str], name: str) -> Element:
        classes = ("text" if column in table.text_columns else "number" for column in range(len(cells)))
        return build_element(
            "tr", *(build_element(name, cell, class_=css_class) for cell, css_class in zip(cells, classes, strict=True))
        )

    head = build_element("thead", build_row(table.header, "th")) if table.header else None
    body = build_element("tbody", *(build_row(row, "td") for row in table.rows))
    return build_element("table", head, body, class_="sheet indexed" if table.has_index_column else "sheet")

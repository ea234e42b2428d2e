"""The HTML report: one page that needs no network, script or other file."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from qdsl._utils.text import truncate_text
from qdsl.report import fragments, result_tables, solver_plots
from qdsl.report.charts import Chart, render_data_url
from qdsl.report.fragments import TABLE_WIDTH, build_blocks
from qdsl.report.markup import build_element, to_html
from qdsl.report.provenance import build_provenance_tables
from qdsl.report.solution_plots import build_solution_charts

if TYPE_CHECKING:
    from qdsl import Result

_MAX_SOURCE_LENGTH = 50_000
_CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def render_document(result: Result) -> str:
    name = PurePath(result.model.source.name).name
    head = build_element(
        "head",
        build_element("meta", charset="utf-8"),
        build_element("meta", http_equiv="Content-Security-Policy", content=_CONTENT_SECURITY_POLICY),
        build_element("meta", name="viewport", content="width=device-width, initial-scale=1"),
        build_element("title", f"{name}: {result.status}"),
        fragments.build_style("fragment.css"),
        fragments.build_style("page.css"),
    )
    body = build_element(
        "body",
        build_element("h1", name),
        *_build_solution_section(result),
        *_build_model_section(result),
        *_build_search_section(result),
        class_="qdsl",
    )
    body.extend([build_element("h2", "Reproducibility"), build_blocks(build_provenance_tables(result))])
    return f"<!doctype html>\n{to_html(build_element('html', head, body, lang='en'))}\n"


def _build_solution_section(result: Result) -> Iterator[Element]:
    yield build_element("p", result_tables.format_run_summary(result), class_="quiet")
    yield fragments.build_headline(result)
    yield from fragments.build_notes(result.notes)
    yield build_element("h2", "Solution")
    if result.violations:
        yield build_blocks(result_tables.build_violation_tables(result))
    elif any(statement.keyword == "constraint" for statement in result.model.program.statements):
        yield build_element("p", "No violations: every constraint is satisfied.")
    yield _build_figures(build_solution_charts(result))
    yield build_blocks(result_tables.build_solution_blocks(result, TABLE_WIDTH))


def _build_model_section(result: Result) -> Iterator[Element]:
    yield build_element("h2", "Model")
    yield from fragments.build_model_elements(result.model)
    yield build_element(
        "details",
        build_element("summary", "Source"),
        build_element("pre", truncate_text(result.model.source.text, _MAX_SOURCE_LENGTH)),
    )


def _build_search_section(result: Result) -> Iterator[Element]:
    builders = (
        solver_plots.build_history_chart,
        solver_plots.build_energy_chart,
        solver_plots.build_convergence_chart,
        solver_plots.build_bqm_chart,
        solver_plots.build_embedding_chart,
    )
    charts_or_reasons = [build_chart(result) for build_chart in builders]
    yield build_element("h2", "Search")
    yield _build_figures([chart for chart in charts_or_reasons if isinstance(chart, Chart)])
    yield from (build_element("p", reason, class_="quiet") for reason in charts_or_reasons if isinstance(reason, str))
    yield build_blocks(
        [*result_tables.build_iteration_tables(result, TABLE_WIDTH), *result_tables.build_device_tables(result)]
    )


def _build_figures(charts: Sequence[Chart]) -> Element:
    figures = (
        build_element(
            "figure",
            build_element("img", src=render_data_url(chart), alt=chart.title),
            build_element("figcaption", chart.caption),
        )
        for chart in charts
    )
    return build_element("div", *figures, class_="figures")

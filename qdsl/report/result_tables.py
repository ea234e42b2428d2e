"""The tables of a result, shared by the terminal, the notebook and the HTML report."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from qdsl._utils.text import ELLIPSIS, format_count
from qdsl.data import Axes
from qdsl.report.array_tables import TRUNCATION_NOTE, build_array_blocks
from qdsl.report.conflict_tables import build_conflict_table, build_ranking_table
from qdsl.report.fit_tables import build_fit_tables
from qdsl.report.tables import (
    Block,
    TextTable,
    count_elements,
    format_element_name,
    format_value,
    iterate_elements,
    select_display_indices,
)

if TYPE_CHECKING:
    from qdsl import Result
    from qdsl.search.solver_result import Point

_STATUS_DESCRIPTIONS = {
    "optimal": "proved best",
    "feasible": "the best found, not proved best",
    "converged": "a local optimum",
    "not_converged": "these values are only where the search stopped",
    "unsolved": "no feasible solution was found, so these values are not one",
    "infeasible": "proved to have no feasible solution, so these values are not one",
}
_MAX_STEP_ROWS = 12
_MAX_SOLUTION_ROWS = 50
_MAX_VIOLATION_ROWS = 20
_MAX_LISTED_CHANGES = 6
_NUMBER_WIDTH = 15


def format_headline(result: Result) -> str:
    """Format the objective and the status description of `result`, which follow the status in the headline."""
    headline = f"objective {format_value(result.objective, 12)} ({_STATUS_DESCRIPTIONS[result.status]})"
    if result.gap is not None and result.status != "optimal":
        headline += f", bound {format_value(result.bound)}, gap {100 * result.gap:.3g}%"
    return headline


def format_run_summary(result: Result) -> str:
    """Format the backend, seed, BQM size and run time of `result` as one line."""
    fields = [f"backend {result.backend}"]
    if result.seed is not None:
        fields.append(f"seed {result.seed}")
    if result.bqm:
        fields += [
            format_count(result.bqm["variables"], "bit"),
            format_count(result.bqm["interactions"], "interaction"),
        ]
    if result.seconds:
        fields.append(f"{result.seconds['total']:.2f} s")
    return ", ".join(fields)


def build_solution_blocks(result: Result, width: int) -> Iterator[Block]:
    """Yield the outputs, values, fit, terms and alternative solutions of `result`, for lines of `width` characters."""
    fit_tables = build_fit_tables(result)
    outputs = {name: value for name, value in result.outputs.items() if name not in fit_tables.names}
    yield from build_array_blocks("Outputs", outputs, width, result.output_axes)
    values = {name: value for name, value in result.values.items() if name not in {*fit_tables.names, *outputs}}
    yield from build_array_blocks("Values", values, width, result.value_axes)
    yield from fit_tables.tables
    if result.levels:
        rows = [(str(level.priority), format_value(level.objective, 12), level.status) for level in result.levels]
        yield TextTable("Priorities", ("priority", "objective", "status"), rows, text_columns=(2,))
    if result.terms:
        yield TextTable(
            "Terms", (), [(label, format_value(value)) for label, value in result.terms.items()], text_columns=(0,)
        )
    if result.alternatives:
        yield _build_alternatives_table(result.alternatives, result.value_axes, width)


def build_iteration_tables(result: Result, width: int) -> Iterator[TextTable]:
    if result.iterations:
        yield _build_point_table("Taylor steps", "step", result.iterations, result.value_axes, _MAX_STEP_ROWS, width)


def build_device_tables(result: Result) -> Iterator[TextTable]:
    """Yield the QPU embedding, post-processing and cloud usage of `result`."""
    if embedding := result.summary.get("embedding"):
        device = embedding["chip"] + (", emulated" if embedding["emulated"] else "")
        yield _build_field_table(
            f"Embedding on {device}", {k: v for k, v in embedding.items() if k not in ("chip", "emulated")}
        )
    if polish := result.summary.get("polish"):
        rows = [
            (_format_key(kind), format_value(read["energy"]), f"{read['share']:.1%}") for kind, read in polish.items()
        ]
        yield TextTable(
            "Polish", ("reads", "lowest energy", "fraction at it"), rows, (0,), "the solution is from the raw reads"
        )
    if success := result.summary.get("success"):
        intervals = {
            key: " to ".join(format_value(bound, 4) for bound in value)
            for key, value in success.items()
            if key.endswith("_interval")
        }
        yield _build_field_table("Success", success | intervals)
    if cloud := result.summary.get("cloud"):
        problem_ids = ", ".join(problem["id"] or "unknown" for problem in cloud["problems"])
        yield _build_field_table("Cloud", cloud | {"problems": problem_ids or None})


def _build_field_table(title: str, fields: dict[str, Any]) -> TextTable:
    return TextTable(
        title,
        (),
        [(_format_key(key), format_value(value, 4)) for key, value in fields.items() if value is not None],
        (0,),
    )


def _format_key(key: str) -> str:
    return key.replace("_", " ")


def build_violation_tables(result: Result) -> Iterator[TextTable]:
    """Yield the conflict or the ranking or else, so that none fills the table, each statement's first violations."""
    if result.conflict:
        yield build_conflict_table(result.conflict)
        return
    if ranking := result.summary.get("violation_ranking"):
        yield build_ranking_table(ranking)
        return
    if not result.violations:
        return
    by_line: dict[int, list[Any]] = {}
    for violation in result.violations:
        by_line.setdefault(violation.line, []).append(violation)
    rows_per_statement = max(2, _MAX_VIOLATION_ROWS // len(by_line))
    rows = [
        (
            violation.label or "(no label)",
            ": ".join(filter(None, [", ".join(map(format_value, violation.index)), violation.detail])),
            format_value(violation.amount, 6),
            str(line),
        )
        for line, violations in by_line.items()
        for violation in violations[:rows_per_statement]
    ]
    omitted_count = len(result.violations) - len(rows)
    footnote = f"and {omitted_count:,} more; JSON output lists them" if omitted_count else ""
    yield TextTable("Violations", ("constraint", "at", "violation", "line"), rows, (0, 1), footnote)


def _count_value_columns(width: int) -> int:
    """Return how many values fit in `width` characters beside a row's index and objective."""
    return max(1, width // _NUMBER_WIDTH - 1)


def _build_point_table(
    title: str, row_label: str, points: Sequence[Point], axes: Mapping[str, Axes], max_rows: int, width: int
) -> TextTable:
    """Build a table of at most `max_rows` of `points`, each with its leading elements; reals come first."""
    values = dict(sorted(points[0].values.items(), key=lambda item: np.asarray(item[1]).dtype.kind != "f"))
    displayed = list(islice(iterate_elements(values), _count_value_columns(width)))

    def format_row(row_index: int) -> list[str]:
        cells = (format_value(np.asarray(points[row_index].values[name])[index], 8) for name, index in displayed)
        return [str(row_index + 1), format_value(points[row_index].objective), *cells]

    header = [
        row_label,
        "objective",
        *(format_element_name(name, index, axes.get(name, ())) for name, index in displayed),
    ]
    rows = [
        [ELLIPSIS] if row_index is None else format_row(row_index)
        for row_index in select_display_indices(len(points), max_rows)
    ]
    footnote = (
        f"{len(displayed)} of {count_elements(values):,} values" if len(displayed) < count_elements(values) else ""
    )
    return TextTable(title, header, rows, footnote=footnote, has_index_column=True)


def _build_alternatives_table(points: Sequence[Point], axes: Mapping[str, Axes], width: int) -> TextTable:
    title = f"Distinct answers ({len(points):,})"
    has_lists = any(isinstance(value, list) for value in points[0].values.values())
    if not has_lists and count_elements(points[0].values) <= _count_value_columns(width):
        return _build_point_table(title, "rank", points, axes, _MAX_SOLUTION_ROWS, width)
    rows = [
        (str(rank), format_value(point.objective), _format_changes(points[0], point, axes))
        for rank, point in enumerate(points[:_MAX_SOLUTION_ROWS], 1)
    ]
    footnote = TRUNCATION_NOTE if len(points) > _MAX_SOLUTION_ROWS else ""
    return TextTable(
        title, ("rank", "objective", "changes from the first"), rows, (2,), footnote, has_index_column=True
    )


def _format_changes(first: Point, point: Point, axes: Mapping[str, Axes]) -> str:
    changes, count = [], 0
    for name, value in point.values.items():
        format_name = partial(format_element_name, name, axes=axes.get(name, ()))
        if isinstance(value, list):
            changed_lists = [(k, items) for k, items in enumerate(value) if items != first.values[name][k]]
            count += len(changed_lists)
            changes += [f"{format_name([k])}=[{','.join(map(format_value, items))}]" for k, items in changed_lists]
            continue
        changed_indices = np.argwhere(np.asarray(value != first.values[name]))
        count += len(changed_indices)
        changes += [
            f"{format_name(index)}={format_value(np.asarray(value)[tuple(index)], 6)}"
            for index in changed_indices[:_MAX_LISTED_CHANGES]
        ]
    return " ".join(changes[:_MAX_LISTED_CHANGES]) + (
        f" and {count - _MAX_LISTED_CHANGES:,} more" if count > _MAX_LISTED_CHANGES else ""
    )

"""The tables of `explain`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from qdsl._utils.text import ELLIPSIS, format_count, truncate_text
from qdsl.report.tables import MISSING, TextTable, format_value, select_display_indices

if TYPE_CHECKING:
    from qdsl.api.explain import ExplainedStatement, ExplainedVariable, Explanation

_MAX_ROWS = 200
_MAX_TEXT_WIDTH = 32


def build_explanation_tables(explanation: Explanation) -> Iterator[TextTable]:
    variables, statements = explanation.variables, explanation.statements
    if variables:
        rows = [
            (ELLIPSIS,) if index is None else _format_variable(variables[index])
            for index in select_display_indices(len(variables), _MAX_ROWS)
        ]
        yield TextTable("Variables", ("name", "kind", "shape", "encoding", "bits"), rows, text_columns=range(4))
    if statements:
        header = ("line", "statement", "rule", "degree", "bits", "slack", "auxiliary", "weights", "coefficients")[
            : 3 if explanation.bits is None else None
        ]
        rows = [
            (ELLIPSIS,) if index is None else _format_statement(statements[index])[: len(header)]
            for index in select_display_indices(len(statements), _MAX_ROWS)
        ]
        footnote = (
            "* selected by the compiler"
            if any(statement.automatic and statement.weights for statement in statements)
            else ""
        )
        yield TextTable("Statements", header, rows, (1, 2), footnote, has_index_column=True)


def format_explanation_totals(explanation: Explanation) -> str:
    if explanation.bits is None or explanation.interactions is None:
        return "not built, since it would be large"
    sizes = f"{format_count(explanation.bits, 'bit')}, {format_count(explanation.interactions, 'interaction')}"
    return sizes + (f", in {explanation.parts:,} independent parts" if explanation.parts > 1 else "")


def _format_variable(variable: ExplainedVariable) -> tuple[str, ...]:
    shape = " x ".join(map(str, variable.shape)) or "scalar"
    if variable.bits is None:
        return variable.name, variable.kind, shape, "a new grid at each step", MISSING
    return variable.name, variable.kind, shape, variable.encoding, f"{variable.bits:,}"


def _format_statement(statement: ExplainedStatement) -> tuple[str, ...]:
    return (
        str(statement.line or ""),
        truncate_text(statement.text, _MAX_TEXT_WIDTH),
        ", ".join(statement.rules) or MISSING,
        *(f"{count:,}" for count in (statement.degree, statement.bits, statement.slack_bits, statement.auxiliary_bits)),
        _format_range(statement.weights) + ("*" if statement.automatic and statement.weights else ""),
        _format_range(statement.coefficients),
    )


def _format_range(bounds: tuple[float, float] | None) -> str:
    return " to ".join(dict.fromkeys(format_value(bound, 4) for bound in bounds)) if bounds else MISSING

"""A program as typeset mathematics, with one row per statement."""

# ruff: noqa: RUF001 - mathematical characters are the subject here

from collections.abc import Iterator
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element

from qdsl.report.markup import Content, build_element, interleave
from qdsl.report.mathml import (
    Precedence,
    Typesetter,
    build_fenced,
    build_identifier,
    build_list,
    build_operator,
    build_row,
    build_text,
)
from qdsl.report.provenance import describe_param
from qdsl.report.tables import select_display_indices
from qdsl.syntax import ast, parse_program

if TYPE_CHECKING:
    from qdsl import Model

_MAX_STATEMENTS = 120
_HEADINGS = {"energy": "minimize", "loglik": "log-likelihood", "constraint": "subject to"}


def typeset_model(model: Model) -> Element:
    statements = parse_program(model.source, model.limits)
    declared: set[str] = set()
    displayed_indices = set(select_display_indices(len(statements), _MAX_STATEMENTS))
    rows = []
    for index, statement in enumerate(statements):
        if index in displayed_indices:
            rows.append(_typeset_statement(statement, Typesetter(declared), model))
        elif index - 1 in displayed_indices:
            rows.append(
                build_element(
                    "tr",
                    build_element("th"),
                    build_element("td", f"... {len(statements) - len(displayed_indices) + 1:,} more statements"),
                )
            )
        if isinstance(statement, ast.Param | ast.Let | ast.Declaration | ast.Output):
            declared.add(statement.name.name)
    return build_element("div", build_element("table", *rows, class_="mathematics"), class_="wide")


def _typeset_statement(statement: ast.Statement, typesetter: Typesetter, model: Model) -> Element:
    heading, label = type(statement).__name__.lower(), None
    content: list[Content] = []
    match statement:
        case ast.ModelStatement():
            heading = _HEADINGS.get(statement.keyword, statement.keyword)
            label = statement.label.name if statement.label else None
            content += _typeset_model_statement(statement, typesetter)
        case ast.Declaration():
            heading = statement.kind
            content += _typeset_declaration(statement, typesetter)
        case ast.Param(name=name) if name.name in model.params:  # its default was never used
            label = "given"
            content += [
                build_identifier(name.name),
                build_operator("="),
                build_element("mtext", describe_param(model.params[name.name])),
            ]
        case ast.Let(name=name, indices=(_, *_) as indices, body=body):
            subscript = build_list([build_identifier(clause.targets[0].name) for clause in indices])
            content += [
                build_element("msub", build_identifier(name.name), subscript),
                build_operator("="),
                typesetter.typeset(body, Precedence.SUM),
                build_text("for"),
                build_list(typesetter.typeset_clauses(indices)),
            ]
        case ast.Let(name=name, parameters=tuple(parameters), body=body):
            arguments = build_fenced("()", build_list([build_identifier(parameter.name) for parameter in parameters]))
            content += [
                build_identifier(name.name),
                arguments,
                build_operator("="),
                typesetter.typeset(body, Precedence.SUM),
            ]
        case (
            ast.Param(name=name, default=ast.Expression() as body)
            | ast.Let(name=name, body=body)
            | ast.Output(name=name, body=body)
            | ast.Option(name=name, value=body)
        ):
            content += [build_identifier(name.name), build_operator("="), typesetter.typeset(body, Precedence.SUM)]
    formula = build_element("math", build_row(*content), displaystyle="true")
    return build_element(
        "tr",
        build_element("th", heading, label and build_element("span", label, class_="label")),
        build_element("td", formula),
    )


def _typeset_model_statement(statement: ast.ModelStatement, typesetter: Typesetter) -> Iterator[Element]:
    is_summed = (
        bool(statement.clauses) and statement.keyword not in ("constraint", "prefer") and not statement.distribution
    )
    if is_summed:
        yield typesetter.typeset_limits(build_operator("∑"), statement.clauses)
    yield typesetter.typeset(statement.body, Precedence.TERM if is_summed else Precedence.ANY)
    if statement.distribution:
        yield from (build_operator("∼"), typesetter.typeset(statement.distribution))
    if statement.clauses and not is_summed:
        yield from (build_text("for"), build_list(typesetter.typeset_clauses(statement.clauses)))
    if statement.weight:
        yield from (build_text("with weight"), typesetter.typeset(statement.weight))
    if statement.priority:
        yield from (build_text("with priority"), typesetter.typeset(statement.priority))


def _typeset_declaration(variable: ast.Declaration, typesetter: Typesetter) -> Iterator[Element]:
    shape = typesetter.typeset_items(variable.shape, Precedence.PRODUCT)
    if variable.kind == "partition" and variable.domain:
        yield from (build_identifier(variable.name.name), build_text("splits"), typesetter.typeset_set(variable.domain))
        yield from (build_text("into"), *shape, build_text("ordered lists"))
        return
    match variable.kind, variable.domain:
        case "binary", _:
            domain = build_fenced("{}", build_list([build_element("mn", "0"), build_element("mn", "1")]))
        case "spin", _:
            domain = build_fenced("{}", build_list([build_element("mn", "−1"), build_element("mn", "+1")]))
        case "permutation", _:
            domain = build_element("msub", build_element("mi", "S"), shape.pop())
        case "real", ast.List(items=bounds):
            domain = build_fenced("[]", build_list(typesetter.typeset_items(bounds)))
        case _, ast.Expression() as members:
            domain = typesetter.typeset_set(members)
        case _:
            domain = build_element("mi", "ℝ", mathvariant="normal")
    yield from (build_identifier(variable.name.name), build_operator("in"))
    yield build_element("msup", domain, build_row(*interleave(build_operator("×"), shape))) if shape else domain
    powers = "with a sign bit and powers" if variable.signed else "with powers"
    for phrase, value in ((powers, variable.powers), ("with bits", variable.bits), ("starting at", variable.start)):
        if value:
            yield from (build_text(phrase), typesetter.typeset(value))
    if variable.encoding:
        yield build_text(f"encoded as {variable.encoding.name}")

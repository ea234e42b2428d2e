"""Partitions and recurrences in the formatter, the highlighter, name resolution, `explain` and the typeset report."""

from xml.etree.ElementTree import tostring

from pygments.token import Keyword, Name

import qdsl
from qdsl.editor import format_source
from qdsl.editor.lexer import QstLexer
from qdsl.editor.symbols import find_visible_definitions
from qdsl.errors import Source
from qdsl.report.statements import typeset_model
from qdsl.syntax import parse_program

TEXT = """param partition = 2
partition route[partition] of 1..2
let load[k in range(2), t in range(len(route[k]))] = route[k][t] + (load[k, t - 1] if t else 0)
minimize sum(load)
"""


def test_formatter_restores_the_layout():
    compact = (
        TEXT.replace("2\npartition", "2 partition").replace(", ", ",").replace(" + ", "+").replace(" of ", "  of  ")
    )
    assert format_source(Source("<text>", compact)) == TEXT


def test_partition_is_highlighted_only_as_a_declaration():
    tokens = [(kind, text.strip()) for kind, text in QstLexer().get_tokens(TEXT)]
    assert [kind for kind, text in tokens if text == "partition"] == [Name, Keyword, Name]
    assert (Keyword.Pseudo, "of") in tokens


def test_the_body_sees_its_array_and_indices():
    statements = parse_program(Source("<text>", TEXT), qdsl.Limits())
    in_body, in_first_range = (find_visible_definitions(statements, TEXT.index(text)) for text in ("t - 1", "range(2)"))
    assert {name: definition.kind for name, definition in in_body.items()} == {
        "partition": "param",
        "route": "partition",
        "load": "let",
        "k": "loop",
        "t": "loop",
    }
    assert set(in_first_range) == {"partition", "route"}


def test_explain_and_the_report_show_both():
    model = qdsl.parse(TEXT)
    explanation = model.explain()
    assert [(variable.kind, variable.bits) for variable in explanation.variables] == [("partition", 2 * 2 * 3)]
    assert ["recurrence" in statement.rules for statement in explanation.statements[:2]] == [False, True]
    markup = tostring(typeset_model(model), encoding="unicode")
    assert "ordered lists" in markup and markup.count(">load<") == 3

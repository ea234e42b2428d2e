"""The fast path for repeated lines against the general parser, which handles any program with indented lines."""

import random
import re
from dataclasses import fields, is_dataclass

import pytest

from qdsl.errors import QdslError, Source, Span
from qdsl.limits import Limits
from qdsl.syntax import parse_program
from qdsl.syntax.repeated_lines import find_repeated_lines

LINES = [
    "constraint cN: N*x[N, N] - (N.N) * ( yN ) <= N.e-1 weight N_N  # row N",
    "integer aN, bN[N] in -N..N encoding unary",
    "let fN(a) = [N, -N.N, .N]; output oN = sum(t.cN[i:N] for i in N..N if i != N)",
    "minimize x",
    "param pN = f(N, axisN=N) if not aN else (N, N)",
]


def fill_digits(text, rng):
    return re.sub("N", lambda _: str(rng.randrange(10 ** rng.randint(1, 5))), text)


def describe_tree(tree, indent):
    if isinstance(tree, Span):
        return tree.line, tree.column - indent, tree.text.replace("\n" + " " * indent, "\n")
    if is_dataclass(tree):
        return [type(tree), *(describe_tree(getattr(tree, field.name), indent) for field in fields(tree))]
    return [describe_tree(item, indent) for item in tree] if isinstance(tree, tuple) else repr(tree)


def parse_with_indent(text, indent):
    source = Source("test.qst", "\n".join(" " * indent + line for line in text.split("\n")))
    assert bool(find_repeated_lines(source)) == (indent == 0)
    try:
        return describe_tree(parse_program(source, Limits()), indent)
    except QdslError as error:
        return [(diagnostic.message, describe_tree(diagnostic.span, indent)) for diagnostic in error.diagnostics]


def test_trees_and_spans_match_the_general_parser():
    rng = random.Random(0)
    lines = rng.choices([*LINES, "", "# comment", "minimize xN\n  + N", 'let θ = "N"'], k=300)
    text = fill_digits("\n".join(lines), rng)
    assert len(find_repeated_lines(Source("test.qst", text))) >= len(LINES)
    statements = parse_with_indent(text, 0)
    assert len(statements) > 200
    assert statements == parse_with_indent(text, 1)


@pytest.mark.parametrize(
    "line",
    ["energy -[1,000]", "energy -[1e999,1]", "energy -[1,1] +", "let a = t.", "integer k encoding", "+ 1", "let a = ("],
)
def test_an_irregular_line_is_handled_as_by_the_general_parser(line):
    regular_lines = ["energy -[1,1]", "energy -[1e9,1]"] * 10
    text = "\n".join([*regular_lines, line, *regular_lines, "energy -x"])
    assert parse_with_indent(text, 0) == parse_with_indent(text, 1)

# ruff: noqa: RUF001 - these tests use homoglyphs
import random
import re
from textwrap import dedent

import pytest
from support.random_programs import make_random_program, parse_without_spans

from qdsl.editor import format_source
from qdsl.errors import ModelError, Source


def format_text(text):
    return format_source(Source("test.qst", text))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", ""),
        ("\n\n#a\r\n\r\n\r\nbinary  x[ n,n ] ;spin s\n\n", "#a\n\nbinary x[n, n]\nspin s\n"),
        ("let f( a )=-a**-2*b[ : , 1 : n-1 ] . T", "let f(a) = -a^-2 * b[:, 1:n-1].T\n"),
        ("real x powers - 7 .. n + 1 start - 1", "real x powers -7..n+1 start -1\n"),
        ("prefer c :start -1≤sum(x,axis = 0)weight(2)", "prefer c: start - 1 <= sum(x, axis=0) weight (2)\n"),
        ("let a=[−1,-2,'b',“c”,'\"']", 'let a = [-1, -2, "b", "c", \'"\']\n'),
        ("binary x #one\nbinary longer    #two", "binary x       #one\nbinary longer  #two\n"),
    ],
)
def test_style(before, after):
    assert format_text(before) == after


def test_lines_are_indented_by_their_brackets():
    expected = dedent("""\
        param a = [[1, 2],
                   [3, 4]]
        param b = [
            # rows
            [1, 2],
        ]
        minimize x[i]
            for i in r
        """)
    assert format_text(re.sub(r"\n *", "\n  ", expected)) == expected


def test_formatting_preserves_ast_and_comments_and_is_idempotent():
    rng = random.Random(3)
    for _ in range(150):
        gaps = [" "] * 12 + ["\t", "\n ", "\n\n\n  ", " #N\n ", "\n#N 'a\n\n  #N\n "]
        text = re.sub(" ", lambda _: rng.choice(gaps), make_random_program(rng))  # noqa: B023
        text = re.sub("#N", lambda match: f"#N{match.start()}", text)
        once = format_text(text)
        assert parse_without_spans(once) == parse_without_spans(text)
        assert re.findall("#N.*", once) == re.findall("#N.*", text)
        assert format_text(once) == once


def test_a_syntax_error_is_rejected():
    with pytest.raises(ModelError, match="never closed"):
        format_text("minimize sum(x")

"""Typeset formulas must be equivalent to the source."""

# ruff: noqa: RUF001 - mathematical characters are the subject here

import pytest

import qdsl
from qdsl.cli.examples import list_example_paths
from qdsl.errors import Source
from qdsl.report.mathml import Typesetter
from qdsl.report.statements import typeset_model
from qdsl.syntax import parse_expression

LAYOUTS = {
    "mfrac": "<{} over {}>",
    "msup": "{}^<{}>",
    "msub": "{}_<{}>",
    "msubsup": "{}_<{}>^<{}>",
    "munder": "{}_<{}>",
    "msqrt": "√<{}>",
    "mspace": " ",
    "mtr": "{};",
}


def flatten_mathml(element):
    """Format the MathML `element` as one line."""
    parts = [flatten_mathml(child) for child in element]
    if element.tag in LAYOUTS:
        return LAYOUTS[element.tag].format(*([" ".join(parts)] if element.tag == "mtr" else parts))
    return (element.text or "") + "".join(parts)


def typeset_text(text, declared=()):
    return flatten_mathml(Typesetter(set(declared)).typeset(parse_expression(Source("f", text), qdsl.Limits())))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - (b - c)", "a−(b−c)"),
        ("a - -b", "a−(−b)"),
        ("a - -b * c", "a−(−b⋅c)"),
        ("-x^2", "−x^<2>"),
        ("(-x)^2", "(−x)^<2>"),
        ("(a^b)^c", "(a^<b>)^<c>"),
        ("(a + b) * c", "(a+b)⋅c"),
        ("a * b / c * d", "<a⋅b over c>⋅d"),
        ("a / b / c", "<<a over b> over c>"),
        ("(a / b)^2", "(<a over b>)^<2>"),
        ("-a // b", "⌊<−a over b>⌋"),
        ("a * b % c * d", "((a⋅b)modc)⋅d"),
        ("a * b @ c", "(a⋅b) c"),
        ("a @ (b == c)", "a@(b=c)"),
        ("x.T @ A @ x", "x^<⊤> A x"),
        ("2 * sigma^2", "2⋅σ^<2>"),
        ("2.5e-9", "2.5×10^<−9>"),
        ("x[i, 1:]^2", "x_<i,1:>^<2>"),
        ("(a < b) + c", "(a<b)+c"),
        ("(a or b) and not c", "(a∨b)∧¬c"),
        ("sum(x) * y", "(∑x)⋅y"),
        ("sum(x[i] + 1 for i in range(n) if i != j)", "∑_<0≤i<n;i≠j;>(x_<i>+1)"),
        ("min(x[i] for i in 1..n)", "min_<1≤i≤n;>x_<i>"),
        ("sum(w for u, w in edges)", "∑_<(u,w)∈edges;>w"),
        ("sqrt(abs(x))", "√<|x|>"),
        ("a if c else b", "{a ifc;b otherwise;"),
        ("[[1, 2], [3, 4]]", "[1 2;3 4;]"),
    ],
)
def test_notation(text, expected):
    assert typeset_text(text) == expected


def test_name_that_shadows_a_builtin_has_no_notation():
    assert typeset_text("abs(inf)") == "|∞|"
    assert typeset_text("abs(inf)", declared=["abs", "inf"]) == "abs(inf)"


def test_statements():
    source = "param n = 8  binary q[n, 2]  maximize gain: q[i, 0] + 1 for i in range(n)  prefer q == 0 weight 3"
    rows = [
        (flatten_mathml(heading), flatten_mathml(body))
        for heading, body in typeset_model(qdsl.parse(source, {"n": 3})).iter("tr")
    ]
    assert rows == [
        ("paramgiven", "n=3"),
        ("binary", "q∈{0,1}^<n×2>"),
        ("maximizegain", "∑_<0≤i<n;>(q_<i,0>+1)"),
        ("prefer", "q=0with weight3"),
    ]


@pytest.mark.parametrize("name", list_example_paths())
def test_every_example_is_typeset_in_full(name):
    assert "⋯" not in flatten_mathml(typeset_model(qdsl.load(list_example_paths()[name])))


def test_long_program_is_truncated():
    long_sum = " + ".join(f"{k} * x" for k in range(2000))
    source = f"binary x  param a = {list(range(5000))}  minimize {long_sum}  minimize {'-' * 100}x" + " penalty x" * 500
    html = qdsl.parse(source)._repr_html_()
    assert len(html) < 30_000
    assert "385 more statements" in html

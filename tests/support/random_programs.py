"""Generators of syntactically valid programs, and conversion of syntax trees to comparable values."""

from dataclasses import fields, is_dataclass

from qdsl.errors import Source
from qdsl.limits import Limits
from qdsl.syntax import parse_program

NAMES = ["a", "b2", "θ", "weight", "start", "order", "iffy", "e5"]
NUMBERS = ["0", "12", "1.5", "2.", ".5", "1e3", "1_000", "2.5E-3"]
OPERATORS = ["+", "-", "*", "/", "//", "%", "@", "**", "<", "<=", "==", "!=", "in", "not in", "and", "or"]


def strip_spans(tree):
    if is_dataclass(tree):
        return (type(tree).__name__, *(strip_spans(getattr(tree, field.name)) for field in fields(tree)[1:]))
    return [strip_spans(item) for item in tree] if isinstance(tree, tuple) else tree


def parse_without_spans(text):
    return strip_spans(parse_program(Source("test.qst", text), Limits()))


def make_python_expression(rng, depth):
    """Return an expression up to `depth` deep that is also valid Python, with a space between all tokens."""
    if depth == 0:
        return rng.choice(NAMES + NUMBERS + ['"t#"', "'u'"])
    templates = [
        *(f"~ {operator} ~" for operator in rng.sample(OPERATORS, 8)),
        *("- ~", "+ ~", "( not ~ )", "( ~ )", "( ~ if ( ~ ) else ~ )", "[ ~ , ~ , ]", "[ 1 , -2 , ~ ]", "[ ]"),
        *("a [ ~ , : ]", "a [ ~ : : ~ ]", "a [ : ~ ]", "( ~ ) . T", "f ( ~ , axis = ~ )", "f ( )"),
        *("[ ~ for i , j in ~ if ~ ]", "f ( ~ for i in ~ for j in ~ )"),
    ]
    return _fill_template(rng.choice(templates), lambda: make_python_expression(rng, rng.randrange(depth)))


def make_random_program(rng):
    templates = [
        *("param p", "param p = ~", "let f ( a , b ) = ~ ;", "output o = ( ~ ) + 1 .. ( ~ ) * 2", "option reads = ~"),
        *(
            "binary x [ ~ , ~ ] , y",
            "real x signed powers - 2. .. .5 start - ( ~ )",
            "choice c in [ ~ ] encoding binary",
        ),
        *("minimize ~ for i in ~ if ~", "loglik fit : ~ TILDE ~", "prefer ~ weight ~ for i in ~", "constraint ~ if ~"),
    ]
    text = " ".join(
        _fill_template(template, lambda: make_python_expression(rng, 3)) for template in rng.choices(templates, k=4)
    )
    return text.replace("TILDE", "~")


def _fill_template(template, fill):
    return " ".join(fill() if word == "~" else word for word in template.split())

"""Whitespace is insignificant, so the layout checks must accept valid multi-line programs."""

import pytest
from support.random_programs import strip_spans

from qdsl.errors import Source
from qdsl.limits import Limits
from qdsl.syntax import parse_program


@pytest.mark.parametrize(
    "text",
    [
        "minimize x[i]\nfor i in range(n)\n    constraint x[0] == 1",
        "constraint x[i] != x[j]\nfor i in range(n)\nfor j in range(n)\nif i < j\n  minimize x[0]",
        "penalty w * x\nif w > 0\n  minimize x",
        "constraint a <= 1\nif n > 3\nconstraint b <= 1",
        "constraint 0 <= a\n-b <= 5",
        "constraint low[i] <= a\n    -b <= high[i] for i in range(n)",
        "constraint a + b <= c\n                    -d <= e",
        "constraint a + b <= c +\n(d * e) <= f",
        "minimize a\n-b\n+c\n*d",
        "param A = [[1, -2],\n[-3, 4],\n[-5,\n-6]]",
        "let v = [1\n-p, p]",
        "let v = [1 +\n(2), 3]",
        "param codes = [001,002,010]",
        "param v = [0.5,010]",
        "param n = 2 binary x[n] minimize sum(x)\n  output y = x",
    ],
)
def test_ast_is_unchanged_on_one_line(text):
    multiline, flat = (parse_program(Source("t", variant), Limits()) for variant in (text, " ".join(text.split())))
    assert strip_spans(multiline) == strip_spans(flat)

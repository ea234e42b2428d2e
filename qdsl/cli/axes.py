"""Parsing of the values of one `--over` option."""

import re
from pathlib import Path

from qdsl.errors import Source
from qdsl.limits import Limits
from qdsl.model.formula import Formula
from qdsl.model.functions.registry import CONSTANTS
from qdsl.syntax import ast, parse_expression

_WORD_PATTERN = re.compile(r"([^\W\d]\w*)[\w ./\\-]*")


def parse_axis(name: str, text: str, limits: Limits) -> list[object]:
    """Parse `text` as words such as `neal,tabu`, or as expressions; a range, or a single list, gives its elements."""
    words = [word.strip() for word in text.split(",")]
    if all((match := _WORD_PATTERN.fullmatch(word)) and match[1] not in CONSTANTS for word in words):
        return list(words)
    option = f"--over {name}"
    expression = parse_expression(Source(option, f"[{text}]"), limits)
    items = expression.items if isinstance(expression, ast.List) else (expression,)
    values: list[object] = []
    for item in items:
        formula = Formula(item.span.text, Path())
        if _get_function_name(item) in ("table", "matrix"):
            values.append(formula)
            continue
        value = formula.evaluate_array(option, limits)
        is_expanded = len(items) == 1 or isinstance(item, ast.Range) or _get_function_name(item) == "range"
        values += value.tolist() if is_expanded and value.ndim else [value.tolist()]
    return values


def _get_function_name(item: ast.Expression) -> str | None:
    return item.function.name if isinstance(item, ast.Call) and isinstance(item.function, ast.Name) else None

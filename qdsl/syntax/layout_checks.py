"""Rejects layouts that are grammatical but parse differently from what the author probably intended."""

import re
from collections.abc import Sequence
from itertools import pairwise

from qdsl.errors import ModelError, Span
from qdsl.syntax.ast import Arithmetic, Call, Expression, For, ModelStatement, Number, Statement, Unary

_CONTINUATION_HINT = "to continue the previous line, put a space after the sign"


def check_chain(operands: Sequence[Expression]) -> None:
    """Reject `a <= 3` followed by the line `-b <= 1`, whose `operands` parse as the chain `a <= 3 - b <= 1`."""
    first = operands[0]
    for operand in operands[1:-1]:
        for before, _, sign in _find_line_initial_signs(operand):
            # An intended chain starts with a simple bound, or its continuation is indented.
            starts_with_bound = _is_number(first) or (
                not isinstance(first, Arithmetic | Call) and not _is_number(before)
            )
            if not starts_with_bound and sign.column <= first.span.column:
                hint = f"start a new statement with its own keyword, such as `constraint`; {_CONTINUATION_HINT}"
                raise ModelError("this line would continue the comparison above it", sign, hint)


def check_items(items: Sequence[Expression]) -> None:
    """Reject list `items` in which `2` ends a line and `-3` starts the next, which parses as one item, -1."""
    for item in items:
        for before, after, sign in _find_line_initial_signs(item):
            if len(items) > 1 and _is_number(before) and _is_number(after):
                raise ModelError(
                    "a comma is missing at the end of the line above", sign, f"add it; {_CONTINUATION_HINT}"
                )


def check_blocks(statements: Sequence[Statement]) -> None:
    """Reject an unindented `if` or `for` above an indented statement: it parses as a clause of the previous one."""
    for above, below in pairwise(statements):
        if isinstance(above, ModelStatement) and above.clauses and below.span.column > 1:
            clause = above.clauses[-1].span
            if clause.column == 1 and "\n" in _get_text_between(clause, below.span) and not _is_last_clause_used(above):
                hint = "a `for` or an `if` goes at the end of its own statement; if this one is, indent it"
                raise ModelError("this line belongs to the statement above it, not to the one below", clause, hint)


def check_thousands(number: Span) -> None:
    """Reject a `number` that follows a thousands separator, as in `[1,000]`. Zero padding, `[001,002]`, is valid."""
    before = number.source.text[max(0, number.start - 5) : number.start]
    if re.match(r"0\d\d(?!\d)", number.text) and re.search(r"(?<![\w.])[1-9]\d{0,2},$", before):
        raise ModelError("a comma separates items, not thousands", number, "write a thousand as `1000` or `1_000`")


def _is_last_clause_used(statement: ModelStatement) -> bool:
    """Return True if `statement` uses a target of its last `for` clause, or shares a name with its last `if`."""
    last = statement.clauses[-1]
    names = [name.name for name in last.targets] if isinstance(last, For) else _find_identifiers(last.span.text)
    return not _find_identifiers(statement.span.source.text[statement.span.start : last.span.start]).isdisjoint(names)


def _find_identifiers(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d]\w*", text)) - {"if", "in", "and", "or", "not"}


def _is_number(tree: Expression) -> bool:
    return isinstance(tree.operand if isinstance(tree, Unary) else tree, Number)


def _find_line_initial_signs(expression: Expression) -> list[tuple[Expression, Expression, Span]]:
    """Return `(left, right, sign)` for each sign of the unbracketed sum `expression` that starts a line with no space
    after it.
    """
    if (
        not isinstance(expression, Arithmetic)
        or expression.operators[0] not in "+-"
        or expression.span.start != expression.operands[0].span.start
    ):
        return []
    source = expression.span.source
    return [
        (before, after, Span(source, after.span.start - 1, after.span.start))
        for before, after in pairwise(expression.operands)
        if "\n" in (gap := _get_text_between(before.span, after.span)) and gap[-1] in "+-"
    ]


def _get_text_between(first: Span, second: Span) -> str:
    return first.source.text[first.end : second.start]

"""The canonical text of each token, and the rules for spaces between tokens."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from lark import Token

from qdsl.errors import Source
from qdsl.syntax.ast_builder import COMPARISON_SIGNS

OPENING_BRACKETS = ("(", "[")
CLOSING_BRACKETS = (")", "]")

_VALUE_ENDS = ("NAME", "NUMBER", "STRING", "RPAR", "RSQB")
_ARITHMETIC = ("SIGN", "TIMES")
_IN_RANGE = (*_ARITHMETIC, "THROUGH", "POWER", "DOT", "NAME", "NUMBER", "STRING")
_CANONICAL_OPERATORS = {**COMPARISON_SIGNS, "**": "^"}


@dataclass
class FormattedToken:
    kind: str
    text: str
    start: int
    end: int
    space_before: bool = True
    suppresses_next_space: bool = False


def assign_spacing(source: Source, tokens: list[Token]) -> list[FormattedToken]:
    formatted_tokens = [
        token for lexer_token in tokens if lexer_token.value != ";" for token in _normalize_token(source, lexer_token)
    ]
    operator_chains: list[list[FormattedToken]] = [[]]  # the current chain at each bracket depth
    for previous, token in zip([None, *formatted_tokens], formatted_tokens, strict=False):
        after_value = previous is not None and previous.kind in _VALUE_ENDS
        is_nested = len(operator_chains) > 1
        if token.text in OPENING_BRACKETS:
            token.space_before, token.suppresses_next_space = not after_value, True
            operator_chains.append([])
        elif token.text in CLOSING_BRACKETS:
            token.space_before = False
            _finish_chain(operator_chains.pop())
        elif token.kind == "SIGN" and not after_value:
            token.suppresses_next_space = True
        elif token.kind in _IN_RANGE or (is_nested and token.kind == "COLON"):
            token.suppresses_next_space = token.kind in ("THROUGH", "COLON", "POWER", "DOT")
            token.space_before = not token.suppresses_next_space
            operator_chains[-1].append(token)
        else:
            token.suppresses_next_space = is_nested and token.text == "="
            token.space_before = not token.suppresses_next_space and token.text not in (",", ":")
            _finish_chain(operator_chains[-1])
    _finish_chain(operator_chains[0])
    for previous, token in pairwise(formatted_tokens):
        follows_comma = previous.text == "," and token.text not in CLOSING_BRACKETS
        token.space_before = (
            (token.space_before and not previous.suppresses_next_space)
            or follows_comma
            or _would_merge(previous, token)
        )
    return formatted_tokens


def _normalize_token(source: Source, token: Token) -> Iterator[FormattedToken]:
    start, end = token.start_pos or 0, token.end_pos or 0
    if token.type == "NUMBERS":
        for match in re.finditer(r"(?P<COMMA>,)|(?P<NUMBER>[^,\s]+)", token.value):
            yield FormattedToken(str(match.lastgroup), match[0], start + match.start(), start + match.end())
    elif token.type == "STRING":
        content = source.text[start + 1 : end - 1]
        yield FormattedToken("STRING", f"'{content}'" if '"' in content else f'"{content}"', start, end)
    else:
        text = source.text[start:end] if token.type == "NAME" else _CANONICAL_OPERATORS.get(token.value, token.value)
        yield FormattedToken(token.type, text, start, end)


def _finish_chain(chain: list[FormattedToken]) -> None:
    """Remove the spaces in `chain` if it is a range or slice: `i + 1..n - 1` would suggest that `..` binds tighter."""
    if any(token.kind in ("THROUGH", "COLON") for token in chain):
        for token in chain:
            if token.kind in _ARITHMETIC:
                token.space_before, token.suppresses_next_space = False, True
    chain.clear()


def _would_merge(previous: FormattedToken, token: FormattedToken) -> bool:
    return (previous.text.endswith(".") and token.text.startswith(".")) or (previous.kind, token.kind) == (
        "NUMBER",
        "DOT",
    )

"""The state of the parser at a syntax error."""

import re
from dataclasses import dataclass
from functools import cached_property

from lark import Token

from qdsl.errors import Source, Span
from qdsl.syntax.grammar import get_statement_keywords

CLOSING_BRACKETS = {"(": ")", "[": "]"}


@dataclass(frozen=True)
class ParseFailure:
    source: Source
    text: str
    """The normalized text that the lexer read."""
    tokens: list[Token]
    """The consumed tokens, followed by the rejected one."""
    expected_types: frozenset[str]
    """The token types that the parser would have accepted."""
    is_program: bool

    @property
    def rejected(self) -> Token:
        return self.tokens[-1]

    @cached_property
    def consumed(self) -> list[Token]:
        """The consumed tokens of the current statement."""
        types = {word.upper() for word in get_statement_keywords()}
        starts = (index for index in reversed(range(len(self.tokens) - 1)) if self.tokens[index].type in types)
        return self.tokens[next(starts, 0) : -1]

    @property
    def previous(self) -> Token:
        return self.consumed[-1] if self.consumed else self.rejected

    @property
    def keyword(self) -> str:
        return self.consumed[0].value if self.consumed and self.is_program else ""

    @cached_property
    def open_brackets(self) -> list[Token]:
        stack = []
        for token in self.consumed:
            if token.value in CLOSING_BRACKETS:
                stack.append(token)
            elif token.value in CLOSING_BRACKETS.values():
                stack.pop()
        return stack

    @property
    def can_end(self) -> bool:
        return "$END" in self.expected_types

    @property
    def expects_value(self) -> bool:
        return "NUMBER" in self.expected_types

    @property
    def at_next_statement(self) -> bool:
        """True if the rejected token is the end of input or the start of the next statement."""
        return self.rejected.type == "$END" or (
            self.rejected.value in get_statement_keywords() and self.starts_line(self.rejected)
        )

    def get_span(self, token: Token) -> Span:
        return Span(self.source, token.start_pos or 0, token.end_pos or 0)

    def get_line_prefix(self, token: Token) -> str:
        """Return the text of the line of `token` that precedes it."""
        span = self.get_span(token)
        return self.source.text[span.start - span.column + 1 : span.start]

    def starts_line(self, token: Token) -> bool:
        return not self.get_line_prefix(token).strip()

    def match_at(self, pattern: str, token: Token) -> Span | None:
        """Return the span that `pattern` matches in the original text from the start of `token`, or None."""
        match = re.compile(pattern).match(self.source.text, self.get_span(token).start)
        return Span(self.source, *match.span()) if match else None

    def find_last_on_line(self, value: str) -> Token | None:
        """Return the last consumed token with the text `value` on the line of the error, or None."""
        line_start = self.get_span(self.rejected).start - len(self.get_line_prefix(self.rejected))
        on_line = (token for token in reversed(self.consumed) if (token.start_pos or 0) >= line_start)
        return next((token for token in on_line if token.value == value), None)

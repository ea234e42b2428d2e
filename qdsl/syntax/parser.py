"""Parses a source, with panic-mode error recovery at the next statement."""

import re
from contextlib import suppress
from itertools import pairwise
from typing import Any

from lark import Token, UnexpectedCharacters, UnexpectedToken

from qdsl.errors import ModelError, QdslError, Source
from qdsl.limits import Limits
from qdsl.syntax.ast import Expression, Statement
from qdsl.syntax.ast_builder import BUILDER
from qdsl.syntax.grammar import get_reserved_words, load_parser
from qdsl.syntax.repeated_lines import find_repeated_lines, replicate_statements
from qdsl.syntax.source_text import check_size, normalize_typography

_MAX_ERRORS = 10


def parse_program(source: Source, limits: Limits) -> tuple[Statement, ...]:
    """Return the statements of `source`. A `QdslError` has one diagnostic per statement that cannot be parsed."""
    check_size(len(source.text), limits)
    with suppress(QdslError):  # the general path below reports it
        if statements := _parse_with_repeated_lines(source, limits):
            return statements
    return _parse_statements(source, limits, [])


def _parse_with_repeated_lines(source: Source, limits: Limits) -> tuple[Statement, ...]:
    """Return the statements of `source`, parsing each group of repeated lines once, or () if that does not apply."""
    line_groups = find_repeated_lines(source)
    if not line_groups:
        return ()
    statements: list[Statement] = []
    for lines in line_groups:
        first_line = lines[0][0]
        prototypes = _parse(Source(source.name, first_line), first_line, limits, "start", [])
        statements += replicate_statements(prototypes, lines, source)
    text, fragments, offset = normalize_typography(source.text), [], 0
    for start, end in sorted(line.span() for lines in line_groups for line in lines):
        fragments += [text[offset:start], " " * (end - start)]
        offset = end
    statements += _parse(source, "".join(fragments) + text[offset:], limits, "start", [])
    statements.sort(key=lambda statement: statement.span.start)
    # After `.` or `encoding` a keyword is a name, so a line that starts with one may continue the previous statement.
    spans = (statement.span for statement in statements)
    has_overlap = any(first.start < second.start < first.end for first, second in pairwise(spans))
    return () if has_overlap else tuple(statements)


def parse_expression(source: Source, limits: Limits) -> Expression:
    """Parse `source` as a single expression, such as a param's value on the command line."""
    check_size(len(source.text), limits)
    return _parse(source, normalize_typography(source.text), limits, "expression", [])


def tokenize_program(source: Source, limits: Limits) -> list[Token]:
    """Return the tokens of the valid program `source`, without comments. A non-keyword word has the type NAME."""
    check_size(len(source.text), limits)
    tokens: list[Token] = []
    _parse_statements(source, limits, tokens)
    return tokens


def _parse_statements(source: Source, limits: Limits, tokens: list[Token]) -> tuple[Statement, ...]:
    text = normalize_typography(source.text)
    errors: list[QdslError] = []
    resume_offset: int | None = 0
    while resume_offset is not None and len(errors) < _MAX_ERRORS:
        tokens.clear()
        try:
            statements = _parse(source, " " * resume_offset + text[resume_offset:], limits, "start", tokens)
        except ModelError as error:
            errors.append(error)
            resume_offset = _find_next_statement(text, max(resume_offset + 1, tokens[-1].start_pos or 0))
        else:
            if not errors:
                return statements
            break
    raise QdslError.merge_errors(errors)


def _parse(source: Source, text: str, limits: Limits, start: str, tokens: list[Token]) -> Any:
    """Parse `text` from the rule `start`, appending to `tokens`. After an error, the last token is the rejected one."""
    BUILDER.reset(source, limits)
    reserved = get_reserved_words()
    interactive_parser = load_parser().parse_interactive(text, start=start)
    try:
        for token in interactive_parser.iter_parse():
            tokens.append(token)
            if token.value in reserved and token.type == "NAME" and not _allows_reserved_name(tokens[-2:-1]):
                break
        else:
            tokens.append(Token("$END", "", len(text), end_pos=len(text)))
            return interactive_parser.feed_token(tokens[-1])
    except (UnexpectedCharacters, UnexpectedToken) as error:
        offset = error.pos_in_stream or 0
        if not tokens or tokens[-1].start_pos != offset:
            tokens.append(Token("$UNKNOWN", text[offset], offset, end_pos=offset + 1))
    if tokens[-1].type == "OF":  # outside a declaration it is an ordinary word
        tokens[-1] = tokens[-1].update(type="NAME")
    from qdsl.syntax.diagnostics.parse_errors import diagnose_failure
    from qdsl.syntax.diagnostics.parse_failure import ParseFailure

    raise diagnose_failure(
        ParseFailure(source, text, tokens, frozenset(interactive_parser.accepts()), is_program=start == "start")
    )


def _allows_reserved_name(previous_tokens: list[Token]) -> bool:
    return any(token.type in ("DOT", "ENCODING") for token in previous_tokens)


def _find_next_statement(text: str, min_offset: int) -> int | None:
    """Return the offset of the first line from `min_offset` that starts with a keyword or, unindented, a misspelling of
    one.
    """
    from qdsl.syntax.diagnostics.keyword_errors import starts_statement

    for match in re.compile(r"^([^\S\n]*)(\w+)", re.MULTILINE).finditer(text, text.rfind("\n", 0, min_offset) + 1):
        if match.start(2) >= min_offset and starts_statement(
            match[2], exact_only=bool(match[1]) or match.start(2) == min_offset
        ):
            return match.start(2)
    return None

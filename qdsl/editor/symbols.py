"""The definitions of a program's names and their scopes, derived from syntax alone."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from qdsl.errors import QdslError, Source, Span
from qdsl.limits import Limits
from qdsl.syntax import ast, parse_program

_MAX_RECOVERY_ATTEMPTS = 5
_TOKEN_PATTERN = re.compile(r"""(?P<skipped>#.*|"[^"\n]*"?|'[^'\n]*'?)|\.\.|\.?(?P<word>[\w\u0300-\u036f]+)""")


@dataclass(frozen=True)
class Definition:
    name: ast.Name
    kind: str
    """A statement's keyword, or `function`, `parameter` or `loop`."""
    statement: Span
    """The text that defines it."""

    @property
    def category(self) -> str:
        """The name of an LSP `SymbolKind`."""
        return {"function": "Function", "param": "Constant"}.get(self.kind, "Variable")


@dataclass(frozen=True)
class Word:
    text: str
    span: Span
    after_dot: bool = False
    in_comment_or_string: bool = False


def find_word_at(source: Source, offset: int) -> Word:
    """Return the word of `source` that contains or ends at `offset`, or an empty word if there is none."""
    text, empty_span = source.text, Span(source, offset, offset)
    for match in _TOKEN_PATTERN.finditer(text, text.rfind("\n", 0, offset) + 1):
        if match.start() > offset:
            break
        if match["word"] and match.start("word") <= offset <= match.end():
            word = unicodedata.normalize("NFC", match["word"])
            return Word(word, Span(source, *match.span("word")), after_dot=match[0].startswith("."))
        if match["skipped"] and match.start() < offset <= match.end():
            return Word("", empty_span, in_comment_or_string=True)
    return Word("", empty_span, after_dot=text.endswith(".", 0, offset))


def parse_with_recovery(source: Source) -> tuple[ast.Statement, ...]:
    """Return the statements of the possibly incomplete `source`, omitting lines that have a syntax error."""
    lines = source.text.split("\n")
    for _ in range(_MAX_RECOVERY_ATTEMPTS):
        try:
            return parse_program(Source(source.name, "\n".join(lines)), Limits())
        except QdslError as error:
            for diagnostic in error.diagnostics:
                if diagnostic.span:
                    lines[diagnostic.span.line - 1] = " " * len(lines[diagnostic.span.line - 1])
    return ()


def iterate_declarations(statements: tuple[ast.Statement, ...]) -> Iterator[Definition]:
    for statement in statements:
        if isinstance(statement, ast.Declaration):
            yield Definition(statement.name, statement.kind, statement.span)
        elif isinstance(statement, ast.Let) and statement.parameters is not None:
            yield Definition(statement.name, "function", statement.span)
        elif isinstance(statement, ast.Param | ast.Let | ast.Output):
            yield Definition(statement.name, type(statement).__name__.lower(), statement.span)


def find_visible_definitions(statements: tuple[ast.Statement, ...], offset: int) -> dict[str, Definition]:
    """Return the definitions in scope at `offset`, by name. An inner definition shadows an outer one."""
    definitions = [
        definition
        for definition in iterate_declarations(statements)
        if definition.statement.end < offset or _contains_offset(definition.name.span, offset)
    ]
    candidates: list[Any] = list(statements)
    while node := next((node for node in candidates if _contains_offset(node.span, offset)), None):
        definitions += _iterate_local_definitions(node, offset)
        candidates = list(_iterate_children(node))
    return {definition.name.name: definition for definition in definitions}


def _iterate_local_definitions(node: object, offset: int) -> Iterator[Definition]:
    if isinstance(node, ast.Let):
        yield from (Definition(name, "parameter", node.span) for name in node.parameters or ())
        if node.indices and _contains_offset(node.body.span, offset):
            yield Definition(node.name, "let", node.span)
    if isinstance(node, ast.ModelStatement | ast.Comprehension | ast.Let):
        for clause in node.indices if isinstance(node, ast.Let) else node.clauses:
            if isinstance(clause, ast.For) and not _contains_offset(clause.items.span, offset):
                yield from (Definition(name, "loop", clause.span) for name in clause.targets)
            if _contains_offset(clause.span, offset):  # a clause sees only the loops before it
                return


def _iterate_children(value: Any) -> Iterator[Any]:
    """Yield the direct child nodes of the node or tuple `value`."""
    parts = value if isinstance(value, tuple) else [getattr(value, field.name) for field in fields(value)]
    for part in parts:
        if isinstance(part, tuple):
            yield from _iterate_children(part)
        elif hasattr(part, "span"):
            yield part


def _contains_offset(span: Span, offset: int) -> bool:
    return span.start <= offset <= span.end

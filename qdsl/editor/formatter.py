"""The source formatter. Line breaks inside a statement are preserved."""

from dataclasses import dataclass
from itertools import groupby

from qdsl.editor.spacing import CLOSING_BRACKETS, OPENING_BRACKETS, FormattedToken, assign_spacing
from qdsl.errors import Source
from qdsl.limits import Limits
from qdsl.syntax.grammar import get_statement_keywords
from qdsl.syntax.parser import tokenize_program
from qdsl.syntax.source_text import normalize_newlines, normalize_typography

_INDENT = 4
_MAX_LINE_WIDTH = 120


@dataclass
class _Line:
    code: str = ""
    comment: str = ""


@dataclass
class _Bracket:
    closing_indent: int
    inner_indent: int


class _LineBuffer:
    """The lines formatted so far, and the stack of open brackets."""

    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self._fragments: list[str] = []
        self._indent = self._column = 0
        self._brackets: list[_Bracket] = []

    def add_token(self, token: FormattedToken, comments: list[str]) -> None:
        """Append `token`. `comments` has one entry per line of the whitespace that precedes it."""
        starts_statement = token.kind != "NAME" and token.text in get_statement_keywords()
        if starts_statement or len(comments) > 1:
            inner_indent = 0 if starts_statement else self._brackets[-1].inner_indent if self._brackets else _INDENT
            self.end_line(comments, inner_indent, keep_blank=starts_statement)
            self._indent = self._column = (
                self._brackets[-1].closing_indent if token.text in CLOSING_BRACKETS else inner_indent
            )
        elif self._fragments[-1] in OPENING_BRACKETS:  # the first item follows its bracket: align the others with it
            self._brackets[-1].inner_indent = self._column
        elif token.space_before:
            self._write(" ")
        self._write(token.text)
        if token.text in OPENING_BRACKETS:
            self._brackets.append(_Bracket(self._indent, self._indent + _INDENT))
        elif token.text in CLOSING_BRACKETS:
            self._brackets.pop()

    def end_line(self, comments: list[str], indent: int, keep_blank: bool) -> None:
        standalone_comments = comments[:-1]
        if self._fragments:
            self.lines.append(_Line(" " * self._indent + "".join(self._fragments), comments[0]))
            self._fragments, standalone_comments = [], standalone_comments[1:]
        for comment in standalone_comments:
            if comment:
                self.lines.append(_Line(comment=" " * indent + comment))
            elif keep_blank and self.lines and self.lines[-1] != _Line():
                self.lines.append(_Line())

    def _write(self, text: str) -> None:
        self._fragments.append(text)
        self._column += len(text)


def format_source(source: Source, limits: Limits | None = None) -> str:
    """Return `source` formatted, with the same comments and syntax tree. A syntax error raises `QdslError`."""
    source = Source(source.name, normalize_newlines(source.text))
    formatted_tokens = assign_spacing(source, tokenize_program(source, limits or Limits())[:-1])
    text = normalize_typography(source.text)
    buffer, end = _LineBuffer(), 0
    for token in formatted_tokens:
        buffer.add_token(token, _extract_comments(source.text[end : token.start], text[end : token.start]))
        end = token.end
    buffer.end_line(_extract_comments(source.text[end:] + "\n", text[end:] + "\n"), 0, keep_blank=True)
    formatted = "\n".join(_align_comments(buffer.lines)).rstrip("\n")
    return formatted and formatted + "\n"


def _extract_comments(gap: str, normalized_gap: str) -> list[str]:
    """Return the comment, or an empty string, on each line of the `gap` between two tokens."""
    comments, start = [], 0
    for line in normalized_gap.split("\n"):
        comments.append(gap[start + line.index("#") : start + len(line)].rstrip() if "#" in line else "")
        start += len(line) + 1
    return comments


def _align_comments(lines: list[_Line]) -> list[str]:
    """Return the text of `lines`, with consecutive trailing comments aligned if they fit in `_MAX_LINE_WIDTH`."""
    texts = []
    for has_code, group in groupby(lines, key=lambda line: bool(line.code)):
        block = list(group)
        commented = [line for line in block if line.comment]
        column = max((len(line.code) for line in commented), default=0)
        if any(column + 2 + len(line.comment) > _MAX_LINE_WIDTH for line in commented):
            column = 0
        gap = "  " if has_code else ""
        texts += [line.code.ljust(column) + gap + line.comment if line.comment else line.code for line in block]
    return texts

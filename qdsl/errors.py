"""Source locations, diagnostics and the exception hierarchy."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

_MAX_EXCERPT_WIDTH = 120


@dataclass(frozen=True)
class Source:
    """The text of a program, and its name in diagnostics."""

    name: str
    text: str = field(repr=False)

    @cached_property
    def newline_offsets(self) -> list[int]:
        return [match.start() for match in re.finditer("\n", self.text)]


@dataclass(frozen=True, slots=True)
class Span:
    """The half-open character range from `start` to `end` of `source`."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return bisect_left(self.source.newline_offsets, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def format_excerpt(self) -> str:
        """Return the span's first line, truncated to `_MAX_EXCERPT_WIDTH`, with carets under the span."""
        caret_offset = self.column - 1
        line = self.source.text[self.start - caret_offset :].partition("\n")[0].rstrip().replace("\t", " ")
        if len(line) > _MAX_EXCERPT_WIDTH:
            skipped = max(0, caret_offset - _MAX_EXCERPT_WIDTH // 2)
            prefix = "..." if skipped else ""
            suffix = "..." if skipped + _MAX_EXCERPT_WIDTH < len(line) else ""
            line, caret_offset = (
                prefix + line[skipped : skipped + _MAX_EXCERPT_WIDTH] + suffix,
                caret_offset - skipped + len(prefix),
            )
        carets = "^" * max(1, min(self.end - self.start, len(line) - caret_offset))
        return f"{self.line:>5} | {line}\n      | {' ' * caret_offset}{carets}"


@dataclass(frozen=True)
class Diagnostic:
    """An error or warning, with its location and a hint on how to fix it."""

    message: str
    span: Span | None = None
    hint: str | None = None
    severity: str = "error"

    def __str__(self) -> str:
        lines = [f"{self.severity}: {self.message}"]
        if self.span:
            lines = [f"{self.span}: {lines[0]}", self.span.format_excerpt()]
        if self.hint:
            lines.append(f"      = help: {self.hint}")
        return "\n".join(lines)


class QdslError(Exception):
    """The base class of all exceptions that qdsl raises. `diagnostics` has one entry per error."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.diagnostics: tuple[Diagnostic, ...] = (Diagnostic(message, span, hint),)

    @staticmethod
    def merge_errors(errors: Sequence[QdslError]) -> QdslError:
        """Return the first of `errors`, with the diagnostics of all of them."""
        errors[0].diagnostics = tuple(diagnostic for error in errors for diagnostic in error.diagnostics)
        return errors[0]

    def __str__(self) -> str:
        return "\n".join(map(str, self.diagnostics))


class ModelError(QdslError):
    """An error in the program's source."""


class DataError(QdslError):
    """A data file or a param value that cannot be read."""


class LimitError(QdslError):
    """An input that exceeds one of the `Limits`."""


class UsageError(QdslError):
    """An invalid call: an unknown backend, an invalid setting or a missing extra."""


class BackendError(QdslError):
    """The backend failed. `partial` holds the result of the steps completed before the failure, if any."""

    partial: object | None = None


class ProblemSizeError(BackendError):
    """The problem does not fit the backend, although a part of it might. Nothing was submitted."""

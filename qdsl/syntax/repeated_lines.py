"""A fast path for generated programs: lines that differ only in their digits are parsed once.

Such lines have the same sequence of token types, and so the same syntax tree. The trees of the others are copies of
the first line's, with their own spans, names and numbers.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cache
from itertools import chain, repeat
from typing import Any

import numpy as np

from qdsl.errors import Source, Span
from qdsl.syntax import ast
from qdsl.syntax.grammar import CONTEXTUAL_STATEMENT_KEYWORDS, get_statement_keywords

_MIN_GROUP_SIZE = 8
_DIGIT_RUN = re.compile(r"[0-9]+")
_DIGIT_DEPENDENT_SYNTAX = re.compile(r"[0-9](?:[0-9_]{100}|\.?[eE][-+]?[0-9]{3}|,0[0-9][0-9])")
"""Text whose validity depends on its digits: a possible overflow, or a possible thousands separator."""


@cache
def _compile_line_pattern() -> re.Pattern[str]:
    """Return the pattern of an ASCII line without strings that starts a statement, and is followed by another."""
    keyword = rf"(?:{'|'.join(sorted(get_statement_keywords() - CONTEXTUAL_STATEMENT_KEYWORDS))})[ \t]"
    blank_lines = r"(?:\n[ \t]*+(?:#[\t -~]*+)?(?=\n|\Z))*+"
    return re.compile(rf"^{keyword}[\t !#-&(-~]*+(?={blank_lines}(?:\Z|\n{keyword}))", re.MULTILINE)


def find_repeated_lines(source: Source) -> list[list[re.Match[str]]]:
    """Return the groups of self-contained lines of `source` that differ only in their digits."""
    lines_by_skeleton = defaultdict(list)
    for line in _compile_line_pattern().finditer(source.text):
        if not _DIGIT_DEPENDENT_SYNTAX.search(line[0]):
            lines_by_skeleton[_DIGIT_RUN.sub("0", line[0])].append(line)
    return [lines for lines in lines_by_skeleton.values() if len(lines) >= _MIN_GROUP_SIZE]


def replicate_statements(
    prototypes: Sequence[ast.Statement], lines: Sequence[re.Match[str]], source: Source
) -> Iterable[ast.Statement]:
    """Return the statements of all `lines` of `source`. `prototypes` were parsed from the first line by itself."""
    run_lengths = np.array([list(map(len, _DIGIT_RUN.findall(line[0]))) for line in lines], np.int64)
    run_ends = [run.end() for run in _DIGIT_RUN.finditer(lines[0][0])]
    # Column k is what to add to a prototype's offset that lies after k digit runs.
    shifts = np.column_stack([[line.start() for line in lines], run_lengths - run_lengths[0]]).cumsum(axis=1)

    def map_offset(offset: int) -> list[int]:
        return (shifts[:, np.searchsorted(run_ends, offset, "right")] + offset).tolist()

    def replicate(prototype: Any) -> Iterable[Any]:
        if isinstance(prototype, tuple) and prototype:
            return list(zip(*map(replicate, prototype), strict=True))
        if not hasattr(prototype, "span"):
            return repeat(prototype, len(lines))
        starts, ends = map_offset(prototype.span.start), map_offset(prototype.span.end)
        spans = map(Span, repeat(source), starts, ends)
        if isinstance(prototype, ast.Name | ast.Number):
            convert = str if isinstance(prototype, ast.Name) else type(prototype.value)
            # The span of a parenthesized operand includes the parentheses.
            texts = [source.text[start:end].strip("() \t") for start, end in zip(starts, ends, strict=True)]
            return list(map(type(prototype), spans, map(convert, texts), strict=True))
        children = [replicate(getattr(prototype, field.name)) for field in fields(prototype)[1:]]
        return list(map(type(prototype), spans, *children, strict=True))

    return chain.from_iterable(map(replicate, prototypes))

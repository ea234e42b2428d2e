"""Reading of source files: decoding, line endings, and normalization of typographic characters."""

# ruff: noqa: RUF001 - this module handles homoglyphs

import codecs
import os
import re
import unicodedata

from qdsl.errors import ModelError, Source, Span, UsageError
from qdsl.limits import Limits

_PROGRAM_SIZE_DIVISOR = 100  # a program's size limit is `Limits.file_size` divided by this

_TYPOGRAPHY_PATTERN = (
    r"""(?P<kept>"[^"\n]*"|'[^'\n]*'|#[^\n\r\x85\u2028\u2029]*)"""
    r"""|(?P<quoted>[“”„][^“”"\n]*[“”"]|[‘’‚][^‘’'\n]*[‘’'])"""
    r"|(?<=[0-9])(?P<span>–)(?=[0-9])"
    r"|[^\x00-\x0c\x0e-\x7f]"
)
_HOMOGLYPHS = dict.fromkeys("−–‐‑", "-") | dict.fromkeys("×·⋅∗", "*") | {"÷": "/", "∼": "~", "∕": "/"}
_LINE_ENDS = "\r\x85\u2028\u2029"


def read_source(path: str | os.PathLike[str], limits: Limits) -> Source:
    """Return the text of the file at `path`, without a BOM. Undecodable bytes become U+FFFD, valid only in comments."""
    name = os.fspath(path)
    try:
        with open(name, "rb") as file:
            check_size(os.fstat(file.fileno()).st_size, limits)
            content = file.read(limits.file_size // _PROGRAM_SIZE_DIVISOR + 1)  # a pipe has no size to check first
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    check_size(len(content), limits)
    encoding = "utf-16" if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    return Source(name, normalize_newlines(content.decode(encoding, errors="replace")))


def normalize_newlines(text: str) -> str:
    """Return `text` with every line ending converted to LF."""
    return re.sub(r"\r\n?", "\n", text)


def check_size(size: int, limits: Limits) -> None:
    limits.check(
        "file_size", size * _PROGRAM_SIZE_DIVISOR, f"a program of {size:,} bytes counts as a data file of {{}}"
    )


def normalize_typography(text: str) -> str:
    """Return `text` for the lexer, with typographic characters replaced by ASCII and all offsets preserved."""
    if text.isascii() and "\r" not in text:
        return text
    return re.sub(_TYPOGRAPHY_PATTERN, _normalize_match, text)


def _normalize_match(match: re.Match[str]) -> str:
    matched_text = match[0]
    if match.lastgroup == "quoted":
        return '"' + matched_text[1:-1].replace('"', "'") + '"'
    if match.lastgroup:  # a dash between digits may be a range, so it is left for the parser to reject
        return matched_text
    if matched_text in _LINE_ENDS:
        return " " if match.string.startswith("\r\n", match.start()) else "\n"
    category = unicodedata.category(matched_text)
    if category == "Cf":  # invisible, such as a BOM or a zero-width space
        return " "
    if category.startswith("M"):  # a combining mark belongs to the identifier
        return "_"
    if category == "No" and not "₀" <= matched_text <= "₉":  # `x²` and `½` are not names
        return "?"
    return _HOMOGLYPHS.get(matched_text, matched_text)


def check_decoded(span: Span) -> None:
    """Reject the string literal at `span` if its bytes were not valid UTF-8."""
    if "\ufffd" in span.text:
        raise ModelError("this text is not UTF-8", span, "save the file with the UTF-8 encoding")

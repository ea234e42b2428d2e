"""The Pygments lexer, which Pygments finds by its entry point."""

from typing import ClassVar

from pygments.lexer import RegexLexer
from pygments.token import Name, Text, Whitespace, string_to_tokentype

from qdsl.editor.highlighting import build_rules, make_word_pattern
from qdsl.model.functions.registry import BUILTINS


class QstLexer(RegexLexer):
    name = "qst"
    aliases = ("qst", "qdsl")
    filenames = ("*.qst",)
    mimetypes = ("text/x-qst",)
    tokens: ClassVar = {
        "root": [
            (
                rf"(?<![^.]\.){make_word_pattern(BUILTINS)}(?=[(.])",
                Name.Builtin,
            ),  # unless called, it may be a user's name
            *((rule.pattern, string_to_tokentype(rule.token)) for rule in build_rules()),
            (r"\s+", Whitespace),
            (r".", Text),
        ]
    }

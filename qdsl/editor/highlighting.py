"""Highlighting rules generated from the grammar, for Pygments and TextMate alike.

`python -m qdsl.editor.highlighting` prints the TextMate grammar.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from qdsl.syntax.grammar import (
    CONTEXTUAL_STATEMENT_KEYWORDS,
    OPERATOR_WORDS,
    get_keywords,
    get_reserved_words,
    get_statement_keywords,
    load_parser,
)


class Rule(NamedTuple):
    pattern: str
    scope: str
    """The TextMate scope name."""
    token: str
    """The Pygments token type."""


def make_word_pattern(words: Iterable[str]) -> str:
    return rf"\b(?:{'|'.join(sorted(words))})\b"


def build_rules() -> list[Rule]:
    """Return the highlighting rules in priority order: at each position, the first match applies."""
    name = _make_terminal_pattern("NAME")
    # A modifier follows a value. Where the same word is a name, it follows an operator, a bracket or a keyword.
    modifiers = get_keywords() - get_reserved_words() - CONTEXTUAL_STATEMENT_KEYWORDS
    not_after_keyword = "".join(rf"(?<!\b{word})" for word in sorted(get_keywords() - {"signed"}))
    modifier = rf"""(?<=[\w)\]"']){not_after_keyword}[ \t]+{make_word_pattern(modifiers)}"""
    # A contextual statement keyword precedes a name and its brackets.
    not_keyword = f"(?!{make_word_pattern(get_reserved_words())})"
    declaration = rf"{make_word_pattern(CONTEXTUAL_STATEMENT_KEYWORDS)}(?=[ \t]+{not_keyword}{name}\[)"
    return [
        Rule(_make_terminal_pattern("COMMENT"), "comment.line.number-sign", "Comment.Single"),
        Rule(_make_terminal_pattern("STRING"), "string.quoted", "Literal.String"),
        Rule(rf"(?<=\.)(?<!\.\.){name}", "variable.other.property", "Name.Attribute"),
        Rule(make_word_pattern(get_statement_keywords() & get_reserved_words()), "keyword.control", "Keyword"),
        Rule(declaration, "keyword.control", "Keyword"),
        Rule(make_word_pattern(OPERATOR_WORDS), "keyword.control.flow", "Operator.Word"),
        Rule(modifier, "storage.modifier", "Keyword.Pseudo"),
        Rule(rf"{name}(?=\()", "entity.name.function", "Name.Function"),
        Rule(name, "variable.other", "Name"),
        Rule(
            _make_terminal_pattern("THROUGH", "COMPARE", "POWER", "TIMES", "SIGN", "EQUAL", "TILDE"),
            "keyword.operator",
            "Operator",
        ),
        Rule(_make_terminal_pattern("NUMBER"), "constant.numeric", "Literal.Number"),
        Rule(r"[()\[\],:;.]", "punctuation", "Punctuation"),
    ]


def _make_terminal_pattern(*names: str) -> str:
    return "|".join(load_parser().get_terminal(name).pattern.to_regexp() for name in names)


def build_textmate_grammar() -> dict[str, object]:
    patterns = [{"name": f"{rule.scope}.qst", "match": rule.pattern} for rule in build_rules()]
    return {"name": "qst", "scopeName": "source.qst", "fileTypes": ["qst"], "patterns": patterns}


if __name__ == "__main__":
    print(json.dumps(build_textmate_grammar(), indent=2))

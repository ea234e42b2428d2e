"""The LALR(1) parser, whose tables are cached on disk, and the keywords of the grammar."""

import io
import sys
from collections.abc import Iterator
from functools import cache
from importlib.resources import files

import lark
from lark.lark import PostLex

from qdsl._utils import cache as disk_cache
from qdsl.syntax.ast_builder import BUILDER

OPERATOR_WORDS = frozenset({"for", "in", "if", "else", "and", "or", "not"})
CONTEXTUAL_STATEMENT_KEYWORDS = frozenset({"partition"})
"""These start a statement where one can start, and are names elsewhere."""


class _ContextFreeTerminals(PostLex):
    """Makes only keywords context-dependent. With names matched everywhere, `a order` is never lexed as `a or der`."""

    always_accept = (
        *("NAME", "NUMBER", "STRING", "COMPARE", "THROUGH", "SIGN", "TIMES", "POWER"),
        *("LPAR", "RPAR", "LSQB", "RSQB", "COMMA", "COLON", "SEMICOLON", "DOT", "EQUAL", "TILDE"),
    )

    def process(self, stream: Iterator[lark.Token]) -> Iterator[lark.Token]:
        return stream


_OPTIONS = {
    "parser": "lalr",
    "lexer": "contextual",
    "start": ["start", "expression"],
    "keep_all_tokens": True,
    "maybe_placeholders": False,
}


@cache
def load_parser() -> lark.Lark:
    """Return the parser. Building its tables takes much longer than parsing, so they are cached per user."""
    grammar = files("qdsl.grammar").joinpath("qst.lark").read_text(encoding="utf-8")
    key_parts = (grammar, _OPTIONS, _ContextFreeTerminals.always_accept, lark.__version__, sys.implementation.cache_tag)
    # The cached parser is a pickle, which refers to these classes by module and name.
    key = repr((key_parts, type(BUILDER), _ContextFreeTerminals)).encode()
    if cached_tables := disk_cache.load_entry("grammar", key):
        return lark.Lark.load(io.BytesIO(cached_tables))
    parser = lark.Lark(grammar, transformer=BUILDER, postlex=_ContextFreeTerminals(), **_OPTIONS)
    tables = io.BytesIO()
    parser.save(tables)
    disk_cache.save_entry("grammar", key, tables.getvalue())
    return parser


@cache
def get_keywords() -> frozenset[str]:
    """Return every keyword of the grammar, reserved or contextual."""
    return frozenset(terminal.pattern.value for terminal in load_parser().terminals if terminal.pattern.value.isalpha())


@cache
def get_statement_keywords() -> frozenset[str]:
    initial_terminals = load_parser().parse_interactive("", start="start").choices()
    return frozenset(word for word in get_keywords() if word.upper() in initial_terminals)


@cache
def get_reserved_words() -> frozenset[str]:
    return (get_statement_keywords() - CONTEXTUAL_STATEMENT_KEYWORDS) | OPERATOR_WORDS

import logging
from importlib.resources import files

import lark
import pytest

from qdsl.syntax import grammar
from qdsl.syntax.diagnostics import foreign_syntax


def test_the_grammar_has_no_conflicts(caplog):
    text = files("qdsl.grammar").joinpath("qst.lark").read_text(encoding="utf-8")
    with caplog.at_level(logging.WARNING, logger="lark"):
        lark.Lark(text, parser="lalr", debug=True)
    assert "conflict" not in caplog.text


def test_each_statement_has_an_example():
    assert set(foreign_syntax.STATEMENT_EXAMPLES) == grammar.get_statement_keywords()


@pytest.fixture
def load_hits_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("QDSL_CACHE_DIR", str(tmp_path / "cache"))

    def load():
        parser = grammar.load_parser.__wrapped__()
        assert [token.type for token in parser.lex("let a")] == ["LET", "NAME"]
        return parser.source_path == "<deserialized>"

    return load


def test_tables_are_cached_and_rebuilt_after_corruption(tmp_path, load_hits_cache):
    assert [load_hits_cache(), load_hits_cache()] == [False, True]
    (entry,) = (tmp_path / "cache" / "grammar").iterdir()
    entry.write_bytes(entry.read_bytes()[:5000])
    assert [load_hits_cache(), load_hits_cache()] == [False, True]


def test_parser_works_with_an_unwritable_cache(tmp_path, load_hits_cache):
    (tmp_path / "cache").touch()
    assert not load_hits_cache()

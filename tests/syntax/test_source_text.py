# ruff: noqa: RUF001 - these tests use homoglyphs
import pytest
from support.random_programs import parse_without_spans, strip_spans

from qdsl.errors import LimitError, ModelError, UsageError
from qdsl.limits import Limits
from qdsl.syntax import parse_program, read_source

CLEAN = '# it\'s a café\nchoice c in ["é", "b"]\nreal θ in [-1, 1]\nminimize 2 * θ - (c != "b")\nconstraint θ <= 1\n'


def parse_file_content(tmp_path, content, **changes):
    limits = Limits(**changes)
    (tmp_path / "model.qst").write_bytes(content)
    return strip_spans(parse_program(read_source(tmp_path / "model.qst", limits), limits))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_encodings_and_line_endings(tmp_path, encoding, line_end):
    assert parse_file_content(tmp_path, CLEAN.replace("\n", line_end).encode(encoding)) == parse_without_spans(CLEAN)


@pytest.mark.parametrize(
    ("original", "typographic"),
    [
        *((" ", space) for space in ("\t", "\xa0", "\u202f", " \u200b")),
        *(("\n", end) for end in (";\n", "\r\n", "\r", "\u2028", "\n\ufeff")),
        *(("-", "−"), ("-", "–"), ("*", "×"), ("<=", "≤"), ("!=", "≠"), ('"b"', "“b”"), ('"b"', "‘b’")),
    ],
)
def test_typographic_characters_are_normalized(original, typographic):
    assert parse_without_spans(CLEAN.replace(original, typographic)) == parse_without_spans(CLEAN)


def test_strings_keep_their_typography():
    assert parse_without_spans('let a = ["1 − 2²\xa0“x”", “it’s #1”]')[0][3][1] == [
        ("String", "1 − 2²\xa0“x”"),
        ("String", "it’s #1"),
    ]


def test_identifiers_are_nfc_normalized():
    assert parse_without_spans("param cafe\u0301 param x\u0304 param β₁") == [
        ("Param", ("Name", name), None) for name in ("café", "x\u0304", "β₁")
    ]


def test_bytes_that_are_not_utf8_matter_only_outside_comments(tmp_path):
    assert parse_file_content(tmp_path, "binary x  # café".encode("cp1252")) == parse_without_spans("binary x")
    for text in ("binary café", 'param a = "café"'):
        with pytest.raises(ModelError, match="UTF-8"):
            parse_file_content(tmp_path, text.encode("cp1252"))


def test_oversized_file_is_rejected(tmp_path):
    assert parse_file_content(tmp_path, b"#" * 10, file_size=1000) == []
    with pytest.raises(LimitError, match="11 bytes"):
        parse_file_content(tmp_path, b"#" * 11, file_size=1000)


@pytest.mark.parametrize("name", ["absent.qst", "."])
def test_a_file_that_cannot_be_read(tmp_path, name):
    with pytest.raises(UsageError, match="cannot read"):
        read_source(tmp_path / name, Limits())
